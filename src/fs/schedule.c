/* The state changes of ordered calls. See call.h. */
#include "fs/call.h"
#include "pool/introspection.h"
#include "pool/shared.h"

static void push_call(struct evo_fs_call_list *list, struct evo_fs_call *call)
{
    call->next_action = NULL;
    *(list->head ? &list->tail->next_action : &list->head) = call;
    list->tail = call;
}

static struct evo_fs_call *pop_call(struct evo_fs_call_list *list)
{
    struct evo_fs_call *call = list->head;
    if (call)
        list->head = call->next_action;
    return call;
}

void evo_fs_notify_loop(struct evo_fs_call *call)
{
    if (!call->is_notified)
        evo_operation_notify(&call->operation);
    call->is_notified = true;
}

static void add_submission(struct evo_fs_call *call, evo_pool *pool, struct evo_fs_actions *actions)
{
    call->has_task = true;
    call->item.admission = EVO_ADMIT_ALWAYS;
    call->item.status = 0;
    if (call->item.pool != pool)
        call->item.pool = pool;
    push_call(&actions->submissions, call);
}

static void schedule_call(struct evo_fs_call *call, struct evo_fs_actions *actions)
{
    if (call->state != EVO_FS_READY || call->has_task || evo_fs_is_being_cancelled(call))
        return;
    /* The slot of a serial lane belongs to `call` or, if the lane was resized, possibly to a later
     * call that waits for `call`. So a task in that lane's backlog would never start. */
    evo_pool *pool = call->request.pool;
    bool bypasses_lane = (call->lane_state != EVO_FS_NO_SERIAL_LANE || evo_lane_width(pool) == 1) &&
                         !call->has_started && !evo_fs_is_pollable_call(call);
    add_submission(call, bypasses_lane ? evo_lane_get_pool(pool) : pool, actions);
}

static bool is_blocked_entry(const struct evo_fs_entry *entry)
{
    return entry->queue && entry->state != EVO_FS_ENTRY_GRANTED;
}

static void advance_queue(struct evo_fs_queue *queue, struct evo_fs_actions *actions)
{
    for (struct evo_fs_entry *entry; (entry = evo_fs_queue_advance(queue));) {
        struct evo_fs_call *call = entry->call;
        if (entry->state == EVO_FS_ENTRY_AWAITING_FLUSH) {
            /* Every earlier write has returned and no later one has started, so this is the error
             * of an earlier append. */
            call->request.prior_error = evo_durability_get_append_error(
                &call->request.file->durability, call->request.append_epoch);
        } else if (!is_blocked_entry(&call->entries[0]) && !is_blocked_entry(&call->entries[1])) {
            call->state = EVO_FS_READY;
            schedule_call(call, actions);
        }
    }
}

int evo_fs_enqueue(struct evo_fs_call *call)
{
    const struct evo_fs_request *request = &call->request;
    evo_file *file = request->file;
    int status = 0;
    if (!request->path) {
        bool reads_pollable = request->order == EVO_FS_ORDER_CONSUME && evo_file_is_pollable(file);
        evo_fs_queue_append(reads_pollable ? &file->pollable_read_queue : &file->queue,
                            &call->entries[0]);
    } else if (file) {
        call->state = EVO_FS_READY; /* A path that is relative to a directory has no queue. */
    } else {
        if (!request->path_is_text)
            status = evo_fs_append_path_entry(&call->entries[0], request->path);
        if (status == 0 && request->new_path)
            status = evo_fs_append_path_entry(&call->entries[1], request->new_path);
    }
    /* Only `call` can advance, and it has a task, so there is no action to perform. */
    struct evo_fs_actions actions = {0};
    for (int i = 0; i < 2; i++)
        if (call->entries[i].queue)
            advance_queue(call->entries[i].queue, &actions);
    for (int i = 0; i < 2; i++)
        if (is_blocked_entry(&call->entries[i]) && call->entries[i].queue->stuck_count)
            return -EBUSY;
    return status;
}

void evo_fs_remove_entries(struct evo_fs_call *call, struct evo_fs_actions *actions)
{
    for (int i = 0; i < 2; i++) {
        struct evo_fs_queue *queue = call->entries[i].queue;
        if (!queue)
            continue;
        if (call->is_closing)
            queue->closing_count--;
        evo_fs_queue_remove(&call->entries[i]);
        advance_queue(queue, actions);
        if (call->request.path)
            evo_fs_release_path_queue(queue, call->entries[i].mode);
    }
}

static void mark_done(struct evo_fs_call *call, int status, struct evo_fs_actions *actions)
{
    call->state = EVO_FS_DONE;
    call->status = status;
    if (!call->has_task)
        push_call(&actions->completions, call);
}

bool evo_fs_abort(struct evo_fs_call *call, int status, struct evo_fs_actions *actions)
{
    if (call->state == EVO_FS_RUNNING || call->state == EVO_FS_DONE)
        return false;
    mark_done(call, status, actions);
    evo_fs_remove_entries(call, actions);
    return true;
}

void evo_fs_resume(struct evo_fs_call *call, struct evo_fs_actions *actions)
{
    if (call->state == EVO_FS_SUSPENDED)
        call->state = EVO_FS_READY;
    schedule_call(call, actions);
}

/* A closing call does not wait for a result that another loop has to deliver. */
static bool may_await_delivery(const struct evo_fs_call *call)
{
    return !call->is_abandoned && (!call->entries[0].queue->closing_count ||
                                   evo_bridge_is_closing(call->operation.bridge));
}

static void suspend_call(struct evo_fs_call *call, struct evo_fs_actions *actions)
{
    call->state = EVO_FS_SUSPENDED;
    if (call->request.path) {
        evo_fs_remove_entries(call, actions);
        return;
    }
    struct evo_fs_queue *queue = call->entries[0].queue;
    if (!queue->closing_count)
        return;
    if (!call->request.poll_timeout_ms) {
        evo_fs_resume(call, actions);
        return;
    }
    /* The peer accepted nothing within `poll_timeout_ms`. The entry of `call` is still granted, so
     * removing a waiting entry moves no other. */
    EVO_LIST_FOR_EACH (link, &queue->entries[EVO_FS_ENTRY_WAITING])
        if (evo_fs_get_entry(link)->call->is_closing)
            evo_fs_abort(evo_fs_get_entry(link)->call, EVO_ECANCELED, actions);
    if (call->is_closing)
        evo_fs_abort(call, EVO_ECANCELED, actions);
}

void evo_fs_end_run(struct evo_fs_call *call, struct evo_fs_actions *actions)
{
    int status = call->status;
    if (status > 0 && !atomic_load(&call->request.cancelled)) {
        suspend_call(call, actions);
        return;
    }
    mark_done(call, status > 0 ? EVO_ECANCELED : status, actions);
    if (status != 0 || call->request.order != EVO_FS_ORDER_CONSUME || !may_await_delivery(call))
        evo_fs_remove_entries(call, actions);
}

void evo_fs_end_task(struct evo_fs_call *call, int status, struct evo_fs_actions *actions)
{
    if (status == 0 && call->is_abandoned)
        status = EVO_ECANCELED;
    if (status < 0)
        evo_fs_abort(call, status, actions);
    call->has_task = false;
    if (call->state == EVO_FS_DONE)
        push_call(&actions->completions, call);
    else if (call->state == EVO_FS_SUSPENDED)
        evo_fs_notify_loop(call);
    else
        schedule_call(call, actions);
}

void evo_fs_begin_closing(struct evo_fs_call *call, struct evo_fs_actions *actions)
{
    call->is_closing = true;
    for (int i = 0; i < 2; i++)
        if (call->entries[i].queue)
            call->entries[i].queue->closing_count++;
    schedule_call(call, actions);
    if (call->request.path)
        return;
    /* An undelivered or suspended call is the only granted one, apart from flushes. */
    struct evo_link *granted = &call->entries[0].queue->entries[EVO_FS_ENTRY_GRANTED];
    for (struct evo_link *link = granted->prev; link != granted; link = link->prev) {
        struct evo_fs_call *owner = evo_fs_get_entry(link)->call;
        if (owner->entries[0].mode == EVO_FS_FLUSH)
            continue;
        if (owner->state == EVO_FS_DONE && !may_await_delivery(owner))
            evo_fs_remove_entries(owner, actions);
        else
            evo_fs_resume(owner, actions);
        return;
    }
}

void evo_fs_fail_later(struct evo_fs_call *call, int status)
{
    call->start_error = status;
    if (call->state == EVO_FS_BLOCKED || call->state == EVO_FS_SUSPENDED)
        evo_fs_notify_loop(call);
}

/* The blocked calls may not overtake the stuck `entry`, and waiting for it could keep their loops
 * running indefinitely, so they fail. */
static void mark_entry_stuck(struct evo_fs_entry *entry)
{
    entry->is_stuck = true;
    if (entry->queue->stuck_count++ > 0)
        return;
    for (int state = 0; state < EVO_FS_ENTRY_GRANTED; state++)
        EVO_LIST_FOR_EACH (link, &entry->queue->entries[state])
            evo_fs_fail_later(evo_fs_get_entry(link)->call, -EBUSY);
}

void evo_fs_abandon(struct evo_fs_call *call)
{
    if (call->is_abandoned)
        return;
    call->is_abandoned = true;
    evo_bridge_abandon(call->operation.bridge);
    if (call->state != EVO_FS_RUNNING) {
        call->start_error = EVO_ECANCELED;
        return;
    }
    for (int i = 0; i < 2; i++)
        if (call->entries[i].queue)
            mark_entry_stuck(&call->entries[i]);
}

/* A pool that has terminated after evo_pool_shutdown() has no worker for a call that it accepted,
 * so the disposal pool runs the call. A call that waits for a peer may never end, and fails. */
static void submit_call(struct evo_fs_call *call, struct evo_fs_actions *actions)
{
    int status = evo_admit_from_sink(&call->item);
    if (status == 0)
        return;
    bool is_cancelled = atomic_load(&call->request.cancelled);
    bool needs_fallback =
        status == EVO_ESHUTDOWN && !is_cancelled && !evo_fs_is_pollable_call(call);
    evo_pool *fallback_pool = needs_fallback ? evo_get_disposal_pool() : NULL;
    pthread_mutex_lock(call->lock);
    call->item.weight = 0;
    if (fallback_pool && fallback_pool != call->item.pool && call->state == EVO_FS_READY &&
        !call->has_started)
        add_submission(call, fallback_pool, actions);
    else
        evo_fs_end_task(call, is_cancelled ? EVO_ECANCELED : status, actions);
    pthread_mutex_unlock(call->lock);
}

static void send_completion(struct evo_fs_call *call)
{
    evo_fs_release_lane(call);
    if (call->is_abandoned)
        evo_bridge_send_abandoned_completion(call->operation.bridge, &call->completion);
    else
        evo_bridge_send_completion(call->operation.bridge, &call->item, &call->completion);
}

void evo_fs_unlock_and_dispatch(struct evo_fs_call *call, struct evo_fs_actions *actions)
{
    pthread_mutex_unlock(call->lock);
    while ((call = pop_call(&actions->submissions)))
        submit_call(call, actions);
    while ((call = pop_call(&actions->completions)))
        send_completion(call);
}
