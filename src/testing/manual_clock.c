/* The manual clock of a bridge, and running a loop until it is idle. */
#include "bridge/timer.h"
#include "pool/introspection.h"

#include <evoffload/testing.h>

/* The manual clock starts later than any real time, so that a worker, which compares a task's
 * `start_deadline_ns` with real time, never expires the task. The bridge's timer does that. */
#define MANUAL_START_NS (UINT64_C(1) << 62)
#define MAX_MANUAL_TIME_MS (INT64_C(100) * 365 * 24 * 60 * 60 * 1000)

enum { MIN_POLL_INTERVAL_NS = 10000, MAX_POLL_INTERVAL_NS = 1000000 };

int evo_bridge_use_manual_clock(evo_bridge *bridge)
{
    int status = evo_bridge_check_open(bridge, __func__);
    if (status || bridge->timers.manual_time_ns)
        return status;
    if (bridge->timers.count || bridge->active_count)
        return evo_log_error_status(-EBUSY, __func__,
                                    "bridge (id %" PRIu64
                                    ") has %zu pending timers and %zu pending "
                                    "operations; call this before starting work",
                                    bridge->id, bridge->timers.count, bridge->active_count);
    evo_timers_set_manual_time(bridge, MANUAL_START_NS);
    return 0;
}

int64_t evo_bridge_get_manual_time_ms(const evo_bridge *bridge)
{
    int status = evo_bridge_check_thread(bridge, __func__);
    if (status || !bridge->timers.manual_time_ns)
        return status ? status : -ENOENT;
    return (int64_t)((bridge->timers.manual_time_ns - MANUAL_START_NS) / EVO_MS);
}

struct pool_scan {
    bool are_all_idle;
    uint64_t finished_count;
};

static void scan_pool(evo_pool *pool, void *arg)
{
    struct pool_scan *scan = arg;
    uint64_t finished_count;
    scan->are_all_idle &= evo_pool_is_idle(pool, &finished_count);
    scan->finished_count += finished_count;
}

/* One scan could miss a chain that moves to a pool that was already visited. That requires a task
 * to finish, so two scans with equal counts cannot. */
static bool are_pools_idle(void)
{
    struct pool_scan first = {.are_all_idle = true}, second = first;
    evo_for_each_pool(scan_pool, &first);
    if (first.are_all_idle)
        evo_for_each_pool(scan_pool, &second);
    return first.are_all_idle && second.are_all_idle &&
           first.finished_count == second.finished_count;
}

/* Runs callbacks until none is ready. The caller has a reference to `bridge`. */
static int run_ready_callbacks(evo_bridge *bridge, const char *function_name)
{
    /* The hold makes libevent poll even if the bridge has no pending work. */
    evo_bridge_hold(bridge);
    evo_bridge_dispatch_after_poll(bridge);
    int loop_result = event_base_loop(bridge->base, EVLOOP_NONBLOCK);
    if (bridge->generation != evo_generation || evo_bridge_is_closing(bridge))
        return EVO_ECANCELED;
    evo_bridge_release(bridge);
    if (loop_result < 0)
        return evo_log_error_status(EVO_EBLOCKING, function_name,
                                    "event_base_loop() failed for bridge (id %" PRIu64
                                    "); call this outside the loop's callbacks",
                                    bridge->id);
    return event_base_got_break(bridge->base) || event_base_got_exit(bridge->base) ? EVO_ECANCELED
                                                                                   : 0;
}

/* Polls the pools, so that their workers need no code to signal that they are idle. */
static int run_until_idle(evo_bridge *bridge, uint64_t deadline_ns, const char *function_name)
{
    for (uint64_t interval_ns = MIN_POLL_INTERVAL_NS;;) {
        int status = run_ready_callbacks(bridge, function_name);
        if (status)
            return status;
        bool is_idle = are_pools_idle();
        if (evo_completion_queue_get_length(&bridge->queue))
            continue;
        if (is_idle || evo_get_time_ns() >= deadline_ns)
            return is_idle ? 0 : EVO_ETIMEDOUT;
        struct timespec interval = evo_to_timespec(interval_ns);
        nanosleep(&interval, NULL);
        interval_ns = EVO_MIN(2 * interval_ns, (uint64_t)MAX_POLL_INTERVAL_NS);
    }
}

/* Runs the loop at each timer's deadline up to `end_ns`, which is 0 if the clock must not
 * advance. */
static int run_until_time(evo_bridge *bridge, uint64_t end_ns, int64_t task_timeout_ms,
                          const char *function_name)
{
    if (evo_check_timeout(task_timeout_ms, function_name))
        return -EINVAL;
    if (bridge->is_dispatching || bridge->reentrancy_depth)
        return evo_log_error_status(EVO_EBLOCKING, function_name,
                                    "a callback of bridge (id %" PRIu64
                                    ") is running; call this outside the loop's callbacks",
                                    bridge->id);
    uint64_t deadline_ns = evo_compute_deadline(task_timeout_ms);
    evo_registry_entry_ref(&bridge->registry_entry);
    int status = run_until_idle(bridge, deadline_ns, function_name);
    while ((!status || status == EVO_ETIMEDOUT) && bridge->timers.manual_time_ns < end_ns) {
        evo_timers_set_manual_time(bridge, EVO_MIN(evo_timers_get_next_deadline(bridge), end_ns));
        status = run_until_idle(bridge, deadline_ns, function_name);
    }
    evo_registry_entry_unref(&bridge->registry_entry);
    return status;
}

int evo_bridge_run_until_idle(evo_bridge *bridge, int64_t task_timeout_ms)
{
    int status = evo_bridge_check_open(bridge, __func__);
    return status ? status : run_until_time(bridge, 0, task_timeout_ms, __func__);
}

int evo_bridge_advance_clock(evo_bridge *bridge, int64_t duration_ms, int64_t task_timeout_ms)
{
    int status = evo_bridge_check_open(bridge, __func__);
    if (status)
        return status;
    if (!bridge->timers.manual_time_ns)
        return EVO_INVALID("bridge (id %" PRIu64
                           ") uses real time; call evo_bridge_use_manual_clock() first",
                           bridge->id);
    int64_t max_duration_ms = MAX_MANUAL_TIME_MS - evo_bridge_get_manual_time_ms(bridge);
    if (duration_ms < 0 || duration_ms > max_duration_ms)
        return EVO_INVALID("duration_ms is %" PRId64 "; it must be from 0 to %" PRId64, duration_ms,
                           max_duration_ms);
    return run_until_time(bridge, bridge->timers.manual_time_ns + (uint64_t)duration_ms * EVO_MS,
                          task_timeout_ms, __func__);
}
