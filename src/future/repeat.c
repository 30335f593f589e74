/* evo_repeat_until(). One future is the parent of every iteration, so the depth of the tree is
 * constant, whatever wraps the loop or an iteration. */
#include "future/repeat.h"

#include "future/future.h"

struct repetition {
    struct evo_repeat_config config;
    bool is_between_iterations; /* The future is posted, and has no awaited child. */
};

static void notify_stop(struct repetition *repetition)
{
    evo_interrupt_fn on_stop = repetition->config.on_stop;
    repetition->config.on_stop = NULL;
    if (on_stop)
        on_stop(repetition->config.arg);
}

static void free_repetition(evo_future *future)
{
    free(future->wait_state);
}

static void finish_repetition(evo_future *future)
{
    struct repetition *repetition = future->wait_state;
    evo_future_finish_loop_callback(future);
    evo_future_end_wait(future);
    notify_stop(repetition);
    free(repetition);
}

static bool is_last_iteration(evo_future *future)
{
    const struct evo_repeat_config *config = &((struct repetition *)future->wait_state)->config;
    if (!config->is_done)
        return future->status != 0;
    evo_bridge_begin_callback(evo_future_get_bridge(future), (uintptr_t)config->is_done);
    bool is_done = config->is_done(future->status, future->value.pointer, config->arg);
    evo_bridge_end_callback(evo_future_get_bridge(future));
    return is_done;
}

static void on_iteration_resolved(evo_future *future, evo_future *iteration)
{
    evo_future_move_result(future, iteration);
    /* `is_done` reads the context of the loop, which `iteration` may have overridden. */
    evo_chains_set_current(future->chains, future);
    if ((future->cancelled && future->status < 0) || is_last_iteration(future)) {
        finish_repetition(future);
    } else {
        evo_value_destroy(&future->value);
        ((struct repetition *)future->wait_state)->is_between_iterations = true;
        evo_future_post(future);
    }
    evo_chains_set_current(future->chains, iteration);
}

/* Returns 0, or the error with which the iteration failed to start. */
static int start_iteration(evo_future *future)
{
    struct repetition *repetition = future->wait_state;
    repetition->is_between_iterations = false;
    evo_future *iteration =
        repetition->config.start(evo_future_get_bridge(future), repetition->config.arg);
    iteration = evo_future_check_child(future, iteration, "evo_repeat_until");
    if (!iteration)
        return evo_take_start_error();
    evo_future_add_child(future, iteration, true);
    return 0;
}

static void resume_repetition(evo_future *future)
{
    const struct repetition *repetition = future->wait_state;
    evo_bridge_begin_callback(evo_future_get_bridge(future), (uintptr_t)repetition->config.start);
    future->status = future->cancelled ? EVO_ECANCELED : start_iteration(future);
    evo_bridge_end_callback(evo_future_get_bridge(future));
    if (future->status < 0)
        finish_repetition(future);
}

static int cancel_repetition(evo_future *future)
{
    struct repetition *repetition = future->wait_state;
    notify_stop(repetition);
    return repetition->is_between_iterations ? EVO_WAS_QUEUED : EVO_WAS_FINISHED;
}

evo_future *evo_repeat_start(evo_bridge *bridge, const struct evo_repeat_config *config,
                             const char *function_name)
{
    static const struct evo_wait_ops repeat_wait_ops = {.cancel = cancel_repetition,
                                                        .on_child_resolved = on_iteration_resolved,
                                                        .resume = resume_repetition,
                                                        .discard = free_repetition};
    evo_future *future = evo_future_start(bridge, function_name);
    struct repetition *repetition = future ? malloc(sizeof *repetition) : NULL;
    int status = future ? -ENOMEM : evo_take_start_error();
    if (repetition) {
        *repetition = (struct repetition){.config = *config, .is_between_iterations = true};
        future->wait = &repeat_wait_ops;
        future->wait_state = repetition;
        future->loop_callback_count++;
        status = config->starts_synchronously ? start_iteration(future) : 0;
    }
    if (status == 0) {
        if (!config->starts_synchronously)
            evo_future_post(future);
        return future;
    }
    free(repetition);
    if (future)
        evo_future_remove(future);
    if (config->on_stop)
        config->on_stop(config->arg);
    return evo_no_future(status);
}

evo_future *evo_repeat_until(evo_bridge *bridge, evo_start_fn start, evo_until_fn is_done,
                             void *arg)
{
    if (!start)
        return evo_no_future(EVO_INVALID("start is NULL"));
    struct evo_repeat_config config = {.start = start, .is_done = is_done, .arg = arg};
    return evo_repeat_start(bridge, &config, __func__);
}
