/* Tracks the thread that owns a bridge, and rejects calls from another thread or from a forked
 * child. */
#include "bridge/bridge.h"

_Thread_local evo_bridge *evo_current_bridge;

int evo_bridge_check_usable(const evo_bridge *bridge, const char *function_name)
{
    if (!bridge)
        return evo_log_error_status(-EINVAL, function_name, "bridge is NULL");
    return bridge->generation == evo_generation ? 0 : evo_log_forked_error(function_name);
}

int evo_bridge_log_call_error(const evo_bridge *bridge, const char *function_name)
{
    int status = evo_bridge_check_usable(bridge, function_name);
    return status ? status
                  : evo_log_error_status(EVO_ETHREAD, function_name,
                                         "bridge (id %" PRIu64
                                         ") belongs to another thread; use evo_post(), or "
                                         "evo_bridge_attach() if its loop has moved to this thread",
                                         bridge->id);
}

int evo_bridge_check(const evo_bridge *bridge)
{
    return evo_bridge_check_open(bridge, __func__);
}

void evo_bridge_bind_to_current_thread(evo_bridge *bridge)
{
    if (evo_bridge_is_dispatcher(bridge))
        return;
    evo_thread_owner_set(&bridge->owner, evo_get_thread_id());
    atomic_store(&bridge->dispatcher_id, evo_get_thread_id());
}

int evo_bridge_attach(evo_bridge *bridge)
{
    int status = evo_bridge_check_usable(bridge, __func__);
    if (!status)
        evo_bridge_bind_to_current_thread(bridge);
    return status;
}
