/* Reinitialization of worker state, and threads whose worker_start hook fails. */
#include "future/stages.h"

static struct {
    atomic_int version, start_error, start_count, live_count;
} hook_state;

static int open_state(void **state, void *context)
{
    (void)context;
    increment_counter(&hook_state.start_count);
    int start_error = hook_state.start_error;
    if (start_error)
        return start_error;
    hook_state.live_count++;
    *state = (void *)(intptr_t)hook_state.version;
    return 0;
}

static void close_state(void *state, void *context)
{
    (void)state, (void)context;
    hook_state.live_count--;
}

static evo_pool_config create_stateful_config(int thread_count, bool prestart)
{
    hook_state.version = 1;
    hook_state.start_error = hook_state.start_count = hook_state.live_count = 0;
    return (evo_pool_config){.core_threads = thread_count,
                             .prestart = prestart,
                             .worker_start = open_state,
                             .worker_exit = close_state};
}

static int get_version(evo_task *task, void *unused)
{
    (void)unused;
    return (int)(intptr_t)evo_task_worker_state(task);
}

static int get_worker_version(evo_pool *pool)
{
    return run_chain(evo_submit(fixture.bridge, pool, get_version, NULL));
}

LOOP_TEST(renewal_is_immediate_for_idle_workers_and_resolves_after_busy_workers_finish)
{
    struct spy renewal = {0};
    evo_pool *pool = fixture_create_pool(create_stateful_config(4, true));
    block_workers(pool, 1);
    hook_state.version = 2;
    CHECK_EQ(
        evo_finally(evo_pool_renew_state(fixture.bridge, pool), record_spy_completion, &renewal),
        0);
    RUN_LOOP_UNTIL(hook_state.start_count == 7);
    CHECK_EQ(renewal.completion_count, 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_COMPLETED(renewal, 0, 0);
    CHECK(hook_state.start_count == 8 && hook_state.live_count == 4);
}

static int check_min_version(evo_task *task, void *min_version)
{
    CHECK(get_version(task, NULL) >= (intptr_t)min_version);
    return 0;
}

LOOP_TEST(no_task_submitted_after_a_renewal_gets_the_old_state)
{
    uint64_t rng_state = harness_get_seed();
    atomic_int renewal_count = 0;
    evo_pool *pool = fixture_create_pool(create_stateful_config(3, false));
    for (int iteration = 0; iteration < 100; iteration++) {
        void *version = (void *)(intptr_t)++hook_state.version;
        evo_finally(evo_pool_renew_state(fixture.bridge, pool), count_success, &renewal_count);
        for (int i = get_random_below(&rng_state, 10); i > 0; i--)
            CHECK_EQ(evo_offload(fixture.bridge, pool, check_min_version, NULL, version), 0);
        if (get_random_below(&rng_state, 4) == 0)
            run_loop();
    }
    run_loop();
    CHECK_EQ(renewal_count, 100);
    unblock_and_free_pool(pool);
    CHECK_EQ(hook_state.live_count, 0);
}

LOOP_TEST(a_failed_renewal_returns_its_error_and_keeps_the_old_state)
{
    evo_pool *pool = fixture_create_pool(create_stateful_config(3, true));
    hook_state.start_error = -ENOENT;
    CHECK_EQ(run_chain(evo_pool_renew_state(fixture.bridge, pool)), -ENOENT);
    CHECK_EQ(hook_state.live_count, 3);
    CHECK_EQ(get_worker_version(pool), 1);
    CHECK_EQ(get_pool_stats(pool).threads, 3);
    hook_state.start_error = 0;
    hook_state.version = 5;
    CHECK_EQ(run_chain(evo_pool_renew_state(fixture.bridge, pool)), 0);
    CHECK_EQ(get_worker_version(pool), 5);
    CHECK_EQ(hook_state.live_count, 3);
}

LOOP_TEST(a_renewal_waiting_for_a_blocked_worker_honours_timeouts_and_shutdown)
{
    evo_pool *pool = fixture_create_pool(create_stateful_config(1, true));
    block_workers(pool, 1);
    CHECK_EQ(run_chain(evo_timeout(evo_pool_renew_state(fixture.bridge, pool), 1)), EVO_ETIMEDOUT);
    evo_future *future = evo_pool_renew_state(fixture.bridge, pool);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(run_chain(future), EVO_ESHUTDOWN);
    CHECK_EQ(run_chain(evo_pool_renew_state(fixture.bridge, pool)), EVO_ESHUTDOWN);
}

static int request_state_renewal(evo_task *task, void *unused)
{
    evo_task_renew_state(task);
    return get_version(task, unused);
}

LOOP_TEST(a_task_can_have_its_own_workers_state_renewed)
{
    evo_pool *pool = fixture_create_pool(create_stateful_config(1, true));
    hook_state.version = 2;
    CHECK_EQ(get_worker_version(pool), 1);
    CHECK_EQ(run_chain(evo_submit(fixture.bridge, pool, request_state_renewal, NULL)), 1);
    CHECK_EQ(get_worker_version(pool), 2);
    CHECK(hook_state.start_count == 2 && hook_state.live_count == 1);
}

LOOP_TEST(a_state_that_a_task_reported_as_broken_is_not_kept_if_its_renewal_fails)
{
    evo_pool *pool = fixture_create_pool(create_stateful_config(1, true));
    hook_state.start_error = -ECONNREFUSED;
    CHECK_EQ(run_chain(evo_submit(fixture.bridge, pool, request_state_renewal, NULL)), 1);
    CHECK_EQ(get_worker_version(pool), -ECONNREFUSED);
    CHECK_EQ(hook_state.live_count, 0);
}

TEST(a_failed_prestart_fails_the_pool)
{
    evo_pool_config config = create_stateful_config(3, true);
    hook_state.start_error = -ENOENT;
    log_capture_start();
    errno = 0;
    CHECK(evo_pool_new(&config) == NULL);
    CHECK_EQ(errno, ENOENT);
    evo_set_log(NULL, NULL);
}

LOOP_TEST(repeated_thread_start_failures_are_retried_with_exponential_backoff)
{
    evo_pool *pool = fixture_create_pool(create_stateful_config(4, false));
    hook_state.start_error = -ECONNREFUSED;
    int64_t start_ns = get_time_ns();
    for (int i = 0; i < 200; i++)
        CHECK_EQ(get_worker_version(pool), -ECONNREFUSED);
    /* Two attempts are immediate. After them the backoff doubles from 10 ms, up to 1000 ms. */
    int max_start_count = 2;
    for (int64_t backoff_ms = 10, total_backoff_ms = 10;
         total_backoff_ms <= get_elapsed_ms(start_ns); total_backoff_ms += backoff_ms) {
        max_start_count++;
        backoff_ms = backoff_ms < 500 ? 2 * backoff_ms : 1000;
    }
    CHECK(hook_state.start_count <= max_start_count);
    hook_state.start_error = 0;
    AWAIT(get_worker_version(pool) == 1);
    block_workers(pool, 4);
}

LOOP_TEST(a_queued_task_gets_a_new_thread_when_thread_starts_succeed_again)
{
    evo_pool *pool = fixture_create_pool(create_stateful_config(2, false));
    block_workers(pool, 1);
    hook_state.start_error = -ECONNREFUSED;
    evo_future *future = evo_submit(fixture.bridge, pool, get_version, NULL);
    AWAIT(get_pool_stats(pool).thread_failures >= 2);
    hook_state.start_error = 0;
    CHECK_EQ(run_chain(future), 1);
}

LOOP_TEST(one_failed_start_does_not_slow_the_next_burst)
{
    evo_pool_config config = create_stateful_config(8, false);
    config.queue_capacity = EVO_QUEUE_NONE;
    evo_pool *pool = fixture_create_pool(config);
    hook_state.start_error = -ECONNREFUSED;
    CHECK_EQ(get_worker_version(pool), -ECONNREFUSED);
    hook_state.start_error = 0;
    CHECK_EQ(fill_pool(pool), 8);
}
