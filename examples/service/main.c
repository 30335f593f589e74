/* The lifecycle of a service: start-up, reload and shutdown. See docs/service.md.
 *
 *   service [--daemon] PORT DATABASE TENANT... */
#include "service.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/http.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static evo_bridge *bridge;
static evo_pool *database_pool, *hash_pool, *process_pool;
static evo_http_server *server;
static struct event *sighup_event, *sigterm_event;
static int exit_status;

static void require_success(bool succeeded, const char *description)
{
    if (succeeded)
        return;
    fprintf(stderr, "service: %s: %s\n", description, evo_strerror(-errno));
    exit(EXIT_FAILURE);
}

static void on_reloaded(int status, void *unused)
{
    (void)unused;
    fprintf(stderr, "reload: %s\n", status < 0 ? evo_strerror(status) : "done");
}

static void on_sighup(evutil_socket_t signal_number, short events, void *unused)
{
    (void)signal_number, (void)events, (void)unused;
    int status = evo_finally(evo_pool_renew_state(bridge, database_pool), on_reloaded, NULL);
    if (status < 0)
        on_reloaded(status, NULL);
}

static void on_drained(int status, void *unused)
{
    (void)unused;
    fprintf(stderr, "drain: %s\n", status < 0 ? evo_strerror(status) : "done");
    exit_status = status < 0;
    /* The timeouts prevent a blocked task from keeping the process alive. */
    errno = -evo_shutdown_all(bridge, 5000, 2000, NULL, NULL);
    require_success(errno == 0, "shutdown");
}

static void on_sigterm(evutil_socket_t signal_number, short events, void *unused)
{
    (void)signal_number, (void)events, (void)unused;
    event_del(sighup_event);
    event_del(sigterm_event);
    fprintf(stderr, "stopping\n");
    require_success(evo_finally(evo_http_drain(server, 30000), on_drained, NULL) == 0, "drain");
}

static int listen_on_loopback(struct evhttp *http, const char *port)
{
    char *end;
    unsigned long port_number = strtoul(port, &end, 10);
    errno = EINVAL;
    require_success(end != port && !*end && port_number <= UINT16_MAX, "PORT");
    struct evhttp_bound_socket *bound_socket =
        evhttp_bind_socket_with_handle(http, "127.0.0.1", (uint16_t)port_number);
    require_success(bound_socket, "PORT");
    struct sockaddr_in address = {0};
    getsockname(evhttp_bound_socket_get_fd(bound_socket), (struct sockaddr *)&address,
                &(socklen_t){sizeof address});
    return ntohs(address.sin_port);
}

static void detach_as_daemon(struct event_base *base)
{
    pid_t child_pid = fork();
    require_success(child_pid >= 0, "fork");
    if (child_pid > 0) {
        printf("%ld\n", (long)child_pid);
        _exit(fflush(stdout) != 0);
    }
    require_success(setsid() > 0 && event_reinit(base) == 0 && freopen("/dev/null", "r", stdin) &&
                        freopen("/dev/null", "w", stdout),
                    "--daemon");
}

int main(int argc, char **argv)
{
    bool as_daemon = argc > 1 && strcmp(argv[1], "--daemon") == 0;
    char **arguments = argv + 1 + as_daemon;
    int tenant_count = argc - 3 - as_daemon;
    if (tenant_count < 1) {
        fprintf(stderr, "usage: service [--daemon] PORT DATABASE TENANT...\n");
        return 2;
    }
    struct event_base *base = event_base_new();
    bridge = evo_bridge_new(base);
    require_success(bridge, "event loop");
    database_pool = evo_pool_new(&(evo_pool_config){.name = "database",
                                                    .core_threads = 4,
                                                    .prestart = true,
                                                    .context = arguments[1],
                                                    .worker_start = open_database,
                                                    .worker_exit = close_database});
    require_success(database_pool, "DATABASE");
    hash_pool = evo_pool_new(&(evo_pool_config){.name = "hashing", .core_threads = 4});
    process_pool = evo_pool_new(&(evo_pool_config){.name = "programs", .max_threads = 4});
    struct evhttp *http = evhttp_new(base);
    server = evo_http_server_new(bridge, http, NULL, NULL);
    struct tenant *tenants = calloc((size_t)tenant_count, sizeof *tenants);
    require_success(hash_pool && process_pool && server && tenants, "initialization");

    for (int i = 0; i < tenant_count; i++) {
        const char *name = arguments[2 + i];
        evo_pool *lane = evo_lane_new(hash_pool, &(evo_lane_config){.name = name, .width = 2});
        require_success(lane, name);
        tenants[i] = (struct tenant){name, bridge, database_pool, process_pool, lane};
        errno = -register_tenant(http, &tenants[i]);
        require_success(errno == 0, name);
    }
    evhttp_set_allowed_methods(http, EVHTTP_REQ_POST);
    evhttp_set_max_headers_size(http, 64 << 10);
    evhttp_set_max_body_size(http, 256 << 20);
    evhttp_set_timeout(http, 60);
    int port = listen_on_loopback(http, arguments[0]);

    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN); /* event_del() restores this disposition. */
    sighup_event = evsignal_new(base, SIGHUP, on_sighup, NULL);
    sigterm_event = evsignal_new(base, SIGTERM, on_sigterm, NULL);
    if (as_daemon)
        detach_as_daemon(base);
    require_success(sighup_event && sigterm_event && event_add(sighup_event, NULL) == 0 &&
                        event_add(sigterm_event, NULL) == 0,
                    "signals");
    fprintf(stderr, "listening on 127.0.0.1:%d\n", port);
    require_success(event_base_dispatch(base) >= 0, "event loop");

    evo_http_server_free(server);
    evo_bridge_free(bridge);
    for (int i = 0; i < tenant_count; i++)
        evo_pool_free(tenants[i].hash_pool);
    free(tenants);
    evo_pool_free(database_pool);
    evo_pool_free(hash_pool);
    evo_pool_free(process_pool);
    event_free(sighup_event);
    event_free(sigterm_event);
    event_base_free(base);
    return exit_status;
}
