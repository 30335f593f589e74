#include "future/stages.h"

typedef evo_future *(*combinator)(evo_bridge *bridge, evo_future *const *futures, size_t count);
static const combinator combinators[] = {evo_all, evo_all_settled, evo_any, evo_race};

static evo_future *combine_pair(combinator combine, evo_future *first, evo_future *second)
{
    return combine(fixture.bridge, (evo_future *[]){first, second}, 2);
}

static int take_results(evo_task *task, void *results)
{
    *(evo_results **)results = evo_task_take_value(task);
    return 0;
}

static evo_results *await_results(evo_future *future)
{
    evo_results *results = NULL;
    CHECK_EQ(run_chain(evo_then_pool(future, fixture.pool, take_results, &results)), 0);
    REQUIRE(results != NULL);
    return results;
}

BACKEND_TEST(all_returns_the_values_in_array_order)
{
    struct token tokens[3] = {0};
    struct spy slow_task = {.gate = &fixture.gate, .output_token = &tokens[0]};
    evo_future *futures[] = {start_spy(&slow_task), evo_delay(create_ready_with(&tokens[1]), 1),
                             create_ready_with(&tokens[2])};
    evo_future *all_future = evo_all(fixture.bridge, futures, 3);
    memset(futures, 0, sizeof futures);
    open_gate_after_ms(3);
    evo_results *results = await_results(all_future);
    CHECK_EQ(evo_results_count(results), 3);
    for (size_t i = 0; i < 3; i++)
        CHECK(evo_results_status(results, i) == 0 && evo_results_value(results, i) == &tokens[i]);

    CHECK(evo_results_take(results, 1) == &tokens[1]);
    CHECK(!evo_results_value(results, 1) && !evo_results_take(results, 1));
    CHECK_EQ(evo_results_status(results, 3), -EINVAL);
    CHECK(!evo_results_value(results, 3) && !evo_results_take(results, SIZE_MAX));
    evo_results_free(results);
    CHECK(tokens[0].destroy_count == 1 && tokens[1].destroy_count == 0 &&
          tokens[2].destroy_count == 1);
}

LOOP_TEST(unclaimed_results_are_freed_with_their_values)
{
    struct token tokens[2] = {0};
    CHECK_EQ(run_chain(combine_pair(evo_all, create_ready_with(&tokens[0]),
                                    create_ready_with(&tokens[1]))),
             0);
    CHECK_EQ(tokens[0].destroy_count + tokens[1].destroy_count, 2);
}

LOOP_TEST(all_fails_fast_and_waits_for_its_cancelled_inputs_before_the_final_callback)
{
    struct token tokens[2] = {0};
    struct spy gated_task = {.gate = &fixture.gate, .output_token = &tokens[0]};
    struct spy error_handler = {0};
    evo_future *futures[] = {start_spy(&gated_task), create_ready_with(&tokens[1]),
                             create_pending(), create_resolved_future(-EIO)};
    seal_with_spy(open_gate_on_error(evo_all(fixture.bridge, futures, 4), &error_handler),
                  &gated_task);
    run_loop();
    CHECK_COMPLETED(gated_task, 1, -EIO);
    CHECK(gated_task.cancelled && !error_handler.value);
    for (int i = 0; i < COUNT_OF(tokens); i++)
        CHECK(tokens[i].destroy_count == 1 &&
              tokens[i].destroy_sequence < gated_task.completion_sequence);
}

LOOP_TEST(all_settled_waits_for_every_input_and_succeeds)
{
    struct token tokens[2] = {0};
    evo_future *failed_future = evo_ready(fixture.bridge, -EIO, &tokens[0], token_destroy);
    evo_results *results = await_results(
        combine_pair(evo_all_settled, failed_future, evo_delay(create_ready_with(&tokens[1]), 2)));
    CHECK(evo_results_status(results, 0) == -EIO && !evo_results_value(results, 0));
    CHECK(evo_results_status(results, 1) == 0 && evo_results_value(results, 1) == &tokens[1]);
    evo_results_free(results);
    CHECK_EQ(tokens[0].destroy_count + tokens[1].destroy_count, 2);
}

/* In contrast, Java's CompletableFuture.anyOf() does not cancel the remaining inputs. */
LOOP_TEST(any_and_race_cancel_the_remaining_inputs_and_destroy_their_values)
{
    for (int uses_race = 0; uses_race < 2; uses_race++) {
        struct token tokens[2] = {0};
        struct spy cancelled_input = {.waits_for_cancel = true, .output_token = &tokens[0]};
        struct spy next_stage = {0};
        evo_future *futures[] = {start_spy(&cancelled_input), create_pending(),
                                 create_ready_with(&tokens[1])};
        seal_with_spy(add_loop_stage((uses_race ? evo_race : evo_any)(fixture.bridge, futures, 3),
                                     &next_stage),
                      &cancelled_input);
        run_loop();
        CHECK_COMPLETED(cancelled_input, 1, 0);
        CHECK(next_stage.value == &tokens[1] &&
              tokens[0].destroy_count + tokens[1].destroy_count == 2);
    }
}

LOOP_TEST(any_ignores_failed_inputs_and_race_does_not)
{
    CHECK_EQ(run_chain(combine_pair(evo_any, create_resolved_future(-EIO),
                                    evo_delay(create_resolved_future(0), 1))),
             0);
    CHECK_EQ(run_chain(combine_pair(evo_race, create_pending(), create_resolved_future(-EIO))),
             -EIO);
}

LOOP_TEST(any_returns_the_last_error_if_all_inputs_fail)
{
    struct spy delayed_failure = {.result = -ENOENT};
    CHECK_EQ(run_chain(combine_pair(
                 evo_any, add_loop_stage(evo_delay(create_resolved_future(0), 5), &delayed_failure),
                 create_resolved_future(-EIO))),
             -ENOENT);
    CHECK_EQ(get_unobserved_failures().count + log_get_line_count(), 0);
}

/* In contrast, Java's CompletableFuture.anyOf() never completes for an empty array. */
LOOP_TEST(the_empty_set_has_a_defined_result)
{
    for (int i = 0; i < 2; i++) {
        evo_results *results = await_results(combinators[i](fixture.bridge, NULL, 0));
        CHECK_EQ(evo_results_count(results), 0);
        evo_results_free(results);
        CHECK_EQ(run_chain(combinators[2 + i](fixture.bridge, NULL, 0)), EVO_EEMPTY);
    }
}

static evo_future *submit_to_null_pool(void)
{
    return evo_submit(fixture.bridge, NULL, run_no_op, NULL);
}

LOOP_TEST(a_future_that_did_not_start_counts_as_a_failure)
{
    CHECK_EQ(run_chain(combine_pair(evo_all, create_pending(), submit_to_null_pool())), -EINVAL);
    CHECK_EQ(run_chain(combine_pair(evo_race, submit_to_null_pool(), create_pending())), -EINVAL);
    CHECK_EQ(run_chain(combine_pair(evo_any, submit_to_null_pool(), create_resolved_future(0))), 0);
    evo_results *results = await_results(
        combine_pair(evo_all_settled, submit_to_null_pool(), create_resolved_future(0)));
    CHECK(evo_results_status(results, 0) == -EINVAL && evo_results_status(results, 1) == 0);
    evo_results_free(results);
}

LOOP_TEST(cancel_propagates_to_every_input_of_a_combinator)
{
    for (int i = 0; i < COUNT_OF(combinators); i++) {
        struct spy work = {.waits_for_cancel = true, .result = EVO_ECANCELED};
        struct spy later_stage = {0};
        evo_future *inner = combine_pair(combinators[i], start_spy(&work), create_pending());
        evo_future *outer = combine_pair(combinators[i], create_pending(), inner);
        outer = add_loop_recovery(add_loop_stage(outer, &later_stage), &later_stage);
        seal_with_spy(outer, &work);
        CHECK_EQ(evo_cancel(outer), EVO_WAS_RUNNING);
        run_loop();
        CHECK_COMPLETED(work, 1, EVO_ECANCELED);
        CHECK_EQ(later_stage.run_count, 0);
    }
}

LOOP_TEST(a_combinator_timeout_cancels_its_inputs_and_destroys_partial_results)
{
    struct token token = {0};
    CHECK_EQ(run_chain(evo_timeout(
                 combine_pair(evo_all_settled, create_ready_with(&token), create_pending()), 2)),
             EVO_ETIMEDOUT);
    CHECK_EQ(token.destroy_count, 1);
}

LOOP_TEST(cancelling_one_input_by_reference_does_not_cancel_the_other_inputs)
{
    evo_future *first = evo_future_ref(create_pending());
    evo_future *settled_future =
        combine_pair(evo_all_settled, first, evo_delay(create_resolved_future(0), 1));
    CHECK_EQ(evo_cancel(first), EVO_WAS_QUEUED);
    evo_results *results = await_results(settled_future);
    CHECK(evo_results_status(results, 0) == EVO_ECANCELED && evo_results_status(results, 1) == 0);
    evo_results_free(results);
    evo_future_unref(first);
}

LOOP_TEST(a_combinator_resolves_on_an_input_timeout_while_the_task_still_runs)
{
    struct spy blocked_task = {.gate = &fixture.gate};
    struct spy error_handler = {0};
    evo_future *all_future =
        combine_pair(evo_all, evo_timeout(start_spy(&blocked_task), 1), create_resolved_future(0));
    seal_with_spy(open_gate_on_error(all_future, &error_handler), &blocked_task);
    run_loop();
    CHECK_COMPLETED(blocked_task, 1, EVO_ETIMEDOUT);
}

LOOP_TEST(completed_futures_can_be_combined)
{
    for (int i = 0; i < COUNT_OF(combinators); i++) {
        struct token tokens[2] = {0};
        struct spy work = {.output_token = &tokens[0]};
        evo_future *first = start_spy(&work);
        evo_future *second = create_ready_with(&tokens[1]);
        await_idle(fixture.pool);
        run_loop_once();
        CHECK_EQ(run_chain(combine_pair(combinators[i], first, second)), 0);
        CHECK_EQ(tokens[0].destroy_count + tokens[1].destroy_count, 2);
    }
}

LOOP_TEST(a_failed_all_or_any_has_no_value)
{
    for (int uses_any = 0; uses_any < 2; uses_any++) {
        struct token token = {0};
        struct spy recovery = {0};
        evo_future *failed_future = evo_ready(fixture.bridge, -EIO, &token, token_destroy);
        evo_future *future = (uses_any ? evo_any : evo_all)(fixture.bridge, &failed_future, 1);
        CHECK_EQ(run_chain(add_loop_recovery(future, &recovery)), 0);
        CHECK(recovery.error == -EIO && !recovery.value && token.destroy_count == 1);
    }
}
