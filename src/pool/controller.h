/* The controller of an adaptive pool: a pure function from samples to a concurrency limit. It reads
 * no clock, takes no lock and makes no system call; adaptive.c supplies the samples.
 *
 * The limit is the lower of two values:
 * - `target`, the number of running tasks that would keep the available CPUs busy;
 * - `ceiling`, up to which more tasks have been shown to add throughput (ceiling.h).
 * If no task completes, both are raised, so that tasks that wait for each other cannot deadlock. */
#ifndef EVO_POOL_CONTROLLER_H
#define EVO_POOL_CONTROLLER_H

#include "pool/ceiling.h"

#include <evoffload/stats.h>

enum {
    /* The limit doubles after this time without a completion, if the running tasks are blocked. */
    EVO_BLOCKED_STALL_NS = 100000000,
    /* If they are on a CPU instead, it rises by 1 after this time, and each time that doubles. */
    EVO_COMPUTING_STALL_NS = 1000000000
};

/* Sums over `measurement_count` periods in which a worker ran tasks without a pause. */
struct evo_task_times {
    uint64_t measurement_count;
    uint64_t wall_ns, cpu_ns;
    uint64_t runnable_ns; /* Time spent waiting for a CPU. */
};

struct evo_controller_bounds {
    size_t min_limit, max_limit; /* `max_limit` applies if it is the lower. */
    unsigned cpu_count;          /* The CPUs that the workers may use. */
    unsigned process_cpu_count;  /* The CPUs that all pools share; at least `cpu_count`. */
};

struct evo_controller_sample {
    /* Since the previous sample. */
    uint64_t elapsed_ns, process_cpu_ns, completed_count;
    struct evo_task_times times;
    /* At the time of the sample. */
    size_t running_count;
    /* The running tasks that are older than evo_controller_get_long_task_ns(), and blocked. */
    size_t blocked_count;
    unsigned limited_pool_count; /* Other pools in the process that are at their limit. */
    bool is_limited;             /* A task is queued because of the limit. */
    bool has_runnable_time;      /* If false, `times.runnable_ns` is unknown. */
};

struct evo_cpu_window {
    uint64_t elapsed_ns, process_cpu_ns;
    double running_task_ns; /* The integral of `running_count - blocked_count` over time. */
    struct evo_task_times times;
};

struct evo_controller {
    /* Outputs. */
    size_t limit;
    evo_limit_reason reason; /* The reason for the last change of `limit`. */
    bool should_yield;       /* Workers should yield the CPU between tasks. */
    /* The times of the last window, or zero; evo_estimate_thread_count() takes them. */
    struct evo_task_times times;

    /* The number of running tasks that would keep the CPUs busy. `short_window` detects large
     * changes in it, and is then added to `long_window`. */
    size_t target;
    size_t overloaded_target; /* The target before an overload, until the next long window. */
    struct evo_cpu_window short_window, long_window;
    unsigned saturated_count; /* Consecutive windows with no idle CPU. */
    bool is_contended;        /* Other processes or a quota keep the workers off the CPUs. */

    struct evo_ceiling ceiling;
    bool was_limited;

    uint64_t stall_ns; /* The time at the limit since a task completed. */
    uint64_t last_stall_growth_ns;
};

void evo_controller_init(struct evo_controller *controller,
                         const struct evo_controller_bounds *bounds);
/* Applies changed `bounds` to the limit. */
void evo_controller_set_bounds(struct evo_controller *controller,
                               const struct evo_controller_bounds *bounds);
void evo_controller_update(struct evo_controller *controller,
                           const struct evo_controller_bounds *bounds,
                           const struct evo_controller_sample *sample);

/* Lowers the limit at once, because far more tasks than CPUs are runnable. If that was transient,
 * the next measurements restore it. */
void evo_controller_handle_overload(struct evo_controller *controller,
                                    const struct evo_controller_bounds *bounds,
                                    size_t blocked_count);

/* Returns the age from which the measured times say nothing about a running task. */
uint64_t evo_controller_get_long_task_ns(const struct evo_controller *controller);

/* Returns `cpu_count` x (1 + wait / compute). The wait excludes `runnable_ns`, which more threads
 * would not reduce. */
double evo_estimate_thread_count(const struct evo_task_times *times, double cpu_count);

void evo_task_times_add(struct evo_task_times *sum, const struct evo_task_times *times);

#endif
