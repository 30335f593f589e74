/* evo_begin(), and the chain context that it creates. See context.h. */
#include "future/context.h"

#include "future/operation.h"
#include "util/text.h"

struct chain_context {
    struct evo_context base;
    atomic_size_t ref_count;
    void *user_pointer;
    evo_destroy_fn destroy;
    /* The context whose evo_begin() supplied `user_pointer`, or NULL if this one's did. Referencing
     * that context rather than the parent keeps nested evo_begin() calls in constant memory. */
    struct chain_context *pointer_owner;
};

void evo_context_ref(struct evo_context *context)
{
    atomic_fetch_add_explicit(&((struct chain_context *)context)->ref_count, 1,
                              memory_order_relaxed);
}

void evo_context_unref(struct evo_context *context)
{
    struct chain_context *node = (struct chain_context *)context;
    while (node && atomic_fetch_sub(&node->ref_count, 1) == 1) {
        struct chain_context *pointer_owner = node->pointer_owner;
        struct evo_value value = {.pointer = node->user_pointer, .destroy = node->destroy};
        free(node);
        evo_value_destroy(&value);
        node = pointer_owner;
    }
}

/* Takes the fields that `config` leaves unset from `parent`, which may be NULL. */
static struct evo_context *create_context(const evo_chain_config *config,
                                          struct chain_context *parent)
{
    struct chain_context *context = malloc(sizeof *context);
    if (!context)
        return NULL;
    *context = (struct chain_context){.ref_count = 1};
    const char *inherited_label = parent ? parent->base.label : "";
    evo_text_copy(context->base.label, sizeof context->base.label,
                  config->label ? config->label : inherited_label);
    if (config->context) {
        context->user_pointer = config->context;
        context->destroy = config->destroy_context;
    } else if (parent && parent->user_pointer) {
        context->user_pointer = parent->user_pointer;
        context->pointer_owner = parent->pointer_owner ? parent->pointer_owner : parent;
        evo_context_ref(&context->pointer_owner->base);
    }
    return &context->base;
}

evo_future *evo_begin(evo_bridge *bridge, const evo_chain_config *config)
{
    static const evo_chain_config default_config;
    if (!config)
        config = &default_config;
    int status = EVO_CHECK_RESERVED(config, __func__);
    evo_future *future = status ? evo_no_future(status) : evo_future_start(bridge, __func__);
    if (!future)
        return NULL;
    future->waits_for_capacity |= config->wait_for_capacity;
    if (!config->label && !config->context)
        return future;
    struct evo_context *inherited_context = future->context;
    struct evo_context *context = create_context(config, (struct chain_context *)inherited_context);
    if (!context) {
        evo_future_remove(future);
        return evo_no_future(-ENOMEM);
    }
    future->context = context;
    evo_record_set_context(future, context);
    if (inherited_context)
        evo_context_unref(inherited_context);
    return future;
}

evo_future *evo_start_with_capacity_wait(evo_bridge *bridge, evo_start_fn start, void *arg)
{
    struct evo_chains *chains = evo_chains_get_or_create(bridge);
    if (!chains)
        return evo_no_future(-ENOMEM);
    chains->forces_capacity_wait = true;
    evo_future *future = start(bridge, arg);
    chains->forces_capacity_wait = false;
    if (future)
        future->waits_for_capacity = chains->current && chains->current->waits_for_capacity;
    return future;
}

const char *evo_get_chain_label(void)
{
    return evo_context_get_label(evo_current_context, NULL);
}

void *evo_get_chain_context(void)
{
    const struct chain_context *context = (struct chain_context *)evo_current_context;
    return context ? context->user_pointer : NULL;
}
