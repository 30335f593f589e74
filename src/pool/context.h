/* The context on whose behalf a task or a callback runs. A higher layer embeds struct evo_context
 * in its own type and manages its lifetime; the pool only makes it current and reads `label`. */
#ifndef EVO_POOL_CONTEXT_H
#define EVO_POOL_CONTEXT_H

#include <evoffload/pool.h>

struct evo_context {
    char label[EVO_NAME_SIZE]; /* Immutable. Names tasks that have no label; may be empty. */
};

/* The context of the work that the calling thread is running, or NULL. */
extern _Thread_local struct evo_context *evo_current_context;

/* Makes `context`, which may be NULL, current. Returns the previous one, for the caller to restore.
 */
static inline struct evo_context *evo_context_swap(struct evo_context *context)
{
    struct evo_context *previous_context = evo_current_context;
    evo_current_context = context;
    return previous_context;
}

/* Returns the label of `context`, or `default_label` if `context` is NULL or has no label. */
static inline const char *evo_context_get_label(const struct evo_context *context,
                                                const char *default_label)
{
    return context && context->label[0] ? context->label : default_label;
}

#endif
