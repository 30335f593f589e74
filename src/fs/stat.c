/* stat() and statfs() operations. */
#include "fs/file.h"
#include "fs/request.h"
#include "os/file_info.h"

#include <fcntl.h>
#include <stdlib.h>

static void *duplicate_memory(const void *source, size_t size)
{
    void *copy = malloc(size);
    return copy ? memcpy(copy, source, size) : NULL;
}

static int run_stat(struct evo_fs_request *request)
{
    evo_file_info *info = request->value;
    int fd = request->file ? request->file->fd : AT_FDCWD;
    return info ? evo_os_stat(fd, request->path, request->flags, info) : -ENOMEM;
}

static evo_future *start_path_stat(const char *call, evo_bridge *bridge, evo_pool *pool,
                                   const char *path, int flags)
{
    struct evo_fs_request request = {.work = run_stat,
                                     .order = EVO_FS_ORDER_SHARED,
                                     .pool = pool,
                                     .path = path,
                                     .flags = flags,
                                     .value_size = sizeof(evo_file_info)};
    return evo_fs_start_on_path(call, bridge, &request);
}

evo_future *evo_fs_stat(evo_bridge *bridge, evo_pool *pool, const char *path)
{
    return start_path_stat(__func__, bridge, pool, path, 0);
}

evo_future *evo_fs_lstat(evo_bridge *bridge, evo_pool *pool, const char *path)
{
    return start_path_stat(__func__, bridge, pool, path, AT_SYMLINK_NOFOLLOW);
}

evo_future *evo_fs_fstat(evo_bridge *bridge, evo_pool *pool, evo_file *file)
{
    struct evo_fs_request request = {.work = run_stat,
                                     .order = EVO_FS_ORDER_SHARED,
                                     .reads_attributes = true,
                                     .pool = pool,
                                     .file = file,
                                     .value_size = sizeof(evo_file_info)};
    return evo_fs_start_on_file(__func__, bridge, &request);
}

static int run_statfs(struct evo_fs_request *request)
{
    evo_volume_info info;
    int status = evo_os_stat_volume(request->path, &info);
    return status < 0 ? status
                      : evo_fs_set_allocated_value(request, duplicate_memory(&info, sizeof info));
}

evo_future *evo_fs_statfs(evo_bridge *bridge, evo_pool *pool, const char *path)
{
    struct evo_fs_request request = {
        .work = run_statfs, .order = EVO_FS_ORDER_SHARED, .pool = pool, .path = path};
    return evo_fs_start_on_path(__func__, bridge, &request);
}
