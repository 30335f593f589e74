/* The library writes a reply's head itself, and keeps or closes the connection as evhttp would. */
#include "http/test_server.h"

#include <stdio.h>
#include <time.h>

static const char *reply_connection_option; /* The reply's Connection header, or NULL. */

static int respond_from_pool(evo_task *task, const evo_http_request *request,
                             evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    if (reply_connection_option)
        evo_http_add_header(response, "connection", reply_connection_option);
    evo_http_set_code(response, 203);
    return evo_http_write(response, "ok", 2);
}

static void respond_with_evhttp(struct evhttp_request *request)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Length", "2");
    if (reply_connection_option)
        evhttp_add_header(headers, "Connection", reply_connection_option);
    evbuffer_add(evhttp_request_get_output_buffer(request), "ok", 2);
    evhttp_send_reply(request, 203, NULL, NULL);
}

struct outcome {
    char status_line[64];
    bool is_closed;
    bool is_reusable; /* According to the reply's headers (RFC 9112, 9.3). */
};

static struct outcome get_outcome(void (*handler)(struct evhttp_request *), const char *request)
{
    struct test_client client = start_server(respond_from_pool);
    server.handler = handler;
    client_send_text(&client, "%s", request);
    CHECK_EQ(client_read_reply(&client), 203);
    RUN_LOOP_UNTIL(server.completion_count == 1);
    struct outcome outcome = {0};
    snprintf(outcome.status_line, sizeof outcome.status_line, "%.*s",
             (int)strcspn(client.head, "\r"), client.head);
    outcome.is_reusable = !strcasestr(client.head, "Connection: close") &&
                          (strstr(request, "1.1") || strcasestr(client.head, "keep-alive"));
    outcome.is_closed = client_fetch_target(&client, "/", "") == REPLY_TRUNCATED;
    client_close(&client);
    stop_server();
    return outcome;
}

/* With a filter, evhttp closes the connection before its own reply has been written. */
ONLY_IF(!is_test_variant("filter") && !is_test_variant("tls-filter"),
        status_line_and_keep_alive_match_evhttp)
TEST(status_line_and_keep_alive_match_evhttp)
{
    static const char *const request_headers[] = {"", "Connection: Close\r\n",
                                                  "Connection: Keep-Alive\r\n"};
    static const char *const reply_options[] = {NULL, "close", "keep-alive"};
    for (int case_index = 0; case_index < 2 * 3 * 3; case_index++) {
        char request[128];
        snprintf(request, sizeof request, "GET / HTTP/1.%d\r\n%s\r\n", case_index % 2,
                 request_headers[case_index / 2 % 3]);
        reply_connection_option = reply_options[case_index / 6];
        struct outcome expected = get_outcome(respond_with_evhttp, request);
        struct outcome outcome = get_outcome(offload_request, request);
        CHECK_TEXT(outcome.status_line, expected.status_line);
        CHECK_EQ(outcome.is_closed, expected.is_closed);
        CHECK_EQ(outcome.is_reusable, !expected.is_closed);
    }
}

TEST(reply_announces_close_for_every_target_form)
{
    static const char *const targets[] = {"http://a/", "ftp://a/"};
    for (int case_index = 0; case_index < 2 * 2 * 2; case_index++) {
        char request[128];
        snprintf(request, sizeof request, "GET %s HTTP/1.%d\r\nConnection: keep-alive\r\n\r\n",
                 targets[case_index % 2], case_index / 2 % 2);
        reply_connection_option = case_index / 4 ? "keep-alive" : NULL;
        struct outcome outcome = get_outcome(offload_request, request);
        CHECK_EQ(outcome.is_reusable, !outcome.is_closed);
    }
}

TEST(date_header_is_current)
{
    struct test_client client = start_server(respond_with_path);
    time_t start_time = time(NULL);
    for (int second = 0; second < 2; second++) {
        RUN_LOOP_UNTIL(time(NULL) >= start_time + second);
        CHECK_EQ(client_fetch_target(&client, "/", ""), 200);
        struct tm date_fields = {0};
        CHECK(strptime(client_get_header(&client, "Date"), "%a, %d %b %Y %H:%M:%S GMT",
                       &date_fields));
        CHECK(timegm(&date_fields) >= start_time + second && timegm(&date_fields) <= time(NULL));
    }
    client_close(&client);
    stop_server();
}

static char padding[3000];

static int add_padded_headers(evo_task *task, const evo_http_request *request,
                              evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    evo_http_add_header(response, "date", "then");
    return evo_http_add_header(response, "X-Pad", padding);
}

static void add_padded_header_first(struct evhttp_request *request)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "content-type", "a/b");
    evhttp_add_header(evhttp_request_get_output_headers(request), "X-Pad", padding + 1);
    offload_request(request);
}

TEST(headers_of_any_length_arrive_intact_in_order_and_replace_defaults)
{
    struct test_client client = start_server(add_padded_headers);
    server.handler = add_padded_header_first;
    for (size_t length = 2; length < sizeof padding; length += length < 1100 ? 1 : 500) {
        memset(padding, 'x', length);
        CHECK_EQ(client_fetch_target(&client, "/", ""), 200);
        CHECK_TEXT(client_get_header(&client, "Date"), "then");
        CHECK_TEXT(client_get_header(&client, "Content-Type"), "a/b");
        const char *cursor = client.head;
        for (size_t expected = length - 1; expected <= length; expected++) {
            REQUIRE((cursor = strstr(cursor, "\r\nX-Pad: ")));
            cursor += strlen("\r\nX-Pad: ");
            CHECK(strspn(cursor, "x") == expected && cursor[expected] == '\r');
        }
    }
    client_close(&client);
    stop_server();
}

static void log_access(struct evhttp_request *request, void *line)
{
    snprintf(line, 64, "%d %s %s", evhttp_request_get_response_code(request),
             evhttp_request_get_response_code_line(request),
             evhttp_find_header(evhttp_request_get_output_headers(request), "Content-Length"));
}

TEST(on_complete_can_read_status_and_content_length)
{
    struct test_client client = start_server(respond_with_path);
    server.handler = NULL;
    client_send_get(&client, "/abc", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    char line[64] = "";
    evhttp_request_set_on_complete_cb(server.request, log_access, line);
    offload_request(server.request);
    CHECK_EQ(wait_for_done_count(1), 0);
    CHECK_TEXT(line, "200 OK 4");
    client_close(&client);
    stop_server();
}

TEST(reply_to_chunked_request_is_not_chunked)
{
    struct test_client client = start_server(respond_with_path);
    client_send_text(&client,
                     "POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n");
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_EQ(client_fetch_target(&client, "/b", ""), 200);
    CHECK_TEXT(client.body, "/b");
    client_close(&client);
    stop_server();
}

TEST(close_is_recognized_in_any_connection_header_and_position)
{
    reply_connection_option = NULL;
    CHECK(
        get_outcome(offload_request, "GET / HTTP/1.1\r\nConnection: TE, Close\r\n\r\n").is_closed);
    CHECK(get_outcome(offload_request,
                      "GET / HTTP/1.1\r\nConnection: TE\r\nConnection: close\r\n\r\n")
              .is_closed);
    CHECK(!get_outcome(offload_request, "GET / HTTP/1.1\r\nConnection: closed\r\n\r\n").is_closed);
    reply_connection_option = "close,upgrade";
    CHECK(get_outcome(offload_request, "GET / HTTP/1.1\r\n\r\n").is_closed);
}

static const char *const singleton_names[] = {
    "Content-Type", "Date", "ETag", "Location", "Last-Modified", "Access-Control-Allow-Origin"};
enum { SINGLETON_COUNT = sizeof singleton_names / sizeof *singleton_names };

static int add_singletons(evo_task *task, const evo_http_request *request,
                          evo_http_response *response, void *arg)
{
    (void)task, (void)arg;
    for (size_t parameter = 0; parameter < request->param_count; parameter++) {
        for (size_t index = 0; index < SINGLETON_COUNT; index++)
            evo_http_add_header(response, singleton_names[index], request->params[parameter].name);
    }
    return evo_http_add_header(response, "Set-Cookie", "b");
}

static void offload_with_singletons(struct evhttp_request *request)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    for (size_t index = 0; index < SINGLETON_COUNT; index++) {
        evhttp_add_header(headers, singleton_names[index], "first");
        evhttp_add_header(headers, singleton_names[index], "second");
    }
    evhttp_add_header(headers, "Set-Cookie", "a");
    offload_request(request);
}

/* client_get_header() fails the test if the header occurs twice. */
TEST(a_singleton_header_is_sent_once_with_its_last_value)
{
    static const char *const cases[][2] = {
        {"/", "second"}, {"/?third", "third"}, {"/?third&fourth", "fourth"}};
    struct test_client client = start_server(add_singletons);
    server.handler = offload_with_singletons;
    for (size_t row = 0; row < sizeof cases / sizeof *cases; row++) {
        CHECK_EQ(client_fetch_target(&client, cases[row][0], ""), 200);
        for (size_t index = 0; index < SINGLETON_COUNT; index++)
            CHECK_TEXT(client_get_header(&client, singleton_names[index]), cases[row][1]);
        CHECK(strstr(client.head, "Set-Cookie: a\r\n") && strstr(client.head, "Set-Cookie: b\r\n"));
    }
    client_close(&client);
    stop_server();
}

static void offload_with_framing_headers(struct evhttp_request *request)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Length", "5");
    evhttp_add_header(evhttp_request_get_output_headers(request), "Transfer-Encoding", "chunked");
    offload_request(request);
}

static int set_no_content(evo_task *task, const evo_http_request *request,
                          evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    return evo_http_set_code(response, 204);
}

TEST(a_204_has_no_framing_headers)
{
    struct test_client client = start_server(set_no_content);
    server.handler = offload_with_framing_headers;
    CHECK_EQ(client_fetch_target(&client, "/", ""), 204);
    CHECK_TEXT(client_get_header(&client, "Content-Length"), "");
    CHECK_TEXT(client_get_header(&client, "Transfer-Encoding"), "");
    client_close(&client);
    stop_server();
}
