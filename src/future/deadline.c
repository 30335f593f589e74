/* Queue deadlines and load shedding: discard a pool stage or an operation that cannot start or
 * finish in time. */
#include "bridge/timer.h"
#include "future/operation.h"
#include "future/stage.h"

struct evo_deadline {
    struct evo_timer timer;
    struct evo_stage *stage;         /* NULL once the timer is stopped. */
    struct evo_operation *operation; /* Set instead of `stage`. */
};

void evo_deadline_stop(struct evo_stage *stage)
{
    struct evo_deadline *deadline = stage->deadline;
    if (deadline && deadline->stage) {
        evo_timer_stop(&deadline->timer);
        deadline->stage = NULL;
    }
}

/* Does not access a timer that is already stopped, because its loop may have been freed. */
void evo_deadline_free(struct evo_stage *stage)
{
    evo_deadline_stop(stage);
    free(stage->deadline);
}

void evo_operation_free_deadline(struct evo_operation *operation)
{
    if (!operation->deadline)
        return;
    evo_timer_stop(&operation->deadline->timer);
    free(operation->deadline);
    operation->deadline = NULL;
}

static void on_deadline(struct evo_timer *timer)
{
    struct evo_deadline *deadline = (struct evo_deadline *)timer;
    /* With a manual clock, `start_deadline_ns` is never reached in real time. Work that is
     * submitted later must still find it expired. */
    atomic_store_explicit(deadline->operation ? &deadline->operation->start_deadline_ns
                                              : &deadline->stage->item.start_deadline_ns,
                          1, memory_order_relaxed);
    if (deadline->operation)
        deadline->operation->hooks->expire(deadline->operation);
    else
        evo_item_expire(&deadline->stage->item);
}

evo_future *evo_future_mark_started(evo_future *future)
{
    if (future)
        future->is_last_stage_on_pool = true;
    return future;
}

/* Returns the future that has the newest work of `future`: itself, or the iteration that it
 * awaits if it is a stream. */
static evo_future *find_future_with_work(evo_future *future)
{
    if (future->newest_pool_stage || evo_list_is_empty(&future->children))
        return future;
    evo_future *child = evo_future_from_sibling_link(future->children.prev);
    return child->is_awaited ? child : future;
}

evo_future *evo_queue_deadline(evo_future *future, int64_t timeout_ms)
{
    future = evo_future_check_unsealed(future, __func__);
    if (!future)
        return NULL;
    if (evo_check_timeout(timeout_ms, __func__))
        return evo_future_poison(future, -EINVAL);
    if (future->cancelled)
        return future;
    if (!future->is_last_stage_on_pool)
        return evo_future_poison(
            future,
            EVO_INVALID(
                "the last stage of future %p is not a pool stage, or already has a queue deadline",
                (void *)future));
    future->is_last_stage_on_pool = false;
    evo_future *target = find_future_with_work(future);
    struct evo_stage *stage = target->newest_pool_stage;
    struct evo_operation *operation =
        stage || target->posted ? NULL : evo_future_get_operation(target);
    if ((!stage && !operation) || timeout_ms == EVO_FOREVER)
        return future;
    struct evo_deadline *deadline = malloc(sizeof *deadline);
    if (!deadline)
        return evo_future_poison(future, -ENOMEM);
    deadline->stage = stage;
    deadline->operation = operation;
    evo_timer_init(&deadline->timer, evo_future_get_bridge(future), on_deadline);
    /* The stage itself keeps the loop alive, and the timer must not do so after the stage is
     * abandoned. */
    evo_timer_set_keep_alive(&deadline->timer, false);
    if (evo_timer_start_after(&deadline->timer, timeout_ms)) {
        free(deadline);
        return evo_future_poison(future, -ENOMEM);
    }
    if (operation) {
        operation->deadline = deadline;
        atomic_store_explicit(&operation->start_deadline_ns, deadline->timer.deadline_ns,
                              memory_order_relaxed);
        return future;
    }
    stage->deadline = deadline;
    /* Workers check `start_deadline_ns`, so the deadline applies even while the loop is busy. */
    atomic_store_explicit(&stage->item.start_deadline_ns, deadline->timer.deadline_ns,
                          memory_order_relaxed);
    return future;
}

/* An inherited deadline replaces only a later one, and never the exemption of EVO_FOREVER. */
static bool should_replace_deadline(uint64_t old_ns, uint64_t new_ns, bool is_inherited)
{
    return !is_inherited || !old_ns || (old_ns != EVO_NO_DEADLINE && new_ns < old_ns);
}

static void set_future_finish_deadline(evo_future *future, uint64_t deadline_ns, bool is_inherited)
{
    if (should_replace_deadline(future->finish_deadline_ns, deadline_ns, is_inherited)) {
        future->finish_deadline_ns = deadline_ns;
        /* An operation whose future is posted has ended. */
        struct evo_operation *operation = future->posted ? NULL : evo_future_get_operation(future);
        if (operation && operation->hooks->set_finish_deadline)
            operation->hooks->set_finish_deadline(operation, deadline_ns);
    }
    for (struct evo_stage *stage = future->head; stage; stage = evo_stage_get_next(stage)) {
        _Atomic uint64_t *stage_deadline_ns = &stage->item.finish_deadline_ns;
        if (!should_replace_deadline(atomic_load_explicit(stage_deadline_ns, memory_order_relaxed),
                                     deadline_ns, is_inherited))
            continue;
        if (evo_stage_get_kind(stage) == EVO_STAGE_POOL)
            evo_item_set_finish_deadline(&stage->item, deadline_ns);
        else
            atomic_store_explicit(stage_deadline_ns, deadline_ns, memory_order_relaxed);
    }
}

static void set_tree_finish_deadline(evo_future *root, uint64_t deadline_ns, bool is_inherited)
{
    for (evo_future *future = root; future;
         future = evo_tree_get_next(root, future, !future->uncancellable))
        if (!future->uncancellable)
            set_future_finish_deadline(future, deadline_ns, is_inherited);
}

void evo_tree_inherit_finish_deadline(evo_future *child, uint64_t deadline_ns)
{
    if (deadline_ns != EVO_NO_DEADLINE)
        set_tree_finish_deadline(child, deadline_ns, true);
}

evo_future *evo_shed_if_late(evo_future *future, int64_t timeout_ms)
{
    evo_future *outermost =
        future && timeout_ms == EVO_FOREVER ? evo_future_get_outermost(future) : NULL;
    if (outermost && outermost->sealed) {
        if (!outermost->ended && !outermost->bridge_closed &&
            !evo_bridge_check_thread(evo_future_get_bridge(outermost), __func__))
            set_tree_finish_deadline(outermost, EVO_NO_DEADLINE, false);
        return future;
    }
    if (!(future = evo_future_check_unsealed(future, __func__)))
        return NULL;
    if (evo_check_timeout(timeout_ms, __func__))
        return evo_future_poison(future, -EINVAL);
    set_tree_finish_deadline(future, evo_compute_deadline(timeout_ms), false);
    return future;
}
