/* A future for work that is not a single pool stage, such as a file operation in a per-file
 * queue.
 *
 * Unlike a promise, an operation implements cancellation itself, so its status reflects what
 * actually happened. It keeps the loop alive until it ends. Unless noted, call these functions
 * on the loop thread. */
#ifndef EVO_FUTURE_OPERATION_H
#define EVO_FUTURE_OPERATION_H

#include "future/future.h"

struct evo_operation;

struct evo_operation_hooks {
    /* Called on the loop after evo_operation_notify(). */
    void (*on_notification)(struct evo_operation *operation);
    /* Returns an EVO_WAS_* constant. `closing` is true if the bridge is being freed. */
    int (*cancel)(struct evo_operation *operation, bool closing);
    /* Called when the deadline set by evo_queue_deadline() expires. */
    void (*expire)(struct evo_operation *operation);
    /* Called when the chain resumes, before its next stage. */
    void (*release)(struct evo_operation *operation);
    /* Called instead of `release`, on the thread of an abandoned task that outlived the bridge. */
    void (*discard)(struct evo_operation *operation);
    /* Optional. Called when evo_shed_if_late() or a parent sets the chain's finish deadline, which
     * may be EVO_NO_DEADLINE. Pass it to evo_item_set_finish_deadline(). Must not run user code. */
    void (*set_finish_deadline)(struct evo_operation *operation, uint64_t deadline_ns);
};

struct evo_operation {
    struct evo_message message;
    const struct evo_operation_hooks *hooks;
    const char *function_name; /* Names the wait in the dump, so it must have static storage. */
    evo_bridge *bridge;
    evo_future *future;
    struct evo_deadline *deadline;
    _Atomic uint64_t start_deadline_ns; /* 0 if there is no deadline. */
    /* Set in the first phase of a cancellation, before the `cancel` hook of any operation in it. */
    atomic_bool cancel_requested;
    /* The work has finished, and only notifications remain before evo_operation_end(). An expired
     * timeout waits for them. */
    bool is_finishing;
};

/* Initializes a zeroed `operation` and returns its future, or NULL as evo_submit() does.
 * Unobserved failures go to the error hook of `pool`. */
evo_future *evo_operation_start(struct evo_operation *operation, evo_bridge *bridge, evo_pool *pool,
                                const struct evo_operation_hooks *hooks, const char *function_name);

/* Schedules the `on_notification` hook. Callable from any thread, provided that no earlier
 * notification is pending. */
void evo_operation_notify(struct evo_operation *operation);

/* Returns true if the queue deadline has expired. Callable from any thread. */
static inline bool evo_operation_is_overdue(struct evo_operation *operation)
{
    uint64_t start_deadline_ns =
        atomic_load_explicit(&operation->start_deadline_ns, memory_order_relaxed);
    return start_deadline_ns && evo_get_time_ns() >= start_deadline_ns;
}

/* Sets the result of `operation`; the chain resumes asynchronously. No notification may be
 * pending. */
void evo_operation_end(struct evo_operation *operation, int status, struct evo_value value);
/* Like evo_operation_end(), but resumes the chain synchronously, which saves a message. Call it
 * only from a message handler. It may free `operation`. */
void evo_operation_end_and_resume(struct evo_operation *operation, int status,
                                  struct evo_value value);

/* Returns the operation that `future` is waiting for, or NULL. */
struct evo_operation *evo_future_get_operation(const evo_future *future);

/* chain.c: like evo_using(), for a `release` that may run on any thread. If an abandoned task
 * outlives the bridge, `release` runs on that task's thread. */
evo_future *evo_using_with_thread_safe_release(evo_bridge *bridge, evo_start_fn start, void *state,
                                               evo_destroy_fn release);

/* context.c: calls `start`, which must not run user code. The work that `start` submits waits for
 * capacity; stages that are added to the returned future afterwards do so only if their chain does.
 */
evo_future *evo_start_with_capacity_wait(evo_bridge *bridge, evo_start_fn start, void *arg);

/* dispose.c: runs `work` on `pool` with `value` as its value, as part of the current chain: the
 * task has the chain's context, ignores cancellation, and delays the final callback. If `work` does
 * not run, for example because `pool` is full, `destroy` is called on `value`. */
void evo_submit_cleanup(evo_bridge *bridge, evo_pool *pool, evo_work_fn work, void *value,
                        evo_destroy_fn destroy);

/* deadline.c */
void evo_operation_free_deadline(struct evo_operation *operation);
/* Allows a following evo_queue_deadline() even if loop stages end `future`. The deadline applies to
 * its newest pool stage or its operation, if it has one. Returns `future`, which may be NULL. */
evo_future *evo_future_mark_started(evo_future *future);

#endif
