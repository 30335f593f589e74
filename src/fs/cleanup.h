/* Closing or removing a file outside the loop thread, even when no memory or thread is
 * available. */
#ifndef EVO_FS_CLEANUP_H
#define EVO_FS_CLEANUP_H

/* Embedded in the object to destroy, so that deferring it needs no allocation. */
struct evo_fs_cleanup {
    void (*destroy)(struct evo_fs_cleanup *cleanup);
    struct evo_fs_cleanup *next;
};

typedef void evo_fs_cleanup_fn(struct evo_fs_cleanup *cleanup);

/* Like evo_dispose(), but never runs `destroy` on a loop thread: if there is no memory or thread
 * for a task, it calls evo_fs_defer_cleanup(). */
void evo_fs_dispose(struct evo_fs_cleanup *cleanup, evo_fs_cleanup_fn *destroy);

/* Queues `cleanup` for evo_fs_run_deferred_cleanups(). */
void evo_fs_defer_cleanup(struct evo_fs_cleanup *cleanup, evo_fs_cleanup_fn *destroy);

/* A worker calls this before each file operation. */
void evo_fs_run_deferred_cleanups(void);

#endif
