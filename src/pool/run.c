#include "pool/run.h"

#include "os/probe.h"
#include "pool/shed.h"
#include "pool/submission_queue.h"
#include "pool/timing.h"
#include "pool/worker_state.h"

_Thread_local struct evo_context *evo_current_context;

struct run_interval {
    uint64_t start_ns, end_ns;
};

static struct run_interval call_work_function(const struct evo_executor *executor, evo_task *task,
                                              bool is_timed)
{
    struct evo_item *item = task->item;
    const evo_pool_config *config = &executor->config;
    struct evo_context *outer_context = evo_context_swap(item->context);
    if (item->value)
        evo_value_notify_observers(item->value, true);
    if (EVO_UNLIKELY(config->before_task) && evo_executor_may_call_hooks(executor))
        config->before_task(task, item->arg, config->context);

    struct run_interval interval = {.start_ns = is_timed ? evo_get_time_ns() : 0};
    EVO_PROBE(start, &executor->pool.name[0], item, item->work);
    int status = item->work(task, item->arg);
    if (EVO_UNLIKELY(item->sink->convert_result))
        status = item->sink->convert_result(item, status);
    EVO_PROBE(finish, &executor->pool.name[0], item, status);
    interval.end_ns = is_timed ? evo_get_time_ns() : 0;

    if (EVO_UNLIKELY(config->after_task) && evo_executor_may_call_hooks(executor)) {
        evo_task_remove_interrupt(task);
        config->after_task(task, status, item->arg, config->context);
    }
    evo_task_finish(task);
    item->status = status;
    if (EVO_UNLIKELY(status < 0))
        evo_item_report_failure(item, task->label[0] ? task->label : NULL);
    evo_context_swap(outer_context);
    return interval;
}

static void begin_run(evo_task *task, struct evo_item *item)
{
    evo_task_begin(task, item);
    task->id++;
    task->start_time_ns = evo_get_coarse_time_ns();
    item->task_context = task;
    item->state = EVO_ITEM_RUNNING;
}

static void record_durations(evo_pool_stats *stats, const struct evo_item *item,
                             struct run_interval interval)
{
    evo_histogram_add(&stats->queue_wait, evo_get_elapsed_ns(item->timestamp, interval.start_ns),
                      item->weight);
    evo_histogram_add(&stats->run_time, interval.end_ns - interval.start_ns, item->weight);
}

static void end_run(struct evo_executor *executor, evo_task *task, struct run_interval interval)
{
    struct evo_item *item = task->item;
    evo_pool_stats *lane_stats = item->pool->is_lane ? &item->pool->stats : NULL;
    ++*(item->status < 0 ? &executor->pool.stats.failed : &executor->succeeded_count);
    if (lane_stats)
        ++*(item->status < 0 ? &lane_stats->failed : &lane_stats->succeeded);
    if (item->weight) {
        record_durations(&executor->pool.stats, item, interval);
        if (lane_stats)
            record_durations(lane_stats, item, interval);
        evo_shed_record_run(item->pool, evo_get_elapsed_ns(item->timestamp, interval.start_ns),
                            interval.end_ns - interval.start_ns);
        item->timestamp = interval.end_ns;
    }
    item->state = task->abandoned ? EVO_ITEM_LATE : EVO_ITEM_ENDED;
    task->item = NULL;
    task->abandoned = false;
}

/* While workers occupy every CPU, waking a loop for each result preempts a worker. So the wake-up
 * may be delayed to batch several results, by a small fraction of the tasks' queue wait. */
static void set_coalescing_delay(struct evo_executor *executor, struct evo_item *item,
                                 struct run_interval interval)
{
    enum { MIN_DELAY_US = 50, MAX_DELAY_US = 1000, QUEUE_WAIT_DIVISOR = 8, MIN_BATCH_SIZE = 3 };
    size_t thread_count = evo_executor_get_usable_thread_count(executor);
    if (item->weight) {
        uint64_t delay_us = EVO_MIN(evo_get_elapsed_ns(item->timestamp, interval.start_ns) /
                                        EVO_US / QUEUE_WAIT_DIVISOR,
                                    MAX_DELAY_US);
        bool should_coalesce =
            thread_count >= executor->cpu_count && delay_us >= MIN_DELAY_US &&
            delay_us * EVO_US * thread_count >= MIN_BATCH_SIZE * executor->pool.mean_run_ns;
        executor->coalescing_delay_us = should_coalesce ? (uint16_t)delay_us : 0;
    }
    if (executor->queue.count > thread_count)
        item->coalescing_delay_us = executor->coalescing_delay_us;
}

void evo_run_item(struct evo_executor *executor, evo_task *task, struct evo_item *item)
{
    struct evo_queue *queue = &executor->queue;
    enum evo_level level = item->pool->level;
    uint64_t estimate_ns = queue->has_priorities ? evo_queue_charge(queue, level) : 0;
    begin_run(task, item);
    evo_executor_unlock_and_deliver(executor);

    struct run_interval interval = call_work_function(executor, task, item->weight || estimate_ns);

    evo_executor_lock_keep_submissions_open(executor);
    if (estimate_ns)
        evo_queue_adjust_charge(queue, level, estimate_ns, interval.end_ns - interval.start_ns);
    if (item->weight) {
        executor->total_run_ns += (interval.end_ns - interval.start_ns) * item->weight;
        /* Collect the tasks submitted during the run, so that the peak statistics include them. */
        evo_submission_queue_collect(executor);
    }
    /* Never delay a lane's result: its task may have bypassed the queue, or may block the lane's
     * next task. */
    if (!item->pool->is_lane)
        set_coalescing_delay(executor, item, interval);
    end_run(executor, task, interval);
}

/* Runs the task between `worker_start` and `worker_exit`, so that it has worker state on the
 * caller's thread too. */
static struct run_interval call_with_worker_hooks(const struct evo_executor *executor,
                                                  evo_task *task)
{
    struct evo_item *item = task->item;
    int status = evo_run_start_hook(task);
    if (status) {
        item->status = status;
        item->weight = 0;
        evo_item_report_failure(item, NULL);
        return (struct run_interval){0};
    }
    struct run_interval interval = call_work_function(executor, task, item->weight);
    evo_run_exit_hook(task);
    return interval;
}

void evo_run_item_inline(struct evo_executor *executor, struct evo_item *item)
{
    const evo_task *outer_task = evo_task_find_on_current_thread(executor);
    evo_task task;
    evo_task_open(&task, executor);
    task.id = evo_task_get_first_id(++executor->last_context_number);
    task.worker_state = outer_task ? outer_task->worker_state : NULL;
    evo_list_append(&executor->task_contexts, &task.link);
    executor->inline_run_count++;
    executor->pool.stats.caller_ran++;
    evo_executor_update_peaks(executor);
    begin_run(&task, item);
    evo_executor_unlock_and_deliver(executor);

    struct run_interval interval = outer_task ? call_work_function(executor, &task, item->weight)
                                              : call_with_worker_hooks(executor, &task);

    evo_executor_lock(executor);
    end_run(executor, &task, interval);
    executor->inline_run_count--;
    evo_executor_skip_changes(executor, &task, 0);
    evo_list_remove(&task.link);
    evo_task_close(&task);
}
