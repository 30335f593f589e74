/* Random schedules. Each stops after `max_run_count` runs, unless it is cancelled or fails
 * earlier. */
#include "stress/round.h"

#include <errno.h>

static int run_scheduled_task(evo_task *task, void *arg)
{
    struct schedule_run *schedule_run = arg;
    record_task_entry(schedule_run->round->environment, schedule_run->target, task, false);
    REQUIRE_EQ(LOAD_RELAXED(schedule_run->completion_count), 0);
    REQUIRE(get_time_ns() >= schedule_run->not_before_ns);
    int cancel_result = atomic_load_explicit(&schedule_run->cancel_result, memory_order_acquire);
    if (cancel_result) {
        REQUIRE_EQ(cancel_result, EVO_WAS_RUNNING);
        REQUIRE(evo_task_cancelled(task));
    }
    int run_number = ++schedule_run->run_count;
    REQUIRE(run_number <= schedule_run->max_run_count);
    uint64_t rng_state = (uint64_t)schedule_run->max_run_count * 8 + schedule_run->target +
                         (uint64_t)run_number * 64;
    delay_randomly(&rng_state);
    if (schedule_run->config.fixed_delay)
        schedule_run->not_before_ns = get_time_ns();
    schedule_run->not_before_ns += schedule_run->config.period_ms * NS_PER_MS;
    bool should_stop = run_number == schedule_run->max_run_count && schedule_run->config.period_ms;
    bool should_fail = !should_stop && is_one_in(&rng_state, 3);
    schedule_run->failure_count += should_fail;
    record_task_exit(schedule_run->round->environment, schedule_run->target);
    if (should_stop)
        return EVO_SCHEDULE_STOP;
    return should_fail ? -EIO : 0;
}

/* An abandoned run is reported only while its bridge exists, so evo_bridge_hold() must keep the
 * loop running until then. */
static bool should_hold_bridge(const struct schedule_run *schedule_run)
{
    return schedule_run->on_bridge && schedule_run->round->teardown == EXITS_AFTER_BRIDGE_RELEASE;
}

static void on_schedule_done(int status, void *arg)
{
    struct schedule_run *schedule_run = arg;
    REQUIRE(evo_on_loop_thread());
    if (schedule_run->on_bridge)
        require_loop_callback(schedule_run->round);
    if (should_hold_bridge(schedule_run))
        REQUIRE_EQ(evo_bridge_release(schedule_run->round->bridge), 0);
    schedule_run->status = status;
    REQUIRE_EQ(atomic_fetch_add(&schedule_run->completion_count, 1), 0);
}

void schedule_run_start(struct schedule_run *schedule_run, struct round *round)
{
    if (schedule_run->round)
        return;
    uint64_t *rng_state = &round->rng_state;
    schedule_run->round = round;
    schedule_run->target = (enum target)get_random_below(rng_state, TARGET_COUNT);
    schedule_run->on_bridge = !is_one_in(rng_state, 3);
    schedule_run->config =
        (evo_schedule_config){.delay_ms = get_random_below(rng_state, 3), .done = on_schedule_done};
    schedule_run->config.period_ms = get_random_below(rng_state, 2);
    schedule_run->config.fixed_delay = schedule_run->config.period_ms && is_one_in(rng_state, 2);
    schedule_run->max_run_count =
        schedule_run->config.period_ms ? 1 + get_random_below(rng_state, 3) : 1;
    schedule_run->not_before_ns = get_time_ns() + schedule_run->config.delay_ms * NS_PER_MS;
    round->library_call_depth++;
    schedule_run->schedule =
        evo_schedule_new(schedule_run->on_bridge ? round->bridge : NULL,
                         round->environment->targets[schedule_run->target], run_scheduled_task,
                         schedule_run, &schedule_run->config);
    REQUIRE(schedule_run->schedule || round_allows_error(round, -errno));
    if (schedule_run->schedule && should_hold_bridge(schedule_run))
        REQUIRE_EQ(evo_bridge_hold(round->bridge), 0);
    round->library_call_depth--;
}

void schedule_run_cancel(struct schedule_run *schedule_run)
{
    if (!schedule_run->schedule)
        return;
    bool had_completed = atomic_load(&schedule_run->completion_count);
    schedule_run->round->library_call_depth++;
    int result = evo_schedule_cancel(schedule_run->schedule);
    schedule_run->round->library_call_depth--;
    REQUIRE(result >= EVO_WAS_QUEUED && result <= EVO_WAS_FINISHED);
    REQUIRE(!had_completed || result == EVO_WAS_FINISHED);
    if (!LOAD_RELAXED(schedule_run->cancel_result))
        atomic_store_explicit(&schedule_run->cancel_result, result, memory_order_release);
}

void schedule_run_verify(struct schedule_run *schedule_run)
{
    if (!schedule_run->schedule) {
        REQUIRE_EQ(schedule_run->run_count + LOAD_RELAXED(schedule_run->completion_count), 0);
        return;
    }
    if (!schedule_run->on_bridge)
        wait_for_count(&schedule_run->completion_count, 1);
    REQUIRE_EQ(LOAD_RELAXED(schedule_run->completion_count), 1);
    if (schedule_run->status == 0 || schedule_run->status == -EIO) {
        REQUIRE_EQ(schedule_run->run_count, schedule_run->max_run_count);
        REQUIRE_EQ(schedule_run->status == -EIO,
                   !schedule_run->config.period_ms && schedule_run->failure_count);
    } else if (schedule_run->status != EVO_ECANCELED ||
               !LOAD_RELAXED(schedule_run->cancel_result)) {
        REQUIRE(round_allows_error(schedule_run->round, schedule_run->status));
    }
    evo_schedule_stats stats;
    REQUIRE_EQ(evo_schedule_get_stats(schedule_run->schedule, &stats), 0);
    REQUIRE_EQ(stats.runs, schedule_run->run_count);
    REQUIRE_EQ(stats.failed, schedule_run->failure_count);
    schedule_run_cancel(schedule_run);
    evo_schedule_free(schedule_run->schedule);
    schedule_run->round->round_totals->schedule_count++;
}
