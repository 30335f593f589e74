#include "os/cpu_usage.h"
#include "support/fixture.h"
#include "support/tick.h"

/* Regression cases from another library: libuv issues 1144 and 3741. */
POOL_TEST(saturation_is_reported_in_the_oldest_ages_and_the_queue_wait)
{
    wait_for_next_clock_tick();
    /* Ages start from the coarse clock, which lags by an unbounded time on a virtual machine. */
    uint64_t start_ns = evo_get_coarse_time_ns();
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    CHECK_EQ(get_pool_stats(pool).oldest_queued_ns, 0);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    sleep_ms(40);
    CHECK_EQ(evo_execute(LANE(pool, .priority = EVO_PRIORITY_HIGH), run_no_op, NULL), 0);

    evo_pool_stats stats = get_pool_stats(pool);
    uint64_t min_age_ns = 40 * NS_PER_MS;
    uint64_t max_age_ns = evo_get_time_ns() - start_ns;
    CHECK(stats.oldest_queued_ns >= min_age_ns && stats.oldest_queued_ns <= max_age_ns);
    CHECK(stats.oldest_running_ns >= min_age_ns && stats.oldest_running_ns <= max_age_ns);

    drain_gate(pool);
    stats = get_pool_stats(pool);
    CHECK_EQ(stats.oldest_queued_ns + stats.oldest_running_ns, 0);
    CHECK(evo_histogram_quantile(&stats.queue_wait, 1) >= 40 * NS_PER_MS);
    CHECK(stats.run_time.sum_ns >= 40 * NS_PER_MS);
}

POOL_TEST(a_task_in_a_lane_backlog_counts_in_the_oldest_queued_age)
{
    evo_pool *lane = LANE(POOL(0), .width = 1);
    block_workers(lane, 1);
    CHECK_EQ(evo_execute(lane, run_no_op, NULL), 0);
    AWAIT(get_pool_stats(lane).oldest_queued_ns > 0);
}

static uint64_t sum_buckets(const evo_histogram *histogram)
{
    uint64_t sum = 0;
    for (int i = 0; i < EVO_HISTOGRAM_BUCKETS; i++)
        sum += histogram->buckets[i];
    return sum;
}

static void *submit_100_tasks(void *pool)
{
    for (int i = 0; i < 100; i++)
        CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    return NULL;
}

POOL_TEST(every_task_is_timed_under_light_load)
{
    evo_pool *pool = POOL(.keepalive_ms = 1);
    run_on_new_thread(submit_100_tasks, pool);
    /* The statistics include the samples of threads that have exited. */
    AWAIT(get_pool_stats(pool).threads == 0);
    evo_pool_stats stats = get_pool_stats(pool);
    CHECK_EQ(stats.queue_wait.count, 100);
    CHECK_EQ(stats.run_time.count, 100);
    CHECK_EQ(sum_buckets(&stats.queue_wait), 100);
    CHECK_EQ(sum_buckets(&stats.run_time), 100);
}

POOL_TEST(sampling_under_heavy_load_approximates_the_task_count)
{
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = EVO_QUEUE_UNBOUNDED);
    for (int i = 0; i < 1000; i++)
        submit_100_tasks(pool);
    await_idle(pool);
    evo_histogram run_time = get_pool_stats(pool).run_time;
    /* The tolerance is eight standard deviations of the sampled count. */
    CHECK(run_time.count > 80000 && run_time.count < 120000);
    CHECK_EQ(sum_buckets(&run_time), run_time.count);
}

static int sleep_3_ms(evo_task *task, void *unused)
{
    (void)unused;
    return evo_task_sleep(task, 3);
}

POOL_TEST(a_duration_is_recorded_in_the_bucket_that_bounds_it)
{
    evo_pool *pool = POOL(0);
    wait_for_next_clock_tick();
    CHECK_EQ(run_on_pool(pool, sleep_3_ms, NULL), 0);
    evo_histogram run_time = get_pool_stats(pool).run_time;
    uint64_t upper_bound_ns = evo_histogram_quantile(&run_time, 0.5);
    CHECK(run_time.sum_ns >= 3 * NS_PER_MS);
    CHECK(run_time.sum_ns <= upper_bound_ns && run_time.sum_ns > upper_bound_ns / 2);
}

TEST(a_quantile_is_the_upper_bound_of_its_bucket)
{
    evo_histogram histogram = {0};
    CHECK_EQ(evo_histogram_quantile(&histogram, 0.5), 0);
    histogram = (evo_histogram){.count = 100, .buckets = {[1] = 50, [4] = 49, [10] = 1}};
    CHECK_EQ(evo_histogram_quantile(&histogram, 0), 2000);
    CHECK_EQ(evo_histogram_quantile(&histogram, 0.5), 2000);
    CHECK_EQ(evo_histogram_quantile(&histogram, 0.505), 16000);
    CHECK_EQ(evo_histogram_quantile(&histogram, 0.99), 16000);
    CHECK_EQ(evo_histogram_quantile(&histogram, 1), 1024000);

    histogram = (evo_histogram){.count = 1, .buckets = {[EVO_HISTOGRAM_BUCKETS - 1] = 1}};
    CHECK(evo_histogram_quantile(&histogram, 1) > UINT64_C(1000) << (EVO_HISTOGRAM_BUCKETS - 2));
}

static void *submit_and_cancel_jobs(void *pool)
{
    for (int i = 0; i < 4000; i++) {
        evo_job *job = submit_job(pool, run_no_op, NULL);
        if (i % 3 == 0)
            evo_job_cancel(job);
        evo_job_free(job);
    }
    return NULL;
}

POOL_TEST(every_statistics_snapshot_is_consistent_under_load)
{
    evo_pool *pool = POOL(.core_threads = 1, .max_threads = 3, .queue_capacity = 8,
                          .rejection = EVO_REJECT_DISCARD_OLDEST);
    pthread_t first_thread = thread_start(submit_and_cancel_jobs, pool);
    pthread_t second_thread = thread_start(submit_and_cancel_jobs, pool);
    for (evo_pool_stats previous = {0}; previous.submitted < 8000;) {
        evo_pool_stats current = get_pool_stats(pool);
        CHECK(current.active <= 3 && current.queued <= 8 && current.threads <= 3);
        CHECK(current.active <= current.peak_active && current.queued <= current.peak_queued);
        CHECK(current.submitted >= previous.submitted && current.succeeded >= previous.succeeded);
        previous = current;
        sleep_ms(0);
    }
    thread_join(first_thread);
    thread_join(second_thread);
}

static int compute_3_ms(evo_task *task, void *unused)
{
    uint64_t end_ns = evo_read_clock_ns(CLOCK_THREAD_CPUTIME_ID) + 3 * EVO_MS;
    while (evo_read_clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
        continue;
    return run_no_op(task, unused);
}

static int suggest_threads_after_10_tasks(evo_pool *pool, evo_work_fn work)
{
    CHECK_EQ(evo_pool_suggest_threads(pool), EVO_EPENDING);
    wait_for_next_clock_tick();
    for (int i = 0; i < 10; i++)
        CHECK_EQ(run_on_pool(pool, work, NULL), 0);
    return evo_pool_suggest_threads(pool);
}

/* A stall of the machine counts as waiting or as computing, so this test and the next derive their
 * bounds from measured times. Without a stall, this bound is close to the CPU count. */
POOL_TEST(thread_suggestion_for_cpu_bound_tasks_is_near_the_cpu_count)
{
    int64_t start_ns = get_time_ns();
    int thread_count = suggest_threads_after_10_tasks(POOL(.core_threads = 1), compute_3_ms);
    double max_tasks_per_cpu = (double)(get_time_ns() - start_ns) / (30 * NS_PER_MS);
    CHECK(thread_count >= evo_cpu_count());
    CHECK(thread_count <= evo_cpu_count() * max_tasks_per_cpu + 1);
}

static int read_worker_times(evo_task *task, void *times)
{
    evo_thread_add_times(evo_thread_get_kernel_id(), times);
    return run_no_op(task, NULL);
}

POOL_TEST(thread_suggestion_for_io_bound_tasks_follows_wait_over_compute)
{
    evo_pool *pool = POOL(.core_threads = 1);
    int thread_count = suggest_threads_after_10_tasks(pool, sleep_3_ms);
    struct evo_thread_times times = {0};
    CHECK_EQ(run_on_pool(pool, read_worker_times, &times), 0);
    double min_tasks_per_cpu =
        (double)evo_get_elapsed_ns(times.runnable_ns, 30 * EVO_MS) / (double)times.computing_ns;
    CHECK(thread_count >= evo_cpu_count() * min_tasks_per_cpu - 1);
}

POOL_TEST(thread_suggestion_covers_only_the_tasks_since_the_previous_measurement)
{
    evo_pool *pool = POOL(.core_threads = 1);
    CHECK(suggest_threads_after_10_tasks(pool, compute_3_ms) > 0);
    block_workers(pool, 1);
    /* A blocked worker uses no CPU time, but the pool's lifetime includes 30 ms of it. */
    AWAIT(evo_pool_suggest_threads(pool) == EVO_MAX_THREADS);
}

static int wait_with_backup_label(evo_task *task, void *gate)
{
    evo_task_set_label(task, "backup");
    return run_gated_task(task, gate);
}

POOL_TEST(running_tasks_are_listed_up_to_the_capacity)
{
    evo_pool *pool = POOL(.name = "disk", .core_threads = 2);
    evo_task_info tasks[3] = {0};
    CHECK_EQ(evo_pool_running_tasks(pool, tasks, 3), 0);
    evo_job *job = submit_job(pool, wait_with_backup_label, &fixture.gate);
    gate_await_arrivals(&fixture.gate, 1);
    block_workers(LANE(pool, .name = "index"), 1);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
    evo_job_free(job);

    CHECK_EQ(evo_pool_running_tasks(pool, tasks, 1), 2);
    CHECK(tasks[1].work == NULL);
    AWAIT(evo_pool_running_tasks(pool, tasks, 3) == 2 && tasks[0].running_ns > 0);
    const evo_task_info *backup_task = &tasks[tasks[0].work != wait_with_backup_label];
    const evo_task_info *index_task = &tasks[tasks[0].work == wait_with_backup_label];
    CHECK(strcmp(backup_task->label, "backup") == 0 && strcmp(backup_task->thread, "disk-1") == 0);
    CHECK(strcmp(index_task->label, "index") == 0 && strcmp(index_task->thread, "disk-2") == 0);
    CHECK(backup_task->cancelled && !index_task->cancelled && index_task->work == run_gated_task);
    CHECK(backup_task->id != index_task->id);
}

POOL_TEST(successive_tasks_on_one_thread_have_different_ids)
{
    evo_pool *pool = POOL(.core_threads = 1);
    evo_task_info tasks[2];
    for (int i = 0; i < 2; i++) {
        block_workers(pool, 1);
        CHECK_EQ(evo_pool_running_tasks(pool, &tasks[i], 1), 1);
        drain_gate(pool);
    }
    CHECK(tasks[0].id != tasks[1].id);
}
