/* Testing and waiting for the readiness of a pipe, socket or device.
 *
 * On macOS, poll() is built on kqueue, whose filter for a named FIFO reports only buffered bytes
 * and never end of file. It also rejects most character devices, for which poll() gives POLLNVAL.
 * select() handles both. See vn_kqfilter() and filt_vnode_common() in xnu's vfs_vnops.c. */
#ifndef EVO_OS_READINESS_H
#define EVO_OS_READINESS_H

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/time.h>

#ifdef __APPLE__
#define EVO_POLL_IS_INCOMPLETE 1
#else
#define EVO_POLL_IS_INCOMPLETE 0
#endif

/* Waits up to `timeout_ms` for `events`, which is POLLIN or POLLOUT. Returns 1 if `fd` is ready, 0
 * if it is not, or a negative errno. */
static inline int evo_os_poll_descriptor(int fd, short events, int timeout_ms)
{
#if EVO_POLL_IS_INCOMPLETE
    /* With _DARWIN_UNLIMITED_SELECT, select() accepts a set that is larger than FD_SETSIZE. */
    fd_set *sets = calloc((size_t)fd / FD_SETSIZE + 1, sizeof *sets);
    if (!sets)
        return -ENOMEM;
    FD_SET(fd % FD_SETSIZE, &sets[fd / FD_SETSIZE]);
    struct timeval timeout = {.tv_sec = timeout_ms / 1000, .tv_usec = timeout_ms % 1000 * 1000};
    int ready_count = select(fd + 1, events == POLLIN ? sets : NULL, events == POLLIN ? NULL : sets,
                             NULL, &timeout);
    int status = ready_count < 0 ? -errno : ready_count;
    free(sets);
    return status;
#else
    int ready_count = poll(&(struct pollfd){.fd = fd, .events = events}, 1, timeout_ms);
    return ready_count < 0 ? -errno : ready_count;
#endif
}

/* Whether libevent can watch a descriptor whose st_mode is `mode`. */
static inline bool evo_os_is_watchable(mode_t mode)
{
    return !EVO_POLL_IS_INCOMPLETE || !S_ISCHR(mode);
}

/* The interval at which a loop must retry a transfer because libevent may miss the descriptor's
 * readiness, or NULL if it misses none. */
static inline const struct timeval *evo_os_get_retry_interval(mode_t mode)
{
    static const struct timeval interval = {.tv_usec = 50000};
    return EVO_POLL_IS_INCOMPLETE && (S_ISCHR(mode) || S_ISFIFO(mode)) ? &interval : NULL;
}

#endif
