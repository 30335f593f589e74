#include "stream/output.h"

#include "bridge/bridge.h"
#include "util/libevent_private.h"

#include <errno.h>

static bool is_output_full(const struct evo_stream *stream, const struct evbuffer *buffer)
{
    return evbuffer_get_length(buffer) > stream->config.chunk_size;
}

/* Returns the first buffer that exceeds `chunk_size`, or NULL. It checks each underlying
 * bufferevent too, because a filter moves its output there, by default without limit. */
static struct evbuffer *find_full_buffer(const struct evo_stream *stream)
{
    struct evbuffer *buffer = stream->buffer;
    for (struct bufferevent *layer = stream->connection; !is_output_full(stream, buffer);) {
        if (!layer || !(layer = bufferevent_get_underlying(layer)))
            return NULL;
        buffer = bufferevent_get_output(layer);
    }
    return buffer;
}

static void on_output_changed(struct evbuffer *output, const struct evbuffer_cb_info *change,
                              void *stream)
{
    (void)change;
    if (!is_output_full(stream, output))
        evo_stream_end_wait(stream);
}

evo_future *evo_stream_run_step_when_writable(struct evo_stream *stream, evo_start_fn start,
                                              evo_work_fn finish)
{
    struct evbuffer *full_buffer = find_full_buffer(stream);
    if (!full_buffer)
        return evo_stream_run_step(stream, start, finish);
    evo_future *wait =
        evo_stream_wait(stream, full_buffer, on_output_changed, "a stream's output to drain");
    /* Another thread may have drained `full_buffer` before the callback was added. */
    if (!is_output_full(stream, full_buffer))
        evo_stream_end_wait(stream);
    return wait;
}

int evo_get_evbuffer_error(void)
{
    return errno == ENOMEM ? -ENOMEM : -EPIPE; /* Otherwise the buffer is frozen. */
}

static int move_chunk_to_output(struct evo_stream *stream)
{
    errno = 0;
    if (!stream->config.deliver)
        return evbuffer_add_buffer(stream->buffer, stream->chunk) ? evo_get_evbuffer_error() : 0;
    int status = stream->config.deliver(stream->chunk, stream->config.arg);
    evbuffer_drain(stream->chunk, evbuffer_get_length(stream->chunk));
    return status < 0 ? status : 0;
}

static int find_buffer_owner(struct evo_stream *stream)
{
    stream->has_searched_for_owner = true;
    int status =
        evo_libevent_find_buffer_owner(stream->bridge->base, stream->buffer, &stream->connection);
    if (stream->connection)
        bufferevent_incref(stream->connection);
    return status;
}

int evo_stream_deliver_chunk(evo_task *task, struct evo_stream *stream)
{
    size_t chunk_length = evbuffer_get_length(stream->chunk);
    if (chunk_length == 0)
        return 0;
    size_t expected_length = evbuffer_get_length(stream->buffer) + chunk_length;
    int status = move_chunk_to_output(stream);
    if (status || evo_task_cancelled(task) || stream->connection || stream->has_searched_for_owner)
        return status;
    /* A filter drains its output as it is filled. If `buffer` belongs to one, find_full_buffer()
     * needs the bufferevent. */
    return evbuffer_get_length(stream->buffer) < expected_length ? find_buffer_owner(stream) : 0;
}
