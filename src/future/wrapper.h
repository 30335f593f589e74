/* Wrappers: futures that replace another future as the end of its chain; see `inner` and `outer`.
 *
 * A wrapped future has no final callback, so its wrapper may set its `done` and `done_arg` to be
 * notified when the chain ends: after the outermost wrapper's final callback, if there is one. That
 * `done` receives status 0 and must not run user code. If an abandoned task outlives the bridge, it
 * runs on that task's thread.
 *
 * `done` is also called with EVO_EPENDING, on the loop and possibly repeatedly, when the outermost
 * wrapper is marked `is_abandoned`. It must not change the tree then; see abandon.c. */
#ifndef EVO_FUTURE_WRAPPER_H
#define EVO_FUTURE_WRAPPER_H

#include "future/future.h"

/* Makes `outer`, which is new and has its `wait` set, the wrapper and the parent of `inner`. */
static inline void evo_future_wrap(evo_future *outer, evo_future *inner)
{
    outer->inner = inner;
    inner->outer = outer;
    outer->poison_status = inner->poison_status;
    if (inner->scope)
        evo_scope_add_future(inner->scope, outer);
    evo_future_add_child(outer, inner, true);
    if (inner->cancelled)
        evo_tree_cancel(outer);
}

#endif
