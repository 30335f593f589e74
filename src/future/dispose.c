/* Running a destructor that may block, off the loop. */
#include "future/dispose.h"

#include "future/operation.h"
#include "future/stage.h"
#include "pool/pool.h"
#include "pool/shared.h"

struct disposal {
    evo_destroy_fn destroy;
    void *value;
};

static int run_destructor(evo_task *task, void *arg)
{
    (void)task;
    struct disposal disposal = *(struct disposal *)arg;
    free(arg);
    disposal.destroy(disposal.value);
    return 0;
}

static void ignore_status(int status, void *arg)
{
    (void)status, (void)arg;
}

/* Makes the final callback of the current chain, if there is one, wait for `future`. */
static void attach_to_current_chain(evo_future *future)
{
    if (future->chains->current) {
        evo_future_add_child(future->chains->current, future, false);
        return;
    }
    future->done = ignore_status;
    evo_future_seal(future);
}

void evo_submit_cleanup(evo_bridge *bridge, evo_pool *pool, evo_work_fn work, void *value,
                        evo_destroy_fn destroy)
{
    evo_future *future = evo_future_make_uncancellable(evo_future_new(bridge));
    if (!future) {
        destroy(value);
        return;
    }
    future->value = (struct evo_value){.pointer = value, .destroy = destroy};
    future->waits_for_capacity = false;
    if (evo_stage_append_pool(future, EVO_STAGE_POOL, pool, work, NULL))
        future->status = -ENOMEM;
    attach_to_current_chain(future);
}

static bool submit_disposal_on_bridge(evo_bridge *bridge, evo_pool *pool, struct disposal *disposal)
{
    evo_future *future = evo_future_make_uncancellable(evo_future_new(bridge));
    if (!future)
        return false;
    if (evo_stage_append_pool(future, EVO_STAGE_POOL, pool, run_destructor, disposal) ||
        !future->wait) {
        evo_future_remove(future);
        return false;
    }
    attach_to_current_chain(future);
    return true;
}

static bool submit_disposal(evo_destroy_fn destroy, void *value)
{
    evo_pool *pool = evo_get_disposal_pool();
    struct disposal *disposal = pool ? malloc(sizeof *disposal) : NULL;
    if (!disposal)
        return false;
    *disposal = (struct disposal){destroy, value};
    /* In a child process forked from a callback, `evo_current_bridge` is still the parent
     * process's bridge. */
    evo_bridge *bridge = evo_current_bridge;
    bool submitted = bridge && bridge->generation == evo_generation
                         ? submit_disposal_on_bridge(bridge, pool, disposal)
                         : evo_execute(pool, run_destructor, disposal) == 0;
    if (!submitted)
        free(disposal);
    return submitted;
}

void evo_dispose(evo_destroy_fn destroy, void *value)
{
    if (!destroy)
        EVO_INVALID("destroy is NULL");
    else if (!evo_on_loop_thread() || !submit_disposal(destroy, value))
        destroy(value);
}

static int run_destructor_of_value(evo_task *task, void *arg)
{
    (void)arg;
    return run_destructor(task, evo_task_take_value(task));
}

/* The destructor of a disposal that its pool rejected or discarded. */
static void dispose_on_internal_pool(void *arg)
{
    struct disposal disposal = *(struct disposal *)arg;
    free(arg);
    evo_dispose(disposal.destroy, disposal.value);
}

void evo_dispose_on_pool(evo_pool *pool, evo_destroy_fn destroy, void *value)
{
    evo_bridge *bridge = evo_current_bridge;
    struct evo_chains *chains =
        bridge && bridge->generation == evo_generation ? evo_chains_find(bridge) : NULL;
    evo_future *parent = chains ? chains->current : NULL;
    struct disposal *disposal = parent ? malloc(sizeof *disposal) : NULL;
    struct evo_stage *stage =
        disposal ? evo_stage_new(EVO_STAGE_POOL, run_destructor_of_value, NULL) : NULL;
    evo_future *future = stage ? evo_future_make_uncancellable(evo_future_new_from(parent)) : NULL;
    if (!future) {
        free(stage);
        free(disposal);
        evo_dispose(destroy, value);
        return;
    }
    *disposal = (struct disposal){destroy, value};
    future->value = (struct evo_value){.pointer = disposal, .destroy = dispose_on_internal_pool};
    evo_pool_drain_ref(pool);
    evo_future_init_item(future, &stage->item);
    stage->item.pool = pool;
    stage->item.sink = &chains->sink;
    stage->item.admission = EVO_ADMIT_ALWAYS;
    evo_stage_append(future, stage);
    evo_future_add_child(parent, future, false);
}
