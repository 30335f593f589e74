#include "http/client.h"
#include "http/test_server.h"
#include "os/send_queue.h"

#include <sys/socket.h>

enum { LONG_REPLY_SIZE = 4 << 20 };

static void check_drain_result(struct test_client *client, int status)
{
    RUN_LOOP_UNTIL(server.drain_status != DRAIN_PENDING);
    CHECK_EQ(server.drain_status, status);
    CHECK(client_is_at_eof(client));
    client_close(client);
    stop_server();
}

/* Returns once the drain has run for long enough to close an idle connection. */
static void drain_until_idle_connection_closes(void)
{
    struct test_client idle_client = client_connect(server.port);
    start_drain(EVO_FOREVER);
    CHECK(client_is_at_eof(&idle_client));
    client_close(&idle_client);
    CHECK_EQ(server.drain_status, DRAIN_PENDING);
}

/* evhttp adds a reply to the output before it enables writing, and a pass-through filter never
 * forwards such output, so the filter variant uses a plain socket here. */
static struct test_client start_with_plain_request(void)
{
    evo_http_socket_fn original_factory = server_socket_factory;
    if (is_test_variant("filter"))
        server_socket_factory = NULL;
    struct test_client client = start_server(NULL);
    server_socket_factory = original_factory;
    server.handler = NULL;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    return client;
}

static int write_long_reply(evo_task *task, const evo_http_request *request,
                            evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    return evo_http_printf(response, "%*s", LONG_REPLY_SIZE, "");
}

static struct test_client start_with_long_reply(void)
{
    struct test_client client = start_server(write_long_reply);
    setsockopt(client.fd, SOL_SOCKET, SO_RCVBUF, &(int){128 * 1024}, sizeof(int));
    client_send_get(&client, "/", "");
    CHECK_EQ(client_read_head(&client), 200);
    return client;
}

TEST(a_drain_closes_the_listener_and_idle_connections)
{
    struct test_client client = start_server(respond_with_path);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 200);
    start_drain(EVO_FOREVER);
    CHECK(!evo_http_drain(server.http_server, 1) && errno == EALREADY);
    RUN_LOOP_UNTIL(server.drain_status != DRAIN_PENDING);
    struct test_client late_client;
    CHECK(!client_try_connect(&late_client, server.port));
    CHECK_EQ(server.close_count, 1);
    check_drain_result(&client, 0);
}

TEST(a_drain_waits_for_work_and_for_requests_that_were_pipelined)
{
    struct test_client client = start_server(respond_with_path_after_gate);
    client_send_text(&client,
                     "GET /1 HTTP/1.1\r\nHost: x\r\n\r\nGET /2 HTTP/1.1\r\nHost: x\r\n\r\n");
    RUN_LOOP_UNTIL(server.started_count == 1);
    drain_until_idle_connection_closes();
    gate_open(&server.gate);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Connection"), "");
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "/2");
    CHECK_TEXT(client_get_header(&client, "Connection"), "close");
    CHECK_EQ(wait_for_done_count(2), 0);
    check_drain_result(&client, 0);
}

TEST(a_drain_waits_for_a_plain_handler_and_does_not_modify_its_reply)
{
    struct test_client client = start_with_plain_request();
    drain_until_idle_connection_closes();
    evhttp_add_header(evhttp_request_get_output_headers(server.request), "Connection",
                      "keep-alive");
    evhttp_send_reply(server.request, 200, "OK", NULL);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Connection"), "keep-alive");
    check_drain_result(&client, 0);
}

static void send_plain_reply(struct evhttp_request *request)
{
    evhttp_send_reply(request, 200, "OK", NULL);
}

TEST(a_drain_finishes_although_a_plain_handlers_client_is_never_idle)
{
    struct test_client client = start_with_plain_request();
    server.handler = send_plain_reply;
    send_plain_reply(server.request);
    CHECK_EQ(client_read_reply(&client), 200);
    start_drain(EVO_FOREVER);
    int reply_count = 1;
    while (reply_count < 100 && client_fetch_target(&client, "/", "") == 200)
        reply_count++;
    CHECK(reply_count > 1 && reply_count < 100);
    CHECK_EQ(server.request_count, reply_count);
    check_drain_result(&client, 0);
}

static void echo_input(struct bufferevent *socket, void *arg)
{
    (void)arg;
    bufferevent_write_buffer(socket, bufferevent_get_input(socket));
}

TEST(a_drain_does_not_modify_an_upgraded_stream)
{
    static const char message[] = "HTTP/1.1 200 resembles a status line\r\n";
    struct test_client client = start_with_plain_request();
    drain_until_idle_connection_closes();
    evhttp_send_reply_start(server.request, 101, "Switching Protocols");
    bufferevent_setcb(server.socket, echo_input, NULL, NULL, NULL);
    bufferevent_enable(server.socket, EV_READ | EV_WRITE);
    CHECK_EQ(client_read_head(&client), 101);
    CHECK_TEXT(client_get_header(&client, "Connection"), "");
    for (int index = 0; index < 3; index++) {
        client_send_text(&client, "%s", message);
        RUN_LOOP_UNTIL(client.input_length >= strlen(message) || !client_read_input(&client));
        CHECK_TEXT(client.input, message);
        client_skip_input(&client, client.input_length);
    }
    CHECK_EQ(server.drain_status, DRAIN_PENDING);
    evhttp_connection_free(evhttp_request_get_connection(server.request));
    check_drain_result(&client, 0);
}

TEST(a_drain_sends_one_connection_header_to_an_http_1_0_client)
{
    struct test_client client = start_server(respond_with_path_after_gate);
    client_send_text(&client, "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    RUN_LOOP_UNTIL(server.started_count == 1);
    start_drain(EVO_FOREVER);
    gate_open(&server.gate);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Connection"), "close");
    check_drain_result(&client, 0);
}

TEST(drain_waits_for_idle_plain_stream)
{
    struct test_client client = start_with_plain_request();
    evhttp_send_reply_start(server.request, 200, "OK");
    CHECK_EQ(client_read_head(&client), 200);
    drain_until_idle_connection_closes();
    evhttp_send_reply_end(server.request);
    CHECK(client_read_body(&client));
    check_drain_result(&client, 0);
}

TEST(drain_waits_for_partially_received_request)
{
    static const char *const request_parts[][2] = {
        {"GE", "T / HTTP/1.1\r\n\r\n"},
        {"GET / HTTP/1.1\r\n", "\r\n"},
        {"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "0\r\n\r\n"}};
    for (size_t i = 0; i < sizeof request_parts / sizeof *request_parts; i++) {
        struct test_client client = start_server(respond_with_path);
        client_send_text(&client, "%s", request_parts[i][0]);
        drain_until_idle_connection_closes();
        client_send_text(&client, "%s", request_parts[i][1]);
        CHECK_EQ(client_read_reply(&client), 200);
        check_drain_result(&client, 0);
    }
}

TEST(drain_does_not_treat_100_continue_as_reply)
{
    struct test_client client = start_server(respond_with_path);
    client_send_text(&client,
                     "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n");
    CHECK_EQ(client_read_head(&client), 100);
    drain_until_idle_connection_closes();
    client_send_text(&client, "a");
    CHECK_EQ(client_read_reply(&client), 200);
    check_drain_result(&client, 0);
}

TEST(a_drain_and_done_both_wait_until_the_reply_is_written)
{
    struct test_client client = start_with_long_reply();
    drain_until_idle_connection_closes();
    CHECK(get_unsent_length() > 0 && server.done_count == 0);
    CHECK(client_read_body(&client) && client.body_length == LONG_REPLY_SIZE);
    CHECK_EQ(wait_for_done_count(1), 0);
    check_drain_result(&client, 0);
}

TEST(done_fails_if_the_reply_is_never_written)
{
    struct test_client client = start_with_long_reply();
    client_reset(&client);
    CHECK_EQ(wait_for_done_count(1), -EPIPE);
    stop_server();

    client = start_with_long_reply();
    evo_bridge_free(server.bridge);
    server.bridge = NULL;
    CHECK(server.done_count == 1 && server.done_status == -EPIPE);
    client_close(&client);
    stop_server();
}

TEST(the_deadline_of_a_drain_cancels_work)
{
    struct test_client client = start_server(sleep_until_cancelled);
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.started_count == 1);
    start_drain(1);
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
    check_drain_result(&client, EVO_ETIMEDOUT);
}

TEST(drain_succeeds_at_deadline_if_all_connections_are_idle)
{
    struct test_client client = start_server(respond_with_path);
    CHECK_EQ(client_fetch_target(&client, "/", ""), 200);
    RUN_LOOP_UNTIL(evo_get_send_queue_length(bufferevent_getfd(server.socket)) <= 0);
    start_drain(0);
    check_drain_result(&client, 0);
}

TEST(cancelled_drain_closes_connection_whose_reply_completes_in_same_iteration)
{
    struct test_client client = start_server(NULL);
    server.handler = NULL;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    struct evo_http_client *http_client = evo_http_client_new(server.request, NULL);
    CHECK_EQ(evo_http_client_start_reply(http_client, &(evo_http_response){.code = 204}, 0), 0);
    CHECK_EQ(client_read_reply(&client), 204);
    evo_cancel(start_drain(EVO_FOREVER));
    evo_http_client_end_reply(http_client);
    RUN_LOOP_UNTIL(server.close_count == 1);
    CHECK_EQ(server.completion_count, 1);
    check_drain_result(&client, EVO_ECANCELED);
}

TEST(cancelled_drain_aborts_connection_and_keeps_plain_request_valid)
{
    struct test_client client = start_with_plain_request();
    evo_cancel(start_drain(EVO_FOREVER));
    RUN_LOOP_UNTIL(server.close_count == 1);
    evhttp_send_reply(server.request, 200, "OK", NULL);
    check_drain_result(&client, EVO_ECANCELED);
}

TEST(freeing_the_server_ends_its_drain)
{
    struct test_client client = start_with_plain_request();
    start_drain(EVO_FOREVER);
    free_http_server();
    check_drain_result(&client, EVO_ECANCELED);
}
