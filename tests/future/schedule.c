#include "future/stages.h"
#include "support/proc.h"

enum { MAX_RUNS = 8 };

struct tick_state {
    /* Must be the first member, so that a spy callback can be the schedule's `done` callback. */
    struct spy spy;
    int stop_run_count;
    int result;
    int64_t first_run_ms;
    atomic_int active_count;
    atomic_int run_count;
    int64_t started_ns[MAX_RUNS];
    int64_t ended_ns[MAX_RUNS];
    evo_schedule_stats stats;
};

static int run_tick(evo_task *task, void *arg)
{
    struct tick_state *tick_state = arg;
    CHECK(!evo_on_loop_thread() && evo_task_bridge(task) == NULL);
    CHECK_EQ(increment_counter(&tick_state->active_count), 1);
    int index = increment_counter(&tick_state->run_count) - 1;
    tick_state->started_ns[index % MAX_RUNS] = get_time_ns();
    if (index == 0)
        sleep_ms(tick_state->first_run_ms);
    tick_state->ended_ns[index % MAX_RUNS] = get_time_ns();
    atomic_fetch_sub_explicit(&tick_state->active_count, 1, memory_order_relaxed);
    return index + 1 == tick_state->stop_run_count ? EVO_SCHEDULE_STOP : tick_state->result;
}

/* Increments completion_count with sequentially consistent ordering: without a loop, that is the
 * test's only synchronization with this callback. */
static void on_schedule_done(int status, void *spy)
{
    struct spy *record = spy;
    CHECK(evo_on_loop_thread());
    CHECK_EQ(read_counter(&record->return_count), read_counter(&record->run_count));
    record->status = status;
    record->completion_thread = pthread_self();
    atomic_fetch_add(&record->completion_count, 1);
}

static evo_schedule *start_schedule(evo_pool *pool, evo_work_fn work, void *arg,
                                    evo_schedule_config config)
{
    config.done = on_schedule_done;
    evo_schedule *schedule = evo_schedule_new(fixture.bridge, pool, work, arg, &config);
    REQUIRE(schedule != NULL);
    return schedule;
}

#define START_SCHEDULE(pool, work, arg, ...)                                                       \
    start_schedule(pool, work, arg, (evo_schedule_config){__VA_ARGS__})

static evo_schedule_stats get_schedule_stats(const evo_schedule *schedule)
{
    evo_schedule_stats stats;
    REQUIRE(evo_schedule_get_stats(schedule, &stats) == 0);
    return stats;
}

#define POLL_UNTIL(condition) AWAIT((fixture.bridge ? run_loop_once() : (void)0, (condition)))

static int await_completion(struct spy *spy)
{
    if (fixture.bridge)
        run_loop();
    else
        AWAIT(spy->completion_count > 0);
    CHECK_EQ(spy->completion_count, 1);
    CHECK_EQ(is_current_thread(spy->completion_thread), fixture.bridge != NULL);
    return spy->status;
}

static int finish_schedule(evo_schedule *schedule, struct tick_state *tick_state)
{
    int status = await_completion(&tick_state->spy);
    tick_state->stats = get_schedule_stats(schedule);
    CHECK_EQ(evo_schedule_cancel(schedule), EVO_WAS_FINISHED);
    evo_schedule_free(schedule);
    return status;
}

static void run_with_and_without_loop(void (*test)(void))
{
    for (int has_loop = 1; has_loop >= 0; has_loop--) {
        fixture_open_loop();
        if (!has_loop)
            free_bridge();
        test();
        fixture_close();
    }
}

#define SCHEDULE_TEST(name) FIXTURE_TEST(run_with_and_without_loop, name)

SCHEDULE_TEST(a_one_shot_schedule_runs_after_its_delay_and_reports_its_status)
{
    struct tick_state tick_state = {.result = -EIO};
    int64_t start_ns = get_time_ns();
    CHECK_EQ(finish_schedule(START_SCHEDULE(fixture.pool, run_tick, &tick_state, .delay_ms = 7),
                             &tick_state),
             -EIO);
    CHECK(tick_state.run_count == 1 && tick_state.started_ns[0] - start_ns >= 7 * NS_PER_MS);
    CHECK(tick_state.stats.runs == 1 && tick_state.stats.failed == 1);
    CHECK_EQ(get_unobserved_failures().count, 0);
}

SCHEDULE_TEST(a_fixed_rate_schedule_is_never_early_and_repeats_until_it_returns_stop)
{
    struct tick_state tick_state = {.stop_run_count = 6};
    int64_t start_ns = get_time_ns();
    CHECK_EQ(finish_schedule(
                 START_SCHEDULE(fixture.pool, run_tick, &tick_state, .delay_ms = 1, .period_ms = 3),
                 &tick_state),
             0);
    CHECK(tick_state.run_count == 6 && tick_state.stats.runs == 6 && tick_state.stats.failed == 0);
    for (int i = 0; i < 6; i++)
        CHECK(tick_state.started_ns[i] - start_ns >= (1 + 3 * i) * NS_PER_MS);
}

SCHEDULE_TEST(a_fixed_delay_counts_from_the_end_of_each_run)
{
    struct tick_state tick_state = {.stop_run_count = 3, .first_run_ms = 12};
    CHECK_EQ(finish_schedule(START_SCHEDULE(fixture.pool, run_tick, &tick_state, .period_ms = 5,
                                            .fixed_delay = true),
                             &tick_state),
             0);
    for (int i = 1; i < 3; i++)
        CHECK(tick_state.started_ns[i] - tick_state.ended_ns[i - 1] >= 5 * NS_PER_MS);
}

/* Checks that the last run started no earlier than tick `last_tick`, which shows that missed ticks
 * were not run in a catch-up burst. */
static void check_ticks_were_skipped(const struct tick_state *tick_state, int64_t start_ns,
                                     int period_ms)
{
    int64_t last_tick = (int64_t)tick_state->stats.missed + tick_state->stop_run_count - 1;
    CHECK(tick_state->stats.missed >= 5);
    CHECK(tick_state->started_ns[tick_state->stop_run_count - 1] - start_ns >=
          last_tick * period_ms * NS_PER_MS);
}

/* Regression case from another library: Akka issue 26910. */
SCHEDULE_TEST(ticks_during_a_long_run_are_skipped_and_counted)
{
    struct tick_state tick_state = {.stop_run_count = 4, .first_run_ms = 25};
    int64_t start_ns = get_time_ns();
    CHECK_EQ(finish_schedule(START_SCHEDULE(fixture.pool, run_tick, &tick_state, .period_ms = 3),
                             &tick_state),
             0);
    check_ticks_were_skipped(&tick_state, start_ns, 3);
}

LOOP_TEST(ticks_while_the_loop_is_blocked_are_skipped_and_counted)
{
    struct tick_state tick_state = {.stop_run_count = 4};
    int64_t start_ns = get_time_ns();
    evo_schedule *schedule =
        START_SCHEDULE(fixture.pool, run_tick, &tick_state, .delay_ms = 1, .period_ms = 3);
    sleep_ms(25);
    CHECK_EQ(finish_schedule(schedule, &tick_state), 0);
    check_ticks_were_skipped(&tick_state, start_ns, 3);
}

SCHEDULE_TEST(a_failed_run_is_reported_and_the_schedule_continues)
{
    struct tick_state tick_state = {.stop_run_count = 3, .result = -EIO};
    CHECK_EQ(finish_schedule(START_SCHEDULE(fixture.pool, run_tick, &tick_state, .period_ms = 1),
                             &tick_state),
             0);
    CHECK(tick_state.stats.runs == 3 && tick_state.stats.failed == 2);
    CHECK(get_unobserved_failures().count == 2 && get_unobserved_failures().status == -EIO &&
          get_unobserved_failures().arg == &tick_state);
    CHECK_EQ(get_pool_stats(fixture.pool).failed, 2);
}

SCHEDULE_TEST(a_due_run_waits_for_capacity_under_every_rejection_policy)
{
    const evo_rejection policies[] = {EVO_REJECT_ABORT, EVO_REJECT_CALLER_RUNS, EVO_REJECT_WAIT,
                                      EVO_REJECT_DISCARD};
    for (int i = 0; i < 2 * COUNT_OF(policies); i++) {
        bool is_periodic = i % 2;
        struct tick_state tick_state = {.stop_run_count = 1};
        evo_pool *pool = create_full_pool(policies[i / 2]);
        evo_schedule *schedule =
            START_SCHEDULE(pool, run_tick, &tick_state, .period_ms = is_periodic ? ONE_HOUR_MS : 0);
        POLL_UNTIL(get_pool_stats(pool).waiting_tasks == 1);
        CHECK_EQ(read_counter(&tick_state.run_count), 0);
        drain_gate(pool);
        CHECK_EQ(finish_schedule(schedule, &tick_state), 0);
        CHECK(tick_state.stats.runs == 1 && tick_state.stats.rejected == 0);
        unblock_and_free_pool(pool);
        gate_close(&fixture.gate);
    }
}

SCHEDULE_TEST(a_cancel_removes_a_run_that_waits_for_capacity)
{
    struct tick_state tick_state = {0};
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    evo_schedule *schedule = START_SCHEDULE(pool, run_tick, &tick_state, 0);
    POLL_UNTIL(get_pool_stats(pool).waiting_tasks == 1);
    CHECK_EQ(evo_schedule_cancel(schedule), EVO_WAS_QUEUED);
    CHECK_EQ(finish_schedule(schedule, &tick_state), EVO_ECANCELED);
    CHECK_EQ(get_pool_stats(pool).waiting_tasks, 0);
}

/* Regression case from another library: grpc-java issue 1307. */
SCHEDULE_TEST(a_cancel_between_runs_does_not_wait_for_the_next_tick)
{
    struct tick_state tick_state = {0};
    evo_schedule *schedule =
        START_SCHEDULE(fixture.pool, run_tick, &tick_state, .period_ms = EVO_MAX_DURATION_MS);
    POLL_UNTIL(get_schedule_stats(schedule).runs == 1);
    CHECK_EQ(evo_schedule_cancel(schedule), EVO_WAS_QUEUED);
    CHECK_EQ(finish_schedule(schedule, &tick_state), EVO_ECANCELED);
}

LOOP_TEST(a_schedule_stopped_before_the_first_loop_iteration_never_runs)
{
    struct tick_state tick_states[2] = {0};
    evo_schedule *cancelled_schedule = START_SCHEDULE(POOL(0), run_tick, &tick_states[0], 0);
    evo_schedule *shutdown_schedule = START_SCHEDULE(fixture.pool, run_tick, &tick_states[1], 0);
    CHECK_EQ(evo_schedule_cancel(cancelled_schedule), EVO_WAS_QUEUED);
    CHECK_EQ(evo_pool_shutdown(fixture.pool), 0);
    CHECK_EQ(finish_schedule(cancelled_schedule, &tick_states[0]), EVO_ECANCELED);
    CHECK_EQ(finish_schedule(shutdown_schedule, &tick_states[1]), EVO_ESHUTDOWN);
    CHECK_EQ(tick_states[0].run_count + tick_states[1].run_count, 0);
}

SCHEDULE_TEST(a_cancel_frees_the_slot_of_a_queued_run)
{
    struct tick_state tick_state = {0};
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    evo_schedule *schedule = START_SCHEDULE(pool, run_tick, &tick_state, .period_ms = 1);
    POLL_UNTIL(get_pool_stats(pool).queued == 1);
    CHECK_EQ(evo_schedule_cancel(schedule), EVO_WAS_QUEUED);
    CHECK_EQ(fill_pool(pool), 1);
    CHECK_EQ(finish_schedule(schedule, &tick_state), EVO_ECANCELED);
    CHECK_EQ(tick_state.stats.runs, 0);
}

SCHEDULE_TEST(a_cancel_signals_the_run_in_progress_and_a_single_run_keeps_its_status)
{
    for (int period_ms = 0; period_ms < 2; period_ms++) {
        struct tick_state tick_state = {.spy.waits_for_cancel = true};
        evo_schedule *schedule =
            START_SCHEDULE(fixture.pool, run_spy, &tick_state, .period_ms = period_ms);
        POLL_UNTIL(tick_state.spy.run_count == 1);
        CHECK_EQ(evo_schedule_cancel(schedule), EVO_WAS_RUNNING);
        CHECK_EQ(finish_schedule(schedule, &tick_state), period_ms ? EVO_ECANCELED : 0);
    }
}

struct cancel_context {
    evo_schedule *schedule;
    struct tick_state tick_state;
    int max_run_count;
};

static void *cancel_after_delay(void *arg)
{
    struct cancel_context *cancel_context = arg;
    sleep_ms(cancel_context->max_run_count);
    bool was_running = evo_schedule_cancel(cancel_context->schedule) == EVO_WAS_RUNNING;
    cancel_context->max_run_count =
        read_counter(&cancel_context->tick_state.run_count) + was_running;
    evo_schedule_free(cancel_context->schedule);
    return NULL;
}

SCHEDULE_TEST(no_run_starts_after_a_cancel_from_another_thread_returns)
{
    for (int iteration = 0; iteration < 40; iteration++) {
        struct cancel_context cancel_context = {.max_run_count = iteration % 3};
        cancel_context.schedule =
            START_SCHEDULE(fixture.pool, run_tick, &cancel_context.tick_state, .period_ms = 1);
        pthread_t thread = thread_start(cancel_after_delay, &cancel_context);
        CHECK_EQ(await_completion(&cancel_context.tick_state.spy), EVO_ECANCELED);
        thread_join(thread);
        CHECK(cancel_context.tick_state.run_count <= cancel_context.max_run_count);
    }
}

static int free_own_schedule(evo_task *task, void *arg)
{
    gate_pass(&fixture.gate);
    evo_schedule_free(
        ((struct cancel_context *)((char *)arg - offsetof(struct cancel_context, tick_state)))
            ->schedule);
    CHECK(evo_task_cancelled(task));
    return 0;
}

SCHEDULE_TEST(a_run_may_free_its_own_schedule)
{
    struct cancel_context context = {0};
    context.schedule =
        START_SCHEDULE(fixture.pool, free_own_schedule, &context.tick_state, .period_ms = 1);
    gate_open(&fixture.gate);
    CHECK_EQ(await_completion(&context.tick_state.spy), EVO_ECANCELED);
}

/* In contrast, delayed tasks block the termination of a Java executor. */
SCHEDULE_TEST(shutdown_or_free_terminates_schedules_before_their_next_run)
{
    struct tick_state tick_states[3] = {0};
    evo_pool *lane = LANE(POOL(0), .width = 1);
    evo_schedule *pool_schedule =
        START_SCHEDULE(fixture.pool, run_tick, &tick_states[0], .delay_ms = ONE_HOUR_MS);
    evo_schedule *lane_schedule =
        START_SCHEDULE(LANE(fixture.pool, 0), run_tick, &tick_states[1], .period_ms = ONE_HOUR_MS);
    evo_schedule *freed_lane_schedule =
        START_SCHEDULE(lane, run_tick, &tick_states[2], .delay_ms = ONE_HOUR_MS);
    POLL_UNTIL(get_schedule_stats(lane_schedule).runs == 1);
    CHECK_EQ(evo_pool_shutdown(fixture.pool), 0);
    CHECK_EQ(evo_pool_free(disown_pool(lane)), 0);
    AWAIT(get_pool_stats(fixture.pool).terminated);
    CHECK_EQ(finish_schedule(pool_schedule, &tick_states[0]), EVO_ESHUTDOWN);
    CHECK_EQ(finish_schedule(lane_schedule, &tick_states[1]), EVO_ESHUTDOWN);
    CHECK_EQ(finish_schedule(freed_lane_schedule, &tick_states[2]), EVO_ESHUTDOWN);
}

SCHEDULE_TEST(a_shutdown_during_a_run_ends_the_schedule_after_it)
{
    struct tick_state tick_state = {.spy.gate = &fixture.gate};
    evo_schedule *schedule =
        START_SCHEDULE(fixture.pool, run_spy, &tick_state, .period_ms = ONE_HOUR_MS);
    POLL_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    CHECK_EQ(evo_pool_shutdown(fixture.pool), 0);
    POLL_UNTIL(true);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_schedule(schedule, &tick_state), EVO_ESHUTDOWN);
    CHECK(!tick_state.spy.cancelled);
}

SCHEDULE_TEST(a_schedule_cannot_start_on_a_pool_that_was_shut_down)
{
    CHECK_EQ(evo_pool_shutdown(fixture.pool), 0);
    CHECK(evo_schedule_new(fixture.bridge, fixture.pool, run_no_op, NULL, NULL) == NULL);
    CHECK_EQ(errno, -EVO_ESHUTDOWN);
}

SCHEDULE_TEST(a_schedule_without_a_config_runs_once_and_its_failure_is_reported)
{
    struct spy spy = {.result = -EIO};
    evo_schedule *schedule = evo_schedule_new(fixture.bridge, fixture.pool, run_spy, &spy, NULL);
    POLL_UNTIL(get_unobserved_failures().count == 1);
    CHECK(spy.run_count == 1 && get_unobserved_failures().status == -EIO);
    evo_schedule_free(schedule);
}

LOOP_TEST(freeing_the_bridge_ends_its_schedules_and_their_handles_stay_valid)
{
    struct tick_state tick_states[2] = {{.spy.waits_for_cancel = true}};
    evo_schedule *schedules[] = {
        START_SCHEDULE(fixture.pool, run_spy, &tick_states[0], .period_ms = 1),
        START_SCHEDULE(fixture.pool, run_tick, &tick_states[1], .delay_ms = ONE_HOUR_MS)};
    RUN_LOOP_UNTIL(tick_states[0].spy.run_count == 1);
    free_bridge();
    for (int i = 0; i < COUNT_OF(schedules); i++) {
        CHECK_COMPLETED(tick_states[i].spy, i == 0, EVO_ECANCELED);
        CHECK_EQ(evo_schedule_cancel(schedules[i]), EVO_WAS_FINISHED);
        evo_schedule_free(schedules[i]);
    }
}

POOL_TEST(one_timer_thread_serves_all_schedules_and_exits_after_the_last)
{
    evo_pool *pool = POOL(0);
    for (int iteration = 0; iteration < 2; iteration++) {
        struct tick_state tick_states[5] = {0};
        evo_schedule *schedules[5];
        AWAIT(proc_count_threads("evo-timer") == 0);
        for (int i = 0; i < COUNT_OF(schedules); i++)
            schedules[i] = START_SCHEDULE(pool, run_tick, &tick_states[i], .delay_ms = ONE_HOUR_MS);
        AWAIT(proc_count_threads("evo-timer") == 1);
        CHECK(!evo_on_loop_thread());
        for (int i = 0; i < COUNT_OF(schedules); i++) {
            evo_schedule_free(schedules[i]);
            CHECK_EQ(await_completion(&tick_states[i].spy), EVO_ECANCELED);
        }
    }
}

static void *run_schedules_sequentially(void *pool)
{
    for (int i = 0; i < 100; i++) {
        struct tick_state tick_state = {0};
        CHECK_EQ(finish_schedule(START_SCHEDULE(pool, run_tick, &tick_state, 0), &tick_state), 0);
    }
    return NULL;
}

POOL_TEST(a_schedule_created_while_the_timer_thread_exits_still_runs)
{
    pthread_t other_thread = thread_start(run_schedules_sequentially, POOL(0));
    run_schedules_sequentially(POOL(0));
    thread_join(other_thread);
}
