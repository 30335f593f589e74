/* Creates a close-on-exec pipe. */
#ifndef EVO_OS_PIPE_H
#define EVO_OS_PIPE_H

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* `flags` is O_NONBLOCK or 0. Returns a status. */
static inline int evo_pipe_open(int fds[2], int flags)
{
#ifdef __APPLE__
    if (pipe(fds) != 0)
        return -errno;
    for (int i = 0; i < 2; i++) {
        fcntl(fds[i], F_SETFD, FD_CLOEXEC);
        fcntl(fds[i], F_SETFL, flags);
    }
    return 0;
#else
    return pipe2(fds, O_CLOEXEC | flags) == 0 ? 0 : -errno;
#endif
}

#endif
