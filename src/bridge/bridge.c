/* Bridge creation, adoption after fork(), and statistics. */
#include "bridge/bridge.h"

#include "bridge/introspection.h"
#include "bridge/timer.h"
#include "os/sync.h"
#include "util/libevent_private.h"

#include <stdalign.h>
#include <stdlib.h>

static struct evo_link bridges = EVO_LIST_INIT(bridges);

static void ignore_event(evutil_socket_t fd, short events, void *arg)
{
    (void)fd, (void)events, (void)arg;
}

static void on_wake_workers(evutil_socket_t fd, short events, void *bridge_arg)
{
    (void)fd, (void)events;
    evo_bridge *bridge = bridge_arg;
    if (bridge->generation == evo_generation)
        evo_wakeups_send(&bridge->wakeups);
}

static int add_wake_event(evo_bridge *bridge, struct event *event, const struct evo_wakefd *wake)
{
    event_assign(event, bridge->base, wake->read_end,
                 EV_READ | EV_PERSIST | (bridge->is_edge_triggered ? EV_ET : 0), evo_bridge_on_wake,
                 bridge);
    evo_libevent_make_internal(event);
    /* Use the highest priority, so that the bridge binds to the dispatching thread before any other
     * callback runs. An internal event does not starve lower priorities. */
    event_priority_set(event, 0);
    errno = 0;
    return event_add(event, NULL) == 0 ? 0 : errno ? -errno : -ENOMEM;
}

static int add_events(evo_bridge *bridge)
{
    struct event_base *base = bridge->base;
    const struct evo_completion_queue *queue = &bridge->queue;
    bridge->is_edge_triggered = evo_wakefd_supports_edge_trigger(&queue->wake) &&
                                event_base_get_features(base) & EV_FEATURE_ET;
    event_assign(&bridge->resume_event, base, -1, 0, evo_bridge_on_resume, bridge);
    evo_libevent_make_internal(&bridge->resume_event);
    event_priority_set(&bridge->resume_event, 0);
    event_assign(&bridge->wake_workers_event, base, -1, 0, on_wake_workers, bridge);
    evo_libevent_make_internal(&bridge->wake_workers_event);
    event_assign(&bridge->keep_alive_event, base, -1, EV_READ, ignore_event, NULL);
    event_assign(&bridge->loop_once_event, base, -1, 0, ignore_event, NULL);
    event_priority_set(&bridge->loop_once_event, event_base_get_npriorities(base) - 1);

    int status = add_wake_event(bridge, &bridge->wake_event, &queue->wake);
    if (!status &&
        (status = add_wake_event(bridge, &bridge->delayed_wake_event, &queue->delayed_wake)))
        event_del(&bridge->wake_event);
    return status;
}

static void destroy_bridge(struct evo_registry_entry *registry_entry)
{
    evo_bridge *bridge = EVO_CONTAINER_OF(registry_entry, evo_bridge, registry_entry);
    pthread_mutex_destroy(&bridge->lock);
    free(bridge);
}

/* Makes an inherited bridge usable in a forked child, if it has never had work. Every completed
 * operation involves a message, so `sent_count` and `appended_count` reveal past use. */
static bool adopt_if_unused(struct evo_registry_entry *registry_entry)
{
    evo_bridge *bridge = EVO_CONTAINER_OF(registry_entry, evo_bridge, registry_entry);
    struct evo_completion_queue *queue = &bridge->queue;
    if (bridge->active_count || bridge->timers.count != bridge->adoptable_count ||
        queue->sent_count || queue->appended_count != bridge->adoptable_count ||
        evo_bridge_is_closing(bridge) || evo_completion_queue_reopen(queue))
        return false;
    /* Request a dispatch, which binds the bridge to the child's loop thread. A fork handler cannot
     * use libevent for this: another thread of the parent may have held the lock of the
     * event_base. */
    evo_completion_queue_disarm(queue);
    evo_wakefd_signal(&queue->wake);
    evo_mutex_init(&bridge->lock);
    bridge->generation = evo_generation;
    bridge->may_share_backend = true;
    bridge->dispatcher_id = EVO_NO_THREAD;
    evo_thread_owner_set(&bridge->owner, bridge->owner.owner == evo_forking_thread_id
                                             ? evo_get_thread_id()
                                             : EVO_NO_THREAD);
    EVO_LIST_FOR_EACH (link, &bridge->teardown_hooks) {
        struct evo_teardown_hook *hook = EVO_CONTAINER_OF(link, struct evo_teardown_hook, link);
        if (hook->adopt)
            hook->adopt(hook);
    }
    return true;
}

static void on_fork_in_child(void)
{
    evo_registry_adopt(&bridges, adopt_if_unused);
}

static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, on_fork_in_child);
}

static evo_bridge *create_bridge(struct event_base *base, uint64_t owner_id)
{
    static _Atomic uint64_t last_id;
    evo_bridge *bridge = aligned_alloc(alignof(evo_bridge), sizeof *bridge);
    if (!bridge)
        return evo_fail_with_errno(-ENOMEM);
    *bridge = (evo_bridge){.sink = evo_offload_sink,
                           .dispatcher_id = EVO_NO_THREAD,
                           .generation = evo_generation,
                           .base = base,
                           .is_dispatch_scheduled = true};
    int status = evo_completion_queue_open(&bridge->queue);
    if (!status && (status = add_events(bridge)))
        evo_completion_queue_close(&bridge->queue);
    if (status) {
        free(bridge);
        return evo_fail_with_errno(status);
    }
    bridge->id = atomic_fetch_add(&last_id, 1) + 1;
    evo_thread_owner_init(&bridge->owner);
    evo_thread_owner_set(&bridge->owner, owner_id);
    evo_spin_init(&bridge->spin, evo_cpu_count());
    evo_list_init(&bridge->teardown_hooks);
    evo_timers_init(bridge);
    evo_mutex_init(&bridge->lock);
    evo_registry_entry_init(&bridge->registry_entry, destroy_bridge);
    static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;
    pthread_once(&fork_handler_once, register_fork_handler);
    evo_registry_add(&bridges, &bridge->registry_entry);
    /* This must be the last step: if another thread is dispatching `base`, the first dispatch
     * starts immediately. No event can fire earlier, because `queue` is not armed before that
     * dispatch. */
    event_active(&bridge->wake_event, EV_TIMEOUT, 0);
    return bridge;
}

evo_bridge *evo_bridge_new_unowned(struct event_base *base)
{
    return create_bridge(base, EVO_NO_THREAD);
}

evo_bridge *evo_bridge_new(struct event_base *base)
{
    return base ? create_bridge(base, evo_get_thread_id())
                : evo_fail_with_errno(EVO_INVALID("base is NULL"));
}

struct event_base *evo_bridge_base(const evo_bridge *bridge)
{
    return bridge ? bridge->base : evo_fail_with_errno(EVO_INVALID("bridge is NULL"));
}

int evo_bridge_get_stats(const evo_bridge *bridge, evo_bridge_stats *stats)
{
    int status = evo_bridge_check_usable(bridge, __func__);
    if (status || !stats)
        return status ? status : EVO_INVALID("stats is NULL");
    pthread_mutex_t *lock = (pthread_mutex_t *)(uintptr_t)&bridge->lock;
    pthread_mutex_lock(lock);
    *stats = (evo_bridge_stats){.id = bridge->id,
                                .callbacks = atomic_load(&bridge->callback_count),
                                .turns = atomic_load(&bridge->dispatch_count),
                                .completion_delay = bridge->completion_delay,
                                .undelivered = evo_completion_queue_get_length(&bridge->queue)};
    pthread_mutex_unlock(lock);
    return 0;
}

void evo_for_each_bridge(void (*visit)(evo_bridge *bridge, void *context), void *context)
{
    for (struct evo_registry_entry *registry_entry = NULL;
         (registry_entry = evo_registry_get_next(&bridges, registry_entry));) {
        evo_bridge *bridge = EVO_CONTAINER_OF(registry_entry, evo_bridge, registry_entry);
        if (!evo_bridge_is_closing(bridge))
            visit(bridge, context);
    }
}

struct evo_callback_sample evo_bridge_sample_callback(const evo_bridge *bridge)
{
    return (struct evo_callback_sample){atomic_load(&bridge->callback_count),
                                        atomic_load(&bridge->running_callback)};
}
