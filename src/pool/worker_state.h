/* A worker's state: creating it with `worker_start`, changing it, and destroying it with
 * `worker_exit`.
 *
 * Changes (state_change.h) are numbered in call order, and apply to the task contexts that exist
 * when they start. Each context records the last renewal and the last update that it has applied,
 * and applies the remaining ones before its next task. Only the newest renewal is run; it also
 * satisfies the older ones. */
#ifndef EVO_POOL_WORKER_STATE_H
#define EVO_POOL_WORKER_STATE_H

#include "pool/executor.h"

/* These call the pool's `worker_start` (returning 0 or a negative status) and `worker_exit`. Call
 * them without the lock. */
int evo_run_start_hook(evo_task *task);
void evo_run_exit_hook(const evo_task *task);

/* Creates the state of a worker that `starting_count` includes, unless `status` is already an
 * error. Call without the lock; returns with it held. After an error, `worker` must exit. */
int evo_worker_init_state(struct evo_executor *executor, struct evo_worker *worker, int status);

/* The following functions require the executor's lock. */

/* Replaces a broken state, or else applies the next pending change, releasing the lock meanwhile.
 * Returns an error only if `worker` has no state afterwards, and must exit. */
int evo_worker_apply_next_change(struct evo_executor *executor, struct evo_worker *worker);

/* Records that `context` is ending without applying its pending changes. The renewals among them
 * receive `status`. */
void evo_executor_skip_changes(struct evo_executor *executor, evo_task *context, int status);

/* Notifies each pending renewal with EVO_ESHUTDOWN. Updates stay pending, because a closed pool
 * still runs its queued tasks. */
void evo_executor_stop_renewals(struct evo_executor *executor);

/* Ends every pending change with EVO_ESHUTDOWN, because an abandoned worker may never apply it. */
void evo_executor_abandon_changes(struct evo_executor *executor);

#endif
