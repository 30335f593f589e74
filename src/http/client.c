#include "http/client.h"

#include "http/head.h"
#include "util/libevent_private.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

enum {
    READ_AHEAD_LIMIT = 64 * 1024,
    INITIAL_POLL_INTERVAL_MS = 2,
    MAX_POLL_INTERVAL_MS = 1000,
    MAX_PROBE_INTERVAL_MS = 5000
};

/* The output buffer of an owned request refers to this byte, so that on_marker_freed() runs when
 * evhttp frees the request. The connection's close callback cannot be used: there is only one, and
 * it belongs to the application. */
static const char ownership_marker;

static struct evbuffer *get_output(const struct evo_http_client *client)
{
    return bufferevent_get_output(client->socket);
}

static struct evbuffer *get_transport_output(const struct evo_http_client *client)
{
    return bufferevent_get_output(evo_http_socket_get_transport(client->socket));
}

static void free_client(struct evo_http_client *client)
{
    void *callback_arg = NULL;
    bufferevent_getcb(client->socket, NULL, NULL, NULL, &callback_arg);
    if (callback_arg == client)
        bufferevent_setcb(client->socket, NULL, NULL, NULL, NULL);
    evo_promise_free(client->written_promise);
    if (client->reserved_fd >= 0)
        evo_http_socket_reset(client->socket, client->reserved_fd);
    if (client->transport_callback)
        evbuffer_remove_cb_entry(get_transport_output(client), client->transport_callback);
    if (client->poll_timer)
        event_free(client->poll_timer);
    if (client->stall_timer)
        event_free(client->stall_timer);
    if (client->drained_event)
        event_free(client->drained_event);
    free(client);
}

static void on_marker_freed(const void *data, size_t length, void *arg)
{
    struct evo_http_client *client = arg;
    (void)data;
    (void)length;
    if (!client->request)
        return;
    if (!client->has_reply_ended)
        client->owner.on_disconnect(client->owner.arg, true);
    free_client(client);
}

static int add_ownership_marker(struct evo_http_client *client, struct evhttp_request *request)
{
    struct evbuffer *buffer = evhttp_request_get_output_buffer(request);
    client->request = request;
    return evbuffer_add_reference(buffer, &ownership_marker, 1, on_marker_freed, client) == 0
               ? 0
               : -ENOMEM;
}

static struct evhttp_request *remove_ownership_marker(struct evo_http_client *client)
{
    struct evhttp_request *request = client->request;
    client->request = NULL;
    evbuffer_drain(evhttp_request_get_output_buffer(request), SIZE_MAX);
    return request;
}

bool evo_http_is_request_taken(struct evhttp_request *request)
{
    if (evhttp_request_get_response_code(request) != 0)
        return true;
    struct evbuffer_iovec first_segment;
    return evbuffer_peek(evhttp_request_get_output_buffer(request), 1, NULL, &first_segment, 1) >
               0 &&
           first_segment.iov_base == &ownership_marker;
}

/* Notifies the owner from `poll_timer`, because a filter can fail inside any call that reads or
 * writes. */
static void report_disconnect(struct evo_http_client *client)
{
    client->is_disconnected = true;
    bufferevent_disable(client->socket, EV_READ | EV_WRITE);
    event_active(client->poll_timer, EV_TIMEOUT, 0);
}

/* A client that has closed and one that has half-closed both send FIN, but only the former responds
 * to data with RST. Returns the bytes to probe with, which are valid for any reply: the start of
 * the status line, or leading zeros of the next chunk size. */
static const char *get_next_probe(const struct evo_http_client *client)
{
    if (!client->has_reply_started)
        return &"HTTP/"[client->probe_count];
    return client->is_chunked ? &"00000000"[client->probe_count] : "";
}

/* Sends a probe byte if one is due. Returns false if the client counts as disconnected. */
static bool probe_connection(struct evo_http_client *client)
{
    if (evo_http_socket_was_reset(client->socket))
        return false;
    if (client->has_reply_ended || client->is_awaiting_writable ||
        !evo_http_socket_is_drained(client->socket))
        return true;
    client->output_idle_ms += client->poll_interval_ms;
    const char *probe = get_next_probe(client);
    if (!*probe)
        return !client->has_reply_started ||
               client->output_idle_ms <= client->owner.output_idle_timeout_ms;
    if (client->probe_count > 0 && client->output_idle_ms < MAX_PROBE_INTERVAL_MS &&
        client->output_idle_ms < client->owner.output_idle_timeout_ms)
        return true;
    client->probe_count++;
    client->output_idle_ms = 0;
    return bufferevent_enable(client->socket, EV_WRITE) == 0 &&
           evbuffer_add(get_output(client), probe, 1) == 0;
}

static bool schedule_poll(struct evo_http_client *client, int64_t duration_ms)
{
    client->poll_interval_ms =
        duration_ms < MAX_POLL_INTERVAL_MS ? duration_ms : MAX_POLL_INTERVAL_MS;
    struct timeval interval = evo_http_ms_to_timeval(client->poll_interval_ms);
    return !client->is_disconnected && evtimer_add(client->poll_timer, &interval) == 0;
}

static void poll_linger(struct evo_http_client *client)
{
    if (evo_http_linger_is_finished(&client->linger, client->socket) ||
        !schedule_poll(client, EVO_HTTP_LINGER_POLL_MS))
        evo_http_client_abort(client);
}

static void on_poll_timer(evutil_socket_t fd, short events, void *arg)
{
    struct evo_http_client *client = arg;
    (void)fd;
    (void)events;
    if (client->is_disconnected && client->has_reply_ended)
        evo_http_client_abort(client);
    else if (client->is_disconnected)
        client->owner.on_disconnect(client->owner.arg, false);
    else if (client->is_lingering)
        poll_linger(client);
    else if (!probe_connection(client) || !schedule_poll(client, 2 * client->poll_interval_ms))
        report_disconnect(client);
}

/* After FIN a socket is always readable, so an event cannot wait for the RST. */
static bool start_polling(struct evo_http_client *client)
{
    bufferevent_disable(client->socket, EV_READ);
    return client->poll_interval_ms || schedule_poll(client, INITIAL_POLL_INTERVAL_MS);
}

/* Pipelined requests stay in the input, where evhttp finds them after this reply. */
static void watch_for_disconnect(struct bufferevent *socket, void *arg)
{
    struct evo_http_client *client = arg;
    size_t read_ahead_length = evbuffer_get_length(bufferevent_get_input(socket));
    /* With reading enabled at its high watermark, a bufferevent calls the read callback in a busy
     * loop. */
    size_t high_watermark = 0;
    bufferevent_getwatermark(socket, EV_READ, NULL, &high_watermark);
    if (client->poll_interval_ms || read_ahead_length >= READ_AHEAD_LIMIT ||
        (high_watermark && read_ahead_length >= high_watermark)) {
        if (!start_polling(client))
            report_disconnect(client);
    } else if (!(bufferevent_get_enabled(socket) & EV_READ) &&
               bufferevent_enable(socket, EV_READ) != 0) {
        report_disconnect(client);
    }
}

static void discard_input(struct bufferevent *socket, void *arg)
{
    (void)arg;
    evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
}

static void on_linger_event(struct bufferevent *socket, short events, void *client)
{
    if (!(events & BEV_EVENT_TIMEOUT) || bufferevent_enable(socket, EV_READ) != 0)
        report_disconnect(client);
}

/* evhttp would close without lingering, and would not close at all after CONNECT. */
static void close_connection(struct evo_http_client *client)
{
    struct bufferevent *socket = client->socket;
    client->is_lingering = true;
    event_del(client->drained_event);
    event_del(client->stall_timer);
    bufferevent_setcb(socket, discard_input, NULL, on_linger_event, client);
    evo_libevent_run_on_complete(client->request);
    discard_input(socket, client);
    /* After the client's FIN, no input can arrive to cause a reset. */
    if (client->is_half_closed || !evo_http_linger_start(&client->linger, socket) ||
        bufferevent_enable(socket, EV_READ) != 0 || !schedule_poll(client, EVO_HTTP_LINGER_POLL_MS))
        evo_http_client_abort(client);
}

static bool has_input(const struct evo_http_client *client)
{
    return evbuffer_get_length(bufferevent_get_input(client->socket)) > 0;
}

/* Because the output is empty, evhttp_send_reply_end() synchronously starts on the connection's
 * next request. */
static void reuse_connection(struct evo_http_client *client)
{
    struct evhttp_request *request = remove_ownership_marker(client);
    /* An EOF event that is already active in this loop iteration must not close the connection
     * before the buffered requests are served. */
    if (has_input(client))
        bufferevent_disable(client->socket, EV_READ);
    /* A filter reports EOF again only if reading is re-enabled on the transport. */
    if (bufferevent_get_underlying(client->socket))
        bufferevent_enable(evo_http_socket_get_transport(client->socket), EV_READ);
    free_client(client);
    evhttp_send_reply_end(request);
}

static void complete_reply(struct evo_http_client *client)
{
    if (client->reserved_fd >= 0)
        evo_http_socket_disarm_reset(client->socket, client->reserved_fd);
    client->reserved_fd = -1;
    if (client->written_promise)
        evo_promise_complete(client->written_promise, 0, NULL, NULL);
    client->written_promise = NULL;
    if (client->closes_connection || client->is_disconnected ||
        (client->is_half_closed && !has_input(client)))
        close_connection(client);
    else
        reuse_connection(client);
}

static void on_written(struct bufferevent *socket, void *arg)
{
    struct evo_http_client *client = arg;
    /* TLS and filters also call the write callback while output is pending. */
    if (!evo_http_socket_is_drained(socket))
        return;
    client->is_awaiting_writable = false;
    client->stalled_ms = 0;
    if (client->has_reply_ended)
        complete_reply(client);
    else
        client->owner.on_drained(client->owner.arg);
}

static void on_drained(evutil_socket_t fd, short events, void *arg)
{
    (void)fd, (void)events;
    struct evo_http_client *client = arg;
    on_written(client->socket, client);
}

static void notify_if_drained(struct evo_http_client *client)
{
    if (evo_http_socket_is_drained(client->socket))
        event_active(client->drained_event, EV_TIMEOUT, 0);
}

static void on_transport_output_changed(struct evbuffer *output,
                                        const struct evbuffer_cb_info *change, void *arg)
{
    struct evo_http_client *client = arg;
    (void)output;
    if (!change->n_deleted)
        return;
    client->has_transport_written = true;
    if (bufferevent_get_underlying(client->socket) && !client->is_lingering)
        notify_if_drained(client);
}

static bool watch_transport_output(struct evo_http_client *client)
{
    client->transport_callback =
        evbuffer_add_cb(get_transport_output(client), on_transport_output_changed, client);
    return client->transport_callback != NULL;
}

static bool is_writing(const struct evo_http_client *client)
{
    return client->is_awaiting_writable || !evo_http_socket_is_drained(client->socket);
}

static void on_stall_timer(evutil_socket_t fd, short events, void *arg)
{
    struct evo_http_client *client = arg;
    (void)fd;
    (void)events;
    if (!is_writing(client) || evo_http_socket_get_write_timeout_ms(client->socket)) {
        client->stalled_ms = 0;
        return;
    }
    /* Most replies end before this timer fires, and so never allocate the callback. */
    if (!client->transport_callback)
        watch_transport_output(client);
    int send_queue_length = evo_http_socket_get_send_queue_length(client->socket);
    bool has_progress =
        client->has_transport_written || send_queue_length != client->send_queue_length;
    client->has_transport_written = false;
    client->send_queue_length = send_queue_length;
    client->stalled_ms = has_progress ? 0 : client->stalled_ms + EVO_HTTP_STALL_CHECK_MS;
    if (client->stalled_ms >= EVO_HTTP_DEFAULT_WRITE_TIMEOUT_MS)
        report_disconnect(client);
}

/* Returns false if `events` means that the connection has failed. */
static bool handle_socket_event(struct evo_http_client *client, short events)
{
    struct bufferevent *socket = client->socket;
    bool was_writing = is_writing(client);
    /* A filter's write timeout expires even while the transport is making progress. */
    if (events == (BEV_EVENT_WRITING | BEV_EVENT_TIMEOUT) &&
        (!was_writing || (client->has_transport_written && bufferevent_get_underlying(socket)))) {
        client->has_transport_written = false;
        return bufferevent_enable(socket, EV_WRITE) == 0;
    }
    if (events & (BEV_EVENT_WRITING | BEV_EVENT_ERROR))
        return false;
    /* Ignore the read timeout: a client that is waiting for its reply is not idle. */
    if (!(events & BEV_EVENT_EOF))
        return true;
    client->is_half_closed = true;
    /* At EOF, a TLS bufferevent disables writing too. */
    return start_polling(client) && (!was_writing || bufferevent_enable(socket, EV_WRITE) == 0);
}

static void on_socket_event(struct bufferevent *socket, short events, void *client)
{
    if (handle_socket_event(client, events))
        watch_for_disconnect(socket, client);
    else
        report_disconnect(client);
}

bool evo_http_is_socket_taken(struct bufferevent *socket)
{
    bufferevent_event_cb on_event = NULL;
    bufferevent_getcb(socket, NULL, NULL, &on_event, NULL);
    return on_event == on_socket_event || on_event == on_linger_event;
}

static void ignore_drained(void *arg)
{
    (void)arg;
}

struct evo_http_client *evo_http_client_new(struct evhttp_request *request,
                                            const struct evo_http_client_owner *owner)
{
    struct evo_http_client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    struct bufferevent *socket = evo_http_get_socket(request);
    *client = (struct evo_http_client){
        .request = request,
        .socket = socket,
        .owner = owner ? *owner : (struct evo_http_client_owner){.on_drained = ignore_drained},
        .reserved_fd = -1,
        .drained_event = evtimer_new(bufferevent_get_base(socket), on_drained, client),
        .stall_timer =
            event_new(bufferevent_get_base(socket), -1, EV_PERSIST, on_stall_timer, client),
        .poll_timer = evtimer_new(bufferevent_get_base(socket), on_poll_timer, client)};
    if (!client->poll_timer || !client->drained_event || !client->stall_timer ||
        (bufferevent_get_underlying(socket) && !watch_transport_output(client)) ||
        add_ownership_marker(client, remove_ownership_marker(client)) != 0) {
        free_client(client);
        return NULL;
    }
    evo_libevent_clear_owned_flag(request);
    bufferevent_setcb(socket, watch_for_disconnect, on_written, on_socket_event, client);
    watch_for_disconnect(socket, client);
    return client;
}

static void reset_probes(struct evo_http_client *client)
{
    client->probe_count = 0;
    client->output_idle_ms = 0;
}

int evo_http_client_start_reply(struct evo_http_client *client, const evo_http_response *response,
                                uint64_t length)
{
    struct evhttp_request *request = client->request;
    size_t probe_count = client->probe_count;
    reset_probes(client);
    client->has_reply_started = true;
    client->is_chunked = evo_http_is_chunked(request, response, length);
    /* If closing the connection ends the body, only a reset can signal a failure. */
    bool is_close_delimited =
        length == EVO_HTTP_UNKNOWN_LENGTH && evo_http_sends_body(response) && !client->is_chunked;
    /* During a drain, the connection stays open while pipelined requests are buffered. */
    client->closes_connection =
        is_close_delimited || evo_http_requires_close(request, response) ||
        (!has_input(client) && evo_http_socket_clear_drain_flag(client->socket));
    evo_http_socket_disable_nagle(client->socket);
    struct timeval stall_interval = evo_http_ms_to_timeval(EVO_HTTP_STALL_CHECK_MS);
    /* A filter forwards only output that is added while writing is enabled. */
    if (bufferevent_enable(client->socket, EV_WRITE) != 0 ||
        evtimer_add(client->stall_timer, &stall_interval) != 0)
        return -ENOMEM;
    int status =
        evo_http_write_head(request, response, length, probe_count, client->closes_connection);
    evo_http_socket_schedule_write(client->socket);
    return status || !is_close_delimited
               ? status
               : evo_http_socket_arm_reset(client->socket, &client->reserved_fd);
}

int evo_http_client_send_buffer(struct evo_http_client *client, struct evbuffer *data)
{
    struct evbuffer *output = get_output(client);
    size_t length = evbuffer_get_length(data);
    if (length == 0)
        return 0;
    reset_probes(client);
    bool is_added = (!client->is_chunked || evbuffer_add_printf(output, "%zx\r\n", length) > 0) &&
                    evbuffer_add_buffer(output, data) == 0 &&
                    (!client->is_chunked || evbuffer_add(output, "\r\n", 2) == 0);
    return is_added ? 0 : -ENOMEM;
}

static void free_block(const void *data, size_t length, void *block)
{
    (void)data;
    (void)length;
    free(block);
}

int evo_http_client_send_block(struct evo_http_client *client, const void *data, size_t length,
                               void *block)
{
    reset_probes(client);
    if (evbuffer_add_reference(get_output(client), data, length, free_block, block) != 0) {
        free(block);
        return -ENOMEM;
    }
    evo_http_socket_schedule_write(client->socket);
    return 0;
}

/* With writing enabled, a socket bufferevent calls the write callback when the socket is writable,
 * even if the output is empty. */
bool evo_http_client_await_writable(struct evo_http_client *client)
{
    client->is_awaiting_writable = true;
    reset_probes(client);
    return bufferevent_enable(client->socket, EV_WRITE) == 0;
}

void evo_http_client_end_reply(struct evo_http_client *client)
{
    static const char last_chunk[] = "0\r\n\r\n";
    if (client->is_chunked &&
        evbuffer_add(get_output(client), last_chunk, strlen(last_chunk)) != 0) {
        evo_http_client_abort(client);
        return;
    }
    client->has_reply_ended = true;
    if (client->is_disconnected)
        report_disconnect(client);
    else
        notify_if_drained(client);
}

void evo_http_client_abort(struct evo_http_client *client)
{
    struct evhttp_connection *connection =
        evhttp_request_get_connection(remove_ownership_marker(client));
    free_client(client);
    evhttp_connection_free(connection);
}
