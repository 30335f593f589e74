/* Capacity checks, and waiting for capacity. Every function requires the executor's lock.
 *
 * A pool and each of its lanes have a FIFO, `capacity_waiters`. An entry is either an accepted task
 * or the placeholder of a submitter: a blocked thread or a loop. Neither kind occupies a thread or
 * a slot. The thread that frees a slot serves the head of the FIFO in the same critical section, so
 * a FIFO is non-empty only while its pool or lane is full, and no submitter can overtake it.
 *
 * A task of a lane moves at most once, from the pool's FIFO to the lane's. While the lane has tasks
 * in the pool's FIFO, its new tasks go there too, which preserves the lane's order. */
#ifndef EVO_POOL_WAITERS_H
#define EVO_POOL_WAITERS_H

#include "pool/executor.h"

/* Returns true if a new task of `pool`, which may be a lane, must wait or be rejected. */
bool evo_capacity_is_exhausted(const evo_pool *pool);

/* Returns true, once, if the calling thread has a grant; see evo_capacity_begin_grant(). */
bool evo_capacity_take_grant(const evo_pool *pool);

/* Appends the accepted `item`, whose pool or lane has no capacity, to a FIFO. */
void evo_capacity_add_waiter(struct evo_item *item);
void evo_capacity_remove_waiter(struct evo_item *item);

/* Makes `waiter` wait until `full_pool` has a free slot or `waiter->pool` closes. */
void evo_capacity_add_placeholder(struct evo_waiter *waiter, evo_pool *full_pool);

/* While `pool`, which may be a lane, has free capacity: gives a slot to its oldest waiting task, or
 * notifies its oldest waiting submitter. */
void evo_capacity_serve_waiters(evo_pool *pool);

#endif
