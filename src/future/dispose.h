#ifndef EVO_FUTURE_DISPOSE_H
#define EVO_FUTURE_DISPOSE_H

#include <evoffload/future.h>

/* Like evo_dispose(), but runs `destroy` on `pool`, which may be a lane, even if `pool` is full.
 * Falls back to evo_dispose() outside a chain's callbacks, or if `pool` has stopped. */
void evo_dispose_on_pool(evo_pool *pool, evo_destroy_fn destroy, void *value);

#endif
