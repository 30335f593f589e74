/* Queries with a numeric host. */
#include "dns/resolver.h"

#include <evoffload/stats.h>

static const struct addrinfo stream_hints = {.ai_socktype = SOCK_STREAM};

static evo_future *resolve_host(const char *host, const char *service, const struct addrinfo *hints)
{
    return evo_dns_getaddrinfo(fixture.bridge, fixture.pool, host, service, hints);
}

static evo_future *resolve_loopback_address(int flags)
{
    struct sockaddr_in address = create_loopback_address(80);
    return evo_dns_getnameinfo(fixture.bridge, fixture.pool, (struct sockaddr *)&address,
                               sizeof address, flags);
}

static uint64_t get_disk_task_count(void)
{
    return get_pool_stats(evo_default_pool(EVO_DEFAULT_DISK)).submitted;
}

DNS_TEST(numeric_queries_need_no_worker)
{
    fixture.pool = create_full_pool(EVO_REJECT_ABORT);
    CHECK_EQ(await_status(resolve_host("127.0.0.1", "80", &stream_hints)), 0);
    CHECK_EQ(await_status(resolve_host("::1", NULL, &stream_hints)), 0);
    CHECK_EQ(await_status(resolve_loopback_address(NI_NUMERICHOST | NI_NUMERICSERV)), 0);
    CHECK_EQ(get_disk_task_count(), 0);
}

DNS_TEST(queries_that_read_files_or_interfaces_use_the_disk_pool)
{
    fixture.pool = create_full_pool(EVO_REJECT_ABORT);
    evo_future *futures[] = {
        resolve_host("127.0.0.1", "http", &stream_hints),
        resolve_host("127.0.0.1", "80", NULL),
        resolve_host("127.0.0.1", "80", &(struct addrinfo){.ai_flags = AI_ADDRCONFIG}),
        resolve_host("127.1", "80", &(struct addrinfo){.ai_flags = AI_NUMERICHOST}),
        resolve_host("::1%1", "80", &stream_hints),
        resolve_host(NULL, "80", &stream_hints),
        resolve_loopback_address(NI_NUMERICHOST),
    };
    for (int i = 0; i < COUNT_OF(futures); i++) {
        int status = await_status(futures[i]);
        CHECK(status == 0 || evo_gai_error(status) != 0);
    }
    CHECK_EQ(get_disk_task_count(), COUNT_OF(futures));
}

DNS_TEST(localhost_and_names_with_a_numeric_prefix_use_the_given_pool)
{
    fixture.pool = create_full_pool(EVO_REJECT_ABORT);
    CHECK_EQ(await_status(resolve_host("localhost", "80", &stream_hints)), EVO_EFULL);
    CHECK_EQ(await_status(resolve_host("127.0.0.1.test", "80", &stream_hints)), EVO_EFULL);
    CHECK_EQ(await_status(resolve_host("127.0.0.1%.test", "80", &stream_hints)), EVO_EFULL);
    CHECK_EQ(await_status(resolve_loopback_address(NI_NUMERICSERV)), EVO_EFULL);
}

DNS_TEST(a_numeric_query_supports_cancellation_and_timeouts)
{
    static const char *const hosts[] = {"127.0.0.1", "a.test"};
    fixture.pool = create_busy_pool(4, EVO_REJECT_ABORT);
    for (int i = 0; i < COUNT_OF(hosts); i++) {
        struct outcome cancelled;
        CHECK_EQ(
            evo_cancel(capture_status(&cancelled, resolve_host(hosts[i], "80", &stream_hints))),
            EVO_WAS_QUEUED);
        CHECK_EQ(await_completion(&cancelled), EVO_ECANCELED);
    }
    gate_open(&fixture.gate);
    for (int i = 0; i < COUNT_OF(hosts); i++) {
        evo_future *future =
            evo_queue_deadline(resolve_host(hosts[i], "80", &stream_hints), ONE_HOUR_MS);
        CHECK_EQ(await_status(evo_timeout(future, ONE_HOUR_MS)), 0);
    }
}

DNS_TEST(a_port_above_65535_fails_instead_of_being_truncated)
{
    CHECK_EQ(await_status(resolve_host("127.0.0.1", "65536", &stream_hints)), EVO_EAI(EAI_SERVICE));
    CHECK_EQ(await_status(resolve_host("a.test", "4294967376", NULL)), EVO_EAI(EAI_SERVICE));
}
