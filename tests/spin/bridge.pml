/* Model of how a loop sleeps and wakes up:
 * src/bridge/{completion_queue,keep_alive,dispatch,teardown}.c. Each inline models the C function
 * with the corresponding name; change them together.
 *
 * Verified properties: the loop delivers every message, it neither sleeps nor returns while a
 * message is pending, and no thread signals a closed descriptor. They hold for an edge-triggered
 * eventfd that is never read, and for a level-triggered descriptor. Any completion may use the
 * delayed signal.
 *
 * Messages are modelled as counts, and memory is sequentially consistent. Time is nondeterministic:
 * the budget of a dispatch and a spin may expire at any point. */

#define WORKER_COUNT 2
#define MAX_OFFLOADS 3
#define MAX_DEFERRALS 2

/* `stack_top` is modelled as two flags and a stack of `stack_length` messages. */
bool has_armed_flag, has_delayed_flag;
byte stack_length, sent_signal_count;

/* State of the wake descriptor and of its libevent event. */
bool is_readable, has_edge, is_closed, is_activated, is_edge_triggered;
/* True while the zero timeout of `resume_event` is pending. */
bool is_resume_pending;
/* State of the timerfd. It becomes readable as soon as it is set, because the loop cannot
 * distinguish a late expiry from its own late poll. */
bool is_timerfd_readable, has_timerfd_edge;

/* Only the loop thread accesses these variables. */
bool is_armed, is_dispatch_scheduled, is_keep_alive_added, is_closing;
byte collected_count, expected_signal_count, active_count;
byte offload_count, deferral_count, delivered_count;

byte pool_task_count;

inline wakefd_signal() { atomic { assert(!is_closed); is_readable = true; has_edge = true } }
inline wakefd_signal_delayed() {
    atomic { assert(!is_closed); is_timerfd_readable = true; has_timerfd_edge = true }
}
inline wakefd_clear() { is_readable = false }

inline collect_stack() {
    atomic {
        expected_signal_count =
            expected_signal_count + (is_armed && !has_armed_flag) + has_delayed_flag;
        is_armed = false;
        has_armed_flag = false;
        has_delayed_flag = false;
        collected_count = collected_count + stack_length;
        stack_length = 0
    }
}

inline completion_queue_collect() {
    if
    :: stack_length -> collect_stack()
    :: else
    fi
}

inline completion_queue_arm() {
#ifdef NO_RECHECK
    /* Injected fault: relies on the earlier check that the stack was empty. */
    atomic { is_armed = true; has_armed_flag = !stack_length }
#else
    atomic {
        is_armed = !stack_length && !has_armed_flag;
        has_armed_flag = has_armed_flag || is_armed
    }
#endif
}

inline completion_queue_wait() {
    wakefd_clear();
    is_timerfd_readable = false;
    completion_queue_arm();
#ifdef NO_WAIT_FOR_TIMERFD
    !is_armed || is_readable;
#else
    !is_armed || is_readable || is_timerfd_readable;
#endif
    collect_stack()
}

inline completion_queue_close() {
#ifndef NO_WAIT_FOR_SENDERS
    sent_signal_count == expected_signal_count;
#endif
    is_closed = true
}

inline dispatch_after_poll() { is_resume_pending = true; is_dispatch_scheduled = true }
inline update_keep_alive() { is_keep_alive_added = active_count || collected_count || stack_length }

inline submit_offload() {
    atomic {
        offload_count < MAX_OFFLOADS ->
        offload_count++;
        active_count++;
        is_keep_alive_added = true;
        pool_task_count++
    }
}

/* A message from the loop thread. Only `collected_count` keeps the loop running for it. */
inline completion_queue_append() {
    deferral_count++;
    completion_queue_collect();
    collected_count++;
    self_post_count++
}

inline defer_outside_dispatch() {
    completion_queue_append();
    if
    :: !is_dispatch_scheduled -> is_activated = true; is_dispatch_scheduled = true
    :: !is_dispatch_scheduled -> dispatch_after_poll()
    :: else
    fi;
    is_keep_alive_added = true
}

inline deliver_next_message() {
    atomic {
        if
        :: self_post_count -> self_post_count--
        :: collected_count > self_post_count -> active_count--
        fi;
        collected_count--;
        delivered_count++
    }
}

inline run_callback() {
    if
    :: submit_offload()
    :: deferral_count < MAX_DEFERRALS -> completion_queue_append()
    :: is_closing = true
    :: skip
    fi
}

inline deliver_within_budget() {
    is_drained = false;
    completion_queue_collect();
    do
    :: collected_count ->
        deliver_next_message();
        run_callback();
        if :: break :: !is_closing fi
    :: !collected_count ->
        completion_queue_collect();
        if
        :: !collected_count && active_count -> break /* The spin deadline ends the dispatch. */
        :: !collected_count -> completion_queue_arm(); is_drained = is_armed
        :: else
        fi;
        if :: break :: !is_drained fi
    od
}

inline run_dispatch() {
    if
    :: is_woken_by_descriptor && !is_edge_triggered -> wakefd_clear()
    :: is_woken_by_timerfd && !is_edge_triggered ->
        is_timerfd_readable = false;
        is_woken_by_timerfd = false
    :: else -> is_woken_by_timerfd = false
    fi;
    if
    :: is_armed -> collect_stack()
    :: else
    fi;
    is_dispatch_scheduled = false;
    deliver_within_budget();
    if
    :: !is_closing && !is_drained -> dispatch_after_poll()
    :: else
    fi;
    update_keep_alive()
}

inline tear_down() {
    collect_stack();
    do
    :: collected_count -> deliver_next_message()
    :: !collected_count ->
        completion_queue_collect();
        if
        :: collected_count
        :: !collected_count && active_count -> completion_queue_wait()
        :: else -> break
        fi
    od;
    completion_queue_close()
}

#define is_descriptor_ready (is_readable && (has_edge || !is_edge_triggered))
#define is_timerfd_ready (is_timerfd_readable && (has_timerfd_edge || !is_edge_triggered))

active proctype loop() {
    bool is_woken_by_descriptor, is_woken_by_timerfd, is_drained, has_other_events;
    byte self_post_count;
    if :: is_edge_triggered = true :: skip fi;
    is_activated = true;
    is_dispatch_scheduled = true;
    submit_offload();
    do
    :: is_closing -> break
    :: !is_closing && !is_keep_alive_added && !is_activated ->
        assert(delivered_count == offload_count + deferral_count);
        break
    :: !is_closing && (is_keep_alive_added || is_activated) ->
        /* The program's other events may occur, but progress must not depend on them. */
        if :: has_other_events = true :: has_other_events = false fi;
        if
        :: atomic {
                is_descriptor_ready ->
                is_woken_by_descriptor = true;
                has_edge = false;
                is_activated = false
            };
            run_dispatch()
        :: atomic {
                is_timerfd_ready ->
                is_woken_by_descriptor = false;
                is_woken_by_timerfd = true;
                has_timerfd_edge = false
            };
            run_dispatch()
        :: atomic { is_activated -> is_woken_by_descriptor = false; is_activated = false };
            run_dispatch()
        :: atomic {
                is_resume_pending ->
                is_woken_by_descriptor = false;
                is_resume_pending = false
            };
            run_dispatch()
        :: has_other_events ->
            if
            :: submit_offload();
                if
                :: !is_dispatch_scheduled && stack_length -> dispatch_after_poll()
                :: else
                fi
            :: deferral_count < MAX_DEFERRALS -> defer_outside_dispatch()
            :: is_closing = true
            fi
        fi
    od;
    tear_down();
    assert(delivered_count == offload_count + deferral_count)
}

/* Models push_message(). */
active [WORKER_COUNT] proctype worker() {
    bool must_signal, must_set_timerfd;
end:
    do
    :: atomic {
            pool_task_count ->
            if
            :: must_signal = has_armed_flag; has_armed_flag = false
            :: must_set_timerfd = has_armed_flag && !has_delayed_flag;
                has_delayed_flag = has_delayed_flag || has_armed_flag
            fi;
            pool_task_count--;
            stack_length++
        };
        if
        :: must_signal -> wakefd_signal(); atomic { sent_signal_count++; must_signal = false }
        :: must_set_timerfd ->
            wakefd_signal_delayed();
            atomic { sent_signal_count++; must_set_timerfd = false }
        :: else
        fi
    od
}
