/* Connects to a host name. The attempts use plain sockets, and only the last loop stage accesses
 * the bufferevent, so its owner sees no failed attempt and may free it immediately after
 * cancelling. */
#include "fs/arguments.h"
#include "future/operation.h"
#include "os/clock.h"
#include "os/sockets.h"

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <evoffload/dns.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* RFC 8305's delay between attempts, and its lower bound. */
enum { DEFAULT_ATTEMPT_MS = 250, MIN_ATTEMPT_MS = 10 };

struct connect_state {
    /* The caller's arguments. `host` and `service` are valid only during the call. */
    evo_pool *pool;
    struct bufferevent *connection;
    const char *host;
    const char *service;
    evo_connect_config config;

    struct event_base *base;
    evo_addresses *addresses;
    struct event **attempt_events; /* Each attempt's write event; NULL unless it is connecting. */
    size_t started_count;
    /* The next index in `addresses`: [0] for the first address's family, [1] for others. */
    size_t next_index_by_family[2];
    size_t pending_count;
    struct event *attempt_timer; /* Starts the next attempt after `attempt_ms` with no response. */
    evo_promise *promise;
    int error;
    int connected_fd; /* The socket that connected, or -1. */
};

/* Returns the attempt's socket. */
static int remove_attempt(struct connect_state *state, size_t index)
{
    int fd = event_get_fd(state->attempt_events[index]);
    event_free(state->attempt_events[index]);
    state->attempt_events[index] = NULL;
    state->pending_count--;
    return fd;
}

static void stop_attempts(void *arg)
{
    struct connect_state *state = arg;
    for (size_t i = 0; i < state->started_count; i++)
        if (state->attempt_events[i])
            close(remove_attempt(state, i));
    if (state->attempt_timer)
        event_free(state->attempt_timer);
    state->attempt_timer = NULL;
}

static void complete_connect(struct connect_state *state, int status)
{
    evo_promise *promise = state->promise;
    state->promise = NULL;
    stop_attempts(state);
    evo_promise_complete(promise, status, NULL, NULL);
}

/* A local error, such as a missing IPv6 route, does not replace an earlier attempt's error. */
static void record_error(struct connect_state *state, int error)
{
    bool is_unroutable = error == -EAFNOSUPPORT || error == -EADDRNOTAVAIL || error == -ENETUNREACH;
    if (!is_unroutable || state->error == 0)
        state->error = error;
}

static void on_attempt_complete(evutil_socket_t fd, short events, void *arg);

/* Alternates between address families while both have untried addresses, so that an unreachable
 * family costs only one `attempt_ms` delay. */
static const struct addrinfo *select_next_address(struct connect_state *state)
{
    const struct addrinfo *list = state->addresses->list;
    for (bool is_other_family = state->started_count % 2;; is_other_family = !is_other_family) {
        size_t *next_index = &state->next_index_by_family[is_other_family];
        while (*next_index < state->addresses->count) {
            const struct addrinfo *address = &list[(*next_index)++];
            if ((address->ai_family != list->ai_family) == is_other_family)
                return address;
        }
    }
}

static int start_attempt(struct connect_state *state)
{
    const struct addrinfo *address = select_next_address(state);
    size_t index = state->started_count++;
    int fd = evo_socket_open(address->ai_family, address->ai_socktype, address->ai_protocol);
    if (fd < 0)
        return evo_get_errno_status();
    int status = evo_check_syscall(connect(fd, address->ai_addr, address->ai_addrlen));
    /* After EINTR the connection attempt continues asynchronously. */
    if (status == 0 || status == -EINPROGRESS || status == -EINTR) {
        struct event *event = event_new(state->base, fd, EV_WRITE, on_attempt_complete, state);
        if (event && event_add(event, NULL) == 0) {
            state->attempt_events[index] = event;
            state->pending_count++;
            return 0;
        }
        status = evo_get_errno_status();
        if (event)
            event_free(event);
    }
    close(fd);
    return status;
}

static void try_next_address(struct connect_state *state)
{
    while (state->started_count < state->addresses->count) {
        int status = start_attempt(state);
        if (status < 0) {
            record_error(state, status);
            continue;
        }
        int64_t delay_ms = state->config.attempt_ms;
        struct timeval delay = evo_to_timeval((uint64_t)delay_ms * EVO_MS);
        if (delay_ms != EVO_FOREVER && event_add(state->attempt_timer, &delay) != 0)
            complete_connect(state, -ENOMEM);
        return;
    }
    if (state->pending_count == 0)
        complete_connect(state, state->error);
}

static void on_attempt_timeout(evutil_socket_t fd, short events, void *state)
{
    (void)fd, (void)events;
    try_next_address(state);
}

static void on_attempt_complete(evutil_socket_t fd, short events, void *arg)
{
    (void)events;
    struct connect_state *state = arg;
    size_t index = 0;
    while (!state->attempt_events[index] || event_get_fd(state->attempt_events[index]) != fd)
        index++;
    remove_attempt(state, index);
    int error;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) != 0)
        error = errno;
    if (error == 0) {
        state->connected_fd = fd;
        complete_connect(state, 0);
        return;
    }
    close(fd);
    record_error(state, -error);
    try_next_address(state);
}

static int try_addresses(evo_task *task, void *arg)
{
    struct connect_state *state = arg;
    state->addresses = evo_task_take_value(task);
    state->attempt_events = calloc(state->addresses->count, sizeof *state->attempt_events);
    state->attempt_timer = evtimer_new(state->base, on_attempt_timeout, state);
    if (!state->attempt_events || !state->attempt_timer)
        return -ENOMEM;
    evo_future *future =
        evo_promise_new(evo_task_bridge(task), &state->promise, stop_attempts, state);
    if (future)
        try_next_address(state);
    return evo_compose(task, future);
}

static int attach_socket(evo_task *task, void *arg)
{
    (void)task;
    struct connect_state *state = arg;
    if (bufferevent_getfd(state->connection) >= 0)
        return -EISCONN;
    if (bufferevent_setfd(state->connection, state->connected_fd) != 0)
        return -EOPNOTSUPP;
    state->connected_fd = -1;
    return 0;
}

static evo_future *start_connect(evo_bridge *bridge, void *arg)
{
    struct connect_state *state = arg;
    state->base = evo_bridge_base(bridge);
    if (bufferevent_get_base(state->connection) != state->base)
        return evo_no_future(evo_log_error_status(
            -EINVAL, "evo_dns_connect", "connection uses event_base %p, but bridge uses %p",
            (void *)bufferevent_get_base(state->connection), (void *)state->base));
    if (bufferevent_getfd(state->connection) >= 0)
        return evo_no_future(evo_log_error_status(
            -EINVAL, "evo_dns_connect",
            "connection already has a socket: its descriptor is %d, but must be -1",
            bufferevent_getfd(state->connection)));
    struct addrinfo hints = {.ai_flags = state->config.flags,
                             .ai_family = state->config.family,
                             .ai_socktype = SOCK_STREAM};
    evo_future *future =
        evo_dns_getaddrinfo(bridge, state->pool, state->host, state->service, &hints);
    future = evo_then_loop(future, try_addresses, state);
    return evo_then_loop(future, attach_socket, state);
}

static void free_connect_state(void *arg)
{
    struct connect_state *state = arg;
    stop_attempts(state);
    evo_promise_free(state->promise);
    if (state->connected_fd >= 0)
        close(state->connected_fd);
    free(state->attempt_events);
    free(state->addresses);
    free(state);
}

evo_future *evo_dns_connect(evo_bridge *bridge, evo_pool *pool, struct bufferevent *connection,
                            const char *host, const char *service, const evo_connect_config *config)
{
    evo_connect_config effective_config = config ? *config : (evo_connect_config){0};
    if (!connection || !service)
        return EVO_INVALID_FUTURE("%s is NULL", connection ? "service" : "connection");
    if (effective_config.attempt_ms < 0 || (effective_config.attempt_ms > EVO_MAX_DURATION_MS &&
                                            effective_config.attempt_ms != EVO_FOREVER))
        return EVO_INVALID_FUTURE("attempt_ms is %" PRId64
                                  ", but must be from 0 to EVO_MAX_DURATION_MS, or EVO_FOREVER",
                                  effective_config.attempt_ms);
    if (EVO_CHECK_RESERVED(&effective_config, __func__))
        return evo_no_future(-EINVAL);
    if (effective_config.attempt_ms == 0)
        effective_config.attempt_ms = DEFAULT_ATTEMPT_MS;
    else if (effective_config.attempt_ms < MIN_ATTEMPT_MS)
        effective_config.attempt_ms = MIN_ATTEMPT_MS;

    struct connect_state *state = malloc(sizeof *state);
    if (!state)
        return evo_no_future(-ENOMEM);
    *state = (struct connect_state){.pool = pool,
                                    .connection = connection,
                                    .host = host,
                                    .service = service,
                                    .config = effective_config,
                                    .connected_fd = -1};
    /* Lets evo_queue_deadline() follow this call and apply to the lookup. */
    return evo_future_mark_started(evo_using(bridge, start_connect, state, free_connect_state));
}
