/* Reads and writes on a worker. */
#include "fs/directory.h"

#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define GIB (INT64_C(1) << 30)

static int write_at(evo_file *file, const void *data, size_t length, int64_t offset)
{
    return await_status(evo_fs_write(fixture.bridge, fixture.pool, file, data, length, offset));
}

FS_TEST(io_at_an_offset_does_not_move_the_position)
{
    evo_file *file = create_random_file(0);
    CHECK_EQ(write_at(file, "abc", 3, EVO_FS_POSITION), 0);
    CHECK_EQ(write_at(file, "ghi", 3, 6), 0);
    CHECK_EQ(write_at(file, "def", 3, EVO_FS_POSITION), 0);
    CHECK_EQ(write_at(file, NULL, 0, 100), 0);
    CHECK(resolves_to_text(read_at(file, 4, 1), "bcde"));
    CHECK(resolves_to_text(read_at(file, 2, EVO_FS_POSITION), "gh"));
    CHECK(resolves_to_text(read_at(file, 9, EVO_FS_POSITION), "i"));
    CHECK(resolves_to_text(read_at(file, 9, EVO_FS_POSITION), ""));
}

FS_TEST(read_of_any_length_is_short_only_at_eof)
{
    evo_file *file = create_random_file(10);
    write_file_bytes("file", random_data, RANDOM_DATA_SIZE);
    CHECK(resolves_to_bytes(read_at(file, SIZE_MAX, 1), random_data + 1, RANDOM_DATA_SIZE - 1));
    CHECK(resolves_to_bytes(read_at(file, 500000, 7), random_data + 7, 500000));
    CHECK(resolves_to_text(read_at(file, 0, 0), ""));
    CHECK(resolves_to_text(read_at(file, 100, INT64_MAX - 1), ""));
    evo_bytes *zeros = await_value(
        read_at(open_managed_file("/dev/zero", O_RDONLY), RANDOM_DATA_SIZE, EVO_FS_POSITION));
    CHECK_EQ(zeros->length, RANDOM_DATA_SIZE);
    free(zeros);
}

FS_TEST(short_transfers_are_resumed)
{
    evo_file *file = create_random_file(0);
    INJECT_FAULT(.call_mask = CALL_READ | CALL_WRITE, .max_length = 7);
    CHECK_EQ(write_at(file, random_data, 700, EVO_FS_POSITION), 0);
    CHECK_EQ(write_at(file, random_data + 700, 700, 700), 0);
    CHECK(file_has_bytes("file", random_data, 1400));
    CHECK(resolves_to_bytes(read_at(file, 700, 0), random_data, 700));
    CHECK(resolves_to_bytes(read_at(file, 700, EVO_FS_POSITION), random_data + 700, 700));
    CHECK_EQ(clear_fault(), 400);
}

FS_TEST(cancellation_interrupts_a_partial_read_but_not_a_partial_write)
{
    evo_file *file = create_random_file(0);
    INJECT_FAULT(.call_mask = CALL_READ | CALL_WRITE, .max_length = 10, .gate = &fixture.gate);
    CHECK_EQ(cancel_at_gate(evo_fs_write(fixture.bridge, fixture.pool, file, random_data, 20, 0)),
             0);
    CHECK(file_has_bytes("file", random_data, 20));
    CHECK_EQ(cancel_at_gate(read_at(file, 20, EVO_FS_POSITION)), EVO_ECANCELED);
    clear_fault();
    CHECK(resolves_to_bytes(read_at(file, 20, EVO_FS_POSITION), random_data, 20));
}

FS_TEST(full_disk_is_reported_even_after_a_partial_write)
{
    CHECK_EQ(write_at(open_managed_file("/dev/full", O_WRONLY), "x", 1, EVO_FS_POSITION), -ENOSPC);

    /* The first write() is short, and the second raises SIGXFSZ. */
    evo_file *file = create_random_file(0);
    struct rlimit original_limit;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &original_limit) == 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){500000, original_limit.rlim_max}) == 0);
    int status = write_at(file, random_data, RANDOM_DATA_SIZE, 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &original_limit) == 0);
    CHECK_EQ(status, -EFBIG);
    CHECK(file_has_bytes("file", random_data, 500000));
}

FS_TEST(fsync_and_fdatasync_use_their_own_system_call_and_report_its_error)
{
    evo_file *file = create_random_file(10);
    INJECT_FAULT(.call_mask = CALL_FSYNC, .error = ENOSPC);
    CHECK_EQ(await_status(evo_fs_fdatasync(fixture.bridge, fixture.pool, file)), 0);
    CHECK_EQ(await_status(evo_fs_fsync(fixture.bridge, fixture.pool, file)), -ENOSPC);
    CHECK(get_call_count(CALL_FSYNC) == 1 && get_call_count(CALL_FDATASYNC) == 1);
}

FS_TEST(offsets_and_sizes_above_4_gib_are_supported)
{
    evo_file *file = create_random_file(0);
    CHECK_EQ(await_status(evo_fs_ftruncate(fixture.bridge, fixture.pool, file, 6 * GIB)), 0);
    CHECK_EQ(get_lstat("file").st_size, 6 * GIB);
    CHECK_EQ(write_at(file, "across", 6, 4 * GIB - 3), 0);
    CHECK_EQ(write_at(file, "beyond", 6, 5 * GIB), 0);
    CHECK_EQ(await_status(evo_fs_truncate(fixture.bridge, fixture.pool, "file", 5 * GIB + 2)), 0);
    CHECK(resolves_to_text(read_at(file, 3, 4 * GIB), "oss"));
    CHECK(resolves_to_text(read_at(file, RANDOM_DATA_SIZE, 5 * GIB), "be"));
    CHECK(resolves_to_bytes(read_at(file, 2, GIB), "\0\0", 2));
    evo_file_info *info = await_value(evo_fs_stat(fixture.bridge, fixture.pool, "file"));
    CHECK_EQ(info->size, 5 * GIB + 2);
    free(info);
    reset_call_counts();
    CHECK_EQ(await_status(evo_fs_read_file(fixture.bridge, fixture.pool, "file", UINT32_MAX)),
             -EFBIG);
    CHECK_EQ(get_call_count(CALL_READ), 1);
}

static int get_readable_byte_count(int fd)
{
    int byte_count;
    REQUIRE(ioctl(fd, FIONREAD, &byte_count) == 0);
    return byte_count;
}

FS_TEST(pipe_or_socket_read_returns_the_available_bytes_and_is_cancellable)
{
    for (int use_sockets = 0; use_sockets < 2; use_sockets++) {
        int fds[2];
        open_pipe_or_sockets(fds, use_sockets);
        evo_file *reader = adopt_managed_file(fds[0]);
        REQUIRE(write(fds[1], "some", 4) == 4);
        CHECK(resolves_to_text(read_at(reader, 100, EVO_FS_POSITION), "some"));
        CHECK_EQ(await_status(read_at(reader, 100, 0)), -ESPIPE);
        CHECK_EQ(await_status(evo_timeout(read_at(reader, 100, EVO_FS_POSITION), 5)),
                 EVO_ETIMEDOUT);
        close(fds[1]);
        CHECK(resolves_to_text(read_at(reader, 100, EVO_FS_POSITION), ""));
    }
}

FS_TEST(a_write_that_waits_for_its_reader_can_be_cancelled)
{
    for (int use_sockets = 0; use_sockets < 2; use_sockets++) {
        int fds[2];
        open_pipe_or_sockets(fds, use_sockets);
        if (use_sockets)
            REQUIRE(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){16384}, sizeof(int)) == 0);
        evo_file *writer = adopt_managed_file(fds[1]);
        static const char oversized_data[4 * RANDOM_DATA_SIZE];
        struct outcome write_outcome;
        evo_future *future = evo_fs_write(fixture.bridge, fixture.pool, writer, oversized_data,
                                          sizeof oversized_data, EVO_FS_POSITION);
        capture_outcome(&write_outcome, future);
        RUN_LOOP_UNTIL(get_readable_byte_count(fds[0]) > 0);
        evo_cancel(future);
        CHECK_EQ(await_completion(&write_outcome), EVO_ECANCELED);
        close(fds[0]);
        CHECK_EQ(write_at(writer, "x", 1, EVO_FS_POSITION), -EPIPE);
    }
}

FS_TEST(io_against_the_access_mode_of_a_pipe_fails_without_waiting)
{
    int fds[2];
    open_pipe_or_sockets(fds, false);
    CHECK_EQ(write_at(adopt_managed_file(fds[0]), "x", 1, EVO_FS_POSITION), -EBADF);
    CHECK_EQ(await_status(read_at(adopt_managed_file(fds[1]), 1, EVO_FS_POSITION)), -EBADF);
}

static int send_and_check_file(evo_task *task, void *file)
{
    (void)task;
    static char received_data[RANDOM_DATA_SIZE];
    int fds[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    REQUIRE(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){16384}, sizeof(int)) == 0);
    int64_t sent_bytes = evo_file_send(file, fds[1], 10, 0);
    CHECK_EQ(sent_bytes, 10);
    for (int64_t received_bytes = 0; received_bytes < RANDOM_DATA_SIZE;) {
        int64_t byte_count;
        while ((byte_count = evo_file_send(file, fds[1], SIZE_MAX, sent_bytes)) > 0)
            sent_bytes += byte_count;
        REQUIRE(CHECK_EQ(byte_count, sent_bytes < RANDOM_DATA_SIZE ? -EAGAIN : 0));
        byte_count =
            read(fds[0], received_data + received_bytes, (size_t)(sent_bytes - received_bytes));
        REQUIRE(byte_count > 0);
        received_bytes += byte_count;
    }
    CHECK(memcmp(received_data, random_data, RANDOM_DATA_SIZE) == 0);
    close(fds[0]);
    CHECK_EQ(evo_file_send(file, fds[1], 1, 0), -EPIPE);
    return close(fds[1]);
}

FS_TEST(a_worker_sends_a_file_to_a_socket_with_or_without_sendfile)
{
    evo_file *file = create_random_file(RANDOM_DATA_SIZE);
    CHECK_EQ(evo_file_send(file, -1, 1, 0), EVO_EBLOCKING);
    CHECK_EQ(evo_file_send(file, -1, 1, -1), -EINVAL);
    INJECT_FAULT(.call_mask = CALL_SEND_FILE, .max_injections = 3, .error = EINTR);
    CHECK_EQ(await_status(evo_submit(fixture.bridge, fixture.pool, send_and_check_file, file)), 0);
    INJECT_FAULT(.call_mask = CALL_SEND_FILE, .error = EINVAL);
    CHECK_EQ(await_status(evo_submit(fixture.bridge, fixture.pool, send_and_check_file, file)), 0);
    CHECK(get_call_count(CALL_READ) > 0);
}

FS_TEST(random_reads_and_writes_match_an_in_memory_model)
{
    enum { MAX_LENGTH = 100000 };
    static char model[2 * MAX_LENGTH];
    size_t size = 30001;
    evo_file *file = create_random_file(size);
    memcpy(model, random_data, size);
    uint64_t rng_state = harness_get_seed();
    for (int step = 0; step < 400; step++) {
        size_t offset = (size_t)get_random_below(&rng_state, MAX_LENGTH);
        size_t length = 1 + (size_t)get_random_below(
                                &rng_state, MAX_LENGTH >> get_random_below(&rng_state, 12));
        INJECT_FAULT(.call_mask = CALL_READ | CALL_WRITE,
                     .max_length = 1000 + (size_t)get_random_below(&rng_state, MAX_LENGTH));
        int operation_type = get_random_below(&rng_state, 8);
        if (operation_type == 0) {
            size = step % 2 ? offset : evo_file_opened_info(file)->size;
            memset(model + size, 0, sizeof model - size);
            CHECK_EQ(
                await_status(evo_fs_ftruncate(fixture.bridge, fixture.pool, file, (int64_t)size)),
                0);
        } else if (operation_type == 1) {
            memcpy(model + offset, random_data + step, length);
            size = offset + length > size ? offset + length : size;
            CHECK_EQ(write_at(file, random_data + step, length, (int64_t)offset), 0);
        } else {
            size_t available_bytes = size > offset ? size - offset : 0;
            CHECK(resolves_to_bytes(read_at(file, length, (int64_t)offset), model + offset,
                                    available_bytes < length ? available_bytes : length));
        }
    }
    CHECK(file_has_bytes("file", model, size));
}

static evo_future *read_file(const char *path, size_t limit)
{
    return evo_fs_read_file(fixture.bridge, fixture.pool, path, limit);
}

FS_TEST(a_whole_file_is_read_up_to_exactly_its_limit)
{
    static const size_t sizes[] = {0, 1, 4096, 65535, 65536, 65537, RANDOM_DATA_SIZE};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        write_file_bytes("file", random_data, sizes[i]);
        CHECK(resolves_to_bytes(read_file("file", sizes[i]), random_data, sizes[i]));
        CHECK(resolves_to_bytes(read_file("file", SIZE_MAX), random_data, sizes[i]));
        if (sizes[i] > 0)
            CHECK_EQ(await_status(read_file("file", sizes[i] - 1)), -EFBIG);
    }
    CHECK_EQ(await_status(read_file(".", 0)), -EISDIR);
    CHECK_EQ(await_status(read_file("none", 100)), -ENOENT);
}

FS_TEST(small_file_needs_one_read_unless_the_read_is_short_or_the_file_grew)
{
    write_file_bytes("file", random_data, 4096);
    CHECK(resolves_to_bytes(read_file("file", 9000), random_data, 4096));
    CHECK(get_call_count(CALL_READ) == 1 || get_lstat("file").st_blocks == 0);
    INJECT_FAULT(.call_mask = CALL_READ, .max_length = 1000);
    CHECK(resolves_to_bytes(read_file("file", 9000), random_data, 4096));

    INJECT_FAULT(.call_mask = CALL_READ, .gate = &fixture.gate);
    struct outcome read_outcome;
    capture_outcome(&read_outcome, read_file("file", 9000));
    gate_await_arrivals(&fixture.gate, 1);
    write_file_bytes("file", random_data, 9000);
    gate_open(&fixture.gate);
    CHECK(await_completion(&read_outcome) == 0 &&
          compare_and_free_bytes(read_outcome.value, random_data, 9000));
}

FS_TEST(files_with_an_inaccurate_stat_size_are_read_completely_up_to_the_limit)
{
    evo_bytes *bytes = await_value(read_file("/proc/version", RANDOM_DATA_SIZE));
    CHECK(bytes->length > 10 && file_has_bytes("/proc/version", bytes->data, bytes->length));
    CHECK_EQ(await_status(read_file("/proc/version", bytes->length - 1)), -EFBIG);
    free(bytes);
    CHECK_EQ(await_status(read_file("/dev/zero", RANDOM_DATA_SIZE)), -EFBIG);

    /* As in /sys, the stat size exceeds the limit but the contents do not. */
    write_file_bytes("file", random_data, 4096);
    INJECT_FAULT(.call_mask = CALL_READ, .gate = &fixture.gate);
    struct outcome read_outcome;
    capture_outcome(&read_outcome, read_file("file", 100));
    gate_await_arrivals(&fixture.gate, 1);
    write_file_text("file", "small");
    gate_open(&fixture.gate);
    CHECK(await_completion(&read_outcome) == 0 &&
          compare_and_free_bytes(read_outcome.value, "small", 5));
}

static int write_to_fifo(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    write_file_bytes("fifo", random_data, 300000);
    return 0;
}

FS_TEST(a_fifo_is_read_to_its_end_and_a_timeout_ends_the_wait_for_its_writer)
{
    REQUIRE(mkfifo("fifo", 0600) == 0);
    CHECK_EQ(await_status(evo_timeout(read_file("fifo", RANDOM_DATA_SIZE), 5)), EVO_ETIMEDOUT);
    struct outcome read_outcome;
    capture_outcome(&read_outcome, read_file("fifo", RANDOM_DATA_SIZE));
    evo_finally(evo_submit(fixture.bridge, fixture.pool, write_to_fifo, NULL), NULL, NULL);
    CHECK(await_completion(&read_outcome) == 0 &&
          compare_and_free_bytes(read_outcome.value, random_data, 300000));
}

FS_TEST(read_file_waits_for_a_lease_to_be_broken)
{
    write_file_text("file", "text");
    INJECT_FAULT(.call_mask = CALL_OPEN, .max_injections = 1, .error = EWOULDBLOCK);
    CHECK(resolves_to_text(read_file("file", 100), "text"));
    CHECK_EQ(clear_fault(), 1);
}
