/* User hooks that free the bridge while running outside its dispatch callback. */
#include "future/stages.h"

static evo_future *start_and_free_bridge(evo_bridge *bridge, void *unused)
{
    (void)bridge, (void)unused;
    evo_future *future = create_pending();
    free_bridge();
    return future;
}

LOOP_TEST(the_start_callback_of_evo_using_may_free_the_bridge)
{
    struct token state = {0};
    CHECK_EQ(run_chain(evo_using(fixture.bridge, start_and_free_bridge, &state, token_destroy)),
             EVO_ECANCELED);
    CHECK_EQ(state.destroy_count, 1);
}

static evo_rejection free_bridge_and_reject(evo_pool *pool, void *arg, void *context)
{
    (void)pool, (void)arg, (void)context;
    free_bridge();
    return EVO_REJECT_ABORT;
}

/* Creates a full pool whose on_full hook frees the bridge. Also runs the bridge's first dispatch,
 * so that no dispatch is pending. */
static evo_pool *create_bridge_freeing_pool(void)
{
    evo_pool *pool = POOL(.core_threads = 1, .max_threads = 1, .queue_capacity = EVO_QUEUE_NONE,
                          .on_full = free_bridge_and_reject);
    block_workers(pool, 1);
    run_loop();
    return pool;
}

LOOP_TEST(on_full_may_free_the_bridge_during_a_stage_submission)
{
    evo_pool *pool = create_bridge_freeing_pool();
    CHECK_EQ(run_chain(evo_submit(fixture.bridge, pool, run_no_op, NULL)), EVO_EFULL);
}

LOOP_TEST(on_full_may_free_the_bridge_during_an_offload)
{
    evo_pool *pool = create_bridge_freeing_pool();
    struct spy pending_chain = {0};
    seal_with_spy(create_pending(), &pending_chain);
    run_loop_once();
    CHECK_EQ(evo_offload(fixture.bridge, pool, run_no_op, NULL, NULL), EVO_EFULL);
    run_loop();
    CHECK_COMPLETED(pending_chain, 0, EVO_ECANCELED);
}

LOOP_TEST(a_scheduled_run_does_not_call_on_full_and_is_cancelled_by_freeing_the_bridge)
{
    evo_pool *pool = create_bridge_freeing_pool();
    struct spy spy = {0};
    evo_schedule *schedule = evo_schedule_new(
        fixture.bridge, pool, run_spy, &spy, &(evo_schedule_config){.done = record_spy_completion});
    RUN_LOOP_UNTIL(get_pool_stats(pool).waiting_tasks == 1);
    CHECK(fixture.bridge != NULL);
    free_bridge();
    CHECK_COMPLETED(spy, 0, EVO_ECANCELED);
    evo_schedule_free(schedule);
}
