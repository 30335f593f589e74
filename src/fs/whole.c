/* Writing and copying whole files, without a temporary file. */
#include "fs/transfer.h"
#include "os/copy.h"

#include <fcntl.h>
#include <stdlib.h>

enum { KERNEL_COPY_SIZE = 8 << 20, COPY_BUFFER_SIZE = 256 << 10 };

static int close_and_merge_status(int status, evo_file *file)
{
    int close_status = file ? evo_file_close(file) : 0;
    return status < 0 ? status : close_status;
}

static int run_write_file(struct evo_fs_request *request)
{
    evo_file *file;
    request->written_bytes = 0;
    int status =
        evo_file_open_sync(request->path, O_WRONLY | O_CREAT | O_TRUNC, request->mode, &file);
    if (status == 0)
        status =
            S_ISFIFO(file->info.mode) ? -ENXIO : evo_write_bytes(request, file, EVO_FS_POSITION);
    return close_and_merge_status(status > 0 ? -EAGAIN : status, file);
}

evo_future *evo_fs_start_file_write(const char *call, int (*work)(struct evo_fs_request *),
                                    evo_bridge *bridge, evo_pool *pool, const char *path,
                                    const void *data, size_t length, unsigned mode)
{
    if (!data && length > 0)
        return evo_no_future(
            evo_log_error_status(-EINVAL, call, "data is NULL, but length is %zu", length));
    struct evo_fs_request request = {.work = work,
                                     .order = EVO_FS_ORDER_MODIFY,
                                     .pool = pool,
                                     .path = path,
                                     .data = data,
                                     .length = length,
                                     .mode = mode};
    return evo_fs_start_on_path(call, bridge, &request);
}

evo_future *evo_fs_write_file(evo_bridge *bridge, evo_pool *pool, const char *path,
                              const void *data, size_t length, unsigned mode)
{
    return evo_fs_start_file_write(__func__, run_write_file, bridge, pool, path, data, length,
                                   mode);
}

/* Copies one buffer of data. Returns the byte count, 0 at EOF, or a negative status. */
static ssize_t copy_with_buffer(char *buffer, const evo_file *source, const evo_file *destination)
{
    ssize_t byte_count = read(source->fd, buffer, COPY_BUFFER_SIZE);
    if (byte_count <= 0)
        return evo_check_syscall((int)byte_count);
    struct evo_fs_request write_request = {.data = buffer, .length = (size_t)byte_count};
    int status;
    while ((status = evo_write_bytes(&write_request, destination, EVO_FS_POSITION)) == -EINTR)
        continue;
    return status < 0 ? status : byte_count;
}

/* Cancellation is honoured only if `is_new`, because the partial copy can then be removed. */
static int copy_contents(const struct evo_fs_request *request, const evo_file *source,
                         const evo_file *destination, bool is_new)
{
    char *buffer = malloc(COPY_BUFFER_SIZE);
    bool use_kernel_copy = true;
    ssize_t byte_count = buffer ? 1 : -ENOMEM;
    while (byte_count > 0 || byte_count == -EINTR) {
        if (is_new && evo_fs_is_cancelled(request))
            byte_count = EVO_ECANCELED;
        else if (!use_kernel_copy ||
                 !(use_kernel_copy =
                       evo_os_copy_range(source->fd, destination->fd, KERNEL_COPY_SIZE) > 0))
            byte_count = copy_with_buffer(buffer, source, destination);
    }
    free(buffer);
    return (int)byte_count;
}

static int check_regular_file(const evo_file *file)
{
    return S_ISREG(file->info.mode) ? 0 : S_ISDIR(file->info.mode) ? -EISDIR : -ENXIO;
}

/* Only its owner may chmod a file, and some file systems store no modes. `destination` then keeps
 * its own mode, unless that has a read bit which `source` lacks. */
static int copy_mode(const evo_file *source, const evo_file *destination, bool is_new)
{
    int status = evo_check_syscall(
        fchmod(destination->fd, source->info.mode & (S_IRWXU | S_IRWXG | S_IRWXO)));
    bool adds_readers = destination->info.mode & ~source->info.mode & (S_IRGRP | S_IROTH);
    return status == -EPERM && (is_new || !adds_readers) ? 0 : status;
}

/* Sets the mode first, so that the copy is never readable by more users than `source` is. */
static int overwrite_file(const struct evo_fs_request *request, const evo_file *source,
                          const evo_file *destination, bool is_new)
{
    if (source->info.device == destination->info.device &&
        source->info.inode == destination->info.inode)
        return 0;
    int status = check_regular_file(destination);
    if (status == 0)
        status = copy_mode(source, destination, is_new);
    if (status == 0 && !is_new)
        status = evo_check_syscall(ftruncate(destination->fd, 0));
    return status < 0 ? status : copy_contents(request, source, destination, is_new);
}

static int copy_to_new_path(const struct evo_fs_request *request, const evo_file *source)
{
    const char *path = request->new_path;
    evo_file *destination;
    int fd =
        evo_check_syscall(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    bool is_new = fd >= 0;
    int status = fd == -EEXIST && !(request->flags & EVO_FS_COPY_EXCLUSIVE)
                     ? evo_file_open_sync(path, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR, &destination)
                     : evo_file_wrap(fd, O_WRONLY, &destination);
    if (status == 0)
        status = close_and_merge_status(overwrite_file(request, source, destination, is_new),
                                        destination);
    if (status < 0 && is_new)
        unlink(path);
    return status;
}

static int run_copy(struct evo_fs_request *request)
{
    evo_file *source;
    int status = evo_file_open_sync(request->path, O_RDONLY, 0, &source);
    if (status == 0)
        status = check_regular_file(source);
    if (status == 0)
        status = copy_to_new_path(request, source);
    evo_file_unref(source);
    return status;
}

evo_future *evo_fs_copy(evo_bridge *bridge, evo_pool *pool, const char *source,
                        const char *destination, int flags)
{
    if (!source)
        return EVO_INVALID_FUTURE("source is NULL");
    if (!destination)
        return EVO_INVALID_FUTURE("destination is NULL");
    if (flags & ~EVO_FS_COPY_EXCLUSIVE)
        return EVO_INVALID_FUTURE("flags is %d, but must be 0 or EVO_FS_COPY_EXCLUSIVE", flags);
    struct evo_fs_request request = {
        .work = run_copy, .pool = pool, .path = source, .new_path = destination, .flags = flags};
    return evo_fs_start_on_new_path(__func__, bridge, &request);
}
