/* Waiting for free capacity, or for a pool to close, terminate or renew its workers' state. */
#include "pool/waiters.h"

#include "pool/admit.h"
#include "pool/shed.h"
#include "pool/slot.h"
#include "pool/submission_queue.h"
#include "pool/worker.h"

/* The pool or lane for which this thread has an unused grant, or NULL. */
static _Thread_local const evo_pool *granting_pool;

static bool is_lane_full(const evo_pool *lane)
{
    size_t occupied_count = lane->admitted_count - lane->delivering_count + lane->backlog_count;
    return lane->max_concurrency &&
           (occupied_count >= lane->max_concurrency + lane->backlog_capacity ||
            evo_shed_should_reject_backlog(lane));
}

/* Load shedding can end without a slot being freed, so a lane that is not full may have waiters. */
static bool must_await_lane(const evo_pool *pool)
{
    return pool->is_lane && (pool->capacity_waiters.head || is_lane_full(pool));
}

/* Returns true if the executor has no slot for a task of `pool`.
 *
 * The tasks of `over_capacity_count` do not count against `queue_capacity`; otherwise busy lanes
 * could starve other submitters. They count against `max_threads` unless `for_waiter` is true;
 * otherwise a waiter on a pool with no queue would never be served. */
static bool is_executor_full(const evo_pool *pool, bool for_waiter)
{
    const struct evo_executor *executor = pool->executor;
    const struct evo_limits *limits = &executor->limits;
    size_t occupied_count = executor->in_flight_count - executor->over_capacity_count;
    if (!for_waiter)
        occupied_count =
            EVO_MAX(occupied_count, EVO_MIN(executor->in_flight_count, limits->max_threads));
    return occupied_count >= limits->max_threads + limits->queue_capacity ||
           evo_shed_should_reject(pool);
}

/* A task of a saturated lane enters the lane's backlog, and needs no slot of the pool. */
static bool must_await_pool(const evo_pool *pool)
{
    return pool->awaiting_pool_count ||
           (!evo_lane_is_saturated(pool) && is_executor_full(pool, false));
}

bool evo_capacity_is_exhausted(const evo_pool *pool)
{
    return must_await_lane(pool) || must_await_pool(pool);
}

static void append_to_fifo(struct evo_item *item, evo_pool *full_pool)
{
    evo_pool *pool = item->pool;
    item->state = full_pool->is_lane ? EVO_ITEM_AWAITING_LANE : EVO_ITEM_AWAITING_POOL;
    evo_fifo_push(&full_pool->capacity_waiters, item);
    if (!item->work) {
        pool->executor->waiting_submitter_count++;
        return;
    }
    pool->executor->pool.waiting_task_count++;
    if (pool->is_lane) {
        pool->waiting_task_count++;
        pool->awaiting_pool_count += !full_pool->is_lane;
    }
}

void evo_capacity_add_waiter(struct evo_item *item)
{
    evo_pool *pool = item->pool;
    bool awaits_lane = must_await_lane(pool) && !pool->awaiting_pool_count;
    append_to_fifo(item, awaits_lane ? pool : &pool->executor->pool);
}

void evo_capacity_remove_waiter(struct evo_item *item)
{
    evo_pool *pool = item->pool;
    evo_pool *full_pool = item->state == EVO_ITEM_AWAITING_LANE ? pool : &pool->executor->pool;
    evo_fifo_remove(&full_pool->capacity_waiters, item);
    item->state = EVO_ITEM_NEW;
    if (!item->work) {
        pool->executor->waiting_submitter_count--;
        return;
    }
    pool->executor->pool.waiting_task_count--;
    if (pool->is_lane) {
        pool->waiting_task_count--;
        pool->awaiting_pool_count -= !full_pool->is_lane;
    }
}

static int append_waiter(struct evo_link *waiters, struct evo_waiter *waiter)
{
    evo_list_append(waiters, &waiter->link);
    waiter->is_waiting = true;
    return EVO_EPENDING;
}

static void remove_waiter(struct evo_waiter *waiter)
{
    evo_list_remove(&waiter->link);
    waiter->is_waiting = false;
    if (evo_item_is_awaiting_capacity(&waiter->placeholder))
        evo_capacity_remove_waiter(&waiter->placeholder);
}

static void notify_waiter(struct evo_waiter *waiter)
{
    remove_waiter(waiter);
    waiter->notify(waiter);
}

void evo_waiters_notify_all(struct evo_link *waiters)
{
    EVO_LIST_FOR_EACH (link, waiters)
        notify_waiter(EVO_CONTAINER_OF(link, struct evo_waiter, link));
}

void evo_capacity_add_placeholder(struct evo_waiter *waiter, evo_pool *full_pool)
{
    waiter->placeholder.pool = full_pool;
    append_to_fifo(&waiter->placeholder, full_pool);
    append_waiter(&waiter->pool->close_waiters, waiter);
}

/* Like a task of the backlog, a task that waited for its lane does not also wait for the pool. */
static void assign_slot_to_waiter(struct evo_item *item)
{
    struct evo_executor *executor = item->pool->executor;
    bool is_over_capacity = item->state == EVO_ITEM_AWAITING_LANE;
    evo_capacity_remove_waiter(item);
    evo_submission_queue_close(executor);
    int status = evo_workers_grow_for_new_task(item->pool);
    if (status && !executor->thread_count)
        evo_item_drop(item, status);
    else
        evo_slot_assign(item, is_over_capacity);
    evo_executor_update_peaks(executor);
}

void evo_capacity_serve_waiters(evo_pool *pool)
{
    for (struct evo_item *item; (item = pool->capacity_waiters.head);) {
        if (!pool->is_lane && must_await_lane(item->pool)) {
            evo_capacity_remove_waiter(item);
            append_to_fifo(item, item->pool);
        } else if (pool->is_lane
                       ? is_lane_full(pool)
                       : !evo_lane_is_saturated(item->pool) && is_executor_full(item->pool, true)) {
            return;
        } else if (item->work) {
            assign_slot_to_waiter(item);
        } else {
            struct evo_waiter *waiter = EVO_CONTAINER_OF(item, struct evo_waiter, placeholder);
            waiter->was_offered_capacity = true;
            notify_waiter(waiter);
        }
    }
}

static int request_capacity(struct evo_waiter *waiter)
{
    evo_pool *pool = waiter->pool;
    bool must_wait = !waiter->was_offered_capacity &&
                     (pool->is_lane ? must_await_lane(pool) : must_await_pool(pool));
    waiter->was_offered_capacity = false;
    if (!must_wait)
        return pool->is_lane && must_await_pool(pool) ? EVO_EFULL : 0;
    evo_capacity_add_placeholder(waiter, pool);
    return EVO_EPENDING;
}

static bool is_closed_to_waiter(const struct evo_waiter *waiter)
{
    return evo_pool_is_closed_locked(waiter->pool) &&
           evo_pool_is_closed_to_item(
               &(struct evo_item){.pool = waiter->pool, .epoch = waiter->epoch});
}

int evo_waiter_start(struct evo_waiter *waiter, enum evo_change change)
{
    evo_pool *pool = waiter->pool;
    struct evo_executor *executor = pool->executor;
    int status;
    evo_executor_lock(executor);
    if (change == EVO_ON_TERMINATION)
        status = executor->terminated ? 0 : append_waiter(&executor->termination_waiters, waiter);
    else if (is_closed_to_waiter(waiter))
        status = EVO_ESHUTDOWN;
    else
        status = change == EVO_ON_CLOSE ? append_waiter(&pool->close_waiters, waiter)
                                        : request_capacity(waiter);
    evo_executor_unlock_and_deliver(executor);
    return status;
}

bool evo_waiter_cancel(struct evo_waiter *waiter)
{
    evo_executor_lock(waiter->pool->executor);
    bool was_waiting = waiter->is_waiting;
    if (was_waiting)
        remove_waiter(waiter);
    evo_executor_unlock_and_deliver(waiter->pool->executor);
    return was_waiting;
}

/* A nonzero `grant_count` keeps the submission queue closed, so that the first submission uses the
 * grant even if the pool has capacity. */
void evo_capacity_begin_grant(evo_pool *pool)
{
    evo_executor_lock(pool->executor);
    pool->executor->grant_count++;
    evo_executor_unlock_and_deliver(pool->executor);
    granting_pool = pool;
}

bool evo_capacity_take_grant(const evo_pool *pool)
{
    /* A grant does not cover the limit of a lane that the caller did not wait for. */
    if (!granting_pool || granting_pool->executor != pool->executor ||
        (granting_pool != pool && must_await_lane(pool)))
        return false;
    granting_pool = NULL;
    return true;
}

void evo_capacity_end_grant(evo_pool *pool)
{
    granting_pool = NULL;
    /* The callback that had the grant may have called fork(). */
    if (pool->generation != evo_generation)
        return;
    evo_executor_lock(pool->executor);
    pool->executor->grant_count--;
    evo_executor_unlock_and_deliver(pool->executor);
}
