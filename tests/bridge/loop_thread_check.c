/* A loop thread never runs or waits for pool work. tests/future covers the same check for
 * chains. */
#include "support/fixture.h"

static evo_rejection get_policy_from_context(evo_pool *pool, void *arg, void *policy)
{
    (void)pool;
    (void)arg;
    return *(evo_rejection *)policy;
}

static void check_every_submission_is_rejected(evo_pool *pool)
{
    struct spy spy = {0};
    evo_pool *lane = evo_lane_new(pool, NULL);
    evo_job *job = evo_job_new(run_spy, &spy);
    evo_pool_stats stats_before = get_pool_stats(pool);
    uint64_t call_count = 3;
    CHECK_EQ(evo_execute(pool, run_spy, &spy), EVO_EFULL);
    CHECK_EQ(evo_execute(lane, run_spy, &spy), EVO_EFULL);
    CHECK_EQ(evo_job_submit(job, pool), EVO_EFULL);
    if (fixture.bridge) {
        CHECK_EQ(evo_offload(fixture.bridge, pool, run_spy, record_spy_completion, &spy),
                 EVO_EFULL);
        call_count++;
    }
    evo_pool_stats stats_after = get_pool_stats(pool);
    CHECK_EQ(stats_after.guarded - stats_before.guarded, call_count);
    CHECK_EQ(stats_after.rejected - stats_before.rejected, call_count);
    CHECK_EQ(stats_after.caller_ran + spy.run_count, 0);
    evo_job_free(job);
    CHECK_EQ(evo_pool_free(lane), 0);
}

static void check_blocking_policies_reject(void)
{
    evo_rejection policies[] = {EVO_REJECT_CALLER_RUNS, EVO_REJECT_WAIT};
    CHECK(evo_on_loop_thread());
    for (int i = 0; i < COUNT_OF(policies); i++) {
        evo_pool *pool_with_hook =
            POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE,
                 .on_full = get_policy_from_context, .context = &policies[i]);
        block_workers(pool_with_hook, 1);
        check_every_submission_is_rejected(pool_with_hook);
        check_every_submission_is_rejected(create_full_pool(policies[i]));
    }
}

LOOP_TEST(the_loop_thread_check_applies_before_dispatch)
{
    check_blocking_policies_reject();
}

LOOP_TEST(the_loop_thread_check_applies_after_dispatch)
{
    run_loop();
    check_blocking_policies_reject();
}

static void check_policies_in_callback(int status, void *unused)
{
    (void)status;
    (void)unused;
    check_blocking_policies_reject();
}

LOOP_TEST(the_loop_thread_check_applies_in_a_completion_callback)
{
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, check_policies_in_callback, NULL),
             0);
    run_loop();
}

static void check_policies_in_timer(evutil_socket_t fd, short events, void *unused)
{
    (void)fd;
    check_policies_in_callback(events, unused);
}

static void *run_loop_thread(void *unused)
{
    run_loop();
    return unused;
}

LOOP_TEST(the_loop_thread_check_applies_in_a_timer_on_a_new_dispatching_thread)
{
    call_after_ms(0, check_policies_in_timer, NULL);
    run_on_new_thread(run_loop_thread, NULL);
}

static void check_job_wait_is_rejected(int status, void *job)
{
    (void)status;
    CHECK_EQ(evo_job_get(job), EVO_EBLOCKING);
}

static void *free_bridge_on_thread(void *unused)
{
    free_bridge();
    return unused;
}

LOOP_TEST(the_loop_thread_check_applies_in_callbacks_of_a_free_on_another_thread)
{
    evo_job *job = submit_job(fixture.pool, run_no_op, NULL);
    CHECK_EQ(evo_post(fixture.bridge, check_job_wait_is_rejected, job), 0);
    run_on_new_thread(free_bridge_on_thread, NULL);
    CHECK_EQ(finish_job(job), 0);
}

static void *mark_thread_and_check_policies(void *unused)
{
    CHECK(!evo_on_loop_thread());
    evo_mark_loop_thread();
    evo_mark_loop_thread();
    struct event_base *base = event_base_new();
    evo_bridge_free(evo_bridge_new(base));
    event_base_free(base);
    check_blocking_policies_reject();
    return unused;
}

POOL_TEST(the_loop_thread_check_applies_permanently_to_a_marked_thread)
{
    run_on_new_thread(mark_thread_and_check_policies, NULL);
    CHECK(!evo_on_loop_thread());
}

static void *check_task_runs_on_caller(void *pool)
{
    struct spy spy = {0};
    CHECK_EQ(evo_execute(pool, run_spy, &spy), 0);
    CHECK(spy.run_count == 1 && is_current_thread(spy.run_thread));
    return NULL;
}

LOOP_TEST(the_loop_thread_check_does_not_apply_to_a_thread_without_a_bridge)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_CALLER_RUNS);
    run_on_new_thread(check_task_runs_on_caller, pool);
    evo_bridge *second_bridge = evo_bridge_new(fixture.base);
    free_bridge();
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_EFULL);
    evo_bridge_free(second_bridge);
    check_task_runs_on_caller(pool);
}

/* Regression test for the failure in netty issue 782: a blocking check that fired only
 * sometimes. */
LOOP_TEST(a_blocking_wait_on_a_loop_is_rejected_even_when_it_would_not_block)
{
    evo_job *job = submit_job(fixture.pool, run_gated_task, &fixture.gate);
    for (int is_finished = 0; is_finished < 2; is_finished++) {
        CHECK_LOGGED_ERROR(evo_job_get(job), EVO_EBLOCKING, "loop");
        CHECK_EQ(evo_job_get_within(job, 0), EVO_EBLOCKING);
        CHECK_LOGGED_ERROR(evo_pool_await_termination(fixture.pool, 0), EVO_EBLOCKING, "loop");
        CHECK_EQ(evo_job_try_get(job), is_finished ? 0 : EVO_EPENDING);
        gate_open(&fixture.gate);
        CHECK_EQ(evo_pool_shutdown(fixture.pool), 0);
        AWAIT(evo_job_is_done(job) && get_pool_stats(fixture.pool).terminated);
    }
    evo_job_free(job);
}

LOOP_TEST(a_job_that_a_loop_may_not_run_can_still_be_submitted)
{
    struct spy spy = {0};
    evo_job *job = evo_job_new(run_spy, &spy);
    CHECK_LOGGED_ERROR(evo_job_run(job), EVO_EBLOCKING, "loop");
    CHECK_EQ(evo_job_submit(job, fixture.pool), 0);
    AWAIT(evo_job_is_done(job));
    CHECK(spy.run_count == 1 && !is_current_thread(spy.run_thread));
    evo_job_free(job);
}

LOOP_TEST(freeing_a_busy_pool_on_a_loop_fails_and_logs_the_alternative)
{
    struct spy spy = {0};
    block_workers(fixture.pool, 1);
    CHECK_LOGGED_ERROR(evo_pool_free(fixture.pool), EVO_EBLOCKING, "evo_pool_shutdown_async");
    offload_spy(fixture.pool, &spy);
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
    drain_gate(fixture.pool);
    unblock_and_free_pool(fixture.pool);
}
