/* Timers of chains whose pool is shutting down or whose bridge is being freed. */
#include "future/stages.h"

LOOP_TEST(the_queue_deadline_of_an_abandoned_stage_does_not_keep_the_loop_alive)
{
    struct spy blocked_task = {.gate = &fixture.gate};
    seal_with_spy(evo_queue_deadline(start_spy(&blocked_task), ONE_HOUR_MS), &blocked_task);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, 0, 0, NULL, NULL), 0);
    run_loop();
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(read_counter(&blocked_task.completion_count) == 1);
    CHECK_COMPLETED(blocked_task, 1, 0);
}

struct teardown_context {
    evo_future *future;
    struct spy work;
};

static void free_bridge_and_add_timeout(int status, void *arg)
{
    (void)status;
    struct teardown_context *context = arg;
    free_bridge();
    seal_with_spy(evo_timeout(context->future, ONE_HOUR_MS), &context->work);
}

LOOP_TEST(a_timeout_added_during_bridge_teardown_preserves_the_status_of_a_finished_task)
{
    struct teardown_context context = {0};
    context.future = start_spy(&context.work);
    CHECK_EQ(evo_post(fixture.bridge, free_bridge_and_add_timeout, &context), 0);
    run_loop();
    CHECK_COMPLETED(context.work, 1, 0);
}
