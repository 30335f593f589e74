/* Starts a cell's chain, and checks each of its callbacks. */
#include "matrix/cell.h"

#include <event2/event.h>

enum { REPORTED_PROGRESS = 42 };

void check_context(const struct chain *chain)
{
    const char *label = evo_get_chain_label();
    if (chain->cell->condition->omits_context) {
        EXPECT(!label && !evo_get_chain_context());
        return;
    }
    EXPECT(label && strcmp(label, chain->label) == 0);
    EXPECT(evo_get_chain_context() == chain);
    EXPECT_EQ(chain->context_destroy_count, 0);
}

static void check_loop_callback(const struct chain *chain)
{
    EXPECT(is_current_thread(chain->loop_thread));
    EXPECT(!chain->is_in_library_call);
    EXPECT_EQ(chain->completion_count, 0);
    check_context(chain);
}

int run_work(evo_task *task, void *arg)
{
    struct call *call = arg;
    EXPECT(!evo_on_loop_thread());
    check_context(arg);
    call->effect_count++;
    call->has_reported_progress = true;
    return evo_task_progress(task, REPORTED_PROGRESS);
}

evo_future *submit_work(struct call *call)
{
    return evo_submit(call->bridge, call->pool, run_work, call);
}

evo_future *append_work(evo_future *future, struct call *call)
{
    return evo_then_pool(future, call->pool, run_work, call);
}

static int check_value(evo_task *task, void *arg)
{
    struct chain *chain = arg;
    const void *value = evo_task_value(task);
    check_loop_callback(chain);
    chain->value_count++;
    EXPECT(value && chain->cell->row->is_expected_value(value, &chain->call));
    return 0;
}

evo_future *start_call(evo_bridge *bridge, void *arg)
{
    struct chain *chain = arg;
    const struct row *row = chain->cell->row;
    bool was_in_library_call = chain->is_in_library_call;
    EXPECT(is_current_thread(chain->loop_thread));
    check_context(chain);
    chain->call_count++;
    chain->is_in_library_call = true;
    evo_future *future = row->start(&chain->call, bridge, chain->call.pool);
    if (row->extend)
        future = row->extend(future, &chain->call);
    if (chain->has_queue_deadline)
        future = evo_queue_deadline(future, 0);
    if (row->is_expected_value && !chain->omits_value_check)
        future = evo_then_loop(future, check_value, chain);
    /* A wrapper that makes the call synchronously has no future yet. */
    if (chain->is_cancelled_at_call)
        evo_cancel(chain->future ? chain->future : future);
    chain->is_in_library_call = was_in_library_call;
    EXPECT(future != NULL);
    return future;
}

static void on_progress(uint64_t progress, void *arg)
{
    struct chain *chain = arg;
    check_loop_callback(chain);
    EXPECT_EQ(progress, REPORTED_PROGRESS);
    chain->progress_count++;
}

static void on_chain_ended(int status, void *arg)
{
    struct chain *chain = arg;
    check_loop_callback(chain);
    chain->completion_count++;
    chain->status = status;
    chain->future = NULL;
}

void seal_chain(struct chain *chain)
{
    chain->is_in_library_call = true;
    REQUIRE(evo_finally(chain->future, on_chain_ended, chain) == 0);
    chain->is_in_library_call = false;
}

static void start_wrapper(struct chain *chain)
{
    chain->is_in_library_call = true;
    evo_future *future = chain->cell->wrapper->start(chain->call.bridge, chain);
    if (chain->is_shed)
        future = evo_shed_if_late(future, 0);
    chain->future = evo_on_progress(future, on_progress, chain);
    chain->is_in_library_call = false;
    if (!chain->stays_unsealed)
        seal_chain(chain);
}

/* Does not compose the wrapper's future, so that the "plain" wrapper has no parent. */
static int start_wrapper_in_stage(evo_task *task, void *chain)
{
    (void)task;
    start_wrapper(chain);
    return 0;
}

static void destroy_context(void *arg)
{
    struct chain *chain = arg;
    EXPECT(is_current_thread(chain->loop_thread) || has_trait(chain, DETACHES_TASK));
    chain->context_destroy_count++;
}

void start_chain(struct chain *chain)
{
    if (chain->cell->condition->omits_context) {
        start_wrapper(chain);
        return;
    }
    evo_chain_config config = {.label = chain->label,
                               .context = chain,
                               .destroy_context = destroy_context,
                               .wait_for_capacity = chain->waits_for_capacity};
    evo_future *future = evo_begin(chain->call.bridge, &config);
    REQUIRE(evo_finally(evo_then_loop(future, start_wrapper_in_stage, chain), NULL, NULL) == 0);
}

void run_loop_iteration(struct call *call)
{
    bool loop_had_pending_events = event_base_loop(call->base, EVLOOP_ONCE) == 0;
    REQUIRE(loop_had_pending_events);
}

void deliver_completions(struct chain *chain)
{
    evo_bridge_stats stats;
    do {
        REQUIRE(event_base_loop(chain->call.base, EVLOOP_NONBLOCK) >= 0);
        REQUIRE(evo_bridge_get_stats(chain->call.bridge, &stats) == 0);
    } while (stats.undelivered > 0);
}

void await_final_callback(struct chain *chain)
{
    while (chain->completion_count == 0)
        run_loop_iteration(&chain->call);
}
