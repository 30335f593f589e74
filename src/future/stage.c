/* Allocates stages and appends them to a future. */
#include "future/stage.h"

struct evo_stage *evo_stage_new(int tag, evo_work_fn work, void *arg)
{
    return evo_stage_new_sized(sizeof(struct evo_stage), tag, work, arg);
}

struct evo_stage *evo_stage_new_sized(size_t size, int tag, evo_work_fn work, void *arg)
{
    struct evo_stage *stage = malloc(size);
    if (!stage)
        return NULL;
    evo_item_init(&stage->item, NULL, work, arg, NULL);
    stage->item.value = &stage->value;
    stage->tag = (uint8_t)tag;
    stage->value = (struct evo_value){0};
    stage->failure_label = NULL;
    stage->deadline = NULL;
    stage->progress_report = NULL;
    stage->release = stage->discard = NULL;
    atomic_init(&stage->is_handed_off, false);
    atomic_init(&stage->next, NULL);
    return stage;
}

void evo_stage_free(struct evo_stage *stage)
{
    if (stage->progress_report)
        evo_progress_report_unref(stage->progress_report);
    if (stage->release)
        stage->release(stage->item.arg);
    free(stage);
}

struct evo_stage *evo_stage_pop(evo_future *future)
{
    struct evo_stage *stage = future->head;
    future->head = evo_stage_get_next(stage);
    if (!future->head)
        future->tail = NULL;
    return stage;
}

bool evo_future_visit_releases(const evo_future *future,
                               bool (*visit)(struct evo_stage *stage, const void *context),
                               const void *context)
{
    struct evo_stage *head = future->head;
    if (head && evo_stage_get_kind(head) == EVO_STAGE_RELEASE && visit(head, context))
        return true;
    for (struct evo_stage *stage = future->pending_releases; stage;) {
        stage = evo_stage_get_next(stage);
        if (visit(stage, context))
            return true;
        if (stage == future->pending_releases)
            break;
    }
    return false;
}

/* Sets `tail->next` to `stage`. Returns false if `tail` has already completed, so that its
 * worker will not submit `stage`. */
static bool link_after_tail(struct evo_stage *tail, struct evo_stage *stage)
{
    /* The store and the compare-and-swap pair with the acquires in get_next_pool_stage(). */
    if (evo_stage_get_kind(tail) != EVO_STAGE_POOL || evo_stage_get_kind(stage) != EVO_STAGE_POOL) {
        atomic_store_explicit(&tail->next, stage, memory_order_release);
        return true;
    }
    struct evo_stage *expected_next = NULL;
    return atomic_compare_exchange_strong(&tail->next, &expected_next, stage);
}

void evo_stage_append(evo_future *future, struct evo_stage *stage)
{
    int kind = evo_stage_get_kind(stage);
    struct evo_stage *tail = future->tail;
    stage->future = future;
    if (tail && !link_after_tail(tail, stage)) {
        /* Complete the segment here, so that `stage` is submitted without waiting for the next
         * loop iteration. */
        evo_segment_complete(future, tail);
        tail->future = NULL;
    } else if (tail) {
        evo_segment_free_completed(future);
    }
    if (!future->head)
        future->head = stage;
    future->tail = stage;
    if (kind != EVO_STAGE_RELEASE) {
        future->is_last_stage_on_pool = kind == EVO_STAGE_POOL;
        if (future->is_last_stage_on_pool)
            future->newest_pool_stage = stage;
    }
    if (kind == EVO_STAGE_POOL && evo_future_is_idle(future))
        evo_segment_submit(future);
    if (future->head && evo_future_is_idle(future))
        evo_future_post(future);
}

void evo_stage_append_on(evo_future *future, struct evo_stage *stage, evo_pool *pool)
{
    evo_pool_drain_ref(pool);
    stage->item.pool = pool;
    evo_future_init_item(future, &stage->item);
    /* evo_shed_if_late() does not apply to the stages that are added after it. */
    atomic_init(&stage->item.finish_deadline_ns, 0);
    stage->item.sink = &future->chains->sink;
    atomic_init(&stage->item.cancel_requested, future->cancelled);
    evo_stage_append(future, stage);
}

int evo_stage_append_pool(evo_future *future, int tag, evo_pool *pool, evo_work_fn work, void *arg)
{
    struct evo_stage *stage = evo_stage_new(tag, work, arg);
    if (!stage)
        return -ENOMEM;
    evo_stage_append_on(future, stage, pool);
    return 0;
}
