/* evo_pool_update_state(): runs a function on every worker's state, then a callback on the loop. */
#include "bridge/bridge.h"
#include "pool/state_change.h"

#include <stdlib.h>

struct state_update {
    struct evo_state_change change;
    struct evo_message message;
    struct evo_teardown_hook teardown_hook;
    evo_bridge *bridge;
    evo_done_fn done;
};

static void free_state_update(struct evo_teardown_hook *teardown_hook)
{
    struct state_update *update =
        EVO_CONTAINER_OF(teardown_hook, struct state_update, teardown_hook);
    evo_list_remove(&teardown_hook->link);
    evo_pool_unref(update->change.pool);
    free(update);
}

static void cancel_state_update(struct evo_teardown_hook *teardown_hook)
{
    evo_state_change_cancel(
        &EVO_CONTAINER_OF(teardown_hook, struct state_update, teardown_hook)->change);
}

static void on_update_completed(evo_bridge *bridge, struct evo_message *message)
{
    struct state_update *update = EVO_CONTAINER_OF(message, struct state_update, message);
    evo_done_fn done = update->done;
    void *arg = update->change.arg;
    int status = update->change.status;
    evo_bridge_remove_active(bridge);
    if (!done && status < 0 && status != EVO_ECANCELED)
        evo_report_failure(update->change.pool, status, NULL, arg);
    if (bridge->generation == evo_generation)
        free_state_update(&update->teardown_hook);
    evo_bridge_run_callback(bridge, done, status, arg);
}

static void send_update_completion(struct evo_state_change *change)
{
    struct state_update *update = (struct state_update *)change;
    if (change->is_abandoned)
        evo_bridge_send_abandoned_completion(update->bridge, &update->message);
    else
        evo_bridge_send(update->bridge, &update->message);
}

static void abandon_state_update(struct evo_state_change *change)
{
    evo_bridge_abandon(((struct state_update *)change)->bridge);
}

int evo_pool_update_state(evo_bridge *bridge, evo_pool *pool, evo_update_fn update,
                          evo_done_fn done, void *arg)
{
    static const struct evo_message_kind completion_kind = {.on_receive = on_update_completed};
    int status = evo_bridge_check_open(bridge, __func__);
    if (status || (status = evo_pool_check_not_lane(pool, __func__)))
        return status;
    if (!update)
        return EVO_INVALID("update is NULL");
    struct state_update *record = malloc(sizeof *record);
    if (!record)
        return -ENOMEM;
    *record = (struct state_update){
        .change = {.pool = pool,
                   .update = update,
                   .arg = arg,
                   .notify = send_update_completion,
                   .abandon = abandon_state_update},
        .message.kind = &completion_kind,
        .teardown_hook = {.cancel = cancel_state_update, .discard = free_state_update},
        .bridge = bridge,
        .done = done};
    evo_pool_ref(pool);
    evo_list_append(&bridge->teardown_hooks, &record->teardown_hook.link);
    evo_bridge_add_active(bridge);
    status = evo_state_change_start(&record->change);
    if (status) {
        evo_bridge_remove_active(bridge);
        free_state_update(&record->teardown_hook);
    }
    return status;
}
