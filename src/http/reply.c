/* Sends the reply of an exchange: buffered, streamed, from a file, or an error page. */
#include "http/exchange.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>

void evo_http_resolve_drained(evo_http_exchange *exchange, int status)
{
    evo_promise *drained_promise = exchange->drained_promise;
    exchange->drained_promise = NULL;
    if (drained_promise)
        evo_promise_complete(drained_promise, status, NULL, NULL);
}

static void on_wait_cancelled(void *exchange)
{
    evo_http_resolve_drained(exchange, EVO_ECANCELED);
}

evo_future *evo_http_await_output_drained(evo_http_exchange *exchange)
{
    const struct evo_http_client *client = exchange->client;
    if (!client || (!client->is_awaiting_writable && evo_http_socket_is_drained(client->socket)))
        return evo_ready(exchange->bridge, 0, NULL, NULL);
    return evo_promise_new(exchange->bridge, &exchange->drained_promise, on_wait_cancelled,
                           exchange);
}

static struct evo_http_client *detach_client(evo_http_exchange *exchange)
{
    struct evo_http_client *client = exchange->client;
    exchange->client = NULL;
    return client;
}

static int abort_reply(evo_http_exchange *exchange, int status)
{
    evo_http_cancel_exchange(exchange, EVO_ECANCELED);
    evo_http_client_abort(detach_client(exchange));
    return status;
}

static void on_reply_written(int status, void *arg)
{
    evo_http_exchange *exchange = arg;
    exchange->is_writing = false;
    exchange->is_reply_written = status == 0;
    evo_http_finish_exchange(exchange, 0);
}

/* Waits for the write with a promise, so that evo_bridge_free() can run `done`, and `done` never
 * runs inside an evhttp call. */
static void end_reply(evo_http_exchange *exchange)
{
    struct evo_http_client *client = detach_client(exchange);
    if (exchange->done) {
        evo_future *write_future =
            evo_promise_new(exchange->bridge, &client->written_promise, NULL, NULL);
        int status = evo_finally(write_future, on_reply_written, exchange);
        exchange->is_writing = status == 0;
        if (status == -ENOMEM && exchange->status >= 0)
            exchange->status = status;
    }
    evo_http_client_end_reply(client);
}

/* A failure aborts the connection, because an error page would include the headers that were
 * already added. */
static int send_head(evo_http_exchange *exchange, uint64_t length)
{
    evo_http_clear_deadline(exchange);
    int status = evo_http_client_start_reply(exchange->client, &exchange->response, length);
    return status ? abort_reply(exchange, status) : 0;
}

static int send_buffered_response(evo_http_exchange *exchange, uint64_t length)
{
    struct evo_http_bytes *body = &exchange->response.body;
    int status = send_head(exchange, length);
    if (status)
        return status;
    if (body->length && evo_http_sends_body(&exchange->response)) {
        status = evo_http_client_send_block(exchange->client, body->data, body->length, body->data);
        *body = (struct evo_http_bytes){0};
    }
    if (status)
        return abort_reply(exchange, status);
    end_reply(exchange);
    return 0;
}

static int start_stream(evo_http_exchange *exchange, uint64_t length)
{
    exchange->is_streaming = true;
    exchange->unsent_length = length;
    return send_head(exchange, length);
}

static int end_stream(evo_http_exchange *exchange, int status)
{
    if (status < 0)
        return abort_reply(exchange, status);
    if (exchange->is_cancelled)
        return abort_reply(exchange, EVO_ECANCELED);
    if (exchange->unsent_length && exchange->unsent_length != EVO_HTTP_UNKNOWN_LENGTH)
        return abort_reply(exchange, EVO_ESHORT);
    end_reply(exchange);
    evo_http_resolve_drained(exchange, 0);
    return status;
}

static void on_file_sent(int status, void *arg)
{
    evo_http_exchange *exchange = arg;
    evo_future_unref(exchange->transfer);
    exchange->transfer = NULL;
    evo_http_finish_exchange(exchange, evo_http_finish_reply(exchange, status));
}

static int send_file(evo_http_exchange *exchange)
{
    const evo_http_response *response = &exchange->response;
    int status = start_stream(exchange, response->body.length + response->unread.length);
    if (status)
        return status;
    exchange->transfer = evo_future_ref(evo_http_start_transfer(exchange));
    status = evo_finally(exchange->transfer, on_file_sent, exchange);
    return status ? end_stream(exchange, status) : 0;
}

static int send_response(evo_http_exchange *exchange)
{
    const evo_http_response *response = &exchange->response;
    if (response->unread.file && evo_http_sends_body(response))
        return send_file(exchange);
    return send_buffered_response(exchange, response->body.length + response->unread.length);
}

int evo_http_finish_reply(evo_http_exchange *exchange, int status)
{
    if (!exchange->client || exchange->transfer)
        return status;
    if (exchange->is_streaming)
        return end_stream(exchange, status);
    int failure = status < 0 ? status : exchange->response.status;
    bool has_custom_error_page = evo_http_get_explicit_code(status) && !exchange->response.status &&
                                 evo_http_get_explicit_code(status) == exchange->response.code;
    if (!failure || has_custom_error_page) {
        failure = send_response(exchange);
        return failure ? failure : status;
    }
    evo_http_clear_deadline(exchange);
    struct evo_http_client *client = detach_client(exchange);
    evo_http_send_error(client->request, client, failure, exchange->retry_after_seconds);
    return failure;
}

static int check_can_start_reply(const evo_http_exchange *exchange, const char *function)
{
    int status = evo_http_check_exchange(exchange, function);
    if (status)
        return status;
    if (exchange->is_cancelled)
        return EVO_ECANCELED;
    if (!exchange->client || exchange->is_streaming)
        return -EALREADY;
    return exchange->response.status;
}

int evo_http_reply(evo_http_exchange *exchange)
{
    int status = check_can_start_reply(exchange, __func__);
    if (!status)
        status = send_response(exchange);
    if (!status)
        exchange->has_replied_early = true;
    return status;
}

int evo_http_start(evo_http_exchange *exchange, uint64_t length)
{
    int status = check_can_start_reply(exchange, __func__);
    if (status)
        return status;
    status = evo_http_check_no_body(&exchange->response, __func__);
    if (status)
        return status;
    if (evo_http_sends_body(&exchange->response)) {
        status = start_stream(exchange, length);
        return status || length ? status : end_stream(exchange, 0);
    }
    status = send_buffered_response(exchange, length);
    evo_http_cancel_exchange(exchange, 0);
    return status;
}

static int check_streaming(const evo_http_exchange *exchange, const char *function)
{
    int status = evo_http_check_exchange(exchange, function);
    if (status)
        return status;
    if (exchange->is_cancelled)
        return EVO_ECANCELED;
    if (!exchange->is_streaming || exchange->response.has_file)
        return EVO_HTTP_LOG_INVALID(function,
                                    "exchange %p is not streaming; call evo_http_start() first",
                                    (const void *)exchange);
    return 0;
}

int evo_http_send(evo_http_exchange *exchange, struct evbuffer *data)
{
    int status = check_streaming(exchange, __func__);
    if (status)
        return status;
    if (!data)
        return EVO_HTTP_LOG_NULL(__func__, data);
    size_t length = evbuffer_get_length(data);
    if (!exchange->client || length > exchange->unsent_length)
        return length ? -EMSGSIZE : 0;
    status = evo_http_client_send_buffer(exchange->client, data);
    if (status)
        return abort_reply(exchange, status);
    if (exchange->unsent_length != EVO_HTTP_UNKNOWN_LENGTH)
        exchange->unsent_length -= length;
    /* After Content-Length bytes the client may send its next request or disconnect, so end the
     * reply here. */
    return exchange->unsent_length ? 0 : end_stream(exchange, 0);
}

evo_future *evo_http_drained(evo_http_exchange *exchange)
{
    int status = check_streaming(exchange, __func__);
    if (status == EVO_ECANCELED)
        return evo_ready(exchange->bridge, status, NULL, NULL);
    if (status || exchange->drained_promise)
        return evo_no_future(status ? status : -EBUSY);
    return evo_http_await_output_drained(exchange);
}
