/* The pointer passed to evo_timeout() remains a valid handle for the whole chain. */
#include "future/stages.h"

static evo_future *add_timeouts_ignoring_result(evo_future *future)
{
    evo_timeout(future, ONE_HOUR_MS);
    evo_timeout(future, 1);
    return future;
}

LOOP_TEST(a_chain_waits_for_its_task_if_the_evo_timeout_result_is_ignored)
{
    struct spy work = {.gate = &fixture.gate};
    struct spy recovery = {.result = 7};
    evo_future *future = add_timeouts_ignoring_result(start_spy(&work));
    open_gate_on_error(future, &recovery);
    seal_with_spy(future, &work);
    run_loop();
    CHECK_COMPLETED(work, 1, EVO_ETIMEDOUT);
    CHECK_EQ(log_get_line_count(), 0);
}

static evo_future *start_with_timeouts(evo_bridge *bridge, void *unused)
{
    (void)bridge, (void)unused;
    return add_timeouts_ignoring_result(create_pending());
}

#define TIMED_FUTURE start_with_timeouts(NULL, NULL)

LOOP_TEST(every_call_accepts_a_future_whose_evo_timeout_result_was_ignored)
{
    struct spy recovery = {.result = 7};
    struct token token = {0};
    evo_retry_config single_attempt = {.attempts = 1};
    evo_scope *scope = evo_scope_new(fixture.bridge);
    CHECK_EQ(run_chain(add_loop_recovery(TIMED_FUTURE, &recovery)), 7);
    CHECK_EQ(run_chain(evo_recover_pool(TIMED_FUTURE, fixture.pool, run_spy, &recovery)), 7);
    CHECK_EQ(run_chain(evo_delay(TIMED_FUTURE, ONE_HOUR_MS)), EVO_ETIMEDOUT);
    CHECK_EQ(run_chain(evo_in_scope(TIMED_FUTURE, scope)), EVO_ETIMEDOUT);
    CHECK_EQ(run_chain(add_compose_stage(create_resolved_future(0), TIMED_FUTURE)), EVO_ETIMEDOUT);
    CHECK_EQ(
        run_chain(evo_race(fixture.bridge, (evo_future *[]){TIMED_FUTURE, create_pending()}, 2)),
        EVO_ETIMEDOUT);
    CHECK_EQ(run_chain(evo_retry(fixture.bridge, start_with_timeouts, NULL, &single_attempt)),
             EVO_ETIMEDOUT);
    CHECK_EQ(run_chain(evo_using(fixture.bridge, start_with_timeouts, &token, token_destroy)),
             EVO_ETIMEDOUT);
    CHECK_EQ(log_get_line_count(), 0);
}

LOOP_TEST(the_original_pointer_stays_valid_after_the_wrapped_stages_complete)
{
    evo_future *future = create_resolved_future(5);
    evo_timeout(future, ONE_HOUR_MS);
    run_loop();
    CHECK_EQ(run_chain(future), 5);
}
