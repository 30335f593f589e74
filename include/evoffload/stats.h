/**
 * @file stats.h
 * Statistics of pools and lanes, and the list of running tasks.
 */
#ifndef EVOFFLOAD_STATS_H
#define EVOFFLOAD_STATS_H

#include <evoffload/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The number of buckets in a histogram. */
enum { EVO_HISTOGRAM_BUCKETS = 28 };

/**
 * A histogram of durations. Bucket `i` counts durations above the previous
 * bucket's bound and up to 2^i microseconds; the last has no upper bound.
 *
 * A thread's first 128 submissions in each clock tick (1 to 10 ms) are all timed.
 * Beyond those, one in 64 is sampled at random, with a weight of 64.
 */
typedef struct evo_histogram {
    uint64_t count;                          /**< The sum of the buckets. */
    uint64_t sum_ns;                         /**< The sum of the durations. */
    uint64_t buckets[EVO_HISTOGRAM_BUCKETS]; /**< Per-bucket counts; not cumulative. */
} evo_histogram;

/**
 * Estimate a quantile of `histogram`, such as 0.99.
 *
 * Threads: any.
 *
 * Returns: the upper bound of the bucket that contains `quantile`, in nanoseconds,
 * or 0 for an empty histogram.
 */
EVO_API uint64_t evo_histogram_quantile(const evo_histogram *histogram, double quantile);

/** The reason for the last change of a pool's concurrency limit. */
typedef enum evo_limit_reason {
    EVO_LIMIT_CONFIGURED,    /**< Set by the config and the CPU count. */
    EVO_LIMIT_TASKS_BLOCK,   /**< Raised: tasks block, and leave CPUs idle. */
    EVO_LIMIT_TASKS_COMPUTE, /**< Lowered: fewer tasks keep the CPUs busy. */
    EVO_LIMIT_STALLED,       /**< Raised: no task completed. */
    EVO_LIMIT_NO_GAIN,       /**< Lowered: more tasks added no throughput. */
    EVO_LIMIT_CPUS_SHARED,   /**< Lowered: other adaptive pools need the CPUs. */
    EVO_LIMIT_CPUS_IDLE,     /**< Raised, up to the CPU count: CPUs are idle. */
    EVO_LIMIT_CPUS_CONTENDED /**< Raised, up to twice that: other processes use the CPUs. */
} evo_limit_reason;

/**
 * A snapshot of a pool's statistics, including its lanes. `submitted` always
 * equals `active + queued + succeeded + failed + cancelled + discarded + expired`.
 * Under the sampling that evo_histogram describes, a brief peak of `active` or
 * `queued` can be missed.
 */
typedef struct evo_pool_stats {
    uint64_t threads;           /**< The current number of workers. */
    uint64_t active;            /**< Tasks that are running or about to start. */
    uint64_t queued;            /**< Tasks that wait for a thread, a lane or capacity. */
    uint64_t peak_threads;      /**< The maximum of `threads` so far. */
    uint64_t peak_active;       /**< The maximum of `active` so far. */
    uint64_t peak_queued;       /**< The maximum of `queued` so far. */
    uint64_t submitted;         /**< Tasks accepted. */
    uint64_t succeeded;         /**< Tasks that ran and returned 0 or more. */
    uint64_t failed;            /**< Tasks that returned an error or got no thread. */
    uint64_t cancelled;         /**< Tasks cancelled before they started. */
    uint64_t discarded;         /**< Tasks dropped by a discard policy. */
    uint64_t expired;           /**< Tasks dropped at their queue deadline, or shed. */
    uint64_t rejected;          /**< Submissions that failed; not in `submitted`. */
    uint64_t caller_ran;        /**< Tasks of `submitted` that ran on the caller. */
    uint64_t guarded;           /**< Tasks of `rejected` whose caller must not block. */
    uint64_t thread_failures;   /**< Failures to create or initialize a thread. */
    uint64_t oldest_queued_ns;  /**< Longest current queue wait, to a clock tick. */
    uint64_t oldest_running_ns; /**< Longest current run time, to a clock tick. */
    bool shut_down;             /**< The pool rejects new tasks. */
    bool terminated;            /**< Shut down, with no task or thread remaining. */
    evo_histogram queue_wait;   /**< Time from submission to start. */
    evo_histogram run_time;     /**< Time from start to completion. */
    uint64_t waiting_tasks;     /**< Tasks of `queued` that wait for capacity. */
    /** Threads blocked by EVO_REJECT_WAIT, and loops that wait for capacity in a pool or lane. */
    uint64_t waiting_submitters;
    /** The most tasks that may run concurrently: `max_threads`, unless the pool is adaptive. */
    uint64_t concurrency_limit;
    uint64_t limit_reason; /**< An evo_limit_reason for `concurrency_limit`. */
    uint64_t reserved[12]; /**< Reserved for future fields. */
} evo_pool_stats;

/**
 * Get a pool's statistics. For a lane, gets those of its pool.
 *
 * Threads: any.
 *
 * Returns: 0.
 */
EVO_API int evo_pool_get_stats(evo_pool *pool, evo_pool_stats *stats);

/** A snapshot of one lane's statistics. */
typedef struct evo_lane_stats {
    uint64_t active;          /**< Tasks that run on a worker. */
    uint64_t queued;          /**< Tasks that wait for the lane, a thread or capacity. */
    uint64_t succeeded;       /**< Tasks that ran and returned 0 or more. */
    uint64_t failed;          /**< Tasks that returned an error or got no thread. */
    uint64_t cancelled;       /**< Tasks cancelled before they started. */
    uint64_t discarded;       /**< Tasks dropped by a discard policy. */
    uint64_t expired;         /**< Tasks dropped at their queue deadline, or shed. */
    uint64_t rejected;        /**< Submissions that failed. */
    evo_histogram queue_wait; /**< Time from submission to start. */
    evo_histogram run_time;   /**< Time from start to completion. */
    uint64_t waiting_tasks;   /**< Tasks of `queued` that wait for capacity. */
    uint64_t reserved[7];     /**< Reserved for future fields. */
} evo_lane_stats;

/**
 * Get a lane's own statistics.
 *
 * Threads: any.
 *
 * Returns: 0, or -EINVAL for a pool.
 */
EVO_API int evo_lane_get_stats(evo_pool *lane, evo_lane_stats *stats);

/**
 * Suggest a thread count as CPUs x (1 + wait / compute), from the time that recent
 * tasks of `pool` have spent blocked and on a CPU.
 *
 * An adaptive pool returns the estimate that its limit is based on. Any other pool
 * measures the tasks since the call that last measured, if they have run for a
 * total of 10 ms, and otherwise repeats its result. To size a pool for a load,
 * call this function before and after that load, and use the second result.
 *
 * Threads: any.
 *
 * Returns: the thread count, or EVO_EPENDING until enough tasks have run.
 */
EVO_API int evo_pool_suggest_threads(evo_pool *pool);

/** A snapshot of a running task. */
typedef struct evo_task_info {
    char label[EVO_NAME_SIZE]; /**< The task's label, or its lane's or pool's name. */
    char thread[16];           /**< The worker's name, or "caller". */
    uint64_t id;               /**< Unique among the pool's tasks. */
    uint64_t running_ns;       /**< Elapsed run time, accurate to a clock tick. */
    evo_work_fn work;          /**< The task's work function. */
    bool cancelled;            /**< Cancellation has been requested. */
    uint64_t reserved[4];      /**< Reserved for future fields. */
} evo_task_info;

/**
 * List the running tasks of `pool`, storing up to `capacity` entries in `tasks`.
 *
 * Threads: any.
 *
 * Returns: the number of running tasks, which may exceed `capacity`.
 */
EVO_API int evo_pool_running_tasks(evo_pool *pool, evo_task_info *tasks, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
