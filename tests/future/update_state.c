/* evo_pool_update_state(), and its order relative to tasks and renewals. */
#include "future/stages.h"

#include <stdlib.h>

/* A worker's state is an int that starts at `initial_version`. */
static atomic_int initial_version;

static int create_version(void **state, void *context)
{
    (void)context;
    int *version = *state = malloc(sizeof *version);
    REQUIRE(version);
    *version = initial_version;
    return 0;
}

static void free_version(void *state, void *context)
{
    (void)context;
    free(state);
}

static evo_pool *create_versioned_pool(int thread_count)
{
    initial_version = 0;
    return POOL(.core_threads = thread_count, .max_threads = thread_count, .prestart = true,
                .worker_start = create_version, .worker_exit = free_version);
}

static int get_version(evo_task *task, void *arg)
{
    (void)arg;
    return *(int *)evo_task_worker_state(task);
}

struct update {
    struct spy spy; /* The first member, so that record_spy_completion() can be `done`. */
    int digit;
};

/* Appends a decimal digit, so that the state shows the order of the updates. */
static int append_digit(void *state, void *arg)
{
    struct update *update = arg;
    increment_counter(&update->spy.run_count);
    if (update->spy.gate)
        gate_pass(update->spy.gate);
    *(int *)state = 10 * *(int *)state + update->digit;
    increment_counter(&update->spy.return_count);
    return update->spy.result;
}

static void start_update(evo_pool *pool, struct update *update)
{
    CHECK_EQ(
        evo_pool_update_state(fixture.bridge, pool, append_digit, record_spy_completion, update),
        0);
}

LOOP_TEST(an_update_runs_once_on_idle_and_busy_workers_and_reports_the_first_error)
{
    evo_pool *pool = create_versioned_pool(3);
    struct update update = {.digit = 1, .spy.result = -EIO};
    block_workers(pool, 1);
    start_update(pool, &update);
    AWAIT(read_counter(&update.spy.return_count) == 2);
    run_loop_once();
    CHECK_EQ(update.spy.completion_count, 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_COMPLETED(update.spy, 3, -EIO);
    CHECK_EQ(run_chain(evo_submit(fixture.bridge, pool, get_version, NULL)), 1);
}

LOOP_TEST(updates_apply_in_call_order_before_a_queued_task_even_after_a_shutdown)
{
    evo_pool *pool = create_versioned_pool(1);
    struct update updates[] = {{.digit = 1}, {.digit = 2}, {.digit = 3}};
    block_workers(pool, 1);
    evo_future *queued_task = evo_submit(fixture.bridge, pool, get_version, NULL);
    for (int i = 0; i < COUNT_OF(updates); i++)
        start_update(pool, &updates[i]);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(evo_pool_update_state(fixture.bridge, pool, append_digit, NULL, NULL), EVO_ESHUTDOWN);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(queued_task), 123);
    for (int i = 0; i < COUNT_OF(updates); i++)
        CHECK_COMPLETED(updates[i].spy, 1, 0);
}

LOOP_TEST(a_random_sequence_of_updates_and_renewals_has_the_effect_of_call_order)
{
    uint64_t rng_state = harness_get_seed();
    evo_pool *pool = create_versioned_pool(1);
    for (int round = 0; round < 50; round++) {
        struct update updates[7] = {0};
        int expected_version = 0;
        atomic_int renewal_success_count = 0;
        int renewal_count = 0;
        if (round % 2)
            block_workers(pool, 1);
        for (int i = 0; i < COUNT_OF(updates); i++) {
            updates[i].digit = i == 0 || get_random_below(&rng_state, 3) == 0 ? 0 : i;
            expected_version = updates[i].digit ? 10 * expected_version + i : 0;
            renewal_count += !updates[i].digit;
            if (updates[i].digit)
                start_update(pool, &updates[i]);
            else
                evo_finally(evo_pool_renew_state(fixture.bridge, pool), count_success,
                            &renewal_success_count);
        }
        evo_future *next_task = evo_submit(fixture.bridge, pool, get_version, NULL);
        drain_gate(pool);
        CHECK_EQ(run_chain(next_task), expected_version);
        CHECK_EQ(renewal_success_count, renewal_count);
        for (int i = 0; i < COUNT_OF(updates); i++)
            CHECK_EQ(updates[i].spy.completion_count, updates[i].digit != 0);
    }
}

LOOP_TEST(a_worker_that_starts_after_an_update_does_not_apply_it)
{
    evo_pool *pool = POOL(.worker_start = create_version, .worker_exit = free_version);
    struct update update = {.digit = 1};
    initial_version = 7;
    start_update(pool, &update);
    CHECK_EQ(update.spy.completion_count, 0);
    CHECK_EQ(run_chain(evo_submit(fixture.bridge, pool, get_version, NULL)), 7);
    CHECK_COMPLETED(update.spy, 0, 0);
}

LOOP_TEST(freeing_the_bridge_cancels_an_update_that_waits_for_a_busy_worker)
{
    evo_pool *pool = create_versioned_pool(2);
    struct update update = {.digit = 1};
    block_workers(pool, 1);
    start_update(pool, &update);
    AWAIT(read_counter(&update.spy.run_count) == 1);
    free_bridge();
    CHECK_COMPLETED(update.spy, 1, EVO_ECANCELED);
    unblock_and_free_pool(pool);
    CHECK_EQ(update.spy.run_count, 1);
}

LOOP_TEST(an_abandoned_worker_does_not_block_the_loop_with_an_update)
{
    evo_pool *pool = create_versioned_pool(2);
    struct update running_update = {.spy.gate = &fixture.gate}, waiting_update = {0};
    block_workers(pool, 1);
    start_update(pool, &running_update);
    gate_await_arrivals(&fixture.gate, 2);
    start_update(pool, &waiting_update);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, pool, 0, 0, NULL, NULL), 0);
    run_loop();
    CHECK_COMPLETED(waiting_update.spy, 0, EVO_ESHUTDOWN);
    CHECK_EQ(running_update.spy.completion_count, 0);
    gate_open(&fixture.gate);
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    RUN_LOOP_UNTIL(running_update.spy.completion_count == 1);
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
    CHECK_COMPLETED(running_update.spy, 1, EVO_ESHUTDOWN);
    AWAIT(get_pool_stats(pool).threads == 0);
}

LOOP_TEST(an_update_reports_misuse_and_unobserved_failures)
{
    evo_pool *pool = create_versioned_pool(1);
    struct update update = {.spy.result = -EIO};
    CHECK_LOGGED_ERROR(evo_pool_update_state(fixture.bridge, pool, NULL, NULL, NULL), -EINVAL,
                       "update is NULL");
    CHECK_LOGGED_ERROR(
        evo_pool_update_state(fixture.bridge, LANE(pool, .width = 1), append_digit, NULL, NULL),
        -EINVAL, "pool is the lane");
    CHECK_EQ(evo_pool_update_state(fixture.bridge, pool, append_digit, NULL, &update), 0);
    run_loop();
    CHECK(get_unobserved_failures().count == 1 && get_unobserved_failures().status == -EIO);
}
