/* Stages and pool segments. A pool segment is a sequence of consecutive pool stages, which pass
 * from worker to worker without returning to the loop.
 *
 * The thread that completes a pool stage submits the next stage, if that is a pool stage too.
 * Otherwise it sends the completed stage to the loop, which completes the segment and frees its
 * stages. If `next` is NULL, the thread first swaps in EVO_NO_STAGE, so that a stage being
 * appended concurrently is submitted by exactly one of that thread and the loop. */
#ifndef EVO_FUTURE_STAGE_H
#define EVO_FUTURE_STAGE_H

#include "future/future.h"
#include "pool/task.h"

/* Values of `tag`: one kind, optionally combined with EVO_STAGE_RECOVERS or EVO_STAGE_ALWAYS. */
enum {
    EVO_STAGE_POOL,
    EVO_STAGE_LOOP,
    EVO_STAGE_DELAY, /* `item.timestamp` is the delay in milliseconds. */
    /* `value` is the `state` of evo_using(). If `item.sink` is set, its `abandon` is called on the
     * loop, possibly repeatedly, once the release waits for an abandoned task. */
    EVO_STAGE_RELEASE,
    EVO_STAGE_KIND_MASK = 3,
    EVO_STAGE_RECOVERS = 4,
    EVO_STAGE_ALWAYS = 8
};

struct evo_stage {
    struct evo_item item;
    struct evo_message message; /* Returns the stage to the loop. */
    _Atomic(struct evo_stage *) next;
    /* The result has moved to `next`; no worker accesses this stage again. */
    atomic_bool is_handed_off;
    uint8_t tag;
    struct evo_value value;
    char *failure_label; /* The task's label if the stage failed; heap-allocated. */
    evo_future *future;  /* NULL if the loop completed the segment before `message` arrived. */
    struct evo_deadline *deadline;
    struct evo_progress_report *progress_report;
    /* If not NULL, called with `item.arg` when the stage is freed. */
    evo_destroy_fn release;
    /* Like `release`, but called only if the stage outlived its bridge. */
    evo_destroy_fn discard;
};

/* Sentinel for `next`: no worker continues past this stage. */
#define EVO_NO_STAGE ((struct evo_stage *)EVO_CACHE_LINE)

static inline struct evo_stage *evo_stage_get_next(struct evo_stage *stage)
{
    struct evo_stage *next = atomic_load_explicit(&stage->next, memory_order_relaxed);
    return next == EVO_NO_STAGE ? NULL : next;
}

static inline int evo_stage_get_kind(const struct evo_stage *stage)
{
    return stage->tag & EVO_STAGE_KIND_MASK;
}

static inline bool evo_stage_matches_status(const struct evo_stage *stage, int status)
{
    return (status < 0) == ((stage->tag & EVO_STAGE_RECOVERS) != 0) ||
           (stage->tag & EVO_STAGE_ALWAYS);
}

/* Returns the stage that `task` is running, or NULL if `task` is not part of a chain. */
static inline struct evo_stage *evo_task_get_stage(const evo_task *task)
{
    return task->item->value ? (struct evo_stage *)task->item : NULL;
}

/* stage.c */
struct evo_stage *evo_stage_new(int tag, evo_work_fn work, void *arg);
/* Like evo_stage_new(), but allocates `size` bytes, with the stage at offset 0. */
struct evo_stage *evo_stage_new_sized(size_t size, int tag, evo_work_fn work, void *arg);
void evo_stage_free(struct evo_stage *stage);
/* Appends `stage` to `future`, and starts it if `future` is idle. */
void evo_stage_append(evo_future *future, struct evo_stage *stage);
void evo_stage_append_on(evo_future *future, struct evo_stage *stage, evo_pool *pool);
/* Creates and appends a pool stage. Returns 0 or -ENOMEM. */
int evo_stage_append_pool(evo_future *future, int tag, evo_pool *pool, evo_work_fn work, void *arg);
struct evo_stage *evo_stage_pop(evo_future *future);

/* pool_segment.c: the sink's `deliver` callback. Submits the pool stage that follows `item`, or
 * sends the result to the loop. */
void evo_segment_continue(struct evo_item *item);
/* Submits `future->head`, which must be a pool stage. Completes that stage synchronously if it
 * is skipped or rejected. */
void evo_segment_submit(evo_future *future);
/* Frees the completed pool stages at the head of `future`. Without this, a chain that keeps
 * receiving pool stages never returns to the loop and grows without bound. */
void evo_segment_free_completed(evo_future *future);
/* Moves the result of `last` to `future`, and removes the stages up to and including `last`. The
 * caller frees `last`. */
void evo_segment_complete(evo_future *future, struct evo_stage *last);

/* tree.c: runs and frees the release stage `stage` once the current children of `future` have
 * ended. */
void evo_future_schedule_release(evo_future *future, struct evo_stage *stage);
struct evo_stage *evo_future_pop_release(evo_future *future);
/* Calls `visit` on each release stage of `future` that waits for its current children, until
 * `visit` returns true. Returns whether it did. */
bool evo_future_visit_releases(const evo_future *future,
                               bool (*visit)(struct evo_stage *stage, const void *context),
                               const void *context);

/* timers.c */
void evo_delay_start(evo_future *future, int64_t ms);

/* progress.c */
void evo_progress_report_unref(struct evo_progress_report *progress_report);

/* deadline.c */
void evo_deadline_stop(struct evo_stage *stage);
void evo_deadline_free(struct evo_stage *stage);

#endif
