/**
 * @file control_flow.h
 * Loops and cleanup for chains. The conventions of future.h apply.
 */
#ifndef EVOFFLOAD_CONTROL_FLOW_H
#define EVOFFLOAD_CONTROL_FLOW_H

#include <evoffload/future.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Receives the result of an iteration, and returns true to end the loop. It borrows `value`. */
typedef bool (*evo_until_fn)(int status, void *value, void *arg);

/**
 * Start a chain that runs the chain from `start` repeatedly, until `is_done` returns true.
 * Memory use does not depend on the number of iterations, and other events run between them.
 *
 * `start` and `is_done` run on the loop. `is_done` receives failures too, so it must return
 * true for an error that another iteration cannot fix. If `is_done` is NULL, the loop ends at
 * the first status that is not 0. Cancellation ends the loop, and so does a NULL from `start`.
 *
 * An iteration starts when the previous one resolves. As in evo_retry(), work that an
 * iteration's own timeout cancelled may overlap the next iteration.
 *
 * Threads: the bridge's.
 *
 * Returns: a future with the status and value of the last iteration, or NULL.
 */
EVO_API EVO_MUST_USE evo_future *evo_repeat_until(evo_bridge *bridge, evo_start_fn start,
                                                  evo_until_fn is_done, void *arg);

/**
 * Add a stage that runs `work` on the loop whether the chain has succeeded or failed.
 * evo_task_error() returns the error or 0, and the return value of `work` becomes the chain's
 * status: return evo_task_error() to keep a failure. Like every stage, `work` is skipped after
 * cancellation, unless evo_shield() covers it.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_always_loop(evo_future *future, evo_work_fn work, void *arg);

/**
 * Protect the stages added so far, and the futures that they wait for, from evo_cancel() and
 * from the chain's scope. Timeouts, load shedding and combinators that are applied later do not
 * affect them either; those applied earlier still do.
 *
 * A cancelled chain runs the protected stages to their end, skips the later stages, and then
 * runs its final callback. A later timeout still resolves at its deadline; if the protected
 * stages fail after that, the failure is reported as unobserved. evo_bridge_free() and the
 * deadline of evo_shutdown_all() cancel protected stages too, and so does another scope to which
 * you add one of their futures.
 *
 * Threads: the bridge's.
 */
EVO_API evo_future *evo_shield(evo_future *future);

/**
 * Start a chain that succeeds once `scope` is empty: each of its chains, including those added
 * meanwhile, has run its final callback. Their statuses are ignored. This call neither cancels
 * nor frees anything, and cancelling the returned future does not affect `scope`.
 *
 * Threads: the bridge's.
 *
 * Returns: a future, or NULL. The future fails with -EDEADLK if it, or a chain that waits for
 * it, is in `scope`.
 */
EVO_API EVO_MUST_USE evo_future *evo_scope_join(evo_scope *scope);

#ifdef __cplusplus
}
#endif
#endif
