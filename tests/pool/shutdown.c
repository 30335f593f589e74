#include "support/fixture.h"

POOL_TEST(shutdown_rejects_new_tasks_and_drains_the_queue)
{
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    struct spy queued_task = {0};
    CHECK_EQ(evo_execute(pool, run_spy, &queued_task), 0);
    CHECK(!get_pool_stats(pool).shut_down);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_ESHUTDOWN);
    CHECK(get_pool_stats(pool).shut_down && !get_pool_stats(pool).terminated);

    gate_open(&fixture.gate);
    CHECK_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
    CHECK(queued_task.run_count == 1 && !queued_task.cancelled);
    CHECK(get_pool_stats(pool).terminated);
    CHECK_EQ(get_pool_stats(pool).threads, 0);
    CHECK_EQ(get_pool_stats(pool).rejected, 1);
}

/* In contrast, Java throws RejectedExecutionException in both cases. */
POOL_TEST(full_and_shut_down_are_different_errors)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_EFULL);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_ESHUTDOWN);
}

/* In contrast, Java's CallerRunsPolicy and DiscardPolicy silently drop the task. */
POOL_TEST(every_policy_returns_eshutdown_after_shutdown)
{
    for (int policy = EVO_REJECT_ABORT; policy <= EVO_REJECT_WAIT; policy++) {
        evo_pool *pool = create_busy_pool(1, (evo_rejection)policy);
        CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
        CHECK_EQ(evo_pool_shutdown(pool), 0);
        CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_ESHUTDOWN);
        CHECK_EQ(get_pool_stats(pool).queued, 1);
        CHECK_EQ(get_pool_stats(pool).submitted, 2);
    }
}

/* In contrast, Java's shutdownNow() leaves the futures of queued tasks pending. */
POOL_TEST(shutdown_now_completes_queued_jobs_as_cancelled)
{
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    evo_pool *lane = LANE(pool, .width = 1);
    evo_job *jobs[] = {submit_job(pool, run_no_op, NULL), submit_job(lane, run_no_op, NULL),
                       submit_job(lane, run_no_op, NULL)};
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    for (int i = 0; i < COUNT_OF(jobs); i++)
        CHECK_EQ(finish_job(jobs[i]), EVO_ECANCELED);
    CHECK_EQ(get_pool_stats(pool).cancelled, 3);
    CHECK_EQ(evo_execute(lane, run_no_op, NULL), EVO_ESHUTDOWN);
}

POOL_TEST(shutdown_now_reports_unobserved_tasks_to_the_error_hook)
{
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    struct spy queued_task = {0};
    CHECK_EQ(evo_execute(pool, run_spy, &queued_task), 0);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    unblock_and_free_pool(pool);
    CHECK_EQ(queued_task.run_count, 0);
    CHECK_EQ(get_unobserved_failures().count, 1);
    CHECK(get_unobserved_failures().status == EVO_ECANCELED &&
          get_unobserved_failures().arg == &queued_task);
}

POOL_TEST(shutdown_now_signals_running_work_which_reports_its_own_status)
{
    evo_pool *pool = POOL(0);
    struct spy running_task = {.waits_for_cancel = true, .result = 0};
    evo_job *job = submit_job(pool, run_spy, &running_task);
    AWAIT(running_task.run_count == 1);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(evo_job_get_within(job, 5), EVO_EPENDING);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    CHECK_EQ(finish_job(job), 0);
    CHECK_EQ(get_pool_stats(pool).succeeded, 1);
}

POOL_TEST(shutdown_is_idempotent)
{
    evo_pool *pool = POOL(0);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(evo_pool_shutdown_now(pool), 0);
        CHECK_EQ(evo_pool_shutdown(pool), 0);
        CHECK_EQ(evo_pool_await_termination(pool, 0), 0);
    }
    CHECK_EQ(evo_pool_reconfigure(pool, &(evo_pool_config){0}), EVO_ESHUTDOWN);
}

POOL_TEST(awaiting_termination_times_out_but_not_early)
{
    evo_pool *pool = POOL(0);
    CHECK_EQ(evo_pool_await_termination(pool, 0), EVO_ETIMEDOUT);
    block_workers(pool, 1);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    int64_t start_ns = get_time_ns();
    CHECK_EQ(evo_pool_await_termination(pool, 15), EVO_ETIMEDOUT);
    CHECK(get_elapsed_ms(start_ns) >= 15);
}

static void *await_termination(void *pool)
{
    CHECK_EQ(evo_pool_await_termination(pool, EVO_MAX_DURATION_MS), 0);
    return NULL;
}

POOL_TEST(termination_wakes_every_thread_that_awaits_it)
{
    evo_pool *pool = POOL(0);
    pthread_t first_thread = thread_start(await_termination, pool);
    pthread_t second_thread = thread_start(await_termination, pool);
    sleep_ms(5);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    thread_join(first_thread);
    thread_join(second_thread);
}

POOL_TEST(freeing_a_pool_finishes_its_accepted_work)
{
    evo_pool *pool = POOL(.core_threads = 2);
    atomic_int run_count = 0;
    for (int i = 0; i < 1000; i++)
        CHECK_EQ(evo_execute(pool, count_work, &run_count), 0);
    unblock_and_free_pool(pool);
    CHECK_EQ(run_count, 1000);
}

static int wait_for_own_pool(evo_task *task, void *pool)
{
    (void)task;
    CHECK_EQ(evo_pool_await_termination(pool, 0), EVO_EBLOCKING);
    return evo_pool_free(pool);
}

POOL_TEST(a_worker_can_neither_free_nor_await_its_own_pool)
{
    evo_pool *pool = POOL(0);
    CHECK_EQ(run_on_pool(pool, wait_for_own_pool, pool), EVO_EBLOCKING);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
}

POOL_TEST(a_task_run_by_its_caller_can_neither_free_nor_await_its_pool)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_CALLER_RUNS);
    CHECK_EQ(run_on_pool(pool, wait_for_own_pool, pool), EVO_EBLOCKING);
}

static int stop_pool(evo_task *task, void *pool)
{
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    return evo_task_cancelled(task) ? EVO_ECANCELED : 0;
}

POOL_TEST(a_worker_may_shut_down_its_own_pool)
{
    evo_pool *pool = POOL(0);
    CHECK_EQ(run_on_pool(pool, stop_pool, pool), EVO_ECANCELED);
    CHECK_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
}

struct submit_load {
    evo_pool *pool;
    atomic_int accepted_count;
    atomic_int run_count;
};

static void *submit_until_shutdown(void *arg)
{
    struct submit_load *load = arg;
    while (evo_execute(load->pool, count_work, &load->run_count) == 0)
        increment_counter(&load->accepted_count);
    return NULL;
}

POOL_TEST(a_task_that_races_with_shutdown_is_rejected_or_completes_once)
{
    for (int iteration = 0; iteration < 60; iteration++) {
        struct submit_load load = {
            .pool = POOL(.core_threads = 2, .queue_capacity = 16, .rejection = EVO_REJECT_WAIT)};
        int initial_failure_count = get_unobserved_failures().count;
        pthread_t first_thread = thread_start(submit_until_shutdown, &load);
        pthread_t second_thread = thread_start(submit_until_shutdown, &load);
        AWAIT(load.accepted_count >= iteration);
        CHECK_EQ(iteration % 2 ? evo_pool_shutdown(load.pool) : evo_pool_shutdown_now(load.pool),
                 0);
        thread_join(first_thread);
        thread_join(second_thread);
        unblock_and_free_pool(load.pool);
        CHECK_EQ(load.run_count + get_unobserved_failures().count - initial_failure_count,
                 load.accepted_count);
    }
}
