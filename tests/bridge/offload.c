/* evo_offload(): results, rejection, ordering and statistics. */
#include "support/fixture.h"
#include "support/tick.h"

#include <stdlib.h>

BACKEND_TEST(work_runs_on_a_worker_and_its_status_is_delivered_on_the_loop)
{
    struct spy spies[] = {{.result = 0}, {.result = -ENOENT}, {.result = EVO_EFULL}};
    for (int i = 0; i < COUNT_OF(spies); i++)
        offload_spy(fixture.pool, &spies[i]);
    run_loop();
    for (int i = 0; i < COUNT_OF(spies); i++) {
        CHECK_COMPLETED(spies[i], 1, spies[i].result);
        CHECK(!is_current_thread(spies[i].run_thread));
    }
    CHECK_EQ(get_unobserved_failures().count + log_get_line_count(), 0);
}

LOOP_TEST(no_callback_runs_until_the_loop_runs)
{
    struct spy finished_task = {0};
    struct spy next_task = {0};
    offload_spy(fixture.pool, &finished_task);
    await_idle(fixture.pool);
    offload_spy(fixture.pool, &next_task);
    CHECK_EQ(finished_task.completion_count + next_task.completion_count, 0);
    run_loop();
    CHECK_COMPLETED(finished_task, 1, 0);
    CHECK_COMPLETED(next_task, 1, 0);
}

LOOP_TEST(a_rejected_offload_calls_nothing_and_does_not_keep_the_loop_running)
{
    struct spy spy = {0};
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    CHECK_EQ(evo_offload(fixture.bridge, pool, run_spy, record_spy_completion, &spy), EVO_EFULL);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(evo_offload(fixture.bridge, pool, run_spy, record_spy_completion, &spy),
             EVO_ESHUTDOWN);
    run_loop();
    free_bridge();
    unblock_and_free_pool(pool);
    CHECK_EQ(spy.run_count + spy.completion_count + get_unobserved_failures().count, 0);
}

LOOP_TEST(an_offload_without_a_callback_keeps_the_loop_running_and_reports_its_failure)
{
    struct spy spy = {.gate = &fixture.gate, .result = -EIO};
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_spy, NULL, &spy), 0);
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, NULL, NULL), 0);
    open_gate_after_ms(1);
    run_loop();
    struct failure failure = get_unobserved_failures();
    CHECK_EQ(failure.count, 1);
    CHECK(failure.status == -EIO && failure.arg == &spy && strcmp(failure.label, "fixture") == 0);
}

struct resubmission {
    evo_pool *pool;
    int remaining_count;
};

static void offload_again(int status, void *arg)
{
    struct resubmission *resubmission = arg;
    CHECK_EQ(status, 0);
    if (--resubmission->remaining_count > 0)
        CHECK_EQ(
            evo_offload(fixture.bridge, resubmission->pool, run_no_op, offload_again, resubmission),
            0);
}

BACKEND_TEST(a_slot_is_free_again_before_its_callback_runs)
{
    evo_pool *pools[] = {POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE),
                         LANE(fixture.pool, .width = 1, .backlog = EVO_QUEUE_NONE)};
    for (int i = 0; i < COUNT_OF(pools); i++) {
        struct resubmission resubmission = {.pool = pools[i], .remaining_count = 500};
        offload_again(0, &resubmission);
        run_loop();
        CHECK_EQ(resubmission.remaining_count, 0);
    }
}

LOOP_TEST(a_burst_is_accepted_exactly_to_the_limit_with_new_and_idle_threads)
{
    evo_pool *pool = POOL(.core_threads = 2, .max_threads = 4, .queue_capacity = 3);
    for (int burst_index = 0; burst_index < 100; burst_index++) {
        int accepted_count = 0;
        while (evo_offload(fixture.bridge, pool, run_gated_task, NULL, &fixture.gate) == 0)
            accepted_count++;
        CHECK_EQ(accepted_count, 7);
        /* The threads start although the loop is not running. */
        gate_await_arrivals(&fixture.gate, 4);
        gate_open(&fixture.gate);
        run_loop();
        gate_close(&fixture.gate);
    }
}

static void offload_tasks_and_wait_for_start(int status, void *unused)
{
    (void)status;
    (void)unused;
    for (int i = 0; i < 4; i++)
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_gated_task, NULL, &fixture.gate), 0);
    gate_await_arrivals(&fixture.gate, 4);
    gate_open(&fixture.gate);
}

LOOP_TEST(work_offloaded_from_a_callback_starts_before_that_callback_returns)
{
    for (int iteration = 0; iteration < 50; iteration++) {
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op,
                             offload_tasks_and_wait_for_start, NULL),
                 0);
        run_loop();
        gate_close(&fixture.gate);
    }
}

BACKEND_TEST(a_discarded_offload_completes_later_on_the_loop)
{
    struct spy newest_task = {0};
    struct spy oldest_task = {0};
    offload_spy(create_full_pool(EVO_REJECT_DISCARD), &newest_task);
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_DISCARD_OLDEST);
    offload_spy(pool, &oldest_task);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    CHECK_EQ(newest_task.completion_count + oldest_task.completion_count, 0);
    run_loop();
    CHECK_COMPLETED(newest_task, 0, EVO_EDISCARDED);
    CHECK_COMPLETED(oldest_task, 0, EVO_EDISCARDED);
    CHECK_EQ(get_unobserved_failures().count, 0);
}

static int stop_pool_after_delay(evo_task *task, void *pool)
{
    CHECK_EQ(evo_task_sleep(task, 3), 0);
    return evo_pool_shutdown_now(pool);
}

/* Regression test for joyent/libuv issue 669: cancelling the only request never woke the loop. */
BACKEND_TEST(cancelling_the_only_request_wakes_the_loop)
{
    struct spy queued_task = {0};
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    offload_spy(pool, &queued_task);
    CHECK_EQ(evo_execute(fixture.pool, stop_pool_after_delay, pool), 0);
    run_loop();
    CHECK_COMPLETED(queued_task, 0, EVO_ECANCELED);
    await_idle(fixture.pool);
}

LOOP_TEST(an_offload_cancelled_while_running_reports_what_its_work_returned)
{
    struct spy spy = {.waits_for_cancel = true, .result = 0};
    offload_spy(fixture.pool, &spy);
    AWAIT(spy.run_count == 1);
    CHECK_EQ(evo_pool_shutdown_now(fixture.pool), 0);
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
}

static int fail_worker_start(void **state, void *context)
{
    (void)state;
    (void)context;
    return -ECONNREFUSED;
}

LOOP_TEST(an_offload_whose_worker_cannot_start_completes_with_the_cause)
{
    struct spy spy = {0};
    offload_spy(POOL(.worker_start = fail_worker_start), &spy);
    run_loop();
    CHECK_COMPLETED(spy, 0, -ECONNREFUSED);
}

static void record_access(void *access_count)
{
    ++*(int *)access_count;
}

static int access_in_work_and_destructor(evo_task *task, void *access_count)
{
    record_access(access_count);
    evo_task_set_value(task, access_count, record_access);
    return 0;
}

static void access_in_after_task_hook(evo_task *task, int status, void *access_count, void *context)
{
    (void)task;
    (void)status;
    (void)context;
    record_access(access_count);
}

static void check_access_count_and_free(int status, void *access_count)
{
    CHECK_EQ(status, 0);
    CHECK_EQ(*(int *)access_count, 3);
    free(access_count);
}

LOOP_TEST(no_work_hook_or_destructor_accesses_the_argument_after_the_callback_starts)
{
    evo_pool *pool = POOL(.core_threads = 3, .after_task = access_in_after_task_hook);
    for (int i = 0; i < 1000; i++)
        CHECK_EQ(evo_offload(fixture.bridge, pool, access_in_work_and_destructor,
                             check_access_count_and_free, calloc(1, sizeof(int))),
                 0);
    run_loop();
}

static void reconfigure_and_free_pool(int status, void *pool)
{
    CHECK_EQ(status, 0);
    evo_pool_config config = get_pool_config(pool);
    evo_bridge_stats stats;
    CHECK_EQ(get_pool_stats(pool).succeeded, 1);
    CHECK_EQ(evo_bridge_get_stats(fixture.bridge, &stats), 0);
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, NULL, NULL), 0);
    CHECK_EQ(evo_pool_free(disown_pool(pool)), 0);
}

LOOP_TEST(a_callback_may_reconfigure_and_free_the_pool_that_ran_its_task)
{
    for (int i = 0; i < 100; i++) {
        evo_pool *pool = POOL(0);
        CHECK_EQ(evo_offload(fixture.bridge, pool, run_no_op, reconfigure_and_free_pool, pool), 0);
        run_loop();
    }
    CHECK_EQ(get_pool_stats(fixture.pool).succeeded, 100);
}

LOOP_TEST(a_completion_outlives_its_pool)
{
    struct spy spy = {.result = -EIO};
    offload_spy(fixture.pool, &spy);
    CHECK_EQ(
        evo_offload(fixture.bridge, fixture.pool, run_spy, NULL, &(struct spy){.result = -EIO}), 0);
    await_idle(fixture.pool);
    unblock_and_free_pool(fixture.pool);
    run_loop();
    CHECK_COMPLETED(spy, 1, -EIO);
    CHECK_EQ(get_unobserved_failures().count, 1);
}

LOOP_TEST(callbacks_of_a_serial_lane_run_in_submission_order)
{
    static struct spy spies[1000];
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    for (int i = 0; i < COUNT_OF(spies); i++)
        offload_spy(lane, &spies[i]);
    run_loop();
    for (int i = 1; i < COUNT_OF(spies); i++)
        CHECK(spies[i - 1].completion_sequence < spies[i].completion_sequence);
}

static void *run_separate_loop(void *pools)
{
    struct spy spies[200] = {0};
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    for (int i = 0; i < COUNT_OF(spies); i++) {
        evo_pool *pool = ((evo_pool **)pools)[i % 3];
        CHECK_EQ(evo_offload(bridge, pool, run_spy, record_spy_completion, &spies[i]), 0);
    }
    CHECK_EQ(event_base_dispatch(base), 1);
    for (int i = 0; i < COUNT_OF(spies); i++)
        CHECK_COMPLETED(spies[i], 1, 0);
    evo_bridge_free(bridge);
    event_base_free(base);
    return NULL;
}

POOL_TEST(many_loops_share_many_pools_and_each_gets_its_own_completions)
{
    evo_pool *pools[] = {POOL(.core_threads = 1), POOL(.core_threads = 3), POOL(.keepalive_ms = 1)};
    for (int iteration = 0; iteration < 10; iteration++) {
        pthread_t loop_threads[4];
        for (int i = 0; i < COUNT_OF(loop_threads); i++)
            loop_threads[i] = thread_start(run_separate_loop, pools);
        for (int i = 0; i < COUNT_OF(loop_threads); i++)
            thread_join(loop_threads[i]);
    }
}

static void *read_bridge_stats(void *stats)
{
    CHECK_EQ(evo_bridge_get_stats(fixture.bridge, stats), 0);
    return NULL;
}

LOOP_TEST(a_bridge_records_its_callback_count_and_completion_delay)
{
    atomic_int call_count = 0;
    wait_for_next_clock_tick();
    for (int i = 0; i < 10; i++)
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, count_success, &call_count),
                 0);
    CHECK_EQ(evo_post(fixture.bridge, count_success, &call_count), 0);
    await_idle(fixture.pool);
    sleep_ms(10);
    run_loop();

    evo_bridge_stats stats;
    run_on_new_thread(read_bridge_stats, &stats);
    CHECK_EQ(stats.callbacks, 11);
    CHECK(stats.turns >= 1);
    CHECK_EQ(stats.completion_delay.count, 10);
    CHECK(evo_histogram_quantile(&stats.completion_delay, 0) >= 10 * NS_PER_MS);

    uint64_t first_id = stats.id;
    free_bridge();
    fixture.bridge = evo_bridge_new(fixture.base);
    read_bridge_stats(&stats);
    CHECK(first_id >= 1 && stats.id == first_id + 1 && stats.callbacks == 0);
}
