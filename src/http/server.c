/* Graceful shutdown of an evhttp server. */
#include "http/client.h"
#include "http/connection.h"
#include "http/response.h"
#include "os/compiler.h"

#include <event2/event.h>
#include <stdlib.h>

struct evo_http_server {
    evo_bridge *bridge;
    struct evhttp *http;
    evo_http_socket_fn new_socket;
    void *arg;
    struct evo_link connections;
    /* If not 0, the error that prevents a drain from confirming that every reply was delivered. */
    int tracking_status;

    bool is_draining;
    evo_promise *drained_promise;
    struct event *poll_timer;
    struct event *deadline_timer;
};

static struct evo_http_connection *get_connection(struct evo_link *link)
{
    return EVO_CONTAINER_OF(link, struct evo_http_connection, link);
}

static struct bufferevent *on_accepted(struct event_base *base, void *arg)
{
    evo_http_server *server = arg;
    struct bufferevent *socket = server->new_socket
                                     ? server->new_socket(base, server->arg)
                                     : bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    /* This callback has no way to make evhttp reject the connection. */
    if (!socket || !evo_http_connection_track(&server->connections, socket))
        server->tracking_status = -ENOMEM;
    return socket;
}

static void store_listener(struct evhttp_bound_socket *listener, void *result)
{
    *(struct evhttp_bound_socket **)result = listener;
}

static void close_listeners(struct evhttp *http)
{
    for (;;) {
        struct evhttp_bound_socket *listener = NULL;
        evhttp_foreach_bound_socket(http, store_listener, (void *)&listener);
        if (!listener)
            return;
        evhttp_del_accept_socket(http, listener);
    }
}

static void finish_drain(evo_http_server *server, int status)
{
    event_del(server->poll_timer);
    event_del(server->deadline_timer);
    if (!status)
        status = server->tracking_status;
    if (server->drained_promise)
        evo_promise_complete(server->drained_promise, status, NULL, NULL);
    server->drained_promise = NULL;
}

static void on_drain_deadline(evutil_socket_t fd, short events, void *arg)
{
    evo_http_server *server = arg;
    (void)fd;
    (void)events;
    close_listeners(server->http);
    int status = 0;
    EVO_LIST_FOR_EACH (link, &server->connections) {
        if (evo_http_connection_is_busy(get_connection(link)))
            status = EVO_ETIMEDOUT;
        evo_http_connection_close(get_connection(link));
    }
    finish_drain(server, status);
}

static void on_drain_poll(evutil_socket_t fd, short events, void *arg)
{
    evo_http_server *server = arg;
    (void)fd;
    (void)events;
    close_listeners(server->http);
    EVO_LIST_FOR_EACH (link, &server->connections) {
        struct evo_http_connection *connection = get_connection(link);
        /* `connection` may have been accepted after evo_http_drain(). */
        evo_http_connection_start_drain(connection);
        int status = evo_http_connection_poll_drain(connection);
        if (status)
            server->tracking_status = status;
    }
    struct timeval interval = evo_http_ms_to_timeval(EVO_HTTP_LINGER_POLL_MS);
    if (evo_list_is_empty(&server->connections))
        finish_drain(server, 0);
    else if (evtimer_add(server->poll_timer, &interval) != 0)
        event_active(server->deadline_timer, EV_TIMEOUT, 0);
}

static void on_drain_cancelled(void *arg)
{
    evo_http_server *server = arg;
    event_active(server->deadline_timer, EV_TIMEOUT, 0);
}

evo_future *evo_http_drain(evo_http_server *server, int64_t timeout_ms)
{
    if (!server)
        return evo_no_future(EVO_HTTP_LOG_NULL(__func__, server));
    int status = evo_http_check_timeout(timeout_ms, __func__);
    if (!status)
        status = evo_bridge_check(server->bridge);
    if (status || server->is_draining)
        return evo_no_future(status ? status : -EALREADY);

    /* The listeners stay open for one more loop iteration, because closing one resets the clients
     * in its backlog. */
    struct timeval timeout = evo_http_ms_to_timeval(timeout_ms);
    evo_future *future = evo_no_future(-ENOMEM);
    if (evtimer_add(server->poll_timer, &(struct timeval){0}) == 0 &&
        (timeout_ms == EVO_FOREVER || evtimer_add(server->deadline_timer, &timeout) == 0))
        future =
            evo_promise_new(server->bridge, &server->drained_promise, on_drain_cancelled, server);
    server->is_draining = future != NULL;
    if (!future) {
        finish_drain(server, 0);
        return NULL;
    }
    EVO_LIST_FOR_EACH (link, &server->connections)
        evo_http_connection_start_drain(get_connection(link));
    return future;
}

static void free_server(evo_http_server *server)
{
    if (server->poll_timer)
        event_free(server->poll_timer);
    if (server->deadline_timer)
        event_free(server->deadline_timer);
    free(server);
}

evo_http_server *evo_http_server_new(evo_bridge *bridge, struct evhttp *http,
                                     evo_http_socket_fn new_socket, void *arg)
{
    int status = http ? evo_bridge_check(bridge) : EVO_HTTP_LOG_NULL(__func__, http);
    evo_http_server *server = status ? NULL : malloc(sizeof *server);
    if (!server) {
        errno = status ? -status : ENOMEM;
        return NULL;
    }
    struct event_base *base = evo_bridge_base(bridge);
    *server = (evo_http_server){.bridge = bridge,
                                .http = http,
                                .new_socket = new_socket,
                                .arg = arg,
                                .poll_timer = evtimer_new(base, on_drain_poll, server),
                                .deadline_timer = evtimer_new(base, on_drain_deadline, server)};
    if (!server->poll_timer || !server->deadline_timer) {
        free_server(server);
        errno = ENOMEM;
        return NULL;
    }
    evo_list_init(&server->connections);
    evhttp_set_bevcb(http, on_accepted, server);
    return server;
}

void evo_http_server_free(evo_http_server *server)
{
    if (!server)
        return;
    finish_drain(server, EVO_ECANCELED);
    evhttp_free(server->http);
    while (!evo_list_is_empty(&server->connections))
        evo_http_connection_untrack(get_connection(server->connections.next));
    free_server(server);
}
