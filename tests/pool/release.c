/* evo_pool_release(). The ASan build also checks that the memory is freed. */
#include "support/fixture.h"
#include "support/proc.h"

#include <evoffload/future.h>

static void count_worker_exit(void *state, void *exit_count)
{
    (void)state;
    increment_counter(exit_count);
}

static evo_pool *create_pool(atomic_int *exit_count)
{
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.name = "released",
                                                     .core_threads = 1,
                                                     .worker_exit = count_worker_exit,
                                                     .context = exit_count});
    REQUIRE(pool);
    return pool;
}

static void wait_for_worker_exit(const atomic_int *exit_count)
{
    AWAIT(read_counter(exit_count) == 1 && proc_count_threads("released-") == 0);
}

LOOP_TEST(release_on_a_loop_returns_while_a_task_blocks_and_queued_tasks_still_run)
{
    static atomic_int exit_count;
    evo_pool *pool = create_pool(&exit_count);
    struct spy running_task = {.gate = &fixture.gate};
    struct spy queued_task = {0};
    offload_spy(pool, &running_task);
    offload_spy(pool, &queued_task);
    evo_pool_release(pool);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_COMPLETED(running_task, 1, 0);
    CHECK_COMPLETED(queued_task, 1, 0);
    wait_for_worker_exit(&exit_count);
}

LOOP_TEST(release_lets_a_chain_run_its_later_stages)
{
    static atomic_int exit_count;
    evo_pool *pool = create_pool(&exit_count);
    struct spy last_stage = {0};
    evo_future *chain = evo_submit(fixture.bridge, fixture.pool, run_gated_task, &fixture.gate);
    chain = evo_then_pool(chain, pool, run_spy, &last_stage);
    CHECK_EQ(evo_finally(chain, record_spy_completion, &last_stage), 0);
    evo_pool_release(pool);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_COMPLETED(last_stage, 1, 0);
    wait_for_worker_exit(&exit_count);
}

static int release_pool(evo_task *task, void *pool)
{
    (void)task;
    evo_pool_release(pool);
    return 0;
}

POOL_TEST(task_can_release_its_own_pool)
{
    static atomic_int exit_count;
    evo_pool *pool = create_pool(&exit_count);
    CHECK_EQ(run_on_pool(pool, release_pool, pool), 0);
    wait_for_worker_exit(&exit_count);
}

POOL_TEST(release_accepts_null_a_lane_and_a_pool_whose_worker_has_exited)
{
    static atomic_int exit_count;
    evo_pool *pool = create_pool(&exit_count);
    evo_pool_release(NULL);
    evo_pool_release(evo_lane_new(pool, NULL));
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
    evo_pool_release(pool);
    wait_for_worker_exit(&exit_count);
}

POOL_TEST(released_default_pool_is_replaced_on_next_use)
{
    evo_pool_release(evo_default_pool(EVO_DEFAULT_DNS));
    CHECK_EQ(run_on_pool(evo_default_pool(EVO_DEFAULT_DNS), run_no_op, NULL), 0);
    CHECK_EQ(evo_pool_free(evo_default_pool(EVO_DEFAULT_DNS)), 0);
}
