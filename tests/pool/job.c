#include "support/fixture.h"

#include <sched.h>

POOL_TEST(every_get_returns_the_unchanged_status_of_the_job)
{
    const int results[] = {0, -ENOENT, -ECANCELED, EVO_EFULL, EVO_EAI(-2)};
    evo_pool *pool = POOL(0);
    for (int i = 0; i < COUNT_OF(results); i++) {
        struct spy spy = {.result = results[i]};
        evo_job *job = submit_job(pool, run_spy, &spy);
        CHECK_EQ(evo_job_get(job), results[i]);
        CHECK_EQ(evo_job_get_within(job, 0), results[i]);
        CHECK_EQ(evo_job_try_get(job), results[i]);
        CHECK(evo_job_is_done(job) && !is_current_thread(spy.run_thread));
        evo_job_free(job);
    }
    unblock_and_free_pool(pool);
    CHECK_EQ(get_unobserved_failures().count, 0);
}

POOL_TEST(an_unfinished_job_is_pending_and_a_timed_get_is_not_early)
{
    evo_job *job = submit_job(POOL(0), run_gated_task, &fixture.gate);
    CHECK(!evo_job_is_done(job));
    CHECK_EQ(evo_job_try_get(job), EVO_EPENDING);
    int64_t start_ns = get_time_ns();
    CHECK_EQ(evo_job_get_within(job, 15), EVO_EPENDING);
    CHECK(get_elapsed_ms(start_ns) >= 15);
    gate_open(&fixture.gate);
    CHECK_EQ(evo_job_get_within(job, EVO_MAX_DURATION_MS), 0);
    evo_job_free(job);
}

static void *wait_for_eio(void *job)
{
    CHECK_EQ(evo_job_get(job), -EIO);
    return NULL;
}

POOL_TEST(a_job_can_run_on_any_thread_while_other_threads_wait_for_it)
{
    struct token token = {0};
    struct spy spy = {.result = -EIO, .output_token = &token};
    evo_job *job = evo_job_new(run_spy, &spy);
    pthread_t first_thread = thread_start(wait_for_eio, job);
    pthread_t second_thread = thread_start(wait_for_eio, job);
    CHECK_EQ(evo_job_get_within(job, 5), EVO_EPENDING);
    CHECK_EQ(evo_job_run(job), 0);
    CHECK(is_current_thread(spy.run_thread));
    CHECK_EQ(token.destroy_count, 1);
    thread_join(first_thread);
    thread_join(second_thread);
    evo_job_free(job);
}

static void check_restart_fails_and_free(evo_job *job, evo_pool *pool)
{
    CHECK_EQ(evo_job_run(job), -EALREADY);
    CHECK_EQ(evo_job_submit(job, pool), -EALREADY);
    evo_job_free(job);
}

POOL_TEST(a_job_that_was_submitted_run_or_cancelled_cannot_start_again)
{
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    atomic_int run_count = 0;
    check_restart_fails_and_free(submit_job(pool, count_work, &run_count), pool);

    evo_job *job = evo_job_new(count_work, &run_count);
    CHECK_EQ(evo_job_run(job), 0);
    check_restart_fails_and_free(job, pool);

    job = evo_job_new(count_work, &run_count);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_QUEUED);
    CHECK_EQ(evo_job_get(job), EVO_ECANCELED);
    check_restart_fails_and_free(job, pool);
    unblock_and_free_pool(pool);
    CHECK_EQ(run_count, 2);
}

POOL_TEST(a_rejected_job_can_be_submitted_again)
{
    evo_pool *stopped_pool = POOL(0);
    evo_job *job = evo_job_new(run_no_op, NULL);
    CHECK_EQ(evo_pool_shutdown(stopped_pool), 0);
    CHECK_EQ(evo_job_submit(job, stopped_pool), EVO_ESHUTDOWN);
    CHECK_EQ(evo_job_submit(job, create_full_pool(EVO_REJECT_ABORT)), EVO_EFULL);
    CHECK(!evo_job_is_done(job));
    CHECK_EQ(evo_job_submit(job, POOL(0)), 0);
    CHECK_EQ(finish_job(job), 0);
}

/* In contrast, a cancelled task in a Java executor keeps its queue slot. */
POOL_TEST(cancelling_a_queued_job_frees_its_slot_synchronously)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct spy spy = {0};
    evo_job *job = submit_job(pool, run_spy, &spy);
    CHECK_EQ(fill_pool(pool), 0);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_QUEUED);
    CHECK_EQ(evo_job_try_get(job), EVO_ECANCELED);
    CHECK_EQ(fill_pool(pool), 1);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_FINISHED);
    evo_job_free(job);
    unblock_and_free_pool(pool);
    CHECK_EQ(spy.run_count, 0);
}

POOL_TEST(a_cancelled_job_that_runs_to_completion_reports_success)
{
    struct spy spy = {.gate = &fixture.gate};
    evo_job *job = submit_job(POOL(0), run_spy, &spy);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
    CHECK(!evo_job_is_done(job));
    gate_open(&fixture.gate);
    CHECK_EQ(evo_job_get(job), 0);
    CHECK(spy.cancelled);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_FINISHED);
    CHECK_EQ(finish_job(job), 0);
}

static void *run_job(void *job)
{
    CHECK_EQ(evo_job_run(job), 0);
    return NULL;
}

POOL_TEST(a_job_that_runs_without_a_pool_can_be_cancelled)
{
    struct spy spy = {.waits_for_cancel = true, .result = EVO_ECANCELED};
    evo_job *job = evo_job_new(run_spy, &spy);
    pthread_t thread = thread_start(run_job, job);
    AWAIT(spy.run_count == 1);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
    CHECK_EQ(finish_job(job), EVO_ECANCELED);
    thread_join(thread);
}

POOL_TEST(cancel_returns_an_accurate_state_when_it_races_with_the_start)
{
    evo_pool *pool = POOL(.core_threads = 2);
    for (int i = 0; i < 5000; i++) {
        struct spy spy = {0};
        evo_job *job = submit_job(pool, run_spy, &spy);
        for (int yield_count = i % 4; yield_count > 0 && spy.run_count == 0; yield_count--)
            sched_yield();
        bool was_queued = evo_job_cancel(job) == EVO_WAS_QUEUED;
        CHECK_EQ(finish_job(job), was_queued ? EVO_ECANCELED : 0);
        CHECK_EQ(spy.run_count, !was_queued);
    }
}

static void *cancel_job(void *job)
{
    CHECK(evo_job_cancel(job) > 0);
    return NULL;
}

POOL_TEST(a_cancel_that_races_with_submit_completes_the_job_once)
{
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    for (int i = 0; i < 300; i++) {
        evo_job *job = evo_job_new(run_no_op, NULL);
        pthread_t cancel_thread = thread_start(cancel_job, job);
        if (i % 2)
            sched_yield();
        int status = evo_job_submit(job, pool);
        CHECK(status == 0 || status == -EALREADY);
        thread_join(cancel_thread);
        CHECK_EQ(finish_job(job), EVO_ECANCELED);
    }
    CHECK_EQ(get_pool_stats(pool).queued, 0);
}

POOL_TEST(a_freed_job_still_runs_and_its_failure_is_reported)
{
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    struct spy spy = {.result = -EIO};
    evo_job_free(submit_job(pool, run_spy, &spy));
    unblock_and_free_pool(pool);
    CHECK_EQ(spy.run_count, 1);
    CHECK_EQ(get_unobserved_failures().count, 1);
    CHECK(get_unobserved_failures().status == -EIO && get_unobserved_failures().arg == &spy);
}

POOL_TEST(an_unobserved_failure_is_reported_when_the_job_is_freed)
{
    evo_pool *pool = POOL(0);
    struct spy spy = {.result = -EIO};
    evo_job *job = submit_job(pool, run_spy, &spy);
    AWAIT(evo_job_is_done(job));
    CHECK_EQ(get_unobserved_failures().count, 0);
    evo_job_free(job);
    unblock_and_free_pool(pool);
    CHECK_EQ(get_unobserved_failures().count, 1);
}

POOL_TEST(a_job_that_was_cancelled_is_not_reported)
{
    evo_pool *pool = POOL(0);
    struct spy spy = {.waits_for_cancel = true, .result = EVO_ECANCELED};
    evo_job *job = submit_job(pool, run_spy, &spy);
    AWAIT(spy.run_count == 1);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
    evo_job_free(job);
    unblock_and_free_pool(pool);
    CHECK_EQ(get_unobserved_failures().count, 0);
}

POOL_TEST(a_job_outlives_its_pool)
{
    evo_pool *pool = POOL(0);
    evo_job *job = submit_job(pool, run_no_op, NULL);
    unblock_and_free_pool(pool);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_FINISHED);
    CHECK_EQ(finish_job(job), 0);
}

POOL_TEST(a_job_that_never_started_can_be_freed)
{
    struct spy spy = {0};
    evo_job_free(evo_job_new(run_spy, &spy));
    CHECK_EQ(spy.run_count + log_get_line_count(), 0);
}

static int wait_for_job(evo_task *task, void *job)
{
    (void)task;
    int status = evo_job_get(*(evo_job **)job);
    CHECK_EQ(evo_job_get_within(*(evo_job **)job, 1), status);
    return status;
}

/* Regression case from another project: node-sass issue 857. */
POOL_TEST(a_worker_cannot_wait_for_its_own_pool_even_for_a_finished_job)
{
    evo_pool *pool = POOL(.core_threads = 4);
    evo_job *job = submit_job(LANE(pool, .width = 1), run_gated_task, &fixture.gate);
    CHECK_EQ(run_on_pool(pool, wait_for_job, &job), EVO_EBLOCKING);
    gate_open(&fixture.gate);
    CHECK_EQ(run_on_pool(POOL(.name = "other"), wait_for_job, &job), 0);
    CHECK_EQ(run_on_pool(pool, wait_for_job, &job), EVO_EBLOCKING);
    evo_job_free(job);
}

POOL_TEST(a_job_cannot_wait_for_itself)
{
    evo_job *job = evo_job_new(wait_for_job, &job);
    CHECK_EQ(evo_job_run(job), 0);
    CHECK_EQ(finish_job(job), EVO_EBLOCKING);
}
