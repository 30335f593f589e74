/**
 * @file monitor.h
 * Metrics, dumps and a watchdog over every pool and bridge in the process.
 */
#ifndef EVOFFLOAD_MONITOR_H
#define EVOFFLOAD_MONITOR_H

#include <evoffload/bridge.h>

#ifdef __cplusplus
extern "C" {
#endif

struct evbuffer;

/**
 * Append the statistics of every pool and bridge to `out`, in the Prometheus text
 * format. Serve the text as `text/plain; version=0.0.4`.
 *
 * Threads: any.
 *
 * Returns: 0, or -ENOMEM with `out` unchanged.
 */
EVO_API int evo_write_metrics(struct evbuffer *out);

/**
 * Append a human-readable report of every pool, worker, running task and bridge to
 * `out`. The format may change between releases.
 *
 * For each bridge, the report lists the 20 oldest pending chains with their label (see
 * evo_begin()), their age and what they wait for, and summarizes the others. The call
 * needs no loop, so it also works while a loop is blocked.
 *
 * Threads: any.
 *
 * Returns: 0, or -ENOMEM with `out` unchanged.
 */
EVO_API int evo_write_dump(struct evbuffer *out);

/** A thread that detects stuck tasks and slow callbacks. */
typedef struct evo_watchdog evo_watchdog;

/** A task or callback that exceeded its time limit and was still running when sampled. */
typedef struct evo_stall {
    const char *message;       /**< A printable one-line summary of the other fields. */
    uint64_t running_ns;       /**< The run time when sampled. */
    const char *pool;          /**< The name of the task's pool; NULL for a callback. */
    const evo_task_info *task; /**< The task, with its label; NULL for a callback. */
    uint64_t bridge_id;        /**< The `id` in evo_bridge_stats; 0 for a task. */
    uintptr_t function;        /**< The address of the work function or callback. */
} evo_stall;

/** A watchdog's time limits and report callback. */
typedef struct evo_watchdog_config {
    /** The run time after which a task is reported. Default 10000; EVO_FOREVER disables. */
    int64_t task_ms;
    /** The run time after which a callback is reported. Default 100; EVO_FOREVER disables. */
    int64_t callback_ms;
    /**
     * Called for each stall on the watchdog's thread, with no library lock held. `stall`
     * is valid only during the call. Default: log `stall->message`.
     */
    void (*on_stall)(const evo_stall *stall, void *context);
    /** The last argument of `on_stall`. */
    void *context;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_watchdog_config;

/**
 * Create a watchdog that monitors every pool and bridge, including those created later.
 * A NULL `config` selects the defaults.
 *
 * Each stall is reported once, while it is in progress, and is not interrupted. A report
 * can be late by 1/32 of `task_ms` for a task, and by a quarter of `callback_ms` for a
 * callback. The watchdog monitors the callbacks that a bridge runs, not those of the
 * loop's other events. It does not keep any loop alive.
 *
 * Threads: any.
 *
 * Returns: a watchdog to pass to evo_watchdog_free(), or NULL with errno EINVAL (the log
 * names the field), ENOMEM or EAGAIN.
 */
EVO_API evo_watchdog *evo_watchdog_new(const evo_watchdog_config *config);

/**
 * Stop and free `watchdog`. A NULL `watchdog` is ignored. This call waits for a running
 * `on_stall` to return, unless `on_stall` is the caller. No report starts afterwards.
 *
 * Threads: any.
 */
EVO_API void evo_watchdog_free(evo_watchdog *watchdog);

#ifdef __cplusplus
}
#endif
#endif
