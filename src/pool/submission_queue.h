/* The submission queue: a second queue with its own lock, so that submitters and workers do not
 * contend for the executor's lock on every task.
 *
 * It accepts a task only if the pool has capacity, no new thread is needed and a searching worker
 * will find the task. It must be closed while tasks are counted, searched or added, or limits
 * change. evo_executor_lock() closes it, and evo_executor_unlock_and_deliver() reopens it. */
#ifndef EVO_POOL_SUBMISSION_QUEUE_H
#define EVO_POOL_SUBMISSION_QUEUE_H

#include "pool/executor.h"

/* Call without the executor's lock. Returns false if `item` must be admitted under that lock
 * instead. */
bool evo_submission_queue_push(struct evo_executor *executor, struct evo_item *item,
                               struct evo_wakeups *wakeups);

/* Records that the loop will wake a worker of `executor`. Returns false if `wakeups` is NULL or
 * full. */
bool evo_wakeups_add(struct evo_wakeups *wakeups, struct evo_executor *executor);

/* The following functions require the executor's lock. Each moves the submitted items to the
 * executor's `queue`. */

void evo_submission_queue_set_state(struct evo_executor *executor, enum evo_submission_state state);

static inline void evo_submission_queue_close(struct evo_executor *executor)
{
    if (executor->submission_state != EVO_SUBMISSIONS_CLOSED)
        evo_submission_queue_set_state(executor, EVO_SUBMISSIONS_CLOSED);
}

/* May miss an item that is being pushed concurrently; the last searching worker finds that item
 * before it sleeps. */
static inline void evo_submission_queue_collect(struct evo_executor *executor)
{
    if (!atomic_load_explicit(&executor->work_available, memory_order_relaxed))
        return;
    atomic_store_explicit(&executor->work_available, false, memory_order_relaxed);
    evo_submission_queue_set_state(executor, executor->submission_state);
}

#endif
