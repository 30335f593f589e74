#include "pool/executor.h"

#include "os/sync.h"
#include "pool/submission_queue.h"

/* The innermost hook that is running on this thread. */
static _Thread_local const struct evo_hook *current_hook;

void evo_executor_lock(struct evo_executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    evo_submission_queue_close(executor);
}

void evo_executor_mark_searching(struct evo_executor *executor, struct evo_worker *worker)
{
    evo_list_remove(&worker->sleeping_link);
    worker->state = EVO_SEARCHING;
    executor->searching_count++;
    if (executor->polling_worker == worker)
        executor->polling_worker = NULL;
    if (executor->adaptive.monitor == worker)
        executor->adaptive.monitor = NULL;
}

/* Marks one sleeping worker as searching. Returns the parker to pass to evo_parker_finish_wake()
 * after the lock is released, or NULL. */
static struct evo_parker *signal_one_worker(struct evo_executor *executor)
{
    struct evo_worker *worker =
        EVO_CONTAINER_OF(executor->sleeping_workers.prev, struct evo_worker, sleeping_link);
    evo_executor_mark_searching(executor, worker);
    return evo_parker_signal(&worker->task.parker) ? &worker->task.parker : NULL;
}

static void notify_spinning_worker(struct evo_executor *executor)
{
    if (executor->has_spinning_worker &&
        !atomic_load_explicit(&executor->work_available, memory_order_relaxed))
        atomic_store_explicit(&executor->work_available, true, memory_order_relaxed);
}

void evo_executor_wake_all(struct evo_executor *executor)
{
    while (!evo_list_is_empty(&executor->sleeping_workers))
        evo_parker_finish_wake(signal_one_worker(executor));
    notify_spinning_worker(executor);
}

/* Returns 2 while there are more CPUs than running tasks, because the kernel may queue one woken
 * worker on a busy CPU while another CPU is idle. */
static size_t get_target_searching_count(const struct evo_executor *executor)
{
    size_t running_count = evo_executor_get_running_count(executor);
    return executor->cpu_count > EVO_MAX(running_count, 1) ? 2 : 1;
}

static bool needs_wakeup(const struct evo_executor *executor)
{
    size_t needed_count = evo_executor_get_startable_count(executor);
    /* At the limit, the woken worker becomes the monitor. */
    if (!needed_count && executor->queue.count && !executor->adaptive.monitor)
        needed_count = 1;
    return executor->searching_count < needed_count &&
           executor->searching_count < get_target_searching_count(executor) &&
           !evo_list_is_empty(&executor->sleeping_workers);
}

static enum evo_submission_state choose_submission_state(const struct evo_executor *executor)
{
    const evo_pool *pool = &executor->pool;
    if (pool->closed_epoch || (executor->config.queue_target_ms && executor->overloaded) ||
        executor->grant_count || pool->capacity_waiters.head)
        return EVO_SUBMISSIONS_CLOSED;
    if (executor->searching_count || evo_list_is_empty(&executor->sleeping_workers) ||
        (evo_executor_is_at_limit(executor) && executor->adaptive.monitor))
        return EVO_SUBMISSIONS_OPEN;
    return executor->polling_worker ? EVO_SUBMISSIONS_OPEN_TO_LOOPS : EVO_SUBMISSIONS_CLOSED;
}

/* Restores the invariant in executor.h. Returns the parker to pass to evo_parker_finish_wake(), or
 * NULL. */
static struct evo_parker *ensure_searching_worker(struct evo_executor *executor,
                                                  struct evo_wakeups *wakeups)
{
    struct evo_parker *parker_to_wake = NULL;
    for (bool has_signalled = false;;) {
        if (!has_signalled && needs_wakeup(executor) &&
            !(executor->polling_worker && evo_wakeups_add(wakeups, executor))) {
            parker_to_wake = signal_one_worker(executor);
            has_signalled = true;
        }
        enum evo_submission_state state = choose_submission_state(executor);
        if (state == executor->submission_state)
            break;
        /* This may move tasks to `queue` that need a searching worker, so repeat the check. */
        evo_submission_queue_set_state(executor, state);
    }
    if (executor->queue.count)
        notify_spinning_worker(executor);
    return parker_to_wake;
}

static void check_termination(struct evo_executor *executor)
{
    if (executor->terminated || executor->in_flight_count || executor->inline_run_count ||
        executor->live_thread_count || evo_executor_has_held_slots(executor))
        return;
    executor->terminated = true;
    pthread_cond_broadcast(&executor->state_changed);
    evo_waiters_notify_all(&executor->termination_waiters);
}

static void report_unobserved_failure(const evo_pool *pool, int status, const char *label,
                                      void *arg)
{
    const struct evo_executor *executor = pool ? pool->executor : NULL;
    if (!label)
        label = pool ? pool->name : "unnamed";
    if (executor && executor->config.on_error && !atomic_load(&executor->freed))
        executor->config.on_error(status, label, arg, executor->config.context);
    else
        evo_log("task \"%s\" failed and has no completion callback: %s", label,
                evo_strerror(status));
}

void evo_item_report_failure(struct evo_item *item, const char *label)
{
    struct evo_context *outer_context = evo_context_swap(item->context);
    if (item->is_unobserved)
        report_unobserved_failure(item->pool, item->status, label, item->arg);
    else if (item->sink->on_failure)
        item->sink->on_failure(item, label);
    evo_context_swap(outer_context);
}

void evo_item_deliver(struct evo_item *item)
{
    evo_pool *lane = item->pool->is_lane ? item->pool : NULL;
    if (item->state == EVO_ITEM_DROPPED)
        evo_item_report_failure(item, NULL);
    item->sink->deliver(item);
    if (lane)
        evo_pool_unref(lane);
}

static void deliver_items(struct evo_item *item)
{
    for (struct evo_item *next; item; item = next) {
        next = item->next;
        evo_item_deliver(item);
    }
}

/* Runs the interrupt callbacks and delivers `completed_items`, then releases one reference to the
 * pool. */
static void deliver_with_hooks(struct evo_executor *executor, evo_task *interrupted_tasks,
                               struct evo_item *completed_items)
{
    struct evo_hook hook = {executor, current_hook, .blocking = true};
    current_hook = &hook;
    while (interrupted_tasks) {
        evo_task *task = interrupted_tasks;
        interrupted_tasks = task->next_interrupted;
        evo_task_interrupt(task);
    }
    deliver_items(completed_items);
    evo_hook_leave(&hook);
    evo_executor_unlock_and_deliver(executor);
    evo_pool_unref(&executor->pool);
}

void evo_executor_unlock_and_deliver_from_loop(struct evo_executor *executor,
                                               struct evo_wakeups *wakeups)
{
    struct evo_parker *parker_to_wake = ensure_searching_worker(executor, wakeups);
    if (EVO_UNLIKELY(executor->shut_down))
        check_termination(executor);
    struct evo_deferred_actions deferred = executor->deferred;
    if (deferred.completed_items.head || deferred.lane || deferred.runs_hooks)
        executor->deferred = (struct evo_deferred_actions){0};
    if (EVO_UNLIKELY(deferred.runs_hooks)) {
        executor->running_hook_count++;
        evo_pool_ref(&executor->pool);
    }
    /* Once the lock is released, another thread may free the pool. */
    pthread_mutex_unlock(&executor->lock);

    evo_parker_finish_wake(parker_to_wake);
    if (EVO_UNLIKELY(deferred.runs_hooks))
        deliver_with_hooks(executor, deferred.interrupted_tasks, deferred.completed_items.head);
    else
        deliver_items(deferred.completed_items.head);
    if (deferred.lane)
        evo_pool_unref(deferred.lane);
}

void evo_executor_unlock_and_deliver(struct evo_executor *executor)
{
    evo_executor_unlock_and_deliver_from_loop(executor, NULL);
}

bool evo_executor_wait(struct evo_executor *executor, pthread_cond_t *cond, uint64_t deadline_ns)
{
    evo_parker_finish_wake(ensure_searching_worker(executor, NULL));
    bool before_deadline = evo_cond_wait(cond, &executor->lock, deadline_ns);
    evo_submission_queue_close(executor);
    return before_deadline;
}

void evo_hook_enter(struct evo_hook *hook, struct evo_executor *executor)
{
    *hook = (struct evo_hook){executor, current_hook, .blocking = false};
    current_hook = hook;
    executor->running_hook_count++;
    evo_executor_unlock_and_deliver(executor);
}

void evo_hook_leave(const struct evo_hook *hook)
{
    current_hook = hook->outer;
    evo_executor_lock(hook->executor);
    hook->executor->running_hook_count--;
    pthread_cond_broadcast(&hook->executor->state_changed);
}

void evo_report_failure(evo_pool *pool, int status, const char *label, void *arg)
{
    if (!pool || pool->generation != evo_generation) {
        report_unobserved_failure(NULL, status, label, arg);
        return;
    }
    struct evo_hook hook;
    evo_executor_lock(pool->executor);
    evo_hook_enter(&hook, pool->executor);
    report_unobserved_failure(pool, status, label, arg);
    evo_hook_leave(&hook);
    evo_executor_unlock_and_deliver(pool->executor);
}

size_t evo_count_hooks_on_current_thread(const struct evo_executor *executor)
{
    size_t hook_count = 0;
    for (const struct evo_hook *hook = current_hook; hook; hook = hook->outer)
        hook_count += hook->executor == executor;
    return hook_count;
}

/* Returns true if this thread is in a blocking hook of `executor`, or of any executor if that is
 * NULL. */
static bool is_in_blocking_hook(const struct evo_executor *executor)
{
    const struct evo_hook *hook = current_hook;
    while (hook && !(hook->blocking && (!executor || hook->executor == executor)))
        hook = hook->outer;
    return hook != NULL;
}

bool evo_is_in_blocking_hook(void)
{
    return is_in_blocking_hook(NULL);
}

bool evo_pool_may_wait_for_caller(const evo_pool *pool)
{
    return is_in_blocking_hook(pool->executor) || evo_task_find_on_current_thread(pool->executor);
}
