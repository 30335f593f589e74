/* Adaptive pools: taking the samples for the controller (controller.h), and applying its limit.
 *
 * Workers take all samples, so a loop thread never reads /proc and the pool needs no other thread.
 * While tasks complete, workers measure their own times between tasks. While a task is queued
 * because of the limit, one sleeping worker is the `monitor`: it sleeps with a timeout, so sampling
 * continues even if every other worker is stuck. For that purpose the pool has one thread more than
 * its limit, unless the limit is `max_threads` and cannot rise. An idle pool has no monitor.
 *
 * Every function requires the executor's lock, except where noted. */
#ifndef EVO_POOL_ADAPTIVE_H
#define EVO_POOL_ADAPTIVE_H

#include "os/cpu_usage.h"
#include "pool/controller.h"
#include "pool/yield_limiter.h"

struct evo_executor;
struct evo_worker;

struct evo_adaptive_worker {
    /* The measurement in progress. `start_ns` is 0 if there is none. */
    uint64_t start_ns;
    struct evo_thread_times start_times;
    bool has_runnable_time;
    unsigned epoch;

    /* See should_read_clock(). */
    uint64_t clock_read_ns, task_start_time_ns;
    unsigned skip_count, remaining_skip_count;

    uint64_t last_yield_ns;
    /* The worker's CPU time when a sample last checked whether its task is blocked. */
    uint64_t checked_cpu_ns, check_time_ns;
};

enum { EVO_RECENT_WORKER_COUNT = 8 };

struct evo_adaptive {
    struct evo_worker *monitor;   /* NULL if no worker sleeps with the sampling timeout. */
    uint64_t last_measurement_ns; /* The start of the latest measurement. */
    unsigned epoch;               /* A measurement that began in an earlier epoch is discarded. */
    bool is_sampling;
    bool is_counted_as_limited;
    bool has_runnable_time;
    struct evo_task_times times; /* Measured since the last sample. */
    /* The values at the last sample. */
    uint64_t sample_time_ns, process_cpu_ns, completed_count;
    uint64_t limit_change_time_ns;
    uint64_t blocked_check_time_ns;
    size_t blocked_count;
    /* A ring buffer of workers that recently started a task; see check_for_overload(). */
    struct evo_kernel_thread recent_workers[EVO_RECENT_WORKER_COUNT];
    uint64_t start_count;
    uint64_t overload_check_start_count, overload_check_time_ns;
    size_t min_limit; /* A lower bound in addition to `core_threads`, which keeps no idle thread. */
    unsigned worker_cpu_count; /* 0 until a worker has counted its CPUs. */
    struct evo_controller controller;
    struct evo_yield_limiter yield_limiter;
};

/* Sets `concurrency_limit` after the config of `executor` was set or changed. */
void evo_adaptive_configure(struct evo_executor *executor);

/* Returns the number of CPUs that the workers may use. */
unsigned evo_adaptive_get_cpu_count(const struct evo_executor *executor);

/* Called without the lock by the first worker, once it has its CPU affinity. */
void evo_adaptive_count_cpus(struct evo_executor *executor);

/* Called by a searching worker before it takes a task. Begins or ends a measurement if one is due.
 * Returns true if it did, in which case it has released the lock meanwhile. */
bool evo_adaptive_measure(struct evo_executor *executor, struct evo_worker *worker);
/* Ends the measurement of `worker`, which is about to pause. Returns as the above does. */
bool evo_adaptive_end_measurement(struct evo_executor *executor, struct evo_worker *worker);

/* Called by `worker` once it has taken a task. */
void evo_adaptive_record_start(struct evo_executor *executor, const struct evo_worker *worker);

/* Returns true if `worker`, which has finished a task, should call evo_adaptive_yield(). */
bool evo_adaptive_should_yield(const struct evo_executor *executor,
                               const struct evo_worker *worker);
/* Called without the lock. Lets a loop that is waiting for a CPU run before the next task. */
void evo_adaptive_yield(struct evo_executor *executor, struct evo_worker *worker);

/* Makes `worker`, which is about to sleep, the monitor if one is needed. Returns the time at which
 * it must call evo_adaptive_sample(), or EVO_NO_DEADLINE if it is not the monitor. */
uint64_t evo_adaptive_assign_monitor(struct evo_executor *executor, struct evo_worker *worker,
                                     uint64_t now_ns);
/* Updates the limit if a sample is due. May release the lock meanwhile. */
void evo_adaptive_sample(struct evo_executor *executor);

/* Stops counting `executor` among the pools that share the CPUs, until its next sample. */
void evo_adaptive_leave_limited_pools(struct evo_executor *executor);
/* Called in a forked child, where no inherited pool runs tasks. */
void evo_adaptive_reset_after_fork(void);

#endif
