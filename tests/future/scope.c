#include "future/stages.h"

#include <stdlib.h>

static void close_scope(evo_scope *scope, struct spy *drain_completion)
{
    CHECK_EQ(evo_scope_close(scope, record_spy_completion, drain_completion), 0);
    CHECK_EQ(drain_completion->completion_count, 0);
}

/* Regression cases from other projects: libevent issue 902 and Transmission issue 6918. */
BACKEND_TEST(closing_a_scope_is_safe_in_every_state_and_completes_after_all_final_callbacks)
{
    evo_scope *scope = evo_scope_new(fixture.bridge);
    struct token token = {0};
    struct spy work[] = {{.output_token = &token}, {.waits_for_cancel = true}, {0}, {0}, {0}};
    struct spy *connection = calloc(1, sizeof *connection);
    struct spy drain_completion = {0};
    evo_promise *promise;
    evo_future *finished_future = start_spy(&work[0]);
    await_idle(fixture.pool);
    evo_future *futures[] = {finished_future, start_spy(&work[1]),
                             submit_spy(create_busy_pool(1, EVO_REJECT_ABORT), &work[2]),
                             create_pending(),
                             evo_promise_new(fixture.bridge, &promise, NULL, NULL)};
    for (int i = 0; i < COUNT_OF(futures); i++) {
        evo_future *future = add_loop_stage(evo_in_scope(futures[i], scope), connection);
        seal_with_spy(add_loop_recovery(future, connection), &work[i]);
    }
    close_scope(scope, &drain_completion);
    free(connection);
    run_loop();
    CHECK_COMPLETED(drain_completion, 0, 0);
    for (int i = 0; i < COUNT_OF(work); i++) {
        CHECK_COMPLETED(work[i], i < 2, EVO_ECANCELED);
        CHECK(work[i].completion_sequence < drain_completion.completion_sequence);
    }
    CHECK_EQ(token.destroy_count, 1);
    evo_promise_free(promise);
}

LOOP_TEST(an_open_scope_does_not_keep_the_loop_alive_and_an_empty_scope_drains_later)
{
    evo_scope *scope = evo_scope_new(fixture.bridge);
    struct spy drain_completion = {0};
    CHECK_EQ(run_chain(evo_in_scope(create_resolved_future(0), scope)), 0);
    close_scope(scope, &drain_completion);
    run_loop();
    CHECK_COMPLETED(drain_completion, 0, 0);
}

LOOP_TEST(closing_a_scope_does_not_cancel_other_chains)
{
    evo_scope *closed_scope = evo_scope_new(fixture.bridge);
    evo_scope *open_scope = evo_scope_new(fixture.bridge);
    struct spy completion = {0};
    seal_with_spy(evo_in_scope(create_pending(), closed_scope), &completion);
    evo_future *other_future = evo_in_scope(evo_delay(create_resolved_future(0), 1), open_scope);
    CHECK_EQ(evo_scope_close(closed_scope, NULL, NULL), 0);
    CHECK_EQ(run_chain(other_future), 0);
    CHECK_COMPLETED(completion, 0, EVO_ECANCELED);
}

LOOP_TEST(a_closing_scope_cancels_and_awaits_new_chains_and_rejects_a_second_close)
{
    evo_scope *scope = evo_scope_new(fixture.bridge);
    struct spy drain_completion = {0};
    struct spy late_task = {.gate = &fixture.gate};
    close_scope(scope, &drain_completion);
    CHECK_EQ(evo_scope_close(scope, record_spy_completion, &drain_completion), -EALREADY);
    seal_with_spy(evo_in_scope(start_spy(&late_task), scope), &late_task);
    open_gate_after_ms(5);
    run_loop();
    CHECK_COMPLETED(drain_completion, 0, 0);
    CHECK(late_task.cancelled &&
          late_task.completion_sequence < drain_completion.completion_sequence);
}

static int close_in_stage(evo_task *task, void *scope)
{
    (void)task;
    return evo_scope_close(scope, NULL, NULL);
}

static void close_in_callback(int status, void *scope)
{
    CHECK_EQ(status, 0);
    CHECK_EQ(evo_scope_close(scope, NULL, NULL), 0);
}

LOOP_TEST(a_stage_or_final_callback_may_close_its_own_scope)
{
    struct spy later_stage = {0};
    evo_scope *scope = evo_scope_new(fixture.bridge);
    evo_future *future =
        evo_then_loop(evo_in_scope(create_resolved_future(0), scope), close_in_stage, scope);
    CHECK_EQ(run_chain(add_loop_stage(future, &later_stage)), EVO_ECANCELED);

    scope = evo_scope_new(fixture.bridge);
    CHECK_EQ(evo_finally(evo_in_scope(create_resolved_future(0), scope), close_in_callback, scope),
             0);
    CHECK_EQ(run_chain(evo_in_scope(create_pending(), scope)), EVO_ECANCELED);
}

LOOP_TEST(a_scope_cancels_the_stages_before_and_after_a_timeout)
{
    for (int adds_scope_first = 0; adds_scope_first < 2; adds_scope_first++) {
        evo_scope *scope = evo_scope_new(fixture.bridge);
        struct spy later_stage = {0};
        evo_future *future = adds_scope_first
                                 ? evo_timeout(evo_in_scope(create_pending(), scope), ONE_HOUR_MS)
                                 : evo_in_scope(evo_timeout(create_pending(), ONE_HOUR_MS), scope);
        future = add_loop_recovery(future, &later_stage);
        CHECK_EQ(evo_scope_close(scope, NULL, NULL), 0);
        CHECK_EQ(run_chain(future), EVO_ECANCELED);
        CHECK_EQ(later_stage.run_count, 0);
    }
}

LOOP_TEST(a_combinator_joins_the_scope_only_if_all_its_futures_are_in_it)
{
    for (int both_in_scope = 0; both_in_scope < 2; both_in_scope++) {
        evo_scope *scope = evo_scope_new(fixture.bridge);
        struct spy later_stage = {0};
        struct spy drain_completion = {0};
        evo_future *futures[] = {evo_in_scope(create_pending(), scope),
                                 both_in_scope ? evo_in_scope(create_pending(), scope)
                                               : create_pending()};
        seal_with_spy(add_loop_recovery(evo_all(fixture.bridge, futures, 2), &later_stage),
                      &later_stage);
        close_scope(scope, &drain_completion);
        run_loop();
        CHECK_COMPLETED(later_stage, !both_in_scope, both_in_scope ? EVO_ECANCELED : 0);
        CHECK(drain_completion.completion_count == 1 &&
              (!both_in_scope ||
               later_stage.completion_sequence < drain_completion.completion_sequence));
    }
}

LOOP_TEST(a_scope_still_cancels_its_chain_after_another_composed_it)
{
    evo_scope *scope = evo_scope_new(fixture.bridge);
    struct spy drain_completion = {0};
    evo_future *outer =
        add_compose_stage(create_resolved_future(0), evo_in_scope(create_pending(), scope));
    run_loop_once();
    run_loop_once();
    close_scope(scope, &drain_completion);
    CHECK_EQ(run_chain(outer), EVO_ECANCELED);
    CHECK_COMPLETED(drain_completion, 0, 0);
}

LOOP_TEST(a_scope_cancels_futures_composed_by_its_composed_chain)
{
    for (int has_own_scope = 0; has_own_scope < 2; has_own_scope++) {
        evo_scope *scope = evo_scope_new(fixture.bridge);
        struct spy drain_completion = {0};
        evo_future *inner = has_own_scope
                                ? evo_in_scope(create_pending(), evo_scope_new(fixture.bridge))
                                : create_pending();
        evo_future *middle =
            evo_in_scope(add_compose_stage(create_resolved_future(0), inner), scope);
        evo_future *outer =
            evo_all(fixture.bridge, (evo_future *[]){middle, create_resolved_future(0)}, 2);
        run_loop_once();
        close_scope(scope, &drain_completion);
        CHECK_EQ(run_chain(outer), EVO_ECANCELED);
        CHECK_COMPLETED(drain_completion, 0, 0);
    }
}

LOOP_TEST(a_chain_belongs_to_at_most_one_scope)
{
    evo_scope *scope = evo_scope_new(fixture.bridge);
    CHECK_EQ(run_chain(evo_in_scope(evo_in_scope(create_resolved_future(0), scope), scope)), 0);
    CHECK_EQ(run_chain(evo_in_scope(evo_in_scope(create_pending(), scope),
                                    evo_scope_new(fixture.bridge))),
             -EINVAL);
    CHECK(log_contains_and_clear("scope"));
}

LOOP_TEST(scopes_are_freed_with_their_bridge_and_a_final_callback_may_close_one)
{
    evo_scope *closing_scope = evo_scope_new(fixture.bridge);
    evo_scope *callback_closed_scope = evo_scope_new(fixture.bridge);
    struct spy completions[2] = {0};
    struct spy drain_completion = {0};
    seal_with_spy(evo_in_scope(create_pending(), evo_scope_new(fixture.bridge)), &completions[0]);
    seal_with_spy(evo_in_scope(create_pending(), closing_scope), &completions[1]);
    CHECK_EQ(evo_finally(evo_in_scope(create_resolved_future(0), callback_closed_scope),
                         close_in_callback, callback_closed_scope),
             0);
    close_scope(closing_scope, &drain_completion);
    free_bridge();
    CHECK_COMPLETED(completions[0], 0, EVO_ECANCELED);
    CHECK_COMPLETED(completions[1], 0, EVO_ECANCELED);
    CHECK_COMPLETED(drain_completion, 0, 0);
}
