/* Lingering close (RFC 9112, 9.6).
 *
 * The kernel responds to input on a closed socket with RST, and discards the output that it has not
 * delivered. So the server shuts down only its sending side, and discards input until the client
 * has acknowledged all output or has closed. The caller does the reading and the final close. */
#ifndef EVO_HTTP_LINGER_H
#define EVO_HTTP_LINGER_H

#include "http/socket.h"

enum { EVO_HTTP_LINGER_POLL_MS = 25 }; /* No event reports an acknowledgement. */

struct evo_http_linger {
    int send_queue_length; /* At the latest poll. */
    uint64_t progress_ns;  /* When `send_queue_length` last changed. */
};

/* All output must have been written to the kernel. Returns false if `socket` can be closed
 * immediately. Otherwise shuts down its sending side. */
bool evo_http_linger_start(struct evo_http_linger *linger, struct bufferevent *socket);

/* Returns true once the client has acknowledged all output, or has acknowledged nothing for the
 * duration of the write timeout. */
bool evo_http_linger_is_finished(struct evo_http_linger *linger, struct bufferevent *socket);

/* A duplicate of a connection's descriptor, for a lingering close after evhttp or a handler has
 * closed the original. */
struct evo_http_retained_socket {
    bool is_retained; /* The other fields are valid. */
    int fd;           /* A negative errno if the descriptor could not be duplicated. */
    int original_fd;
    int64_t write_timeout_ms;
    struct evo_http_linger linger;
};

/* Retains `socket` if it has unacknowledged output, and otherwise releases it. */
void evo_http_retain_if_unacknowledged(struct evo_http_retained_socket *retained,
                                       struct bufferevent *socket);
void evo_http_release_socket(struct evo_http_retained_socket *retained);

/* Moves the duplicate to the number of the original, if that number is free. Call it as soon as the
 * original has been closed.
 *
 * With its epoll changelist, libevent deletes the original from the epoll set only before the next
 * wait. That fails unless the number still refers to the socket. The duplicate would then keep the
 * entry in the set, where it is always ready. */
void evo_http_retained_socket_reuse_original_fd(struct evo_http_retained_socket *retained);

/* Returns true if `retained` has, or may have, unacknowledged output. */
bool evo_http_retained_socket_is_busy(const struct evo_http_retained_socket *retained);

/* Discards input. Returns true as evo_http_linger_is_finished() does, if the client has closed, or
 * if `retained` has no descriptor. */
bool evo_http_retained_socket_poll(struct evo_http_retained_socket *retained);

#endif
