/* The interface between the loads and an implementation. A process uses one implementation, and
 * never frees its resources. */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include "harness/job.h"

typedef enum operation {
    OP_OFFLOAD,  /* From the loop: hooks.work on a worker, then hooks.done on the loop. */
    OP_EXECUTE,  /* From a plain thread: hooks.work on a worker. */
    OP_POST,     /* From a plain thread: hooks.done on the loop. */
    OP_PIPELINE, /* Like OP_OFFLOAD, but runs hooks.work PIPELINE_STAGES times in sequence. */
    /* From the loop: the implementation's file or DNS functions on the fixture, then hooks.done. */
    OP_READ,
    OP_STAT,
    OP_OPEN_READ_CLOSE,
    OP_READ_FILE,   /* Reads a file of unknown size into allocated memory. */
    OP_READ_COLD,   /* Reads a random block of a large file with O_DIRECT. */
    OP_APPEND,      /* Appends records, preserving their order. */
    OP_APPEND_SYNC, /* Appends a record, then calls fdatasync(). */
    OP_RESOLVE,     /* Each lookup has a different port, so that none can be coalesced. */
    OP_COUNT
} operation;

enum { PIPELINE_STAGES = 3 };

typedef struct watcher {
    int fd;
    void (*on_readable)(struct watcher *);
    /* Set by watch(). */
    void (*stop_watching)(struct watcher *);
    void *handle;
} watcher;

typedef enum role {
    ROLE_PEER,
    ROLE_LIBRARY,
    ROLE_BARE, /* Blocking calls: a reference value, excluded from the comparison. */
    /* These two roles run only the server rows. */
    ROLE_CHAIN,
    ROLE_INLINE
} role;

typedef struct pool_options {
    /* 0 selects the library's default pools, and is used only for operations on the fixture and for
     * pools that select their own size. */
    int thread_count;
    int in_flight_count;
    /* libevoffload only. If not NULL, overrides `thread_count`. */
    const struct evo_pool_config *config;
} pool_options;

typedef struct peer {
    const char *name;
    role role;
    const char *(*version)(void); /* Optional. */
    size_t request_size;          /* Bytes to preallocate in each job's `request`. */

    void (*open_pool)(const pool_options *requested);
    /* These three are called on the loop's thread. */
    void *(*open_loop)(bool for_posts);
    void (*watch)(void *loop, watcher *fd_watcher);
    void (*run_loop)(void *loop);

    /* NULL for an unsupported operation. */
    void (*start[OP_COUNT])(job *);
} peer;

extern const peer peer_evoffload;
extern const peer peer_handwritten;
extern const peer peer_libuv;
extern const peer peer_libdispatch;
extern const peer peer_chain;
extern const peer peer_inline;
extern const peer peer_bare;

#endif
