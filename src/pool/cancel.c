#include "pool/cancel.h"

#include "pool/blocked.h"
#include "pool/shed.h"
#include "pool/slot.h"
#include "pool/stats.h"
#include "pool/worker_state.h"

#include <stdlib.h>

static void signal_task(struct evo_executor *executor, evo_task *task)
{
    if (!evo_task_signal(task))
        return;
    task->next_interrupted = executor->deferred.interrupted_tasks;
    executor->deferred.interrupted_tasks = task;
    executor->deferred.runs_hooks = true;
}

static int stop_item(struct evo_item *item, int status)
{
    struct evo_executor *executor = item->pool->executor;
    int outcome = EVO_WAS_FINISHED;
    evo_executor_lock(executor);
    if (item->state == EVO_ITEM_NEW) {
        outcome = EVO_WAS_NOT_ADMITTED;
    } else if (evo_item_is_pending(item)) {
        outcome = EVO_WAS_QUEUED;
        evo_slot_drop_pending(item, status);
    } else if (item->state == EVO_ITEM_RUNNING) {
        outcome = EVO_WAS_RUNNING;
        if (status == EVO_ECANCELED)
            signal_task(executor, item->task_context);
    } else if (item->state == EVO_ITEM_DROPPED && item->status == EVO_ECANCELED) {
        /* Another thread read `cancel_requested` and dropped `item` first. */
        outcome = EVO_WAS_QUEUED;
    }
    evo_executor_unlock_and_deliver(executor);
    return outcome;
}

int evo_item_cancel(struct evo_item *item)
{
    return stop_item(item, EVO_ECANCELED);
}

void evo_item_expire(struct evo_item *item)
{
    stop_item(item, EVO_ETIMEDOUT);
}

void evo_item_set_finish_deadline(struct evo_item *item, uint64_t deadline_ns)
{
    struct evo_executor *executor = item->pool->executor;
    atomic_store_explicit(&item->finish_deadline_ns, deadline_ns, memory_order_relaxed);
    /* One slow task skews the estimate, so use it only if the pool is overloaded or the last
     * measured queue wait is at least a quarter of the remaining time. */
    if (!executor->overloaded &&
        executor->last_wait_ns < evo_get_elapsed_ns(evo_get_time_ns(), deadline_ns) / 4)
        return;
    evo_executor_lock(executor);
    if (evo_item_is_pending(item) && evo_shed_will_miss_deadline(item))
        evo_slot_drop_pending(item, EVO_EFULL);
    evo_executor_unlock_and_deliver(executor);
}

static void cancel_matching_items(const struct evo_fifo *fifo, const struct evo_sink *sink)
{
    for (struct evo_item *item = fifo->head, *next; item; item = next) {
        next = item->next;
        if (item->work && (!sink || item->sink == sink))
            evo_slot_drop_pending(item, EVO_ECANCELED);
    }
}

void evo_executor_cancel_tasks(struct evo_executor *executor, const struct evo_sink *sink)
{
    if (!sink) {
        executor->all_tasks_cancelled = true;
        EVO_LIST_FOR_EACH (link, &executor->blocked_tasks) {
            struct evo_blocked_task *task = EVO_CONTAINER_OF(link, struct evo_blocked_task, link);
            task->cancel(task);
        }
    }
    /* Cancel in the order in which a task passes through the FIFOs, so that a freed slot goes only
     * to a task that is not being cancelled. */
    cancel_matching_items(&executor->pool.capacity_waiters, sink);
    EVO_LIST_FOR_EACH (link, &executor->lanes) {
        const evo_pool *lane = EVO_CONTAINER_OF(link, evo_pool, link);
        cancel_matching_items(&lane->capacity_waiters, sink);
        cancel_matching_items(&lane->backlog, sink);
    }
    for (enum evo_level level = 0; level < EVO_LEVEL_COUNT; level++)
        cancel_matching_items(&executor->queue.levels[level], sink);
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        evo_task *task = EVO_CONTAINER_OF(link, evo_task, link);
        if (task->item && (!sink || task->item->sink == sink))
            signal_task(executor, task);
    }
}

void evo_pool_cancel_tasks(evo_pool *pool, const struct evo_sink *sink)
{
    evo_executor_lock(pool->executor);
    evo_executor_cancel_tasks(pool->executor, sink);
    evo_executor_unlock_and_deliver(pool->executor);
}

static void abandon_running_tasks(struct evo_executor *executor)
{
    executor->abandoned = true;
    evo_executor_abandon_changes(executor);
    pthread_cond_broadcast(&executor->state_changed);
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        evo_task *task = EVO_CONTAINER_OF(link, evo_task, link);
        struct evo_sink *sink = task->item ? task->item->sink : NULL;
        if (sink && sink->abandon && !task->abandoned) {
            task->abandoned = true;
            sink->abandon(task->item);
        }
    }
}

struct evo_stuck_tasks evo_pool_abandon(evo_pool *pool, bool include_idle_threads)
{
    struct evo_executor *executor = pool->executor;
    evo_executor_lock(executor);
    size_t task_count = evo_executor_list_tasks(executor, NULL, 0);
    struct evo_stuck_tasks stuck_tasks = {
        .abandoned = task_count || (include_idle_threads && !executor->terminated),
        .tasks = task_count ? calloc(task_count, sizeof *stuck_tasks.tasks) : NULL};
    if (stuck_tasks.tasks)
        stuck_tasks.count = evo_executor_list_tasks(executor, stuck_tasks.tasks, task_count);
    if (stuck_tasks.abandoned)
        abandon_running_tasks(executor);
    evo_executor_unlock_and_deliver(executor);
    return stuck_tasks;
}
