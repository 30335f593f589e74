#include "pool/blocked.h"

#include "pool/admit.h"
#include "pool/slot.h"
#include "pool/worker.h"

static bool is_serial_pool(const evo_pool *pool)
{
    return pool->max_concurrency == 1 || pool->executor->limits.max_threads == 1;
}

/* This and the next function neither count nor add tasks, so they use the mutex directly. */
int evo_pool_add_blocked_task(evo_pool *pool, struct evo_blocked_task *task, unsigned epoch,
                              bool *is_serial)
{
    struct evo_executor *executor = pool->executor;
    struct evo_item item;
    evo_item_init(&item, pool, NULL, NULL, NULL);
    item.epoch = epoch;
    item.admission = epoch ? EVO_ADMIT_OR_REJECT : EVO_ADMIT_ALWAYS;
    pthread_mutex_lock(&executor->lock);
    int status = evo_pool_is_closed_to_item(&item) ? EVO_ESHUTDOWN : 0;
    if (status == 0)
        evo_list_append(&executor->blocked_tasks, &task->link);
    else if (!epoch && executor->all_tasks_cancelled)
        status = EVO_ECANCELED;
    else
        evo_item_record_rejection(&item, status);
    *is_serial = is_serial_pool(pool);
    pthread_mutex_unlock(&executor->lock);
    return status;
}

void evo_pool_remove_blocked_task(evo_pool *pool, struct evo_blocked_task *task)
{
    pthread_mutex_lock(&pool->executor->lock);
    evo_list_remove(&task->link);
    pthread_mutex_unlock(&pool->executor->lock);
}

/* A held slot is counted like a task that is being delivered: against the lane's `max_concurrency`,
 * but not against its capacity. */
void evo_lane_hold_slot(evo_pool *lane)
{
    evo_pool_ref(lane);
    evo_executor_lock(lane->executor);
    lane->admitted_count++;
    lane->delivering_count++;
    lane->executor->held_slot_count++;
    evo_executor_unlock_and_deliver(lane->executor);
}

void evo_lane_release_slot(evo_pool *lane)
{
    struct evo_executor *executor = lane->executor;
    evo_executor_lock(executor);
    evo_slot_release_lane(lane);
    int status = evo_workers_grow_for_tasks(executor, executor->in_flight_count);
    if (status)
        evo_slot_drop_excess(executor, status);
    if (--executor->held_slot_count == 0 && executor->shut_down)
        evo_executor_wake_all(executor);
    evo_executor_unlock_and_deliver(executor);
}

void evo_pool_visit_next_items(evo_pool *pool, bool (*visit)(struct evo_item *item, void *context),
                               void *context)
{
    struct evo_executor *executor = pool->executor;
    evo_executor_lock(executor);
    const struct evo_fifo *fifo =
        pool->max_concurrency == 1 ? &pool->backlog : &executor->queue.levels[pool->level];
    struct evo_item *item = is_serial_pool(pool) ? fifo->head : NULL;
    while (item && visit(item, context))
        item = item->next;
    evo_executor_unlock_and_deliver(executor);
}
