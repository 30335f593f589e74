/* Drains that wait for every loop of the process.
 *
 * Each bridge publishes `oldest_epoch`: the oldest drain epoch on whose behalf its loop may still
 * submit work to any pool, or 0 if there is none. A pool drains until no bridge has a drain epoch
 * from before the start of the drain. */
#ifndef EVO_BRIDGE_DRAIN_H
#define EVO_BRIDGE_DRAIN_H

#include "bridge/bridge.h"

/* Returns the current drain epoch, which is never 0. Unlike evo_get_epoch(), it increases only
 * during a shutdown, so nearly all pending work has the same value. */
unsigned evo_get_drain_epoch(void);
/* Starts a new drain epoch, and returns it. */
unsigned evo_advance_drain_epoch(void);

/* Compares two epochs, allowing for wraparound. */
static inline bool evo_epoch_precedes(unsigned epoch, unsigned other_epoch)
{
    return (int)(epoch - other_epoch) < 0;
}

struct evo_pending_drain;

/* Like evo_pool_drain(), but also waits for the loops. Any thread may call it. Returns 0, or
 * -ENOMEM without starting the drain. `*handle` must be NULL, and only drain.c may access it until
 * evo_detach_drain(). */
int evo_pool_drain_after_loops(evo_pool *pool, struct evo_pending_drain **handle);
/* Ends the use of `handle`. If `has_pool_stopped`, also releases its drain, so that a long-lived
 * chain does not retain the memory of the pool. */
void evo_detach_drain(struct evo_pending_drain **handle, bool has_pool_stopped);

/* This needs no fence: if a drain does not see the store, the work began concurrently with that
 * drain, and may be treated as having begun after it. */
static inline void evo_bridge_lower_oldest_epoch(evo_bridge *bridge, unsigned epoch)
{
    atomic_store_explicit(&bridge->oldest_epoch, epoch, memory_order_release);
}

/* Publishes a newer `epoch`, or 0, and releases the drains that no loop delays any more. */
void evo_bridge_raise_oldest_epoch(evo_bridge *bridge, unsigned epoch);

#endif
