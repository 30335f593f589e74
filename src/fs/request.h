/* The arguments and results of one file operation. */
#ifndef EVO_FS_REQUEST_H
#define EVO_FS_REQUEST_H

#include "fs/arguments.h"
#include "util/list.h"

#include <event2/buffer.h>
#include <evoffload/fs.h>
#include <stdatomic.h>

/* How an operation is ordered among those on its path or, if it has none, on its open file. See
 * queue.h for the modes. */
enum evo_fs_order {
    EVO_FS_ORDER_NONE,
    EVO_FS_ORDER_SHARED,
    EVO_FS_ORDER_CREATE, /* Exclusive: an open that may create or truncate its file. */
    /* Exclusive. If its result is not delivered, its bytes are restored to the file. */
    EVO_FS_ORDER_CONSUME,
    /* evo_bridge_free() cancels the operations above, and completes those below. */
    EVO_FS_ORDER_FLUSH,
    EVO_FS_ORDER_WRITE,
    EVO_FS_ORDER_MODIFY /* Exclusive. */
};

/* Ordered `work` may return one of these, to be run again when `file` is ready, or after
 * `poll_timeout_ms`. */
enum { EVO_FS_WAIT_TO_READ = 1, EVO_FS_WAIT_TO_WRITE, EVO_FS_WAIT_TO_RETRY };

enum { EVO_FS_MAX_MERGED = 256, EVO_FS_RUN_INDIVIDUALLY = 1 };

struct evo_fs_request;

/* Lets adjacent operations in a queue share one system call. */
struct evo_fs_merge_ops {
    bool (*can_merge)(const struct evo_fs_request *previous, const struct evo_fs_request *next);
    /* Returns the status of all `requests`, or EVO_FS_RUN_INDIVIDUALLY to have the `work` function
     * of each request complete it. */
    int (*work)(struct evo_fs_request *const *requests, int request_count);
};

struct evo_fs_request {
    /* Runs on a worker. It is run again if it returns -EINTR. */
    int (*work)(struct evo_fs_request *request);
    /* Ordered `work` may set this. It runs once, when the result has reached a stage or never will.
     * `bridge` is NULL unless it runs in a callback of the operation's bridge. */
    void (*on_delivery_ack)(struct evo_fs_request *request, evo_bridge *bridge, bool delivered);
    const struct evo_fs_merge_ops *merge_ops; /* NULL if the operation cannot be merged. */
    enum evo_fs_order order;
    bool reads_attributes;
    /* `path` is the target text of a symbolic link, and is not used for ordering. */
    bool path_is_text;
    evo_pool *pool;
    evo_file *file;
    unsigned file_token; /* In a copy of the request: the result of evo_file_hold(). */
    const char *path;
    const char *new_path;
    const void *data; /* `length` bytes to write. */
    /* An alternative to `data`. The operation moves the contents to a private buffer. `work` only
     * reads that buffer: freeing an evbuffer chain can run user callbacks, so the loop thread
     * drains it. */
    struct evbuffer *buffer;
    size_t length;
    int64_t offset;
    int flags;
    unsigned mode;
    unsigned append_epoch; /* For a write or sync; see durability.h. */
    void *state;           /* Private to `work`. Only the pointer is copied. */
    /* If not 0, evo_fs_copy_request() preallocates a `value` of this size, or sets it to NULL if
     * out of memory. The loop thread frees the value, and would contend for the worker's malloc
     * arena if the worker had allocated it. */
    size_t value_size;

    /* Inputs of `work`. */
    evo_task *task;        /* NULL if the operation runs in another operation's task. */
    atomic_bool cancelled; /* Set only if the operation is ordered. */
    int poll_timeout_ms;   /* The poll() timeout of `work`, or the backoff of a FIFO open. */

    /* Outputs of `work`. `value` is destroyed if the operation fails. */
    void *value;
    evo_destroy_fn destroy;
    size_t written_bytes;
    /* For a write, the error of a writev() that began with its bytes. For a sync, the error of an
     * earlier append. Otherwise 0. */
    int prior_error;
    struct evbuffer_ptr cursor; /* The position of `written_bytes` in `buffer`. */
    size_t capacity;            /* The capacity of the evo_bytes being filled. */
    struct evo_link consumed;   /* See position.h. */
};

/* These check that `request->path` or `request->file` is set, and start a copy of `request`. `call`
 * is the function name for log messages. */
evo_future *evo_fs_start_on_path(const char *call, evo_bridge *bridge,
                                 const struct evo_fs_request *request);
evo_future *evo_fs_start_on_file(const char *call, evo_bridge *bridge,
                                 const struct evo_fs_request *request);

/* Starts an operation that modifies `new_path`. It is ordered with the modifications of both `path`
 * and `new_path`. The caller has checked that neither is NULL. */
evo_future *evo_fs_start_on_new_path(const char *call, evo_bridge *bridge,
                                     struct evo_fs_request *request);

/* Sets the `work` and `order` of a read request, and starts it. */
evo_future *evo_fs_start_read(const char *call, evo_bridge *bridge, struct evo_fs_request *request);

/* Starts `work`, which replaces the contents of `path` with `data`. */
evo_future *evo_fs_start_file_write(const char *call, int (*work)(struct evo_fs_request *),
                                    evo_bridge *bridge, evo_pool *pool, const char *path,
                                    const void *data, size_t length, unsigned mode);

static inline bool evo_fs_is_cancelled(const struct evo_fs_request *request)
{
    return atomic_load_explicit(&request->cancelled, memory_order_relaxed) ||
           (request->task && evo_task_cancelled(request->task));
}

static inline void evo_fs_set_value(struct evo_fs_request *request, void *value,
                                    evo_destroy_fn destroy)
{
    request->value = value;
    request->destroy = destroy;
}

/* A copy of a request is followed by evo_fs_get_trailing_size() bytes, which store its paths and
 * data. The copy has its own reference to `file`, and does not share the original's `value`. */
size_t evo_fs_get_trailing_size(const struct evo_fs_request *request);
void evo_fs_copy_request(struct evo_fs_request *copy, const struct evo_fs_request *request);
void evo_fs_drop_value(struct evo_fs_request *request);

/* Runs `request->work`, and retries after -EINTR unless the request is cancelled. */
int evo_fs_run_request(struct evo_fs_request *request);

/* These start a validated request. `pool` is not NULL. */
evo_future *evo_fs_start_unordered(const char *call, evo_bridge *bridge, evo_pool *pool,
                                   const struct evo_fs_request *request);
evo_future *evo_fs_start_ordered(const char *name, evo_bridge *bridge, evo_pool *pool,
                                 const struct evo_fs_request *request);

static inline evo_pool *evo_get_disk_pool(evo_pool *pool)
{
    return pool ? pool : evo_default_pool(EVO_DEFAULT_DISK);
}

/* Returns true if `offset` is EVO_FS_POSITION, or is not negative and `offset + length` fits in an
 * int64_t. */
static inline bool evo_is_valid_range(int64_t offset, uint64_t length)
{
    return offset == EVO_FS_POSITION || (offset >= 0 && length <= (uint64_t)(INT64_MAX - offset));
}

/* Returns 0 if evo_is_valid_range(). Otherwise logs the values and returns -EINVAL. */
static inline int evo_check_range(int64_t offset, uint64_t length, const char *call)
{
    if (evo_is_valid_range(offset, length))
        return 0;
    if (offset < 0)
        return evo_log_error_status(
            -EINVAL, call, "offset is %" PRId64 ", but must be EVO_FS_POSITION or at least 0",
            offset);
    return evo_log_error_status(-EINVAL, call,
                                "offset is %" PRId64 " and length is %" PRIu64
                                ", whose sum exceeds INT64_MAX",
                                offset, length);
}

/* Sets the request's value to `block`, from malloc(). Returns 0, or -errno if `block` is NULL. */
int evo_fs_set_allocated_value(struct evo_fs_request *request, void *block);

#endif
