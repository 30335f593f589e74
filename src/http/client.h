/* Owns a pending evhttp request: detects that the client has disconnected, and sends one reply.
 *
 * While a reply is pending, evhttp does not read, so it does not detect a disconnect. While
 * writing, it truncates the reply at a half-close or a read timeout, and closes while a filter
 * still has output. An evo_http_client therefore replaces the bufferevent's callbacks until the
 * whole reply has been written to the kernel, and after the last reply on a connection until the
 * lingering close has finished. */
#ifndef EVO_HTTP_CLIENT_H
#define EVO_HTTP_CLIENT_H

#include "http/linger.h"
#include "http/response.h"
#include "http/socket.h"

enum { EVO_HTTP_STALL_CHECK_MS = 5000 }; /* The interval of `stall_timer`. */

struct evo_http_client_owner {
    /* The client has disconnected, and the owner must call evo_http_client_abort(). If
     * `is_request_freed`, evhttp has already closed the connection, and the evo_http_client is
     * freed when this returns. Never runs inside an evo_http_client_ call. */
    void (*on_disconnect)(void *arg, bool is_request_freed);
    void (*on_drained)(void *arg); /* All output has been written to the kernel. */
    void *arg;
    /* After the client's FIN, how long a stream that cannot send a probe byte may go without output
     * before the client counts as disconnected. */
    int64_t output_idle_timeout_ms;
};

struct evo_http_client {
    struct evhttp_request *request;
    struct bufferevent *socket;
    struct evo_http_client_owner owner;
    /* Callback on the transport's output. Set if there is a filter, or once `stall_timer` has
     * fired. */
    struct evbuffer_cb_entry *transport_callback;
    bool has_transport_written; /* Since the last write timeout or stall check. */

    bool has_reply_started;
    bool is_chunked;
    bool is_awaiting_writable;
    bool is_half_closed;
    /* The whole reply is in the output buffer, and `owner` is not called again. */
    bool has_reply_ended;
    bool is_disconnected;
    bool closes_connection; /* The reply says "Connection: close". */
    bool is_lingering;      /* The reply has been written, and `poll_timer` polls `linger`. */
    struct evo_http_linger linger;
    /* If set, succeeds when the whole reply has been written to the kernel, and fails if the
     * connection closes first. */
    evo_promise *written_promise;
    int reserved_fd; /* For evo_http_socket_reset(), or -1. */

    /* Runs on_written(). A deferred bufferevent_trigger() could outlive this struct, and call
     * evhttp's callback for the next request. */
    struct event *drained_event;

    /* Polls for a reset once reading cannot detect a disconnect: after the client's FIN, or when
     * pipelined requests reach READ_AHEAD_LIMIT. Also reports `is_disconnected` to `owner`. */
    struct event *poll_timer;
    int64_t poll_interval_ms; /* 0 until polling starts. */
    int64_t output_idle_ms;   /* Time since the last output. */
    size_t probe_count;       /* Bytes of the next output that have already been sent as probes. */

    /* The default write timeout. A bufferevent's own timeout expires under a slow client that is
     * still reading, because the kernel reports a socket as writable only once much of its buffer
     * is free. This periodic timer counts acknowledged bytes as progress too. */
    struct event *stall_timer;
    int64_t stalled_ms;
    int send_queue_length; /* When `stall_timer` last fired. */
};

/* Returns true if an evo_http_client owns `request`, or its reply has begun. */
bool evo_http_is_request_taken(struct evhttp_request *request);
/* Returns true if an evo_http_client has replaced the callbacks of `socket`. */
bool evo_http_is_socket_taken(struct bufferevent *socket);

/* Takes ownership of `request`. Returns a client that evo_http_client_end_reply() or
 * evo_http_client_abort() frees, or NULL if out of memory. `owner` may be NULL if the caller calls
 * one of those before it returns to the loop. */
struct evo_http_client *evo_http_client_new(struct evhttp_request *request,
                                            const struct evo_http_client_owner *owner);

/* Each returns 0, or a negative errno, after which the caller must call evo_http_client_abort().
 * Starting a reply sends the head for a body of `length` bytes or EVO_HTTP_UNKNOWN_LENGTH. */
int evo_http_client_start_reply(struct evo_http_client *client, const evo_http_response *response,
                                uint64_t length);
int evo_http_client_send_buffer(struct evo_http_client *client, struct evbuffer *data);
/* For a body with a Content-Length: sends `data`, which points into `block`. Frees `block`
 * afterwards, even on failure. */
int evo_http_client_send_block(struct evo_http_client *client, const void *data, size_t length,
                               void *block);

/* For a plain socket: calls `on_drained` once the socket is writable. The write timeout applies. */
bool evo_http_client_await_writable(struct evo_http_client *client);

/* Marks the reply as complete. `client` is freed once the reply has been written, and does not call
 * its owner again. */
void evo_http_client_end_reply(struct evo_http_client *client);
/* Closes the connection so that the peer can detect that the reply is incomplete, and frees
 * `client`. */
void evo_http_client_abort(struct evo_http_client *client);

#endif
