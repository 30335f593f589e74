/* evo_consume(): a stream from a bufferevent to a step function.
 *
 * A step receives a copy of the input, and the bytes that it consumed are drained afterwards.
 * Moving the input instead could run the cleanup callbacks of its chains on a worker.
 *
 * Backpressure disables reading from the read callback. A high watermark is not usable: when a TLS
 * socket reaches one, libevent 2.1 leaves decrypted bytes in the TLS library until the peer sends
 * more, which it may never do. */
#include "bridge/bridge.h"
#include "stream/read_ahead.h"
#include "stream/step.h"

/* The settings of the bufferevent that the consumer replaces. */
struct connection_settings {
    bufferevent_data_cb on_read, on_write;
    bufferevent_event_cb on_event;
    void *arg;
    size_t low_watermark, high_watermark;
    bool is_reading;
};

struct consumer {
    struct evo_step_stream step_stream;
    uint64_t remaining_bytes; /* Not yet consumed; or EVO_STREAM_TO_END. */
    size_t chunk_length;      /* The length of the most recent chunk, before its step. */
    size_t rejected_length;   /* `chunk_length` if that step consumed nothing; otherwise 0. */
    struct connection_settings user_settings;
    bool is_attached;
    bool is_paused; /* Reading is disabled because the input is full. */
    int input_error;
    bool is_at_eof;
    short postponed_events; /* The EOF event that the user has not received, or 0. */
};

static size_t get_input_limit(const struct evo_stream *stream)
{
    return 2 * stream->config.chunk_size;
}

static bool is_input_full(const struct evo_stream *stream)
{
    return evbuffer_get_length(stream->buffer) >= get_input_limit(stream);
}

/* Returns 0 or -EIO. A filter may run the callbacks of the connection inside this call. */
static int resume_reading(struct consumer *consumer)
{
    if (!consumer->is_paused || consumer->is_at_eof || consumer->input_error)
        return 0;
    consumer->is_paused = false;
    return bufferevent_enable(consumer->step_stream.base.connection, EV_READ) ? -EIO : 0;
}

static void forward_write_callback(struct bufferevent *connection, void *arg)
{
    const struct connection_settings *settings = &((struct consumer *)arg)->user_settings;
    if (settings->on_write)
        settings->on_write(connection, settings->arg);
}

static void on_connection_event(struct bufferevent *connection, short events, void *arg)
{
    struct consumer *consumer = arg;
    int socket_error = errno;
    bool is_read_eof = (events & BEV_EVENT_EOF) && !(events & BEV_EVENT_WRITING);
    if (is_read_eof) {
        consumer->is_at_eof = true;
        consumer->postponed_events = events;
    } else if (events & (BEV_EVENT_ERROR | BEV_EVENT_EOF)) {
        /* A TLS error leaves no meaningful errno. */
        bool has_errno = socket_error > 0 && socket_error != EAGAIN;
        consumer->input_error = has_errno ? -socket_error : -ECONNRESET;
    } else if ((events & BEV_EVENT_TIMEOUT) && (events & BEV_EVENT_READING)) {
        consumer->input_error = EVO_ETIMEDOUT;
    }
    evo_stream_end_wait(&consumer->step_stream.base);
    errno = socket_error;
    if (!is_read_eof && consumer->user_settings.on_event)
        consumer->user_settings.on_event(connection, events, consumer->user_settings.arg);
}

/* Returns the consumer whose callbacks `connection` has, or NULL. */
static struct consumer *get_consumer(struct bufferevent *connection)
{
    bufferevent_event_cb on_event;
    void *arg;
    bufferevent_getcb(connection, NULL, NULL, &on_event, &arg);
    return on_event == on_connection_event ? arg : NULL;
}

static void on_connection_read(struct bufferevent *connection, void *arg)
{
    struct consumer *consumer = arg;
    const struct evo_stream *stream = arg;
    if (!consumer->is_attached)
        return;
    size_t length = evbuffer_get_length(stream->buffer);
    size_t target_length =
        (size_t)EVO_MIN((uint64_t)get_input_limit(stream), consumer->remaining_bytes);
    if (length < target_length)
        evo_stream_read_ahead(connection, target_length - length);
    /* During the read, a callback may have cancelled the stream or freed `consumer`. */
    consumer = get_consumer(connection);
    if (consumer && is_input_full(&consumer->step_stream.base)) {
        consumer->is_paused = true;
        bufferevent_disable(connection, EV_READ);
    }
}

static int attach_consumer(struct consumer *consumer)
{
    const struct evo_stream *stream = &consumer->step_stream.base;
    struct bufferevent *connection = stream->connection;
    struct connection_settings *settings = &consumer->user_settings;
    bufferevent_getcb(connection, &settings->on_read, &settings->on_write, &settings->on_event,
                      &settings->arg);
    bufferevent_getwatermark(connection, EV_READ, &settings->low_watermark,
                             &settings->high_watermark);
    settings->is_reading = bufferevent_get_enabled(connection) & EV_READ;
    consumer->is_attached = true;
    bufferevent_setcb(connection, on_connection_read, forward_write_callback, on_connection_event,
                      consumer);
    bufferevent_setwatermark(connection, EV_READ, 0, 0);
    return bufferevent_enable(connection, EV_READ) ? -EIO : 0;
}

static void detach_consumer(struct evo_stream *stream)
{
    struct consumer *consumer = (struct consumer *)stream;
    const struct connection_settings *settings = &consumer->user_settings;
    struct bufferevent *connection = stream->connection;
    if (!consumer->is_attached)
        return;
    consumer->is_attached = false;
    bufferevent_setwatermark(connection, EV_READ, settings->low_watermark,
                             settings->high_watermark);
    if (!settings->is_reading)
        bufferevent_disable(connection, EV_READ);
    else if (get_consumer(connection))
        resume_reading(consumer);
    if (!get_consumer(connection)) /* bufferevent_free() has cleared the callbacks. */
        return;
    bufferevent_setcb(connection, settings->on_read, settings->on_write, settings->on_event,
                      settings->arg);
    /* A deferred callback holds a reference, which leaks if the loop never runs again. */
    if (evo_bridge_is_closing(stream->bridge))
        return;
    if (settings->is_reading && evbuffer_get_length(stream->buffer) > 0)
        bufferevent_trigger(connection, EV_READ, BEV_TRIG_DEFER_CALLBACKS);
    if (consumer->postponed_events)
        bufferevent_trigger_event(connection, consumer->postponed_events, BEV_TRIG_DEFER_CALLBACKS);
}

static int finish_consumer_step(evo_task *task, void *arg)
{
    struct consumer *consumer = arg;
    const struct evo_stream *stream = arg;
    (void)task;
    size_t unconsumed_length = evbuffer_get_length(stream->chunk);
    evbuffer_drain(stream->chunk, unconsumed_length);
    if (unconsumed_length > consumer->chunk_length)
        return evo_log_error_status(
            -EINVAL, stream->function_name,
            "step grew chunk from %zu to %zu bytes; it may only drain chunk",
            consumer->chunk_length, unconsumed_length);
    size_t consumed_length = consumer->chunk_length - unconsumed_length;
    consumer->rejected_length = consumed_length ? 0 : consumer->chunk_length;
    if (consumer->remaining_bytes != EVO_STREAM_TO_END)
        consumer->remaining_bytes -= consumed_length;
    evbuffer_drain(stream->buffer, consumed_length);
    if (consumer->step_stream.step_status == 0)
        return 0;
    if (consumer->chunk_length == 0)
        return EVO_ESHORT;
    if (consumer->rejected_length == stream->config.chunk_size)
        return evo_log_error_status(-EMSGSIZE, stream->function_name,
                                    "step drained nothing from a full chunk; chunk_size is %zu",
                                    stream->config.chunk_size);
    /* An evbuffer callback may have cancelled the stream during the drain. */
    int status = consumer->is_attached && !is_input_full(stream) ? resume_reading(consumer) : 0;
    return status ? status : EVO_STREAM_MORE;
}

static evo_future *submit_consumer_step(evo_bridge *bridge, void *arg)
{
    struct evo_stream *stream = arg;
    size_t length = ((struct consumer *)arg)->chunk_length;
    if (length > 0) {
        struct evbuffer_iovec extent;
        if (evbuffer_reserve_space(stream->chunk, (ev_ssize_t)length, &extent, 1) != 1)
            return evo_no_future(-ENOMEM);
        if (evbuffer_copyout(stream->buffer, extent.iov_base, length) < 0)
            return evo_no_future(-EPIPE);
        extent.iov_len = length;
        evbuffer_commit_space(stream->chunk, &extent, 1);
    }
    return evo_submit(bridge, stream->pool, evo_step_stream_run, stream);
}

static void on_input_changed(struct evbuffer *input, const struct evbuffer_cb_info *change,
                             void *stream)
{
    (void)input;
    if (change->n_added > 0)
        evo_stream_end_wait(stream);
}

static evo_future *start_consumer_iteration(struct evo_stream *stream)
{
    struct consumer *consumer = (struct consumer *)stream;
    int status = consumer->is_attached ? 0 : attach_consumer(consumer);
    if (status)
        return evo_no_future(status);
    size_t length = EVO_MIN(evbuffer_get_length(stream->buffer), stream->config.chunk_size);
    length = (size_t)EVO_MIN((uint64_t)length, consumer->remaining_bytes);
    bool ends_at_eof =
        length == 0 && consumer->is_at_eof && consumer->remaining_bytes == EVO_STREAM_TO_END;
    if (ends_at_eof)
        consumer->postponed_events = 0;
    if (length > consumer->rejected_length || ends_at_eof || consumer->remaining_bytes == 0) {
        consumer->chunk_length = length;
        return evo_stream_run_step(stream, submit_consumer_step, finish_consumer_step);
    }
    if (consumer->is_at_eof || length == consumer->remaining_bytes)
        return evo_ready(stream->bridge, EVO_ESHORT, NULL, NULL);
    if (consumer->input_error)
        return evo_ready(stream->bridge, consumer->input_error, NULL, NULL);
    return evo_stream_wait(stream, stream->buffer, on_input_changed, "a stream's input");
}

static int check_consumer_arguments(struct bufferevent *input, const evo_stream_config *config)
{
    const char *function_name = "evo_consume";
    if (!input)
        return evo_log_error_status(-EINVAL, function_name, "input is NULL");
    if (config && config->deliver)
        return evo_log_error_status(-EINVAL, function_name,
                                    "config->deliver is set, but applies only to output");
    if (get_consumer(input))
        return evo_log_error_status(-EBUSY, function_name, "input %p already has a consumer",
                                    (void *)input);
    return 0;
}

evo_future *evo_consume(evo_bridge *bridge, evo_pool *pool, struct bufferevent *input,
                        uint64_t length, evo_step_fn step, void *state, evo_destroy_fn release,
                        const evo_stream_config *config)
{
    static const struct evo_stream_ops consumer_ops = {.start_iteration = start_consumer_iteration,
                                                       .detach = detach_consumer,
                                                       .destroy = evo_step_stream_destroy};
    struct consumer consumer = {
        .step_stream = {.base = {.ops = &consumer_ops,
                                 .function_name = __func__,
                                 .bridge = bridge,
                                 .pool = pool,
                                 .buffer = input ? bufferevent_get_input(input) : NULL,
                                 .connection = input},
                        .step = step,
                        .state = state,
                        .release = release},
        .remaining_bytes = length};
    int status = evo_bridge_check_open(bridge, __func__);
    return evo_step_stream_start(&consumer.step_stream, sizeof consumer, config,
                                 status ? status : check_consumer_arguments(input, config));
}
