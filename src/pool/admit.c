/* Admission control: accepting or rejecting a task. */
#include "pool/admit.h"

#include "os/probe.h"
#include "pool/run.h"
#include "pool/slot.h"
#include "pool/submission_queue.h"
#include "pool/timing.h"
#include "pool/waiters.h"
#include "pool/worker.h"

#include <stdlib.h>

/* An accepted item holds a reference to its lane, which evo_item_deliver() releases. */
static void ref_lane(const struct evo_item *item)
{
    if (item->pool->is_lane)
        evo_pool_ref(item->pool);
}

static int accept_and_drop(struct evo_item *item, int status)
{
    ref_lane(item);
    evo_item_drop(item, status);
    return 0;
}

static int accept_item(struct evo_item *item, bool is_over_capacity)
{
    struct evo_executor *executor = item->pool->executor;
    int status = evo_workers_grow_for_new_task(item->pool);
    /* If no thread could be started, accept `item` only if a thread exists, and either the queue
     * has capacity or `item` must not be rejected for lack of it. */
    if (status &&
        (!executor->thread_count ||
         (item->admission == EVO_ADMIT_OR_REJECT &&
          executor->in_flight_count >= executor->thread_count + executor->limits.queue_capacity)))
        return status;
    ref_lane(item);
    evo_slot_assign(item, is_over_capacity);
    evo_executor_update_peaks(executor);
    return 0;
}

static bool is_closed_to_epoch(const evo_pool *pool, const struct evo_item *item)
{
    return pool->closed_epoch && (!item->epoch || (int)(item->epoch - pool->closed_epoch) >= 0);
}

bool evo_pool_is_closed_to_item(const struct evo_item *item)
{
    const struct evo_executor *executor = item->pool->executor;
    if (item->admission == EVO_ADMIT_ALWAYS)
        return executor->terminated || executor->abandoned || executor->all_tasks_cancelled;
    return executor->shut_down || is_closed_to_epoch(item->pool, item) ||
           is_closed_to_epoch(&executor->pool, item);
}

/* On EVO_EFULL, the caller applies the rejection policy. */
static int try_admit_item(struct evo_item *item)
{
    if (evo_pool_is_closed_to_item(item))
        return EVO_ESHUTDOWN;
    bool has_grant = item->pool->executor->grant_count && evo_capacity_take_grant(item->pool);
    bool is_full = evo_capacity_is_exhausted(item->pool);
    if (!is_full || item->admission == EVO_ADMIT_ALWAYS)
        return accept_item(item, is_full);
    if (item->admission == EVO_ADMIT_OR_REJECT && !has_grant)
        return EVO_EFULL;
    ref_lane(item);
    evo_capacity_add_waiter(item);
    evo_executor_update_peaks(item->pool->executor);
    return 0;
}

static int admit_or_drop(struct evo_item *item)
{
    int start_error = evo_pool_is_closed_to_item(item) ? 0 : evo_item_get_start_error(item);
    return start_error ? accept_and_drop(item, start_error) : try_admit_item(item);
}

/* Returns the oldest item of the lowest priority, or NULL. Skips items that a thread is about to
 * take, items of a lane with a concurrency limit, items of higher priority than
 * `new_item_level`, and items to which no rejection policy applies. */
static struct evo_item *find_item_to_discard(struct evo_executor *executor,
                                             enum evo_level new_item_level)
{
    size_t assigned_count = evo_executor_get_active_count(executor) -
                            (executor->in_flight_count - executor->queue.count);
    struct evo_item *item_to_discard = NULL;
    for (enum evo_level level = 0; level < EVO_LEVEL_COUNT; level++) {
        for (struct evo_item *item = executor->queue.levels[level].head; item; item = item->next) {
            if (assigned_count) {
                assigned_count--;
            } else if (level < new_item_level) {
                break;
            } else if (!item->pool->max_concurrency && item->admission == EVO_ADMIT_OR_REJECT) {
                item_to_discard = item;
                break;
            }
        }
    }
    return item_to_discard;
}

static int replace_oldest_item(struct evo_item *item)
{
    struct evo_item *item_to_discard =
        find_item_to_discard(item->pool->executor, item->pool->level);
    if (!item_to_discard)
        return accept_and_drop(item, EVO_EDISCARDED);
    /* Add `item` before dropping the other, so that no capacity waiter takes the slot in
     * between. */
    ref_lane(item);
    evo_slot_assign(item, false);
    evo_slot_drop_pending(item_to_discard, EVO_EDISCARDED);
    return 0;
}

static int run_on_caller(struct evo_item *item)
{
    struct evo_executor *executor = item->pool->executor;
    ref_lane(item);
    evo_run_item_inline(executor, item);
    evo_fifo_push(&executor->deferred.completed_items, item);
    return 0;
}

struct blocked_submitter {
    struct evo_waiter waiter;
    struct evo_item *item;
    pthread_cond_t notified;
};

/* Runs on the thread that freed the slot, so that no other submitter can take the slot first. */
static void admit_blocked_item(struct evo_waiter *waiter)
{
    struct blocked_submitter *submitter = (struct blocked_submitter *)waiter;
    struct evo_item *item = submitter->item;
    int start_error = evo_item_get_start_error(item);
    if (!waiter->was_offered_capacity)
        waiter->status = EVO_ESHUTDOWN;
    else
        waiter->status =
            start_error ? accept_and_drop(item, start_error) : accept_item(item, false);
    pthread_cond_signal(&submitter->notified);
}

static int wait_and_admit(struct evo_item *item)
{
    struct evo_executor *executor = item->pool->executor;
    struct blocked_submitter submitter = {
        {.pool = item->pool, .notify = admit_blocked_item}, item, PTHREAD_COND_INITIALIZER};
    evo_capacity_add_placeholder(&submitter.waiter, &executor->pool);
    while (submitter.waiter.is_waiting)
        evo_executor_wait(executor, &submitter.notified, EVO_NO_DEADLINE);
    pthread_cond_destroy(&submitter.notified);
    return submitter.waiter.status;
}

static int apply_policy(struct evo_item *item, evo_rejection policy, bool may_block)
{
    struct evo_executor *executor = item->pool->executor;
    if (policy == EVO_REJECT_DISCARD)
        return accept_and_drop(item, EVO_EDISCARDED);
    if (policy == EVO_REJECT_DISCARD_OLDEST)
        return replace_oldest_item(item);
    if (policy != EVO_REJECT_CALLER_RUNS && policy != EVO_REJECT_WAIT)
        return EVO_EFULL;
    if (!may_block || evo_on_loop_thread() ||
        (policy == EVO_REJECT_WAIT && evo_pool_may_wait_for_caller(&executor->pool))) {
        executor->pool.stats.guarded++;
        return EVO_EFULL;
    }
    return policy == EVO_REJECT_WAIT ? wait_and_admit(item) : run_on_caller(item);
}

static int handle_full_pool(struct evo_item *item, bool may_block)
{
    struct evo_executor *executor = item->pool->executor;
    evo_rejection (*on_full)(evo_pool *, void *, void *) = executor->config.on_full;
    if (!on_full)
        return apply_policy(item, executor->config.rejection, may_block);
    struct evo_hook hook;
    evo_hook_enter(&hook, executor);
    evo_rejection policy = on_full(&executor->pool, item->arg, executor->config.context);
    evo_hook_leave(&hook);
    int status = admit_or_drop(item);
    return status == EVO_EFULL ? apply_policy(item, policy, may_block) : status;
}

/* Returns true if the submission queue accepted `item`. Otherwise returns false with the executor's
 * lock held. */
static bool begin_admission(struct evo_item *item, struct evo_wakeups *wakeups)
{
    struct evo_executor *executor = item->pool->executor;
    EVO_PROBE(submit, &item->pool->name[0], item, item->work);
    evo_item_set_timestamp(item);
    if (!item->pool->is_lane && evo_submission_queue_push(executor, item, wakeups))
        return true;
    evo_executor_lock(executor);
    return false;
}

void evo_item_record_rejection(const struct evo_item *item, int status)
{
    EVO_PROBE(reject, &item->pool->name[0], item, status);
    item->pool->executor->pool.stats.rejected++;
    if (item->pool->is_lane)
        item->pool->stats.rejected++;
}

int evo_admit_from_loop(struct evo_item *item, struct evo_wakeups *wakeups)
{
    evo_pool *pool = item->pool;
    if (begin_admission(item, wakeups))
        return 0;
    int status = admit_or_drop(item);
    /* A rejection policy may release the lock, and another thread may then free the pool. */
    bool applies_policy = status == EVO_EFULL && !pool->max_concurrency;
    if (applies_policy) {
        evo_pool_ref(pool);
        status = handle_full_pool(item, !wakeups);
    }
    if (status)
        evo_item_record_rejection(item, status);
    evo_executor_unlock_and_deliver_from_loop(pool->executor, wakeups);
    if (applies_policy)
        evo_pool_unref(pool);
    return status;
}

int evo_admit_item(struct evo_item *item)
{
    return evo_admit_from_loop(item, NULL);
}

static int admit_without_hooks(struct evo_item *item)
{
    evo_pool *pool = item->pool;
    const evo_pool_config *config = &pool->executor->config;
    int status = evo_item_get_start_error(item);
    if (status)
        return status;
    status = try_admit_item(item);
    if (status == EVO_EFULL && !pool->max_concurrency) {
        if (config->on_full || config->rejection == EVO_REJECT_DISCARD ||
            config->rejection == EVO_REJECT_DISCARD_OLDEST)
            return EVO_EPENDING;
        status = apply_policy(item, config->rejection, false);
    }
    if (status)
        evo_item_record_rejection(item, status);
    return status;
}

int evo_admit_from_sink(struct evo_item *item)
{
    struct evo_executor *executor = item->pool->executor;
    if (begin_admission(item, NULL))
        return 0;
    int status = admit_without_hooks(item);
    evo_executor_unlock_and_deliver(executor);
    return status;
}

void evo_wakeups_send(struct evo_wakeups *wakeups)
{
    while (wakeups->count) {
        evo_pool *pool = wakeups->pools[--wakeups->count];
        evo_executor_lock(pool->executor);
        evo_executor_unlock_and_deliver(
            pool->executor); /* Wakes a worker if one is still needed. */
        evo_pool_unref(pool);
    }
}

static void free_item(struct evo_item *item)
{
    free(item);
}

int evo_execute(evo_pool *pool, evo_work_fn work, void *arg)
{
    static struct evo_sink detached_sink = {.deliver = free_item};
    int status = evo_pool_check(pool, __func__);
    if (status || !work)
        return status ? status : EVO_INVALID("work is NULL");
    struct evo_item *item = malloc(sizeof *item);
    if (!item)
        return -ENOMEM;
    evo_item_init(item, pool, work, arg, &detached_sink);
    item->is_unobserved = true;
    status = evo_admit_item(item);
    if (status)
        free(item);
    return status;
}
