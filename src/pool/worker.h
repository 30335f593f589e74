/* Starting workers. All functions require the executor's lock. Those that start workers return 0 or
 * a negative status. */
#ifndef EVO_POOL_WORKER_H
#define EVO_POOL_WORKER_H

#include "pool/executor.h"

int evo_workers_grow_to(struct evo_executor *executor, size_t thread_count);
/* Starts workers up to the number that the pool's limits allow for `task_count` tasks. */
int evo_workers_grow_for_tasks(struct evo_executor *executor, size_t task_count);

/* Returns the number of threads beyond which the pool starts none at present. An adaptive pool
 * needs one more than its limit, for the monitor. It starts only a few threads ahead of the running
 * tasks, because a short task frees its thread sooner than another can start. */
static inline size_t evo_workers_get_max_count(const struct evo_executor *executor)
{
    enum { MAX_IDLE_THREADS = 4 };
    if (!evo_executor_is_adaptive(executor))
        return executor->limits.max_threads;
    size_t running_count = evo_executor_get_running_count(executor);
    size_t needed_count = EVO_MIN(EVO_MAX(executor->concurrency_limit, running_count) + 1,
                                  running_count + MAX_IDLE_THREADS);
    return EVO_MIN(needed_count, executor->limits.max_threads);
}

/* Starts a worker for one more task of `pool`, if the task is entitled to one. */
static inline int evo_workers_grow_for_new_task(const evo_pool *pool)
{
    struct evo_executor *executor = pool->executor;
    return executor->thread_count < executor->limits.max_threads && !evo_lane_is_saturated(pool)
               ? evo_workers_grow_for_tasks(executor, executor->in_flight_count + 1)
               : 0;
}

#endif
