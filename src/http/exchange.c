/* The lifecycle of an exchange, from taking ownership of a request to the `done` callback. */
#include "http/exchange.h"

#include "http/snapshot.h"
#include "os/clock.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <evoffload/testing.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_TIMEOUT_MS = 30000, DEFAULT_RETRY_AFTER_SECONDS = 1 };

/* EVO_ESHUTDOWN is not an error here, because callbacks may reply during evo_bridge_free(). */
static int check_thread(const evo_bridge *bridge)
{
    int status = evo_bridge_check(bridge);
    return status == EVO_ESHUTDOWN ? 0 : status;
}

int evo_http_check_exchange(const evo_http_exchange *exchange, const char *function)
{
    if (!exchange)
        return EVO_HTTP_LOG_NULL(function, exchange);
    return check_thread(exchange->bridge);
}

static void free_exchange(evo_http_exchange *exchange)
{
    if (exchange->deadline_timer)
        event_free(exchange->deadline_timer);
    evo_http_response_clear(&exchange->response);
    evo_http_body_free(exchange->body);
    if (exchange->empty_body)
        evbuffer_free(exchange->empty_body);
    free(exchange->request);
    free(exchange);
}

void evo_http_log_failure(const evo_http_exchange *exchange, int status)
{
    const evo_http_request *request = exchange->request;
    int code = evo_http_get_explicit_code(status);
    if (!code)
        evo_log("%s %.200s failed: %s", request->method, request->target, evo_strerror(status));
    else if (code >= HTTP_INTERNAL)
        evo_log("%s %.200s failed with %d", request->method, request->target, code);
}

void evo_http_finish_exchange(evo_http_exchange *exchange, int status)
{
    if (status && exchange->status >= 0)
        exchange->status = status;
    if (!exchange->has_chain_ended || exchange->is_writing || exchange->transfer || exchange->scope)
        return;
    status = exchange->status;
    if (status == EVO_ECANCELED && exchange->is_cancelled)
        status = exchange->cancel_status;
    if (exchange->done)
        exchange->done(status < 0 || exchange->is_reply_written ? status : -EPIPE,
                       exchange->done_arg);
    else if (status < 0 && evo_http_get_error_code(status) != HTTP_SERVUNAVAIL &&
             status != exchange->cancel_status)
        evo_http_log_failure(exchange, status);
    free_exchange(exchange);
}

static void on_scope_drained(int status, void *arg)
{
    evo_http_exchange *exchange = arg;
    exchange->scope = NULL;
    evo_http_finish_exchange(exchange, status);
}

void evo_http_close_scope(evo_http_exchange *exchange)
{
    if (exchange->scope && !exchange->is_scope_closing)
        exchange->is_scope_closing =
            evo_scope_close(exchange->scope, on_scope_drained, exchange) == 0;
}

void evo_http_cancel_chain(evo_http_exchange *exchange)
{
    if (!exchange->chain || exchange->has_replied_early)
        return;
    /* A finished chain closes the scope in its final callback. If its bridge has been freed, so may
     * the scope have been. */
    if (evo_cancel(exchange->chain) != EVO_WAS_FINISHED)
        evo_http_close_scope(exchange);
}

void evo_http_cancel_exchange(evo_http_exchange *exchange, int status)
{
    if (exchange->is_cancelled)
        return;
    exchange->is_cancelled = true;
    exchange->cancel_status = status;
    exchange->timeout_future = NULL; /* Cancelling `chain` stops the timeout. */
    evo_http_clear_deadline(exchange);
    evo_http_resolve_drained(exchange, EVO_ECANCELED);
    if (exchange->transfer)
        evo_cancel(exchange->transfer);
    evo_http_cancel_chain(exchange);
}

/* A transfer may be using the socket, so in that case on_file_sent() aborts the connection. */
static void on_client_disconnect(void *arg, bool is_request_freed)
{
    evo_http_exchange *exchange = arg;
    evo_http_cancel_exchange(exchange, EVO_ECANCELED);
    if (!is_request_freed && exchange->transfer)
        return;
    if (!is_request_freed)
        evo_http_client_abort(exchange->client);
    exchange->client = NULL;
}

static void on_client_drained(void *exchange)
{
    evo_http_resolve_drained(exchange, 0);
}

static int check_config(const evo_http_config *config)
{
    int status = evo_http_check_timeout(config->timeout_ms, "evo_http_config");
    if (status)
        return status;
    if (config->retry_after_seconds < 0)
        return EVO_HTTP_LOG_INVALID("evo_http_config",
                                    "retry_after_seconds is %d, but must not be negative",
                                    config->retry_after_seconds);
    return EVO_CHECK_RESERVED(config, "evo_http_config");
}

static int init_exchange(evo_http_exchange *exchange, struct evhttp_request *request,
                         const evo_http_config *config)
{
    struct event_base *base = evo_bridge_base(exchange->bridge);
    if (base != evhttp_connection_get_base(evhttp_request_get_connection(request)))
        return EVO_HTTP_LOG_INVALID("evo_http_begin",
                                    "request %p belongs to another loop than bridge %p",
                                    (void *)request, (void *)exchange->bridge);
    int status = check_config(config);
    if (!status)
        status = evo_http_copy_request(request, &exchange->request);
    if (status)
        return status;
    struct evbuffer *body = evhttp_request_get_input_buffer(request);
    if (evbuffer_get_length(body) > 0) {
        exchange->body = evo_http_body_new(exchange->request, body);
        if (!exchange->body)
            return -ENOMEM;
    }

    int64_t timeout_ms = config->timeout_ms ? config->timeout_ms : DEFAULT_TIMEOUT_MS;
    exchange->timeout_ms = timeout_ms;
    exchange->response.request_start_ns = evo_get_time_ns();
    exchange->manual_start_ms = evo_bridge_get_manual_time_ms(exchange->bridge);
    exchange->done = config->done;
    exchange->use_sendfile = config->use_sendfile;
    exchange->response.code = HTTP_OK;
    exchange->response.is_head_request = evhttp_request_get_command(request) == EVHTTP_REQ_HEAD;
    struct evo_http_client_owner owner = {.on_disconnect = on_client_disconnect,
                                          .on_drained = on_client_drained,
                                          .arg = exchange,
                                          .output_idle_timeout_ms = timeout_ms};
    exchange->client = evo_http_client_new(request, &owner);
    return exchange->client ? 0 : -ENOMEM;
}

/* Returns 0 if the calling thread must respond to `request`. If `bridge` belongs to another loop,
 * the caller is assumed to be on the request's loop. */
static int check_can_respond(evo_bridge *bridge, struct evhttp_request *request)
{
    if (!request)
        return EVO_HTTP_LOG_NULL("evo_http_begin", request);
    if (evo_http_is_request_taken(request))
        return -EALREADY;
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    if (!connection) {
        int status =
            EVO_HTTP_LOG_INVALID("evo_http_begin", "request %p has no connection", (void *)request);
        /* With no connection, this only frees `request`. */
        evhttp_send_reply(request, HTTP_INTERNAL, NULL, NULL);
        return status;
    }
    if (!bridge || evo_bridge_base(bridge) != evhttp_connection_get_base(connection) ||
        evo_bridge_check(bridge) != EVO_ETHREAD)
        return 0;
    evo_http_post_error(bridge, request);
    return EVO_ETHREAD;
}

static int create_exchange(evo_bridge *bridge, struct evhttp_request *request,
                           const evo_http_config *config, evo_http_exchange **result)
{
    static const evo_http_config defaults;
    int status = check_can_respond(bridge, request);
    if (status)
        return status;
    config = config ? config : &defaults;
    int retry_after =
        config->retry_after_seconds > 0 ? config->retry_after_seconds : DEFAULT_RETRY_AFTER_SECONDS;

    evo_http_exchange *exchange = calloc(1, sizeof *exchange);
    status = exchange ? evo_bridge_check(bridge) : -ENOMEM;
    if (!status) {
        exchange->bridge = bridge;
        exchange->retry_after_seconds = retry_after;
        status = init_exchange(exchange, request, config);
    }
    if (!status) {
        *result = exchange;
        return 0;
    }
    if (exchange)
        free_exchange(exchange);
    evo_http_send_error(request, NULL, status == -EILSEQ ? EVO_HTTP_BAD_TARGET : status,
                        retry_after);
    return status;
}

/* Sends the error page and frees an exchange that was not returned to the caller. `done` does not
 * run. */
static int fail_exchange(evo_http_exchange *exchange, int status)
{
    evo_http_finish_reply(exchange, status);
    free_exchange(exchange);
    return status;
}

evo_http_exchange *evo_http_begin(evo_bridge *bridge, struct evhttp_request *request,
                                  const evo_http_config *config)
{
    evo_http_exchange *exchange = NULL;
    int status = create_exchange(bridge, request, config, &exchange);
    if (exchange) {
        status = config && config->chain
                     ? EVO_HTTP_LOG_INVALID(__func__,
                                            "config->chain is %p, but is only for "
                                            "evo_http_offload(); start the chain with evo_begin()",
                                            (const void *)config->chain)
                     : 0;
        exchange->scope = status ? NULL : evo_scope_new(bridge);
        if (!status)
            status = exchange->scope ? evo_http_start_deadline_timer(exchange) : -errno;
        if (!status)
            return exchange;
        if (exchange->scope)
            evo_scope_close(exchange->scope, NULL, NULL);
        status = fail_exchange(exchange, status);
    }
    errno = -status;
    return NULL;
}

evo_future *evo_http_in_scope(evo_future *future, evo_http_exchange *exchange)
{
    if (!future || (exchange && check_thread(exchange->bridge) != 0))
        return future;
    if (exchange && exchange->scope)
        return evo_in_scope(future, exchange->scope);
    evo_cancel(future);
    return future;
}

const evo_http_request *evo_http_get_request(const evo_http_exchange *exchange)
{
    const evo_http_request *with_body =
        exchange && exchange->body ? evo_http_body_join(exchange->body) : NULL;
    return with_body ? with_body : evo_http_get_head(exchange);
}

const evo_http_request *evo_http_get_head(const evo_http_exchange *exchange)
{
    return exchange ? exchange->request : NULL;
}

struct evbuffer *evo_http_take_body(evo_http_exchange *exchange)
{
    int status = evo_http_check_exchange(exchange, __func__);
    if (status) {
        errno = -status;
        return NULL;
    }
    if (exchange->body)
        return evo_http_body_take(exchange->body);
    if (!exchange->empty_body)
        exchange->empty_body = evbuffer_new();
    return exchange->empty_body;
}

evo_http_response *evo_http_get_response(evo_http_exchange *exchange)
{
    return exchange ? &exchange->response : NULL;
}

static int run_work(evo_task *task, void *arg)
{
    evo_http_exchange *exchange = arg;
    exchange->work_status = exchange->work(task, evo_http_get_request(exchange),
                                           &exchange->response, exchange->work_arg);
    exchange->has_work_returned = true;
    return exchange->work_status;
}

static int fail_with_timeout(evo_task *task, void *arg)
{
    (void)task;
    (void)arg;
    return EVO_ETIMEDOUT;
}

int evo_http_offload(evo_bridge *bridge, evo_pool *pool, struct evhttp_request *request,
                     evo_http_work_fn work, void *arg, const evo_http_config *config)
{
    evo_http_exchange *exchange = NULL;
    int status = create_exchange(bridge, request, config, &exchange);
    if (!exchange)
        return status;
    if (!work)
        return fail_exchange(exchange, EVO_HTTP_LOG_NULL(__func__, work));
    if (!pool)
        return fail_exchange(exchange, EVO_HTTP_LOG_NULL(__func__, pool));
    exchange->work = work;
    exchange->work_arg = arg;
    evo_future *future = evo_http_begin_chain(
        exchange, config && config->chain ? *config->chain : (evo_chain_config){0});
    if (exchange->timeout_ms < 0)
        future = evo_then_loop(future, fail_with_timeout, NULL);
    else
        future = evo_then_pool(future, pool, run_work, exchange);
    status = evo_http_seal_chain(exchange, future, arg);
    return status ? fail_exchange(exchange, status) : 0;
}
