/* Draining, shutting down and freeing a pool. */
#include "pool/cancel.h"
#include "pool/introspection.h"
#include "pool/loop_thread.h"
#include "pool/shared.h"
#include "pool/worker_state.h"

static atomic_uint current_epoch = 1;

unsigned evo_get_epoch(void)
{
    return atomic_load_explicit(&current_epoch, memory_order_relaxed);
}

/* This function and the next two require the executor's lock. */
static void close_pool_or_lane(evo_pool *pool)
{
    /* The epoch is always odd, so it is never 0, even after it wraps around. */
    if (!pool->closed_epoch)
        pool->closed_epoch = atomic_fetch_add(&current_epoch, 2) + 2;
    evo_waiters_notify_all(&pool->close_waiters);
}

static void close_pool_and_lanes(struct evo_executor *executor)
{
    /* After shutdown a pool gains no waiters, and even the lanes created since reject work. */
    if (executor->shut_down)
        return;
    close_pool_or_lane(&executor->pool);
    EVO_LIST_FOR_EACH (link, &executor->lanes)
        close_pool_or_lane(EVO_CONTAINER_OF(link, evo_pool, link));
    evo_executor_stop_renewals(executor);
}

static void shut_down_executor(struct evo_executor *executor)
{
    close_pool_and_lanes(executor);
    executor->shut_down = true;
    pthread_cond_broadcast(&executor->state_changed);
    evo_executor_wake_all(executor);
}

static void close_at_epoch(evo_pool *pool, void *epoch_arg)
{
    const unsigned *epoch = epoch_arg;
    struct evo_executor *executor = pool->executor;
    if (evo_is_disposal_pool(pool))
        return;
    evo_executor_lock(executor);
    if (!pool->closed_epoch)
        pool->closed_epoch = *epoch;
    EVO_LIST_FOR_EACH (link, &executor->lanes) {
        evo_pool *lane = EVO_CONTAINER_OF(link, evo_pool, link);
        if (!lane->closed_epoch)
            lane->closed_epoch = *epoch;
    }
    close_pool_and_lanes(executor);
    evo_executor_unlock_and_deliver(executor);
}

void evo_close_all_pools(void)
{
    /* `current_epoch` reaches `epoch` only after the last pool has closed. The gap absorbs the
     * increments of other threads that close pools or lanes meanwhile. */
    enum { EPOCH_GAP = 1 << 20 };
    unsigned epoch = atomic_load(&current_epoch) + EPOCH_GAP;
    evo_for_each_pool(close_at_epoch, &epoch);
    atomic_fetch_add(&current_epoch, EPOCH_GAP);
}

bool evo_pool_is_open(evo_pool *pool)
{
    evo_executor_lock_keep_submissions_open(pool->executor);
    bool is_open = !evo_pool_is_closed_locked(pool);
    evo_executor_unlock_and_deliver(pool->executor);
    return is_open;
}

bool evo_pool_is_abandoned(evo_pool *pool)
{
    evo_executor_lock_keep_submissions_open(pool->executor);
    bool is_abandoned = pool->executor->abandoned;
    evo_executor_unlock_and_deliver(pool->executor);
    return is_abandoned;
}

bool evo_pool_has_begun_shutdown(evo_pool *pool)
{
    struct evo_executor *executor = pool->executor;
    evo_executor_lock_keep_submissions_open(executor);
    bool has_begun_shutdown = executor->shut_down || atomic_load(&executor->draining);
    evo_executor_unlock_and_deliver(executor);
    return has_begun_shutdown;
}

void evo_pool_drain(evo_pool *pool)
{
    struct evo_executor *executor = pool->executor;
    evo_executor_lock(executor);
    close_pool_and_lanes(executor);
    /* Sequentially consistent: either this thread reads a `drain_ref_count` of 0, or the last
     * evo_pool_drain_unref() reads `draining` as true. */
    atomic_store(&executor->draining, true);
    if (!atomic_load(&executor->drain_ref_count))
        shut_down_executor(executor);
    evo_executor_unlock_and_deliver(executor);
}

void evo_pool_drain_ref(evo_pool *pool)
{
    evo_pool_ref(pool);
    atomic_fetch_add_explicit(&pool->executor->drain_ref_count, 1, memory_order_relaxed);
}

void evo_pool_drain_unref(evo_pool *pool)
{
    struct evo_executor *executor = pool->executor;
    if (atomic_fetch_sub(&executor->drain_ref_count, 1) == 1 && atomic_load(&executor->draining) &&
        pool->generation == evo_generation)
        evo_pool_drain(pool);
    evo_pool_unref(pool);
}

static int shut_down_pool(evo_pool *pool, bool cancel_tasks, const char *call)
{
    int status = evo_pool_check_not_lane(pool, call);
    if (status)
        return status;
    /* Another thread may free `pool` while the cancelled tasks are being delivered. */
    evo_pool_ref(pool);
    evo_executor_lock(pool->executor);
    shut_down_executor(pool->executor);
    if (cancel_tasks)
        evo_executor_cancel_tasks(pool->executor, NULL);
    evo_executor_unlock_and_deliver(pool->executor);
    evo_pool_unref(pool);
    return 0;
}

int evo_pool_shutdown(evo_pool *pool)
{
    return shut_down_pool(pool, false, __func__);
}

int evo_pool_shutdown_now(evo_pool *pool)
{
    return shut_down_pool(pool, true, __func__);
}

static int log_self_wait_error(const char *call)
{
    return evo_log_error_status(
        EVO_EBLOCKING, call,
        "a pool's own worker or hook cannot wait for it; call evo_pool_shutdown() or "
        "evo_pool_release()");
}

int evo_pool_await_termination(evo_pool *pool, int64_t timeout_ms)
{
    int status = evo_pool_check_not_lane(pool, __func__);
    if (!status)
        status = evo_check_timeout(timeout_ms, __func__);
    if (!status)
        status = evo_check_may_block(
            __func__, "waiting would block a loop thread; use evo_pool_shutdown_async()");
    if (status)
        return status;
    struct evo_executor *executor = pool->executor;
    if (evo_pool_may_wait_for_caller(&executor->pool))
        return log_self_wait_error(__func__);

    uint64_t deadline_ns = evo_compute_deadline(timeout_ms);
    evo_pool_ref(pool);
    evo_executor_lock(executor);
    while (!executor->terminated &&
           evo_executor_wait(executor, &executor->state_changed, deadline_ns))
        ;
    status = executor->terminated ? 0 : EVO_ETIMEDOUT;
    evo_executor_unlock_and_deliver(executor);
    evo_pool_unref(pool);
    return status;
}

static void close_lane(evo_pool *lane)
{
    evo_executor_lock(lane->executor);
    close_pool_or_lane(lane);
    evo_executor_unlock_and_deliver(lane->executor);
}

static bool try_shut_down(struct evo_executor *executor)
{
    bool on_loop = evo_on_loop_thread();
    evo_executor_lock(executor);
    bool has_work = executor->in_flight_count || executor->lane_backlog_count ||
                    executor->inline_run_count || evo_executor_has_held_slots(executor);
    bool would_block = on_loop && has_work && !executor->abandoned;
    if (!would_block)
        shut_down_executor(executor);
    evo_executor_unlock_and_deliver(executor);
    return !would_block;
}

static void join_threads(struct evo_executor *executor)
{
    size_t own_hook_count = evo_count_hooks_on_current_thread(executor);
    evo_executor_lock(executor);
    while ((!executor->terminated && !executor->abandoned) ||
           executor->running_hook_count > own_hook_count)
        evo_executor_wait(executor, &executor->state_changed, EVO_NO_DEADLINE);
    atomic_store(&executor->freed, true);
    bool has_unjoined_thread = executor->has_unjoined_thread;
    pthread_t unjoined_thread = executor->unjoined_thread;
    executor->has_unjoined_thread = false;
    executor->detached = true;
    evo_executor_unlock_and_deliver(executor);
    if (has_unjoined_thread)
        pthread_join(unjoined_thread, NULL);
}

static int shut_down_and_join(struct evo_executor *executor)
{
    const char *call = "evo_pool_free";
    if (evo_pool_may_wait_for_caller(&executor->pool))
        return log_self_wait_error(call);
    if (!try_shut_down(executor))
        return evo_log_error_status(
            EVO_EBLOCKING, call,
            "the pool has work, and waiting would block a loop; call "
            "evo_pool_release(), evo_pool_shutdown_async(), or evo_bridge_free() first");
    join_threads(executor);
    return 0;
}

/* Drops the caller's reference. The next evo_default_pool() then creates a new default pool. */
static void release_handle(evo_pool *pool)
{
    _Atomic(evo_pool *) *default_pool_slot =
        pool->is_lane ? NULL : pool->executor->default_pool_slot;
    if (default_pool_slot && atomic_load(default_pool_slot) == pool)
        atomic_store(default_pool_slot, NULL);
    evo_pool_unref(pool);
}

int evo_pool_free(evo_pool *pool)
{
    if (!pool)
        return 0;
    if (pool->generation == evo_generation) {
        if (pool->is_lane)
            close_lane(pool);
        else if (shut_down_and_join(pool->executor))
            return EVO_EBLOCKING;
    }
    release_handle(pool);
    return 0;
}

/* Each worker holds a reference to the pool, so the last one to exit frees the memory. */
static void detach_threads(struct evo_executor *executor)
{
    evo_executor_lock(executor);
    executor->detached = true;
    if (executor->has_unjoined_thread)
        pthread_detach(executor->unjoined_thread);
    executor->has_unjoined_thread = false;
    evo_executor_unlock_and_deliver(executor);
}

void evo_pool_release(evo_pool *pool)
{
    if (!pool)
        return;
    if (pool->generation == evo_generation) {
        if (pool->is_lane) {
            close_lane(pool);
        } else {
            detach_threads(pool->executor);
            evo_pool_drain(pool);
        }
    }
    release_handle(pool);
}
