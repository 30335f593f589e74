#include "pool/submission_queue.h"

#include "pool/worker.h"

bool evo_wakeups_add(struct evo_wakeups *wakeups, struct evo_executor *executor)
{
    if (!wakeups)
        return false;
    for (size_t i = 0; i < wakeups->count; i++)
        if (wakeups->pools[i] == &executor->pool)
            return true;
    if (wakeups->count == sizeof wakeups->pools / sizeof *wakeups->pools)
        return false;
    evo_pool_ref(&executor->pool);
    wakeups->pools[wakeups->count++] = &executor->pool;
    return true;
}

bool evo_submission_queue_push(struct evo_executor *executor, struct evo_item *item,
                               struct evo_wakeups *wakeups)
{
    struct evo_submission_queue *submissions = &executor->submissions;
    pthread_mutex_lock(&submissions->lock);
    /* A cancelling thread sets `cancel_requested` and then closes this queue, so either it finds
     * `item` or this check sees the flag. */
    bool accepted =
        submissions->count < submissions->capacity && !evo_item_get_start_error(item) &&
        (submissions->state == EVO_SUBMISSIONS_OPEN || evo_wakeups_add(wakeups, executor));
    if (accepted) {
        item->state = EVO_ITEM_QUEUED;
        item->is_over_capacity = false;
        evo_fifo_push(&submissions->items, item);
        if (!submissions->count++)
            atomic_store_explicit(&executor->work_available, true, memory_order_relaxed);
    }
    pthread_mutex_unlock(&submissions->lock);
    return accepted;
}

/* Returns how many more tasks the pool can accept without starting a thread. */
static size_t get_free_capacity(const struct evo_executor *executor)
{
    const struct evo_limits *limits = &executor->limits;
    size_t max_in_flight = EVO_MIN(executor->thread_count, limits->max_threads);
    /* The workers of an adaptive pool start further threads themselves. */
    if (evo_executor_is_adaptive(executor) &&
        executor->thread_count >= evo_workers_get_max_count(executor))
        max_in_flight = limits->max_threads;
    if (max_in_flight == limits->max_threads ||
        (!limits->grow_first && max_in_flight >= limits->core_threads))
        max_in_flight += limits->queue_capacity;
    return max_in_flight > executor->in_flight_count ? max_in_flight - executor->in_flight_count
                                                     : 0;
}

void evo_submission_queue_set_state(struct evo_executor *executor, enum evo_submission_state state)
{
    struct evo_submission_queue *submissions = &executor->submissions;
    pthread_mutex_lock(&submissions->lock);
    size_t moved_count = submissions->count;
    evo_fifo_move_all(&executor->queue.levels[EVO_LEVEL_NORMAL], &submissions->items);
    executor->queue.count += moved_count;
    executor->in_flight_count += moved_count;
    submissions->count = 0;
    submissions->capacity = state == EVO_SUBMISSIONS_CLOSED
                                ? 0
                                : (uint16_t)EVO_MIN(get_free_capacity(executor), UINT16_MAX);
    submissions->state = executor->submission_state = (uint8_t)state;
    pthread_mutex_unlock(&submissions->lock);
    if (moved_count)
        evo_executor_update_peaks(executor);
}
