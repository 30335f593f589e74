#include "future/stages.h"

LOOP_TEST(a_value_passes_through_stages_and_errors_and_is_destroyed_before_the_final_callback)
{
    struct token token = {0};
    struct spy stages[] = {{.output_token = &token}, {0}, {.result = -EIO}, {0}};
    struct spy completion = {0};
    evo_future *future = add_loop_stage(submit_spy(fixture.pool, &stages[0]), &stages[1]);
    seal_with_spy(add_loop_recovery(add_pool_stage(evo_delay(future, 0), &stages[2]), &stages[3]),
                  &completion);
    run_loop();
    CHECK(stages[0].value == NULL);
    for (int i = 1; i < COUNT_OF(stages); i++)
        CHECK(stages[i].value == &token);
    CHECK(token.destroy_count == 1 && token.destroy_sequence > stages[3].run_sequence);
    CHECK(token.destroy_sequence < completion.completion_sequence);
}

/* Runs `work` as a pool or loop stage with tokens[0] as its input value, then runs `next_stage`. */
static void run_stage(int on_pool, evo_work_fn work, struct token *tokens, struct spy *next_stage)
{
    evo_future *future = create_ready_with(tokens);
    future = on_pool ? evo_then_pool(future, fixture.pool, work, tokens)
                     : evo_then_loop(future, work, tokens);
    CHECK_EQ(run_chain(add_loop_stage(future, next_stage)), 0);
}

static int replace_value_twice(evo_task *task, void *arg)
{
    struct token *tokens = arg;
    evo_task_set_value(task, &tokens[1], token_destroy);
    evo_task_set_value(task, &tokens[2], token_destroy);
    evo_task_set_value(task, &tokens[2], token_destroy);
    CHECK(evo_task_value(task) == &tokens[0]);
    CHECK_EQ(tokens[0].destroy_count + tokens[2].destroy_count, 0);
    return 0;
}

LOOP_TEST(a_replaced_value_stays_readable_until_its_stage_returns)
{
    for (int on_pool = 0; on_pool < 2; on_pool++) {
        struct token tokens[3] = {0};
        struct spy next_stage = {0};
        run_stage(on_pool, replace_value_twice, tokens, &next_stage);
        CHECK(next_stage.value == &tokens[2] &&
              tokens[0].destroy_sequence < next_stage.run_sequence);
        CHECK_EQ(tokens[0].destroy_count + tokens[1].destroy_count + tokens[2].destroy_count, 3);
    }
}

static int take_value(evo_task *task, void *token)
{
    CHECK(evo_task_take_value(task) == token);
    CHECK(!evo_task_value(task) && !evo_task_take_value(task));
    return 0;
}

LOOP_TEST(a_taken_value_is_not_destroyed_and_not_passed_on)
{
    for (int on_pool = 0; on_pool < 2; on_pool++) {
        struct token token = {0};
        struct spy next_stage = {0};
        run_stage(on_pool, take_value, &token, &next_stage);
        CHECK(next_stage.value == NULL && token.destroy_count == 0);
    }
}

static int set_same_value(evo_task *task, void *token)
{
    evo_task_set_value(task, token, token_destroy);
    return 0;
}

static int take_and_set_same_value(evo_task *task, void *token)
{
    return take_value(task, token) + set_same_value(task, token);
}

static int set_same_value_then_clear(evo_task *task, void *token)
{
    set_same_value(task, token);
    evo_task_set_value(task, NULL, NULL);
    CHECK_EQ(((struct token *)token)->destroy_count, 0);
    return 0;
}

LOOP_TEST(a_value_that_is_set_again_is_destroyed_once)
{
    const evo_work_fn stage_functions[] = {set_same_value, take_and_set_same_value,
                                           set_same_value_then_clear};
    for (int i = 0; i < 2 * COUNT_OF(stage_functions); i++) {
        struct token token = {0};
        struct spy next_stage = {0};
        run_stage(i % 2, stage_functions[i / 2], &token, &next_stage);
        CHECK_EQ(token.destroy_count, 1);
        CHECK(i < 4 ? next_stage.value == &token && token.destroy_sequence > next_stage.run_sequence
                    : !next_stage.value);
    }
}

LOOP_TEST(a_destructor_is_optional_and_also_runs_after_an_error)
{
    struct token token = {0};
    struct spy next_stage = {0};
    CHECK_EQ(run_chain(add_pool_stage(evo_ready(fixture.bridge, 0, &token, NULL), &next_stage)), 0);
    CHECK(next_stage.value == &token && token.destroy_count == 0);
    CHECK_EQ(run_chain(evo_ready(fixture.bridge, -EIO, &token, token_destroy)), -EIO);
    CHECK_EQ(token.destroy_count, 1);
}

LOOP_TEST(a_value_is_preserved_when_a_stage_is_rejected)
{
    struct token token = {0};
    struct spy recovery = {0};
    evo_future *future = evo_then_pool(create_ready_with(&token),
                                       create_full_pool(EVO_REJECT_ABORT), run_no_op, NULL);
    CHECK_EQ(run_chain(add_loop_recovery(future, &recovery)), 0);
    CHECK(recovery.value == &token && token.destroy_count == 1);
}

static void destroy_slowly(void *token)
{
    sleep_ms(5);
    CHECK(!evo_on_loop_thread());
    token_destroy(token);
}

static void dispose_slowly(void *token)
{
    evo_dispose(destroy_slowly, token);
}

static int dispose_in_stage(evo_task *task, void *token)
{
    (void)task;
    dispose_slowly(token);
    return 0;
}

LOOP_TEST(the_final_callback_waits_for_disposals_from_stages_and_destructors)
{
    struct token tokens[4] = {0};
    struct spy completions[4] = {0};
    evo_future *discarded_input = evo_ready(fixture.bridge, 0, &tokens[3], dispose_slowly);
    seal_with_spy(evo_ready(fixture.bridge, 0, &tokens[0], dispose_slowly), &completions[0]);
    seal_with_spy(evo_then_loop(create_resolved_future(0), dispose_in_stage, &tokens[1]),
                  &completions[1]);
    seal_with_spy(
        evo_then_pool(create_resolved_future(0), fixture.pool, dispose_in_stage, &tokens[2]),
        &completions[2]);
    seal_with_spy(
        evo_all(fixture.bridge, (evo_future *[]){discarded_input, create_resolved_future(-EIO)}, 2),
        &completions[3]);
    run_loop();
    for (int i = 0; i < COUNT_OF(tokens); i++)
        CHECK(tokens[i].destroy_count == 1 &&
              tokens[i].destroy_sequence < completions[i].completion_sequence);
}

static void dispose_in_callback(int status, void *token)
{
    (void)status;
    dispose_slowly(token);
}

LOOP_TEST(a_disposal_from_a_callback_delays_loop_exit_and_bridge_free)
{
    struct token tokens[2] = {0};
    CHECK_EQ(evo_post(fixture.bridge, dispose_in_callback, &tokens[0]), 0);
    run_loop();
    CHECK_EQ(tokens[0].destroy_count, 1);
    CHECK_EQ(evo_finally(create_pending(), dispose_in_callback, &tokens[1]), 0);
    free_bridge();
    CHECK_EQ(tokens[1].destroy_count, 1);
}

static void pass_gate_and_count(void *call_count)
{
    CHECK(!evo_on_loop_thread());
    gate_pass(&fixture.gate);
    atomic_fetch_add((atomic_int *)call_count, 1);
}

LOOP_TEST(a_burst_of_disposals_is_never_rejected_or_run_on_the_loop)
{
    atomic_int call_count = 0;
    for (int i = 0; i < 10000; i++)
        evo_dispose(pass_gate_and_count, &call_count);
    gate_open(&fixture.gate);
    AWAIT(call_count == 10000);
}

POOL_TEST(a_disposal_outside_a_loop_thread_runs_synchronously)
{
    struct token token = {0};
    evo_dispose(token_destroy, &token);
    CHECK(token.destroy_count == 1 && is_current_thread(token.destroy_thread));
    evo_dispose(NULL, &token);
    CHECK(log_contains_and_clear("evo_dispose"));
}

struct resource {
    struct token token;
    struct spy work;
    struct token result;
    struct token outer;
};

static evo_future *use_resource(evo_bridge *bridge, void *arg)
{
    struct resource *resource = arg;
    resource->work.output_token = &resource->result;
    return evo_submit(bridge, fixture.pool, run_spy, &resource->work);
}

static void release_resource(void *arg)
{
    struct resource *resource = arg;
    CHECK(evo_on_loop_thread() && resource->work.run_count == resource->work.return_count);
    token_destroy(&resource->token);
}

LOOP_TEST(using_starts_synchronously_forwards_the_result_and_releases_its_state)
{
    struct resource resource = {.work.result = -EIO};
    struct spy next_stage = {0};
    evo_future *future = evo_using(fixture.bridge, use_resource, &resource, release_resource);
    AWAIT(resource.work.run_count == 1);
    CHECK_EQ(run_chain(add_loop_recovery(future, &next_stage)), 0);
    CHECK(next_stage.error == -EIO && next_stage.value == &resource.result);
    CHECK(resource.token.destroy_count == 1 && resource.result.destroy_count == 1);
}

LOOP_TEST(using_retains_its_state_until_a_cancelled_or_timed_out_task_returns)
{
    for (int uses_cancel = 0; uses_cancel < 2; uses_cancel++) {
        struct resource resource = {.work.gate = &fixture.gate};
        struct spy completion = {0};
        evo_future *future = evo_using(fixture.bridge, use_resource, &resource, release_resource);
        gate_await_arrivals(&fixture.gate, 1);
        future = evo_timeout(future, uses_cancel ? ONE_HOUR_MS : 1);
        if (uses_cancel)
            CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
        seal_with_spy(future, &completion);
        open_gate_after_ms(10);
        run_loop();
        CHECK(resource.token.destroy_count == 1 &&
              resource.token.destroy_sequence < completion.completion_sequence);
        CHECK_EQ(resource.result.destroy_count, 1);
        gate_close(&fixture.gate);
    }
}

static evo_future *use_resource_with_timeout(evo_bridge *bridge, void *resource)
{
    evo_future *future = use_resource(bridge, resource);
    gate_await_arrivals(&fixture.gate, 1);
    return evo_timeout(future, 1);
}

static evo_future *use_nested_resource(evo_bridge *bridge, void *resource)
{
    return evo_using(bridge, use_resource_with_timeout, resource, release_resource);
}

static void release_outer_resource(void *arg)
{
    struct resource *resource = arg;
    CHECK_EQ(resource->token.destroy_count, 1);
    token_destroy(&resource->outer);
}

LOOP_TEST(nested_states_are_released_innermost_first_without_waiting_for_later_stages)
{
    struct resource resource = {.work.gate = &fixture.gate};
    struct spy recovery = {0};
    evo_future *future =
        evo_using(fixture.bridge, use_nested_resource, &resource, release_outer_resource);
    future = add_compose_stage(add_loop_recovery(future, &recovery), create_pending());
    RUN_LOOP_UNTIL(recovery.run_count == 1);
    CHECK_EQ(resource.token.destroy_count + resource.outer.destroy_count, 0);
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(resource.outer.destroy_count == 1);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
}

static evo_future *submit_to_null_pool(evo_bridge *bridge, void *unused)
{
    return evo_submit(bridge, NULL, run_no_op, unused);
}

LOOP_TEST(using_releases_its_state_when_the_chain_cannot_start)
{
    struct token token = {0};
    CHECK_LOGGED_NULL(evo_using(fixture.bridge, submit_to_null_pool, &token, token_destroy),
                      -EINVAL, "evo_submit");
    CHECK_EQ(token.destroy_count, 1);
}
