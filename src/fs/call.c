/* The loop's part of an ordered call: its start, cancellation and completion. See call.h. */
#include "fs/call.h"

#include "future/retry.h"
#include "os/readiness.h"

#include <event2/event.h>
#include <stdlib.h>

/* The limits on how much of a written evbuffer the loop frees in one step. */
enum { MAX_DRAINED_BYTES = 256 << 10, MAX_DRAINED_CHAINS = 256 };

static struct evo_fs_call *get_operation_call(struct evo_operation *operation)
{
    return EVO_CONTAINER_OF(operation, struct evo_fs_call, operation);
}

static void unref_call(struct evo_fs_call *call)
{
    if (atomic_load_explicit(&call->ref_count, memory_order_acquire) > 1 &&
        atomic_fetch_sub(&call->ref_count, 1) > 1)
        return;
    evo_position_free_segments(&call->request.consumed);
    free(call);
}

/* Releases everything but the memory that a pending `observer` uses. The file reference must not
 * wait for the delivery, because the receiving chain may be waiting in evo_fs_close(). */
static void release_call(struct evo_fs_call *call)
{
    evo_fs_drop_value(&call->request);
    if (call->request.buffer)
        evbuffer_free(call->request.buffer);
    evo_file_let_go(call->request.file, call->request.file_token);
    unref_call(call);
}

static void remove_entries(struct evo_fs_call *call)
{
    struct evo_fs_actions actions = {0};
    pthread_mutex_lock(call->lock);
    evo_fs_remove_entries(call, &actions);
    evo_fs_unlock_and_dispatch(call, &actions);
}

static void on_pool_stopped(struct evo_blocked_task *blocked_task)
{
    struct evo_fs_call *call = EVO_CONTAINER_OF(blocked_task, struct evo_fs_call, blocked_task);
    pthread_mutex_lock(call->lock);
    atomic_store(&call->request.cancelled, true);
    evo_fs_fail_later(call, EVO_ECANCELED);
    pthread_mutex_unlock(call->lock);
}

static int register_with_pool(struct evo_fs_call *call, unsigned epoch, bool *is_serial)
{
    if (call->blocked_task.cancel)
        return 0;
    call->blocked_task.cancel = on_pool_stopped;
    int status =
        evo_pool_add_blocked_task(call->request.pool, &call->blocked_task, epoch, is_serial);
    if (status < 0)
        call->blocked_task.cancel = NULL;
    return status;
}

static void unregister_call(struct evo_fs_call *call)
{
    if (call->blocked_task.cancel)
        evo_pool_remove_blocked_task(call->request.pool, &call->blocked_task);
    if (call->is_closing)
        evo_fs_end_lane_teardown();
}

static void on_resume_event(evutil_socket_t fd, short events, void *arg)
{
    (void)fd, (void)events;
    struct evo_fs_call *call = arg;
    if (evo_bridge_check(call->operation.bridge) == EVO_EFORKED)
        return;
    struct evo_fs_actions actions = {0};
    pthread_mutex_lock(call->lock);
    evo_fs_resume(call, &actions);
    evo_fs_unlock_and_dispatch(call, &actions);
}

/* Requires `call->lock`. `call` is SUSPENDED. */
static int add_resume_event(struct evo_fs_call *call)
{
    struct event_base *base = evo_bridge_base(call->operation.bridge);
    const evo_file *file = call->request.file;
    bool is_retry = call->status == EVO_FS_WAIT_TO_RETRY;
    short events = call->status == EVO_FS_WAIT_TO_READ ? EV_READ : EV_WRITE;
    if (!call->resume_event)
        call->resume_event = !is_retry && evo_os_is_watchable(file->info.mode)
                                 ? event_new(base, file->fd, events, on_resume_event, call)
                                 : evtimer_new(base, on_resume_event, call);
    if (!call->resume_event)
        return -ENOMEM;
    struct timeval backoff = {.tv_usec = call->request.poll_timeout_ms * 1000};
    const struct timeval *timeout =
        is_retry ? &backoff : evo_os_get_retry_interval(file->info.mode);
    return event_add(call->resume_event, timeout) == 0 ? 0 : -EIO;
}

static void free_resume_event(struct evo_fs_call *call)
{
    if (call->resume_event)
        event_free(call->resume_event);
    call->resume_event = NULL;
}

static void acknowledge_delivery(struct evo_fs_call *call, bool delivered)
{
    struct evo_fs_request *request = &call->request;
    evo_bridge *bridge = call->operation.bridge;
    if (!delivered && !evo_list_is_empty(&request->consumed))
        evo_position_restore_segments(request->file, &request->consumed);
    if (request->on_delivery_ack)
        request->on_delivery_ack(request, bridge == evo_current_bridge ? bridge : NULL, delivered);
}

static void on_delivery(struct evo_value_observer *observer, bool delivered)
{
    struct evo_fs_call *call = EVO_CONTAINER_OF(observer, struct evo_fs_call, observer);
    acknowledge_delivery(call, delivered);
    if (call->request.file)
        evo_file_weak_unref(call->request.file);
    unref_call(call);
}

static struct evo_value take_result(struct evo_fs_call *call)
{
    struct evo_fs_request *request = &call->request;
    if (call->status < 0) {
        evo_fs_drop_value(request);
        size_t *byte_count =
            request->file && request->written_bytes ? malloc(sizeof *byte_count) : NULL;
        if (byte_count)
            *byte_count = request->written_bytes;
        evo_fs_set_value(request, byte_count, free);
    }
    struct evo_value value = {.pointer = request->value, .destroy = request->destroy};
    request->value = NULL;
    if (request->on_delivery_ack || !evo_list_is_empty(&request->consumed)) {
        call->observer.notify = on_delivery;
        value.observers = &call->observer;
        call->ref_count++;
        if (request->file)
            evo_file_weak_ref(request->file);
    }
    return value;
}

static void drain_buffer_part(struct evbuffer *buffer)
{
    struct evbuffer_iovec chains[MAX_DRAINED_CHAINS];
    int chain_count = evbuffer_peek(buffer, -1, NULL, chains, MAX_DRAINED_CHAINS);
    size_t length = 0;
    for (int i = 0; i < chain_count && length < MAX_DRAINED_BYTES; i++)
        length += chains[i].iov_len;
    evbuffer_drain(buffer, length > 0 ? length : 1);
}

/* No other thread accesses `call` any more, except for the entry of a read at the position. */
static void end_operation(struct evo_fs_call *call)
{
    struct evbuffer *buffer = call->request.buffer;
    free_resume_event(call);
    if (buffer && evbuffer_get_length(buffer) > 0) {
        evo_fs_notify_loop(call);
        drain_buffer_part(buffer);
        return;
    }
    unregister_call(call);
    evo_operation_end_and_resume(&call->operation, call->status, take_result(call));
}

static void on_completion(evo_bridge *bridge, struct evo_message *message)
{
    struct evo_fs_call *call = EVO_CONTAINER_OF(message, struct evo_fs_call, completion);
    evo_bridge_record_completion(bridge, &call->item);
    call->operation.is_finishing = true;
    if (!call->is_notified)
        end_operation(call);
}

static void on_notification(struct evo_operation *operation)
{
    struct evo_fs_call *call = get_operation_call(operation);
    if (operation->is_finishing) {
        call->is_notified = false;
        end_operation(call);
        return;
    }
    int status = register_with_pool(call, 0, &(bool){false});
    struct evo_fs_actions actions = {0};
    pthread_mutex_lock(call->lock);
    call->is_notified = false;
    if (atomic_load(&call->request.cancelled))
        status = EVO_ECANCELED;
    else if (call->start_error)
        status = call->start_error;
    else if (status == 0 && call->state == EVO_FS_SUSPENDED)
        status = add_resume_event(call);
    if (status < 0)
        evo_fs_abort(call, status, &actions);
    evo_fs_unlock_and_dispatch(call, &actions);
}

/* Aborts `call`, whose `lock` the caller holds, and removes its task from the pool. */
static void unlock_and_withdraw(struct evo_fs_call *call, int status)
{
    struct evo_fs_actions actions = {0};
    bool has_pending_task = evo_fs_abort(call, status, &actions) && call->has_task;
    evo_fs_unlock_and_dispatch(call, &actions);
    if (has_pending_task && status == EVO_ETIMEDOUT) {
        atomic_store(&call->item.start_deadline_ns, call->operation.start_deadline_ns);
        evo_item_expire(&call->item);
    } else if (has_pending_task) {
        atomic_store(&call->item.cancel_requested, true);
        evo_item_cancel(&call->item);
    }
}

static int on_cancel(struct evo_operation *operation, bool closing)
{
    struct evo_fs_call *call = get_operation_call(operation);
    free_resume_event(call);
    pthread_mutex_lock(call->lock);
    enum evo_fs_state state = call->state;
    if (state == EVO_FS_DONE || call->is_closing) {
        pthread_mutex_unlock(call->lock);
        return state == EVO_FS_DONE ? EVO_WAS_FINISHED : EVO_WAS_RUNNING;
    }
    if (closing && evo_fs_survives_teardown(call)) {
        struct evo_fs_actions actions = {0};
        evo_fs_begin_closing(call, &actions);
        evo_fs_unlock_and_dispatch(call, &actions);
        evo_fs_begin_lane_teardown();
        return EVO_WAS_RUNNING;
    }
    atomic_store(&call->request.cancelled, true);
    unlock_and_withdraw(call, EVO_ECANCELED);
    return state == EVO_FS_RUNNING ? EVO_WAS_RUNNING : EVO_WAS_QUEUED;
}

static void on_queue_deadline(struct evo_operation *operation)
{
    struct evo_fs_call *call = get_operation_call(operation);
    pthread_mutex_lock(call->lock);
    if (call->has_started)
        pthread_mutex_unlock(call->lock);
    else
        unlock_and_withdraw(call, EVO_ETIMEDOUT);
}

static void set_finish_deadline(struct evo_operation *operation, uint64_t deadline_ns)
{
    struct evo_fs_call *call = get_operation_call(operation);
    /* Another thread may be submitting a call that was blocked. */
    if (call->blocked_task.cancel)
        atomic_store(&call->item.finish_deadline_ns, deadline_ns);
    else
        evo_item_set_finish_deadline(&call->item, deadline_ns);
}

/* The result of a read at the position passes through one ancestor future with each message. The
 * next call may start once the result is delivered or restored, or has stopped in a future that
 * waits for something else, such as that next call. */
static void await_delivery(evo_bridge *bridge, struct evo_message *message)
{
    struct evo_fs_call *call = EVO_CONTAINER_OF(message, struct evo_fs_call, completion);
    if (call->ref_count > 1 && call->remaining_depth-- > 0) {
        evo_bridge_defer(bridge, message);
        return;
    }
    remove_entries(call);
    release_call(call);
}

static void on_release(struct evo_operation *operation)
{
    static const struct evo_message_kind delivery_kind = {.on_receive = await_delivery};
    struct evo_fs_call *call = get_operation_call(operation);
    if (call->request.order != EVO_FS_ORDER_CONSUME) {
        release_call(call);
        return;
    }
    for (const evo_future *future = operation->future; future->parent; future = future->parent)
        call->remaining_depth++;
    call->completion.kind = &delivery_kind;
    evo_bridge_defer(operation->bridge, &call->completion);
}

static void on_discard(struct evo_operation *operation)
{
    struct evo_fs_call *call = get_operation_call(operation);
    acknowledge_delivery(call, false);
    unregister_call(call);
    remove_entries(call);
    call->request.buffer = NULL; /* Only a loop thread may free it. */
    release_call(call);
}

/* A write does not wait for the syncs of other callbacks, which lets concurrent writers share a
 * flush. Within one callback a sync is a barrier, as it is in blocking code. */
static enum evo_fs_mode choose_mode(const evo_bridge *bridge, enum evo_fs_order order)
{
    static _Thread_local uint64_t sync_bridge_id, sync_callback_count = UINT64_MAX;
    uint64_t callback_count = atomic_load_explicit(&bridge->callback_count, memory_order_relaxed);
    if (order == EVO_FS_ORDER_FLUSH) {
        sync_bridge_id = bridge->id;
        sync_callback_count = callback_count;
        return EVO_FS_FLUSH;
    }
    if (order == EVO_FS_ORDER_WRITE &&
        (sync_bridge_id != bridge->id || sync_callback_count != callback_count))
        return EVO_FS_WRITE;
    return order == EVO_FS_ORDER_SHARED ? EVO_FS_SHARED : EVO_FS_EXCLUSIVE;
}

/* Returns NULL as evo_submit() does. */
static struct evo_fs_call *create_call(const char *name, evo_bridge *bridge, evo_pool *pool,
                                       const struct evo_fs_request *request)
{
    static const struct evo_message_kind completion_kind = {.on_receive = on_completion};
    static const struct evo_operation_hooks hooks = {.on_notification = on_notification,
                                                     .cancel = on_cancel,
                                                     .expire = on_queue_deadline,
                                                     .release = on_release,
                                                     .discard = on_discard,
                                                     .set_finish_deadline = set_finish_deadline};
    struct evo_fs_call *call = malloc(sizeof *call + evo_fs_get_trailing_size(request));
    if (!call) {
        evo_no_future(-ENOMEM);
        return NULL;
    }
    memset(call, 0, offsetof(struct evo_fs_call, request));
    atomic_init(&call->ref_count, 1);
    evo_fs_copy_request(&call->request, request);
    call->request.pool = pool;
    call->request.buffer = request->buffer ? evbuffer_new() : NULL;
    evo_future *future = request->buffer && !call->request.buffer
                             ? evo_no_future(-ENOMEM)
                             : evo_operation_start(&call->operation, bridge, pool, &hooks, name);
    if (!future) {
        release_call(call);
        return NULL;
    }
    evo_item_init(&call->item, pool, evo_fs_run_task, call, &evo_fs_sink);
    evo_future_init_item(future, &call->item);
    call->completion.kind = &completion_kind;
    call->lock = request->path ? evo_fs_get_path_lock() : &request->file->queue_lock;
    call->entries[0] = call->entries[1] =
        (struct evo_fs_entry){.call = call, .mode = choose_mode(bridge, request->order)};
    call->has_task = true;
    evo_list_init(&call->lane_link);
    if (evo_lane_width(pool) == 1 && !evo_fs_is_pollable_call(call))
        call->lane_state = EVO_FS_IN_SERIAL_LANE;
    if (request->order == EVO_FS_ORDER_CONSUME && !request->file->has_position_reads)
        request->file->has_position_reads = true;
    return call;
}

static bool exceeds_queue_limit(const struct evo_fs_call *call, size_t blocked_count)
{
    evo_pool *pool = call->request.pool;
    evo_pool_config config;
    if (blocked_count <= EVO_FS_QUEUE_LIMIT || call->item.admission == EVO_ADMIT_OR_WAIT)
        return false;
    return pool->is_lane || evo_pool_get_config(pool, &config) != 0 ||
           config.queue_capacity == EVO_QUEUE_NONE ||
           (config.queue_capacity != EVO_QUEUE_UNBOUNDED &&
            blocked_count > (size_t)config.queue_capacity);
}

static int submit_first_task(struct evo_fs_call *call)
{
    if (call->lane_state != EVO_FS_NO_SERIAL_LANE) {
        /* This runs no hook under the lanes' lock, even if the lane has just been resized. */
        int status = evo_admit_from_sink(&call->item);
        return status == EVO_EPENDING ? EVO_EFULL : status;
    }
    struct evo_context *outer_context = evo_context_swap(call->item.context);
    int status = evo_bridge_submit(call->operation.bridge, &call->item);
    evo_context_swap(outer_context);
    if (status == 0)
        evo_bridge_remove_active(call->operation.bridge); /* The operation is already counted. */
    return status;
}

/* Returns 0 if the call's task was submitted, EVO_EPENDING if the call was accepted without a task,
 * or the reason for its rejection. */
static int admit_call(struct evo_fs_call *call)
{
    size_t blocked_count = 0;
    pthread_mutex_lock(call->lock);
    int status = evo_fs_enqueue(call);
    bool is_ready = call->state == EVO_FS_READY;
    for (int i = 0; i < 2; i++)
        if (call->entries[i].queue)
            blocked_count = EVO_MAX(blocked_count, call->entries[i].queue->blocked_count);
    pthread_mutex_unlock(call->lock);

    bool is_serial = false;
    if (status == 0 && !is_ready)
        status = exceeds_queue_limit(call, blocked_count)
                     ? EVO_EFULL
                     : register_with_pool(call, call->item.epoch, &is_serial);
    if (status < 0)
        return status;
    return is_ready || is_serial ? submit_first_task(call) : EVO_EPENDING;
}

static int take_buffer(struct evo_fs_call *call, struct evbuffer *source)
{
    struct evo_fs_request *request = &call->request;
    const char *name = call->operation.function_name;
    if (evbuffer_add_buffer(request->buffer, source) != 0)
        return evo_log_error_status(-EINVAL, name, "the start of the buffer is frozen");
    request->length = evbuffer_get_length(request->buffer);
    int status = request->length ? 0 : evo_retry_get_consumed_input_error(call->operation.bridge);
    if (status == 0)
        return 0;
    return evo_log_error_status(
        status, name, "buffer is empty, and an earlier attempt of evo_retry() consumed a buffer");
}

evo_future *evo_fs_start_ordered(const char *name, evo_bridge *bridge, evo_pool *pool,
                                 const struct evo_fs_request *request)
{
    struct evo_fs_call *call = create_call(name, bridge, pool, request);
    if (!call)
        return NULL;
    evo_future *future = call->operation.future;
    int status = request->buffer ? take_buffer(call, request->buffer) : 0;
    bool has_contents = request->buffer && call->request.length > 0;
    if (status == 0 && call->lane_state != EVO_FS_NO_SERIAL_LANE) {
        evo_fs_lock_lanes();
        status = admit_call(call);
        evo_fs_unlock_lanes();
    } else if (status == 0) {
        status = admit_call(call);
    }
    bool is_accepted = status == 0 || status == EVO_EPENDING;
    if (is_accepted && has_contents)
        evo_retry_record_consumed_input(bridge);
    if (status == 0)
        return future;
    /* `has_task` has kept every worker from running the call, so a rejection is final. */
    if (!is_accepted && request->buffer)
        evbuffer_prepend_buffer(request->buffer, call->request.buffer);
    struct evo_fs_actions actions = {0};
    call->item.weight = 0;
    pthread_mutex_lock(call->lock);
    evo_fs_end_task(call, is_accepted ? 0 : status, &actions);
    evo_fs_unlock_and_dispatch(call, &actions);
    return future;
}
