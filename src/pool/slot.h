/* Assigning and releasing a task's slot in a pool or lane. Every function requires the executor's
 * lock. */
#ifndef EVO_POOL_SLOT_H
#define EVO_POOL_SLOT_H

#include "pool/executor.h"

/* Appends the accepted `item` to the queue, or to its lane's backlog. If `is_over_capacity`, it
 * does not count against `queue_capacity`. */
void evo_slot_assign(struct evo_item *item, bool is_over_capacity);

/* Dequeues the next item that may start, or returns NULL. The item keeps its slot. */
struct evo_item *evo_slot_take_next(struct evo_executor *executor);

/* Frees the slot of `item`, which has run. If the result is a lane, pass it to
 * evo_slot_release_lane() after delivering `item`, so that a serial lane's results stay in
 * order. */
evo_pool *evo_slot_release(const struct evo_item *item);
void evo_slot_release_lane(evo_pool *lane);

/* Moves items from the backlog of `lane` to the queue, up to its `max_concurrency`. */
void evo_slot_promote_backlog(evo_pool *lane);

/* Completes `item` with `status` without running it. `item` must not occupy a slot. */
void evo_item_drop(struct evo_item *item, int status);

/* Removes the pending `item` from its FIFO, and completes it with `status`. */
void evo_slot_drop_pending(struct evo_item *item, int status);

/* After a thread failed to start: completes with `status` every queued task if no thread
 * remains, otherwise the newest EVO_ADMIT_OR_REJECT tasks that exceed the remaining capacity. */
void evo_slot_drop_excess(struct evo_executor *executor, int status);

#endif
