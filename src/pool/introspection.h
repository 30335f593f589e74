/* Iteration over the pools, lanes and workers of the process. */
#ifndef EVO_POOL_INTROSPECTION_H
#define EVO_POOL_INTROSPECTION_H

#include "os/thread.h"

#include <evoffload/stats.h>

/* Calls `visit` for each pool, excluding lanes. No lock is held, so `visit` may call the public
 * API. */
void evo_for_each_pool(void (*visit)(evo_pool *pool, void *context), void *context);

/* Like evo_for_each_pool(), for each lane whose config has a `name`. */
void evo_for_each_lane(void (*visit)(evo_pool *lane, void *context), void *context);

/* Returns the pool that `lane` belongs to. */
evo_pool *evo_lane_get_pool(const evo_pool *lane);

/* Returns a unique ID. Pools and lanes are numbered from 1 in creation order. */
uint64_t evo_pool_get_id(const evo_pool *pool);

/* Returns true if `pool` has no task, and every worker is asleep and has delivered its results.
 * Stores the number of tasks that have run in `*finished_count`. */
bool evo_pool_is_idle(evo_pool *pool, uint64_t *finished_count);

enum { EVO_LIMIT_REASON_COUNT = EVO_LIMIT_CPUS_CONTENDED + 1 };

/* Returns the name of an evo_limit_reason, for the metrics and the dump. */
const char *evo_get_limit_reason_name(uint64_t reason);

struct evo_worker_info {
    char name[EVO_THREAD_NAME_SIZE];
    const char *state;
    struct evo_kernel_thread id;
    uint64_t running_ns;
};

/* Calls `visit` with a snapshot of each worker, with no lock held. */
void evo_pool_for_each_worker(evo_pool *pool, void (*visit)(const struct evo_worker_info *, void *),
                              void *context);

struct evo_item;

/* Calls `visit` for each pending or running item of `pool` and its lanes, with the pool's lock
 * held. */
void evo_pool_for_each_item(evo_pool *pool, void (*visit)(const struct evo_item *, void *),
                            void *context);

/* True once evo_pool_abandon() has abandoned the threads of `pool`, which may be a lane. */
bool evo_pool_is_abandoned(evo_pool *pool);
/* True if `pool` is draining or has shut down. evo_close_all_pools() alone causes neither. */
bool evo_pool_has_begun_shutdown(evo_pool *pool);

#endif
