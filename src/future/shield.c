/* evo_shield(). The protected section is the uncancellable `inner` future of a wrapper, which
 * receives the later stages and the cancellation. */
#include "future/wrapper.h"
#include "pool/pool.h"

#include <evoffload/control_flow.h>

/* evo_bridge_free() and a shutdown's deadline must cancel the section, which may otherwise wait
 * forever. */
struct shield {
    struct evo_teardown_hook teardown_hook;
    evo_future *section;
};

static void cancel_section(struct evo_teardown_hook *teardown_hook)
{
    evo_future *section = ((struct shield *)teardown_hook)->section;
    section->uncancellable = false;
    evo_tree_cancel(section);
}

static void interrupt_section(struct evo_teardown_hook *teardown_hook, unsigned exempt_epoch)
{
    if (evo_future_is_interruptible(((struct shield *)teardown_hook)->section, exempt_epoch))
        cancel_section(teardown_hook);
}

static void free_shield(struct evo_teardown_hook *teardown_hook)
{
    evo_list_remove(&teardown_hook->link);
    free(teardown_hook);
}

/* Returns false if a timeout or a combinator above `future` has stopped waiting for it. */
static bool is_result_observed(const evo_future *future)
{
    while (future->is_awaited)
        future = future->parent;
    return !future->parent;
}

static void on_section_resolved(evo_future *wrapper, evo_future *section)
{
    free_shield(wrapper->wait_state);
    evo_future_move_result(wrapper, section);
    evo_future_end_wait(wrapper);
    if (wrapper->status < 0 && wrapper->cancelled && !section->cancelled &&
        !is_result_observed(wrapper))
        evo_report_failure(wrapper->last_pool, wrapper->status, wrapper->failure_label, NULL);
}

static int ignore_cancellation(evo_future *wrapper)
{
    return wrapper->inner->uncancellable ? EVO_WAS_RUNNING : EVO_WAS_FINISHED;
}

/* A scope cancels each of its futures directly, so only the wrapper may remain in the scope of the
 * section. */
static void remove_section_from_scope(evo_future *section)
{
    evo_scope *scope = section->scope;
    for (evo_future *future = section; future; future = evo_tree_get_next(section, future, true)) {
        if (future->scope == scope) {
            evo_scope_remove_future(future);
            future->scope = NULL;
        }
    }
}

evo_future *evo_shield(evo_future *future)
{
    static const struct evo_wait_ops shield_wait_ops = {.cancel = ignore_cancellation,
                                                        .on_child_resolved = on_section_resolved};
    future = evo_future_check_unsealed(future, __func__);
    if (!future || future->cancelled || evo_bridge_is_closing(evo_future_get_bridge(future)))
        return future;
    struct shield *shield = malloc(sizeof *shield);
    evo_future *wrapper = shield ? evo_future_new_from(future) : NULL;
    if (!wrapper) {
        free(shield);
        return evo_future_poison(future, -ENOMEM);
    }
    *shield = (struct shield){.teardown_hook = {.cancel = cancel_section,
                                                .interrupt = interrupt_section,
                                                .discard = free_shield},
                              .section = future};
    evo_list_append(&evo_future_get_bridge(future)->teardown_hooks, &shield->teardown_hook.link);
    wrapper->wait = &shield_wait_ops;
    wrapper->wait_state = shield;
    future->uncancellable = true;
    evo_future_wrap(wrapper, future);
    if (future->scope)
        remove_section_from_scope(future);
    return wrapper;
}
