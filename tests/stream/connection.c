#include "stream/connection.h"

#include <sys/socket.h>

enum { MAX_TRANSPORTS = 5, SOCKET_BUFFER_SIZE = 16384, PATTERN_PERIOD = 251, BLOCK_SIZE = 4096 };

struct bufferevent *create_socket_end(int fd, bool is_server)
{
    (void)is_server;
    return bufferevent_socket_new(fixture.base, fd, BEV_OPT_CLOSE_ON_FREE);
}

static struct bufferevent *create_deferred_end(int fd, bool is_server)
{
    (void)is_server;
    return bufferevent_socket_new(fixture.base, fd,
                                  BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS);
}

/* Like TLS, copies the data instead of moving the evbuffer chains. */
static enum bufferevent_filter_result copy_data(struct evbuffer *source,
                                                struct evbuffer *destination, ev_ssize_t limit,
                                                enum bufferevent_flush_mode mode, void *unused)
{
    (void)limit, (void)mode, (void)unused;
    char block[BLOCK_SIZE];
    int length = evbuffer_remove(source, block, sizeof block);
    if (length <= 0)
        return BEV_NEED_MORE;
    return evbuffer_add(destination, block, (size_t)length) == 0 ? BEV_OK : BEV_ERROR;
}

static struct bufferevent *create_filtered_end(int fd, bool is_server)
{
    struct bufferevent *end = create_socket_end(fd, is_server);
    for (int i = 0; i < 2; i++)
        end = bufferevent_filter_new(end, copy_data, copy_data, BEV_OPT_CLOSE_ON_FREE, NULL, NULL);
    return end;
}

transport_fn transports[MAX_TRANSPORTS] = {create_socket_end, create_deferred_end,
                                           create_filtered_end};
int transport_count = 3;

void register_transport(transport_fn transport)
{
    transports[transport_count++] = transport;
}

struct connection open_connection(transport_fn transport)
{
    int fds[2];
    int size = SOCKET_BUFFER_SIZE;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) == 0);
    for (int i = 0; i < 2; i++)
        REQUIRE(setsockopt(fds[i], SOL_SOCKET, SO_SNDBUF, &size, sizeof size) == 0);
    struct connection connection = {transport(fds[0], true), transport(fds[1], false)};
    REQUIRE(connection.local && connection.peer);
    return connection;
}

void close_connection(struct connection *connection)
{
    if (connection->local)
        bufferevent_free(connection->local);
    if (connection->peer)
        bufferevent_free(connection->peer);
    *connection = (struct connection){0};
    run_loop_once();
}

size_t get_buffered_output(struct bufferevent *end)
{
    size_t length = 0;
    for (; end; end = bufferevent_get_underlying(end))
        length += evbuffer_get_length(bufferevent_get_output(end));
    return length;
}

size_t get_buffered_input(struct bufferevent *end)
{
    size_t length = 0;
    for (; end; end = bufferevent_get_underlying(end))
        length += evbuffer_get_length(bufferevent_get_input(end));
    return length;
}

static unsigned char pattern[BLOCK_SIZE + PATTERN_PERIOD];

__attribute__((constructor)) static void fill_pattern(void)
{
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (unsigned char)(i % PATTERN_PERIOD);
}

void append_pattern(struct evbuffer *buffer, size_t offset, size_t length)
{
    for (size_t end = offset + length; offset < end; offset += BLOCK_SIZE)
        REQUIRE(evbuffer_add(buffer, pattern + offset % PATTERN_PERIOD,
                             end - offset < BLOCK_SIZE ? end - offset : BLOCK_SIZE) == 0);
}

void drain_pattern(struct evbuffer *buffer, size_t offset, size_t length)
{
    unsigned char block[BLOCK_SIZE];
    for (size_t end = offset + length; offset < end; offset += BLOCK_SIZE) {
        size_t block_length = end - offset < BLOCK_SIZE ? end - offset : BLOCK_SIZE;
        REQUIRE(evbuffer_remove(buffer, block, block_length) == (int)block_length);
        REQUIRE(memcmp(block, pattern + offset % PATTERN_PERIOD, block_length) == 0);
    }
}

void run_until_stalled(void)
{
    for (int idle_count = 0; idle_count < 20; idle_count++) {
        uint64_t submitted_count = get_pool_stats(fixture.pool).submitted;
        await_idle(fixture.pool);
        run_loop_once();
        if (get_pool_stats(fixture.pool).submitted != submitted_count)
            idle_count = 0;
    }
}
