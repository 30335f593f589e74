/* Iterates over a pool's running tasks, with no limit on their number. */
#ifndef EVO_MONITOR_TASKS_H
#define EVO_MONITOR_TASKS_H

#include <errno.h>
#include <evoffload/stats.h>
#include <stdlib.h>

/* Calls `visit_task` on a snapshot of each running task, with no lock held. Returns 0 or
 * -ENOMEM. */
static inline int evo_pool_for_each_task(evo_pool *pool,
                                         void (*visit_task)(const evo_task_info *, void *),
                                         void *context)
{
    evo_task_info *tasks = NULL;
    int capacity = 0;
    int task_count;
    while ((task_count = evo_pool_running_tasks(pool, tasks, (size_t)capacity)) > capacity) {
        capacity = 2 * task_count;
        free(tasks);
        tasks = malloc((size_t)capacity * sizeof *tasks);
        if (!tasks)
            return -ENOMEM;
    }
    for (int i = 0; i < task_count; i++)
        visit_task(&tasks[i], context);
    free(tasks);
    return 0;
}

#endif
