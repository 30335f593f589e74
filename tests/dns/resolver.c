#include "dns/resolver.h"

#include <fnmatch.h>
#include <stdio.h>

struct mock_resolver mock_resolver;

void open_mock_resolver(void)
{
    mock_resolver = (struct mock_resolver){.ports = {1}};
    open_leak_checked_fixture();
}

void close_mock_resolver(void)
{
    gate_open(&fixture.gate);
    free_bridge();
    CHECK_EQ(evo_pool_free(evo_default_pool(EVO_DEFAULT_DISK)), 0);
    close_leak_checked_fixture();
    CHECK_EQ(read_counter(&mock_resolver.unfreed_result_count), 0);
}

struct sockaddr_in create_loopback_address(int port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

int get_port(const void *address)
{
    return ntohs(((const struct sockaddr_in *)address)->sin_port);
}

/* Returns the EAI_ code that the lookup must fail with, or 0. */
static int begin_lookup(bool is_mocked)
{
    increment_counter(&mock_resolver.lookup_count);
    if (is_mocked && mock_resolver.blocks_at_gate)
        gate_pass(&fixture.gate);
    if (mock_resolver.error != 0)
        errno = mock_resolver.error;
    return mock_resolver.gai_code;
}

int __real_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **list);

/* freeaddrinfo() in glibc frees each entry separately, so lists can be concatenated. */
static int create_mock_result(struct addrinfo **list)
{
    for (const int *port = mock_resolver.ports; *port != 0; port++, list = &(*list)->ai_next) {
        char service[16];
        snprintf(service, sizeof service, "%d", abs(*port) % IPV6_PORT_FLAG);
        struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
        const char *host = *port > IPV6_PORT_FLAG ? "::1" : "127.0.0.1";
        REQUIRE(__real_getaddrinfo(host, service, &hints, list) == 0);
        if (*port == UNSUPPORTED_FAMILY)
            (*list)->ai_family = UINT16_MAX;
    }
    return 0;
}

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **list)
{
    bool is_mocked = host && fnmatch("*.test", host, 0) == 0;
    int gai_code = begin_lookup(is_mocked);
    if (gai_code == 0)
        gai_code =
            is_mocked ? create_mock_result(list) : __real_getaddrinfo(host, service, hints, list);
    if (gai_code == 0)
        increment_counter(&mock_resolver.unfreed_result_count);
    return gai_code;
}

void __real_freeaddrinfo(struct addrinfo *list);
void __wrap_freeaddrinfo(struct addrinfo *list)
{
    atomic_fetch_sub_explicit(&mock_resolver.unfreed_result_count, 1, memory_order_relaxed);
    __real_freeaddrinfo(list);
}

int __real_getnameinfo(const struct sockaddr *address, socklen_t length, char *host,
                       socklen_t host_size, char *service, socklen_t service_size, int flags);
int __wrap_getnameinfo(const struct sockaddr *address, socklen_t length, char *host,
                       socklen_t host_size, char *service, socklen_t service_size, int flags)
{
    int gai_code = begin_lookup(false);
    return gai_code != 0
               ? gai_code
               : __real_getnameinfo(address, length, host, host_size, service, service_size, flags);
}

static atomic_int allocations_until_failure;

bool schedule_allocation_failure(int allocation_number)
{
    return atomic_exchange(&allocations_until_failure, allocation_number) <= 0;
}

static bool should_fail_allocation(void)
{
    if (atomic_fetch_sub_explicit(&allocations_until_failure, 1, memory_order_relaxed) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size)
{
    return should_fail_allocation() ? NULL : __real_malloc(size);
}

void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size)
{
    return should_fail_allocation() ? NULL : __real_calloc(count, size);
}
