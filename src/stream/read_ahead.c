#include "stream/read_ahead.h"

#include "os/compiler.h"
#include "os/sockets.h"
#include "util/libevent_private.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <unistd.h>

enum {
    /* The size of libevent's own read. A shorter read gains nothing, and could truncate a datagram
     * that libevent would not. */
    MIN_READ_AHEAD = 4096,
    MAX_READ_AHEAD = 256 << 10,     /* Bounds the delay of the loop's other events. */
    DEFAULT_MAX_SINGLE_READ = 16384 /* See bufferevent_set_max_single_read(). */
};

/* No public function reports membership of a rate-limit group, or charges a read to one. Without
 * a rate limit or a group, bufferevent_get_max_to_read() is limited only by `max_single_read`. */
static bool has_read_limit(struct bufferevent *connection)
{
    ev_ssize_t max_single_read = bufferevent_get_max_single_read(connection);
    if (max_single_read < DEFAULT_MAX_SINGLE_READ)
        return true;
    bufferevent_set_max_single_read(connection, EV_SSIZE_MAX);
    bool has_rate_limit = bufferevent_get_max_to_read(connection) < EV_SSIZE_MAX;
    bufferevent_set_max_single_read(connection, (size_t)max_single_read);
    return has_rate_limit;
}

/* Returns 0, or the errno of a failed read. If out of memory, it leaves the bytes to libevent. */
static int read_into_input(struct evbuffer *input, int fd, size_t length)
{
    struct evbuffer_iovec extent;
    int error = 0;
    evbuffer_unfreeze(input, 0);
    if (evbuffer_reserve_space(input, (ev_ssize_t)length, &extent, 1) == 1) {
        ssize_t byte_count = read(fd, extent.iov_base, length);
        error = byte_count < 0 ? errno : 0;
        extent.iov_len = byte_count > 0 ? (size_t)byte_count : 0;
        evbuffer_commit_space(input, &extent, 1);
    }
    evbuffer_freeze(input, 0);
    return error;
}

void evo_stream_read_ahead(struct bufferevent *connection, size_t max_length)
{
    if (max_length < MIN_READ_AHEAD || !evo_libevent_is_plain_socket(connection))
        return;
    bufferevent_lock(connection);
    int fd = bufferevent_getfd(connection);
    /* A deferred read callback may run after reading was disabled. */
    bool may_read = (bufferevent_get_enabled(connection) & EV_READ) && !has_read_limit(connection);
    size_t length = may_read ? evo_get_readable_length(fd) : 0;
    length = EVO_MIN(length, EVO_MIN(max_length, (size_t)MAX_READ_AHEAD));
    int error = length > 0 ? read_into_input(bufferevent_get_input(connection), fd, length) : 0;
    /* A socket reports an error only once, so libevent's next read would see an end of file. */
    if (error && error != EAGAIN && error != EINTR) {
        bufferevent_disable(connection, EV_READ);
        errno = error;
        bufferevent_trigger_event(connection, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
    }
    bufferevent_unlock(connection);
}
