#include "http/test_server.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdlib.h>

struct test_server server;
struct bufferevent *(*server_socket_factory)(struct event_base *base, void *arg);

bool is_test_variant(const char *name)
{
    const char *variant = getenv("EVO_TEST_HTTP");
    return variant && strcmp(variant, name) == 0;
}

static void on_done(int status, void *arg)
{
    CHECK(evo_on_loop_thread() && arg == &server);
    server.done_count++;
    server.done_status = status;
}

static void on_complete(struct evhttp_request *request, void *arg)
{
    (void)request, (void)arg;
    server.completion_count++;
}

static void on_close(struct evhttp_connection *connection, void *arg)
{
    (void)connection, (void)arg;
    server.close_count++;
}

static void on_request(struct evhttp_request *request, void *arg)
{
    (void)arg;
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    evhttp_connection_set_closecb(connection, on_close, NULL);
    evhttp_request_set_on_complete_cb(request, on_complete, NULL);
    server.request = request;
    server.socket = evhttp_connection_get_bufferevent(connection);
    server.request_count++;
    int done_count = server.done_count;
    if (server.handler)
        server.handler(request);
    CHECK_EQ(server.done_count, done_count);
}

void offload_request(struct evhttp_request *request)
{
    server.offload_status =
        evo_http_offload(server.bridge, server.pool, request, server.work, &server, &server.config);
}

struct test_client start_server(evo_http_work_fn work)
{
    server = (struct test_server){.base = event_base_new(),
                                  .handler = offload_request,
                                  .work = work,
                                  .config.done = on_done,
                                  .gate = GATE_CLOSED};
    server.bridge = evo_bridge_new(server.base);
    server.pool = evo_pool_new(&(evo_pool_config){.core_threads = 1, .queue_capacity = 1});
    server.http = evhttp_new(server.base);
    REQUIRE(server.bridge && server.pool && server.http);
    evhttp_set_gencb(server.http, on_request, NULL);
    server.http_server =
        evo_http_server_new(server.bridge, server.http, server_socket_factory, NULL);
    REQUIRE(server.http_server);
    struct evhttp_bound_socket *bound_socket =
        evhttp_bind_socket_with_handle(server.http, "127.0.0.1", 0);
    REQUIRE(bound_socket);
    int listener_fd = evhttp_bound_socket_get_fd(bound_socket);
    setsockopt(listener_fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(listener_fd, SOL_SOCKET, SO_SNDBUF, &(int){128 * 1024}, sizeof(int));
    struct sockaddr_in address = {0};
    getsockname(listener_fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    server.port = ntohs(address.sin_port);
    log_capture_start();
    client_wait_hook = run_loop_once;
    return client_connect(server.port);
}

void free_http_server(void)
{
    evo_http_server_free(server.http_server);
    server.http_server = NULL;
    server.http = NULL;
}

void stop_server(void)
{
    gate_open(&server.gate);
    free_http_server();
    CHECK_EQ(event_base_dispatch(server.base), 1);
    evo_bridge_free(server.bridge);
    CHECK_EQ(evo_pool_free(server.pool), 0);
    event_base_free(server.base);
    client_wait_hook = NULL;
}

static void on_timer(evutil_socket_t fd, short events, void *has_expired)
{
    (void)fd, (void)events;
    *(bool *)has_expired = true;
}

static void run_server_loop(int duration_ms, bool waits_for_timer)
{
    bool has_expired = false;
    struct event *timer = evtimer_new(server.base, on_timer, &has_expired);
    evtimer_add(timer, (&(struct timeval){.tv_usec = duration_ms * 1000L}));
    do
        REQUIRE(event_base_loop(server.base, EVLOOP_ONCE) == 0);
    while (waits_for_timer && !has_expired);
    event_free(timer);
}

void run_loop_once(void)
{
    run_server_loop(1, false);
}

/* libevent's timers use the coarse clock, so they can expire early by the precise one. */
void run_loop_for_ms(int duration_ms)
{
    int64_t start_ns = get_time_ns();
    run_server_loop(duration_ms, true);
    while (get_elapsed_ms(start_ns) < duration_ms)
        run_loop_once();
}

void advance_clock(int64_t duration_ms)
{
    int status = evo_bridge_advance_clock(server.bridge, duration_ms, 0);
    CHECK(status == 0 || status == EVO_ETIMEDOUT);
}

int wait_for_done_count(int count)
{
    RUN_LOOP_UNTIL(server.done_count >= count);
    CHECK_EQ(server.done_count, count);
    return server.done_status;
}

void shorten_write_timeout(void)
{
    bufferevent_set_timeouts(server.socket, NULL, &(struct timeval){.tv_usec = 1000});
    /* A filter starts its timer only when it writes. */
    if (bufferevent_get_underlying(server.socket))
        bufferevent_enable(server.socket, EV_WRITE);
}

size_t get_unsent_length(void)
{
    size_t length = 0;
    for (struct bufferevent *layer = server.socket; layer;
         layer = bufferevent_get_underlying(layer))
        length += evbuffer_get_length(bufferevent_get_output(layer));
    return length;
}

void trigger_early_write_callback(void)
{
    CHECK(get_unsent_length() > 0);
    bufferevent_trigger(server.socket, EV_WRITE, BEV_TRIG_IGNORE_WATERMARKS);
    REQUIRE(server.completion_count == 0);
}

void occupy_pool(bool fills_queue)
{
    CHECK_EQ(evo_offload(server.bridge, server.pool, run_gated_task, NULL, &server.gate), 0);
    gate_await_arrivals(&server.gate, 1);
    if (fills_queue)
        CHECK_EQ(evo_offload(server.bridge, server.pool, run_gated_task, NULL, &server.gate), 0);
}

int respond_with_path(evo_task *task, const evo_http_request *request, evo_http_response *response,
                      void *arg)
{
    (void)task;
    CHECK(!evo_on_loop_thread() && arg == &server);
    server.started_count++;
    return evo_http_printf(response, "%s", request->path);
}

int respond_with_path_after_gate(evo_task *task, const evo_http_request *request,
                                 evo_http_response *response, void *arg)
{
    (void)task, (void)arg;
    server.started_count++;
    gate_pass(&server.gate);
    return evo_http_printf(response, "%s", request->path);
}

int sleep_until_cancelled(evo_task *task, const evo_http_request *request,
                          evo_http_response *response, void *arg)
{
    (void)request, (void)response, (void)arg;
    server.started_count++;
    return evo_task_sleep(task, EVO_FOREVER);
}

static void on_drained(int status, void *arg)
{
    (void)arg;
    CHECK_EQ(server.drain_status, DRAIN_PENDING);
    server.drain_status = status;
}

evo_future *start_drain(int64_t timeout_ms)
{
    server.drain_status = DRAIN_PENDING;
    evo_future *future = evo_http_drain(server.http_server, timeout_ms);
    CHECK_EQ(evo_finally(future, on_drained, NULL), 0);
    return future;
}
