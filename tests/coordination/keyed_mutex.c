#include "coordination/loops.h"

static evo_keyed_mutex *mutex;

static void run_with_mutex(void (*test)(void))
{
    fixture_open_loop();
    mutex = evo_keyed_mutex_new(3);
    REQUIRE(mutex);
    test();
    evo_keyed_mutex_free(mutex);
    fixture_close();
}

#define MUTEX_TEST(name) FIXTURE_TEST(run_with_mutex, name)

static evo_future *start_spy_on_pool(evo_bridge *bridge, void *spy)
{
    return evo_submit(bridge, fixture.pool, run_spy, spy);
}

static evo_future *lock_key(const char *key, evo_start_fn start, void *arg)
{
    return evo_with_key(fixture.bridge, mutex, key, strlen(key), start, arg);
}

static evo_future *start_locked_spy(evo_bridge *bridge, void *spy)
{
    return evo_with_key(bridge, mutex, "key", 3, start_spy_on_pool, spy);
}

static evo_future *seal_locked_spy(struct spy *spy)
{
    evo_future *future = start_locked_spy(fixture.bridge, spy);
    seal_with_spy(future, spy);
    return future;
}

/* Returns once `holder` has "key" and is blocked at fixture.gate. */
static evo_future *hold_key(struct spy *holder)
{
    holder->gate = &fixture.gate;
    evo_future *future = seal_locked_spy(holder);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    return future;
}

static void open_gate_and_run_loop(void)
{
    gate_open(&fixture.gate);
    run_loop();
}

MUTEX_TEST(a_locked_chain_starts_asynchronously_and_passes_on_its_result)
{
    struct token token = {0};
    struct spy locked = {.output_token = &token, .result = 7};
    struct spy next_stage = {.result = 8};
    evo_future *future = start_locked_spy(fixture.bridge, &locked);
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, 0);
    CHECK_EQ(run_chain(add_loop_stage(future, &next_stage)), 8);
    CHECK(next_stage.value == &token && token.destroy_count == 1);
    CHECK_EQ(run_chain(start_locked_spy(fixture.bridge, &(struct spy){.result = -EIO})), -EIO);
}

MUTEX_TEST(waiters_occupy_no_thread_and_get_the_key_in_call_order)
{
    struct spy spies[4] = {0};
    hold_key(&spies[0]);
    for (int i = 1; i < 4; i++)
        seal_locked_spy(&spies[i]);
    RUN_LOOP_UNTIL(dump_contains("waits for a key of a keyed mutex"));
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, 1);
    open_gate_and_run_loop();
    for (int i = 1; i < 4; i++) {
        CHECK_COMPLETED(spies[i], 1, 0);
        CHECK(spies[i - 1].completion_sequence < spies[i].run_sequence);
    }
}

MUTEX_TEST(keys_that_differ_in_a_byte_or_in_length_are_independent)
{
    static const size_t key_lengths[] = {0, 2, 4, 5};
    struct spy holder = {0};
    struct spy spies[COUNT_OF(key_lengths)] = {0};
    hold_key(&holder);
    for (int i = 0; i < COUNT_OF(key_lengths); i++) {
        seal_with_spy(evo_with_key(fixture.bridge, mutex, key_lengths[i] ? "key\0x" : NULL,
                                   key_lengths[i], start_spy_on_pool, &spies[i]),
                      &spies[i]);
        RUN_LOOP_UNTIL(spies[i].completion_count == 1);
        CHECK_COMPLETED(spies[i], 1, 0);
    }
    open_gate_and_run_loop();
}

MUTEX_TEST(a_cancelled_waiter_leaves_the_queue_immediately)
{
    struct spy holder = {0}, cancelled = {0}, successor = {0};
    hold_key(&holder);
    evo_future *future = seal_locked_spy(&cancelled);
    seal_locked_spy(&successor);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    RUN_LOOP_UNTIL(cancelled.completion_count == 1);
    open_gate_and_run_loop();
    CHECK_COMPLETED(cancelled, 0, EVO_ECANCELED);
    CHECK_COMPLETED(successor, 1, 0);
}

MUTEX_TEST(an_owner_that_is_cancelled_before_its_start_passes_the_key_on)
{
    struct spy cancelled = {0}, successor = {0};
    evo_future *future = seal_locked_spy(&cancelled);
    seal_locked_spy(&successor);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    run_loop();
    CHECK_COMPLETED(cancelled, 0, EVO_ECANCELED);
    CHECK_COMPLETED(successor, 1, 0);
}

static evo_future *start_spy_and_time_out(evo_bridge *bridge, void *spy)
{
    evo_future *future = start_spy_on_pool(bridge, spy);
    gate_await_arrivals(&fixture.gate, 1);
    return evo_timeout(future, 0);
}

MUTEX_TEST(a_stage_that_runs_after_its_timeout_still_holds_the_key)
{
    struct spy holder = {.gate = &fixture.gate}, recovery = {0}, successor = {0};
    seal_with_spy(add_loop_recovery(lock_key("key", start_spy_and_time_out, &holder), &recovery),
                  &holder);
    seal_locked_spy(&successor);
    RUN_LOOP_UNTIL(recovery.run_count == 1);
    run_loop_once();
    CHECK(recovery.error == EVO_ETIMEDOUT && get_pool_stats(fixture.pool).submitted == 1);
    open_gate_and_run_loop();
    CHECK_COMPLETED(successor, 1, 0);
}

static int compose_locked_spy(evo_task *task, void *spy)
{
    return evo_compose(task, start_locked_spy(fixture.bridge, spy));
}

static evo_future *relock_from_a_later_stage(evo_bridge *bridge, void *spy)
{
    evo_future *future = evo_submit(bridge, fixture.pool, run_no_op, NULL);
    return evo_timeout(evo_then_loop(future, compose_locked_spy, spy), ONE_HOUR_MS);
}

static evo_future *relock_under_another_key(evo_bridge *bridge, void *spy)
{
    (void)bridge;
    return lock_key("other", start_locked_spy, spy);
}

MUTEX_TEST(locking_a_key_that_the_chain_holds_is_a_deadlock_error)
{
    static const evo_start_fn starts[] = {start_locked_spy, relock_from_a_later_stage,
                                          relock_under_another_key};
    struct spy spy = {0};
    for (int i = 0; i < COUNT_OF(starts); i++)
        CHECK_EQ(run_chain(lock_key("key", starts[i], &spy)), -EDEADLK);
    CHECK(spy.run_count == 0 && log_contains_and_clear("already holds this key"));
    CHECK_EQ(run_chain(start_locked_spy(fixture.bridge, &spy)), 0);
}

static evo_future *detach_locked_spy(evo_bridge *bridge, void *spy)
{
    seal_locked_spy(spy);
    return evo_ready(bridge, 0, NULL, NULL);
}

MUTEX_TEST(a_detached_chain_or_a_later_stage_may_lock_the_same_key)
{
    struct spy detached = {0}, later_stage = {0};
    evo_future *future = lock_key("key", detach_locked_spy, &detached);
    CHECK_EQ(run_chain(evo_then_loop(future, compose_locked_spy, &later_stage)), 0);
    CHECK_COMPLETED(detached, 1, 0);
    CHECK(detached.run_sequence < later_stage.run_sequence);
}

MUTEX_TEST(max_waiters_rejects_only_chains_that_do_not_wait_for_capacity)
{
    struct spy holder = {0}, waiters[3] = {0}, rejected = {0}, exempt = {0}, replacement = {0};
    hold_key(&holder);
    evo_future *first_waiter = seal_locked_spy(&waiters[0]);
    seal_locked_spy(&waiters[1]);
    seal_locked_spy(&waiters[2]);
    seal_locked_spy(&rejected);
    evo_cancel(first_waiter);
    seal_locked_spy(&replacement);
    seal_with_spy(start_with_capacity_wait(start_locked_spy, &exempt), &exempt);
    RUN_LOOP_UNTIL(rejected.completion_count == 1);
    run_loop_once();
    open_gate_and_run_loop();
    CHECK_COMPLETED(rejected, 0, EVO_EFULL);
    CHECK_COMPLETED(replacement, 1, 0);
    CHECK_COMPLETED(exempt, 1, 0);
}

static evo_future *fail_to_start(evo_bridge *bridge, void *unused)
{
    (void)bridge, (void)unused;
    return evo_no_future(-EIO);
}

MUTEX_TEST(a_start_function_that_fails_unlocks_the_key)
{
    CHECK_EQ(run_chain(lock_key("key", fail_to_start, NULL)), -EIO);
    CHECK_EQ(run_chain(start_locked_spy(fixture.bridge, &(struct spy){0})), 0);
}

MUTEX_TEST(freeing_the_bridge_of_a_stopped_loop_passes_its_keys_on)
{
    struct spy stopped[2] = {0}, successor = {0};
    evo_bridge *other_bridge = create_other_bridge();
    for (int i = 0; i < 2; i++)
        seal_with_spy(start_locked_spy(other_bridge, &stopped[i]), &stopped[i]);
    seal_locked_spy(&successor);
    run_loop_once();
    CHECK_EQ(get_pool_stats(fixture.pool).submitted, 0);
    free_other_bridge(other_bridge);
    run_loop();
    CHECK_COMPLETED(stopped[0], 0, EVO_ECANCELED);
    CHECK_COMPLETED(stopped[1], 0, EVO_ECANCELED);
    CHECK_COMPLETED(successor, 1, 0);
}

MUTEX_TEST(pending_chains_finish_after_their_mutex_is_freed)
{
    struct spy holder = {0}, waiter = {0};
    hold_key(&holder);
    seal_locked_spy(&waiter);
    evo_keyed_mutex_free(mutex);
    mutex = NULL;
    open_gate_and_run_loop();
    CHECK_COMPLETED(waiter, 1, 0);
}

MUTEX_TEST(a_drain_waits_for_a_chain_that_is_waiting_for_a_key)
{
    struct spy holder = {0}, waiter = {0}, shutdown = {0};
    hold_key(&holder);
    seal_locked_spy(&waiter);
    start_drain(fixture.pool, &shutdown);
    open_gate_and_run_loop();
    CHECK_COMPLETED(waiter, 1, 0);
    CHECK_COMPLETED(shutdown, 0, 0);
}

static evo_future *start_gated_task(evo_bridge *bridge, void *pool)
{
    return evo_submit(bridge, pool, run_gated_task, &fixture.gate);
}

static evo_future *start_gated_task_and_time_out(evo_bridge *bridge, void *pool)
{
    evo_future *future = start_gated_task(bridge, pool);
    gate_await_arrivals(&fixture.gate, 1);
    return evo_timeout(future, 0);
}

/* An abandoned task does not keep the loop running, so its completion needs a hold. */
static void finish_abandoned_chain(const struct spy *spy)
{
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(spy->completion_count == 1);
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
}

static void check_abandoned_holder(evo_start_fn start)
{
    struct spy holder = {0}, waiter = {0}, remote_waiter = {0}, rejected = {0}, successor = {0};
    evo_pool *pool = POOL(.max_threads = 1);
    evo_bridge *other_bridge = create_other_bridge();
    seal_with_spy(lock_key("key", start, pool), &holder);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    seal_locked_spy(&waiter);
    evo_future *remote_future = start_locked_spy(other_bridge, &remote_waiter);
    seal_with_spy(remote_future, &remote_waiter);
    abandon_pool(pool);
    CHECK_COMPLETED(waiter, 0, EVO_ECANCELED);
    evo_cancel(remote_future); /* Its notification is still undelivered. */
    run_other_loop(other_bridge);
    CHECK_COMPLETED(remote_waiter, 0, EVO_ECANCELED);
    free_other_bridge(other_bridge);
    seal_locked_spy(&rejected);
    run_loop();
    CHECK_COMPLETED(rejected, 0, EVO_ESHUTDOWN);

    finish_abandoned_chain(&holder);
    seal_locked_spy(&successor);
    run_loop();
    CHECK_COMPLETED(successor, 1, 0);
}

MUTEX_TEST(a_key_that_an_abandoned_task_holds_blocks_no_loop)
{
    check_abandoned_holder(start_gated_task);
}

MUTEX_TEST(a_key_that_an_abandoned_task_holds_after_a_timeout_blocks_no_loop)
{
    check_abandoned_holder(start_gated_task_and_time_out);
}

MUTEX_TEST(abandoning_a_task_does_not_affect_the_keys_of_other_chains)
{
    struct spy holder = {0}, waiter = {0}, abandoned = {0}, other_waiter = {0};
    evo_pool *pool = POOL(.max_threads = 1);
    hold_key(&holder);
    seal_locked_spy(&waiter);
    seal_with_spy(lock_key("other", start_gated_task, pool), &abandoned);
    seal_with_spy(lock_key("other", start_spy_on_pool, &other_waiter), &other_waiter);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 2);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, pool, 0, 0, NULL, NULL), 0);
    RUN_LOOP_UNTIL(other_waiter.completion_count == 1);
    finish_abandoned_chain(&abandoned);
    run_loop();
    CHECK_COMPLETED(waiter, 1, 0);
}

static evo_future *start_ready(evo_bridge *bridge, void *unused)
{
    (void)unused;
    return evo_ready(bridge, 0, NULL, NULL);
}

MUTEX_TEST(a_forked_child_can_use_only_a_mutex_that_was_unused)
{
    evo_keyed_mutex *unused_mutex = evo_keyed_mutex_new(0);
    CHECK_EQ(run_chain(lock_key("key", start_ready, NULL)), 0);
    if (harness_fork_child(__FILE__, __LINE__)) {
        struct spy spy = {0};
        evo_bridge *bridge = create_other_bridge();
        CHECK_EQ(evo_finally(evo_with_key(bridge, mutex, "", 0, start_ready, NULL), NULL, NULL),
                 EVO_EFORKED);
        seal_with_spy(evo_with_key(bridge, unused_mutex, "", 0, start_ready, NULL), &spy);
        run_other_loop(bridge);
        CHECK_COMPLETED(spy, 0, 0);
        evo_keyed_mutex_free(mutex);
        harness_exit_child(false);
    }
    evo_keyed_mutex_free(unused_mutex);
}

MUTEX_TEST(invalid_arguments_of_a_keyed_mutex_are_named)
{
    evo_bridge *bridge = fixture.bridge;
    CHECK_LOGGED_NULL(evo_with_key(bridge, NULL, "", 0, start_ready, NULL), -EINVAL, "mutex is");
    CHECK_LOGGED_NULL(evo_with_key(bridge, mutex, "", 0, NULL, NULL), -EINVAL, "start is NULL");
    CHECK_LOGGED_NULL(evo_with_key(bridge, mutex, NULL, 2, start_ready, NULL), -EINVAL,
                      "key_length is 2");
    CHECK_LOGGED_NULL(evo_with_key(bridge, mutex, "", SIZE_MAX, start_ready, NULL), -EINVAL,
                      "exceeds");
}
