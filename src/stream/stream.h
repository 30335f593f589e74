/* The life cycle that all streams share. A stream is a loop (future/repeat.h), each iteration of
 * which is either one step or one wait for a buffer. An iteration resolves with EVO_STREAM_MORE to
 * continue the loop.
 *
 * Only the loop thread accesses `buffer` and `connection`, and cancellation ends that access
 * synchronously. A worker accesses `chunk` during a step, and the loop does between steps. */
#ifndef EVO_STREAM_STREAM_H
#define EVO_STREAM_STREAM_H

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <evoffload/stream.h>
#include <stdatomic.h>

struct evo_stream;

struct evo_stream_ops {
    /* Starts the next iteration. The first call is synchronous, so it must not run user code. */
    evo_future *(*start_iteration)(struct evo_stream *stream);
    /* Optional. The last access to `connection`; called even if no iteration was started. */
    void (*detach)(struct evo_stream *stream);
    /* Releases the resources of the enclosing struct once no step is running, on any thread. */
    void (*destroy)(struct evo_stream *stream);
};

/* The first member of a heap-allocated struct. */
struct evo_stream {
    /* The caller of evo_stream_start() sets the following fields, and zeroes the others. */
    const struct evo_stream_ops *ops;
    const char *function_name;
    evo_bridge *bridge;
    evo_pool *pool;
    struct evbuffer *buffer;
    struct bufferevent *connection; /* The owner of `buffer`, or NULL if it is unknown. */

    evo_stream_config config;
    struct evbuffer *chunk;
    bool has_started_step;
    bool has_searched_for_owner; /* `buffer` was given alone, and a delivery did not stay in it. */
    /* The most recent wait. */
    struct evbuffer *monitored_buffer;
    struct evbuffer_cb_entry *buffer_callback;
    /* Atomic because another thread may drain a buffer that has locking enabled. */
    _Atomic(evo_promise *) wait_promise;
};

/* Returns 0, or logs and returns -EINVAL. `config` may be NULL. */
int evo_stream_check_config(const evo_stream_config *config, const char *function_name);

/* Takes ownership of `stream`, even on failure. `config` may be NULL. */
evo_future *evo_stream_start(struct evo_stream *stream, const evo_stream_config *config);

/* Returns an iteration that runs the chain from `start`, whose work waits for capacity, and then
 * the loop stage `finish`. Both receive `stream`. */
evo_future *evo_stream_run_step(struct evo_stream *stream, evo_start_fn start, evo_work_fn finish);

/* Returns an iteration that lasts until evo_stream_end_wait(). Meanwhile, `on_change` is called
 * with `stream` when `buffer` changes. `description` is a string literal for the dump. */
evo_future *evo_stream_wait(struct evo_stream *stream, struct evbuffer *buffer,
                            evbuffer_cb_func on_change, const char *description);
/* Has no effect if `stream` is not waiting. */
void evo_stream_end_wait(struct evo_stream *stream);

#endif
