#include "future/stages.h"

struct progress_state {
    uint64_t step_count;
    struct gate *gate;
    int report_count;
    uint64_t latest_progress;
};

static int report_steps(evo_task *task, void *arg)
{
    struct progress_state *progress_state = arg;
    for (uint64_t step = 1; step <= progress_state->step_count; step++)
        CHECK_EQ(evo_task_progress(task, step), 0);
    if (progress_state->gate)
        gate_pass(progress_state->gate);
    return 0;
}

static void record_progress(uint64_t progress, void *arg)
{
    struct progress_state *progress_state = arg;
    CHECK(evo_on_loop_thread() && progress > progress_state->latest_progress);
    progress_state->latest_progress = progress;
    progress_state->report_count++;
}

static evo_future *submit_with_progress(struct progress_state *progress_state)
{
    return evo_on_progress(evo_submit(fixture.bridge, fixture.pool, report_steps, progress_state),
                           record_progress, progress_state);
}

LOOP_TEST(progress_reports_are_coalesced_and_delivered_while_the_task_runs)
{
    struct progress_state progress_state = {.step_count = 1000, .gate = &fixture.gate};
    evo_future *future = submit_with_progress(&progress_state);
    gate_await_arrivals(&fixture.gate, 1);
    RUN_LOOP_UNTIL(progress_state.report_count > 0);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), 0);
    CHECK(progress_state.report_count == 1 && progress_state.latest_progress == 1000);
}

static int check_last_report_delivered(evo_task *task, void *arg)
{
    (void)task;
    struct progress_state *progress_state = arg;
    CHECK_EQ(progress_state->latest_progress, progress_state->step_count);
    return 0;
}

LOOP_TEST(the_last_report_of_a_stage_is_delivered_before_the_next_loop_stage)
{
    for (uint64_t iteration = 1; iteration <= 300; iteration++) {
        struct progress_state progress_state = {.step_count = iteration};
        evo_future *future = submit_with_progress(&progress_state);
        if (iteration % 2)
            future = evo_timeout(future, ONE_HOUR_MS);
        CHECK_EQ(run_chain(evo_then_loop(future, check_last_report_delivered, &progress_state)), 0);
    }
}

LOOP_TEST(a_report_made_before_the_listener_was_added_is_not_lost)
{
    struct progress_state progress_state = {.step_count = 3};
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, report_steps, &progress_state);
    await_idle(fixture.pool);
    CHECK_EQ(run_chain(evo_on_progress(future, record_progress, &progress_state)), 0);
    CHECK_EQ(progress_state.latest_progress, 3);
}

LOOP_TEST(a_listener_added_after_a_timeout_receives_reports_from_earlier_stages)
{
    struct progress_state progress_state = {.step_count = 3};
    evo_future *future = evo_timeout(
        evo_submit(fixture.bridge, fixture.pool, report_steps, &progress_state), ONE_HOUR_MS);
    CHECK_EQ(run_chain(evo_on_progress(future, record_progress, &progress_state)), 0);
    CHECK_EQ(progress_state.latest_progress, 3);
}

LOOP_TEST(no_report_is_delivered_after_a_cancel)
{
    struct progress_state progress_state = {.step_count = 3, .gate = &fixture.gate};
    evo_future *future = submit_with_progress(&progress_state);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    open_gate_after_ms(1);
    CHECK_EQ(run_chain(future), 0);
    CHECK_EQ(progress_state.report_count, 0);
}

static int report_when_cancelled(evo_task *task, void *spy)
{
    run_spy(task, spy);
    return evo_task_progress(task, 1);
}

LOOP_TEST(no_report_is_delivered_from_a_stage_that_timed_out)
{
    struct progress_state progress_state = {0};
    struct spy work = {.waits_for_cancel = true};
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, report_when_cancelled, &work);
    AWAIT(work.run_count == 1);
    future = evo_timeout(evo_on_progress(future, record_progress, &progress_state), 1);
    CHECK_EQ(run_chain(future), EVO_ETIMEDOUT);
    CHECK_EQ(progress_state.report_count, 0);
}

LOOP_TEST(a_report_needs_no_listener)
{
    struct progress_state progress_state = {.step_count = 3};
    CHECK_EQ(run_chain(evo_submit(fixture.bridge, fixture.pool, report_steps, &progress_state)), 0);
}

static int report_once(evo_task *task, void *bridge)
{
    CHECK(evo_task_bridge(task) == bridge);
    return evo_task_progress(task, 1);
}

LOOP_TEST(only_a_chains_pool_stage_can_report)
{
    CHECK_EQ(run_chain(evo_then_loop(create_resolved_future(0), report_once, fixture.bridge)),
             -EINVAL);
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, report_once, NULL, NULL), 0);
    run_loop();
    CHECK_EQ(get_unobserved_failures().status, -EINVAL);
}
