/* The guard that fails this suite if the library makes a file-system call on a loop thread. */
#include "fs/directory.h"
#include "fs/transfer.h"
#include "support/loop_io_guard.h"
#include "support/proc.h"

#include <stdio.h>

static char violations[256];

static void record_violation(const char *function_name)
{
    size_t length = strlen(violations);
    snprintf(violations + length, sizeof violations - length, "%s ", function_name);
}

/* Calls internal functions that are meant for workers. */
static int open_and_close_file(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    evo_file *file;
    int status = evo_file_open_sync("file", O_RDONLY, 0, &file);
    return status < 0 ? status : evo_file_close(file);
}

FS_TEST(guard_reports_file_system_calls_on_a_loop_thread_only)
{
    write_file_text("file", "text");
    evo_file *file = open_managed_file("file", O_RDONLY);
    set_loop_io_handler(record_violation);
    CHECK_EQ(await_status(evo_submit(fixture.bridge, fixture.pool, open_and_close_file, NULL)), 0);
    CHECK_EQ(strlen(violations), 0);

    CHECK_EQ(open_and_close_file(NULL, NULL), 0);
    CHECK(strstr(violations, "open") && strstr(violations, "stat") && strstr(violations, "close"));
    evo_bytes *bytes = NULL;
    CHECK_EQ(evo_read_bytes(&(struct evo_fs_request){.file = file}, 0, 4, &bytes), 0);
    CHECK(compare_and_free_bytes(bytes, "text", 4) && strstr(violations, "pread"));
    set_loop_io_handler(NULL);
}

FS_TEST(close_without_memory_is_deferred_to_the_next_file_operation)
{
    write_file_text("file", "text");
    int fd = open("file", O_RDWR | O_CLOEXEC);
    evo_file *file = evo_file_adopt(fd);
    struct outcome close_outcome;
    capture_status(&close_outcome, evo_fs_close(fixture.bridge, fixture.pool, evo_file_ref(file)));
    INJECT_FAULT(.call_mask = CALL_ALLOCATE, .error = ENOMEM);
    evo_file_unref(file);
    CHECK(clear_fault() > 0);
    CHECK_EQ(await_completion(&close_outcome), -ENOMEM);
    CHECK_EQ(get_call_count(CALL_CLOSE), 0);
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, "file")), 0);
    CHECK(!proc_is_descriptor_open(fd));
}
