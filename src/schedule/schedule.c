/* Schedules: timers that submit work to a pool. A schedule finishes only when none of its three
 * messages (completion, pool closed, control) is pending. */
#include "bridge/timer.h"
#include "os/sync.h"
#include "schedule/timer_thread.h"

#include <evoffload/schedule.h>
#include <stdlib.h>
#include <string.h>

struct evo_schedule {
    struct evo_item item;
    bool stop_requested; /* The last run returned EVO_SCHEDULE_STOP. */
    char *failure_label;
    struct evo_waiter waiter;
    struct evo_message completion_message, pool_closed_message;
    /* Delivers the start request, and a cancel request, to the loop. */
    struct evo_message control_message;
    evo_schedule_config config;
    evo_bridge *bridge;
    unsigned generation;
    bool on_timer_thread;

    /* Only the loop thread accesses this group of fields. */
    struct evo_timer timer;
    struct evo_teardown_hook teardown_hook;
    uint64_t next_run_ns;
    bool has_dispatched, waiter_registered, is_ending;
    int final_status;

    pthread_mutex_t lock; /* Guards the fields below. */
    bool running, control_pending, cancelled, finished;
    unsigned ref_count; /* One for the user's handle, and one for the loop. */
    evo_schedule_stats stats;
};

static void unlock_and_unref(evo_schedule *schedule)
{
    bool is_last_ref = --schedule->ref_count == 0;
    pthread_mutex_unlock(&schedule->lock);
    if (!is_last_ref)
        return;
    pthread_mutex_destroy(&schedule->lock);
    evo_pool_unref(schedule->item.pool);
    free(schedule->failure_label);
    free(schedule);
}

static void begin_ending(evo_schedule *schedule, int status)
{
    if (!schedule->is_ending)
        schedule->final_status = status;
    schedule->is_ending = true;
    evo_timer_stop(&schedule->timer);
    if (schedule->waiter_registered && evo_waiter_cancel(&schedule->waiter)) {
        schedule->waiter_registered = false;
        evo_bridge_remove_active(schedule->bridge);
    }
}

static void report_failure(evo_schedule *schedule, int status)
{
    struct evo_item *item = &schedule->item;
    if (status != EVO_ECANCELED || !atomic_load(&item->cancel_requested))
        evo_report_failure(item->pool, status, schedule->failure_label, item->arg);
}

static void detach_from_bridge(struct evo_teardown_hook *teardown_hook)
{
    evo_schedule *schedule = EVO_CONTAINER_OF(teardown_hook, evo_schedule, teardown_hook);
    evo_list_remove(&teardown_hook->link);
    pthread_mutex_lock(&schedule->lock);
    schedule->finished = true;
    unlock_and_unref(schedule);
}

static void finish_if_ready(evo_schedule *schedule)
{
    if (!schedule->is_ending || schedule->waiter_registered)
        return;
    pthread_mutex_lock(&schedule->lock);
    bool can_finish = !schedule->running && !schedule->control_pending;
    schedule->finished |= can_finish;
    pthread_mutex_unlock(&schedule->lock);
    if (!can_finish)
        return;
    /* Pool shutdown is the normal end of a periodic schedule, so it is not reported as a
     * failure. */
    bool is_normal_end = schedule->config.period_ms && schedule->final_status == EVO_ESHUTDOWN;
    if (!schedule->config.done && schedule->final_status < 0 && !is_normal_end)
        report_failure(schedule, schedule->final_status);
    evo_bridge_run_callback(schedule->bridge, schedule->config.done, schedule->final_status,
                            schedule->item.arg);
    if (schedule->on_timer_thread)
        evo_timer_thread_release();
    detach_from_bridge(&schedule->teardown_hook);
}

static void start_timer(evo_schedule *schedule)
{
    if (!schedule->is_ending && evo_timer_start(&schedule->timer, schedule->next_run_ns))
        begin_ending(schedule, -ENOMEM);
}

/* Advances `next_run_ns` to the latest tick that is not in the future, and returns the number of
 * ticks skipped. The caller holds `lock`. */
static uint64_t skip_missed_ticks(evo_schedule *schedule)
{
    uint64_t period_ns = (uint64_t)schedule->config.period_ms * EVO_MS;
    if (!period_ns || schedule->config.fixed_delay)
        return 0;
    uint64_t missed_count =
        evo_get_elapsed_ns(schedule->next_run_ns, evo_bridge_get_time_ns(schedule->bridge)) /
        period_ns;
    schedule->next_run_ns += missed_count * period_ns;
    return missed_count;
}

/* Converts EVO_SCHEDULE_STOP to 0, so that the pool's statistics and hooks count the run as a
 * success. */
static int record_stop_request(struct evo_item *item, int status)
{
    evo_schedule *schedule = (evo_schedule *)item;
    schedule->stop_requested = status == EVO_SCHEDULE_STOP;
    return schedule->stop_requested ? 0 : status;
}

/* A forked child can inherit a usable schedule whose pool is not usable. */
static bool is_pool_usable(const evo_schedule *schedule)
{
    return schedule->item.pool->generation == evo_generation;
}

static void on_tick(struct evo_timer *timer)
{
    evo_schedule *schedule = EVO_CONTAINER_OF(timer, evo_schedule, timer);
    struct evo_item *item = &schedule->item;
    pthread_mutex_lock(&schedule->lock);
    bool should_submit = schedule->running = !schedule->cancelled && is_pool_usable(schedule);
    if (should_submit) {
        schedule->stats.missed += skip_missed_ticks(schedule);
        item->state = EVO_ITEM_NEW;
        item->status = 0;
        item->coalescing_delay_us = 0;
    }
    pthread_mutex_unlock(&schedule->lock);
    if (!should_submit)
        return;
    free(schedule->failure_label);
    schedule->failure_label = NULL;
    int status = evo_bridge_submit(schedule->bridge, item);
    if (status) {
        item->status = status;
        item->weight = 0;
        evo_bridge_add_active(schedule->bridge);
        evo_bridge_defer(schedule->bridge, &schedule->completion_message);
    }
}

static void send_completion(struct evo_item *item)
{
    evo_schedule *schedule = (evo_schedule *)item;
    evo_bridge_send_completion(schedule->bridge, item, &schedule->completion_message);
}

static void save_failure_label(struct evo_item *item, const char *label)
{
    ((evo_schedule *)item)->failure_label = label ? strdup(label) : NULL;
}

static void on_run_abandoned(struct evo_item *item)
{
    evo_bridge_abandon(((evo_schedule *)item)->bridge);
}

static void on_run_completed(evo_bridge *bridge, struct evo_message *message)
{
    evo_schedule *schedule = EVO_CONTAINER_OF(message, evo_schedule, completion_message);
    const struct evo_item *item = &schedule->item;
    evo_bridge_receive_completion(bridge, item);
    int status = item->status;
    bool has_run = item->state == EVO_ITEM_ENDED || item->state == EVO_ITEM_LATE;
    bool was_stopped = !has_run && (status == EVO_ECANCELED || status == EVO_ESHUTDOWN);
    bool is_last_run = !schedule->config.period_ms || schedule->stop_requested;
    pthread_mutex_lock(&schedule->lock);
    bool cancelled = schedule->cancelled;
    schedule->running = false;
    schedule->stats.runs += has_run;
    schedule->stats.failed += has_run && status < 0;
    schedule->stats.rejected += !has_run && !was_stopped;
    if (!is_last_run && !was_stopped)
        schedule->stats.missed += skip_missed_ticks(schedule);
    pthread_mutex_unlock(&schedule->lock);

    if (was_stopped) {
        begin_ending(schedule, cancelled ? EVO_ECANCELED : EVO_ESHUTDOWN);
    } else if (is_last_run) {
        begin_ending(schedule, 0);
        schedule->final_status = status;
    } else {
        schedule->next_run_ns =
            (schedule->config.fixed_delay ? evo_bridge_get_time_ns(schedule->bridge)
                                          : schedule->next_run_ns) +
            (uint64_t)schedule->config.period_ms * EVO_MS;
        start_timer(schedule);
        if (has_run && status < 0)
            report_failure(schedule, status);
    }
    finish_if_ready(schedule);
}

static void notify_pool_closed(struct evo_waiter *waiter)
{
    evo_schedule *schedule = EVO_CONTAINER_OF(waiter, evo_schedule, waiter);
    evo_bridge_send(schedule->bridge, &schedule->pool_closed_message);
}

static void on_pool_closed(evo_bridge *bridge, struct evo_message *message)
{
    evo_schedule *schedule = EVO_CONTAINER_OF(message, evo_schedule, pool_closed_message);
    evo_bridge_remove_active(bridge);
    schedule->waiter_registered = false;
    begin_ending(schedule,
                 atomic_load(&schedule->item.cancel_requested) ? EVO_ECANCELED : EVO_ESHUTDOWN);
    finish_if_ready(schedule);
}

static void cancel_on_teardown(struct evo_teardown_hook *teardown_hook)
{
    evo_schedule *schedule = EVO_CONTAINER_OF(teardown_hook, evo_schedule, teardown_hook);
    evo_schedule_cancel(schedule);
}

static void adopt_after_fork(struct evo_teardown_hook *teardown_hook)
{
    evo_schedule *schedule = EVO_CONTAINER_OF(teardown_hook, evo_schedule, teardown_hook);
    evo_mutex_init(&schedule->lock);
    schedule->generation = evo_generation;
}

static void start_schedule(evo_bridge *bridge, evo_schedule *schedule)
{
    evo_timer_init(&schedule->timer, bridge, on_tick);
    evo_list_append(&bridge->teardown_hooks, &schedule->teardown_hook.link);
    if (evo_bridge_is_closing(bridge) || atomic_load(&schedule->item.cancel_requested))
        begin_ending(schedule, EVO_ECANCELED);
    start_timer(schedule);
}

/* Runs in the first dispatch, not in evo_schedule_new(), because a pool that has a waiter is not
 * usable in a forked child. */
static void watch_pool(evo_schedule *schedule)
{
    if (schedule->is_ending)
        return;
    int status =
        is_pool_usable(schedule) ? evo_waiter_start(&schedule->waiter, EVO_ON_CLOSE) : EVO_EFORKED;
    schedule->waiter_registered = status == EVO_EPENDING;
    if (schedule->waiter_registered)
        evo_bridge_add_active(schedule->bridge);
    else
        begin_ending(schedule, status);
}

static void on_control_message(evo_bridge *bridge, struct evo_message *message)
{
    evo_schedule *schedule = EVO_CONTAINER_OF(message, evo_schedule, control_message);
    pthread_mutex_lock(&schedule->lock);
    schedule->control_pending = false;
    bool cancelled = schedule->cancelled;
    pthread_mutex_unlock(&schedule->lock);
    bool is_first_message = !schedule->has_dispatched;
    schedule->has_dispatched = true;
    if (is_first_message && schedule->on_timer_thread)
        start_schedule(bridge, schedule);
    else if (is_first_message)
        bridge->adoptable_count--;
    if (cancelled)
        begin_ending(schedule, EVO_ECANCELED);
    if (is_first_message)
        watch_pool(schedule);
    finish_if_ready(schedule);
}

static int check_arguments(evo_pool *pool, evo_work_fn work, const evo_schedule_config *config)
{
    const char *function_name = "evo_schedule_new";
    int status = evo_pool_check(pool, function_name);
    if (status)
        return status;
    if (!work)
        return evo_log_error_status(-EINVAL, function_name, "work is NULL");
    if (!evo_is_timeout(config->delay_ms))
        return evo_log_error_status(-EINVAL, function_name,
                                    "delay_ms is %" PRId64
                                    "; its magnitude must be at most EVO_MAX_DURATION_MS",
                                    config->delay_ms);
    if (!evo_is_duration(config->period_ms))
        return evo_log_error_status(-EINVAL, function_name,
                                    "period_ms is %" PRId64
                                    "; it must be from 0 to EVO_MAX_DURATION_MS",
                                    config->period_ms);
    if (EVO_CHECK_RESERVED(config, function_name))
        return -EINVAL;
    return evo_pool_is_open(pool) ? 0 : EVO_ESHUTDOWN;
}

evo_schedule *evo_schedule_new(evo_bridge *bridge, evo_pool *pool, evo_work_fn work, void *arg,
                               const evo_schedule_config *config)
{
    static struct evo_sink sink = {.deliver = send_completion,
                                   .on_failure = save_failure_label,
                                   .abandon = on_run_abandoned,
                                   .convert_result = record_stop_request};
    static const struct evo_message_kind completion_kind = {.on_receive = on_run_completed};
    static const struct evo_message_kind pool_closed_kind = {.on_receive = on_pool_closed};
    static const struct evo_message_kind control_kind = {.on_receive = on_control_message};
    static const evo_schedule_config defaults;
    if (!config)
        config = &defaults;
    int status = bridge ? evo_bridge_check_open(bridge, __func__) : 0;
    if (status || (status = check_arguments(pool, work, config)))
        return evo_fail_with_errno(status);
    evo_schedule *schedule = malloc(sizeof *schedule);
    if (!schedule)
        return evo_fail_with_errno(-ENOMEM);
    bool on_timer_thread = !bridge;
    if (!bridge && !(bridge = evo_timer_thread_acquire())) {
        free(schedule);
        return NULL;
    }
    *schedule = (evo_schedule){.item = {.pool = pool,
                                        .work = work,
                                        .arg = arg,
                                        .sink = &sink,
                                        .admission = EVO_ADMIT_OR_WAIT},
                               .waiter = {.pool = pool, .notify = notify_pool_closed},
                               .completion_message.kind = &completion_kind,
                               .pool_closed_message.kind = &pool_closed_kind,
                               .control_message.kind = &control_kind,
                               .config = *config,
                               .bridge = bridge,
                               .generation = evo_generation,
                               .on_timer_thread = on_timer_thread,
                               .teardown_hook = {.cancel = cancel_on_teardown,
                                                 .discard = detach_from_bridge,
                                                 .adopt = adopt_after_fork},
                               .next_run_ns = evo_bridge_get_deadline(bridge, config->delay_ms),
                               .control_pending = true,
                               .ref_count = 2};
    evo_mutex_init(&schedule->lock);
    evo_pool_ref(pool);
    if (on_timer_thread) {
        evo_bridge_send(bridge, &schedule->control_message);
    } else {
        /* Start synchronously, so that timers with equal deadlines fire in creation order. */
        start_schedule(bridge, schedule);
        evo_bridge_defer(bridge, &schedule->control_message);
        bridge->adoptable_count++;
    }
    return schedule;
}

static int check_schedule(const evo_schedule *schedule, const char *function_name)
{
    if (!schedule)
        return evo_log_error_status(-EINVAL, function_name, "schedule is NULL");
    return schedule->generation == evo_generation ? 0 : evo_log_forked_error(function_name);
}

int evo_schedule_cancel(evo_schedule *schedule)
{
    int status = check_schedule(schedule, __func__);
    if (status)
        return status;
    pthread_mutex_lock(&schedule->lock);
    bool is_first_cancel = !schedule->cancelled && !schedule->finished;
    bool running = schedule->running && !schedule->finished;
    bool is_periodic = schedule->config.period_ms != 0;
    bool single_run_ended = !is_periodic && schedule->stats.runs + schedule->stats.rejected;
    if (is_first_cancel) {
        schedule->cancelled = true;
        atomic_store(&schedule->item.cancel_requested, true);
        /* Send while holding `lock`, so that the loop cannot finish the schedule and free the
         * bridge first. */
        if (!schedule->control_pending)
            evo_bridge_send(schedule->bridge, &schedule->control_message);
        schedule->control_pending = true;
    }
    schedule->ref_count++;
    pthread_mutex_unlock(&schedule->lock);

    int cancel_result = running ? evo_item_cancel(&schedule->item) : EVO_WAS_QUEUED;
    pthread_mutex_lock(&schedule->lock);
    unlock_and_unref(schedule);
    if (cancel_result == EVO_WAS_RUNNING)
        return cancel_result;
    single_run_ended |= !is_periodic && cancel_result == EVO_WAS_FINISHED;
    return is_first_cancel && !single_run_ended ? EVO_WAS_QUEUED : EVO_WAS_FINISHED;
}

void evo_schedule_free(evo_schedule *schedule)
{
    /* A schedule inherited across fork() is not freed, because its timer may still be registered
     * with a loop. */
    if (!schedule || schedule->generation != evo_generation)
        return;
    evo_schedule_cancel(schedule);
    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): the handle's own reference keeps it alive. */
    pthread_mutex_lock(&schedule->lock);
    unlock_and_unref(schedule);
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
}

int evo_schedule_get_stats(const evo_schedule *schedule, evo_schedule_stats *stats)
{
    int status = check_schedule(schedule, __func__);
    if (status || !stats)
        return status ? status : EVO_INVALID("stats is NULL");
    pthread_mutex_t *lock = (pthread_mutex_t *)(uintptr_t)&schedule->lock;
    pthread_mutex_lock(lock);
    *stats = schedule->stats;
    pthread_mutex_unlock(lock);
    return 0;
}
