/* The label and the user's pointer of a chain. Immutable, and shared by every future that inherits
 * them. A chain that has neither has no context. */
#ifndef EVO_FUTURE_CONTEXT_H
#define EVO_FUTURE_CONTEXT_H

#include "pool/context.h"

/* Any thread may call these. `context` must not be NULL. Dropping the last reference calls the
 * user's `destroy_context`. */
void evo_context_ref(struct evo_context *context);
void evo_context_unref(struct evo_context *context);

#endif
