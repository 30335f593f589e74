/* Scopes: groups of chains, such as those of one connection, that are cancelled together. */
#include "future/future.h"

#include <evoffload/control_flow.h>

struct evo_scope {
    struct evo_message message; /* Queued once the scope is closing and `futures` is empty. */
    evo_bridge *bridge;
    struct evo_link futures; /* Abandoned futures come first. */
    struct evo_link link;
    struct evo_link joins; /* The pending evo_scope_join() calls. */
    evo_done_fn on_drained;
    void *arg;
    bool closing, drain_deferred;
};

struct scope_join {
    struct evo_link link;          /* Node in `scope->joins`. */
    struct evo_link unsealed_link; /* Node in `chains->unsealed_joins`, or empty. */
    evo_scope *scope;
    evo_future *future;
};

static void free_scope(evo_scope *scope)
{
    evo_list_remove(&scope->link);
    free(scope);
}

/* Checks `futures` twice: a chain may have been added since the message was queued, or by
 * `on_drained`. The scope is freed only after those chains end. */
static void on_drain_message(evo_bridge *bridge, struct evo_message *message)
{
    evo_scope *scope = (evo_scope *)message;
    evo_done_fn on_drained = scope->on_drained;
    if (on_drained && evo_list_is_empty(&scope->futures)) {
        scope->on_drained = NULL;
        evo_bridge_run_callback(bridge, on_drained, 0, scope->arg);
    }
    scope->drain_deferred = false;
    if (evo_list_is_empty(&scope->futures))
        free_scope(scope);
}

static void finish_if_drained(evo_scope *scope)
{
    if (!scope->closing || scope->drain_deferred || !evo_list_is_empty(&scope->futures))
        return;
    scope->drain_deferred = true;
    evo_bridge_defer(scope->bridge, &scope->message);
}

evo_scope *evo_scope_new(evo_bridge *bridge)
{
    static const struct evo_message_kind drain_kind = {.on_receive = on_drain_message};
    int status = evo_bridge_check_open(bridge, __func__);
    if (status)
        return evo_fail_with_errno(status);
    struct evo_chains *chains = evo_chains_get_or_create(bridge);
    evo_scope *scope = chains ? malloc(sizeof *scope) : NULL;
    if (!scope)
        return evo_fail_with_errno(-ENOMEM);
    *scope = (evo_scope){.message.kind = &drain_kind, .bridge = bridge};
    evo_list_init(&scope->futures);
    evo_list_init(&scope->joins);
    evo_list_append(&chains->scopes, &scope->link);
    return scope;
}

static void free_join(evo_future *future)
{
    struct scope_join *join = future->wait_state;
    evo_list_remove(&join->link);
    evo_list_remove(&join->unsealed_link);
    free(join);
}

static void finish_join(evo_future *future, int status)
{
    free_join(future);
    future->status = status;
    evo_future_end_wait(future);
}

static int cancel_join(evo_future *future)
{
    finish_join(future, EVO_ECANCELED);
    return EVO_WAS_QUEUED;
}

static bool has_abandoned_future(const evo_scope *scope)
{
    return EVO_CONTAINER_OF(scope->futures.next, evo_future, scope_link)->is_abandoned;
}

/* Checks whether the join `future` can end; its scope is not empty. Runs from a message, when the
 * caller has had the opportunity to compose `future` or to add its chain to the scope. */
static void check_join(evo_future *future)
{
    struct scope_join *join = future->wait_state;
    const evo_future *ancestor = future;
    while (ancestor->scope != join->scope && ancestor->parent)
        ancestor = ancestor->parent;
    evo_list_remove(&join->unsealed_link);
    if (ancestor->scope == join->scope) {
        finish_join(future,
                    evo_log_error_status(-EDEADLK, "evo_scope_join",
                                         "scope %p contains the chain that waits for the scope",
                                         (void *)join->scope));
        return;
    }
    if (!ancestor->sealed)
        evo_list_append(&future->chains->unsealed_joins, &join->unsealed_link);
    if (has_abandoned_future(join->scope))
        evo_future_abandon_wait(future);
}

void evo_scopes_recheck_joins(struct evo_chains *chains)
{
    EVO_LIST_FOR_EACH (link, &chains->unsealed_joins) {
        evo_list_remove(link);
        evo_future_post(EVO_CONTAINER_OF(link, struct scope_join, unsealed_link)->future);
    }
}

evo_future *evo_scope_join(evo_scope *scope)
{
    static const struct evo_wait_ops join_wait_ops = {.cancel = cancel_join,
                                                      .resume = check_join,
                                                      .discard = free_join,
                                                      .description = "the chains of a scope"};
    if (!scope)
        return evo_no_future(EVO_INVALID("scope is NULL"));
    evo_future *future = evo_future_start(scope->bridge, __func__);
    if (!future || evo_list_is_empty(&scope->futures))
        return future;
    struct scope_join *join = malloc(sizeof *join);
    if (!join) {
        evo_future_remove(future);
        return evo_no_future(-ENOMEM);
    }
    *join = (struct scope_join){.scope = scope, .future = future};
    evo_list_append(&scope->joins, &join->link);
    evo_list_init(&join->unsealed_link);
    future->wait = &join_wait_ops;
    future->wait_state = join;
    evo_future_post(future);
    return future;
}

/* Finishes the joins of `scope` if it is empty. Otherwise, schedules their check_join(). */
static void update_joins(evo_scope *scope)
{
    EVO_LIST_FOR_EACH (link, &scope->joins) {
        evo_future *future = ((struct scope_join *)link)->future;
        if (evo_list_is_empty(&scope->futures))
            finish_join(future, 0);
        else
            evo_future_post(future);
    }
}

void evo_scope_add_future(evo_scope *scope, evo_future *future)
{
    future->scope = scope;
    evo_list_append(future->is_abandoned ? scope->futures.next : &scope->futures,
                    &future->scope_link);
    update_joins(scope);
    if (scope->closing)
        evo_tree_cancel(future);
}

void evo_scope_mark_abandoned(evo_future *future)
{
    evo_list_remove(&future->scope_link);
    evo_list_append(future->scope->futures.next, &future->scope_link);
    update_joins(future->scope);
}

void evo_scope_remove_future(evo_future *future)
{
    evo_list_remove(&future->scope_link);
    update_joins(future->scope);
    finish_if_drained(future->scope);
}

evo_future *evo_in_scope(evo_future *future, evo_scope *scope)
{
    future = evo_future_check_unsealed(future, __func__);
    if (!future)
        return NULL;
    if (!scope)
        return evo_future_poison(future, EVO_INVALID("scope is NULL"));
    if (scope->bridge != evo_future_get_bridge(future))
        return evo_future_poison(
            future, EVO_INVALID("scope %p belongs to a different bridge from future %p",
                                (void *)scope, (void *)future));
    if (future->scope && future->scope != scope)
        return evo_future_poison(future,
                                 EVO_INVALID("scope is %p, but future is already in scope %p",
                                             (void *)scope, (void *)future->scope));
    if (!future->scope)
        evo_scope_add_future(scope, future);
    return future;
}

int evo_scope_close(evo_scope *scope, evo_done_fn on_drained, void *arg)
{
    int status =
        scope ? evo_bridge_check_thread(scope->bridge, __func__) : EVO_INVALID("scope is NULL");
    if (status || scope->closing)
        return status ? status : -EALREADY;
    scope->closing = true;
    scope->on_drained = on_drained;
    scope->arg = arg;
    bool all_sealed = true;
    EVO_LIST_FOR_EACH (link, &scope->futures) {
        evo_future *future = EVO_CONTAINER_OF(link, evo_future, scope_link);
        all_sealed &= future->sealed;
        evo_tree_mark_cancelled(future);
    }
    if (!all_sealed)
        evo_log_misuse(__func__,
                       "scope %p contains a chain with no evo_finally(), and cannot drain until "
                       "that chain is sealed",
                       (void *)scope);
    EVO_LIST_FOR_EACH (link, &scope->futures)
        evo_tree_signal_cancel(EVO_CONTAINER_OF(link, evo_future, scope_link));
    finish_if_drained(scope);
    return 0;
}

void evo_scopes_discard(struct evo_chains *chains)
{
    EVO_LIST_FOR_EACH (link, &chains->scopes)
        free_scope(EVO_CONTAINER_OF(link, evo_scope, link));
}
