/* Internal interface of futures. Only the loop thread accesses a future; workers access stages.
 *
 * Futures form trees: a compose, timeout, retry or combinator is the parent of the futures that
 * it waits for. A future resolves once it is sealed (by evo_finally() or a parent) and has no
 * stages left. It ends once its children have ended too, so the final callback waits for
 * cancelled children that are still running.
 *
 *                                    evo_future_new()
 *                                           |
 *                                           v
 *              +------------------------- IDLE <-----------------------+
 *              | 1                          | 2                        | 7
 *              v               3            v            4             |
 *           WAITING --------------------> POSTED -----------------> ADVANCING
 *            ^   |                          ^            6           | | ^ |
 *            |   |                          +------------------------+ | | | 8
 *            |   +----------------------------- 5 ---------------------|-+ v
 *            +--------------------------------- 1 ---------------------+ RESOLVED
 *                                                                          | 9
 *                                                                          v
 *                                                                        ENDED
 *
 * WAITING means that `wait` is set. POSTED, ADVANCING, RESOLVED and ENDED are the flags of those
 * names, and IDLE is none of these. `sealed` and `cancelled` are independent of the state.
 *
 *   1  A wait starts: a pool segment, timer, promise, capacity wait, operation or child future.
 *   2  A loop stage is appended, or the future is sealed.
 *   3  evo_future_end_wait(): a delay expires, a child resolves, or the wait is cancelled. A
 *      timeout, retry or operation instead posts with `wait` still set; its `resume` then runs.
 *   4  The loop dispatches `resume_message` and calls evo_future_advance().
 *   5  A pool segment, promise or capacity wait completes. Its own message is being dispatched,
 *      so the handler calls evo_future_advance() directly.
 *   6  The future yields to the loop: after a loop stage, or after MAX_STEPS_PER_DISPATCH stages.
 *   7  No stages remain, and the future is not sealed.
 *   8  No stages remain, and the future is sealed: evo_future_resolve(). If the parent awaits the
 *      result, this is usually the parent's transition 3.
 *   9  `children` is empty. A root runs its final callback; a child may end its parent too.
 *
 * A future inherits `epoch`, `context` and `waits_for_capacity` when it is created, from the future
 * whose callback is running, because its first stage starts immediately. It inherits the finish
 * deadline and the progress receiver when a parent adopts it, so a detached chain gets neither.
 *
 * The files that implement these transitions call each other in a cycle: advance.c starts waits
 * (pool_segment.c, timers.c, compose.c) and resolves futures (tree.c), and those files, like
 * cancel.c, return futures to advance.c. The cycle never recurses, because only a message handler
 * calls evo_future_advance(); all other code calls evo_future_post(), which only queues a message.
 * Tree traversals are iterative too. Stack depth is therefore independent of the size of a chain,
 * and no final callback runs inside the call that appends, seals or cancels. */
#ifndef EVO_FUTURE_FUTURE_H
#define EVO_FUTURE_FUTURE_H

#include "bridge/bridge.h"
#include "future/context.h"
#include "future/records.h"

#include <evoffload/future.h>
#include <stdlib.h>

/* The futures of one bridge. */
struct evo_chains {
    struct evo_sink sink; /* Receives completed pool stages. */
    evo_bridge *bridge;

    EVO_CACHE_ALIGNED struct evo_teardown_hook teardown_hook;
    struct evo_link roots, scopes;
    struct evo_link unsealed_joins; /* Scope joins whose chain may still get a parent. */
    struct evo_record_table records;
    uint64_t created_count; /* The next future's `sequence_number`. */
    /* The timers that have expired but not taken effect; see timers.c. */
    struct evo_link expired_timers;
    struct evo_message expiry_message;
    uint64_t expiry_pass_count; /* The number of deliveries of `expiry_message`. */
    bool is_expiry_message_queued;
    struct evo_message abandonment_message; /* See abandon.c. */
    bool is_abandonment_message_queued;
    struct evo_link open_futures;   /* See drain.c. */
    evo_future *current;            /* The future whose stage or destructor is running, or NULL. */
    evo_task *loop_task;            /* The task of the running loop stage of `current`, or NULL. */
    unsigned callback_origin_epoch; /* During a final callback, its `origin_epoch`; otherwise 0. */
    bool forces_capacity_wait;      /* True during evo_start_with_capacity_wait(). */
};

/* The callbacks for one kind of wait (timer, promise, child future, ...), which suspends a
 * future before its next stage. Any member may be NULL. */
struct evo_wait_ops {
    /* Cancels the wait. Returns an EVO_WAS_* constant. */
    int (*cancel)(evo_future *future);
    /* Called when `child`, which has `is_awaited` set, resolves. */
    void (*on_child_resolved)(evo_future *future, evo_future *child);
    /* Called when the loop dispatches `resume_message`. */
    void (*resume)(evo_future *future);
    /* Called when `is_abandoned` changes. Must not change the tree. */
    void (*on_abandonment_changed)(evo_future *future);
    /* Frees `wait_state` during bridge teardown. */
    void (*discard)(evo_future *future);
    /* Names the wait in the dump; see struct evo_wait_info. `describe` takes precedence. */
    const char *description;
    struct evo_wait_info (*describe)(const evo_future *future);
};

struct evo_stage;

struct evo_future {
    struct evo_message resume_message; /* Queued by evo_future_post(). */
    struct evo_chains *chains;
    struct evo_future_record *record; /* Reused by another future after evo_future_remove(). */
    /* The stages whose completion the loop has not processed yet. */
    struct evo_stage *head, *tail;
    const struct evo_wait_ops *wait;
    void *wait_state;
    struct evo_value value;
    uint64_t sequence_number; /* Orders the futures of a bridge by creation. */
    int status;
    unsigned epoch;              /* The epoch at which the chain started; see evo_get_epoch(). */
    struct evo_context *context; /* A counted reference, or NULL. */
    /* The evo_shed_if_late() deadline of the current wait or loop stage, which awaited children
     * inherit. 0 if there is none; EVO_NO_DEADLINE if the future is exempt from its parent's. */
    uint64_t finish_deadline_ns;
    /* The loop stages and retries that have not finished. Each may compose work for any pool. */
    size_t loop_callback_count;
    unsigned drain_epoch; /* See evo_get_drain_epoch(). Inherited like `epoch`. */
    /* Like `drain_epoch`, but also inherited by the chains that the final callback starts. */
    unsigned origin_epoch;
    struct evo_link open_link; /* Node in `chains->open_futures`, if `is_open`. */
    /* If nonzero, the error of a failed call on the chain. Overrides `status`. */
    int poison_status;
    atomic_uint ref_count;

    bool posted, advancing, sealed, resolved, ended;
    bool is_open, waits_for_capacity;
    bool is_abandoned, has_abandoned_wait; /* See abandon.c. */
    bool inherits_progress;                /* `on_progress` came from an ancestor. */
    bool cancelled;                        /* No further stage may start. */
    /* Cancellation has been signalled to the running stage or the pending wait. */
    bool cancel_signalled;
    bool uncancellable; /* Ignores cancellation. */
    /* The bridge is being freed or has been freed, so `chains` may be dangling. */
    bool bridge_closed;
    bool is_awaited;                     /* `parent` uses this future's result. */
    bool is_last_stage_on_pool;          /* The most recently added stage is a pool stage. */
    struct evo_stage *newest_pool_stage; /* That pool stage, or NULL once it has completed. */

    evo_future *parent;
    struct evo_link sibling; /* Node in `parent->children`, or in `chains->roots`. */
    struct evo_link children;
    size_t index;            /* Index in the parent combinator's `futures` array. */
    size_t unresolved_count; /* For a combinator: the number of children that have not resolved. */
    /* evo_timeout() wraps `inner` in `outer`. The wrapper keeps the caller's pointer to `inner`
     * valid. */
    evo_future *inner, *outer;
    /* The release stages of evo_using(), which run once `children` is empty. */
    struct evo_stage *pending_releases;

    evo_scope *scope;
    struct evo_link scope_link;
    evo_done_fn done;
    void *done_arg;
    evo_progress_fn on_progress;
    void *progress_arg;
    /* The most recently used pool. Owns a reference from evo_pool_drain_ref(). */
    evo_pool *last_pool;
    char *failure_label;
};

static inline evo_bridge *evo_future_get_bridge(const evo_future *future)
{
    return future->chains->bridge;
}

static inline evo_future *evo_future_from_sibling_link(struct evo_link *link)
{
    return EVO_CONTAINER_OF(link, evo_future, sibling);
}

static inline void evo_future_set_parent(evo_future *future, evo_future *parent)
{
    future->parent = parent;
    atomic_store_explicit(&future->record->parent, parent->record, memory_order_release);
}

static inline evo_future *evo_future_get_outermost(evo_future *future)
{
    while (future->outer)
        future = future->outer;
    return future;
}

/* Sets the future whose callbacks the loop is running, and the thread's context to match. */
static inline void evo_chains_set_current(struct evo_chains *chains, evo_future *future)
{
    chains->current = future;
    evo_context_swap(future ? future->context : NULL);
}

/* Copies the epoch, admission mode, finish deadline and context of `future` to `item`, after
 * evo_item_init(). Call it in the function that creates the work. `item` borrows the context: if it
 * can outlive `future`, call evo_context_ref(). */
static inline void evo_future_init_item(const evo_future *future, struct evo_item *item)
{
    item->epoch = future->epoch;
    item->admission = future->waits_for_capacity ? EVO_ADMIT_OR_WAIT : EVO_ADMIT_OR_REJECT;
    item->context = future->context;
    atomic_init(&item->finish_deadline_ns, future->finish_deadline_ns);
}

/* drain.c. `source` is the future that `future` inherited its epoch from, or NULL. */
void evo_future_mark_open(evo_future *future, evo_future *source);
void evo_future_mark_closed(evo_future *future);
/* Returns true if a teardown hook's `interrupt` with `exempt_epoch` must cancel `future`. */
bool evo_future_is_interruptible(const evo_future *future, unsigned exempt_epoch);

/* abandon.c: records that the wait of `future` cannot end before an abandoned task returns. Call it
 * from the wait's `resume`. */
void evo_future_abandon_wait(evo_future *future);
/* Recomputes `is_abandoned` for every future, in a later message. */
void evo_chains_schedule_abandonment_update(struct evo_chains *chains);

/* Decrements `loop_callback_count`, after the callback has returned or been skipped. */
static inline void evo_future_finish_loop_callback(evo_future *future)
{
    if (--future->loop_callback_count == 0 && future->sealed)
        evo_future_mark_closed(future);
}

/* deadline.c: applies `deadline_ns` to the work under `child` that has no earlier deadline and is
 * not exempt. */
void evo_tree_inherit_finish_deadline(evo_future *child, uint64_t deadline_ns);
/* progress.c: gives the progress receiver of `source` to each future under `root` that has no
 * nearer one. */
void evo_tree_inherit_progress(evo_future *root, const evo_future *source);

/* chains.c. evo_chains_get_or_create() returns NULL only if allocation fails. */
struct evo_chains *evo_chains_find(evo_bridge *bridge);
struct evo_chains *evo_chains_get_or_create(evo_bridge *bridge);

/* failure.c: returns and clears the error of this thread's last call that returned a NULL
 * future. */
int evo_take_start_error(void);
/* Checks that the calling thread may add stages to `future`. Returns the outermost wrapper of
 * `future`, or NULL with the error recorded for evo_take_start_error(). */
EVO_MUST_USE evo_future *evo_future_check_unsealed(evo_future *future, const char *function_name);
/* Like evo_future_check_unsealed(), and also checks that `future` belongs to `bridge`. */
EVO_MUST_USE evo_future *evo_future_check_on_bridge(evo_bridge *bridge, evo_future *future,
                                                    const char *function_name);
/* Cancels the chain, which will end with `status`. Returns `future`. */
evo_future *evo_future_poison(evo_future *future, int status);

/* tree.c */
evo_future *evo_future_new(evo_bridge *bridge);
/* Like evo_future_new(), but inherits from `source` rather than from the current future. */
evo_future *evo_future_new_from(evo_future *source);
/* Makes `future`, which is new and may be NULL, ignore cancellation, even by evo_bridge_free().
 * Returns `future`. */
evo_future *evo_future_make_uncancellable(evo_future *future);
/* Creates the future for a public call that starts a chain. Validates `bridge`, and records any
 * error for evo_take_start_error(). */
evo_future *evo_future_start(evo_bridge *bridge, const char *function_name);
void evo_future_seal(evo_future *future);
void evo_future_add_child(evo_future *parent, evo_future *child, bool is_awaited);
/* Moves the status, value, failure label and last pool of `child` to `parent`. */
void evo_future_move_result(evo_future *parent, evo_future *child);
/* Delivers the result of `future` to its parent or its final callback. May free `future`. */
void evo_future_resolve(evo_future *future);
/* Removes `future`, which has no children or stages, from the tree, and drops the chain's
 * reference. */
void evo_future_remove(evo_future *future);

/* advance.c */
/* Schedules evo_future_advance() on the loop, unless `future` is already posted. */
void evo_future_post(evo_future *future);
/* Runs the stages of `future` until it has to wait. Call it only from a message handler, and
 * only while `posted` is false. May free `future`. */
void evo_future_advance(evo_future *future);

static inline bool evo_future_is_idle(const evo_future *future)
{
    return !future->wait && !future->posted && !future->advancing;
}

static inline void evo_future_end_wait(evo_future *future)
{
    future->wait = NULL;
    evo_future_post(future);
}

/* cancel.c. Cancellation has two phases: mark every future, then signal each. Otherwise a worker
 * that one signal makes idle could start a sibling that is not marked yet. */
void evo_tree_mark_cancelled(evo_future *root);
void evo_tree_signal_cancel(evo_future *root);
void evo_tree_cancel(evo_future *root);
/* Returns the successor of `future` in a pre-order traversal of `root`, or NULL. Skips the
 * children of `future` unless `descend` is true. */
evo_future *evo_tree_get_next(const evo_future *root, evo_future *future, bool descend);

/* compose.c: like evo_future_check_on_bridge() for `next`, and also rejects a `next` that is
 * `future` or one of its ancestors. */
EVO_MUST_USE evo_future *evo_future_check_child(evo_future *future, evo_future *next,
                                                const char *function_name);
/* Removes `future` from the tree if it only forwards a child's result to its parent. */
void evo_future_bypass_if_forwarding(evo_future *future);
/* Posts `future` to retry a bypass that a user's reference may have prevented. */
void evo_future_schedule_bypass(evo_future *future);
/* Called after a loop stage that composed has returned. Cancels the child if the stage failed. */
void evo_compose_finish_stage(evo_future *future);

/* promise.c: returns true if `future` waits for a promise whose result is on its way to the loop.
 */
bool evo_future_has_completed_promise(const evo_future *future);

/* pool_segment.c: returns the pool of the stage that `future` waits for, or NULL. */
evo_pool *evo_segment_get_pool(const evo_future *future);

/* scope.c */
void evo_scope_add_future(evo_scope *scope, evo_future *future);
void evo_scope_remove_future(evo_future *future);
/* Notifies the scope of `future` that `future->is_abandoned` has been set. */
void evo_scope_mark_abandoned(evo_future *future);
/* Schedules the deadlock check of each of `chains->unsealed_joins`. */
void evo_scopes_recheck_joins(struct evo_chains *chains);
void evo_scopes_discard(struct evo_chains *chains);

#endif
