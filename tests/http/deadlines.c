/* Deadlines that have expired, or that cannot be met. */
#include "http/exchange.h"
#include "http/test_server.h"

#include <evoffload/stats.h>

static evo_http_exchange *exchange;

static int count_run(evo_task *task, void *arg)
{
    (void)task, (void)arg;
    server.started_count++;
    return 0;
}

static void serve_with_ready_chain(struct evhttp_request *request)
{
    exchange = evo_http_begin(server.bridge, request, &server.config);
    evo_http_finally(
        exchange, evo_then_loop(evo_ready(server.bridge, 0, NULL, NULL), count_run, NULL), &server);
}

TEST(expired_deadline_gets_504_and_runs_no_work)
{
    struct test_client client = start_server(respond_with_path);
    server.config.timeout_ms = -1;
    CHECK_EQ(client_fetch_target(&client, "/", ""), 504);
    CHECK_EQ(wait_for_done_count(1), EVO_ETIMEDOUT);
    server.handler = serve_with_ready_chain;
    CHECK_EQ(client_fetch_target(&client, "/", ""), 504);
    CHECK_EQ(wait_for_done_count(2), EVO_ETIMEDOUT);
    client_close(&client);
    stop_server();
    CHECK_EQ(server.started_count, 0);
}

TEST(a_timeout_of_zero_is_30_seconds_and_forever_is_no_deadline)
{
    struct test_client client = start_server(NULL);
    server.handler = NULL;
    for (int index = 0; index < 2; index++) {
        server.config.timeout_ms = index == 0 ? 0 : EVO_FOREVER;
        client_send_get(&client, "/", "");
        RUN_LOOP_UNTIL(server.request_count == index + 1);
        exchange = evo_http_begin(server.bridge, server.request, &server.config);
        CHECK_EQ(exchange->timeout_ms, index == 0 ? 30000 : EVO_FOREVER);
        CHECK_EQ(exchange->deadline_timer && evtimer_pending(exchange->deadline_timer, NULL),
                 index == 0);
        evo_http_finally(exchange, evo_ready(server.bridge, 0, NULL, NULL), &server);
        CHECK_EQ(client_read_reply(&client), 200);
    }
    client_close(&client);
    stop_server();
}

static void store_status(int status, void *result)
{
    *(int *)result = status;
}

TEST(drain_with_expired_deadline_aborts_busy_connections)
{
    struct test_client client = start_server(sleep_until_cancelled);
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.started_count == 1);
    int status = 1;
    CHECK_EQ(evo_finally(evo_http_drain(server.http_server, -1), store_status, &status), 0);
    RUN_LOOP_UNTIL(status != 1);
    CHECK_EQ(status, EVO_ETIMEDOUT);
    CHECK_EQ(client_read_reply(&client), REPLY_TRUNCATED);
    client_close(&client);
    stop_server();
}

/* Queues tasks whose estimated run time, based on the one task that the pool has run, exceeds 100
 * s. */
static void overload_pool(void)
{
    evo_pool_config config = {.core_threads = 1, .queue_capacity = EVO_QUEUE_UNBOUNDED};
    CHECK_EQ(evo_pool_reconfigure(server.pool, &config), 0);
    static struct gate first_gate;
    first_gate = (struct gate)GATE_CLOSED;
    CHECK_EQ(evo_execute(server.pool, run_gated_task, &first_gate), 0);
    gate_await_arrivals(&first_gate, 1);
    int shed_status = 1;
    evo_future *late_future =
        evo_shed_if_late(evo_submit(server.bridge, server.pool, count_run, NULL), 10);
    evo_finally(late_future, store_status, &shed_status);
    for (int i = 0; i < 5000; i++)
        CHECK_EQ(evo_execute(server.pool, run_gated_task, &server.gate), 0);
    run_loop_for_ms(30);
    gate_open(&first_gate);
    RUN_LOOP_UNTIL(shed_status == EVO_EFULL);
}

static void check_request_is_shed(struct test_client *client)
{
    overload_pool();
    CHECK_EQ(client_fetch_target(client, "/", ""), 503);
    CHECK_TEXT(client_get_header(client, "Retry-After"), "1");
    CHECK_EQ(wait_for_done_count(1), EVO_EFULL);
    client_close(client);
    stop_server();
    CHECK_EQ(server.started_count, 0);
}

TEST(work_predicted_to_miss_deadline_is_shed_with_503)
{
    struct test_client client = start_server(respond_with_path);
    check_request_is_shed(&client);
}

static void serve_with_pool_stage(struct evhttp_request *request)
{
    exchange = evo_http_begin(server.bridge, request, &server.config);
    evo_http_finally(exchange, evo_submit(server.bridge, server.pool, count_run, NULL), &server);
}

TEST(chain_predicted_to_miss_deadline_is_shed_with_503)
{
    struct test_client client = start_server(NULL);
    server.handler = serve_with_pool_stage;
    check_request_is_shed(&client);
}

static int compose_pool_stage(evo_task *task, void *arg)
{
    return evo_compose(task, evo_submit(server.bridge, server.pool, count_run, arg));
}

static int compose_loop_stage(evo_task *task, void *arg)
{
    return evo_compose(task,
                       evo_then_loop(evo_begin(server.bridge, NULL), compose_pool_stage, arg));
}

static void serve_with_nested_compose(struct evhttp_request *request)
{
    exchange = evo_http_begin(server.bridge, request, &server.config);
    evo_http_finally(
        exchange, evo_then_loop(evo_begin(server.bridge, NULL), compose_loop_stage, NULL), &server);
}

TEST(composed_stage_predicted_to_miss_deadline_is_shed_with_503)
{
    struct test_client client = start_server(NULL);
    server.handler = serve_with_nested_compose;
    check_request_is_shed(&client);
}

static void serve_and_reply(struct evhttp_request *request)
{
    serve_with_pool_stage(request);
    CHECK_EQ(evo_http_reply(exchange), 0);
}

TEST(work_that_follows_an_early_reply_is_not_shed)
{
    struct test_client client = start_server(NULL);
    server.handler = serve_and_reply;
    server.config.timeout_ms = 20;
    occupy_pool(false);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 200);
    run_loop_for_ms(40);
    gate_open(&server.gate);
    CHECK_EQ(wait_for_done_count(1), 0);
    CHECK_EQ(server.started_count, 1);
    client_close(&client);
    stop_server();
}

enum { SHORT_TIMEOUT_MS = 20 };

static struct test_client receive_request(void)
{
    struct test_client client = start_server(respond_with_path_after_gate);
    server.handler = NULL;
    server.config.timeout_ms = SHORT_TIMEOUT_MS;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    return client;
}

static void block_loop_past_deadline(void)
{
    int64_t start_ns = get_time_ns();
    AWAIT(get_elapsed_ms(start_ns) > 2 * SHORT_TIMEOUT_MS);
}

static void finish_test(struct test_client *client, int expected_status)
{
    gate_open(&server.gate);
    CHECK_EQ(wait_for_done_count(1), expected_status);
    client_close(client);
    stop_server();
}

/* Exceeds the bridge's time budget, so the loop runs its timers before the next completion. */
static void run_slow_callback(int status, void *arg)
{
    (void)status, (void)arg;
    int64_t start_ns = get_time_ns();
    AWAIT(get_elapsed_ms(start_ns) > 2);
}

static void queue_slow_callbacks(void)
{
    for (int index = 0; index < 4; index++)
        CHECK_EQ(evo_post(server.bridge, run_slow_callback, NULL), 0);
}

static uint64_t get_undelivered_count(void)
{
    evo_bridge_stats stats;
    evo_bridge_get_stats(server.bridge, &stats);
    return stats.undelivered;
}

/* A worker that starts too close to the deadline sheds the task, which is also a result. */
TEST(finished_work_gets_its_reply_although_the_loop_is_late)
{
    struct test_client client = receive_request();
    queue_slow_callbacks();
    uint64_t initial_count = get_undelivered_count();
    gate_open(&server.gate);
    offload_request(server.request);
    AWAIT(get_undelivered_count() > initial_count);
    block_loop_past_deadline();
    CHECK_EQ(client_read_reply(&client), server.started_count ? 200 : 503);
    finish_test(&client, server.started_count ? 0 : EVO_EFULL);
}

TEST(finished_nested_chain_gets_its_reply_although_the_loop_is_late)
{
    struct test_client client = receive_request();
    queue_slow_callbacks();
    exchange = evo_http_begin(server.bridge, server.request, &server.config);
    evo_promise *promise;
    evo_future *future = evo_promise_new(server.bridge, &promise, NULL, NULL);
    for (int depth = 0; depth < 5; depth++)
        future = evo_then_loop(evo_all(server.bridge, &future, 1), count_run, NULL);
    evo_http_finally(exchange, future, &server);
    evo_promise_complete(promise, 0, NULL, NULL);
    block_loop_past_deadline();
    CHECK_EQ(client_read_reply(&client), 200);
    finish_test(&client, 0);
}

TEST(offloaded_work_that_succeeds_after_the_deadline_gives_done_epipe)
{
    struct test_client client = receive_request();
    offload_request(server.request);
    AWAIT(server.started_count == 1 || get_undelivered_count() > 0);
    bool was_shed = server.started_count == 0;
    CHECK_EQ(client_read_reply(&client), was_shed ? 503 : 504);
    finish_test(&client, was_shed ? EVO_EFULL : -EPIPE);
}

static evo_future *start_stuck_stage(void)
{
    evo_future *future = evo_submit(server.bridge, server.pool, run_gated_task, &server.gate);
    gate_await_arrivals(&server.gate, 1);
    return future;
}

TEST(cancelled_chain_with_stuck_stage_gets_504_at_deadline)
{
    struct test_client client = receive_request();
    evo_future *future = start_stuck_stage();
    evo_http_finally(evo_http_begin(server.bridge, server.request, &server.config), future,
                     &server);
    evo_cancel(future);
    CHECK_EQ(client_read_reply(&client), 504);
    finish_test(&client, -EPIPE);
}

TEST(resolved_chain_with_stuck_child_gets_504_at_deadline)
{
    struct test_client client = receive_request();
    evo_future *future = evo_recover_loop(evo_timeout(start_stuck_stage(), 0), count_run, NULL);
    evo_http_finally(evo_http_begin(server.bridge, server.request, &server.config), future,
                     &server);
    CHECK_EQ(client_read_reply(&client), 504);
    CHECK_EQ(server.started_count, 1);
    finish_test(&client, -EPIPE);
}

TEST(reply_start_keeps_the_chains_own_timeout)
{
    struct test_client client = receive_request();
    server.config.timeout_ms = EVO_FOREVER;
    exchange = evo_http_begin(server.bridge, server.request, &server.config);
    evo_http_finally(exchange, evo_timeout(start_stuck_stage(), 1), &server);
    CHECK_EQ(evo_http_start(exchange, EVO_HTTP_UNKNOWN_LENGTH), 0);
    CHECK_EQ(client_read_reply(&client), REPLY_TRUNCATED);
    finish_test(&client, EVO_ETIMEDOUT);
}
