/* The large reads with which a consumer supplements those of libevent. */
#include "stream/connection.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CHUNK_SIZE = 16384, SENT_LENGTH = 30000 };

static struct {
    struct bufferevent *connection;
    evo_future *future;
    struct spy completion;
    size_t consumed_length;
    size_t added_length, max_read_length; /* Of the additions to the input. */
    int read_count, events;
    void (*after_read)(void); /* If not NULL, called after each addition. */
} upload;

static void record_addition(struct evbuffer *input, const struct evbuffer_cb_info *change,
                            void *unused)
{
    (void)input, (void)unused;
    if (change->n_added == 0)
        return;
    upload.read_count++;
    upload.added_length += change->n_added;
    if (change->n_added > upload.max_read_length)
        upload.max_read_length = change->n_added;
    if (upload.after_read)
        upload.after_read();
}

static void record_events(struct bufferevent *connection, short events, void *unused)
{
    (void)connection, (void)unused;
    upload.events |= events;
}

static int check_chunk(evo_task *task, struct evbuffer *chunk, void *unused)
{
    (void)task, (void)unused;
    size_t length = evbuffer_get_length(chunk);
    drain_pattern(chunk, upload.consumed_length, length);
    upload.consumed_length += length;
    return length > 0 ? EVO_STREAM_MORE : 0;
}

/* Creates `upload.connection` on `fds[0]`, after writing SENT_LENGTH bytes to `fds[1]` and closing
 * it. */
static void open_upload_on(const int fds[2], int options)
{
    struct evbuffer *data = evbuffer_new();
    append_pattern(data, 0, SENT_LENGTH);
    REQUIRE(evbuffer_write(data, fds[1]) == SENT_LENGTH && close(fds[1]) == 0);
    evbuffer_free(data);
    memset(&upload, 0, sizeof upload);
    upload.connection =
        bufferevent_socket_new(fixture.base, fds[0], BEV_OPT_CLOSE_ON_FREE | options);
    bufferevent_setcb(upload.connection, NULL, NULL, record_events, NULL);
    evbuffer_add_cb(bufferevent_get_input(upload.connection), record_addition, NULL);
}

static void create_socket_pair(int fds[2])
{
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) == 0);
}

static void open_upload(void)
{
    int fds[2];
    create_socket_pair(fds);
    open_upload_on(fds, 0);
}

static void start_upload(uint64_t length)
{
    upload.future =
        evo_consume(fixture.bridge, fixture.pool, upload.connection, length, check_chunk, NULL,
                    NULL, &(evo_stream_config){.chunk_size = CHUNK_SIZE});
    seal_with_spy(upload.future, &upload.completion);
}

static int await_upload(void)
{
    RUN_LOOP_UNTIL(upload.completion.completion_count == 1);
    return upload.completion.status;
}

static void close_upload(void)
{
    bufferevent_free(upload.connection);
    run_loop_once();
}

LOOP_TEST(a_socket_or_pipe_is_read_in_large_blocks_and_keeps_its_read_size)
{
    for (int variant = 0; variant < 3; variant++) {
        int fds[2];
        if (variant == 0)
            REQUIRE(pipe2(fds, O_NONBLOCK | O_CLOEXEC) == 0);
        else
            create_socket_pair(fds);
        open_upload_on(fds, variant == 2 ? BEV_OPT_DEFER_CALLBACKS : 0);
        ev_ssize_t max_single_read = bufferevent_get_max_single_read(upload.connection);
        start_upload(EVO_STREAM_TO_END);
        CHECK(await_upload() == 0 && upload.consumed_length == SENT_LENGTH);
        CHECK_EQ(upload.read_count, 2);
        CHECK_EQ(bufferevent_get_max_single_read(upload.connection), max_single_read);
        CHECK_EQ(evbuffer_add(bufferevent_get_input(upload.connection), "x", 1), -1);
        close_upload();
    }
}

LOOP_TEST(a_large_read_stops_at_the_length_of_the_stream)
{
    enum { STREAM_LENGTH = 20000 };
    open_upload();
    start_upload(STREAM_LENGTH);
    CHECK(await_upload() == 0 && upload.consumed_length == STREAM_LENGTH);
    CHECK(upload.max_read_length < STREAM_LENGTH);
    close_upload();
}

LOOP_TEST(a_consumer_keeps_a_lowered_read_size)
{
    open_upload();
    bufferevent_set_max_single_read(upload.connection, 1000);
    start_upload(EVO_STREAM_TO_END);
    CHECK(await_upload() == 0 && upload.consumed_length == SENT_LENGTH);
    CHECK_EQ(upload.max_read_length, 1000);
    close_upload();
}

/* Returns a bucket of `size` bytes that is not refilled during the test. */
static struct ev_token_bucket_cfg *create_bucket(size_t size)
{
    return ev_token_bucket_cfg_new(size, size, size, size, &(struct timeval){.tv_sec = 2000000});
}

LOOP_TEST(a_consumer_keeps_the_rate_limit_of_its_connection)
{
    enum { BUCKET_SIZE = 25000 };
    struct ev_token_bucket_cfg *bucket = create_bucket(BUCKET_SIZE);
    open_upload();
    REQUIRE(bufferevent_set_rate_limit(upload.connection, bucket) == 0);
    start_upload(EVO_STREAM_TO_END);
    RUN_LOOP_UNTIL(upload.added_length >= BUCKET_SIZE);
    run_until_stalled();
    CHECK_EQ(upload.added_length, BUCKET_SIZE);
    REQUIRE(bufferevent_set_rate_limit(upload.connection, NULL) == 0);
    CHECK(await_upload() == 0 && upload.consumed_length == SENT_LENGTH);
    close_upload();
    ev_token_bucket_cfg_free(bucket);
}

LOOP_TEST(every_byte_is_charged_to_the_rate_limit_group_of_the_connection)
{
    struct ev_token_bucket_cfg *bucket = create_bucket(1 << 30);
    struct bufferevent_rate_limit_group *group =
        bufferevent_rate_limit_group_new(fixture.base, bucket);
    open_upload();
    REQUIRE(bufferevent_add_to_rate_limit_group(upload.connection, group) == 0);
    start_upload(EVO_STREAM_TO_END);
    CHECK_EQ(await_upload(), 0);
    ev_uint64_t charged_length;
    bufferevent_rate_limit_group_get_totals(group, &charged_length, NULL);
    CHECK_EQ(charged_length, SENT_LENGTH);
    bufferevent_remove_from_rate_limit_group(upload.connection);
    close_upload();
    bufferevent_rate_limit_group_free(group);
    ev_token_bucket_cfg_free(bucket);
}

/* The write end of a pipe reports the pipe's bytes as readable, but read() fails on it. */
static void replace_descriptor_with_unreadable_pipe(void)
{
    int fds[2];
    REQUIRE(pipe2(fds, O_CLOEXEC) == 0 && write(fds[1], "x", 1) == 1);
    REQUIRE(dup2(fds[1], bufferevent_getfd(upload.connection)) >= 0);
    REQUIRE(close(fds[0]) == 0 && close(fds[1]) == 0);
}

LOOP_TEST(the_error_of_a_large_read_follows_the_buffered_input_and_reaches_the_user)
{
    open_upload();
    upload.after_read = replace_descriptor_with_unreadable_pipe;
    start_upload(EVO_STREAM_TO_END);
    CHECK_EQ(await_upload(), -EBADF);
    CHECK(upload.read_count == 1 && upload.consumed_length == upload.added_length);
    CHECK_EQ(upload.events, BEV_EVENT_READING | BEV_EVENT_ERROR);
    close_upload();
}

static void cancel_after_second_read(void)
{
    if (upload.read_count == 2)
        evo_cancel(upload.future);
}

static void free_bridge_after_second_read(void)
{
    if (upload.read_count == 2)
        free_bridge();
}

LOOP_TEST(an_input_callback_may_end_the_stream_during_a_large_read)
{
    for (int frees_bridge = 0; frees_bridge < 2; frees_bridge++) {
        open_upload();
        upload.after_read = frees_bridge ? free_bridge_after_second_read : cancel_after_second_read;
        start_upload(EVO_STREAM_TO_END);
        CHECK_EQ(await_upload(), EVO_ECANCELED);
        drain_pattern(bufferevent_get_input(upload.connection), 0, SENT_LENGTH);
        close_upload();
    }
}
