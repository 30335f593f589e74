/* A mock resolver, installed with the linker's --wrap. It resolves names that end in ".test"
 * itself, and passes other hosts to libc; tests limit those to numeric addresses and localhost. */
#ifndef TESTS_DNS_RESOLVER_H
#define TESTS_DNS_RESOLVER_H

#include "fs/outcome.h"

#include <evoffload/dns.h>
#include <netdb.h>
#include <netinet/in.h>

/* Special values for `ports`. UNSUPPORTED_FAMILY yields an address of a family that no machine
 * supports. Adding IPV6_PORT_FLAG to a port selects ::1. */
enum { UNSUPPORTED_FAMILY = -1, IPV6_PORT_FLAG = 1 << 16 };

extern struct mock_resolver {
    /* Zero-terminated. The result has 127.0.0.1 with each of these ports. Default: port 1. */
    int ports[16];
    /* If nonzero, lookups fail with this EAI_ code and set this errno. */
    int gai_code, error;
    /* Lookups of ".test" names block at the fixture's gate. */
    bool blocks_at_gate;

    atomic_int lookup_count;
    atomic_int unfreed_result_count;
} mock_resolver;

/* Makes allocation number `allocation_number` fail, counting from this call. Returns true if the
 * previously scheduled failure occurred. */
bool schedule_allocation_failure(int allocation_number);

void open_mock_resolver(void);
/* Checks that every result was passed to freeaddrinfo(). */
void close_mock_resolver(void);

#define DNS_TEST(name)                                                                             \
    static void name##_body(void);                                                                 \
    TEST(name)                                                                                     \
    {                                                                                              \
        open_mock_resolver();                                                                      \
        name##_body();                                                                             \
        close_mock_resolver();                                                                     \
    }                                                                                              \
    static void name##_body(void)

struct sockaddr_in create_loopback_address(int port);
int get_port(const void *address);

#endif
