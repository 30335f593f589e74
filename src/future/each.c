/* evo_for_each(): runs one chain per index. Each of `slot_count` slots processes one item at a
 * time, and the stages of an item wait for capacity. */
#include "future/operation.h"
#include "future/stage.h"

struct iteration_slot {
    struct iteration *iteration;
    size_t index;
    bool is_busy;      /* Work of the current item, possibly only a destructor, has not ended. */
    bool is_abandoned; /* That work includes an abandoned task. */
    evo_promise *idle_promise; /* Completed when `is_busy` becomes false; or NULL. */
};

struct iteration {
    evo_each_fn start;
    void *arg;
    size_t item_count, next_index, slot_count;
    struct iteration_slot slots[];
};

static int call_start_function(evo_task *task, void *arg)
{
    const struct iteration_slot *slot = arg;
    const struct iteration *iteration = slot->iteration;
    return evo_compose(task, iteration->start(evo_task_bridge(task), slot->index, iteration->arg));
}

static int drop_value(evo_task *task, void *arg)
{
    (void)arg;
    evo_task_set_value(task, NULL, NULL);
    return 0;
}

static evo_future *start_item(evo_bridge *bridge, void *arg)
{
    struct iteration_slot *slot = arg;
    slot->is_busy = true;
    evo_future *future = evo_begin(bridge, &(evo_chain_config){.wait_for_capacity = true});
    return evo_then_loop(evo_then_loop(future, call_start_function, slot), drop_value, NULL);
}

static void end_slot_wait(struct iteration_slot *slot, int status)
{
    evo_promise *idle_promise = slot->idle_promise;
    slot->idle_promise = NULL;
    if (idle_promise)
        evo_promise_complete(idle_promise, status, NULL, NULL);
}

static void on_item_ended(void *arg)
{
    struct iteration_slot *slot = arg;
    slot->is_busy = slot->is_abandoned = false;
    end_slot_wait(slot, 0);
}

/* Fails the wait for the slot, which would keep the loop running until the task returns. */
static void on_item_abandoned(struct evo_item *release_item)
{
    struct iteration_slot *slot = release_item->arg;
    slot->is_abandoned = true;
    end_slot_wait(slot, EVO_ECANCELED);
}

static int advance_slot(evo_task *task, void *arg);

static evo_future *run_item(evo_bridge *bridge, struct iteration_slot *slot)
{
    static struct evo_sink slot_sink = {.abandon = on_item_abandoned};
    evo_future *future = evo_using(bridge, start_item, slot, on_item_ended);
    if (future)
        future->tail->item.sink = &slot_sink; /* `tail` is the release stage. */
    return evo_then_loop(future, advance_slot, slot);
}

static int advance_slot(evo_task *task, void *arg)
{
    struct iteration_slot *slot = arg;
    struct iteration *iteration = slot->iteration;
    evo_bridge *bridge = evo_task_bridge(task);
    /* With no item left to start, only the final callback waits for the slot's remaining work. */
    if (iteration->next_index == iteration->item_count)
        return 0;
    if (slot->is_abandoned)
        return EVO_ECANCELED;
    if (slot->is_busy) {
        evo_future *idle = evo_promise_new(bridge, &slot->idle_promise, NULL, NULL);
        return evo_compose(task, evo_then_loop(idle, advance_slot, slot));
    }
    slot->index = iteration->next_index++;
    return evo_compose(task, run_item(bridge, slot));
}

static evo_future *start_slots(evo_bridge *bridge, void *arg)
{
    struct iteration *iteration = arg;
    evo_future **futures = calloc(iteration->slot_count + 1, sizeof(evo_future *));
    if (!futures)
        return evo_no_future(-ENOMEM);
    for (size_t i = 0; i < iteration->slot_count; i++) {
        iteration->slots[i] = (struct iteration_slot){.iteration = iteration, .index = i};
        futures[i] = run_item(bridge, &iteration->slots[i]);
    }
    evo_future *combined = evo_all(bridge, futures, iteration->slot_count);
    free(futures);
    return evo_then_loop(combined, drop_value, NULL);
}

static void free_iteration(void *arg)
{
    struct iteration *iteration = arg;
    for (size_t i = 0; i < iteration->slot_count; i++)
        evo_promise_free(iteration->slots[i].idle_promise);
    free(iteration);
}

evo_future *evo_for_each(evo_bridge *bridge, size_t count, size_t max_concurrency,
                         evo_each_fn start, void *arg)
{
    if (!start)
        return evo_no_future(EVO_INVALID("start is NULL"));
    if (!max_concurrency)
        return evo_no_future(EVO_INVALID("max_concurrency is 0; it must be at least 1"));
    max_concurrency = EVO_MIN(max_concurrency, count);
    struct iteration *iteration =
        max_concurrency < SIZE_MAX / 2 / sizeof(struct iteration_slot)
            ? calloc(1, sizeof *iteration + max_concurrency * sizeof(struct iteration_slot))
            : NULL;
    if (!iteration)
        return evo_no_future(-ENOMEM);
    iteration->start = start;
    iteration->arg = arg;
    iteration->item_count = count;
    iteration->next_index = iteration->slot_count = max_concurrency;
    return evo_using_with_thread_safe_release(bridge, start_slots, iteration, free_iteration);
}
