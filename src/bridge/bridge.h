/* The state of a bridge, and its interface to the higher layers. Unless a comment says otherwise,
 * only the loop thread may access a field or call a function.
 *
 * A dispatch is one run of the bridge's libevent callback, which delivers queued messages. */
#ifndef EVO_BRIDGE_BRIDGE_H
#define EVO_BRIDGE_BRIDGE_H

#include "bridge/completion_queue.h"
#include "os/spin.h"
#include "pool/loop_thread.h"
#include "pool/pool.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <evoffload/bridge.h>
#include <pthread.h>

/* Registers an object that evo_bridge_free() must cancel. */
struct evo_teardown_hook {
    struct evo_link link;
    /* Stops the object's timers and starts its cancellation. The hook must stay in `teardown_hooks`
     * until one of the object's messages is delivered. */
    void (*cancel)(struct evo_teardown_hook *teardown_hook);
    /* Frees an object that did not complete, without calling the user's callback. If a task was
     * abandoned, this runs on that task's thread after the task has returned. */
    void (*discard)(struct evo_teardown_hook *teardown_hook);
    /* Optional. Cancels the object's pending work while the bridge stays usable; see
     * loop_deadline.h. If `exempt_epoch` is not 0, only work from earlier drain epochs. */
    void (*interrupt)(struct evo_teardown_hook *teardown_hook, unsigned exempt_epoch);
    /* Optional. Called by the fork handler of a child in which the bridge remains usable. */
    void (*adopt)(struct evo_teardown_hook *teardown_hook);
    /* Optional. Called on the loop after tasks of the bridge have been abandoned. */
    void (*on_abandon)(struct evo_teardown_hook *teardown_hook);
};

/* The timer heap of a bridge; see timer.c. */
struct evo_timers {
    struct evo_timer **heap;
    size_t count, capacity;
    /* Number of started timers that keep the loop running, through `keep_alive_event`. */
    size_t keep_alive_count;
    uint64_t next_sequence_number;
    uint64_t manual_time_ns; /* The time of the manual clock, or 0 if the bridge uses real time. */
    uint64_t event_deadline_ns; /* Expiry time of `timer_event`, or EVO_NO_DEADLINE. */
    struct event timer_event, keep_alive_event;
};

struct evo_bridge {
    /* Any thread may read the fields in this group. */
    struct evo_sink sink; /* Receives the tasks of evo_offload(). */
    struct evo_thread_owner owner;
    /* ID of the thread that dispatches the loop, or EVO_NO_THREAD before the first dispatch or
     * evo_bridge_attach(). */
    _Atomic uint64_t dispatcher_id;
    atomic_bool is_closing;
    unsigned generation;
    struct event_base *base;
    uint64_t id;

    struct evo_completion_queue queue;

    /* Number of pending operations, such as tasks, that keep the loop running. */
    size_t active_count;
    size_t user_hold_count;
    atomic_bool is_keep_alive_added; /* True while `keep_alive_event` is added. */
    bool is_dispatching, is_dispatch_scheduled, is_edge_triggered;
    /* True if the latest task was submitted outside a dispatch. The loop then has other events to
     * serve, so it does not spin. */
    bool submitted_outside_dispatch;
    /* True if the bridge was inherited across fork() and has not dispatched since, so its
     * event_base may share the parent's epoll set. */
    bool may_share_backend;
    /* Number of calls in progress that may run user hooks. While it is nonzero, evo_bridge_free()
     * defers the teardown to the next dispatch. */
    unsigned reentrancy_depth;
    unsigned dispatches_since_poll;
    struct evo_spin spin;
    uint64_t spin_start_ns, sleep_start_ns; /* 0 if not spinning, or not sleeping. */
    /* End time of the previous dispatch if it left messages undelivered, otherwise 0. */
    uint64_t backlog_start_ns;
    /* `active_count` at the end of the previous dispatch. */
    size_t previous_active_count;
    struct evo_wakeups wakeups;
    /* Any thread may read the next four fields. */
    _Atomic uint64_t callback_count, dispatch_count;
    _Atomic uintptr_t running_callback;
    atomic_uint oldest_epoch; /* See drain.h. */
    struct evo_link teardown_hooks;
    /* Objects that have an `adopt` hook and have done nothing but start one timer and defer one
     * message, which is undelivered. They do not count as use of the bridge at fork(). */
    size_t adoptable_count;
    /* The futures of this bridge, or NULL before the first. Only src/future dereferences it. */
    struct evo_chains *chains;
    /* A tsearch() tree of `struct evo_capacity_queue`, keyed by pool. */
    void *capacity_queues;

    /* These events are marked EVLIST_INTERNAL, so they never keep the loop running. */
    struct event wake_event, delayed_wake_event, resume_event, wake_workers_event;
    /* Keeps the loop running while it is added. It has no descriptor, so adding it makes no system
     * call. */
    struct event keep_alive_event;
    /* EVLOOP_ONCE ignores internal events, so a dispatch that ran callbacks activates this ordinary
     * event to make event_base_loop() return. */
    struct event loop_once_event;

    struct evo_timers timers;

    struct evo_registry_entry registry_entry;
    pthread_mutex_t lock; /* Guards the fields below. */
    /* The part of `active_count` that is abandoned tasks. Each has a reference to
     * `registry_entry`. */
    atomic_size_t abandoned_count;
    bool is_torn_down, is_abandon_message_queued;
    struct evo_message abandon_message;
    evo_histogram completion_delay;
};

/* The bridge that the current thread is dispatching or tearing down, or NULL. */
extern _Thread_local evo_bridge *evo_current_bridge;

/* Like evo_bridge_new(), but the bridge has no owner thread until its first dispatch. */
evo_bridge *evo_bridge_new_unowned(struct event_base *base);

/* Returns 0, or logs and returns -EINVAL if `bridge` is NULL, or EVO_EFORKED if it was inherited
 * across fork(). */
int evo_bridge_check_usable(const evo_bridge *bridge, const char *function_name);
int evo_bridge_log_call_error(const evo_bridge *bridge, const char *function_name) EVO_COLD;

/* Returns 0 if the current thread owns `bridge`; otherwise logs and returns an error. */
static inline int evo_bridge_check_thread(const evo_bridge *bridge, const char *function_name)
{
    if (EVO_UNLIKELY(!bridge || !evo_thread_owner_is_current(&bridge->owner))) {
        int status = evo_bridge_log_call_error(bridge, function_name);
        return EVO_MIN(status, -1);
    }
    return 0;
}

static inline bool evo_bridge_is_closing(const evo_bridge *bridge)
{
    return atomic_load_explicit(&bridge->is_closing, memory_order_relaxed);
}

/* Like evo_bridge_check_thread(), but also returns EVO_ESHUTDOWN if `bridge` is being freed. */
static inline int evo_bridge_check_open(const evo_bridge *bridge, const char *function_name)
{
    int status = evo_bridge_check_thread(bridge, function_name);
    return !status && EVO_UNLIKELY(evo_bridge_is_closing(bridge)) ? EVO_ESHUTDOWN : status;
}

static inline bool evo_bridge_is_dispatcher(const evo_bridge *bridge)
{
    return atomic_load_explicit(&bridge->dispatcher_id, memory_order_relaxed) ==
           evo_cached_thread_id;
}

/* Makes the current thread the owner and the dispatcher of `bridge`. */
void evo_bridge_bind_to_current_thread(evo_bridge *bridge);

/* Queues `message` from the loop thread, and keeps the loop running until it is delivered. */
void evo_bridge_defer(evo_bridge *bridge, struct evo_message *message);

/* Queues `message` from any thread. The loop thread never writes to its own wake descriptor,
 * because a seccomp filter may forbid write() on that thread. */
static inline void evo_bridge_send(evo_bridge *bridge, struct evo_message *message)
{
    if (evo_bridge_is_dispatcher(bridge))
        evo_bridge_defer(bridge, message);
    else
        evo_completion_queue_send(&bridge->queue, message, 0);
}

static inline void evo_bridge_add_keep_alive(evo_bridge *bridge)
{
    if (atomic_load_explicit(&bridge->is_keep_alive_added, memory_order_relaxed))
        return;
    /* event_add() cannot fail for an event with no descriptor and no timeout. */
    event_add(&bridge->keep_alive_event, NULL);
    atomic_store_explicit(&bridge->is_keep_alive_added, true, memory_order_relaxed);
}

/* Adds or deletes `keep_alive_event`, according to whether any work is pending. */
void evo_bridge_update_keep_alive(evo_bridge *bridge);
/* Schedules a dispatch that runs after libevent has polled for I/O. */
void evo_bridge_dispatch_after_poll(evo_bridge *bridge);

static inline void evo_bridge_add_active(evo_bridge *bridge)
{
    bridge->active_count++;
    /* If messages are already queued, schedule a dispatch instead of relying on the sender's
     * signal, which may be delayed or whose thread may be preempted. */
    if (!bridge->is_dispatching && !bridge->is_dispatch_scheduled &&
        evo_completion_queue_has_messages(&bridge->queue))
        evo_bridge_dispatch_after_poll(bridge);
    evo_bridge_add_keep_alive(bridge);
}

static inline void evo_bridge_remove_active(evo_bridge *bridge)
{
    bridge->active_count--;
    if (!bridge->is_dispatching)
        evo_bridge_update_keep_alive(bridge);
}

/* `counter` has a single writer, so it needs no atomic read-modify-write. */
static inline void evo_increment_counter(_Atomic uint64_t *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* Call this before each user callback and evo_bridge_end_callback() after it, so that the watchdog
 * can detect a slow callback. */
static inline void evo_bridge_begin_callback(evo_bridge *bridge, uintptr_t callback)
{
    evo_increment_counter(&bridge->callback_count);
    atomic_store_explicit(&bridge->running_callback, callback, memory_order_relaxed);
}

static inline void evo_bridge_end_callback(evo_bridge *bridge)
{
    atomic_store_explicit(&bridge->running_callback, 0, memory_order_relaxed);
}

static inline void evo_bridge_run_callback(evo_bridge *bridge, evo_done_fn done, int status,
                                           void *arg)
{
    evo_bridge_begin_callback(bridge, (uintptr_t)done);
    if (done)
        done(status, arg);
    evo_bridge_end_callback(bridge);
}

/* offload.c: the life cycle of a task. A successful evo_bridge_submit() increments `active_count`.
 * The item's sink calls evo_bridge_send_completion(), on any thread. The message's `on_receive`
 * calls evo_bridge_receive_completion(), which decrements `active_count`. */
int evo_bridge_submit(evo_bridge *bridge, struct evo_item *item);
void evo_bridge_send_completion(evo_bridge *bridge, const struct evo_item *item,
                                struct evo_message *message);
/* Updates the completion statistics, but not `active_count`. */
void evo_bridge_record_completion(evo_bridge *bridge, const struct evo_item *item);

static inline void evo_bridge_receive_completion(evo_bridge *bridge, const struct evo_item *item)
{
    bridge->active_count--;
    evo_bridge_record_completion(bridge, item);
}

extern const struct evo_sink evo_offload_sink;

/* dispatch.c: the libevent callbacks of the wake events and of `resume_event`. */
void evo_bridge_on_wake(evutil_socket_t fd, short events, void *bridge_arg);
void evo_bridge_on_resume(evutil_socket_t fd, short events, void *bridge_arg);
/* Returns true if the last callback called event_base_loopbreak() or fork(), so that no further
 * callback may run in this dispatch. */
bool evo_bridge_must_pause(const evo_bridge *bridge);

/* teardown.c. Any thread may call the first two functions: evo_bridge_abandon() from a sink's
 * `abandon`, and evo_bridge_send_abandoned_completion() when that task returns. */
void evo_bridge_abandon(evo_bridge *bridge);
void evo_bridge_send_abandoned_completion(evo_bridge *bridge, struct evo_message *message);
void evo_bridge_tear_down(evo_bridge *bridge);
void evo_bridge_remove_events(evo_bridge *bridge);

#endif
