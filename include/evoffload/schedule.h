/**
 * @file schedule.h
 * Work that runs on a pool after a delay, or periodically.
 *
 * Runs are timed on the monotonic clock, never start early and never overlap.
 * Runs with equal deadlines are submitted in the order in which their schedules
 * were created.
 */
#ifndef EVOFFLOAD_SCHEDULE_H
#define EVOFFLOAD_SCHEDULE_H

#include <evoffload/bridge.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A timer that submits work. */
typedef struct evo_schedule evo_schedule;

/** A schedule's timing and completion callback. */
typedef struct evo_schedule_config {
    /** The delay before the first run. A negative value is treated as 0. */
    int64_t delay_ms;
    /** The interval between the starts of consecutive runs. Default: run once. */
    int64_t period_ms;
    /** Measure `period_ms` from the end of each run instead of its start. */
    bool fixed_delay;
    /**
     * Called once, on the thread of the schedule's loop, when the schedule has ended and
     * no run is in progress. The status is the result of a one-shot schedule's run, 0
     * after EVO_SCHEDULE_STOP, EVO_ECANCELED, EVO_ESHUTDOWN or EVO_EFORKED.
     */
    evo_done_fn done;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_schedule_config;

/**
 * Create a schedule that runs `work` on `pool`. A NULL `config` means one run, with no
 * delay.
 *
 * The timer runs on the loop of `bridge`, and keeps that loop alive. If `bridge` is
 * NULL, the timer runs on an internal thread, which counts as a loop thread and exists
 * only while there are such schedules.
 *
 * If `pool` is full when a run is due, the run waits for capacity, regardless of the
 * rejection policy. A periodic schedule skips the ticks that it missed. It continues
 * after a failed run, which is reported to the pool's `on_error`. Shutting down `pool`
 * ends the schedule without waiting for its next tick.
 *
 * A schedule also runs in a forked child if, at the fork, the loop of `bridge` has not
 * run since this call, and neither `bridge` nor `pool` has had other work. If only `pool`
 * has had work, the child's schedule ends with EVO_EFORKED. The internal thread does not
 * survive fork().
 *
 * Threads: the bridge's; any if `bridge` is NULL.
 *
 * Returns: a handle to pass to evo_schedule_free(), or NULL with errno set. errno is
 * -EVO_ESHUTDOWN if `pool` has been shut down.
 */
EVO_API EVO_MUST_USE evo_schedule *evo_schedule_new(evo_bridge *bridge, evo_pool *pool,
                                                    evo_work_fn work, void *arg,
                                                    const evo_schedule_config *config);

/**
 * Cancel `schedule` without blocking. No run starts after this call returns, and a run
 * in progress is signalled. The call is safe after the schedule has ended.
 *
 * Threads: any.
 *
 * Returns: EVO_WAS_RUNNING, EVO_WAS_QUEUED if the schedule was between runs, or
 * EVO_WAS_FINISHED.
 */
EVO_API int evo_schedule_cancel(evo_schedule *schedule);

/**
 * Cancel `schedule` and release the handle. `done` still runs. A NULL `schedule` is
 * ignored.
 *
 * Threads: any.
 */
EVO_API void evo_schedule_free(evo_schedule *schedule);

/** A schedule's statistics. */
typedef struct evo_schedule_stats {
    uint64_t runs;        /**< Runs that have ended. */
    uint64_t failed;      /**< Of `runs`: those that returned an error. */
    uint64_t missed;      /**< Ticks skipped because a run or the loop was late. */
    uint64_t rejected;    /**< Ticks for which the pool could start no thread. */
    uint64_t reserved[8]; /**< Reserved for future fields. */
} evo_schedule_stats;

/**
 * Copy the statistics of `schedule` to `stats`.
 *
 * Threads: any.
 *
 * Returns: 0.
 */
EVO_API int evo_schedule_get_stats(const evo_schedule *schedule, evo_schedule_stats *stats);

#ifdef __cplusplus
}
#endif
#endif
