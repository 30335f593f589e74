/* evo_fs_replace(). fault_sweep.c injects a failure into each of its system calls. */
#include "fs/directory.h"

#include <endian.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

enum { OTHER_USER_ID = 4321 };

static evo_future *start_replace(const char *path, const char *text)
{
    return evo_fs_replace(fixture.bridge, fixture.pool, path, text, strlen(text), 0666);
}

static int replace_text(const char *path, const char *text)
{
    return await_status(start_replace(path, text));
}

FS_TEST(new_file_gets_the_given_mode_and_an_existing_file_keeps_its_mode)
{
    CHECK_EQ(await_status(evo_fs_replace(fixture.bridge, fixture.pool, "né ici", NULL, 0, 0666)),
             0);
    CHECK(file_has_text("né ici", "") && get_lstat("né ici").st_mode == (S_IFREG | 0644));
    static const mode_t modes[] = {0600, 0444, 0777, 04750};
    for (int i = 0; i < COUNT_OF(modes); i++) {
        REQUIRE(chmod("né ici", modes[i]) == 0);
        CHECK_EQ(await_status(evo_fs_replace(fixture.bridge, fixture.pool, "né ici",
                                             random_data + i, 9000, 0)),
                 0);
        CHECK_EQ(get_lstat("né ici").st_mode, S_IFREG | modes[i]);
        CHECK(file_has_bytes("né ici", random_data + i, 9000));
    }
    CHECK_EQ(count_entries("."), 1);
}

FS_TEST(the_contents_are_flushed_before_the_rename_and_the_directory_after_it)
{
    write_file_text("file", "old");
    evo_file *reader = open_managed_file("file", O_RDONLY);
    INJECT_FAULT(.call_mask = CALL_RENAME, .gate = &fixture.gate);
    struct outcome replace_outcome;
    capture_outcome(&replace_outcome, start_replace("file", "new"));
    gate_await_arrivals(&fixture.gate, 1);
    CHECK(get_call_count(CALL_FSYNC) == 1 && file_has_text("file", "old"));
    gate_open(&fixture.gate);
    CHECK_EQ(await_completion(&replace_outcome), 0);
    CHECK(get_call_count(CALL_FSYNC) == 2 && file_has_text("file", "new"));
    CHECK(resolves_to_text(evo_fs_read(fixture.bridge, fixture.pool, reader, 100, 0), "old"));
}

FS_TEST(only_a_failure_to_flush_the_directory_leaves_the_new_contents)
{
    write_file_text("file", "old");
    INJECT_FAULT(.call_mask = CALL_WRITE, .error = ENOSPC);
    CHECK(replace_text("file", "new") == -ENOSPC && file_has_text("file", "old"));
    INJECT_FAULT(.call_mask = CALL_FSYNC, .error = EIO);
    CHECK(replace_text("file", "new") == -EIO && file_has_text("file", "old"));
    INJECT_FAULT(.call_mask = CALL_FSYNC, .skip_count = 1, .error = EIO);
    CHECK(replace_text("file", "new") == -EIO && file_has_text("file", "new"));
    /* Some file systems cannot flush a directory at all. */
    INJECT_FAULT(.call_mask = CALL_FSYNC, .skip_count = 1, .error = EINVAL);
    CHECK(replace_text("file", "newer") == 0 && file_has_text("file", "newer"));
    CHECK_EQ(count_entries("."), 1);
}

FS_TEST(cancelled_replace_reports_whether_it_took_effect)
{
    write_file_text("file", "old");
    INJECT_FAULT(.call_mask = CALL_FSYNC, .gate = &fixture.gate);
    CHECK(cancel_at_gate(start_replace("file", "new")) == EVO_ECANCELED &&
          file_has_text("file", "old"));
    INJECT_FAULT(.call_mask = CALL_RENAME, .gate = &fixture.gate);
    CHECK(cancel_at_gate(start_replace("file", "new")) == 0 && file_has_text("file", "new"));
    CHECK_EQ(count_entries("."), 1);
}

FS_TEST(readers_get_one_complete_version_during_concurrent_replacements)
{
    enum { WRITER_COUNT = 3, FILE_SIZE = 100000 };
    write_file_bytes("file", random_data, FILE_SIZE);
    struct outcome writes[WRITER_COUNT];
    for (int i = 0; i < WRITER_COUNT; i++)
        capture_outcome(&writes[i], evo_fs_replace(fixture.bridge, fixture.pool, "file",
                                                   random_data + i, FILE_SIZE - i, 0));
    for (int i = 0; i < WRITER_COUNT; i += writes[i].is_complete) {
        evo_bytes *bytes =
            await_value(evo_fs_read_file(fixture.bridge, fixture.pool, "file", FILE_SIZE));
        size_t version = FILE_SIZE - bytes->length;
        REQUIRE(version < WRITER_COUNT &&
                compare_and_free_bytes(bytes, random_data + version, FILE_SIZE - version));
        CHECK_EQ(writes[i].status, 0);
    }
    CHECK_EQ(count_entries("."), 1);
}

FS_TEST(symbolic_links_are_preserved_and_their_target_is_replaced)
{
    create_directory("directory");
    create_symlink("first", "directory/second");
    create_symlink("directory/second", "target");
    CHECK(replace_text("first", "created") == 0 && file_has_text("directory/target", "created"));
    char absolute_path[PATH_MAX];
    REQUIRE(realpath("first", absolute_path) != NULL);
    create_symlink("absolute", absolute_path);
    CHECK(replace_text("absolute", "new") == 0 && file_has_text("directory/target", "new"));
    CHECK(S_ISLNK(get_lstat("first").st_mode) && S_ISLNK(get_lstat("directory/second").st_mode));
    CHECK(count_entries(".") == 3 && count_entries("directory") == 2);
}

FS_TEST(replace_requires_a_regular_file_and_a_valid_path_length)
{
    create_directory("directory");
    create_symlink("loop", "loop");
    REQUIRE(mkfifo("fifo", 0600) == 0);
    CHECK_EQ(replace_text("directory", "x"), -EISDIR);
    CHECK_EQ(replace_text("directory/", "x"), -EISDIR);
    CHECK_EQ(replace_text("fifo", "x"), -ENXIO);
    CHECK_EQ(replace_text("loop", "x"), -ELOOP);
    CHECK_EQ(replace_text("", "x"), -ENOENT);
    CHECK_EQ(replace_text("none/file", "x"), -ENOENT);
    char name[PATH_MAX + 1] = {0};
    CHECK_EQ(replace_text(memset(name, 'n', NAME_MAX), "x"), 0);
    CHECK_EQ(replace_text(memset(name, 'n', NAME_MAX + 1), "x"), -ENAMETOOLONG);
    CHECK_EQ(replace_text(memset(name, 'n', PATH_MAX), "x"), -ENAMETOOLONG);
    CHECK_EQ(count_entries("."), 4);
}

/* Returns false if the process lacks the privilege, in which case the test skips its remaining
 * steps. */
static bool chown_to_other_user(const char *path)
{
    return lchown(path, OTHER_USER_ID, OTHER_USER_ID) == 0 ||
           !CHECK(errno == EPERM || errno == EINVAL);
}

FS_TEST(owner_is_preserved_or_the_set_id_bits_are_cleared)
{
    write_file_text("file", "old");
    if (!chown_to_other_user("file"))
        return;
    REQUIRE(chmod("file", 06755) == 0);
    CHECK_EQ(replace_text("file", "new"), 0);
    struct stat info = get_lstat("file");
    CHECK(info.st_uid == OTHER_USER_ID && info.st_gid == OTHER_USER_ID &&
          info.st_mode == (S_IFREG | 06755));
    INJECT_FAULT(.call_mask = CALL_CHOWN, .error = EPERM);
    CHECK_EQ(replace_text("file", "newer"), 0);
    CHECK(get_lstat("file").st_uid == geteuid() && get_lstat("file").st_mode == (S_IFREG | 0755));
}

/* The next three functions affect only the worker that runs them. */
static int install_seccomp_filter(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 &&
           prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}) == 0;
}

static int drop_chown_capability(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct capability_sets[2];
    REQUIRE(syscall(SYS_capget, &header, capability_sets) == 0);
    capability_sets->effective &= ~(1U << CAP_CHOWN);
    return (int)syscall(SYS_capset, &header, capability_sets);
}

static int join_other_group(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    return (int)syscall(SYS_setgroups, 1, &(gid_t){OTHER_USER_ID});
}

/* systemd's @privileged set includes fchown(), and by default its filters kill the process. */
ONLY_IF(EVO_LINUX_EXTRAS, chown_without_permission_is_not_attempted_under_seccomp)
FS_TEST(chown_without_permission_is_not_attempted_under_seccomp)
{
    fixture.pool = POOL(.core_threads = 1, .max_threads = 1);
    write_file_text("file", "old");
    if (!chown_to_other_user("file") ||
        !await_status(evo_submit(fixture.bridge, fixture.pool, install_seccomp_filter, NULL)))
        return;
    CHECK(replace_text("file", "1") == 0 && get_lstat("file").st_uid == OTHER_USER_ID);

    CHECK_EQ(await_status(evo_submit(fixture.bridge, fixture.pool, drop_chown_capability, NULL)),
             0);
    reset_call_counts();
    CHECK(replace_text("file", "2") == 0 && get_call_count(CALL_CHOWN) == 0);

    CHECK_EQ(await_status(evo_submit(fixture.bridge, fixture.pool, join_other_group, NULL)), 0);
    CHECK(chown_to_other_user("file") && replace_text("file", "3") == 0);
    CHECK(get_call_count(CALL_CHOWN) == 1 && get_lstat("file").st_gid == OTHER_USER_ID);
}

FS_TEST(mode_is_restricted_if_the_group_cannot_be_preserved)
{
    static const mode_t modes[][2] = {{0640, 0600}, {0664, 0644}, {0604, 0600}, {0755, 0755}};
    for (int i = 0; i < COUNT_OF(modes); i++) {
        write_file_text("file", "old");
        if (!chown_to_other_user("file"))
            return;
        REQUIRE(chmod("file", modes[i][0]) == 0);
        INJECT_FAULT(.call_mask = CALL_CHOWN, .error = EPERM);
        CHECK_EQ(replace_text("file", "new"), 0);
        CHECK_EQ(get_lstat("file").st_mode, S_IFREG | modes[i][1]);
    }
}

FS_TEST(mode_is_restricted_to_the_owner_if_the_acl_is_unreadable)
{
    write_file_text("file", "old");
    /* Skips the opens of the directory and the temporary file. */
    INJECT_FAULT(.call_mask = CALL_OPEN, .skip_count = 2, .error = EACCES);
    CHECK_EQ(replace_text("file", "new"), 0);
    CHECK_EQ(get_lstat("file").st_mode, S_IFREG | 0600);
}

FS_TEST(file_of_another_user_in_a_sticky_directory_is_not_replaced)
{
    create_directory("public");
    write_file_text("public/file", "old");
    REQUIRE(chmod("public", 01777) == 0);
    CHECK_EQ(replace_text("public/file", "own"), 0);
    if (chown_to_other_user("public/file"))
        CHECK(replace_text("public/file", "secret") == -EACCES &&
              file_has_text("public/file", "own"));
    CHECK_EQ(count_entries("public"), 1);
}

FS_TEST(link_of_another_user_in_a_sticky_directory_is_not_followed)
{
    write_file_text("file", "old");
    create_directory("public");
    create_symlink("public/link", "../file");
    REQUIRE(chmod("public", 01777) == 0);
    CHECK(replace_text("public/link", "own") == 0 && file_has_text("file", "own"));
    if (chown_to_other_user("public/link"))
        CHECK(replace_text("public/link", "other") == -EACCES && file_has_text("file", "own"));
}

/* Returns false if the file system or the user namespace does not support the attribute. */
static bool set_attribute(const char *path, const char *name, const void *value, size_t size)
{
    return setxattr(path, name, value, size, 0) == 0 || !CHECK(errno == ENOTSUP || errno == EINVAL);
}

static bool has_attribute(const char *path, const char *name, const void *value, size_t size)
{
    char actual_value[128];
    return getxattr(path, name, actual_value, sizeof actual_value) == (ssize_t)size &&
           memcmp(actual_value, value, size) == 0;
}

static struct posix_acl_xattr_entry make_read_acl_entry(uint16_t tag, uint32_t id)
{
    return (struct posix_acl_xattr_entry){htole16(tag), htole16(ACL_READ), htole32(id)};
}

ONLY_IF(EVO_LINUX_EXTRAS, user_attributes_and_acl_are_preserved_and_no_default_acl_is_inherited)
FS_TEST(user_attributes_and_acl_are_preserved_and_no_default_acl_is_inherited)
{
    static const char acl_name[] = "system.posix_acl_access";
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } acl = {{htole32(POSIX_ACL_XATTR_VERSION)},
             {make_read_acl_entry(ACL_USER_OBJ, UINT32_MAX),
              make_read_acl_entry(ACL_USER, OTHER_USER_ID),
              make_read_acl_entry(ACL_GROUP_OBJ, UINT32_MAX),
              make_read_acl_entry(ACL_MASK, UINT32_MAX),
              make_read_acl_entry(ACL_OTHER, UINT32_MAX)}};
    write_file_text("with_acl", "old");
    write_file_text("without_acl", "old");
    if (!set_attribute("with_acl", "user.colour", "red", 3) ||
        !set_attribute("with_acl", acl_name, &acl, sizeof acl))
        return;
    CHECK_EQ(replace_text("with_acl", "new"), 0);
    CHECK(has_attribute("with_acl", "user.colour", "red", 3));
    CHECK(has_attribute("with_acl", acl_name, &acl, sizeof acl));

    REQUIRE(set_attribute(".", "system.posix_acl_default", &acl, sizeof acl));
    CHECK_EQ(replace_text("without_acl", "new"), 0);
    CHECK(getxattr("without_acl", acl_name, NULL, 0) < 0 && errno == ENODATA);

    /* The ACL entry for the owning group must not apply to a different group. */
    if (!chown_to_other_user("with_acl"))
        return;
    INJECT_FAULT(.call_mask = CALL_CHOWN, .error = EPERM);
    CHECK_EQ(replace_text("with_acl", "newer"), 0);
    CHECK(getxattr("with_acl", acl_name, NULL, 0) < 0 && errno == ENODATA);
    CHECK_EQ(get_lstat("with_acl").st_mode, S_IFREG | 0400);
}
