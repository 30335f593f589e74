/* The chain that serves an exchange: its deadline, its context and its final callback.
 *
 * The user's chain is extended with a release function, a timeout and a recovery stage. It gets no
 * stage that runs on success, because that would replace a positive result. */
#include "http/exchange.h"
#include "os/clock.h"

#include <event2/event.h>
#include <evoffload/testing.h>
#include <string.h>

static void ignore_status(int status, void *arg)
{
    (void)status;
    (void)arg;
}

/* The deadline and load shedding apply only while this is true. */
static bool is_reply_pending(const evo_http_exchange *exchange)
{
    return exchange->client && !exchange->is_streaming;
}

static int64_t get_remaining_ms(const evo_http_exchange *exchange)
{
    int64_t elapsed_ms =
        exchange->manual_start_ms < 0
            ? (int64_t)((evo_get_time_ns() - exchange->response.request_start_ns) / EVO_MS)
            : evo_bridge_get_manual_time_ms(exchange->bridge) - exchange->manual_start_ms;
    int64_t remaining_ms = exchange->timeout_ms - elapsed_ms;
    return remaining_ms > 0 ? remaining_ms : 0;
}

static void send_gateway_timeout(evo_http_exchange *exchange)
{
    /* Log here and not when the chain ends, because stuck work may never end. */
    if (!exchange->done)
        evo_http_log_failure(exchange, EVO_ETIMEDOUT);
    evo_http_finish_reply(exchange, EVO_ETIMEDOUT);
    evo_http_cancel_exchange(exchange, EVO_ETIMEDOUT);
}

static void on_deadline_delay_ended(int status, void *exchange)
{
    (void)status;
    if (is_reply_pending(exchange))
        send_gateway_timeout(exchange);
}

/* Enforces the deadline where `timeout_future` does not: before evo_http_finally(), and when the
 * chain has resolved or been cancelled but its work is stuck. A delay takes effect only after every
 * earlier timeout has, so it lets `timeout_future` deliver finished work first. */
static void on_deadline_timer(evutil_socket_t fd, short events, void *arg)
{
    evo_http_exchange *exchange = arg;
    (void)fd;
    (void)events;
    if (exchange->timeout_future && exchange->timeout_ms > 0) {
        evo_future *delay = evo_ready(exchange->bridge, 0, NULL, NULL);
        delay = evo_in_scope(evo_delay(delay, get_remaining_ms(exchange) + 1), exchange->scope);
        if (evo_finally(delay, on_deadline_delay_ended, exchange) == 0)
            return;
    }
    send_gateway_timeout(exchange);
}

static void on_manual_deadline(int status, void *arg)
{
    evo_http_exchange *exchange = arg;
    bool has_expired = status == 0 && exchange->manual_deadline;
    exchange->manual_deadline = NULL;
    if (has_expired)
        on_deadline_timer(-1, EV_TIMEOUT, exchange);
}

/* A libevent timer is cheaper than a delay, but does not follow a manual clock. The scope keeps
 * `exchange` valid until on_manual_deadline() has run. */
static int start_manual_deadline(evo_http_exchange *exchange)
{
    evo_future *delay = evo_delay(evo_begin(exchange->bridge, NULL), exchange->timeout_ms);
    exchange->manual_deadline = evo_in_scope(delay, exchange->scope);
    return evo_finally(exchange->manual_deadline, on_manual_deadline, exchange);
}

int evo_http_start_deadline_timer(evo_http_exchange *exchange)
{
    if (exchange->timeout_ms == EVO_FOREVER)
        return 0;
    if (exchange->manual_start_ms >= 0 && exchange->timeout_ms > 0)
        return start_manual_deadline(exchange);
    struct timeval timeout = evo_http_ms_to_timeval(exchange->timeout_ms);
    exchange->deadline_timer =
        evtimer_new(evo_bridge_base(exchange->bridge), on_deadline_timer, exchange);
    if (!exchange->deadline_timer || evtimer_add(exchange->deadline_timer, &timeout) != 0)
        return -ENOMEM;
    /* Otherwise the chain's first loop stage would run although the deadline has expired. */
    if (exchange->timeout_ms < 0)
        event_active(exchange->deadline_timer, EV_TIMEOUT, 0);
    return 0;
}

void evo_http_clear_deadline(evo_http_exchange *exchange)
{
    if (exchange->deadline_timer)
        event_del(exchange->deadline_timer);
    if (exchange->manual_deadline)
        evo_cancel(exchange->manual_deadline);
    exchange->manual_deadline = NULL;
    if (exchange->timeout_future) {
        evo_clear_timeout(exchange->timeout_future);
        evo_shed_if_late(exchange->timeout_future, EVO_FOREVER);
    }
    exchange->timeout_future = NULL;
}

/* After a timeout, the final callback waits for the stuck stage. The client does not. */
static int respond_to_timeout(evo_task *task, void *exchange)
{
    int status = evo_task_error(task);
    if (status == EVO_ETIMEDOUT && is_reply_pending(exchange))
        send_gateway_timeout(exchange);
    else if (status == EVO_ETIMEDOUT)
        evo_http_finish_reply(exchange, status);
    return status;
}

/* Writes the method and the path. The path is the client's text, so it is percent-encoded to
 * printable ASCII. The query is omitted because it may contain secrets. */
static void format_label(const evo_http_request *request, char label[EVO_NAME_SIZE])
{
    static const char hex_digits[] = "0123456789ABCDEF";
    char *output = stpcpy(stpcpy(label, request->method), " ");
    const char *end = label + EVO_NAME_SIZE - 1;
    for (const unsigned char *input = (const unsigned char *)request->path; *input; input++) {
        bool needs_encoding = *input <= ' ' || *input > '~' || *input == '%';
        if (end - output < (needs_encoding ? 3 : 1))
            break;
        *output++ = (char)(needs_encoding ? '%' : *input);
        if (needs_encoding) {
            *output++ = hex_digits[*input >> 4];
            *output++ = hex_digits[*input & 15];
        }
    }
    *output = '\0';
}

evo_future *evo_http_begin_chain(const evo_http_exchange *exchange, evo_chain_config config)
{
    char label[EVO_NAME_SIZE];
    if (!config.label)
        config.label = evo_get_chain_label();
    if (!config.label) {
        format_label(exchange->request, label);
        config.label = label;
    }
    return evo_begin(exchange->bridge, &config);
}

/* Runs once no stage can access the response. A chain that on_chain_ended() started would inherit
 * nothing, so the transfer's chain is created here, with the context and the drain rights of the
 * serving chain. */
static void on_work_ended(void *arg)
{
    evo_http_exchange *exchange = arg;
    /* `chain` is NULL if evo_using() has failed, and the work may then still be running. */
    if (exchange->chain && is_reply_pending(exchange) && exchange->response.unread.file)
        exchange->empty_transfer = evo_http_begin_transfer(exchange);
}

static void on_chain_ended(int status, void *arg)
{
    evo_http_exchange *exchange = arg;
    evo_future_unref(exchange->chain);
    exchange->chain = exchange->timeout_future = NULL;
    exchange->has_chain_ended = true;
    /* Work that has started reports its own result, which the timeout or a cancellation hides. */
    if (exchange->has_work_returned && (status == EVO_ETIMEDOUT || status == EVO_ECANCELED))
        status = exchange->work_status;
    status = evo_http_finish_reply(exchange, status);
    if (exchange->empty_transfer)
        evo_finally(exchange->empty_transfer, ignore_status, NULL);
    exchange->empty_transfer = NULL;
    evo_http_close_scope(exchange);
    evo_http_finish_exchange(exchange, status);
}

static evo_future *get_unsealed_chain(evo_bridge *bridge, void *exchange)
{
    (void)bridge;
    return ((evo_http_exchange *)exchange)->unsealed_chain;
}

static evo_future *add_work_ended_callback(evo_http_exchange *exchange, evo_future *future)
{
    exchange->unsealed_chain = future;
    evo_future *extended = evo_using(exchange->bridge, get_unsealed_chain, exchange, on_work_ended);
    exchange->unsealed_chain = NULL;
    if (extended)
        return extended;
    /* `future` must still be sealed, so that `done` waits for its work. */
    exchange->status = evo_http_finish_reply(exchange, -errno);
    evo_http_cancel_exchange(exchange, exchange->status);
    return future;
}

int evo_http_seal_chain(evo_http_exchange *exchange, evo_future *future, void *arg)
{
    exchange->done_arg = arg;
    if (future && is_reply_pending(exchange))
        future = add_work_ended_callback(exchange, future);
    if (future && is_reply_pending(exchange) && exchange->timeout_ms != EVO_FOREVER) {
        int64_t remaining_ms = get_remaining_ms(exchange);
        /* An expired deadline gives 504, and not the 503 of load shedding. */
        if (remaining_ms > 0)
            future = evo_shed_if_late(future, remaining_ms);
        future = exchange->timeout_future = evo_timeout(future, remaining_ms);
    }
    future = evo_recover_loop(future, respond_to_timeout, exchange);
    int status = evo_finally(future, on_chain_ended, exchange);
    if (status)
        return status;
    exchange->chain = evo_future_ref(future);
    if (exchange->is_cancelled)
        evo_http_cancel_chain(exchange);
    return 0;
}

int evo_http_finally(evo_http_exchange *exchange, evo_future *future, void *arg)
{
    if (!exchange) {
        if (future && evo_cancel(future) > 0)
            evo_finally(future, ignore_status, NULL);
        return -EINVAL;
    }
    int status = evo_http_check_exchange(exchange, __func__);
    if (status)
        return status;
    if (exchange->chain || exchange->has_chain_ended)
        return -EALREADY;
    status = evo_http_seal_chain(exchange, future, arg);
    /* The scope is still open, so `done` runs after this call has returned. */
    if (status)
        on_chain_ended(status, exchange);
    return 0;
}
