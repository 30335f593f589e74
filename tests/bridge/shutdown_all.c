/* evo_shutdown_all(). Each test runs in its own process, so the default pools start unused. */
#include "support/fixture.h"

#include <evoffload/evoffload.h>
#include <evoffload/testing.h>

#define PROCESS_TEST(name) TEST_WITH_FIXTURE(ISOLATED_TEST, name, fixture_open_loop)

enum { LOOP_COUNT = 3 };

static struct {
    int call_count, status;
    size_t stuck_count;
    char stuck_labels[2][EVO_NAME_SIZE];
} shutdown_result;

static void record_shutdown_result(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                                   void *unused)
{
    (void)unused;
    shutdown_result.call_count++;
    shutdown_result.status = status;
    shutdown_result.stuck_count = stuck_count;
    for (size_t i = 0; i < stuck_count && i < 2; i++)
        memcpy(shutdown_result.stuck_labels[i], stuck_tasks[i].label, EVO_NAME_SIZE);
}

static void start_shutdown(int64_t drain_ms, int64_t grace_ms)
{
    CHECK_EQ(evo_shutdown_all(fixture.bridge, drain_ms, grace_ms, record_shutdown_result, NULL), 0);
    CHECK_EQ(shutdown_result.call_count, 0);
}

static void check_shutdown_result(int status, size_t stuck_count)
{
    CHECK_EQ(shutdown_result.call_count, 1);
    CHECK_EQ(shutdown_result.status, status);
    CHECK_EQ(shutdown_result.stuck_count, stuck_count);
}

/* A loop on its own thread, with one chain. */
struct loop_thread {
    evo_future *(*start_chain)(evo_bridge *bridge);
    atomic_int started_count;
    int chain_status;
    pthread_t thread;
};

static void store_status(int status, void *output_status)
{
    *(int *)output_status = status;
}

static void *run_loop_thread(void *arg)
{
    struct loop_thread *loop = arg;
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    loop->chain_status = EVO_EPENDING;
    CHECK_EQ(evo_finally(loop->start_chain(bridge), store_status, &loop->chain_status), 0);
    atomic_store(&loop->started_count, 1);
    CHECK_EQ(event_base_dispatch(base), 1);
    CHECK(loop->chain_status != EVO_EPENDING);
    evo_bridge_free(bridge);
    event_base_free(base);
    return NULL;
}

static void start_loop_threads(struct loop_thread *loops, evo_future *(*start_chain)(evo_bridge *))
{
    for (int i = 0; i < LOOP_COUNT; i++) {
        loops[i] = (struct loop_thread){.start_chain = start_chain};
        loops[i].thread = thread_start(run_loop_thread, &loops[i]);
        AWAIT(atomic_load(&loops[i].started_count));
    }
}

static void join_loop_threads(struct loop_thread *loops, int expected_status)
{
    for (int i = 0; i < LOOP_COUNT; i++) {
        thread_join(loops[i].thread);
        CHECK_EQ(loops[i].chain_status, expected_status);
    }
}

static evo_pool *idle_lane;

static int compose_lane_task(evo_task *task, void *unused)
{
    return evo_compose(task, evo_submit(evo_task_bridge(task), idle_lane, run_no_op, unused));
}

static int compose_default_pool_work(evo_task *task, void *unused)
{
    evo_bridge *bridge = evo_task_bridge(task);
    evo_future *inputs[] = {
        evo_fs_stat(bridge, NULL, "."),
        evo_submit(bridge, evo_default_pool(EVO_DEFAULT_DNS), run_no_op, unused)};
    return evo_compose(task, evo_all(bridge, inputs, 2));
}

static evo_future *start_multi_pool_chain(evo_bridge *bridge)
{
    evo_future *future = evo_submit(bridge, fixture.pool, run_gated_task, &fixture.gate);
    return evo_then_loop(evo_then_loop(future, compose_default_pool_work, NULL), compose_lane_task,
                         NULL);
}

PROCESS_TEST(chains_of_every_loop_finish_on_any_pool_while_new_work_is_rejected)
{
    struct loop_thread loops[LOOP_COUNT];
    idle_lane = LANE(POOL(.name = "idle"), .width = 1);
    start_loop_threads(loops, start_multi_pool_chain);
    start_shutdown(ONE_HOUR_MS, ONE_HOUR_MS);
    int new_chain_status = 0;
    CHECK_EQ(evo_finally(evo_fs_stat(fixture.bridge, NULL, "."), store_status, &new_chain_status),
             0);
    CHECK_EQ(evo_execute(idle_lane, run_no_op, NULL), EVO_ESHUTDOWN);
    gate_open(&fixture.gate);
    run_loop();
    join_loop_threads(loops, 0);
    check_shutdown_result(0, 0);
    CHECK_EQ(new_chain_status, EVO_ESHUTDOWN);
    CHECK(get_pool_stats(fixture.pool).terminated);
    CHECK_EQ(evo_execute(evo_default_pool(EVO_DEFAULT_DNS), run_no_op, NULL), EVO_ESHUTDOWN);
}

static evo_future *start_long_delay(evo_bridge *bridge)
{
    return evo_delay(evo_begin(bridge, NULL), ONE_HOUR_MS);
}

PROCESS_TEST(chains_that_use_no_pool_are_cancelled_at_the_drain_deadline)
{
    struct loop_thread loops[LOOP_COUNT];
    evo_promise *promise;
    int promise_status = 0;
    start_loop_threads(loops, start_long_delay);
    CHECK_EQ(evo_finally(evo_promise_new(fixture.bridge, &promise, NULL, NULL), store_status,
                         &promise_status),
             0);
    start_shutdown(20, ONE_HOUR_MS);
    run_loop();
    join_loop_threads(loops, EVO_ECANCELED);
    check_shutdown_result(0, 0);
    CHECK_EQ(promise_status, EVO_ECANCELED);
    evo_promise_free(promise);
}

static void restart_heartbeat(int status, void *final_status)
{
    if (status < 0)
        store_status(status, final_status);
    else
        CHECK_EQ(evo_finally(evo_delay(evo_begin(fixture.bridge, NULL), 60000), restart_heartbeat,
                             final_status),
                 0);
}

static void start_delay_after_shutdown(int status, const evo_task_info *stuck_tasks,
                                       size_t stuck_count, void *delay_status)
{
    record_shutdown_result(status, stuck_tasks, stuck_count, NULL);
    CHECK_EQ(evo_finally(start_long_delay(fixture.bridge), store_status, delay_status), 0);
}

PROCESS_TEST(the_drain_deadline_cancels_only_chains_from_before_the_end_of_the_shutdown)
{
    enum { HEARTBEAT, SHIELDED_BEFORE, DURING, IN_CALLBACK, SHIELDED_AFTER, CHAIN_COUNT };
    int statuses[CHAIN_COUNT];
    for (int i = 0; i < CHAIN_COUNT; i++)
        statuses[i] = EVO_EPENDING;
    evo_bridge *bridge = fixture.bridge;
    REQUIRE(evo_bridge_use_manual_clock(bridge) == 0);
    restart_heartbeat(0, &statuses[HEARTBEAT]);
    evo_finally(evo_shield(start_long_delay(bridge)), store_status, &statuses[SHIELDED_BEFORE]);
    CHECK_EQ(evo_shutdown_all(bridge, ONE_HOUR_MS / 2, EVO_FOREVER, start_delay_after_shutdown,
                              &statuses[IN_CALLBACK]),
             0);
    evo_finally(start_long_delay(bridge), store_status, &statuses[DURING]);
    RUN_LOOP_UNTIL(shutdown_result.call_count == 1);
    evo_finally(evo_shield(start_long_delay(bridge)), store_status, &statuses[SHIELDED_AFTER]);
    CHECK_EQ(evo_bridge_advance_clock(bridge, ONE_HOUR_MS, EVO_FOREVER), 0);
    for (int i = 0; i < CHAIN_COUNT; i++)
        CHECK_EQ(statuses[i], i < IN_CALLBACK ? EVO_ECANCELED : 0);
}

PROCESS_TEST(many_drains_wait_for_an_earlier_chain_and_include_each_pool_once)
{
    enum { POOL_COUNT = 400 };
    evo_pool *pools[POOL_COUNT];
    atomic_int success_count = 0;
    evo_future *unsealed = evo_begin(fixture.bridge, NULL); /* Keeps every drain pending. */
    for (int i = 0; i < POOL_COUNT; i++) {
        if (i == POOL_COUNT / 2)
            start_shutdown(ONE_HOUR_MS, ONE_HOUR_MS);
        REQUIRE((pools[i] = evo_pool_new(&(evo_pool_config){.max_threads = 1})) != NULL);
    }
    /* Ends drains out of order, while their neighbours stay pending. */
    for (int i = 0; i < POOL_COUNT; i += 3)
        CHECK_EQ(evo_pool_shutdown(pools[i]), 0);
    run_loop_once();
    for (int i = 0; i < POOL_COUNT; i++)
        CHECK_EQ(get_pool_stats(pools[i]).terminated, i % 3 == 0);
    evo_finally(evo_then_pool(unsealed, pools[1], run_no_op, NULL), count_success, &success_count);
    run_loop();
    check_shutdown_result(0, 0);
    CHECK_EQ(success_count, 1);
    for (int i = 0; i < POOL_COUNT; i++) {
        CHECK(get_pool_stats(pools[i]).terminated);
        CHECK_EQ(evo_pool_free(pools[i]), 0);
    }
}

PROCESS_TEST(schedules_end_and_an_idle_bridge_delays_nothing)
{
    struct event_base *idle_base = event_base_new();
    evo_bridge *idle_bridge = evo_bridge_new(idle_base);
    int schedule_status = 0;
    evo_schedule *schedule = evo_schedule_new(
        fixture.bridge, fixture.pool, run_no_op, &schedule_status,
        &(evo_schedule_config){.delay_ms = ONE_HOUR_MS, .period_ms = 1, .done = store_status});
    start_shutdown(ONE_HOUR_MS, ONE_HOUR_MS);
    run_loop();
    check_shutdown_result(0, 0);
    CHECK_EQ(schedule_status, EVO_ESHUTDOWN);
    evo_schedule_free(schedule);
    evo_bridge_free(idle_bridge);
    event_base_free(idle_base);
}

static void pass_gate(void *gate)
{
    gate_pass(gate);
}

static int dispose_at_gate(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    evo_dispose(pass_gate, &fixture.gate);
    return 0;
}

PROCESS_TEST(stuck_tasks_of_a_new_pool_and_stuck_disposals_are_named_and_abandoned)
{
    struct spy work = {.gate = &fixture.gate}, disposing_chain = {0};
    CHECK_EQ(evo_finally(evo_then_loop(evo_begin(fixture.bridge, NULL), dispose_at_gate, NULL),
                         record_spy_completion, &disposing_chain),
             0);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    start_shutdown(0, 0);
    offload_spy(POOL(.name = "late"), &work);
    gate_await_arrivals(&fixture.gate, 2);
    run_loop();
    check_shutdown_result(EVO_ETIMEDOUT, 2);
    CHECK(!strcmp(shutdown_result.stuck_labels[0], "late") ||
          !strcmp(shutdown_result.stuck_labels[1], "late"));
    CHECK(log_contains_and_clear("pool \"evo-dispose\" abandons task"));
    /* Abandoned tasks do not keep the loop running. */
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(read_counter(&work.completion_count) &&
                   read_counter(&disposing_chain.completion_count));
}

static void dispose_token(int status, void *token)
{
    CHECK_EQ(status, 0);
    evo_dispose(token_destroy, token);
}

PROCESS_TEST(disposals_run_off_the_loop_during_and_after_a_shutdown)
{
    struct token tokens[2] = {{0}};
    start_shutdown(ONE_HOUR_MS, ONE_HOUR_MS);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(evo_post(fixture.bridge, dispose_token, &tokens[i]), 0);
        run_loop();
        CHECK_EQ(read_counter(&tokens[i].destroy_count), 1);
        CHECK(!is_current_thread(tokens[i].destroy_thread));
    }
    check_shutdown_result(0, 0);
}

PROCESS_TEST(freeing_the_bridge_cancels_the_wait_for_the_pools)
{
    block_workers(fixture.pool, 1);
    start_shutdown(ONE_HOUR_MS, ONE_HOUR_MS);
    run_loop_once();
    free_bridge();
    check_shutdown_result(EVO_ECANCELED, 0);
}

PROCESS_TEST(invalid_arguments_shut_nothing_down)
{
    CHECK_LOGGED_ERROR(evo_shutdown_all(NULL, 0, 0, NULL, NULL), -EINVAL, "bridge is NULL");
    CHECK_LOGGED_ERROR(evo_shutdown_all(fixture.bridge, INT64_MIN + 1, 0, NULL, NULL), -EINVAL,
                       "evo_shutdown_all");
    CHECK_EQ(evo_execute(fixture.pool, run_no_op, NULL), 0);
}
