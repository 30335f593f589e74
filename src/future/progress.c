/* Sends progress from a running pool stage to the loop, with at most one message pending per
 * stage.
 *
 * The message is sent before the stage completes, so it arrives before the completion, while
 * `future` is still valid. */
#include "future/stage.h"

struct evo_progress_report {
    struct evo_message message;
    evo_future *future;
    _Atomic uint64_t latest_progress;
    atomic_bool message_pending;
    atomic_uint ref_count; /* One for the stage, and one for each pending message. */
    bool has_delivered;    /* Only the loop thread accesses this field and the next. */
    uint64_t delivered_progress;
};

void evo_progress_report_unref(struct evo_progress_report *report)
{
    if (atomic_fetch_sub(&report->ref_count, 1) == 1)
        free(report);
}

static void discard_report(struct evo_message *message)
{
    evo_progress_report_unref((struct evo_progress_report *)message);
}

static void on_progress_message(evo_bridge *bridge, struct evo_message *message)
{
    struct evo_progress_report *report = (struct evo_progress_report *)message;
    const evo_future *future = report->future;
    /* Clear `message_pending` before loading `latest_progress`, so that a value stored after the
     * load sends a new message. */
    atomic_store(&report->message_pending, false);
    uint64_t latest_progress = atomic_load(&report->latest_progress);
    bool has_changed = !report->has_delivered || latest_progress != report->delivered_progress;
    report->has_delivered = true;
    report->delivered_progress = latest_progress;
    evo_progress_report_unref(report);

    if (future->on_progress && has_changed && !future->cancelled) {
        struct evo_context *outer_context = evo_context_swap(future->context);
        evo_bridge_begin_callback(bridge, (uintptr_t)future->on_progress);
        future->on_progress(latest_progress, future->progress_arg);
        evo_bridge_end_callback(bridge);
        evo_context_swap(outer_context);
    }
}

int evo_task_progress(evo_task *task, uint64_t progress)
{
    static const struct evo_message_kind kind = {on_progress_message, discard_report};
    if (!task)
        return EVO_INVALID("task is NULL");
    struct evo_stage *stage = task == evo_current_task ? evo_task_get_stage(task) : NULL;
    if (!stage || evo_stage_get_kind(stage) != EVO_STAGE_POOL)
        return EVO_INVALID("task %p is not a pool stage running on the calling thread",
                           (void *)task);
    struct evo_progress_report *report = stage->progress_report;
    if (!report) {
        report = malloc(sizeof *report);
        if (!report)
            return -ENOMEM;
        *report = (struct evo_progress_report){
            .message.kind = &kind, .future = stage->future, .ref_count = 1};
        stage->progress_report = report;
    }
    atomic_store(&report->latest_progress, progress);
    if (!atomic_exchange(&report->message_pending, true)) {
        atomic_fetch_add(&report->ref_count, 1);
        evo_bridge_send(evo_task_bridge(task), &report->message);
    }
    return 0;
}

void evo_tree_inherit_progress(evo_future *root, const evo_future *source)
{
    for (evo_future *future = root; future;) {
        bool should_inherit = !future->on_progress || future->inherits_progress;
        if (should_inherit) {
            future->on_progress = source->on_progress;
            future->progress_arg = source->progress_arg;
            future->inherits_progress = true;
        }
        future = evo_tree_get_next(root, future, should_inherit);
    }
}

evo_future *evo_on_progress(evo_future *future, evo_progress_fn on_progress, void *arg)
{
    future = evo_future_check_unsealed(future, __func__);
    if (!future)
        return NULL;
    if (!on_progress)
        return evo_future_poison(future, EVO_INVALID("on_progress is NULL"));
    future->on_progress = on_progress;
    future->progress_arg = arg;
    EVO_LIST_FOR_EACH (link, &future->children)
        evo_tree_inherit_progress(evo_future_from_sibling_link(link), future);
    return future;
}
