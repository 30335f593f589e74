/**
 * @file pool.h
 * Bounded pools of worker threads, and lanes that share them.
 *
 * A pool admits a task by reusing an idle thread, else starting a core thread,
 * else queueing, else starting an extra thread up to the maximum, else rejecting.
 * Its capacity is exactly `max_threads + queue_capacity` tasks. Set `adaptive` to
 * let the pool choose how many of them run concurrently.
 *
 * Zero-initialize every config struct before you set its fields, as a designated
 * initializer does. A zero field selects its default.
 */
#ifndef EVOFFLOAD_POOL_H
#define EVOFFLOAD_POOL_H

#include <evoffload/task.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A pool or a lane. Tasks can be submitted to either. */
typedef struct evo_pool evo_pool;

/** Limits, and the special values of `queue_capacity`. */
enum {
    EVO_QUEUE_NONE = -1,      /**< No queue: a task needs an available thread. */
    EVO_QUEUE_UNBOUNDED = -2, /**< Queue without limit. */
    EVO_MAX_THREADS = 32768,  /**< The maximum number of threads in one pool. */
    EVO_NAME_SIZE = 64        /**< Buffer size for a name or label, including its NUL. */
};

/**
 * The rejection policy: what a full pool does with a new task.
 *
 * On a loop thread, and for anything submitted through a bridge, CALLER_RUNS and
 * WAIT return EVO_EFULL instead. So does WAIT on the pool's own worker.
 */
typedef enum evo_rejection {
    EVO_REJECT_ABORT,          /**< The call returns EVO_EFULL. */
    EVO_REJECT_CALLER_RUNS,    /**< The caller runs the task, with a worker's hooks. */
    EVO_REJECT_DISCARD,        /**< The task is accepted and gets EVO_EDISCARDED. */
    EVO_REJECT_DISCARD_OLDEST, /**< Discards the oldest queued task of the lowest priority. */
    EVO_REJECT_WAIT            /**< The caller blocks until there is capacity. */
} evo_rejection;

/**
 * The configuration of a pool. Hooks run with no library lock held. Like the
 * pool's own workers, a hook called by a cancellation or discard cannot wait for
 * the pool.
 */
typedef struct evo_pool_config {
    /**
     * The pool's name, up to 63 bytes; copied. Threads are named "name-1",
     * "name-2" and so on. Default "evo".
     */
    const char *name;
    /** The number of threads kept while idle. 0 keeps none, and implies `grow_first`. */
    int core_threads;
    /**
     * The maximum number of threads. Default: `core_threads`, or if that is 0,
     * twice the CPU count and at least 4. With `adaptive`: 256, or `core_threads`
     * or twice the CPU count if either is greater.
     */
    int max_threads;
    /** The maximum number of queued tasks, EVO_QUEUE_NONE or EVO_QUEUE_UNBOUNDED. Default 1024. */
    int queue_capacity;
    /** The policy for a full pool. Default EVO_REJECT_ABORT. */
    evo_rejection rejection;
    /** The idle timeout of a thread beyond `core_threads`, or EVO_FOREVER. Default 60000. */
    int64_t keepalive_ms;
    /** Apply `keepalive_ms` to core threads too. */
    bool core_timeout;
    /** Start threads up to `max_threads` before queueing any task. */
    bool grow_first;
    /** evo_pool_new() starts the core threads, and waits for their `worker_start`. */
    bool prestart;
    /** Each thread exits after one task. */
    bool thread_per_task;
    /** From -39 to 39: added to the nice value of the pool's creator. Linux only. */
    int nice;
    /**
     * A worker's stack size in bytes, from 64 KiB to 1 GiB, excluding thread-local
     * storage. Default 8 MiB; 1 MiB on 32-bit systems.
     */
    size_t stack_size;
    /**
     * The workers' CPU affinity, as an array of CPU numbers; copied. Linux only.
     * Default: the affinity that the calling thread has in evo_pool_new().
     */
    const int *cpus;
    /** The length of `cpus`. */
    size_t cpus_length;

    /** The last argument of every hook. */
    void *context;
    /**
     * Returns the rejection policy for one task, overriding `rejection`. Runs on
     * the submitting thread or on a chain's loop. If the pool has capacity when
     * the hook returns, the task is admitted.
     */
    evo_rejection (*on_full)(evo_pool *pool, void *arg, void *context);
    /**
     * Runs on each new thread, and may store per-thread state in `*state`. On a
     * negative status the thread exits, and tasks that exceed the pool's remaining
     * capacity complete with that status. After two consecutive failures, one
     * thread at a time retries, with a backoff from 10 ms to 1 s. A task submitted
     * meanwhile that finds no thread is rejected with that status.
     */
    int (*worker_start)(void **state, void *context);
    /** Runs as a thread exits or renews its state, if its `worker_start` succeeded. */
    void (*worker_exit)(void *state, void *context);
    /** Runs before each task, on its thread. */
    void (*before_task)(evo_task *task, void *arg, void *context);
    /** Runs after each task, on its thread. */
    void (*after_task)(evo_task *task, int status, void *arg, void *context);
    /**
     * Receives, on any thread, each failure that has no completion callback,
     * including discards and cancellations by shutdown. `arg` is the task's
     * argument, or NULL for a chain. Default: the failure is logged.
     */
    void (*on_error)(int status, const char *label, void *arg, void *context);

    /**
     * The target queue delay for load shedding. Once queue waits have exceeded it
     * for 100 ms continuously, and until the queue is empty, the pool counts as
     * full for any task predicted to wait longer, and tasks that have waited twice
     * as long complete with EVO_EFULL. The backlog of each lane is measured and
     * shed separately, in the same way. Scheduled runs and stages that wait for
     * capacity are delayed, not shed. Default: no shedding.
     */
    int64_t queue_target_ms;

    /**
     * Adjust the number of concurrent tasks to the load: about one for each CPU
     * while tasks compute, and more while they block, as long as that adds
     * throughput. The limit stays between `core_threads` and `max_threads`, and
     * tasks beyond it are queued. If no task completes because the running tasks
     * are blocked, the limit doubles about every 100 ms. The pool keeps one thread
     * more than its limit, within `max_threads`, and ignores `grow_first`.
     */
    bool adaptive;
    /** Reserved for future fields. Must be zero. */
    bool reserved_flags[7];
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[10];
} evo_pool_config;

/**
 * Create a pool. A NULL `config` selects all defaults. Threads start on demand.
 *
 * Threads: any.
 *
 * Returns: a pool to free with evo_pool_free(), or NULL with errno EINVAL (the log
 * names the field) or ENOMEM. If a `prestart` thread fails, errno is EAGAIN or the
 * negated status of its `worker_start`.
 */
EVO_API evo_pool *evo_pool_new(const evo_pool_config *config);

/**
 * Wait for a pool's accepted tasks, join its threads and free it. NULL is ignored.
 *
 * No hook starts after this call has returned. It does not wait for threads that
 * evo_pool_shutdown_async() abandoned, even if they are in a hook, and those
 * threads call no further hooks. Stages and schedules that use `pool` complete
 * with EVO_ESHUTDOWN.
 *
 * A lane is released without waiting. Its accepted tasks still run, and so do the
 * later stages of chains that have begun.
 *
 * Threads: any.
 *
 * Returns: 0, or EVO_EBLOCKING with `pool` unchanged, on the pool's own worker or
 * on a loop thread while the pool has tasks. Use evo_pool_release() there.
 */
EVO_API int evo_pool_free(evo_pool *pool);

/**
 * Release a pool or lane without waiting for its work. NULL is ignored.
 *
 * Use this in place of evo_pool_free() on a loop thread, in a task or in a
 * destructor; it cannot fail. `pool` is invalid afterwards. Accepted tasks
 * still run, and so do the later stages of chains that have begun. Schedules
 * that use `pool` end with EVO_ESHUTDOWN. The threads then exit, and the
 * memory is freed.
 *
 * Hooks keep running after this call, so the config's `context` must stay
 * valid. To learn when the last one has run, call evo_pool_shutdown_async()
 * first. Process exit does not wait for the tasks of a released pool.
 *
 * Threads: any.
 */
EVO_API void evo_pool_release(evo_pool *pool);

/**
 * Submit `work` with no completion callback. A failure is reported to the pool's
 * `on_error`.
 *
 * Threads: any.
 *
 * Returns: 0 if accepted. Otherwise EVO_EFULL, EVO_ESHUTDOWN, -ENOMEM, or the
 * reason that no thread could start (-EAGAIN, or the status of `worker_start`);
 * `work` was then not called, and the caller still owns `arg`.
 */
EVO_API int evo_execute(evo_pool *pool, evo_work_fn work, void *arg);

/**
 * Get a pool's configuration, with the defaults applied. The pointers in `config`
 * are valid until `pool` is freed.
 *
 * Threads: any.
 *
 * Returns: 0, or -EINVAL for a lane.
 */
EVO_API int evo_pool_get_config(evo_pool *pool, evo_pool_config *config);

/**
 * Change `core_threads`, `max_threads`, `queue_capacity`, `keepalive_ms`,
 * `core_timeout`, `grow_first`, `prestart`, `rejection`, `on_full`,
 * `queue_target_ms` and `adaptive` atomically. Other fields of `config` are
 * ignored. Zero selects the default, so start from evo_pool_get_config().
 * Shrinking drops no task: surplus threads exit as their tasks complete.
 *
 * Threads: any.
 *
 * Returns: 0, EVO_ESHUTDOWN, or -EINVAL with nothing changed.
 */
EVO_API int evo_pool_reconfigure(evo_pool *pool, const evo_pool_config *config);

/**
 * Reject new tasks and let accepted tasks finish. Does not wait.
 *
 * Threads: any.
 *
 * Returns: 0, or -EINVAL for a lane.
 */
EVO_API int evo_pool_shutdown(evo_pool *pool);

/**
 * Reject new tasks, complete queued tasks with EVO_ECANCELED and request
 * cancellation of running tasks. Does not wait.
 *
 * Threads: any.
 *
 * Returns: 0, or -EINVAL for a lane.
 */
EVO_API int evo_pool_shutdown_now(evo_pool *pool);

/**
 * Wait until a pool has been shut down, its tasks have completed and its threads
 * have run `worker_exit`. `timeout_ms` may be EVO_FOREVER.
 *
 * Threads: any but a loop thread or the pool's own worker.
 *
 * Returns: 0, EVO_ETIMEDOUT or EVO_EBLOCKING.
 */
EVO_API int evo_pool_await_termination(evo_pool *pool, int64_t timeout_ms);

/**
 * Get the config of a pool with a fixed number of threads.
 *
 * Threads: any.
 */
EVO_API evo_pool_config evo_preset_fixed(const char *name, int thread_count);

/**
 * Get the config of a one-thread pool, which runs tasks in order.
 *
 * Threads: any.
 */
EVO_API evo_pool_config evo_preset_single(const char *name);

/**
 * Get the config of a pool with no queue and up to 256 threads, which exit
 * after a minute of idleness.
 *
 * Threads: any.
 */
EVO_API evo_pool_config evo_preset_cached(const char *name);

/**
 * Get the config of a pool that gives each task a new thread, with up to 256
 * concurrent threads.
 *
 * Threads: any.
 */
EVO_API evo_pool_config evo_preset_thread_per_task(const char *name);

/**
 * Get the config of a fixed pool with one thread more than there are CPUs.
 *
 * Threads: any.
 */
EVO_API evo_pool_config evo_preset_cpu(const char *name);

/**
 * Get the config of a fixed pool with two threads for each CPU.
 *
 * Threads: any.
 */
EVO_API evo_pool_config evo_preset_io(const char *name);

/**
 * Compute a pool size as CPUs x (1 + wait / compute). `wait` and `compute` are the
 * times that a task spends blocked and on a CPU, in the same unit.
 *
 * Threads: any.
 *
 * Returns: from 1 to EVO_MAX_THREADS, or -EINVAL unless `wait` is at least 0 and
 * `compute` is greater than 0.
 */
EVO_API int evo_threads_for(double wait, double compute);

/**
 * The process-wide pools. Both are adaptive, with a limit of at least 16 and the
 * default `max_threads`, and queue 4096 tasks. Their threads exit after 10 s of
 * idleness.
 */
typedef enum evo_default {
    EVO_DEFAULT_DISK, /**< "evo-disk", for file operations. */
    EVO_DEFAULT_DNS   /**< "evo-dns", for name resolution. */
} evo_default;

/**
 * Get the pool that file or DNS calls use when their `pool` is NULL, creating it
 * on first use. The pool can be reconfigured, and need not be freed. It may be
 * freed while no other thread uses it; the next use then creates another. Its
 * workers get the main thread's CPU affinity and nice value.
 *
 * Threads: any.
 *
 * Returns: the pool, or NULL with errno set.
 */
EVO_API evo_pool *evo_default_pool(evo_default kind);

/**
 * The priority of a lane's tasks. Higher-priority tasks start first. While tasks
 * of several priorities remain queued, each priority gets four times as much
 * thread time as the one below, regardless of task duration. An idle thread takes
 * a task of any priority.
 */
typedef enum evo_priority {
    EVO_PRIORITY_LOW = -1,
    EVO_PRIORITY_NORMAL = 0,
    EVO_PRIORITY_HIGH = 1
} evo_priority;

/** The configuration of a lane. */
typedef struct evo_lane_config {
    /**
     * Labels the lane's tasks and enables its own metrics; copied. By default,
     * tasks use the pool's name and the lane has no metrics.
     */
    const char *name;
    /** The maximum number of concurrent tasks; 1 gives a serial FIFO queue. Default: no limit. */
    int width;
    /**
     * The maximum number of tasks waiting beyond `width`, or an EVO_QUEUE_ value.
     * Default 1024.
     */
    int backlog;
    /** Default EVO_PRIORITY_NORMAL. */
    evo_priority priority;
    /** Reserved for future fields. Must be zero. */
    uint64_t reserved[6];
} evo_lane_config;

/**
 * Create a lane: a handle to `pool` with its own name, priority and concurrency
 * limit. Pass the lane to any call that submits work to a pool.
 *
 * Tasks in the lane's backlog occupy no thread and no queue slot of `pool`. A lane
 * with a `width` returns EVO_EFULL when the lane or `pool` is full, regardless of
 * the rejection policy, and its tasks are never discarded. Lanes do not nest. A
 * lane and its pool may be freed in either order.
 *
 * Threads: any.
 *
 * Returns: a lane to free with evo_pool_free(), or NULL with errno EINVAL or
 * ENOMEM.
 */
EVO_API evo_pool *evo_lane_new(evo_pool *pool, const evo_lane_config *config);

/**
 * Change a lane's `width` and `backlog`. Zero selects the default. Shrinking drops
 * no task: fewer tasks start as the running ones complete.
 *
 * Threads: any.
 *
 * Returns: 0, or -EINVAL for a pool.
 */
EVO_API int evo_lane_resize(evo_pool *lane, int width, int backlog);

/**
 * Get a lane's concurrency limit.
 *
 * Threads: any.
 *
 * Returns: its `width`, or 0 if `pool` is a pool, an unlimited lane or NULL.
 */
EVO_API int evo_lane_width(const evo_pool *pool);

/**
 * Mark the calling thread as a loop thread until it exits, even if it owns no
 * bridge. The thread then never runs a pool's tasks or waits for them.
 *
 * Threads: any.
 */
EVO_API void evo_mark_loop_thread(void);

/**
 * Check whether the calling thread owns a bridge or has called
 * evo_mark_loop_thread().
 *
 * Threads: any.
 */
EVO_API bool evo_on_loop_thread(void);

#ifdef __cplusplus
}
#endif
#endif
