/* Disconnects, half-closes and pipelining while a request's work is pending. */
#include "http/pattern.h"
#include "http/test_server.h"

#include <poll.h>
#include <sys/socket.h>

static struct test_client start_pending_request(evo_http_work_fn work)
{
    struct test_client client = start_server(work);
    server.config.timeout_ms = EVO_FOREVER;
    client_send_get(&client, "/pending", "");
    RUN_LOOP_UNTIL(server.started_count == 1);
    return client;
}

static void check_cancelled_and_closed(void)
{
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
    CHECK_EQ(server.close_count, 1);
    CHECK_EQ(server.completion_count, 0);
    stop_server();
}

TEST(fin_before_any_reply_cancels_running_work)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    client_close(&client);
    check_cancelled_and_closed();
}

TEST(rst_before_any_reply_cancels_running_work)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    client_reset(&client);
    check_cancelled_and_closed();
}

TEST(disconnect_frees_queue_slot)
{
    struct test_client client = start_server(respond_with_path);
    occupy_pool(false);
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    client_close(&client);
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
    CHECK_EQ(evo_offload(server.bridge, server.pool, run_gated_task, NULL, &server.gate), 0);
    stop_server();
    CHECK_EQ(server.started_count, 0);
}

TEST(work_that_outlives_its_connection_keeps_its_snapshot)
{
    struct test_client client = start_pending_request(respond_with_path_after_gate);
    client_reset(&client);
    RUN_LOOP_UNTIL(server.close_count == 1);
    CHECK_EQ(server.done_count, 0);
    gate_open(&server.gate);
    CHECK_EQ(wait_for_done_count(1), -EPIPE);
    CHECK_EQ(server.completion_count, 0);
    stop_server();
}

TEST(reply_after_undetected_rst_frees_request_once)
{
    struct test_client client = start_server(NULL);
    server.handler = NULL;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    client_reset(&client);
    AWAIT(poll(&(struct pollfd){.fd = bufferevent_getfd(server.socket)}, 1, 0) == 1);
    evo_http_exchange *exchange = evo_http_begin(server.bridge, server.request, &server.config);
    CHECK_EQ(evo_http_reply(exchange), 0);
    CHECK_EQ(evo_http_finally(exchange, evo_ready(server.bridge, 0, NULL, NULL), &server), 0);
    RUN_LOOP_UNTIL(server.close_count == 1);
    CHECK_EQ(wait_for_done_count(1), -EPIPE);
    CHECK_EQ(server.completion_count, 0);
    stop_server();
}

TEST(evhttp_free_cancels_work_in_flight)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    free_http_server();
    CHECK(client_is_at_eof(&client));
    client_close(&client);
    check_cancelled_and_closed();
}

static void own_and_offload(struct evhttp_request *request)
{
    evhttp_request_own(request);
    offload_request(request);
}

TEST(evhttp_free_during_work_is_safe_for_owned_request)
{
    struct test_client client = start_server(respond_with_path_after_gate);
    server.handler = own_and_offload;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.started_count == 1);
    free_http_server();
    CHECK(client_is_at_eof(&client));
    CHECK_EQ(server.done_count, 0);
    client_close(&client);
    stop_server();
    CHECK_EQ(server.done_count, 1);
}

static void free_bridge(void)
{
    evo_bridge_free(server.bridge);
    server.bridge = NULL;
    CHECK_EQ(server.done_count, 1);
}

TEST(freeing_bridge_sends_503_for_pending_requests)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    free_bridge();
    CHECK_EQ(client_read_reply(&client), 503);
    client_close(&client);
    stop_server();
}

TEST(bridge_may_be_freed_immediately_after_evhttp)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    free_http_server();
    free_bridge();
    client_close(&client);
    stop_server();
}

enum { LONG_REPLY_SIZE = 1000000 };

static int write_long_reply_after_gate(evo_task *task, const evo_http_request *request,
                                       evo_http_response *response, void *arg)
{
    (void)request, (void)arg;
    server.started_count++;
    gate_pass(&server.gate);
    CHECK(!evo_task_cancelled(task));
    char block[1000];
    for (size_t offset = 0; offset < LONG_REPLY_SIZE; offset += sizeof block) {
        for (size_t i = 0; i < sizeof block; i++)
            block[i] = get_pattern_byte(offset + i);
        evo_http_write(response, block, sizeof block);
    }
    return 0;
}

static void check_long_reply(struct test_client *client)
{
    CHECK_EQ(client_read_reply(client), 200);
    CHECK(client->body_length == LONG_REPLY_SIZE && is_pattern(client->body, 0, LONG_REPLY_SIZE));
    CHECK(client_is_at_eof(client));
    CHECK_EQ(server.completion_count, 1);
    client_close(client);
    stop_server();
}

TEST(a_client_that_half_closes_while_work_is_pending_gets_its_whole_reply)
{
    struct test_client client = start_pending_request(write_long_reply_after_gate);
    client_half_close(&client);
    CHECK(client_read_input(&client));
    CHECK_TEXT(client.input, "H");
    gate_open(&server.gate);
    check_long_reply(&client);
}

TEST(a_client_that_half_closes_during_the_reply_gets_all_of_it)
{
    struct test_client client = start_pending_request(write_long_reply_after_gate);
    gate_open(&server.gate);
    CHECK(client_read_input(&client));
    client_half_close(&client);
    check_long_reply(&client);
}

TEST(reply_is_complete_before_connection_closes)
{
    struct test_client client = start_server(write_long_reply_after_gate);
    gate_open(&server.gate);
    client_send_get(&client, "/", "Connection: close\r\n");
    check_long_reply(&client);
}

TEST(early_write_callback_does_not_truncate_reply)
{
    struct test_client client = start_pending_request(write_long_reply_after_gate);
    gate_open(&server.gate);
    CHECK(client_read_input(&client));
    trigger_early_write_callback();
    client_half_close(&client);
    check_long_reply(&client);
}

TEST(a_half_closed_client_gets_a_well_formed_error)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    client_half_close(&client);
    CHECK(client_read_input(&client));
    evo_pool_shutdown_now(server.pool);
    CHECK_EQ(client_read_reply(&client), 503);
    client_close(&client);
    stop_server();
}

TEST(a_half_closed_client_does_not_spin_the_loop)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    client_half_close(&client);
    CHECK(client_read_input(&client));
    for (int i = 0; i < 100; i++)
        event_base_loop(server.base, EVLOOP_NONBLOCK); /* This returns only if no event is ready. */
    CHECK_EQ(server.done_count, 0);
    client_reset(&client);
    check_cancelled_and_closed();
}

TEST(disconnect_after_reading_probe_is_detected)
{
    struct test_client client = start_server(NULL);
    server.handler = NULL;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    server.config.timeout_ms = 1;
    evo_http_exchange *exchange = evo_http_begin(server.bridge, server.request, &server.config);
    CHECK_EQ(evo_http_start(exchange, EVO_HTTP_UNKNOWN_LENGTH), 0);
    evo_promise *unresolved_promise;
    evo_http_finally(exchange, evo_promise_new(server.bridge, &unresolved_promise, NULL, NULL),
                     &server);
    CHECK_EQ(client_read_head(&client), 200);
    client_half_close(&client);
    CHECK(client_read_input(&client));
    client_close(&client);
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
    evo_promise_free(unresolved_promise);
    check_cancelled_and_closed();
}

TEST(keep_alive_serves_many_requests_and_preserves_application_callbacks)
{
    struct test_client client = start_server(respond_with_path);
    for (int i = 0; i < 20; i++)
        CHECK_EQ(client_fetch_target(&client, "/again", ""), 200);
    client_send_text(&client, "GET /old HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_EQ(server.close_count, 0);
    client_close(&client);
    RUN_LOOP_UNTIL(server.close_count == 1);
    CHECK_EQ(server.completion_count, 21);
    CHECK_EQ(wait_for_done_count(21), 0);
    stop_server();
}

static void check_numbered_replies(struct test_client *client, int count)
{
    for (int i = 0; i < count; i++) {
        REQUIRE(client_read_reply(client) == 200);
        CHECK_EQ(strtol(client->body + 1, NULL, 10), i);
    }
}

TEST(pipelined_requests_are_served_in_order_after_half_close)
{
    struct test_client client = start_pending_request(respond_with_path_after_gate);
    for (int i = 0; i < 50; i++)
        client_send_text(&client, "GET /%d HTTP/1.1\r\n\r\n", i);
    client_half_close(&client);
    CHECK(client_read_input(&client));
    gate_open(&server.gate);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "/pending");
    check_numbered_replies(&client, 50);
    CHECK(client_is_at_eof(&client));
    client_close(&client);
    stop_server();
}

static size_t get_read_ahead_length(void)
{
    return evbuffer_get_length(bufferevent_get_input(server.socket));
}

TEST(disconnect_after_pipelined_request_is_detected)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    client_send_get(&client, "/next", "");
    RUN_LOOP_UNTIL(get_read_ahead_length() > 0);
    client_close(&client);
    check_cancelled_and_closed();
    CHECK_EQ(server.request_count, 1);
}

TEST(read_ahead_is_bounded_and_loses_nothing)
{
    struct test_client client = start_pending_request(respond_with_path_after_gate);
    for (int i = 0; i < 30; i++)
        client_send_text(&client, "GET /%d HTTP/1.1\r\nX: %04000d\r\n\r\n", i, 0);
    CHECK(client_read_input(&client)); /* A probe byte shows that reading has stopped. */
    size_t paused_length = get_read_ahead_length();
    CHECK(paused_length >= 64 * 1024);
    client_send_get(&client, "/30", "");
    run_loop_for_ms(5);
    CHECK_EQ(get_read_ahead_length(), paused_length);
    gate_open(&server.gate);
    CHECK_EQ(client_read_reply(&client), 200);
    check_numbered_replies(&client, 31);
    client_close(&client);
    stop_server();
}

TEST(a_read_watermark_does_not_spin_the_loop)
{
    struct test_client client = start_pending_request(sleep_until_cancelled);
    bufferevent_setwatermark(server.socket, EV_READ, 0, 100);
    client_send_text(&client, "GET /%0200d", 0);
    CHECK(client_read_input(&client));
    client_reset(&client);
    check_cancelled_and_closed();
}

TEST(read_timeout_does_not_apply_while_reply_is_pending)
{
    struct test_client client = start_pending_request(respond_with_path_after_gate);
    bufferevent_set_timeouts(server.socket, &(struct timeval){.tv_usec = 1000}, NULL);
    run_loop_for_ms(20);
    gate_open(&server.gate);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK(client_is_at_eof(&client));
    client_close(&client);
    stop_server();
}

TEST(reply_follows_100_continue)
{
    struct test_client client = start_server(respond_with_path);
    client_send_text(&client,
                     "PUT /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n");
    CHECK_EQ(client_read_head(&client), 100);
    client_send_text(&client, "x");
    CHECK_EQ(client_read_reply(&client), 200);
    client_close(&client);
    stop_server();
}

TEST(random_disconnects_run_done_exactly_once)
{
    struct test_client client = start_server(respond_with_path);
    uint64_t seed = harness_get_seed();
    for (int iteration = 0; iteration < 100; iteration++) {
        uint64_t random_bits = harness_get_random(&seed);
        server.work = random_bits & 1 ? respond_with_path : sleep_until_cancelled;
        server.config.timeout_ms = random_bits & 2 ? 1 : EVO_FOREVER;
        client_send_get(&client, "/", random_bits & 4 ? "" : "Connection: close\r\n");
        RUN_LOOP_UNTIL(server.request_count == iteration + 1);
        if (random_bits & 8)
            client_shutdown_output(&client);
        for (uint64_t loop_count = (random_bits >> 8) % 3; loop_count > 0; loop_count--)
            run_loop_once();
        (random_bits & 16 ? client_close : client_reset)(&client);
        client = client_connect(server.port);
    }
    RUN_LOOP_UNTIL(server.close_count == 100);
    wait_for_done_count(100);
    client_close(&client);
    stop_server();
}
