/* Frees a bridge, and handles abandoned tasks, which may return after it is freed. */
#include "bridge/timer.h"
#include "pool/introspection.h"

/* The dispatch of this message ends with evo_bridge_update_keep_alive(), so the loop can exit. */
static void on_task_abandoned(evo_bridge *bridge, struct evo_message *message)
{
    (void)message;
    pthread_mutex_lock(&bridge->lock);
    bridge->is_abandon_message_queued = false;
    pthread_mutex_unlock(&bridge->lock);
    EVO_LIST_FOR_EACH (link, &bridge->teardown_hooks) {
        struct evo_teardown_hook *hook = EVO_CONTAINER_OF(link, struct evo_teardown_hook, link);
        if (hook->on_abandon)
            hook->on_abandon(hook);
    }
}

void evo_bridge_abandon(evo_bridge *bridge)
{
    static const struct evo_message_kind abandon_kind = {.on_receive = on_task_abandoned};
    evo_registry_entry_ref(&bridge->registry_entry);
    pthread_mutex_lock(&bridge->lock);
    atomic_fetch_add(&bridge->abandoned_count, 1);
    if (!bridge->is_abandon_message_queued) {
        bridge->is_abandon_message_queued = true;
        bridge->abandon_message.kind = &abandon_kind;
        evo_bridge_send(bridge, &bridge->abandon_message);
    }
    pthread_mutex_unlock(&bridge->lock);
}

/* Frees the remaining messages and objects, after the bridge has been freed and its last abandoned
 * task has returned. */
static void free_orphaned_state(evo_bridge *bridge)
{
    struct evo_completion_queue *queue = &bridge->queue;
    evo_completion_queue_collect(queue);
    while (queue->head) {
        struct evo_message *message = evo_completion_queue_pop(queue);
        if (message->kind->discard)
            message->kind->discard(message);
    }
    EVO_LIST_FOR_EACH (link, &bridge->teardown_hooks) {
        struct evo_teardown_hook *teardown_hook =
            EVO_CONTAINER_OF(link, struct evo_teardown_hook, link);
        teardown_hook->discard(teardown_hook);
    }
}

void evo_bridge_send_abandoned_completion(evo_bridge *bridge, struct evo_message *message)
{
    pthread_mutex_lock(&bridge->lock);
    bool is_last_user = atomic_fetch_sub(&bridge->abandoned_count, 1) == 1 && bridge->is_torn_down;
    evo_completion_queue_send(&bridge->queue, message, 0);
    pthread_mutex_unlock(&bridge->lock);
    if (is_last_user)
        free_orphaned_state(bridge);
    evo_registry_entry_unref(&bridge->registry_entry);
}

static void cancel_offloads(evo_pool *pool, void *sink)
{
    evo_pool_cancel_tasks(pool, sink);
}

/* Delivers messages until only abandoned tasks remain, and returns true with `bridge->lock` locked.
 * Returns false, unlocked, in the child process if a callback called fork(). */
static bool deliver_all_messages(evo_bridge *bridge)
{
    struct evo_completion_queue *queue = &bridge->queue;
    evo_completion_queue_disarm(queue);
    for (;;) {
        while (queue->head) {
            struct evo_message *message = evo_completion_queue_pop(queue);
            message->kind->on_receive(bridge, message);
            if (bridge->generation != evo_generation)
                return false;
        }
        evo_wakeups_send(&bridge->wakeups);
        pthread_mutex_lock(&bridge->lock);
        if (!evo_completion_queue_collect(queue) && !queue->head &&
            bridge->active_count <= atomic_load(&bridge->abandoned_count))
            return true;
        pthread_mutex_unlock(&bridge->lock);
        if (!queue->head)
            evo_completion_queue_wait(queue);
    }
}

void evo_bridge_remove_events(evo_bridge *bridge)
{
    event_del(&bridge->wake_event);
    event_del(&bridge->delayed_wake_event);
    event_del(&bridge->resume_event);
    event_del(&bridge->wake_workers_event);
    event_del(&bridge->keep_alive_event);
    event_del(&bridge->loop_once_event);
    evo_timers_remove_events(bridge);
}

static void free_inherited_bridge(evo_bridge *bridge)
{
    /* Until event_reinit(), the child shares the parent's epoll set. libevent 2.1.11 rejects
     * event_reinit() inside a callback, so close the descriptors before deleting the events:
     * deleting a closed descriptor leaves the parent's registration in the set. */
    event_reinit(bridge->base);
    evo_completion_queue_close_inherited(&bridge->queue);
    evo_bridge_remove_events(bridge);
    evo_thread_owner_set(&bridge->owner, EVO_NO_THREAD);
    /* The bridge's memory is not freed: inherited futures and the dispatch that called fork() still
     * refer to it, and another thread of the parent may have been modifying the objects that it
     * points to. */
}

void evo_bridge_tear_down(evo_bridge *bridge)
{
    evo_bridge *outer_bridge = evo_current_bridge;
    evo_current_bridge = bridge;
    bridge->is_dispatching = true;
    EVO_LIST_FOR_EACH (link, &bridge->teardown_hooks) {
        struct evo_teardown_hook *teardown_hook =
            EVO_CONTAINER_OF(link, struct evo_teardown_hook, link);
        teardown_hook->cancel(teardown_hook);
    }
    if (bridge->active_count)
        evo_for_each_pool(cancel_offloads, &bridge->sink);

    bool is_delivered = deliver_all_messages(bridge);
    evo_current_bridge = outer_bridge;
    if (!is_delivered) {
        free_inherited_bridge(bridge);
        return;
    }
    if (bridge->may_share_backend)
        event_reinit(bridge->base);
    evo_bridge_remove_events(bridge);
    evo_timers_free(bridge);
    evo_completion_queue_close(&bridge->queue);
    bridge->is_torn_down = true;
    /* A message that this thread sends from here on must not use the event_base. */
    atomic_store(&bridge->dispatcher_id, EVO_NO_THREAD);
    bool is_last_user = !atomic_load(&bridge->abandoned_count);
    pthread_mutex_unlock(&bridge->lock);
    evo_thread_owner_set(&bridge->owner, EVO_NO_THREAD);
    if (is_last_user)
        free_orphaned_state(bridge);
    evo_registry_entry_unref(&bridge->registry_entry);
}

/* Returns true inside a user hook. The teardown must then be deferred, because the call that runs
 * the hook may use `bridge` again or send it a message. */
static bool is_in_hook(const evo_bridge *bridge)
{
    return bridge->reentrancy_depth || (evo_is_in_blocking_hook() && bridge->active_count);
}

void evo_bridge_free(evo_bridge *bridge)
{
    if (!bridge || atomic_exchange(&bridge->is_closing, true))
        return;
    if (bridge->generation != evo_generation) {
        free_inherited_bridge(bridge);
    } else if (!bridge->is_dispatching && !is_in_hook(bridge)) {
        evo_bridge_bind_to_current_thread(bridge);
        evo_bridge_tear_down(bridge);
    } else if (!bridge->is_dispatching) {
        event_active(&bridge->wake_event, EV_TIMEOUT, 0);
    }
}
