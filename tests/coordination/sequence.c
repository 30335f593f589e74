#include "coordination/loops.h"

static evo_sequence *sequence;

static void run_with_sequence(void (*test)(void))
{
    fixture_open_loop();
    sequence = evo_sequence_new(fixture.bridge);
    REQUIRE(sequence);
    test();
    fixture_close();
    evo_sequence_free(sequence);
}

#define SEQUENCE_TEST(name) FIXTURE_TEST(run_with_sequence, name)

static evo_future *seal_in_sequence(evo_future *future, struct spy *spy)
{
    future = evo_in_sequence(future, sequence);
    seal_with_spy(future, spy);
    return future;
}

/* Runs the loop until only the task at fixture.gate is left, checks that `blocked` has not
 * completed, and then opens the gate. */
static void check_blocked_until_gate_opens(const struct spy *blocked)
{
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    for (int i = 0; i < 8; i++)
        run_loop_once();
    CHECK_EQ(blocked->completion_count, 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(blocked->completion_count, 1);
}

SEQUENCE_TEST(earlier_stages_run_concurrently_and_later_stages_in_call_order)
{
    struct token token = {0};
    struct spy slow = {.gate = &fixture.gate}, fast = {.output_token = &token}, reply = {0};
    seal_in_sequence(submit_spy(fixture.pool, &slow), &slow);
    evo_future *future = evo_in_sequence(submit_spy(fixture.pool, &fast), sequence);
    seal_with_spy(add_pool_stage(future, &reply), &reply);
    RUN_LOOP_UNTIL(dump_contains("waits for earlier chains of a sequence"));
    check_blocked_until_gate_opens(&reply);
    CHECK(slow.completion_sequence < reply.run_sequence && reply.value == &token);
}

SEQUENCE_TEST(failed_cancelled_and_timed_out_chains_keep_their_positions)
{
    static const int expected_statuses[] = {0, -EIO, EVO_ECANCELED, EVO_ETIMEDOUT, -EINVAL, 5};
    struct spy spies[COUNT_OF(expected_statuses)] = {{.gate = &fixture.gate}};
    seal_in_sequence(submit_spy(fixture.pool, &spies[0]), &spies[0]);
    seal_in_sequence(create_resolved_future(-EIO), &spies[1]);
    evo_cancel(seal_in_sequence(create_pending(), &spies[2]));
    seal_in_sequence(evo_timeout(create_pending(), 0), &spies[3]);
    evo_future *poisoned =
        evo_in_sequence(evo_then_loop(create_resolved_future(0), NULL, NULL), sequence);
    CHECK(log_contains_and_clear("work is NULL"));
    seal_with_spy(add_loop_recovery(poisoned, &spies[4]), &spies[4]);
    seal_in_sequence(create_resolved_future(5), &spies[5]);
    check_blocked_until_gate_opens(&spies[1]);
    for (int i = 1; i < COUNT_OF(spies); i++) {
        CHECK_COMPLETED(spies[i], 0, expected_statuses[i]);
        CHECK(spies[i - 1].completion_sequence < spies[i].completion_sequence);
    }
}

SEQUENCE_TEST(a_stage_added_after_an_outer_timeout_delays_the_next_chain)
{
    struct spy first = {.gate = &fixture.gate}, second = {0};
    evo_future *future =
        evo_timeout(evo_in_sequence(create_resolved_future(0), sequence), ONE_HOUR_MS);
    seal_with_spy(add_pool_stage(future, &first), &first);
    seal_in_sequence(create_resolved_future(0), &second);
    check_blocked_until_gate_opens(&second);
}

static int compose_pool_spy(evo_task *task, void *spy)
{
    return evo_compose(task, submit_spy(fixture.pool, spy));
}

SEQUENCE_TEST(a_future_composed_by_a_nested_chain_delays_the_next_chain)
{
    struct spy first = {.gate = &fixture.gate}, second = {0};
    evo_future *future = evo_then_loop(evo_in_sequence(create_resolved_future(0), sequence),
                                       compose_pool_spy, &first);
    seal_with_spy(add_compose_stage(create_resolved_future(0), future), &first);
    seal_in_sequence(create_resolved_future(0), &second);
    check_blocked_until_gate_opens(&second);
}

static int compose_sequenced_chain(evo_task *task, void *unused)
{
    (void)unused;
    return evo_compose(task, evo_in_sequence(create_resolved_future(0), sequence));
}

SEQUENCE_TEST(waiting_for_an_enclosing_chain_is_a_deadlock_error)
{
    evo_future *future = evo_in_sequence(create_resolved_future(0), sequence);
    CHECK_EQ(run_chain(evo_then_loop(future, compose_sequenced_chain, NULL)), -EDEADLK);
    CHECK(log_contains_and_clear("precedes it in sequence"));
    future = evo_in_sequence(create_resolved_future(0), sequence);
    CHECK_EQ(run_chain(evo_in_sequence(future, sequence)), -EDEADLK);
    /* The enclosing chain is later in the sequence, so this is no deadlock. */
    future = add_compose_stage(create_resolved_future(0),
                               evo_in_sequence(create_resolved_future(3), sequence));
    CHECK_EQ(run_chain(evo_in_sequence(future, sequence)), 3);
}

SEQUENCE_TEST(pending_chains_keep_their_order_after_the_sequence_is_freed)
{
    struct spy first = {.gate = &fixture.gate}, second = {0};
    seal_in_sequence(submit_spy(fixture.pool, &first), &first);
    seal_in_sequence(create_resolved_future(0), &second);
    evo_sequence_free(sequence);
    sequence = NULL;
    check_blocked_until_gate_opens(&second);
}

SEQUENCE_TEST(closing_a_scope_cancels_the_stages_after_the_sequence_point)
{
    struct spy first = {0}, second = {0}, closed = {0};
    evo_scope *scope = evo_scope_new(fixture.bridge);
    seal_in_sequence(evo_in_scope(create_pending(), scope), &first);
    evo_future *future = evo_in_sequence(evo_in_scope(create_resolved_future(0), scope), sequence);
    seal_with_spy(add_loop_stage(future, &second), &second);
    run_loop_once();
    CHECK_EQ(evo_scope_close(scope, record_spy_completion, &closed), 0);
    run_loop();
    CHECK_COMPLETED(second, 0, EVO_ECANCELED);
    CHECK(second.completion_sequence < closed.completion_sequence);
}

SEQUENCE_TEST(freeing_the_bridge_ends_a_chain_behind_an_unsealed_chain)
{
    struct spy spy = {0};
    evo_in_sequence(create_resolved_future(0), sequence);
    seal_in_sequence(create_resolved_future(4), &spy);
    run_loop();
    CHECK_EQ(spy.completion_count, 0);
    free_bridge();
    CHECK_COMPLETED(spy, 0, 4);
    CHECK(log_contains_and_clear("never sealed"));
}

SEQUENCE_TEST(invalid_arguments_of_a_sequence_are_named)
{
    CHECK_LOGGED_NULL(evo_sequence_new(NULL), -EINVAL, "bridge is NULL");
    CHECK_LOGGED_ERROR(run_chain(evo_in_sequence(create_resolved_future(0), NULL)), -EINVAL,
                       "sequence is NULL");
    evo_bridge *other_bridge = create_other_bridge();
    evo_sequence *other_sequence = evo_sequence_new(other_bridge);
    CHECK_LOGGED_ERROR(run_chain(evo_in_sequence(create_resolved_future(0), other_sequence)),
                       -EINVAL, "sequence belongs to bridge");
    evo_sequence_free(other_sequence);
    free_other_bridge(other_bridge);
}
