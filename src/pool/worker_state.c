#include "pool/worker_state.h"

#include "pool/state_change.h"
#include "pool/worker.h"

int evo_run_start_hook(evo_task *task)
{
    const evo_pool_config *config = &task->executor->config;
    if (!config->worker_start)
        return 0;
    int status = evo_executor_may_call_hooks(task->executor)
                     ? config->worker_start(&task->worker_state, config->context)
                     : EVO_ESHUTDOWN;
    return EVO_MIN(status, 0);
}

void evo_run_exit_hook(const evo_task *task)
{
    const evo_pool_config *config = &task->executor->config;
    if (config->worker_exit && evo_executor_may_call_hooks(task->executor))
        config->worker_exit(task->worker_state, config->context);
}

static struct evo_state_change *get_change(struct evo_link *link)
{
    return EVO_CONTAINER_OF(link, struct evo_state_change, link);
}

static void notify_if_finished(struct evo_state_change *change)
{
    if (change->running_count || (change->remaining_count && !change->is_stopped))
        return;
    change->is_pending = false;
    evo_list_remove(&change->link);
    change->notify(change);
}

static void stop_change(struct evo_state_change *change, int status)
{
    change->status = change->status ? change->status : status;
    change->is_stopped = true;
    notify_if_finished(change);
}

static void record_change_result(struct evo_state_change *change, int status)
{
    change->status = change->status ? change->status : status;
    change->remaining_count--;
    notify_if_finished(change);
}

static void publish_change(struct evo_executor *executor, struct evo_state_change *change)
{
    change->sequence_number = ++executor->last_change_number;
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        evo_task *context = EVO_CONTAINER_OF(link, evo_task, link);
        if (!context->has_pending_changes) {
            context->renewed_number = context->updated_number = change->sequence_number - 1;
            context->has_pending_changes = true;
            executor->outdated_context_count++;
        }
        atomic_store(&context->state_is_stale, true);
        change->remaining_count++;
    }
    if (!change->update) {
        atomic_store(&executor->last_renewal_number, change->sequence_number);
        /* Cancel the start backoff: the cause of `worker_start` failures may have been fixed. */
        executor->next_start_time_ns = 0;
    }
    change->is_pending = true;
    evo_list_append(&executor->state_changes, &change->link);
    evo_executor_wake_all(executor);
    notify_if_finished(change);
}

int evo_state_change_start(struct evo_state_change *change)
{
    struct evo_executor *executor = change->pool->executor;
    evo_executor_lock(executor);
    int status = evo_pool_is_closed_locked(change->pool) ? EVO_ESHUTDOWN : 0;
    if (!status)
        publish_change(executor, change);
    evo_executor_unlock_and_deliver(executor);
    return status;
}

void evo_state_change_cancel(struct evo_state_change *change)
{
    struct evo_executor *executor = change->pool->executor;
    evo_executor_lock(executor);
    /* If the last workers are already running the update, it keeps their result. */
    if (change->is_pending && change->remaining_count > change->running_count)
        stop_change(change, EVO_ECANCELED);
    evo_executor_unlock_and_deliver(executor);
}

void evo_executor_stop_renewals(struct evo_executor *executor)
{
    EVO_LIST_FOR_EACH (link, &executor->state_changes)
        if (!get_change(link)->update)
            stop_change(get_change(link), EVO_ESHUTDOWN);
}

void evo_executor_abandon_changes(struct evo_executor *executor)
{
    EVO_LIST_FOR_EACH (link, &executor->state_changes) {
        struct evo_state_change *change = get_change(link);
        if (change->running_count && !change->is_abandoned) {
            change->is_abandoned = true;
            change->abandon(change);
        }
        stop_change(change, EVO_ESHUTDOWN);
    }
}

/* Returns the oldest update that `context` must still apply, or NULL. */
static struct evo_state_change *find_next_update(struct evo_executor *executor,
                                                 const evo_task *context)
{
    EVO_LIST_FOR_EACH (link, &executor->state_changes) {
        struct evo_state_change *change = get_change(link);
        if (change->update && !change->is_stopped &&
            change->sequence_number > context->updated_number)
            return change;
    }
    return NULL;
}

/* Returns true if `context` must apply the renewals up to `renewal_number`, and no older update. */
static bool is_renewal_next(struct evo_executor *executor, const evo_task *context,
                            uint64_t renewal_number)
{
    if (!context->has_pending_changes || renewal_number <= context->renewed_number)
        return false;
    const struct evo_state_change *update = find_next_update(executor, context);
    return !update || renewal_number < update->sequence_number;
}

static void record_renewals(struct evo_executor *executor, evo_task *context,
                            uint64_t renewal_number, int status)
{
    EVO_LIST_FOR_EACH (link, &executor->state_changes) {
        struct evo_state_change *change = get_change(link);
        if (!change->update && change->sequence_number > context->renewed_number &&
            change->sequence_number <= renewal_number)
            record_change_result(change, status);
    }
    context->renewed_number = renewal_number;
}

static void clear_pending_changes(struct evo_executor *executor, evo_task *context)
{
    executor->outdated_context_count -= context->has_pending_changes;
    context->has_pending_changes = false;
    atomic_store(&context->state_is_stale, false);
}

void evo_executor_skip_changes(struct evo_executor *executor, evo_task *context, int status)
{
    if (!context->has_pending_changes)
        return;
    record_renewals(executor, context, executor->last_change_number, status);
    EVO_LIST_FOR_EACH (link, &executor->state_changes) {
        struct evo_state_change *change = get_change(link);
        if (change->update && !change->is_stopped &&
            change->sequence_number > context->updated_number)
            record_change_result(change, 0);
    }
    clear_pending_changes(executor, context);
}

/* Runs in the same critical section as the step that it follows, so that the pool is idle by the
 * time that the loop sees the completion of its last change. */
static void clear_if_up_to_date(struct evo_executor *executor, evo_task *context)
{
    if (!context->has_pending_changes ||
        (atomic_load(&executor->last_renewal_number) <= context->renewed_number &&
         !find_next_update(executor, context)))
        clear_pending_changes(executor, context);
}

static void record_start_result(struct evo_executor *executor, int status)
{
    bool recovered = executor->start_status && !status;
    uint64_t backoff_ns = EVO_MAX(2 * executor->start_backoff_ns, EVO_MIN_START_BACKOFF_NS);
    /* A single failure may be transient, so the backoff begins with the second consecutive one. */
    executor->start_backoff_ns =
        status && executor->start_status ? EVO_MIN(backoff_ns, EVO_MAX_START_BACKOFF_NS) : 0;
    executor->next_start_time_ns = status ? evo_get_time_ns() + executor->start_backoff_ns : 0;
    executor->start_status = status;
    if (!executor->first_start_error)
        executor->first_start_error = status;
    pthread_cond_broadcast(&executor->state_changed);
    if (recovered)
        evo_workers_grow_for_tasks(executor, executor->in_flight_count);
}

static int create_state(struct evo_worker *worker)
{
    worker->task.worker_state = NULL;
    int status = evo_run_start_hook(&worker->task);
    if (status)
        evo_log("thread %s failed in `worker_start`: %s", worker->name, evo_strerror(status));
    return status;
}

int evo_worker_init_state(struct evo_executor *executor, struct evo_worker *worker, int status)
{
    /* The new state satisfies only the renewals that began before `worker_start`. */
    uint64_t renewal_number = atomic_load(&executor->last_renewal_number);
    if (!status)
        status = create_state(worker);
    evo_executor_lock(executor);
    executor->starting_count--;
    record_start_result(executor, status);
    if (status)
        evo_executor_skip_changes(executor, &worker->task, status);
    else if (is_renewal_next(executor, &worker->task, renewal_number))
        record_renewals(executor, &worker->task, renewal_number, 0);
    clear_if_up_to_date(executor, &worker->task);
    return status;
}

/* A broken state cannot serve tasks, so it is destroyed even if no replacement can be created. */
static int replace_broken_state(struct evo_executor *executor, struct evo_worker *worker)
{
    worker->task.state_is_broken = false;
    executor->starting_count++;
    evo_executor_unlock_and_deliver(executor);
    evo_run_exit_hook(&worker->task);
    return evo_worker_init_state(executor, worker, 0);
}

/* Creates the new state first, so that `worker` keeps the old state if `worker_start` fails. */
static void replace_working_state(struct evo_executor *executor, struct evo_worker *worker)
{
    evo_task *task = &worker->task;
    void *old_state = task->worker_state;
    uint64_t renewal_number = atomic_load(&executor->last_renewal_number);
    evo_executor_unlock_and_deliver(executor);
    int status = create_state(worker);
    void *new_state = task->worker_state;
    task->worker_state = old_state;
    if (!status) {
        evo_run_exit_hook(task);
        task->worker_state = new_state;
    }
    evo_executor_lock(executor);
    if (!status)
        record_start_result(executor, 0);
    record_renewals(executor, task, renewal_number, status);
}

static void apply_update(struct evo_executor *executor, evo_task *task,
                         struct evo_state_change *change)
{
    task->updated_number = change->sequence_number;
    change->running_count++;
    evo_executor_unlock_and_deliver(executor);
    int status = change->update(task->worker_state, change->arg);
    evo_executor_lock(executor);
    change->running_count--;
    record_change_result(change, EVO_MIN(status, 0));
}

int evo_worker_apply_next_change(struct evo_executor *executor, struct evo_worker *worker)
{
    evo_task *task = &worker->task;
    worker->state = EVO_STARTING;
    if (task->state_is_broken)
        return replace_broken_state(executor, worker);
    struct evo_state_change *update = find_next_update(executor, task);
    if (is_renewal_next(executor, task, atomic_load(&executor->last_renewal_number)))
        replace_working_state(executor, worker);
    else if (update)
        apply_update(executor, task, update);
    clear_if_up_to_date(executor, task);
    return 0;
}
