/* The internal interface of a pool or lane, for the layers above. Each function acquires the locks
 * that it needs. */
#ifndef EVO_POOL_POOL_H
#define EVO_POOL_POOL_H

#include "os/process.h"
#include "pool/queue.h"
#include "util/misuse.h"
#include "util/registry.h"

#include <evoffload/stats.h>

/* A handle for submitting tasks to an executor: either the executor's own pool or a lane. */
struct evo_pool {
    struct evo_executor *executor;
    unsigned generation;
    enum evo_level level;
    uint64_t id;
    bool is_lane;
    char name[EVO_NAME_SIZE];

    /* The executor's lock guards the fields below. */
    /* A lane's `width`; 0 for no limit. May be read without the lock. */
    atomic_size_t max_concurrency;
    size_t backlog_capacity;
    /* 0 while open; otherwise the first epoch whose chains are rejected. */
    unsigned closed_epoch;
    size_t queued_count;
    uint64_t mean_run_ns; /* Exponential moving average of the tasks' run time. */
    /* Load shedding; see shed.h. A lane's fields describe its backlog. */
    uint64_t above_target_since_ns;
    bool is_backlog_overloaded;
    /* For a lane: its tasks that are queued, running or being delivered. */
    size_t admitted_count;
    /* The tasks of `admitted_count` that are being delivered. They free capacity for new
     * submissions, but still count against `max_concurrency`. */
    size_t delivering_count;
    size_t backlog_count;
    struct evo_fifo backlog;          /* Empty unless `admitted_count >= max_concurrency`. */
    struct evo_fifo capacity_waiters; /* See waiters.h. */
    /* The accepted tasks that await capacity. A pool's count includes those of its lanes. */
    size_t waiting_task_count;
    size_t awaiting_pool_count; /* For a lane: its tasks in the pool's `capacity_waiters`. */
    struct evo_link close_waiters;
    struct evo_link link; /* In the executor's `lanes`. */
    evo_pool_stats stats; /* Counters only. A pool's counters include those of its lanes. */

    /* Every stage of a chain changes the reference count, so it is last, away from the cache lines
     * that workers read. */
    struct evo_registry_entry registry_entry;
};

static inline void evo_pool_ref(evo_pool *pool)
{
    evo_registry_entry_ref(&pool->registry_entry);
}

static inline void evo_pool_unref(evo_pool *pool)
{
    evo_registry_entry_unref(&pool->registry_entry);
}

static inline int evo_pool_check(const evo_pool *pool, const char *call)
{
    if (EVO_UNLIKELY(!pool))
        return evo_log_error_status(-EINVAL, call, "pool is NULL");
    return EVO_UNLIKELY(pool->generation != evo_generation) ? evo_log_forked_error(call) : 0;
}

static inline int evo_pool_check_not_lane(const evo_pool *pool, const char *call)
{
    int status = evo_pool_check(pool, call);
    if (!status && pool->is_lane)
        return evo_log_error_status(-EINVAL, call, "pool is the lane \"%s\"; pass the lane's pool",
                                    pool->name);
    return status;
}

static inline int evo_pool_check_lane(const evo_pool *pool, const char *call)
{
    int status = evo_pool_check(pool, call);
    return status || pool->is_lane
               ? status
               : evo_log_error_status(-EINVAL, call, "lane is the pool \"%s\", not a lane",
                                      pool->name);
}

/* shutdown.c. A freed lane and a draining pool still admit stages of chains that began before they
 * were closed. */

/* Returns the current epoch, which is never 0 and increases whenever a pool or lane closes. */
unsigned evo_get_epoch(void);
/* Takes a reference that also delays a drain, for a chain that may submit more work to `pool`. */
void evo_pool_drain_ref(evo_pool *pool);
void evo_pool_drain_unref(evo_pool *pool);
/* Rejects new work, and shuts `pool` down once its last drain reference is released. */
void evo_pool_drain(evo_pool *pool);
/* Makes every pool and lane, except the disposal pool, reject new work from the same epoch on, so
 * that a chain is admitted either by all of them or by none. It does not start their drains. */
void evo_close_all_pools(void);
/* False once the pool is draining or shut down, or the lane has been freed. */
bool evo_pool_is_open(evo_pool *pool);

/* admit.c. If admission returns an error, no other thread has accessed the item. */

/* The pools in which a loop has deferred waking a worker. Each entry is a counted reference. */
struct evo_wakeups {
    size_t count;
    evo_pool *pools[4];
};

/* Submits `item` from any thread. Returns 0 or the reason for rejection. */
int evo_admit_item(struct evo_item *item);
/* Submits `item` from a loop thread, never running it inline or blocking. The loop must call
 * evo_wakeups_send() soon afterwards. */
int evo_admit_from_loop(struct evo_item *item, struct evo_wakeups *wakeups);
/* Submits `item` from a sink's `deliver`. Returns EVO_EPENDING if the pool is full and its
 * rejection policy would run a hook or complete a task; the caller then resubmits `item` from a
 * loop. That happens only with EVO_ADMIT_OR_REJECT. */
int evo_admit_from_sink(struct evo_item *item);
void evo_wakeups_send(struct evo_wakeups *wakeups);

/* cancel.c. None of these functions waits for a task. */

enum { EVO_WAS_NOT_ADMITTED = 0 };

/* Returns an EVO_WAS_ constant. If `item` may still be admitted concurrently, set its
 * `cancel_requested` first. */
int evo_item_cancel(struct evo_item *item);
/* Drops `item` with EVO_ETIMEDOUT, unless it has started. */
void evo_item_expire(struct evo_item *item);
/* Sets `finish_deadline_ns`, and drops `item` with EVO_EFULL if it is already predicted to miss
 * that deadline. */
void evo_item_set_finish_deadline(struct evo_item *item, uint64_t deadline_ns);
/* Cancels the tasks whose sink is `sink`. */
void evo_pool_cancel_tasks(evo_pool *pool, const struct evo_sink *sink);

struct evo_stuck_tasks {
    bool abandoned;
    evo_task_info *tasks; /* Allocated with malloc(); NULL if that failed or no task runs. */
    size_t count;
};

/* Abandons the pool's threads if any is running a task, and lists those tasks. With
 * `include_idle_threads`, also abandons threads that have no task but have not exited. */
struct evo_stuck_tasks evo_pool_abandon(evo_pool *pool, bool include_idle_threads);

/* waiters.c */

/* The event that a waiter waits for. */
enum evo_change { EVO_ON_CAPACITY, EVO_ON_CLOSE, EVO_ON_TERMINATION };

/* The caller sets `pool`, `notify` and optionally `epoch`, and zeroes the other fields. */
struct evo_waiter {
    evo_pool *pool;
    unsigned epoch; /* As in struct evo_item: a draining pool is not closed to an older chain. */
    /* Called once, under the pool's lock. A capacity waiter must then call evo_waiter_start()
     * again, from its own thread, to get the result. */
    void (*notify)(struct evo_waiter *waiter);

    /* The fields below are managed by the pool. */
    struct evo_link link;
    int status; /* The result of a blocked submitter's admission. */
    bool is_waiting;
    bool was_offered_capacity;
    struct evo_item placeholder; /* The entry in `capacity_waiters`. Its `work` is NULL. */
};

/* Returns EVO_EPENDING if `notify` will be called, EVO_ESHUTDOWN if the pool is closed, or 0 if
 * `change` has already occurred. EVO_ON_CAPACITY on a lane waits only for the lane's own limit, and
 * returns EVO_EFULL if the caller must then wait for the lane's pool. */
int evo_waiter_start(struct evo_waiter *waiter, enum evo_change change);
/* Returns true if `waiter` was still waiting, in which case `notify` will not be called. */
bool evo_waiter_cancel(struct evo_waiter *waiter);

/* Between these calls, the first task that the calling thread submits to the executor of `pool`
 * waits for capacity instead of being rejected. A notified capacity waiter therefore makes progress
 * even if another submitter has taken the free slot. */
void evo_capacity_begin_grant(evo_pool *pool);
void evo_capacity_end_grant(evo_pool *pool);

/* executor.c */

/* Calls the pool's `on_error`. Logs the failure instead if there is no such hook, or `pool` is NULL
 * or freed. */
void evo_report_failure(evo_pool *pool, int status, const char *label, void *arg);
/* Returns true if work of `pool` may be waiting for the calling thread, so that waiting for `pool`
 * could deadlock. */
bool evo_pool_may_wait_for_caller(const evo_pool *pool);
/* Returns true if the calling thread is in a hook that must return before some task can
 * complete. */
bool evo_is_in_blocking_hook(void);

#endif
