#include "support/fixture.h"

POOL_TEST(a_rejected_task_is_counted_and_no_callback_runs)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    struct spy rejected_task = {0};
    CHECK_EQ(evo_execute(pool, run_spy, &rejected_task), EVO_EFULL);
    CHECK_EQ(get_pool_stats(pool).rejected, 1);
    CHECK_EQ(get_pool_stats(pool).guarded, 0);
    CHECK_EQ(get_pool_stats(pool).submitted, 1);
    unblock_and_free_pool(pool);
    CHECK_EQ(rejected_task.run_count, 0);
    CHECK_EQ(get_unobserved_failures().count, 0);
}

POOL_TEST(caller_runs_runs_the_task_inside_the_call_and_counts_it)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_CALLER_RUNS);
    struct spy succeeding_task = {0};
    struct spy failing_task = {.result = -EIO};
    CHECK_EQ(evo_execute(pool, run_spy, &succeeding_task), 0);
    CHECK(succeeding_task.run_count == 1 && is_current_thread(succeeding_task.run_thread));
    CHECK_EQ(evo_execute(pool, run_spy, &failing_task), 0);
    CHECK_EQ(get_unobserved_failures().status, -EIO);

    evo_pool_stats stats = get_pool_stats(pool);
    CHECK_EQ(stats.caller_ran, 2);
    CHECK_EQ(stats.succeeded, 1);
    CHECK_EQ(stats.failed, 1);
    CHECK_EQ(stats.rejected, 0);
}

POOL_TEST(caller_runs_completes_a_job_inside_its_submit)
{
    struct spy spy = {.result = -EIO};
    evo_job *job = submit_job(create_full_pool(EVO_REJECT_CALLER_RUNS), run_spy, &spy);
    CHECK_EQ(evo_job_try_get(job), -EIO);
    evo_job_free(job);
}

POOL_TEST(caller_runs_queues_the_task_while_the_pool_has_capacity)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_CALLER_RUNS);
    struct spy spy = {0};
    CHECK_EQ(evo_execute(pool, run_spy, &spy), 0);
    unblock_and_free_pool(pool);
    CHECK(spy.run_count == 1 && !is_current_thread(spy.run_thread));
}

static void *execute_until_cancelled(void *pool)
{
    struct spy spy = {.waits_for_cancel = true};
    CHECK_EQ(evo_execute(pool, run_spy, &spy), 0);
    CHECK(spy.cancelled && is_current_thread(spy.run_thread));
    return NULL;
}

POOL_TEST(a_task_run_by_its_caller_is_listed_cancellable_and_awaited)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_CALLER_RUNS);
    pthread_t caller_thread = thread_start(execute_until_cancelled, pool);
    AWAIT(evo_pool_running_tasks(pool, NULL, 0) == 2);
    gate_open(&fixture.gate);
    evo_task_info task;
    AWAIT(evo_pool_running_tasks(pool, &task, 1) == 1);
    CHECK(strcmp(task.thread, "caller") == 0);

    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(evo_pool_await_termination(pool, 10), EVO_ETIMEDOUT);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    CHECK_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
    thread_join(caller_thread);
}

static int run_nested_task(evo_task *task, void *pool)
{
    static struct token token;
    struct spy nested_task = {0};
    evo_task_set_value(task, &token, token_destroy);
    CHECK_EQ(evo_execute(pool, run_spy, &nested_task), 0);
    CHECK(nested_task.run_count == 1 && is_current_thread(nested_task.run_thread));
    CHECK(nested_task.value == NULL && token.destroy_count == 0);
    return evo_task_sleep(task, 0);
}

POOL_TEST(caller_runs_on_a_worker_nests_inside_the_running_task)
{
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE,
                          .rejection = EVO_REJECT_CALLER_RUNS);
    CHECK_EQ(run_on_pool(pool, run_nested_task, pool), 0);
    CHECK_EQ(get_pool_stats(pool).succeeded, 2);
}

POOL_TEST(a_discarded_task_is_accepted_and_reported)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_DISCARD);
    struct spy spy = {0};
    CHECK_EQ(evo_execute(pool, run_spy, &spy), 0);
    CHECK_EQ(get_pool_stats(pool).discarded, 1);
    unblock_and_free_pool(pool);
    CHECK_EQ(spy.run_count, 0);
    CHECK_EQ(get_unobserved_failures().count, 1);
    CHECK_EQ(get_unobserved_failures().status, EVO_EDISCARDED);
    CHECK(get_unobserved_failures().arg == &spy);
}

/* Regression case from another project: Alibaba p3c issue 889. */
POOL_TEST(a_discarded_job_completes_with_ediscarded)
{
    CHECK_EQ(run_on_pool(create_full_pool(EVO_REJECT_DISCARD), run_no_op, NULL), EVO_EDISCARDED);

    evo_pool *pool = create_busy_pool(2, EVO_REJECT_DISCARD_OLDEST);
    evo_job *oldest_job = submit_job(pool, run_no_op, NULL);
    evo_job *middle_job = submit_job(pool, run_no_op, NULL);
    evo_job *newest_job = submit_job(pool, run_no_op, NULL);
    CHECK_EQ(finish_job(oldest_job), EVO_EDISCARDED);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(middle_job), 0);
    CHECK_EQ(finish_job(newest_job), 0);
}

/* In contrast, Java's DiscardOldestPolicy drops the head of a priority queue, which has the highest
 * priority. */
POOL_TEST(discard_oldest_drops_the_lowest_priority_task)
{
    evo_pool *pool = create_busy_pool(3, EVO_REJECT_DISCARD_OLDEST);
    evo_pool *high_priority_lane = LANE(pool, .priority = EVO_PRIORITY_HIGH);
    evo_job *high_priority_job = submit_job(high_priority_lane, run_no_op, NULL);
    evo_job *normal_priority_job = submit_job(pool, run_no_op, NULL);
    evo_job *low_priority_job =
        submit_job(LANE(pool, .priority = EVO_PRIORITY_LOW), run_no_op, NULL);

    CHECK_EQ(evo_execute(high_priority_lane, run_no_op, NULL), 0);
    CHECK_EQ(finish_job(low_priority_job), EVO_EDISCARDED);
    CHECK(!evo_job_is_done(normal_priority_job));
    CHECK_EQ(evo_execute(high_priority_lane, run_no_op, NULL), 0);
    CHECK_EQ(finish_job(normal_priority_job), EVO_EDISCARDED);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(high_priority_job), 0);
}

POOL_TEST(discard_oldest_never_drops_a_higher_priority_task_for_a_lower_one)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_DISCARD_OLDEST);
    evo_job *high_priority_job =
        submit_job(LANE(pool, .priority = EVO_PRIORITY_HIGH), run_no_op, NULL);
    evo_job *low_priority_job =
        submit_job(LANE(pool, .priority = EVO_PRIORITY_LOW), run_no_op, NULL);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(high_priority_job), 0);
    CHECK_EQ(finish_job(low_priority_job), EVO_EDISCARDED);
}

struct waiter {
    evo_pool *pool;
    struct spy spy;
    atomic_int return_count;
    int status;
};

static void *execute_spy(void *arg)
{
    struct waiter *waiter = arg;
    waiter->status = evo_execute(waiter->pool, run_spy, &waiter->spy);
    increment_counter(&waiter->return_count);
    return NULL;
}

static pthread_t start_waiter_thread(struct waiter *waiter)
{
    pthread_t thread = thread_start(execute_spy, waiter);
    AWAIT(get_pool_stats(waiter->pool).waiting_submitters == 1);
    CHECK_EQ(waiter->return_count, 0);
    return thread;
}

POOL_TEST(the_wait_policy_blocks_the_caller_until_a_task_completes)
{
    struct waiter waiter = {.pool = create_full_pool(EVO_REJECT_WAIT)};
    pthread_t thread = start_waiter_thread(&waiter);
    gate_open(&fixture.gate);
    thread_join(thread);
    unblock_and_free_pool(waiter.pool);
    CHECK_EQ(waiter.status, 0);
    CHECK_EQ(waiter.spy.run_count, 1);
}

POOL_TEST(a_waiting_caller_takes_the_slot_that_a_cancel_frees)
{
    struct waiter waiter = {.pool = create_busy_pool(1, EVO_REJECT_WAIT)};
    evo_job *queued_job = submit_job(waiter.pool, run_no_op, NULL);
    pthread_t thread = start_waiter_thread(&waiter);
    CHECK_EQ(evo_job_cancel(queued_job), EVO_WAS_QUEUED);
    thread_join(thread);
    CHECK_EQ(waiter.status, 0);
    evo_job_free(queued_job);
    unblock_and_free_pool(waiter.pool);
}

POOL_TEST(a_waiting_caller_uses_capacity_added_by_reconfigure)
{
    struct waiter waiter = {.pool = create_full_pool(EVO_REJECT_WAIT)};
    pthread_t thread = start_waiter_thread(&waiter);
    evo_pool_config config = get_pool_config(waiter.pool);
    config.queue_capacity = 1;
    CHECK_EQ(evo_pool_reconfigure(waiter.pool, &config), 0);
    thread_join(thread);
    CHECK_EQ(waiter.status, 0);
    unblock_and_free_pool(waiter.pool);
}

POOL_TEST(shutdown_wakes_a_waiting_caller_with_eshutdown)
{
    struct waiter waiter = {.pool = create_full_pool(EVO_REJECT_WAIT)};
    pthread_t thread = start_waiter_thread(&waiter);
    CHECK_EQ(evo_pool_shutdown(waiter.pool), 0);
    thread_join(thread);
    CHECK_EQ(waiter.status, EVO_ESHUTDOWN);
    unblock_and_free_pool(waiter.pool);
    CHECK_EQ(waiter.spy.run_count, 0);
}

static void *execute_many_tasks(void *pool)
{
    for (int i = 0; i < 2000; i++)
        CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    return NULL;
}

POOL_TEST(all_waiting_callers_are_admitted_to_a_small_pool)
{
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = 1, .rejection = EVO_REJECT_WAIT);
    pthread_t threads[4];
    for (int i = 0; i < COUNT_OF(threads); i++)
        threads[i] = thread_start(execute_many_tasks, pool);
    for (int i = 0; i < COUNT_OF(threads); i++)
        thread_join(threads[i]);
    await_idle(pool);
    CHECK_EQ(get_pool_stats(pool).succeeded, 8000);
    CHECK(get_pool_stats(pool).peak_queued <= 1);
}

static int execute_on_pool(evo_task *task, void *pool)
{
    (void)task;
    return evo_execute(pool, run_no_op, NULL);
}

POOL_TEST(a_worker_does_not_wait_for_capacity_in_its_own_pool)
{
    evo_pool *pool =
        POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE, .rejection = EVO_REJECT_WAIT);
    CHECK_EQ(run_on_pool(pool, execute_on_pool, pool), EVO_EFULL);
    CHECK_EQ(run_on_pool(pool, execute_on_pool, LANE(pool, 0)), EVO_EFULL);
    CHECK_EQ(get_pool_stats(pool).guarded, 2);
}

struct handler {
    evo_rejection policy_to_return;
    evo_job *job_to_cancel;
    bool shuts_down;
    int call_count;
    evo_pool *pool;
    void *arg;
    pthread_t thread;
};

static evo_rejection on_pool_full(evo_pool *pool, void *arg, void *context)
{
    struct handler *handler = context;
    handler->call_count++;
    handler->pool = pool;
    handler->arg = arg;
    handler->thread = pthread_self();
    if (handler->job_to_cancel)
        CHECK_EQ(evo_job_cancel(handler->job_to_cancel), EVO_WAS_QUEUED);
    if (handler->shuts_down)
        CHECK_EQ(evo_pool_shutdown(pool), 0);
    return handler->policy_to_return;
}

/* Creates a full pool whose on_full hook uses `handler`, and returns its one queued job. */
static evo_job *create_full_pool_with_handler(struct handler *handler, evo_pool **pool)
{
    *pool = POOL(.core_threads = 1, .queue_capacity = 1, .rejection = EVO_REJECT_DISCARD,
                 .on_full = on_pool_full, .context = handler);
    block_workers(*pool, 1);
    evo_job *queued_job = submit_job(*pool, run_no_op, NULL);
    CHECK_EQ(handler->call_count, 0);
    return queued_job;
}

POOL_TEST(a_custom_handler_selects_the_policy_for_each_task)
{
    struct handler handler = {.policy_to_return = EVO_REJECT_ABORT};
    struct spy spy = {0};
    evo_pool *pool;
    evo_job *queued_job = create_full_pool_with_handler(&handler, &pool);

    CHECK_EQ(evo_execute(pool, run_spy, &spy), EVO_EFULL);
    CHECK(handler.pool == pool && handler.arg == &spy && is_current_thread(handler.thread));
    handler.policy_to_return = EVO_REJECT_CALLER_RUNS;
    CHECK_EQ(evo_execute(pool, run_spy, &spy), 0);
    CHECK_EQ(spy.run_count, 1);
    handler.policy_to_return = EVO_REJECT_DISCARD;
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), EVO_EDISCARDED);
    handler.policy_to_return = EVO_REJECT_DISCARD_OLDEST;
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    CHECK_EQ(finish_job(queued_job), EVO_EDISCARDED);
    handler.policy_to_return = (evo_rejection)99;
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_EFULL);
    CHECK_EQ(handler.call_count, 5);
}

POOL_TEST(a_task_is_admitted_if_its_handler_freed_a_slot)
{
    struct handler handler = {.policy_to_return = EVO_REJECT_ABORT};
    evo_pool *pool;
    handler.job_to_cancel = create_full_pool_with_handler(&handler, &pool);
    evo_job *job = submit_job(pool, run_no_op, NULL);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(job), 0);
    evo_job_free(handler.job_to_cancel);
}

POOL_TEST(a_task_is_rejected_if_its_handler_shut_down_the_pool)
{
    struct handler handler = {.policy_to_return = EVO_REJECT_CALLER_RUNS, .shuts_down = true};
    evo_pool *pool;
    evo_job_free(create_full_pool_with_handler(&handler, &pool));
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_ESHUTDOWN);
}

POOL_TEST(discard_oldest_from_a_handler_with_nothing_queued_drops_the_new_task)
{
    struct handler handler = {.policy_to_return = EVO_REJECT_DISCARD_OLDEST};
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE,
                          .on_full = on_pool_full, .context = &handler);
    block_workers(pool, 1);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), EVO_EDISCARDED);
}
