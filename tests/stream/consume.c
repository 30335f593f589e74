/* evo_consume(). */
#include "stream/connection.h"

#include <sys/socket.h>

enum { CHUNK_SIZE = 8192, TRAILER_LENGTH = 100 };

struct reader {
    size_t offset;
    size_t stop_offset;   /* If not 0, the step finishes the stream at this offset. */
    size_t record_length; /* If not 0, the step drains only whole records. */
    uint64_t rng_state;   /* If not 0, the step drains a random part of each chunk. */
    int end_status;       /* The result for the empty chunk. */
    struct gate *gate;    /* If not NULL, each step waits here. */
    int empty_chunk_count;
    struct token result;
    atomic_int release_count;
    struct spy next_stage, completion;
};

static int read_chunk(evo_task *task, struct evbuffer *chunk, void *arg)
{
    struct reader *reader = arg;
    size_t length = evbuffer_get_length(chunk);
    CHECK(!evo_on_loop_thread() && length <= CHUNK_SIZE);
    CHECK_EQ(evbuffer_get_contiguous_space(chunk), length);
    if (reader->gate)
        gate_pass(reader->gate);
    if (length == 0) {
        reader->empty_chunk_count++;
        evo_task_set_value(task, &reader->result, token_destroy);
        return reader->end_status;
    }
    if (reader->rng_state)
        length = 1 + (size_t)get_random_below(&reader->rng_state, (int)length);
    if (reader->record_length)
        length -= length % reader->record_length;
    if (reader->stop_offset && length > reader->stop_offset - reader->offset)
        length = reader->stop_offset - reader->offset;
    drain_pattern(chunk, reader->offset, length);
    reader->offset += length;
    return reader->stop_offset && reader->offset == reader->stop_offset ? 0 : EVO_STREAM_MORE;
}

static void release_reader(void *reader)
{
    CHECK(!evo_on_loop_thread());
    increment_counter(&((struct reader *)reader)->release_count);
}

static evo_future *start_reader(struct bufferevent *input, uint64_t length, struct reader *reader)
{
    evo_future *future =
        evo_consume(fixture.bridge, fixture.pool, input, length, read_chunk, reader, release_reader,
                    &(evo_stream_config){.chunk_size = CHUNK_SIZE});
    seal_with_spy(add_loop_stage(future, &reader->next_stage), &reader->completion);
    return future;
}

static int await_reader(struct reader *reader)
{
    while (reader->completion.completion_count == 0)
        event_base_loop(fixture.base, EVLOOP_ONCE);
    CHECK_EQ(read_counter(&reader->release_count), 1);
    run_loop_once();
    return reader->completion.status;
}

/* The calls of the user's own bufferevent callbacks. */
struct callback_record {
    int read_count, write_count, events;
};

static void record_read(struct bufferevent *input, void *record)
{
    (void)input;
    ((struct callback_record *)record)->read_count++;
}

static void record_write(struct bufferevent *output, void *record)
{
    (void)output;
    ((struct callback_record *)record)->write_count++;
}

static void record_event(struct bufferevent *end, short events, void *record)
{
    (void)end;
    ((struct callback_record *)record)->events |= events;
}

static struct connection open_recorded_connection(transport_fn transport,
                                                  struct callback_record *record)
{
    struct connection connection = open_connection(transport);
    *record = (struct callback_record){0};
    bufferevent_setcb(connection.local, record_read, record_write, record_event, record);
    bufferevent_enable(connection.local, EV_READ);
    return connection;
}

/* Writes `length` bytes directly to the socket of `peer`, and then half-closes it. */
static void send_and_shut_down(struct bufferevent *peer, size_t length)
{
    struct evbuffer *data = evbuffer_new();
    append_pattern(data, 0, length);
    REQUIRE(length == 0 || evbuffer_write(data, bufferevent_getfd(peer)) == (int)length);
    REQUIRE(shutdown(bufferevent_getfd(peer), SHUT_WR) == 0);
    evbuffer_free(data);
}

LOOP_TEST(a_slow_step_receives_exactly_its_bytes_in_bounded_memory_on_every_transport)
{
    uint64_t rng_state = harness_get_seed();
    for (int i = 0; i < 2 * transport_count; i++) {
        bool has_length = i % 2;
        size_t length = 300000 + (size_t)get_random_below(&rng_state, 100000);
        struct callback_record record;
        struct connection connection = open_recorded_connection(transports[i / 2], &record);
        struct reader reader = {.stop_offset = has_length ? 0 : length,
                                .rng_state = harness_get_random(&rng_state) | 1,
                                .gate = &fixture.gate};
        append_pattern(bufferevent_get_output(connection.peer), 0, length + TRAILER_LENGTH);
        start_reader(connection.local, has_length ? length : EVO_STREAM_TO_END, &reader);
        struct evbuffer *input = bufferevent_get_input(connection.local);
        RUN_LOOP_UNTIL(evbuffer_get_length(input) >= 2 * CHUNK_SIZE);
        for (int iteration = 0; iteration < 100; iteration++)
            run_loop_once();
        CHECK(get_buffered_input(connection.local) <= 2 * CHUNK_SIZE + 32768);
        CHECK_EQ(record.read_count, 0);
        gate_open(&fixture.gate);

        CHECK_EQ(await_reader(&reader), 0);
        CHECK(reader.offset == length && reader.empty_chunk_count == has_length);
        CHECK(reader.next_stage.value == (has_length ? &reader.result : NULL));
        RUN_LOOP_UNTIL(evbuffer_get_length(input) == TRAILER_LENGTH && record.read_count > 0);
        drain_pattern(input, length, TRAILER_LENGTH);
        gate_close(&fixture.gate);
        close_connection(&connection);
    }
}

/* The input limit falls inside the last TLS record, after which the peer sends nothing. */
LOOP_TEST(input_that_ends_just_after_the_buffer_limit_is_consumed_on_every_transport)
{
    enum { FIRST_LENGTH = 2 * CHUNK_SIZE - 100, LAST_LENGTH = 10000 };
    for (int i = 0; i < transport_count; i++) {
        struct connection connection = open_connection(transports[i]);
        struct evbuffer *input = bufferevent_get_input(connection.local);
        struct reader reader = {.gate = &fixture.gate};
        start_reader(connection.local, FIRST_LENGTH + LAST_LENGTH, &reader);
        append_pattern(bufferevent_get_output(connection.peer), 0, FIRST_LENGTH);
        RUN_LOOP_UNTIL(evbuffer_get_length(input) == FIRST_LENGTH);
        struct evbuffer *record = evbuffer_new();
        append_pattern(record, FIRST_LENGTH, LAST_LENGTH);
        bufferevent_write(connection.peer, evbuffer_pullup(record, -1), LAST_LENGTH);
        evbuffer_free(record);
        RUN_LOOP_UNTIL(evbuffer_get_length(input) >= 2 * CHUNK_SIZE);
        gate_open(&fixture.gate);
        CHECK_EQ(await_reader(&reader), 0);
        gate_close(&fixture.gate);
        close_connection(&connection);
    }
}

LOOP_TEST(the_end_of_file_finishes_or_fails_the_stream_and_reaches_the_user_unless_consumed)
{
    static const struct {
        size_t sent_length;
        uint64_t length;
        size_t record_length;
        int end_status, expected_status, expected_empty_chunk_count;
        bool is_eof_expected;
    } cases[] = {{1000, EVO_STREAM_TO_END, 0, 0, 0, 1, false},
                 {0, EVO_STREAM_TO_END, 0, 0, 0, 1, false},
                 {1000, EVO_STREAM_TO_END, 0, EVO_STREAM_MORE, EVO_ESHORT, 1, false},
                 {1000, EVO_STREAM_TO_END, 300, 0, EVO_ESHORT, 0, true},
                 {1000, 1000, 0, 0, 0, 1, true},
                 {1000, 0, 0, 0, 0, 1, true},
                 {1000, 1000, 0, -EIO, -EIO, 1, true},
                 {1000, 700, 300, 0, EVO_ESHORT, 0, true},
                 {1000, 1001, 0, 0, EVO_ESHORT, 0, true}};
    for (int i = 0; i < 3 * COUNT_OF(cases); i++) {
        int index = i / 3;
        struct callback_record record;
        struct connection connection = open_recorded_connection(transports[i % 3], &record);
        struct reader reader = {.record_length = cases[index].record_length,
                                .end_status = cases[index].end_status,
                                .gate = &fixture.gate};
        send_and_shut_down(connection.peer, cases[index].sent_length);
        start_reader(connection.local, cases[index].length, &reader);
        RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
        for (int iteration = 0; iteration < 5; iteration++)
            run_loop_once();
        CHECK_EQ(record.events, 0);
        gate_open(&fixture.gate);
        CHECK_EQ(await_reader(&reader), cases[index].expected_status);
        CHECK_EQ(reader.empty_chunk_count, cases[index].expected_empty_chunk_count);
        CHECK_EQ(!!(record.events & BEV_EVENT_EOF), cases[index].is_eof_expected);
        gate_close(&fixture.gate);
        close_connection(&connection);
    }
}

LOOP_TEST(a_partial_record_waits_for_more_input_and_an_oversized_record_fails)
{
    struct connection connection = open_connection(create_socket_end);
    struct evbuffer *peer_output = bufferevent_get_output(connection.peer);
    struct reader reader = {.record_length = 300};
    start_reader(connection.local, 600, &reader);
    append_pattern(peer_output, 0, 400);
    RUN_LOOP_UNTIL(get_pool_stats(fixture.pool).submitted == 2);
    run_until_stalled();
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, 2);
    append_pattern(peer_output, 400, 200);
    CHECK(await_reader(&reader) == 0 && reader.offset == 600);

    reader = (struct reader){.record_length = CHUNK_SIZE + 1};
    append_pattern(peer_output, 0, CHUNK_SIZE + 1);
    start_reader(connection.local, EVO_STREAM_TO_END, &reader);
    CHECK_LOGGED_ERROR(await_reader(&reader), -EMSGSIZE, "chunk_size is 8192");
    close_connection(&connection);
}

LOOP_TEST(cancellation_restores_the_settings_of_the_bufferevent_synchronously)
{
    struct callback_record record;
    struct connection connection = open_recorded_connection(create_socket_end, &record);
    bufferevent_setwatermark(connection.local, EV_READ, 3, 77);
    bufferevent_disable(connection.local, EV_READ);
    struct reader reader = {0};
    evo_future *future = start_reader(connection.local, EVO_STREAM_TO_END, &reader);
    bufferevent_write(connection.local, "x", 1);
    RUN_LOOP_UNTIL(record.write_count == 1);
    evo_cancel(future);

    bufferevent_data_cb on_read;
    bufferevent_event_cb on_event;
    void *arg;
    size_t low_watermark, high_watermark;
    bufferevent_getcb(connection.local, &on_read, NULL, &on_event, &arg);
    bufferevent_getwatermark(connection.local, EV_READ, &low_watermark, &high_watermark);
    CHECK(on_read == record_read && on_event == record_event && arg == &record);
    CHECK(low_watermark == 3 && high_watermark == 77);
    CHECK(!(bufferevent_get_enabled(connection.local) & EV_READ));
    close_connection(&connection);
    CHECK_EQ(await_reader(&reader), EVO_ECANCELED);
}

LOOP_TEST(a_read_timeout_or_a_reset_fails_the_stream_and_reaches_the_user)
{
    for (int is_reset = 0; is_reset < 2; is_reset++) {
        struct callback_record record;
        struct connection connection = open_recorded_connection(create_socket_end, &record);
        struct reader reader = {0};
        start_reader(connection.local, EVO_STREAM_TO_END, &reader);
        if (is_reset) {
            /* Closing a socket that has unread data resets the connection. */
            REQUIRE(send(bufferevent_getfd(connection.local), "x", 1, 0) == 1);
            bufferevent_free(connection.peer);
            connection.peer = NULL;
        } else {
            bufferevent_set_timeouts(connection.local, &(struct timeval){0, 1000}, NULL);
        }
        CHECK_EQ(await_reader(&reader), is_reset ? -ECONNRESET : EVO_ETIMEDOUT);
        CHECK(record.events & (is_reset ? BEV_EVENT_ERROR : BEV_EVENT_TIMEOUT));
        close_connection(&connection);
    }
}

static void free_and_cancel(struct bufferevent *input, short events, void *future)
{
    (void)events;
    bufferevent_free(input);
    evo_cancel(*(evo_future **)future);
}

LOOP_TEST(the_event_callback_may_free_the_bufferevent_and_cancel_the_stream)
{
    struct connection connection = open_connection(create_socket_end);
    struct reader reader = {0};
    evo_future *future;
    bufferevent_setcb(connection.local, NULL, NULL, free_and_cancel, &future);
    future = start_reader(connection.local, EVO_STREAM_TO_END, &reader);
    bufferevent_set_timeouts(connection.local, &(struct timeval){0, 1000}, NULL);
    connection.local = NULL;
    CHECK_EQ(await_reader(&reader), EVO_ECANCELED);
    char byte;
    CHECK_EQ(recv(bufferevent_getfd(connection.peer), &byte, 1, 0), 0);
    close_connection(&connection);
}

static int append_byte(evo_task *task, struct evbuffer *chunk, void *unused)
{
    (void)task, (void)unused;
    return evbuffer_add(chunk, "x", 1);
}

static int discard_chunk(struct evbuffer *chunk, void *unused)
{
    (void)chunk, (void)unused;
    return 0;
}

LOOP_TEST(misuse_of_a_consumer_is_logged)
{
    struct connection connection = open_connection(create_socket_end);
#define CONSUME(input, ...)                                                                        \
    evo_consume(fixture.bridge, fixture.pool, input, 0, append_byte, NULL, NULL,                   \
                &(evo_stream_config){__VA_ARGS__})
    CHECK_LOGGED_NULL(CONSUME(NULL, 0), -EINVAL, "input is NULL");
    CHECK_LOGGED_NULL(CONSUME(connection.local, .deliver = discard_chunk), -EINVAL, "deliver");
    evo_future *future = CONSUME(connection.local, 0);
    CHECK_LOGGED_NULL(CONSUME(connection.local, 0), -EBUSY, "already has a consumer");
    CHECK_LOGGED_ERROR(run_chain(future), -EINVAL, "grew chunk from 0 to 1 bytes");
    close_connection(&connection);
}
