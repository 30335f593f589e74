/* evo_dns_connect(), with servers on loopback. Every test checks that no socket is leaked. */
#include "dns/resolver.h"
#include "support/proc.h"

#include <event2/bufferevent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

enum server_mode { SERVER_ACCEPTS, SERVER_REFUSES, SERVER_DROPS_SYN };

static struct bufferevent *connection;
static int sockets[8];
static int socket_count;

/* A sanitizer cannot detect a use after free inside libevent, so this wrapper checks for it. */
evutil_socket_t __real_bufferevent_getfd(struct bufferevent *argument);
evutil_socket_t __wrap_bufferevent_getfd(struct bufferevent *argument)
{
    REQUIRE(argument == connection);
    return __real_bufferevent_getfd(argument);
}

/* While this is true, connect() sends nothing and fails with ECONNREFUSED. Each attempt is recorded
 * in the format of `mock_resolver.ports`. */
static bool should_refuse_connects;
static int attempted_ports[COUNT_OF(mock_resolver.ports)];
static int attempt_count;

int __real_connect(int fd, const struct sockaddr *address, socklen_t length);
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    if (!should_refuse_connects)
        return __real_connect(fd, address, length);
    REQUIRE(attempt_count < COUNT_OF(attempted_ports));
    attempted_ports[attempt_count++] =
        get_port(address) + (address->sa_family == AF_INET6 ? IPV6_PORT_FLAG : 0);
    errno = ECONNREFUSED;
    return -1;
}

static void free_connection(void)
{
    if (connection)
        bufferevent_free(connection);
    connection = NULL;
    run_loop_once();
}

static void recreate_connection(void)
{
    free_connection();
    connection = bufferevent_socket_new(fixture.base, -1, BEV_OPT_CLOSE_ON_FREE);
    REQUIRE(connection != NULL);
}

#define CONNECT_TEST(name)                                                                         \
    static void name##_with_connection(void);                                                      \
    DNS_TEST(name)                                                                                 \
    {                                                                                              \
        recreate_connection();                                                                     \
        name##_with_connection();                                                                  \
        free_connection();                                                                         \
        while (socket_count > 0)                                                                   \
            close(sockets[--socket_count]);                                                        \
    }                                                                                              \
    static void name##_with_connection(void)

static int register_socket(int fd)
{
    REQUIRE(fd >= 0 && socket_count < COUNT_OF(sockets));
    return sockets[socket_count++] = fd;
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

/* Returns the server's port, and appends its socket to `sockets`. */
static int start_server(enum server_mode mode)
{
    struct sockaddr_in address = create_loopback_address(0);
    socklen_t length = sizeof address;
    int server = register_socket(socket(AF_INET, SOCK_STREAM, 0));
    REQUIRE(bind(server, (struct sockaddr *)&address, length) == 0);
    REQUIRE(getsockname(server, (struct sockaddr *)&address, &length) == 0);
    if (mode != SERVER_REFUSES)
        REQUIRE(listen(server, mode == SERVER_ACCEPTS ? 64 : 0) == 0);
    /* A listener whose backlog is full drops each SYN. */
    if (mode == SERVER_DROPS_SYN) {
        int backlog_client = register_socket(socket(AF_INET, SOCK_STREAM, 0));
        REQUIRE(connect(backlog_client, (struct sockaddr *)&address, length) == 0);
        AWAIT(is_readable(server));
    }
    return get_port(&address);
}

static void set_result_ports(int first_port, int second_port, int third_port)
{
    memcpy(mock_resolver.ports, (int[]){first_port, second_port, third_port, 0}, 4 * sizeof(int));
}

static evo_future *start_connect(int64_t attempt_ms)
{
    return evo_dns_connect(fixture.bridge, fixture.pool, connection, "a.test", "1",
                           &(evo_connect_config){.attempt_ms = attempt_ms});
}

static int get_connected_port(void)
{
    struct sockaddr_in peer = {0};
    socklen_t length = sizeof peer;
    return getpeername(bufferevent_getfd(connection), (struct sockaddr *)&peer, &length) == 0
               ? get_port(&peer)
               : -1;
}

static void count_event(struct bufferevent *source, short event_flags, void *counter)
{
    (void)source, (void)event_flags;
    increment_counter(counter);
}

CONNECT_TEST(a_connection_sends_buffered_output_and_receives_input)
{
    char service[16];
    snprintf(service, sizeof service, "%d", start_server(SERVER_ACCEPTS));
    bufferevent_enable(connection, EV_READ);
    bufferevent_write(connection, "ping", 4);
    evo_connect_config config = {.family = AF_INET};
    evo_future *future =
        evo_dns_connect(fixture.bridge, fixture.pool, connection, "localhost", service, &config);
    service[0] = '\0';
    struct outcome connected = await_outcome(future);
    REQUIRE(CHECK_EQ(connected.status, 0) && !connected.value);
    CHECK_EQ(fcntl(bufferevent_getfd(connection), F_GETFD), FD_CLOEXEC);
    CHECK(fcntl(bufferevent_getfd(connection), F_GETFL) & O_NONBLOCK);

    int peer = register_socket(accept(sockets[0], NULL, NULL));
    char text[5] = "";
    RUN_LOOP_UNTIL(is_readable(peer));
    CHECK(read(peer, text, 4) == 4 && strcmp(text, "ping") == 0);
    REQUIRE(write(peer, "pong", 4) == 4);
    RUN_LOOP_UNTIL(bufferevent_read(connection, text, 4) == 4);
    CHECK(strcmp(text, "pong") == 0);
}

CONNECT_TEST(addresses_are_tried_in_order_and_failures_raise_no_event)
{
    atomic_int event_count = 0;
    bufferevent_setcb(connection, NULL, NULL, count_event, &event_count);
    int first_port = start_server(SERVER_ACCEPTS);
    int second_port = start_server(SERVER_ACCEPTS);
    set_result_ports(UNSUPPORTED_FAMILY, start_server(SERVER_REFUSES), first_port);
    mock_resolver.ports[3] = second_port;
    CHECK_EQ(await_status(start_connect(EVO_FOREVER)), 0);
    CHECK_EQ(get_connected_port(), first_port);
    run_loop_once();
    CHECK(!is_readable(sockets[1]) && read_counter(&event_count) == 0);
}

CONNECT_TEST(address_families_alternate_and_each_keeps_its_order)
{
    uint64_t seed = harness_get_seed();
    int ipv6_fd = socket(AF_INET6, SOCK_STREAM, 0);
    bool has_ipv6 = ipv6_fd >= 0 && close(ipv6_fd) == 0;
    should_refuse_connects = true;
    for (int iteration = 0; iteration < 200; iteration++) {
        int address_count = 1 + get_random_below(&seed, COUNT_OF(attempted_ports) - 1);
        int ports_by_family[2][COUNT_OF(attempted_ports)] = {0};
        int lengths[2] = {0};
        for (int i = 0; i < address_count; i++) {
            mock_resolver.ports[i] =
                1 + i + (has_ipv6 && get_random_below(&seed, 2) ? IPV6_PORT_FLAG : 0);
            bool is_other_family =
                mock_resolver.ports[i] / IPV6_PORT_FLAG != mock_resolver.ports[0] / IPV6_PORT_FLAG;
            ports_by_family[is_other_family][lengths[is_other_family]++] = mock_resolver.ports[i];
        }
        mock_resolver.ports[address_count] = attempt_count = 0;
        CHECK_EQ(await_status(start_connect(0)), -ECONNREFUSED);
        CHECK_EQ(attempt_count, address_count);
        for (int i = 0, attempt_index = 0; i < 2 * address_count; i++)
            if (ports_by_family[i % 2][i / 2])
                CHECK_EQ(attempted_ports[attempt_index++], ports_by_family[i % 2][i / 2]);
    }
    should_refuse_connects = false;
}

CONNECT_TEST(attempts_overlap_no_sooner_than_rfc_8305_allows)
{
    int port = start_server(SERVER_ACCEPTS);
    set_result_ports(start_server(SERVER_DROPS_SYN), port, 0);
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME);
    free_connection();
    fixture_close();
    fixture_open_with_base(event_base_new_with_config(config));
    event_config_free(config);
    recreate_connection();
    int64_t start_ns = get_time_ns();
    CHECK_EQ(await_status(start_connect(1)), 0);
    CHECK(get_elapsed_ms(start_ns) >= 10);
}

CONNECT_TEST(a_numeric_host_connects_while_the_pool_is_full)
{
    char service[16];
    snprintf(service, sizeof service, "%d", start_server(SERVER_ACCEPTS));
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    evo_future *future =
        evo_dns_connect(fixture.bridge, pool, connection, "127.0.0.1", service, NULL);
    CHECK_EQ(await_status(evo_queue_deadline(future, 0)), 0);
}

CONNECT_TEST(a_queue_deadline_applies_to_the_lookup)
{
    fixture.pool = create_busy_pool(1, EVO_REJECT_ABORT);
    CHECK_EQ(await_status(evo_queue_deadline(start_connect(0), 1)), EVO_ETIMEDOUT);
}

CONNECT_TEST(an_unresponsive_address_delays_the_next_by_attempt_ms)
{
    int port = start_server(SERVER_ACCEPTS);
    set_result_ports(start_server(SERVER_DROPS_SYN), port, 0);
    CHECK_EQ(await_status(evo_timeout(start_connect(EVO_FOREVER), 20)), EVO_ETIMEDOUT);
    CHECK(!is_readable(sockets[0]));
    CHECK_EQ(await_status(start_connect(1)), 0);
    CHECK_EQ(get_connected_port(), port);
}

CONNECT_TEST(a_pending_attempt_continues_after_later_attempts_fail)
{
    set_result_ports(start_server(SERVER_DROPS_SYN), UNSUPPORTED_FAMILY, 0);
    mock_resolver.ports[2] = start_server(SERVER_REFUSES);
    CHECK_EQ(await_status(evo_timeout(start_connect(1), 30)), EVO_ETIMEDOUT);
}

CONNECT_TEST(a_failure_prefers_the_remote_error_and_leaves_the_connection_usable)
{
    set_result_ports(start_server(SERVER_REFUSES), UNSUPPORTED_FAMILY, 0);
    CHECK_EQ(await_status(start_connect(0)), -ECONNREFUSED);
    set_result_ports(UNSUPPORTED_FAMILY, 0, 0);
    CHECK_EQ(await_status(start_connect(0)), -EAFNOSUPPORT);
    mock_resolver.gai_code = EAI_NONAME;
    CHECK_EQ(await_status(start_connect(0)), EVO_EAI(EAI_NONAME));
    CHECK_EQ(bufferevent_getfd(connection), -1);
    mock_resolver.gai_code = 0;
    set_result_ports(start_server(SERVER_ACCEPTS), 0, 0);
    CHECK_EQ(await_status(start_connect(0)), 0);
}

CONNECT_TEST(the_connection_may_be_freed_immediately_after_any_cancellation)
{
    set_result_ports(start_server(SERVER_DROPS_SYN), 0, 0);
    mock_resolver.ports[1] = start_server(SERVER_ACCEPTS);
    for (int iteration_count = 0, status = EVO_ECANCELED; status == EVO_ECANCELED;
         iteration_count++) {
        uint64_t descriptor_mask = proc_get_descriptor_mask();
        struct outcome connected;
        evo_future *future = capture_outcome(&connected, start_connect(1));
        for (int i = 0; i < iteration_count && !connected.is_complete; i++)
            event_base_loop(fixture.base, EVLOOP_ONCE);
        if (!connected.is_complete)
            evo_cancel(future);
        recreate_connection();
        run_loop();
        status = connected.status;
        CHECK(connected.is_complete && (status == 0 || status == EVO_ECANCELED));
        CHECK_EQ(proc_get_descriptor_mask(), descriptor_mask);
    }
}

CONNECT_TEST(freeing_the_bridge_closes_the_attempts)
{
    set_result_ports(start_server(SERVER_DROPS_SYN), 0, 0);
    uint64_t descriptor_mask = proc_get_descriptor_mask();
    struct outcome connected;
    capture_outcome(&connected, start_connect(0));
    RUN_LOOP_UNTIL(proc_get_descriptor_mask() != descriptor_mask);
    free_bridge();
    CHECK(connected.is_complete && connected.status == EVO_ECANCELED);
}

CONNECT_TEST(a_second_connect_on_one_bufferevent_fails)
{
    set_result_ports(start_server(SERVER_ACCEPTS), 0, 0);
    struct outcome first, second;
    capture_outcome(&first, start_connect(0));
    capture_outcome(&second, start_connect(0));
    run_loop();
    CHECK(first.status * second.status == 0 && first.status + second.status == -EISCONN);
    CHECK(is_invalid_argument(start_connect(0), "already has a socket"));
}

CONNECT_TEST(any_allocation_of_a_connect_may_fail)
{
    fixture.pool = POOL(.core_threads = 1, .prestart = true);
    set_result_ports(start_server(SERVER_REFUSES), 0, 0);
    mock_resolver.ports[1] = start_server(SERVER_ACCEPTS);
    int allocation_number = 0;
    for (bool has_failed = true; has_failed; recreate_connection()) {
        schedule_allocation_failure(++allocation_number);
        int status = await_status(start_connect(0));
        has_failed = schedule_allocation_failure(0);
        CHECK(status == 0 || (has_failed && status == -ENOMEM));
        CHECK_EQ(get_connected_port(), status == 0 ? mock_resolver.ports[1] : -1);
    }
    CHECK(allocation_number > 3);
}

CONNECT_TEST(a_connect_logs_its_invalid_arguments)
{
    evo_bridge *bridge = fixture.bridge;
    evo_connect_config config = {.reserved[0] = 1};
    CHECK(is_invalid_argument(start_connect(-1), "attempt_ms is -1,"));
    CHECK(is_invalid_argument(start_connect(EVO_MAX_DURATION_MS + 1),
                              "attempt_ms is 3155760000001,"));
    CHECK(is_invalid_argument(evo_dns_connect(bridge, fixture.pool, NULL, "a.test", "1", 0),
                              "connection is NULL"));
    CHECK(is_invalid_argument(evo_dns_connect(bridge, fixture.pool, connection, "a.test", 0, 0),
                              "service is"));
    CHECK(is_invalid_argument(
        evo_dns_connect(bridge, fixture.pool, connection, "a.test", "1", &config), "reserved"));
    struct event_base *other_base = event_base_new();
    struct bufferevent *other_connection = bufferevent_socket_new(other_base, -1, 0);
    CHECK(is_invalid_argument(
        evo_dns_connect(bridge, fixture.pool, other_connection, "a.test", "1", 0),
        "connection uses event_base 0x"));
    bufferevent_free(other_connection);
    event_base_free(other_base);
}
