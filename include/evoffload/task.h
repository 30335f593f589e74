/**
 * @file task.h
 * Calls for a running work function: cancellation, waits, and chain values.
 *
 * An evo_task is valid only inside the function that received it, and only on that
 * thread.
 */
#ifndef EVOFFLOAD_TASK_H
#define EVOFFLOAD_TASK_H

#include <evoffload/os.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The execution context of one call of a work function. */
typedef struct evo_task evo_task;

/**
 * A work function. Returns 0 or more for success, or a negative status such as
 * `-errno`. The completion callback receives that value unchanged.
 */
typedef int (*evo_work_fn)(evo_task *task, void *arg);

/** A completion callback, which receives the task's status. */
typedef void (*evo_done_fn)(int status, void *arg);

/** A destructor for a value, such as free(). */
typedef void (*evo_destroy_fn)(void *value);

/** Interrupts a running task from another thread. Must return promptly. */
typedef void (*evo_interrupt_fn)(void *arg);

/** The state in which a cancellation found the task. */
enum {
    EVO_WAS_QUEUED = 1,  /**< The task had not started, and will not start. */
    EVO_WAS_RUNNING = 2, /**< The task was signalled; its return value is its status. */
    EVO_WAS_FINISHED = 3 /**< The task had already completed. */
};

/**
 * Check whether cancellation of `task` has been requested. A work function that
 * stops early should return EVO_ECANCELED.
 *
 * Threads: the task's.
 */
EVO_API bool evo_task_cancelled(const evo_task *task);

/**
 * Sleep until `timeout_ms` has elapsed or `task` is cancelled. `timeout_ms` may be
 * EVO_FOREVER.
 *
 * Threads: the task's.
 *
 * Returns: 0, EVO_ECANCELED, or EVO_EBLOCKING on a loop thread.
 */
EVO_API int evo_task_sleep(evo_task *task, int64_t timeout_ms);

/**
 * Wait until `fd` is ready for the poll() `events`, `timeout_ms` has elapsed or
 * `task` is cancelled. `timeout_ms` may be EVO_FOREVER.
 *
 * Threads: the task's.
 *
 * Returns: 0 when ready (as with poll(), a hang-up or error counts),
 * EVO_ETIMEDOUT, EVO_ECANCELED, EVO_EBLOCKING on a loop thread, or a negative
 * errno.
 */
EVO_API int evo_task_wait_fd(evo_task *task, int fd, int events, int64_t timeout_ms);

/**
 * Set the callback that interrupts `task` on cancellation, such as one that calls
 * sqlite3_interrupt(). A NULL `interrupt` removes the callback.
 *
 * `interrupt` runs at most once, on the cancelling thread. Replacing or removing
 * it waits for a call in progress, and so does the completion of the task. If
 * `arg` points into the work function's stack, remove the callback before
 * returning.
 *
 * Threads: the task's.
 *
 * Returns: 0, or EVO_ECANCELED if `task` is already cancelled; `interrupt` is then
 * not set.
 */
EVO_API int evo_task_on_cancel(evo_task *task, evo_interrupt_fn interrupt, void *arg);

/**
 * Set the label of `task` for dumps, stuck-task reports and failure reports. The
 * first 63 bytes of `label` are copied. The default is the name of the task's lane
 * or pool.
 *
 * Threads: the task's.
 */
EVO_API void evo_task_set_label(evo_task *task, const char *label);

/**
 * Get the state that the pool's `worker_start` hook stored for this thread.
 *
 * Threads: the task's.
 *
 * Returns: the state, or NULL if the pool has no such hook.
 */
EVO_API void *evo_task_worker_state(const evo_task *task);

/**
 * Reinitialize this worker's state after `task` and before the next task, for
 * example to replace a broken connection. The pool's `worker_exit` runs, and then
 * its `worker_start`.
 *
 * Threads: the task's.
 */
EVO_API void evo_task_renew_state(evo_task *task);

/**
 * Get the chain's value. The chain still owns the value.
 *
 * Threads: the task's.
 *
 * Returns: the value set by an earlier stage, or NULL.
 */
EVO_API void *evo_task_value(const evo_task *task);

/**
 * Take ownership of the chain's value. Its destructor will not run.
 *
 * Threads: the task's.
 *
 * Returns: the value set by an earlier stage, or NULL.
 */
EVO_API EVO_MUST_USE void *evo_task_take_value(evo_task *task);

/**
 * Pass `value` to the later stages of the chain. `destroy` may be NULL.
 *
 * The value that this stage received stays readable until the stage returns and is
 * then destroyed, unless it was taken or equals `value`. The chain keeps `value`,
 * even after an error, until a stage takes it, sets another or composes. A value
 * that no stage takes is destroyed before the chain's last callback. `destroy`
 * runs on a worker or on the loop, so a destructor that blocks should use
 * evo_dispose(). Outside a chain, `value` is destroyed when the work function
 * returns.
 *
 * Threads: the task's.
 */
EVO_API void evo_task_set_value(evo_task *task, void *value, evo_destroy_fn destroy);

/**
 * Get the error status that a recover stage is handling.
 *
 * Threads: the task's.
 *
 * Returns: the status, or 0 in any other task.
 */
EVO_API int evo_task_error(const evo_task *task);

#ifdef __cplusplus
}
#endif
#endif
