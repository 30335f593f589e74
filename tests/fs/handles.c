/* Opening and closing files. The fixture also checks that no test leaks a descriptor. */
#include "fs/directory.h"
#include "support/proc.h"

static evo_file *create_file(void)
{
    return await_value(evo_fs_open(fixture.bridge, fixture.pool, "file", O_RDWR | O_CREAT, 0662));
}

FS_TEST(open_creates_with_its_mode_and_closes_on_exec)
{
    evo_file *file = create_file();
    int fd = evo_file_fd(file);
    CHECK_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    CHECK_EQ(get_lstat("file").st_mode, S_IFREG | 0640);
    CHECK_EQ(evo_file_opened_info(file)->inode, get_lstat("file").st_ino);
    CHECK_EQ(await_status(evo_fs_open(fixture.bridge, fixture.pool, "file", O_CREAT | O_EXCL, 0)),
             -EEXIST);
    CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, file)), 0);
    CHECK(!proc_is_descriptor_open(fd));
    CHECK_EQ(get_loop_call_count(CALL_DISK), 0);
}

FS_TEST(openat_follows_its_directory_through_a_rename)
{
    create_directory("directory");
    write_file_text("directory/file", "inside");
    evo_file *directory = open_managed_file("directory", O_RDONLY);
    REQUIRE(renameat(AT_FDCWD, "directory", AT_FDCWD, "moved") == 0);
    evo_file *file =
        await_value(evo_fs_openat(fixture.bridge, fixture.pool, directory, "file", O_RDONLY, 0));
    CHECK(resolves_to_text(evo_fs_read(fixture.bridge, fixture.pool, file, 100, 0), "inside"));
    evo_file_unref(file);
}

FS_TEST(an_open_that_succeeds_after_a_cancel_is_closed_off_the_loop)
{
    uint64_t descriptor_mask = proc_get_descriptor_mask();
    INJECT_FAULT(.call_mask = CALL_OPEN, .gate = &fixture.gate);
    struct spy next_stage = {0};
    evo_future *open = evo_fs_open(fixture.bridge, fixture.pool, "file", O_RDWR | O_CREAT, 0600);
    CHECK_EQ(cancel_at_gate(evo_then_loop(open, run_spy, &next_stage)), EVO_ECANCELED);
    CHECK(S_ISREG(get_lstat("file").st_mode) && read_counter(&next_stage.run_count) == 0);
    CHECK_EQ(proc_get_descriptor_mask(), descriptor_mask);
    CHECK(get_call_count(CALL_CLOSE) == 1 && get_loop_call_count(CALL_CLOSE) == 0);
}

static int open_gate_and_keep_error(evo_task *task, void *unused)
{
    (void)unused;
    gate_open(&fixture.gate);
    return evo_task_error(task);
}

FS_TEST(an_open_that_succeeds_after_its_timeout_is_closed)
{
    uint64_t descriptor_mask = proc_get_descriptor_mask();
    INJECT_FAULT(.call_mask = CALL_OPEN, .gate = &fixture.gate);
    evo_future *open = evo_fs_open(fixture.bridge, fixture.pool, "file", O_RDWR | O_CREAT, 0600);
    gate_await_arrivals(&fixture.gate, 1);
    open = evo_recover_loop(evo_timeout(open, 1), open_gate_and_keep_error, NULL);
    CHECK_EQ(await_status(open), EVO_ETIMEDOUT);
    CHECK(S_ISREG(get_lstat("file").st_mode));
    CHECK_EQ(proc_get_descriptor_mask(), descriptor_mask);
    CHECK_EQ(get_loop_call_count(CALL_CLOSE), 0);
}

FS_TEST(an_open_whose_result_was_never_delivered_is_closed_with_the_bridge)
{
    struct outcome open_outcome;
    capture_outcome(&open_outcome,
                    evo_fs_open(fixture.bridge, fixture.pool, "file", O_RDWR | O_CREAT, 0600));
    await_idle(fixture.pool);
    free_bridge();
    CHECK(open_outcome.is_complete && open_outcome.status == EVO_ECANCELED && !open_outcome.value);
    CHECK_EQ(get_call_count(CALL_CLOSE), 1);
}

FS_TEST(close_waits_for_operations_and_for_other_references)
{
    evo_file *file = create_file();
    int fd = evo_file_fd(file);
    INJECT_FAULT(.call_mask = CALL_WRITE, .gate = &fixture.gate);
    struct outcome write_outcome, first_close, second_close;
    capture_outcome(&write_outcome, evo_fs_write(fixture.bridge, fixture.pool, file, "late", 4, 0));
    capture_outcome(&first_close, evo_fs_close(fixture.bridge, fixture.pool, evo_file_ref(file)));
    capture_outcome(&second_close, evo_fs_close(fixture.bridge, fixture.pool, file));
    gate_await_arrivals(&fixture.gate, 1);
    run_loop_once();
    CHECK(!first_close.is_complete && !second_close.is_complete && proc_is_descriptor_open(fd));
    gate_open(&fixture.gate);
    CHECK(await_completion(&first_close) == 0 && await_completion(&second_close) == 0 &&
          await_completion(&write_outcome) == 0);
    CHECK(file_has_text("file", "late") && !proc_is_descriptor_open(fd));
}

FS_TEST(file_is_closed_off_the_loop_if_the_pool_is_full_or_the_close_is_cancelled)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_CALLER_RUNS);
    evo_file *cancelled_file = create_file();
    evo_file *rejected_file = create_file();
    int fds[] = {evo_file_fd(cancelled_file), evo_file_fd(rejected_file)};
    struct outcome queued_close;
    evo_future *future =
        capture_outcome(&queued_close, evo_fs_close(fixture.bridge, pool, cancelled_file));
    CHECK_EQ(await_status(evo_fs_close(fixture.bridge, pool, rejected_file)), 0);
    CHECK(proc_is_descriptor_open(fds[0]) && !proc_is_descriptor_open(fds[1]));
    evo_cancel(future);
    CHECK_EQ(await_completion(&queued_close), EVO_ECANCELED);
    AWAIT(!proc_is_descriptor_open(fds[0]));
    CHECK_EQ(get_loop_call_count(CALL_CLOSE), 0);
}

FS_TEST(a_failed_close_is_reported_or_logged_and_never_repeated)
{
    INJECT_FAULT(.call_mask = CALL_CLOSE, .error = EINTR);
    CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, create_file())), 0);
    INJECT_FAULT(.call_mask = CALL_CLOSE, .error = EDQUOT);
    CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, create_file())), -EDQUOT);
    CHECK_EQ(await_status(
                 evo_fs_close(fixture.bridge, create_full_pool(EVO_REJECT_ABORT), create_file())),
             -EDQUOT);
    CHECK_EQ(log_get_line_count(), 0);
    evo_file_unref(create_file());
    AWAIT(log_contains("closing a file failed"));
    CHECK_EQ(get_call_count(CALL_CLOSE), 4);
}

FS_TEST(failed_close_is_logged_if_its_chain_has_timed_out)
{
    evo_file *file = create_file();
    CHECK_EQ(await_status(
                 evo_timeout(evo_fs_close(fixture.bridge, fixture.pool, evo_file_ref(file)), 0)),
             EVO_ETIMEDOUT);
    INJECT_FAULT(.call_mask = CALL_CLOSE, .error = EDQUOT);
    evo_file_unref(file);
    AWAIT(log_contains("closing a file failed"));
}

FS_TEST(a_failed_adoption_leaves_the_descriptor_with_the_caller)
{
    int fd = open(".", O_RDONLY | O_CLOEXEC);
    INJECT_FAULT(.call_mask = CALL_ALLOCATE, .error = ENOMEM);
    CHECK(!evo_file_adopt(fd) && errno == ENOMEM);
    clear_fault();
    CHECK_EQ(close(fd), 0);
}

static int read_synchronously(evo_task *task, void *root)
{
    (void)task;
    evo_file *file = evo_file_open_beneath(root, "file");
    char buffer[64];
    CHECK_EQ(evo_file_read(file, buffer, sizeof buffer, 60), 40);
    CHECK(memcmp(buffer, random_data + 60, 40) == 0);
    CHECK_EQ(evo_file_read(root, buffer, sizeof buffer, 0), -EISDIR);
    evo_file_unref(file);
    return 0;
}

FS_TEST(synchronous_calls_run_on_a_worker_and_fail_on_a_loop_thread)
{
    evo_file *file = create_random_file(100);
    evo_file *root = open_managed_file(".", O_RDONLY);
    char byte;
    CHECK_EQ(evo_file_read(file, &byte, 1, 0), EVO_EBLOCKING);
    CHECK(!evo_file_open_beneath(root, "file") && errno == -EVO_EBLOCKING);
    INJECT_FAULT(.call_mask = CALL_READ, .max_length = 7);
    CHECK_EQ(await_status(evo_submit(fixture.bridge, fixture.pool, read_synchronously, root)), 0);
}

FS_TEST(fstat_waits_for_an_earlier_fchmod_on_another_pool)
{
    write_file_text("file", "text");
    evo_file *file = open_managed_file("file", O_RDONLY);
    struct outcome chmod_outcome, stat_outcome;
    capture_outcome(
        &chmod_outcome,
        evo_fs_fchmod(fixture.bridge, create_busy_pool(1, EVO_REJECT_ABORT), file, 0400));
    capture_outcome(&stat_outcome, evo_fs_fstat(fixture.bridge, fixture.pool, file));
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(((evo_file_info *)stat_outcome.value)->mode, S_IFREG | 0400);
    free(stat_outcome.value);
}

FS_TEST(direct_io_uses_aligned_buffers)
{
    enum { PAGE_BYTES = 4096 };
    write_file_bytes("file", random_data, 100);
    int fd = open("file", O_RDWR | O_DIRECT | O_CLOEXEC);
    if (fd < 0) {
        CHECK_EQ(errno, EINVAL); /* This file system has no direct I/O. */
        return;
    }
    evo_file *file = adopt_managed_file(fd);
    CHECK(resolves_to_bytes(read_at(file, PAGE_BYTES, 0), random_data, 100));
    CHECK_EQ(await_status(
                 evo_fs_write(fixture.bridge, fixture.pool, file, random_data, 2 * PAGE_BYTES, 0)),
             0);
    CHECK(resolves_to_bytes(read_at(file, 4 * PAGE_BYTES, PAGE_BYTES), random_data + PAGE_BYTES,
                            PAGE_BYTES));
}

/* Each call is repeated, so that the second one finds the file in the kernel's caches. */
FS_TEST(calls_on_a_cached_file_run_on_the_pool)
{
    enum { CALLS_PER_ROUND = 9, ROUND_COUNT = 2 };
    write_file_text("file", "text");
    evo_file *root = open_managed_file(".", O_RDONLY);
    for (int round = 0; round < ROUND_COUNT; round++) {
        evo_file *file =
            await_value(evo_fs_open(fixture.bridge, fixture.pool, "file", O_RDONLY, 0));
        CHECK(resolves_to_text(read_at(file, 4, 0), "text"));
        CHECK_EQ(await_status(evo_fs_fstat(fixture.bridge, fixture.pool, file)), 0);
        CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, file)), 0);
        CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, "file")), 0);
        CHECK_EQ(await_status(evo_fs_lstat(fixture.bridge, fixture.pool, "file")), 0);
        CHECK(resolves_to_text(evo_fs_read_file(fixture.bridge, fixture.pool, "file", 4), "text"));
        CHECK_EQ(
            await_status(evo_fs_openat(fixture.bridge, fixture.pool, root, "file", O_RDONLY, 0)),
            0);
        CHECK_EQ(await_status(evo_fs_open_beneath(fixture.bridge, fixture.pool, root, "file")), 0);
    }
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, ROUND_COUNT * CALLS_PER_ROUND);
}
