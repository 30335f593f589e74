#include "admission.h"

#include "clients.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <evoffload/stats.h>
#include <stdlib.h>

enum {
    ACCEPT_PAUSE_MS = 100,
    STALL_THRESHOLD_MS = 1000, /* The disk pool is stalled once a task has been queued this long. */
    MIN_IDLE_MS = 1000 /* A client that has been idle for less may have a request in transit. */
};

struct admission {
    struct evhttp_bound_socket *listener; /* NULL after admission_stop(). */
    struct clients *clients;
    int connection_count;
    int connection_limit;
    bool has_logged_limit;
    evo_pool *disk_pool;
    /* The reserved connections are in use, and no request may wait for `disk_pool`. */
    bool is_overloaded;
    /* At `connection_limit`, fires when a client is waiting to be accepted. */
    struct event *backlog_event;
    /* Pending while a new client waits for a connection to close. Each reply then closes its
     * connection, so that active clients cannot starve the waiting ones. */
    struct event *pause_timer;
};

/* The listener's error callback receives evhttp's argument, so it finds the admission here. */
static _Thread_local struct admission *thread_admission;

static bool is_paused(const struct admission *admission)
{
    return evtimer_pending(admission->pause_timer, NULL);
}

static bool is_pool_stalled(evo_pool *disk_pool)
{
    evo_pool_stats stats;
    return evo_pool_get_stats(disk_pool, &stats) == 0 &&
           stats.oldest_queued_ns / 1000000 >= STALL_THRESHOLD_MS;
}

static void update_listener(struct admission *admission)
{
    if (!admission->listener)
        return;
    bool may_accept = !is_paused(admission);
    bool is_full =
        admission->connection_count >=
        admission->connection_limit + (admission->is_overloaded ? RESERVED_CONNECTION_COUNT : 0);
    struct evconnlistener *listener = evhttp_bound_socket_get_listener(admission->listener);
    if (may_accept && !is_full)
        evconnlistener_enable(listener);
    else
        evconnlistener_disable(listener);
    if (may_accept && is_full)
        event_add(admission->backlog_event, NULL);
    else
        event_del(admission->backlog_event);
}

/* Closes an idle connection if there is one, and disables the listener for ACCEPT_PAUSE_MS: the
 * listening socket stays readable, and would make the loop spin. */
static void pause_accepting(struct admission *admission)
{
    clients_close_longest_idle(admission->clients, MIN_IDLE_MS);
    struct timeval duration = convert_ms_to_timeval(ACCEPT_PAUSE_MS);
    evtimer_add(admission->pause_timer, &duration);
    update_listener(admission);
}

static void on_backlog_readable(evutil_socket_t fd, short events, void *arg)
{
    struct admission *admission = arg;
    (void)fd;
    (void)events;
    if (!admission->has_logged_limit)
        evo_log("a loop has reached its %d connections, so new clients wait; "
                "--max-connections and the descriptor limit set that number",
                admission->connection_limit);
    admission->has_logged_limit = true;
    admission->is_overloaded = is_pool_stalled(admission->disk_pool);
    if (admission->is_overloaded)
        evo_log("a request has waited %d ms for a disk worker and no connection is free, "
                "so files get 503",
                STALL_THRESHOLD_MS);
    pause_accepting(admission);
}

static void on_accept_error(struct evconnlistener *listener, void *http)
{
    (void)listener;
    (void)http;
    evo_log("cannot accept a connection: %s", evo_strerror(-errno));
    pause_accepting(thread_admission);
}

static void on_pause_timeout(evutil_socket_t fd, short events, void *arg)
{
    struct admission *admission = arg;
    (void)fd;
    (void)events;
    update_listener(admission);
}

struct bufferevent *admission_accept(struct event_base *base, void *arg)
{
    struct admission *admission = arg;
    admission->connection_count++;
    update_listener(admission);
    return clients_add(admission->clients, base);
}

static void on_connection_closed(void *arg)
{
    struct admission *admission = arg;
    admission->connection_count--;
    evtimer_del(admission->pause_timer);
    update_listener(admission);
}

bool admission_begin_request(struct admission *admission, struct evhttp_request *request)
{
    if (admission->is_overloaded) {
        admission->is_overloaded = admission->connection_count > admission->connection_limit &&
                                   is_pool_stalled(admission->disk_pool);
        update_listener(admission);
    }
    clients_begin_request(admission->clients, request,
                          admission->is_overloaded || is_paused(admission));
    return !admission->is_overloaded;
}

void admission_stop(struct admission *admission)
{
    evconnlistener_disable(evhttp_bound_socket_get_listener(admission->listener));
    admission->listener = NULL;
    event_del(admission->backlog_event);
    evtimer_del(admission->pause_timer);
}

struct admission *admission_new(struct event_base *base, struct evhttp *http, int socket,
                                const struct options *options, evo_pool *disk_pool)
{
    struct admission *admission = require_object(malloc(sizeof *admission), "a listener");
    *admission = (struct admission){
        .disk_pool = disk_pool,
        .listener = require_object(evhttp_accept_socket_with_handle(http, socket), "a listener"),
        .clients = clients_new(http, options, on_connection_closed, admission),
        .connection_limit =
            (options->max_connections + options->loop_count - 1) / options->loop_count,
        .backlog_event = require_object(
            event_new(base, socket, EV_READ, on_backlog_readable, admission), "an event"),
        .pause_timer = require_object(evtimer_new(base, on_pause_timeout, admission), "a timer"),
    };
    thread_admission = admission;
    evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(admission->listener),
                                on_accept_error);
    return admission;
}

void admission_free(struct admission *admission)
{
    event_free(admission->backlog_event);
    event_free(admission->pause_timer);
    clients_free(admission->clients);
    free(admission);
}
