/* The listener and connection handling that the example servers share. */
#ifndef EXAMPLES_LOOPBACK_H
#define EXAMPLES_LOOPBACK_H

#include <event2/bufferevent.h>
#include <evoffload/future.h>

struct client {
    evo_bridge *bridge;
    struct bufferevent *socket; /* NULL after close_client(). */
    evo_scope *scope;           /* Contains this client's chains. */
    char *request;              /* For the example's use. */
};

/* Called for each new client. Its socket has reading enabled and a 30 s write timeout. */
typedef void (*client_fn)(struct client *client);

/* Closes the socket and the scope, which cancels the client's chains. `client` is freed after their
 * completion callbacks. */
void close_client(struct client *client);

/* A bufferevent event callback that calls close_client(). */
void on_client_disconnect(struct bufferevent *socket, short events, void *client);

/* Runs a loop that listens on 127.0.0.1; `port` "0" selects a free port. After SIGINT or SIGTERM,
 * returns an exit status when the last client has disconnected. A second signal terminates the
 * process. */
int serve_on_loopback(const char *port, client_fn on_client);

#endif
