#include "listen.h"

#include <errno.h>
#include <event2/util.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_UNSENT_BYTES = 32 * 1024, BACKLOG = 65535 /* The kernel lowers it to its own limit. */ };

/* Only Linux balances connections across sockets that share a port. On other systems the loops
 * share one socket. */
#if defined(__linux__) && !defined(EVO_NO_LINUX_EXTRAS)
static const bool has_socket_per_loop = true;
#else
static const bool has_socket_per_loop = false;
#endif

static bool set_socket_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

/* Accepted sockets inherit these options. None is essential, so errors are ignored. */
static void configure_socket(int fd, int family)
{
    set_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (family == AF_INET6)
        set_socket_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
#ifdef TCP_NOTSENT_LOWAT
    /* Limiting unsent data bounds the kernel memory of a slow client, and makes its progress
     * visible before the idle timeout expires. */
    set_socket_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES);
#endif
}

/* The first socket sets SO_REUSEPORT only after bind(), so that binding fails if another server
 * uses the port. */
static int open_listener(const struct addrinfo *address, bool is_first, bool shares_port)
{
    int fd = socket(address->ai_family, SOCK_STREAM, 0);
    if (fd < 0)
        return -1;
    configure_socket(fd, address->ai_family);
    bool is_listening = evutil_make_socket_nonblocking(fd) == 0 &&
                        set_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
                        (is_first || evutil_make_listen_socket_reuseable_port(fd) == 0) &&
                        bind(fd, address->ai_addr, address->ai_addrlen) == 0 &&
                        (!shares_port || evutil_make_listen_socket_reuseable_port(fd) == 0) &&
                        listen(fd, BACKLOG) == 0;
    return is_listening ? fd : -1;
}

void open_listeners(const struct options *options, int sockets[], char url[URL_SIZE])
{
    char host[INET6_ADDRSTRLEN + 32];
    char port[8];
    snprintf(port, sizeof port, "%d", options->port);
    struct addrinfo *address;
    int error = getaddrinfo(options->bind_address, port,
                            &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address);
    if (error)
        exit_with_error(EXIT_USAGE, "--bind '%s': %s", options->bind_address, gai_strerror(error));

    for (int i = 0; i < options->loop_count; i++) {
        if (i == 0 || has_socket_per_loop)
            sockets[i] =
                open_listener(address, i == 0, has_socket_per_loop && options->loop_count > 1);
        else
            sockets[i] = dup(sockets[0]);
        /* getsockname() replaces port 0 in `address` with the port that the kernel assigned. */
        if (sockets[i] < 0 || getsockname(sockets[i], address->ai_addr, &address->ai_addrlen) != 0)
            exit_with_error(EXIT_FAILURE, "cannot listen on %s port %s: %s", options->bind_address,
                            port, strerror(errno));
    }
    getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    bool needs_brackets = address->ai_family == AF_INET6;
    snprintf(url, URL_SIZE, "http://%s%s%s:%s/", needs_brackets ? "[" : "", host,
             needs_brackets ? "]" : "", port);
    freeaddrinfo(address);
}
