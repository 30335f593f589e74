/**
 * @file bridge.h
 * The connection between an event_base and any number of pools.
 *
 * A bridge belongs to the thread that created it until the first iteration of its
 * loop, and from then on to the thread that dispatches the loop. Calls marked "the
 * bridge's" return EVO_ETHREAD on any other thread. Callbacks run on the bridge's
 * thread, never inside the call that registered them, and may call any function.
 * Work in flight keeps event_base_dispatch() running; an idle bridge does not.
 * After event_base_loopbreak(), the remaining callbacks are deferred until the
 * loop runs again.
 *
 * A bridge uses two file descriptors. While a pool has a long queue, its
 * completions may be batched so that the loop wakes up less often. The added delay
 * is one eighth of that pool's queue wait time, up to about 1 ms.
 */
#ifndef EVOFFLOAD_BRIDGE_H
#define EVOFFLOAD_BRIDGE_H

#include <evoffload/stats.h>

#ifdef __cplusplus
extern "C" {
#endif

struct event_base;

/** Delivers completions to one event loop. */
typedef struct evo_bridge evo_bridge;

/**
 * Create a bridge for the loop of `base`. If you use event_base_priority_init(),
 * call it first.
 *
 * If another thread is already dispatching `base`, the bridge belongs to that
 * thread, and the caller must use evo_post() to start work on it.
 *
 * Threads: the one that is using `base`, or any if `base` was created after
 * evthread_use_pthreads().
 *
 * Returns: a bridge to free with evo_bridge_free(), or NULL with errno set.
 */
EVO_API evo_bridge *evo_bridge_new(struct event_base *base);

/**
 * Cancel a bridge's queued work, signal and wait for its running work, run every
 * pending callback, and free the bridge. NULL is ignored.
 *
 * File operations that modify or sync a file are completed, not cancelled.
 *
 * Call this after dispatch and before event_base_free(). Inside one of the
 * bridge's callbacks, the bridge is freed when that callback returns. Inside a
 * hook that a submission or a cancellation runs, the bridge is freed in the next
 * loop iteration. Until then, new work is rejected with EVO_ESHUTDOWN. This call
 * does not wait for tasks that evo_pool_shutdown_async() abandoned. In a forked
 * child it runs none of the parent's callbacks.
 *
 * Threads: the bridge's, or any once the loop has stopped.
 */
EVO_API void evo_bridge_free(evo_bridge *bridge);

/**
 * Transfer `bridge` to the calling thread, without waiting for its loop to run
 * there.
 *
 * When a loop that has already run moves to another thread, call this on the new
 * thread before the previous thread posts, completes a promise, cancels a schedule
 * or shuts a pool down. Until then, those calls on the previous thread access the
 * event_base directly.
 *
 * Threads: any, while no other thread uses the bridge or its loop.
 *
 * Returns: 0.
 */
EVO_API int evo_bridge_attach(evo_bridge *bridge);

/**
 * Get the event_base of `bridge`.
 *
 * Threads: any.
 */
EVO_API struct event_base *evo_bridge_base(const evo_bridge *bridge);

/**
 * Check that the calling thread may start work on `bridge`. Code that is built on
 * futures calls this before it accesses the event_base.
 *
 * Threads: any.
 *
 * Returns: 0, EVO_ETHREAD, or EVO_ESHUTDOWN while `bridge` is being freed.
 */
EVO_API int evo_bridge_check(const evo_bridge *bridge);

/**
 * Run `work` on `pool`, then `done` on the loop, exactly once. When `done` runs,
 * the task no longer counts against the pool's capacity and no worker accesses
 * `arg`. If `done` is NULL, a failure is reported to the pool's `on_error`.
 *
 * Threads: the bridge's.
 *
 * Returns: 0 if the task is accepted. On EVO_ETHREAD or an error of evo_execute(),
 * neither function is called and the caller still owns `arg`.
 */
EVO_API int evo_offload(evo_bridge *bridge, evo_pool *pool, evo_work_fn work, evo_done_fn done,
                        void *arg);

/**
 * Storage for one task, which the caller owns, usually as a field of its own object. Zero it before
 * its first use. The contents are private, and the size leaves space for future versions.
 */
typedef struct evo_request {
    uint64_t reserved[40]; /**< Private. */
} evo_request;

/**
 * Like evo_offload(), but store the task in `request`, so that the submission allocates nothing and
 * cannot be rejected. Only starting a new worker allocates; `prestart` avoids that.
 *
 * `done` runs exactly once, and receives every error, such as EVO_ESHUTDOWN, or -EINVAL if `pool`
 * or `work` is NULL. If `pool` is full, the task waits for capacity in FIFO order, and no rejection
 * policy applies: the number of requests that you own is the bound. `request` must stay valid and
 * unmodified until `done` is called, and `done` may free or resubmit it. While `bridge` is being
 * freed, each submission completes with EVO_ESHUTDOWN, so do not resubmit after that status.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, unless misuse leaves no way to call `done`: -EINVAL if `bridge`, `request` or `done`
 * is NULL, -EBUSY if `request` is in use, EVO_ETHREAD or EVO_EFORKED. Those errors are logged.
 */
EVO_API int evo_request_submit(evo_bridge *bridge, evo_pool *pool, evo_request *request,
                               evo_work_fn work, evo_done_fn done, void *arg);

/**
 * Cancel the task in `request`, without blocking. A queued task frees its slot and completes with
 * EVO_ECANCELED; a running task is signalled. `done` still runs, after this call has returned.
 *
 * Threads: the bridge's.
 *
 * Returns: EVO_WAS_QUEUED, EVO_WAS_RUNNING, or EVO_WAS_FINISHED, which includes a request that is
 * not in use. EVO_ETHREAD, or -EINVAL if `request` is NULL.
 */
EVO_API int evo_request_cancel(evo_request *request);

/** Modifies the `state` of the calling worker. Returns 0 or a negative status. */
typedef int (*evo_update_fn)(void *state, void *arg);

/**
 * Call `update` on every worker of `pool`, with the state from that worker's `worker_start`; for
 * example, to replace a key or to ping a connection. An idle worker calls it immediately, and a
 * busy one before its next task. The calls are concurrent, and use no queue capacity. Each worker
 * applies updates in call order, and before the renewal of a later evo_pool_renew_state().
 *
 * A worker that starts later does not call `update`, so first change the data that `worker_start`
 * reads. A worker that is starting may then see the change twice. One that exits skips `update`.
 *
 * `done` runs on the loop, exactly once, when no worker will access `arg` again. It receives 0 or
 * the first error from `update`; EVO_ECANCELED if `bridge` was freed before every worker had
 * started it; or EVO_ESHUTDOWN if the pool was abandoned. If `done` is NULL, a failure is reported
 * to the pool's `on_error`.
 *
 * Threads: the bridge's.
 *
 * Returns: 0. On EVO_ESHUTDOWN, EVO_ETHREAD, -ENOMEM, or -EINVAL if `pool` is a lane, neither
 * function is called.
 */
EVO_API int evo_pool_update_state(evo_bridge *bridge, evo_pool *pool, evo_update_fn update,
                                  evo_done_fn done, void *arg);

/**
 * Run `callback` on the loop, with status 0. Posts from one thread run in call
 * order.
 *
 * A post from another thread does not keep the loop running: use evo_bridge_hold()
 * while you expect posts. If the loop has stopped, `callback` runs when the loop
 * runs again, or in evo_bridge_free().
 *
 * Threads: any, until evo_bridge_free() is called.
 *
 * Returns: 0, -ENOMEM, or EVO_ESHUTDOWN while `bridge` is being freed.
 */
EVO_API int evo_post(evo_bridge *bridge, evo_done_fn callback, void *arg);

/**
 * Keep the loop running until a matching evo_bridge_release().
 *
 * Threads: the bridge's.
 *
 * Returns: 0 or EVO_ETHREAD.
 */
EVO_API int evo_bridge_hold(evo_bridge *bridge);

/**
 * Undo one evo_bridge_hold().
 *
 * Threads: the bridge's.
 *
 * Returns: 0, EVO_ETHREAD, or -EINVAL if there is no matching evo_bridge_hold().
 */
EVO_API int evo_bridge_release(evo_bridge *bridge);

/**
 * Call `callback` once, when `pool` (a pool or a lane) has capacity for a task. If
 * `pool` already has capacity, `callback` runs in the next loop iteration. Waiters
 * are called in FIFO order while capacity remains. The first task that `callback`
 * submits to `pool` is not rejected with EVO_EFULL: if another submitter has taken
 * the capacity, the task is accepted and waits for the next free slot.
 *
 * The status passed to `callback` is 0, EVO_ESHUTDOWN if the pool was shut down,
 * or EVO_ECANCELED if the bridge is being freed. evo_room() is the cancellable
 * form.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, EVO_ESHUTDOWN while `bridge` is being freed, EVO_ETHREAD or -ENOMEM.
 */
EVO_API int evo_when_room(evo_bridge *bridge, evo_pool *pool, evo_done_fn callback, void *arg);

/**
 * Receives the result of a shutdown. `status` is 0 if the pool terminated,
 * EVO_ETIMEDOUT if the shutdown timed out, or EVO_ECANCELED if the bridge was
 * freed first. `stuck_tasks` lists the `stuck_count` abandoned tasks, and is valid
 * only during the call.
 */
typedef void (*evo_shutdown_fn)(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                                void *arg);

/**
 * Shut `pool` down without blocking the loop.
 *
 * The pool drains for `drain_ms`, and is then stopped as by
 * evo_pool_shutdown_now(). After another `grace_ms`, the tasks that are still
 * running are logged and abandoned. Both timeouts accept EVO_FOREVER. An abandoned
 * task blocks neither a loop nor a call that frees a pool or bridge. Because the
 * task may access its `arg` until it returns, its final callback runs only if it
 * returns before its bridge is freed. If no task remains, the workers get one more
 * second for their exit hooks. `callback` may be NULL, and may free `pool`.
 *
 * While `pool` drains, it rejects new work but admits the later stages of chains
 * that had already started, on any bridge. It waits for each such chain that has
 * a pending stage for `pool`, whose latest pool stage ran on `pool`, or that could
 * still add work because it is unsealed or has a loop stage or a retry left. That
 * includes chains that never use `pool`, unless they wait for an abandoned task.
 * A chain that never ends, or that waits for `callback`, therefore makes the drain
 * last for all of `drain_ms`. Cancel it, or use evo_pool_release(), which waits only
 * for the chains that have a stage on `pool`.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, EVO_ESHUTDOWN while `bridge` is being freed, EVO_ETHREAD, -ENOMEM,
 * or -EINVAL if `pool` is a lane.
 */
EVO_API int evo_pool_shutdown_async(evo_bridge *bridge, evo_pool *pool, int64_t drain_ms,
                                    int64_t grace_ms, evo_shutdown_fn callback, void *arg);

/**
 * Shut down every pool of the process, as evo_pool_shutdown_async() does one, so
 * that every loop can return.
 *
 * The default pools are included, even if they have not been used yet. New work
 * is rejected with EVO_ESHUTDOWN and schedules end, but a chain that has begun, on
 * any bridge, can finish on any pool. A pool that is created during the shutdown
 * is included once the others have terminated or a timeout expires.
 *
 * After `drain_ms`, the pools are stopped, and every bridge cancels its remaining
 * chains, such as those that wait for a timer or a promise. After another
 * `grace_ms`, running tasks are logged and abandoned. Each loop's dispatch returns
 * once its chains have ended and its own events and holds are gone.
 *
 * `callback`, which may be NULL, runs when every pool has terminated or has been
 * abandoned, and receives the stuck tasks of all pools. Other loops may still be
 * running callbacks then. Its status is -ENOMEM if a new pool could not be
 * included. The call frees no pool and no bridge.
 *
 * `callback` may run before `drain_ms` has passed. The chains that are pending then
 * are still cancelled at `drain_ms`, and so are those that their stages and final
 * callbacks start. Other chains that start later, even in `callback`, are not.
 *
 * Threads: the bridge's.
 *
 * Returns: 0, EVO_ESHUTDOWN while `bridge` is being freed, EVO_ETHREAD, -EINVAL or
 * -ENOMEM. On an error, nothing is shut down.
 */
EVO_API int evo_shutdown_all(evo_bridge *bridge, int64_t drain_ms, int64_t grace_ms,
                             evo_shutdown_fn callback, void *arg);

/** A bridge's statistics. */
typedef struct evo_bridge_stats {
    uint64_t id;                    /**< Unique in the process, starting at 1. */
    uint64_t callbacks;             /**< Completions and posts delivered. */
    uint64_t turns;                 /**< Times the loop ran the bridge's dispatcher. */
    evo_histogram completion_delay; /**< Time from the end of work to its callback. */
    uint64_t undelivered;           /**< Completions and posts queued for the loop. */
    uint64_t reserved[15];          /**< Reserved for future fields. */
} evo_bridge_stats;

/**
 * Get the statistics of `bridge`.
 *
 * Threads: any.
 *
 * Returns: 0.
 */
EVO_API int evo_bridge_get_stats(const evo_bridge *bridge, evo_bridge_stats *stats);

#ifdef __cplusplus
}
#endif
#endif
