/* Connections that evhttp or a plain handler closes, keeps or takes over. */
#include "http/linger.h"
#include "http/test_server.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* Fits the server's send buffer, and exceeds the client's receive buffer. */
    REPLY_SIZE = 300000
};

static struct test_client client;

static void finish_test(int expected_drain_status)
{
    RUN_LOOP_UNTIL(server.drain_status != DRAIN_PENDING);
    CHECK_EQ(server.drain_status, expected_drain_status);
    client_close(&client);
    stop_server();
}

/* Through a filter, evhttp closes the connection before its reply has been written, so the filter
 * variants use a plain socket. */
static void receive_request(const char *version)
{
    evo_http_socket_fn original_factory = server_socket_factory;
    const struct client_tls_layer *original_layer = client_tls_layer;
    if (is_test_variant("filter") || is_test_variant("tls-filter")) {
        server_socket_factory = NULL;
        client_tls_layer = NULL;
    }
    client = start_server(NULL);
    server.handler = NULL;
    client_send_text(&client, "GET / HTTP/%s\r\n\r\n", version);
    RUN_LOOP_UNTIL(server.request_count == 1);
    setsockopt(bufferevent_getfd(server.socket), SOL_SOCKET, SO_SNDBUF, &(int){256 * 1024},
               sizeof(int));
    server_socket_factory = original_factory;
    client_tls_layer = original_layer;
}

static void send_closing_reply(void)
{
    evhttp_add_header(evhttp_request_get_output_headers(server.request), "Connection", "close");
    evbuffer_add_printf(evhttp_request_get_output_buffer(server.request), "%*s", REPLY_SIZE, "");
    evhttp_send_reply(server.request, 200, "OK", NULL);
    RUN_LOOP_UNTIL(server.close_count == 1);
}

static void check_drain_is_pending(void)
{
    run_loop_for_ms(2 * EVO_HTTP_LINGER_POLL_MS);
    CHECK_EQ(server.drain_status, DRAIN_PENDING);
}

static void check_reply_survives_late_request(void)
{
    check_drain_is_pending();
    client_send_get(&client, "/late", "");
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_EQ(client.body_length, REPLY_SIZE);
    finish_test(0);
}

TEST(drain_lingers_after_plain_reply_with_close_header)
{
    receive_request("1.1");
    start_drain(EVO_FOREVER);
    send_closing_reply();
    check_reply_survives_late_request();
}

TEST(drain_lingers_after_plain_stream_that_was_written_before_the_drain)
{
    receive_request("1.0");
    struct evbuffer *body = evbuffer_new();
    evbuffer_add_printf(body, "%*s", REPLY_SIZE, "");
    evhttp_send_reply_start(server.request, 200, "OK");
    evhttp_send_reply_chunk(server.request, body);
    evbuffer_free(body);
    RUN_LOOP_UNTIL(get_unsent_length() == 0);
    start_drain(EVO_FOREVER);
    evhttp_send_reply_end(server.request);
    CHECK_EQ(server.close_count, 1);
    check_reply_survives_late_request();
}

/* Returns the process's epoll descriptor, or -1. */
static int find_epoll_descriptor(void)
{
    for (int fd = 0; fd < 256; fd++) {
        char path[32], target[32] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "[eventpoll]"))
            return fd;
    }
    return -1;
}

TEST(lingering_does_not_busy_poll_with_the_epoll_changelist)
{
    REQUIRE(setenv("EVENT_EPOLL_USE_CHANGELIST", "1", 1) == 0);
    receive_request("1.1");
    REQUIRE(unsetenv("EVENT_EPOLL_USE_CHANGELIST") == 0);
    start_drain(EVO_FOREVER);
    send_closing_reply();
    /* A closed descriptor that stays in the epoll set is always ready. poll() ignores -1. */
    struct pollfd epoll_set = {.fd = find_epoll_descriptor(), .events = POLLIN};
    RUN_LOOP_UNTIL(poll(&epoll_set, 1, 0) == 0);
    check_reply_survives_late_request();
}

TEST(drain_fails_if_closed_plain_reply_is_unacknowledged_at_deadline)
{
    receive_request("1.1");
    evhttp_add_header(evhttp_request_get_output_headers(server.request), "Connection", "close");
    evbuffer_add_printf(evhttp_request_get_output_buffer(server.request), "%*s", REPLY_SIZE, "");
    evhttp_send_reply(server.request, 200, "OK", NULL);
    start_drain(50);
    finish_test(EVO_ETIMEDOUT);
}

TEST(linger_after_plain_reply_ends_at_reset_write_timeout_cancel_or_free)
{
    enum { BY_RESET, BY_TIMEOUT, BY_CANCEL, BY_FREE };
    for (int cause = BY_RESET; cause <= BY_FREE; cause++) {
        receive_request("1.1");
        if (cause == BY_TIMEOUT)
            bufferevent_set_timeouts(server.socket, NULL, &(struct timeval){.tv_usec = 50000});
        evo_future *drain = start_drain(EVO_FOREVER);
        send_closing_reply();
        if (cause == BY_RESET) {
            client_reset(&client);
            client = (struct test_client){.fd = -1};
        } else if (cause == BY_CANCEL) {
            evo_cancel(drain);
        } else if (cause == BY_FREE) {
            free_http_server();
        }
        finish_test(cause == BY_CANCEL || cause == BY_FREE ? EVO_ECANCELED : 0);
    }
}

TEST(drain_fails_if_no_descriptor_is_available_for_lingering)
{
    receive_request("1.1");
    struct rlimit original_limit;
    getrlimit(RLIMIT_NOFILE, &original_limit);
    /* poll() fails if it has more entries than the limit, so the limit cannot be 0. */
    REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){4, original_limit.rlim_max}) == 0);
    start_drain(EVO_FOREVER);
    send_closing_reply();
    REQUIRE(setrlimit(RLIMIT_NOFILE, &original_limit) == 0);
    finish_test(-EMFILE);
}

TEST(connection_is_freed_after_zero_length_write)
{
    receive_request("1.1");
    CHECK_EQ(bufferevent_write(server.socket, "", 0), 0);
    evhttp_connection_free(evhttp_request_get_connection(server.request));
    start_drain(EVO_FOREVER);
    finish_test(0);
}

TEST(kept_bufferevent_can_write_without_callbacks)
{
    for (int frees_server = 0; frees_server < 2; frees_server++) {
        receive_request("1.1");
        struct bufferevent *socket = server.socket;
        bufferevent_incref(socket);
        bufferevent_setcb(socket, NULL, NULL, NULL, NULL);
        bufferevent_enable(socket, EV_WRITE);
        CHECK_EQ(bufferevent_write(socket, "a", 1), 0);
        CHECK(client_read_input(&client));
        CHECK_TEXT(client.input, "a");
        start_drain(EVO_FOREVER);
        if (frees_server)
            free_http_server();
        else
            evhttp_connection_free(evhttp_request_get_connection(server.request));
        CHECK_EQ(bufferevent_write(socket, "b", 1), 0);
        if (!frees_server)
            check_drain_is_pending();
        bufferevent_free(socket);
        finish_test(frees_server ? EVO_ECANCELED : 0);
    }
}
