/* Load shedding, progress and drains apply to nested futures as they do to a plain stage. */
#include "future/nesting.h"

#include <evoffload/dns.h>

static evo_pool *busy_pool;

/* Runs `future` until `busy_pool` has queued its task, and keeps that task queued until a
 * deadline of 0 ms has expired even on the coarse clock. Returns the chain's status. */
static int run_with_queue_delay(evo_future *future)
{
    struct spy completion = {0};
    seal_with_spy(future, &completion);
    RUN_LOOP_UNTIL(get_pool_stats(busy_pool).queued > 0 || completion.completion_count);
    sleep_ms(11);
    gate_open(&fixture.gate);
    run_loop();
    await_idle(busy_pool);
    unblock_and_free_pool(busy_pool);
    gate_close(&fixture.gate);
    return completion.status;
}

LOOP_TEST(the_finish_deadline_applies_to_every_nested_stage)
{
    for (enum nesting nesting = 0; nesting < NESTING_COUNT; nesting++) {
        struct spy spy = {0};
        busy_pool = create_busy_pool(8, EVO_REJECT_ABORT);
        struct nested_task nested_task = {nesting, busy_pool, run_spy, &spy, false};
        evo_future *future =
            evo_shed_if_late(add_nested_task(create_resolved_future(0), &nested_task), 0);
        CHECK_EQ(run_with_queue_delay(future), EVO_EFULL);
        CHECK_EQ(spy.run_count, 0);
    }
}

static int compose_lookup(evo_task *task, void *unused)
{
    (void)unused;
    return evo_compose(task,
                       evo_dns_getaddrinfo(fixture.bridge, busy_pool, "localhost", NULL, NULL));
}

LOOP_TEST(a_lookup_is_shed_unless_another_chain_shares_it)
{
    busy_pool = create_busy_pool(8, EVO_REJECT_ABORT);
    evo_future *future =
        evo_shed_if_late(evo_then_loop(create_resolved_future(0), compose_lookup, NULL), 0);
    CHECK_EQ(run_with_queue_delay(future), EVO_EFULL);

    struct spy first_caller = {0};
    busy_pool = create_busy_pool(8, EVO_REJECT_ABORT);
    future = evo_dns_getaddrinfo(fixture.bridge, busy_pool, "localhost", NULL, NULL);
    seal_with_spy(evo_shed_if_late(future, 0), &first_caller);
    future = evo_dns_getaddrinfo(fixture.bridge, busy_pool, "localhost", NULL, NULL);
    CHECK(run_with_queue_delay(future) != EVO_EFULL);
}

static int compose_exempt_task(evo_task *task, void *spy)
{
    return evo_compose(task, evo_shed_if_late(submit_spy(busy_pool, spy), EVO_FOREVER));
}

static int start_detached_task(evo_task *task, void *spy)
{
    (void)task;
    return evo_finally(submit_spy(busy_pool, spy), NULL, NULL);
}

LOOP_TEST(the_finish_deadline_skips_exempt_futures_and_stages_added_later)
{
    struct spy spy = {0};
    busy_pool = create_busy_pool(8, EVO_REJECT_ABORT);
    evo_future *future = evo_then_loop(create_resolved_future(0), compose_exempt_task, &spy);
    CHECK_EQ(run_with_queue_delay(evo_shed_if_late(future, 0)), 0);

    busy_pool = create_busy_pool(8, EVO_REJECT_ABORT);
    struct nested_task nested_task = {NESTING_COMPOSE, busy_pool, run_spy, &spy, false};
    future = evo_shed_if_late(evo_then_loop(create_resolved_future(0), run_no_op, NULL), 0);
    CHECK_EQ(run_with_queue_delay(add_nested_task(future, &nested_task)), 0);
    CHECK_EQ(spy.run_count, 2);
}

LOOP_TEST(a_detached_chain_does_not_inherit_the_finish_deadline)
{
    struct spy spy = {0};
    busy_pool = create_busy_pool(8, EVO_REJECT_ABORT);
    evo_future *future = evo_then_loop(create_resolved_future(0), start_detached_task, &spy);
    CHECK_EQ(run_with_queue_delay(evo_shed_if_late(future, 0)), 0);
    CHECK_EQ(spy.run_count, 1);
}

static int report_one(evo_task *task, void *unused)
{
    (void)unused;
    return evo_task_progress(task, 1);
}

static void add_progress(uint64_t progress, void *total)
{
    *(uint64_t *)total += progress;
}

LOOP_TEST(every_nested_stage_reports_progress_to_the_nearest_receiver)
{
    for (enum nesting nesting = 0; nesting < NESTING_COUNT; nesting++) {
        uint64_t inner_total = 0;
        uint64_t outer_total = 0;
        struct nested_task nested_task = {nesting, fixture.pool, report_one, NULL, false};
        evo_future *futures[] = {
            add_nested_task(create_resolved_future(0), &nested_task),
            add_nested_task(create_resolved_future(0), &nested_task),
            evo_on_progress(add_nested_task(create_resolved_future(0), &nested_task), add_progress,
                            &inner_total)};
        evo_future *future = evo_all(fixture.bridge, futures, COUNT_OF(futures));
        CHECK_EQ(run_chain(evo_on_progress(future, add_progress, &outer_total)), 0);
        CHECK_EQ(inner_total, 1);
        CHECK_EQ(outer_total, 2);
    }
}

static void count_drain(int status, const evo_task_info *tasks, size_t task_count, void *counter)
{
    (void)tasks, (void)task_count;
    count_success(status, counter);
}

static void start_drain(evo_pool *pool, int64_t drain_ms, atomic_int *drain_count)
{
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, pool, drain_ms, EVO_FOREVER, count_drain,
                                     drain_count),
             0);
}

LOOP_TEST(a_draining_pool_runs_nested_stages_of_a_chain_that_has_not_used_it_yet)
{
    for (enum nesting nesting = 0; nesting < NESTING_COUNT; nesting++) {
        struct spy spy = {0};
        atomic_int drain_count = 0;
        struct nested_task nested_task = {nesting, POOL(0), run_spy, &spy, false};
        evo_future *future = evo_submit(fixture.bridge, fixture.pool, run_no_op, NULL);
        seal_with_spy(add_nested_task(future, &nested_task), &spy);
        start_drain(nested_task.pool, EVO_FOREVER, &drain_count);
        run_loop();
        CHECK_COMPLETED(spy, 1, 0);
        CHECK_EQ(drain_count, 1);
        unblock_and_free_pool(nested_task.pool);
    }
}

LOOP_TEST(an_unsealed_chain_can_add_stages_during_a_drain)
{
    struct spy spy = {0};
    atomic_int drain_count = 0;
    evo_future *future = evo_begin(fixture.bridge, NULL);
    start_drain(fixture.pool, EVO_FOREVER, &drain_count);
    run_loop_once();
    struct nested_task nested_task = {NESTING_USING, fixture.pool, run_spy, &spy, false};
    CHECK_EQ(run_chain(add_nested_task(future, &nested_task)), 0);
    CHECK(spy.run_count == 1 && drain_count == 1);
}

LOOP_TEST(a_drain_waits_for_a_chain_on_another_bridge)
{
    struct spy spy = {0};
    atomic_int drain_count = 0;
    struct event_base *other_base = event_base_new();
    evo_bridge *other_bridge = evo_bridge_new(other_base);
    struct nested_task nested_task = {NESTING_COMPOSE, fixture.pool, run_spy, &spy, false};
    seal_with_spy(add_nested_task(evo_begin(other_bridge, NULL), &nested_task), &spy);
    start_drain(fixture.pool, EVO_FOREVER, &drain_count);
    run_loop_once();
    event_base_dispatch(other_base);
    CHECK_COMPLETED(spy, 1, 0);
    run_loop();
    CHECK_EQ(drain_count, 1);
    evo_bridge_free(other_bridge);
    event_base_free(other_base);
}

LOOP_TEST(a_drain_does_not_wait_for_chains_that_cannot_submit_to_the_pool)
{
    struct spy completions[3] = {0};
    atomic_int drain_count = 0;
    evo_pool *pool = POOL(0);
    evo_future *without_loop_stage = create_pending();
    seal_with_spy(without_loop_stage, &completions[0]);
    evo_future *cancelled = evo_submit(fixture.bridge, fixture.pool, run_gated_task, &fixture.gate);
    seal_with_spy(evo_then_loop(cancelled, run_no_op, NULL), &completions[1]);
    gate_await_arrivals(&fixture.gate, 1);
    start_drain(pool, EVO_FOREVER, &drain_count);
    evo_future *newer = evo_then_loop(create_pending(), run_no_op, NULL);
    seal_with_spy(newer, &completions[2]);

    CHECK_EQ(evo_cancel(cancelled), EVO_WAS_RUNNING);
    RUN_LOOP_UNTIL(drain_count == 1);
    evo_cancel(without_loop_stage);
    evo_cancel(newer);
    gate_open(&fixture.gate);
    run_loop();
}

LOOP_TEST(a_drain_stops_waiting_for_a_loop_stage_at_drain_ms)
{
    atomic_int drain_count = 0;
    evo_future *future = evo_then_loop(create_pending(), run_no_op, NULL);
    start_drain(fixture.pool, 1, &drain_count);
    RUN_LOOP_UNTIL(drain_count == 1);
    unblock_and_free_pool(fixture.pool);
    evo_cancel(future);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
}
