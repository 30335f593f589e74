#include "support/fixture.h"
#include "support/tick.h"

/* Regression case from another project: node-sqlite3 issue 1395. */
POOL_TEST(tasks_in_a_lane_backlog_use_no_thread_and_no_queue_slot)
{
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = 3);
    evo_pool *lane = LANE(pool, .width = 1, .backlog = 50);
    CHECK_EQ(fill_pool(lane), 51);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(get_pool_stats(pool).active, 1);
    CHECK_EQ(get_pool_stats(lane).queued, 50);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    CHECK_EQ(fill_pool(pool), 4);
}

POOL_TEST(evo_lane_width_is_zero_unless_the_lane_has_a_width)
{
    evo_pool *pool = POOL(0);
    CHECK_EQ(evo_lane_width(LANE(pool, .width = 3)), 3);
    CHECK_EQ(evo_lane_width(LANE(pool, 0)) + evo_lane_width(pool) + evo_lane_width(NULL), 0);
    CHECK_EQ(log_get_line_count(), 0);
}

POOL_TEST(a_lane_backlog_accepts_the_queue_capacity_constants)
{
    evo_pool *pool = POOL(.core_threads = 8);
    CHECK_EQ(fill_pool(LANE(pool, .width = 2)), 2 + 1024);
    CHECK_EQ(fill_pool(LANE(pool, .width = 2, .backlog = EVO_QUEUE_NONE)), 2);
    evo_pool *unbounded_lane = LANE(pool, .width = 1, .backlog = EVO_QUEUE_UNBOUNDED);
    for (int i = 0; i < 5000; i++)
        CHECK_EQ(evo_execute(unbounded_lane, run_gated_task, &fixture.gate), 0);
    gate_await_arrivals(&fixture.gate, 5);
    CHECK_EQ(get_pool_stats(pool).active, 5);
}

POOL_TEST(a_lane_without_a_width_is_bounded_by_its_pool_and_follows_its_policy)
{
    evo_pool *pool = POOL(.core_threads = 3, .queue_capacity = 2);
    evo_pool *lane = evo_lane_new(pool, NULL);
    CHECK_EQ(fill_pool(lane), 5);
    gate_await_arrivals(&fixture.gate, 3);
    CHECK_EQ(evo_pool_free(lane), 0);
    CHECK_EQ(run_on_pool(LANE(create_full_pool(EVO_REJECT_DISCARD), 0), run_no_op, NULL),
             EVO_EDISCARDED);
}

struct serial_state {
    /* Not atomic, because a serial lane orders the memory accesses of its tasks. */
    int next_sequence;
    int sequence_numbers[3000];
};

static struct serial_state serial_state;

static int check_sequence(evo_task *task, void *sequence_number)
{
    (void)task;
    CHECK_EQ(serial_state.next_sequence++, *(int *)sequence_number);
    return 0;
}

POOL_TEST(a_lane_of_width_one_runs_its_tasks_serially_in_order)
{
    evo_pool *pool = POOL(.core_threads = 4);
    evo_pool *lane = LANE(pool, .width = 1, .backlog = EVO_QUEUE_UNBOUNDED);
    for (int i = 0; i < COUNT_OF(serial_state.sequence_numbers); i++) {
        serial_state.sequence_numbers[i] = i;
        CHECK_EQ(evo_execute(lane, check_sequence, &serial_state.sequence_numbers[i]), 0);
        if (i % 4 == 0)
            CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    }
    unblock_and_free_pool(pool);
    CHECK_EQ(serial_state.next_sequence, COUNT_OF(serial_state.sequence_numbers));
}

struct lane_usage {
    int max_concurrency;
    atomic_int active_count;
    atomic_int run_count;
};

static int check_concurrency_limit(evo_task *task, void *arg)
{
    struct lane_usage *lane_usage = arg;
    CHECK(increment_counter(&lane_usage->active_count) <= lane_usage->max_concurrency);
    sleep_ms(0);
    atomic_fetch_sub_explicit(&lane_usage->active_count, 1, memory_order_relaxed);
    return count_work(task, &lane_usage->run_count);
}

POOL_TEST(no_lane_exceeds_its_width_under_random_submits_and_cancels)
{
    struct lane_usage lane_usages[] = {
        {.max_concurrency = 1}, {.max_concurrency = 2}, {.max_concurrency = 3}};
    evo_pool *pool = POOL(.core_threads = 5);
    evo_pool *lanes[3];
    int expected_counts[3] = {0};
    for (int i = 0; i < 3; i++)
        lanes[i] =
            LANE(pool, .width = lane_usages[i].max_concurrency, .priority = (evo_priority)(i - 1));
    uint64_t rng_state = harness_get_seed();
    evo_job *recent_jobs[8] = {0};
    int recent_lane_indexes[8] = {0};
    for (int i = 0; i < 1000; i++) {
        int job_index = get_random_below(&rng_state, 8);
        if (recent_jobs[job_index] && i % 2 &&
            evo_job_cancel(recent_jobs[job_index]) == EVO_WAS_QUEUED)
            expected_counts[recent_lane_indexes[job_index]]--;
        if (recent_jobs[job_index])
            finish_job(recent_jobs[job_index]);
        int lane_index = get_random_below(&rng_state, 3);
        recent_jobs[job_index] =
            submit_job(lanes[lane_index], check_concurrency_limit, &lane_usages[lane_index]);
        recent_lane_indexes[job_index] = lane_index;
        expected_counts[lane_index]++;
    }
    for (int job_index = 0; job_index < 8; job_index++)
        CHECK_EQ(finish_job(recent_jobs[job_index]), 0);
    for (int i = 0; i < 3; i++)
        CHECK_EQ(lane_usages[i].run_count, expected_counts[i]);
}

POOL_TEST(a_lane_with_a_width_returns_efull_under_every_rejection_policy)
{
    for (int policy = EVO_REJECT_ABORT; policy <= EVO_REJECT_WAIT; policy++) {
        evo_pool *pool = create_busy_pool(1, (evo_rejection)policy);
        evo_pool *serial_lane = LANE(pool, .width = 1, .backlog = 1);
        evo_pool *concurrent_lane = LANE(pool, .width = 8);
        CHECK_EQ(fill_pool(serial_lane), 2);
        CHECK_EQ(fill_pool(concurrent_lane), 0);
        CHECK_EQ(get_pool_stats(pool).rejected, 2);
        drain_gate(pool);
        CHECK_EQ(evo_pool_free(disown_pool(serial_lane)), 0);
        CHECK_EQ(evo_pool_free(disown_pool(concurrent_lane)), 0);
    }
}

POOL_TEST(the_tasks_of_a_lane_with_a_width_are_never_discarded)
{
    evo_pool *pool = create_busy_pool(2, EVO_REJECT_DISCARD_OLDEST);
    evo_job *lane_job = submit_job(LANE(pool, .width = 1), run_no_op, NULL);
    evo_job *discarded_job = submit_job(pool, run_no_op, NULL);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    CHECK_EQ(finish_job(discarded_job), EVO_EDISCARDED);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(lane_job), 0);
}

POOL_TEST(cancelling_a_lane_task_frees_its_slot_and_admits_the_next_task)
{
    evo_pool *lane = LANE(create_busy_pool(8, EVO_REJECT_ABORT), .width = 1, .backlog = 2);
    evo_job *queued_job = submit_job(lane, run_no_op, NULL);
    evo_job *backlog_job = submit_job(lane, run_no_op, NULL);
    evo_job *last_job = submit_job(lane, run_no_op, NULL);
    CHECK_EQ(evo_job_cancel(backlog_job), EVO_WAS_QUEUED);
    CHECK_EQ(evo_job_cancel(queued_job), EVO_WAS_QUEUED);
    CHECK_EQ(fill_pool(lane), 2);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(last_job), 0);
    CHECK_EQ(finish_job(queued_job), EVO_ECANCELED);
    CHECK_EQ(finish_job(backlog_job), EVO_ECANCELED);
}

POOL_TEST(accepted_tasks_of_a_freed_lane_still_run_with_its_name)
{
    char name[] = "writes";
    evo_pool *pool = POOL(0);
    evo_pool *lane = LANE(pool, .name = name, .width = 1);
    struct spy waiting_task = {.result = -EIO};
    name[0] = '!';
    block_workers(lane, 1);
    CHECK_EQ(evo_execute(lane, run_spy, &waiting_task), 0);
    CHECK_EQ(evo_pool_free(disown_pool(lane)), 0);
    unblock_and_free_pool(pool);
    CHECK_EQ(waiting_task.run_count, 1);
    CHECK(strcmp(get_unobserved_failures().label, "writes") == 0);
}

POOL_TEST(shutdown_finishes_a_lanes_backlog_and_the_lane_outlives_its_pool)
{
    evo_pool *pool = POOL(.name = "disk");
    evo_pool *lane = LANE(pool, .width = 1);
    struct spy waiting_task = {.result = -EIO};
    block_workers(lane, 1);
    CHECK_EQ(evo_execute(lane, run_spy, &waiting_task), 0);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    unblock_and_free_pool(pool);
    CHECK(waiting_task.run_count == 1 && strcmp(get_unobserved_failures().label, "disk") == 0);
    CHECK_EQ(evo_execute(lane, run_no_op, NULL), EVO_ESHUTDOWN);
    CHECK(get_pool_stats(lane).terminated);
}

POOL_TEST(a_busy_lane_does_not_starve_the_rest_of_its_pool)
{
    static struct spy spies[100];
    evo_pool *pool = POOL(.core_threads = 1);
    evo_pool *lane = LANE(pool, .width = 1);
    struct spy unrelated_task = {0};
    block_workers(lane, 1);
    CHECK_EQ(evo_execute(pool, run_spy, &unrelated_task), 0);
    for (int i = 0; i < COUNT_OF(spies); i++)
        CHECK_EQ(evo_execute(lane, run_spy, &spies[i]), 0);
    unblock_and_free_pool(pool);
    CHECK(unrelated_task.run_sequence < spies[0].run_sequence);
}

static evo_lane_stats get_lane_stats(evo_pool *lane)
{
    evo_lane_stats stats;
    REQUIRE(evo_lane_get_stats(lane, &stats) == 0);
    return stats;
}

POOL_TEST(resizing_a_lane_starts_waiting_tasks_and_drops_none)
{
    evo_pool *pool = POOL(.core_threads = 8);
    evo_pool *lane = LANE(pool, .width = 1, .backlog = 5);
    CHECK_EQ(fill_pool(lane), 6);
    CHECK_EQ(evo_lane_resize(lane, 4, 5), 0);
    gate_await_arrivals(&fixture.gate, 4);
    CHECK(get_lane_stats(lane).active == 4 && get_lane_stats(lane).queued == 2);
    CHECK_EQ(fill_pool(lane), 3);
    CHECK_EQ(evo_lane_resize(lane, 1, 1), 0);
    CHECK_EQ(fill_pool(lane), 0);
    drain_gate(pool);
    CHECK_EQ(get_lane_stats(lane).succeeded, 9);
    CHECK_EQ(fill_pool(lane), 2);
    CHECK_EQ(evo_lane_resize(lane, 0, 0), 0);
    gate_await_arrivals(&fixture.gate, 2);
    CHECK_LOGGED_ERROR(evo_lane_resize(lane, -1, 0), -EINVAL, "width");
    CHECK_LOGGED_ERROR(evo_lane_resize(pool, 1, 0), -EINVAL, "not a lane");
}

POOL_TEST(lane_statistics_count_only_the_tasks_of_the_lane)
{
    struct spy failing_task = {.result = -EIO};
    evo_pool *pool = POOL(0);
    evo_pool *lane = LANE(pool, .width = 1, .backlog = 1);
    wait_for_next_clock_tick();
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    CHECK_EQ(run_on_pool(lane, run_spy, &failing_task), -EIO);
    block_workers(lane, 1);
    evo_job *waiting_task = submit_job(lane, run_no_op, NULL);
    CHECK_EQ(fill_pool(lane), 0);
    CHECK_EQ(evo_job_cancel(waiting_task), EVO_WAS_QUEUED);
    evo_job_free(waiting_task);
    drain_gate(pool);
    evo_lane_stats stats = get_lane_stats(lane);
    CHECK(stats.succeeded == 1 && stats.failed == 1 && stats.cancelled == 1 && stats.rejected == 1);
    CHECK(stats.active == 0 && stats.queued == 0 && stats.run_time.count == 2);
    CHECK_EQ(get_pool_stats(pool).succeeded, 2);
}
