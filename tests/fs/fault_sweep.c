/* Injects a failure into each system call and allocation of each operation, one at a time, and
 * checks that the status matches the state of the file system. */
#include "fs/directory.h"
#include "support/proc.h"

#include <event2/buffer.h>
#include <stdio.h>

enum { FILE_SIZE = 5000 };

static struct fault next_fault;
static int injection_count;

static void enable_next_fault(void)
{
    reset_call_counts();
    set_fault(next_fault);
}

static struct outcome await_and_clear_fault(evo_future *future)
{
    struct outcome outcome = await_outcome(future);
    injection_count = clear_fault();
    CHECK_EQ(get_loop_call_count(CALL_DISK), 0);
    return outcome;
}

#define RUN_WITH_FAULT(future) (enable_next_fault(), await_and_clear_fault(future))

static int check_open(struct outcome outcome)
{
    if (outcome.status == 0) {
        CHECK_EQ(evo_file_opened_info(outcome.value)->inode, get_lstat("file").st_ino);
        CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, outcome.value)), 0);
    }
    return outcome.status;
}

static int check_read(struct outcome outcome, size_t length)
{
    CHECK(outcome.status < 0 || compare_and_free_bytes(outcome.value, random_data, length));
    return outcome.status;
}

static int check_resolved_name(struct outcome outcome)
{
    CHECK(outcome.status < 0 || strcmp(basename(outcome.value), "file") == 0);
    free(outcome.value);
    return outcome.status;
}

static int check_stat(struct outcome outcome)
{
    CHECK(outcome.status < 0 || ((evo_file_info *)outcome.value)->size == FILE_SIZE);
    free(outcome.value);
    return outcome.status;
}

static int check_truncate(struct outcome outcome)
{
    CHECK(file_has_bytes("file", random_data, outcome.status == 0 ? 10 : FILE_SIZE));
    return outcome.status;
}

static int check_existence(struct outcome outcome, const char *path, bool exists_on_success)
{
    CHECK_EQ(get_lstat(path).st_mode != 0, (outcome.status == 0) == exists_on_success);
    return outcome.status;
}

static int run_fallback_open(void)
{
    evo_file *root = open_managed_file(".", O_RDONLY);
    simulate_missing_openat2(true);
    int status = check_open(
        RUN_WITH_FAULT(evo_fs_open_beneath(fixture.bridge, fixture.pool, root, "sub/../link")));
    simulate_missing_openat2(false);
    return status;
}

static int run_grown_file_read(evo_file *file)
{
    write_file_bytes("file", random_data, 200000);
    return check_read(RUN_WITH_FAULT(evo_fs_read(fixture.bridge, fixture.pool, file, SIZE_MAX, 0)),
                      200000);
}

static int run_append(evo_file *file)
{
    int status = RUN_WITH_FAULT(evo_fs_write(fixture.bridge, fixture.pool, file,
                                             random_data + FILE_SIZE, 10, FILE_SIZE))
                     .status;
    CHECK(file_has_bytes("file", random_data, status == 0 ? FILE_SIZE + 10 : FILE_SIZE));
    return status;
}

static int run_list(void)
{
    simulate_missing_d_type();
    struct outcome outcome = RUN_WITH_FAULT(evo_fs_list(fixture.bridge, fixture.pool, "."));
    CHECK(outcome.status < 0 || ((evo_listing *)outcome.value)->count == 3);
    free(outcome.value);
    return outcome.status;
}

static int run_replace(void)
{
    REQUIRE(chmod("file", 0640) == 0);
    int status =
        RUN_WITH_FAULT(evo_fs_replace(fixture.bridge, fixture.pool, "link", "new", 3, 0666)).status;
    bool only_directory_unflushed = status < 0 && get_call_count(CALL_FSYNC) == 2;
    CHECK(status == 0 || only_directory_unflushed ? file_has_text("file", "new")
                                                  : file_has_bytes("file", random_data, FILE_SIZE));
    CHECK(count_entries(".") == 3 && get_lstat("file").st_mode == (S_IFREG | 0640));
    return status;
}

static int run_stream(evo_file *file)
{
    struct evbuffer *output = evbuffer_new();
    evo_stream_config config = {.chunk_size = 3000};
    int status = RUN_WITH_FAULT(evo_fs_stream(fixture.bridge, fixture.pool, file, 0, FILE_SIZE,
                                              output, &config))
                     .status;
    size_t length = evbuffer_get_length(output);
    CHECK_EQ(length == FILE_SIZE, status == 0);
    CHECK(length == 0 || memcmp(evbuffer_pullup(output, -1), random_data, length) == 0);
    evbuffer_free(output);
    return status;
}

/* Checks an operation that creates a fourth directory entry on success and none on failure. If
 * `length` is not 0, that entry is "new" and has `length` bytes. */
static int check_created(struct outcome outcome, size_t length)
{
    CHECK_EQ(count_entries("."), outcome.status == 0 ? 4 : 3);
    CHECK(outcome.status < 0 || length == 0 || file_has_bytes("new", random_data, length));
    CHECK(!outcome.value ||
          await_status(evo_fs_close(fixture.bridge, fixture.pool, outcome.value)) == 0);
    return outcome.status;
}

static int run_write_file(void)
{
    int status =
        RUN_WITH_FAULT(evo_fs_write_file(fixture.bridge, fixture.pool, "link", "new", 3, 0)).status;
    CHECK(status < 0 || file_has_text("file", "new"));
    return status;
}

static int check_entry_count(evo_task *task, void *unused)
{
    (void)unused;
    CHECK_EQ(((evo_listing *)evo_task_value(task))->count, 3);
    return 0;
}

enum { OPERATION_COUNT = 28 };

/* Each operation starts with "file", a symbolic link "link" to it, and the empty directory
 * "sub". */
static int run_operation(int operation_index, evo_file *file)
{
    evo_bridge *bridge = fixture.bridge;
    evo_pool *pool = fixture.pool;
    evo_file *directory = open_managed_file(".", O_RDONLY);
    evo_file *reader = open_managed_file("file", O_RDONLY);
    /* clang-format off */
    switch (operation_index) {
    case 0: return check_open(RUN_WITH_FAULT(evo_fs_open(bridge, pool, "file", O_RDONLY, 0)));
    case 1: return check_open(RUN_WITH_FAULT(evo_fs_openat(bridge, pool, directory, "file", O_RDONLY, 0)));
    case 2: return check_open(RUN_WITH_FAULT(evo_fs_open_beneath(bridge, pool, directory, "file")));
    case 3: return run_fallback_open();
    case 4: return check_read(RUN_WITH_FAULT(evo_fs_read(bridge, pool, file, 100, 0)), 100);
    case 5: return check_read(RUN_WITH_FAULT(evo_fs_read_file(bridge, pool, "file", FILE_SIZE)), FILE_SIZE);
    case 6: return run_grown_file_read(file);
    case 7: return run_append(file);
    case 8: return check_stat(RUN_WITH_FAULT(evo_fs_stat(bridge, pool, "link")));
    case 9: return check_stat(RUN_WITH_FAULT(evo_fs_fstat(bridge, pool, reader)));
    case 10: return RUN_WITH_FAULT(evo_fs_fsync(bridge, pool, file)).status;
    case 11: return RUN_WITH_FAULT(evo_fs_fdatasync(bridge, pool, file)).status;
    case 12: return check_truncate(RUN_WITH_FAULT(evo_fs_ftruncate(bridge, pool, file, 10)));
    case 13: return check_truncate(RUN_WITH_FAULT(evo_fs_truncate(bridge, pool, "file", 10)));
    case 14: return check_existence(RUN_WITH_FAULT(evo_fs_rename(bridge, pool, "file", "new")), "new", true);
    case 15: return check_existence(RUN_WITH_FAULT(evo_fs_mkdir(bridge, pool, "new", 0777)), "new", true);
    case 16: return check_existence(RUN_WITH_FAULT(evo_fs_rmdir(bridge, pool, "sub")), "sub", false);
    case 17: return check_resolved_name(RUN_WITH_FAULT(evo_fs_readlink(bridge, pool, "link")));
    case 18: return check_resolved_name(RUN_WITH_FAULT(evo_fs_realpath(bridge, pool, "link")));
    case 19: return run_list();
    case 20: return run_replace();
    case 21: return check_created(RUN_WITH_FAULT(evo_fs_copy(bridge, pool, "link", "new", EVO_FS_COPY_EXCLUSIVE)), FILE_SIZE);
    case 22: return check_created(RUN_WITH_FAULT(evo_fs_mkstemp(bridge, pool, "XXXXXX")), 0);
    case 23: return run_write_file();
    case 24: return RUN_WITH_FAULT(evo_fs_fchmod(bridge, pool, file, 0600)).status;
    case 25: return RUN_WITH_FAULT(evo_fs_scan(bridge, pool, ".", check_entry_count, NULL)).status;
    case 26: return check_open(RUN_WITH_FAULT(evo_fs_open(bridge, pool, "file", O_WRONLY, 0)));
    default: return run_stream(file);
    }
    /* clang-format on */
}

static int run_in_clean_directory(int operation_index)
{
    uint64_t descriptor_mask = proc_get_descriptor_mask();
    create_symlink("link", "file");
    create_directory("sub");
    int status = run_operation(operation_index, create_random_file(FILE_SIZE));
    close_managed_files();
    /* A close that could not allocate its task is deferred to the next file operation. */
    if (next_fault.call_mask == CALL_ALLOCATE)
        CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, ".")), 0);
    CHECK_EQ(proc_get_descriptor_mask(), descriptor_mask);
    clear_test_directory();
    return status;
}

/* Returns the number of injected faults that made their operation fail. */
static int sweep_faults(int call_mask, int error)
{
    fixture.pool = POOL(.name = "sweep", .core_threads = 1, .prestart = true);
    int failure_count = 0;
    for (int operation_index = 0; operation_index < OPERATION_COUNT; operation_index++) {
        next_fault = (struct fault){.call_mask = call_mask, .max_injections = 1, .error = error};
        do {
            int status = run_in_clean_directory(operation_index);
            if (!CHECK(status == 0 || (status == -error && injection_count > 0)))
                fprintf(stderr, "    operation %d, call %d: %d\n", operation_index,
                        next_fault.skip_count, status);
            failure_count += status < 0;
            next_fault.skip_count++;
        } while (injection_count > 0);
        CHECK(next_fault.skip_count > 1);
    }
    return failure_count;
}

FS_TEST(no_interrupted_call_fails_its_operation)
{
    CHECK_EQ(sweep_faults(CALL_DISK, EINTR), 0);
}

FS_TEST(disk_error_in_any_system_call_is_reported_accurately)
{
    CHECK(sweep_faults(CALL_DISK, EIO) >= OPERATION_COUNT);
}

FS_TEST(failure_of_any_allocation_is_reported_accurately)
{
    CHECK(sweep_faults(CALL_ALLOCATE, ENOMEM) >= OPERATION_COUNT);
}
