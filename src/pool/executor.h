/* The executor: the state that a pool and its lanes share, and the lock that guards that state.
 *
 * A searching worker has no task and will check the queue without being woken. Invariant: whenever
 * the lock is free and tasks are queued, either no worker sleeps or at least one is searching.
 * evo_executor_unlock_and_deliver() restores the invariant. A worker that takes a task stops
 * searching, so it wakes another worker before it runs the task; N blocking tasks therefore get N
 * threads. In an adaptive pool, a sleeping monitor (adaptive.h) replaces the searching worker while
 * `concurrency_limit` lets no task start.
 *
 * No user code runs under the lock. A critical section records in `deferred` which tasks completed
 * or must be interrupted, and evo_executor_unlock_and_deliver() processes them after it has
 * released the lock. */
#ifndef EVO_POOL_EXECUTOR_H
#define EVO_POOL_EXECUTOR_H

#include "os/scheduling.h"
#include "os/spin.h"
#include "os/thread.h"
#include "pool/adaptive.h"
#include "pool/pool.h"
#include "pool/task.h"

/* A limit that no task count can reach, and that does not overflow in a sum of limits. */
#define EVO_NO_LIMIT (SIZE_MAX / 4)

struct evo_limits {
    size_t core_threads, max_threads, queue_capacity;
    bool grow_first;
};

enum { EVO_MIN_START_BACKOFF_NS = 10000000, EVO_MAX_START_BACKOFF_NS = 1000000000 };

enum evo_worker_state { EVO_STARTING, EVO_RUNNING, EVO_SEARCHING, EVO_SLEEPING, EVO_EXITING };

/* A worker thread's state, allocated on that thread's stack. Guarded by the executor's lock. */
struct evo_worker {
    evo_task task;
    enum evo_worker_state state;
    struct evo_link sleeping_link;
    uint64_t sequence_number;
    struct evo_kernel_thread id;
    char name[EVO_THREAD_NAME_SIZE];
    struct evo_adaptive_worker adaptive;
};

enum evo_submission_state {
    EVO_SUBMISSIONS_CLOSED,
    EVO_SUBMISSIONS_OPEN,
    /* Only `polling_worker` is searching, so the submitting loop must wake a worker later. */
    EVO_SUBMISSIONS_OPEN_TO_LOOPS
};

/* See submission_queue.h. */
struct evo_submission_queue {
    pthread_mutex_t lock; /* Guards the fields below. Lock order: after the executor's lock. */
    struct evo_fifo items;
    uint16_t count, capacity;
    uint8_t state;
};

/* Actions that a critical section defers until the lock is released. */
struct evo_deferred_actions {
    struct evo_fifo completed_items;
    evo_task *interrupted_tasks;
    evo_pool *lane; /* A lane reference to release, or NULL. */
    bool runs_hooks;
};

struct evo_executor {
    struct evo_pool pool;

    atomic_size_t drain_ref_count; /* See evo_pool_drain_ref(). */
    atomic_bool draining;

    EVO_CACHE_ALIGNED struct evo_submission_queue submissions;
    /* Signals the spinning worker to check `submissions` and `queue`. */
    EVO_CACHE_ALIGNED atomic_bool work_available;

    /* `lock` guards the fields below, except where noted. Fields that every task modifies come
     * first, so that they share cache lines. */
    EVO_CACHE_ALIGNED pthread_mutex_t lock;
    size_t in_flight_count; /* Tasks that are queued or running on a worker. */
    uint64_t succeeded_count;
    unsigned searching_count; /* Searching workers, excluding `polling_worker`. */
    bool has_spinning_worker; /* A searching worker is busy-waiting on `work_available`. */
    uint8_t submission_state;
    struct evo_queue queue;
    bool shut_down, terminated;
    bool all_tasks_cancelled;     /* evo_pool_shutdown_now() has been called. */
    uint16_t coalescing_delay_us; /* Computed from the most recent timed task. */
    unsigned cpu_count;
    struct evo_link sleeping_workers;  /* The last entry is woken first. */
    struct evo_worker *polling_worker; /* The worker in a short timed sleep, or NULL. */
    struct evo_deferred_actions deferred;
    struct evo_limits limits;
    size_t
        concurrency_limit; /* The most running tasks; EVO_NO_LIMIT unless the pool is adaptive. */
    size_t thread_count;   /* Workers that have not begun to exit. */
    size_t starting_count; /* Workers in `thread_count` whose initialization may still fail. */
    /* Queued tasks that do not count against `queue_capacity`: those that waited for their lane,
     * and EVO_ADMIT_ALWAYS tasks that found the pool full. */
    size_t over_capacity_count;
    size_t lane_backlog_count;
    size_t waiting_submitter_count; /* The placeholders in all `capacity_waiters`. */
    size_t grant_count;             /* See evo_capacity_begin_grant(). */
    size_t inline_run_count;
    struct evo_spin spin;
    /* `succeeded_count` and the time at the last rate check in should_poll(). */
    uint64_t poll_check_succeeded_count, poll_check_time_ns;

    /* Load shedding state; see shed.h. The atomic fields may be read without the lock. */
    _Atomic uint64_t last_wait_ns;
    atomic_bool overloaded;

    bool retains_log_thread; /* Constant after evo_pool_new(). */

    /* While `worker_start` keeps failing, threads start one at a time, with exponential backoff. */
    int start_status, first_start_error;
    /* A thread whose start failed is waiting to start a replacement. */
    bool start_retry_pending;
    uint64_t start_backoff_ns, next_start_time_ns;
    /* See worker_state.h. `last_renewal_number` may be read without the lock. */
    uint64_t last_change_number;
    _Atomic uint64_t last_renewal_number;
    size_t outdated_context_count; /* The task contexts with `has_pending_changes` set. */

    struct evo_link task_contexts; /* The evo_task of each worker and each inline run. */
    struct evo_link blocked_tasks; /* See blocked.h. */
    size_t held_slot_count;        /* See evo_lane_hold_slot(). */
    struct evo_link lanes, termination_waiters, state_changes;
    /* Broadcast when a worker has started, a hook has returned, or the pool shuts down, terminates
     * or is abandoned. */
    pthread_cond_t state_changed;
    size_t live_thread_count;  /* Threads that have not yet returned from `worker_exit`. */
    size_t running_hook_count; /* Hooks that are running outside any task. */
    uint64_t last_worker_number, last_context_number;
    bool detached;     /* Exiting threads detach themselves, as no caller will join them. */
    bool abandoned;    /* evo_pool_free() does not wait for the threads. */
    atomic_bool freed; /* No hook may start once this is set. May be read without the lock. */
    bool has_unjoined_thread;
    pthread_t unjoined_thread; /* The last thread to exit; the next exiting thread joins it. */
    uint64_t total_run_ns;
    struct evo_thread_times exited_times;
    /* The totals at the last measurement of evo_pool_suggest_threads(), and its result or 0. */
    struct evo_task_times suggestion_times;
    int suggested_thread_count;
    struct evo_adaptive adaptive;

    /* The fields of `config` that evo_pool_reconfigure() changes need the lock; the others are
     * constant. */
    evo_pool_config config;
    /* The workers' affinity and nice value before `config.cpus` and `config.nice` are applied. */
    struct evo_scheduling scheduling;
    /* The global variable that points to this pool if it is a process-wide pool, or NULL. */
    _Atomic(evo_pool *) *default_pool_slot;
};

/* Takes the lock and closes the submission queue, so that the caller sees every accepted task and
 * no task is added concurrently. */
void evo_executor_lock(struct evo_executor *executor);

/* Takes only the lock, for the per-task path of a worker: closing the submission queue there would
 * make every submitter contend for this lock. Before the caller counts, searches or adds tasks, or
 * changes a limit, it must call evo_submission_queue_close(). */
static inline void evo_executor_lock_keep_submissions_open(struct evo_executor *executor)
{
    pthread_mutex_lock(&executor->lock);
}

/* Reopens the submission queue, releases the lock, wakes a worker if one is needed, and runs the
 * actions in `deferred`, which may call user hooks. */
void evo_executor_unlock_and_deliver(struct evo_executor *executor);
/* Like evo_executor_unlock_and_deliver(). If there is a `polling_worker` and `wakeups` is not NULL,
 * adds the pool to `wakeups` instead of waking a worker; the caller must then call
 * evo_wakeups_send(). */
void evo_executor_unlock_and_deliver_from_loop(struct evo_executor *executor,
                                               struct evo_wakeups *wakeups);

/* The following functions require the executor's lock. */

/* Waits on `cond`, releasing the lock meanwhile. Returns false once `deadline_ns` has passed. It
 * does not process `deferred`, so the critical section must not have completed any task. */
bool evo_executor_wait(struct evo_executor *executor, pthread_cond_t *cond, uint64_t deadline_ns);
void evo_executor_mark_searching(struct evo_executor *executor, struct evo_worker *worker);
void evo_executor_wake_all(struct evo_executor *executor);
void evo_waiters_notify_all(struct evo_link *waiters);

static inline bool evo_pool_is_closed_locked(const evo_pool *pool)
{
    return pool->closed_epoch || pool->executor->pool.closed_epoch;
}

/* Returns true if a lane holds a slot without a thread, so that its backlog still needs workers. */
static inline bool evo_executor_has_held_slots(const struct evo_executor *executor)
{
    return executor->held_slot_count && !executor->all_tasks_cancelled;
}

void evo_pool_init(evo_pool *pool, struct evo_executor *executor, const char *name,
                   void (*destroy)(struct evo_registry_entry *));

/* Returns true if `pool` is a lane at its concurrency limit, so that a new task would enter its
 * backlog. */
static inline bool evo_lane_is_saturated(const evo_pool *pool)
{
    return pool->max_concurrency && pool->admitted_count >= pool->max_concurrency;
}

static inline bool evo_executor_is_adaptive(const struct evo_executor *executor)
{
    return executor->concurrency_limit != EVO_NO_LIMIT;
}

static inline size_t evo_executor_get_running_count(const struct evo_executor *executor)
{
    return executor->in_flight_count - executor->queue.count;
}

static inline bool evo_executor_is_at_limit(const struct evo_executor *executor)
{
    return evo_executor_get_running_count(executor) >= executor->concurrency_limit;
}

/* Returns how many queued tasks `concurrency_limit` allows to start. */
static inline size_t evo_executor_get_startable_count(const struct evo_executor *executor)
{
    return evo_executor_is_at_limit(executor)
               ? 0
               : EVO_MIN(executor->in_flight_count, executor->concurrency_limit) -
                     evo_executor_get_running_count(executor);
}

/* Returns true if a task is queued because of `concurrency_limit`. */
static inline bool evo_executor_is_limited(const struct evo_executor *executor)
{
    return executor->queue.count > evo_executor_get_startable_count(executor);
}

/* Returns the number of workers that may run tasks concurrently. */
static inline size_t evo_executor_get_usable_thread_count(const struct evo_executor *executor)
{
    return EVO_MIN(executor->thread_count, executor->concurrency_limit);
}

/* Returns how many tasks of `in_flight_count` are running, or have a thread that is about to take
 * them. */
static inline size_t evo_executor_get_active_count(const struct evo_executor *executor)
{
    size_t running_count = evo_executor_get_running_count(executor);
    size_t thread_count =
        EVO_MIN(evo_executor_get_usable_thread_count(executor), executor->limits.max_threads);
    return EVO_MAX(running_count, EVO_MIN(executor->in_flight_count, thread_count));
}

/* Returns the number of accepted tasks that are not active. */
static inline size_t evo_executor_get_queued_count(const struct evo_executor *executor)
{
    return executor->in_flight_count - evo_executor_get_active_count(executor) +
           executor->lane_backlog_count + executor->pool.waiting_task_count;
}

static inline void evo_executor_update_peaks(struct evo_executor *executor)
{
    evo_pool_stats *stats = &executor->pool.stats;
    size_t active_count = evo_executor_get_active_count(executor);
    size_t queued_count = evo_executor_get_queued_count(executor);
    if (active_count + executor->inline_run_count > stats->peak_active)
        stats->peak_active = active_count + executor->inline_run_count;
    if (queued_count > stats->peak_queued)
        stats->peak_queued = queued_count;
}

/* A user hook that is running outside any task, allocated on its thread's stack. evo_pool_free()
 * waits for the hook to return. */
struct evo_hook {
    struct evo_executor *executor;
    const struct evo_hook *outer;
    bool blocking; /* A task cannot complete until the hook returns. */
};

/* evo_hook_enter() releases the executor's lock, and evo_hook_leave() reacquires it. The caller
 * must hold a reference to the pool. */
void evo_hook_enter(struct evo_hook *hook, struct evo_executor *executor);
void evo_hook_leave(const struct evo_hook *hook);

/* The following functions do not require the lock. */

/* An abandoned thread may outlive evo_pool_free(), and must not call hooks afterwards. */
static inline bool evo_executor_may_call_hooks(const struct evo_executor *executor)
{
    return !atomic_load(&executor->freed);
}

size_t evo_count_hooks_on_current_thread(const struct evo_executor *executor);
/* Passes a completed `item` to its sink's `deliver`. */
void evo_item_deliver(struct evo_item *item);
/* Reports the failure of `item` to its sink's `on_failure`, or to the pool's `on_error`. Called
 * before delivery. */
void evo_item_report_failure(struct evo_item *item, const char *label);

#endif
