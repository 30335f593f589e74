/* Cancelling a tree of futures. */
#include "future/operation.h"
#include "future/stage.h"

evo_future *evo_tree_get_next(const evo_future *root, evo_future *future, bool descend)
{
    if (descend && !evo_list_is_empty(&future->children))
        return evo_future_from_sibling_link(future->children.next);
    for (; future != root; future = future->parent)
        if (future->sibling.next != &future->parent->children)
            return evo_future_from_sibling_link(future->sibling.next);
    return NULL;
}

static void mark_cancelled(evo_future *future)
{
    future->cancelled = true;
    evo_future_mark_closed(future);
    struct evo_operation *operation = evo_future_get_operation(future);
    if (operation)
        atomic_store(&operation->cancel_requested, true);
    for (struct evo_stage *stage = future->head; stage; stage = evo_stage_get_next(stage)) {
        atomic_store(&stage->item.cancel_requested, true);
        evo_deadline_stop(stage);
    }
}

void evo_tree_mark_cancelled(evo_future *root)
{
    for (evo_future *future = root; future;) {
        bool needs_marking = !future->cancelled && !future->uncancellable;
        if (needs_marking)
            mark_cancelled(future);
        future = evo_tree_get_next(root, future, needs_marking);
    }
}

static bool has_pending_stage(const evo_future *future)
{
    for (struct evo_stage *stage = future->head; stage; stage = evo_stage_get_next(stage))
        if (evo_stage_get_kind(stage) == EVO_STAGE_DELAY ||
            evo_stage_get_kind(stage) == EVO_STAGE_POOL)
            return true;
    return false;
}

static int signal_cancel(evo_future *future)
{
    bool already_signalled = future->cancel_signalled;
    evo_task *task = future->chains->current == future ? future->chains->loop_task : NULL;
    future->cancel_signalled = true;
    if (task && evo_task_signal(task))
        evo_task_interrupt(task);
    int cancel_result = EVO_WAS_FINISHED;
    if (future->wait && future->wait->cancel)
        cancel_result = future->wait->cancel(future);
    else if (!already_signalled && has_pending_stage(future))
        cancel_result = EVO_WAS_QUEUED;
    if (task || cancel_result == EVO_WAS_RUNNING)
        return EVO_WAS_RUNNING;
    return already_signalled ? EVO_WAS_FINISHED : cancel_result;
}

/* Signals each future under `root`, and returns the most active EVO_WAS_* state among them. With
 * `revisit_signalled`, it also visits futures that were signalled earlier, to detect work that
 * is still running. */
static int signal_tree(evo_future *root, bool revisit_signalled)
{
    evo_bridge *bridge = evo_future_get_bridge(root);
    int tree_result = EVO_WAS_FINISHED;
    bridge->reentrancy_depth++;
    for (evo_future *future = root; future;) {
        bool should_visit =
            !future->uncancellable && (revisit_signalled || !future->cancel_signalled);
        int cancel_result = should_visit ? signal_cancel(future) : EVO_WAS_FINISHED;
        if (cancel_result != EVO_WAS_FINISHED && tree_result != EVO_WAS_RUNNING)
            tree_result = cancel_result;
        future = evo_tree_get_next(root, future, should_visit);
    }
    bridge->reentrancy_depth--;
    return tree_result;
}

void evo_tree_signal_cancel(evo_future *root)
{
    signal_tree(root, false);
}

void evo_tree_cancel(evo_future *root)
{
    evo_tree_mark_cancelled(root);
    evo_tree_signal_cancel(root);
}

int evo_cancel(evo_future *future)
{
    if (!future)
        return EVO_INVALID("future is NULL");
    /* A callback that runs inside evo_bridge_free() may still query whether the chain is
     * running. */
    bool in_teardown = evo_current_bridge && evo_chains_find(evo_current_bridge) == future->chains;
    if (future->bridge_closed && !in_teardown)
        return EVO_WAS_FINISHED;
    future = evo_future_get_outermost(future);
    if (future->ended)
        return EVO_WAS_FINISHED;
    int status = evo_bridge_check_thread(evo_future_get_bridge(future), __func__);
    if (status)
        return status;
    evo_tree_mark_cancelled(future);
    return signal_tree(future, true);
}
