/* evo_produce(): a stream from a step function to a bufferevent. */
#include "stream/output.h"
#include "stream/step.h"
#include "util/misuse.h"

/* Backpressure counts bytes, but a short chunk may occupy a large allocation: a step typically
 * reserves `chunk_size` bytes before it knows its length. Such a chunk is copied, not moved. */
static bool is_chunk_short(const struct evo_stream *stream)
{
    size_t length = evbuffer_get_length(stream->chunk);
    return length > 0 && length < stream->config.chunk_size / 4;
}

static int copy_chunk(struct evbuffer *destination, struct evbuffer *chunk)
{
    size_t length = evbuffer_get_length(chunk);
    errno = 0;
    const void *data = evbuffer_pullup(chunk, -1);
    int status = data && !evbuffer_add(destination, data, length) ? 0 : evo_get_evbuffer_error();
    evbuffer_drain(chunk, length);
    return status;
}

static int deliver_short_chunk(evo_task *task, struct evo_stream *stream)
{
    if (!stream->config.deliver)
        return copy_chunk(stream->buffer, stream->chunk);
    struct evbuffer *copy = evbuffer_new();
    if (!copy)
        return -ENOMEM;
    int status = copy_chunk(copy, stream->chunk);
    evbuffer_free(stream->chunk);
    stream->chunk = copy;
    return status ? status : evo_stream_deliver_chunk(task, stream);
}

static int finish_producer_step(evo_task *task, void *stream)
{
    int status = is_chunk_short(stream) ? deliver_short_chunk(task, stream)
                                        : evo_stream_deliver_chunk(task, stream);
    return status ? status : ((struct evo_step_stream *)stream)->step_status;
}

static evo_future *submit_producer_step(evo_bridge *bridge, void *stream)
{
    return evo_submit(bridge, ((struct evo_stream *)stream)->pool, evo_step_stream_run, stream);
}

static evo_future *start_producer_iteration(struct evo_stream *stream)
{
    return evo_stream_run_step_when_writable(stream, submit_producer_step, finish_producer_step);
}

evo_future *evo_produce(evo_bridge *bridge, evo_pool *pool, struct bufferevent *output,
                        evo_step_fn step, void *state, evo_destroy_fn release,
                        const evo_stream_config *config)
{
    static const struct evo_stream_ops producer_ops = {.start_iteration = start_producer_iteration,
                                                       .destroy = evo_step_stream_destroy};
    struct evo_step_stream producer = {
        .base = {.ops = &producer_ops,
                 .function_name = __func__,
                 .bridge = bridge,
                 .pool = pool,
                 .buffer = output ? bufferevent_get_output(output) : NULL,
                 .connection = output},
        .step = step,
        .state = state,
        .release = release};
    return evo_step_stream_start(&producer, sizeof producer, config,
                                 output ? 0 : EVO_INVALID("output is NULL"));
}
