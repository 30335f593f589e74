/* A request that the library rejects still gets a response. */
#include "http/response.h"
#include "http/test_server.h"

#include <fcntl.h>
#include <stdlib.h>

static void *offload_from_thread(void *request)
{
    offload_request(request);
    return NULL;
}

static void run_on_another_thread(void *(*function)(void *), void *arg)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, function, arg) == 0);
    pthread_join(thread, NULL);
}

static struct test_client offload_from_wrong_thread(void)
{
    struct test_client client = start_server(respond_with_path);
    server.handler = NULL;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    run_on_another_thread(offload_from_thread, server.request);
    CHECK_EQ(server.offload_status, EVO_ETHREAD);
    return client;
}

static void check_only_reply(struct test_client *client, int code)
{
    CHECK_EQ(client_read_reply(client), code);
    free_http_server();
    CHECK(client_is_at_eof(client));
    client_close(client);
    stop_server();
}

TEST(strerror_describes_each_http_error)
{
    for (int code = 399; code <= 600; code++)
        CHECK_EQ(strstr(evo_strerror(EVO_HTTP_ERROR(code)), "HTTP error") != NULL,
                 code >= 400 && code <= 599);
}

TEST(offload_on_wrong_thread_gets_500_from_loop)
{
    struct test_client client = offload_from_wrong_thread();
    check_only_reply(&client, 500);
}

TEST(request_offloaded_before_posted_500_gets_one_reply)
{
    struct test_client client = offload_from_wrong_thread();
    offload_request(server.request);
    check_only_reply(&client, 200);
}

TEST(request_may_be_freed_before_posted_500)
{
    struct test_client client = offload_from_wrong_thread();
    free_http_server();
    check_only_reply(&client, REPLY_TRUNCATED);
}

static evo_bridge *other_thread_bridge;

static void *attach_other_thread_bridge(void *arg)
{
    evo_bridge_attach(other_thread_bridge);
    return arg;
}

static void begin_with_other_thread_bridge(struct evhttp_request *request)
{
    CHECK(!evo_http_begin(other_thread_bridge, request, NULL) && errno == -EVO_ETHREAD);
}

TEST(request_with_bridge_of_another_thread_gets_500)
{
    struct test_client client = start_server(NULL);
    struct event_base *other_base = event_base_new();
    other_thread_bridge = evo_bridge_new(other_base);
    run_on_another_thread(attach_other_thread_bridge, NULL);
    server.handler = begin_with_other_thread_bridge;
    CHECK_EQ(client_fetch_target(&client, "/", ""), 500);
    evo_bridge_attach(other_thread_bridge);
    evo_bridge_free(other_thread_bridge);
    event_base_free(other_base);
    client_close(&client);
    stop_server();
}

static void check_rejected(struct test_client *client, const char *expected_message)
{
    CHECK_EQ(client_fetch_target(client, "/", ""), 500);
    CHECK_EQ(server.offload_status, -EINVAL);
    CHECK(log_contains(expected_message));
}

TEST(invalid_argument_is_logged_and_client_gets_500)
{
    struct test_client client = start_server(NULL);
    check_rejected(&client, "work is NULL");
    server.work = respond_with_path;
    server.config.timeout_ms = INT64_MIN;
    check_rejected(&client, "timeout_ms is -9223372036854775808");
    server.config.timeout_ms = 0;
    server.config.retry_after_seconds = -1;
    check_rejected(&client, "retry_after_seconds is -1");
    server.config.retry_after_seconds = 0;
    server.config.reserved[6] = 1;
    check_rejected(&client, "reserved[6] is 1");
    server.config.reserved[6] = 0;

    evo_pool *pool = server.pool;
    server.pool = NULL;
    check_rejected(&client, "pool");
    server.pool = pool;
    evo_bridge *bridge = server.bridge;
    struct event_base *other_base = event_base_new();
    server.bridge = evo_bridge_new(other_base);
    check_rejected(&client, "another loop");
    evo_bridge_free(server.bridge);
    event_base_free(other_base);
    server.bridge = NULL;
    check_rejected(&client, "bridge");
    server.bridge = bridge;

    CHECK_EQ(evo_http_offload(server.bridge, server.pool, NULL, respond_with_path, NULL, NULL),
             -EINVAL);
    client_close(&client);
    stop_server();
    CHECK_EQ(server.started_count + server.done_count, 0);
}

/* `call` may use `response`, an empty response. */
#define CHECK_LOGS_INVALID(call, expected_message)                                                 \
    do {                                                                                           \
        evo_http_response response = {0};                                                          \
        CHECK_EQ(call, -EINVAL);                                                                   \
        CHECK_EQ(response.status, -EINVAL);                                                        \
        CHECK(log_contains_and_clear(expected_message));                                           \
        evo_http_response_clear(&response);                                                        \
    } while (0)

TEST(invalid_response_argument_is_logged_with_its_value)
{
    evo_file *file = evo_file_adopt(open("/dev/null", O_RDONLY));
    log_capture_start();
    CHECK_LOGS_INVALID(evo_http_set_code(&response, 199), "evo_http_set_code: code is 199");
    CHECK_LOGS_INVALID(evo_http_add_header(&response, NULL, "1"), "name is NULL");
    CHECK_LOGS_INVALID(evo_http_add_header(&response, "A", NULL), "value is NULL for name \"A\"");
    CHECK_LOGS_INVALID(evo_http_add_header(&response, "A\r\n%s", "1"), "name is \"A??%s\"");
    CHECK_LOGS_INVALID(evo_http_add_header(&response, "Content-Length", "1"),
                       "name is \"Content-Length\"");
    CHECK_LOGS_INVALID(evo_http_add_header(&response, "A", "ab\n"),
                       "value[2] is the control character 0x0a");
    CHECK_LOGS_INVALID(evo_http_write(&response, NULL, 3), "data is NULL, but length is 3");
    CHECK_LOGS_INVALID(evo_http_set_file(&response, NULL, NULL, 0, 1), "file is NULL");
    CHECK_LOGS_INVALID(evo_http_set_file(&response, NULL, file, -1, 2),
                       "offset is -1 and length is 2");
    CHECK_LOGS_INVALID(
        (evo_http_write(&response, "abc", 3), evo_http_set_file(&response, NULL, file, 0, 1)),
        "already has a body of 3 bytes");
    evo_file_unref(file);
}

static int fail_with_code_in_path(evo_task *task, const evo_http_request *request,
                                  evo_http_response *response, void *arg)
{
    (void)task, (void)arg;
    int code = (int)strtol(request->path + 1, NULL, 10);
    evo_http_add_header(response, "WWW-Authenticate", "Basic");
    evo_http_printf(response, "half");
    if (evo_http_param(request, "custom"))
        evo_http_set_code(response, code);
    return EVO_HTTP_ERROR(code);
}

TEST(an_applications_error_reaches_the_client_as_its_code)
{
    struct test_client client = start_server(fail_with_code_in_path);
    CHECK_EQ(client_fetch_target(&client, "/400", ""), 400);
    CHECK_TEXT(client.body, "400 Client Error\n");
    CHECK_TEXT(client_get_header(&client, "WWW-Authenticate"), "");
    CHECK_EQ(wait_for_done_count(1), EVO_HTTP_ERROR(400));

    CHECK_EQ(client_fetch_target(&client, "/401?custom", ""), 401);
    CHECK_TEXT(client.body, "half");
    CHECK_TEXT(client_get_header(&client, "WWW-Authenticate"), "Basic");
    CHECK_EQ(wait_for_done_count(2), EVO_HTTP_ERROR(401));

    server.config.done = NULL;
    CHECK_EQ(client_fetch_target(&client, "/404", ""), 404);
    CHECK_EQ(log_get_line_count(), 0);
    CHECK_EQ(client_fetch_target(&client, "/599", ""), 599);
    CHECK(log_contains_and_clear("GET /599 failed with 599"));
    CHECK_EQ(client_fetch_target(&client, "/399", ""), 500);
    CHECK_EQ(client_fetch_target(&client, "/600", ""), 500);
    client_close(&client);
    stop_server();
}

static const char *const representation_names[] = {"Content-Encoding",    "Content-Language",
                                                   "Content-Disposition", "ETag",
                                                   "Last-Modified",       "Expires"};
enum { REPRESENTATION_COUNT = sizeof representation_names / sizeof *representation_names };

static void offload_with_representation_headers(struct evhttp_request *request)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    for (size_t index = 0; index < REPRESENTATION_COUNT; index++)
        evhttp_add_header(headers, representation_names[index], "value");
    evhttp_add_header(headers, "Cache-Control", "public, max-age=86400");
    evhttp_add_header(headers, "Content-Range", "bytes */9");
    evhttp_add_header(headers, "Content-Security-Policy", "sandbox");
    evhttp_add_header(headers, "Retry-After", "7");
    offload_request(request);
}

TEST(an_error_page_drops_only_the_headers_of_the_body_that_it_replaces)
{
    static const int codes[] = {404, 416, 500, 503};
    struct test_client client = start_server(fail_with_code_in_path);
    server.handler = offload_with_representation_headers;
    for (size_t row = 0; row < sizeof codes / sizeof *codes; row++) {
        client_send_text(&client, "GET /%d HTTP/1.1\r\n\r\n", codes[row]);
        CHECK_EQ(client_read_reply(&client), codes[row]);
        for (size_t index = 0; index < REPRESENTATION_COUNT; index++)
            CHECK_TEXT(client_get_header(&client, representation_names[index]), "");
        CHECK_TEXT(client_get_header(&client, "Cache-Control"), "no-store");
        CHECK_TEXT(client_get_header(&client, "Content-Range"),
                   codes[row] == 416 ? "bytes */9" : "");
        CHECK_TEXT(client_get_header(&client, "Content-Security-Policy"), "sandbox");
        CHECK_TEXT(client_get_header(&client, "Retry-After"), "7");
    }
    client_close(&client);
    stop_server();
}
