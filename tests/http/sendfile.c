/* The duplicate socket descriptor of sendfile(), and the fallback to copying. */
#include "http/file_fixture.h"

#include <sys/resource.h>
#include <sys/socket.h>

static bool are_sends_blocked;

int64_t __real_evo_file_send(evo_file *source, int socket, size_t length, int64_t offset);

int64_t __wrap_evo_file_send(evo_file *source, int socket, size_t length, int64_t offset)
{
    if (are_sends_blocked) {
        server.started_count++;
        gate_pass(&server.gate);
    }
    return __real_evo_file_send(source, socket, length, offset);
}

static void start_blocked_download(void)
{
    are_sends_blocked = true;
    start_huge_download();
    RUN_LOOP_UNTIL(server.started_count == 1);
}

static void finish_blocked_download(void)
{
    CHECK_EQ(server.done_count, 0);
    are_sends_blocked = false;
    gate_open(&server.gate);
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
}

SENDFILE_TEST(disconnect_during_sendfile_cancels_download)
{
    start_blocked_download();
    client_reset(&client);
    client = client_connect(server.port);
    RUN_LOOP_UNTIL(bufferevent_get_enabled(server.socket) == 0);
    finish_blocked_download();
    CHECK_EQ(server.close_count, 1);
}

SENDFILE_TEST(worker_never_sends_to_descriptor_closed_by_evhttp_free)
{
    start_blocked_download();
    int socket_fd = bufferevent_getfd(server.socket);
    int unrelated_sockets[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, unrelated_sockets) == 0);
    free_http_server();
    run_loop_once();
    CHECK_EQ(dup2(unrelated_sockets[0], socket_fd), socket_fd);
    finish_blocked_download();
    CHECK_EQ(read(unrelated_sockets[1], &(char){0}, 1), -1);
    close(socket_fd);
    close(unrelated_sockets[0]);
    close(unrelated_sockets[1]);
}

SENDFILE_TEST(descriptor_exhaustion_falls_back_to_copying)
{
    check_part(0, 1);
    struct rlimit original_limit;
    getrlimit(RLIMIT_NOFILE, &original_limit);
    /* poll() fails if it has more entries than the limit, so the limit cannot be 0. */
    REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){4, original_limit.rlim_max}) == 0);
    check_part(0, PATTERN_SIZE);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &original_limit) == 0);
}

static uint64_t filtered_byte_count;

static enum bufferevent_filter_result count_output(struct evbuffer *source,
                                                   struct evbuffer *destination, ev_ssize_t limit,
                                                   enum bufferevent_flush_mode mode, void *arg)
{
    (void)limit, (void)mode, (void)arg;
    filtered_byte_count += evbuffer_get_length(source);
    return evbuffer_add_buffer(destination, source) == 0 ? BEV_OK : BEV_ERROR;
}

static struct bufferevent *create_filter(struct event_base *base, void *arg)
{
    (void)arg;
    struct bufferevent *socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    return bufferevent_filter_new(socket, NULL, count_output,
                                  BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS, NULL, NULL);
}

SENDFILE_TEST(no_byte_bypasses_a_filter)
{
    filtered_byte_count = 0;
    evhttp_set_bevcb(server.http, create_filter, NULL);
    check_part(0, PATTERN_SIZE);
    CHECK(filtered_byte_count > PATTERN_SIZE);
}
