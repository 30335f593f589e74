/* The rows of dns.h and http.h. The resolver is a mock, and every socket is on loopback. */
#include "matrix/row.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <evoffload/http.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The mocks identify a call by its host name or port, so no lookup is shared between loops. */
static const char *const host_names[MAX_LOOPS] = {"0.test", "1.test"};

int __real_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **list);

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **list)
{
    (void)hints;
    EXPECT(!evo_on_loop_thread());
    find_call(host[0] - '0')->effect_count++;
    struct addrinfo numeric_hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                     .ai_socktype = SOCK_STREAM};
    return __real_getaddrinfo("127.0.0.1", service, &numeric_hints, list);
}

static int get_port(const void *address)
{
    return ntohs(((const struct sockaddr_in *)address)->sin_port);
}

int __wrap_getnameinfo(const struct sockaddr *address, socklen_t length, char *host,
                       socklen_t host_size, char *service, socklen_t service_size, int flags)
{
    (void)length, (void)flags;
    EXPECT(!evo_on_loop_thread());
    find_call(get_port(address))->effect_count++;
    snprintf(host, host_size, "%s", host_names[get_port(address)]);
    snprintf(service, service_size, "service");
    return 0;
}

static struct sockaddr_in create_loopback_address(int port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static bool has_port_80(const void *value, struct call *call)
{
    (void)call;
    const evo_addresses *addresses = value;
    return addresses->count == 1 && get_port(addresses->list->ai_addr) == 80;
}

static bool has_host_name(const void *names, struct call *call)
{
    return strcmp(((const evo_names *)names)->host, host_names[call->loop_index]) == 0;
}

ROW(evo_dns_getaddrinfo, (bridge, pool, host_names[call->loop_index], "80", NULL),
    .is_expected_value = has_port_80, .traits = DETACHES_TASK);
ROW(evo_dns_getnameinfo,
    (bridge, pool,
     (struct sockaddr *)(struct sockaddr_in[]){create_loopback_address(call->loop_index)},
     sizeof(struct sockaddr_in), 0),
    .is_expected_value = has_host_name, .traits = DETACHES_TASK);

struct endpoint {
    int listener_fd, client_fd;
    struct sockaddr_in address;
    char service[8];
    evo_http_server *server;
    evo_http_exchange *exchange;
    evo_promise *reply_promise; /* The exchange's serving chain waits for it. */
};

static struct endpoint *get_endpoint(const struct call *call)
{
    return call->state;
}

static void release_endpoint(struct call *call)
{
    struct endpoint *endpoint = call->state;
    if (call->connection)
        bufferevent_free(call->connection);
    if (endpoint->listener_fd >= 0)
        close(endpoint->listener_fd);
    if (endpoint->client_fd >= 0)
        close(endpoint->client_fd);
    free(endpoint);
}

static struct endpoint *create_endpoint(struct call *call)
{
    struct endpoint *endpoint = call->state = malloc(sizeof *endpoint);
    REQUIRE(endpoint != NULL);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    *endpoint = (struct endpoint){
        .listener_fd = fd, .client_fd = -1, .address = create_loopback_address(0)};
    struct sockaddr *address = (struct sockaddr *)&endpoint->address;
    socklen_t length = sizeof endpoint->address;
    REQUIRE(fd >= 0 && bind(fd, address, length) == 0 && listen(fd, 0) == 0 &&
            getsockname(fd, address, &length) == 0);
    snprintf(endpoint->service, sizeof endpoint->service, "%d", get_port(address));
    call->release = release_endpoint;
    return endpoint;
}

/* Returns once the connection is in the listener's backlog. */
static void connect_client(struct endpoint *endpoint)
{
    int fd = endpoint->client_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    REQUIRE(fd >= 0 &&
            connect(fd, (struct sockaddr *)&endpoint->address, sizeof endpoint->address) == 0);
    REQUIRE(poll(&(struct pollfd){.fd = endpoint->listener_fd, .events = POLLIN}, 1, -1) == 1);
}

static void create_listener(struct call *call)
{
    struct endpoint *endpoint = create_endpoint(call);
    call->connection = bufferevent_socket_new(call->base, -1, BEV_OPT_CLOSE_ON_FREE);
    REQUIRE(call->connection != NULL);
    bufferevent_disable(call->connection, EV_WRITE);
    /* One connection fills a backlog of 0, and the kernel then ignores further attempts. */
    if (call->must_block_later_steps)
        connect_client(endpoint);
}

static int count_connections(struct call *call)
{
    return bufferevent_getfd(call->connection) >= 0 ? call->effect_count : 0;
}

ROW(evo_dns_connect,
    (bridge, pool, call->connection, host_names[call->loop_index], get_endpoint(call)->service,
     NULL),
    .prepare = create_listener, .count_effects = count_connections,
    .traits = DETACHES_TASK | WAITS_AGAIN | HAS_LATE_EFFECT);

static void ignore_status(int status, void *arg)
{
    (void)status, (void)arg;
}

static void on_request(struct evhttp_request *request, void *arg)
{
    struct call *call = arg;
    struct endpoint *endpoint = call->state;
    evo_http_config config = {.timeout_ms = EVO_FOREVER, .done = ignore_status};
    REQUIRE((endpoint->exchange = evo_http_begin(call->bridge, request, &config)) != NULL);
    evo_future *future = evo_promise_new(call->bridge, &endpoint->reply_promise, NULL, NULL);
    REQUIRE(evo_http_finally(endpoint->exchange, future, NULL) == 0);
}

static void stop_server(struct call *call)
{
    struct endpoint *endpoint = call->state;
    evo_promise_free(endpoint->reply_promise);
    evo_http_server_free(endpoint->server);
    if (endpoint->client_fd >= 0)
        close(endpoint->client_fd);
    endpoint->client_fd = endpoint->listener_fd = -1; /* The server has closed its listener. */
}

static void start_server(struct call *call)
{
    struct endpoint *endpoint = create_endpoint(call);
    struct evhttp *http = evhttp_new(call->base);
    REQUIRE(http && evhttp_accept_socket(http, endpoint->listener_fd) == 0);
    evhttp_set_gencb(http, on_request, call);
    REQUIRE((endpoint->server = evo_http_server_new(call->bridge, http, NULL, NULL)) != NULL);
    call->stop = stop_server;
}

static void begin_exchange(struct call *call)
{
    static const char request[] = "GET / HTTP/1.1\r\nHost: test\r\n\r\n";
    start_server(call);
    struct endpoint *endpoint = call->state;
    connect_client(endpoint);
    REQUIRE(write(endpoint->client_fd, request, strlen(request)) == (ssize_t)strlen(request));
    while (!endpoint->exchange)
        run_loop_iteration(call);
}

/* Returns the exchange, with output that the loop has not written yet. */
static evo_http_exchange *send_chunk(struct call *call)
{
    evo_http_exchange *exchange = get_endpoint(call)->exchange;
    struct evbuffer *chunk = evbuffer_new();
    REQUIRE(chunk && evbuffer_add(chunk, "chunk", 5) == 0);
    REQUIRE(evo_http_start(exchange, 100) == 0 && evo_http_send(exchange, chunk) == 0);
    evbuffer_free(chunk);
    return exchange;
}

ROW(evo_http_in_scope, (submit_work(call), get_endpoint(call)->exchange),
    .prepare = begin_exchange);
ROW(evo_http_drained, (send_chunk(call)), .prepare = begin_exchange, .extend = append_work);
ROW(evo_http_drain, (get_endpoint(call)->server, EVO_FOREVER), .prepare = start_server,
    .extend = append_work);
