/* The public functions that start a chain, append stages to it and seal it. */
#include "bridge/capacity.h"
#include "future/operation.h"
#include "future/stage.h"

#include <evoffload/control_flow.h>

static int check_pool_stage(const evo_pool *pool, evo_work_fn work, const char *function_name)
{
    int status = evo_pool_check(pool, function_name);
    return status || work ? status : evo_log_error_status(-EINVAL, function_name, "work is NULL");
}

static evo_future *abort_start(evo_future *future, int status)
{
    evo_future_remove(future);
    return evo_no_future(status);
}

evo_future *evo_submit(evo_bridge *bridge, evo_pool *pool, evo_work_fn work, void *arg)
{
    evo_future *future = evo_future_start(bridge, __func__);
    if (!future)
        return NULL;
    int status = check_pool_stage(pool, work, __func__);
    if (!status)
        status = evo_stage_append_pool(future, EVO_STAGE_POOL, pool, work, arg);
    return status ? abort_start(future, status) : future;
}

/* Saves and restores the start error, because `destroy` is user code and may overwrite it. */
static evo_future *destroy_value_and_fail(void *value, evo_destroy_fn destroy)
{
    int status = evo_take_start_error();
    if (destroy)
        destroy(value);
    return evo_no_future(status);
}

evo_future *evo_ready(evo_bridge *bridge, int status, void *value, evo_destroy_fn destroy)
{
    evo_future *future = evo_future_start(bridge, __func__);
    if (!future)
        return destroy_value_and_fail(value, value ? destroy : NULL);
    future->status = status;
    future->value = (struct evo_value){.pointer = value, .destroy = destroy};
    return future;
}

static evo_future *call_start_function(evo_bridge *bridge, evo_start_fn start, void *state)
{
    bridge->reentrancy_depth++;
    evo_future *future = start(bridge, state);
    bridge->reentrancy_depth--;
    return evo_future_check_on_bridge(bridge, future, "evo_using");
}

static evo_future *start_with_state(evo_bridge *bridge, evo_start_fn start, void *state,
                                    evo_destroy_fn release, evo_destroy_fn discard)
{
    int status = evo_bridge_check_open(bridge, "evo_using");
    if (!status && !start)
        status = evo_log_error_status(-EINVAL, "evo_using", "start is NULL");
    struct evo_stage *stage = status ? NULL : evo_stage_new(EVO_STAGE_RELEASE, NULL, state);
    if (!stage) {
        evo_no_future(status ? status : -ENOMEM);
        return destroy_value_and_fail(state, release);
    }
    evo_future *future = call_start_function(bridge, start, state);
    if (!future) {
        evo_stage_free(stage);
        return destroy_value_and_fail(state, release);
    }
    stage->value = (struct evo_value){.pointer = state, .destroy = release};
    stage->discard = discard;
    evo_stage_append(future, stage);
    return future;
}

evo_future *evo_using(evo_bridge *bridge, evo_start_fn start, void *state, evo_destroy_fn release)
{
    return start_with_state(bridge, start, state, release, NULL);
}

evo_future *evo_using_with_thread_safe_release(evo_bridge *bridge, evo_start_fn start, void *state,
                                               evo_destroy_fn release)
{
    return start_with_state(bridge, start, state, release, release);
}

struct capacity_wait {
    struct evo_capacity_waiter waiter;
    evo_future *future;
    const evo_pool *pool;
};

static void end_capacity_wait(evo_future *future, int status)
{
    free(future->wait_state);
    future->status = status;
    future->wait = NULL;
}

static void on_capacity(struct evo_capacity_waiter *waiter, int status)
{
    evo_future *future = ((struct capacity_wait *)waiter)->future;
    end_capacity_wait(future, status);
    /* Advance synchronously, so that the next stage takes the free slot before another waiter is
     * notified. */
    evo_future_advance(future);
}

static int cancel_capacity_wait(evo_future *future)
{
    evo_capacity_wait_cancel(future->wait_state);
    end_capacity_wait(future, EVO_ECANCELED);
    evo_future_post(future);
    return EVO_WAS_QUEUED;
}

static struct evo_wait_info describe_capacity_wait(const evo_future *future)
{
    return (struct evo_wait_info){"capacity", ((struct capacity_wait *)future->wait_state)->pool};
}

evo_future *evo_room(evo_bridge *bridge, evo_pool *pool)
{
    static const struct evo_wait_ops capacity_wait_ops = {.cancel = cancel_capacity_wait,
                                                          .describe = describe_capacity_wait};
    evo_future *future = evo_future_start(bridge, __func__);
    if (!future)
        return NULL;
    int status = evo_pool_check(pool, __func__);
    struct capacity_wait *wait = status ? NULL : malloc(sizeof *wait);
    if (!wait)
        return abort_start(future, status ? status : -ENOMEM);
    *wait = (struct capacity_wait){{.on_ready = on_capacity, .epoch = future->epoch}, future, pool};
    if (evo_capacity_wait_start(bridge, pool, &wait->waiter)) {
        free(wait);
        return abort_start(future, -ENOMEM);
    }
    future->wait = &capacity_wait_ops;
    future->wait_state = wait;
    return future;
}

static evo_future *add_pool_stage(evo_future *future, int tag, evo_pool *pool, evo_work_fn work,
                                  void *arg, const char *function_name)
{
    future = evo_future_check_unsealed(future, function_name);
    if (!future)
        return NULL;
    int status = check_pool_stage(pool, work, function_name);
    if (!status)
        status = evo_stage_append_pool(future, tag, pool, work, arg);
    return status ? evo_future_poison(future, status) : future;
}

evo_future *evo_then_pool(evo_future *future, evo_pool *pool, evo_work_fn work, void *arg)
{
    return add_pool_stage(future, EVO_STAGE_POOL, pool, work, arg, __func__);
}

evo_future *evo_recover_pool(evo_future *future, evo_pool *pool, evo_work_fn work, void *arg)
{
    return add_pool_stage(future, EVO_STAGE_POOL | EVO_STAGE_RECOVERS, pool, work, arg, __func__);
}

static evo_future *add_loop_stage(evo_future *future, int tag, evo_work_fn work, void *arg,
                                  const char *function_name)
{
    future = evo_future_check_unsealed(future, function_name);
    if (!future)
        return NULL;
    if (!work)
        return evo_future_poison(future,
                                 evo_log_error_status(-EINVAL, function_name, "work is NULL"));
    struct evo_stage *stage = evo_stage_new(tag, work, arg);
    if (!stage)
        return evo_future_poison(future, -ENOMEM);
    stage->item.sink = &future->chains->sink;
    future->loop_callback_count++;
    evo_stage_append(future, stage);
    return future;
}

evo_future *evo_then_loop(evo_future *future, evo_work_fn work, void *arg)
{
    return add_loop_stage(future, EVO_STAGE_LOOP, work, arg, __func__);
}

evo_future *evo_recover_loop(evo_future *future, evo_work_fn work, void *arg)
{
    return add_loop_stage(future, EVO_STAGE_LOOP | EVO_STAGE_RECOVERS, work, arg, __func__);
}

evo_future *evo_always_loop(evo_future *future, evo_work_fn work, void *arg)
{
    return add_loop_stage(future, EVO_STAGE_LOOP | EVO_STAGE_ALWAYS, work, arg, __func__);
}

int evo_finally(evo_future *future, evo_done_fn done, void *arg)
{
    future = evo_future_check_unsealed(future, __func__);
    if (!future)
        return evo_take_start_error();
    future->done = done;
    future->done_arg = arg;
    evo_future_seal(future);
    return 0;
}

evo_bridge *evo_task_bridge(const evo_task *task)
{
    if (!task)
        return evo_fail_with_errno(EVO_INVALID("task is NULL"));
    return evo_task_get_stage(task) ? ((struct evo_chains *)task->item->sink)->bridge : NULL;
}
