/* Adaptive pools on real threads. The machine may be busy, so these tests check only liveness and
 * bounds; controller.c tests speed and accuracy on a simulated machine. */
#include "support/fixture.h"

POOL_TEST(adaptive_pool_defaults_to_256_threads_and_a_limit_of_the_cpu_count)
{
    evo_pool *pool = POOL(.adaptive = true);
    int cpu_count = evo_cpu_count();
    CHECK(get_pool_config(pool).adaptive);
    CHECK_EQ(get_pool_config(pool).max_threads, cpu_count > 128 ? 2 * cpu_count : 256);
    evo_pool_stats stats = get_pool_stats(pool);
    CHECK_EQ(stats.threads, 0);
    CHECK_EQ(stats.concurrency_limit, cpu_count);
    CHECK_EQ(stats.limit_reason, EVO_LIMIT_CONFIGURED);
    CHECK_EQ(evo_pool_suggest_threads(pool), EVO_EPENDING);
}

POOL_TEST(adaptive_limit_is_between_core_threads_and_max_threads)
{
    CHECK_EQ(get_pool_stats(POOL(.adaptive = true, .max_threads = 1)).concurrency_limit, 1);
    evo_pool *pool = POOL(.adaptive = true, .core_threads = 5000);
    CHECK_EQ(get_pool_stats(pool).concurrency_limit, 5000);
    CHECK_EQ(get_pool_config(pool).max_threads, 5000);
}

POOL_TEST(limit_of_a_fixed_pool_is_max_threads)
{
    evo_pool_stats stats = get_pool_stats(POOL(.max_threads = 7));
    CHECK_EQ(stats.concurrency_limit, 7);
    CHECK_EQ(stats.limit_reason, EVO_LIMIT_CONFIGURED);
}

static void submit_gated_tasks(evo_pool *pool, int task_count)
{
    for (int i = 0; i < task_count; i++)
        CHECK_EQ(evo_execute(pool, run_gated_task, &fixture.gate), 0);
}

POOL_TEST(adaptive_pool_starts_all_tasks_that_meet_at_a_barrier)
{
    evo_pool *pool = POOL(.adaptive = true, .stack_size = 256 << 10);
    submit_gated_tasks(pool, 200);
    gate_await_arrivals(&fixture.gate, 200);
    evo_pool_stats stats = get_pool_stats(pool);
    CHECK(stats.concurrency_limit >= 200);
    CHECK_EQ(stats.peak_threads, 200);
}

POOL_TEST(adaptive_pool_accepts_exactly_max_threads_plus_queue_capacity)
{
    evo_pool *pool = POOL(.adaptive = true, .max_threads = 12, .queue_capacity = 5);
    CHECK_EQ(fill_pool(pool), 17);
    gate_await_arrivals(&fixture.gate, 12);
    evo_pool_stats stats = get_pool_stats(pool);
    CHECK_EQ(stats.concurrency_limit, 12);
    CHECK_EQ(stats.active, 12);
    CHECK_EQ(stats.queued, 5);
    CHECK_EQ(stats.peak_threads, 12);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_EFULL);
}

POOL_TEST(adaptive_limit_keeps_rising_after_shutdown)
{
    evo_pool *pool = POOL(.adaptive = true);
    submit_gated_tasks(pool, 12);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    gate_await_arrivals(&fixture.gate, 12);
    gate_open(&fixture.gate);
    CHECK_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
    CHECK_EQ(get_pool_stats(pool).succeeded, 12);
}

POOL_TEST(adaptive_can_be_reconfigured_while_tasks_are_queued)
{
    evo_pool *pool = POOL(.max_threads = 1);
    submit_gated_tasks(pool, 40);
    CHECK_EQ(evo_pool_reconfigure(pool, &(evo_pool_config){.adaptive = true, .max_threads = 6}), 0);
    gate_await_arrivals(&fixture.gate, 6);
    CHECK_EQ(get_pool_stats(pool).concurrency_limit, 6);
    CHECK_EQ(evo_pool_reconfigure(pool, &(evo_pool_config){.adaptive = true, .max_threads = 3}), 0);
    CHECK_EQ(get_pool_stats(pool).concurrency_limit, 3);
    CHECK_EQ(evo_pool_reconfigure(pool, &(evo_pool_config){.max_threads = 40}), 0);
    evo_pool_stats stats = get_pool_stats(pool);
    CHECK_EQ(stats.active, 40);
    CHECK_EQ(stats.limit_reason, EVO_LIMIT_CONFIGURED);
    gate_await_arrivals(&fixture.gate, 40);
}

static int submit_next_task_and_wait(evo_task *task, void *remaining_count)
{
    if (--*(int *)remaining_count > 0)
        CHECK_EQ(evo_execute(fixture.pools[0], submit_next_task_and_wait, remaining_count), 0);
    return run_gated_task(task, &fixture.gate);
}

POOL_TEST(adaptive_pool_starts_tasks_that_blocked_tasks_submitted)
{
    int remaining_count = 14;
    CHECK_EQ(evo_execute(POOL(.adaptive = true), submit_next_task_and_wait, &remaining_count), 0);
    gate_await_arrivals(&fixture.gate, 14);
}

POOL_TEST(monitor_of_an_adaptive_pool_ignores_the_keepalive_timeout)
{
    submit_gated_tasks(POOL(.adaptive = true, .keepalive_ms = 1), 20);
    gate_await_arrivals(&fixture.gate, 20);
    gate_open(&fixture.gate);
    AWAIT(get_pool_stats(fixture.pools[0]).threads == 0);
}

POOL_TEST(adaptive_pool_with_a_thread_per_task_raises_its_limit)
{
    evo_pool *pool = POOL(.adaptive = true, .thread_per_task = true);
    for (int i = 0; i < 20; i++)
        CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    submit_gated_tasks(pool, 12);
    gate_await_arrivals(&fixture.gate, 12);
}

POOL_TEST(shutdown_now_cancels_the_tasks_that_wait_for_the_limit)
{
    evo_pool *pool = POOL(.adaptive = true, .max_threads = 20);
    submit_gated_tasks(pool, 100);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    gate_open(&fixture.gate);
    CHECK_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
    evo_pool_stats stats = get_pool_stats(pool);
    CHECK(stats.cancelled >= 80);
    CHECK_EQ(stats.cancelled + stats.succeeded, 100);
}

POOL_TEST(lane_backlog_does_not_add_threads_to_an_adaptive_pool)
{
    evo_pool *pool = POOL(.adaptive = true);
    submit_gated_tasks(LANE(pool, .width = 6), 50);
    gate_await_arrivals(&fixture.gate, 6);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    CHECK_EQ(gate_get_arrival_count(&fixture.gate), 6);
    CHECK_EQ(get_pool_stats(pool).peak_threads, 7);
}

static int sleep_2_ms(evo_task *task, void *unused)
{
    (void)unused;
    return evo_task_sleep(task, 2);
}

POOL_TEST(adaptive_pool_suggests_more_threads_than_cpus_for_blocking_tasks)
{
    evo_pool *pool = POOL(.adaptive = true);
    AWAIT((run_on_pool(pool, sleep_2_ms, NULL), evo_pool_suggest_threads(pool) > evo_cpu_count()));
}
