/* A file stream: an output stream (stream/output.h) whose step is a read. */
#include "fs/file.h"
#include "fs/outstanding.h"
#include "fs/request.h"
#include "stream/output.h"

#include <stdlib.h>

struct file_stream {
    struct evo_stream base;
    evo_file *file;
    unsigned file_token;
    int64_t offset;
    uint64_t remaining_bytes; /* Bytes still to read, or EVO_FS_TO_END. */
    /* A callback that empties `buffer` as it is filled removes the backpressure of its length, so
     * the stream then limits the chunks that have not been freed. */
    bool was_output_emptied;
    struct evo_outstanding *outstanding; /* NULL until `was_output_emptied` is first set. */
};

static size_t get_next_read_length(const struct file_stream *stream)
{
    size_t chunk_size = stream->base.config.chunk_size;
    return stream->remaining_bytes < chunk_size ? (size_t)stream->remaining_bytes : chunk_size;
}

static int deliver_bytes(evo_task *task, struct file_stream *stream, evo_bytes *bytes)
{
    struct evo_stream *base = &stream->base;
    int status = evo_outstanding_add_chunk(stream->outstanding, base->chunk, bytes);
    if (!status)
        status = evo_stream_deliver_chunk(task, base);
    if (status || evo_task_cancelled(task) || base->config.deliver || !base->has_searched_for_owner)
        return status;
    stream->was_output_emptied = evbuffer_get_length(base->buffer) == 0;
    if (!stream->outstanding)
        stream->outstanding = evo_outstanding_new();
    return stream->outstanding ? 0 : -ENOMEM;
}

static int finish_read(evo_task *task, void *arg)
{
    struct file_stream *stream = arg;
    size_t length = ((const evo_bytes *)evo_task_value(task))->length;
    bool is_at_end =
        evo_file_is_pollable(stream->file) ? length == 0 : length < get_next_read_length(stream);
    int status = length > 0 ? deliver_bytes(task, stream, evo_task_take_value(task)) : 0;
    evo_task_set_value(task, NULL, NULL);
    if (status)
        return status;
    if (stream->offset != EVO_FS_POSITION)
        stream->offset += (int64_t)length;
    if (stream->remaining_bytes == EVO_FS_TO_END)
        return is_at_end ? 0 : EVO_STREAM_MORE;
    stream->remaining_bytes -= length;
    if (is_at_end)
        return EVO_ESHORT;
    return stream->remaining_bytes > 0 ? EVO_STREAM_MORE : 0;
}

static evo_future *start_read(evo_bridge *bridge, void *arg)
{
    const struct file_stream *stream = arg;
    struct evo_fs_request request = {.pool = stream->base.pool,
                                     .file = stream->file,
                                     .length = get_next_read_length(stream),
                                     .offset = stream->offset};
    return evo_fs_start_read(stream->base.function_name, bridge, &request);
}

static evo_future *start_file_iteration(struct evo_stream *base)
{
    const struct file_stream *stream = (struct file_stream *)base;
    if (stream->remaining_bytes == 0)
        return evo_ready(base->bridge, 0, NULL, NULL);
    if (stream->was_output_emptied && evo_outstanding_exceeds_limit(stream->outstanding))
        return evo_outstanding_wait(base->bridge, stream->outstanding);
    return evo_stream_run_step_when_writable(base, start_read, finish_read);
}

static void destroy_file_stream(struct evo_stream *base)
{
    const struct file_stream *stream = (struct file_stream *)base;
    evo_outstanding_unref(stream->outstanding);
    evo_file_let_go(stream->file, stream->file_token);
}

static int validate_stream(const struct file_stream *stream, const evo_stream_config *config)
{
    const char *function_name = stream->base.function_name;
    if (!stream->file)
        return evo_log_error_status(-EINVAL, function_name, "file is NULL");
    if (!stream->base.buffer)
        return evo_log_error_status(-EINVAL, function_name, "output is NULL");
    uint64_t length = stream->remaining_bytes == EVO_FS_TO_END ? 0 : stream->remaining_bytes;
    if (evo_check_range(stream->offset, length, function_name))
        return -EINVAL;
    return evo_stream_check_config(config, function_name);
}

static evo_future *start_file_stream(struct file_stream *parameters,
                                     const evo_stream_config *config)
{
    static const struct evo_stream_ops file_stream_ops = {.start_iteration = start_file_iteration,
                                                          .destroy = destroy_file_stream};
    if (validate_stream(parameters, config))
        return evo_no_future(-EINVAL);
    parameters->base.pool = evo_get_disk_pool(parameters->base.pool);
    struct file_stream *stream = parameters->base.pool ? malloc(sizeof *stream) : NULL;
    if (!stream)
        return evo_no_future(evo_get_errno_status());
    *stream = *parameters;
    stream->base.ops = &file_stream_ops;
    stream->file_token = evo_file_hold(stream->file);
    return evo_stream_start(&stream->base, config);
}

evo_future *evo_fs_stream(evo_bridge *bridge, evo_pool *pool, evo_file *file, int64_t offset,
                          uint64_t length, struct evbuffer *output, const evo_stream_config *config)
{
    struct file_stream stream = {
        .base = {.function_name = __func__, .bridge = bridge, .pool = pool, .buffer = output},
        .file = file,
        .offset = offset,
        .remaining_bytes = length};
    return start_file_stream(&stream, config);
}

evo_future *evo_fs_stream_to(evo_bridge *bridge, evo_pool *pool, evo_file *file, int64_t offset,
                             uint64_t length, struct bufferevent *output,
                             const evo_stream_config *config)
{
    struct file_stream stream = {.base = {.function_name = __func__,
                                          .bridge = bridge,
                                          .pool = pool,
                                          .buffer = output ? bufferevent_get_output(output) : NULL,
                                          .connection = output},
                                 .file = file,
                                 .offset = offset,
                                 .remaining_bytes = length};
    return start_file_stream(&stream, config);
}
