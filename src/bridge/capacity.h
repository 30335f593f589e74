/* Waits on a loop for free capacity in a pool. All of a bridge's waiters for one pool share one
 * entry in that pool's wait list, so the cost of a freed slot does not depend on the number of
 * waiters. */
#ifndef EVO_BRIDGE_CAPACITY_H
#define EVO_BRIDGE_CAPACITY_H

#include "bridge/bridge.h"

struct evo_capacity_waiter {
    struct evo_link link;
    struct evo_capacity_queue *queue;
    /* Called once, during a dispatch, with a status that evo_when_room() documents. */
    void (*on_ready)(struct evo_capacity_waiter *waiter, int status);
    unsigned epoch; /* That of the waiting chain, whose wait outlasts a drain; otherwise 0. */
};

/* Returns 0 or -ENOMEM. */
int evo_capacity_wait_start(evo_bridge *bridge, evo_pool *pool, struct evo_capacity_waiter *waiter);

/* Removes `waiter`, whose callback must not have been called yet. */
void evo_capacity_wait_cancel(struct evo_capacity_waiter *waiter);

#endif
