#include "stream/stream.h"

#include "future/operation.h"
#include "future/promise.h"
#include "future/repeat.h"
#include "pool/pool.h"

enum { DEFAULT_CHUNK_SIZE = 64 << 10, MAX_CHUNK_SIZE = 16 << 20 };

int evo_stream_check_config(const evo_stream_config *config, const char *function_name)
{
    if (!config)
        return 0;
    if (config->chunk_size > MAX_CHUNK_SIZE)
        return evo_log_error_status(-EINVAL, function_name,
                                    "chunk_size is %zu, which exceeds 16 MiB", config->chunk_size);
    return EVO_CHECK_RESERVED(config, function_name);
}

/* The callback does not remove itself: libevent may be iterating over the callbacks of
 * `monitored_buffer` in an outer call, with a pointer to this entry. */
static void remove_buffer_callback(struct evo_stream *stream)
{
    if (stream->buffer_callback)
        evbuffer_remove_cb_entry(stream->monitored_buffer, stream->buffer_callback);
    stream->buffer_callback = NULL;
}

static void complete_wait(struct evo_stream *stream, int status)
{
    evo_promise *promise = atomic_exchange(&stream->wait_promise, NULL);
    if (promise)
        evo_promise_complete(promise, status, NULL, NULL);
}

void evo_stream_end_wait(struct evo_stream *stream)
{
    complete_wait(stream, EVO_STREAM_MORE);
}

evo_future *evo_stream_wait(struct evo_stream *stream, struct evbuffer *buffer,
                            evbuffer_cb_func on_change, const char *description)
{
    evo_promise *promise;
    evo_future *future = evo_promise_new(stream->bridge, &promise, NULL, NULL);
    if (!future)
        return NULL;
    evo_promise_set_description(promise, description);
    atomic_store(&stream->wait_promise, promise);
    stream->monitored_buffer = buffer;
    stream->buffer_callback = evbuffer_add_cb(buffer, on_change, stream);
    if (!stream->buffer_callback)
        complete_wait(stream, -ENOMEM);
    return future;
}

evo_future *evo_stream_run_step(struct evo_stream *stream, evo_start_fn start, evo_work_fn finish)
{
    evo_future *step =
        evo_then_loop(evo_start_with_capacity_wait(stream->bridge, start, stream), finish, stream);
    /* Shedding a later step would truncate a transfer that has begun. */
    if (stream->has_started_step)
        step = evo_shed_if_late(step, EVO_FOREVER);
    stream->has_started_step = true;
    return step;
}

static evo_future *start_stream_iteration(evo_bridge *bridge, void *arg)
{
    struct evo_stream *stream = arg;
    (void)bridge;
    remove_buffer_callback(stream);
    return stream->ops->start_iteration(stream);
}

static bool is_stream_finished(int status, void *value, void *arg)
{
    (void)value, (void)arg;
    return status <= 0;
}

static void detach_stream(void *arg)
{
    struct evo_stream *stream = arg;
    remove_buffer_callback(stream);
    if (stream->ops->detach)
        stream->ops->detach(stream);
    if (stream->connection)
        bufferevent_decref(stream->connection);
}

static evo_future *start_stream_loop(evo_bridge *bridge, void *arg)
{
    struct evo_stream *stream = arg;
    stream->chunk = evbuffer_new();
    if (!stream->chunk)
        return evo_no_future(-ENOMEM);
    if (stream->connection)
        bufferevent_incref(stream->connection);
    struct evo_repeat_config config = {.start = start_stream_iteration,
                                       .is_done = is_stream_finished,
                                       .on_stop = detach_stream,
                                       .arg = stream,
                                       .starts_synchronously = true};
    return evo_repeat_start(bridge, &config, stream->function_name);
}

static void free_stream(void *arg)
{
    struct evo_stream *stream = arg;
    evo_promise_free(atomic_load(&stream->wait_promise));
    if (stream->chunk)
        evbuffer_free(stream->chunk);
    stream->ops->destroy(stream);
    evo_pool_drain_unref(stream->pool);
    free(stream);
}

evo_future *evo_stream_start(struct evo_stream *stream, const evo_stream_config *config)
{
    if (config)
        stream->config = *config;
    if (stream->config.chunk_size == 0)
        stream->config.chunk_size = DEFAULT_CHUNK_SIZE;
    evo_pool_drain_ref(stream->pool); /* Delays a drain of the pool between two steps. */
    return evo_future_mark_started(
        evo_using_with_thread_safe_release(stream->bridge, start_stream_loop, stream, free_stream));
}
