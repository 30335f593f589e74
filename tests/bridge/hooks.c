/* Hooks that run after the pool lock is released, while their thread still has tasks to complete
 * for that pool. These tests fail by hanging. */
#include "support/fixture.h"

#include <evoffload/future.h>
#include <evoffload/schedule.h>

static int wait_for_interrupt(evo_task *task, void *hook)
{
    CHECK_EQ(evo_task_on_cancel(task, *(evo_interrupt_fn *)hook, NULL), 0);
    gate_pass(&fixture.gate);
    return evo_task_sleep(task, EVO_FOREVER);
}

static void wait_until_hook_is_set(void)
{
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    gate_open(&fixture.gate);
}

static struct spy completion_spy;

static void record_completion(int status, void *unused)
{
    (void)unused;
    record_spy_completion(status, &completion_spy);
}

static void free_bridge_in_hook(void *unused)
{
    (void)unused;
    free_bridge();
}

LOOP_TEST(an_interrupt_hook_may_free_the_bridge_during_a_shutdown)
{
    evo_interrupt_fn hook = free_bridge_in_hook;
    completion_spy = (struct spy){0};
    CHECK_EQ(
        evo_offload(fixture.bridge, fixture.pool, wait_for_interrupt, record_completion, &hook), 0);
    wait_until_hook_is_set();
    CHECK_EQ(evo_pool_shutdown_now(fixture.pool), 0);
    run_loop();
    CHECK_COMPLETED(completion_spy, 0, EVO_ECANCELED);
}

LOOP_TEST(an_interrupt_hook_may_free_the_bridge_during_a_schedule_cancellation)
{
    evo_interrupt_fn hook = free_bridge_in_hook;
    completion_spy = (struct spy){0};
    evo_schedule *schedule =
        evo_schedule_new(fixture.bridge, fixture.pool, wait_for_interrupt, &hook,
                         &(evo_schedule_config){.done = record_completion});
    wait_until_hook_is_set();
    CHECK_EQ(evo_schedule_cancel(schedule), EVO_WAS_RUNNING);
    run_loop();
    CHECK_COMPLETED(completion_spy, 0, EVO_ECANCELED);
    evo_schedule_free(schedule);
}

static void free_bridge_on_error(int status, const char *label, void *arg, void *context)
{
    (void)status, (void)label, (void)arg, (void)context;
    free_bridge();
}

LOOP_TEST(on_error_may_free_the_bridge_during_a_shutdown)
{
    evo_pool *pool = POOL(.core_threads = 1, .on_error = free_bridge_on_error);
    struct spy queued_task = {0};
    block_workers(pool, 1);
    CHECK_EQ(evo_offload(fixture.bridge, pool, run_no_op, NULL, NULL), 0);
    offload_spy(pool, &queued_task);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    run_loop();
    CHECK_COMPLETED(queued_task, 0, EVO_ECANCELED);
}

static evo_job *interrupted_job;

static void check_waits_on_own_pool_fail(void *unused)
{
    (void)unused;
    CHECK_EQ(evo_execute(fixture.pool, run_no_op, NULL), EVO_EFULL);
    CHECK_EQ(evo_job_get(interrupted_job), EVO_EBLOCKING);
    CHECK_EQ(evo_pool_await_termination(fixture.pool, EVO_FOREVER), EVO_EBLOCKING);
    CHECK_EQ(evo_pool_free(fixture.pool), EVO_EBLOCKING);
}

POOL_TEST(an_interrupt_hook_cannot_wait_for_the_pool_that_waits_for_it)
{
    evo_interrupt_fn hook = check_waits_on_own_pool_fail;
    fixture.pool =
        POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE, .rejection = EVO_REJECT_WAIT);
    interrupted_job = submit_job(fixture.pool, wait_for_interrupt, &hook);
    gate_await_arrivals(&fixture.gate, 1);
    gate_open(&fixture.gate);
    CHECK_EQ(evo_job_cancel(interrupted_job), EVO_WAS_RUNNING);
    CHECK_EQ(finish_job(interrupted_job), EVO_ECANCELED);
    interrupted_job = NULL;
}
