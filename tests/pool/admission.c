#include "support/fixture.h"

static void submit_and_check_counts(evo_pool *pool, int thread_count, int queued_count)
{
    CHECK_EQ(evo_execute(pool, run_gated_task, &fixture.gate), 0);
    gate_await_arrivals(&fixture.gate, thread_count);
    CHECK_EQ(get_pool_stats(pool).threads, thread_count);
    CHECK_EQ(get_pool_stats(pool).queued, queued_count);
}

POOL_TEST(admission_order_is_core_threads_then_queue_then_extra_threads_then_rejection)
{
    evo_pool *pool = POOL(.core_threads = 2, .max_threads = 4, .queue_capacity = 2);
    submit_and_check_counts(pool, 1, 0);
    submit_and_check_counts(pool, 2, 0);
    submit_and_check_counts(pool, 2, 1);
    submit_and_check_counts(pool, 2, 2);
    submit_and_check_counts(pool, 3, 2);
    submit_and_check_counts(pool, 4, 2);
    CHECK_EQ(fill_pool(pool), 0);
}

static void check_grows_first(evo_pool *pool)
{
    for (int thread_count = 1; thread_count <= 3; thread_count++)
        submit_and_check_counts(pool, thread_count, 0);
    submit_and_check_counts(pool, 3, 1);
    CHECK_EQ(fill_pool(pool), 1);
}

POOL_TEST(grow_first_reaches_the_maximum_before_anything_queues)
{
    check_grows_first(
        POOL(.core_threads = 1, .max_threads = 3, .queue_capacity = 2, .grow_first = true));
}

POOL_TEST(no_core_threads_implies_grow_first)
{
    check_grows_first(POOL(.max_threads = 3, .queue_capacity = 2));
}

POOL_TEST(an_idle_thread_is_reused_before_another_starts)
{
    evo_pool *pool = POOL(.core_threads = 8);
    for (int i = 0; i < 500; i++)
        CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    CHECK_EQ(get_pool_stats(pool).peak_threads, 1);
}

POOL_TEST(direct_hand_off_never_queues)
{
    evo_pool *pool = POOL(.core_threads = 1, .max_threads = 3, .queue_capacity = EVO_QUEUE_NONE);
    CHECK_EQ(fill_pool(pool), 3);
    gate_await_arrivals(&fixture.gate, 3);
    CHECK_EQ(get_pool_stats(pool).peak_queued, 0);
}

POOL_TEST(an_unbounded_queue_accepts_every_task_and_starts_no_extra_thread)
{
    evo_pool *pool =
        POOL(.core_threads = 1, .max_threads = 4, .queue_capacity = EVO_QUEUE_UNBOUNDED);
    atomic_int run_count = 0;
    block_workers(pool, 1);
    for (int i = 0; i < 20000; i++)
        CHECK_EQ(evo_execute(pool, count_work, &run_count), 0);
    CHECK_EQ(get_pool_stats(pool).threads, 1);
    unblock_and_free_pool(pool);
    CHECK_EQ(run_count, 20000);
}

POOL_TEST(an_extra_thread_takes_the_oldest_task_rather_than_the_newest)
{
    evo_pool *pool = POOL(.core_threads = 1, .max_threads = 2, .queue_capacity = 1);
    struct spy older_task = {.gate = &fixture.gate};
    struct spy newer_task = {.gate = &fixture.gate};
    block_workers(pool, 1);
    CHECK_EQ(evo_execute(pool, run_spy, &older_task), 0);
    CHECK_EQ(evo_execute(pool, run_spy, &newer_task), 0);
    gate_await_arrivals(&fixture.gate, 2);
    CHECK_EQ(older_task.run_count, 1);
    CHECK_EQ(newer_task.run_count, 0);
    unblock_and_free_pool(pool);
}

POOL_TEST(one_thread_runs_tasks_in_the_order_of_submission)
{
    static struct spy spies[1000];
    evo_pool *pool = fixture_create_pool(evo_preset_single(NULL));
    for (int i = 0; i < COUNT_OF(spies); i++)
        CHECK_EQ(evo_execute(pool, run_spy, &spies[i]), 0);
    unblock_and_free_pool(pool);
    for (int i = 1; i < COUNT_OF(spies); i++)
        CHECK(spies[i - 1].run_sequence < spies[i].run_sequence);
}

static void check_burst(evo_pool *pool, int thread_count, int queued_count)
{
    CHECK_EQ(fill_pool(pool), thread_count + queued_count);
    gate_await_arrivals(&fixture.gate, thread_count);
    CHECK_EQ(get_pool_stats(pool).queued, queued_count);
    drain_gate(pool);
}

/* In contrast, JDK 17 rejected one of the first six tasks in 198 of 200 such bursts. */
POOL_TEST(a_warm_pool_accepts_exactly_its_threads_plus_its_queue)
{
    evo_pool *pool = POOL(.core_threads = 4, .queue_capacity = 2, .prestart = true);
    for (int burst_index = 0; burst_index < 200; burst_index++)
        check_burst(pool, 4, 2);
}

POOL_TEST(pools_with_random_configs_accept_exactly_their_capacity_cold_and_warm)
{
    uint64_t rng_state = harness_get_seed();
    for (int config_index = 0; config_index < 60; config_index++) {
        int thread_count = 1 + get_random_below(&rng_state, 5);
        int queued_count = get_random_below(&rng_state, 5);
        evo_pool_config config = {.max_threads = thread_count,
                                  .queue_capacity = queued_count ? queued_count : EVO_QUEUE_NONE};
        config.core_threads = get_random_below(&rng_state, thread_count + 1);
        config.grow_first = get_random_below(&rng_state, 2);
        config.core_timeout = get_random_below(&rng_state, 2);
        config.thread_per_task = get_random_below(&rng_state, 8) == 0;
        /* With a 1 ms keepalive, bursts race with exiting threads. */
        config.keepalive_ms = get_random_below(&rng_state, 2);
        evo_pool *pool = fixture_create_pool(config);
        for (int burst_index = 0; burst_index < 4; burst_index++) {
            check_burst(pool, thread_count, queued_count);
            sleep_ms(get_random_below(&rng_state, 2));
        }
        CHECK(get_pool_stats(pool).peak_active <= (uint64_t)thread_count);
        unblock_and_free_pool(pool);
        gate_close(&fixture.gate);
    }
}

struct submit_context {
    evo_pool *pool;
    struct gate start_gate;
    atomic_int accepted_count;
};

static void *fill_after_start_gate(void *arg)
{
    struct submit_context *submit_context = arg;
    gate_pass(&submit_context->start_gate);
    atomic_fetch_add(&submit_context->accepted_count, fill_pool(submit_context->pool));
    return NULL;
}

POOL_TEST(admission_is_exact_under_concurrent_submission)
{
    evo_pool *pool = POOL(.core_threads = 2, .max_threads = 4, .queue_capacity = 300);
    for (int burst_index = 0; burst_index < 30; burst_index++) {
        struct submit_context submit_context = {.pool = pool, .start_gate = GATE_CLOSED};
        pthread_t submitters[3];
        for (int i = 0; i < COUNT_OF(submitters); i++)
            submitters[i] = thread_start(fill_after_start_gate, &submit_context);
        gate_await_arrivals(&submit_context.start_gate, COUNT_OF(submitters));
        gate_open(&submit_context.start_gate);
        for (int i = 0; i < COUNT_OF(submitters); i++)
            thread_join(submitters[i]);
        CHECK_EQ(submit_context.accepted_count, 304);
        drain_gate(pool);
    }
}

POOL_TEST(a_task_within_the_thread_limit_never_waits_behind_a_blocked_task)
{
    evo_pool *pool = POOL(.core_threads = 8, .prestart = true);
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < 200; iteration++) {
        /* The fast tasks in between make it likely that one worker dequeues the whole burst. */
        for (int blocked_count = 0; blocked_count < 7; blocked_count++) {
            for (int fast_task_count = get_random_below(&rng_state, 20); fast_task_count > 0;
                 fast_task_count--)
                CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
            CHECK_EQ(evo_execute(pool, run_gated_task, &fixture.gate), 0);
        }
        CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
        gate_await_arrivals(&fixture.gate, 7);
        drain_gate(pool);
    }
}

POOL_TEST(a_slot_is_free_when_the_completion_of_its_job_is_observed)
{
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE);
    for (int i = 0; i < 2000; i++)
        CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
}

static int submit_to_own_pool(evo_task *task, void *pool)
{
    (void)task;
    return evo_execute(pool, run_gated_task, &fixture.gate);
}

POOL_TEST(work_may_submit_to_its_own_pool)
{
    evo_pool *pool = POOL(.core_threads = 1);
    CHECK_EQ(run_on_pool(pool, submit_to_own_pool, pool), 0);
    gate_await_arrivals(&fixture.gate, 1);
}
