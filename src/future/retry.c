/* evo_retry(): restarts a failed chain with exponential backoff. */
#include "future/retry.h"

#include "bridge/timer.h"
#include "future/future.h"

enum { DEFAULT_ATTEMPTS = 3, DEFAULT_BACKOFF_MS = 100, DEFAULT_MAX_BACKOFF_MS = 30000 };

struct retry {
    struct evo_timer timer;
    evo_future *future;
    evo_start_fn attempt;
    void *arg;
    evo_retry_config config; /* Each retry decrements `attempts` and doubles `backoff_ms`. */
    bool awaiting_attempt;
    bool has_consumed_input;
    int consumed_input_error; /* The status of the first attempt that consumed an input, or 0. */
};

static void free_retry(evo_future *future)
{
    free(future->wait_state);
}

static void finish_retry(evo_future *future)
{
    free_retry(future);
    evo_future_finish_loop_callback(future);
    evo_future_end_wait(future);
}

static bool should_retry_status(const struct retry *retry, int status)
{
    if (status >= 0 || !retry->config.attempts || retry->future->cancelled)
        return false;
    if (retry->config.should_retry)
        return retry->config.should_retry(status, retry->arg);
    return status != EVO_ECANCELED && status != EVO_ESHUTDOWN;
}

static uint64_t take_next_backoff_ns(evo_retry_config *config)
{
    uint64_t backoff_ns = (uint64_t)config->backoff_ms * EVO_MS;
    config->backoff_ms = EVO_MIN(2 * config->backoff_ms, config->max_backoff_ms);
    return config->no_jitter ? backoff_ns : backoff_ns - evo_get_random() % (backoff_ns / 2 + 1);
}

static void handle_attempt_result(evo_future *future)
{
    struct retry *retry = future->wait_state;
    if (!should_retry_status(retry, future->status)) {
        finish_retry(future);
        return;
    }
    if (retry->has_consumed_input && !retry->consumed_input_error)
        retry->consumed_input_error = future->status;
    evo_value_destroy(&future->value);
    if (future->cancelled)
        future->status = EVO_ECANCELED;
    else if (evo_timer_start(&retry->timer, evo_bridge_get_time_ns(retry->timer.bridge) +
                                                take_next_backoff_ns(&retry->config)))
        future->status = -ENOMEM;
    else
        retry->awaiting_attempt = true;
    if (!retry->awaiting_attempt)
        finish_retry(future);
}

static void on_child_resolved(evo_future *future, evo_future *child)
{
    evo_future_move_result(future, child);
    handle_attempt_result(future);
}

static void start_attempt(evo_future *future)
{
    struct retry *retry = future->wait_state;
    evo_bridge *bridge = evo_future_get_bridge(future);
    retry->awaiting_attempt = false;
    retry->config.attempts--;
    evo_bridge_begin_callback(bridge, (uintptr_t)retry->attempt);
    evo_future *child =
        evo_future_check_child(future, retry->attempt(bridge, retry->arg), "evo_retry");
    evo_bridge_end_callback(bridge);
    if (child) {
        evo_future_add_child(future, child, true);
    } else {
        future->status = evo_take_start_error();
        handle_attempt_result(future);
    }
}

static int cancel_retry(evo_future *future)
{
    struct retry *retry = future->wait_state;
    if (!retry->awaiting_attempt)
        return EVO_WAS_FINISHED;
    evo_timer_stop(&retry->timer);
    future->status = EVO_ECANCELED;
    finish_retry(future);
    return EVO_WAS_QUEUED;
}

static struct evo_wait_info describe_retry(const evo_future *future)
{
    const struct retry *retry = future->wait_state;
    return (struct evo_wait_info){retry->awaiting_attempt ? "a retry's backoff" : NULL, NULL};
}

static const struct evo_wait_ops retry_wait_ops = {.cancel = cancel_retry,
                                                   .on_child_resolved = on_child_resolved,
                                                   .resume = start_attempt,
                                                   .discard = free_retry,
                                                   .describe = describe_retry};

static evo_future *get_current_future(evo_bridge *bridge)
{
    struct evo_chains *chains = evo_chains_find(bridge);
    return chains ? chains->current : NULL;
}

void evo_retry_record_consumed_input(evo_bridge *bridge)
{
    for (evo_future *future = get_current_future(bridge); future; future = future->parent)
        if (future->wait == &retry_wait_ops)
            ((struct retry *)future->wait_state)->has_consumed_input = true;
}

int evo_retry_get_consumed_input_error(evo_bridge *bridge)
{
    int status = 0;
    for (evo_future *future = get_current_future(bridge); future && !status;
         future = future->parent)
        if (future->wait == &retry_wait_ops)
            status = ((struct retry *)future->wait_state)->consumed_input_error;
    return status;
}

static void on_backoff_expired(struct evo_timer *timer)
{
    evo_future_post(((struct retry *)timer)->future);
}

static int check_arguments(evo_start_fn attempt, const evo_retry_config *config)
{
    const char *function_name = "evo_retry";
    if (!attempt)
        return evo_log_error_status(-EINVAL, function_name, "attempt is NULL");
    if (config->attempts < 0)
        return evo_log_error_status(-EINVAL, function_name,
                                    "attempts is %d; it must not be negative", config->attempts);
    if (!evo_is_duration(config->backoff_ms))
        return evo_log_error_status(-EINVAL, function_name,
                                    "backoff_ms is %" PRId64
                                    "; it must be from 0 to EVO_MAX_DURATION_MS",
                                    config->backoff_ms);
    if (!evo_is_duration(config->max_backoff_ms))
        return evo_log_error_status(-EINVAL, function_name,
                                    "max_backoff_ms is %" PRId64
                                    "; it must be from 0 to EVO_MAX_DURATION_MS",
                                    config->max_backoff_ms);
    return EVO_CHECK_RESERVED(config, function_name);
}

static void apply_defaults(evo_retry_config *config)
{
    if (!config->attempts)
        config->attempts = DEFAULT_ATTEMPTS;
    if (!config->backoff_ms)
        config->backoff_ms = DEFAULT_BACKOFF_MS;
    if (!config->max_backoff_ms)
        config->max_backoff_ms = EVO_MAX(config->backoff_ms, DEFAULT_MAX_BACKOFF_MS);
    config->backoff_ms = EVO_MIN(config->backoff_ms, config->max_backoff_ms);
}

evo_future *evo_retry(evo_bridge *bridge, evo_start_fn attempt, void *arg,
                      const evo_retry_config *config)
{
    evo_retry_config normalized = config ? *config : (evo_retry_config){0};
    int status = check_arguments(attempt, &normalized);
    evo_future *future = status ? evo_no_future(status) : evo_future_start(bridge, __func__);
    if (!future)
        return NULL;
    apply_defaults(&normalized);
    struct retry *retry = malloc(sizeof *retry);
    if (!retry) {
        evo_future_remove(future);
        return evo_no_future(-ENOMEM);
    }
    *retry = (struct retry){.future = future,
                            .attempt = attempt,
                            .arg = arg,
                            .config = normalized,
                            .awaiting_attempt = true};
    evo_timer_init(&retry->timer, bridge, on_backoff_expired);
    future->wait = &retry_wait_ops;
    future->wait_state = retry;
    future->loop_callback_count++;
    evo_future_post(future);
    return future;
}
