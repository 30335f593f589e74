/* Writing, truncating and syncing an open file. */
#include "fs/position.h"
#include "fs/request.h"
#include "fs/transfer.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Returns false for a file in /proc or /sys, where each write is a separate message. Such file
 * systems have no blocks. */
static bool is_backed_by_storage(evo_file *file)
{
    struct statvfs volume;
    if (!file->has_storage)
        file->has_storage =
            S_ISBLK(file->info.mode) ||
            (S_ISREG(file->info.mode) && fstatvfs(file->fd, &volume) == 0 && volume.f_blocks > 0);
    return file->has_storage;
}

/* Whether the offset of the request's bytes depends on the writes before it. On Linux, O_APPEND
 * overrides the offset of pwrite(). */
static bool is_append(const struct evo_fs_request *request)
{
    return request->offset == EVO_FS_POSITION || (request->file->flags & O_APPEND);
}

static unsigned get_append_epoch(evo_file *file)
{
    if (!file)
        return 0;
    evo_file_reset_after_fork(file);
    return file->durability.append_epoch;
}

static int get_append_error(const struct evo_fs_request *request)
{
    return evo_durability_get_append_error(&request->file->durability, request->append_epoch);
}

/* Until the failure reaches its chain, the caller may queue more appends without knowing of it. */
static void on_failed_append_delivery_ack(struct evo_fs_request *request, evo_bridge *bridge,
                                          bool delivered)
{
    (void)bridge, (void)delivered;
    evo_durability_end_epoch(&request->file->durability, request->append_epoch);
}

static int write_remaining_bytes(struct evo_fs_request *request)
{
    if (request->offset != EVO_FS_POSITION || evo_file_is_pollable(request->file))
        return evo_write_bytes(request, request->file, request->offset);
    evo_position_acquire(request->file);
    int status = evo_write_bytes(request, request->file, request->offset);
    evo_position_release(request->file);
    return status;
}

static int run_write(struct evo_fs_request *request)
{
    int status = is_append(request) ? get_append_error(request) : 0;
    if (status < 0)
        return status;
    status = request->prior_error < 0 ? request->prior_error : write_remaining_bytes(request);
    if (status < 0 && status != -EINTR && is_append(request) &&
        is_backed_by_storage(request->file)) {
        evo_durability_fail_epoch(&request->file->durability, request->append_epoch, status);
        request->on_delivery_ack = on_failed_append_delivery_ack;
    }
    return status;
}

/* Merging writes larger than this saves no time. */
enum { MAX_MERGED_WRITE_SIZE = 65536 };

static bool can_merge_writes(const struct evo_fs_request *previous,
                             const struct evo_fs_request *next)
{
    int64_t end_offset = previous->offset == EVO_FS_POSITION
                             ? EVO_FS_POSITION
                             : previous->offset + (int64_t)previous->length;
    return next->offset == end_offset && next->append_epoch == previous->append_epoch;
}

/* After a short write, each request continues from its own part of the byte count, and so gets its
 * own status. An error belongs to the first request only. That request is not retried: its data may
 * have reached the file (O_SYNC), and the kernel may report the error only once. */
static int run_merged_writes(struct evo_fs_request *const *requests, int request_count)
{
    struct iovec iovecs[EVO_FS_MAX_MERGED];
    for (int i = 0; i < request_count; i++)
        iovecs[i] = evo_make_iovec(requests[i]->data, requests[i]->length);
    evo_file *file = requests[0]->file;
    if (!is_backed_by_storage(file) || get_append_error(requests[0]) < 0)
        return EVO_FS_RUN_INDIVIDUALLY;
    evo_position_acquire(file);
    ssize_t byte_count = evo_write_iovecs(file, iovecs, request_count, requests[0]->offset);
    evo_position_release(file);
    if (byte_count < 0) {
        requests[0]->prior_error = byte_count == -EINTR ? 0 : (int)byte_count;
        return EVO_FS_RUN_INDIVIDUALLY;
    }
    for (int i = 0; i < request_count; byte_count -= (ssize_t)requests[i++]->written_bytes)
        requests[i]->written_bytes = EVO_MIN((size_t)byte_count, requests[i]->length);
    return requests[request_count - 1]->written_bytes == requests[request_count - 1]->length
               ? 0
               : EVO_FS_RUN_INDIVIDUALLY;
}

static const struct evo_fs_merge_ops *get_write_merge_ops(const evo_file *file, size_t length)
{
    static const struct evo_fs_merge_ops write_merge_ops = {can_merge_writes, run_merged_writes};
    bool is_buffered_file = file && S_ISREG(file->info.mode) && !file->is_direct;
    return is_buffered_file && length > 0 && length <= MAX_MERGED_WRITE_SIZE ? &write_merge_ops
                                                                             : NULL;
}

evo_future *evo_fs_write(evo_bridge *bridge, evo_pool *pool, evo_file *file, const void *data,
                         size_t length, int64_t offset)
{
    if (!data && length > 0)
        return EVO_INVALID_FUTURE("data is NULL, but length is %zu", length);
    if (evo_check_range(offset, length, __func__))
        return evo_no_future(-EINVAL);
    struct evo_fs_request request = {.work = run_write,
                                     .pool = pool,
                                     .file = file,
                                     .order = EVO_FS_ORDER_WRITE,
                                     .merge_ops = get_write_merge_ops(file, length),
                                     .append_epoch = get_append_epoch(file),
                                     .data = data,
                                     .length = length,
                                     .offset = offset};
    return evo_fs_start_on_file(__func__, bridge, &request);
}

evo_future *evo_fs_write_buffer(evo_bridge *bridge, evo_pool *pool, evo_file *file,
                                struct evbuffer *buffer, int64_t offset)
{
    if (!buffer)
        return EVO_INVALID_FUTURE("buffer is NULL");
    if (evo_check_range(offset, evbuffer_get_length(buffer), __func__))
        return evo_no_future(-EINVAL);
    if (file && file->is_direct)
        return EVO_INVALID_FUTURE(
            "file has O_DIRECT, which needs aligned memory; use evo_fs_write()");
    struct evo_fs_request request = {.work = run_write,
                                     .pool = pool,
                                     .file = file,
                                     .order = EVO_FS_ORDER_WRITE,
                                     .append_epoch = get_append_epoch(file),
                                     .buffer = buffer,
                                     .offset = offset};
    return evo_fs_start_on_file(__func__, bridge, &request);
}

static int run_ftruncate(struct evo_fs_request *request)
{
    return evo_check_syscall(ftruncate(request->file->fd, request->offset));
}

evo_future *evo_fs_ftruncate(evo_bridge *bridge, evo_pool *pool, evo_file *file, int64_t length)
{
    if (length < 0)
        return EVO_INVALID_FUTURE("length is %" PRId64 ", but must not be negative", length);
    struct evo_fs_request request = {.work = run_ftruncate,
                                     .pool = pool,
                                     .file = file,
                                     .order = EVO_FS_ORDER_MODIFY,
                                     .offset = length};
    return evo_fs_start_on_file(__func__, bridge, &request);
}

/* A sync queued after a failed append still flushes the writes that succeeded. */
static int flush_file(const struct evo_fs_request *request, bool data_only)
{
    int status = evo_durability_flush(&request->file->durability, request->file->fd, data_only);
    return status < 0 ? status : request->prior_error;
}

static int run_fsync(struct evo_fs_request *request)
{
    return flush_file(request, false);
}

static int run_fdatasync(struct evo_fs_request *request)
{
    return flush_file(request, true);
}

static bool can_merge_flushes(const struct evo_fs_request *previous,
                              const struct evo_fs_request *next)
{
    return next->prior_error == previous->prior_error;
}

/* One fsync() serves all the requests if any needs it, and otherwise one fdatasync(). */
static int run_merged_flushes(struct evo_fs_request *const *requests, int request_count)
{
    while (request_count > 1 && requests[request_count - 1]->work != run_fsync)
        request_count--;
    int status = requests[request_count - 1]->work(requests[request_count - 1]);
    return status == -EINTR ? EVO_FS_RUN_INDIVIDUALLY : status;
}

static evo_future *start_sync(const char *call, int (*work)(struct evo_fs_request *),
                              evo_bridge *bridge, evo_pool *pool, evo_file *file)
{
    static const struct evo_fs_merge_ops flush_merge_ops = {can_merge_flushes, run_merged_flushes};
    struct evo_fs_request request = {.work = work,
                                     .merge_ops = &flush_merge_ops,
                                     .order = EVO_FS_ORDER_FLUSH,
                                     .append_epoch = get_append_epoch(file),
                                     .pool = pool,
                                     .file = file};
    return evo_fs_start_on_file(call, bridge, &request);
}

evo_future *evo_fs_fsync(evo_bridge *bridge, evo_pool *pool, evo_file *file)
{
    return start_sync(__func__, run_fsync, bridge, pool, file);
}

evo_future *evo_fs_fdatasync(evo_bridge *bridge, evo_pool *pool, evo_file *file)
{
    return start_sync(__func__, run_fdatasync, bridge, pool, file);
}
