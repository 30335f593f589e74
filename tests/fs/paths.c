/* Path operations, and behaviour common to all file operations. */
#include "fs/directory.h"

#include <evoffload/stats.h>
#include <limits.h>
#include <stdio.h>

static void check_file_info(evo_future *future, const char *path)
{
    evo_file_info *info = await_value(future);
    struct stat expected = get_lstat(path);
    CHECK(info->size == (uint64_t)expected.st_size && info->blocks == (uint64_t)expected.st_blocks);
    CHECK(info->device == expected.st_dev && info->inode == expected.st_ino);
    CHECK(info->links == expected.st_nlink && info->mode == expected.st_mode);
    CHECK(info->uid == expected.st_uid && info->gid == expected.st_gid);
    CHECK_EQ(info->accessed.seconds, expected.st_atim.tv_sec);
    CHECK_EQ(info->accessed.nanoseconds, expected.st_atim.tv_nsec);
    CHECK_EQ(info->modified.seconds, expected.st_mtim.tv_sec);
    CHECK_EQ(info->modified.nanoseconds, expected.st_mtim.tv_nsec);
    CHECK_EQ(info->changed.seconds, expected.st_ctim.tv_sec);
    CHECK_EQ(info->changed.nanoseconds, expected.st_ctim.tv_nsec);
    free(info);
}

FS_TEST(stat_lstat_and_fstat_agree_with_the_system)
{
    evo_file *file = create_random_file(5000);
    create_symlink("link", "file");
    REQUIRE(link("file", "hard_link") == 0 && truncate("file", 7000) == 0);
    struct timespec times[2] = {{-86400, 5}, {1234567890, 999999999}};
    REQUIRE(utimensat(AT_FDCWD, "file", times, 0) == 0);
    check_file_info(evo_fs_stat(fixture.bridge, fixture.pool, "link"), "file");
    check_file_info(evo_fs_lstat(fixture.bridge, fixture.pool, "link"), "link");
    check_file_info(evo_fs_fstat(fixture.bridge, fixture.pool, file), "file");
    CHECK_EQ(evo_file_opened_info(file)->size, 5000);
}

FS_TEST(paths_with_any_characters_are_created_renamed_and_removed)
{
    static const char *const names[] = {"plain", "two words", "été", "a\nb", "\xff", "-%s%n"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        CHECK_EQ(await_status(evo_fs_mkdir(fixture.bridge, fixture.pool, names[i], 0772)), 0);
        CHECK_EQ(get_lstat(names[i]).st_mode & (S_IFMT | 0777), S_IFDIR | 0750);
        CHECK_EQ(await_status(evo_fs_rmdir(fixture.bridge, fixture.pool, names[i])), 0);
        write_file_text("new", "new text");
        write_file_text(names[i], "old");
        CHECK_EQ(await_status(evo_fs_rename(fixture.bridge, fixture.pool, "new", names[i])), 0);
        CHECK_EQ(await_status(evo_fs_truncate(fixture.bridge, fixture.pool, names[i], 3)), 0);
        CHECK(file_has_text(names[i], "new"));
        CHECK_EQ(await_status(evo_fs_unlink(fixture.bridge, fixture.pool, names[i])), 0);
        CHECK_EQ(count_entries("."), 0);
    }
}

FS_TEST(failure_status_is_the_errno_of_the_system_call)
{
    create_directory("directory");
    write_file_text("directory/file", "");
    create_symlink("loop", "loop");
    char overlong_path[PATH_MAX + 1] = {0};
    memset(overlong_path, 'x', PATH_MAX);
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, "")), -ENOENT);
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, "loop")), -ELOOP);
    CHECK_EQ(await_status(evo_fs_lstat(fixture.bridge, fixture.pool, overlong_path)),
             -ENAMETOOLONG);
    CHECK_EQ(await_status(evo_fs_mkdir(fixture.bridge, fixture.pool, "directory", 0777)), -EEXIST);
    CHECK_EQ(await_status(evo_fs_rmdir(fixture.bridge, fixture.pool, "directory")), -ENOTEMPTY);
    CHECK_EQ(await_status(evo_fs_rmdir(fixture.bridge, fixture.pool, "directory/file")), -ENOTDIR);
    CHECK_EQ(await_status(evo_fs_unlink(fixture.bridge, fixture.pool, "directory")), -EISDIR);
    CHECK_EQ(await_status(evo_fs_rename(fixture.bridge, fixture.pool, "none", "other")), -ENOENT);
    CHECK_EQ(await_status(evo_fs_truncate(fixture.bridge, fixture.pool, "directory", 0)), -EISDIR);
    CHECK_EQ(await_status(evo_fs_readlink(fixture.bridge, fixture.pool, "directory")), -EINVAL);
    CHECK_EQ(await_status(evo_fs_realpath(fixture.bridge, fixture.pool, "none")), -ENOENT);
    CHECK_EQ(await_status(evo_fs_list(fixture.bridge, fixture.pool, "directory/file")), -ENOTDIR);
    CHECK_EQ(await_status(evo_fs_open(fixture.bridge, fixture.pool, "none", O_RDONLY, 0)), -ENOENT);
}

FS_TEST(readlink_and_realpath_return_complete_paths)
{
    char target[1000] = {0};
    memset(target, 'x', sizeof target - 1);
    create_symlink("long", target);
    char *actual_path = await_value(evo_fs_readlink(fixture.bridge, fixture.pool, "long"));
    CHECK(strcmp(actual_path, target) == 0);
    free(actual_path);

    create_directory("directory");
    create_symlink("directory/up", "..");
    char working_directory[PATH_MAX];
    REQUIRE(getcwd(working_directory, sizeof working_directory) != NULL);
    actual_path =
        await_value(evo_fs_realpath(fixture.bridge, fixture.pool, "./directory/up/directory//.."));
    CHECK(strcmp(actual_path, working_directory) == 0);
    free(actual_path);
}

static void check_listing_types(void)
{
    static const evo_dir_entry expected[] = {
        {".hidden", S_IFREG}, {"Zoo", S_IFDIR}, {"a pipe", S_IFIFO}, {"é", S_IFLNK}};
    evo_listing *listing = await_value(evo_fs_list(fixture.bridge, fixture.pool, "."));
    REQUIRE(listing->count == COUNT_OF(expected));
    for (int i = 0; i < COUNT_OF(expected); i++) {
        CHECK(strcmp(listing->entries[i].name, expected[i].name) == 0);
        CHECK_EQ(listing->entries[i].type, expected[i].type);
    }
    free(listing);
}

FS_TEST(listing_is_sorted_and_has_types_even_without_d_type)
{
    create_symlink("é", "Zoo");
    create_directory("Zoo");
    write_file_text(".hidden", "");
    REQUIRE(mkfifo("a pipe", 0600) == 0);
    check_listing_types();
    simulate_missing_d_type();
    check_listing_types();
    evo_listing *empty_listing = await_value(evo_fs_list(fixture.bridge, fixture.pool, "Zoo"));
    CHECK_EQ(empty_listing->count, 0);
    free(empty_listing);
}

FS_TEST(a_large_listing_is_complete_and_stops_at_a_cancel)
{
    enum { ENTRY_COUNT = 2000 };
    char name[256];
    write_file_text("seed", "");
    for (int i = 0; i < ENTRY_COUNT; i++) {
        snprintf(name, sizeof name, "%04d%0*d", i, i % 250 + 1, 0);
        REQUIRE(link("seed", name) == 0);
    }
    evo_listing *listing = await_value(evo_fs_list(fixture.bridge, fixture.pool, "."));
    REQUIRE(listing->count == ENTRY_COUNT + 1);
    for (int i = 0; i < ENTRY_COUNT; i++) {
        snprintf(name, sizeof name, "%04d%0*d", i, i % 250 + 1, 0);
        CHECK(strcmp(listing->entries[i].name, name) == 0);
    }
    free(listing);

    reset_call_counts();
    INJECT_FAULT(.call_mask = CALL_READ, .skip_count = 9, .gate = &fixture.gate);
    CHECK_EQ(cancel_at_gate(evo_fs_list(fixture.bridge, fixture.pool, ".")), EVO_ECANCELED);
    CHECK_EQ(get_call_count(CALL_READ), 10);
}

FS_TEST(paths_and_data_are_copied_at_the_call)
{
    evo_file *file = open_managed_file("written", O_WRONLY | O_CREAT);
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    char old_path[] = "from", new_path[] = "to", data[] = "data";
    struct outcome replace_outcome, rename_outcome, write_outcome;
    capture_outcome(&replace_outcome,
                    evo_fs_replace(fixture.bridge, pool, old_path, data, 4, 0666));
    capture_outcome(&rename_outcome, evo_fs_rename(fixture.bridge, pool, old_path, new_path));
    capture_outcome(&write_outcome, evo_fs_write(fixture.bridge, pool, file, data, 4, 0));
    old_path[0] = new_path[0] = data[0] = 'X';
    gate_open(&fixture.gate);
    CHECK(await_completion(&replace_outcome) == 0 && await_completion(&rename_outcome) == 0 &&
          await_completion(&write_outcome) == 0);
    CHECK(file_has_text("to", "data") && file_has_text("written", "data"));
}

FS_TEST(rejected_cancelled_or_timed_out_operation_has_no_effect)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_CALLER_RUNS);
    CHECK_EQ(await_status(evo_timeout(evo_fs_mkdir(fixture.bridge, pool, "late", 0777), 1)),
             EVO_ETIMEDOUT);
    evo_scope *scope = evo_scope_new(fixture.bridge);
    struct outcome scoped_outcome;
    capture_outcome(&scoped_outcome,
                    evo_in_scope(evo_fs_mkdir(fixture.bridge, pool, "scoped", 0777), scope));
    CHECK_EQ(await_status(evo_fs_mkdir(fixture.bridge, pool, "rejected", 0777)), EVO_EFULL);
    CHECK_EQ(evo_scope_close(scope, NULL, NULL), 0);
    CHECK_EQ(await_completion(&scoped_outcome), EVO_ECANCELED);
    drain_gate(pool);
    CHECK_EQ(count_entries("."), 0);
}

FS_TEST(rename_cancelled_while_running_reports_success)
{
    write_file_text("from", "text");
    INJECT_FAULT(.call_mask = CALL_RENAME, .gate = &fixture.gate);
    CHECK_EQ(cancel_at_gate(evo_fs_rename(fixture.bridge, fixture.pool, "from", "to")), 0);
    CHECK(file_has_text("to", "text"));
}

FS_TEST(cancellation_stops_eintr_retries)
{
    evo_file *file = create_random_file(100);
    INJECT_FAULT(.call_mask = CALL_DISK, .error = EINTR, .gate = &fixture.gate);
    CHECK_EQ(cancel_at_gate(evo_fs_fsync(fixture.bridge, fixture.pool, file)), EVO_ECANCELED);
    CHECK_EQ(cancel_at_gate(evo_fs_write(fixture.bridge, fixture.pool, file, "x", 1, 0)),
             EVO_ECANCELED);
    CHECK_EQ(cancel_at_gate(evo_fs_read(fixture.bridge, fixture.pool, file, 1, EVO_FS_POSITION)),
             EVO_ECANCELED);
}

FS_TEST(blocked_default_dns_pool_does_not_starve_file_operations)
{
    evo_pool *dns_pool = evo_default_pool(EVO_DEFAULT_DNS);
    block_workers(dns_pool, (int)get_pool_stats(dns_pool).concurrency_limit);
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, NULL, ".")), 0);
    evo_pool *disk_pool = evo_default_pool(EVO_DEFAULT_DISK);
    CHECK_EQ(get_pool_stats(disk_pool).submitted, 1);
    drain_gate(dns_pool);
    CHECK(evo_pool_free(dns_pool) == 0 && evo_pool_free(disk_pool) == 0);
}

static void *call_from_other_thread(void *file)
{
    CHECK_EQ(evo_finally(evo_fs_mkdir(fixture.bridge, fixture.pool, "new", 0777), NULL, NULL),
             EVO_ETHREAD);
    CHECK_EQ(evo_finally(evo_fs_read(fixture.bridge, fixture.pool, file, 1, 0), NULL, NULL),
             EVO_ETHREAD);
    CHECK_EQ(evo_finally(evo_fs_write(fixture.bridge, fixture.pool, file, "x", 1, 0), NULL, NULL),
             EVO_ETHREAD);
    CHECK_EQ(
        evo_finally(evo_fs_close(fixture.bridge, fixture.pool, evo_file_ref(file)), NULL, NULL),
        EVO_ETHREAD);
    return NULL;
}

FS_TEST(call_from_another_thread_submits_no_task)
{
    run_on_new_thread(call_from_other_thread, create_random_file(100));
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, 0);
}

FS_TEST(failed_start_reports_its_own_error_and_not_a_previous_one)
{
    CHECK(evo_no_future(EVO_EFULL) == NULL);
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, NULL)), -EINVAL);
    CHECK(evo_no_future(EVO_EFULL) == NULL);
    INJECT_FAULT(.call_mask = CALL_ALLOCATE, .error = ENOMEM);
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, ".")), -ENOMEM);
}

FS_TEST(invalid_arguments_are_logged_with_name_and_value)
{
    evo_bridge *bridge = fixture.bridge;
    evo_file *file = create_random_file(100);
    CHECK(is_invalid_argument(evo_fs_stat(NULL, fixture.pool, "."), "bridge"));
    CHECK(
        is_invalid_argument(evo_fs_stat(bridge, fixture.pool, NULL), "evo_fs_stat: path is NULL"));
    CHECK(is_invalid_argument(evo_fs_rename(bridge, fixture.pool, "file", NULL),
                              "evo_fs_rename: new_path is NULL"));
    CHECK(is_invalid_argument(evo_fs_link(bridge, fixture.pool, NULL, "new"),
                              "evo_fs_link: old_path is NULL"));
    CHECK(is_invalid_argument(evo_fs_symlink(bridge, fixture.pool, NULL, "new"), "target is NULL"));
    CHECK(
        is_invalid_argument(evo_fs_symlink(bridge, fixture.pool, "file", NULL), ": path is NULL"));
    CHECK(is_invalid_argument(evo_fs_copy(bridge, fixture.pool, NULL, "new", 0), "source is NULL"));
    CHECK(is_invalid_argument(evo_fs_copy(bridge, fixture.pool, "file", NULL, 0),
                              "destination is NULL"));
    CHECK(is_invalid_argument(evo_fs_mkstemp(bridge, fixture.pool, NULL), "pattern is NULL"));
    CHECK(is_invalid_argument(evo_fs_mkdtemp(bridge, fixture.pool, NULL), "pattern is NULL"));
    CHECK(is_invalid_argument(evo_fs_scan(bridge, fixture.pool, ".", NULL, NULL), "visit is NULL"));
    CHECK(is_invalid_argument(evo_fs_truncate(bridge, fixture.pool, "file", -1), "length is -1,"));
    CHECK(is_invalid_argument(evo_fs_ftruncate(bridge, fixture.pool, file, -1), "length is -1,"));
    CHECK(is_invalid_argument(evo_fs_openat(bridge, fixture.pool, NULL, "file", 0, 0),
                              "directory is NULL"));
    CHECK(is_invalid_argument(evo_fs_open_beneath(bridge, fixture.pool, NULL, "file"),
                              "root is NULL"));
    CHECK(is_invalid_argument(evo_fs_close(bridge, fixture.pool, NULL),
                              "evo_fs_close: file is NULL"));
    CHECK(is_invalid_argument(evo_fs_read(bridge, fixture.pool, NULL, 1, 0),
                              "evo_fs_read: file is NULL"));
    CHECK(is_invalid_argument(evo_fs_read(bridge, fixture.pool, file, 1, -2), "offset is -2,"));
    CHECK(is_invalid_argument(evo_fs_write(bridge, fixture.pool, file, NULL, 1, 0),
                              "data is NULL, but length is 1"));
    CHECK(is_invalid_argument(evo_fs_write(bridge, fixture.pool, file, "xx", 2, INT64_MAX - 1),
                              "offset is 9223372036854775806 and length is 2,"));
    CHECK(is_invalid_argument(evo_fs_replace(bridge, fixture.pool, "file", NULL, 1, 0),
                              "data is NULL, but length is 1"));
    char expected_message[64];
    snprintf(expected_message, sizeof expected_message, "length is %zu,", (size_t)SIZE_MAX);
    CHECK(is_invalid_argument(evo_fs_replace(bridge, fixture.pool, "file", "x", SIZE_MAX, 0),
                              expected_message));
    CHECK(is_invalid_argument(evo_file_open_beneath(file, NULL), "path is NULL"));
    CHECK(is_invalid_argument(evo_file_opened_info(NULL), "file is NULL"));
    CHECK_EQ(evo_file_fd(NULL), -EINVAL);
    CHECK_LOGGED_ERROR(evo_file_read(file, NULL, 1, 0), -EINVAL, ": buffer is NULL");
    CHECK_LOGGED_ERROR(evo_file_read(file, &(char){0}, 1, -3), -EINVAL, "offset is -3,");
    CHECK_LOGGED_ERROR(evo_file_send(file, -1, 1, -4), -EINVAL, "offset is -4,");
    evo_file_time valid_time = {0, 0}, invalid_time = {0, -7};
    CHECK_LOGGED_ERROR(
        await_status(evo_fs_futime(bridge, fixture.pool, file, valid_time, invalid_time)), -EINVAL,
        "evo_fs_futime: modification_time.nanoseconds is -7,");
    CHECK(!evo_file_adopt(-1) && errno == EBADF);
    CHECK(file_has_bytes("file", random_data, 100));
}
