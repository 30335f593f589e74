/* Request deadlines on a manual clock. */
#include "http/test_server.h"

enum { DEFAULT_TIMEOUT_MS = 30000 };

static evo_http_exchange *exchange;

static void begin_exchange(struct evhttp_request *request)
{
    exchange = evo_http_begin(server.bridge, request, &server.config);
}

static struct test_client send_request_on_manual_clock(void (*handler)(struct evhttp_request *))
{
    struct test_client client = start_server(sleep_until_cancelled);
    CHECK_EQ(evo_bridge_use_manual_clock(server.bridge), 0);
    advance_clock(ONE_HOUR_MS);
    server.handler = handler;
    client_send_get(&client, "/", "");
    RUN_LOOP_UNTIL(server.request_count == 1);
    return client;
}

/* `remaining_ms` is the time that remains of the request's timeout. */
static void check_504_at_deadline(struct test_client *client, int64_t remaining_ms)
{
    advance_clock(remaining_ms - 1);
    CHECK_EQ(server.completion_count, 0);
    advance_clock(1);
    CHECK_EQ(client_read_reply(client), 504);
}

static void stop_client_and_server(struct test_client *client, int expected_status)
{
    CHECK_EQ(wait_for_done_count(1), expected_status);
    client_close(client);
    stop_server();
}

TEST(an_offloaded_request_times_out_on_the_manual_clock)
{
    struct test_client client = send_request_on_manual_clock(offload_request);
    check_504_at_deadline(&client, DEFAULT_TIMEOUT_MS);
    stop_client_and_server(&client, EVO_ETIMEDOUT);
}

TEST(an_exchange_with_no_chain_times_out_on_the_manual_clock)
{
    struct test_client client = send_request_on_manual_clock(begin_exchange);
    check_504_at_deadline(&client, DEFAULT_TIMEOUT_MS);
    CHECK_EQ(evo_http_finally(exchange, evo_delay(evo_begin(server.bridge, NULL), 0), &server), 0);
    stop_client_and_server(&client, EVO_ETIMEDOUT);
}

TEST(a_chain_that_is_attached_later_gets_the_remaining_manual_time)
{
    struct test_client client = send_request_on_manual_clock(begin_exchange);
    advance_clock(10000);
    evo_future *delay = evo_delay(evo_begin(server.bridge, NULL), ONE_HOUR_MS);
    CHECK_EQ(evo_http_finally(exchange, delay, &server), 0);
    check_504_at_deadline(&client, DEFAULT_TIMEOUT_MS - 10000);
    stop_client_and_server(&client, EVO_ETIMEDOUT);
}

TEST(a_reply_before_the_manual_deadline_ends_the_exchange)
{
    struct test_client client = send_request_on_manual_clock(begin_exchange);
    advance_clock(DEFAULT_TIMEOUT_MS - 1);
    CHECK_EQ(evo_http_finally(exchange, evo_begin(server.bridge, NULL), &server), 0);
    CHECK_EQ(client_read_reply(&client), 200);
    stop_client_and_server(&client, 0);
}
