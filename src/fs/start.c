/* Validating a request, and starting it as an ordered or an unordered operation. */
#include "fs/file.h"
#include "fs/request.h"

#include <fcntl.h>

static bool needs_ordering(const struct evo_fs_request *request)
{
    if (request->order != EVO_FS_ORDER_SHARED || request->path)
        return request->order != EVO_FS_ORDER_NONE;
    const evo_file *file = request->file;
    /* If a file is open read-only, operations on it can change only its attributes. */
    bool can_change = (file->flags & O_ACCMODE) != O_RDONLY || request->reads_attributes;
    return can_change && !evo_file_is_pollable(file);
}

static evo_future *start_request(const char *call, evo_bridge *bridge,
                                 const struct evo_fs_request *request)
{
    if (request->data && request->length > PTRDIFF_MAX)
        return evo_no_future(evo_log_error_status(
            -EINVAL, call, "length is %zu, which exceeds PTRDIFF_MAX", request->length));
    evo_pool *pool = evo_get_disk_pool(request->pool);
    if (!pool)
        return evo_no_future(evo_get_errno_status());
    return needs_ordering(request) ? evo_fs_start_ordered(call, bridge, pool, request)
                                   : evo_fs_start_unordered(call, bridge, pool, request);
}

evo_future *evo_fs_start_on_path(const char *call, evo_bridge *bridge,
                                 const struct evo_fs_request *request)
{
    return request->path ? start_request(call, bridge, request)
                         : evo_no_future(evo_log_error_status(-EINVAL, call, "path is NULL"));
}

evo_future *evo_fs_start_on_file(const char *call, evo_bridge *bridge,
                                 const struct evo_fs_request *request)
{
    return request->file ? start_request(call, bridge, request)
                         : evo_no_future(evo_log_error_status(-EINVAL, call, "file is NULL"));
}

evo_future *evo_fs_start_on_new_path(const char *call, evo_bridge *bridge,
                                     struct evo_fs_request *request)
{
    request->order = EVO_FS_ORDER_MODIFY;
    return start_request(call, bridge, request);
}
