#include "future/stages.h"

#include <sched.h>

BACKEND_TEST(cancelling_a_queued_stage_frees_its_slot_synchronously_and_completes_later)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct spy spy = {0};
    evo_future *future = add_loop_recovery(submit_spy(pool, &spy), &spy);
    seal_with_spy(future, &spy);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(spy.completion_count, 0);
    CHECK_EQ(fill_pool(pool), 1);
    run_loop();
    CHECK_COMPLETED(spy, 0, EVO_ECANCELED);
}

LOOP_TEST(a_cancelled_last_stage_reports_its_return_value)
{
    for (int result = 0; result >= -1; result--) {
        struct spy spy = {.waits_for_cancel = true, .result = result};
        evo_future *future = start_spy(&spy);
        CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
        CHECK_EQ(run_chain(future), result);
    }
}

LOOP_TEST(a_cancel_does_not_wait_and_no_later_stage_runs)
{
    struct token token = {0};
    struct spy gated_task = {.gate = &fixture.gate, .output_token = &token};
    struct spy later_stage = {0};
    evo_future *future = add_loop_recovery(
        add_loop_stage(add_pool_stage(start_spy(&gated_task), &later_stage), &later_stage),
        &later_stage);
    seal_with_spy(future, &gated_task);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    open_gate_after_ms(2);
    run_loop();
    CHECK_COMPLETED(gated_task, 1, EVO_ECANCELED);
    CHECK(gated_task.cancelled && later_stage.run_count == 0 && token.destroy_count == 1);
}

LOOP_TEST(cancel_preserves_a_stage_error_that_already_skips_the_later_stages)
{
    struct spy failing_stage = {.waits_for_cancel = true, .result = -EIO};
    struct spy later_stage = {0};
    evo_future *future = add_loop_stage(start_spy(&failing_stage), &later_stage);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    CHECK_EQ(run_chain(future), -EIO);
}

LOOP_TEST(cancel_after_the_task_has_finished_preserves_its_status)
{
    struct spy spy = {0};
    evo_future *future = start_spy(&spy);
    seal_with_spy(future, &spy);
    await_idle(fixture.pool);
    CHECK_EQ(evo_cancel(future), EVO_WAS_FINISHED);
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
}

LOOP_TEST(stages_added_after_a_cancel_do_not_run)
{
    struct spy later_stage = {0};
    evo_future *future = create_resolved_future(0);
    CHECK_EQ(evo_cancel(future), EVO_WAS_FINISHED);
    future = evo_timeout(evo_delay(add_pool_stage(future, &later_stage), ONE_HOUR_MS), ONE_HOUR_MS);
    CHECK_EQ(run_chain(add_loop_recovery(future, &later_stage)), EVO_ECANCELED);
    CHECK_EQ(later_stage.run_count, 0);
}

/* Regression cases from other libraries: Akka issue 26910 and grpc-java issue 1307. */
LOOP_TEST(cancel_removes_the_timers_of_a_chain_synchronously)
{
    evo_future *future = evo_timeout(create_pending(), ONE_HOUR_MS);
    run_loop_once();
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
}

LOOP_TEST(cancel_through_a_reference_is_safe_after_the_chain_and_bridge_are_freed)
{
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, run_no_op, NULL);
    CHECK(evo_future_ref(future) == future && evo_future_ref(future) == future);
    CHECK_EQ(run_chain(future), 0);
    CHECK_EQ(evo_cancel(future), EVO_WAS_FINISHED);
    evo_future_unref(future);
    free_bridge();
    CHECK_EQ(evo_cancel(future), EVO_WAS_FINISHED);
    evo_future_unref(future);
}

LOOP_TEST(cancel_through_an_earlier_reference_also_cancels_later_stages)
{
    struct spy later_stage = {0};
    evo_future *original_ref = evo_future_ref(create_pending());
    evo_future *future = add_loop_recovery(evo_timeout(original_ref, ONE_HOUR_MS), &later_stage);
    CHECK_EQ(evo_cancel(original_ref), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(later_stage.run_count, 0);
    evo_future_unref(original_ref);
}

static int cancel_own_chain(evo_task *task, void *future_pointer)
{
    CHECK_EQ(evo_cancel(*(evo_future **)future_pointer), EVO_WAS_RUNNING);
    CHECK(evo_task_cancelled(task));
    return 0;
}

static void cancel_in_final_callback(int status, void *future_pointer)
{
    CHECK_EQ(status, EVO_ECANCELED);
    CHECK_EQ(evo_cancel(*(evo_future **)future_pointer), EVO_WAS_FINISHED);
}

LOOP_TEST(a_stage_or_final_callback_may_cancel_its_own_chain)
{
    struct spy later_stage = {0};
    evo_future *future = add_loop_stage(
        evo_then_loop(create_resolved_future(0), cancel_own_chain, &future), &later_stage);
    CHECK_EQ(evo_finally(future, cancel_in_final_callback, &future), 0);
    run_loop();
    CHECK_EQ(later_stage.run_count, 0);
}

static int register_hook_and_wait(evo_task *task, void *token)
{
    CHECK_EQ(evo_task_on_cancel(task, token_destroy, token), 0);
    return run_gated_task(task, &fixture.gate);
}

LOOP_TEST(a_cancel_calls_the_running_stages_interrupt_hook)
{
    struct token hook_token = {0};
    evo_future *future =
        evo_submit(fixture.bridge, fixture.pool, register_hook_and_wait, &hook_token);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    CHECK_EQ(hook_token.destroy_count, 1);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), 0);
}

LOOP_TEST(a_chain_that_its_owner_cancelled_is_not_reported_as_a_failure)
{
    struct spy unexecuted_task = {0};
    evo_future *future = submit_spy(create_busy_pool(1, EVO_REJECT_ABORT), &unexecuted_task);
    CHECK_EQ(evo_finally(future, NULL, NULL), 0);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    run_loop();
    CHECK_EQ(get_unobserved_failures().count + log_get_line_count(), 0);
}

LOOP_TEST(cancel_returns_an_accurate_state_when_it_races_with_a_chain_on_two_pools)
{
    enum { STAGE_COUNT = 8 };
    evo_pool *pools[] = {fixture.pool, POOL(.core_threads = 1)};
    for (int iteration = 0; iteration < 1500; iteration++) {
        atomic_int run_count = 0;
        evo_future *future = evo_submit(fixture.bridge, pools[0], count_work, &run_count);
        for (int stage = 1; stage < STAGE_COUNT; stage++)
            future = evo_then_pool(future, pools[stage / 2 % 2], count_work, &run_count);
        for (int yield_count = 0;
             yield_count < 20 && read_counter(&run_count) < iteration % (STAGE_COUNT + 1);
             yield_count++)
            sched_yield();
        bool was_running = evo_cancel(future) == EVO_WAS_RUNNING;
        int run_count_at_cancel = read_counter(&run_count);
        int status = run_chain(future);
        CHECK_EQ(status, run_count == STAGE_COUNT ? 0 : EVO_ECANCELED);
        CHECK(run_count <= run_count_at_cancel + was_running);
    }
}

LOOP_TEST(freeing_the_bridge_completes_chains_in_every_state)
{
    struct token tokens[3] = {0};
    struct spy completions[7] = {{.waits_for_cancel = true, .output_token = &tokens[0]}};
    struct spy unexecuted_task = {0};
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    seal_with_spy(add_loop_stage(start_spy(&completions[0]), &unexecuted_task), &completions[0]);
    seal_with_spy(evo_queue_deadline(submit_spy(pool, &unexecuted_task), ONE_HOUR_MS),
                  &completions[1]);
    seal_with_spy(evo_room(fixture.bridge, pool), &completions[2]);
    seal_with_spy(evo_timeout(evo_delay(create_ready_with(&tokens[1]), ONE_HOUR_MS), ONE_HOUR_MS),
                  &completions[3]);
    seal_with_spy(evo_all(fixture.bridge, (evo_future *[]){create_pending(), create_pending()}, 2),
                  &completions[4]);
    seal_with_spy(add_compose_stage(create_resolved_future(0), create_pending()), &completions[5]);
    run_loop_once();
    seal_with_spy(add_loop_stage(create_ready_with(&tokens[2]), &unexecuted_task), &completions[6]);
    free_bridge();
    for (int i = 0; i < COUNT_OF(completions); i++)
        CHECK_COMPLETED(completions[i], i == 0, EVO_ECANCELED);
    CHECK_EQ(tokens[0].destroy_count + tokens[1].destroy_count + tokens[2].destroy_count, 3);
    CHECK_EQ(unexecuted_task.run_count, 0);
    run_loop();
}

static int free_own_bridge(evo_task *task, void *unused)
{
    (void)unused;
    evo_bridge_free(evo_task_bridge(task));
    CHECK(create_resolved_future(0) == NULL && errno == -EVO_ESHUTDOWN);
    fixture.bridge = NULL;
    return 0;
}

LOOP_TEST(a_loop_stage_may_free_its_bridge)
{
    struct spy later_stage = {0};
    evo_future *future = add_loop_stage(
        evo_then_loop(create_resolved_future(0), free_own_bridge, NULL), &later_stage);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(later_stage.run_count, 0);
}

static void check_shutdown_timeout(int status, const evo_task_info *tasks, size_t count,
                                   void *unused)
{
    (void)tasks;
    (void)unused;
    CHECK(status == EVO_ETIMEDOUT && count == 1);
}

static void count_exit(void *state, void *exit_count)
{
    (void)state;
    atomic_fetch_add((atomic_int *)exit_count, 1);
}

static int report_progress_after_gate(evo_task *task, void *spy)
{
    run_spy(task, spy);
    return evo_task_progress(task, 1);
}

static evo_future *return_future(evo_bridge *bridge, void *future)
{
    (void)bridge;
    return future;
}

static evo_future *return_item_future(evo_bridge *bridge, size_t index, void *future)
{
    (void)index;
    return return_future(bridge, future);
}

/* Nests the blocked stage `blocked_task` in every type of future that can wait for a stage. */
static evo_future *wrap_in_all_future_types(evo_pool *pool, struct spy *blocked_task,
                                            struct token *sibling)
{
    evo_future *future = evo_submit(fixture.bridge, pool, report_progress_after_gate, blocked_task);
    gate_await_arrivals(&fixture.gate, 1);
    future = evo_then_pool(evo_queue_deadline(future, 0), pool, run_no_op, NULL);
    future = evo_using(fixture.bridge, return_future, evo_timeout(future, ONE_HOUR_MS), NULL);
    future =
        evo_all_settled(fixture.bridge, (evo_future *[]){future, create_ready_with(sibling)}, 2);
    future = add_compose_stage(create_resolved_future(0), future);
    future = evo_for_each(fixture.bridge, 1, 1, return_item_future, future);
    run_loop_once();
    future = evo_timeout(future, 0);
    return evo_in_scope(evo_using(fixture.bridge, return_future, future, NULL),
                        evo_scope_new(fixture.bridge));
}

LOOP_TEST(an_abandoned_stage_does_not_block_its_combinator_the_loop_or_bridge_free)
{
    for (int frees_bridge_first = 0; frees_bridge_first < 2; frees_bridge_first++) {
        atomic_int exit_count = 0;
        struct token token = {0};
        struct spy blocked_task = {.gate = &fixture.gate, .output_token = &token};
        evo_pool *pool = POOL(.worker_exit = count_exit, .context = &exit_count);
        struct token sibling = {0};
        evo_task_info task;
        seal_with_spy(wrap_in_all_future_types(pool, &blocked_task, &sibling), &blocked_task);
        RUN_LOOP_UNTIL(evo_pool_running_tasks(pool, &task, 1) == 1 && task.cancelled);
        CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, pool, 0, 0, check_shutdown_timeout, NULL),
                 0);
        run_loop();
        if (frees_bridge_first)
            free_bridge();
        gate_open(&fixture.gate);
        AWAIT(exit_count == 1);
        free_bridge();
        CHECK_EQ(blocked_task.completion_count, !frees_bridge_first);
        CHECK_EQ(token.destroy_count + sibling.destroy_count, 2);
        fixture.bridge = evo_bridge_new(fixture.base);
        gate_close(&fixture.gate);
    }
}

LOOP_TEST(cancel_propagates_to_a_stage_that_recovers_from_a_shutdown)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct spy cancelled_stage = {0};
    struct spy recovery = {.waits_for_cancel = true, .result = -EIO};
    evo_future *future =
        evo_recover_pool(submit_spy(pool, &cancelled_stage), fixture.pool, run_spy, &recovery);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    AWAIT(read_counter(&recovery.run_count));
    REQUIRE(evo_cancel(future) == EVO_WAS_RUNNING);
    CHECK_EQ(run_chain(future), -EIO);
}

static void cancel_and_open_gate(int status, void *future)
{
    CHECK_EQ(status, EVO_ECANCELED);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    gate_open(&fixture.gate);
}

LOOP_TEST(cancel_reports_a_running_task_while_the_bridge_is_being_freed)
{
    struct spy gated_task = {.gate = &fixture.gate};
    evo_future *future = start_spy(&gated_task);
    seal_with_spy(future, &gated_task);
    CHECK_EQ(evo_finally(create_pending(), cancel_and_open_gate, future), 0);
    free_bridge();
    CHECK_COMPLETED(gated_task, 1, 0);
}
