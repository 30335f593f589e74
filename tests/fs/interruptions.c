/* Random calls from several loops and pools, interrupted by cancellations, deadlines, pool
 * shutdowns and bridge teardown. Each call completes once, and its status matches its effect. */
#include "fs/directory.h"

#include <event2/buffer.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

enum { LOOP_COUNT = 3, CALLS_PER_LOOP = 150, POOL_COUNT = 6, ROUND_COUNT = 6 };
enum { CALL_COUNT = LOOP_COUNT * CALLS_PER_LOOP, PIPE_BYTE_COUNT = 128 };

struct call_record {
    evo_future *future; /* NULL once the call has completed. */
    int completion_count, status;
    bool is_append, has_timeout;
};

static struct shared_state {
    evo_file *log_file, *pipe_reader, *input_file;
    int pipe_writer_fd;
    evo_pool *pools[POOL_COUNT];
    struct call_record calls[CALL_COUNT];
    atomic_int written_byte_count;
    /* How often a stage received each byte value, from `pipe_reader` and from `input_file`. */
    atomic_int pipe_received_counts[PIPE_BYTE_COUNT], file_received_counts[PIPE_BYTE_COUNT];
} shared;

struct loop_state {
    pthread_t thread;
    int first_index;
    uint64_t rng_state;
};

static void record_status(int status, void *arg)
{
    struct call_record *call = arg;
    call->future = NULL;
    call->status = status;
    call->completion_count++;
}

static int count_received_bytes(evo_task *task, void *arg)
{
    atomic_int *received_counts = arg;
    const evo_bytes *bytes = evo_task_value(task);
    for (size_t i = 0; i < bytes->length; i++)
        received_counts[(unsigned char)bytes->data[i]]++;
    return 0;
}

static void write_next_pipe_byte(void)
{
    int value = shared.written_byte_count++;
    if (value < PIPE_BYTE_COUNT)
        CHECK_EQ(write(shared.pipe_writer_fd, &(char){(char)value}, 1), 1);
}

static evo_future *append_index(evo_bridge *bridge, evo_pool *pool, int index, bool uses_buffer)
{
    shared.calls[index].is_append = true;
    if (!uses_buffer)
        return evo_fs_write(bridge, pool, shared.log_file, &index, sizeof index, EVO_FS_POSITION);
    struct evbuffer *buffer = evbuffer_new();
    evbuffer_add(buffer, &index, sizeof index);
    evo_future *future =
        evo_fs_write_buffer(bridge, pool, shared.log_file, buffer, EVO_FS_POSITION);
    evbuffer_free(buffer);
    return future;
}

static evo_future *start_random_call(evo_bridge *bridge, int index, uint64_t *rng_state,
                                     atomic_int **received_counts)
{
    static const char *const paths[] = {"a", "b", "c"};
    evo_pool *pool = shared.pools[get_random_below(rng_state, POOL_COUNT)];
    const char *path = paths[get_random_below(rng_state, COUNT_OF(paths))];
    int kind = get_random_below(rng_state, 14);
    switch (kind) {
    case 0:
        return evo_fs_fdatasync(bridge, pool, shared.log_file);
    case 1:
        return evo_fs_fstat(bridge, pool, shared.log_file);
    case 2:
        return evo_fs_read(bridge, pool, shared.log_file, 1, EVO_FS_POSITION);
    case 3:
    case 4:
        write_next_pipe_byte();
        *received_counts = shared.pipe_received_counts;
        return evo_fs_read(bridge, pool, shared.pipe_reader, 2, EVO_FS_POSITION);
    case 5:
        *received_counts = shared.file_received_counts;
        return evo_fs_read(bridge, pool, shared.input_file, 2, EVO_FS_POSITION);
    case 6:
        return evo_fs_rename(bridge, pool, path, paths[index % COUNT_OF(paths)]);
    case 7:
        return evo_fs_open(bridge, pool, path, O_WRONLY | O_CREAT, 0600);
    case 8:
        return evo_fs_read_file(bridge, pool, path, 100);
    default:
        return append_index(bridge, pool, index, kind == 9);
    }
}

static void start_chain(evo_bridge *bridge, evo_scope *scope, int index, uint64_t *rng_state)
{
    struct call_record *call = &shared.calls[index];
    atomic_int *received_counts = NULL;
    evo_future *future = start_random_call(bridge, index, rng_state, &received_counts);
    int wrapper_kind = get_random_below(rng_state, 16);
    call->has_timeout = wrapper_kind == 0;
    if (call->has_timeout)
        future = evo_timeout(future, get_random_below(rng_state, 2));
    else if (wrapper_kind == 1)
        future = evo_queue_deadline(future, get_random_below(rng_state, 2));
    else if (wrapper_kind < 6)
        future = evo_in_scope(future, scope);
    if (received_counts)
        future = evo_then_loop(future, count_received_bytes, received_counts);
    call->future = future;
    CHECK_EQ(evo_finally(future, record_status, call), 0);
}

static void *run_interrupted_calls(void *arg)
{
    struct loop_state *loop = arg;
    uint64_t *rng_state = &loop->rng_state;
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    evo_scope *scope = evo_scope_new(bridge);
    for (int i = 0; i < CALLS_PER_LOOP; i++) {
        start_chain(bridge, scope, loop->first_index + i, rng_state);
        int cancel_index = loop->first_index + i - get_random_below(rng_state, i < 8 ? i + 1 : 8);
        int action = get_random_below(rng_state, 32);
        if (action < 4 && shared.calls[cancel_index].future) {
            evo_cancel(shared.calls[cancel_index].future);
        } else if (action == 4) {
            evo_scope_close(scope, NULL, NULL);
            scope = evo_scope_new(bridge);
        } else if (action < 24) {
            event_base_loop(base, EVLOOP_NONBLOCK);
            sched_yield();
        }
        int shutdown_kind = get_random_below(rng_state, 4 * CALL_COUNT);
        if (shutdown_kind < 2)
            evo_pool_shutdown_now(shared.pools[shutdown_kind]);
        else if (shutdown_kind < 4)
            evo_pool_shutdown(shared.pools[shutdown_kind - 2]);
    }
    evo_scope_close(scope, NULL, NULL);
    evo_bridge_free(bridge);
    event_base_free(base);
    return NULL;
}

/* The log has each successful append once, in its loop's call order, and no failed append. */
static void check_log_matches_statuses(void)
{
    int occurrence_counts[CALL_COUNT] = {0}, next_indexes[LOOP_COUNT] = {0};
    FILE *stream = fopen("log", "re");
    REQUIRE(stream != NULL);
    for (int index; fread(&index, sizeof index, 1, stream) == 1;) {
        REQUIRE(index >= 0 && index < CALL_COUNT);
        CHECK(index >= next_indexes[index / CALLS_PER_LOOP]);
        next_indexes[index / CALLS_PER_LOOP] = index + 1;
        occurrence_counts[index]++;
    }
    fclose(stream);
    for (int i = 0; i < CALL_COUNT; i++) {
        const struct call_record *call = &shared.calls[i];
        CHECK_EQ(call->completion_count, 1);
        if (call->is_append && (call->status == 0 || !call->has_timeout))
            CHECK_EQ(occurrence_counts[i], call->status == 0);
    }
}

/* Reads the rest of `file`, and checks that each of its `byte_count` bytes was received once. */
static void check_no_byte_is_lost(evo_file *file, atomic_int *received_counts, int byte_count)
{
    for (size_t length = 1; length > 0;) {
        evo_bytes *bytes = await_value(read_at(file, PIPE_BYTE_COUNT, EVO_FS_POSITION));
        length = bytes->length;
        for (size_t i = 0; i < length; i++)
            received_counts[(unsigned char)bytes->data[i]]++;
        free(bytes);
    }
    for (int value = 0; value < PIPE_BYTE_COUNT; value++)
        CHECK_EQ(received_counts[value], value < byte_count);
}

static void create_shared_state(void)
{
    int fds[2];
    char byte_values[PIPE_BYTE_COUNT];
    for (int value = 0; value < PIPE_BYTE_COUNT; value++)
        byte_values[value] = (char)value;
    write_file_bytes("input", byte_values, sizeof byte_values);
    open_pipe_or_sockets(fds, false);
    shared = (struct shared_state){.log_file = open_managed_file("log", O_RDWR | O_CREAT | O_TRUNC),
                                   .input_file = open_managed_file("input", O_RDONLY),
                                   .pipe_reader = adopt_managed_file(fds[0]),
                                   .pipe_writer_fd = fds[1]};
    shared.pools[0] = POOL(.core_threads = 2, .queue_capacity = 8);
    shared.pools[1] = POOL(.core_threads = 1, .queue_capacity = 64);
    shared.pools[2] = LANE(shared.pools[0], .width = 1, .backlog = 64);
    shared.pools[3] = LANE(shared.pools[0], .width = 2, .backlog = 8);
    shared.pools[4] = LANE(shared.pools[1], .width = 1, .backlog = 64);
    shared.pools[5] = fixture.pool;
}

FS_TEST(interrupted_calls_complete_once_and_lose_no_bytes)
{
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < ROUND_COUNT; round++) {
        create_shared_state();
        struct loop_state loops[LOOP_COUNT];
        for (int i = 0; i < LOOP_COUNT; i++) {
            loops[i] = (struct loop_state){.first_index = i * CALLS_PER_LOOP,
                                           .rng_state = harness_get_random(&rng_state)};
            REQUIRE(pthread_create(&loops[i].thread, NULL, run_interrupted_calls, &loops[i]) == 0);
        }
        for (int i = 0; i < LOOP_COUNT; i++)
            pthread_join(loops[i].thread, NULL);
        close(shared.pipe_writer_fd);
        check_log_matches_statuses();
        check_no_byte_is_lost(shared.pipe_reader, shared.pipe_received_counts,
                              shared.written_byte_count);
        check_no_byte_is_lost(shared.input_file, shared.file_received_counts, PIPE_BYTE_COUNT);
        close_managed_files();
        for (int i = POOL_COUNT - 2; i >= 0; i--)
            CHECK_EQ(evo_pool_free(disown_pool(shared.pools[i])), 0);
    }
}
