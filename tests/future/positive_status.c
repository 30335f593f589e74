/* A positive result is a success in every layer. */
#include "future/stages.h"

#include <limits.h>

static const int positive_results[] = {1, 2, 3, -EVO_SCHEDULE_STOP, INT_MAX};

struct run_record {
    int result, run_count, status, hook_status;
};

static int stop_on_third_run(evo_task *task, void *arg)
{
    (void)task;
    struct run_record *run_record = arg;
    return ++run_record->run_count == 3 ? EVO_SCHEDULE_STOP : run_record->result;
}

static void record_status(int status, void *run_record)
{
    ((struct run_record *)run_record)->status = status;
}

static void record_hook_status(evo_task *task, int status, void *run_record, void *context)
{
    (void)task, (void)context;
    ((struct run_record *)run_record)->hook_status = status;
}

static void run_schedule(evo_pool *pool, struct run_record *run_record, int64_t period_ms)
{
    evo_schedule_config config = {.period_ms = period_ms, .done = record_status};
    evo_schedule *schedule =
        evo_schedule_new(fixture.bridge, pool, stop_on_third_run, run_record, &config);
    run_loop();
    evo_schedule_stats stats;
    CHECK_EQ(evo_schedule_get_stats(schedule, &stats), 0);
    CHECK_EQ(stats.failed, 0);
    evo_schedule_free(schedule);
}

LOOP_TEST(a_positive_result_does_not_stop_a_schedule_and_schedule_stop_is_not_a_failure)
{
    evo_pool *pool = POOL(.after_task = record_hook_status);
    for (int i = 0; i < COUNT_OF(positive_results); i++) {
        struct run_record periodic = {.result = positive_results[i], .status = -1};
        run_schedule(pool, &periodic, 1);
        CHECK(periodic.run_count == 3 && periodic.status == 0 && periodic.hook_status == 0);
        struct run_record one_shot = {.result = positive_results[i]};
        run_schedule(pool, &one_shot, 0);
        CHECK(one_shot.status == positive_results[i] &&
              one_shot.hook_status == positive_results[i]);
    }
    CHECK_EQ(get_pool_stats(pool).succeeded, 4 * COUNT_OF(positive_results));
    CHECK_EQ(get_unobserved_failures().count, 0);
}

static int check_own_function(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    evo_task_info info;
    CHECK_EQ(evo_pool_running_tasks(fixture.pool, &info, 1), 1);
    CHECK(info.work == check_own_function);
    return 0;
}

LOOP_TEST(a_scheduled_run_is_listed_under_its_own_function)
{
    evo_schedule *schedule =
        evo_schedule_new(fixture.bridge, fixture.pool, check_own_function, NULL, NULL);
    run_loop();
    CHECK_EQ(get_pool_stats(fixture.pool).succeeded, 1);
    evo_schedule_free(schedule);
}

static evo_future *start_attempt(evo_bridge *bridge, void *spy)
{
    return evo_submit(bridge, fixture.pool, run_spy, spy);
}

LOOP_TEST(a_positive_result_passes_through_offloads_and_chains_as_a_success)
{
    for (int i = 0; i < COUNT_OF(positive_results); i++) {
        int result = positive_results[i];
        struct spy work = {.result = result};
        struct spy recovery = {0};
        offload_spy(fixture.pool, &work);
        run_loop();
        CHECK_COMPLETED(work, 1, result);
        evo_future *future =
            add_pool_stage(evo_retry(fixture.bridge, start_attempt, &work, NULL), &work);
        future = evo_timeout(evo_delay(add_loop_stage(future, &work), 0), ONE_HOUR_MS);
        future = evo_any(fixture.bridge, (evo_future *[]){create_pending(), future}, 2);
        CHECK_EQ(run_chain(add_loop_recovery(
                     add_compose_stage(create_resolved_future(result), future), &recovery)),
                 result);
        CHECK(work.run_count == 4 && recovery.run_count == 0);
        CHECK_EQ(
            run_chain(evo_all(fixture.bridge, (evo_future *[]){create_resolved_future(result)}, 1)),
            0);
        CHECK_EQ(evo_finally(submit_spy(fixture.pool, &work), NULL, NULL), 0);
        run_loop();
    }
    CHECK_EQ(get_pool_stats(fixture.pool).failed + get_unobserved_failures().count +
                 log_get_line_count(),
             0);
}

POOL_TEST(a_positive_result_of_a_job_is_its_status_and_no_failure)
{
    evo_pool *pool = POOL(.core_threads = 1);
    struct spy work = {.result = 1};
    CHECK_EQ(run_on_pool(pool, run_spy, &work), 1);
    evo_job_free(submit_job(pool, run_spy, &work));
    CHECK_EQ(evo_execute(pool, run_spy, &work), 0);
    unblock_and_free_pool(pool);
    CHECK(work.run_count == 3 && get_unobserved_failures().count == 0);
}
