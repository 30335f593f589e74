#include "loopback.h"

#include <event2/event.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

struct server {
    client_fn on_client;
    evo_bridge *bridge;
    struct evconnlistener *listener;
    struct event *sigint_event, *sigterm_event;
};

static void free_client(int status, void *client)
{
    (void)status;
    free(client);
}

void close_client(struct client *client)
{
    bufferevent_free(client->socket);
    client->socket = NULL;
    evo_scope_close(client->scope, free_client, client);
}

void on_client_disconnect(struct bufferevent *socket, short events, void *client)
{
    (void)socket, (void)events;
    close_client(client);
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer,
                      int length, void *arg)
{
    (void)peer, (void)length;
    struct server *server = arg;
    struct bufferevent *socket =
        bufferevent_socket_new(evconnlistener_get_base(listener), fd, BEV_OPT_CLOSE_ON_FREE);
    struct client *client = socket ? malloc(sizeof *client) : NULL;
    evo_scope *scope = client ? evo_scope_new(server->bridge) : NULL;
    if (!scope) {
        free(client);
        if (socket)
            bufferevent_free(socket);
        else
            evutil_closesocket(fd);
        return;
    }
    *client = (struct client){.bridge = server->bridge, .socket = socket, .scope = scope};
    bufferevent_set_timeouts(socket, NULL, &(struct timeval){.tv_sec = 30});
    bufferevent_enable(socket, EV_READ);
    server->on_client(client);
}

static void stop_listening(evutil_socket_t signal_number, short events, void *arg)
{
    (void)signal_number, (void)events;
    struct server *server = arg;
    evconnlistener_free(server->listener);
    event_free(server->sigint_event);
    event_free(server->sigterm_event);
}

static int run_server(struct server *server, struct event_base *base, uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    server->listener = evconnlistener_new_bind(
        base, on_accept, server, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        -1, (struct sockaddr *)&address, (int)length);
    server->sigint_event = evsignal_new(base, SIGINT, stop_listening, server);
    server->sigterm_event = evsignal_new(base, SIGTERM, stop_listening, server);
    if (!server->listener || !server->sigint_event || !server->sigterm_event) {
        perror("cannot listen");
        exit(EXIT_FAILURE);
    }
    signal(SIGPIPE, SIG_IGN);
    event_add(server->sigint_event, NULL);
    event_add(server->sigterm_event, NULL);
    getsockname(evconnlistener_get_fd(server->listener), (struct sockaddr *)&address, &length);
    fprintf(stderr, "listening on 127.0.0.1:%d\n", ntohs(address.sin_port));
    return event_base_dispatch(base) < 0;
}

int serve_on_loopback(const char *port, client_fn on_client)
{
    char *end;
    unsigned long port_number = strtoul(port, &end, 10);
    if (end == port || *end || port_number > UINT16_MAX) {
        fprintf(stderr, "the port must be a number from 0 to 65535\n");
        return 2;
    }
    struct event_base *base = event_base_new();
    struct server server = {.on_client = on_client, .bridge = evo_bridge_new(base)};
    int status = server.bridge ? run_server(&server, base, (uint16_t)port_number) : EXIT_FAILURE;
    evo_bridge_free(server.bridge);
    event_base_free(base);
    return status;
}
