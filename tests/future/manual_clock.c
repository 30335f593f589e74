/* The manual clock and evo_bridge_run_until_idle(). */
#include "future/stages.h"

MANUAL_CLOCK_TEST(a_timeout_expires_exactly_at_its_deadline_while_its_task_is_blocked)
{
    struct spy blocked_task = {.waits_for_cancel = true};
    seal_with_spy(evo_timeout(start_spy(&blocked_task), 30000), &blocked_task);
    CHECK_EQ(evo_bridge_advance_clock(fixture.bridge, 29999, 0), EVO_ETIMEDOUT);
    CHECK_EQ(blocked_task.return_count, 0);
    advance_clock_without_waiting(1);
    CHECK_EQ(evo_bridge_run_until_idle(fixture.bridge, EVO_FOREVER), 0);
    CHECK_COMPLETED(blocked_task, 1, EVO_ETIMEDOUT);
    CHECK_EQ(evo_bridge_get_manual_time_ms(fixture.bridge), 30000);
}

struct time_log {
    int count;
    int64_t times_ms[8];
};

static int fail_with_io_error(evo_task *task, void *arg)
{
    (void)task, (void)arg;
    return -EIO;
}

static evo_future *start_failing_attempt(evo_bridge *bridge, void *arg)
{
    struct time_log *log = arg;
    log->times_ms[log->count++] = evo_bridge_get_manual_time_ms(bridge);
    return evo_submit(bridge, fixture.pool, fail_with_io_error, NULL);
}

MANUAL_CLOCK_TEST(one_advance_runs_every_retry_at_its_own_time)
{
    struct time_log log = {0};
    struct spy spy = {0};
    evo_retry_config config = {.attempts = 4, .backoff_ms = 1000, .no_jitter = true};
    seal_with_spy(evo_retry(fixture.bridge, start_failing_attempt, &log, &config), &spy);
    advance_clock(ONE_HOUR_MS);
    CHECK_COMPLETED(spy, 0, -EIO);
    CHECK(log.count == 4 && log.times_ms[0] == 0 && log.times_ms[1] == 1000 &&
          log.times_ms[2] == 3000 && log.times_ms[3] == 7000);
}

MANUAL_CLOCK_TEST(a_schedule_runs_once_for_each_period_of_the_manual_clock)
{
    for (int fixed_delay = 0; fixed_delay < 2; fixed_delay++) {
        atomic_int run_count = 0;
        evo_schedule_config config = {
            .delay_ms = 60000, .period_ms = 60000, .fixed_delay = fixed_delay};
        evo_schedule *schedule =
            evo_schedule_new(fixture.bridge, fixture.pool, count_work, &run_count, &config);
        advance_clock(ONE_HOUR_MS - 1);
        CHECK_EQ(run_count, 59);
        advance_clock(1);
        evo_schedule_stats stats;
        CHECK(evo_schedule_get_stats(schedule, &stats) == 0 && stats.runs == 60 && !stats.missed);
        evo_schedule_free(schedule);
    }
}

MANUAL_CLOCK_TEST(a_queue_deadline_follows_the_manual_clock)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct spy queued_task = {0};
    seal_with_spy(evo_queue_deadline(submit_spy(pool, &queued_task), 5000), &queued_task);
    advance_clock_without_waiting(4999);
    CHECK_EQ(queued_task.completion_count, 0);
    advance_clock_without_waiting(1);
    CHECK_COMPLETED(queued_task, 0, EVO_ETIMEDOUT);
}

MANUAL_CLOCK_TEST(the_drain_timeout_follows_the_manual_clock)
{
    struct spy blocked_task = {.waits_for_cancel = true};
    seal_with_spy(start_spy(&blocked_task), &blocked_task);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, 10000, EVO_FOREVER, NULL, NULL),
             0);
    advance_clock_without_waiting(9999);
    CHECK_EQ(blocked_task.return_count, 0);
    advance_clock_without_waiting(1);
    run_loop();
    CHECK(blocked_task.cancelled && blocked_task.completion_count == 1);
}

MANUAL_CLOCK_TEST(dispatch_returns_with_a_pending_timer_and_another_bridge_keeps_real_time)
{
    struct spy manual_delay = {0}, zero_delay = {0}, real_delay = {0};
    evo_bridge *real_bridge = evo_bridge_new(fixture.base);
    seal_with_spy(evo_delay(create_resolved_future(0), 1), &manual_delay);
    seal_with_spy(evo_delay(create_resolved_future(0), 0), &zero_delay);
    seal_with_spy(evo_delay(evo_begin(real_bridge, NULL), 2), &real_delay);
    run_loop();
    CHECK(real_delay.completion_count && zero_delay.completion_count &&
          !manual_delay.completion_count);

    real_delay.completion_count = 0;
    seal_with_spy(evo_delay(evo_begin(real_bridge, NULL), ONE_HOUR_MS), &real_delay);
    advance_clock(2 * ONE_HOUR_MS);
    CHECK(manual_delay.completion_count && !real_delay.completion_count);
    CHECK_EQ(evo_bridge_get_manual_time_ms(real_bridge), -ENOENT);
    evo_bridge_free(real_bridge);
}

BACKEND_TEST(run_until_idle_finishes_every_chain_that_alternates_between_pools_and_the_loop)
{
    uint64_t rng_state = harness_get_seed();
    evo_pool *pools[] = {fixture.pool, POOL(.core_threads = 1), POOL(.thread_per_task = true)};
    for (int round = 0; round < 40; round++) {
        atomic_int run_count = 0, success_count = 0;
        evo_future *future = create_resolved_future(0);
        for (int i = 0; i < 8; i++) {
            int index = get_random_below(&rng_state, COUNT_OF(pools) + 1);
            future = index < COUNT_OF(pools)
                         ? evo_then_pool(future, pools[index], count_work, &run_count)
                         : evo_then_loop(future, count_work, &run_count);
        }
        CHECK_EQ(evo_finally(future, count_success, &success_count), 0);
        CHECK_EQ(evo_bridge_run_until_idle(fixture.bridge, EVO_FOREVER), 0);
        REQUIRE(run_count == 8 && success_count == 1);
    }
}

static void run_until_idle_in_callback(int status, void *arg)
{
    (void)status, (void)arg;
    CHECK_LOGGED_ERROR(evo_bridge_run_until_idle(fixture.bridge, 0), EVO_EBLOCKING,
                       "outside the loop's callbacks");
    free_bridge();
}

LOOP_TEST(misuse_of_the_manual_clock_is_an_error)
{
    CHECK_LOGGED_ERROR(evo_bridge_advance_clock(fixture.bridge, 1, 0), -EINVAL, "uses real time");
    evo_future *future = create_pending();
    CHECK_LOGGED_ERROR(evo_bridge_use_manual_clock(fixture.bridge), -EBUSY, "1 pending timers");
    evo_cancel(future);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(evo_bridge_use_manual_clock(fixture.bridge), 0);
    CHECK_LOGGED_ERROR(evo_bridge_advance_clock(fixture.bridge, -2, 0), -EINVAL,
                       "duration_ms is -2");
    CHECK_LOGGED_ERROR(evo_bridge_advance_clock(fixture.bridge, EVO_FOREVER, 0), -EINVAL,
                       "duration_ms is");
    CHECK_EQ(evo_post(fixture.bridge, run_until_idle_in_callback, NULL), 0);
    CHECK_EQ(evo_bridge_advance_clock(fixture.bridge, 1, 0), EVO_ECANCELED);
}
