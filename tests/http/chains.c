/* Serving a request with a chain, and streamed replies. */
#include "http/test_server.h"

#include <sys/resource.h>

static struct test_client client;
static evo_http_exchange *exchange;
static evo_promise *promise; /* Ends the chain that serves the request. */

static void receive_request(const char *request)
{
    client = start_server(NULL);
    server.handler = NULL;
    client_send_text(&client, "%s\r\n\r\n", request);
    RUN_LOOP_UNTIL(server.request_count == 1);
}

static void begin_exchange(void)
{
    exchange = evo_http_begin(server.bridge, server.request, &server.config);
    REQUIRE(exchange);
}

static void serve_with_promise(void)
{
    begin_exchange();
    CHECK_EQ(
        evo_http_finally(exchange, evo_promise_new(server.bridge, &promise, NULL, NULL), &server),
        0);
}

static void start_stream(const char *request, uint64_t length)
{
    receive_request(request);
    serve_with_promise();
    CHECK_EQ(evo_http_start(exchange, length), 0);
}

static void end_chain(int status)
{
    evo_promise_complete(promise, status, NULL, NULL);
}

static int send_bytes(const char *text, size_t length)
{
    struct evbuffer *data = evbuffer_new();
    evbuffer_add_reference(data, text, length, NULL, NULL);
    int status = evo_http_send(exchange, data);
    evbuffer_free(data);
    return status;
}

static int send_text(const char *text)
{
    return send_bytes(text, strlen(text));
}

static void finish_test(int status)
{
    CHECK_EQ(wait_for_done_count(1), status);
    client_close(&client);
    stop_server();
}

static void store_status(int status, void *result)
{
    *(int *)result = status;
}

static int append_path(evo_task *task, void *arg)
{
    (void)task;
    return evo_http_printf(evo_http_get_response(arg), "%s", evo_http_get_request(arg)->path);
}

TEST(stages_on_pools_and_the_loop_build_one_reply)
{
    receive_request("GET /a HTTP/1.1");
    begin_exchange();
    evo_future *future = evo_submit(server.bridge, server.pool, append_path, exchange);
    future = evo_then_loop(future, append_path, exchange);
    CHECK_EQ(evo_http_finally(exchange, future, &server), 0);
    CHECK_EQ(evo_http_finally(exchange, future, &server), -EALREADY);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "/a/a");
    finish_test(0);
}

TEST(a_positive_result_is_a_success_and_reaches_done)
{
    receive_request("GET / HTTP/1.1");
    serve_with_promise();
    end_chain(7);
    CHECK_EQ(client_read_reply(&client), 200);
    finish_test(7);

    start_stream("GET / HTTP/1.1", EVO_HTTP_UNKNOWN_LENGTH);
    end_chain(7);
    CHECK_EQ(client_read_reply(&client), 200);
    finish_test(7);
}

TEST(positive_result_does_not_mask_failed_reply)
{
    start_stream("GET / HTTP/1.1", 3);
    end_chain(7);
    CHECK_EQ(client_read_reply(&client), REPLY_TRUNCATED);
    finish_test(-ENODATA);
}

TEST(a_timeout_in_the_chain_gets_504_while_its_stage_is_stuck)
{
    receive_request("GET / HTTP/1.1");
    server.config.timeout_ms = EVO_FOREVER;
    begin_exchange();
    evo_future *stuck_stage = evo_submit(server.bridge, server.pool, run_gated_task, &server.gate);
    gate_await_arrivals(&server.gate, 1);
    evo_http_finally(exchange, evo_timeout(stuck_stage, 1), &server);
    CHECK_EQ(client_read_reply(&client), 504);
    CHECK_EQ(server.done_count, 0);
    gate_open(&server.gate);
    finish_test(EVO_ETIMEDOUT);
}

TEST(a_chain_that_failed_to_start_gets_500_and_done_later)
{
    receive_request("GET / HTTP/1.1");
    begin_exchange();
    CHECK_EQ(evo_http_finally(exchange, evo_submit(server.bridge, NULL, NULL, NULL), &server), 0);
    CHECK_EQ(server.done_count, 0);
    CHECK_EQ(client_read_reply(&client), 500);
    finish_test(-EINVAL);
}

TEST(chain_sealed_after_deadline_is_cancelled)
{
    receive_request("GET / HTTP/1.1");
    server.config.timeout_ms = 1;
    begin_exchange();
    CHECK_EQ(client_read_reply(&client), 504);
    CHECK_EQ(evo_http_reply(exchange), EVO_ECANCELED);
    evo_http_finally(exchange, evo_promise_new(server.bridge, &promise, NULL, NULL), &server);
    finish_test(EVO_ETIMEDOUT);
    evo_promise_free(promise);
}

TEST(a_null_exchange_fails_every_call_and_cancels_the_chain)
{
    client = start_server(NULL);
    CHECK(!evo_http_begin(server.bridge, NULL, NULL) && errno == EINVAL);
    CHECK(!evo_http_get_request(NULL) && !evo_http_get_response(NULL) && !evo_http_drained(NULL));
    CHECK_EQ(evo_http_reply(NULL), -EINVAL);
    CHECK_EQ(evo_http_start(NULL, 0), -EINVAL);
    CHECK_EQ(evo_http_send(NULL, NULL), -EINVAL);
    CHECK_EQ(evo_http_write(NULL, "", 0), -EINVAL);
    evo_future *future = evo_promise_new(server.bridge, &promise, NULL, NULL);
    CHECK_EQ(evo_http_finally(NULL, future, NULL), -EINVAL);
    CHECK_EQ(evo_promise_complete(promise, 0, NULL, NULL), EVO_ECANCELED);
    int status = 1;
    future = evo_promise_new(server.bridge, &promise, NULL, NULL);
    evo_finally(evo_http_in_scope(future, NULL), store_status, &status);
    RUN_LOOP_UNTIL(status == EVO_ECANCELED);
    evo_promise_free(promise);
    client_close(&client);
    stop_server();
}

TEST(done_waits_for_other_chains_in_the_scope)
{
    receive_request("GET / HTTP/1.1");
    serve_with_promise();
    int status = 1;
    evo_future *scoped_chain = evo_submit(server.bridge, server.pool, run_gated_task, &server.gate);
    scoped_chain = evo_then_loop(evo_http_in_scope(scoped_chain, exchange), append_path, exchange);
    evo_finally(scoped_chain, store_status, &status);
    gate_await_arrivals(&server.gate, 1);
    end_chain(0);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_EQ(server.done_count, 0);
    gate_open(&server.gate);
    finish_test(0);
    CHECK_EQ(status, EVO_ECANCELED);
}

TEST(freeing_bridge_ends_exchange)
{
    receive_request("GET / HTTP/1.1");
    serve_with_promise();
    evo_bridge_free(server.bridge);
    server.bridge = NULL;
    CHECK_EQ(server.done_count, 1);
    evo_promise_free(promise);
    CHECK_EQ(client_read_reply(&client), 503);
    finish_test(EVO_ECANCELED);
}

TEST(an_early_reply_lets_the_chain_outlive_the_client_and_the_deadline)
{
    receive_request("GET / HTTP/1.1");
    CHECK_EQ(evo_bridge_use_manual_clock(server.bridge), 0);
    serve_with_promise();
    evo_http_set_code(evo_http_get_response(exchange), 202);
    CHECK_EQ(evo_http_reply(exchange), 0);
    CHECK_EQ(evo_http_reply(exchange), -EALREADY);
    CHECK_EQ(client_read_reply(&client), 202);
    client_half_close(&client);
    CHECK(client_is_at_eof(&client));
    advance_clock(ONE_HOUR_MS);
    end_chain(-EIO);
    finish_test(-EIO);
}

TEST(a_stream_of_unknown_length_is_chunked)
{
    start_stream("GET / HTTP/1.1", EVO_HTTP_UNKNOWN_LENGTH);
    CHECK_EQ(evo_http_start(exchange, 1), -EALREADY);
    CHECK_EQ(send_text("ab") | send_text("") | send_text("c"), 0);
    end_chain(0);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Transfer-Encoding"), "chunked");
    CHECK_TEXT(client.body, "abc");
    finish_test(0);
}

TEST(http_1_0_gets_a_stream_that_ends_with_the_connection)
{
    start_stream("GET / HTTP/1.0\r\nConnection: keep-alive", EVO_HTTP_UNKNOWN_LENGTH);
    send_text("abc");
    end_chain(0);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "abc");
    finish_test(0);
}

TEST(stream_completes_at_content_length_and_rejects_more_data)
{
    start_stream("GET / HTTP/1.1", 3);
    CHECK_EQ(send_text("abcd"), -EMSGSIZE);
    CHECK_EQ(send_text("abc"), 0);
    CHECK_EQ(send_text("d"), -EMSGSIZE);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "abc");
    end_chain(0);
    finish_test(0);
}

TEST(stream_shorter_than_content_length_is_aborted)
{
    start_stream("GET / HTTP/1.1", 3);
    send_text("ab");
    end_chain(0);
    CHECK_EQ(client_read_reply(&client), REPLY_TRUNCATED);
    finish_test(-ENODATA);
}

TEST(failed_stream_is_aborted_without_last_chunk)
{
    start_stream("GET / HTTP/1.1", EVO_HTTP_UNKNOWN_LENGTH);
    send_text("ab");
    CHECK_EQ(client_read_head(&client), 200);
    end_chain(-EIO);
    CHECK(!client_read_body(&client));
    finish_test(-EIO);
}

static void start_http_1_0_stream(void)
{
    start_stream("GET / HTTP/1.0", EVO_HTTP_UNKNOWN_LENGTH);
    send_text("ab");
    CHECK_EQ(client_read_head(&client), 200);
}

TEST(failed_http_1_0_stream_is_reset_despite_descriptor_exhaustion)
{
    start_http_1_0_stream();
    struct rlimit original_limit;
    getrlimit(RLIMIT_NOFILE, &original_limit);
    int highest_fd = bufferevent_getfd(server.socket);
    REQUIRE(setrlimit(RLIMIT_NOFILE,
                      &(struct rlimit){(rlim_t)highest_fd + 1, original_limit.rlim_max}) == 0);
    end_chain(-EMFILE);
    CHECK(!client_read_body(&client));
    REQUIRE(setrlimit(RLIMIT_NOFILE, &original_limit) == 0);
    finish_test(-EMFILE);
}

TEST(an_http_1_0_stream_is_reset_by_evhttp_free)
{
    start_http_1_0_stream();
    free_http_server();
    CHECK(!client_read_body(&client));
    evo_promise_free(promise);
    finish_test(EVO_ECANCELED);
}

TEST(stream_for_head_request_completes_after_headers)
{
    start_stream("HEAD / HTTP/1.1\r\nConnection: close", 3);
    CHECK_EQ(send_text("abc"), EVO_ECANCELED);
    CHECK_EQ(client_read_head(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Content-Length"), "3");
    CHECK(client_is_at_eof(&client));
    finish_test(0);
    evo_promise_free(promise);
}

TEST(out_of_order_streaming_calls_are_rejected)
{
    receive_request("GET / HTTP/1.1");
    serve_with_promise();
    CHECK_EQ(send_text("a"), -EINVAL);
    CHECK(!evo_http_drained(exchange) && errno == EINVAL);
    evo_http_printf(evo_http_get_response(exchange), "whole");
    CHECK_EQ(evo_http_start(exchange, 1), -EINVAL);
    end_chain(0);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "whole");
    finish_test(0);
}

static const char oversized_body[2 * 1024 * 1024];

static void fill_socket_buffers(int *drained_status)
{
    *drained_status = 1;
    CHECK_EQ(send_bytes(oversized_body, sizeof oversized_body), 0);
    CHECK_EQ(evo_finally(evo_http_drained(exchange), store_status, drained_status), 0);
    CHECK_EQ(client_read_head(&client), 200);
}

TEST(drained_waits_for_the_reader)
{
    int drained_status;
    start_stream("GET / HTTP/1.1", sizeof oversized_body + 1);
    fill_socket_buffers(&drained_status);
    CHECK(!evo_http_drained(exchange) && errno == EBUSY);
    run_loop_for_ms(5);
    CHECK_EQ(drained_status, 1);
    CHECK(client_skip_input(&client, sizeof oversized_body));
    RUN_LOOP_UNTIL(drained_status != 1);
    CHECK_EQ(drained_status, 0);
    send_text("!");
    end_chain(0);
    finish_test(0);
}

TEST(drained_can_time_out_and_be_called_again)
{
    start_stream("GET / HTTP/1.1", sizeof oversized_body + 1);
    send_bytes(oversized_body, sizeof oversized_body);
    int drained_status = 1;
    evo_finally(evo_timeout(evo_http_drained(exchange), 1), store_status, &drained_status);
    RUN_LOOP_UNTIL(drained_status == EVO_ETIMEDOUT);
    evo_finally(evo_http_drained(exchange), store_status, &drained_status);
    send_text("!");
    RUN_LOOP_UNTIL(drained_status == 0);

    drained_status = 1;
    evo_finally(evo_http_drained(exchange), store_status, &drained_status);
    RUN_LOOP_UNTIL(drained_status == 0);
    CHECK_EQ(client_read_reply(&client), 200);
    end_chain(0);
    finish_test(0);
}

/* The exchange's scope closes once the chain has ended its reply. */
static void end_chain_and_reply(void)
{
    int status = 0;
    evo_future *scoped_delay =
        evo_delay(evo_ready(server.bridge, 0, NULL, NULL), EVO_MAX_DURATION_MS);
    evo_finally(evo_http_in_scope(scoped_delay, exchange), store_status, &status);
    end_chain(0);
    RUN_LOOP_UNTIL(status == EVO_ECANCELED);
}

TEST(early_write_callback_does_not_truncate_stream)
{
    static const uint64_t lengths[] = {sizeof oversized_body, EVO_HTTP_UNKNOWN_LENGTH};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        start_stream("GET / HTTP/1.1", lengths[i]);
        send_bytes(oversized_body, sizeof oversized_body);
        end_chain_and_reply();
        trigger_early_write_callback();
        CHECK_EQ(client_read_reply(&client), 200);
        finish_test(0);
    }
}

TEST(an_http_1_0_stream_that_has_ended_is_reset_if_its_last_bytes_are_lost)
{
    start_http_1_0_stream();
    send_bytes(oversized_body, sizeof oversized_body);
    end_chain_and_reply();
    free_http_server();
    CHECK(!client_read_body(&client));
    finish_test(-EPIPE);
}

TEST(write_timeout_does_not_abort_stream_without_output)
{
    start_stream("GET / HTTP/1.1", 1);
    CHECK_EQ(client_read_head(&client), 200);
    shorten_write_timeout();
    run_loop_for_ms(20);
    bufferevent_set_timeouts(server.socket, NULL, NULL);
    CHECK_EQ(send_text("a"), 0);
    CHECK(client_read_body(&client));
    end_chain(0);
    finish_test(0);
}

TEST(filter_write_timeout_does_not_abort_reading_client)
{
    int drained_status;
    start_stream("GET / HTTP/1.1", sizeof oversized_body);
    fill_socket_buffers(&drained_status);
    if (bufferevent_get_underlying(server.socket))
        bufferevent_trigger_event(server.socket, BEV_EVENT_WRITING | BEV_EVENT_TIMEOUT, 0);
    CHECK(client_read_body(&client));
    end_chain(0);
    finish_test(0);
}

static void check_stream_cancelled(void)
{
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
    CHECK_EQ(server.close_count, 1);
    evo_promise_free(promise);
    stop_server();
}

TEST(a_write_timeout_after_reply_start_cancels_the_chain)
{
    int drained_status;
    start_stream("GET / HTTP/1.1", EVO_HTTP_UNKNOWN_LENGTH);
    fill_socket_buffers(&drained_status);
    shorten_write_timeout();
    check_stream_cancelled();
    CHECK_EQ(drained_status, EVO_ECANCELED);
    client_close(&client);
}

TEST(fin_after_reply_start_cancels_idle_chunked_stream)
{
    start_stream("GET / HTTP/1.1", EVO_HTTP_UNKNOWN_LENGTH);
    CHECK_EQ(client_read_head(&client), 200);
    client_close(&client);
    check_stream_cancelled();
}

TEST(fin_cancels_idle_fixed_length_stream_within_timeout)
{
    receive_request("GET / HTTP/1.1");
    server.config.timeout_ms = 5;
    serve_with_promise();
    CHECK_EQ(evo_http_start(exchange, 10), 0);
    CHECK_EQ(client_read_head(&client), 200);
    client_close(&client);
    check_stream_cancelled();
}

TEST(evhttp_free_after_reply_start_cancels_the_chain)
{
    int drained_status;
    start_stream("GET / HTTP/1.1", EVO_HTTP_UNKNOWN_LENGTH);
    fill_socket_buffers(&drained_status);
    free_http_server();
    CHECK_EQ(send_text("late"), EVO_ECANCELED);
    int late_status = 1;
    evo_finally(evo_http_drained(exchange), store_status, &late_status);
    check_stream_cancelled();
    CHECK_EQ(late_status, EVO_ECANCELED);
    client_close(&client);
}

TEST(a_half_closed_client_gets_a_whole_chunked_stream)
{
    receive_request("GET / HTTP/1.1");
    serve_with_promise();
    client_half_close(&client);
    CHECK(client_read_input(&client));
    evo_http_start(exchange, EVO_HTTP_UNKNOWN_LENGTH);
    CHECK_EQ(client_read_head(&client), 200);
    CHECK(client.input_length > 0 || client_read_input(&client));
    CHECK_TEXT(client.input, "0");
    send_text("abc");
    end_chain(0);
    CHECK(client_read_body(&client));
    CHECK_TEXT(client.body, "abc");
    finish_test(0);
}
