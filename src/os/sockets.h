/* Socket calls that differ between systems. */
#ifndef EVO_OS_SOCKETS_H
#define EVO_OS_SOCKETS_H

#include <fcntl.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* The getaddrinfo() flags for IPv4-mapped IPv6 addresses, which NetBSD and OpenBSD lack. */
#ifdef AI_V4MAPPED
#define EVO_AI_MAPPING (AI_V4MAPPED | AI_ALL)
#else
#define EVO_AI_MAPPING 0
#endif

/* Like socket(), but the descriptor is non-blocking and close-on-exec. */
static inline int evo_socket_open(int family, int type, int protocol)
{
#ifdef SOCK_CLOEXEC
    return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
#else
    int fd = socket(family, type, protocol);
    if (fd >= 0) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        fcntl(fd, F_SETFL, O_NONBLOCK);
    }
    return fd;
#endif
}

/* Returns true if `fd` preserves message boundaries, as datagram and seqpacket sockets do. */
static inline bool evo_socket_has_records(int fd)
{
    int type;
    socklen_t size = sizeof type;
    return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type != SOCK_STREAM;
}

/* Returns the number of bytes that a read of the socket or pipe `fd` returns without blocking, or 0
 * if the system does not report it. */
static inline size_t evo_get_readable_length(int fd)
{
#ifdef FIONREAD
    int length = 0;
    return ioctl(fd, FIONREAD, &length) == 0 && length > 0 ? (size_t)length : 0;
#else
    (void)fd;
    return 0;
#endif
}

/* Returns the maximum length that send(MSG_DONTWAIT) accepts without blocking, on a stream socket
 * that polls as writable. macOS ignores that flag when it waits for buffer space (sosendcheck() in
 * xnu), and a writable socket guarantees space only for its low-water mark. */
static inline size_t evo_socket_get_send_limit(int fd)
{
#ifdef __APPLE__
    int low_water_mark = 0;
    socklen_t size = sizeof low_water_mark;
    if (!(fcntl(fd, F_GETFL) & O_NONBLOCK) &&
        getsockopt(fd, SOL_SOCKET, SO_SNDLOWAT, &low_water_mark, &size) == 0)
        return low_water_mark > 0 ? (size_t)low_water_mark : 1;
#else
    (void)fd;
#endif
    return SIZE_MAX;
}

#endif
