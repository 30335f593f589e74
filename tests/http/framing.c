/* A client either receives exactly the body that was sent, or can detect the truncation. */
#include "http/client.h"
#include "http/pattern.h"
#include "http/test_server.h"

enum { MAX_PART_COUNT = 4, MAX_PART_SIZE = 200000 };

static struct test_client start_request(const char *version)
{
    struct test_client client = start_server(NULL);
    server.handler = NULL;
    client_send_text(&client, "GET / HTTP/%s\r\nConnection: keep-alive\r\n\r\n", version);
    RUN_LOOP_UNTIL(server.request_count == 1);
    return client;
}

static void send_pattern(evo_http_exchange *exchange, size_t offset, size_t length)
{
    static char part[MAX_PART_SIZE];
    for (size_t i = 0; i < length; i++)
        part[i] = get_pattern_byte(offset + i);
    struct evbuffer *data = evbuffer_new();
    evbuffer_add(data, part, length);
    CHECK_EQ(evo_http_send(exchange, data), 0);
    evbuffer_free(data);
}

static void check_random_stream(uint64_t *seed)
{
    uint64_t random_bits = harness_get_random(seed);
    bool should_fail = random_bits & 1;
    bool has_content_length = random_bits & 2;
    size_t part_size = 1 + harness_get_random(seed) % (random_bits & 4 ? MAX_PART_SIZE : 10);
    size_t part_count = harness_get_random(seed) % MAX_PART_COUNT;
    size_t half_close_index = harness_get_random(seed) % MAX_PART_COUNT;

    struct test_client client = start_request(random_bits & 8 ? "1.0" : "1.1");
    evo_http_exchange *exchange = evo_http_begin(server.bridge, server.request, &server.config);
    evo_promise *end_promise;
    evo_http_finally(exchange, evo_promise_new(server.bridge, &end_promise, NULL, NULL), &server);
    uint64_t length =
        has_content_length ? (part_count + should_fail) * part_size : EVO_HTTP_UNKNOWN_LENGTH;
    CHECK_EQ(evo_http_start(exchange, length), 0);
    for (size_t i = 0; i < part_count; i++) {
        if (i == half_close_index)
            client_half_close(&client);
        for (uint64_t loop_count = harness_get_random(seed) % 4; loop_count > 0; loop_count--)
            run_loop_once();
        send_pattern(exchange, i * part_size, part_size);
    }
    evo_promise_complete(end_promise, should_fail ? -EIO : 0, NULL, NULL);

    CHECK_EQ(client_read_reply(&client), should_fail ? REPLY_TRUNCATED : 200);
    CHECK(is_pattern(client.body, 0, client.body_length) &&
          (should_fail || client.body_length == part_count * part_size));
    CHECK_EQ(wait_for_done_count(1), should_fail ? -EIO : 0);
    client_close(&client);
    RUN_LOOP_UNTIL(server.close_count == 1);
    stop_server();
}

TEST(random_streams_are_complete_or_detectably_truncated)
{
    uint64_t seed = harness_get_seed();
    for (int iteration = 0; iteration < 60; iteration++)
        check_random_stream(&seed);
}

static void fail_on_disconnect(void *arg, bool is_request_freed)
{
    (void)arg, (void)is_request_freed;
    REQUIRE(!"on_disconnect ran for a half-closed client");
}

static void ignore_drained(void *arg)
{
    (void)arg;
}

/* Uses an evo_http_client directly, because an exchange with a timeout of 1 ms would send 504. */
TEST(status_line_is_intact_after_all_probes)
{
    struct test_client client = start_request("1.1");
    struct evo_http_client *http_client = evo_http_client_new(
        server.request, &(struct evo_http_client_owner){fail_on_disconnect, ignore_drained,
                                                        .output_idle_timeout_ms = 1});
    client_half_close(&client);
    while (client.input_length < strlen("HTTP/"))
        REQUIRE(client_read_input(&client));
    CHECK_EQ(evo_http_client_start_reply(http_client, &(evo_http_response){.code = 204}, 0), 0);
    evo_http_client_end_reply(http_client);
    CHECK_EQ(client_read_reply(&client), 204);
    CHECK(client_is_at_eof(&client));
    client_close(&client);
    stop_server();
}
