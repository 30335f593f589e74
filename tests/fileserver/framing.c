/* Request framing, rejection of invalid requests, and connection persistence (RFC 9112). */
#include "fileserver/head.h"
#include "fileserver/server_process.h"

#define GET "GET /a.txt HTTP/1.1\r\n"
#define HOST "Host: a\r\n"
#define NEXT_REQUEST GET HOST "\r\n"
#define BYTES(literal) (literal), sizeof(literal) - 1

static const struct test_case {
    const char *text;
    size_t length;
    int code;
    bool is_persistent;
} test_cases[] = {
    {BYTES(GET HOST "\r\n"), 200, true},
    {BYTES("\r\n\n" GET HOST "\r\n"), 200, true},
    {BYTES("GET /a.txt HTTP/1.1\nhOsT:\t[::1]:80 \nX: é\n\n"), 200, true},
    {BYTES(GET "Host:\r\nContent-Length: 00\r\n\r\n"), 200, true},
    {BYTES("GET /a.txt HTTP/1.7\r\n" HOST "\r\n"), 200, true},
    {BYTES("GET http://a/a.txt HTTP/1.1\r\n" HOST "\r\n"), 200, true},
    {BYTES("GET http://a/-/health HTTP/1.1\r\n" HOST "\r\n"), 200, true},
    {BYTES("OPTIONS * HTTP/1.1\r\n" HOST "\r\n"), 405, true},

    {BYTES(GET HOST "Connection: closed\r\n\r\n"), 200, true},
    {BYTES(GET HOST "Connection: close\r\n\r\n"), 200, false},
    {BYTES(GET HOST "Connection: TE, Close\r\n\r\n"), 200, false},
    {BYTES(GET HOST "Connection: keep-alive\r\nConnection: close\r\n\r\n"), 200, false},
    {BYTES("GET /a.txt HTTP/1.0\r\n\r\n"), 200, false},
    {BYTES("GET /missing HTTP/1.0\r\nConnection: TE, keep-alive\r\n\r\n"), 404, true},
    {BYTES("GET /a.txt HTTP/1.0\r\nConnection: keep-alive, close\r\n\r\n"), 200, false},

    /* NEXT_REQUEST is the body of these requests, or follows their body. */
    {BYTES("HEAD /a.txt HTTP/1.1\r\n" HOST "Content-Length: 32\r\n\r\n"), 200, false},
    {BYTES("TRACE / HTTP/1.1\r\n" HOST "Content-Length: 32\r\n\r\n"), 405, false},
    {BYTES("CONNECT a:1 HTTP/1.1\r\n" HOST "Content-Length: 1\r\n\r\nx"), 405, false},
    {BYTES("CONNECT a:1 HTTP/1.1\r\n" HOST "\r\n"), 405, false},
    {BYTES("HEAD http://a/a.txt HTTP/1.1\r\n" HOST
           "Proxy-Connection: keep-alive\r\nContent-Length: 32\r\n\r\n"),
     200, false},
    {BYTES(GET HOST "Transfer-Encoding: Chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"), 200, false},
    {BYTES(GET HOST "Content-Length: 99999\r\n\r\n"), 413, false},

    {BYTES(GET "\r\n"), 400, false},
    {BYTES("HEAD /a.txt HTTP/1.1\r\n\r\n"), 400, false},
    {BYTES(GET HOST HOST "\r\n"), 400, false},
    {BYTES("GET /a.txt HTTP/1.0\r\n" HOST HOST "\r\n"), 400, false},
    {BYTES(GET "Host: a b\r\n\r\n"), 400, false},
    {BYTES(GET "Host: a/b\r\n\r\n"), 400, false},
    {BYTES(GET "Host: a:http\r\n\r\n"), 400, false},
    {BYTES(GET "Host: [::1\r\n\r\n"), 400, false},
    {BYTES(GET HOST "Content-Length : 32\r\n\r\n"), 400, false},
    {BYTES(GET HOST "Content-Length: +0\r\n\r\n"), 400, false},
    {BYTES(GET HOST "Content-Length: 0\r\nContent-Length: 32\r\n\r\n"), 400, false},
    {BYTES(GET HOST "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"), 400,
     false},
    {BYTES(GET HOST "Transfer-Encoding: chunked, gzip\r\n\r\n"), 400, false},
    {BYTES(GET HOST "Transfer-Encoding: gzip, chunked\r\n\r\n"), 501, false},
    {BYTES("GET /a.txt HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"), 400, false},
    {BYTES(GET HOST "Connection: TE,\r\n close\r\n\r\n"), 400, false},
    {BYTES(GET HOST ": a\r\n\r\n"), 400, false},
    {BYTES(GET HOST "X: a\r b\r\n\r\n"), 400, false},
    {BYTES(GET HOST "\0\r\n"), 400, false},
    {BYTES("GET /a.txt\r\n\r\n"), 400, false},
    {BYTES("GET /a.txt HTTP/-1.1\r\n" HOST "\r\n"), 400, false},
    {BYTES("GET /a.txt HTTP/0.9\r\n\r\n"), 505, false},
    {BYTES("PRI * HTTP/2.0\r\n\r\n"), 505, false},
    {BYTES("BREW /a.txt HTTP/1.1\r\n" HOST "\r\n"), 501, false},
};

static bool check_response(struct test_client *client, const struct test_case *test_case)
{
    bool is_head = strncmp(test_case->text, "HEAD", strlen("HEAD")) == 0;
    if (!CHECK_EQ(is_head ? client_read_head(client) : client_read_reply(client), test_case->code))
        return false;
    bool has_close_option = strcmp(client_get_header(client, "Connection"), "close") == 0;
    return CHECK(*client_get_header(client, "Date")) &&
           CHECK_EQ(has_close_option, !test_case->is_persistent) &&
           CHECK(!test_case->is_persistent || client_read_reply(client) == 200) &&
           CHECK(client_is_at_eof(client));
}

TEST(request_framing_determines_status_code_and_persistence)
{
    struct test_client control_client = server_start("");
    for (int i = 0; i < 2 * COUNT_OF(test_cases); i++) {
        const struct test_case *test_case = &test_cases[i / 2];
        bool is_pipelined = i % 2;
        char text[512];
        char *end = stpcpy(text, is_pipelined ? NEXT_REQUEST : "");
        memcpy(end, test_case->text, test_case->length);
        end = stpcpy(end + test_case->length, NEXT_REQUEST);
        struct test_client client = client_connect(server.port);
        client_write_bytes(&client, text, (size_t)(end - text));
        client_half_close(&client);
        CHECK(!is_pipelined || client_read_reply(&client) == 200);
        if (!check_response(&client, test_case))
            fprintf(stderr, "    for %s%s\n", is_pipelined ? "pipelined " : "", test_case->text);
        client_close(&client);
    }
    server_stop(&control_client);
}

TEST(http_1_0_keep_alive_is_acknowledged)
{
    struct test_client client = server_start("");
    client_send_text(&client, "GET /a.txt HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Connection"), "keep-alive");
    server_stop(&client);
}

/* Sends `prefix`, `count` copies of `chunk`, and `end`. Returns the response's status code. */
static int send_repeated_text(const char *prefix, const char *chunk, int count, const char *end)
{
    struct test_client client = client_connect(server.port);
    client_send_text(&client, "%s", prefix);
    for (int i = 0; i < count; i++)
        client_send_text(&client, "%s", chunk);
    client_send_text(&client, "%s", end);
    int code = client_read_reply(&client);
    client_close(&client);
    return code;
}

TEST(head_size_and_header_count_are_limited)
{
    struct test_client client = server_start("--max-header-size 1000");
    int max_value_length = 1000 - (int)strlen(GET HOST "X: \r\n\r\n");
    CHECK_EQ(send_repeated_text(GET HOST "X: ", "x", max_value_length, "\r\n\r\n"), 200);
    CHECK_EQ(send_repeated_text(GET HOST "X: ", "x", max_value_length + 1, "\r\n\r\n"), 431);
    CHECK_EQ(send_repeated_text(GET HOST "X: ", "x", 1000, ""), 431);
    CHECK_EQ(send_repeated_text("GET /", "x", 1000, ""), 414);
    CHECK_EQ(send_repeated_text(GET HOST, "a:\r\n", 99, "\r\n"), 200);
    CHECK_EQ(send_repeated_text(GET HOST, "a:\r\n", 100, ""), 431);
    CHECK_EQ(
        send_repeated_text(GET HOST "Transfer-Encoding: chunked\r\n\r\n0\r\n", "a:\r\n", 100, ""),
        413);
    /* The limits apply to each request, not to the connection. */
    for (int i = 0; i < 200; i++)
        client_send_get(&client, "/-/health", "");
    for (int i = 0; i < 200; i++)
        CHECK_EQ(client_read_reply(&client), 200);
    server_stop(&client);
}

TEST(uploading_client_receives_error_response_without_reset)
{
    enum { LINGER_MS = 2000, CLOCK_TICK_MS = 10 };
    static const struct test_case uploads[] = {
        {BYTES("POST / HTTP/1.1\r\n" HOST "Content-Length: 16777216\r\n\r\n"), 413, false},
        {BYTES("TRACE / HTTP/1.1\r\n" HOST "Content-Length: 16777216\r\n\r\n"), 405, false},
        {BYTES("POST / HTTP/1.1\r\nContent-Length: 16777216\r\n\r\n"), 400, false},
    };
    struct test_client control_client = server_start("");
    for (int i = 0; i < COUNT_OF(uploads); i++) {
        struct test_client client = client_connect(server.port);
        int64_t start_ns = get_time_ns();
        client_write_bytes(&client, uploads[i].text, uploads[i].length);
        check_response(&client, &uploads[i]);
        /* A closed socket would respond to the first write with RST, and later writes would
         * fail. */
        static const char chunk[4096];
        bool is_open = true;
        for (int count = 0; is_open && count < 256; count++)
            is_open = client_write_bytes(&client, chunk, sizeof chunk);
        CHECK(is_open || get_elapsed_ms(start_ns) >= LINGER_MS - CLOCK_TICK_MS);
        client_close(&client);
    }
    server_stop(&control_client);
}

/* Passes `text` to the parser in random increments, each in a heap block of its exact size so
 * that AddressSanitizer detects an overread. */
static struct head parse_incrementally(const char *text, size_t length, int max_step_size,
                                       uint64_t *seed)
{
    struct head head = {0};
    for (size_t consumed_length = 0, received_length = 0; received_length < length;) {
        received_length += 1 + (size_t)get_random_below(seed, max_step_size);
        received_length = received_length < length ? received_length : length;
        char *unparsed = malloc(received_length - consumed_length);
        REQUIRE(unparsed);
        memcpy(unparsed, text + consumed_length, received_length - consumed_length);
        size_t empty_line_length =
            head.size ? 0 : head_skip_empty_lines(unparsed, received_length - consumed_length);
        consumed_length += empty_line_length +
                           head_parse(&head, unparsed + empty_line_length,
                                      received_length - consumed_length - empty_line_length, 80);
        free(unparsed);
    }
    return head;
}

TEST(parse_result_of_mutated_head_is_independent_of_segmentation)
{
    static const char mutation_bytes[] = " \t\r\n:,0[";
    uint64_t seed = harness_get_seed();
    int accepted_count = 0;
    for (int iteration = 0; iteration < 10000; iteration++) {
        const struct test_case *test_case =
            &test_cases[get_random_below(&seed, COUNT_OF(test_cases))];
        char text[256];
        memcpy(text, test_case->text, test_case->length);
        for (int count = get_random_below(&seed, 3); count > 0; count--)
            text[get_random_below(&seed, (int)test_case->length)] =
                mutation_bytes[get_random_below(&seed, sizeof mutation_bytes)];
        struct head single_pass = parse_incrementally(text, test_case->length, 1000000, &seed);
        struct head incremental = parse_incrementally(text, test_case->length, 5, &seed);
        CHECK(single_pass.error_text == incremental.error_text &&
              single_pass.is_complete == incremental.is_complete &&
              single_pass.size == incremental.size &&
              single_pass.has_body == incremental.has_body &&
              head_is_persistent(&single_pass) == head_is_persistent(&incremental));
        accepted_count += single_pass.is_complete && !single_pass.error_text;
    }
    CHECK(accepted_count > 1000);
}
