/* Shuts down one pool, or every pool, from a loop, in three steps: drain the pools, stop them, then
 * abandon their running tasks. */
#include "bridge/drain.h"
#include "bridge/loop_deadline.h"
#include "bridge/timer.h"
#include "pool/introspection.h"
#include "pool/shared.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Idle workers need time to wake up and run their exit hooks, even if `drain_ms` and `grace_ms` are
 * 0. */
enum { EXIT_GRACE_MS = 1000 };

enum phase { DRAINING, STOPPING, EXITING };

struct shutdown {
    struct evo_timer timer;
    struct evo_teardown_hook teardown_hook;
    struct evo_link pools; /* Of struct pool_shutdown. */
    void *pool_tree;       /* A tsearch() tree of the evo_pool pointers in `pools`. */
    size_t pending_count;  /* The `pools` whose `notification` has not been delivered. */
    int status;
    int64_t grace_ms;
    enum phase phase;
    bool includes_new_pools; /* For evo_shutdown_all(), until its bridge is freed. */
    bool includes_disposal_pool;
    struct evo_deadline_group *loop_deadlines; /* For evo_shutdown_all(); otherwise NULL. */
    struct evo_stuck_tasks stuck;
    evo_shutdown_fn callback;
    void *arg;
};

/* One pool of a shutdown. Owns a reference to `waiter.pool`. */
struct pool_shutdown {
    struct evo_waiter waiter;
    struct evo_message notification;
    struct evo_link link;
    struct shutdown *shutdown;
    struct evo_pending_drain *drain;
    bool is_started, is_finished;
};

static struct pool_shutdown *get_pool_shutdown(struct evo_link *link)
{
    return EVO_CONTAINER_OF(link, struct pool_shutdown, link);
}

static int compare_pool_addresses(const void *first, const void *second)
{
    return ((uintptr_t)first > (uintptr_t)second) - ((uintptr_t)first < (uintptr_t)second);
}

static void log_stuck_tasks(const evo_pool *pool, const evo_task_info *stuck, size_t stuck_count)
{
    if (!stuck_count)
        evo_log("pool \"%s\" abandons threads that had not exited by the deadline", pool->name);
    for (size_t i = 0; i < stuck_count; i++)
        evo_log("pool \"%s\" abandons task \"%s\", stuck on thread %s for %" PRIu64 " ms",
                pool->name, stuck[i].label, stuck[i].thread, stuck[i].running_ns / EVO_MS);
}

static void free_shutdown(struct shutdown *shutdown)
{
    EVO_LIST_FOR_EACH (link, &shutdown->pools) {
        evo_pool *pool = get_pool_shutdown(link)->waiter.pool;
        tdelete(pool, &shutdown->pool_tree, compare_pool_addresses);
        evo_pool_unref(pool);
        free(get_pool_shutdown(link));
    }
    free(shutdown->stuck.tasks);
    free(shutdown);
}

static void report_shutdown_result(struct shutdown *shutdown)
{
    evo_bridge *bridge = shutdown->timer.bridge;
    evo_bridge_remove_active(bridge);
    evo_timer_stop(&shutdown->timer);
    evo_list_remove(&shutdown->teardown_hook.link);
    if (shutdown->loop_deadlines)
        evo_deadline_group_close(shutdown->loop_deadlines);
    evo_bridge_begin_callback(bridge, (uintptr_t)shutdown->callback);
    if (shutdown->callback)
        shutdown->callback(shutdown->stuck.abandoned ? EVO_ETIMEDOUT : shutdown->status,
                           shutdown->stuck.tasks, shutdown->stuck.count, shutdown->arg);
    evo_bridge_end_callback(bridge);
    free_shutdown(shutdown);
}

static void start_new_pools(struct shutdown *shutdown, bool adds_disposal_pool);

static void on_pool_finished(evo_bridge *bridge, struct evo_message *notification)
{
    struct pool_shutdown *pool_shutdown =
        EVO_CONTAINER_OF(notification, struct pool_shutdown, notification);
    struct shutdown *shutdown = pool_shutdown->shutdown;
    (void)bridge;
    pool_shutdown->is_finished = true;
    evo_detach_drain(&pool_shutdown->drain, shutdown->status != EVO_ECANCELED);
    if (--shutdown->pending_count == 0)
        start_new_pools(shutdown, false);
    /* The disposal pool is last, because the work of the other pools leaves values to destroy. */
    if (!shutdown->pending_count)
        start_new_pools(shutdown, true);
    if (!shutdown->pending_count)
        report_shutdown_result(shutdown);
}

static void send_notification(struct evo_waiter *waiter)
{
    struct pool_shutdown *pool_shutdown = (struct pool_shutdown *)waiter;
    evo_bridge_send(pool_shutdown->shutdown->timer.bridge, &pool_shutdown->notification);
}

/* Adds `pool` to `shutdown` without affecting the pool. Sets `shutdown->status` on failure. */
static void add_pool(struct shutdown *shutdown, evo_pool *pool)
{
    static const struct evo_message_kind notification_kind = {.on_receive = on_pool_finished};
    struct pool_shutdown *pool_shutdown = malloc(sizeof *pool_shutdown);
    if (!pool_shutdown || !tsearch(pool, &shutdown->pool_tree, compare_pool_addresses)) {
        free(pool_shutdown);
        shutdown->status = -ENOMEM;
        return;
    }
    *pool_shutdown = (struct pool_shutdown){.waiter = {.pool = pool, .notify = send_notification},
                                            .notification.kind = &notification_kind,
                                            .shutdown = shutdown};
    evo_pool_ref(pool);
    evo_list_append(&shutdown->pools, &pool_shutdown->link);
}

static void add_pool_if_new(evo_pool *pool, void *shutdown_arg)
{
    struct shutdown *shutdown = shutdown_arg;
    if (!tfind(pool, &shutdown->pool_tree, compare_pool_addresses) && !evo_is_disposal_pool(pool))
        add_pool(shutdown, pool);
}

/* A cancelled disposal would leak its value, so the disposal pool keeps draining. */
static void stop_pool(evo_pool *pool)
{
    if (!evo_is_disposal_pool(pool))
        evo_pool_shutdown_now(pool);
}

static void wait_for_termination(struct pool_shutdown *pool_shutdown)
{
    struct shutdown *shutdown = pool_shutdown->shutdown;
    pool_shutdown->is_started = true;
    shutdown->pending_count++;
    if (evo_waiter_start(&pool_shutdown->waiter, EVO_ON_TERMINATION) != EVO_EPENDING)
        evo_bridge_defer(shutdown->timer.bridge, &pool_shutdown->notification);
}

/* Brings each pool that was just added to the phase of `shutdown`. */
static void start_added_pools(struct shutdown *shutdown)
{
    EVO_LIST_FOR_EACH (link, &shutdown->pools) {
        struct pool_shutdown *pool_shutdown = get_pool_shutdown(link);
        evo_pool *pool = pool_shutdown->waiter.pool;
        if (pool_shutdown->is_started)
            continue;
        /* Without memory, wait at least for the chains that already have a stage on `pool`. */
        if (evo_is_disposal_pool(pool) || evo_pool_drain_after_loops(pool, &pool_shutdown->drain))
            evo_pool_drain(pool);
        if (shutdown->phase != DRAINING)
            stop_pool(pool);
        wait_for_termination(pool_shutdown);
    }
}

/* Includes the pools that were created since evo_shutdown_all() was called. */
static void start_new_pools(struct shutdown *shutdown, bool adds_disposal_pool)
{
    if (!shutdown->includes_new_pools)
        return;
    evo_for_each_pool(add_pool_if_new, shutdown);
    if (adds_disposal_pool && !shutdown->includes_disposal_pool) {
        evo_pool *pool = evo_retire_disposal_pool();
        shutdown->includes_disposal_pool = true;
        if (pool)
            add_pool(shutdown, pool);
    }
    start_added_pools(shutdown);
}

/* Returns false if the pool has terminated, so that its notification is already on its way. */
static bool stop_waiting(struct pool_shutdown *pool_shutdown)
{
    bool was_waiting = evo_waiter_cancel(&pool_shutdown->waiter);
    if (was_waiting)
        evo_bridge_defer(pool_shutdown->shutdown->timer.bridge, &pool_shutdown->notification);
    return was_waiting;
}

/* Moves the tasks of `source` to the end of `stuck`. If allocation fails, they are only logged. */
static void append_stuck_tasks(struct evo_stuck_tasks *stuck, struct evo_stuck_tasks source)
{
    stuck->abandoned = true;
    evo_task_info *tasks =
        source.count ? realloc(stuck->tasks, (stuck->count + source.count) * sizeof *tasks) : NULL;
    if (tasks) {
        memcpy(tasks + stuck->count, source.tasks, source.count * sizeof *tasks);
        stuck->tasks = tasks;
        stuck->count += source.count;
    }
    free(source.tasks);
}

static void abandon_pool(struct pool_shutdown *pool_shutdown, bool include_idle_threads)
{
    evo_pool *pool = pool_shutdown->waiter.pool;
    struct evo_stuck_tasks stuck = evo_pool_abandon(pool, include_idle_threads);
    if (!stuck.abandoned)
        return;
    /* Disposals that are queued behind abandoned ones would keep their loops running. */
    if (evo_is_disposal_pool(pool))
        evo_pool_shutdown_now(pool);
    log_stuck_tasks(pool, stuck.tasks, stuck.count);
    append_stuck_tasks(&pool_shutdown->shutdown->stuck, stuck);
    stop_waiting(pool_shutdown);
}

static void escalate_shutdown(struct evo_timer *timer)
{
    struct shutdown *shutdown = EVO_CONTAINER_OF(timer, struct shutdown, timer);
    enum phase expired_phase = shutdown->phase;
    shutdown->phase = expired_phase == DRAINING ? STOPPING : EXITING;
    /* Restart the timer first: the heap slot that it just vacated is still free, so this cannot
     * fail. */
    evo_timer_start_after(timer, expired_phase == DRAINING ? shutdown->grace_ms : EXIT_GRACE_MS);
    start_new_pools(shutdown, expired_phase == STOPPING);
    shutdown->includes_new_pools &= expired_phase == DRAINING;
    EVO_LIST_FOR_EACH (link, &shutdown->pools) {
        struct pool_shutdown *pool_shutdown = get_pool_shutdown(link);
        if (!pool_shutdown->is_finished && expired_phase == DRAINING)
            stop_pool(pool_shutdown->waiter.pool);
        else if (!pool_shutdown->is_finished)
            abandon_pool(pool_shutdown, expired_phase == EXITING);
    }
}

static void cancel_shutdown(struct evo_teardown_hook *teardown_hook)
{
    struct shutdown *shutdown = EVO_CONTAINER_OF(teardown_hook, struct shutdown, teardown_hook);
    evo_timer_stop(&shutdown->timer);
    shutdown->includes_new_pools = false;
    EVO_LIST_FOR_EACH (link, &shutdown->pools)
        if (stop_waiting(get_pool_shutdown(link)))
            shutdown->status = EVO_ECANCELED;
}

/* Returns a shutdown that has no pools and whose timer is stopped, or NULL. */
static struct shutdown *create_shutdown(evo_bridge *bridge, int64_t grace_ms,
                                        evo_shutdown_fn callback, void *arg)
{
    struct shutdown *shutdown = malloc(sizeof *shutdown);
    if (!shutdown)
        return NULL;
    *shutdown = (struct shutdown){.teardown_hook.cancel = cancel_shutdown,
                                  .grace_ms = grace_ms,
                                  .callback = callback,
                                  .arg = arg};
    evo_list_init(&shutdown->pools);
    evo_timer_init(&shutdown->timer, bridge, escalate_shutdown);
    return shutdown;
}

static int fail_without_memory(struct shutdown *shutdown)
{
    evo_timer_stop(&shutdown->timer);
    free_shutdown(shutdown);
    return -ENOMEM;
}

static void attach_to_bridge(struct shutdown *shutdown, evo_bridge *bridge)
{
    evo_list_append(&bridge->teardown_hooks, &shutdown->teardown_hook.link);
    evo_bridge_add_active(bridge);
}

int evo_pool_shutdown_async(evo_bridge *bridge, evo_pool *pool, int64_t drain_ms, int64_t grace_ms,
                            evo_shutdown_fn callback, void *arg)
{
    int status = evo_bridge_check_open(bridge, __func__);
    if (status || (status = evo_pool_check_not_lane(pool, __func__)))
        return status;
    if (evo_check_timeout(drain_ms, __func__) || evo_check_timeout(grace_ms, __func__))
        return -EINVAL;
    struct shutdown *shutdown = create_shutdown(bridge, grace_ms, callback, arg);
    if (!shutdown)
        return -ENOMEM;
    add_pool(shutdown, pool);
    if (shutdown->status || evo_timer_start_after(&shutdown->timer, drain_ms) ||
        evo_pool_drain_after_loops(pool, &get_pool_shutdown(shutdown->pools.next)->drain))
        return fail_without_memory(shutdown);
    attach_to_bridge(shutdown, bridge);
    wait_for_termination(get_pool_shutdown(shutdown->pools.next));
    return 0;
}

int evo_shutdown_all(evo_bridge *bridge, int64_t drain_ms, int64_t grace_ms,
                     evo_shutdown_fn callback, void *arg)
{
    int status = evo_bridge_check_open(bridge, __func__);
    if (status)
        return status;
    if (evo_check_timeout(drain_ms, __func__) || evo_check_timeout(grace_ms, __func__))
        return -EINVAL;
    /* Create the default pools, which start no thread, so that they drain like the others. */
    if (!evo_default_pool(EVO_DEFAULT_DISK) || !evo_default_pool(EVO_DEFAULT_DNS))
        return -ENOMEM;
    struct shutdown *shutdown = create_shutdown(bridge, grace_ms, callback, arg);
    if (!shutdown)
        return -ENOMEM;
    uint64_t drain_deadline_ns = evo_compute_deadline(drain_ms);
    evo_for_each_pool(add_pool_if_new, shutdown);
    if (shutdown->status || evo_timer_start_at_real_time(&shutdown->timer, drain_deadline_ns) ||
        !(shutdown->loop_deadlines = evo_set_loop_deadlines(drain_deadline_ns)))
        return fail_without_memory(shutdown);
    shutdown->includes_new_pools = true;
    attach_to_bridge(shutdown, bridge);
    evo_close_all_pools();
    start_added_pools(shutdown);
    return 0;
}
