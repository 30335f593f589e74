/* evo_fs_open_beneath(), with openat2() and with the fallback path walk. */
#include "fs/directory.h"

#include <limits.h>
#include <stdio.h>

/* Returns the inode that was opened, or the status. */
static int64_t open_beneath(evo_file *root, const char *path)
{
    struct outcome outcome =
        await_outcome(evo_fs_open_beneath(fixture.bridge, fixture.pool, root, path));
    if (outcome.status < 0)
        return outcome.status;
    int64_t inode = (int64_t)evo_file_opened_info(outcome.value)->inode;
    CHECK_EQ(fcntl(evo_file_fd(outcome.value), F_GETFD), FD_CLOEXEC);
    CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, outcome.value)), 0);
    return inode;
}

static int64_t get_inode(const char *path)
{
    return (int64_t)get_lstat(path).st_ino;
}

static evo_file *create_test_tree(void)
{
    write_file_text("outside", "");
    create_directory("root");
    create_directory("root/sub");
    write_file_text("root/file", "");
    write_file_text("root/sub/é é", "");
    create_symlink("root/sub/up", "..");
    create_symlink("root/sub/to-file", "../file");
    create_symlink("root/to-sub", "sub/");
    create_symlink("root/to-outside", "../outside");
    create_symlink("root/round-trip", "../root/file");
    create_symlink("root/dangling", "none");
    create_symlink("root/loop", "loop");
    char absolute_path[PATH_MAX];
    REQUIRE(realpath("root/file", absolute_path) != NULL && mkfifo("root/fifo", 0600) == 0);
    create_symlink("root/absolute", absolute_path);
    return open_managed_file("root", O_RDONLY);
}

FS_TEST(open_beneath_opens_only_paths_inside_the_root)
{
    evo_file *root = create_test_tree();
    char overlong_path[PATH_MAX + 1] = {0};
    memset(overlong_path, '/', PATH_MAX);
    overlong_path[0] = '.';
    const struct {
        const char *path;
        int64_t result;
    } cases[] = {{".", get_inode("root")},
                 {"sub/..", get_inode("root")},
                 {"to-sub/", get_inode("root/sub")},
                 {"sub//./é é", get_inode("root/sub/é é")},
                 {"to-sub/up/sub/to-file", get_inode("root/file")},
                 {"..", -EXDEV},
                 {"../root/file", -EXDEV},
                 {"sub/../../outside", -EXDEV},
                 {"sub/up/../outside", -EXDEV},
                 {"to-outside", -EXDEV},
                 {"round-trip", -EXDEV},
                 {"absolute", -EXDEV},
                 {"/", -EXDEV},
                 {"", -ENOENT},
                 {"dangling", -ENOENT},
                 {"file/", -ENOTDIR},
                 {"file/..", -ENOTDIR},
                 {"loop", -ELOOP},
                 {"fifo", -ENXIO},
                 {overlong_path, -ENAMETOOLONG}};
    for (int walks_path = 0; walks_path < 2; walks_path++) {
        simulate_missing_openat2(walks_path);
        for (int i = 0; i < COUNT_OF(cases); i++)
            if (!CHECK_EQ(open_beneath(root, cases[i].path), cases[i].result))
                fprintf(stderr, "    for %.40s\n", cases[i].path);
    }
}

FS_TEST(fallback_walk_matches_openat2_on_random_paths)
{
    static const char *const names[] = {
        "sub", "sub",  "to-sub", "to-sub",  "up",   "up",         "..",       "..",   ".",
        "",    "file", "root",   "to-file", "loop", "to-outside", "absolute", "fifo", "outside"};
    evo_file *root = create_test_tree();
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < 500; round++) {
        char path[128] = "";
        char *end = path;
        for (int component_count = 1 + get_random_below(&rng_state, 6); component_count > 0;
             component_count--) {
            int choice_count = component_count > 1 && round % 4 != 0 ? 10 : COUNT_OF(names);
            end = stpcpy(stpcpy(end, names[get_random_below(&rng_state, choice_count)]),
                         component_count > 1 ? "/" : "");
        }
        simulate_missing_openat2(false);
        int64_t kernel_result = open_beneath(root, path);
        simulate_missing_openat2(true);
        CHECK(kernel_result != get_inode("outside") && kernel_result != get_inode("."));
        if (!CHECK_EQ(open_beneath(root, path), kernel_result))
            fprintf(stderr, "    for %s\n", path);
    }
}

FS_TEST(fallback_walk_fails_if_a_directory_is_moved_out_of_the_root)
{
    evo_file *root = create_test_tree();
    simulate_missing_openat2(true);
    /* The walk calls fstat() on each directory before it descends. This blocks the second such
     * call. */
    create_directory("root/sub/deep");
    INJECT_FAULT(.call_mask = CALL_OTHER, .skip_count = 1, .max_injections = 1,
                 .gate = &fixture.gate);
    struct outcome outcome;
    capture_status(&outcome, evo_fs_open_beneath(fixture.bridge, fixture.pool, root,
                                                 "sub/deep/../../outside"));
    gate_await_arrivals(&fixture.gate, 1);
    REQUIRE(rename("root/sub", "sub") == 0);
    gate_open(&fixture.gate);
    CHECK_EQ(await_completion(&outcome), -EXDEV);
}

FS_TEST(open_beneath_waits_for_a_lease_to_be_broken)
{
    write_file_text("file", "");
    evo_file *root = open_managed_file(".", O_RDONLY);
    for (int walks_path = 0; walks_path < 2; walks_path++) {
        simulate_missing_openat2(walks_path);
        INJECT_FAULT(.call_mask = CALL_OPEN, .max_injections = 3, .error = EWOULDBLOCK);
        CHECK_EQ(open_beneath(root, "file"), get_inode("file"));
        CHECK_EQ(clear_fault(), 3);
    }
}
