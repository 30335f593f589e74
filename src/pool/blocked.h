/* Blocked tasks: work that a pool has accepted, but that cannot start until an event outside the
 * pool occurs. Such a task has no item in the pool, and occupies no thread and no slot. Its owner
 * submits an EVO_ADMIT_ALWAYS item after the event. Each function acquires the executor's lock. */
#ifndef EVO_POOL_BLOCKED_H
#define EVO_POOL_BLOCKED_H

#include "pool/pool.h"

struct evo_blocked_task {
    struct evo_link link; /* In the executor's `blocked_tasks`. */
    /* Called under the executor's lock by evo_pool_shutdown_now(), before any cancelled item is
     * delivered. It must not call the pool. */
    void (*cancel)(struct evo_blocked_task *task);
};

/* Registers `task` with `pool`, which may be a lane. `epoch` is that of the task's chain, or 0 if
 * the task continues accepted work. Returns 0; EVO_ECANCELED if `epoch` is 0 and
 * evo_pool_shutdown_now() has been called; or EVO_ESHUTDOWN if `pool` is closed to the task. Sets
 * `*is_serial` to true if `pool` runs one task at a time. */
int evo_pool_add_blocked_task(evo_pool *pool, struct evo_blocked_task *task, unsigned epoch,
                              bool *is_serial);
void evo_pool_remove_blocked_task(evo_pool *pool, struct evo_blocked_task *task);

/* Called by a running task of `lane`, to keep the task's slot in the lane, without a thread, until
 * evo_lane_release_slot(). The pool does not terminate meanwhile, unless it cancels all tasks. */
void evo_lane_hold_slot(evo_pool *lane);
void evo_lane_release_slot(evo_pool *lane);

/* If `pool` runs one task at a time, calls `visit` for its pending items in start order, under the
 * executor's lock, until `visit` returns false. */
void evo_pool_visit_next_items(evo_pool *pool, bool (*visit)(struct evo_item *item, void *context),
                               void *context);

#endif
