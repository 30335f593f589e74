/* Path operations that each wrap one system call. */
#include "fs/request.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int run_truncate(struct evo_fs_request *request)
{
    return evo_check_syscall(truncate(request->path, request->offset));
}

evo_future *evo_fs_truncate(evo_bridge *bridge, evo_pool *pool, const char *path, int64_t length)
{
    if (length < 0)
        return EVO_INVALID_FUTURE("length is %" PRId64 ", but must not be negative", length);
    struct evo_fs_request request = {.work = run_truncate,
                                     .order = EVO_FS_ORDER_MODIFY,
                                     .pool = pool,
                                     .path = path,
                                     .offset = length};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

static evo_future *start_on_old_and_new_path(const char *call, int (*work)(struct evo_fs_request *),
                                             evo_bridge *bridge, evo_pool *pool,
                                             const char *old_path, const char *new_path)
{
    if (!old_path || !new_path)
        return evo_no_future(
            evo_log_error_status(-EINVAL, call, "%s is NULL", old_path ? "new_path" : "old_path"));
    struct evo_fs_request request = {
        .work = work, .pool = pool, .path = old_path, .new_path = new_path};
    return evo_fs_start_on_new_path(call, bridge, &request);
}

static int run_rename(struct evo_fs_request *request)
{
    return evo_check_syscall(rename(request->path, request->new_path));
}

evo_future *evo_fs_rename(evo_bridge *bridge, evo_pool *pool, const char *old_path,
                          const char *new_path)
{
    return start_on_old_and_new_path(__func__, run_rename, bridge, pool, old_path, new_path);
}

static int run_unlinkat(struct evo_fs_request *request)
{
    return evo_check_syscall(unlinkat(AT_FDCWD, request->path, request->flags));
}

evo_future *evo_fs_unlink(evo_bridge *bridge, evo_pool *pool, const char *path)
{
    struct evo_fs_request request = {
        .work = run_unlinkat, .order = EVO_FS_ORDER_MODIFY, .pool = pool, .path = path};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

evo_future *evo_fs_rmdir(evo_bridge *bridge, evo_pool *pool, const char *path)
{
    struct evo_fs_request request = {.work = run_unlinkat,
                                     .order = EVO_FS_ORDER_MODIFY,
                                     .pool = pool,
                                     .path = path,
                                     .flags = AT_REMOVEDIR};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

static int run_mkdir(struct evo_fs_request *request)
{
    return evo_check_syscall(mkdir(request->path, request->mode));
}

evo_future *evo_fs_mkdir(evo_bridge *bridge, evo_pool *pool, const char *path, unsigned mode)
{
    struct evo_fs_request request = {
        .work = run_mkdir, .order = EVO_FS_ORDER_MODIFY, .pool = pool, .path = path, .mode = mode};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

static int run_readlink(struct evo_fs_request *request)
{
    char target[PATH_MAX];
    ssize_t length = readlink(request->path, target, sizeof target);
    if (length == (ssize_t)sizeof target)
        return -ENAMETOOLONG;
    return evo_fs_set_allocated_value(request, length < 0 ? NULL : strndup(target, (size_t)length));
}

evo_future *evo_fs_readlink(evo_bridge *bridge, evo_pool *pool, const char *path)
{
    struct evo_fs_request request = {
        .work = run_readlink, .order = EVO_FS_ORDER_SHARED, .pool = pool, .path = path};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

static int run_realpath(struct evo_fs_request *request)
{
    return evo_fs_set_allocated_value(request, realpath(request->path, NULL));
}

evo_future *evo_fs_realpath(evo_bridge *bridge, evo_pool *pool, const char *path)
{
    struct evo_fs_request request = {
        .work = run_realpath, .order = EVO_FS_ORDER_SHARED, .pool = pool, .path = path};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

static int run_access(struct evo_fs_request *request)
{
    return evo_check_syscall(access(request->path, request->flags));
}

evo_future *evo_fs_access(evo_bridge *bridge, evo_pool *pool, const char *path, int mode)
{
    struct evo_fs_request request = {.work = run_access,
                                     .order = EVO_FS_ORDER_SHARED,
                                     .pool = pool,
                                     .path = path,
                                     .flags = mode};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

/* Systems differ in whether link() follows a symbolic link; linkat() does not. */
static int run_link(struct evo_fs_request *request)
{
    return evo_check_syscall(linkat(AT_FDCWD, request->path, AT_FDCWD, request->new_path, 0));
}

evo_future *evo_fs_link(evo_bridge *bridge, evo_pool *pool, const char *old_path,
                        const char *new_path)
{
    return start_on_old_and_new_path(__func__, run_link, bridge, pool, old_path, new_path);
}

static int run_symlink(struct evo_fs_request *request)
{
    return evo_check_syscall(symlink(request->path, request->new_path));
}

evo_future *evo_fs_symlink(evo_bridge *bridge, evo_pool *pool, const char *target, const char *path)
{
    if (!target)
        return EVO_INVALID_FUTURE("target is NULL");
    if (!path)
        return EVO_INVALID_FUTURE("path is NULL");
    struct evo_fs_request request = {
        .work = run_symlink, .pool = pool, .path = target, .path_is_text = true, .new_path = path};
    return evo_fs_start_on_new_path(__func__, bridge, &request);
}
