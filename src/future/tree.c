/* The lifecycle of a future: created, sealed, resolved, ended. See future.h. */
#include "future/stage.h"

#include <stdlib.h>
#include <string.h>

static evo_future *create_future(struct evo_chains *chains, evo_future *source)
{
    static const evo_future zeroed_future;
    evo_future *future = malloc(sizeof *future);
    if (!future)
        return NULL;
    *future = zeroed_future;
    future->chains = chains;
    future->sequence_number = chains->created_count++;
    future->epoch = source ? source->epoch : evo_get_epoch();
    future->waits_for_capacity =
        chains->forces_capacity_wait || (source && source->waits_for_capacity);
    future->context = source ? source->context : NULL;
    if (!evo_record_acquire(future)) {
        free(future);
        return NULL;
    }
    if (future->context)
        evo_context_ref(future->context);
    atomic_init(&future->ref_count, 1);
    future->cancelled = future->bridge_closed = evo_bridge_is_closing(chains->bridge);
    evo_list_init(&future->children);
    evo_list_append(&chains->roots, &future->sibling);
    if (!future->cancelled)
        evo_future_mark_open(future, source);
    return future;
}

evo_future *evo_future_new(evo_bridge *bridge)
{
    struct evo_chains *chains = evo_chains_get_or_create(bridge);
    return chains ? create_future(chains, chains->current) : NULL;
}

evo_future *evo_future_new_from(evo_future *source)
{
    return create_future(source->chains, source);
}

evo_future *evo_future_make_uncancellable(evo_future *future)
{
    if (future) {
        future->uncancellable = true;
        future->cancelled = false;
    }
    return future;
}

evo_future *evo_future_start(evo_bridge *bridge, const char *function_name)
{
    int status = evo_bridge_check_open(bridge, function_name);
    evo_future *future = status ? NULL : evo_future_new(bridge);
    return future ? future : evo_no_future(status ? status : -ENOMEM);
}

evo_future *evo_future_ref(evo_future *future)
{
    if (future)
        atomic_fetch_add_explicit(&future->ref_count, 1, memory_order_relaxed);
    return future;
}

/* `ref_count` is atomic only because the thread of an abandoned task may drop the chain's own
 * reference. */
static void drop_reference(evo_future *future)
{
    if (atomic_load_explicit(&future->ref_count, memory_order_acquire) == 1 ||
        atomic_fetch_sub(&future->ref_count, 1) == 1)
        free(future);
}

void evo_future_unref(evo_future *future)
{
    if (!future)
        return;
    if (!future->bridge_closed)
        evo_future_schedule_bypass(evo_future_get_outermost(future));
    drop_reference(future);
}

void evo_future_seal(evo_future *future)
{
    future->sealed = true;
    if (!future->loop_callback_count)
        evo_future_mark_closed(future);
    /* No stage can follow, so storing the sentinel here saves the worker a compare-and-swap. */
    if (future->tail)
        atomic_store_explicit(&future->tail->next, EVO_NO_STAGE, memory_order_relaxed);
    if (evo_future_is_idle(future))
        evo_future_post(future);
    else
        evo_record_update_wait(future);
}

void evo_future_add_child(evo_future *parent, evo_future *child, bool is_awaited)
{
    evo_list_remove(&child->sibling);
    evo_list_append(&parent->children, &child->sibling);
    evo_future_set_parent(child, parent);
    child->is_awaited = is_awaited;
    evo_future_seal(child);
    if (parent->cancelled)
        evo_tree_cancel(child);
    if (is_awaited && parent->finish_deadline_ns)
        evo_tree_inherit_finish_deadline(child, parent->finish_deadline_ns);
    if (is_awaited && parent->on_progress)
        evo_tree_inherit_progress(child, parent);
    if (EVO_UNLIKELY(!evo_list_is_empty(&parent->chains->unsealed_joins)))
        evo_scopes_recheck_joins(parent->chains);
    if (EVO_UNLIKELY(child->is_abandoned))
        evo_chains_schedule_abandonment_update(parent->chains);
}

void evo_future_move_result(evo_future *parent, evo_future *child)
{
    parent->status = child->status;
    parent->value = evo_value_take(&child->value);
    char *label = parent->failure_label;
    parent->failure_label = child->failure_label;
    child->failure_label = label;
    if (child->last_pool) {
        evo_pool *pool = parent->last_pool;
        parent->last_pool = child->last_pool;
        child->last_pool = pool;
    }
}

/* A pointer to a wrapped future stays valid for the whole chain, so the outermost wrapper drops
 * the chain's reference to each. */
static void drop_chain_references(evo_future *outermost)
{
    for (evo_future *future = outermost; future;) {
        evo_future *inner = future->inner;
        if (inner)
            inner->outer = NULL;
        if (inner && inner->done) /* See wrapper.h. */
            inner->done(0, inner->done_arg);
        drop_reference(future);
        future = inner && inner->ended ? inner : NULL;
    }
}

void evo_future_remove(evo_future *future)
{
    struct evo_context *context = future->context;
    future->ended = true;
    evo_future_mark_closed(future);
    evo_record_release(future);
    evo_list_remove(&future->sibling);
    if (future->scope)
        evo_scope_remove_future(future);
    if (future->last_pool)
        evo_pool_drain_unref(future->last_pool);
    if (EVO_UNLIKELY(future->failure_label))
        free(future->failure_label);
    /* The user's `destroy_context` may run below, and must not inherit from a freed future. */
    if (context && future->chains->current == future)
        evo_chains_set_current(future->chains, future->parent);
    if (!future->outer)
        drop_chain_references(future);
    if (context)
        evo_context_unref(context);
}

static void run_release(evo_future *future, struct evo_stage *stage)
{
    struct evo_value state = stage->value;
    evo_stage_free(stage);
    if (state.destroy) {
        evo_bridge_begin_callback(evo_future_get_bridge(future), (uintptr_t)state.destroy);
        state.destroy(state.pointer);
        evo_bridge_end_callback(evo_future_get_bridge(future));
    }
}

/* Moves the children of `future` under a new join node and returns that node, so that a release
 * waits for those children and not for futures that the chain composes later. If allocation
 * fails, returns `future`, and the release waits for both. */
static evo_future *create_join_node(evo_future *future)
{
    evo_future *join_node = future->pending_releases ? NULL : evo_future_new_from(future);
    if (!join_node)
        return future;
    EVO_LIST_FOR_EACH (link, &future->children)
        evo_future_set_parent(evo_future_from_sibling_link(link), join_node);
    evo_list_move_all(&join_node->children, &future->children);
    evo_list_remove(&join_node->sibling);
    evo_list_append(&future->children, &join_node->sibling);
    evo_future_set_parent(join_node, future);
    join_node->sealed = join_node->resolved = true;
    evo_future_mark_closed(join_node);
    evo_record_update_wait(join_node);
    return join_node;
}

void evo_future_schedule_release(evo_future *future, struct evo_stage *stage)
{
    if (evo_list_is_empty(&future->children)) {
        run_release(future, stage);
        return;
    }
    if (EVO_UNLIKELY(future->is_abandoned))
        evo_chains_schedule_abandonment_update(future->chains);
    future = create_join_node(future);
    /* `pending_releases` points to the tail of a circular FIFO list, so that inner states are
     * released first. */
    struct evo_stage *last = future->pending_releases;
    atomic_init(&stage->next, last ? evo_stage_get_next(last) : stage);
    if (last)
        atomic_init(&last->next, stage);
    future->pending_releases = stage;
}

struct evo_stage *evo_future_pop_release(evo_future *future)
{
    struct evo_stage *first = evo_stage_get_next(future->pending_releases);
    atomic_init(&future->pending_releases->next, evo_stage_get_next(first));
    if (first == future->pending_releases)
        future->pending_releases = NULL;
    return first;
}

static void run_final_callback(evo_future *future)
{
    evo_bridge *bridge = evo_future_get_bridge(future);
    bool cancelled_by_user =
        future->status == EVO_ECANCELED && future->cancelled && !evo_bridge_is_closing(bridge);
    /* The callback can read the chain's context, but the chains that it starts inherit nothing. */
    future->chains->current = NULL;
    future->ended = true;
    if (!future->done && future->status < 0 && !cancelled_by_user)
        evo_report_failure(future->last_pool, future->status, future->failure_label, NULL);
    future->chains->callback_origin_epoch = future->origin_epoch;
    evo_bridge_run_callback(bridge, future->done, future->status, future->done_arg);
    future->chains->callback_origin_epoch = 0;
    if (future->context)
        evo_context_swap(NULL);
}

/* Ends `future` if it is resolved and has no children, then does the same for each ancestor. */
static void end_future_and_ancestors(evo_future *future)
{
    while (future) {
        evo_chains_set_current(future->chains, future);
        while (future->pending_releases && evo_list_is_empty(&future->children))
            run_release(future, evo_future_pop_release(future));
        if (!future->resolved || !evo_list_is_empty(&future->children))
            return;
        evo_future *parent = future->parent;
        if (!parent)
            run_final_callback(future);
        evo_future_remove(future);
        future = parent;
    }
}

void evo_future_resolve(evo_future *future)
{
    future->resolved = true;
    if (EVO_UNLIKELY(future->poison_status)) {
        future->status = future->poison_status;
        evo_value_destroy(&future->value);
    }
    const char *label = future->status < 0 ? evo_context_get_label(future->context, NULL) : NULL;
    if (label && !future->failure_label)
        future->failure_label = strdup(label);
    /* A chain that succeeds has consumed its value, and one that fails passes none to a stage. */
    if (!future->parent || future->status < 0)
        evo_value_notify_observers(&future->value, future->status >= 0);
    if (future->parent && future->is_awaited) {
        future->is_awaited = false;
        future->parent->wait->on_child_resolved(future->parent, future);
        evo_record_update_wait(future->parent);
    }
    evo_value_destroy(&future->value);
    end_future_and_ancestors(future);
}
