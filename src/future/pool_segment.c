/* Pool segments: submits consecutive pool stages, and returns their result to the loop. See
 * stage.h. */
#include "future/stage.h"

#include <stdlib.h>

static struct evo_stage *get_next_pool_stage(struct evo_stage *stage)
{
    /* The load and the compare-and-swap pair with link_after_tail() in stage.c. */
    struct evo_stage *next = atomic_load_explicit(&stage->next, memory_order_acquire);
    if (!next && atomic_compare_exchange_strong(&stage->next, &next, EVO_NO_STAGE))
        return NULL;
    return next != EVO_NO_STAGE && evo_stage_get_kind(next) == EVO_STAGE_POOL ? next : NULL;
}

static void on_segment_completed(evo_bridge *bridge, struct evo_message *message)
{
    struct evo_stage *stage = EVO_CONTAINER_OF(message, struct evo_stage, message);
    evo_future *future = stage->future;
    evo_bridge_receive_completion(bridge, &stage->item);
    if (future)
        evo_segment_complete(future, stage);
    evo_stage_free(stage);
    if (future)
        evo_future_advance(future);
}

/* Receives a stage that a worker did not submit, because the stage's pool is full and only the
 * loop may apply its rejection policy. */
static void on_stage_unsubmitted(evo_bridge *bridge, struct evo_message *message)
{
    struct evo_stage *stage = EVO_CONTAINER_OF(message, struct evo_stage, message);
    evo_future *future = stage->future;
    evo_bridge_remove_active(bridge);
    evo_segment_free_completed(future);
    future->status = stage->item.status;
    future->value = evo_value_take(&stage->value);
    future->wait = NULL;
    evo_future_advance(future);
}

/* Records that the pool rejected `stage`. `status` becomes the chain's status. */
static void mark_rejected(struct evo_stage *stage, int status)
{
    stage->item.status = status;
    stage->item.weight = 0;
}

void evo_segment_continue(struct evo_item *item)
{
    static const struct evo_message_kind completed_kind = {.on_receive = on_segment_completed};
    static const struct evo_message_kind unsubmitted_kind = {.on_receive = on_stage_unsubmitted};
    evo_bridge *bridge = ((struct evo_chains *)item->sink)->bridge;
    struct evo_stage *stage = (struct evo_stage *)item;
    const struct evo_message_kind *kind = &completed_kind;
    /* An EVO_ITEM_LATE stage ends the segment, because the chain's loop may have been freed. */
    bool is_late = item->state == EVO_ITEM_LATE;
    for (struct evo_stage *next;
         !is_late && kind == &completed_kind && (next = get_next_pool_stage(stage)); stage = next) {
        next->value = evo_value_take(&stage->value);
        next->item.status = stage->item.status;
        /* This thread's last access to `stage`; pairs with the load in
         * evo_segment_free_completed(). */
        atomic_store_explicit(&stage->is_handed_off, true, memory_order_release);
        if (!evo_stage_matches_status(next, next->item.status))
            continue;
        int status = evo_admit_from_sink(&next->item);
        if (!status)
            return;
        if (status == EVO_EPENDING)
            kind = &unsubmitted_kind;
        else
            mark_rejected(next, status);
    }
    stage->message.kind = kind;
    evo_bridge_send_completion(bridge, &stage->item, &stage->message);
}

static int cancel_segment(evo_future *future)
{
    int cancel_result = EVO_WAS_FINISHED;
    bool was_queued = false;
    /* Continue past a discarded stage: a shutdown may have cancelled it, and a later recovery
     * stage may be running. */
    for (struct evo_stage *stage = future->head;
         stage && evo_stage_get_kind(stage) == EVO_STAGE_POOL; stage = evo_stage_get_next(stage)) {
        cancel_result = evo_item_cancel(&stage->item);
        if (cancel_result == EVO_WAS_RUNNING)
            return cancel_result;
        was_queued |= cancel_result == EVO_WAS_QUEUED;
    }
    return was_queued || cancel_result == EVO_WAS_NOT_ADMITTED ? EVO_WAS_QUEUED : cancel_result;
}

evo_pool *evo_segment_get_pool(const evo_future *future)
{
    if (!future->wait || future->wait->cancel != cancel_segment)
        return NULL;
    struct evo_stage *stage = future->head;
    while (atomic_load_explicit(&stage->is_handed_off, memory_order_acquire))
        stage = evo_stage_get_next(stage);
    return stage->item.pool;
}

/* Makes the chain's context current for the pool's `on_full` hook. */
static int submit_in_context(evo_future *future, struct evo_stage *stage)
{
    struct evo_context *outer_context = evo_context_swap(future->context);
    int status = evo_bridge_submit(evo_future_get_bridge(future), &stage->item);
    evo_context_swap(outer_context);
    return status;
}

void evo_segment_submit(evo_future *future)
{
    static const struct evo_wait_ops segment_wait_ops = {.cancel = cancel_segment};
    struct evo_stage *stage = future->head;
    stage->value = evo_value_take(&future->value);
    stage->item.status = future->status;
    future->wait = &segment_wait_ops;
    if (evo_stage_matches_status(stage, future->status)) {
        int status = evo_item_get_start_error(&stage->item);
        if (!status && !(status = submit_in_context(future, stage)))
            return;
        mark_rejected(stage, status);
    }
    evo_segment_complete(future, stage);
    evo_stage_free(stage);
}

static void record_stage_completion(evo_future *future, struct evo_stage *stage)
{
    if (EVO_UNLIKELY(stage->deadline))
        evo_deadline_free(stage);
    if (EVO_UNLIKELY(future->failure_label || stage->failure_label) &&
        stage->item.state != EVO_ITEM_NEW) {
        free(future->failure_label);
        future->failure_label = stage->failure_label;
    }
    if (future->last_pool)
        evo_pool_drain_unref(future->last_pool);
    future->last_pool = stage->item.pool;
    if (future->newest_pool_stage == stage)
        future->newest_pool_stage = NULL;
}

void evo_segment_free_completed(evo_future *future)
{
    while (atomic_load_explicit(&future->head->is_handed_off, memory_order_acquire)) {
        struct evo_stage *stage = evo_stage_pop(future);
        record_stage_completion(future, stage);
        evo_stage_free(stage);
    }
}

void evo_segment_complete(evo_future *future, struct evo_stage *last)
{
    future->status = last->item.status;
    future->value = last->value;
    future->wait = NULL;
    for (struct evo_stage *stage; (stage = evo_stage_pop(future)) != last;) {
        record_stage_completion(future, stage);
        evo_stage_free(stage);
    }
    record_stage_completion(future, last);
}
