/* The errors that one operation on an open file passes to later ones, so that a successful sync
 * means that the earlier writes are durable and a log has no gap. */
#ifndef EVO_FS_DURABILITY_H
#define EVO_FS_DURABILITY_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum evo_flush_level { EVO_FLUSHED_NOTHING, EVO_FLUSHED_DATA, EVO_FLUSHED_ALL };

struct evo_durability {
    /* Held during a flush. Linux reports a writeback error to only one of two overlapping flushes,
     * so the second must not return before the first has set `flush_error`. */
    pthread_mutex_t flush_lock;
    /* The number of flushes started. Written under `flush_lock`. */
    atomic_uint flush_count;
    enum evo_flush_level flush_level; /* The result of the latest flush. Guarded by `flush_lock`. */
    /* Never cleared, because the kernel may have dropped the dirty pages. Guarded by
     * `flush_lock`. */
    int flush_error;

    /* Each append and sync records `append_epoch` when it is called, and fails with `append_error`
     * if that epoch is at most `failed_epoch`. An epoch ends when its failed append is reported. */
    atomic_uint append_epoch;
    atomic_uint failed_epoch;
    atomic_int append_error;
};

/* Initializes a zeroed struct. A forked child calls it again, which preserves `flush_error`. */
void evo_durability_init(struct evo_durability *durability);
void evo_durability_destroy(struct evo_durability *durability);

/* Flushes `fd` on a worker, or shares a flush that starts after this call. Returns 0, -EINTR, or
 * the first error of any flush. */
int evo_durability_flush(struct evo_durability *durability, int fd, bool data_only);

/* Returns the error of a failed append that an operation of `epoch` is queued behind, or 0. */
int evo_durability_get_append_error(const struct evo_durability *durability, unsigned epoch);

/* Makes the appends and syncs of `epoch` fail with `error`. */
void evo_durability_fail_epoch(struct evo_durability *durability, unsigned epoch, int error);

/* Lets appends and syncs that are called afterwards succeed. */
void evo_durability_end_epoch(struct evo_durability *durability, unsigned epoch);

#endif
