/* Continuing a chain with another future. */
#include "future/stage.h"

static void on_child_resolved(evo_future *future, evo_future *child)
{
    evo_future_move_result(future, child);
    evo_future_end_wait(future);
}

static const struct evo_wait_ops compose_wait_ops = {.on_child_resolved = on_child_resolved};

static bool is_in_subtree(const evo_future *future, evo_future *root)
{
    /* The path from `future` up to `root` has at most as many nodes as the subtree of `root`.
     * That subtree is usually small, so traversing it with `cursor` bounds the search. */
    for (evo_future *cursor = root; future && cursor;
         cursor = evo_tree_get_next(root, cursor, true)) {
        if (future == root)
            return true;
        future = future->parent;
    }
    return false;
}

evo_future *evo_future_check_child(evo_future *future, evo_future *next, const char *function_name)
{
    next = evo_future_check_on_bridge(evo_future_get_bridge(future), next, function_name);
    if (next && is_in_subtree(future, next))
        return evo_no_future(evo_log_error_status(
            -EINVAL, function_name,
            "future %p is the calling chain or its ancestor; a chain cannot continue with itself",
            (void *)next));
    return next;
}

int evo_compose(evo_task *task, evo_future *next)
{
    if (!task)
        return EVO_INVALID("task is NULL");
    struct evo_stage *stage = task == evo_current_task ? evo_task_get_stage(task) : NULL;
    if (!stage || evo_stage_get_kind(stage) != EVO_STAGE_LOOP)
        return evo_log_error_status(EVO_ETHREAD, __func__,
                                    "task %p is not a loop stage running on the calling thread",
                                    (void *)task);
    evo_future *future = stage->future;
    next = evo_future_check_child(future, next, __func__);
    if (!next)
        return evo_take_start_error();
    if (future->wait) {
        evo_future_add_child(future, next, false);
        evo_tree_cancel(next);
        return EVO_INVALID("task %p has already composed a future; next (%p) is cancelled",
                           (void *)task, (void *)next);
    }
    future->wait = &compose_wait_ops;
    future->wait_state = next;
    evo_future_add_child(future, next, true);
    return 0;
}

void evo_compose_finish_stage(evo_future *future)
{
    evo_future *next = future->wait_state;
    if (future->status >= 0) {
        evo_value_destroy(&future->value);
        return;
    }
    future->wait = NULL;
    next->is_awaited = false;
    evo_tree_cancel(next);
}

/* Returns true if `future->scope` would still cancel the children of `future` once `future` is
 * removed. */
static bool can_children_inherit_scope(evo_future *future)
{
    if (!future->scope || future->scope == future->parent->scope)
        return true;
    EVO_LIST_FOR_EACH (link, &future->children) {
        const evo_scope *scope = evo_future_from_sibling_link(link)->scope;
        if (scope && scope != future->scope)
            return false;
    }
    return true;
}

/* Returns true if the user has a reference to `future` or to a future that it wraps, since
 * evo_cancel() on either cancels `future`; or if a wrapper waits for the chain to end. */
static bool is_referenced(const evo_future *future)
{
    while (future && !future->done &&
           atomic_load_explicit(&future->ref_count, memory_order_relaxed) == 1)
        future = future->inner;
    return future != NULL;
}

static bool is_forwarding_only(evo_future *future)
{
    return future->wait == &compose_wait_ops && future->parent && !future->head &&
           !future->pending_releases && !future->outer && !future->poison_status &&
           !future->posted && !is_referenced(future) && can_children_inherit_scope(future);
}

void evo_future_bypass_if_forwarding(evo_future *future)
{
    if (!is_forwarding_only(future))
        return;
    evo_future *parent = future->parent;
    evo_future *next = future->wait_state;
    next->is_awaited = future->is_awaited;
    next->index = future->index;
    if (future->on_progress && !future->inherits_progress)
        next->inherits_progress = false;
    if (!next->last_pool) {
        next->last_pool = future->last_pool;
        future->last_pool = NULL;
    }
    if (parent->wait_state == future)
        parent->wait_state = next;
    EVO_LIST_FOR_EACH (link, &future->children) {
        evo_future *child = evo_future_from_sibling_link(link);
        evo_future_set_parent(child, parent);
        if (future->scope && !child->scope)
            evo_scope_add_future(future->scope, child);
    }
    evo_list_move_all(&parent->children, &future->children);
    evo_future_remove(future);
}

void evo_future_schedule_bypass(evo_future *future)
{
    if (future->wait == &compose_wait_ops && future->parent &&
        evo_thread_owner_is_current(&evo_future_get_bridge(future)->owner))
        evo_future_post(future);
}
