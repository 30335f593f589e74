/* User hooks and destructors may re-enter the library at any point. */
#include "future/stages.h"

static void drop_promise_and_free_bridge(void *promise)
{
    evo_promise_free(*(evo_promise **)promise);
    free_bridge();
}

LOOP_TEST(a_cancel_hook_may_free_the_bridge)
{
    evo_promise *promise;
    struct spy completions[2] = {0};
    evo_future *future =
        evo_promise_new(fixture.bridge, &promise, drop_promise_and_free_bridge, &promise);
    seal_with_spy(future, &completions[0]);
    seal_with_spy(create_pending(), &completions[1]);
    run_loop_once();
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    run_loop();
    CHECK_COMPLETED(completions[0], 0, EVO_ECANCELED);
    CHECK_COMPLETED(completions[1], 0, EVO_ECANCELED);
    CHECK(!evo_on_loop_thread());
}

static void cancel_chain(void *future)
{
    CHECK(evo_cancel(*(evo_future **)future) > 0);
}

LOOP_TEST(a_cancel_hook_may_cancel_the_chain_whose_timeout_called_it)
{
    evo_promise *promise;
    struct spy later_stage = {0};
    evo_future *future = evo_promise_new(fixture.bridge, &promise, cancel_chain, &future);
    future = add_loop_recovery(evo_timeout(future, 0), &later_stage);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(later_stage.run_count, 0);
    evo_promise_free(promise);
}

LOOP_TEST(the_value_destructor_of_a_discarded_input_may_cancel_the_combinator)
{
    struct spy later_stage = {0};
    evo_future *all_future = NULL;
    evo_future *futures[] = {evo_ready(fixture.bridge, 0, &all_future, cancel_chain),
                             create_resolved_future(-EIO), create_pending()};
    all_future = add_loop_recovery(evo_all(fixture.bridge, futures, 3), &later_stage);
    CHECK_EQ(run_chain(all_future), EVO_ECANCELED);
    CHECK_EQ(later_stage.run_count, 0);
}

static evo_future *create_failed_future(evo_bridge *bridge, void *unused)
{
    (void)unused;
    return evo_ready(bridge, -EIO, NULL, NULL);
}

static bool cancel_and_request_retry(int status, void *future)
{
    CHECK_EQ(status, -EIO);
    cancel_chain(future);
    return true;
}

static evo_future *cancel_and_return_pending(evo_bridge *bridge, void *future)
{
    (void)bridge;
    cancel_chain(future);
    return create_pending();
}

LOOP_TEST(a_retry_predicate_or_attempt_may_cancel_the_retry)
{
    evo_retry_config config = {.backoff_ms = ONE_HOUR_MS, .should_retry = cancel_and_request_retry};
    evo_future *future = evo_retry(fixture.bridge, create_failed_future, &future, &config);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    future = evo_retry(fixture.bridge, cancel_and_return_pending, &future, &config);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
}

static int register_hook_and_cancel(evo_task *task, void *future)
{
    struct token hook_token = {0};
    CHECK_EQ(evo_task_on_cancel(task, token_destroy, &hook_token), 0);
    cancel_chain(future);
    CHECK_EQ(hook_token.destroy_count, 1);
    return evo_task_on_cancel(task, NULL, NULL);
}

LOOP_TEST(a_loop_stages_interrupt_hook_runs_when_it_cancels_itself)
{
    evo_future *future =
        evo_then_loop(create_resolved_future(0), register_hook_and_cancel, &future);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
}

struct extended_chain {
    evo_future *future;
    atomic_int run_count;
};

static int add_to_own_chain(evo_task *task, void *arg)
{
    (void)task;
    struct extended_chain *extended_chain = arg;
    if (increment_counter(&extended_chain->run_count) < 5) {
        extended_chain->future =
            evo_then_pool(extended_chain->future, fixture.pool, run_no_op, NULL);
        extended_chain->future =
            evo_then_loop(evo_timeout(extended_chain->future, ONE_HOUR_MS), add_to_own_chain, arg);
        return 0;
    }
    return evo_finally(extended_chain->future, count_success, &extended_chain->run_count);
}

LOOP_TEST(a_stage_may_extend_and_seal_its_own_chain)
{
    struct extended_chain extended_chain = {0};
    extended_chain.future =
        evo_then_loop(create_resolved_future(0), add_to_own_chain, &extended_chain);
    run_loop();
    CHECK_EQ(extended_chain.run_count, 6);
}

struct partial_chain {
    evo_future *futures[2];
    struct spy completion;
};

static void finish_building_chain(int status, void *arg)
{
    struct partial_chain *partial_chain = arg;
    CHECK_EQ(status, EVO_ECANCELED);
    evo_future *future = evo_all_settled(fixture.bridge, partial_chain->futures, 2);
    future = add_loop_recovery(evo_timeout(future, ONE_HOUR_MS), &partial_chain->completion);
    seal_with_spy(evo_delay(future, ONE_HOUR_MS), &partial_chain->completion);
}

LOOP_TEST(a_callback_may_finish_building_a_chain_while_the_bridge_is_being_freed)
{
    struct partial_chain partial_chain = {.futures = {create_pending(), create_pending()}};
    CHECK_EQ(evo_finally(create_pending(), finish_building_chain, &partial_chain), 0);
    free_bridge();
    CHECK_COMPLETED(partial_chain.completion, 0, EVO_ECANCELED);
    run_loop();
}

struct scope_context {
    evo_scope *scope;
    struct spy completion;
};

static void join_closing_scope(int status, void *arg)
{
    struct scope_context *scope_context = arg;
    CHECK_EQ(status, 0);
    seal_with_spy(evo_in_scope(create_pending(), scope_context->scope), &scope_context->completion);
}

LOOP_TEST(a_chain_added_to_a_scope_from_its_drain_callback_is_cancelled)
{
    struct scope_context scope_context = {.scope = evo_scope_new(fixture.bridge)};
    CHECK_EQ(evo_scope_close(scope_context.scope, join_closing_scope, &scope_context), 0);
    run_loop();
    CHECK_COMPLETED(scope_context.completion, 0, EVO_ECANCELED);
}
