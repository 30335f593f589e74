/* Closing a connection loses no reply, and a client that stops reading is disconnected. */
#include "http/client.h"
#include "http/test_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* Fits the server's send buffer, and exceeds the client's receive buffer. */
    BUFFERED_REPLY_SIZE = 300000,
    BLOCKING_REPLY_SIZE = 4 << 20,
    PENDING = 1
};

static int reply_size;
static bool closes_connection;

static int write_reply(evo_task *task, const evo_http_request *request, evo_http_response *response,
                       void *arg)
{
    (void)task, (void)request, (void)arg;
    if (closes_connection)
        evo_http_add_header(response, "Connection", "close");
    return evo_http_printf(response, "%*s", reply_size, "");
}

static void store_status(int status, void *result)
{
    *(int *)result = status;
}

/* Returns a client whose request is pending in `host.request`. */
static struct test_client start_request(int size, bool should_close)
{
    reply_size = size;
    closes_connection = should_close;
    struct test_client client = start_server(write_reply);
    server.handler = NULL;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    setsockopt(bufferevent_getfd(server.socket), SOL_SOCKET, SO_SNDBUF, &(int){256 * 1024},
               sizeof(int));
    return client;
}

static void send_buffered_reply(void)
{
    offload_request(server.request);
    CHECK_EQ(wait_for_done_count(1), 0);
    RUN_LOOP_UNTIL(server.completion_count == 1);
}

static void check_reply_survives_pipelined_request(struct test_client *client)
{
    REQUIRE(server.close_count == 0);
    client_send_get(client, "/late", "");
    CHECK_EQ(client_read_reply(client), 200);
    CHECK_EQ(client->body_length, BUFFERED_REPLY_SIZE);
    CHECK(client_is_at_eof(client));
    RUN_LOOP_UNTIL(server.close_count == 1);
    CHECK_EQ(server.request_count, 1);
    CHECK_EQ(server.completion_count, 1);
}

TEST(a_reply_that_closes_its_connection_survives_a_pipelined_request)
{
    struct test_client client = start_request(BUFFERED_REPLY_SIZE, true);
    send_buffered_reply();
    check_reply_survives_pipelined_request(&client);
    client_close(&client);
    stop_server();
}

/* Returns once the drain has begun to close every connection that is as idle as `idle_client`. */
static void wait_until_idle_connections_close(struct test_client *idle_client)
{
    CHECK(client_is_at_eof(idle_client));
    client_close(idle_client);
    run_loop_for_ms(2 * EVO_HTTP_LINGER_POLL_MS);
}

TEST(a_drain_waits_until_the_client_has_acknowledged_its_reply)
{
    for (int replies_before_drain = 0; replies_before_drain < 2; replies_before_drain++) {
        struct test_client client = start_request(BUFFERED_REPLY_SIZE, false);
        if (replies_before_drain)
            send_buffered_reply();
        struct test_client idle_client = client_connect(server.port);
        int status = PENDING;
        evo_finally(evo_http_drain(server.http_server, EVO_FOREVER), store_status, &status);
        if (!replies_before_drain)
            send_buffered_reply();
        wait_until_idle_connections_close(&idle_client);
        CHECK_EQ(status, PENDING);
        check_reply_survives_pipelined_request(&client);
        RUN_LOOP_UNTIL(status != PENDING);
        CHECK_EQ(status, 0);
        client_close(&client);
        stop_server();
    }
}

TEST(a_drain_fails_if_a_reply_is_unacknowledged_at_its_deadline)
{
    for (int should_close = 0; should_close < 2; should_close++) {
        struct test_client client = start_request(BUFFERED_REPLY_SIZE, should_close);
        send_buffered_reply();
        int status = PENDING;
        evo_finally(evo_http_drain(server.http_server, 0), store_status, &status);
        RUN_LOOP_UNTIL(status != PENDING);
        CHECK_EQ(status, EVO_ETIMEDOUT);
        RUN_LOOP_UNTIL(server.close_count == 1);
        client_close(&client);
        stop_server();
    }
}

TEST(a_lingering_close_ends_at_a_reset_the_write_timeout_or_evhttp_free)
{
    enum { BY_RESET, BY_TIMEOUT, BY_FREE };
    for (int cause = BY_RESET; cause <= BY_FREE; cause++) {
        struct test_client client = start_request(BUFFERED_REPLY_SIZE, true);
        send_buffered_reply();
        CHECK_EQ(server.close_count, 0);
        if (cause == BY_RESET)
            client_reset(&client);
        else if (cause == BY_TIMEOUT)
            shorten_write_timeout();
        else
            free_http_server();
        RUN_LOOP_UNTIL(server.close_count == 1);
        if (cause != BY_RESET)
            client_close(&client);
        stop_server();
        CHECK_EQ(server.completion_count, 1);
    }
}

TEST(a_reply_disables_nagles_algorithm)
{
    struct test_client client = start_request(20000, false);
    int fd = bufferevent_getfd(server.socket);
    int no_delay = 0;
    REQUIRE(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, sizeof no_delay) == 0);
    offload_request(server.request);
    CHECK_EQ(client_read_reply(&client), 200);
    REQUIRE(getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, &(socklen_t){sizeof(int)}) == 0);
    CHECK(no_delay);
    client_close(&client);
    stop_server();
}

/* Fires the periodic timer of the default write timeout instead of waiting for it. Returns the
 * simulated time, which is less than `duration_ms` if the connection closed. */
static int simulate_elapsed_time(int duration_ms)
{
    int elapsed_ms = 0;
    while (elapsed_ms < duration_ms && !server.close_count) {
        void *arg = NULL;
        bufferevent_getcb(server.socket, NULL, NULL, NULL, &arg);
        const struct evo_http_client *client = arg;
        REQUIRE(evtimer_pending(client->stall_timer, NULL));
        event_active(client->stall_timer, EV_TIMEOUT, 0);
        run_loop_once();
        elapsed_ms += EVO_HTTP_STALL_CHECK_MS;
    }
    return elapsed_ms;
}

static struct test_client start_blocking_reply(void)
{
    struct test_client client = start_request(BLOCKING_REPLY_SIZE, false);
    offload_request(server.request);
    CHECK_EQ(client_read_head(&client), 200);
    return client;
}

static void check_reply_completes(struct test_client *client, size_t skipped_count)
{
    CHECK(client_skip_input(client, BLOCKING_REPLY_SIZE - skipped_count));
    CHECK_EQ(wait_for_done_count(1), 0);
    client_close(client);
    stop_server();
}

TEST(a_client_that_stops_reading_is_disconnected_by_default)
{
    struct test_client client = start_blocking_reply();
    int elapsed_ms = simulate_elapsed_time(100 * EVO_HTTP_DEFAULT_WRITE_TIMEOUT_MS);
    CHECK(elapsed_ms >= 60000);
    CHECK_EQ(wait_for_done_count(1), -EPIPE);
    CHECK(!client_read_body(&client));
    client_close(&client);
    stop_server();
}

static evo_file *sparse_file;

static int send_sparse_file(evo_task *task, const evo_http_request *request,
                            evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    return evo_http_set_file(response, server.pool, sparse_file, 0, BLOCKING_REPLY_SIZE);
}

TEST(a_download_whose_client_stops_reading_is_cancelled_by_default)
{
    FILE *temp_file = tmpfile();
    REQUIRE(temp_file && ftruncate(fileno(temp_file), BLOCKING_REPLY_SIZE) == 0);
    sparse_file = evo_file_adopt(dup(fileno(temp_file)));
    (void)fclose(temp_file);
    for (int use_sendfile = 0; use_sendfile < 2; use_sendfile++) {
        struct test_client client = start_request(0, false);
        server.work = send_sparse_file;
        server.config.use_sendfile = use_sendfile;
        offload_request(server.request);
        CHECK_EQ(client_read_head(&client), 200);
        RUN_LOOP_UNTIL((simulate_elapsed_time(EVO_HTTP_STALL_CHECK_MS), server.close_count == 1));
        CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
        CHECK(!client_read_body(&client));
        client_close(&client);
        stop_server();
    }
    evo_file_unref(sparse_file);
}

TEST(the_default_write_timeout_restarts_when_the_client_reads)
{
    enum { READ_COUNT = 3, READ_SIZE = 1 << 20 };
    struct test_client client = start_blocking_reply();
    for (int index = 0; index < READ_COUNT; index++) {
        simulate_elapsed_time(EVO_HTTP_DEFAULT_WRITE_TIMEOUT_MS - EVO_HTTP_STALL_CHECK_MS);
        REQUIRE(client_skip_input(&client, READ_SIZE));
    }
    check_reply_completes(&client, (size_t)READ_COUNT * READ_SIZE);
}

TEST(the_applications_write_timeout_replaces_the_default)
{
    struct test_client client = start_blocking_reply();
    bufferevent_set_timeouts(server.socket, NULL, &(struct timeval){.tv_sec = 3600});
    simulate_elapsed_time(5 * EVO_HTTP_DEFAULT_WRITE_TIMEOUT_MS);
    check_reply_completes(&client, 0);
}

TEST(the_default_write_timeout_does_not_apply_to_a_stream_with_no_output)
{
    struct test_client client = start_request(0, false);
    evo_http_exchange *exchange = evo_http_begin(server.bridge, server.request, &server.config);
    evo_promise *end_promise;
    evo_http_finally(exchange, evo_promise_new(server.bridge, &end_promise, NULL, NULL), &server);
    CHECK_EQ(evo_http_start(exchange, EVO_HTTP_UNKNOWN_LENGTH), 0);
    CHECK_EQ(client_read_head(&client), 200);
    simulate_elapsed_time(2 * EVO_HTTP_DEFAULT_WRITE_TIMEOUT_MS);
    evo_promise_complete(end_promise, 0, NULL, NULL);
    CHECK(client_read_body(&client));
    client_close(&client);
    stop_server();
}

TEST(connect_reply_with_close_header_closes_connection)
{
    struct test_client client = start_server(NULL);
    evhttp_set_allowed_methods(server.http, EVHTTP_REQ_CONNECT);
    server.handler = NULL;
    client_send_text(&client, "CONNECT localhost:1 HTTP/1.1\r\nHost: localhost:1\r\n\r\n");
    RUN_LOOP_UNTIL(server.request_count == 1);
    evo_http_exchange *exchange = evo_http_begin(server.bridge, server.request, &server.config);
    CHECK_EQ(evo_http_start(exchange, EVO_HTTP_UNKNOWN_LENGTH), 0);
    evo_http_finally(exchange, evo_ready(server.bridge, 0, NULL, NULL), &server);
    CHECK_EQ(client_read_head(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Connection"), "close");
    RUN_LOOP_UNTIL(server.close_count == 1);
    CHECK(client_read_body(&client));
    CHECK_EQ(server.completion_count, 1);
    client_close(&client);
    stop_server();
}
