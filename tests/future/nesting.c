#include "future/nesting.h"

static evo_future *submit_task(evo_bridge *bridge, void *arg)
{
    struct nested_task *nested_task = arg;
    nested_task->was_submitted = true;
    return evo_submit(bridge, nested_task->pool, nested_task->work, nested_task->arg);
}

static evo_future *submit_item(evo_bridge *bridge, size_t index, void *nested_task)
{
    (void)index;
    return submit_task(bridge, nested_task);
}

static int compose_task(evo_task *task, void *nested_task)
{
    return evo_compose(task, submit_task(evo_task_bridge(task), nested_task));
}

/* Submits the task from a later loop iteration, after the result has been adopted. */
static evo_future *submit_later(evo_bridge *bridge, void *nested_task)
{
    return evo_then_loop(evo_ready(bridge, 0, NULL, NULL), compose_task, nested_task);
}

static evo_future *start_nested_task(evo_bridge *bridge, struct nested_task *nested_task)
{
    switch (nested_task->nesting) {
    case NESTING_RETRY:
        return evo_retry(bridge, submit_task, nested_task, &(evo_retry_config){.attempts = 1});
    case NESTING_USING:
        return evo_using(bridge, submit_task, nested_task, NULL);
    case NESTING_FOR_EACH:
        return evo_for_each(bridge, 1, 1, submit_item, nested_task);
    case NESTING_ALL:
        return evo_all(bridge, (evo_future *[]){submit_task(bridge, nested_task)}, 1);
    case NESTING_RACE:
        return evo_race(bridge, (evo_future *[]){submit_later(bridge, nested_task)}, 1);
    case NESTING_TIMEOUT:
        return evo_timeout(submit_later(bridge, nested_task), ONE_HOUR_MS);
    default:
        return submit_later(bridge, nested_task);
    }
}

static int compose_nested_task(evo_task *task, void *nested_task)
{
    return evo_compose(task, start_nested_task(evo_task_bridge(task), nested_task));
}

evo_future *add_nested_task(evo_future *future, struct nested_task *nested_task)
{
    return evo_then_loop(future, compose_nested_task, nested_task);
}
