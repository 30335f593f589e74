/* Error handling for the functions that start or extend a chain. */
#include "future/future.h"

/* The error of the last call that returned a NULL future. errno is not enough, because
 * intervening calls may overwrite it. */
static _Thread_local int start_error;

evo_future *evo_no_future(int status)
{
    start_error = status < 0 ? status : -EINVAL;
    return evo_fail_with_errno(start_error);
}

int evo_take_start_error(void)
{
    /* A user's function may return NULL with only errno set. */
    int status = start_error ? start_error : -errno;
    start_error = 0;
    return status < 0 ? status : -EINVAL;
}

evo_future *evo_future_check_unsealed(evo_future *future, const char *function_name)
{
    if (!future)
        return NULL;
    future = evo_future_get_outermost(future);
    int status =
        future->ended ? 0 : evo_bridge_check_thread(evo_future_get_bridge(future), function_name);
    if (EVO_UNLIKELY(status))
        return evo_no_future(status);
    if (EVO_UNLIKELY(future->sealed))
        return evo_no_future(evo_log_error_status(
            -EINVAL, function_name,
            "future %p is sealed: it was passed to evo_finally(), evo_compose() or a combinator",
            (void *)future));
    return future;
}

evo_future *evo_future_check_on_bridge(evo_bridge *bridge, evo_future *future,
                                       const char *function_name)
{
    future = evo_future_check_unsealed(future, function_name);
    if (future && evo_future_get_bridge(future) != bridge)
        return evo_no_future(evo_log_error_status(
            -EINVAL, function_name, "future %p belongs to bridge %p, not to bridge %p",
            (void *)future, (void *)evo_future_get_bridge(future), (void *)bridge));
    return future;
}

evo_future *evo_future_poison(evo_future *future, int status)
{
    if (!future->poison_status)
        future->poison_status = status;
    evo_tree_cancel(future);
    return future;
}
