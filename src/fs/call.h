/* An ordered file call. tests/spin/file_queue.pml models this protocol.
 *
 * A call has an entry in the queue (queue.h) of its file or path, or one for each of two paths. It
 * is appended to both in one critical section, so calls cannot wait for each other in a cycle.
 *
 *     BLOCKED --> READY --> RUNNING --> DONE
 *                   ^          |
 *                   +-- SUSPENDED
 *
 * The thread that removes an entry submits the calls that become READY, each to its own pool, so no
 * call depends on another call's loop to start. A running call takes the adjacent BLOCKED calls
 * that can share its system call directly to RUNNING. Any state but RUNNING can change to DONE, by
 * a cancellation, a deadline or a rejection.
 *
 * Invariant: a READY call has a task, unless it is about to be cancelled. A call's completion is
 * sent to its loop exactly once, when the call is DONE and has no task.
 *
 * A BLOCKED call has no task, except in a pool that runs one task at a time. There it is submitted
 * immediately, to fix its order among the pool's tasks; see also serial_lane.c.
 *
 *     call.c         the loop: start, cancellation and completion
 *     schedule.c     state changes, and the submissions and completions that they cause
 *     batch.c        the worker: merging and running calls
 *
 * Lock order: a pool's lock, then `call->lock`, then a bridge's lock. */
#ifndef EVO_FS_CALL_H
#define EVO_FS_CALL_H

#include "fs/file.h"
#include "fs/request.h"
#include "future/operation.h"
#include "pool/blocked.h"

enum evo_fs_state {
    EVO_FS_BLOCKED, /* An entry is not granted. */
    EVO_FS_READY,
    EVO_FS_RUNNING,
    /* `status` is an EVO_FS_WAIT_* constant, and the loop waits for that event. A call on a file
     * keeps its entry, and a call on a path does not. */
    EVO_FS_SUSPENDED,
    /* `status` is the result. A read at the position keeps its entry until the result is delivered
     * or its bytes are restored. */
    EVO_FS_DONE
};

enum evo_fs_lane_state { EVO_FS_NO_SERIAL_LANE, EVO_FS_IN_SERIAL_LANE, EVO_FS_HOLDS_LANE };

struct evo_fs_call {
    struct evo_operation operation;
    struct evo_item item;
    struct evo_message completion;
    pthread_mutex_t *lock; /* The file's, or the one that all paths share. */

    /* `lock` guards these fields. */
    struct evo_fs_entry entries[2];
    enum evo_fs_state state;
    int status;
    int start_error; /* If negative, the call fails with this status instead of running. */
    /* `item` is in a pool, or one thread is responsible for passing it to evo_fs_end_task(). */
    bool has_task;
    bool has_started;  /* Deadlines do not apply to a call that has run and was suspended. */
    bool is_closing;   /* Counted in the queue's `closing_count`. */
    bool is_notified;  /* `operation.message` is queued. */
    bool is_abandoned; /* Counted by evo_bridge_abandon(). */
    struct evo_fs_call *batch; /* The calls that this call's task runs: itself first, or NULL. */
    struct evo_fs_call *next_in_batch, *next_action;

    /* serial_lane.c */
    _Atomic(enum evo_fs_lane_state) lane_state;
    struct evo_link lane_link;

    /* Only the loop thread uses these fields. */
    struct evo_blocked_task blocked_task; /* Registered with the pool if `cancel` is set. */
    struct event *resume_event;
    size_t remaining_depth; /* The ancestor futures that the result may still pass through. */

    struct evo_value_observer observer;
    atomic_uint ref_count; /* One for the loop, and one while `observer` is pending. */

    struct evo_fs_request request; /* Last, because its paths and data follow it. */
};

/* A critical section records here what must happen after it, because pools and bridges must not be
 * called under `call->lock`. Each list is a FIFO, linked by `next_action`. */
struct evo_fs_actions {
    struct evo_fs_call_list {
        struct evo_fs_call *head, *tail;
    } submissions, completions;
};

static inline struct evo_fs_call *evo_fs_get_item_call(struct evo_item *item)
{
    return EVO_CONTAINER_OF(item, struct evo_fs_call, item);
}

static inline bool evo_fs_is_pollable_call(const struct evo_fs_call *call)
{
    return !call->request.path && evo_file_is_pollable(call->request.file);
}

static inline bool evo_fs_survives_teardown(const struct evo_fs_call *call)
{
    return call->request.order >= EVO_FS_ORDER_FLUSH;
}

/* Returns true between the two phases of a cancellation. Such a call does not start, and keeps its
 * entries, so that no later call of the same cancellation can start in its place. */
static inline bool evo_fs_is_being_cancelled(const struct evo_fs_call *call)
{
    return atomic_load_explicit(&call->operation.cancel_requested, memory_order_acquire) &&
           !(evo_fs_survives_teardown(call) && evo_bridge_is_closing(call->operation.bridge));
}

/* schedule.c. Every function requires `call->lock`. */

/* Appends the new `call`, whose `has_task` is set, to its queues. Returns 0, -ENOMEM, or -EBUSY if
 * `call` would wait in a queue that has a stuck entry. */
int evo_fs_enqueue(struct evo_fs_call *call);
/* Makes `call` DONE, unless it is RUNNING or DONE. Returns true if it did. */
bool evo_fs_abort(struct evo_fs_call *call, int status, struct evo_fs_actions *actions);
/* Applies `call->status` to a RUNNING call whose work has returned. */
void evo_fs_end_run(struct evo_fs_call *call, struct evo_fs_actions *actions);
/* Clears `has_task`. `status` is negative if the pool rejected or dropped the task. */
void evo_fs_end_task(struct evo_fs_call *call, int status, struct evo_fs_actions *actions);
void evo_fs_resume(struct evo_fs_call *call, struct evo_fs_actions *actions);
void evo_fs_remove_entries(struct evo_fs_call *call, struct evo_fs_actions *actions);
/* Makes `call` complete without help from another loop, which may have stopped, and without waiting
 * indefinitely for a peer. */
void evo_fs_begin_closing(struct evo_fs_call *call, struct evo_fs_actions *actions);
/* Makes `call` fail with `status` instead of running. A pool's lock may be held, so the abort,
 * which submits other calls, is deferred to the task or the loop of `call`. */
void evo_fs_fail_later(struct evo_fs_call *call, int status);
/* Call this when the task that runs `call` is abandoned. A pool's lock may be held. */
void evo_fs_abandon(struct evo_fs_call *call);
/* Schedules the `on_notification` hook, unless it is pending. */
void evo_fs_notify_loop(struct evo_fs_call *call);
/* Releases `call->lock`, and performs `actions`. Another thread may free `call` meanwhile. */
void evo_fs_unlock_and_dispatch(struct evo_fs_call *call, struct evo_fs_actions *actions);

/* batch.c: the work function and the sink of `call->item`. */
int evo_fs_run_task(evo_task *task, void *arg);
extern struct evo_sink evo_fs_sink;

/* path_queues.c. The second and third functions require the lock that the first returns. */
pthread_mutex_t *evo_fs_get_path_lock(void);
/* Appends `entry` to the queue of `path`. Returns 0 or -ENOMEM. If the other entry of the same call
 * is in that queue, does nothing. */
int evo_fs_append_path_entry(struct evo_fs_entry *entry, const char *path);
/* Call this after an entry of `mode` was removed from `queue`. Frees `queue` if it is empty. */
void evo_fs_release_path_queue(struct evo_fs_queue *queue, enum evo_fs_mode mode);

/* serial_lane.c. `call->lock` must not be held. */
void evo_fs_lock_lanes(void);
void evo_fs_unlock_lanes(void);
void evo_fs_hold_lane(struct evo_fs_call *call);
void evo_fs_release_lane(struct evo_fs_call *call);
/* Call these when `is_closing` is set, and when that call has completed. */
void evo_fs_begin_lane_teardown(void);
void evo_fs_end_lane_teardown(void);

#endif
