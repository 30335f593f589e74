#include "bridge/capacity.h"

#include "pool/introspection.h"

#include <search.h>
#include <stdlib.h>

/* The waiters of one bridge for one pool or lane. While `is_active`, either `pool_waiter` is
 * waiting in the pool or `notification` is queued for the loop.
 *
 * A lane that has capacity while its pool has none waits in the bridge's queue for that pool. A
 * freed slot therefore wakes one lane for each loop, however many lanes are waiting. */
struct evo_capacity_queue {
    struct evo_waiter pool_waiter;
    struct evo_message notification;
    evo_bridge *bridge;
    struct evo_link waiters;
    struct evo_teardown_hook teardown_hook;
    bool is_active;
    size_t lane_queue_count; /* The queues whose `parent` is this one. */

    /* For a lane. While `is_awaiting_parent`, `parent_waiter` is in the `waiters` of `parent`, and
     * `pool_waiter` waits for the lane to close. */
    struct evo_capacity_queue *parent;
    struct evo_capacity_waiter parent_waiter;
    bool is_awaiting_parent;
};

static int compare_pools(const void *first, const void *second)
{
    uintptr_t first_address =
        (uintptr_t)((const struct evo_capacity_queue *)first)->pool_waiter.pool;
    uintptr_t second_address =
        (uintptr_t)((const struct evo_capacity_queue *)second)->pool_waiter.pool;
    return (first_address > second_address) - (first_address < second_address);
}

static void free_queue_if_unused(struct evo_capacity_queue *queue)
{
    while (queue && !queue->is_active && !queue->lane_queue_count) {
        struct evo_capacity_queue *parent = queue->parent;
        tdelete(queue, &queue->bridge->capacity_queues, compare_pools);
        evo_list_remove(&queue->teardown_hook.link);
        evo_bridge_remove_active(queue->bridge);
        evo_pool_unref(queue->pool_waiter.pool);
        free(queue);
        if (parent)
            parent->lane_queue_count--;
        queue = parent;
    }
}

static void append_to_queue(struct evo_capacity_queue *queue, struct evo_capacity_waiter *waiter)
{
    waiter->queue = queue;
    evo_list_append(&queue->waiters, &waiter->link);
    if (!queue->is_active)
        evo_bridge_defer(queue->bridge, &queue->notification);
    queue->is_active = true;
}

static struct evo_capacity_waiter *get_oldest_waiter(const struct evo_capacity_queue *queue)
{
    return EVO_CONTAINER_OF(queue->waiters.next, struct evo_capacity_waiter, link);
}

/* Calls one waiter per message, because each waiter may use up the free capacity. */
static void call_oldest_waiter(struct evo_capacity_queue *queue, int status)
{
    struct evo_capacity_waiter *waiter = get_oldest_waiter(queue);
    evo_list_remove(&waiter->link);
    waiter->on_ready(waiter, status);
    evo_bridge_defer(queue->bridge, &queue->notification);
}

static void on_parent_ready(struct evo_capacity_waiter *parent_waiter, int status)
{
    struct evo_capacity_queue *queue =
        EVO_CONTAINER_OF(parent_waiter, struct evo_capacity_queue, parent_waiter);
    queue->is_awaiting_parent = false;
    /* If `pool_waiter` is not waiting, `notification` is already queued. */
    if (evo_waiter_cancel(&queue->pool_waiter))
        call_oldest_waiter(queue, status);
}

/* Returns EVO_EPENDING, or the status for the oldest waiter of `queue`. */
static int poll_capacity(struct evo_capacity_queue *queue)
{
    if (evo_bridge_is_closing(queue->bridge))
        return EVO_ECANCELED;
    queue->pool_waiter.epoch = queue->parent_waiter.epoch = get_oldest_waiter(queue)->epoch;
    int status = evo_waiter_start(&queue->pool_waiter, EVO_ON_CAPACITY);
    if (status != EVO_EFULL)
        return status;
    status = evo_waiter_start(&queue->pool_waiter, EVO_ON_CLOSE);
    queue->is_awaiting_parent = status == EVO_EPENDING;
    if (queue->is_awaiting_parent)
        append_to_queue(queue->parent, &queue->parent_waiter);
    return status;
}

static void on_queue_notified(evo_bridge *bridge, struct evo_message *notification)
{
    (void)bridge;
    struct evo_capacity_queue *queue =
        EVO_CONTAINER_OF(notification, struct evo_capacity_queue, notification);
    if (queue->is_awaiting_parent)
        evo_capacity_wait_cancel(&queue->parent_waiter);
    queue->is_awaiting_parent = false;
    if (evo_list_is_empty(&queue->waiters)) {
        queue->is_active = queue->pool_waiter.was_offered_capacity = false;
        free_queue_if_unused(queue);
        return;
    }
    int status = poll_capacity(queue);
    if (status == EVO_EPENDING)
        return;
    evo_pool *pool = queue->pool_waiter.pool;
    evo_capacity_begin_grant(pool);
    call_oldest_waiter(queue, status);
    evo_capacity_end_grant(pool);
}

static void send_notification(struct evo_waiter *waiter)
{
    struct evo_capacity_queue *queue = (struct evo_capacity_queue *)waiter;
    evo_bridge_send(queue->bridge, &queue->notification);
}

static void cancel_pool_wait(struct evo_capacity_queue *queue)
{
    if (evo_waiter_cancel(&queue->pool_waiter))
        evo_bridge_defer(queue->bridge, &queue->notification);
}

static void cancel_queue(struct evo_teardown_hook *teardown_hook)
{
    cancel_pool_wait(EVO_CONTAINER_OF(teardown_hook, struct evo_capacity_queue, teardown_hook));
}

static struct evo_capacity_queue *get_or_create_queue(evo_bridge *bridge, evo_pool *pool,
                                                      struct evo_capacity_queue *parent)
{
    static const struct evo_message_kind notification_kind = {.on_receive = on_queue_notified};
    struct evo_capacity_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return NULL;
    *queue = (struct evo_capacity_queue){.pool_waiter = {.pool = pool, .notify = send_notification},
                                         .notification.kind = &notification_kind,
                                         .bridge = bridge,
                                         .teardown_hook.cancel = cancel_queue,
                                         .parent = parent,
                                         .parent_waiter.on_ready = on_parent_ready};
    struct evo_capacity_queue **tree_node = tsearch(queue, &bridge->capacity_queues, compare_pools);
    if (!tree_node || *tree_node != queue) {
        free(queue);
        return tree_node ? *tree_node : NULL;
    }
    evo_list_init(&queue->waiters);
    evo_list_append(&bridge->teardown_hooks, &queue->teardown_hook.link);
    evo_pool_ref(pool);
    evo_bridge_add_active(bridge);
    if (parent)
        parent->lane_queue_count++;
    return queue;
}

int evo_capacity_wait_start(evo_bridge *bridge, evo_pool *pool, struct evo_capacity_waiter *waiter)
{
    struct evo_capacity_queue *pool_queue =
        get_or_create_queue(bridge, evo_lane_get_pool(pool), NULL);
    struct evo_capacity_queue *queue =
        pool_queue && pool->is_lane ? get_or_create_queue(bridge, pool, pool_queue) : pool_queue;
    if (!queue) {
        free_queue_if_unused(pool_queue);
        return -ENOMEM;
    }
    append_to_queue(queue, waiter);
    return 0;
}

void evo_capacity_wait_cancel(struct evo_capacity_waiter *waiter)
{
    evo_list_remove(&waiter->link);
    if (evo_list_is_empty(&waiter->queue->waiters))
        cancel_pool_wait(waiter->queue);
}

struct callback_waiter {
    struct evo_capacity_waiter waiter;
    evo_done_fn callback;
    void *arg;
};

static void run_waiter_callback(struct evo_capacity_waiter *waiter, int status)
{
    struct callback_waiter waiter_copy = *(struct callback_waiter *)waiter;
    free(waiter);
    evo_bridge_run_callback(waiter_copy.waiter.queue->bridge, waiter_copy.callback, status,
                            waiter_copy.arg);
}

int evo_when_room(evo_bridge *bridge, evo_pool *pool, evo_done_fn callback, void *arg)
{
    int status = evo_bridge_check_open(bridge, __func__);
    if (status || (status = evo_pool_check(pool, __func__)))
        return status;
    if (!callback)
        return EVO_INVALID("callback is NULL");
    struct callback_waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return -ENOMEM;
    *waiter = (struct callback_waiter){{.on_ready = run_waiter_callback}, callback, arg};
    status = evo_capacity_wait_start(bridge, pool, &waiter->waiter);
    if (status)
        free(waiter);
    return status;
}
