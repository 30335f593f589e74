/* Teardown after a pool shutdown has abandoned a request's task. */
#include "http/pattern.h"
#include "http/test_server.h"
#include "support/proc.h"

#include <stdio.h>

enum { FILE_SIZE = 10, CASE_COUNT = 4 };

static evo_pool *stuck_pool;
static evo_file *file;
/* The state of an abandoned task is never freed. These keep it reachable for LeakSanitizer. */
static void *volatile abandoned_args[CASE_COUNT];
static int case_index;

static void block_task(evo_task *task, void *arg, void *context)
{
    (void)task, (void)context;
    abandoned_args[case_index] = arg;
    gate_pass(&server.gate);
}

static int return_success(evo_task *task, void *exchange)
{
    (void)task, (void)exchange;
    return 0;
}

static void serve_with_pool_stage(struct evhttp_request *request)
{
    evo_http_exchange *exchange = evo_http_begin(server.bridge, request, &server.config);
    evo_http_finally(exchange, evo_submit(server.bridge, stuck_pool, return_success, exchange),
                     &server);
}

static void serve_with_download(struct evhttp_request *request)
{
    evo_http_exchange *exchange = evo_http_begin(server.bridge, request, &server.config);
    evo_http_set_file(evo_http_get_response(exchange), stuck_pool, file, 0, FILE_SIZE);
    evo_http_finally(exchange, evo_ready(server.bridge, 0, NULL, NULL), &server);
}

static void on_pool_stopped(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                            void *is_stopped)
{
    (void)status, (void)stuck_tasks;
    CHECK_EQ(stuck_count, 1);
    *(bool *)is_stopped = true;
}

static void check_teardown(void (*handler)(struct evhttp_request *), bool frees_evhttp_first)
{
    struct test_client client = start_server(NULL);
    stuck_pool = evo_pool_new(
        &(evo_pool_config){.name = "stuck", .core_threads = 1, .before_task = block_task});
    server.handler = handler;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(gate_get_arrival_count(&server.gate) == 1);
    CHECK_EQ(proc_count_threads("stuck"), 1);
    bool is_stopped = false;
    CHECK_EQ(evo_pool_shutdown_async(server.bridge, stuck_pool, 0, 0, on_pool_stopped, &is_stopped),
             0);
    RUN_LOOP_UNTIL(is_stopped);
    if (frees_evhttp_first)
        free_http_server();
    evo_bridge_free(server.bridge);
    server.bridge = NULL;
    gate_open(&server.gate);
    AWAIT(proc_count_threads("stuck") == 0);
    CHECK_EQ(evo_pool_free(stuck_pool), 0);
    free_http_server();
    CHECK_EQ(server.close_count, 1);
    CHECK_EQ(server.done_count, 0);
    client_close(&client);
    stop_server();
}

TEST(evhttp_and_bridge_may_be_freed_in_any_order_after_abandoned_task)
{
    FILE *temp_file = tmpfile();
    REQUIRE(temp_file);
    write_pattern(fileno(temp_file), 0, FILE_SIZE);
    file = evo_file_adopt(dup(fileno(temp_file)));
    (void)fclose(temp_file);
    for (case_index = 0; case_index < CASE_COUNT; case_index++)
        check_teardown(case_index / 2 ? serve_with_download : serve_with_pool_stage,
                       case_index % 2);
    evo_file_unref(file);
}
