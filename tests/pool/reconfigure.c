#include "support/fixture.h"

static void resize_pool(evo_pool *pool, int core_threads, int max_threads, int queue_capacity)
{
    evo_pool_config config = get_pool_config(pool);
    config.core_threads = core_threads;
    config.max_threads = max_threads;
    config.queue_capacity = queue_capacity;
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
}

/* In contrast, Java has two setters: one call order throws when the pool grows, and the other when
 * it shrinks. */
POOL_TEST(core_and_maximum_change_in_one_step_in_either_direction)
{
    evo_pool *pool = POOL(.core_threads = 2);
    resize_pool(pool, 6, 8, 1);
    CHECK_EQ(fill_pool(pool), 9);
    drain_gate(pool);
    resize_pool(pool, 1, 1, 2);
    CHECK_EQ(fill_pool(pool), 3);
}

POOL_TEST(raising_core_threads_starts_queued_tasks_immediately)
{
    evo_pool *pool = create_busy_pool(5, EVO_REJECT_ABORT);
    CHECK_EQ(fill_pool(pool), 5);
    resize_pool(pool, 4, 4, 5);
    gate_await_arrivals(&fixture.gate, 4);
    CHECK_EQ(get_pool_stats(pool).queued, 2);
    CHECK_EQ(fill_pool(pool), 3);
}

POOL_TEST(enabling_grow_first_starts_threads_for_queued_tasks)
{
    evo_pool *pool = POOL(.core_threads = 1, .max_threads = 3);
    for (int i = 0; i < 3; i++)
        CHECK_EQ(evo_execute(pool, run_gated_task, &fixture.gate), 0);
    evo_pool_config config = get_pool_config(pool);
    config.grow_first = true;
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
    gate_await_arrivals(&fixture.gate, 3);
}

POOL_TEST(shrinking_drops_nothing_and_surplus_threads_exit_as_their_tasks_end)
{
    evo_pool *pool = POOL(.core_threads = 4, .queue_capacity = 6, .keepalive_ms = EVO_FOREVER);
    CHECK_EQ(fill_pool(pool), 10);
    gate_await_arrivals(&fixture.gate, 4);
    resize_pool(pool, 1, 1, 1);
    CHECK_EQ(get_pool_stats(pool).active, 4);
    CHECK_EQ(get_pool_stats(pool).queued, 6);
    CHECK_EQ(fill_pool(pool), 0);
    drain_gate(pool);
    CHECK_EQ(get_pool_stats(pool).succeeded, 10);
    AWAIT(get_pool_stats(pool).threads == 1);
    CHECK_EQ(fill_pool(pool), 2);
}

POOL_TEST(surplus_threads_take_no_further_task)
{
    evo_pool *pool = POOL(.core_threads = 3);
    struct gate second_gate = GATE_CLOSED;
    block_workers(pool, 3);
    for (int i = 0; i < 3; i++)
        CHECK_EQ(evo_execute(pool, run_gated_task, &second_gate), 0);
    resize_pool(pool, 1, 1, 8);
    gate_open(&fixture.gate);
    AWAIT(get_pool_stats(pool).threads == 1);
    gate_await_arrivals(&second_gate, 1);
    CHECK_EQ(get_pool_stats(pool).queued, 2);
    gate_open(&second_gate);
    unblock_and_free_pool(pool);
}

POOL_TEST(idle_threads_follow_a_new_maximum_keepalive_and_core_timeout)
{
    evo_pool *pool = POOL(.core_threads = 4, .prestart = true, .keepalive_ms = EVO_FOREVER);
    resize_pool(pool, 1, 3, 8);
    AWAIT(get_pool_stats(pool).threads == 3);

    evo_pool_config config = get_pool_config(pool);
    config.keepalive_ms = 1;
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
    AWAIT(get_pool_stats(pool).threads == 1);

    config.core_timeout = true;
    config.prestart = false;
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
    AWAIT(get_pool_stats(pool).threads == 0);
}

POOL_TEST(prestart_can_be_enabled_by_reconfigure)
{
    evo_pool *pool = POOL(.core_threads = 3);
    CHECK_EQ(evo_pool_reconfigure(pool, &(evo_pool_config){.core_threads = 3, .prestart = true}),
             0);
    CHECK_EQ(get_pool_stats(pool).threads, 3);
}

static evo_rejection return_abort(evo_pool *pool, void *arg, void *context)
{
    (void)pool;
    (void)arg;
    (void)context;
    return EVO_REJECT_ABORT;
}

POOL_TEST(a_new_policy_or_handler_applies_to_the_next_task)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    evo_pool_config config = get_pool_config(pool);
    config.rejection = EVO_REJECT_DISCARD;
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), EVO_EDISCARDED);
    config.on_full = return_abort;
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_EFULL);
}

POOL_TEST(reconfigure_ignores_the_fixed_fields_and_reads_zero_as_the_default)
{
    evo_pool *pool = POOL(.name = "kept", .queue_capacity = 3, .stack_size = 2 << 20);
    evo_pool_config config = {.name = "other", .core_threads = 2, .stack_size = 1, .nice = 99};
    CHECK_EQ(evo_pool_reconfigure(pool, &config), 0);
    config = get_pool_config(pool);
    CHECK(strcmp(config.name, "kept") == 0 && config.on_error);
    CHECK_EQ(config.stack_size, 2 << 20);
    CHECK_EQ(config.nice, 0);
    CHECK_EQ(config.max_threads, 2);
    CHECK_EQ(config.queue_capacity, 1024);
}

POOL_TEST(an_invalid_reconfigure_changes_nothing)
{
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = 3);
    evo_pool_config config = {.core_threads = 4, .queue_capacity = 9, .keepalive_ms = -1};
    CHECK_EQ(evo_pool_reconfigure(pool, &config), -EINVAL);
    CHECK_EQ(fill_pool(pool), 5);
}

static void *resize_randomly(void *pool)
{
    uint64_t rng_state = harness_get_seed();
    for (int i = 0; i < 300; i++) {
        int max_threads = 1 + get_random_below(&rng_state, 6);
        int core_threads = get_random_below(&rng_state, max_threads + 1);
        resize_pool(pool, core_threads, max_threads,
                    i % 3 ? 1 + get_random_below(&rng_state, 8) : EVO_QUEUE_NONE);
        CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    }
    return NULL;
}

POOL_TEST(resizing_under_load_loses_no_task)
{
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = 4, .rejection = EVO_REJECT_WAIT);
    pthread_t resize_thread = thread_start(resize_randomly, pool);
    atomic_int run_count = 0;
    for (int i = 0; i < 5000; i++)
        CHECK_EQ(evo_execute(pool, count_work, &run_count), 0);
    thread_join(resize_thread);
    unblock_and_free_pool(pool);
    CHECK_EQ(run_count, 5000);
}

static int start_once_then_block_and_fail(void **state, void *start_count)
{
    (void)state;
    if (atomic_fetch_add((atomic_int *)start_count, 1) == 0)
        return 0;
    gate_pass(&fixture.gate);
    return -ENODEV;
}

static int return_success(evo_task *task, void *arg)
{
    (void)task, (void)arg;
    return 0;
}

POOL_TEST(shrinking_keeps_a_started_thread_rather_than_one_that_may_fail_to_start)
{
    atomic_int start_count = 0;
    evo_pool *pool = POOL(.context = &start_count, .worker_start = start_once_then_block_and_fail);
    CHECK_EQ(evo_pool_reconfigure(pool, &(evo_pool_config){.core_threads = 2, .prestart = true}),
             0);
    gate_await_arrivals(&fixture.gate, 1);
    resize_pool(pool, 1, 1, 5);
    evo_job *job = submit_job(pool, return_success, NULL);
    CHECK_EQ(evo_job_get_within(job, 20000), 0);
    gate_open(&fixture.gate);
    AWAIT(get_pool_stats(pool).thread_failures == 1);
    CHECK_EQ(get_pool_stats(pool).threads, 1);
    unblock_and_free_pool(pool);
    evo_job_free(job);
}
