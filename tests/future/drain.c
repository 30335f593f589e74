/* Chains that have already started continue on a draining pool and on a freed lane. */
#include "future/stages.h"

static struct spy drain_completion;

static void record_drain_completion(int status, const evo_task_info *tasks, size_t count,
                                    void *unused)
{
    (void)tasks, (void)count, (void)unused;
    record_spy_completion(status, &drain_completion);
}

static void start_drain(evo_pool *pool, int64_t drain_ms)
{
    drain_completion = (struct spy){0};
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, pool, drain_ms, EVO_FOREVER,
                                     record_drain_completion, NULL),
             0);
}

static int compose_on_fixture_pool(evo_task *task, void *spy)
{
    return evo_compose(task, evo_submit(fixture.bridge, fixture.pool, run_spy, spy));
}

LOOP_TEST(a_draining_pool_accepts_stages_only_from_chains_that_had_already_started)
{
    struct spy later_stage = {0};
    struct spy composed_stage = {0};
    struct spy new_chain = {0};
    evo_future *future = evo_submit(fixture.bridge, POOL(0), run_gated_task, &fixture.gate);
    future = evo_then_pool(future, fixture.pool, run_spy, &later_stage);
    evo_finally(evo_then_loop(future, compose_on_fixture_pool, &composed_stage),
                record_spy_completion, &composed_stage);
    start_drain(fixture.pool, EVO_FOREVER);

    CHECK_EQ(evo_execute(fixture.pool, run_no_op, NULL), EVO_ESHUTDOWN);
    evo_finally(evo_then_loop(create_resolved_future(0), compose_on_fixture_pool, &new_chain),
                record_spy_completion, &new_chain);
    RUN_LOOP_UNTIL(new_chain.completion_count == 1);
    CHECK_COMPLETED(new_chain, 0, EVO_ESHUTDOWN);
    CHECK(get_pool_stats(fixture.pool).shut_down && !get_pool_stats(fixture.pool).terminated);

    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(later_stage.run_count, 1);
    CHECK_COMPLETED(composed_stage, 1, 0);
    CHECK_COMPLETED(drain_completion, 0, 0);
    CHECK(composed_stage.completion_sequence < drain_completion.completion_sequence);
}

LOOP_TEST(a_stage_submitted_after_the_drain_timeout_is_rejected)
{
    struct spy later_stage = {0};
    evo_future *future = evo_submit(fixture.bridge, POOL(0), run_gated_task, &fixture.gate);
    evo_finally(evo_then_pool(future, fixture.pool, run_spy, &later_stage), record_spy_completion,
                &later_stage);
    start_drain(fixture.pool, 1);
    RUN_LOOP_UNTIL(drain_completion.completion_count == 1);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_COMPLETED(later_stage, 0, EVO_ESHUTDOWN);
}

LOOP_TEST(a_freed_lane_runs_the_later_stages_of_its_chains_in_order)
{
    struct spy spies[3] = {0};
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    for (int i = 0; i < COUNT_OF(spies); i++) {
        evo_future *future = evo_submit(fixture.bridge, lane, run_gated_task, &fixture.gate);
        evo_finally(evo_then_pool(future, lane, run_spy, &spies[i]), record_spy_completion,
                    &spies[i]);
    }
    CHECK_EQ(evo_pool_free(disown_pool(lane)), 0);
    gate_open(&fixture.gate);
    run_loop();
    for (int i = 0; i < COUNT_OF(spies); i++) {
        CHECK_COMPLETED(spies[i], 1, 0);
        CHECK(i == 0 || spies[i - 1].run_sequence < spies[i].run_sequence);
    }
}

/* Starts a chain that is stuck in a composed stage, and abandons that stage. */
static void start_abandoned_chain(struct spy *later_stage)
{
    evo_pool *stuck_pool = POOL(0);
    evo_future *stuck = evo_submit(fixture.bridge, stuck_pool, run_gated_task, &fixture.gate);
    gate_await_arrivals(&fixture.gate, 1);
    evo_future *composed = add_compose_stage(create_resolved_future(0), stuck);
    seal_with_spy(add_loop_stage(evo_all(fixture.bridge, &composed, 1), later_stage), later_stage);
    drain_completion = (struct spy){0};
    CHECK_EQ(
        evo_pool_shutdown_async(fixture.bridge, stuck_pool, 0, 0, record_drain_completion, NULL),
        0);
    RUN_LOOP_UNTIL(drain_completion.completion_count == 1);
    CHECK_EQ(drain_completion.status, EVO_ETIMEDOUT);
}

LOOP_TEST(a_chain_whose_task_was_abandoned_does_not_delay_the_drain_of_another_pool)
{
    struct spy later_stage = {0};
    start_abandoned_chain(&later_stage);
    start_drain(fixture.pool, EVO_FOREVER);
    run_loop();
    CHECK_COMPLETED(drain_completion, 0, 0);
    evo_bridge_hold(fixture.bridge);
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(later_stage.completion_count == 1);
    CHECK_COMPLETED(later_stage, 1, 0);
    evo_bridge_release(fixture.bridge);
}

LOOP_TEST(a_second_shutdown_does_not_wait_for_a_chain_that_began_after_the_first)
{
    struct spy earlier_chain = {0};
    evo_future *earlier = create_resolved_future(0);
    start_drain(fixture.pool, EVO_FOREVER);
    evo_future *later = create_resolved_future(0);
    start_drain(fixture.pool, EVO_FOREVER);
    seal_with_spy(earlier, &earlier_chain);
    RUN_LOOP_UNTIL(drain_completion.completion_count == 2);
    CHECK_EQ(run_chain(later), 0);
}
