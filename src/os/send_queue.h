#ifndef EVO_OS_SEND_QUEUE_H
#define EVO_OS_SEND_QUEUE_H

#include <sys/ioctl.h>
#include <sys/socket.h>

/* Returns the number of bytes written to the socket `fd` that the peer has not acknowledged, or -1
 * if the system does not report it. */
static inline int evo_get_send_queue_length(int fd)
{
    int length = -1;
#if defined(__linux__)
    int result = ioctl(fd, TIOCOUTQ, &length); /* SIOCOUTQ, without the kernel's headers. */
#elif defined(SO_NWRITE)
    int result = getsockopt(fd, SOL_SOCKET, SO_NWRITE, &length, &(socklen_t){sizeof length});
#elif defined(FIONWRITE)
    int result = ioctl(fd, FIONWRITE, &length);
#else
    int result = -1;
    (void)fd;
#endif
    return result == 0 ? length : -1;
}

#endif
