#include "http/socket.h"

#include "os/clock.h"
#include "os/send_queue.h"
#include "util/libevent_private.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

struct timeval evo_http_ms_to_timeval(int64_t duration_ms)
{
    return evo_to_timeval(duration_ms > 0 ? (uint64_t)duration_ms * EVO_MS : 0);
}

struct bufferevent *evo_http_get_socket(struct evhttp_request *request)
{
    return evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
}

struct bufferevent *evo_http_socket_get_transport(struct bufferevent *socket)
{
    for (struct bufferevent *underlying; (underlying = bufferevent_get_underlying(socket));)
        socket = underlying;
    return socket;
}

bool evo_http_socket_is_plain(struct bufferevent *socket)
{
    return evo_libevent_is_plain_socket(socket);
}

bool evo_http_socket_is_drained(struct bufferevent *socket)
{
    for (; socket; socket = bufferevent_get_underlying(socket)) {
        if (evbuffer_get_length(bufferevent_get_output(socket)) > 0)
            return false;
    }
    return true;
}

int evo_http_socket_get_fd(struct bufferevent *socket)
{
    return bufferevent_getfd(evo_http_socket_get_transport(socket));
}

void evo_http_socket_schedule_write(struct bufferevent *socket)
{
    event_base_active_by_fd(bufferevent_get_base(socket), evo_http_socket_get_fd(socket), EV_WRITE);
}

bool evo_http_socket_was_reset(struct bufferevent *socket)
{
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(evo_http_socket_get_fd(socket), SOL_SOCKET, SO_ERROR, &error, &size);
    return error != 0;
}

int evo_http_socket_get_send_queue_length(struct bufferevent *socket)
{
    return evo_get_send_queue_length(evo_http_socket_get_fd(socket));
}

int64_t evo_http_socket_get_write_timeout_ms(struct bufferevent *socket)
{
    for (; socket; socket = bufferevent_get_underlying(socket)) {
        struct timeval timeout = evo_libevent_get_write_timeout(socket);
        if (timeout.tv_sec || timeout.tv_usec)
            return (int64_t)timeout.tv_sec * 1000 + (timeout.tv_usec + 999) / 1000;
    }
    return 0;
}

/* The call fails for a Unix socket, which has no such delay. */
void evo_http_socket_disable_nagle(struct bufferevent *socket)
{
    setsockopt(evo_http_socket_get_fd(socket), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

/* A bufferevent has no field for a library's data, so the drain flag is the presence of this
 * callback on the input buffer. */
static void on_flagged_input(struct evbuffer *input, const struct evbuffer_cb_info *change,
                             void *arg)
{
    (void)input;
    (void)change;
    (void)arg;
}

bool evo_http_socket_set_drain_flag(struct bufferevent *socket)
{
    return evbuffer_add_cb(bufferevent_get_input(socket), on_flagged_input, socket) != NULL;
}

bool evo_http_socket_clear_drain_flag(struct bufferevent *socket)
{
    return evbuffer_remove_cb(bufferevent_get_input(socket), on_flagged_input, socket) == 0;
}

static int set_reset_on_close(int fd, bool is_enabled)
{
    struct linger linger = {.l_onoff = is_enabled};
    return setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

/* `reserved_fd` is created in advance, because descriptor exhaustion is a common cause of a failed
 * stream. */
int evo_http_socket_arm_reset(struct bufferevent *connection, int *reserved_fd)
{
    int fd = evo_http_socket_get_fd(connection);
    struct sockaddr_storage address = {0};
    if (getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0)
        return -errno;
    if (address.ss_family != AF_INET && address.ss_family != AF_INET6)
        return 0;
    *reserved_fd = socket(address.ss_family, SOCK_STREAM, 0);
    if (*reserved_fd < 0 || evutil_make_socket_closeonexec(*reserved_fd) != 0 ||
        set_reset_on_close(fd, true) != 0)
        return -errno;
    return 0;
}

void evo_http_socket_disarm_reset(struct bufferevent *socket, int reserved_fd)
{
    set_reset_on_close(evo_http_socket_get_fd(socket), false);
    close(reserved_fd);
}

/* libevent 2.1 calls shutdown() before close(), and the client would interpret that FIN as the end
 * of the body. So close the socket with dup2(), and let libevent close the duplicate of
 * `reserved_fd`. */
void evo_http_socket_reset(struct bufferevent *socket, int reserved_fd)
{
    for (struct bufferevent *layer = socket; layer; layer = bufferevent_get_underlying(layer))
        bufferevent_disable(layer, EV_READ | EV_WRITE);
    int fd = evo_http_socket_get_fd(socket);
    if (dup2(reserved_fd, fd) == fd)
        evutil_make_socket_closeonexec(fd);
    close(reserved_fd);
}
