/* Cancelling and abandoning tasks. */
#ifndef EVO_POOL_CANCEL_H
#define EVO_POOL_CANCEL_H

#include "pool/executor.h"

/* Like evo_pool_cancel_tasks(), but requires the lock. A NULL `sink` cancels every task. */
void evo_executor_cancel_tasks(struct evo_executor *executor, const struct evo_sink *sink);

#endif
