/* The part of the controller (controller.h) that confirms growth by throughput. It is pure too.
 *
 * The ceiling caps an adaptive pool's limit. While it is what delays tasks, it is doubled or halved
 * for a trial, and the throughput before and after decides whether the new value stays. After a
 * doubling that brings no gain, trials pause for a time that grows exponentially. */
#ifndef EVO_POOL_CEILING_H
#define EVO_POOL_CEILING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct evo_throughput {
    uint64_t elapsed_ns, completed_count;
};

struct evo_ceiling {
    size_t value, min_value, max_value;
    struct evo_throughput window; /* Measured at `value`. */
    uint64_t warmup_count;        /* Completions to ignore before `window` begins. */
    /* During a trial, the previous value; otherwise 0. */
    size_t base_value;
    struct evo_throughput base; /* Measured before the last trial. */
    /* Completions per nanosecond and running task, when `value` was last shown to be needed; 0 if
     * it has not been. */
    double confirmed_task_rate;
    bool has_rate_dropped;         /* The last window was far below `confirmed_task_rate`. */
    uint64_t pause_ns, backoff_ns; /* The remaining and the total time of the pause. */
};

/* Also initializes a `ceiling` that is all zero. */
void evo_ceiling_set_bounds(struct evo_ceiling *ceiling, size_t min_value, size_t max_value);

/* Records an interval in which the limit equalled `value` and tasks were queued because of it. */
void evo_ceiling_record_throughput(struct evo_ceiling *ceiling, struct evo_throughput throughput);

/* Discards `window`, because the limit is below `value`. */
void evo_ceiling_restart_window(struct evo_ceiling *ceiling);

/* Raises `value` towards `limit` without a trial, because no task completes. */
void evo_ceiling_handle_stall(struct evo_ceiling *ceiling, size_t limit);

#endif
