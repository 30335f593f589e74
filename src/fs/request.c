/* Copying and running a request. */
#include "fs/request.h"

#include "fs/file.h"

#include <stdlib.h>

static bool needs_alignment(const struct evo_fs_request *request)
{
    return request->data && request->file && request->file->is_direct;
}

size_t evo_fs_get_trailing_size(const struct evo_fs_request *request)
{
    return evo_get_string_size(request->path) + evo_get_string_size(request->new_path) +
           (request->data ? request->length : 0) +
           (needs_alignment(request) ? EVO_DIRECT_ALIGNMENT : 0);
}

void evo_fs_copy_request(struct evo_fs_request *copy, const struct evo_fs_request *request)
{
    char *trailing_data = (char *)(copy + 1);
    *copy = *request;
    copy->path =
        evo_append_bytes(&trailing_data, request->path, evo_get_string_size(request->path));
    copy->new_path =
        evo_append_bytes(&trailing_data, request->new_path, evo_get_string_size(request->new_path));
    if (needs_alignment(request))
        trailing_data = evo_align_direct(trailing_data);
    copy->data = evo_append_bytes(&trailing_data, request->data, request->length);
    copy->task = NULL;
    evo_fs_set_value(copy, request->value_size ? malloc(request->value_size) : NULL, free);
    evo_list_init(&copy->consumed);
    copy->file_token = evo_file_hold(copy->file);
}

void evo_fs_drop_value(struct evo_fs_request *request)
{
    if (request->value)
        request->destroy(request->value);
    request->value = NULL;
}

int evo_fs_set_allocated_value(struct evo_fs_request *request, void *block)
{
    if (!block)
        return evo_get_errno_status();
    evo_fs_set_value(request, block, free);
    return 0;
}

int evo_fs_run_request(struct evo_fs_request *request)
{
    evo_fs_run_deferred_cleanups();
    int status = request->work(request);
    while (status == -EINTR)
        status = evo_fs_is_cancelled(request) ? EVO_ECANCELED : request->work(request);
    return status;
}
