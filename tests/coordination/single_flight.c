#include "coordination/loops.h"

#include <stdlib.h>

static evo_single_flight *flight;
static struct load_log {
    atomic_int load_count, cancelled_count, destroy_count;
    bool copy_fails;
    struct gate *copy_gate; /* If not NULL, each copy blocks at this gate. */
} load_log;

static void destroy_text(void *text)
{
    increment_counter(&load_log.destroy_count);
    free(text);
}

static void *copy_text(const void *text)
{
    if (load_log.copy_gate)
        gate_pass(load_log.copy_gate);
    return load_log.copy_fails ? NULL : strdup(text);
}

/* Blocks at fixture.gate, and then loads a copy of `key`. */
static int load_key_text(evo_task *task, const void *key, size_t key_length, void *arg)
{
    REQUIRE(arg == &load_log);
    increment_counter(&load_log.load_count);
    gate_pass(&fixture.gate);
    if (evo_task_cancelled(task))
        increment_counter(&load_log.cancelled_count);
    evo_task_set_value(task, strndup(key, key_length), destroy_text);
    return (int)key_length;
}

static void create_flight(evo_single_flight_config config)
{
    evo_single_flight_free(flight);
    flight = evo_single_flight_new(load_key_text, &load_log, &config);
    REQUIRE(flight);
}

static void run_with_flight(void (*test)(void))
{
    fixture_open_loop();
    load_log = (struct load_log){0};
    create_flight((evo_single_flight_config){.copy_value = copy_text, .max_callers = 3});
    test();
    evo_single_flight_free(flight);
    flight = NULL;
    fixture_close();
}

#define FLIGHT_TEST(name) FIXTURE_TEST(run_with_flight, name)

static int check_loaded_text(evo_task *task, void *key)
{
    CHECK(strcmp(evo_task_value(task), key) == 0);
    return 0;
}

static evo_future *start_load(evo_bridge *bridge, void *pool)
{
    return evo_load_once(bridge, pool, flight, "key", 3);
}

static evo_future *seal_load(struct spy *spy)
{
    evo_future *future =
        evo_then_loop(start_load(fixture.bridge, fixture.pool), check_loaded_text, "key");
    seal_with_spy(future, spy);
    return future;
}

static void finish_loads(void)
{
    gate_open(&fixture.gate);
    run_loop();
    await_idle(fixture.pool);
}

FLIGHT_TEST(concurrent_callers_share_one_load_and_each_owns_a_copy)
{
    struct spy callers[3] = {0}, other_key = {0}, later_caller = {0};
    for (int i = 0; i < 3; i++)
        seal_load(&callers[i]);
    seal_with_spy(evo_load_once(fixture.bridge, fixture.pool, flight, "ke", 2), &other_key);
    CHECK(dump_contains("evo_load_once"));
    finish_loads();
    for (int i = 0; i < 3; i++)
        CHECK_COMPLETED(callers[i], 0, 0);
    CHECK_COMPLETED(other_key, 0, 2);
    CHECK(load_log.load_count == 2 && load_log.destroy_count == 4);
    seal_load(&later_caller);
    run_loop();
    CHECK_EQ(load_log.load_count, 3);
}

FLIGHT_TEST(a_load_outlives_the_bridge_of_its_first_caller)
{
    struct spy first = {0}, second = {0};
    evo_bridge *other_bridge = create_other_bridge();
    seal_with_spy(start_load(other_bridge, fixture.pool), &first);
    gate_await_arrivals(&fixture.gate, 1);
    seal_load(&second);
    free_other_bridge(other_bridge);
    CHECK_COMPLETED(first, 0, EVO_ECANCELED);
    finish_loads();
    CHECK_COMPLETED(second, 0, 0);
    CHECK(load_log.load_count == 1 && load_log.cancelled_count == 0);
}

/* Cancels the only caller of a running load, and then loads the same key again. */
static void cancel_and_reload(void)
{
    struct spy cancelled = {0}, later_caller = {0};
    evo_future *future = seal_load(&cancelled);
    gate_await_arrivals(&fixture.gate, 1);
    evo_cancel(future);
    run_loop();
    CHECK_COMPLETED(cancelled, 0, EVO_ECANCELED);
    seal_load(&later_caller);
    finish_loads();
    CHECK_COMPLETED(later_caller, 0, 0);
    CHECK_EQ(load_log.destroy_count, load_log.load_count);
}

FLIGHT_TEST(a_load_is_cancelled_when_its_last_caller_leaves)
{
    cancel_and_reload();
    CHECK(load_log.load_count == 2 && load_log.cancelled_count == 1);
}

FLIGHT_TEST(an_uninterruptible_load_stays_available_after_its_last_caller_leaves)
{
    create_flight((evo_single_flight_config){.copy_value = copy_text, .uninterruptible = true});
    cancel_and_reload();
    CHECK(load_log.load_count == 1 && load_log.cancelled_count == 0);
}

FLIGHT_TEST(a_queued_load_frees_its_slot_when_its_last_caller_expires)
{
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    CHECK_EQ(run_chain(evo_queue_deadline(start_load(fixture.bridge, pool), 0)), EVO_ETIMEDOUT);
    CHECK_EQ(get_pool_stats(pool).queued, 0);
}

FLIGHT_TEST(a_full_pool_or_load_rejects_only_chains_that_do_not_wait_for_capacity)
{
    struct spy callers[4] = {0}, exempt[4] = {0};
    evo_pool *full_pool = create_full_pool(EVO_REJECT_ABORT);
    CHECK_EQ(run_chain(start_load(fixture.bridge, full_pool)), EVO_EFULL);
    for (int i = 0; i < 4; i++)
        seal_with_spy(start_with_capacity_wait(start_load, full_pool), &exempt[i]);
    for (int i = 0; i < 4; i++)
        seal_load(&callers[i]);
    RUN_LOOP_UNTIL(callers[3].completion_count == 1);
    finish_loads();
    for (int i = 0; i < 4; i++) {
        CHECK_COMPLETED(callers[i], 0, i < 3 ? 0 : EVO_EFULL);
        CHECK_COMPLETED(exempt[i], 0, 3);
    }
    CHECK_EQ(load_log.load_count, 2);
}

FLIGHT_TEST(a_failed_copy_fails_only_its_caller)
{
    struct spy callers[2] = {0};
    load_log.copy_fails = true;
    seal_load(&callers[0]);
    seal_load(&callers[1]);
    finish_loads();
    CHECK_COMPLETED(callers[0], 0, -ENOMEM);
    CHECK_COMPLETED(callers[1], 0, 0);
}

FLIGHT_TEST(an_abandoned_load_cancels_its_callers)
{
    struct spy caller = {0};
    evo_pool *pool = POOL(.max_threads = 1);
    seal_with_spy(start_load(fixture.bridge, pool), &caller);
    gate_await_arrivals(&fixture.gate, 1);
    abandon_pool(pool);
    CHECK_COMPLETED(caller, 0, EVO_ECANCELED);
    gate_open(&fixture.gate);
    AWAIT(get_pool_stats(pool).threads == 0);
    CHECK_EQ(read_counter(&load_log.destroy_count), 1);
}

FLIGHT_TEST(a_load_that_is_abandoned_in_copy_value_cancels_its_callers)
{
    struct spy callers[3] = {0};
    struct gate copy_gate = GATE_CLOSED;
    evo_pool *pool = POOL(.max_threads = 1);
    load_log.copy_gate = &copy_gate;
    for (int i = 0; i < COUNT_OF(callers); i++)
        seal_with_spy(start_load(fixture.bridge, pool), &callers[i]);
    gate_open(&fixture.gate);
    gate_await_arrivals(&copy_gate, 1);
    abandon_pool(pool);
    for (int i = 0; i < COUNT_OF(callers); i++)
        CHECK_COMPLETED(callers[i], 0, EVO_ECANCELED);
    gate_open(&copy_gate);
    AWAIT(get_pool_stats(pool).threads == 0);
    CHECK_EQ(read_counter(&load_log.destroy_count), 2);
}

FLIGHT_TEST(a_caller_may_leave_while_the_value_is_copied)
{
    struct spy callers[3] = {0};
    struct gate copy_gate = GATE_CLOSED;
    load_log.copy_gate = &copy_gate;
    evo_future *first_future = seal_load(&callers[0]);
    seal_load(&callers[1]);
    seal_load(&callers[2]);
    gate_open(&fixture.gate);
    gate_await_arrivals(&copy_gate, 1);
    CHECK_EQ(evo_cancel(first_future), EVO_WAS_QUEUED);
    RUN_LOOP_UNTIL(callers[0].completion_count == 1);
    gate_open(&copy_gate);
    finish_loads();
    for (int i = 0; i < COUNT_OF(callers); i++)
        CHECK_COMPLETED(callers[i], 0, i ? 0 : EVO_ECANCELED);
    CHECK_EQ(load_log.destroy_count, 2);
}

FLIGHT_TEST(misuse_of_a_single_flight_group_is_named)
{
    CHECK_LOGGED_NULL(evo_single_flight_new(NULL, NULL, NULL), -EINVAL, "load is NULL");
    CHECK_LOGGED_NULL(evo_load_once(fixture.bridge, fixture.pool, NULL, "", 0), -EINVAL,
                      "flight is NULL");
    CHECK_LOGGED_NULL(start_load(fixture.bridge, NULL), -EINVAL, "pool is NULL");
    create_flight((evo_single_flight_config){0});
    gate_open(&fixture.gate);
    CHECK_LOGGED_ERROR(run_chain(start_load(fixture.bridge, fixture.pool)), -EINVAL,
                       "copy_value is NULL");
    CHECK_EQ(load_log.destroy_count, 1);
}
