/* evo_task, the execution context in which work items (item.h) run. A worker has one for its
 * lifetime; any other run creates its own. */
#ifndef EVO_POOL_TASK_H
#define EVO_POOL_TASK_H

#include "os/parker.h"
#include "os/wakefd.h"
#include "pool/item.h"
#include "util/list.h"

enum { EVO_TASK_CANCELLED = 1, EVO_TASK_HAS_INTERRUPT = 2 };

struct evo_executor;
struct evo_worker;

struct evo_task {
    /* The lock of the owning pool or job guards these fields. */
    struct evo_item *item; /* NULL between runs. */
    uint64_t id, start_time_ns;
    bool abandoned;
    /* See worker_state.h. The numbers are valid only while `has_pending_changes` is set. */
    bool has_pending_changes;
    uint64_t renewed_number, updated_number;
    struct evo_link link; /* In the executor's `task_contexts`. */
    evo_task *next_interrupted;

    /* These fields belong to the running thread. */
    bool needs_cleanup;
    bool has_output;
    int error;
    struct evo_value output;
    void *worker_state;
    bool state_is_broken;          /* evo_task_renew_state() was called. */
    atomic_bool state_is_stale;    /* Also set by the thread that starts a change. */
    evo_task *outer;               /* The enclosing context on this thread, or NULL. */
    struct evo_executor *executor; /* NULL outside a pool. */
    struct evo_worker *worker;     /* NULL on the caller's thread. */

    /* Cancellation state. */
    atomic_uint signals;
    /* Called by the cancelling thread that finds EVO_TASK_HAS_INTERRUPT set. */
    evo_interrupt_fn interrupt;
    void *interrupt_arg;
    struct evo_parker parker;

    /* Guards the fields below. Lock order: after the pool's or job's lock. */
    pthread_mutex_t lock;
    bool interrupt_returned;
    struct evo_wakefd wake; /* Opened on first use. */
    char label[EVO_NAME_SIZE];
};

/* The innermost context on this thread. */
extern _Thread_local evo_task *evo_current_task;

void evo_task_open(evo_task *task, struct evo_executor *executor);
void evo_task_close(evo_task *task);

/* Returns the base of a context's task IDs. Each context has its own range, so no counter is shared
 * between threads. */
static inline uint64_t evo_task_get_first_id(uint64_t context_number)
{
    return context_number << 36;
}

/* Requires the lock of the owning pool or job. */
static inline void evo_task_begin(evo_task *task, struct evo_item *item)
{
    task->item = item;
    task->label[0] = '\0';
    task->error = EVO_MIN(item->status, 0);
    atomic_store_explicit(&task->signals, 0, memory_order_relaxed);
}

void evo_task_remove_interrupt(evo_task *task);
void evo_task_finish_slow_path(evo_task *task);

/* Call after `work` has returned: removes the interrupt callback and moves `output` to the item's
 * value. */
static inline void evo_task_finish(evo_task *task)
{
    if (EVO_UNLIKELY(task->needs_cleanup))
        evo_task_finish_slow_path(task);
}

/* Marks `task` as cancelled; requires the lock of its pool or job. If it returns true, call
 * evo_task_interrupt() after releasing that lock. The task cannot complete until then. */
bool evo_task_signal(evo_task *task);
void evo_task_interrupt(evo_task *task);

/* Copies the label of `task`, or `default_label` if it has none, to `label`. Any thread may call
 * this. */
void evo_task_copy_label(evo_task *task, char label[EVO_NAME_SIZE], const char *default_label);

/* Returns the calling thread's innermost context that belongs to `executor`, as a worker or an
 * inline run, or NULL. */
evo_task *evo_task_find_on_current_thread(const struct evo_executor *executor);

#endif
