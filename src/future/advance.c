/* Advances a future through its stages on the loop thread. */
#include "future/stage.h"

#include <stdlib.h>
#include <string.h>

/* After this many stages, or after one loop stage, a future yields so that the bridge can
 * enforce its time budget. */
enum { MAX_STEPS_PER_DISPATCH = 64 };

static void on_resume(evo_bridge *bridge, struct evo_message *resume_message)
{
    evo_bridge_remove_active(bridge);
    evo_future *future = (evo_future *)resume_message;
    future->posted = false;
    evo_future_advance(future);
}

void evo_future_post(evo_future *future)
{
    static const struct evo_message_kind resume_kind = {.on_receive = on_resume};
    if (future->posted)
        return;
    future->posted = true;
    evo_record_clear_wait(future->record);
    future->resume_message.kind = &resume_kind;
    /* Count the message as active work, so that an overloaded loop includes it in its backlog. */
    evo_bridge_add_active(evo_future_get_bridge(future));
    evo_bridge_defer(evo_future_get_bridge(future), &future->resume_message);
}

static void run_loop_stage(evo_future *future, struct evo_stage *stage)
{
    struct evo_chains *chains = future->chains;
    struct evo_item *item = &stage->item;
    item->status = future->status;
    item->context = future->context;
    evo_value_notify_observers(&future->value, true);
    stage->value = evo_value_take(&future->value);
    future->finish_deadline_ns =
        atomic_load_explicit(&item->finish_deadline_ns, memory_order_relaxed);
    evo_task task;
    evo_task_open(&task, NULL);
    evo_task_begin(&task, item);
    chains->loop_task = &task;
    evo_bridge_begin_callback(chains->bridge, (uintptr_t)item->work);
    future->status = item->work(&task, item->arg);
    chains->loop_task = NULL;
    evo_task_finish(&task);
    evo_task_close(&task);
    future->value = stage->value;
    if (EVO_UNLIKELY(future->failure_label || task.label[0])) {
        free(future->failure_label);
        future->failure_label = future->status < 0 && task.label[0] ? strdup(task.label) : NULL;
    }
    if (future->wait)
        evo_compose_finish_stage(future);
    evo_bridge_end_callback(chains->bridge);
}

/* Starts, runs or skips `future->head`. Returns false if it ran a user's loop stage. */
static bool process_head_stage(evo_future *future)
{
    int kind = evo_stage_get_kind(future->head);
    if (kind == EVO_STAGE_POOL) {
        evo_segment_submit(future);
        return true;
    }
    struct evo_stage *stage = evo_stage_pop(future);
    if (kind == EVO_STAGE_RELEASE) {
        evo_future_schedule_release(future, stage);
        return true;
    }
    bool matches_status = evo_stage_matches_status(stage, future->status);
    bool should_run = matches_status && !future->cancelled && kind == EVO_STAGE_LOOP;
    if (should_run)
        run_loop_stage(future, stage);
    else if (matches_status && future->cancelled)
        future->status = EVO_ECANCELED;
    else if (matches_status)
        evo_delay_start(future, (int64_t)stage->item.timestamp);
    if (kind == EVO_STAGE_LOOP)
        evo_future_finish_loop_callback(future);
    /* A loop stage may have reinserted itself, to run again. */
    if (future->head != stage)
        evo_stage_free(stage);
    return !should_run;
}

void evo_future_advance(evo_future *future)
{
    struct evo_chains *chains = future->chains;
    struct evo_context *outer_context = evo_context_swap(future->context);
    chains->current = future;
    future->advancing = true;
    evo_record_clear_wait(future->record);
    if (future->wait && future->wait->resume)
        future->wait->resume(future);
    if (EVO_UNLIKELY(future->has_abandoned_wait) && !future->wait)
        evo_chains_schedule_abandonment_update(chains);
    bool may_continue = true;
    for (unsigned step_count = 0; future->head && !future->wait && !future->posted; step_count++) {
        if (may_continue && step_count < MAX_STEPS_PER_DISPATCH)
            may_continue = process_head_stage(future);
        else
            evo_future_post(future);
    }
    if (!may_continue && !future->wait && evo_bridge_must_pause(chains->bridge))
        evo_future_post(future);
    future->advancing = false;
    if (future->wait || !future->sealed)
        evo_record_update_wait(future);
    if (future->wait)
        evo_future_bypass_if_forwarding(future);
    else if (future->sealed && !future->posted)
        evo_future_resolve(future);
    chains->current = NULL;
    evo_context_swap(outer_context);
}
