/* Delays and timeouts.
 *
 * When the loop is late, a result can be several messages away from the timeout that wraps it: one
 * for each combinator, compose and loop stage in between. So an expired timeout first enters
 * `chains->expired_timers`, and takes effect once no future under it is runnable. A delay that
 * expires meanwhile enters the same FIFO, so that timers take effect in order of expiry.
 *
 * `chains->expiry_message` checks the head of the FIFO once per pass over the completion queue. */
#include "bridge/timer.h"
#include "future/operation.h"
#include "future/stage.h"
#include "future/wrapper.h"

enum {
    /* Futures that are created after a timeout's expiry postpone it for at most this many passes.
     * Older futures have a finite number of stages, so they need no limit. */
    MAX_PASSES_FOR_NEW_FUTURES = 32,
    /* Limits the cost of repeatedly searching a large tree, per delivered message. */
    MAX_VISITS_PER_MESSAGE = 16
};

struct future_timer {
    struct evo_timer timer;
    evo_future *owner;
    struct evo_link expired_link; /* Node in `chains->expired_timers`. */
    /* The timer is not checked until the queue's `popped_count` has reached this value. */
    size_t check_at_popped_count;
    /* `chains->created_count` and `chains->expiry_pass_count` at the expiry. */
    uint64_t created_count, pass_count;
};

static struct future_timer *create_timer(evo_future *owner, void (*on_expiry)(struct evo_timer *))
{
    struct future_timer *future_timer = malloc(sizeof *future_timer);
    if (!future_timer)
        return NULL;
    future_timer->owner = owner;
    evo_list_init(&future_timer->expired_link);
    evo_timer_init(&future_timer->timer, evo_future_get_bridge(owner), on_expiry);
    return future_timer;
}

/* Returns `future_timer`, which may be NULL. If the timer cannot be started, frees it and
 * returns NULL. */
static struct future_timer *start_timer(struct future_timer *future_timer, int64_t delay_ms)
{
    if (!future_timer || !evo_timer_start_after(&future_timer->timer, delay_ms))
        return future_timer;
    free(future_timer);
    return NULL;
}

static void stop_timer(struct future_timer *future_timer)
{
    evo_timer_stop(&future_timer->timer);
    evo_list_remove(&future_timer->expired_link);
}

static void free_timer(struct future_timer *future_timer)
{
    stop_timer(future_timer);
    free(future_timer);
}

static void end_delay(evo_future *future)
{
    free_timer(future->wait_state);
    evo_future_end_wait(future);
}

/* Returns true if `future` has a queued message that advances it without starting new work. */
static bool is_runnable(const evo_future *future)
{
    /* A retry is posted to start another attempt, and a compose to be bypassed. */
    if (future->wait && future->wait->on_child_resolved)
        return false;
    if (!future->posted) {
        const struct evo_operation *operation = evo_future_get_operation(future);
        return operation ? operation->is_finishing : evo_future_has_completed_promise(future);
    }
    const struct evo_stage *stage = future->head;
    return !stage || future->cancelled || evo_stage_get_kind(stage) != EVO_STAGE_POOL ||
           !evo_stage_matches_status(stage, future->status);
}

/* Returns true if an awaited future under the expired timeout `future_timer` is runnable. */
static bool should_postpone_timeout(struct future_timer *future_timer, size_t popped_count)
{
    evo_future *root = future_timer->owner->inner;
    bool includes_new_futures =
        root->chains->expiry_pass_count - future_timer->pass_count <= MAX_PASSES_FOR_NEW_FUTURES;
    size_t visit_count = 0;
    for (evo_future *future = root; future; visit_count++) {
        bool is_included =
            future->is_awaited &&
            (includes_new_futures || future->sequence_number < future_timer->created_count);
        if (is_included && is_runnable(future)) {
            future_timer->check_at_popped_count =
                popped_count + visit_count / MAX_VISITS_PER_MESSAGE;
            return true;
        }
        future = evo_tree_get_next(root, future, future->is_awaited);
    }
    return false;
}

static evo_pool *find_last_pool(const evo_future *future)
{
    evo_pool *pool = future->last_pool;
    for (struct evo_stage *stage = future->head; stage; stage = evo_stage_get_next(stage))
        if (stage->item.pool)
            pool = stage->item.pool;
    return pool;
}

static void signal_timed_out_stages(evo_future *future)
{
    future->wait = NULL;
    if (!future->inner->ended)
        evo_tree_signal_cancel(future->inner);
}

/* Marks the inner stages as cancelled, so that none starts. Signalling them runs user hooks, so it
 * has its own message, which counts against the time budget of the dispatch. */
static void apply_timeout(evo_future *future)
{
    static const struct evo_wait_ops timed_out_wait_ops = {.resume = signal_timed_out_stages};
    free_timer(future->wait_state);
    future->wait = &timed_out_wait_ops;
    future->status = EVO_ETIMEDOUT;
    future->last_pool = find_last_pool(future->inner);
    if (future->last_pool)
        evo_pool_drain_ref(future->last_pool);
    future->inner->is_awaited = false;
    evo_tree_mark_cancelled(future->inner);
    evo_future_post(future);
}

static void check_expired_timers(evo_bridge *bridge, struct evo_message *message)
{
    struct evo_chains *chains = EVO_CONTAINER_OF(message, struct evo_chains, expiry_message);
    size_t popped_count = atomic_load(&bridge->queue.popped_count);
    chains->expiry_pass_count++;
    EVO_LIST_FOR_EACH (link, &chains->expired_timers) {
        struct future_timer *future_timer =
            EVO_CONTAINER_OF(link, struct future_timer, expired_link);
        evo_future *future = future_timer->owner;
        bool is_timeout = future->wait->on_child_resolved != NULL;
        if (future->cancelled)
            stop_timer(future_timer);
        else if (!is_timeout)
            end_delay(future);
        else if ((ptrdiff_t)(popped_count - future_timer->check_at_popped_count) < 0 ||
                 should_postpone_timeout(future_timer, popped_count))
            break;
        else
            apply_timeout(future);
    }
    chains->is_expiry_message_queued = !evo_list_is_empty(&chains->expired_timers);
    if (chains->is_expiry_message_queued)
        evo_bridge_defer(bridge, message);
}

static void enqueue_expired_timer(struct evo_timer *timer)
{
    static const struct evo_message_kind expiry_kind = {.on_receive = check_expired_timers};
    struct future_timer *future_timer = (struct future_timer *)timer;
    struct evo_chains *chains = future_timer->owner->chains;
    const struct evo_completion_queue *queue = &chains->bridge->queue;
    /* The messages that are already queued may hold the result. */
    future_timer->check_at_popped_count =
        atomic_load(&queue->popped_count) + evo_completion_queue_get_length(queue);
    future_timer->created_count = chains->created_count;
    future_timer->pass_count = chains->expiry_pass_count;
    evo_list_append(&chains->expired_timers, &future_timer->expired_link);
    if (chains->is_expiry_message_queued)
        return;
    chains->is_expiry_message_queued = true;
    chains->expiry_message.kind = &expiry_kind;
    evo_bridge_defer(chains->bridge, &chains->expiry_message);
}

static void on_delay_expired(struct evo_timer *timer)
{
    evo_future *future = ((struct future_timer *)timer)->owner;
    if (evo_list_is_empty(&future->chains->expired_timers))
        end_delay(future);
    else
        enqueue_expired_timer(timer);
}

static int cancel_delay(evo_future *future)
{
    future->status = EVO_ECANCELED;
    end_delay(future);
    return EVO_WAS_QUEUED;
}

void evo_delay_start(evo_future *future, int64_t delay_ms)
{
    static const struct evo_wait_ops delay_wait_ops = {.cancel = cancel_delay,
                                                       .description = "a timer"};
    future->wait_state = start_timer(create_timer(future, on_delay_expired), delay_ms);
    if (future->wait_state)
        future->wait = &delay_wait_ops;
    else
        future->status = -ENOMEM;
}

evo_future *evo_delay(evo_future *future, int64_t delay_ms)
{
    future = evo_future_check_unsealed(future, __func__);
    if (!future)
        return NULL;
    if (evo_check_finite_timeout(delay_ms, __func__))
        return evo_future_poison(future, -EINVAL);
    /* Start the timer synchronously if possible, so that timers with equal deadlines fire in
     * call order. */
    if (evo_future_is_idle(future) && future->status >= 0 && !future->cancelled) {
        future->is_last_stage_on_pool = false;
        evo_delay_start(future, delay_ms);
        return future;
    }
    struct evo_stage *stage = evo_stage_new(EVO_STAGE_DELAY, NULL, NULL);
    if (!stage)
        return evo_future_poison(future, -ENOMEM);
    stage->item.timestamp = (uint64_t)delay_ms;
    evo_stage_append(future, stage);
    return future;
}

static void on_inner_resolved(evo_future *future, evo_future *inner)
{
    free_timer(future->wait_state);
    evo_future_move_result(future, inner);
    evo_future_end_wait(future);
}

static int cancel_timeout(evo_future *future)
{
    stop_timer(future->wait_state);
    return EVO_WAS_FINISHED;
}

static void discard_timeout(evo_future *future)
{
    free(future->wait_state);
}

/* The timeout of an abandoned chain still expires if other work keeps the loop running. */
static void update_timeout_keep_alive(evo_future *future)
{
    struct future_timer *future_timer = future->wait_state;
    evo_timer_set_keep_alive(&future_timer->timer, !future->is_abandoned);
}

static const struct evo_wait_ops timeout_wait_ops = {.cancel = cancel_timeout,
                                                     .on_child_resolved = on_inner_resolved,
                                                     .on_abandonment_changed =
                                                         update_timeout_keep_alive,
                                                     .discard = discard_timeout};

evo_future *evo_timeout(evo_future *future, int64_t timeout_ms)
{
    future = evo_future_check_unsealed(future, __func__);
    if (!future)
        return NULL;
    if (evo_check_timeout(timeout_ms, __func__))
        return evo_future_poison(future, -EINVAL);
    evo_bridge *bridge = evo_future_get_bridge(future);
    if (timeout_ms == EVO_FOREVER || future->cancelled || evo_bridge_is_closing(bridge))
        return future;
    evo_future *outer = evo_future_new_from(future);
    if (!outer)
        return evo_future_poison(future, -ENOMEM);
    outer->wait_state = start_timer(create_timer(outer, enqueue_expired_timer), timeout_ms);
    if (!outer->wait_state) {
        evo_future_remove(outer);
        return evo_future_poison(future, -ENOMEM);
    }
    outer->wait = &timeout_wait_ops;
    evo_future_wrap(outer, future);
    return outer;
}

int evo_clear_timeout(evo_future *future)
{
    if (!future)
        return EVO_INVALID("future is NULL");
    if (future->bridge_closed || future->ended)
        return 0;
    int status = evo_bridge_check_thread(evo_future_get_bridge(future), __func__);
    if (!status && future->wait == &timeout_wait_ops)
        stop_timer(future->wait_state);
    return status;
}
