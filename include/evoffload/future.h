/**
 * @file future.h
 * Chains of stages that run on pools and on the loop. No call blocks to get a result.
 *
 * Work starts immediately. Each call that adds to a chain returns the future to pass to
 * the next call; the pointer that was passed in still refers to the same chain. An
 * error, including a rejection, skips the following stages up to a recovery stage.
 *
 * Every chain must be sealed, by evo_finally(), a combinator or evo_compose(), and
 * accepts no more stages after that. A chain resolves when its status and value are
 * known, and any future that waits for it then resumes. A chain ends, and runs its final
 * callback, once none of its work is running. It ends later than it resolves only if
 * work that a timeout or a combinator cancelled has not returned yet.
 *
 * Delays, timeouts and retry backoffs with equal deadlines expire in the order in which
 * they started.
 *
 * Only a call that starts a chain returns NULL, with errno set, and then nothing has
 * started. Every call propagates a NULL future, and evo_finally() returns the error, so
 * a linear chain needs one check, at its end. If a later call fails (out of memory,
 * invalid argument), the chain is cancelled and resolves with that error.
 *
 * Unless stated otherwise, call each function on the bridge's thread.
 */
#ifndef EVOFFLOAD_FUTURE_H
#define EVOFFLOAD_FUTURE_H

#include <evoffload/bridge.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A chain of stages, and its eventual status and value. */
typedef struct evo_future evo_future;

/** Called on the loop to start a chain. Returns its future, or NULL. */
typedef evo_future *(*evo_start_fn)(evo_bridge *bridge, void *arg);

/**
 * Start a chain that runs `work` on `pool`. This call succeeds even if `pool` is full or
 * shut down: the chain continues with the error EVO_EFULL or EVO_ESHUTDOWN.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_submit(evo_bridge *bridge, evo_pool *pool, evo_work_fn work,
                                            void *arg);

/** The settings of a chain, for evo_begin(). A field that is zero is inherited. */
typedef struct evo_chain_config {
    /**
     * Names the chain's tasks in failure reports and lists of running tasks, unless they
     * call evo_task_set_label(). It is copied, and truncated to EVO_NAME_SIZE - 1 bytes.
     */
    const char *label;
    /** Your pointer, such as a request. It must stay valid until `destroy_context` runs. */
    void *context;
    /**
     * Called on `context` after every chain that has it has ended. It runs on the loop,
     * unless an abandoned task, a cancelled DNS lookup or shared load, or the batch of a
     * cancelled item returns later, on its own thread.
     */
    evo_destroy_fn destroy_context;
    /** Work waits for a full pool or lane instead of failing with EVO_EFULL. */
    bool wait_for_capacity;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_chain_config;

/**
 * Start an empty chain with a label, a context pointer, or waiting for capacity. The first
 * pool stage starts as soon as it is added: `evo_then_pool(evo_begin(bridge, &config), pool,
 * work, arg)`. Use a loop stage and evo_compose() to begin with another call. Such first stages
 * of one bridge run in the order in which they were added, so ordered calls like evo_with_key()
 * keep that order. `config` may be NULL. If the call fails, the caller still owns
 * `config->context`.
 *
 * Every chain that is started inside one of this chain's loop stages, attempts, start
 * functions or evo_using() release functions inherits `config`, even if it is not composed. A
 * chain that is started by a final callback inherits nothing.
 *
 * With `wait_for_capacity`, work that finds its pool or lane full waits in FIFO order, without
 * a thread or a queue slot, and the rejection policy does not apply. Cancellation, timeouts,
 * evo_queue_deadline() and evo_shed_if_late() end the wait, and a drain finishes the work. The
 * pool does not limit the number of waiters. Each future has at most one, so the bound is the
 * number of futures that you keep pending: limit that, for example with evo_for_each().
 *
 * Threads: the bridge's.
 *
 * Returns: a future with status 0 and no value, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_begin(evo_bridge *bridge, const evo_chain_config *config);

/**
 * Get the `label` of the chain that the calling thread is working for. That is the chain whose
 * stage, destructor, or cancellation, progress or final callback is running, or for whose task the
 * pool is calling `before_task`, `after_task`, `on_full` or `on_error`. The log callback runs on
 * the thread that logs, so it can call this too.
 *
 * Threads: any.
 *
 * Returns: the label, valid until the calling callback returns; or NULL if there is none.
 */
EVO_API const char *evo_get_chain_label(void);

/**
 * Get the `context` of the chain that the calling thread is working for. See
 * evo_get_chain_label().
 *
 * Threads: any.
 *
 * Returns: the pointer, or NULL if there is none.
 */
EVO_API void *evo_get_chain_context(void);

/**
 * Start a chain whose initial result is `status` and `value`. The chain owns `value`; if
 * the call fails, it calls `destroy` on `value` before it returns.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_ready(evo_bridge *bridge, int status, void *value,
                                           evo_destroy_fn destroy);

/**
 * Return an error from a function of your own that returns a future: `return
 * evo_no_future(-ENOMEM);`. This sets errno from `status`, and records `status` for
 * evo_finally() to return.
 *
 * Threads: any.
 *
 * Returns: NULL.
 */
EVO_API evo_future *evo_no_future(int status);

/**
 * Start a chain that succeeds when `pool`, which may be a lane, has free capacity. See
 * evo_when_room(). A chain that began before a drain of `pool` continues to wait during it.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_room(evo_bridge *bridge, evo_pool *pool);

/**
 * Reinitialize the per-thread state of every worker of `pool`, for example after a
 * configuration reload. Each worker runs the pool's `worker_start` for the new state, and
 * then `worker_exit` for the old one: an idle worker immediately, a busy one after its
 * current task. If `worker_start` fails, that worker keeps its old state; otherwise no task
 * submitted after this call uses the old state. Cancelling the chain does not stop the
 * reinitialization.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL. The future resolves once every worker has tried, with
 * 0 or the first error from `worker_start`. If the pool drains or stops, it resolves
 * immediately with EVO_ESHUTDOWN.
 */
EVO_API EVO_MUST_USE evo_future *evo_pool_renew_state(evo_bridge *bridge, evo_pool *pool);

/**
 * Call `start` synchronously to create a chain, and call `release` on `state` when that
 * chain ends. `release` runs on the loop, whatever the chain's status. Stages added to
 * the returned future must not use `state`. If the call fails, it releases `state`
 * before it returns. If an abandoned task outlives the bridge, `state` is never
 * released.
 *
 * Threads: the bridge's.
 *
 * Returns: a future with the status and value of that chain, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_using(evo_bridge *bridge, evo_start_fn start, void *state,
                                           evo_destroy_fn release);

/**
 * Add a stage that runs `work` on `pool` if the chain has succeeded so far. Consecutive
 * pool stages run without a round trip through the loop.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_then_pool(evo_future *future, evo_pool *pool, evo_work_fn work, void *arg);

/**
 * Add a stage that runs `work` on the loop if the chain has succeeded so far.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_then_loop(evo_future *future, evo_work_fn work, void *arg);

/**
 * Add a stage that runs `work` on `pool` if the chain has failed. evo_task_error()
 * returns the error, and the return value of `work` becomes the chain's status.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_recover_pool(evo_future *future, evo_pool *pool, evo_work_fn work,
                                     void *arg);

/**
 * Add a stage that runs `work` on the loop if the chain has failed. See
 * evo_recover_pool().
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_recover_loop(evo_future *future, evo_work_fn work, void *arg);

/**
 * Seal a chain and set its final callback. `done` runs on the loop, exactly once, when
 * the chain ends: no stage is running, and the chain's value has been destroyed. `done`
 * receives the status of the last stage, or EVO_ECANCELED if cancellation prevented a
 * stage from running. If `done` is NULL, a failure is reported to the `on_error` hook of
 * the chain's last pool, or to the log.
 *
 * A chain that is never sealed still runs, but its memory and its scope are not freed
 * until the bridge is freed. evo_scope_close() and evo_bridge_free() log such a chain.
 *
 * Threads: the bridge's.
 *
 * Returns: 0. If `future` is NULL, the error with which the chain failed to start: no
 * callback runs, and the caller still owns `arg`.
 */
EVO_API int evo_finally(evo_future *future, evo_done_fn done, void *arg);

/**
 * Continue a chain with another future: `return evo_compose(task, next);` in a loop
 * stage. The chain resumes when `next` resolves, with the status and value of `next`. If
 * the stage returns an error instead, `next` is cancelled. A chain that repeatedly
 * composes in its last stage runs in constant memory.
 *
 * Threads: the bridge's, inside a loop stage, at most once per stage.
 *
 * Returns: 0, the error with which `next` failed to start, or EVO_ETHREAD outside a loop
 * stage.
 */
EVO_API EVO_MUST_USE int evo_compose(evo_task *task, evo_future *next);

/**
 * A loop stage that receives the `status` and `value` of an awaited future. It owns `value`, which
 * may be NULL; `destroy` is its destructor, or NULL. The return value becomes the chain's status.
 */
typedef int (*evo_resume_fn)(evo_task *task, int status, void *value, evo_destroy_fn destroy,
                             void *arg);

/**
 * Wait for `next` as evo_compose() does, then run `resume` as the chain's next loop stage. This is
 * the primitive for coroutines and state machines: `return evo_await(task, next, resume, arg);`.
 *
 * `resume` runs whether `next` succeeded, failed or was cancelled, unless the calling chain itself
 * has been cancelled. It has the context, scope and deadlines of the calling stage, and may await
 * again; a chain that does so repeatedly runs in constant memory. If `resume` is NULL or memory
 * allocation fails, the chain is cancelled and resolves with that error.
 *
 * Threads: the bridge's, inside a loop stage, at most once per stage.
 *
 * Returns: as evo_compose(). After an error, `resume` does not run.
 */
EVO_API EVO_MUST_USE int evo_await(evo_task *task, evo_future *next, evo_resume_fn resume,
                                   void *arg);

/**
 * Get the bridge of the chain that `task` belongs to.
 *
 * Threads: the task's.
 *
 * Returns: the bridge, or NULL if `task` is not a stage of a chain.
 */
EVO_API evo_bridge *evo_task_bridge(const evo_task *task);

/**
 * Add a delay of `delay_ms` milliseconds, which applies if the chain has succeeded so
 * far. Only cancellation ends the delay early.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_delay(evo_future *future, int64_t delay_ms);

/**
 * Set a timeout on the stages added so far. The deadline is `timeout_ms` after this
 * call; EVO_FOREVER sets none. At the deadline those stages are cancelled, and later
 * stages continue immediately with EVO_ETIMEDOUT and no value. A deadline in the past
 * expires in the next loop iteration.
 *
 * A late loop does not turn finished work into a timeout. After the deadline, the loop
 * first processes the results that have arrived, through any nesting and through the
 * loop stages that follow them. The timeout applies once the chain would have to wait:
 * for a task, a timer, another attempt or a promise that has not been completed. Futures
 * that are composed after the deadline postpone the timeout by a few dozen steps at most.
 *
 * A stage that is running at the deadline may still be using its `arg`, and its side
 * effects, such as a write, may still occur. The chain does not end until that stage has
 * returned.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_timeout(evo_future *future, int64_t timeout_ms);

/**
 * Remove the deadline of `future`, which evo_timeout() returned for a `timeout_ms` other
 * than EVO_FOREVER; for example, once a response has begun. Other timeouts of the chain
 * remain. The call has no effect if the timeout has already applied. `future` must still
 * be valid, as for evo_cancel().
 *
 * Threads: the bridge's.
 *
 * Returns: 0, -EINVAL or EVO_ETHREAD.
 */
EVO_API int evo_clear_timeout(evo_future *future);

/**
 * Limit how long the most recently added pool stage, file operation or DNS lookup may
 * stay queued. If that work has not started `timeout_ms` after this call, it is removed
 * from the queue, which frees its slot, and fails with EVO_ETIMEDOUT. Work that has
 * started is not affected.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_queue_deadline(evo_future *future, int64_t timeout_ms);

/**
 * Enable load shedding for the stages added so far, and for every future that they wait
 * for, including those that they compose later. A pool task is rejected with
 * EVO_EFULL as soon as its pool predicts that it cannot finish within `timeout_ms` of
 * this call, so an overloaded pool runs only work that can meet its deadline. Use this
 * together with evo_timeout().
 *
 * The prediction uses the queue and run times of the pool's recent tasks. From the first
 * task that the pool sheds until its queue is empty, a new chain may be queued for only
 * a sixth of `timeout_ms`, and a later stage for half of the remaining time. Work that
 * has started is not affected. EVO_FOREVER removes an earlier limit, even from a sealed
 * chain, and exempts the stages from the limit of a chain that composes them afterwards.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_shed_if_late(evo_future *future, int64_t timeout_ms);

/** The retry policy of evo_retry(). */
typedef struct evo_retry_config {
    /** The maximum number of attempts, including the first. Default 3. */
    int attempts;
    /** The delay after the first failure; it doubles after each further one. Default 100. */
    int64_t backoff_ms;
    /** The maximum delay. Default: 30000, or `backoff_ms` if that is greater. */
    int64_t max_backoff_ms;
    /** Disables jitter. Default: each delay is random, from 50% to 100% of the backoff. */
    bool no_jitter;
    /** Returns true to retry `status`. Default: all errors but EVO_ECANCELED and EVO_ESHUTDOWN. */
    bool (*should_retry)(int status, void *arg);
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_retry_config;

/**
 * Start a chain that calls `attempt` on the loop, and again after each failure. The
 * backoff delay starts when an attempt resolves. If an attempt has its own timeout, its
 * cancelled work may therefore overlap the next attempt: give each attempt separate
 * state with evo_using().
 *
 * Threads: the bridge's.
 *
 * Returns: a future with the status and value of the last attempt, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_retry(evo_bridge *bridge, evo_start_fn attempt, void *arg,
                                           const evo_retry_config *config);

/** Receives the latest value passed to evo_task_progress(). */
typedef void (*evo_progress_fn)(uint64_t progress, void *arg);

/**
 * Call `on_progress` on the loop with the progress that the chain's pool stages report. That
 * includes the futures that the chain waits for, unless they have their own `on_progress`.
 * Reports that arrive faster than the loop handles them are coalesced into the latest
 * one. A stage's last report is delivered before any later loop stage runs, and none is
 * delivered after cancellation.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_on_progress(evo_future *future, evo_progress_fn on_progress, void *arg);

/**
 * Report progress from a pool stage.
 *
 * Threads: the task's.
 *
 * Returns: 0, -ENOMEM, or -EINVAL outside a chain's pool stage.
 */
EVO_API int evo_task_progress(evo_task *task, uint64_t progress);

/**
 * Cancel a chain without blocking. A queued stage frees its slot, a running stage is
 * signalled, and no later stage runs, including recovery stages. The final callback
 * still runs. This call does not seal the chain.
 *
 * `future` is valid until the chain ends or is passed to evo_compose(), a combinator or
 * evo_retry(), or for as long as you own a reference from evo_future_ref().
 *
 * Threads: the bridge's.
 *
 * Returns: EVO_WAS_RUNNING if any of the chain's work is running; otherwise
 * EVO_WAS_QUEUED if any was waiting for a thread, a timer or a promise; otherwise
 * EVO_WAS_FINISHED. EVO_ETHREAD on the wrong thread.
 */
EVO_API int evo_cancel(evo_future *future);

/**
 * Add a reference that keeps `future` valid for evo_cancel(), even after its chain has
 * ended and its bridge has been freed.
 *
 * Threads: the bridge's.
 *
 * Returns: `future`; release it with evo_future_unref().
 */
EVO_API evo_future *evo_future_ref(evo_future *future);

/**
 * Release a reference from evo_future_ref(). A NULL `future` is ignored.
 *
 * Threads: the bridge's.
 */
EVO_API void evo_future_unref(evo_future *future);

/** The producer's side of a future. */
typedef struct evo_promise evo_promise;

/**
 * Create a promise, and start a chain that waits for it. The pending promise keeps the
 * loop alive.
 *
 * The producer must pass `*promise` to evo_promise_complete() or evo_promise_free()
 * exactly once, even after the chain is cancelled or the bridge is freed. A cancelled
 * chain does not wait for that call. Cancellation calls `on_cancel`, if not NULL, unless
 * the promise was completed first.
 *
 * Threads: the bridge's.
 *
 * Returns: a future; or NULL, with `*promise` set to NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_promise_new(evo_bridge *bridge, evo_promise **promise,
                                                 evo_interrupt_fn on_cancel, void *arg);

/**
 * Complete `promise` with `status` and `value`, and release it. The chain resumes
 * asynchronously on its loop.
 *
 * Threads: any.
 *
 * Returns: 0, or EVO_ECANCELED if the chain has been cancelled; `value` has then been
 * destroyed.
 */
EVO_API int evo_promise_complete(evo_promise *promise, int status, void *value,
                                 evo_destroy_fn destroy);

/**
 * Release `promise` without a result. Its chain fails with EVO_EDROPPED. A NULL
 * `promise` is ignored.
 *
 * Threads: any.
 */
EVO_API void evo_promise_free(evo_promise *promise);

/** The value of evo_all() and evo_all_settled(): each future's status and value, in order. */
typedef struct evo_results evo_results;

/**
 * Wait for every future in `futures` to succeed. The first failure cancels the other
 * futures and becomes the status; the final callback waits for them to end. On success
 * the value is an evo_results, which is empty if `count` is 0. On failure there is no
 * value.
 *
 * Every combinator seals the futures, and does not retain the `futures` array. A NULL
 * element counts as a failed future. If all the futures belong to one scope, so does the
 * returned future.
 *
 * Threads: the bridge's.
 *
 * Returns: a future; NULL only if none of `futures` had started, or on the wrong thread.
 */
EVO_API EVO_MUST_USE evo_future *evo_all(evo_bridge *bridge, evo_future *const *futures,
                                         size_t count);

/**
 * Wait for every future in `futures` to succeed or fail, then succeed with an
 * evo_results.
 *
 * Threads: the bridge's.
 *
 * Returns: as evo_all().
 */
EVO_API EVO_MUST_USE evo_future *evo_all_settled(evo_bridge *bridge, evo_future *const *futures,
                                                 size_t count);

/**
 * Resolve with the first of `futures` to succeed, cancel the others and destroy their
 * values. If all fail, the status is that of the last failure. If `count` is 0, the
 * status is EVO_EEMPTY.
 *
 * Threads: the bridge's.
 *
 * Returns: as evo_all().
 */
EVO_API EVO_MUST_USE evo_future *evo_any(evo_bridge *bridge, evo_future *const *futures,
                                         size_t count);

/**
 * Resolve with the first of `futures` to succeed or fail, cancel the others and destroy
 * their values. If `count` is 0, the status is EVO_EEMPTY.
 *
 * Threads: the bridge's.
 *
 * Returns: as evo_all().
 */
EVO_API EVO_MUST_USE evo_future *evo_race(evo_bridge *bridge, evo_future *const *futures,
                                          size_t count);

/**
 * Get the number of entries in `results`.
 *
 * Threads: the one that owns `results`.
 */
EVO_API size_t evo_results_count(const evo_results *results);

/**
 * Get the status of the future at `index`.
 *
 * Threads: the one that owns `results`.
 *
 * Returns: the status, or -EINVAL if `index` is out of range.
 */
EVO_API int evo_results_status(const evo_results *results, size_t index);

/**
 * Get the value of the future at `index`. `results` still owns the value.
 *
 * Threads: the one that owns `results`.
 *
 * Returns: the value; NULL if the future failed or had no value, or if `index` is out of
 * range.
 */
EVO_API void *evo_results_value(const evo_results *results, size_t index);

/**
 * Remove the value at `index` from `results`, and transfer its ownership to the caller.
 *
 * Threads: the one that owns `results`.
 *
 * Returns: as evo_results_value().
 */
EVO_API EVO_MUST_USE void *evo_results_take(evo_results *results, size_t index);

/**
 * Free an evo_results that you took ownership of, and destroy the values that it still
 * contains.
 *
 * Threads: the one that owns `results`.
 */
EVO_API void evo_results_free(evo_results *results);

/** Called on the loop to start the chain for the item at `index`. */
typedef evo_future *(*evo_each_fn)(evo_bridge *bridge, size_t index, void *arg);

/**
 * Start a chain that runs the chain from `start` for each index below `count`, at most
 * `max_concurrency` at a time. An item counts against that limit until all of its work
 * has ended and its value has been destroyed. Memory use depends only on
 * `max_concurrency`.
 *
 * `start` is called once for each index. The items have `wait_for_capacity` set (see
 * evo_begin()), so a full pool delays them and does not reject them. The first failure
 * cancels the remaining items and becomes the status. The final callback waits for them
 * to end. If the next item has to wait for a task that a shutdown has abandoned, the
 * status is EVO_ECANCELED.
 *
 * Threads: the bridge's.
 *
 * Returns: a future with no value, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_for_each(evo_bridge *bridge, size_t count,
                                              size_t max_concurrency, evo_each_fn start, void *arg);

/** A group of chains that are cancelled together, such as those of one connection or request. */
typedef struct evo_scope evo_scope;

/**
 * Create a scope. A scope that is still open when `bridge` is freed is freed too, after
 * every callback has run.
 *
 * Threads: the bridge's.
 *
 * Returns: a scope to pass to evo_scope_close(), or NULL with errno set.
 */
EVO_API EVO_MUST_USE evo_scope *evo_scope_new(evo_bridge *bridge);

/**
 * Add a whole chain, including stages added later, to `scope`. If `scope` is closing,
 * the chain is cancelled. A chain belongs to at most one scope.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_in_scope(evo_future *future, evo_scope *scope);

/**
 * Cancel every chain in `scope`, as evo_cancel() does. After their final callbacks,
 * `on_drained` (which may be NULL) runs with status 0, and `scope` is freed.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, EVO_ETHREAD, or -EALREADY if `scope` is already closing.
 */
EVO_API int evo_scope_close(evo_scope *scope, evo_done_fn on_drained, void *arg);

/**
 * Call a destructor that may block, such as one that closes a file, off the loop thread.
 *
 * On a loop thread, `destroy` is submitted to an internal pool that never rejects it; on
 * any other thread it runs synchronously. When submitted from a bridge's callback, it
 * keeps the loop alive. When submitted from a stage or a value's destructor, the chain's
 * final callback waits for it. `destroy` runs on the loop thread only if memory
 * allocation or thread creation fails.
 *
 * Threads: any.
 */
EVO_API void evo_dispose(evo_destroy_fn destroy, void *value);

#ifdef __cplusplus
}
#endif
#endif
