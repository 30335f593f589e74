/* Load shedding: under overload, rejecting early the tasks that would wait too long. Every function
 * requires the executor's lock.
 *
 * A pool is overloaded from the first task that it sheds until its queue is empty. Before that, a
 * burst may use the whole queue, and each task all the time until its deadline.
 *
 * A lane's backlog is a second queue, with its own overload state for `queue_target_ms`, so that a
 * slow lane causes no shedding in other lanes. */
#ifndef EVO_POOL_SHED_H
#define EVO_POOL_SHED_H

#include "pool/executor.h"

void evo_shed_record_run(evo_pool *pool, uint64_t wait_ns, uint64_t run_ns);

/* Returns true if the pool is overloaded and a new task's estimated wait exceeds
 * `queue_target_ms`. */
bool evo_shed_should_reject(const evo_pool *pool);

/* Like evo_shed_should_reject(), for the backlog of `lane`. */
bool evo_shed_should_reject_backlog(const evo_pool *lane);

/* Returns true if the pending `item`, whose `finish_deadline_ns` was just set, is predicted to miss
 * that deadline. */
bool evo_shed_will_miss_deadline(const struct evo_item *item);

/* Returns true if `item`, the next task to start, must be shed instead. */
bool evo_shed_should_drop(const struct evo_item *item);

static inline void evo_shed_reset_overload(struct evo_executor *executor)
{
    if (executor->pool.above_target_since_ns)
        executor->pool.above_target_since_ns = 0;
    if (atomic_load_explicit(&executor->overloaded, memory_order_relaxed))
        atomic_store_explicit(&executor->overloaded, false, memory_order_relaxed);
}

static inline void evo_shed_reset_backlog_overload(evo_pool *lane)
{
    lane->above_target_since_ns = 0;
    lane->is_backlog_overloaded = false;
}

#endif
