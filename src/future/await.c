/* evo_await(): composes a future, and inserts a loop stage that receives its result at the head of
 * the calling chain. The stage belongs to the caller's future and not to the awaited one, so it has
 * the caller's context, scope and deadlines, and repeated awaits do not deepen the tree. */
#include "future/stage.h"

struct resume_stage {
    struct evo_stage stage;
    evo_resume_fn resume;
};

static int run_resume_stage(evo_task *task, void *arg)
{
    struct resume_stage *resume_stage = (struct resume_stage *)task->item;
    struct evo_value value = evo_value_take(&resume_stage->stage.value);
    return resume_stage->resume(task, task->item->status, value.pointer, value.destroy, arg);
}

/* If `future` is cancelled, the resume stage is skipped. The value that it would have owned is
 * destroyed here, because it may refer to the `state` of an evo_using() that is released next. */
static void end_await(evo_future *future)
{
    future->wait = NULL;
    if (future->cancelled)
        evo_value_destroy(&future->value);
}

static void on_child_resolved(evo_future *future, evo_future *child)
{
    static const struct evo_wait_ops resolved_wait_ops = {.resume = end_await};
    evo_future_move_result(future, child);
    if (future->status < 0)
        future->head->tag |= EVO_STAGE_RECOVERS;
    future->wait = &resolved_wait_ops;
    evo_future_post(future);
}

/* A loop stage of `future` is running, so no worker accesses its stages. */
static void prepend_stage(evo_future *future, struct evo_stage *stage)
{
    stage->future = future;
    stage->item.sink = &future->chains->sink;
    atomic_init(&stage->item.finish_deadline_ns, future->finish_deadline_ns);
    atomic_init(&stage->next, future->head);
    if (!future->head)
        future->tail = stage;
    future->head = stage;
    future->loop_callback_count++;
}

int evo_await(evo_task *task, evo_future *next, evo_resume_fn resume, void *arg)
{
    static const struct evo_wait_ops await_wait_ops = {.on_child_resolved = on_child_resolved};
    int status = evo_compose(task, next);
    if (status)
        return status;
    struct evo_stage *stage = evo_task_get_stage(task);
    evo_future *future = stage->future;
    /* A resume stage that awaits again is reused; see process_head_stage(). */
    if (resume && stage->item.work != run_resume_stage)
        stage = evo_stage_new_sized(sizeof(struct resume_stage), EVO_STAGE_LOOP, run_resume_stage,
                                    NULL);
    if (!resume || !stage) {
        evo_future_poison(future, resume ? -ENOMEM : EVO_INVALID("resume is NULL"));
        return 0;
    }
    ((struct resume_stage *)stage)->resume = resume;
    stage->item.arg = arg;
    stage->tag = EVO_STAGE_LOOP;
    prepend_stage(future, stage);
    future->wait = &await_wait_ops;
    return 0;
}
