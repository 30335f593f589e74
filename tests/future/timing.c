/* Delays, timeouts and queue deadlines. */
#include "future/stages.h"

BACKEND_TEST(a_delay_is_never_early)
{
    struct spy spies[12] = {0};
    int64_t start_ns = get_time_ns();
    for (int delay_ms = 0; delay_ms < COUNT_OF(spies); delay_ms++)
        seal_with_spy(
            add_loop_stage(evo_delay(create_resolved_future(0), delay_ms), &spies[delay_ms]),
            &spies[delay_ms]);
    run_loop();
    for (int delay_ms = 0; delay_ms < COUNT_OF(spies); delay_ms++)
        CHECK(spies[delay_ms].completion_count == 1 &&
              spies[delay_ms].run_time_ns - start_ns >= delay_ms * NS_PER_MS);
}

/* libevent measures a timeout from the time cached at the start of the loop iteration. */
static int sleep_and_record_time(evo_task *task, void *returned_ns)
{
    (void)task;
    sleep_ms(15);
    *(int64_t *)returned_ns = get_time_ns();
    return 0;
}

LOOP_TEST(a_delay_counts_from_the_end_of_a_slow_stage)
{
    for (int on_pool = 0; on_pool < 2; on_pool++) {
        int64_t returned_ns = 0;
        struct spy next_stage = {0};
        evo_future *future =
            on_pool ? evo_submit(fixture.bridge, fixture.pool, sleep_and_record_time, &returned_ns)
                    : evo_then_loop(create_resolved_future(0), sleep_and_record_time, &returned_ns);
        CHECK_EQ(run_chain(add_pool_stage(evo_delay(future, 10), &next_stage)), 0);
        CHECK(next_stage.run_time_ns - returned_ns >= 10 * NS_PER_MS);
    }
}

BACKEND_TEST(a_timeout_resolves_while_the_stage_is_blocked_and_the_final_callback_waits)
{
    struct token token = {0};
    struct spy blocked_task = {.gate = &fixture.gate, .output_token = &token};
    struct spy skipped_stage = {0};
    struct spy error_handler = {0};
    evo_future *future =
        add_loop_recovery(add_pool_stage(start_spy(&blocked_task), &skipped_stage), &skipped_stage);
    int64_t start_ns = get_time_ns();
    seal_with_spy(open_gate_on_error(evo_timeout(future, 5), &error_handler), &blocked_task);
    run_loop();
    CHECK(error_handler.error == EVO_ETIMEDOUT && !error_handler.value);
    CHECK(error_handler.run_time_ns - start_ns >= 5 * NS_PER_MS);
    CHECK_COMPLETED(blocked_task, 1, EVO_ETIMEDOUT);
    CHECK(blocked_task.cancelled && skipped_stage.run_count == 0);
    CHECK(token.destroy_count == 1 && token.destroy_sequence < blocked_task.completion_sequence);
}

LOOP_TEST(stages_after_a_timeout_run_concurrently_with_the_blocked_stage_with_their_own_value)
{
    struct token tokens[2] = {0};
    struct spy blocked_task = {.gate = &fixture.gate, .output_token = &tokens[0]};
    struct spy fallback = {.output_token = &tokens[1], .result = -EIO};
    struct spy error_handler = {0};
    evo_future *future = evo_timeout(start_spy(&blocked_task), 1);
    future = evo_recover_pool(future, fixture.pool, run_spy, &fallback);
    CHECK_EQ(run_chain(open_gate_on_error(future, &error_handler)), -EIO);
    CHECK(!fallback.cancelled && error_handler.value == &tokens[1]);
    CHECK_EQ(tokens[0].destroy_count + tokens[1].destroy_count, 2);
}

LOOP_TEST(a_timeout_frees_the_slot_of_a_queued_stage_and_destroys_its_input_value)
{
    struct token token = {0};
    struct spy unexecuted_task = {0};
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    evo_future *future = evo_then_pool(create_ready_with(&token), pool, run_spy, &unexecuted_task);
    CHECK_EQ(run_chain(evo_timeout(future, 2)), EVO_ETIMEDOUT);
    CHECK(unexecuted_task.run_count == 0 && token.destroy_count == 1);
    CHECK_EQ(fill_pool(pool), 1);
}

LOOP_TEST(an_unexpired_timeout_forwards_the_result_and_does_not_keep_the_loop_alive)
{
    const int64_t timeouts_ms[] = {ONE_HOUR_MS, EVO_MAX_DURATION_MS, EVO_FOREVER};
    for (int i = 0; i < COUNT_OF(timeouts_ms); i++) {
        struct token token = {0};
        struct spy work = {.output_token = &token, .result = -EIO};
        struct spy next_stage = {0};
        evo_future *future = evo_timeout(submit_spy(fixture.pool, &work), timeouts_ms[i]);
        CHECK_EQ(run_chain(add_loop_recovery(future, &next_stage)), 0);
        CHECK(next_stage.error == -EIO && next_stage.value == &token);
    }
}

MANUAL_CLOCK_TEST(a_timeout_does_not_cover_later_stages)
{
    struct spy spy = {0};
    seal_with_spy(evo_delay(evo_timeout(create_resolved_future(0), 5000), 15000), &spy);
    advance_clock(15000);
    CHECK_COMPLETED(spy, 0, 0);
}

LOOP_TEST(a_task_that_finished_before_the_loop_processed_the_timeout_keeps_its_status)
{
    struct spy work = {0};
    evo_future *future = evo_timeout(start_spy(&work), 1);
    await_queued_results();
    sleep_ms(10);
    CHECK_EQ(run_chain(future), 0);
}

LOOP_TEST(the_earlier_of_two_timeouts_fires_whichever_was_added_first)
{
    struct spy intermediate_stage = {0};
    evo_future *future = add_loop_recovery(evo_timeout(create_pending(), 1), &intermediate_stage);
    CHECK_EQ(run_chain(evo_timeout(future, ONE_HOUR_MS)), 0);
    CHECK_EQ(intermediate_stage.run_count, 1);
    future = add_loop_recovery(evo_timeout(create_pending(), ONE_HOUR_MS), &intermediate_stage);
    CHECK_EQ(run_chain(evo_timeout(future, 0)), EVO_ETIMEDOUT);
    CHECK_EQ(intermediate_stage.run_count, 1);
}

LOOP_TEST(cancel_after_a_timeout_reports_the_blocked_stage_as_running)
{
    struct spy blocked_task = {.gate = &fixture.gate};
    struct spy error_handler = {0};
    evo_future *future =
        add_loop_recovery(evo_timeout(start_spy(&blocked_task), 1), &error_handler);
    RUN_LOOP_UNTIL(error_handler.run_count == 1);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), 0);
}

LOOP_TEST(a_task_is_dropped_at_its_queue_deadline_and_frees_its_slot)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    struct spy unexecuted_task = {0};
    block_workers(lane, 1);
    int64_t start_ns = get_time_ns();
    CHECK_EQ(run_chain(evo_queue_deadline(submit_spy(pool, &unexecuted_task), 5)), EVO_ETIMEDOUT);
    CHECK(get_elapsed_ms(start_ns) >= 5);
    CHECK_EQ(run_chain(evo_queue_deadline(submit_spy(lane, &unexecuted_task), 0)), EVO_ETIMEDOUT);
    CHECK_EQ(unexecuted_task.run_count, 0);
    CHECK_EQ(get_pool_stats(pool).expired + get_pool_stats(lane).expired, 2);
    CHECK_EQ(fill_pool(pool), 1);
}

MANUAL_CLOCK_TEST(a_queue_deadline_does_not_affect_a_started_task)
{
    struct spy slow_task = {.gate = &fixture.gate};
    evo_future *future = evo_queue_deadline(start_spy(&slow_task), 1000);
    advance_clock_without_waiting(1000);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), 0);
    CHECK(!slow_task.cancelled);
}

LOOP_TEST(a_queue_deadline_does_not_keep_the_loop_alive)
{
    struct spy fast_task = {0};
    CHECK_EQ(run_chain(evo_queue_deadline(add_pool_stage(create_resolved_future(0), &fast_task),
                                          ONE_HOUR_MS)),
             0);
    CHECK_EQ(run_chain(evo_queue_deadline(add_pool_stage(create_resolved_future(-EIO), &fast_task),
                                          ONE_HOUR_MS)),
             -EIO);
}

MANUAL_CLOCK_TEST(a_stage_that_is_reached_after_its_queue_deadline_does_not_run)
{
    struct token token = {0};
    struct spy slow_task = {.gate = &fixture.gate, .output_token = &token};
    struct spy expired_task = {0};
    struct spy recovery = {0};
    evo_future *future =
        evo_queue_deadline(add_pool_stage(start_spy(&slow_task), &expired_task), 1);
    advance_clock_without_waiting(1);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(add_loop_recovery(future, &recovery)), 0);
    CHECK(!slow_task.cancelled && expired_task.run_count == 0);
    CHECK(recovery.error == EVO_ETIMEDOUT && recovery.value == &token);
}

LOOP_TEST(an_expired_task_does_not_run_even_if_the_loop_is_blocked)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct spy expired_task = {0};
    evo_future *future = evo_queue_deadline(submit_spy(pool, &expired_task), 1);
    sleep_ms(15);
    drain_gate(pool);
    CHECK_EQ(run_chain(future), EVO_ETIMEDOUT);
    CHECK(expired_task.run_count == 0 && get_pool_stats(pool).expired == 1);
}

MANUAL_CLOCK_TEST(a_queue_deadline_does_not_apply_to_the_next_stage)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct gate gate = GATE_CLOSED;
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, run_gated_task, &gate);
    gate_await_arrivals(&gate, 1);
    future = evo_then_pool(evo_queue_deadline(future, 1), pool, run_no_op, NULL);
    gate_open(&gate);
    AWAIT(get_pool_stats(pool).queued == 1);
    advance_clock_without_waiting(ONE_HOUR_MS);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), 0);
}

LOOP_TEST(evo_room_waits_for_capacity_and_can_be_cancelled_or_timed_out)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    CHECK_EQ(run_chain(evo_timeout(evo_room(fixture.bridge, pool), 1)), EVO_ETIMEDOUT);
    evo_future *future = evo_room(fixture.bridge, pool);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    open_gate_after_ms(1);
    CHECK_EQ(run_chain(evo_room(fixture.bridge, pool)), 0);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(run_chain(evo_room(fixture.bridge, pool)), EVO_ESHUTDOWN);
}

LOOP_TEST(chains_that_wait_for_capacity_are_admitted_one_at_a_time)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    atomic_int success_count = 0;
    for (int i = 0; i < 100; i++) {
        evo_future *future = evo_then_pool(evo_room(fixture.bridge, pool), pool, run_no_op, NULL);
        CHECK_EQ(evo_finally(future, count_success, &success_count), 0);
    }
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(success_count, 100);
}

LOOP_TEST(a_cancelled_capacity_waiter_passes_the_free_slot_to_the_next_waiter)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    evo_future *first = evo_room(fixture.bridge, pool);
    evo_future *second = evo_room(fixture.bridge, pool);
    CHECK_EQ(evo_finally(first, NULL, NULL), 0);
    drain_gate(pool);
    CHECK(evo_cancel(first) > 0);
    CHECK_EQ(run_chain(second), 0);
}
