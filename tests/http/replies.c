/* The request that a worker receives, and the reply that the client receives. */
#include "http/test_server.h"

#include <event2/listener.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

static int echo_request(evo_task *task, const evo_http_request *request,
                        evo_http_response *response, void *arg)
{
    (void)task, (void)arg;
    evo_http_printf(response, "%s|%s|%s|%s|%s|", request->method, request->target, request->path,
                    request->query, request->peer);
    for (size_t i = 0; i < request->header_count; i++)
        evo_http_printf(response, "<%s:%s>", request->headers[i].name, request->headers[i].value);
    for (size_t i = 0; i < request->param_count; i++)
        evo_http_printf(response, "[%s:%s]", request->params[i].name, request->params[i].value);
    CHECK_EQ(request->body[request->body_length], '\0');
    return evo_http_write(response, request->body, request->body_length);
}

TEST(the_worker_gets_a_snapshot_of_the_whole_request)
{
    struct test_client client = start_server(echo_request);
    client_send_text(&client, "POST /caf%%C3%%A9+1?a=1+2&&flag&b=%%26=&a=3 HTTP/1.1\r\n"
                              "x-One: 1\r\nContent-Length: 4\r\n\r\nbody");
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "POST|/caf%C3%A9+1?a=1+2&&flag&b=%26=&a=3|/café+1|"
                            "a=1+2&&flag&b=%26=&a=3|127.0.0.1|<x-One:1><Content-Length:4>"
                            "[a:1 2][flag:][b:&=][a:3]body");
    CHECK_TEXT(client_get_header(&client, "Content-Type"), "text/plain; charset=utf-8");
    CHECK_EQ(wait_for_done_count(1), 0);
    client_close(&client);
    stop_server();
}

TEST(path_is_parsed_from_every_target_form)
{
    static const char *const cases[][2] = {
        {"//a/b", "//a/b"}, {"/a?b#c", "/a"},          {"/100%", "/100%"},
        {"/é", "/é"},       {"http://test/a?b", "/a"}, {"http://test", "/"},
    };
    struct test_client client = start_server(respond_with_path);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        CHECK_EQ(client_fetch_target(&client, cases[i][0], ""), 200);
        CHECK_TEXT(client.body, cases[i][1]);
        client_close(&client);
        client = client_connect(server.port);
    }
    client_close(&client);
    stop_server();
}

TEST(every_supported_method_has_its_name)
{
    static const char *const methods[] = {"GET",   "POST",   "PUT",      "DELETE",    "OPTIONS",
                                          "TRACE", "PATCH",  "PROPFIND", "PROPPATCH", "MKCOL",
                                          "LOCK",  "UNLOCK", "COPY",     "MOVE"};
    enum { LIBEVENT_2_1_METHOD_COUNT = 7, LIBEVENT_2_2 = 0x02020000 };
    struct test_client client = start_server(echo_request);
    evhttp_set_allowed_methods(server.http, UINT16_MAX);
    for (int i = 0; i < COUNT_OF(methods); i++) {
        client_send_text(&client, "%s / HTTP/1.1\r\n\r\n", methods[i]);
        CHECK_EQ(client_read_reply(&client), 200);
        client.body[strcspn(client.body, "|")] = '\0';
        bool is_supported =
            i < LIBEVENT_2_1_METHOD_COUNT || event_get_version_number() >= LIBEVENT_2_2;
        CHECK_TEXT(client.body, is_supported ? methods[i] : "");
    }
    client_close(&client);
    stop_server();
}

/* On musl, libevent 2.1 exits when a client connects to a Unix socket. */
#ifndef __GLIBC__
ONLY_IF(LIBEVENT_VERSION_NUMBER >= 0x02020000, the_peer_on_a_unix_socket_is_localhost)
#endif
TEST(the_peer_on_a_unix_socket_is_localhost)
{
    struct test_client client = start_server(echo_request);
    client_close(&client);
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "/tmp/evo-http-XXXXXX"};
    char *slash = address.sun_path + strlen(address.sun_path);
    REQUIRE(mkdtemp(address.sun_path));
    memcpy(slash, "/s", sizeof "/s");
    struct evconnlistener *listener = evconnlistener_new_bind(
        server.base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE, -1, (void *)&address, sizeof address);
    REQUIRE(listener && evhttp_bind_listener(server.http, listener));
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(fd >= 0 && connect(fd, (void *)&address, sizeof address) == 0);
    unlink(address.sun_path);
    *slash = '\0';
    rmdir(address.sun_path);

    client = client_adopt_socket(fd);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 200);
    CHECK_TEXT(client.body, "GET|/|/||localhost|<Host:test>");
    client_close(&client);
    stop_server();
}

static int check_lookups(evo_task *task, const evo_http_request *request,
                         evo_http_response *response, void *arg)
{
    (void)task, (void)response, (void)arg;
    CHECK_TEXT(evo_http_header(request, "x-NAME"), "first");
    CHECK_TEXT(evo_http_param(request, "a"), "1");
    CHECK(!evo_http_header(request, "absent") && !evo_http_param(request, "A"));
    CHECK(!evo_http_header(request, NULL) && !evo_http_header(NULL, "a"));
    CHECK(!evo_http_param(request, NULL) && !evo_http_param(NULL, "a"));
    return 0;
}

TEST(lookups_return_first_match_and_only_headers_ignore_case)
{
    struct test_client client = start_server(check_lookups);
    CHECK_EQ(client_fetch_target(&client, "/?a=1&a=2", "X-Name: first\r\nX-Name: second\r\n"), 200);
    CHECK_TEXT(client_get_header(&client, "Content-Length"), "0");
    client_close(&client);
    stop_server();
}

static int echo_params(evo_task *task, const evo_http_request *request, evo_http_response *response,
                       void *arg)
{
    (void)task, (void)arg;
    for (size_t i = 0; i < request->param_count; i++)
        evo_http_printf(response, "%s\1%s\2", request->params[i].name, request->params[i].value);
    return 0;
}

static void append_random_word(uint64_t *seed, char **encoded, char **decoded, uint64_t min_length)
{
    static const char *const encodings[][2] = {{"a", "a"},   {"+", " "},   {"%2b", "+"},
                                               {"%26", "&"}, {"%3D", "="}, {"%25", "%"},
                                               {"%z", "%z"}, {"é", "é"}};
    for (uint64_t length = min_length + harness_get_random(seed) % 4; length > 0; length--) {
        const char *const *encoding = encodings[harness_get_random(seed) % 8];
        *encoded = stpcpy(*encoded, encoding[0]);
        *decoded = stpcpy(*decoded, encoding[1]);
    }
}

TEST(random_queries_decode_to_what_was_encoded)
{
    struct test_client client = start_server(echo_params);
    uint64_t seed = harness_get_seed();
    for (int iteration = 0; iteration < 200; iteration++) {
        char target[512] = "/?";
        char expected[512] = "";
        char *encoded = target + 2;
        char *decoded = expected;
        for (uint64_t count = harness_get_random(&seed) % 8; count > 0; count--) {
            append_random_word(&seed, &encoded, &decoded, 1);
            decoded = stpcpy(decoded, "\1");
            if (harness_get_random(&seed) % 4) {
                encoded = stpcpy(encoded, "=");
                append_random_word(&seed, &encoded, &decoded, 0);
            }
            decoded = stpcpy(decoded, "\2");
            encoded = stpcpy(encoded, count == 1 ? "" : harness_get_random(&seed) % 4 ? "&" : "&&");
        }
        CHECK_EQ(client_fetch_target(&client, target, ""), 200);
        CHECK_TEXT(client.body, expected);
    }
    client_close(&client);
    stop_server();
}

TEST(an_encoded_nul_gets_400_and_runs_nothing)
{
    struct test_client client = start_server(respond_with_path);
    CHECK_EQ(client_fetch_target(&client, "/a%00.txt", ""), 400);
    CHECK_EQ(client_fetch_target(&client, "/?a=%00", ""), 400);
    CHECK_EQ(server.offload_status, -EILSEQ);
    client_close(&client);
    stop_server();
    CHECK_EQ(server.started_count + server.done_count, 0);
}

static int respond_with_code(evo_task *task, const evo_http_request *request,
                             evo_http_response *response, void *arg)
{
    (void)task, (void)arg;
    evo_http_set_code(response, (int)strtol(request->path + 1, NULL, 10));
    evo_http_add_header(response, "Content-Type", "text/csv");
    return evo_http_write(response, "a\0b", 3);
}

static void add_header_and_offload(struct evhttp_request *request)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "X-Early", "kept");
    offload_request(request);
}

TEST(the_reply_has_the_code_headers_and_body_that_were_set)
{
    struct test_client client = start_server(respond_with_code);
    server.handler = add_header_and_offload;
    CHECK_EQ(client_fetch_target(&client, "/201", ""), 201);
    CHECK_TEXT(client_get_header(&client, "Content-Type"), "text/csv");
    CHECK_TEXT(client_get_header(&client, "X-Early"), "kept");
    CHECK(client.body_length == 3 && memcmp(client.body, "a\0b", 3) == 0);
    client_close(&client);
    stop_server();
}

TEST(head_204_and_304_have_no_body)
{
    struct test_client client = start_server(respond_with_code);
    client_send_text(&client, "HEAD /200 HTTP/1.1\r\n\r\n");
    CHECK_EQ(client_read_head(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Content-Length"), "3");
    client_send_text(&client, "HEAD /600 HTTP/1.1\r\n\r\n");
    CHECK_EQ(client_read_head(&client), 500);
    CHECK_EQ(client_fetch_target(&client, "/204", ""), 204);
    CHECK_EQ(client_fetch_target(&client, "/304", "Connection: close\r\n"), 304);
    CHECK(client_is_at_eof(&client));
    client_close(&client);
    stop_server();
}

static int fail_after_partial_response(evo_task *task, const evo_http_request *request,
                                       evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    evo_http_add_header(response, "X-Partial", "1");
    evo_http_printf(response, "partial");
    return -EIO;
}

TEST(failure_gets_500_and_discards_partial_response)
{
    struct test_client client = start_server(fail_after_partial_response);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 500);
    CHECK_TEXT(client.body, "500 Internal Server Error\n");
    CHECK_TEXT(client_get_header(&client, "X-Partial"), "");
    CHECK_EQ(wait_for_done_count(1), -EIO);
    CHECK_TEXT(log_get_text(), "");
    client_close(&client);
    stop_server();
}

static int count_rows(evo_task *task, const evo_http_request *request, evo_http_response *response,
                      void *arg)
{
    (void)task, (void)request, (void)response, (void)arg;
    return 3;
}

TEST(work_with_a_positive_result_gets_its_response_and_no_log_line)
{
    struct test_client client = start_server(count_rows);
    server.config.done = NULL;
    CHECK_EQ(client_fetch_target(&client, "/", ""), 200);
    client_close(&client);
    stop_server();
    CHECK_TEXT(log_get_text(), "");
}

TEST(with_no_callback_a_500_and_a_504_are_logged_once)
{
    struct test_client client = start_server(fail_after_partial_response);
    server.config.done = NULL;
    CHECK_EQ(client_fetch_target(&client, "/a", ""), 500);
    /* Block the worker: if it dequeued the task after the deadline, it would shed it, with 503. */
    occupy_pool(false);
    server.config.timeout_ms = 1;
    CHECK_EQ(client_fetch_target(&client, "/b", ""), 504);
    client_close(&client);
    stop_server();
    char expected[256];
    int length = snprintf(expected, sizeof expected, "GET /a failed: %s\n", evo_strerror(-EIO));
    snprintf(expected + length, 128, "GET /b failed: %s\n", evo_strerror(EVO_ETIMEDOUT));
    CHECK_TEXT(log_get_text(), expected);
}

static int copy_params_to_header(evo_task *task, const evo_http_request *request,
                                 evo_http_response *response, void *arg)
{
    (void)task, (void)arg;
    const char *name = evo_http_param(request, "name");
    CHECK_EQ(evo_http_add_header(response, name, evo_http_param(request, "value")), -EINVAL);
    CHECK_EQ(evo_http_printf(response, "later"), -EINVAL);
    CHECK_EQ(evo_http_set_code(response, 200), -EINVAL);
    return 0;
}

TEST(invalid_or_framing_header_gets_500)
{
    static const char *const targets[] = {
        "/?name=A&value=1%0d%0aSet-Cookie:+a", "/?name=A&value=1%0a+b", "/?name=A:+b&value=1",
        "/?name=content-length&value=1",       "/?name=&value=1",       "/?name=A",
        "/?name=Transfer-Encoding&value=x",
    };
    struct test_client client = start_server(copy_params_to_header);
    for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
        CHECK_EQ(client_fetch_target(&client, targets[i], ""), 500);
        CHECK_EQ(wait_for_done_count((int)i + 1), -EINVAL);
    }
    client_close(&client);
    stop_server();
}

TEST(full_pool_gets_503_with_retry_after_and_keeps_connection)
{
    struct test_client client = start_server(respond_with_path);
    server.handler = add_header_and_offload;
    occupy_pool(true);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 503);
    CHECK_TEXT(client_get_header(&client, "Retry-After"), "1");
    CHECK_TEXT(client_get_header(&client, "X-Early"), "kept");
    CHECK_EQ(server.offload_status, 0);
    CHECK_EQ(wait_for_done_count(1), EVO_EFULL);
    server.config.retry_after_seconds = 7;
    CHECK_EQ(client_fetch_target(&client, "/", ""), 503);
    CHECK_TEXT(client_get_header(&client, "Retry-After"), "7");
    CHECK_EQ(server.started_count, 0);
    client_close(&client);
    stop_server();
}

TEST(no_rejection_policy_runs_a_request_on_the_loop_or_drops_its_reply)
{
    struct test_client client = start_server(respond_with_path);
    occupy_pool(true);
    static const evo_rejection policies[] = {EVO_REJECT_CALLER_RUNS, EVO_REJECT_WAIT,
                                             EVO_REJECT_DISCARD};
    for (size_t i = 0; i < sizeof policies / sizeof *policies; i++) {
        evo_pool_config config = {.core_threads = 1, .queue_capacity = 1, .rejection = policies[i]};
        CHECK_EQ(evo_pool_reconfigure(server.pool, &config), 0);
        CHECK_EQ(client_fetch_target(&client, "/", ""), 503);
    }
    CHECK_EQ(server.started_count, 0);
    client_close(&client);
    stop_server();
}

TEST(a_stopped_pool_gets_503)
{
    struct test_client client = start_server(respond_with_path);
    evo_pool_shutdown(server.pool);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 503);
    CHECK_EQ(wait_for_done_count(1), EVO_ESHUTDOWN);
    client_close(&client);
    stop_server();
}

TEST(the_deadline_gets_504_and_drops_queued_work)
{
    struct test_client client = start_server(respond_with_path);
    server.config.timeout_ms = 1;
    occupy_pool(false);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 504);
    CHECK_EQ(wait_for_done_count(1), EVO_ETIMEDOUT);
    client_close(&client);
    stop_server();
    CHECK_EQ(server.started_count, 0);
}

/* Blocks the loop until the work has started, so that the deadline cannot fire earlier. */
static void offload_and_await_start(struct evhttp_request *request)
{
    offload_request(request);
    gate_await_arrivals(&server.gate, 1);
}

TEST(stuck_work_gets_504_at_deadline_and_late_result_is_discarded)
{
    struct test_client client = start_server(respond_with_path_after_gate);
    server.handler = offload_and_await_start;
    server.config.timeout_ms = 1;
    CHECK_EQ(client_fetch_target(&client, "/late", ""), 504);
    CHECK_EQ(server.done_count, 0);

    server.config.timeout_ms = EVO_FOREVER;
    client_send_get(&client, "/next", "Connection: close\r\n");
    RUN_LOOP_UNTIL(server.request_count == 2);
    gate_open(&server.gate);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "/next");
    CHECK(client_is_at_eof(&client));
    wait_for_done_count(2);
    client_close(&client);
    stop_server();
}

static void offload_twice(struct evhttp_request *request)
{
    offload_request(request);
    offload_request(request);
}

static void reply_and_offload(struct evhttp_request *request)
{
    /* Otherwise a filter would not forward the reply. */
    bufferevent_enable(server.socket, EV_WRITE);
    evhttp_send_reply_start(request, 202, NULL);
    offload_request(request);
}

TEST(request_with_reply_in_progress_is_rejected)
{
    struct test_client client = start_server(respond_with_path);
    server.handler = offload_twice;
    CHECK_EQ(client_fetch_target(&client, "/", ""), 200);
    CHECK_EQ(server.offload_status, -EALREADY);
    server.handler = reply_and_offload;
    client_send_get(&client, "/", "");
    CHECK_EQ(client_read_head(&client), 202);
    CHECK_EQ(server.offload_status, -EALREADY);
    free_http_server();
    CHECK(client_is_at_eof(&client));
    client_close(&client);
    stop_server();
    CHECK_EQ(server.started_count, 1);
}
