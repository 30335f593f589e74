/* Keeps the loop running while a bridge has pending work, and schedules its next dispatch. */
#include "bridge/bridge.h"

/* Activating `wake_event` skips the I/O poll, so a cycle of activations could starve sockets. After
 * this many consecutive dispatches without a poll, the next one waits for a poll. */
enum { MAX_DISPATCHES_WITHOUT_POLL = 16 };

void evo_bridge_update_keep_alive(evo_bridge *bridge)
{
    if (bridge->active_count >
            atomic_load_explicit(&bridge->abandoned_count, memory_order_relaxed) ||
        bridge->user_hold_count || evo_completion_queue_get_length(&bridge->queue)) {
        evo_bridge_add_keep_alive(bridge);
    } else if (atomic_load_explicit(&bridge->is_keep_alive_added, memory_order_relaxed)) {
        event_del(&bridge->keep_alive_event);
        atomic_store_explicit(&bridge->is_keep_alive_added, false, memory_order_relaxed);
    }
}

/* libevent expires a zero timeout only after it has polled for I/O, whereas an activated event
 * would run before any socket. Activation is the fallback if libevent cannot grow its timer heap.
 */
void evo_bridge_dispatch_after_poll(evo_bridge *bridge)
{
    static const struct timeval zero_timeout;
    if (event_add(&bridge->resume_event, &zero_timeout) != 0)
        event_active(&bridge->resume_event, EV_TIMEOUT, 0);
    bridge->is_dispatch_scheduled = true;
}

void evo_bridge_defer(evo_bridge *bridge, struct evo_message *message)
{
    evo_completion_queue_append(&bridge->queue, message);
    if (bridge->is_dispatching)
        return;
    if (!bridge->is_dispatch_scheduled &&
        bridge->dispatches_since_poll < MAX_DISPATCHES_WITHOUT_POLL) {
        event_active(&bridge->wake_event, EV_TIMEOUT, 0);
        bridge->is_dispatch_scheduled = true;
    } else if (!bridge->is_dispatch_scheduled) {
        evo_bridge_dispatch_after_poll(bridge);
    }
    evo_bridge_add_keep_alive(bridge);
}

int evo_bridge_hold(evo_bridge *bridge)
{
    int status = evo_bridge_check_thread(bridge, __func__);
    if (status)
        return status;
    bridge->user_hold_count++;
    evo_bridge_update_keep_alive(bridge);
    return 0;
}

int evo_bridge_release(evo_bridge *bridge)
{
    int status = evo_bridge_check_thread(bridge, __func__);
    if (status)
        return status;
    if (!bridge->user_hold_count)
        return EVO_INVALID("bridge (id %" PRIu64
                           ") has a hold count of 0; call evo_bridge_hold() first",
                           bridge->id);
    bridge->user_hold_count--;
    evo_bridge_update_keep_alive(bridge);
    return 0;
}
