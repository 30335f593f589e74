/* Streaming a file with backpressure. */
#include "fs/directory.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <evoffload/stats.h>
#include <sys/socket.h>

enum { CHUNK_SIZE = 1000 };

static struct evbuffer *output;
static bool is_output_released;

/* A sanitizer cannot detect a use after free inside libevent, so these wrappers check for one. */
size_t __real_evbuffer_get_length(const struct evbuffer *buffer);
size_t __wrap_evbuffer_get_length(const struct evbuffer *buffer)
{
    CHECK(buffer != output || !is_output_released);
    return __real_evbuffer_get_length(buffer);
}

int __real_evbuffer_remove_cb_entry(struct evbuffer *buffer, struct evbuffer_cb_entry *entry);
int __wrap_evbuffer_remove_cb_entry(struct evbuffer *buffer, struct evbuffer_cb_entry *entry)
{
    CHECK(!is_output_released);
    return __real_evbuffer_remove_cb_entry(buffer, entry);
}

#define STREAM_TEST(name)                                                                          \
    static void name##_with_output(void);                                                          \
    FS_TEST(name)                                                                                  \
    {                                                                                              \
        output = evbuffer_new();                                                                   \
        name##_with_output();                                                                      \
        free_output();                                                                             \
    }                                                                                              \
    static void name##_with_output(void)

static void free_output(void)
{
    evbuffer_free(output);
    output = NULL;
    is_output_released = false;
}

static evo_future *start_stream(evo_pool *pool, evo_file *file, int64_t offset, uint64_t length)
{
    return evo_fs_stream(fixture.bridge, pool, file, offset, length, output,
                         &(evo_stream_config){.chunk_size = CHUNK_SIZE});
}

/* Drains up to `max_length` bytes, checks that they match `expected`, and returns their number. */
static size_t drain_and_check(struct evbuffer *buffer, size_t max_length, const char *expected)
{
    size_t byte_count =
        evbuffer_get_length(buffer) < max_length ? evbuffer_get_length(buffer) : max_length;
    if (byte_count > 0)
        CHECK(memcmp(evbuffer_pullup(buffer, (ev_ssize_t)byte_count), expected, byte_count) == 0);
    evbuffer_drain(buffer, byte_count);
    return byte_count;
}

/* Drains `output` in random amounts until the stream completes, and returns the total byte
 * count. */
static size_t drain_until_complete(struct outcome *outcome, const char *expected)
{
    uint64_t rng_state = harness_get_seed();
    size_t total_bytes = 0;
    while (!outcome->is_complete || evbuffer_get_length(output) > 0) {
        if (evbuffer_get_length(output) == 0)
            event_base_loop(fixture.base, EVLOOP_ONCE);
        run_loop_once();
        CHECK(evbuffer_get_length(output) <= 2 * CHUNK_SIZE);
        total_bytes +=
            drain_and_check(output, 1 + (size_t)get_random_below(&rng_state, 3 * CHUNK_SIZE),
                            expected + total_bytes);
    }
    return total_bytes;
}

static void check_range(evo_file *file, int64_t offset, uint64_t length, size_t expected_bytes,
                        int expected_status)
{
    struct outcome stream_outcome;
    capture_outcome(&stream_outcome, start_stream(fixture.pool, file, offset, length));
    CHECK_EQ(drain_until_complete(&stream_outcome, random_data + offset), expected_bytes);
    CHECK(CHECK_EQ(stream_outcome.status, expected_status) && !stream_outcome.value);
}

STREAM_TEST(every_range_is_streamed_completely_with_no_disk_access_on_the_loop)
{
    enum { FILE_SIZE = 20 * CHUNK_SIZE };
    evo_file *file = create_random_file(FILE_SIZE);
    reset_call_counts();
    check_range(file, 0, EVO_FS_TO_END, FILE_SIZE, 0);
    check_range(file, 1, EVO_FS_TO_END, FILE_SIZE - 1, 0);
    check_range(file, FILE_SIZE + 1, EVO_FS_TO_END, 0, 0);
    check_range(file, 0, FILE_SIZE, FILE_SIZE, 0);
    check_range(file, 77, 0, 0, 0);
    check_range(file, 77, 3 * CHUNK_SIZE + 1, 3 * CHUNK_SIZE + 1, 0);
    check_range(file, 0, FILE_SIZE + 1, FILE_SIZE, -ENODATA);
    check_range(file, 77, FILE_SIZE, FILE_SIZE - 77, -ENODATA);
    CHECK_EQ(get_loop_call_count(CALL_DISK), 0);
}

STREAM_TEST(stream_supports_offsets_above_4_gib)
{
    int64_t start_offset = (INT64_C(1) << 32) - 1500;
    evo_file *file = create_random_file(0);
    REQUIRE(pwrite(evo_file_fd(file), random_data, 5000, start_offset) == 5000);
    struct outcome stream_outcome;
    capture_outcome(&stream_outcome, start_stream(fixture.pool, file, start_offset, EVO_FS_TO_END));
    CHECK(drain_until_complete(&stream_outcome, random_data) == 5000 && stream_outcome.status == 0);
}

STREAM_TEST(pipe_is_streamed_until_its_writer_closes)
{
    int fds[2];
    REQUIRE(pipe2(fds, O_CLOEXEC) == 0 && write(fds[1], random_data, 10) == 10);
    struct outcome stream_outcome;
    capture_outcome(&stream_outcome, start_stream(fixture.pool, adopt_managed_file(fds[0]),
                                                  EVO_FS_POSITION, EVO_FS_TO_END));
    RUN_LOOP_UNTIL(evbuffer_get_length(output) == 10);
    REQUIRE(write(fds[1], random_data + 10, 3000) == 3000 && close(fds[1]) == 0);
    CHECK(drain_until_complete(&stream_outcome, random_data) == 3010 && stream_outcome.status == 0);
}

/* Starts a stream, and runs the loop until the stream waits for `output` to drain. */
static evo_future *start_stalled_stream(struct outcome *outcome, evo_scope *scope)
{
    evo_future *future =
        start_stream(fixture.pool, create_random_file(RANDOM_DATA_SIZE), 0, EVO_FS_TO_END);
    capture_outcome(outcome, scope ? evo_in_scope(future, scope) : future);
    RUN_LOOP_UNTIL(evbuffer_get_length(output) == 2 * CHUNK_SIZE);
    run_loop_once();
    CHECK(!outcome->is_complete && get_pool_stats(fixture.pool).submitted == 2 &&
          get_pool_stats(fixture.pool).active == 0);
    return future;
}

STREAM_TEST(stalled_stream_reads_nothing_and_does_not_access_output_after_cancellation)
{
    struct outcome stream_outcome;
    evo_future *future = start_stalled_stream(&stream_outcome, NULL);
    drain_and_check(output, CHUNK_SIZE - 1, random_data);
    run_loop_once();
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, 2);
    evo_cancel(future);
    is_output_released = true;
    CHECK_EQ(await_completion(&stream_outcome), EVO_ECANCELED);
}

STREAM_TEST(stream_about_to_resume_does_not_access_output_after_its_scope_closes)
{
    struct outcome stream_outcome;
    evo_scope *scope = evo_scope_new(fixture.bridge);
    start_stalled_stream(&stream_outcome, scope);
    drain_and_check(output, 2 * CHUNK_SIZE, random_data);
    evo_scope_close(scope, NULL, NULL);
    is_output_released = true;
    CHECK_EQ(await_completion(&stream_outcome), EVO_ECANCELED);
}

STREAM_TEST(freeing_the_bridge_ends_a_stalled_stream)
{
    struct outcome stream_outcome;
    start_stalled_stream(&stream_outcome, NULL);
    free_bridge();
    CHECK(stream_outcome.is_complete && stream_outcome.status == EVO_ECANCELED);
    CHECK_EQ(drain_and_check(output, SIZE_MAX, random_data), 2 * CHUNK_SIZE);
}

STREAM_TEST(chunk_being_read_at_cancellation_is_not_delivered)
{
    INJECT_FAULT(.call_mask = CALL_READ, .gate = &fixture.gate);
    CHECK_EQ(
        cancel_at_gate(start_stream(fixture.pool, create_random_file(CHUNK_SIZE), 0, CHUNK_SIZE)),
        EVO_ECANCELED);
    CHECK_EQ(evbuffer_get_length(output), 0);
}

STREAM_TEST(stream_waits_for_capacity_in_a_full_pool)
{
    static const evo_rejection policies[] = {EVO_REJECT_ABORT, EVO_REJECT_DISCARD};
    for (int i = 0; i < COUNT_OF(policies); i++) {
        struct outcome stream_outcome;
        capture_outcome(&stream_outcome, start_stream(create_full_pool(policies[i]),
                                                      create_random_file(5000), 0, 5000));
        run_loop_once();
        CHECK(!stream_outcome.is_complete && evbuffer_get_length(output) == 0);
        gate_open(&fixture.gate);
        CHECK(drain_until_complete(&stream_outcome, random_data) == 5000 &&
              stream_outcome.status == 0);
        gate_close(&fixture.gate);
    }
}

STREAM_TEST(a_read_error_or_a_frozen_output_ends_the_stream)
{
    evo_file *file = create_random_file(RANDOM_DATA_SIZE);
    INJECT_FAULT(.call_mask = CALL_READ, .skip_count = 3, .error = EIO);
    check_range(file, 0, EVO_FS_TO_END, 3 * CHUNK_SIZE, -EIO);
    clear_fault();
    evbuffer_freeze(output, 0);
    check_range(file, 0, EVO_FS_TO_END, 0, -EPIPE);
}

struct delivery {
    int chunk_count;
    evo_future *future_to_cancel;
};

static int deliver_three_chunks(struct evbuffer *chunk, void *arg)
{
    struct delivery *delivery = arg;
    CHECK_EQ(evbuffer_get_length(chunk), CHUNK_SIZE);
    drain_and_check(chunk, 10, random_data + CHUNK_SIZE * delivery->chunk_count++);
    if (delivery->chunk_count < 3)
        return 0;
    if (!delivery->future_to_cancel)
        return -ECONNRESET;
    evo_cancel(delivery->future_to_cancel);
    is_output_released = true;
    return 0;
}

STREAM_TEST(a_delivery_may_end_the_stream_or_cancel_it_and_free_the_output)
{
    evo_file *file = create_random_file(RANDOM_DATA_SIZE);
    for (int should_cancel = 0; should_cancel < 2; should_cancel++) {
        struct delivery delivery = {0};
        evo_stream_config config = {
            .chunk_size = CHUNK_SIZE, .deliver = deliver_three_chunks, .arg = &delivery};
        evo_future *future =
            evo_fs_stream(fixture.bridge, fixture.pool, file, 0, 9000, output, &config);
        delivery.future_to_cancel = should_cancel ? future : NULL;
        CHECK_EQ(await_status(future), should_cancel ? EVO_ECANCELED : -ECONNRESET);
        CHECK_EQ(delivery.chunk_count, 3);
    }
}

static int drop_chunk(struct evbuffer *chunk, void *unused)
{
    (void)chunk, (void)unused;
    return 0;
}

STREAM_TEST(a_stream_whose_output_never_fills_still_lets_timers_run)
{
    evo_file *file = create_random_file(0);
    REQUIRE(truncate("file", INT64_C(1) << 33) == 0);
    evo_stream_config config = {.chunk_size = 1, .deliver = drop_chunk};
    evo_future *future =
        evo_fs_stream(fixture.bridge, fixture.pool, file, 0, EVO_FS_TO_END, output, &config);
    CHECK_EQ(await_status(evo_timeout(future, 10)), EVO_ETIMEDOUT);
}

static void on_socket_read(struct bufferevent *receiver, void *arg)
{
    size_t *received_bytes = arg;
    *received_bytes +=
        drain_and_check(bufferevent_get_input(receiver), SIZE_MAX, random_data + *received_bytes);
}

FS_TEST(file_is_streamed_to_a_socket_bufferevent)
{
    int fds[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) == 0);
    struct bufferevent *sender =
        bufferevent_socket_new(fixture.base, fds[0], BEV_OPT_CLOSE_ON_FREE);
    struct bufferevent *receiver =
        bufferevent_socket_new(fixture.base, fds[1], BEV_OPT_CLOSE_ON_FREE);
    size_t received_bytes = 0;
    bufferevent_setcb(receiver, on_socket_read, NULL, NULL, &received_bytes);
    bufferevent_enable(receiver, EV_READ);
    CHECK_EQ(await_status(evo_fs_stream(fixture.bridge, fixture.pool,
                                        create_random_file(RANDOM_DATA_SIZE), 0, EVO_FS_TO_END,
                                        bufferevent_get_output(sender), NULL)),
             0);
    CHECK(evbuffer_get_length(bufferevent_get_output(sender)) <= 2 * EVO_FS_CACHED_LIMIT);
    while (received_bytes < RANDOM_DATA_SIZE)
        event_base_loop(fixture.base, EVLOOP_ONCE);
    bufferevent_free(sender);
    bufferevent_free(receiver);
}

/* Like a TLS filter, copies the data instead of moving the evbuffer chains. */
static enum bufferevent_filter_result
copy_filter_data(struct evbuffer *source, struct evbuffer *destination, ev_ssize_t limit,
                 enum bufferevent_flush_mode mode, void *unused)
{
    (void)limit, (void)mode, (void)unused;
    char buffer[16384];
    int byte_count = evbuffer_remove(source, buffer, sizeof buffer);
    return evbuffer_add(destination, buffer, (size_t)byte_count) == 0 ? BEV_OK : BEV_ERROR;
}

static int append_to_buffer(struct evbuffer *chunk, void *buffer)
{
    return evbuffer_add_buffer(buffer, chunk);
}

enum destination { TO_BUFFEREVENT, TO_BUFFER, TO_DELIVER, DESTINATION_COUNT };

static evo_future *stream_to_filter(evo_file *file, struct bufferevent *filter, int destination)
{
    if (destination == TO_BUFFEREVENT)
        return evo_fs_stream_to(fixture.bridge, fixture.pool, file, 0, EVO_FS_TO_END, filter, NULL);
    struct evbuffer *buffer = bufferevent_get_output(filter);
    evo_stream_config config = {.deliver = destination == TO_DELIVER ? append_to_buffer : NULL,
                                .arg = buffer};
    return evo_fs_stream(fixture.bridge, fixture.pool, file, 0, EVO_FS_TO_END, buffer, &config);
}

/* Simulates the socket below two filters, and returns the peak length of its output buffer. */
static size_t measure_peak_buffered_bytes(bool copies_data, int destination)
{
    enum { FILE_SIZE = 6 << 20 };
    evo_file *file = create_random_file(0);
    REQUIRE(truncate("file", FILE_SIZE) == 0);
    struct bufferevent *outer_bufferevent = bufferevent_socket_new(fixture.base, -1, 0);
    struct evbuffer *socket_output = bufferevent_get_output(outer_bufferevent);
    bufferevent_disable(outer_bufferevent, EV_WRITE);
    for (int i = 0; i < 2; i++)
        outer_bufferevent =
            bufferevent_filter_new(outer_bufferevent, NULL, copies_data ? copy_filter_data : NULL,
                                   BEV_OPT_CLOSE_ON_FREE, NULL, NULL);
    struct outcome stream_outcome;
    capture_outcome(&stream_outcome, stream_to_filter(file, outer_bufferevent, destination));
    size_t peak_length = 0;
    size_t total_bytes = 0;
    while (total_bytes < FILE_SIZE) {
        size_t length = 0;
        RUN_LOOP_UNTIL(evbuffer_get_length(socket_output) > 0);
        while (length != evbuffer_get_length(socket_output)) {
            length = evbuffer_get_length(socket_output);
            await_idle(fixture.pool);
            run_loop_once();
        }
        evbuffer_unfreeze(socket_output, 1);
        evbuffer_drain(socket_output, length);
        peak_length = length > peak_length ? length : peak_length;
        total_bytes += length;
    }
    CHECK(await_completion(&stream_outcome) == 0 && total_bytes == FILE_SIZE);
    bufferevent_free(outer_bufferevent);
    run_loop_once();
    return peak_length;
}

FS_TEST(a_stream_through_filters_is_bounded_with_no_watermark)
{
    for (int destination = 0; destination < DESTINATION_COUNT; destination++) {
        CHECK(measure_peak_buffered_bytes(true, destination) <= 2 * EVO_FS_CACHED_LIMIT);
        CHECK(measure_peak_buffered_bytes(false, destination) <= 2 * EVO_FS_CACHED_LIMIT);
    }
}

static void consume_added_bytes(struct evbuffer *buffer, const struct evbuffer_cb_info *change,
                                void *arg)
{
    size_t *total_bytes = arg;
    if (change->n_added > 0)
        *total_bytes += drain_and_check(buffer, SIZE_MAX, random_data + *total_bytes);
}

STREAM_TEST(a_callback_may_consume_the_output_as_it_is_filled)
{
    size_t total_bytes = 0;
    evbuffer_add_cb(output, consume_added_bytes, &total_bytes);
    evo_file *file = create_random_file(RANDOM_DATA_SIZE);
    CHECK_EQ(await_status(start_stream(fixture.pool, file, 0, EVO_FS_TO_END)), 0);
    CHECK_EQ(total_bytes, RANDOM_DATA_SIZE);
}

static void move_added_bytes(struct evbuffer *buffer, const struct evbuffer_cb_info *change,
                             void *destination)
{
    if (change->n_added > 0)
        evbuffer_add_buffer(destination, buffer);
}

static void *free_buffer(void *buffer)
{
    evbuffer_free(buffer);
    return NULL;
}

STREAM_TEST(chunks_that_a_callback_moves_count_until_they_are_freed)
{
    enum { PAUSE_LENGTH = (4 << 20) + 2 * EVO_FS_CACHED_LIMIT };
    evo_file *file = create_random_file(0);
    REQUIRE(truncate("file", INT64_C(1) << 30) == 0);
    struct evbuffer *destination = evbuffer_new();
    evbuffer_add_cb(output, move_added_bytes, destination);
    struct outcome stream_outcome;
    evo_future *future =
        capture_outcome(&stream_outcome, evo_fs_stream(fixture.bridge, fixture.pool, file, 0,
                                                       EVO_FS_TO_END, output, NULL));
    for (int i = 0; i < 2; i++) {
        evbuffer_drain(destination, PAUSE_LENGTH);
        while (evbuffer_get_length(destination) <= (i ? 4 << 20 : PAUSE_LENGTH - 1))
            event_base_loop(fixture.base, EVLOOP_ONCE);
        for (int iteration = 0; iteration < 5; iteration++) {
            await_idle(fixture.pool);
            run_loop_once();
        }
        CHECK(evbuffer_get_length(destination) <= PAUSE_LENGTH);
    }
    evo_cancel(future);
    CHECK_EQ(await_completion(&stream_outcome), EVO_ECANCELED);
    run_on_new_thread(free_buffer, destination);
}

STREAM_TEST(a_cancelled_stream_leaves_its_undelivered_chunk_at_the_position)
{
    evo_file *file = create_random_file(3 * CHUNK_SIZE);
    INJECT_FAULT(.call_mask = CALL_READ, .skip_count = 1, .gate = &fixture.gate);
    struct outcome stream_outcome;
    evo_future *future = capture_outcome(
        &stream_outcome, start_stream(fixture.pool, file, EVO_FS_POSITION, EVO_FS_TO_END));
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    evo_cancel(future);
    gate_open(&fixture.gate);
    CHECK_EQ(await_completion(&stream_outcome), EVO_ECANCELED);
    CHECK_EQ(evbuffer_get_length(output), CHUNK_SIZE);
    capture_outcome(&stream_outcome,
                    start_stream(fixture.pool, file, EVO_FS_POSITION, EVO_FS_TO_END));
    CHECK_EQ(drain_until_complete(&stream_outcome, random_data), 3 * CHUNK_SIZE);
}

STREAM_TEST(invalid_stream_arguments_are_logged_with_name_and_value)
{
    evo_file *file = create_random_file(10);
    CHECK(is_invalid_argument(start_stream(fixture.pool, NULL, 0, 1), "file is NULL"));
    CHECK(is_invalid_argument(start_stream(fixture.pool, file, -2, 1), "offset is -2,"));
    CHECK(is_invalid_argument(start_stream(fixture.pool, file, 1, INT64_MAX),
                              "offset is 1 and length is 9223372036854775807,"));
    CHECK(is_invalid_argument(evo_fs_stream(fixture.bridge, fixture.pool, file, 0, 1, NULL, NULL),
                              "output is NULL"));
    evo_stream_config config = {.chunk_size = (16 << 20) + 1};
    CHECK(is_invalid_argument(
        evo_fs_stream(fixture.bridge, fixture.pool, file, 0, 1, output, &config),
        "chunk_size is 16777217,"));
    config = (evo_stream_config){.reserved[5] = 1};
    CHECK(is_invalid_argument(
        evo_fs_stream(fixture.bridge, fixture.pool, file, 0, 1, output, &config), "reserved"));
}
