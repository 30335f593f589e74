/* A work item: the record of one task, from submission until delivery to its sink.
 *
 *   NEW -> [AWAITING_POOL ->] [AWAITING_LANE ->] [IN_BACKLOG ->] QUEUED -> RUNNING -> ENDED
 *
 * An item in a state between NEW and RUNNING is pending, and can become DROPPED. An abandoned item
 * ends as LATE.
 *
 * `state` changes only under the pool's lock. The thread that completes an item delivers it to its
 * sink, exactly once. */
#ifndef EVO_POOL_ITEM_H
#define EVO_POOL_ITEM_H

#include "os/clock.h"
#include "os/compiler.h"
#include "pool/context.h"

#include <evoffload/pool.h>
#include <stdatomic.h>

enum evo_item_state {
    EVO_ITEM_NEW,
    EVO_ITEM_AWAITING_POOL, /* In the pool's `capacity_waiters`. */
    EVO_ITEM_AWAITING_LANE, /* In its lane's `capacity_waiters`. */
    EVO_ITEM_IN_BACKLOG,
    EVO_ITEM_QUEUED,
    EVO_ITEM_RUNNING,
    EVO_ITEM_ENDED,
    EVO_ITEM_LATE,
    EVO_ITEM_DROPPED
};

/* What happens to an item whose pool or lane is full. The rejection policy, `on_full` and
 * `queue_target_ms` reject or drop only EVO_ADMIT_OR_REJECT items. */
enum evo_admission {
    EVO_ADMIT_OR_REJECT,
    /* The item is accepted, and waits for a slot; see waiters.h. The submitter must bound the
     * number of such items. */
    EVO_ADMIT_OR_WAIT,
    /* The item continues accepted work, so it ignores capacity, `epoch` and `finish_deadline_ns`.
     * It is rejected only if the pool has terminated, has been abandoned or has cancelled all
     * tasks, or if the pool has no thread and cannot start one. */
    EVO_ADMIT_ALWAYS
};

/* Lets the producer of a value undo its work if the value reaches no consumer. */
struct evo_value_observer {
    /* Called once, on any thread: with true before a stage receives the value, or with false before
     * the value is destroyed undelivered. */
    void (*notify)(struct evo_value_observer *observer, bool delivered);
    struct evo_value_observer *next;
};

struct evo_value {
    void *pointer;
    evo_destroy_fn destroy;
    struct evo_value_observer *observers; /* A list; usually empty. */
};

struct evo_item {
    /* The submitter sets the following fields. */
    evo_pool *pool; /* A pool or a lane. Cancelling the item requires a reference to it. */
    evo_work_fn work;
    void *arg;
    struct evo_sink *sink;
    struct evo_value *value; /* The chain's value, which `work` may read and replace; or NULL. */
    /* Current while `work` and the hooks run; or NULL. Must stay valid until delivery. */
    struct evo_context *context;
    /* 0 for no deadline. Any thread may set them at any time. */
    _Atomic uint64_t start_deadline_ns, finish_deadline_ns;
    unsigned epoch;               /* evo_get_epoch() when the chain began; 0 outside a chain. */
    atomic_bool cancel_requested; /* Prevents the item from starting. */
    bool is_unobserved;           /* A failure is reported to the pool's `on_error`. */
    uint8_t admission;            /* An `enum evo_admission`. */

    /* The fields below are managed by the pool. */
    uint8_t state;
    uint8_t weight;        /* Sample weight of the item's timings; 0 if it is not timed. */
    bool is_over_capacity; /* While QUEUED: counted in `over_capacity_count`. */
    uint16_t
        coalescing_delay_us; /* After completion: how long the sink may delay waking its loop. */
    int status;              /* The result. Before the run, the value for evo_task_error(). */
    /* Submission time in ns; after a timed item has run, its completion time. */
    uint64_t timestamp;
    struct evo_item *next;
    union {
        struct evo_item *prev;  /* Valid while queued, except at the head of the queue. */
        evo_task *task_context; /* Valid while the item is running. */
    };
};

/* The callbacks that receive completed items. */
struct evo_sink {
    /* Called with no lock held. It must not block or run user code, because its worker is already
     * counted as searching. */
    void (*deliver)(struct evo_item *item);
    /* Optional. Called before `deliver` if `item` failed. `label` is the task's label, or NULL. */
    void (*on_failure)(struct evo_item *item, const char *label);
    /* Optional. Called under the pool's lock when the running `item` is abandoned. If `item`
     * completes later, it is delivered in state EVO_ITEM_LATE. */
    void (*abandon)(struct evo_item *item);
    /* Optional. Converts `result`, the return value of `work`, to the item's status. */
    int (*convert_result)(struct evo_item *item, int result);
};

static inline void evo_item_init(struct evo_item *item, evo_pool *pool, evo_work_fn work, void *arg,
                                 struct evo_sink *sink)
{
    /* Assign each field, because compilers zero a struct of this size with a slow instruction. */
    item->pool = pool;
    item->work = work;
    item->arg = arg;
    item->sink = sink;
    item->value = NULL;
    item->context = NULL;
    atomic_init(&item->start_deadline_ns, 0);
    atomic_init(&item->finish_deadline_ns, 0);
    item->epoch = 0;
    atomic_init(&item->cancel_requested, false);
    item->is_unobserved = false;
    item->admission = EVO_ADMIT_OR_REJECT;
    item->state = EVO_ITEM_NEW;
    item->weight = 0;
    item->coalescing_delay_us = 0;
    item->status = 0;
}

static inline bool evo_item_is_awaiting_capacity(const struct evo_item *item)
{
    return item->state == EVO_ITEM_AWAITING_POOL || item->state == EVO_ITEM_AWAITING_LANE;
}

static inline bool evo_item_is_pending(const struct evo_item *item)
{
    return item->state > EVO_ITEM_NEW && item->state < EVO_ITEM_RUNNING;
}

/* Returns 0 if `item` may start, otherwise EVO_ECANCELED or EVO_ETIMEDOUT. */
static inline int evo_item_get_start_error(struct evo_item *item)
{
    if (atomic_load_explicit(&item->cancel_requested, memory_order_relaxed))
        return EVO_ECANCELED;
    uint64_t start_deadline_ns =
        atomic_load_explicit(&item->start_deadline_ns, memory_order_relaxed);
    return start_deadline_ns && evo_get_time_ns() >= start_deadline_ns ? EVO_ETIMEDOUT : 0;
}

static inline struct evo_value evo_value_take(struct evo_value *value)
{
    struct evo_value result = *value;
    *value = (struct evo_value){0};
    return result;
}

/* Notifies and removes the observers of `value`. */
static inline void evo_value_notify_observers(struct evo_value *value, bool delivered)
{
    while (EVO_UNLIKELY(value->observers)) {
        struct evo_value_observer *observer = value->observers;
        value->observers = observer->next;
        observer->notify(observer, delivered);
    }
}

static inline void evo_value_destroy(struct evo_value *value)
{
    evo_value_notify_observers(value, false);
    struct evo_value result = evo_value_take(value);
    if (result.pointer && result.destroy)
        result.destroy(result.pointer);
}

#endif
