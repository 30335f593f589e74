/* evo_pool_shutdown_async(): draining, stopping and abandoning. */
#include "support/fixture.h"
#include "support/proc.h"

#include <evoffload/testing.h>

/* The time that workers get to exit after the last task has ended. */
enum { EXIT_TIMEOUT_MS = 1000 };

struct result {
    evo_pool *pool_to_free;
    struct spy spy;
    size_t stuck_count;
    evo_task_info first_stuck_task;
};

static void record_shutdown_result(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                                   void *arg)
{
    struct result *result = arg;
    record_spy_completion(status, &result->spy);
    result->stuck_count = stuck_count;
    if (stuck_count > 0)
        result->first_stuck_task = stuck_tasks[0];
    if (result->pool_to_free)
        CHECK_EQ(evo_pool_free(disown_pool(result->pool_to_free)), 0);
}

static void start_shutdown(evo_pool *pool, int64_t drain_ms, int64_t grace_ms,
                           struct result *result)
{
    REQUIRE(evo_pool_shutdown_async(fixture.bridge, pool, drain_ms, grace_ms,
                                    record_shutdown_result, result) == 0);
    CHECK_EQ(result->spy.completion_count, 0);
}

static void use_manual_clock(void)
{
    REQUIRE(evo_bridge_use_manual_clock(fixture.bridge) == 0);
}

/* Does not wait for running tasks. */
static void advance_clock(int64_t duration_ms)
{
    int status = evo_bridge_advance_clock(fixture.bridge, duration_ms, 0);
    CHECK(status == 0 || status == EVO_ETIMEDOUT);
}

static void check_timeout_expires_after(int64_t timeout_ms, const struct result *result)
{
    advance_clock(timeout_ms - 1);
    CHECK_EQ(result->spy.completion_count, 0);
    advance_clock(1);
    run_loop();
    CHECK_COMPLETED(result->spy, 0, EVO_ETIMEDOUT);
}

BACKEND_TEST(an_async_shutdown_drains_the_queue_and_then_runs_its_callback)
{
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    struct spy queued_task = {0};
    struct result result = {.pool_to_free = pool};
    offload_spy(pool, &queued_task);
    start_shutdown(pool, EVO_FOREVER, EVO_FOREVER, &result);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_ESHUTDOWN);
    open_gate_after_ms(2);
    run_loop();
    CHECK_COMPLETED(queued_task, 1, 0);
    CHECK_COMPLETED(result.spy, 0, 0);
    CHECK(result.stuck_count == 0 &&
          queued_task.completion_sequence < result.spy.completion_sequence);
}

LOOP_TEST(an_idle_pool_shuts_down_without_waiting_for_its_timeouts)
{
    struct result results[3] = {0};
    evo_pool *prestarted_pool = POOL(.core_threads = 2, .prestart = true);
    start_shutdown(fixture.pool, ONE_HOUR_MS, ONE_HOUR_MS, &results[0]);
    start_shutdown(prestarted_pool, EVO_MAX_DURATION_MS, EVO_MAX_DURATION_MS, &results[1]);
    start_shutdown(prestarted_pool, ONE_HOUR_MS, 0, &results[2]);
    run_loop();
    for (int i = 0; i < COUNT_OF(results); i++)
        CHECK_COMPLETED(results[i].spy, 0, 0);
    CHECK(get_pool_stats(prestarted_pool).terminated);
}

LOOP_TEST(an_idle_pool_shuts_down_successfully_with_zero_timeouts)
{
    use_manual_clock();
    for (int iteration = 0; iteration < 20; iteration++) {
        struct result result = {.pool_to_free = POOL(.core_threads = 3, .prestart = true)};
        start_shutdown(result.pool_to_free, 0, 0, &result);
        run_loop();
        CHECK_COMPLETED(result.spy, 0, 0);
    }
    CHECK_EQ(log_get_line_count(), 0);
}

LOOP_TEST(a_shutdown_without_a_callback_keeps_the_loop_running_until_termination)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, pool, ONE_HOUR_MS, 0, NULL, NULL), 0);
    open_gate_after_ms(1);
    run_loop();
    CHECK(get_pool_stats(pool).terminated);
}

LOOP_TEST(after_the_drain_timeout_queued_and_running_tasks_are_cancelled)
{
    evo_pool *pool = POOL(.core_threads = 1);
    struct spy running_task = {.waits_for_cancel = true, .result = -EINTR};
    struct spy queued_task = {0};
    struct result result = {0};
    offload_spy(pool, &running_task);
    offload_spy(pool, &queued_task);
    AWAIT(running_task.run_count == 1);
    int64_t start_ns = get_time_ns();
    start_shutdown(pool, 15, EVO_FOREVER, &result);
    run_loop();
    CHECK(get_elapsed_ms(start_ns) >= 15);
    CHECK_COMPLETED(running_task, 1, -EINTR);
    CHECK_COMPLETED(queued_task, 0, EVO_ECANCELED);
    CHECK_COMPLETED(result.spy, 0, 0);
}

static int run_labelled_spy(evo_task *task, void *spy)
{
    evo_task_set_label(task, "lookup of printer");
    return run_spy(task, spy);
}

static atomic_int exited_worker_count;

static void count_worker_exit(void *state, void *context)
{
    (void)state;
    (void)context;
    increment_counter(&exited_worker_count);
}

/* Blocks `spy` at the fixture's gate, and shuts its pool down so that the task is abandoned. */
static evo_pool *abandon_gated_task(struct spy *spy, struct result *result)
{
    evo_pool *pool = POOL(.name = "dns", .worker_exit = count_worker_exit);
    exited_worker_count = 0;
    spy->gate = &fixture.gate;
    use_manual_clock();
    CHECK_EQ(evo_offload(fixture.bridge, pool, run_labelled_spy, record_spy_completion, spy), 0);
    gate_await_arrivals(&fixture.gate, 1);
    start_shutdown(pool, 3, 4, result);
    check_timeout_expires_after(3 + 4, result);
    CHECK_EQ(spy->completion_count, 0);
    return pool;
}

/* Regression test for libuv issue 364 and tokio issue 5338: exit hung on a stuck lookup. */
BACKEND_TEST(a_stuck_task_is_reported_and_blocks_neither_the_loop_nor_a_free)
{
    static struct spy stuck_task;
    struct result result = {0};
    stuck_task = (struct spy){0};
    evo_pool *pool = abandon_gated_task(&stuck_task, &result);
    CHECK_EQ(result.stuck_count, 1);
    CHECK(strcmp(result.first_stuck_task.label, "lookup of printer") == 0);
    CHECK(strcmp(result.first_stuck_task.thread, "dns-1") == 0);
    CHECK(result.first_stuck_task.work == run_labelled_spy && result.first_stuck_task.cancelled);
    CHECK(log_contains("lookup of printer"));

    CHECK_EQ(evo_pool_free(disown_pool(pool)), 0);
    free_bridge();
    gate_open(&fixture.gate);
    AWAIT(proc_count_threads("dns-") == 0);
    CHECK_EQ(exited_worker_count, 0);
    CHECK_EQ(stuck_task.completion_count, 0);
    /* The worker is never joined, so only the gate's lock orders its writes to `stuck_task` before
     * those of the next backend's run. */
    CHECK_EQ(gate_get_arrival_count(&fixture.gate), 1);
}

LOOP_TEST(an_abandoned_task_that_returns_before_its_bridge_is_freed_runs_its_callback)
{
    struct spy stuck_task = {.result = -EIO};
    struct spy later_task = {0};
    struct result result = {0};
    abandon_gated_task(&stuck_task, &result);
    gate_open(&fixture.gate);
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    RUN_LOOP_UNTIL(stuck_task.completion_count == 1);
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
    CHECK_COMPLETED(stuck_task, 1, -EIO);

    /* Check that the bridge's `active_count` is still correct. */
    offload_spy(fixture.pool, &later_task);
    run_loop();
    CHECK_COMPLETED(later_task, 1, 0);
    AWAIT(exited_worker_count == 1);
}

LOOP_TEST(freeing_a_bridge_runs_the_callback_of_an_abandoned_task_that_has_returned)
{
    struct spy stuck_task = {0};
    struct result result = {0};
    abandon_gated_task(&stuck_task, &result);
    gate_open(&fixture.gate);
    AWAIT(exited_worker_count == 1);
    free_bridge();
    CHECK_COMPLETED(stuck_task, 1, 0);
}

static void *offload_on_separate_loop(void *pool)
{
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    CHECK_EQ(evo_offload(bridge, pool, run_gated_task, NULL, &fixture.gate), 0);
    CHECK_EQ(event_base_dispatch(base), 1);
    evo_bridge_free(bridge);
    event_base_free(base);
    return NULL;
}

LOOP_TEST(abandoning_tasks_lets_the_other_loops_that_wait_for_them_exit)
{
    struct result result = {0};
    evo_pool *pool = POOL(.core_threads = 3, .worker_exit = count_worker_exit);
    exited_worker_count = 0;
    block_workers(pool, 2);
    pthread_t other_loop_thread = thread_start(offload_on_separate_loop, pool);
    gate_await_arrivals(&fixture.gate, 3);
    start_shutdown(pool, 0, 0, &result);
    run_loop();
    CHECK_EQ(result.stuck_count, 3);
    thread_join(other_loop_thread);
    gate_open(&fixture.gate);
    AWAIT(exited_worker_count == 3);
}

LOOP_TEST(a_task_that_returns_concurrently_with_its_abandonment_completes_once)
{
    for (int iteration = 0; iteration < 100; iteration++) {
        struct spy spy = {.waits_for_cancel = true};
        struct result result = {.pool_to_free = POOL(.name = "racing")};
        use_manual_clock();
        offload_spy(result.pool_to_free, &spy);
        AWAIT(spy.run_count == 1);
        start_shutdown(result.pool_to_free, 0, 1, &result);
        run_loop_once(); /* Cancels the task. */
        advance_clock(1);
        run_loop();
        CHECK_EQ(result.spy.status, result.stuck_count ? EVO_ETIMEDOUT : 0);
        AWAIT(proc_count_threads("racing-") == 0);
        free_bridge();
        CHECK_COMPLETED(spy, 1, 0);
        fixture.bridge = evo_bridge_new(fixture.base);
    }
}

static void *await_termination_and_free(void *pool)
{
    CHECK_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
    CHECK_EQ(evo_pool_free(pool), 0);
    return NULL;
}

static void count_cancelled(int status, void *cancelled_count)
{
    CHECK_EQ(status, EVO_ECANCELED);
    increment_counter(cancelled_count);
}

LOOP_TEST(a_pool_may_be_freed_while_its_shutdown_is_delivering_cancellations)
{
    struct spy running_task = {.waits_for_cancel = true};
    atomic_int cancelled_count = 0;
    evo_pool *pool = disown_pool(POOL(.core_threads = 1, .queue_capacity = 20000));
    offload_spy(pool, &running_task);
    AWAIT(running_task.run_count == 1);
    for (int i = 0; i < 20000; i++)
        CHECK_EQ(evo_offload(fixture.bridge, pool, run_no_op, count_cancelled, &cancelled_count),
                 0);
    pthread_t owner_thread = thread_start(await_termination_and_free, pool);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    thread_join(owner_thread);
    run_loop();
    CHECK_EQ(cancelled_count, 20000);
}

static void block_in_exit_hook(void *state, void *context)
{
    gate_pass(&fixture.gate);
    count_worker_exit(state, context);
}

LOOP_TEST(a_stuck_exit_hook_is_abandoned_too)
{
    struct result result = {.pool_to_free = POOL(.core_threads = 1, .prestart = true,
                                                 .worker_exit = block_in_exit_hook)};
    exited_worker_count = 0;
    use_manual_clock();
    start_shutdown(result.pool_to_free, 0, 0, &result);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    check_timeout_expires_after(EXIT_TIMEOUT_MS, &result);
    CHECK(result.stuck_count == 0 && log_contains("abandons threads"));
    gate_open(&fixture.gate);
    AWAIT(exited_worker_count == 1);
}

LOOP_TEST(freeing_the_bridge_completes_a_pending_shutdown_with_ecanceled)
{
    struct result result = {0};
    start_shutdown(create_full_pool(EVO_REJECT_ABORT), ONE_HOUR_MS, ONE_HOUR_MS, &result);
    run_loop_once();
    free_bridge();
    CHECK_COMPLETED(result.spy, 0, EVO_ECANCELED);
}

LOOP_TEST(a_pool_may_be_freed_before_its_shutdown_callback_runs)
{
    struct result result = {0};
    start_shutdown(fixture.pool, ONE_HOUR_MS, ONE_HOUR_MS, &result);
    unblock_and_free_pool(fixture.pool);
    run_loop();
    CHECK_COMPLETED(result.spy, 0, 0);
}
