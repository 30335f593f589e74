/* The wrappers: the ways in which a row's call is nested in another future. */
#include "matrix/cell.h"

#include <stdlib.h>

static int compose_call(evo_task *task, void *chain)
{
    return evo_compose(task, start_call(evo_task_bridge(task), chain));
}

static int compose_inner_chain(evo_task *task, void *chain)
{
    evo_future *inner = evo_ready(evo_task_bridge(task), 0, NULL, NULL);
    return evo_compose(task, evo_then_loop(inner, compose_call, chain));
}

/* Two levels, so that the library bypasses the one that only forwards the result. */
static evo_future *wrap_in_compose(evo_bridge *bridge, void *chain)
{
    return evo_then_loop(evo_ready(bridge, 0, NULL, NULL), compose_inner_chain, chain);
}

static evo_future *start_second_attempt_only(evo_bridge *bridge, void *arg)
{
    struct chain *chain = arg;
    return chain->attempt_count++ ? start_call(bridge, chain)
                                  : evo_ready(bridge, -EAGAIN, NULL, NULL);
}

static bool is_first_attempt_status(int status, void *chain)
{
    (void)chain;
    return status == -EAGAIN;
}

static evo_future *wrap_in_retry(evo_bridge *bridge, void *chain)
{
    evo_retry_config config = {.backoff_ms = 1, .should_retry = is_first_attempt_status};
    return evo_retry(bridge, start_second_attempt_only, chain, &config);
}

/* The chain has a value, so that a leak checker detects a missing call of its destructor. */
static evo_future *start_sibling(evo_bridge *bridge)
{
    return evo_ready(bridge, 0, malloc(1), free);
}

static evo_future *start_item(evo_bridge *bridge, size_t index, void *chain)
{
    return index == 1 ? start_call(bridge, chain) : start_sibling(bridge);
}

static evo_future *wrap_in_for_each(evo_bridge *bridge, void *chain)
{
    return evo_for_each(bridge, 2, 1, start_item, chain);
}

static evo_future *wrap_in_all(evo_bridge *bridge, void *chain)
{
    evo_future *futures[] = {start_sibling(bridge), start_call(bridge, chain)};
    return evo_all(bridge, futures, 2);
}

const struct wrapper wrappers[] = {
    {.name = "plain", .start = start_call},
    {.name = "compose", .start = wrap_in_compose},
    {.name = "retry", .start = wrap_in_retry},
    {.name = "for_each", .start = wrap_in_for_each, .traits = WAITS_FOR_CAPACITY | HAS_LATER_STAGE},
    {.name = "all", .start = wrap_in_all},
    {.name = "lane", .start = start_call, .uses_lane = true},
    {0}};
