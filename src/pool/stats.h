/* Listing a pool's running tasks. */
#ifndef EVO_POOL_STATS_H
#define EVO_POOL_STATS_H

#include "pool/executor.h"

/* Like evo_pool_running_tasks(), but requires the lock. */
size_t evo_executor_list_tasks(struct evo_executor *executor, evo_task_info *tasks,
                               size_t capacity);

#endif
