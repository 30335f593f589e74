#include "pool/shed.h"

/* The interval of CoDel (RFC 8289): a queue delay that exceeds the target for less than this is a
 * burst, not overload. */
#define OVERLOAD_INTERVAL_NS (100 * EVO_MS)

/* A long queue adds no throughput under overload, so a task is shed unless its remaining time is at
 * least this multiple of its queue wait. The margin is larger on arrival. That keeps the queue
 * short enough for a chain to pass through it four times without being shed after its first stages
 * have run. */
enum { WAIT_MARGIN_ON_ARRIVAL = 5, WAIT_MARGIN_AT_START = 1 };

static uint64_t update_mean(uint64_t mean_ns, uint64_t run_ns)
{
    return mean_ns ? mean_ns - mean_ns / 8 + run_ns / 8 : run_ns;
}

void evo_shed_record_run(evo_pool *pool, uint64_t wait_ns, uint64_t run_ns)
{
    struct evo_executor *executor = pool->executor;
    executor->pool.mean_run_ns = update_mean(executor->pool.mean_run_ns, run_ns);
    /* A lane's mean covers only its own tasks, since its backlog was last empty. */
    if (pool->is_lane)
        pool->mean_run_ns = pool->backlog_count ? update_mean(pool->mean_run_ns, run_ns) : 0;
    atomic_store_explicit(&executor->last_wait_ns, wait_ns, memory_order_relaxed);
}

static uint64_t estimate_wait_ns(const evo_pool *pool, size_t preceding_count, size_t thread_count)
{
    return preceding_count * pool->mean_run_ns / EVO_MAX(thread_count, 1);
}

/* High-priority tasks bypass the queue, so its length does not predict their wait. */
static uint64_t estimate_queue_wait_ns(const evo_pool *pool)
{
    const struct evo_executor *executor = pool->executor;
    size_t preceding_count = executor->in_flight_count - evo_executor_get_active_count(executor);
    return pool->level == EVO_LEVEL_HIGH
               ? 0
               : estimate_wait_ns(&executor->pool, preceding_count,
                                  evo_executor_get_usable_thread_count(executor));
}

static uint64_t estimate_backlog_wait_ns(const evo_pool *lane)
{
    return estimate_wait_ns(lane, lane->backlog_count, lane->max_concurrency);
}

bool evo_shed_should_reject_backlog(const evo_pool *lane)
{
    if (!lane->is_backlog_overloaded)
        return false;
    uint64_t target_ns = (uint64_t)lane->executor->config.queue_target_ms * EVO_MS;
    return target_ns && estimate_backlog_wait_ns(lane) > target_ns;
}

bool evo_shed_should_reject(const evo_pool *pool)
{
    uint64_t target_ns = (uint64_t)pool->executor->config.queue_target_ms * EVO_MS;
    return target_ns && pool->executor->overloaded && estimate_queue_wait_ns(pool) > target_ns;
}

static bool would_be_late(const struct evo_executor *executor, uint64_t wait_ns,
                          uint64_t remaining_ns, unsigned wait_margin)
{
    /* Cap the estimate at four times `wait_ns`, so that a task with a short wait runs even if the
     * mean run time is long. */
    uint64_t required_ns = EVO_MIN(executor->pool.mean_run_ns / 4 * 5, 4 * wait_ns);
    return remaining_ns < required_ns ||
           (executor->overloaded && remaining_ns / wait_margin < wait_ns);
}

static bool mark_overloaded_if(struct evo_executor *executor, bool is_late)
{
    if (is_late)
        executor->overloaded = true;
    return is_late;
}

bool evo_shed_will_miss_deadline(const struct evo_item *item)
{
    const evo_pool *pool = item->pool;
    struct evo_executor *executor = pool->executor;
    bool waits_for_lane =
        item->state == EVO_ITEM_IN_BACKLOG || item->state == EVO_ITEM_AWAITING_LANE;
    /* A few slow tasks skew the estimate, so use it for a queued item only once the pool is
     * overloaded. An item that waits for its lane cannot depend on `overloaded`, which is cleared
     * whenever the pool's own queue is empty. */
    if (item->admission == EVO_ADMIT_ALWAYS || (!executor->overloaded && !waits_for_lane))
        return false;
    uint64_t wait_ns =
        waits_for_lane ? estimate_backlog_wait_ns(pool) : estimate_queue_wait_ns(pool);
    uint64_t remaining_ns =
        evo_get_elapsed_ns(evo_get_time_ns() + wait_ns, item->finish_deadline_ns);
    return mark_overloaded_if(
        executor, would_be_late(executor, wait_ns, remaining_ns, WAIT_MARGIN_ON_ARRIVAL));
}

/* Records whether a task's wait `is_above_target`. Returns true if the waits in the queue or
 * backlog of `pool` have been so for OVERLOAD_INTERVAL_NS. */
static bool update_standing_queue(evo_pool *pool, bool is_above_target, uint64_t now_ns)
{
    if (!is_above_target)
        pool->above_target_since_ns = 0;
    else if (!pool->above_target_since_ns)
        pool->above_target_since_ns = now_ns;
    return is_above_target && now_ns - pool->above_target_since_ns >= OVERLOAD_INTERVAL_NS;
}

static bool exceeds_queue_target(const struct evo_item *item, uint64_t now_ns, uint64_t wait_ns)
{
    evo_pool *pool = item->pool;
    struct evo_executor *executor = pool->executor;
    uint64_t target_ns = (uint64_t)executor->config.queue_target_ms * EVO_MS;
    if (!target_ns || item->admission != EVO_ADMIT_OR_REJECT)
        return false;
    /* The last task of a queue or backlog is not shed, because that would leave a thread idle. */
    bool waited_for_lane = item->is_over_capacity;
    bool is_last = waited_for_lane ? !pool->backlog_count : executor->queue.count == 1;
    bool is_above_target = wait_ns > target_ns && !is_last;
    if (waited_for_lane)
        pool->is_backlog_overloaded |= update_standing_queue(pool, is_above_target, now_ns);
    else
        mark_overloaded_if(executor,
                           update_standing_queue(&executor->pool, is_above_target, now_ns));
    bool is_overloaded = waited_for_lane ? pool->is_backlog_overloaded : executor->overloaded;
    return is_overloaded && is_above_target && wait_ns > 2 * target_ns;
}

bool evo_shed_should_drop(const struct evo_item *item)
{
    struct evo_executor *executor = item->pool->executor;
    uint64_t finish_deadline_ns =
        atomic_load_explicit(&item->finish_deadline_ns, memory_order_relaxed);
    if ((!finish_deadline_ns && !executor->config.queue_target_ms) ||
        item->admission == EVO_ADMIT_ALWAYS)
        return false;
    /* Compare `timestamp` with the clock that set it, because the coarse clock lags the precise
     * one. */
    uint64_t now_ns = evo_get_time_ns();
    uint64_t wait_ns =
        evo_get_elapsed_ns(item->timestamp, item->weight ? now_ns : evo_get_coarse_time_ns());
    return exceeds_queue_target(item, now_ns, wait_ns) ||
           (finish_deadline_ns &&
            mark_overloaded_if(executor,
                               would_be_late(executor, wait_ns,
                                             evo_get_elapsed_ns(now_ns, finish_deadline_ns),
                                             WAIT_MARGIN_AT_START)));
}
