/* The process-wide pools, created on first use. */
#ifndef EVO_POOL_SHARED_H
#define EVO_POOL_SHARED_H

#include <evoffload/pool.h>

/* Returns the pool for evo_dispose(), whose queue is unbounded, or NULL if out of memory. */
evo_pool *evo_get_disposal_pool(void);
/* Also true for a retired disposal pool. */
bool evo_is_disposal_pool(const evo_pool *pool);
/* Returns the disposal pool, or NULL if there is none, for the caller to drain. Later disposals get
 * a new pool, so that they never run on a loop. The retired pool is never freed, because another
 * thread may be about to submit to it. */
evo_pool *evo_retire_disposal_pool(void);

#endif
