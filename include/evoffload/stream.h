/**
 * @file stream.h
 * Streams between a pool and a bufferevent, in bounded memory.
 *
 * A stream calls a step function on a pool once for each chunk, and never twice at the
 * same time. It occupies no worker while it waits for the connection, and it waits for
 * capacity if the pool is full. evo_shed_if_late() applies only to the first step.
 *
 * A stream holds a reference to its bufferevent until it resolves or is cancelled, and
 * accesses the bufferevent only on the loop. Cancel the stream when you free the
 * bufferevent, for example by closing the connection's scope.
 */
#ifndef EVOFFLOAD_STREAM_H
#define EVOFFLOAD_STREAM_H

#include <evoffload/future.h>

#ifdef __cplusplus
extern "C" {
#endif

struct bufferevent;
struct evbuffer;

/** Options for evo_produce(), evo_consume(), evo_fs_stream() and evo_fs_stream_to(). */
typedef struct evo_stream_config {
    /** The size of a chunk, in bytes, which bounds the buffers. Default 64 KiB; at most 16 MiB. */
    size_t chunk_size;
    /**
     * If set, called on the loop thread with each chunk, instead of appending the chunk
     * to `output`; for example, to call evhttp_send_reply_chunk(). Bytes that remain in
     * `chunk` are discarded. A negative return value fails the stream.
     */
    int (*deliver)(struct evbuffer *chunk, void *arg);
    /** The last argument of `deliver`. */
    void *arg;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_stream_config;

/** The status with which a step requests another call. */
enum { EVO_STREAM_MORE = 1 };

/** A `length` for evo_consume(): all input up to the end of file. */
#define EVO_STREAM_TO_END UINT64_MAX

/**
 * One step of a stream, called on a worker. `chunk` is private to the stream, and is
 * valid during the call. Returns EVO_STREAM_MORE to be called again, 0 to finish the
 * stream, or a negative status to fail it. A value that the last step sets with
 * evo_task_set_value() becomes the value of the stream's future.
 */
typedef int (*evo_step_fn)(evo_task *task, struct evbuffer *chunk, void *state);

/**
 * Write the data that `step` generates on `pool` to `output`, as fast as the peer reads it.
 *
 * Each call of `step` appends about `chunk_size` bytes, or fewer, to an empty `chunk`. The
 * bytes of a step that fails are discarded. A step starts only while the output buffers of
 * `output` and of each underlying bufferevent contain at most `chunk_size` bytes, so filters
 * such as TLS need no watermark. `config` may be NULL.
 *
 * The stream succeeds once its last byte is in the output buffer, so a later stage can write
 * the next reply; write nothing to `output` before then. It does not change the callbacks of
 * `output`, and waits for the peer without a timeout: cancel it when the connection fails.
 *
 * `release`, unless NULL, is called once on `state` whatever the outcome, even if this call
 * fails. It runs after the last step and before the chain's final callback, on `pool`, which
 * may be a lane. If the call failed or `pool` has stopped, it runs as in evo_dispose(). The
 * last chunk is written after the release, so it must not refer to `state`.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_produce(evo_bridge *bridge, evo_pool *pool,
                                             struct bufferevent *output, evo_step_fn step,
                                             void *state, evo_destroy_fn release,
                                             const evo_stream_config *config);

/**
 * Pass the next `length` bytes of `input` to `step` on `pool`, reading only as fast as `step`
 * consumes them. `length` may be EVO_STREAM_TO_END. `release` and `config` are as in
 * evo_produce(), except that `config->deliver` must be NULL.
 *
 * `chunk` contains from 1 to `chunk_size` contiguous bytes, and `step` drains those that it
 * consumes. The rest begin the next chunk, or stay in `input` if the stream finishes. After a
 * step that drains nothing, the stream waits for more input, or fails with -EMSGSIZE if
 * `chunk` was full. After the last byte, `step` is called once with an empty `chunk`. The
 * stream fails with EVO_ESHORT if that call returns EVO_STREAM_MORE, if `step` does not drain
 * the last bytes, or if the peer closes before `length` bytes.
 *
 * Until it resolves or is cancelled, the stream enables reading and replaces the read
 * watermarks and the callbacks of `input`; do not change them meanwhile. Your read callback
 * is not called, and afterwards receives the remaining input. Your other callbacks still run.
 * An error or a read timeout also fails the stream. BEV_EVENT_EOF is postponed until the
 * stream has finished, and is omitted if it ended a stream of length EVO_STREAM_TO_END.
 *
 * Threads: the bridge's.
 *
 * Returns: a future; or NULL, with errno EBUSY if `input` already has a consumer.
 */
EVO_API EVO_MUST_USE evo_future *evo_consume(evo_bridge *bridge, evo_pool *pool,
                                             struct bufferevent *input, uint64_t length,
                                             evo_step_fn step, void *state, evo_destroy_fn release,
                                             const evo_stream_config *config);

#ifdef __cplusplus
}
#endif
#endif
