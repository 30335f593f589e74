/* A static file server. The main thread starts the loops, waits for a signal and drains them. */
#include "descriptors.h"
#include "listen.h"
#include "loop.h"

#include <errno.h>
#include <event2/event.h>
#include <evoffload/monitor.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { STUCK_WORKER_GRACE_MS = 1000 };

struct server {
    struct options options;
    struct serve_context serve_context;
    struct loop *loops[MAX_LOOPS];
    int draining_loop_count;
    evo_bridge *control_bridge;
    struct event *signal_events[2];
};

static evo_pool *create_disk_pool(const struct options *options)
{
    evo_pool_config config = evo_preset_fixed("disk", options->thread_count);
    config.queue_capacity = options->queue_capacity ? options->queue_capacity : EVO_QUEUE_NONE;
    return require_object(evo_pool_new(&config), "the disk pool");
}

static void on_pool_stopped(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                            void *arg)
{
    struct server *server = arg;
    (void)stuck_tasks; /* The library has already logged these tasks. */
    if (status == 0)
        return;
    /* Joining the loops would wait for the stuck tasks, and close files on the same disk. */
    evo_log("exiting with %zu disk workers stuck", stuck_count);
    for (int i = 0; i < server->options.loop_count; i++)
        loop_detach(server->loops[i]);
    exit(EXIT_FAILURE); /* Unlike _exit(), this flushes the log. */
}

static void on_loop_drained(int status, void *arg)
{
    struct server *server = arg;
    if (--server->draining_loop_count > 0)
        return;
    evo_bridge_release(server->control_bridge);
    status = evo_pool_shutdown_async(server->control_bridge, server->serve_context.disk_pool, 0,
                                     STUCK_WORKER_GRACE_MS, on_pool_stopped, server);
    if (status)
        exit_with_error(EXIT_FAILURE, "cannot stop the disk pool: %s", evo_strerror(status));
}

static void on_signal(evutil_socket_t signal_number, short events, void *arg)
{
    struct server *server = arg;
    (void)signal_number;
    (void)events;
    /* Restore the default actions, so that a second signal terminates the process. */
    event_del(server->signal_events[0]);
    event_del(server->signal_events[1]);
    evo_bridge_hold(server->control_bridge);
    server->draining_loop_count = server->options.loop_count;
    for (int i = 0; i < server->options.loop_count; i++)
        loop_drain(server->loops[i], server->control_bridge, on_loop_drained, server);
}

static struct event *watch_signal(struct server *server, int signal_number)
{
    struct event *event =
        evsignal_new(evo_bridge_base(server->control_bridge), signal_number, on_signal, server);
    if (!event || evsignal_add(event, NULL) != 0)
        exit_with_error(EXIT_FAILURE, "cannot handle %s", strsignal(signal_number));
    return event;
}

/* By default glibc returns all but 128 KiB of a heap's free memory to the kernel, so concurrent
 * downloads take page faults on every read buffer. That costs 30% of the throughput. */
static void tune_allocator(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 1024 * 1024);
    mallopt(M_TRIM_THRESHOLD, 8 * 1024 * 1024);
#endif
}

int main(int argc, char **argv)
{
    struct server server = {.options = options_parse(argc, argv)};
    signal(SIGPIPE, SIG_IGN);
    tune_allocator();
    tzset(); /* Otherwise the first Date header would read the time zone file on a loop thread. */
    descriptors_reserve(&server.options);
    server.serve_context.root = root_new(server.options.root);
    server.serve_context.serves_dotfiles = server.options.serves_dotfiles;
    int sockets[MAX_LOOPS];
    char url[URL_SIZE];
    open_listeners(&server.options, sockets, url);
    server.serve_context.disk_pool = create_disk_pool(&server.options);
    /* The watchdog logs the path of a file that blocks a worker for a long time. */
    evo_watchdog *watchdog = require_object(
        evo_watchdog_new(&(evo_watchdog_config){.callback_ms = EVO_FOREVER}), "a watchdog");

    struct event_base *base = require_object(event_base_new(), "an event loop");
    server.control_bridge = require_object(evo_bridge_new(base), "a bridge");
    server.signal_events[0] = watch_signal(&server, SIGTERM);
    server.signal_events[1] = watch_signal(&server, SIGINT);
    for (int i = 0; i < server.options.loop_count; i++)
        server.loops[i] = loop_start(&server.options, &server.serve_context, sockets[i]);
    printf("listening on %s\n", url);
    fflush(stdout);
    if (event_base_dispatch(base) < 0)
        exit_with_error(EXIT_FAILURE, "an event loop failed: %s", strerror(errno));

    for (int i = 0; i < server.options.loop_count; i++)
        loop_join(server.loops[i]);
    evo_watchdog_free(watchdog);
    event_free(server.signal_events[0]);
    event_free(server.signal_events[1]);
    evo_bridge_free(server.control_bridge);
    event_base_free(base);
    evo_pool_free(server.serve_context.disk_pool);
    root_free(server.serve_context.root);
    return EXIT_SUCCESS;
}
