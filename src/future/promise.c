/* Promises: the producer's side of a future, usable from any thread. If the producer completes a
 * promise first, the loop frees it; if the loop cancels it first, the producer frees it. */
#include "future/promise.h"

#include "future/future.h"

enum { PENDING, COMPLETED, CANCELLED };

struct evo_promise {
    struct evo_message message;
    int status;
    atomic_int state;
    unsigned generation;
    struct evo_value value;
    evo_bridge *bridge;
    evo_future *future;
    evo_interrupt_fn on_cancel;
    void *arg;
    const char *description;
};

static void on_promise_completed(evo_bridge *bridge, struct evo_message *message)
{
    evo_promise *promise = (evo_promise *)message;
    evo_future *future = promise->future;
    evo_bridge_remove_active(bridge);
    future->status = promise->status;
    future->value = promise->value;
    future->wait = NULL;
    free(promise);
    evo_future_advance(future);
}

static int cancel_promise(evo_future *future)
{
    evo_promise *promise = future->wait_state;
    evo_interrupt_fn on_cancel = promise->on_cancel;
    void *arg = promise->arg;
    int expected_state = PENDING;
    if (!atomic_compare_exchange_strong(&promise->state, &expected_state, CANCELLED))
        return EVO_WAS_FINISHED;
    future->status = EVO_ECANCELED;
    evo_future_end_wait(future);
    evo_bridge_remove_active(evo_future_get_bridge(future));
    if (on_cancel)
        on_cancel(arg);
    return EVO_WAS_QUEUED;
}

static struct evo_wait_info describe_promise(const evo_future *future)
{
    return (struct evo_wait_info){((const evo_promise *)future->wait_state)->description, NULL};
}

static const struct evo_wait_ops promise_wait_ops = {.cancel = cancel_promise,
                                                     .describe = describe_promise};

void evo_promise_set_description(evo_promise *promise, const char *description)
{
    promise->description = description;
}

bool evo_future_has_completed_promise(const evo_future *future)
{
    const evo_promise *promise = future->wait_state;
    return future->wait == &promise_wait_ops && atomic_load(&promise->state) == COMPLETED;
}

evo_future *evo_promise_new(evo_bridge *bridge, evo_promise **promise, evo_interrupt_fn on_cancel,
                            void *arg)
{
    static const struct evo_message_kind completed_kind = {.on_receive = on_promise_completed};
    if (!promise)
        return evo_no_future(EVO_INVALID("promise is NULL"));
    evo_future *future = evo_future_start(bridge, __func__);
    *promise = future ? malloc(sizeof **promise) : NULL;
    if (!future)
        return NULL;
    if (!*promise) {
        evo_future_remove(future);
        return evo_no_future(-ENOMEM);
    }
    **promise = (evo_promise){.message.kind = &completed_kind,
                              .arg = arg,
                              .description = "a promise",
                              .generation = evo_generation,
                              .bridge = bridge,
                              .future = future,
                              .on_cancel = on_cancel};
    future->wait = &promise_wait_ops;
    future->wait_state = *promise;
    evo_bridge_add_active(bridge);
    return future;
}

int evo_promise_complete(evo_promise *promise, int status, void *value, evo_destroy_fn destroy)
{
    struct evo_value result = {.pointer = value, .destroy = destroy};
    if (!promise) {
        evo_value_destroy(&result);
        return EVO_INVALID("promise is NULL");
    }
    int expected_state = PENDING;
    bool inherited = promise->generation != evo_generation;
    if (inherited || !atomic_compare_exchange_strong(&promise->state, &expected_state, COMPLETED)) {
        free(promise);
        evo_value_destroy(&result);
        return inherited ? EVO_EFORKED : EVO_ECANCELED;
    }
    promise->status = status;
    promise->value = result;
    evo_bridge_send(promise->bridge, &promise->message);
    return 0;
}

void evo_promise_free(evo_promise *promise)
{
    if (promise)
        evo_promise_complete(promise, EVO_EDROPPED, NULL, NULL);
}
