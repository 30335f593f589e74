/* A durable key-value server that speaks the Redis protocol. See docs/recipes.md.
 *
 * The main thread accepts connections and assigns them round-robin to the loop threads. */
#include "connection.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LOOPS = 64, MAX_READER_THREADS = 16, ACCEPT_RETRY_MS = 100, GRACE_MS = 1000 };

struct loop {
    pthread_t thread;
    evo_bridge *bridge;
    evo_scope *connections;
    evo_promise *stopped; /* Completed when the loop's dispatch has returned. */
};

struct accepted_socket {
    struct loop *loop;
    int fd;
};

static long port = 6379, loop_count = 1, batch_size = 1024;
static char *database_path;
static struct store store;
static struct loop loops[MAX_LOOPS];
static evo_bridge *main_bridge;
static struct evconnlistener *listener;
static struct event *sigint_event, *sigterm_event;
static int exit_status;

static void require_success(bool succeeded, const char *description)
{
    if (succeeded)
        return;
    fprintf(stderr, "kvserver: %s: %s\n", description, evo_strerror(-errno));
    exit(EXIT_FAILURE);
}

static void require_status(int status, const char *description)
{
    errno = -status;
    require_success(status == 0, description);
}

static void *run_loop(void *arg)
{
    struct loop *loop = arg;
    require_success(event_base_dispatch(evo_bridge_base(loop->bridge)) >= 0, "event loop");
    evo_promise_complete(loop->stopped, 0, NULL, NULL);
    return NULL;
}

static evo_bridge *create_bridge(void)
{
    struct event_base *base = event_base_new();
    evo_bridge *bridge = base ? evo_bridge_new(base) : NULL;
    require_success(bridge, "cannot create a loop");
    return bridge;
}

static void free_bridge(evo_bridge *bridge)
{
    struct event_base *base = evo_bridge_base(bridge);
    evo_bridge_free(bridge);
    event_base_free(base);
}

static void start_loop(struct loop *loop)
{
    loop->bridge = create_bridge();
    loop->connections = evo_scope_new(loop->bridge);
    require_success(loop->connections, "cannot create a scope");
    evo_bridge_hold(loop->bridge);
    require_status(-pthread_create(&loop->thread, NULL, run_loop, loop), "cannot start a thread");
}

static void stop_loop(int status, void *arg)
{
    (void)status;
    struct loop *loop = arg;
    evo_scope_close(loop->connections, NULL, NULL);
    evo_bridge_release(loop->bridge);
}

static void on_pools_stopped(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                             void *unused)
{
    (void)stuck_tasks, (void)stuck_count, (void)unused;
    exit_status = status < 0;
}

/* The drain includes close_database(), which writes and flushes a WAL checkpoint. If `status` is a
 * timeout, a loop is still waiting for a blocked task, which the shutdown abandons. */
static void on_loops_stopped(int status, void *unused)
{
    (void)unused;
    int64_t drain_ms = status < 0 ? GRACE_MS : STOP_TIMEOUT_MS;
    require_status(evo_shutdown_all(main_bridge, drain_ms, GRACE_MS, on_pools_stopped, NULL),
                   "cannot shut down");
}

static void on_stop_signal(evutil_socket_t signal_number, short events, void *unused)
{
    (void)signal_number, (void)events, (void)unused;
    event_del(sigint_event);
    event_del(sigterm_event);
    evconnlistener_free(listener);
    listener = NULL;
    evo_future *stopped[MAX_LOOPS];
    for (long i = 0; i < loop_count; i++) {
        stopped[i] = evo_promise_new(main_bridge, &loops[i].stopped, NULL, NULL);
        require_success(stopped[i], "cannot stop a loop");
        require_status(evo_post(loops[i].bridge, stop_loop, &loops[i]), "cannot stop a loop");
    }
    evo_future *all_stopped = evo_all(main_bridge, stopped, (size_t)loop_count);
    require_status(evo_finally(evo_timeout(all_stopped, STOP_TIMEOUT_MS), on_loops_stopped, NULL),
                   "cannot wait for the loops");
    puts("stopping");
}

static void on_socket_assigned(int status, void *arg)
{
    (void)status;
    struct accepted_socket *accepted = arg;
    serve_connection(&store, accepted->loop->bridge, accepted->loop->connections, accepted->fd);
    free(accepted);
}

static void on_accept(struct evconnlistener *source, evutil_socket_t fd, struct sockaddr *peer,
                      int peer_length, void *unused)
{
    (void)source, (void)peer, (void)peer_length, (void)unused;
    static long loop_index;
    loop_index = (loop_index + 1) % loop_count;
    struct accepted_socket *accepted = malloc(sizeof *accepted);
    if (accepted)
        *accepted = (struct accepted_socket){&loops[loop_index], fd};
    if (!accepted || evo_post(accepted->loop->bridge, on_socket_assigned, accepted) < 0) {
        free(accepted);
        evutil_closesocket(fd);
    }
}

static void resume_accepting(int status, void *unused)
{
    (void)status, (void)unused;
    if (listener)
        evconnlistener_enable(listener);
}

/* After an error such as EMFILE the listener stays readable, so retrying at once would spin. */
static void on_accept_error(struct evconnlistener *source, void *unused)
{
    (void)unused;
    evo_log("accept: %s", evo_strerror(-errno));
    evo_future *backoff = evo_delay(evo_begin(main_bridge, NULL), ACCEPT_RETRY_MS);
    if (evo_finally(backoff, resume_accepting, NULL) == 0)
        evconnlistener_disable(source);
}

static void start_listening(struct event_base *base)
{
    signal(SIGPIPE, SIG_IGN);
    sigint_event = evsignal_new(base, SIGINT, on_stop_signal, NULL);
    sigterm_event = evsignal_new(base, SIGTERM, on_stop_signal, NULL);
    require_success(sigint_event && sigterm_event && event_add(sigint_event, NULL) == 0 &&
                        event_add(sigterm_event, NULL) == 0,
                    "cannot handle signals");
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    char description[48];
    snprintf(description, sizeof description, "cannot listen on port %ld", port);
    listener =
        evconnlistener_new_bind(base, on_accept, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_REUSEABLE,
                                SOMAXCONN, (struct sockaddr *)&address, (int)length);
    require_success(listener, description);
    evconnlistener_set_error_cb(listener, on_accept_error);
    getsockname(evconnlistener_get_fd(listener), (struct sockaddr *)&address, &length);
    printf("listening on 127.0.0.1:%d\n", ntohs(address.sin_port));
}

static long parse_number(const char *option, const char *text, long min, long max)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (end != text && !*end && number >= min && number <= max)
        return number;
    fprintf(stderr, "kvserver: %s must be from %ld to %ld, not '%s'\n", option, min, max, text);
    exit(2);
}

static bool parse_options(char **arguments)
{
    for (; arguments[0] && arguments[1]; arguments += 2) {
        if (strcmp(arguments[0], "--database") == 0)
            database_path = arguments[1];
        else if (strcmp(arguments[0], "--port") == 0)
            port = parse_number(arguments[0], arguments[1], 0, UINT16_MAX);
        else if (strcmp(arguments[0], "--loops") == 0)
            loop_count = parse_number(arguments[0], arguments[1], 1, MAX_LOOPS);
        else if (strcmp(arguments[0], "--batch-size") == 0)
            batch_size = parse_number(arguments[0], arguments[1], 1, 4096);
        else
            break;
    }
    if (arguments[0])
        fprintf(stderr, "kvserver: option '%s' is unknown or has no value\n", arguments[0]);
    return !arguments[0] && database_path;
}

int main(int argc, char **argv)
{
    if (argc < 1 || !parse_options(argv + 1)) {
        fputs("usage: kvserver --database FILE [--port N] [--loops N] [--batch-size N]\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* `prestart` creates the database, or reports the error, before the server listens. */
    evo_pool *writer_pool = evo_pool_new(&(evo_pool_config){.name = "writer",
                                                            .core_threads = 1,
                                                            .prestart = true,
                                                            .context = database_path,
                                                            .worker_start = open_database,
                                                            .worker_exit = close_database});
    require_success(writer_pool, database_path);
    store.readers = evo_pool_new(&(evo_pool_config){.name = "reader",
                                                    .adaptive = true,
                                                    .max_threads = MAX_READER_THREADS,
                                                    .context = database_path,
                                                    .worker_start = open_database,
                                                    .worker_exit = close_database});
    store.writer = evo_batcher_new(writer_pool, write_rows, NULL,
                                   &(evo_batcher_config){.max_batch_size = (size_t)batch_size});
    store.keys = evo_keyed_mutex_new(0);
    require_success(store.readers && store.writer && store.keys, "cannot create the store");
    main_bridge = create_bridge();
    for (long i = 0; i < loop_count; i++)
        start_loop(&loops[i]);
    start_listening(evo_bridge_base(main_bridge));
    require_success(event_base_dispatch(evo_bridge_base(main_bridge)) >= 0, "event loop");

    for (long i = 0; i < loop_count; i++) {
        pthread_join(loops[i].thread, NULL);
        free_bridge(loops[i].bridge);
    }
    event_free(sigint_event);
    event_free(sigterm_event);
    free_bridge(main_bridge);
    evo_keyed_mutex_free(store.keys);
    evo_batcher_free(store.writer);
    evo_pool_free(store.readers);
    evo_pool_free(writer_pool);
    return exit_status;
}
