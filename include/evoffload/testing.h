/**
 * @file testing.h
 * A manual clock and "run until idle", for unit tests that do not sleep.
 *
 * The manual clock belongs to one bridge. It drives that bridge's delays, timeouts, retry
 * backoffs, queue deadlines, schedules, shutdown timeouts and HTTP deadlines. Everything else uses
 * real time: libevent's timers, socket timeouts, blocking waits such as evo_task_sleep(), load
 * shedding and statistics.
 */
#ifndef EVOFFLOAD_TESTING_H
#define EVOFFLOAD_TESTING_H

#include <evoffload/bridge.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Stop the clock of `bridge`, so that only evo_bridge_advance_clock() advances it. Call this
 * before starting work. Other bridges are not affected.
 *
 * A timer that has not expired then does not keep the loop running, so event_base_dispatch()
 * returns if only such timers remain. A schedule still keeps the loop running.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, EVO_ETHREAD, or -EBUSY if `bridge` has a pending timer or pending work.
 */
EVO_API int evo_bridge_use_manual_clock(evo_bridge *bridge);

/**
 * Get the time by which the manual clock of `bridge` has been advanced. Code that measures
 * durations can use it to follow that clock.
 *
 * Threads: the bridge's.
 *
 * Returns: the time in milliseconds, -ENOENT if `bridge` uses real time, or EVO_ETHREAD.
 */
EVO_API int64_t evo_bridge_get_manual_time_ms(const evo_bridge *bridge);

/**
 * Run the loop of `bridge` until no callback is ready and every pool in the process is idle.
 * Pending timers, promises and sockets do not prevent that. The clock may be manual or real.
 *
 * `task_timeout_ms` limits the real time for which this call waits for queued and running tasks.
 * It may be EVO_FOREVER. Pass 0 while the test keeps a task blocked.
 *
 * Threads: the bridge's, outside the loop's callbacks.
 *
 * Returns: 0; EVO_ETIMEDOUT if a pool is still busy; EVO_ECANCELED if a callback freed `bridge` or
 * stopped the loop; EVO_EBLOCKING inside a callback; EVO_ETHREAD or -EINVAL.
 */
EVO_API int evo_bridge_run_until_idle(evo_bridge *bridge, int64_t task_timeout_ms);

/**
 * Advance the manual clock of `bridge` by `duration_ms`. The loop runs until it is idle before the
 * clock advances, at the deadline of each timer, and at the end. Tasks therefore take no time on
 * the clock, and a timer that starts meanwhile also expires if its deadline is in the interval.
 *
 * `task_timeout_ms` is as for evo_bridge_run_until_idle(), and applies to the whole call. After
 * it has elapsed, the clock advances without waiting for tasks.
 *
 * Threads: the bridge's, outside the loop's callbacks.
 *
 * Returns: as evo_bridge_run_until_idle(), for the state at the end. -EINVAL if the clock is not
 * manual, `duration_ms` is negative, or the total would exceed 100 years.
 */
EVO_API int evo_bridge_advance_clock(evo_bridge *bridge, int64_t duration_ms,
                                     int64_t task_timeout_ms);

#ifdef __cplusplus
}
#endif
#endif
