/* Copying, writing and scanning, temporary names, and timestamps. libuv.c covers the common
 * cases. */
#include "fs/directory.h"

#include <evoffload/stats.h>
#include <stdio.h>

static int copy_file(const char *source, const char *destination)
{
    return await_status(evo_fs_copy(fixture.bridge, fixture.pool, source, destination, 0));
}

FS_TEST(copy_is_complete_even_if_the_stat_size_is_inaccurate)
{
    write_file_bytes("file", random_data, RANDOM_DATA_SIZE);
    REQUIRE(chmod("file", 04750) == 0);
    CHECK(copy_file("file", "copy") == 0 && file_has_bytes("copy", random_data, RANDOM_DATA_SIZE));
    CHECK_EQ(get_lstat("copy").st_mode, S_IFREG | 0750);
    evo_bytes *version =
        await_value(evo_fs_read_file(fixture.bridge, fixture.pool, "/proc/version", 9999));
    INJECT_FAULT(.call_mask = CALL_WRITE, .max_length = 7);
    CHECK(copy_file("/proc/version", "copy") == 0 && version->length > 0 &&
          file_has_text("copy", version->data));
    free(version);
}

FS_TEST(failed_copy_removes_only_a_file_that_it_created)
{
    write_file_text("kept", "kept");
    REQUIRE(mkfifo("fifo", 0600) == 0);
    CHECK(copy_file(".", "kept") == -EISDIR && copy_file("fifo", "kept") == -ENXIO);
    CHECK(copy_file("kept", "fifo") == -ENXIO && copy_file("kept", "kept") == 0 &&
          file_has_text("kept", "kept"));
    INJECT_FAULT(.call_mask = CALL_WRITE, .error = ENOSPC);
    CHECK(copy_file("/proc/version", "new") == -ENOSPC &&
          copy_file("/proc/version", "kept") == -ENOSPC);
    INJECT_FAULT(.call_mask = CALL_OPEN, .gate = &fixture.gate);
    CHECK_EQ(cancel_at_gate(evo_fs_copy(fixture.bridge, fixture.pool, "kept", "new", 0)),
             EVO_ECANCELED);
    CHECK_EQ(count_entries("."), 2);
    CHECK(is_invalid_argument(evo_fs_copy(fixture.bridge, fixture.pool, "kept", "new", 2),
                              "flags is 2,"));
}

FS_TEST(whole_files_are_written_in_place_and_in_order)
{
    struct outcome first_write, second_write;
    capture_outcome(&first_write, evo_fs_write_file(fixture.bridge, fixture.pool, "file",
                                                    random_data, RANDOM_DATA_SIZE, 0662));
    capture_outcome(&second_write,
                    evo_fs_write_file(fixture.bridge, fixture.pool, "file", "short", 5, 0600));
    CHECK(await_completion(&first_write) == 0 && await_completion(&second_write) == 0 &&
          file_has_text("file", "short"));
    CHECK_EQ(get_lstat("file").st_mode, S_IFREG | 0640);
    REQUIRE(mkfifo("fifo", 0600) == 0);
    CHECK_EQ(await_status(evo_fs_write_file(fixture.bridge, fixture.pool, "fifo", "x", 1, 0)),
             -ENXIO);
    CHECK_EQ(await_status(evo_fs_write_file(fixture.bridge, fixture.pool, "/dev/full", "x", 1, 0)),
             -ENOSPC);
}

FS_TEST(temporary_entries_are_unique_and_private_to_their_owner)
{
    char *directory_path = await_value(evo_fs_mkdtemp(fixture.bridge, fixture.pool, "é XXXXXX"));
    evo_file *file = await_value(evo_fs_mkstemp(fixture.bridge, fixture.pool, "é XXXXXX"));
    CHECK_EQ(get_lstat(directory_path).st_mode, S_IFDIR | 0700);
    CHECK_EQ(get_lstat(evo_file_temporary_path(file)).st_mode, S_IFREG | 0600);
    CHECK(await_status(write_text(file, "x", 0)) == 0 &&
          file_has_text(evo_file_temporary_path(file), "x"));
    CHECK(fcntl(evo_file_fd(file), F_GETFD) == FD_CLOEXEC &&
          !evo_file_temporary_path(create_random_file(0)));
    evo_file_unref(file);
    free(directory_path);
}

FS_TEST(timestamp_is_set_exactly_or_unchanged_or_set_to_the_current_time)
{
    evo_file *file = create_random_file(0);
    evo_file_time negative_time = {-5, 999999999}, current_time = {0, EVO_FS_TIME_NOW},
                  unchanged_time = {0, EVO_FS_TIME_KEEP};
    CHECK_EQ(await_status(
                 evo_fs_futime(fixture.bridge, fixture.pool, file, negative_time, negative_time)),
             0);
    CHECK_EQ(await_status(
                 evo_fs_utime(fixture.bridge, fixture.pool, "file", unchanged_time, current_time)),
             0);
    struct stat info = get_lstat("file");
    CHECK(info.st_atim.tv_sec == -5 && info.st_atim.tv_nsec == 999999999);
    CHECK_EQ(info.st_mtim.tv_sec, info.st_ctim.tv_sec);
    CHECK_EQ(await_status(evo_fs_utime(fixture.bridge, fixture.pool, "file", unchanged_time,
                                       (evo_file_time){0, UTIME_NOW})),
             -EINVAL);
}

enum { ENTRY_COUNT = 2500 };

static struct {
    int visit_counts[ENTRY_COUNT], batch_count, failing_batch;
    evo_promise *resume_promise;
} scan_state;

static int visit_batch(evo_task *task, void *should_suspend)
{
    const evo_listing *batch = evo_task_value(task);
    CHECK(evo_on_loop_thread() && batch->count > 0 && batch->count <= 1024);
    for (size_t i = 0; i < batch->count; i++)
        scan_state.visit_counts[strtol(batch->entries[i].name, NULL, 10)] +=
            S_ISLNK(batch->entries[i].type);
    if (++scan_state.batch_count == scan_state.failing_batch)
        return -EDOM;
    return should_suspend && scan_state.batch_count == 1
               ? evo_compose(
                     task, evo_promise_new(fixture.bridge, &scan_state.resume_promise, NULL, NULL))
               : 0;
}

static evo_future *start_scan(const char *path, void *should_suspend)
{
    memset(&scan_state, 0, sizeof scan_state);
    return evo_fs_scan(fixture.bridge, fixture.pool, path, visit_batch, should_suspend);
}

static void create_entries(void)
{
    char name[16];
    for (int i = 0; i < ENTRY_COUNT; i++) {
        snprintf(name, sizeof name, "%d", i);
        create_symlink(name, "x");
    }
}

FS_TEST(scan_visits_each_entry_once_and_waits_for_its_visitor_and_for_capacity)
{
    CHECK(await_status(start_scan(".", NULL)) == 0 && scan_state.batch_count == 0);
    create_entries();
    fixture.pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE);
    INJECT_FAULT(.call_mask = CALL_READ, .skip_count = 1500, .max_injections = 1, .error = EINTR);
    struct outcome scan_outcome;
    capture_outcome(&scan_outcome, start_scan(".", &scan_state));
    RUN_LOOP_UNTIL(scan_state.resume_promise != NULL);
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, 1);
    block_workers(fixture.pool, 1);
    evo_promise_complete(scan_state.resume_promise, 0, NULL, NULL);
    RUN_LOOP_UNTIL(get_pool_stats(fixture.pool).waiting_tasks > 0);
    gate_open(&fixture.gate);
    CHECK(await_completion(&scan_outcome) == 0 && !scan_outcome.value &&
          scan_state.batch_count == 3 && clear_fault() == 1);
    for (int i = 0; i < ENTRY_COUNT; i++)
        CHECK_EQ(scan_state.visit_counts[i], 1);
}

FS_TEST(scan_stops_on_error_or_cancellation)
{
    create_entries();
    CHECK_EQ(await_status(start_scan("none", NULL)), -ENOENT);
    evo_future *failing_scan = start_scan(".", NULL);
    scan_state.failing_batch = 2;
    CHECK(await_status(failing_scan) == -EDOM && scan_state.batch_count == 2);
    INJECT_FAULT(.call_mask = CALL_READ, .gate = &fixture.gate);
    CHECK(cancel_at_gate(start_scan(".", NULL)) == EVO_ECANCELED && scan_state.batch_count == 0);
}

FS_TEST(copy_overwrites_a_file_that_it_cannot_chmod_unless_that_adds_readers)
{
    static const struct {
        mode_t source_mode;
        int expected_status;
    } cases[] = {{0664, 0}, {0644, 0}, {0755, 0}, {0640, -EPERM}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_file_text("source", "new");
        write_file_text("target", "old");
        REQUIRE(chmod("source", cases[i].source_mode) == 0 && chmod("target", 0664) == 0);
        INJECT_FAULT(.call_mask = CALL_CHMOD, .error = EPERM);
        CHECK_EQ(copy_file("source", "target"), cases[i].expected_status);
        CHECK(file_has_text("target", cases[i].expected_status == 0 ? "new" : "old"));
        CHECK_EQ(get_lstat("target").st_mode, S_IFREG | 0664);
    }
}
