/* A request's work and its download have the label, context pointer and drain rights of its chain.
 */
#include "http/pattern.h"
#include "http/test_server.h"

#include <evoffload/stats.h>
#include <stdio.h>

enum { FILE_SIZE = 1024 * 1024 };

static evo_file *file;
static evo_pool *download_pool;
static struct test_client client;

struct request_context {
    int destroy_count;
};

static struct request_context request_context;
static const char *expected_label;
static struct request_context *expected_context;
static atomic_int read_count;

static void destroy_request_context(void *context)
{
    ((struct request_context *)context)->destroy_count++;
}

static const evo_chain_config chain_config = {
    .label = "order 7", .context = &request_context, .destroy_context = destroy_request_context};

static void check_context(void)
{
    CHECK_TEXT(evo_get_chain_label(), expected_label);
    CHECK(evo_get_chain_context() == expected_context);
    CHECK_EQ(request_context.destroy_count, 0);
}

static void on_before_read(evo_task *task, void *arg, void *pool_context)
{
    (void)task, (void)arg, (void)pool_context;
    check_context();
    read_count++;
}

static int set_file_body(evo_task *task, const evo_http_request *request,
                         evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    check_context();
    gate_pass(&server.gate);
    return evo_http_set_file(response, download_pool, file, 0, FILE_SIZE);
}

static int set_file_in_stage(evo_task *task, void *exchange)
{
    return set_file_body(task, NULL, evo_http_get_response(exchange), NULL);
}

static int reply_in_stage(evo_task *task, void *exchange)
{
    (void)task;
    return evo_http_reply(exchange);
}

static void serve_with_chain(struct evhttp_request *request)
{
    evo_http_exchange *exchange = evo_http_begin(server.bridge, request, &server.config);
    evo_future *future = evo_then_pool(evo_begin(server.bridge, &chain_config), server.pool,
                                       set_file_in_stage, exchange);
    if (evo_http_param(evo_http_get_head(exchange), "early"))
        future = evo_then_loop(future, reply_in_stage, exchange);
    evo_http_finally(exchange, future, &server);
}

static void start_download_server(const char *label, struct request_context *context)
{
    FILE *temp_file = tmpfile();
    REQUIRE(temp_file);
    write_pattern(fileno(temp_file), 0, FILE_SIZE);
    file = evo_file_adopt(dup(fileno(temp_file)));
    (void)fclose(temp_file);
    download_pool =
        evo_pool_new(&(evo_pool_config){.core_threads = 1, .before_task = on_before_read});
    REQUIRE(file && download_pool);
    expected_label = label;
    expected_context = context;
    request_context.destroy_count = 0;
    read_count = 0;
    client = start_server(set_file_body);
}

static void stop_download_server(void)
{
    client_close(&client);
    stop_server();
    CHECK_EQ(request_context.destroy_count, expected_context != NULL);
    CHECK_EQ(evo_pool_free(download_pool), 0);
    evo_file_unref(file);
}

static void on_pool_stopped(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                            void *is_stopped)
{
    (void)stuck_tasks, (void)stuck_count;
    CHECK_EQ(status, 0);
    *(bool *)is_stopped = true;
}

/* The drain of `download_pool` begins before the request has used that pool. */
static void check_download_during_drain(const char *target)
{
    bool is_stopped = false;
    client_send_get(&client, target, "");
    RUN_LOOP_UNTIL(gate_get_arrival_count(&server.gate) == 1);
    CHECK_EQ(evo_pool_shutdown_async(server.bridge, download_pool, EVO_FOREVER, EVO_FOREVER,
                                     on_pool_stopped, &is_stopped),
             0);
    run_loop_once();
    gate_open(&server.gate);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK(client.body_length == FILE_SIZE && is_pattern(client.body, 0, FILE_SIZE));
    CHECK_EQ(wait_for_done_count(1), 0);
    CHECK(read_count > 1);
    RUN_LOOP_UNTIL(is_stopped);
    stop_download_server();
}

TEST(download_of_offloaded_request_has_request_label_and_finishes_during_drain)
{
    start_download_server("GET /a", NULL);
    check_download_during_drain("/a?secret=1");
}

TEST(download_of_offloaded_request_inherits_configured_context)
{
    start_download_server(chain_config.label, &request_context);
    server.config.chain = &chain_config;
    check_download_during_drain("/");
}

TEST(download_inherits_context_of_serving_chain)
{
    static const char *const targets[] = {"/", "/?early"};
    for (int index = 0; index < COUNT_OF(targets); index++) {
        start_download_server(chain_config.label, &request_context);
        server.handler = serve_with_chain;
        check_download_during_drain(targets[index]);
    }
}

static int fail_after_set_file(evo_task *task, const evo_http_request *request,
                               evo_http_response *response, void *arg)
{
    CHECK_EQ(set_file_body(task, request, response, arg), 0);
    return -EIO;
}

TEST(failure_after_set_file_starts_no_download_and_releases_context)
{
    start_download_server(chain_config.label, &request_context);
    server.config.chain = &chain_config;
    server.work = fail_after_set_file;
    gate_open(&server.gate);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 500);
    RUN_LOOP_UNTIL(request_context.destroy_count == 1);
    stop_download_server();
    CHECK_EQ(read_count, 0);
    CHECK_TEXT(log_get_text(), "");
}

static int respond_with_label(evo_task *task, const evo_http_request *request,
                              evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    return evo_http_printf(response, "%s", evo_get_chain_label());
}

TEST(default_label_is_printable_ascii_and_has_no_partial_escape)
{
    client = start_server(respond_with_label);
    CHECK_EQ(client_fetch_target(&client, "/a%0d%0a%1b%20%25s%ff?b", ""), 200);
    CHECK_TEXT(client.body, "GET /a%0D%0A%1B%20%25s%FF");
    for (int digit_count = 50; digit_count < EVO_NAME_SIZE; digit_count++) {
        char expected[2 * EVO_NAME_SIZE];
        int length = snprintf(expected, sizeof expected, "GET /%0*d%%0A", digit_count, 0);
        client_send_text(&client, "%s HTTP/1.1\r\n\r\n", expected);
        CHECK_EQ(client_read_reply(&client), 200);
        if (length >= EVO_NAME_SIZE)
            expected[length - 3] = expected[EVO_NAME_SIZE - 1] = '\0';
        CHECK_TEXT(client.body, expected);
    }
    client_close(&client);
    stop_server();
}

static uint64_t get_waiting_task_count(void)
{
    evo_pool_stats stats;
    evo_pool_get_stats(server.pool, &stats);
    return stats.waiting_tasks;
}

TEST(offloaded_request_can_wait_for_capacity)
{
    client = start_server(respond_with_path);
    server.config.chain = &(evo_chain_config){.wait_for_capacity = true};
    occupy_pool(true);
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(get_waiting_task_count() == 1);
    gate_open(&server.gate);
    CHECK_EQ(client_read_reply(&client), 200);
    client_close(&client);
    stop_server();
}

static void begin_with_chain_config(struct evhttp_request *request)
{
    CHECK(!evo_http_begin(server.bridge, request, &(evo_http_config){.chain = &chain_config}) &&
          errno == EINVAL);
}

TEST(begin_rejects_chain_config)
{
    client = start_server(NULL);
    server.handler = begin_with_chain_config;
    CHECK_EQ(client_fetch_target(&client, "/", ""), 500);
    CHECK(log_contains("config->chain is"));
    client_close(&client);
    stop_server();
}
