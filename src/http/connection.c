#include "http/connection.h"

#include "http/client.h"
#include "os/clock.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <stdlib.h>

enum {
    MIN_REQUEST_LINE_LENGTH = sizeof "GET / HTTP/1.0" - 1,
    IDLE_GRACE_MS = 250 /* A client that has been idle for less may have a request in transit. */
};

/* The results with which `check_event` is activated. */
enum { CHECK_MARKER = EV_READ, CHECK_AFTER_WRITE = EV_WRITE, CHECK_IDLE = EV_TIMEOUT };

/* bufferevent_free() clears the callbacks synchronously, and freeing a filter clears those of the
 * underlying bufferevent. */
static bool is_open(const struct evo_http_connection *connection)
{
    if (connection->marker_state == EVO_HTTP_MARKER_FREED)
        return false;
    bufferevent_data_cb on_read = NULL;
    bufferevent_data_cb on_write = NULL;
    bufferevent_event_cb on_event = NULL;
    bufferevent_getcb(connection->transport, &on_read, &on_write, &on_event, NULL);
    return on_read || on_write || on_event;
}

static bufferevent_data_cb get_read_callback(const struct evo_http_connection *connection)
{
    bufferevent_data_cb read_callback = NULL;
    bufferevent_getcb(connection->socket, &read_callback, NULL, NULL, NULL);
    return read_callback;
}

static size_t get_input_length(const struct evo_http_connection *connection)
{
    return evbuffer_get_length(bufferevent_get_input(connection->socket));
}

/* evhttp disables reading before it calls a handler, and clears its read callback while it writes.
 * This library and a handler that upgrades the connection both replace that callback. */
static bool is_evhttp_reading(const struct evo_http_connection *connection)
{
    return !connection->evhttp_read_callback ||
           (get_read_callback(connection) == connection->evhttp_read_callback &&
            (bufferevent_get_enabled(connection->socket) & EV_READ));
}

static bool is_idle(const struct evo_http_connection *connection)
{
    return is_evhttp_reading(connection) && !connection->has_request &&
           get_input_length(connection) == 0 && evo_http_socket_is_drained(connection->socket);
}

static void free_connection(struct evo_http_connection *connection)
{
    evo_list_remove(&connection->link);
    evo_http_release_socket(&connection->retained);
    if (connection->check_event)
        event_free(connection->check_event);
    free(connection);
}

/* evhttp closes a connection without lingering: after a plain handler's "Connection: close", an
 * error page or a timeout. No callback precedes that close, so a draining connection is retained
 * whenever a complete reply may be unacknowledged. An evo_http_client lingers by itself. */
static void update_retained_socket(struct evo_http_connection *connection)
{
    if (!connection->is_draining || connection->is_aborted || !is_open(connection))
        return;
    if (evo_http_socket_is_drained(connection->socket) &&
        !evo_http_is_socket_taken(connection->socket))
        evo_http_retain_if_unacknowledged(&connection->retained, connection->socket);
    else
        evo_http_release_socket(&connection->retained);
}

static void on_lifetime_marker_freed(const void *data, size_t length, void *arg)
{
    struct evo_http_connection *connection = arg;
    (void)data;
    (void)length;
    if (evo_list_is_empty(&connection->link)) {
        free_connection(connection);
        return;
    }
    connection->marker_state =
        is_open(connection) ? EVO_HTTP_MARKER_REMOVED : EVO_HTTP_MARKER_FREED;
    if (connection->marker_state == EVO_HTTP_MARKER_REMOVED)
        bufferevent_incref(connection->transport);
    else
        evo_http_retained_socket_reuse_original_fd(&connection->retained);
    /* on_transport_changed() does not run after a zero-length write. */
    event_active(connection->check_event, CHECK_MARKER, 0);
}

static bool add_lifetime_marker(struct evo_http_connection *connection)
{
    return evbuffer_add_reference(bufferevent_get_output(connection->transport), "", 0,
                                  on_lifetime_marker_freed, connection) == 0;
}

static void restore_lifetime_marker(struct evo_http_connection *connection)
{
    if (connection->marker_state != EVO_HTTP_MARKER_REMOVED || !add_lifetime_marker(connection))
        return;
    connection->marker_state = EVO_HTTP_MARKER_PRESENT;
    bufferevent_decref(connection->transport);
}

static void on_transport_changed(struct evbuffer *output, const struct evbuffer_cb_info *change,
                                 void *arg)
{
    struct evo_http_connection *connection = arg;
    (void)output;
    if (connection->marker_state == EVO_HTTP_MARKER_FREED) {
        connection->marker_state = EVO_HTTP_MARKER_REMOVED;
        bufferevent_incref(connection->transport);
    }
    restore_lifetime_marker(connection);
    if (!change->n_deleted)
        return;
    update_retained_socket(connection);
    if (connection->has_request_in_drain)
        event_active(connection->check_event, CHECK_AFTER_WRITE, 0);
}

static void on_input_changed(struct evbuffer *input, const struct evbuffer_cb_info *change,
                             void *arg)
{
    struct evo_http_connection *connection = arg;
    if (!connection->evhttp_read_callback)
        connection->evhttp_read_callback = get_read_callback(connection);
    if (connection->is_lingering) {
        evbuffer_drain(input, SIZE_MAX);
    } else if (change->n_deleted >= MIN_REQUEST_LINE_LENGTH && is_evhttp_reading(connection)) {
        connection->has_request = true;
        connection->has_request_in_drain = connection->is_draining;
    }
}

/* The only output while evhttp is reading is "100 Continue", which does not end the request. */
static void on_output_changed(struct evbuffer *output, const struct evbuffer_cb_info *change,
                              void *arg)
{
    struct evo_http_connection *connection = arg;
    (void)output;
    (void)change;
    connection->idle_since_ns = 0;
    if (connection->has_request && !is_evhttp_reading(connection))
        connection->has_request = false;
}

static void start_closing(struct evo_http_connection *connection)
{
    connection->is_lingering = true;
    if (!evo_http_linger_start(&connection->linger, connection->socket))
        evo_http_connection_close(connection);
}

/* No evhttp call lets this library add "Connection: close" to a plain handler's reply. Close right
 * after that reply, or a client that is never idle would keep the drain from finishing. */
static void on_check(evutil_socket_t fd, short checks, void *arg)
{
    struct evo_http_connection *connection = arg;
    (void)fd;
    restore_lifetime_marker(connection);
    if (connection->marker_state == EVO_HTTP_MARKER_FREED) {
        if (!connection->retained.is_retained)
            free_connection(connection);
    } else if (checks & CHECK_AFTER_WRITE) {
        /* TLS defers its write callback, in which evhttp ends the reply. Run again after it. */
        event_active(connection->check_event, CHECK_IDLE, 0);
    } else if ((checks & CHECK_IDLE) && is_open(connection) && !connection->is_lingering &&
               is_idle(connection)) {
        start_closing(connection);
    }
}

static void remove_socket_callbacks(struct evo_http_connection *connection)
{
    evbuffer_remove_cb(bufferevent_get_input(connection->socket), on_input_changed, connection);
    evbuffer_remove_cb(bufferevent_get_output(connection->socket), on_output_changed, connection);
}

static void remove_transport_callback(struct evo_http_connection *connection)
{
    evbuffer_remove_cb(bufferevent_get_output(connection->transport), on_transport_changed,
                       connection);
}

bool evo_http_connection_track(struct evo_link *list, struct bufferevent *socket)
{
    struct evo_http_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return false;
    *connection = (struct evo_http_connection){
        .socket = socket,
        .transport = evo_http_socket_get_transport(socket),
        .check_event = evtimer_new(bufferevent_get_base(socket), on_check, connection)};
    evo_list_append(list, &connection->link);
    if (connection->check_event &&
        evbuffer_add_cb(bufferevent_get_input(socket), on_input_changed, connection) &&
        evbuffer_add_cb(bufferevent_get_output(socket), on_output_changed, connection) &&
        evbuffer_add_cb(bufferevent_get_output(connection->transport), on_transport_changed,
                        connection) &&
        add_lifetime_marker(connection))
        return true;
    remove_socket_callbacks(connection);
    remove_transport_callback(connection);
    free_connection(connection);
    return false;
}

/* If the drain flag cannot be set, the connection still closes once it has been idle. */
void evo_http_connection_start_drain(struct evo_http_connection *connection)
{
    if (connection->is_draining || !is_open(connection))
        return;
    connection->is_draining = true;
    evo_http_socket_set_drain_flag(connection->socket);
    update_retained_socket(connection);
}

static void poll_open_connection(struct evo_http_connection *connection)
{
    update_retained_socket(connection);
    if (connection->is_lingering) {
        if (evo_http_linger_is_finished(&connection->linger, connection->socket))
            evo_http_connection_close(connection);
    } else if (!is_idle(connection)) {
        connection->idle_since_ns = 0;
    } else if (!connection->idle_since_ns && !connection->has_request_in_drain) {
        connection->idle_since_ns = evo_get_time_ns();
    } else if (connection->has_request_in_drain ||
               (evo_get_time_ns() - connection->idle_since_ns) / EVO_MS >= IDLE_GRACE_MS) {
        start_closing(connection);
    }
}

int evo_http_connection_poll_drain(struct evo_http_connection *connection)
{
    struct evo_http_retained_socket *retained = &connection->retained;
    if (is_open(connection)) {
        poll_open_connection(connection);
        return 0;
    }
    if (connection->marker_state != EVO_HTTP_MARKER_FREED || !retained->is_retained ||
        !evo_http_retained_socket_poll(retained))
        return 0;
    int status = retained->fd < 0 ? retained->fd : 0;
    free_connection(connection);
    return status;
}

bool evo_http_connection_is_busy(const struct evo_http_connection *connection)
{
    if (!is_open(connection))
        return evo_http_retained_socket_is_busy(&connection->retained);
    return !is_idle(connection) || evo_http_socket_get_send_queue_length(connection->socket) > 0;
}

/* Unlike evhttp_connection_free(), this leaves a pending request valid for its handler. */
void evo_http_connection_close(struct evo_http_connection *connection)
{
    connection->is_aborted = true;
    evo_http_release_socket(&connection->retained);
    if (connection->marker_state == EVO_HTTP_MARKER_FREED)
        free_connection(connection);
    else if (is_open(connection))
        bufferevent_trigger_event(connection->socket, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
}

/* A marker cannot be removed, so if it is present, on_lifetime_marker_freed() frees
 * `connection`. */
void evo_http_connection_untrack(struct evo_http_connection *connection)
{
    if (connection->marker_state != EVO_HTTP_MARKER_FREED) {
        /* A filter that is not open may have been freed, and does not change its buffers. */
        if (connection->socket == connection->transport || is_open(connection))
            remove_socket_callbacks(connection);
        remove_transport_callback(connection);
    }
    if (connection->marker_state == EVO_HTTP_MARKER_REMOVED)
        bufferevent_decref(connection->transport);
    if (connection->marker_state != EVO_HTTP_MARKER_PRESENT) {
        free_connection(connection);
        return;
    }
    evo_list_remove(&connection->link);
    evo_list_init(&connection->link);
    evo_http_release_socket(&connection->retained);
    event_free(connection->check_event);
    connection->check_event = NULL;
}
