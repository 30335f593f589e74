/* Operations: futures with their own completion and cancellation. See operation.h. */
#include "future/operation.h"

#include "pool/pool.h"

static void on_notification(evo_bridge *bridge, struct evo_message *message)
{
    struct evo_operation *operation = (struct evo_operation *)message;
    (void)bridge;
    operation->hooks->on_notification(operation);
}

static int cancel_operation(evo_future *future)
{
    struct evo_operation *operation = future->wait_state;
    evo_operation_free_deadline(operation);
    return operation->hooks->cancel(operation, evo_bridge_is_closing(operation->bridge));
}

static void resume_after_operation(evo_future *future)
{
    struct evo_operation *operation = future->wait_state;
    future->wait = NULL;
    operation->hooks->release(operation);
}

static void discard_operation(evo_future *future)
{
    struct evo_operation *operation = future->wait_state;
    operation->hooks->discard(operation);
}

static struct evo_wait_info describe_operation(const evo_future *future)
{
    const struct evo_operation *operation = future->wait_state;
    return (struct evo_wait_info){operation->function_name, future->last_pool};
}

static const struct evo_wait_ops operation_wait_ops = {.cancel = cancel_operation,
                                                       .resume = resume_after_operation,
                                                       .discard = discard_operation,
                                                       .describe = describe_operation};

struct evo_operation *evo_future_get_operation(const evo_future *future)
{
    return future->wait == &operation_wait_ops ? future->wait_state : NULL;
}

evo_future *evo_operation_start(struct evo_operation *operation, evo_bridge *bridge, evo_pool *pool,
                                const struct evo_operation_hooks *hooks, const char *function_name)
{
    static const struct evo_message_kind notification_kind = {.on_receive = on_notification};
    int status = evo_pool_check(pool, function_name);
    evo_future *future = status ? evo_no_future(status) : evo_future_start(bridge, function_name);
    if (!future)
        return NULL;
    operation->message.kind = &notification_kind;
    operation->hooks = hooks;
    operation->function_name = function_name;
    operation->bridge = bridge;
    operation->future = future;
    evo_bridge_add_active(bridge);
    evo_pool_drain_ref(pool);
    future->last_pool = pool;
    future->wait = &operation_wait_ops;
    future->wait_state = operation;
    return evo_future_mark_started(future);
}

void evo_operation_notify(struct evo_operation *operation)
{
    evo_bridge_send(operation->bridge, &operation->message);
}

static void set_operation_result(struct evo_operation *operation, int status,
                                 struct evo_value value)
{
    operation->future->status = status;
    operation->future->value = value;
    evo_operation_free_deadline(operation);
}

void evo_operation_end(struct evo_operation *operation, int status, struct evo_value value)
{
    set_operation_result(operation, status, value);
    evo_future_post(operation->future);
    evo_bridge_remove_active(operation->bridge);
}

void evo_operation_end_and_resume(struct evo_operation *operation, int status,
                                  struct evo_value value)
{
    set_operation_result(operation, status, value);
    evo_bridge_remove_active(operation->bridge);
    evo_future_advance(operation->future);
}
