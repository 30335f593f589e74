/**
 * @file dns.h
 * Asynchronous name resolution with the system resolver.
 *
 * Lookups call libc, so results and errors match those of other programs on the
 * machine. Each call starts a chain, as evo_submit() does, and returns its future or
 * NULL. A NULL `pool` selects evo_default_pool(EVO_DEFAULT_DNS). Names and addresses
 * are copied during the call.
 *
 * A resolver error is the status EVO_EAI(code), and evo_gai_error() extracts the code;
 * EAI_SYSTEM becomes the negative errno. A value taken with evo_task_take_value() is
 * the caller's own copy, in a single allocation that free() releases.
 *
 * A numeric `host` never queues behind lookups of host names, and with a numeric
 * `service` it needs no worker. If libc must read a file or list network interfaces, as
 * for a service name or NULL `hints`, the default disk pool is used instead of `pool`.
 * Every host name, including "localhost", uses `pool` and can queue behind slow lookups.
 *
 * Identical concurrent lookups on one pool share one worker. Cancelling one caller
 * completes its future immediately and does not affect the others. When the last
 * caller cancels, a queued lookup is removed. A running lookup occupies its worker
 * until libc returns, but neither the loop nor evo_bridge_free() waits for it. Results
 * are not cached.
 *
 * evo_queue_deadline() may follow any of these calls, and limits how long that caller
 * waits for the lookup to start.
 */
#ifndef EVOFFLOAD_DNS_H
#define EVOFFLOAD_DNS_H

#include <evoffload/future.h>

#ifdef __cplusplus
extern "C" {
#endif

struct addrinfo;
struct bufferevent;
struct sockaddr;

/** The result of evo_dns_getaddrinfo(). */
typedef struct evo_addresses {
    /** An array in resolver order, also linked by `ai_next`, in the same allocation. */
    struct addrinfo *list;
    /** The number of entries in `list`; at least 1. */
    size_t count;
} evo_addresses;

/** The result of evo_dns_getnameinfo(). */
typedef struct evo_names {
    const char *host;    /**< The host name, in the same allocation. */
    const char *service; /**< The service name, in the same allocation. */
} evo_names;

/**
 * Resolve a host and service, as getaddrinfo() does. `hints`, and one of `host` and
 * `service`, may be NULL. The value is an evo_addresses. A port above 65535 fails with
 * EAI_SERVICE.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_dns_getaddrinfo(evo_bridge *bridge, evo_pool *pool,
                                                     const char *host, const char *service,
                                                     const struct addrinfo *hints);

/**
 * Resolve a socket address to names, as getnameinfo() does with the NI_ `flags`. The
 * value is an evo_names.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_dns_getnameinfo(evo_bridge *bridge, evo_pool *pool,
                                                     const struct sockaddr *address, size_t length,
                                                     int flags);

/** The options of evo_dns_connect(). */
typedef struct evo_connect_config {
    /** AF_INET or AF_INET6. Default: both. */
    int family;
    /** AI_ flags for the lookup. */
    int flags;
    /**
     * The delay before the next address is tried concurrently with a pending attempt.
     * Default 250; a value below 10 is raised to 10. Accepts EVO_FOREVER.
     */
    int64_t attempt_ms;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_connect_config;

/**
 * Resolve `host` and connect a bufferevent to it over TCP. Addresses are tried as
 * RFC 8305 describes, alternating between families, and the first socket to connect is
 * used. If no address responds, the kernel's connect timeout applies; evo_timeout()
 * sets a shorter one. `config` may be NULL.
 *
 * Create `connection` on the bridge's event base, with descriptor -1 and
 * BEV_OPT_CLOSE_ON_FREE. On success `connection` receives the connected socket and
 * sends any buffered output; the future's completion replaces BEV_EVENT_CONNECTED. On
 * failure `connection` is unchanged, and the status is the resolver's error or that of
 * the last routable address. `connection` must remain valid until the future has
 * completed or been cancelled.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_dns_connect(evo_bridge *bridge, evo_pool *pool,
                                                 struct bufferevent *connection, const char *host,
                                                 const char *service,
                                                 const evo_connect_config *config);

#ifdef __cplusplus
}
#endif
#endif
