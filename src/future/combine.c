/* Combinators, which wait for several futures. `wait_state` is the evo_results if
 * `collects_results` is set, otherwise NULL. */
#include "future/future.h"
#include "future/results.h"

struct combinator {
    struct evo_wait_ops wait;
    bool collects_results, ends_on_success, ends_on_failure;
};

static void cancel_children(evo_future *future)
{
    EVO_LIST_FOR_EACH (link, &future->children) {
        evo_future_from_sibling_link(link)->is_awaited = false;
        evo_tree_mark_cancelled(evo_future_from_sibling_link(link));
    }
    EVO_LIST_FOR_EACH (link, &future->children)
        evo_tree_signal_cancel(evo_future_from_sibling_link(link));
}

static void discard_results(evo_future *future)
{
    evo_results_free(future->wait_state);
}

static void finish_with_results(evo_future *future)
{
    future->value = evo_results_to_value(future->wait_state);
    evo_future_end_wait(future);
}

/* Decrements `unresolved_count`. Returns true if the child's result, with `status`, becomes the
 * combinator's result. */
static bool count_child_result(evo_future *future, int status)
{
    const struct combinator *combinator = (const struct combinator *)future->wait;
    bool is_last = --future->unresolved_count == 0;
    return (status < 0 ? combinator->ends_on_failure : combinator->ends_on_success) ||
           (is_last && !combinator->collects_results);
}

static void finish_and_cancel_children(evo_future *future)
{
    evo_results *results = future->wait_state;
    evo_future_end_wait(future);
    cancel_children(future);
    evo_results_free(results);
}

static void store_result(evo_future *future, size_t index, struct evo_result result)
{
    evo_results *results = future->wait_state;
    if (!results)
        return;
    results->entries[index] = result;
    if (result.status == EVO_ECANCELED && future->cancelled)
        future->status = EVO_ECANCELED;
    if (!future->unresolved_count)
        finish_with_results(future);
}

static void on_child_resolved(evo_future *future, evo_future *child)
{
    if (count_child_result(future, child->status)) {
        const struct combinator *combinator = (const struct combinator *)future->wait;
        evo_future_move_result(future, child);
        /* Except in evo_race(), return a failed child's value to the child, which destroys it.
         * Otherwise a stage after a recovery could mistake that value for the combinator's
         * result. */
        if (child->status < 0 && !(combinator->ends_on_success && combinator->ends_on_failure))
            child->value = evo_value_take(&future->value);
        finish_and_cancel_children(future);
        return;
    }
    struct evo_result result = {.status = child->status};
    if (future->wait_state && child->status >= 0)
        result.value = evo_value_take(&child->value);
    store_result(future, child->index, result);
}

/* Handles a failure to allocate the combinator: the first valid future becomes the parent of the
 * others, and ends with -ENOMEM. */
static evo_future *fail_without_memory(evo_bridge *bridge, evo_future *const *futures, size_t count,
                                       const char *function_name)
{
    evo_future *first = NULL;
    for (size_t i = 0; i < count; i++) {
        evo_future *future = evo_future_check_on_bridge(bridge, futures[i], function_name);
        if (future && !first)
            first = evo_future_poison(future, -ENOMEM);
        else if (future && future != first)
            evo_future_add_child(first, future, false);
    }
    return first ? first : evo_no_future(-ENOMEM);
}

/* Adds `futures` as children of `parent`. Returns the number that are NULL or invalid, and
 * stores their error in `*start_error`. */
static size_t add_children(evo_future *parent, evo_future *const *futures, size_t count,
                           int *start_error, const char *function_name)
{
    evo_results *results = parent->wait_state;
    evo_scope *scope = NULL;
    size_t invalid_count = 0;
    for (size_t i = 0; i < count; i++) {
        evo_future *child =
            evo_future_check_on_bridge(evo_future_get_bridge(parent), futures[i], function_name);
        if (child) {
            scope = i == invalid_count || child->scope == scope ? child->scope : NULL;
            child->index = i;
            evo_future_add_child(parent, child, true);
            continue;
        }
        if (!invalid_count++ || futures[i])
            *start_error = evo_take_start_error();
        if (results)
            results->entries[i].status = *start_error;
    }
    if (scope)
        evo_scope_add_future(scope, parent);
    return invalid_count;
}

static evo_future *start_combinator(const struct combinator *combinator, evo_bridge *bridge,
                                    evo_future *const *futures, size_t count,
                                    const char *function_name)
{
    int status = evo_bridge_check_thread(bridge, function_name);
    if (!status && count && !futures)
        status = evo_log_error_status(-EINVAL, function_name, "futures is NULL, but count is %zu",
                                      count);
    if (!status && count > EVO_MAX_RESULTS)
        status = evo_log_error_status(
            -EINVAL, function_name, "count is %zu; it must be at most %zu", count, EVO_MAX_RESULTS);
    if (!status && !count && evo_bridge_is_closing(bridge))
        status = EVO_ESHUTDOWN;
    if (status)
        return evo_no_future(status);
    evo_future *future = evo_future_new(bridge);
    if (future && combinator->collects_results && !(future->wait_state = evo_results_new(count))) {
        evo_future_remove(future);
        future = NULL;
    }
    if (!future)
        return fail_without_memory(bridge, futures, count, function_name);

    future->wait = &combinator->wait;
    int start_error = EVO_EEMPTY;
    size_t invalid_count = add_children(future, futures, count, &start_error, function_name);
    future->unresolved_count = count - invalid_count;
    if ((invalid_count && combinator->ends_on_failure) ||
        (!future->unresolved_count && !combinator->collects_results)) {
        future->status = start_error;
        finish_and_cancel_children(future);
    } else if (!future->unresolved_count) {
        finish_with_results(future);
    }
    return future;
}

#define COMBINATOR(...)                                                                            \
    {                                                                                              \
        {.on_child_resolved = on_child_resolved, .discard = discard_results}, __VA_ARGS__          \
    }

evo_future *evo_all(evo_bridge *bridge, evo_future *const *futures, size_t count)
{
    static const struct combinator all =
        COMBINATOR(.collects_results = true, .ends_on_failure = true);
    return start_combinator(&all, bridge, futures, count, __func__);
}

evo_future *evo_all_settled(evo_bridge *bridge, evo_future *const *futures, size_t count)
{
    static const struct combinator all_settled = COMBINATOR(.collects_results = true);
    return start_combinator(&all_settled, bridge, futures, count, __func__);
}

evo_future *evo_any(evo_bridge *bridge, evo_future *const *futures, size_t count)
{
    static const struct combinator any = COMBINATOR(.ends_on_success = true);
    return start_combinator(&any, bridge, futures, count, __func__);
}

evo_future *evo_race(evo_bridge *bridge, evo_future *const *futures, size_t count)
{
    static const struct combinator race =
        COMBINATOR(.ends_on_success = true, .ends_on_failure = true);
    return start_combinator(&race, bridge, futures, count, __func__);
}
