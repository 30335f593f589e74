#include "future/stages.h"

LOOP_TEST(a_composed_future_sets_the_status_and_value_of_the_chain)
{
    for (int result = 0; result >= -1; result--) {
        struct token outer = {0};
        struct token inner = {0};
        struct spy work = {.output_token = &inner, .result = result};
        struct spy next_stage = {0};
        evo_future *future =
            add_compose_stage(create_ready_with(&outer), submit_spy(fixture.pool, &work));
        CHECK_EQ(run_chain(result ? add_loop_recovery(future, &next_stage)
                                  : add_pool_stage(future, &next_stage)),
                 0);
        CHECK(next_stage.value == &inner && next_stage.error == result && !work.value);
        CHECK(outer.destroy_count == 1 && inner.destroy_count == 1 &&
              outer.destroy_sequence < next_stage.run_sequence);
    }
}

LOOP_TEST(a_composed_future_without_a_value_clears_the_value_of_the_chain)
{
    struct token outer = {0};
    struct spy next_stage = {0};
    CHECK_EQ(
        run_chain(add_loop_stage(
            add_compose_stage(create_ready_with(&outer), create_resolved_future(0)), &next_stage)),
        0);
    CHECK(next_stage.run_count == 1 && !next_stage.value && outer.destroy_count == 1);
}

LOOP_TEST(a_completed_future_can_be_composed)
{
    struct spy work = {.result = -EIO};
    evo_future *finished_future = submit_spy(fixture.pool, &work);
    CHECK_EQ(
        run_chain(add_compose_stage(evo_delay(create_resolved_future(0), 10), finished_future)),
        -EIO);
}

static int compose_and_fail(evo_task *task, void *next_future)
{
    CHECK_EQ(evo_compose(task, next_future), 0);
    return -EIO;
}

LOOP_TEST(a_stage_that_composes_and_then_fails_cancels_the_future_and_waits_for_it)
{
    struct token token = {0};
    struct spy work = {.waits_for_cancel = true, .output_token = &token};
    seal_with_spy(evo_then_loop(create_resolved_future(0), compose_and_fail, start_spy(&work)),
                  &work);
    run_loop();
    CHECK_COMPLETED(work, 1, -EIO);
    CHECK_EQ(token.destroy_count, 1);
}

static int compose_failed_submission(evo_task *task, void *unused)
{
    return evo_compose(task, evo_submit(evo_task_bridge(task), NULL, run_no_op, unused));
}

LOOP_TEST(composing_a_future_that_failed_to_start_returns_its_error)
{
    CHECK_EQ(run_chain(evo_then_loop(create_resolved_future(0), compose_failed_submission, NULL)),
             -EINVAL);
}

static int compose_twice(evo_task *task, void *unused)
{
    (void)unused;
    CHECK_EQ(evo_compose(task, create_resolved_future(-EIO)), 0);
    CHECK_LOGGED_ERROR(evo_compose(task, create_pending()), -EINVAL, "evo_compose");
    return 0;
}

LOOP_TEST(a_second_compose_is_rejected_and_its_future_is_cancelled)
{
    CHECK_EQ(run_chain(evo_then_loop(create_resolved_future(0), compose_twice, NULL)), -EIO);
}

static int compose_on_worker(evo_task *task, void *next_future)
{
    return evo_compose(task, next_future);
}

LOOP_TEST(a_pool_stage_cannot_compose)
{
    evo_future *next_future = create_resolved_future(0);
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, compose_on_worker, next_future);
    await_idle(fixture.pool);
    CHECK(log_contains_and_clear("evo_compose"));
    CHECK_EQ(evo_finally(next_future, NULL, NULL), 0);
    CHECK_EQ(run_chain(future), EVO_ETHREAD);
}

LOOP_TEST(cancel_propagates_to_the_composed_future)
{
    for (int is_last = 0; is_last < 2; is_last++) {
        struct spy work = {.waits_for_cancel = true, .result = -EINTR};
        struct spy preceding_stage = {0};
        struct spy later_stage = {0};
        evo_future *future = add_compose_stage(
            add_loop_stage(create_resolved_future(0), &preceding_stage), start_spy(&work));
        future = is_last ? future : add_loop_recovery(future, &later_stage);
        seal_with_spy(future, &work);
        RUN_LOOP_UNTIL(preceding_stage.run_count == 1);
        run_loop_once();
        CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
        run_loop();
        CHECK_COMPLETED(work, 1, is_last ? -EINTR : EVO_ECANCELED);
        CHECK_EQ(later_stage.run_count, 0);
    }
}

static int cancel_self_and_compose(evo_task *task, void *future_pointer)
{
    CHECK_EQ(evo_cancel(*(evo_future **)future_pointer), EVO_WAS_RUNNING);
    return evo_compose(task, create_pending());
}

LOOP_TEST(a_future_composed_by_a_cancelled_stage_is_cancelled)
{
    evo_future *future = evo_then_loop(create_resolved_future(0), cancel_self_and_compose, &future);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
}

LOOP_TEST(a_reference_still_cancels_a_future_after_it_was_composed)
{
    struct spy recovery = {0};
    evo_future *inner = evo_future_ref(create_pending());
    evo_future *outer =
        add_loop_recovery(add_compose_stage(create_resolved_future(0), inner), &recovery);
    run_loop_once();
    run_loop_once();
    CHECK_EQ(evo_cancel(inner), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(outer), 0);
    CHECK_EQ(recovery.error, EVO_ECANCELED);
    evo_future_unref(inner);
}

LOOP_TEST(a_reference_taken_before_a_timeout_cancels_the_composed_future)
{
    evo_future *original_ref = evo_future_ref(create_resolved_future(0));
    evo_future *inner = add_compose_stage(evo_timeout(original_ref, ONE_HOUR_MS), create_pending());
    evo_future *outer = add_compose_stage(create_resolved_future(0), inner);
    run_loop_once();
    CHECK_EQ(evo_cancel(original_ref), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(outer), EVO_ECANCELED);
    evo_future_unref(original_ref);
}

static int compose_indirectly(evo_task *task, void *future)
{
    return evo_compose(task, *(evo_future **)future);
}

LOOP_TEST(a_chain_cannot_compose_itself)
{
    for (int wrapper_count = 0; wrapper_count < 3; wrapper_count++) {
        evo_future *future = evo_then_loop(create_resolved_future(0), compose_indirectly, &future);
        for (int i = 0; i < wrapper_count; i++)
            future = evo_timeout(future, ONE_HOUR_MS);
        RUN_LOOP_UNTIL(log_contains("itself"));
        CHECK_LOGGED_ERROR(run_chain(future), -EINVAL, "evo_compose");
    }
}

LOOP_TEST(the_final_callback_waits_for_a_timed_out_task_of_a_composed_future)
{
    struct spy blocked_task = {.gate = &fixture.gate};
    struct spy error_handler = {0};
    evo_future *future =
        add_compose_stage(create_resolved_future(0), evo_timeout(start_spy(&blocked_task), 1));
    seal_with_spy(open_gate_on_error(future, &error_handler), &blocked_task);
    run_loop();
    CHECK_COMPLETED(blocked_task, 1, EVO_ETIMEDOUT);
}
