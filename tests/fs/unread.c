/* Bytes that a read consumed at the file position, and that no stage received, are returned by the
 * next read. */
#include "fs/directory.h"

#include <evoffload/stats.h>

enum { DATA_SIZE = 4000 };
enum { REGULAR, PIPE, SOCKET, FILE_TYPE_COUNT };

static evo_file *create_random_source(int file_type)
{
    if (file_type == REGULAR)
        return create_random_file(DATA_SIZE);
    int fds[2];
    open_pipe_or_sockets(fds, file_type == SOCKET);
    REQUIRE(write(fds[1], random_data, DATA_SIZE) == DATA_SIZE && close(fds[1]) == 0);
    return adopt_managed_file(fds[0]);
}

static evo_future *read_next(evo_file *file, size_t length)
{
    return read_at(file, length, EVO_FS_POSITION);
}

FS_TEST(bytes_of_a_read_cancelled_after_its_work_go_to_queued_reads)
{
    for (int file_type = 0; file_type < FILE_TYPE_COUNT; file_type++) {
        evo_file *file = create_random_source(file_type);
        struct outcome cancelled_read, queued_read;
        evo_future *future =
            capture_outcome(&cancelled_read, evo_timeout(read_next(file, 100), 600000));
        capture_outcome(&queued_read, read_next(file, 30));
        await_idle(fixture.pool);
        evo_cancel(future);
        CHECK_EQ(await_completion(&cancelled_read), EVO_ECANCELED);
        CHECK(await_completion(&queued_read) == 0 &&
              compare_and_free_bytes(queued_read.value, random_data, 30));
        CHECK(resolves_to_bytes(read_next(file, 70), random_data + 30, 70));
        CHECK(resolves_to_bytes(read_next(file, 70), random_data + 100, 70));
    }
}

FS_TEST(cancelled_read_restores_the_file_position)
{
    evo_file *file = create_random_file(DATA_SIZE);
    struct outcome cancelled_read;
    evo_future *future = capture_outcome(&cancelled_read, read_next(file, 100));
    await_idle(fixture.pool);
    evo_cancel(future);
    CHECK_EQ(await_completion(&cancelled_read), EVO_ECANCELED);
    CHECK_EQ(lseek(evo_file_fd(file), 0, SEEK_CUR), 0);
}

FS_TEST(read_that_fails_after_its_system_call_restores_its_bytes)
{
    evo_file *file = create_random_file(DATA_SIZE);
    INJECT_FAULT(.call_mask = CALL_READ, .gate = &fixture.gate);
    struct outcome failed_read;
    capture_outcome(&failed_read, read_next(file, 100));
    gate_await_arrivals(&fixture.gate, 1);
    INJECT_FAULT(.call_mask = CALL_ALLOCATE, .error = ENOMEM);
    gate_open(&fixture.gate);
    await_idle(fixture.pool);
    clear_fault();
    CHECK_EQ(await_completion(&failed_read), -ENOMEM);
    CHECK(resolves_to_bytes(read_next(file, 100), random_data, 100));
}

static evo_future *read_close_and_await(evo_file *file, evo_future *third_future)
{
    evo_future *futures[3] = {[2] = third_future};
    futures[0] = read_next(file, 10);
    futures[1] = evo_fs_close(fixture.bridge, fixture.pool, file);
    return evo_all(fixture.bridge, futures, COUNT_OF(futures));
}

FS_TEST(close_completes_while_a_combinator_holds_the_result_of_a_read)
{
    for (int file_type = 0; file_type < FILE_TYPE_COUNT; file_type++) {
        evo_file *file = evo_file_adopt(dup(evo_file_fd(create_random_source(file_type))));
        CHECK_EQ(await_status(read_close_and_await(file, evo_ready(fixture.bridge, 0, NULL, NULL))),
                 0);
    }
}

FS_TEST(bytes_restored_after_close_do_not_seek_a_reused_descriptor)
{
    int other_fd = evo_file_fd(create_random_file(DATA_SIZE));
    /* A worker that exits opens files in /proc, which must not get the number of `fd`. */
    enum { MIN_FD = 48 };
    int fd = fcntl(other_fd, F_DUPFD_CLOEXEC, MIN_FD);
    evo_promise *promise;
    struct outcome outcome;
    capture_outcome(&outcome,
                    read_close_and_await(evo_file_adopt(fd),
                                         evo_promise_new(fixture.bridge, &promise, NULL, NULL)));
    RUN_LOOP_UNTIL(fcntl(fd, F_GETFD) < 0);
    CHECK_EQ(dup2(other_fd, fd), fd);
    evo_promise_complete(promise, -EIO, NULL, NULL);
    CHECK_EQ(await_completion(&outcome), -EIO);
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 10);
    close(fd);
}

FS_TEST(reads_dropped_by_a_combinator_are_restored_in_order)
{
    for (int file_type = 0; file_type < FILE_TYPE_COUNT; file_type++) {
        evo_file *file = create_random_source(file_type);
        evo_promise *promise;
        evo_future *futures[] = {read_next(file, 10), read_next(file, 20),
                                 evo_promise_new(fixture.bridge, &promise, NULL, NULL)};
        struct outcome outcome;
        capture_outcome(&outcome, evo_all(fixture.bridge, futures, COUNT_OF(futures)));
        CHECK(resolves_to_bytes(read_next(file, 5), random_data + 30, 5));
        evo_promise_complete(promise, -EIO, NULL, NULL);
        CHECK_EQ(await_completion(&outcome), -EIO);
        /* A pipe or socket returns each of the two reads separately, as it may be a record. */
        size_t first_length = file_type == REGULAR ? 30 : 10;
        CHECK(resolves_to_bytes(read_next(file, 30), random_data, first_length));
        if (file_type != REGULAR)
            CHECK(resolves_to_bytes(read_next(file, 30), random_data + 10, 20));
        CHECK(resolves_to_bytes(read_next(file, 5), random_data + 35, 5));
    }
}

static size_t received_bytes;

static int check_next_bytes(evo_task *task, void *unused)
{
    (void)unused;
    const evo_bytes *bytes = evo_task_value(task);
    CHECK(memcmp(bytes->data, random_data + received_bytes, bytes->length) == 0);
    received_bytes += bytes->length;
    return 0;
}

static int fail_stage(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    return -EPROTO;
}

FS_TEST(bytes_delivered_to_a_stage_are_not_restored_if_the_chain_fails)
{
    evo_file *file = create_random_source(PIPE);
    received_bytes = 0;
    evo_future *loop_chain = evo_then_loop(read_next(file, 10), check_next_bytes, NULL);
    CHECK_EQ(await_status(evo_then_loop(loop_chain, fail_stage, NULL)), -EPROTO);
    evo_future *pool_chain =
        evo_then_pool(read_next(file, 10), fixture.pool, check_next_bytes, NULL);
    CHECK_EQ(await_status(evo_then_loop(pool_chain, fail_stage, NULL)), -EPROTO);
    CHECK_EQ(await_status(evo_then_pool(read_next(file, 10), fixture.pool, fail_stage, NULL)),
             -EPROTO);
    CHECK(resolves_to_bytes(read_next(file, 10), random_data + 30, 10));
}

FS_TEST(bytes_are_restored_if_the_receiving_pool_stage_never_runs)
{
    evo_file *file = create_random_source(PIPE);
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct outcome cancelled_read;
    evo_future *future = capture_outcome(
        &cancelled_read, evo_then_pool(read_next(file, 10), pool, fail_stage, NULL));
    RUN_LOOP_UNTIL(get_pool_stats(pool).queued == 1);
    evo_cancel(future);
    CHECK_EQ(await_completion(&cancelled_read), EVO_ECANCELED);
    CHECK(resolves_to_bytes(read_next(file, 10), random_data, 10));
}

FS_TEST(random_cancels_and_timeouts_lose_and_reorder_nothing)
{
    uint64_t rng_state = harness_get_seed();
    for (int file_type = 0; file_type < FILE_TYPE_COUNT; file_type++) {
        evo_file *file = create_random_source(file_type);
        for (received_bytes = 0; received_bytes < DATA_SIZE; run_loop()) {
            static struct outcome outcomes[4];
            evo_future *futures[COUNT_OF(outcomes)];
            for (int i = 0; i < COUNT_OF(futures); i++) {
                evo_future *read = read_next(file, 1 + (size_t)get_random_below(&rng_state, 20));
                read = evo_timeout(read, get_random_below(&rng_state, 3) ? 600000 : 0);
                futures[i] = evo_future_ref(evo_then_loop(read, check_next_bytes, NULL));
                capture_status(&outcomes[i], futures[i]);
            }
            for (int i = 0; i < COUNT_OF(futures); i++) {
                if (get_random_below(&rng_state, 2))
                    await_idle(fixture.pool);
                if (get_random_below(&rng_state, 2))
                    run_loop_once();
                if (get_random_below(&rng_state, 2))
                    evo_cancel(futures[i]);
                evo_future_unref(futures[i]);
            }
        }
        CHECK_EQ(received_bytes, DATA_SIZE);
    }
}
