/* A hook may block. No task may wait for a hook while the pool could run that task on another
 * thread. These tests fail by hanging. */
#include "support/fixture.h"
#include "support/proc.h"

#include <evoffload/future.h>

static void block_on_error(int status, const char *label, void *arg, void *context)
{
    (void)status, (void)label, (void)arg, (void)context;
    gate_pass(&fixture.gate);
}

/* The job's handle is freed before the job fails, so its worker calls `on_error`. */
static void start_detached_failing_job(evo_pool *pool, struct spy *spy)
{
    spy->result = -EIO;
    evo_job_free(submit_job(pool, run_spy, spy));
    gate_await_arrivals(spy->gate, 1);
}

static void check_tasks_run_while_hook_blocks(evo_pool *pool)
{
    struct gate start_gate = GATE_CLOSED;
    struct spy failing_task = {.gate = &start_gate};
    start_detached_failing_job(pool, &failing_task);
    gate_open(&start_gate);
    gate_await_arrivals(&fixture.gate, 1);
    for (int i = 0; i < 3; i++)
        CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    unblock_and_free_pool(pool);
}

POOL_TEST(an_idle_thread_takes_a_task_while_another_is_in_a_hook)
{
    check_tasks_run_while_hook_blocks(
        POOL(.core_threads = 2, .prestart = true, .on_error = block_on_error));
}

POOL_TEST(a_pool_grows_for_a_task_while_its_thread_is_in_a_hook)
{
    check_tasks_run_while_hook_blocks(POOL(.max_threads = 2, .on_error = block_on_error));
}

POOL_TEST(queued_tasks_do_not_wait_for_a_hook)
{
    evo_pool *pool = POOL(.core_threads = 2, .on_error = block_on_error);
    struct gate start_gate = GATE_CLOSED;
    struct gate other_gate = GATE_CLOSED;
    struct spy failing_task = {.gate = &start_gate};
    struct spy queued_tasks[2] = {0};
    CHECK_EQ(evo_execute(pool, run_gated_task, &other_gate), 0);
    start_detached_failing_job(pool, &failing_task);
    evo_job *first_job = submit_job(pool, run_spy, &queued_tasks[0]);
    evo_job *second_job = submit_job(pool, run_spy, &queued_tasks[1]);
    gate_open(&start_gate);
    gate_await_arrivals(&fixture.gate, 1);
    gate_open(&other_gate);
    CHECK(finish_job(first_job) == 0 && finish_job(second_job) == 0);
    CHECK(queued_tasks[0].run_sequence < queued_tasks[1].run_sequence);
    CHECK_EQ(get_pool_stats(pool).succeeded, 3);
    unblock_and_free_pool(pool);
}

static evo_rejection count_loop_thread_calls(evo_pool *pool, void *arg,
                                             void *loop_thread_call_count)
{
    (void)pool, (void)arg;
    if (evo_on_loop_thread())
        increment_counter(loop_thread_call_count);
    return EVO_REJECT_ABORT;
}

LOOP_TEST(on_full_for_a_later_stage_runs_on_the_loop_and_preserves_the_value)
{
    atomic_int loop_thread_call_count = 0;
    struct gate start_gate = GATE_CLOSED;
    struct token token = {0};
    struct spy first_stage = {.gate = &start_gate, .output_token = &token};
    struct spy recovery_stage = {0};
    evo_pool *full_pool =
        POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE,
             .on_full = count_loop_thread_calls, .context = &loop_thread_call_count);
    block_workers(full_pool, 1);
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, run_spy, &first_stage);
    future = evo_recover_pool(evo_then_pool(future, full_pool, run_no_op, NULL), fixture.pool,
                              run_spy, &recovery_stage);
    CHECK_EQ(evo_finally(future, record_spy_completion, &recovery_stage), 0);
    gate_open(&start_gate);
    run_loop();
    CHECK_COMPLETED(recovery_stage, 1, 0);
    CHECK(recovery_stage.error == EVO_EFULL && recovery_stage.value == &token &&
          token.destroy_count == 1);
    CHECK_EQ(loop_thread_call_count, 1);
    CHECK_EQ(get_pool_stats(full_pool).rejected, 1);
}

LOOP_TEST(a_failure_that_is_reported_after_its_pool_was_freed_is_logged)
{
    struct spy failing_task = {.result = -EIO};
    CHECK_EQ(
        evo_finally(evo_submit(fixture.bridge, fixture.pool, run_spy, &failing_task), NULL, NULL),
        0);
    await_idle(fixture.pool);
    unblock_and_free_pool(fixture.pool);
    run_loop();
    CHECK_EQ(get_unobserved_failures().count, 0);
    CHECK(log_contains_and_clear("\"fixture\" failed"));
}

static void *free_job(void *job)
{
    evo_job_free(job);
    return NULL;
}

static atomic_int completed_free_count;

static void *free_pool(void *pool)
{
    CHECK_EQ(evo_pool_free(pool), 0);
    increment_counter(&completed_free_count);
    return NULL;
}

POOL_TEST(freeing_a_pool_waits_for_a_hook_on_another_thread)
{
    struct spy failing_task = {.result = -EIO};
    evo_pool *pool = disown_pool(POOL(.name = "hooked", .on_error = block_on_error));
    evo_job *job = submit_job(pool, run_spy, &failing_task);
    AWAIT(evo_job_is_done(job));
    pthread_t reporting_thread = thread_start(free_job, job);
    gate_await_arrivals(&fixture.gate, 1);
    pthread_t freeing_thread = thread_start(free_pool, pool);
    AWAIT(proc_count_threads("hooked-") == 0);
    sleep_ms(5);
    CHECK_EQ(completed_free_count, 0);
    gate_open(&fixture.gate);
    thread_join(reporting_thread);
    thread_join(freeing_thread);
}
