/* Propagates abandonment from a task to everything that waits for it.
 *
 * A future `is_abandoned` if it cannot end before an abandoned task returns. It either has an
 * abandoned child, or `has_abandoned_wait`: it waits for such a task, or for an abandoned future in
 * another tree. Marking a future notifies the three kinds of dependent that are outside its tree:
 *
 *   Its release stages. Whatever waits for the release and keeps a loop running must fail.
 *   Its wrappers; see wrapper.h. A sequence posts the next chain, which marks its own wait.
 *   The joins of its scope, which are posted and mark their own waits.
 *
 * So marking never recurses. The marks are recomputed in the rare cases in which they may be stale:
 * when an abandoned wait ends, and when an abandoned future gets a parent or a join node. */
#include "future/operation.h"
#include "future/stage.h"
#include "pool/introspection.h"

static bool abandon_release(struct evo_stage *stage, const void *unused)
{
    (void)unused;
    if (stage->item.sink)
        stage->item.sink->abandon(&stage->item);
    return false;
}

static void set_abandoned(evo_future *future, bool is_abandoned)
{
    if (future->is_abandoned == is_abandoned)
        return;
    future->is_abandoned = is_abandoned;
    if (future->wait && future->wait->on_abandonment_changed)
        future->wait->on_abandonment_changed(future);
}

static void mark_abandoned(evo_future *future)
{
    set_abandoned(future, true);
    evo_future_visit_releases(future, abandon_release, NULL);
    if (future->scope)
        evo_scope_mark_abandoned(future);
    for (evo_future *wrapped = future->outer ? NULL : future->inner; wrapped;
         wrapped = wrapped->inner)
        if (wrapped->done)
            wrapped->done(EVO_EPENDING, wrapped->done_arg);
}

void evo_future_abandon_wait(evo_future *future)
{
    future->has_abandoned_wait = true;
    for (evo_future *ancestor = future; ancestor && !ancestor->is_abandoned;
         ancestor = ancestor->parent)
        mark_abandoned(ancestor);
    for (; future; future = future->is_awaited ? future->parent : NULL)
        evo_future_mark_closed(future);
}

static bool waits_for_abandoned_pool(const evo_future *future)
{
    /* An operation whose future is posted has ended. */
    evo_pool *pool = evo_future_get_operation(future) && !future->posted
                         ? future->last_pool
                         : evo_segment_get_pool(future);
    return pool && evo_pool_is_abandoned(pool);
}

static void update_abandonment(evo_bridge *bridge, struct evo_message *message)
{
    (void)bridge;
    struct evo_chains *chains = EVO_CONTAINER_OF(message, struct evo_chains, abandonment_message);
    chains->is_abandonment_message_queued = false;
    /* The traversal is in pre-order, so it clears a future before a descendant marks it. */
    EVO_LIST_FOR_EACH (link, &chains->roots) {
        evo_future *root = evo_future_from_sibling_link(link);
        for (evo_future *future = root; future; future = evo_tree_get_next(root, future, true)) {
            future->has_abandoned_wait = false;
            set_abandoned(future, false);
            if (waits_for_abandoned_pool(future))
                evo_future_abandon_wait(future);
        }
    }
}

void evo_chains_schedule_abandonment_update(struct evo_chains *chains)
{
    static const struct evo_message_kind update_kind = {.on_receive = update_abandonment};
    if (chains->is_abandonment_message_queued)
        return;
    chains->is_abandonment_message_queued = true;
    chains->abandonment_message.kind = &update_kind;
    evo_bridge_defer(chains->bridge, &chains->abandonment_message);
}
