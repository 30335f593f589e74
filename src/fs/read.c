/* Reading a byte range or a whole file. */
#include "fs/request.h"
#include "fs/transfer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_SINGLE_READ_SIZE = 1 << 20 };

/* A small result is allocated on the loop, which also frees it. Otherwise the loop's free() would
 * contend with the worker's malloc() for the lock of the worker's arena. */
static bool should_preallocate(const struct evo_fs_request *request)
{
    return request->offset != EVO_FS_POSITION && request->length < EVO_BYTES_MIN_CACHED_SIZE &&
           evo_is_valid_range(request->offset, request->length) && request->file &&
           !request->file->is_direct;
}

static int run_read(struct evo_fs_request *request)
{
    evo_bytes *bytes = NULL;
    if (request->value_size && request->value) {
        bytes = evo_bytes_init(request->value, request->length);
        request->capacity = request->length;
        request->value_size = 0;
    }
    int status = evo_read_bytes(request, request->offset, request->length, &bytes);
    evo_fs_set_value(request, bytes, evo_bytes_free);
    return status;
}

evo_future *evo_fs_start_read(const char *call, evo_bridge *bridge, struct evo_fs_request *request)
{
    bool at_position = request->offset == EVO_FS_POSITION;
    if (should_preallocate(request))
        request->value_size = evo_bytes_get_block_size(request->length);
    request->work = at_position ? evo_position_read : run_read;
    request->order = at_position ? EVO_FS_ORDER_CONSUME : EVO_FS_ORDER_SHARED;
    return evo_fs_start_on_file(call, bridge, request);
}

evo_future *evo_fs_read(evo_bridge *bridge, evo_pool *pool, evo_file *file, size_t length,
                        int64_t offset)
{
    if (evo_check_range(offset, 0, __func__))
        return evo_no_future(-EINVAL);
    struct evo_fs_request request = {
        .pool = pool, .file = file, .length = length, .offset = offset};
    return evo_fs_start_read(__func__, bridge, &request);
}

/* Files in /sys overstate their size, so this confirms it by reading the byte at offset `limit`. */
static bool is_larger_than(const evo_file *file, size_t limit)
{
    char byte;
    return file->info.size > limit && pread(file->fd, &byte, 1, (off_t)limit) == 1;
}

/* Fast path: reads a small file with one pread(), and returns NULL unless its length equals the
 * stat size. It skips files with no blocks, such as those in /proc and /sys, where a short read
 * does not imply EOF. */
static evo_bytes *try_read_small_file(const evo_file *file, size_t limit)
{
    if (file->info.blocks == 0 || file->info.size > EVO_MIN(limit, MAX_SINGLE_READ_SIZE))
        return NULL;
    size_t size = (size_t)file->info.size;
    evo_bytes *bytes = evo_bytes_new(size + 1, false);
    if (bytes && pread(file->fd, bytes->data, size + 1, 0) == (ssize_t)size)
        return evo_bytes_trim(bytes, size);
    evo_bytes_free(bytes);
    return NULL;
}

/* When called again after waiting for a FIFO's writer, continues with `request->file` and the bytes
 * already in `request->value`. */
static int run_read_file(struct evo_fs_request *request)
{
    size_t limit = request->length < SIZE_MAX ? request->length : SIZE_MAX - 1;
    if (!request->file) {
        int status = evo_file_open_sync(request->path, O_RDONLY, 0, &request->file);
        if (status < 0)
            return status;
        request->file_token = evo_file_hold(request->file);
        evo_file_unref(request->file);
        evo_bytes *contents = try_read_small_file(request->file, limit);
        evo_fs_set_value(request, contents, evo_bytes_free);
        if (contents)
            return 0;
        if (is_larger_than(request->file, limit))
            return -EFBIG;
    }
    evo_bytes *bytes = request->value;
    int status = evo_read_to_end(request, limit + 1, &bytes);
    evo_fs_set_value(request, bytes, evo_bytes_free);
    return status == 0 && bytes->length > limit ? -EFBIG : status;
}

evo_future *evo_fs_read_file(evo_bridge *bridge, evo_pool *pool, const char *path, size_t limit)
{
    struct evo_fs_request request = {.work = run_read_file,
                                     .order = EVO_FS_ORDER_SHARED,
                                     .pool = pool,
                                     .path = path,
                                     .length = limit};
    return evo_fs_start_on_path(__func__, bridge, &request);
}
