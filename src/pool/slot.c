#include "pool/slot.h"

#include "os/probe.h"
#include "pool/shed.h"
#include "pool/submission_queue.h"
#include "pool/waiters.h"

static void enqueue_item(struct evo_item *item, bool is_over_capacity)
{
    evo_pool *pool = item->pool;
    struct evo_executor *executor = pool->executor;
    item->state = EVO_ITEM_QUEUED;
    evo_fifo_push(&executor->queue.levels[pool->level], item);
    executor->queue.count++;
    executor->in_flight_count++;
    item->is_over_capacity = is_over_capacity;
    if (is_over_capacity)
        executor->over_capacity_count++;
    if (pool->is_lane) {
        pool->admitted_count++;
        pool->queued_count++;
    }
}

static void dequeue_item(struct evo_item *item)
{
    struct evo_executor *executor = item->pool->executor;
    evo_fifo_remove(&executor->queue.levels[item->pool->level], item);
    executor->queue.count--;
    if (item->pool->is_lane)
        item->pool->queued_count--;
    if (item->is_over_capacity)
        executor->over_capacity_count--;
}

void evo_slot_assign(struct evo_item *item, bool is_over_capacity)
{
    evo_pool *pool = item->pool;
    if (!evo_lane_is_saturated(pool)) {
        enqueue_item(item, is_over_capacity);
        return;
    }
    item->state = EVO_ITEM_IN_BACKLOG;
    evo_fifo_push(&pool->backlog, item);
    pool->backlog_count++;
    pool->executor->lane_backlog_count++;
}

static void remove_from_backlog(struct evo_item *item)
{
    evo_pool *lane = item->pool;
    evo_fifo_remove(&lane->backlog, item);
    lane->backlog_count--;
    lane->executor->lane_backlog_count--;
    if (!lane->backlog_count)
        evo_shed_reset_backlog_overload(lane);
}

/* Promoted items are queued regardless of `queue_capacity`, so that a full pool cannot stall a
 * lane. */
void evo_slot_promote_backlog(evo_pool *lane)
{
    while (lane->backlog.head && !evo_lane_is_saturated(lane)) {
        struct evo_item *next_item = lane->backlog.head;
        evo_submission_queue_close(lane->executor);
        remove_from_backlog(next_item);
        enqueue_item(next_item, true);
        evo_executor_update_peaks(lane->executor);
    }
    evo_capacity_serve_waiters(lane);
}

static void release_lane_slot(evo_pool *lane)
{
    lane->admitted_count--;
    evo_slot_promote_backlog(lane);
}

static void free_slot(struct evo_executor *executor)
{
    executor->in_flight_count--;
    if (EVO_UNLIKELY(executor->pool.capacity_waiters.head))
        evo_capacity_serve_waiters(&executor->pool);
}

evo_pool *evo_slot_release(const struct evo_item *item)
{
    evo_pool *pool = item->pool;
    free_slot(pool->executor);
    if (!pool->is_lane)
        return NULL;
    evo_pool_ref(pool);
    pool->delivering_count++;
    evo_capacity_serve_waiters(pool);
    return pool;
}

void evo_slot_release_lane(evo_pool *lane)
{
    lane->delivering_count--;
    release_lane_slot(lane);
    lane->executor->deferred.lane = lane;
}

static uint64_t *get_drop_counter(evo_pool_stats *stats, int status)
{
    switch (status) {
    case EVO_ECANCELED:
        return &stats->cancelled;
    case EVO_EDISCARDED:
        return &stats->discarded;
    case EVO_ETIMEDOUT:
    case EVO_EFULL:
        return &stats->expired;
    default:
        return &stats->failed;
    }
}

void evo_item_drop(struct evo_item *item, int status)
{
    struct evo_executor *executor = item->pool->executor;
    EVO_PROBE(drop, &executor->pool.name[0], item, status);
    ++*get_drop_counter(&executor->pool.stats, status);
    if (item->pool->is_lane)
        ++*get_drop_counter(&item->pool->stats, status);
    item->status = status;
    item->state = EVO_ITEM_DROPPED;
    item->weight = 0;
    evo_fifo_push(&executor->deferred.completed_items, item);
    executor->deferred.runs_hooks |= item->is_unobserved || item->sink->on_failure;
}

void evo_slot_drop_pending(struct evo_item *item, int status)
{
    evo_pool *pool = item->pool;
    if (evo_item_is_awaiting_capacity(item)) {
        evo_capacity_remove_waiter(item);
    } else if (item->state == EVO_ITEM_IN_BACKLOG) {
        remove_from_backlog(item);
        evo_capacity_serve_waiters(pool);
    } else {
        dequeue_item(item);
        free_slot(pool->executor);
        if (pool->is_lane)
            release_lane_slot(pool);
    }
    evo_item_drop(item, status);
}

struct evo_item *evo_slot_take_next(struct evo_executor *executor)
{
    struct evo_queue *queue = &executor->queue;
    if (!queue->levels[EVO_LEVEL_NORMAL].head)
        evo_submission_queue_collect(executor);
    while (queue->count) {
        enum evo_level level =
            queue->has_priorities ? evo_queue_choose_level(queue) : EVO_LEVEL_NORMAL;
        struct evo_item *item = queue->levels[level].head;
        int start_error = evo_item_get_start_error(item);
        if (!start_error && evo_shed_should_drop(item))
            start_error = EVO_EFULL;
        if (!start_error) {
            dequeue_item(item);
            return item;
        }
        evo_slot_drop_pending(item, start_error);
    }
    evo_shed_reset_overload(executor);
    return NULL;
}

/* Drops up to `max_count` queued items, newest and lowest priority first. Items that take the freed
 * slots are not visited. */
static void drop_newest_items(struct evo_executor *executor, size_t max_count, int status)
{
    bool has_thread = executor->thread_count != 0;
    for (int level = EVO_LEVEL_LOW; level >= 0; level--) {
        const struct evo_fifo *fifo = &executor->queue.levels[level];
        for (struct evo_item *item = fifo->tail, *previous; item && max_count; item = previous) {
            previous = item == fifo->head ? NULL : item->prev;
            if (has_thread && (item->admission != EVO_ADMIT_OR_REJECT || item->is_over_capacity))
                continue;
            evo_slot_drop_pending(item, status);
            max_count--;
        }
    }
}

void evo_slot_drop_excess(struct evo_executor *executor, int status)
{
    size_t max_in_flight = executor->thread_count + executor->limits.queue_capacity;
    size_t occupied_count = executor->in_flight_count - executor->over_capacity_count;
    if (executor->thread_count && occupied_count > max_in_flight)
        drop_newest_items(executor, occupied_count - max_in_flight, status);
    while (!executor->thread_count && executor->queue.count)
        drop_newest_items(executor, executor->queue.count, status);
}
