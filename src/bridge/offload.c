/* Submits tasks to a pool from a loop, and delivers their completions. */
#include "bridge/bridge.h"
#include "os/probe.h"
#include "pool/timing.h"

#include <stdlib.h>

int evo_bridge_submit(evo_bridge *bridge, struct evo_item *item)
{
    size_t initial_wakeup_count = bridge->wakeups.count;
    bridge->submitted_outside_dispatch = !bridge->is_dispatching;
    evo_bridge_add_active(bridge);
    bridge->reentrancy_depth++;
    int status = evo_admit_from_loop(item, &bridge->wakeups);
    bridge->reentrancy_depth--;
    if (EVO_UNLIKELY(status))
        evo_bridge_remove_active(bridge);
    /* Wake the workers after the callbacks that are already active, which may submit more tasks. */
    if (!initial_wakeup_count && bridge->wakeups.count && !bridge->is_dispatching)
        event_active(&bridge->wake_workers_event, EV_TIMEOUT, 0);
    return status;
}

void evo_bridge_send_completion(evo_bridge *bridge, const struct evo_item *item,
                                struct evo_message *message)
{
    if (EVO_UNLIKELY(item->state == EVO_ITEM_LATE))
        evo_bridge_send_abandoned_completion(bridge, message);
    else if (evo_bridge_is_dispatcher(bridge))
        evo_bridge_defer(bridge, message);
    else
        evo_completion_queue_send(&bridge->queue, message, item->coalescing_delay_us);
}

void evo_bridge_record_completion(evo_bridge *bridge, const struct evo_item *item)
{
    EVO_PROBE(deliver, bridge->id, item, item->status);
    if (!item->weight)
        return;
    uint64_t delay_ns = evo_get_elapsed_ns(item->timestamp, evo_get_time_ns());
    pthread_mutex_lock(&bridge->lock);
    evo_histogram_add(&bridge->completion_delay, delay_ns, item->weight);
    pthread_mutex_unlock(&bridge->lock);
}

struct offload {
    struct evo_item item;
    struct evo_message message;
    evo_done_fn done;
};

static void on_offload_completed(evo_bridge *bridge, struct evo_message *message)
{
    struct offload *offload = EVO_CONTAINER_OF(message, struct offload, message);
    evo_done_fn done = offload->done;
    void *arg = offload->item.arg;
    int status = offload->item.status;
    evo_bridge_receive_completion(bridge, &offload->item);
    /* Free before the callback, so that a task that the callback submits reuses memory that is in
     * this core's cache. */
    free(offload);
    evo_bridge_run_callback(bridge, done, status, arg);
}

static void discard_offload(struct evo_message *message)
{
    free(EVO_CONTAINER_OF(message, struct offload, message));
}

static void send_offload_completion(struct evo_item *item)
{
    evo_bridge_send_completion((evo_bridge *)item->sink, item, &((struct offload *)item)->message);
}

static void abandon_offload(struct evo_item *item)
{
    evo_bridge_abandon((evo_bridge *)item->sink);
}

const struct evo_sink evo_offload_sink = {.deliver = send_offload_completion,
                                          .abandon = abandon_offload};

int evo_offload(evo_bridge *bridge, evo_pool *pool, evo_work_fn work, evo_done_fn done, void *arg)
{
    static const struct evo_message_kind completion_kind = {on_offload_completed, discard_offload};
    int status = evo_bridge_check_open(bridge, __func__);
    if (EVO_UNLIKELY(status || (status = evo_pool_check(pool, __func__))))
        return status;
    if (EVO_UNLIKELY(!work))
        return EVO_INVALID("work is NULL");
    struct offload *offload = malloc(sizeof *offload);
    if (!offload)
        return -ENOMEM;
    evo_item_init(&offload->item, pool, work, arg, &bridge->sink);
    offload->item.is_unobserved = !done;
    offload->message.kind = &completion_kind;
    offload->done = done;
    status = evo_bridge_submit(bridge, &offload->item);
    if (EVO_UNLIKELY(status))
        free(offload);
    return status;
}

/* The contents of an evo_request. It starts with a `struct offload`, so that it can use the
 * bridge's sink, through which evo_bridge_free() cancels tasks. */
struct request {
    struct offload offload;
    evo_bridge *bridge; /* NULL while the request is not in use. */
};

_Static_assert(_Alignof(struct request) <= 8, "get_request() aligns to 8 bytes");
_Static_assert(sizeof(struct request) + 4 <= sizeof(evo_request), "evo_request is too small");

/* On i386, an evo_request is aligned to 4 bytes, but a 64-bit atomic needs 8. */
static struct request *get_request(evo_request *storage)
{
    return (struct request *)((char *)storage + (uintptr_t)storage % 8);
}

static void release_request(struct evo_message *message)
{
    struct request *request = EVO_CONTAINER_OF(message, struct request, offload.message);
    request->bridge = NULL;
    if (request->offload.item.pool)
        evo_pool_unref(request->offload.item.pool);
}

static void on_request_completed(evo_bridge *bridge, struct evo_message *message)
{
    struct offload *offload = EVO_CONTAINER_OF(message, struct offload, message);
    evo_bridge_receive_completion(bridge, &offload->item);
    release_request(message);
    evo_bridge_run_callback(bridge, offload->done, offload->item.status, offload->item.arg);
}

int evo_request_submit(evo_bridge *bridge, evo_pool *pool, evo_request *request, evo_work_fn work,
                       evo_done_fn done, void *arg)
{
    static const struct evo_message_kind completion_kind = {on_request_completed, release_request};
    int status = evo_bridge_check_thread(bridge, __func__);
    if (status)
        return status;
    if (!request || !done)
        return EVO_INVALID("%s is NULL", request ? "done" : "request");
    if (get_request(request)->bridge)
        return evo_log_error_status(-EBUSY, __func__,
                                    "request %p is in use, or was not zeroed before its first use",
                                    (void *)request);
    get_request(request)->bridge = bridge;
    struct offload *offload = &get_request(request)->offload;
    status = evo_bridge_is_closing(bridge) ? EVO_ESHUTDOWN : evo_pool_check(pool, __func__);
    if (!status && !work)
        status = EVO_INVALID("work is NULL");
    evo_item_init(&offload->item, status ? NULL : pool, work, arg, &bridge->sink);
    offload->item.admission = EVO_ADMIT_OR_WAIT;
    offload->message.kind = &completion_kind;
    offload->done = done;
    if (!status) {
        /* evo_request_cancel() may follow evo_pool_free(). */
        evo_pool_ref(pool);
        status = evo_bridge_submit(bridge, &offload->item);
    }
    if (status) {
        offload->item.status = status;
        offload->item.weight = 0;
        evo_bridge_add_active(bridge);
        evo_bridge_defer(bridge, &offload->message);
    }
    return 0;
}

int evo_request_cancel(evo_request *request)
{
    if (!request)
        return EVO_INVALID("request is NULL");
    evo_bridge *bridge = get_request(request)->bridge;
    struct evo_item *item = &get_request(request)->offload.item;
    int status = bridge ? evo_bridge_check_thread(bridge, __func__) : 0;
    if (status || !bridge || !item->pool)
        return status ? status : EVO_WAS_FINISHED;
    bridge->reentrancy_depth++;
    int cancel_result = evo_item_cancel(item);
    bridge->reentrancy_depth--;
    return cancel_result == EVO_WAS_NOT_ADMITTED ? EVO_WAS_FINISHED : cancel_result;
}
