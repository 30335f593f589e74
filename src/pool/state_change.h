/* A change to the state of every worker of a pool, for the layers above: a renewal, which replaces
 * the state, or an update, which modifies it in place. worker_state.c implements both. */
#ifndef EVO_POOL_STATE_CHANGE_H
#define EVO_POOL_STATE_CHANGE_H

#include "pool/pool.h"

/* The caller sets the first group of fields, zero-initializes the others, and keeps a reference to
 * `pool`. The callbacks `notify` and `abandon` run under the pool's lock. */
struct evo_state_change {
    evo_pool *pool;
    int (*update)(void *state, void *arg); /* NULL for a renewal. */
    void *arg;
    /* Called once, when `status` is final and no worker is running `update`. */
    void (*notify)(struct evo_state_change *change);
    /* Called if a worker is abandoned while it runs `update`. `notify` follows if it returns. */
    void (*abandon)(struct evo_state_change *change);

    struct evo_link link; /* In the executor's `state_changes`, while `is_pending`. */
    uint64_t sequence_number;
    size_t remaining_count; /* The task contexts that have yet to apply the change. */
    size_t running_count;   /* The workers that are running `update`. */
    int status;             /* The first error, or 0. */
    bool is_pending, is_stopped, is_abandoned;
};

/* Returns 0 if `notify` will be called or has been, or EVO_ESHUTDOWN if the pool is closed. */
int evo_state_change_start(struct evo_state_change *change);
/* Ends a pending `change` with EVO_ECANCELED. No further worker starts an update, whereas a renewal
 * continues. For a renewal, `notify` has been called when this returns. */
void evo_state_change_cancel(struct evo_state_change *change);

#endif
