/* Results and errors match those of libc. */
#include "dns/resolver.h"

#include <evoffload/stats.h>

static bool is_same_string(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}

static void check_same_addresses(const evo_addresses *actual, const struct addrinfo *expected)
{
    size_t entry_count = 0;
    for (; expected && entry_count < actual->count; expected = expected->ai_next, entry_count++) {
        const struct addrinfo *entry = &actual->list[entry_count];
        CHECK(entry->ai_family == expected->ai_family && entry->ai_flags == expected->ai_flags);
        CHECK(entry->ai_socktype == expected->ai_socktype &&
              entry->ai_protocol == expected->ai_protocol);
        CHECK(entry->ai_addrlen == expected->ai_addrlen &&
              memcmp(entry->ai_addr, expected->ai_addr, expected->ai_addrlen) == 0);
        CHECK((uintptr_t)entry->ai_addr % _Alignof(struct sockaddr_storage) == 0);
        CHECK(is_same_string(entry->ai_canonname, expected->ai_canonname));
        CHECK(entry->ai_next == (expected->ai_next ? entry + 1 : NULL));
    }
    CHECK(!expected && entry_count == actual->count);
}

/* Runs two concurrent lookups, so that both the original result and a copy are compared. Returns
 * libc's EAI_ code. */
static int compare_with_libc(const char *host, const char *service, const struct addrinfo *hints)
{
    struct addrinfo *expected = NULL;
    int gai_code = getaddrinfo(host, service, hints, &expected);
    struct outcome actual[2];
    for (int i = 0; i < 2; i++)
        capture_outcome(&actual[i],
                        evo_dns_getaddrinfo(fixture.bridge, fixture.pool, host, service, hints));
    for (int i = 0; i < 2; i++) {
        if (CHECK_EQ(await_completion(&actual[i]), gai_code == 0 ? 0 : EVO_EAI(gai_code)) &&
            gai_code == 0)
            check_same_addresses(actual[i].value, expected);
        free(actual[i].value);
    }
    if (gai_code == 0)
        freeaddrinfo(expected);
    return gai_code;
}

#define HINTS(...) (&(struct addrinfo){__VA_ARGS__})

DNS_TEST(addresses_and_errors_equal_those_of_getaddrinfo)
{
    CHECK_EQ(compare_with_libc("localhost", "80", HINTS(.ai_family = AF_INET)), 0);
    CHECK_EQ(
        compare_with_libc("localhost", NULL, HINTS(.ai_family = AF_INET, .ai_flags = AI_CANONNAME)),
        0);
    CHECK_EQ(compare_with_libc("::1", "443", HINTS(.ai_protocol = IPPROTO_UDP)), 0);
    CHECK_EQ(compare_with_libc(NULL, "8080", HINTS(.ai_socktype = SOCK_STREAM)), 0);
    compare_with_libc("127.0.0.1", "http", NULL);
    compare_with_libc("127.0.0.1", "65535", HINTS(.ai_flags = AI_CANONNAME));
    compare_with_libc("127.0.0.1", "0", HINTS(.ai_family = AF_INET6, .ai_flags = AI_V4MAPPED));
    compare_with_libc("::1", "80", HINTS(.ai_family = AF_INET));
    CHECK_EQ(compare_with_libc("né", NULL, HINTS(.ai_flags = AI_NUMERICHOST)), EAI_NONAME);
    CHECK_EQ(compare_with_libc("127.0.0.1", "no such service", HINTS(0)), EAI_SERVICE);
    CHECK_EQ(compare_with_libc("127.0.0.1", "80", HINTS(.ai_family = AF_UNIX)), EAI_FAMILY);
    CHECK_EQ(compare_with_libc("127.0.0.1", "80", HINTS(.ai_flags = -1)), EAI_BADFLAGS);
}

static int compare_names_with_libc(const void *address, socklen_t length, int flags)
{
    char host[NI_MAXHOST], service[NI_MAXSERV];
    int gai_code = getnameinfo(address, length, host, sizeof host, service, sizeof service, flags);
    struct outcome actual[2];
    for (int i = 0; i < 2; i++)
        capture_outcome(&actual[i],
                        evo_dns_getnameinfo(fixture.bridge, fixture.pool, address, length, flags));
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(evo_gai_error(await_completion(&actual[i])), gai_code);
        evo_names *names = actual[i].value;
        CHECK(gai_code != 0
                  ? !names
                  : is_same_string(names->host, host) && is_same_string(names->service, service));
        free(names);
    }
    return gai_code;
}

DNS_TEST(names_and_errors_equal_those_of_getnameinfo)
{
    struct sockaddr_in ipv4_address = create_loopback_address(80);
    struct sockaddr_in6 ipv6_address = {.sin6_family = AF_INET6,
                                        .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    CHECK_EQ(compare_names_with_libc(&ipv4_address, sizeof ipv4_address, 0), 0);
    CHECK_EQ(compare_names_with_libc(&ipv6_address, sizeof ipv6_address,
                                     NI_NUMERICHOST | NI_NUMERICSERV),
             0);
    CHECK_EQ(
        compare_names_with_libc(&ipv4_address, sizeof ipv4_address, NI_NUMERICHOST | NI_NAMEREQD),
        EAI_NONAME);
    CHECK_EQ(compare_names_with_libc(&ipv6_address, sizeof ipv4_address, NI_NUMERICHOST),
             EAI_FAMILY);
}

static int get_lookup_status(void)
{
    return await_status(evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test", NULL, NULL));
}

DNS_TEST(resolver_codes_stay_distinct_from_errno)
{
    /* In glibc, EAI_NONAME and EAI_AGAIN equal -ENOENT and -ESRCH. */
    static const int gai_codes[] = {EAI_NONAME, EAI_AGAIN, EAI_SYSTEM};
    for (int i = 0; i < COUNT_OF(gai_codes); i++) {
        mock_resolver.gai_code = gai_codes[i];
        int status = get_lookup_status();
        CHECK(status == EVO_EAI(gai_codes[i]) && evo_gai_error(status) == gai_codes[i]);
        CHECK(strstr(evo_strerror(status), gai_strerror(gai_codes[i])) != NULL);
    }
    mock_resolver.error = EMFILE;
    CHECK(get_lookup_status() == -EMFILE && evo_gai_error(-EMFILE) == 0);
    /* The worker's errno is still EMFILE from the previous lookup. */
    mock_resolver.error = 0;
    CHECK_EQ(get_lookup_status(), EVO_EAI(EAI_SYSTEM));
}

DNS_TEST(names_hints_and_addresses_are_copied_during_the_call)
{
    char host[] = "127.0.0.1", service[] = "81";
    struct addrinfo hints = {.ai_socktype = SOCK_DGRAM, .ai_flags = AI_NUMERICHOST};
    struct sockaddr_in address = create_loopback_address(82);
    struct outcome forward, reverse;
    capture_outcome(&forward, evo_dns_getaddrinfo(fixture.bridge, NULL, host, service, &hints));
    capture_outcome(&reverse, evo_dns_getnameinfo(fixture.bridge, NULL, (struct sockaddr *)&address,
                                                  sizeof address, NI_NUMERICHOST | NI_NUMERICSERV));
    host[0] = service[0] = '\0';
    hints.ai_socktype = SOCK_STREAM;
    address = create_loopback_address(83);
    REQUIRE(await_completion(&forward) == 0 && await_completion(&reverse) == 0);
    const struct addrinfo *entry = ((evo_addresses *)forward.value)->list;
    CHECK(entry->ai_socktype == SOCK_DGRAM && get_port(entry->ai_addr) == 81);
    CHECK(is_same_string(((evo_names *)reverse.value)->service, "82"));
    free(forward.value);
    free(reverse.value);
}

DNS_TEST(a_null_pool_selects_the_default_dns_pool)
{
    CHECK_EQ(await_status(evo_dns_getaddrinfo(fixture.bridge, NULL, "a.test", NULL, NULL)), 0);
    evo_pool *pool = evo_default_pool(EVO_DEFAULT_DNS);
    CHECK_EQ(get_pool_stats(pool).submitted, 1);
    CHECK_EQ(evo_pool_free(pool), 0);
}

static void *resolve_on_wrong_thread(void *unused)
{
    evo_future *future = evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "a.test", NULL, NULL);
    CHECK_EQ(evo_finally(future, NULL, NULL), EVO_ETHREAD);
    return unused;
}

DNS_TEST(invalid_arguments_and_the_wrong_thread_start_no_lookup)
{
    struct sockaddr address = {0};
    CHECK(is_invalid_argument(evo_dns_getaddrinfo(NULL, fixture.pool, "a.test", NULL, NULL),
                              "bridge"));
    CHECK(is_invalid_argument(evo_dns_getaddrinfo(fixture.bridge, fixture.pool, NULL, NULL, NULL),
                              "both NULL"));
    CHECK(is_invalid_argument(evo_dns_getnameinfo(fixture.bridge, fixture.pool, NULL, 16, 0),
                              "address is NULL"));
    CHECK(is_invalid_argument(evo_dns_getnameinfo(fixture.bridge, fixture.pool, &address, 0, 0),
                              "length is 0,"));
    CHECK(is_invalid_argument(evo_dns_getnameinfo(fixture.bridge, fixture.pool, &address, 4096, 0),
                              "length is 4096,"));
    run_on_new_thread(resolve_on_wrong_thread, NULL);
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, 0);
}
