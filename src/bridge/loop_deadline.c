#include "bridge/loop_deadline.h"

#include "bridge/drain.h"
#include "bridge/introspection.h"
#include "bridge/timer.h"

#include <stdlib.h>

/* The state that the deadlines of all loops share. */
struct evo_deadline_group {
    atomic_size_t ref_count;
    atomic_uint exempt_epoch; /* The drain epoch at which the group was closed, or 0. */
};

/* `message` first carries the deadline to its loop. `timer` is started while `teardown_hook` is
 * registered; when it expires, or the bridge is freed, `message` is queued again to finish. */
struct loop_deadline {
    struct evo_message message;
    struct evo_timer timer;
    struct evo_teardown_hook teardown_hook;
    uint64_t deadline_ns;
    struct evo_deadline_group *group; /* A counted reference. */
    evo_bridge *bridge;               /* A counted reference until `message` has been sent. */
    struct loop_deadline *next_unsent;
};

static void unref_deadline_group(struct evo_deadline_group *group)
{
    if (atomic_fetch_sub(&group->ref_count, 1) == 1)
        free(group);
}

static void interrupt_pending_work(evo_bridge *bridge, struct evo_message *message)
{
    struct loop_deadline *deadline = (struct loop_deadline *)message;
    unsigned exempt_epoch = atomic_load(&deadline->group->exempt_epoch);
    unref_deadline_group(deadline->group);
    evo_list_remove(&deadline->teardown_hook.link);
    free(deadline);
    EVO_LIST_FOR_EACH (link, &bridge->teardown_hooks) {
        struct evo_teardown_hook *hook = EVO_CONTAINER_OF(link, struct evo_teardown_hook, link);
        if (hook->interrupt && !evo_bridge_is_closing(bridge))
            hook->interrupt(hook, exempt_epoch);
    }
}

static void on_deadline_expired(struct evo_timer *timer)
{
    static const struct evo_message_kind expiry_kind = {.on_receive = interrupt_pending_work};
    struct loop_deadline *deadline = EVO_CONTAINER_OF(timer, struct loop_deadline, timer);
    deadline->message.kind = &expiry_kind;
    evo_bridge_defer(timer->bridge, &deadline->message);
}

static void cancel_deadline(struct evo_teardown_hook *teardown_hook)
{
    struct evo_timer *timer =
        &EVO_CONTAINER_OF(teardown_hook, struct loop_deadline, teardown_hook)->timer;
    if (!timer->heap_index)
        return;
    evo_timer_stop(timer);
    on_deadline_expired(timer);
}

static void start_deadline_timer(evo_bridge *bridge, struct evo_message *message)
{
    struct loop_deadline *deadline = (struct loop_deadline *)message;
    evo_timer_init(&deadline->timer, bridge, on_deadline_expired);
    evo_timer_set_keep_alive(&deadline->timer, false);
    evo_list_append(&bridge->teardown_hooks, &deadline->teardown_hook.link);
    /* Without memory for the timer, interrupting early is better than never returning. */
    if (evo_bridge_is_closing(bridge) ||
        evo_timer_start_at_real_time(&deadline->timer, deadline->deadline_ns))
        on_deadline_expired(&deadline->timer);
}

struct unsent_deadlines {
    struct loop_deadline *first;
    int status;
};

static void allocate_deadline(evo_bridge *bridge, void *context)
{
    static const struct evo_message_kind start_kind = {.on_receive = start_deadline_timer};
    struct unsent_deadlines *unsent = context;
    struct loop_deadline *deadline = malloc(sizeof *deadline);
    if (!deadline) {
        unsent->status = -ENOMEM;
        return;
    }
    *deadline = (struct loop_deadline){.message.kind = &start_kind,
                                       .teardown_hook.cancel = cancel_deadline,
                                       .bridge = bridge,
                                       .next_unsent = unsent->first};
    evo_registry_entry_ref(&bridge->registry_entry);
    unsent->first = deadline;
}

/* The teardown holds `lock` from its last delivery until it sets `is_torn_down`, so a message that
 * is sent here is always delivered. */
static bool send_unless_torn_down(evo_bridge *bridge, struct evo_message *message)
{
    pthread_mutex_lock(&bridge->lock);
    bool is_sent = !bridge->is_torn_down;
    if (is_sent)
        evo_bridge_send(bridge, message);
    pthread_mutex_unlock(&bridge->lock);
    return is_sent;
}

struct evo_deadline_group *evo_set_loop_deadlines(uint64_t deadline_ns)
{
    struct evo_deadline_group *group = malloc(sizeof *group);
    if (!group)
        return NULL;
    *group = (struct evo_deadline_group){.ref_count = 1};
    struct unsent_deadlines unsent = {0};
    if (deadline_ns != EVO_NO_DEADLINE)
        evo_for_each_bridge(allocate_deadline, &unsent);
    while (unsent.first) {
        struct loop_deadline *deadline = unsent.first;
        evo_bridge *bridge = deadline->bridge;
        unsent.first = deadline->next_unsent;
        deadline->deadline_ns = deadline_ns;
        deadline->group = group;
        atomic_fetch_add(&group->ref_count, 1);
        if (unsent.status || !send_unless_torn_down(bridge, &deadline->message)) {
            atomic_fetch_sub(&group->ref_count, 1);
            free(deadline);
        }
        evo_registry_entry_unref(&bridge->registry_entry);
    }
    if (!unsent.status)
        return group;
    free(group);
    return NULL;
}

void evo_deadline_group_close(struct evo_deadline_group *group)
{
    atomic_store(&group->exempt_epoch, evo_advance_drain_epoch());
    unref_deadline_group(group);
}
