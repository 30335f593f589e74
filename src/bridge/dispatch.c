/* Delivers queued messages on the loop thread. Each dispatch has a time budget, so that the loop's
 * other events also run. */
#include "bridge/bridge.h"

enum {
    MIN_BUDGET_NS = 200000,
    /* Upper bound on the delay of a deferred worker wake-up, and on the time for which a spin
     * delays the loop's sockets. */
    TIME_SLICE_NS = 25000,
    MAX_BUDGET_NS = 10000000,
    BACKLOG_THRESHOLD = 1024,
    /* While a batch of callbacks takes less than FAST_BATCH_NS, the number of callbacks between
     * clock reads doubles, up to this limit. */
    MAX_CALLBACKS_PER_CLOCK_READ = 8,
    FAST_BATCH_NS = 2000,
    POLLS_PER_CLOCK_READ = 8
};

bool evo_bridge_must_pause(const evo_bridge *bridge)
{
    return bridge->generation != evo_generation ||
           (!evo_bridge_is_closing(bridge) && event_base_got_break(bridge->base));
}

/* Returns false if the dispatch must stop. */
static bool deliver_next_message(evo_bridge *bridge)
{
    struct evo_message *message = evo_completion_queue_pop(&bridge->queue);
    message->kind->on_receive(bridge, message);
    return !evo_bridge_is_closing(bridge) && !evo_bridge_must_pause(bridge);
}

/* Ignores the time budget, and completes as many operations as the loop's other events have started
 * since the previous dispatch. This bounds the work in flight under overload. Returns false if the
 * dispatch must stop. */
static bool reduce_backlog(evo_bridge *bridge)
{
    for (size_t remaining_count = evo_completion_queue_get_length(&bridge->queue);
         remaining_count && bridge->queue.head &&
         bridge->active_count > bridge->previous_active_count;
         remaining_count--)
        if (!deliver_next_message(bridge))
            return false;
    return true;
}

/* Delivers the collected messages. Returns false if `deadline_ns` passes or the dispatch must stop
 * before all are delivered. */
static bool deliver_until_deadline(evo_bridge *bridge, uint64_t now_ns, uint64_t deadline_ns)
{
    uint64_t slice_deadline_ns = now_ns + TIME_SLICE_NS;
    unsigned batch_size = 1;
    for (unsigned remaining_count = batch_size; bridge->queue.head; remaining_count--) {
        if (!remaining_count) {
            uint64_t batch_start_ns = now_ns;
            now_ns = evo_get_time_ns();
            if (now_ns >= deadline_ns)
                return false;
            if (now_ns >= slice_deadline_ns) {
                evo_wakeups_send(&bridge->wakeups);
                slice_deadline_ns = now_ns + TIME_SLICE_NS;
            }
            batch_size = now_ns - batch_start_ns < FAST_BATCH_NS
                             ? EVO_MIN(2 * batch_size, (unsigned)MAX_CALLBACKS_PER_CLOCK_READ)
                             : 1;
            remaining_count = batch_size;
        }
        if (!deliver_next_message(bridge))
            return false;
    }
    return true;
}

static void stop_spinning(evo_bridge *bridge, uint64_t now_ns, size_t message_count)
{
    evo_spin_record(&bridge->spin, now_ns - bridge->spin_start_ns, message_count,
                    bridge->active_count);
    bridge->spin_start_ns = 0;
}

/* Spins until a message arrives, the spin limit is reached or `deadline_ns` passes, and returns the
 * current time. A spin that `deadline_ns` interrupts continues in the next dispatch, so that
 * sockets are served in between. */
static uint64_t spin_for_messages(evo_bridge *bridge, uint64_t now_ns, uint64_t deadline_ns)
{
    if (!bridge->spin_start_ns)
        bridge->spin_start_ns = now_ns;
    uint64_t spin_limit_ns = bridge->spin_start_ns + bridge->spin.limit_ns;
    for (unsigned poll_count = 1;; poll_count++) {
        size_t message_count = evo_completion_queue_collect(&bridge->queue);
        if (message_count || now_ns >= spin_limit_ns)
            stop_spinning(bridge, now_ns, message_count);
        if (!bridge->spin_start_ns || now_ns >= deadline_ns)
            return now_ns;
        evo_cpu_relax();
        if (poll_count % POLLS_PER_CLOCK_READ == 0)
            now_ns = evo_get_time_ns();
    }
}

/* Returns true if the queue is empty and armed, or false if another dispatch is needed. */
static bool deliver_within_budget(evo_bridge *bridge, uint64_t now_ns)
{
    struct evo_completion_queue *queue = &bridge->queue;
    uint64_t budget_ns = MIN_BUDGET_NS;
    evo_completion_queue_collect(queue);
    if (bridge->spin_start_ns && queue->head)
        stop_spinning(bridge, now_ns, 1);
    if (bridge->backlog_start_ns) {
        /* Extend the budget to the time that the loop's other events took. */
        budget_ns = EVO_MAX(budget_ns, EVO_MIN(now_ns - bridge->backlog_start_ns, MAX_BUDGET_NS));
        if (evo_completion_queue_get_length(queue) > BACKLOG_THRESHOLD && !reduce_backlog(bridge))
            return false;
        now_ns = evo_get_time_ns();
    }
    uint64_t deadline_ns = now_ns + budget_ns;
    uint64_t spin_deadline_ns = now_ns + TIME_SLICE_NS;
    while (deliver_until_deadline(bridge, now_ns, deadline_ns)) {
        evo_wakeups_send(&bridge->wakeups);
        now_ns = evo_get_time_ns();
        bool has_pending_work = bridge->active_count || bridge->user_hold_count;
        if (has_pending_work && !bridge->submitted_outside_dispatch && bridge->spin.limit_ns) {
            now_ns = spin_for_messages(bridge, now_ns, spin_deadline_ns);
            if (bridge->spin_start_ns)
                return false;
        }
        if (!queue->head && !evo_completion_queue_collect(queue) &&
            evo_completion_queue_arm(queue)) {
            bridge->spin_start_ns = 0;
            bridge->sleep_start_ns = has_pending_work ? now_ns : 0;
            return true;
        }
        if (now_ns >= deadline_ns)
            break;
    }
    return false;
}

static void finish_dispatch(evo_bridge *bridge, bool is_drained)
{
    evo_wakeups_send(&bridge->wakeups);
    if (!is_drained)
        evo_bridge_dispatch_after_poll(bridge);
    bridge->backlog_start_ns = bridge->queue.head ? evo_get_time_ns() : 0;
    bridge->previous_active_count = bridge->active_count;
    evo_bridge_update_keep_alive(bridge);
}

/* `readable_wakefd` is the descriptor that libevent reported as readable, or NULL. */
static void run_dispatch(evo_bridge *bridge, const struct evo_wakefd *readable_wakefd,
                         bool is_after_poll)
{
    if (EVO_UNLIKELY(bridge->generation != evo_generation)) {
        /* In a forked child, the signals on the shared descriptor are meant for the parent. */
        evo_bridge_remove_events(bridge);
        return;
    }
    evo_bridge_bind_to_current_thread(bridge);
    bridge->may_share_backend = false;
    evo_increment_counter(&bridge->dispatch_count);
    bridge->dispatches_since_poll = is_after_poll ? 0 : bridge->dispatches_since_poll + 1;
    if (readable_wakefd && !bridge->is_edge_triggered)
        evo_wakefd_clear(readable_wakefd);
    uint64_t now_ns = evo_get_time_ns();
    if (bridge->queue.is_armed && evo_completion_queue_collect(&bridge->queue) &&
        bridge->sleep_start_ns)
        evo_spin_record_sleep(&bridge->spin, now_ns - bridge->sleep_start_ns);
    evo_completion_queue_disarm(&bridge->queue);

    evo_bridge *outer_bridge = evo_current_bridge;
    uint64_t initial_callback_count =
        atomic_load_explicit(&bridge->callback_count, memory_order_relaxed);
    evo_current_bridge = bridge;
    bridge->is_dispatching = true;
    bridge->is_dispatch_scheduled = false;
    bool is_drained = deliver_within_budget(bridge, now_ns);
    bridge->is_dispatching = false;
    evo_current_bridge = outer_bridge;

    /* A callback called fork(), and this is the child process. */
    if (EVO_UNLIKELY(bridge->generation != evo_generation))
        return;
    if (EVO_UNLIKELY(evo_bridge_is_closing(bridge))) {
        evo_bridge_tear_down(bridge);
        return;
    }
    finish_dispatch(bridge, is_drained);
    if (atomic_load_explicit(&bridge->callback_count, memory_order_relaxed) !=
        initial_callback_count)
        event_active(&bridge->loop_once_event, EV_TIMEOUT, 0);
}

void evo_bridge_on_wake(evutil_socket_t fd, short events, void *bridge_arg)
{
    evo_bridge *bridge = bridge_arg;
    const struct evo_completion_queue *queue = &bridge->queue;
    if (events & EV_READ)
        run_dispatch(bridge, fd == queue->wake.read_end ? &queue->wake : &queue->delayed_wake,
                     true);
    else
        run_dispatch(bridge, NULL, false);
}

void evo_bridge_on_resume(evutil_socket_t fd, short events, void *bridge_arg)
{
    (void)fd, (void)events;
    run_dispatch(bridge_arg, NULL, true);
}
