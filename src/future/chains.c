/* The set of futures of one bridge, and their teardown when the bridge is freed. */
#include "future/stage.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

/* Copies `label`, because whether the failure is observed is not known yet. If strdup() fails,
 * the error is reported with the pool's name. */
static void save_failure_label(struct evo_item *item, const char *label)
{
    ((struct evo_stage *)item)->failure_label = label ? strdup(label) : NULL;
}

static void on_stage_abandoned(struct evo_item *item)
{
    evo_bridge_abandon(((struct evo_chains *)item->sink)->bridge);
}

static void on_tasks_abandoned(struct evo_teardown_hook *teardown_hook)
{
    evo_chains_schedule_abandonment_update(
        EVO_CONTAINER_OF(teardown_hook, struct evo_chains, teardown_hook));
}

static void mark_bridge_closed(evo_future *root)
{
    for (evo_future *future = root; future; future = evo_tree_get_next(root, future, true))
        for (evo_future *wrapped = future; wrapped && !wrapped->bridge_closed;
             wrapped = wrapped->inner)
            wrapped->bridge_closed = true;
}

static void cancel_chains(struct evo_teardown_hook *teardown_hook, unsigned exempt_epoch)
{
    struct evo_chains *chains = EVO_CONTAINER_OF(teardown_hook, struct evo_chains, teardown_hook);
    EVO_LIST_FOR_EACH (link, &chains->roots)
        if (evo_future_is_interruptible(evo_future_from_sibling_link(link), exempt_epoch))
            evo_tree_mark_cancelled(evo_future_from_sibling_link(link));
    /* A cancellation hook may move a root under a parent and so modify the list. Each root is
     * therefore moved back to `roots` before it is signalled. */
    struct evo_link unsignalled = EVO_LIST_INIT(unsignalled);
    evo_list_move_all(&unsignalled, &chains->roots);
    while (!evo_list_is_empty(&unsignalled)) {
        struct evo_link *link = unsignalled.next;
        evo_list_remove(link);
        evo_list_append(&chains->roots, link);
        if (evo_future_is_interruptible(evo_future_from_sibling_link(link), exempt_epoch))
            evo_tree_signal_cancel(evo_future_from_sibling_link(link));
    }
}

static void close_all_chains(struct evo_teardown_hook *teardown_hook)
{
    struct evo_chains *chains = EVO_CONTAINER_OF(teardown_hook, struct evo_chains, teardown_hook);
    EVO_LIST_FOR_EACH (link, &chains->roots)
        mark_bridge_closed(evo_future_from_sibling_link(link));
    cancel_chains(teardown_hook, 0);
}

/* Does not release the `state` of a user's evo_using(), because its `release` may run only on
 * the loop thread. */
static void discard_stage(struct evo_stage *stage)
{
    if (evo_stage_get_kind(stage) == EVO_STAGE_POOL) {
        evo_value_destroy(&stage->value);
        if (stage->deadline)
            evo_deadline_free(stage);
        free(stage->failure_label);
        evo_pool_drain_unref(stage->item.pool);
    }
    if (stage->discard)
        stage->discard(stage->item.arg);
    evo_stage_free(stage);
}

static void discard_future(evo_future *future)
{
    if (future->wait && future->wait->discard)
        future->wait->discard(future);
    while (future->head)
        discard_stage(evo_stage_pop(future));
    while (future->pending_releases)
        discard_stage(evo_future_pop_release(future));
    if (!future->sealed)
        evo_log("a chain was never sealed with evo_finally(), so it stayed until its bridge was "
                "freed; its status was: %s",
                evo_strerror(future->status));
    evo_value_destroy(&future->value);
    future->scope = NULL;
    evo_future_remove(future);
}

/* Locks against the readers of the records; see records.h. */
static void publish_chains(evo_bridge *bridge, struct evo_chains *chains)
{
    pthread_mutex_lock(&bridge->lock);
    bridge->chains = chains;
    pthread_mutex_unlock(&bridge->lock);
}

static void discard_all_chains(struct evo_teardown_hook *teardown_hook)
{
    struct evo_chains *chains = EVO_CONTAINER_OF(teardown_hook, struct evo_chains, teardown_hook);
    for (evo_future *future = NULL; future || !evo_list_is_empty(&chains->roots);) {
        if (!future)
            future = evo_future_from_sibling_link(chains->roots.next);
        while (!evo_list_is_empty(&future->children))
            future = evo_future_from_sibling_link(future->children.next);
        evo_future *parent = future->parent;
        discard_future(future);
        future = parent;
    }
    evo_scopes_discard(chains);
    evo_list_remove(&teardown_hook->link);
    publish_chains(chains->bridge, NULL);
    evo_record_table_free(&chains->records);
    free(chains);
}

struct evo_chains *evo_chains_find(evo_bridge *bridge)
{
    return bridge->chains;
}

struct evo_chains *evo_chains_get_or_create(evo_bridge *bridge)
{
    struct evo_chains *chains = evo_chains_find(bridge);
    if (chains)
        return chains;
    chains = aligned_alloc(alignof(struct evo_chains), sizeof *chains);
    if (!chains)
        return NULL;
    *chains = (struct evo_chains){.sink = {.deliver = evo_segment_continue,
                                           .on_failure = save_failure_label,
                                           .abandon = on_stage_abandoned},
                                  .bridge = bridge,
                                  .teardown_hook = {.cancel = close_all_chains,
                                                    .discard = discard_all_chains,
                                                    .interrupt = cancel_chains,
                                                    .on_abandon = on_tasks_abandoned}};
    evo_list_init(&chains->roots);
    evo_list_init(&chains->scopes);
    evo_list_init(&chains->unsealed_joins);
    evo_list_init(&chains->expired_timers);
    evo_list_init(&chains->open_futures);
    publish_chains(bridge, chains);
    /* Insert at the front, so that the teardown cancels the futures before it runs any other hook.
     */
    evo_list_append(bridge->teardown_hooks.next, &chains->teardown_hook.link);
    return chains;
}
