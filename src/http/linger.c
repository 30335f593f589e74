#include "http/linger.h"

#include "os/clock.h"
#include "os/send_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* The linger timeout on a system that does not report the length of the send queue. */
    FIXED_LINGER_MS = 2000,
    DISCARD_SIZE = 16 * 1024,
    MAX_DISCARDS_PER_POLL = 16
};

static void record_progress(struct evo_http_linger *linger, int send_queue_length)
{
    linger->send_queue_length = send_queue_length;
    linger->progress_ns = evo_get_time_ns();
}

bool evo_http_linger_start(struct evo_http_linger *linger, struct bufferevent *socket)
{
    record_progress(linger, evo_http_socket_get_send_queue_length(socket));
    return linger->send_queue_length != 0 && shutdown(evo_http_socket_get_fd(socket), SHUT_WR) == 0;
}

static bool is_linger_finished(struct evo_http_linger *linger, int fd, int64_t write_timeout_ms)
{
    int length = evo_get_send_queue_length(fd);
    if (length != linger->send_queue_length)
        record_progress(linger, length);
    int64_t timeout_ms = length < 0 ? FIXED_LINGER_MS : write_timeout_ms;
    if (!timeout_ms)
        timeout_ms = EVO_HTTP_DEFAULT_WRITE_TIMEOUT_MS;
    return length == 0 ||
           (int64_t)((evo_get_time_ns() - linger->progress_ns) / EVO_MS) >= timeout_ms;
}

bool evo_http_linger_is_finished(struct evo_http_linger *linger, struct bufferevent *socket)
{
    return is_linger_finished(linger, evo_http_socket_get_fd(socket),
                              evo_http_socket_get_write_timeout_ms(socket));
}

void evo_http_retain_if_unacknowledged(struct evo_http_retained_socket *retained,
                                       struct bufferevent *socket)
{
    int send_queue_length = evo_http_socket_get_send_queue_length(socket);
    if (send_queue_length == 0) {
        evo_http_release_socket(retained);
        return;
    }
    if (!retained->is_retained || retained->fd < 0) {
        retained->original_fd = evo_http_socket_get_fd(socket);
        int fd = fcntl(retained->original_fd, F_DUPFD_CLOEXEC, 0);
        retained->fd = fd < 0 ? -errno : fd;
        retained->is_retained = true;
    }
    retained->write_timeout_ms = evo_http_socket_get_write_timeout_ms(socket);
    record_progress(&retained->linger, send_queue_length);
}

void evo_http_release_socket(struct evo_http_retained_socket *retained)
{
    if (retained->is_retained && retained->fd >= 0)
        close(retained->fd);
    retained->is_retained = false;
}

void evo_http_retained_socket_reuse_original_fd(struct evo_http_retained_socket *retained)
{
    if (!retained->is_retained || retained->fd < 0)
        return;
    /* dup2() would close a descriptor that another thread has just opened. */
    int fd = fcntl(retained->fd, F_DUPFD_CLOEXEC, retained->original_fd);
    if (fd == retained->original_fd) {
        close(retained->fd);
        retained->fd = fd;
    } else if (fd >= 0) {
        close(fd);
    }
}

bool evo_http_retained_socket_is_busy(const struct evo_http_retained_socket *retained)
{
    return retained->is_retained &&
           (retained->fd < 0 || evo_get_send_queue_length(retained->fd) > 0);
}

/* Returns false if the client has closed or reset the connection. `fd` is non-blocking. */
static bool discard_socket_input(int fd)
{
    char buffer[DISCARD_SIZE];
    for (int count = 0; count < MAX_DISCARDS_PER_POLL; count++) {
        ssize_t byte_count = read(fd, buffer, sizeof buffer);
        if (byte_count <= 0)
            return byte_count < 0 && (errno == EAGAIN || errno == EINTR);
    }
    return true;
}

bool evo_http_retained_socket_poll(struct evo_http_retained_socket *retained)
{
    return retained->fd < 0 || !discard_socket_input(retained->fd) ||
           is_linger_finished(&retained->linger, retained->fd, retained->write_timeout_ms);
}
