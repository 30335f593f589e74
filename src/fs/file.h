/* The reference-counted handle of an open file. */
#ifndef EVO_FS_FILE_H
#define EVO_FS_FILE_H

#include "fs/bytes.h"
#include "fs/cleanup.h"
#include "fs/durability.h"
#include "fs/position.h"
#include "fs/queue.h"

#include <evoffload/fs.h>
#include <stdatomic.h>
#include <sys/stat.h>

struct evo_file {
    /* Immutable after creation. */
    int fd;
    int flags; /* As for open(). */
    bool is_direct;
    evo_file_info info;
    char *temporary_path; /* NULL unless evo_fs_mkstemp() created the file. */

    /* The low 32 bits count evo_file_ref() references, and the high 32 bits those of operations
     * (evo_file_hold()). They share a word so that a forked child sees a consistent pair. */
    _Atomic uint64_t ref_counts;
    atomic_size_t weak_count; /* Includes 1 until the file is closed; see evo_file_weak_ref(). */
    /* The fork generation in which the next five fields were initialized. */
    atomic_uint generation;
    pthread_mutex_t queue_lock; /* Guards both queues. */
    struct evo_fs_queue queue;
    /* Separate from `queue`, so that a read that waits for data does not block writes. */
    struct evo_fs_queue pollable_read_queue;
    struct evo_position position;
    struct evo_durability durability;
    /* Caches a true result of is_backed_by_storage(). Only the running write accesses it. */
    bool has_storage;
    atomic_bool has_position_reads; /* A read at EVO_FS_POSITION has been started. */
    /* Callers of evo_fs_close() that wait for the last reference. */
    _Atomic(struct evo_close_waiter *) close_waiters;
    struct evo_fs_cleanup cleanup;
};

/* Opens `path` synchronously on a worker, without waiting for the other end of a FIFO. */
int evo_file_open_sync(const char *path, int flags, unsigned mode, evo_file **file);

/* Wraps `fd`, which was opened with `flags`, or closes it on failure. A negative `fd` is returned
 * as the status. */
int evo_file_wrap(int fd, int flags, evo_file **file);

/* In a forked child, discards the state of the operations that the parent had in flight. */
void evo_file_reset_after_fork(evo_file *file);

/* A weak reference keeps the memory of `file` valid, but does not keep its descriptor open. */
void evo_file_weak_ref(evo_file *file);
void evo_file_weak_unref(evo_file *file);

/* evo_file_unref(), as a value's destructor. */
void evo_file_destroy(void *file);

/* Returns true if I/O on `file` can wait for a peer, as on a pipe, a socket, a terminal or an event
 * descriptor. inotify, eventfd, timerfd and signalfd have no file type in st_mode. */
static inline bool evo_file_is_pollable(const evo_file *file)
{
    return S_ISFIFO(file->info.mode) || S_ISSOCK(file->info.mode) || S_ISCHR(file->info.mode) ||
           (file->info.mode & S_IFMT) == 0;
}

/* Closes and frees, on this thread, a file that has no other reference. */
int evo_file_close(evo_file *file);

#endif
