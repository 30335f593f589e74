#include "future/stages.h"

#include <sched.h>

static int check_pool(evo_task *task, void *expected_prefix)
{
    char thread_name[16];
    pthread_getname_np(pthread_self(), thread_name, sizeof thread_name);
    CHECK(strncmp(thread_name, expected_prefix, strlen(expected_prefix)) == 0);
    CHECK(evo_task_bridge(task) == fixture.bridge);
    return 0;
}

BACKEND_TEST(stages_run_in_order_on_the_specified_pool_or_loop)
{
    struct spy stages[4] = {0};
    evo_future *future = add_loop_stage(submit_spy(fixture.pool, &stages[0]), &stages[1]);
    future = evo_then_pool(future, POOL(.name = "cpu"), check_pool, "cpu-");
    future = evo_then_pool(future, fixture.pool, check_pool, "fixture-");
    CHECK_EQ(run_chain(add_loop_stage(add_pool_stage(future, &stages[2]), &stages[3])), 0);
    for (int i = 0; i < COUNT_OF(stages); i++) {
        CHECK_EQ(stages[i].run_count, 1);
        CHECK_EQ(is_current_thread(stages[i].run_thread), i % 2);
        CHECK(i == 0 || stages[i - 1].run_sequence < stages[i].run_sequence);
    }
}

LOOP_TEST(pool_stages_start_immediately_and_continue_without_the_loop)
{
    struct spy stages[3] = {{.gate = &fixture.gate}};
    evo_future *future = add_pool_stage(start_spy(&stages[0]), &stages[1]);
    future = evo_then_pool(future, POOL(0), run_spy, &stages[2]);
    gate_open(&fixture.gate);
    AWAIT(stages[2].return_count == 1);
    CHECK_EQ(run_chain(future), 0);
}

LOOP_TEST(a_loop_stage_never_runs_inside_the_call_that_added_it)
{
    struct spy stages[3] = {0};
    evo_future *finished_future = start_spy(&stages[0]);
    await_idle(fixture.pool);
    run_loop_once();
    finished_future = add_loop_stage(finished_future, &stages[1]);
    evo_future *ready_future = add_loop_stage(create_resolved_future(0), &stages[2]);
    CHECK_EQ(stages[1].run_count + stages[2].run_count, 0);
    CHECK_EQ(evo_finally(ready_future, NULL, NULL), 0);
    CHECK_EQ(run_chain(finished_future), 0);
    CHECK_EQ(stages[1].run_count + stages[2].run_count, 2);
}

LOOP_TEST(a_stage_added_concurrently_with_the_completion_of_the_last_stage_runs)
{
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < 500; iteration++) {
        atomic_int run_count = 0;
        evo_future *future = evo_submit(fixture.bridge, fixture.pool, count_work, &run_count);
        for (int stage = 0; stage < 6; stage++) {
            if (get_random_below(&rng_state, 2))
                sched_yield();
            if (get_random_below(&rng_state, 4) == 0)
                run_loop_once();
            future = get_random_below(&rng_state, 4)
                         ? evo_then_pool(future, fixture.pool, count_work, &run_count)
                         : evo_then_loop(future, count_work, &run_count);
        }
        CHECK_EQ(run_chain(future), 0);
        CHECK_EQ(run_count, 7);
    }
}

LOOP_TEST(an_error_skips_stages_until_one_recovers)
{
    for (int on_pool = 0; on_pool < 2; on_pool++) {
        struct spy failing_stage = {.result = -EIO};
        struct spy skipped_stage = {0};
        struct spy recovery = {0};
        struct spy next_stage = {0};
        evo_future *future =
            add_loop_stage(add_pool_stage(submit_spy(fixture.pool, &failing_stage), &skipped_stage),
                           &skipped_stage);
        future = evo_delay(future, ONE_HOUR_MS);
        future = on_pool ? evo_recover_pool(future, fixture.pool, run_spy, &recovery)
                         : add_loop_recovery(future, &recovery);
        CHECK_EQ(run_chain(add_loop_stage(future, &next_stage)), 0);
        CHECK(skipped_stage.run_count == 0 && recovery.run_count == 1 && next_stage.run_count == 1);
        CHECK(recovery.error == -EIO && next_stage.error == 0);
        CHECK_EQ(is_current_thread(recovery.run_thread), !on_pool);
    }
    CHECK_EQ(get_unobserved_failures().count, 0);
}

LOOP_TEST(success_skips_recover_stages)
{
    struct spy skipped_stage = {0};
    evo_future *future =
        evo_recover_pool(create_resolved_future(0), fixture.pool, run_spy, &skipped_stage);
    CHECK_EQ(run_chain(add_loop_recovery(future, &skipped_stage)), 0);
    CHECK_EQ(skipped_stage.run_count, 0);
}

LOOP_TEST(the_return_value_of_a_recovery_stage_becomes_the_status)
{
    struct spy first = {.result = -EPERM};
    struct spy second = {.result = -ENOENT};
    CHECK_EQ(run_chain(add_loop_recovery(add_loop_recovery(create_resolved_future(-EIO), &first),
                                         &second)),
             -ENOENT);
    CHECK(first.error == -EIO && second.error == -EPERM);
}

/* Creates a pool that rejects tasks, and sets `*status` to the expected status of a stage on it. */
static evo_pool *create_rejecting_pool(int variant, int *status)
{
    const evo_rejection policies[] = {EVO_REJECT_ABORT, EVO_REJECT_CALLER_RUNS, EVO_REJECT_WAIT,
                                      EVO_REJECT_DISCARD, EVO_REJECT_ABORT};
    const int statuses[] = {EVO_EFULL, EVO_EFULL, EVO_EFULL, EVO_EDISCARDED, EVO_ESHUTDOWN};
    evo_pool *pool = create_full_pool(policies[variant]);
    *status = statuses[variant];
    if (*status == EVO_ESHUTDOWN)
        CHECK_EQ(evo_pool_shutdown(pool), 0);
    return pool;
}

LOOP_TEST(a_rejected_stage_fails_the_chain_and_never_runs_on_the_calling_thread)
{
    for (int variant = 0; variant < 5; variant++) {
        int status;
        evo_pool *pool = create_rejecting_pool(variant, &status);
        struct gate gate = GATE_CLOSED;
        struct spy rejected_stage = {0};
        CHECK_EQ(run_chain(submit_spy(pool, &rejected_stage)), status);
        CHECK_EQ(
            run_chain(evo_then_pool(create_resolved_future(0), pool, run_spy, &rejected_stage)),
            status);
        CHECK_EQ(run_chain(evo_recover_pool(create_resolved_future(-EIO), pool, run_spy,
                                            &rejected_stage)),
                 status);

        evo_future *from_worker = evo_submit(fixture.bridge, fixture.pool, run_gated_task, &gate);
        from_worker = evo_then_pool(from_worker, pool, run_spy, &rejected_stage);
        gate_open(&gate);
        CHECK_EQ(run_chain(from_worker), status);
        CHECK_EQ(rejected_stage.run_count, 0);
        CHECK_EQ(get_pool_stats(pool).guarded, variant == 1 || variant == 2 ? 4 : 0);
    }
}

static evo_rejection return_caller_runs(evo_pool *pool, void *arg, void *call_count)
{
    (void)pool;
    (void)arg;
    increment_counter(call_count);
    return EVO_REJECT_CALLER_RUNS;
}

LOOP_TEST(a_custom_handler_cannot_make_a_worker_run_the_next_stage)
{
    atomic_int call_count = 0;
    struct gate gate = GATE_CLOSED;
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE,
                          .on_full = return_caller_runs, .context = &call_count);
    block_workers(pool, 1);
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, run_gated_task, &gate);
    future = evo_then_pool(future, pool, run_no_op, NULL);
    gate_open(&gate);
    CHECK_EQ(run_chain(future), EVO_EFULL);
    CHECK(call_count == 1 && get_pool_stats(pool).guarded == 1);
}

LOOP_TEST(a_stage_frees_its_slot_before_the_next_stage_is_submitted)
{
    evo_pool *pools[] = {POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE),
                         LANE(fixture.pool, .width = 1, .backlog = EVO_QUEUE_NONE)};
    for (int i = 0; i < COUNT_OF(pools); i++) {
        atomic_int run_count = 0;
        evo_future *future = create_resolved_future(0);
        for (int stage = 0; stage < 100; stage++)
            future = evo_then_pool(future, pools[i], count_work, &run_count);
        CHECK_EQ(run_chain(future), 0);
        CHECK_EQ(run_count, 100);
    }
}

static evo_rejection reject_after_spy_returns(evo_pool *pool, void *spy, void *context)
{
    (void)pool;
    (void)context;
    AWAIT(read_counter(&((struct spy *)spy)->return_count) == 1);
    sleep_ms(5);
    return EVO_REJECT_ABORT;
}

/* The worker of `first` takes an unrelated task next, so `second` runs on the other worker. The
 * on_full hook of `full_pool` delays the completion of `first` until `second` has run. */
LOOP_TEST(a_serial_lane_preserves_completion_order_across_worker_threads)
{
    struct gate gate = GATE_CLOSED;
    struct spy first = {.gate = &gate};
    struct spy second = {0};
    evo_pool *pool = POOL(.core_threads = 2, .prestart = true);
    evo_pool *lane = LANE(pool, .width = 1);
    evo_pool *full_pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE,
                               .on_full = reject_after_spy_returns);
    block_workers(full_pool, 1);
    seal_with_spy(evo_then_pool(submit_spy(lane, &first), full_pool, run_no_op, &second), &first);
    offload_spy(lane, &second);
    struct gate blocking_gate = GATE_CLOSED;
    CHECK_EQ(evo_execute(pool, run_gated_task, &blocking_gate), 0);
    gate_await_arrivals(&gate, 1);
    gate_await_arrivals(&blocking_gate, 1);
    CHECK_EQ(evo_execute(pool, run_gated_task, &blocking_gate), 0);
    gate_open(&gate);
    AWAIT(get_pool_stats(pool).succeeded == 1);
    gate_open(&blocking_gate);
    run_loop();
    CHECK(first.status == EVO_EFULL && first.completion_sequence < second.completion_sequence);
    await_idle(pool);
}

LOOP_TEST(a_long_chain_does_not_starve_other_tasks)
{
    struct spy stages[20] = {0};
    struct spy unrelated_task = {0};
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    evo_future *future = submit_spy(pool, &stages[0]);
    for (int i = 1; i < COUNT_OF(stages); i++)
        future = evo_then_pool(future, pool, run_spy, &stages[i]);
    offload_spy(pool, &unrelated_task);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), 0);
    CHECK(unrelated_task.run_sequence < stages[1].run_sequence);
}

LOOP_TEST(a_stage_on_a_freed_pool_fails_with_eshutdown)
{
    struct spy stage = {0};
    evo_pool *pool = POOL(0);
    evo_future *future =
        evo_then_pool(evo_delay(create_resolved_future(0), 1), pool, run_spy, &stage);
    CHECK_EQ(evo_pool_free(disown_pool(pool)), 0);
    CHECK_EQ(run_chain(future), EVO_ESHUTDOWN);
    CHECK_EQ(stage.run_count, 0);
}

LOOP_TEST(a_chain_recovers_from_its_stage_being_discarded_or_its_pool_stopped)
{
    struct spy unexecuted_task = {0};
    struct spy recoveries[2] = {0};
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_DISCARD_OLDEST);
    evo_future *first =
        evo_recover_pool(submit_spy(pool, &unexecuted_task), fixture.pool, run_spy, recoveries);
    evo_future *second = add_loop_recovery(submit_spy(pool, &unexecuted_task), &recoveries[1]);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    CHECK_EQ(evo_finally(first, NULL, NULL), 0);
    CHECK_EQ(run_chain(second), 0);
    CHECK_EQ(recoveries[0].error, EVO_EDISCARDED);
    CHECK_EQ(recoveries[1].error, EVO_ECANCELED);
}

LOOP_TEST(an_unobserved_failure_is_reported_to_the_last_pool_of_the_chain)
{
    struct spy failing_stage = {.result = -EIO};
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, run_no_op, NULL);
    future = add_loop_stage(evo_then_pool(future, POOL(.name = "last"), run_no_op, NULL),
                            &failing_stage);
    CHECK_EQ(evo_finally(future, NULL, NULL), 0);
    run_loop();
    struct failure failure = get_unobserved_failures();
    CHECK_EQ(failure.count, 1);
    CHECK(failure.status == -EIO && !failure.arg && strcmp(failure.label, "last") == 0);
}

static int fail_with_label(evo_task *task, void *label)
{
    evo_task_set_label(task, label);
    return -EIO;
}

static const char *get_failure_label(evo_future *future)
{
    static struct failure failure;
    CHECK_EQ(evo_finally(future, NULL, NULL), 0);
    run_loop();
    failure = get_unobserved_failures();
    return failure.label;
}

LOOP_TEST(an_unobserved_failure_has_the_label_of_the_failed_stage)
{
    struct spy unlabelled = {.result = -EIO};
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, fail_with_label, "on a pool");
    future = evo_then_pool(evo_timeout(future, ONE_HOUR_MS), fixture.pool, run_no_op, NULL);
    CHECK(strcmp(get_failure_label(future), "on a pool") == 0);

    future = evo_submit(fixture.bridge, fixture.pool, fail_with_label, "recovered");
    future = evo_recover_loop(future, fail_with_label, "on the loop");
    CHECK(strcmp(get_failure_label(future), "on the loop") == 0);

    future = evo_submit(fixture.bridge, fixture.pool, fail_with_label, "recovered");
    future = evo_recover_pool(future, fixture.pool, run_spy, &unlabelled);
    CHECK(strcmp(get_failure_label(future), "fixture") == 0);
}

LOOP_TEST(an_unobserved_failure_of_a_chain_without_a_pool_is_logged)
{
    CHECK_EQ(evo_finally(create_resolved_future(0), NULL, NULL), 0);
    CHECK_EQ(evo_finally(create_resolved_future(-ENOSPC), NULL, NULL), 0);
    run_loop();
    CHECK_EQ(log_get_line_count(), 1);
    CHECK(log_contains_and_clear(strerror(ENOSPC)));
}

static int attempt_blocking_calls(evo_task *task, void *unused)
{
    (void)unused;
    CHECK(evo_task_bridge(task) == fixture.bridge && evo_task_worker_state(task) == NULL);
    CHECK(!evo_task_cancelled(task));
    evo_task_set_label(task, "on the loop");
    CHECK_EQ(evo_task_on_cancel(task, NULL, NULL), 0);
    CHECK_EQ(evo_task_wait_fd(task, 0, 0, 0), EVO_EBLOCKING);
    return evo_task_sleep(task, 0);
}

LOOP_TEST(a_loop_stage_cannot_sleep_or_wait)
{
    CHECK_EQ(run_chain(evo_then_loop(create_resolved_future(0), attempt_blocking_calls, NULL)),
             EVO_EBLOCKING);
}

static void *dispatch_loop(void *completion)
{
    run_loop();
    CHECK_COMPLETED(*(struct spy *)completion, 1, 0);
    CHECK(is_current_thread(((struct spy *)completion)->run_thread));
    return NULL;
}

LOOP_TEST(a_chain_runs_on_the_thread_that_dispatches_its_bridge)
{
    struct spy completion = {0};
    evo_future *future = evo_delay(evo_submit(fixture.bridge, fixture.pool, run_no_op, NULL), 1);
    seal_with_spy(add_loop_stage(evo_timeout(future, ONE_HOUR_MS), &completion), &completion);
    run_on_new_thread(dispatch_loop, &completion);
}
