/* Opening files. */
#include "fs/beneath.h"
#include "fs/file.h"
#include "fs/request.h"
#include "os/files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_BACKOFF_MS = 100 };

static bool is_blocking_fifo_open(int directory, const struct evo_fs_request *request)
{
    struct stat stat;
    return (request->flags & O_ACCMODE) != O_RDWR &&
           !(request->flags & (O_NONBLOCK | O_DIRECTORY | O_EXCL | evo_os_get_search_flag())) &&
           fstatat(directory, request->path, &stat, 0) == 0 && S_ISFIFO(stat.st_mode);
}

static int run_open(struct evo_fs_request *request)
{
    int directory = request->file ? request->file->fd : AT_FDCWD;
    int flags = request->flags | O_CLOEXEC | O_NOCTTY;
    bool is_fifo = is_blocking_fifo_open(directory, request);
    int fd = evo_check_syscall(
        openat(directory, request->path, flags | (is_fifo ? O_NONBLOCK : 0), request->mode));
    /* No pollable event reports that a FIFO has a reader, so retry with exponential backoff. */
    if (is_fifo && fd == -ENXIO && (flags & O_ACCMODE) == O_WRONLY) {
        request->poll_timeout_ms = EVO_MIN(2 * request->poll_timeout_ms + 1, MAX_BACKOFF_MS);
        return EVO_FS_WAIT_TO_RETRY;
    }
    evo_file *file;
    int status = evo_file_wrap(fd, flags, &file);
    if (status < 0)
        return status;
    evo_fs_set_value(request, file, evo_file_destroy);
    return is_fifo ? evo_check_syscall(fcntl(fd, F_SETFL, flags)) : 0;
}

static evo_future *start_open(const char *call, evo_bridge *bridge, struct evo_fs_request *request)
{
    request->work = run_open;
    /* A path that is relative to a directory has no queue, but only an ordered call can wait. */
    if (!request->file || (request->flags & O_ACCMODE) == O_WRONLY)
        request->order =
            request->flags & (O_CREAT | O_TRUNC) ? EVO_FS_ORDER_CREATE : EVO_FS_ORDER_SHARED;
    return evo_fs_start_on_path(call, bridge, request);
}

evo_future *evo_fs_open(evo_bridge *bridge, evo_pool *pool, const char *path, int flags,
                        unsigned mode)
{
    struct evo_fs_request request = {.pool = pool, .path = path, .flags = flags, .mode = mode};
    return start_open(__func__, bridge, &request);
}

evo_future *evo_fs_openat(evo_bridge *bridge, evo_pool *pool, evo_file *directory, const char *path,
                          int flags, unsigned mode)
{
    if (!directory)
        return EVO_INVALID_FUTURE("directory is NULL");
    struct evo_fs_request request = {
        .pool = pool, .file = directory, .path = path, .flags = flags, .mode = mode};
    return start_open(__func__, bridge, &request);
}

evo_file *evo_file_open_beneath(evo_file *root, const char *path)
{
    if (!root)
        return evo_fail_with_errno(EVO_INVALID("root is NULL"));
    if (!path)
        return evo_fail_with_errno(EVO_INVALID("path is NULL"));
    /* Without O_NONBLOCK, opening a FIFO waits for a writer. Regular files ignore it. */
    int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY;
    int fd = evo_on_loop_thread() ? EVO_EBLOCKING : -EINTR;
    while (fd == -EINTR)
        fd = evo_open_beneath(root->fd, path, flags);
    evo_file *file;
    int status = evo_file_wrap(fd, flags, &file);
    if (status == 0 && (S_ISREG(file->info.mode) || S_ISDIR(file->info.mode)))
        return file;
    evo_file_unref(file);
    errno = status < 0 ? -status : ENXIO;
    return NULL;
}

static int run_open_beneath(struct evo_fs_request *request)
{
    evo_file *file = evo_file_open_beneath(request->file, request->path);
    if (!file)
        return evo_get_errno_status();
    evo_fs_set_value(request, file, evo_file_destroy);
    return 0;
}

evo_future *evo_fs_open_beneath(evo_bridge *bridge, evo_pool *pool, evo_file *root,
                                const char *path)
{
    if (!root)
        return EVO_INVALID_FUTURE("root is NULL");
    struct evo_fs_request request = {
        .work = run_open_beneath, .pool = pool, .file = root, .path = path};
    return evo_fs_start_on_path(__func__, bridge, &request);
}
