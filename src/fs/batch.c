/* The task of an ordered call: it merges adjacent calls into a batch, and runs them. See call.h.
 *
 * All calls of a batch have the same executor, so they run with the credentials of their own pool,
 * and are cancelled or abandoned with it. They may belong to different loops. */
#include "fs/call.h"

/* How long evo_bridge_free() waits for a peer that accepts no byte. */
enum { CLOSING_POLL_TIMEOUT_MS = 1000 };

struct batch {
    struct evo_fs_call *first, *last;
    int count;
    struct evo_fs_request *requests[EVO_FS_MAX_MERGED];
};

/* Returns 0 if `call` may run, or the status with which it fails instead. */
static int get_start_error(struct evo_fs_call *call)
{
    if (atomic_load_explicit(&call->request.cancelled, memory_order_relaxed))
        return EVO_ECANCELED;
    if (call->start_error || call->has_started)
        return call->start_error;
    if (evo_operation_is_overdue(&call->operation))
        return EVO_ETIMEDOUT;
    /* The pool never sheds an EVO_ADMIT_ALWAYS item, and does not see a merged call. */
    uint64_t deadline_ns =
        atomic_load_explicit(&call->item.finish_deadline_ns, memory_order_relaxed);
    return deadline_ns && evo_get_time_ns() >= deadline_ns ? EVO_EFULL : 0;
}

static void add_to_batch(struct batch *batch, struct evo_fs_call *call)
{
    call->state = EVO_FS_RUNNING;
    call->has_started = true;
    call->next_in_batch = NULL;
    *(batch->count ? &batch->last->next_in_batch : &call->batch) = call;
    batch->last = call;
    batch->requests[batch->count++] = &call->request;
}

static bool try_merge(struct batch *batch, struct evo_fs_call *call)
{
    const struct evo_fs_request *previous = &batch->last->request;
    struct evo_fs_entry *entry = &call->entries[0];
    if (batch->count == EVO_FS_MAX_MERGED || call->request.merge_ops != previous->merge_ops ||
        entry->queue != batch->first->entries[0].queue || !evo_fs_queue_can_merge(entry) ||
        call->request.pool->executor != previous->pool->executor ||
        evo_fs_is_being_cancelled(call) || get_start_error(call) != 0 ||
        !previous->merge_ops->can_merge(previous, &call->request))
        return false;
    evo_fs_queue_grant(entry);
    add_to_batch(batch, call);
    return true;
}

/* Merges the calls that have no task. Returns true if it found a call that has one. It visits a
 * bounded number of entries, because flushes that cannot be merged stay in the list. */
static bool merge_blocked_calls(struct batch *batch)
{
    const struct evo_fs_entry *entry = &batch->first->entries[0];
    bool is_flush = entry->mode == EVO_FS_FLUSH;
    bool found_task = false;
    int visit_count = 0;
    struct evo_link *candidates =
        &entry->queue->entries[is_flush ? EVO_FS_ENTRY_AWAITING_FLUSH : EVO_FS_ENTRY_WAITING];
    EVO_LIST_FOR_EACH (link, candidates) {
        struct evo_fs_call *call = evo_fs_get_entry(link)->call;
        found_task |= call->has_task;
        bool is_merged = !call->has_task && try_merge(batch, call);
        if ((!is_merged && !is_flush) || ++visit_count == EVO_FS_MAX_MERGED)
            break;
    }
    return found_task;
}

/* In a serial pool, a call may be merged only if no other task would run before it. Its own task
 * stays in the pool, and finds it DONE. */
static bool merge_next_item(struct evo_item *item, void *arg)
{
    struct batch *batch = arg;
    pthread_mutex_t *lock = batch->first->lock;
    if (item->sink != &evo_fs_sink || evo_fs_get_item_call(item)->lock != lock)
        return false;
    pthread_mutex_lock(lock);
    bool is_merged = !batch->first->is_abandoned && try_merge(batch, evo_fs_get_item_call(item));
    pthread_mutex_unlock(lock);
    return is_merged;
}

static void run_batch(struct batch *batch)
{
    int status = batch->count > 1
                     ? batch->requests[0]->merge_ops->work(batch->requests, batch->count)
                     : EVO_FS_RUN_INDIVIDUALLY;
    for (struct evo_fs_call *call = batch->first; call; call = call->next_in_batch) {
        struct evo_context *outer_context = evo_context_swap(call->item.context);
        call->status =
            status == EVO_FS_RUN_INDIVIDUALLY ? evo_fs_run_request(&call->request) : status;
        evo_context_swap(outer_context);
    }
}

/* Called with `call->lock` held, and releases it. */
static int run_call(evo_task *task, struct evo_fs_call *call)
{
    struct evo_fs_request *request = &call->request;
    struct batch batch;
    batch.first = call;
    batch.count = 0;
    add_to_batch(&batch, call);
    bool found_task = request->merge_ops && merge_blocked_calls(&batch);
    if (!request->path)
        request->poll_timeout_ms =
            call->entries[0].queue->closing_count ? CLOSING_POLL_TIMEOUT_MS : 0;
    pthread_mutex_unlock(call->lock);

    if (found_task)
        evo_pool_visit_next_items(request->pool, merge_next_item, &batch);
    request->task = task;
    run_batch(&batch);
    request->task = NULL;
    if (call->status > 0) {
        if (evo_task_cancelled(task))
            atomic_store(&request->cancelled, true);
        evo_fs_release_lane(call);
        return 0;
    }
    /* If this is the last reference, closing the file here avoids a task on another worker. A call
     * on a file cannot do so, because the file contains its lock. */
    if (request->path && request->file) {
        evo_file_let_go(request->file, request->file_token);
        request->file = NULL;
    }
    return call->status;
}

int evo_fs_run_task(evo_task *task, void *arg)
{
    struct evo_fs_call *call = arg;
    struct evo_fs_actions actions = {0};
    pthread_mutex_lock(call->lock);
    if (call->state == EVO_FS_READY && !evo_fs_is_being_cancelled(call)) {
        int start_error = get_start_error(call);
        if (start_error == 0)
            return run_call(task, call);
        evo_fs_abort(call, start_error, &actions);
    }
    bool is_blocked = call->state == EVO_FS_BLOCKED;
    /* The pool's statistics count a failure only if the call ran, in another task's batch. */
    int status = call->state == EVO_FS_DONE && call->has_started && call->request.merge_ops
                     ? call->status
                     : 0;
    evo_fs_unlock_and_dispatch(call, &actions);
    if (is_blocked)
        evo_fs_hold_lane(call);
    return status;
}

/* The batch ends here rather than in the task: the worker has released its slot and is searching,
 * so it takes the next call's task without waking another thread. */
static void on_task_ended(struct evo_item *item)
{
    struct evo_fs_call *call = evo_fs_get_item_call(item);
    struct evo_fs_actions actions = {0};
    pthread_mutex_lock(call->lock);
    struct evo_fs_call *member = call->batch;
    call->batch = NULL;
    if (member) {
        evo_fs_end_run(member, &actions);
        member = member->next_in_batch;
    }
    evo_fs_end_task(call, item->state == EVO_ITEM_DROPPED ? item->status : 0, &actions);
    for (; member; member = member->next_in_batch)
        evo_fs_end_run(member, &actions);
    evo_fs_unlock_and_dispatch(call, &actions);
}

static void on_task_abandoned(struct evo_item *item)
{
    struct evo_fs_call *call = evo_fs_get_item_call(item);
    pthread_mutex_lock(call->lock);
    evo_fs_abandon(call);
    for (struct evo_fs_call *member = call->batch; member; member = member->next_in_batch)
        evo_fs_abandon(member);
    pthread_mutex_unlock(call->lock);
}

struct evo_sink evo_fs_sink = {.deliver = on_task_ended, .abandon = on_task_abandoned};
