/* Each operation, on each type of path, must return the same status as libuv and leave the same
 * file system state. */
#include "fs/directory.h"
#include "os/file_info.h"

#include <stdio.h>
#include <uv.h>

#define NAME_64_BYTES "0123456789012345678901234567890123456789012345678901234567890123"

static const char *const test_paths[] = {
    "file",
    "other",
    "directory",
    "link",
    "dangling",
    "loop",
    "none",
    "none/x",
    "file/x",
    "",
    NAME_64_BYTES NAME_64_BYTES NAME_64_BYTES NAME_64_BYTES NAME_64_BYTES,
    "é XXXXXX",
    "none/XXXXXX"};

enum {
    ACCESS,
    CHMOD,
    CHOWN,
    LCHOWN,
    UTIME,
    LUTIME,
    MKDTEMP,
    MKSTEMP,
    STATFS,
    STAT,
    LSTAT,
    MKDIR,
    RMDIR,
    UNLINK,
    FCHMOD,
    FCHOWN,
    FUTIME, /* The last three take the open file. */
    LINK,
    SYMLINK,
    RENAME,
    COPY,
    COPY_EXCLUSIVE, /* The last five take a second path. */
    CALL_COUNT
};

enum { OWNER_UID = 4242, GROUP_GID = 4343, ACCESS_SECONDS = 1000, MODIFICATION_SECONDS = 2000 };

static evo_future *start_evo_call(int call, const char *path, const char *new_path, evo_file *file)
{
    evo_bridge *bridge = fixture.bridge;
    evo_pool *pool = fixture.pool;
    evo_file_time access_time = {ACCESS_SECONDS, 500000000},
                  modification_time = {MODIFICATION_SECONDS, 0};
    /* clang-format off */
    switch (call) {
    case ACCESS: return evo_fs_access(bridge, pool, path, R_OK | X_OK);
    case CHMOD: return evo_fs_chmod(bridge, pool, path, 01751);
    case CHOWN: return evo_fs_chown(bridge, pool, path, OWNER_UID, UINT32_MAX);
    case LCHOWN: return evo_fs_lchown(bridge, pool, path, OWNER_UID, GROUP_GID);
    case UTIME: return evo_fs_utime(bridge, pool, path, access_time, modification_time);
    case LUTIME: return evo_fs_lutime(bridge, pool, path, access_time, modification_time);
    case MKDTEMP: return evo_fs_mkdtemp(bridge, pool, path);
    case MKSTEMP: return evo_fs_mkstemp(bridge, pool, path);
    case STATFS: return evo_fs_statfs(bridge, pool, path);
    case STAT: return evo_fs_stat(bridge, pool, path);
    case LSTAT: return evo_fs_lstat(bridge, pool, path);
    case MKDIR: return evo_fs_mkdir(bridge, pool, path, 0777);
    case RMDIR: return evo_fs_rmdir(bridge, pool, path);
    case UNLINK: return evo_fs_unlink(bridge, pool, path);
    case FCHMOD: return evo_fs_fchmod(bridge, pool, file, 01751);
    case FCHOWN: return evo_fs_fchown(bridge, pool, file, UINT32_MAX, GROUP_GID);
    case FUTIME: return evo_fs_futime(bridge, pool, file, access_time, modification_time);
    case LINK: return evo_fs_link(bridge, pool, path, new_path);
    case SYMLINK: return evo_fs_symlink(bridge, pool, path, new_path);
    case RENAME: return evo_fs_rename(bridge, pool, path, new_path);
    default: return evo_fs_copy(bridge, pool, path, new_path, call == COPY ? 0 : EVO_FS_COPY_EXCLUSIVE);
    }
    /* clang-format on */
}

static int run_libuv_call(int call, const char *path, const char *new_path, int fd,
                          uv_fs_t *request)
{
    /* clang-format off */
    switch (call) {
    case ACCESS: return uv_fs_access(NULL, request, path, R_OK | X_OK, NULL);
    case CHMOD: return uv_fs_chmod(NULL, request, path, 01751, NULL);
    case CHOWN: return uv_fs_chown(NULL, request, path, OWNER_UID, (uv_gid_t)-1, NULL);
    case LCHOWN: return uv_fs_lchown(NULL, request, path, OWNER_UID, GROUP_GID, NULL);
    case UTIME: return uv_fs_utime(NULL, request, path, ACCESS_SECONDS + 0.5, MODIFICATION_SECONDS, NULL);
    case LUTIME: return uv_fs_lutime(NULL, request, path, ACCESS_SECONDS + 0.5, MODIFICATION_SECONDS, NULL);
    case MKDTEMP: return uv_fs_mkdtemp(NULL, request, path, NULL);
    case MKSTEMP: return uv_fs_mkstemp(NULL, request, path, NULL) < 0 ? (int)request->result : close((int)request->result);
    case STATFS: return uv_fs_statfs(NULL, request, path, NULL);
    case STAT: return uv_fs_stat(NULL, request, path, NULL);
    case LSTAT: return uv_fs_lstat(NULL, request, path, NULL);
    case MKDIR: return uv_fs_mkdir(NULL, request, path, 0777, NULL);
    case RMDIR: return uv_fs_rmdir(NULL, request, path, NULL);
    case UNLINK: return uv_fs_unlink(NULL, request, path, NULL);
    case FCHMOD: return uv_fs_fchmod(NULL, request, fd, 01751, NULL);
    case FCHOWN: return uv_fs_fchown(NULL, request, fd, (uv_uid_t)-1, GROUP_GID, NULL);
    case FUTIME: return uv_fs_futime(NULL, request, fd, ACCESS_SECONDS + 0.5, MODIFICATION_SECONDS, NULL);
    case LINK: return uv_fs_link(NULL, request, path, new_path, NULL);
    case SYMLINK: return uv_fs_symlink(NULL, request, path, new_path, 0, NULL);
    case RENAME: return uv_fs_rename(NULL, request, path, new_path, NULL);
    default: return uv_fs_copyfile(NULL, request, path, new_path, call == COPY ? 0 : UV_FS_COPYFILE_EXCL, NULL);
    }
    /* clang-format on */
}

static evo_file *create_test_files(void)
{
    close_managed_files();
    clear_test_directory();
    write_file_text("file", "text");
    write_file_text("other", "something longer");
    REQUIRE(chmod("file", 0664) == 0);
    create_directory("directory");
    create_symlink("link", "file");
    create_symlink("dangling", "none");
    create_symlink("loop", "loop");
    return open_managed_file("file", O_RDONLY);
}

static uint64_t encode_fixed_time(struct timespec time)
{
    return time.tv_sec <= MODIFICATION_SECONDS ? (uint64_t)(time.tv_sec + time.tv_nsec) : 0;
}

static uint64_t compute_directory_digest(void)
{
    uint64_t digest = (uint64_t)count_entries(".");
    for (int i = 0; i < COUNT_OF(test_paths); i++) {
        struct stat info = get_lstat(test_paths[i]);
        uint64_t fields[] = {info.st_mode,
                             info.st_uid,
                             info.st_gid,
                             info.st_nlink,
                             (uint64_t)info.st_size,
                             S_ISREG(info.st_mode) ? encode_fixed_time(info.st_atim) : 0,
                             encode_fixed_time(info.st_mtim),
                             file_has_text(test_paths[i], "text")};
        for (int j = 0; j < COUNT_OF(fields); j++)
            digest = digest * 1000003 + fields[j];
    }
    return digest;
}

static void compare_with_libuv(int call, const char *path, const char *new_path)
{
    uv_fs_t request;
    int expected = run_libuv_call(call, path, new_path, evo_file_fd(create_test_files()), &request);
    uv_fs_req_cleanup(&request);
    uint64_t digest = compute_directory_digest();
    int status = await_status(start_evo_call(call, path, new_path, create_test_files()));
    if (!CHECK_EQ(status, expected) || !CHECK(compute_directory_digest() == digest))
        fprintf(stderr, "    call %d on \"%s\" and \"%s\"\n", call, path, new_path);
}

FS_TEST(single_path_operations_match_libuv)
{
    for (int call = 0; call < LINK; call++)
        for (int i = 0; i < (call < FCHMOD ? COUNT_OF(test_paths) : 1); i++)
            compare_with_libuv(call, test_paths[i], "");
}

FS_TEST(two_path_operations_match_libuv)
{
    for (int call = LINK; call < CALL_COUNT; call++)
        for (int i = 0; i < COUNT_OF(test_paths); i++)
            for (int j = 0; j < COUNT_OF(test_paths); j++)
                /* libuv detects that the source is a directory only after it truncates the
                 * destination. */
                if (call < COPY || strcmp(test_paths[i], "directory") != 0)
                    compare_with_libuv(call, test_paths[i], test_paths[j]);
}

static bool is_same_time(evo_file_time time, uv_timespec_t expected)
{
    return time.seconds == expected.tv_sec && time.nanoseconds == expected.tv_nsec;
}

FS_TEST(lstat_and_statfs_match_libuv)
{
    static const char *const paths[] = {"file", "directory", "link", "/dev/null"};
    create_test_files();
    for (int i = 0; i < COUNT_OF(paths); i++) {
        uv_fs_t request;
        REQUIRE(uv_fs_lstat(NULL, &request, paths[i], NULL) == 0);
        const uv_stat_t *stat = &request.statbuf;
        evo_file_info *info = await_value(evo_fs_lstat(fixture.bridge, fixture.pool, paths[i]));
        CHECK(info->device == stat->st_dev && info->inode == stat->st_ino &&
              info->mode == stat->st_mode);
        CHECK(info->rdev == stat->st_rdev && info->block_size == stat->st_blksize);
        CHECK(is_same_time(info->created, stat->st_birthtim) ||
              (!EVO_FULL_STAT && info->created.seconds == 0));
        free(info);
        uv_fs_req_cleanup(&request);

        REQUIRE(uv_fs_statfs(NULL, &request, paths[i], NULL) == 0);
        const uv_statfs_t *expected = request.ptr;
        evo_volume_info *volume =
            await_value(evo_fs_statfs(fixture.bridge, fixture.pool, paths[i]));
        CHECK(volume->type == (EVO_LINUX_EXTRAS ? (uint32_t)expected->f_type : 0) &&
              volume->block_size == expected->f_bsize);
        CHECK(volume->blocks == expected->f_blocks &&
              volume->available_blocks <= volume->free_blocks);
        CHECK(volume->free_blocks <= volume->blocks && volume->free_files <= volume->files);
        free(volume);
        uv_fs_req_cleanup(&request);
    }
}
