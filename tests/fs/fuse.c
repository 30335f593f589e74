/* The loop never waits for a file system whose daemon hangs; if it did, the test would time out.
 * The mounts are in a private mount namespace. */
#include "fs/fuse_daemon.h"
#include "fs/outcome.h"
#include "os/file_info.h"

#include <evoffload/fs.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77, CALL_COUNT = 7 };

static char test_directory[PATH_MAX];

static void remove_test_directory(void)
{
    CHECK(unlink("mount/file") == 0 && rmdir("mount") == 0 && unlink("link") == 0 &&
          chdir("/") == 0 && rmdir(test_directory) == 0);
}

static void create_test_directory(void)
{
    const char *parent = getenv("TMPDIR");
    snprintf(test_directory, sizeof test_directory, "%s/evo-fuse-XXXXXX", parent ? parent : "/tmp");
    REQUIRE(mkdtemp(test_directory) && chdir(test_directory) == 0 && mkdir("mount", 0700) == 0 &&
            symlink("mount/file", "link") == 0);
    int fd = open("mount/file", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(write(fd, "disk", 4) == 4 && close(fd) == 0);
}

static _Noreturn void skip_test(void)
{
    printf("FUSE cannot be mounted here\n");
    exit(EXIT_SKIPPED);
}

static void start_calls(struct outcome outcomes[CALL_COUNT], evo_file *root)
{
    evo_future *futures[CALL_COUNT] = {
        evo_fs_read_file(fixture.bridge, fixture.pool, "mount/file", 100),
        evo_fs_stat(fixture.bridge, fixture.pool, "link"),
        evo_fs_lstat(fixture.bridge, fixture.pool, "mount/file"),
        evo_fs_stat(fixture.bridge, fixture.pool, "mount"),
        evo_fs_open(fixture.bridge, fixture.pool, "link", O_RDONLY, 0),
        evo_fs_openat(fixture.bridge, fixture.pool, root, "mount/file", O_RDONLY, 0),
        evo_fs_open_beneath(fixture.bridge, fixture.pool, root, "mount/file"),
    };
    capture_outcome(&outcomes[0], futures[0]);
    for (int i = 1; i < CALL_COUNT; i++)
        capture_status(&outcomes[i], futures[i]);
}

static void await_calls(struct outcome outcomes[CALL_COUNT], const char *text)
{
    for (int i = 0; i < CALL_COUNT; i++)
        CHECK_EQ(await_completion(&outcomes[i]), 0);
    CHECK(outcomes[0].value && strcmp(((evo_bytes *)outcomes[0].value)->data, text) == 0);
    free(outcomes[0].value);
}

static evo_file *open_and_read(void)
{
    char text[sizeof FUSE_TEXT];
    evo_file *file = evo_file_adopt(open("link", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    REQUIRE(file && pread(evo_file_fd(file), text, sizeof text, 0) == sizeof text - 1);
    return file;
}

static void run_calls_with_stopped_daemon(pid_t daemon_pid, evo_file *root)
{
    evo_file *files[] = {open_and_read(), open_and_read(), open_and_read()};
    int fd = EVO_FULL_STAT ? open("link", O_RDONLY | O_CLOEXEC) : -1;
    REQUIRE(kill(daemon_pid, SIGSTOP) == 0 && waitpid(daemon_pid, NULL, WUNTRACED) == daemon_pid);
    struct outcome outcomes[CALL_COUNT], read_outcome, stat_outcome, close_outcome;
    CHECK_EQ(posix_fadvise(evo_file_fd(files[0]), 0, 0, POSIX_FADV_DONTNEED), 0);
    start_calls(outcomes, root);
    capture_status(&read_outcome, evo_fs_read(fixture.bridge, fixture.pool, files[0], 3, 0));
    capture_status(&stat_outcome, evo_fs_fstat(fixture.bridge, fixture.pool, files[0]));
    capture_status(&close_outcome, evo_fs_close(fixture.bridge, fixture.pool, files[1]));
    evo_file_unref(files[2]);
    evo_file *adopted_file = evo_file_adopt(fd);
    CHECK_EQ(adopted_file != NULL, EVO_FULL_STAT);
    evo_file_unref(adopted_file);
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, NULL, ".")), 0);
    CHECK(!outcomes[0].is_complete && !close_outcome.is_complete);
    REQUIRE(kill(daemon_pid, SIGCONT) == 0);
    await_calls(outcomes, FUSE_TEXT);
    CHECK(await_completion(&read_outcome) == 0 && await_completion(&stat_outcome) == 0 &&
          await_completion(&close_outcome) == 0);
    CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, files[0])), 0);
}

TEST(hung_file_system_blocks_only_workers_even_if_mounted_over_local_paths)
{
    if (unshare(CLONE_NEWNS) != 0 || mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        skip_test();
    for (unsigned attribute_timeout_seconds = 0; attribute_timeout_seconds <= 3600;
         attribute_timeout_seconds += 3600) {
        create_test_directory();
        fixture_open_loop();
        fixture.pool = POOL(.core_threads = 16);
        evo_file *root = evo_file_adopt(open(".", O_RDONLY | O_CLOEXEC));
        struct outcome outcomes[CALL_COUNT];
        start_calls(outcomes, root);
        await_calls(outcomes, "disk");

        pid_t daemon_pid = fuse_start("mount", attribute_timeout_seconds);
        if (daemon_pid < 0) {
            remove_test_directory();
            skip_test();
        }
        run_calls_with_stopped_daemon(daemon_pid, root);
        /* Repeats the calls after workers have accessed the files of the new mount. */
        run_calls_with_stopped_daemon(daemon_pid, root);
        evo_file_unref(root);
        fixture_close();
        CHECK(umount2("mount", MNT_DETACH) == 0 && kill(daemon_pid, SIGKILL) == 0 &&
              waitpid(daemon_pid, NULL, 0) == daemon_pid);
        remove_test_directory();
    }
}
