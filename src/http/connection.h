/* The state of one server connection, derived from its bufferevent.
 *
 * evhttp does not expose its list of connections, and their close callback belongs to the
 * application. So the state comes from the bufferevent: which read callback is set, whether reading
 * is enabled, and when its buffers change or are freed. The output is never inspected or
 * modified. */
#ifndef EVO_HTTP_CONNECTION_H
#define EVO_HTTP_CONNECTION_H

#include "http/linger.h"
#include "util/list.h"

/* The state of the lifetime marker, a zero-length reference in the transport's output. libevent
 * frees the marker when it frees the transport, but also when it changes that output. */
enum evo_http_marker_state {
    EVO_HTTP_MARKER_PRESENT,
    /* The connection has a reference to the transport until the marker is added again. */
    EVO_HTTP_MARKER_REMOVED,
    /* The transport had no callbacks. It has been freed, unless its output's callback runs next. */
    EVO_HTTP_MARKER_FREED
};

struct evo_http_connection {
    struct evo_link link; /* Empty after evo_http_connection_untrack(). */
    struct bufferevent *socket;
    struct bufferevent *transport;
    bufferevent_data_cb evhttp_read_callback; /* Installed whenever evhttp waits for a request. */
    enum evo_http_marker_state marker_state;
    struct event *check_event; /* Runs on_check() after the current callback. */
    bool has_request;          /* evhttp has consumed a request line, and no reply has begun. */

    bool is_draining;
    bool has_request_in_drain; /* A request arrived after the drain began. */
    bool is_lingering;
    bool is_aborted; /* evo_http_connection_close() was called. */
    struct evo_http_linger linger;
    uint64_t idle_since_ns; /* 0 while the connection is busy. */
    /* While this is retained, the connection stays in its list after `transport` is freed. */
    struct evo_http_retained_socket retained;
};

/* Appends a connection for `socket` to `list`. Returns false if out of memory. */
bool evo_http_connection_track(struct evo_link *list, struct bufferevent *socket);

/* Makes the library's next reply close the connection. */
void evo_http_connection_start_drain(struct evo_http_connection *connection);

/* Closes an idle connection, in steps. Call it every EVO_HTTP_LINGER_POLL_MS during a drain. May
 * free `connection`. Returns 0, or a negative errno if a lingering close was impossible. */
int evo_http_connection_poll_drain(struct evo_http_connection *connection);

/* Returns true if closing could lose a request or a reply: one is in progress, or the client has
 * not acknowledged all output. */
bool evo_http_connection_is_busy(const struct evo_http_connection *connection);

/* Triggers an error event, so that the owner of the bufferevent closes it as after a reset. May
 * free `connection`. */
void evo_http_connection_close(struct evo_http_connection *connection);

/* Removes `connection` from its list. Call it after evhttp_free(). */
void evo_http_connection_untrack(struct evo_http_connection *connection);

#endif
