/* Running one item with the pool's hooks, on a worker or on the submitting thread. */
#ifndef EVO_POOL_RUN_H
#define EVO_POOL_RUN_H

#include "pool/executor.h"

/* Both require the lock, and release it while `work` runs. On return, `item` is complete but not
 * yet delivered. */
void evo_run_item(struct evo_executor *executor, evo_task *task, struct evo_item *item);
void evo_run_item_inline(struct evo_executor *executor, struct evo_item *item);

#endif
