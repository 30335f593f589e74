/* Pipes and sockets, whose readiness the loop polls. */
#include "fs/directory.h"

#include <evoffload/stats.h>
#include <pthread.h>

static void run_until_idle(void)
{
    await_idle(fixture.pool);
    run_loop_once();
}

FS_TEST(waits_on_pipes_sockets_and_fifos_use_no_worker_and_are_cancellable)
{
    fixture.pool = POOL(.core_threads = 1);
    evo_scope *scope = evo_scope_new(fixture.bridge);
    struct outcome pending_outcomes[6];
    REQUIRE(mkfifo("fifo", 0600) == 0);
    capture_outcome(
        &pending_outcomes[4],
        evo_in_scope(evo_fs_read_file(fixture.bridge, fixture.pool, "fifo", 10), scope));
    for (int i = 0; i < 4; i += 2) {
        int fds[2];
        open_pipe_or_sockets(fds, i > 0);
        evo_file *reader = adopt_managed_file(fds[0]);
        adopt_managed_file(fds[1]);
        capture_outcome(&pending_outcomes[i],
                        evo_in_scope(read_at(reader, 1, EVO_FS_POSITION), scope));
        capture_outcome(&pending_outcomes[i + 1],
                        evo_in_scope(read_at(reader, 1, EVO_FS_POSITION), scope));
    }
    int full_pipe_fds[2];
    open_pipe_or_sockets(full_pipe_fds, false);
    adopt_managed_file(full_pipe_fds[0]);
    capture_outcome(&pending_outcomes[5],
                    evo_in_scope(evo_fs_write(fixture.bridge, fixture.pool,
                                              adopt_managed_file(full_pipe_fds[1]), random_data,
                                              RANDOM_DATA_SIZE, EVO_FS_POSITION),
                                 scope));
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, ".")), 0);
    run_until_idle();
    evo_scope_close(scope, NULL, NULL);
    for (int i = 0; i < COUNT_OF(pending_outcomes); i++)
        CHECK_EQ(await_completion(&pending_outcomes[i]), EVO_ECANCELED);
}

FS_TEST(opening_a_fifo_uses_no_worker_and_is_cancellable)
{
    fixture.pool = POOL(.core_threads = 1);
    REQUIRE(mkfifo("unread", 0600) == 0 && mkfifo("fifo", 0600) == 0);
    struct outcome pending_outcomes[16], writer_open;
    evo_scope *scope = evo_scope_new(fixture.bridge);
    for (int i = 0; i < COUNT_OF(pending_outcomes); i++)
        capture_outcome(
            &pending_outcomes[i],
            evo_in_scope(evo_fs_open(fixture.bridge, fixture.pool, "unread", O_WRONLY, 0), scope));
    capture_outcome(
        &writer_open,
        evo_queue_deadline(evo_fs_open(fixture.bridge, fixture.pool, "fifo", O_WRONLY, 0), 600000));
    CHECK_EQ(
        await_status(evo_fs_open(fixture.bridge, fixture.pool, "unread", O_WRONLY | O_NONBLOCK, 0)),
        -ENXIO);
    CHECK(!writer_open.is_complete);

    evo_file *reader = await_value(evo_fs_open(fixture.bridge, fixture.pool, "fifo", O_RDONLY, 0));
    struct outcome read_outcome;
    capture_outcome(&read_outcome, read_at(reader, 9, EVO_FS_POSITION));
    REQUIRE(await_completion(&writer_open) == 0);
    CHECK(!((fcntl(evo_file_fd(reader), F_GETFL) | fcntl(evo_file_fd(writer_open.value), F_GETFL)) &
            O_NONBLOCK));
    CHECK_EQ(await_status(write_text(writer_open.value, "hello", EVO_FS_POSITION)), 0);
    CHECK(await_completion(&read_outcome) == 0 &&
          compare_and_free_bytes(read_outcome.value, "hello", 5));
    evo_file_unref(reader);
    evo_file_unref(writer_open.value);
    evo_scope_close(scope, NULL, NULL);
    for (int i = 0; i < COUNT_OF(pending_outcomes); i++)
        CHECK_EQ(await_completion(&pending_outcomes[i]), EVO_ECANCELED);
}

FS_TEST(pending_reads_complete_in_order_and_do_not_block_a_write)
{
    int fds[2];
    open_pipe_or_sockets(fds, true);
    evo_file *local_socket = adopt_managed_file(fds[0]);
    struct outcome reads[3];
    evo_future *first_read = capture_outcome(&reads[0], read_at(local_socket, 1, EVO_FS_POSITION));
    capture_outcome(&reads[1], read_at(local_socket, 1, EVO_FS_POSITION));
    capture_outcome(&reads[2], read_at(local_socket, 1, EVO_FS_POSITION));
    CHECK_EQ(await_status(write_text(local_socket, "request", EVO_FS_POSITION)), 0);
    run_until_idle();
    evo_cancel(first_read);
    CHECK_EQ(await_status(write_text(adopt_managed_file(fds[1]), "ab", EVO_FS_POSITION)), 0);
    run_loop();
    CHECK(compare_and_free_bytes(reads[1].value, "a", 1) &&
          compare_and_free_bytes(reads[2].value, "b", 1));
}

FS_TEST(read_of_a_ready_pipe_is_not_rejected_by_a_full_pool)
{
    int fds[2];
    open_pipe_or_sockets(fds, false);
    fixture.pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE);
    struct outcome outcome;
    capture_outcome(&outcome, read_at(adopt_managed_file(fds[0]), 9, EVO_FS_POSITION));
    run_until_idle();
    block_workers(fixture.pool, 1);
    REQUIRE(write(fds[1], "late", 4) == 4 && close(fds[1]) == 0);
    RUN_LOOP_UNTIL(get_pool_stats(fixture.pool).queued > 0);
    gate_open(&fixture.gate);
    CHECK(await_completion(&outcome) == 0 && compare_and_free_bytes(outcome.value, "late", 4));
}

static void *read_and_check_random_data(void *fd)
{
    char buffer[4096];
    size_t total_bytes = 0;
    for (ssize_t byte_count; (byte_count = read(*(int *)fd, buffer, sizeof buffer)) > 0;
         total_bytes += (size_t)byte_count)
        CHECK(memcmp(buffer, random_data + total_bytes, (size_t)byte_count) == 0);
    CHECK_EQ(total_bytes, RANDOM_DATA_SIZE);
    return NULL;
}

/* Queues `random_data` as four writes that each exceed the pipe's capacity, and waits until the
 * first has filled the pipe. */
static void write_random_data(struct outcome write_outcomes[4], int fd)
{
    enum { WRITE_SIZE = RANDOM_DATA_SIZE / 4 };
    evo_file *writer = evo_file_adopt(fd);
    for (size_t i = 0; i < 4; i++)
        capture_status(&write_outcomes[i],
                       evo_fs_write(fixture.bridge, fixture.pool, writer,
                                    random_data + i * WRITE_SIZE, WRITE_SIZE, EVO_FS_POSITION));
    evo_file_unref(writer);
    run_until_idle();
}

FS_TEST(pipe_writes_complete_in_order_even_while_the_bridge_is_freed)
{
    set_poll_timeout_mode(POLL_TIMEOUT_NEVER);
    for (int frees_bridge = 0; frees_bridge < 2; frees_bridge++) {
        int fds[2];
        open_pipe_or_sockets(fds, false);
        struct outcome write_outcomes[4];
        write_random_data(write_outcomes, fds[1]);
        pthread_t reader;
        REQUIRE(pthread_create(&reader, NULL, read_and_check_random_data, &fds[0]) == 0);
        (frees_bridge ? free_bridge : run_loop)();
        pthread_join(reader, NULL);
        close(fds[0]);
        for (int i = 0; i < COUNT_OF(write_outcomes); i++)
            CHECK(write_outcomes[i].is_complete && write_outcomes[i].status == 0);
    }
}

FS_TEST(freeing_the_bridge_cancels_writes_to_a_stalled_reader)
{
    set_poll_timeout_mode(POLL_TIMEOUT_IMMEDIATE);
    int fds[2];
    open_pipe_or_sockets(fds, false);
    struct outcome write_outcomes[4];
    write_random_data(write_outcomes, fds[1]);
    free_bridge();
    close(fds[0]);
    for (int i = 0; i < COUNT_OF(write_outcomes); i++)
        CHECK_EQ(write_outcomes[i].status, EVO_ECANCELED);
}
