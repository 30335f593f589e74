/* Reading a pool's statistics. */
#include "pool/stats.h"
#include "pool/introspection.h"
#include "util/text.h"

enum { MIN_SAMPLE_RUN_NS = 10000000, WORKER_BATCH_SIZE = 64 };

static uint64_t get_oldest_timestamp(const struct evo_fifo *fifo, bool is_sorted,
                                     uint64_t oldest_ns)
{
    for (const struct evo_item *item = fifo->head; item; item = item->next) {
        if (!item->work)
            continue; /* The placeholder of a submitter. */
        oldest_ns = EVO_MIN(oldest_ns, item->timestamp);
        if (is_sorted)
            break;
    }
    return oldest_ns;
}

static uint64_t get_oldest_submit_time(const struct evo_executor *executor)
{
    uint64_t oldest_ns =
        get_oldest_timestamp(&executor->pool.capacity_waiters, true, EVO_NO_DEADLINE);
    /* A task promoted from a lane's backlog is queued behind newer tasks. */
    bool is_sorted = !executor->over_capacity_count;
    EVO_LIST_FOR_EACH (link, &executor->lanes) {
        const evo_pool *lane = EVO_CONTAINER_OF(link, evo_pool, link);
        oldest_ns = get_oldest_timestamp(&lane->backlog, true, oldest_ns);
        oldest_ns = get_oldest_timestamp(&lane->capacity_waiters, true, oldest_ns);
    }
    for (enum evo_level level = 0; level < EVO_LEVEL_COUNT; level++)
        oldest_ns = get_oldest_timestamp(&executor->queue.levels[level], is_sorted, oldest_ns);
    return oldest_ns;
}

static uint64_t get_oldest_start_time(const struct evo_executor *executor)
{
    uint64_t oldest_ns = EVO_NO_DEADLINE;
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        const evo_task *task = EVO_CONTAINER_OF(link, evo_task, link);
        if (task->item)
            oldest_ns = EVO_MIN(oldest_ns, task->start_time_ns);
    }
    return oldest_ns;
}

int evo_pool_get_stats(evo_pool *pool, evo_pool_stats *stats)
{
    int status = evo_pool_check(pool, __func__);
    if (status || !stats)
        return status ? status : EVO_INVALID("stats is NULL");
    struct evo_executor *executor = pool->executor;
    evo_executor_lock(executor);
    uint64_t now_ns = evo_get_time_ns();
    size_t active_count = evo_executor_get_active_count(executor);
    *stats = executor->pool.stats;
    stats->shut_down = evo_pool_is_closed_locked(&executor->pool);
    stats->terminated = executor->terminated;
    stats->threads = executor->thread_count;
    stats->active = active_count + executor->inline_run_count;
    stats->queued = evo_executor_get_queued_count(executor);
    stats->waiting_tasks = executor->pool.waiting_task_count;
    stats->waiting_submitters = executor->waiting_submitter_count;
    stats->concurrency_limit = EVO_MIN(executor->concurrency_limit, executor->limits.max_threads);
    stats->limit_reason = executor->adaptive.controller.reason;
    stats->succeeded = executor->succeeded_count;
    stats->submitted = stats->active + stats->queued + stats->succeeded + stats->failed +
                       stats->cancelled + stats->discarded + stats->expired;
    stats->oldest_queued_ns =
        stats->queued ? evo_get_elapsed_ns(get_oldest_submit_time(executor), now_ns) : 0;
    stats->oldest_running_ns = evo_get_elapsed_ns(get_oldest_start_time(executor), now_ns);
    evo_executor_unlock_and_deliver(executor);
    return 0;
}

int evo_lane_get_stats(evo_pool *lane, evo_lane_stats *stats)
{
    int status = evo_pool_check_lane(lane, __func__);
    if (status || !stats)
        return status ? status : EVO_INVALID("stats is NULL");
    evo_executor_lock(lane->executor);
    const evo_pool_stats *counters = &lane->stats;
    *stats = (evo_lane_stats){
        .active = lane->admitted_count - lane->queued_count - lane->delivering_count,
        .queued = lane->queued_count + lane->backlog_count + lane->waiting_task_count,
        .waiting_tasks = lane->waiting_task_count,
        .succeeded = counters->succeeded,
        .failed = counters->failed,
        .cancelled = counters->cancelled,
        .discarded = counters->discarded,
        .expired = counters->expired,
        .rejected = counters->rejected,
        .queue_wait = counters->queue_wait,
        .run_time = counters->run_time};
    evo_executor_unlock_and_deliver(lane->executor);
    return 0;
}

size_t evo_executor_list_tasks(struct evo_executor *executor, evo_task_info *tasks, size_t capacity)
{
    uint64_t now_ns = evo_get_time_ns();
    size_t count = 0;
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        evo_task *task = EVO_CONTAINER_OF(link, evo_task, link);
        if (!task->item || count++ >= capacity)
            continue;
        evo_task_info *info = &tasks[count - 1];
        *info = (evo_task_info){.id = task->id,
                                .running_ns = evo_get_elapsed_ns(task->start_time_ns, now_ns),
                                .work = task->item->work,
                                .cancelled = evo_task_cancelled(task)};
        evo_task_copy_label(task, info->label,
                            evo_context_get_label(task->item->context, task->item->pool->name));
        evo_text_copy(info->thread, sizeof info->thread,
                      task->worker ? task->worker->name : "caller");
    }
    return count;
}

int evo_pool_running_tasks(evo_pool *pool, evo_task_info *tasks, size_t capacity)
{
    int status = evo_pool_check(pool, __func__);
    if (status || (!tasks && capacity))
        return status ? status : EVO_INVALID("tasks is NULL, but capacity is %zu", capacity);
    evo_executor_lock(pool->executor);
    size_t count = evo_executor_list_tasks(pool->executor, tasks, capacity);
    evo_executor_unlock_and_deliver(pool->executor);
    return (int)count;
}

/* Copies up to WORKER_BATCH_SIZE workers whose number exceeds `*last_number`, and updates it.
 * Workers appear in `task_contexts` in ascending order of number. */
static size_t copy_worker_infos(struct evo_executor *executor, uint64_t *last_number,
                                struct evo_worker_info worker_infos[WORKER_BATCH_SIZE])
{
    static const char *const state_names[] = {[EVO_STARTING] = "starting",
                                              [EVO_RUNNING] = "running",
                                              [EVO_SEARCHING] = "searching",
                                              [EVO_SLEEPING] = "idle",
                                              [EVO_EXITING] = "exiting"};
    size_t count = 0;
    uint64_t now_ns = evo_get_coarse_time_ns();
    evo_executor_lock(executor);
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        const evo_task *task = EVO_CONTAINER_OF(link, evo_task, link);
        const struct evo_worker *worker = task->worker;
        if (!worker || worker->sequence_number <= *last_number)
            continue;
        *last_number = worker->sequence_number;
        worker_infos[count] = (struct evo_worker_info){
            .state = state_names[worker->state],
            .id = worker->id,
            .running_ns = task->item ? evo_get_elapsed_ns(task->start_time_ns, now_ns) : 0};
        memcpy(worker_infos[count].name, worker->name, sizeof worker->name);
        if (++count == WORKER_BATCH_SIZE)
            break;
    }
    evo_executor_unlock_and_deliver(executor);
    return count;
}

void evo_pool_for_each_worker(evo_pool *pool, void (*visit)(const struct evo_worker_info *, void *),
                              void *context)
{
    struct evo_worker_info worker_infos[WORKER_BATCH_SIZE];
    uint64_t last_number = 0;
    for (size_t count = WORKER_BATCH_SIZE; count == WORKER_BATCH_SIZE;) {
        count = copy_worker_infos(pool->executor, &last_number, worker_infos);
        for (size_t i = 0; i < count; i++)
            visit(&worker_infos[i], context);
    }
}

static void visit_fifo_items(const struct evo_fifo *fifo,
                             void (*visit)(const struct evo_item *, void *), void *context)
{
    for (const struct evo_item *item = fifo->head; item; item = item->next)
        if (item->work) /* Skip the placeholders of waiting submitters. */
            visit(item, context);
}

void evo_pool_for_each_item(evo_pool *pool, void (*visit)(const struct evo_item *, void *),
                            void *context)
{
    struct evo_executor *executor = pool->executor;
    evo_executor_lock(executor);
    visit_fifo_items(&executor->pool.capacity_waiters, visit, context);
    EVO_LIST_FOR_EACH (link, &executor->lanes) {
        const evo_pool *lane = EVO_CONTAINER_OF(link, evo_pool, link);
        visit_fifo_items(&lane->capacity_waiters, visit, context);
        visit_fifo_items(&lane->backlog, visit, context);
    }
    for (enum evo_level level = 0; level < EVO_LEVEL_COUNT; level++)
        visit_fifo_items(&executor->queue.levels[level], visit, context);
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        const evo_task *task = EVO_CONTAINER_OF(link, evo_task, link);
        if (task->item)
            visit(task->item, context);
    }
    evo_executor_unlock_and_deliver(executor);
}

static void add_worker_times(const struct evo_worker_info *worker, void *totals)
{
    struct evo_thread_times times = {0};
    evo_thread_add_times(worker->id, &times);
    evo_task_times_add(totals, &(struct evo_task_times){.wall_ns = worker->running_ns,
                                                        .cpu_ns = times.computing_ns,
                                                        .runnable_ns = times.runnable_ns});
}

static int suggest_thread_count(const struct evo_task_times *times, unsigned cpu_count)
{
    return (int)EVO_MIN(evo_estimate_thread_count(times, cpu_count) + 0.5, EVO_MAX_THREADS);
}

/* Requires the lock, and releases it while it reads the workers' times. */
static int suggest_for_fixed_pool(struct evo_executor *executor)
{
    struct evo_task_times totals = {.wall_ns = executor->total_run_ns,
                                    .cpu_ns = executor->exited_times.computing_ns,
                                    .runnable_ns = executor->exited_times.runnable_ns};
    evo_executor_unlock_and_deliver(executor);
    evo_pool_for_each_worker(&executor->pool, add_worker_times, &totals);
    unsigned cpu_count = (unsigned)evo_cpu_count();
    evo_executor_lock(executor);

    const struct evo_task_times *previous = &executor->suggestion_times;
    struct evo_task_times times = {
        .wall_ns = evo_get_elapsed_ns(previous->wall_ns, totals.wall_ns),
        .cpu_ns = evo_get_elapsed_ns(previous->cpu_ns, totals.cpu_ns),
        .runnable_ns = evo_get_elapsed_ns(previous->runnable_ns, totals.runnable_ns)};
    if (times.wall_ns >= MIN_SAMPLE_RUN_NS) {
        executor->suggestion_times = totals;
        executor->suggested_thread_count = suggest_thread_count(&times, cpu_count);
    }
    return executor->suggested_thread_count ? executor->suggested_thread_count : EVO_EPENDING;
}

int evo_pool_suggest_threads(evo_pool *pool)
{
    int status = evo_pool_check(pool, __func__);
    if (status)
        return status;
    struct evo_executor *executor = pool->executor;
    const struct evo_task_times *times = &executor->adaptive.controller.times;
    evo_executor_lock(executor);
    if (!evo_executor_is_adaptive(executor))
        status = suggest_for_fixed_pool(executor);
    else if (times->measurement_count)
        status = suggest_thread_count(times, evo_adaptive_get_cpu_count(executor));
    else
        status = EVO_EPENDING;
    evo_executor_unlock_and_deliver(executor);
    return status;
}

const char *evo_get_limit_reason_name(uint64_t reason)
{
    static const char *const names[EVO_LIMIT_REASON_COUNT] = {
        [EVO_LIMIT_CONFIGURED] = "configured",
        [EVO_LIMIT_TASKS_BLOCK] = "tasks_block",
        [EVO_LIMIT_TASKS_COMPUTE] = "tasks_compute",
        [EVO_LIMIT_STALLED] = "stalled",
        [EVO_LIMIT_NO_GAIN] = "no_gain",
        [EVO_LIMIT_CPUS_SHARED] = "cpus_shared",
        [EVO_LIMIT_CPUS_IDLE] = "cpus_idle",
        [EVO_LIMIT_CPUS_CONTENDED] = "cpus_contended"};
    return names[reason];
}

bool evo_pool_is_idle(evo_pool *pool, uint64_t *finished_count)
{
    struct evo_executor *executor = pool->executor;
    evo_executor_lock(executor);
    bool is_idle = !executor->in_flight_count && !executor->starting_count;
    /* A worker delivers results after it has released the lock, so its `state` is not enough. */
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        evo_task *context = EVO_CONTAINER_OF(link, evo_task, link);
        is_idle = is_idle && context->worker && context->worker->state == EVO_SLEEPING &&
                  evo_parker_is_parked(&context->parker);
    }
    *finished_count = executor->succeeded_count + executor->pool.stats.failed;
    evo_executor_unlock_and_deliver(executor);
    return is_idle;
}
