/* evo_when_room(): waiting on a loop for free capacity in a pool. */
#include "support/fixture.h"

static void add_capacity_waiter(evo_pool *pool, struct spy *spy)
{
    REQUIRE(evo_when_room(fixture.bridge, pool, record_spy_completion, spy) == 0);
}

/* Adds a waiter to the full `pool`, and checks that its callback does not run yet. */
static void add_blocked_waiter(evo_pool *pool, struct spy *spy)
{
    add_capacity_waiter(pool, spy);
    run_loop_once();
    run_loop_once();
    CHECK_EQ(spy->completion_count, 0);
}

BACKEND_TEST(available_capacity_is_reported_in_the_next_loop_iteration)
{
    struct spy spy = {0};
    add_capacity_waiter(fixture.pool, &spy);
    CHECK_EQ(spy.completion_count, 0);
    run_loop();
    CHECK_COMPLETED(spy, 0, 0);
}

BACKEND_TEST(a_waiter_is_notified_when_a_task_of_another_submitter_completes)
{
    struct spy spy = {0};
    add_blocked_waiter(create_full_pool(EVO_REJECT_ABORT), &spy);
    open_gate_after_ms(1);
    run_loop();
    CHECK_COMPLETED(spy, 0, 0);
}

LOOP_TEST(a_waiter_is_notified_after_a_cancellation)
{
    struct spy spy = {0};
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    evo_job *job = submit_job(pool, run_no_op, NULL);
    add_blocked_waiter(pool, &spy);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_QUEUED);
    evo_job_free(job);
    run_loop();
    CHECK_COMPLETED(spy, 0, 0);
}

LOOP_TEST(a_waiter_is_notified_after_a_reconfiguration)
{
    struct spy spy = {0};
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    add_blocked_waiter(pool, &spy);
    CHECK_EQ(evo_pool_reconfigure(pool, &(evo_pool_config){.core_threads = 1}), 0);
    run_loop();
    CHECK_COMPLETED(spy, 0, 0);
}

LOOP_TEST(a_waiter_on_a_full_lane_does_not_block_the_waiters_of_its_pool)
{
    struct spy lane_waiter = {0};
    struct spy pool_waiter = {0};
    evo_pool *lane = LANE(fixture.pool, .width = 1, .backlog = 1);
    CHECK_EQ(fill_pool(lane), 2);
    add_blocked_waiter(lane, &lane_waiter);
    add_capacity_waiter(fixture.pool, &pool_waiter);
    RUN_LOOP_UNTIL(pool_waiter.completion_count == 1);
    CHECK_EQ(lane_waiter.completion_count, 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_COMPLETED(lane_waiter, 0, 0);
}

LOOP_TEST(an_empty_lane_of_a_full_pool_has_no_capacity)
{
    struct spy spy = {0};
    add_blocked_waiter(LANE(create_full_pool(EVO_REJECT_ABORT), .width = 1), &spy);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_COMPLETED(spy, 0, 0);
}

struct submitter {
    evo_pool *pool;
    struct gate gate;
    struct spy spy;
};

static void submit_on_capacity(int status, void *arg)
{
    struct submitter *submitter = arg;
    record_spy_completion(status, &submitter->spy);
    CHECK_EQ(evo_execute(submitter->pool, run_gated_task, &submitter->gate), 0);
}

LOOP_TEST(waiters_are_called_in_fifo_order_and_only_while_capacity_remains)
{
    struct submitter submitters[4];
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    for (int i = 0; i < COUNT_OF(submitters); i++) {
        submitters[i] = (struct submitter){.pool = pool, .gate = GATE_CLOSED};
        CHECK_EQ(evo_when_room(fixture.bridge, pool, submit_on_capacity, &submitters[i]), 0);
    }
    gate_open(&fixture.gate);
    for (int i = 0; i < COUNT_OF(submitters); i++) {
        RUN_LOOP_UNTIL(gate_get_arrival_count(&submitters[i].gate) == 1);
        run_loop_once();
        for (int later_index = i + 1; later_index < COUNT_OF(submitters); later_index++)
            CHECK_EQ(submitters[later_index].spy.completion_count, 0);
        gate_open(&submitters[i].gate);
    }
    await_idle(pool);
}

LOOP_TEST(the_waiting_lanes_of_a_loop_share_one_entry_and_are_called_one_per_free_slot)
{
    struct submitter submitters[4];
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    for (int i = 0; i < COUNT_OF(submitters); i++) {
        submitters[i] = (struct submitter){.pool = LANE(pool, .width = 1), .gate = GATE_CLOSED};
        CHECK_EQ(
            evo_when_room(fixture.bridge, submitters[i].pool, submit_on_capacity, &submitters[i]),
            0);
    }
    RUN_LOOP_UNTIL(get_pool_stats(pool).waiting_submitters == 1);
    gate_open(&fixture.gate);
    for (int i = 0; i < COUNT_OF(submitters); i++) {
        RUN_LOOP_UNTIL(gate_get_arrival_count(&submitters[i].gate) == 1);
        run_loop_once();
        CHECK(get_pool_stats(pool).waiting_submitters <= 1);
        for (int later_index = i + 1; later_index < COUNT_OF(submitters); later_index++)
            CHECK_EQ(submitters[later_index].spy.completion_count, 0);
        gate_open(&submitters[i].gate);
    }
    await_idle(pool);
}

LOOP_TEST(capacity_that_a_waiter_does_not_use_is_offered_to_the_next)
{
    struct spy spies[50] = {0};
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    for (int i = 0; i < COUNT_OF(spies); i++)
        add_capacity_waiter(pool, &spies[i]);
    gate_open(&fixture.gate);
    run_loop();
    for (int i = 0; i < COUNT_OF(spies); i++) {
        CHECK_COMPLETED(spies[i], 0, 0);
        CHECK(i == 0 || spies[i - 1].completion_sequence < spies[i].completion_sequence);
    }
}

LOOP_TEST(a_shutdown_notifies_existing_and_later_waiters)
{
    struct spy spies[3] = {0};
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    add_blocked_waiter(pool, &spies[0]);
    add_blocked_waiter(LANE(pool, .width = 1), &spies[1]);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    add_capacity_waiter(pool, &spies[2]);
    run_loop();
    for (int i = 0; i < COUNT_OF(spies); i++)
        CHECK_COMPLETED(spies[i], 0, EVO_ESHUTDOWN);
}

LOOP_TEST(freeing_a_lane_or_pool_notifies_its_waiters)
{
    struct spy lane_waiter = {0};
    struct spy pool_waiter = {0};
    evo_pool *lane = LANE(create_full_pool(EVO_REJECT_ABORT), .width = 1);
    add_blocked_waiter(lane, &lane_waiter);
    CHECK_EQ(evo_pool_free(disown_pool(lane)), 0);
    add_capacity_waiter(fixture.pool, &pool_waiter);
    CHECK_EQ(evo_pool_free(disown_pool(fixture.pool)), 0);
    run_loop();
    CHECK_COMPLETED(lane_waiter, 0, EVO_ESHUTDOWN);
    CHECK_COMPLETED(pool_waiter, 0, EVO_ESHUTDOWN);
}

LOOP_TEST(freeing_the_bridge_cancels_its_waiters)
{
    struct spy spies[2] = {0};
    add_blocked_waiter(create_full_pool(EVO_REJECT_ABORT), &spies[0]);
    add_capacity_waiter(fixture.pool, &spies[1]);
    free_bridge();
    CHECK_COMPLETED(spies[0], 0, EVO_ECANCELED);
    CHECK_COMPLETED(spies[1], 0, EVO_ECANCELED);
}

struct producer {
    evo_bridge *bridge;
    evo_pool *pool;
    int remaining_count;
    atomic_int completed_count;
};

static void submit_until_full(int status, void *arg)
{
    struct producer *producer = arg;
    CHECK_EQ(status, 0);
    while (producer->remaining_count > 0 &&
           evo_offload(producer->bridge, producer->pool, run_no_op, count_success,
                       &producer->completed_count) == 0)
        producer->remaining_count--;
    if (producer->remaining_count > 0)
        CHECK_EQ(evo_when_room(producer->bridge, producer->pool, submit_until_full, producer), 0);
}

static void *run_producer_loop(void *pool)
{
    struct event_base *base = event_base_new();
    struct producer producer = {
        .bridge = evo_bridge_new(base), .pool = pool, .remaining_count = 2000};
    submit_until_full(0, &producer);
    CHECK_EQ(event_base_dispatch(base), 1);
    CHECK_EQ(producer.completed_count, 2000);
    evo_bridge_free(producer.bridge);
    event_base_free(base);
    return NULL;
}

/* Regression test for pgbouncer issue 660 and bitcoin issue 7611: a full queue blocked the loop or
 * rejected bursts. */
POOL_TEST(loops_submit_a_burst_to_a_small_pool_without_blocking_or_losing_tasks)
{
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = 2);
    pthread_t loop_threads[] = {
        thread_start(run_producer_loop, pool), thread_start(run_producer_loop, pool),
        thread_start(run_producer_loop, LANE(pool, .width = 1, .backlog = 1))};
    for (int i = 0; i < COUNT_OF(loop_threads); i++)
        thread_join(loop_threads[i]);
    CHECK_EQ(get_pool_stats(pool).succeeded, 6000);
}

static void submit_to_full_lane(int status, void *lane)
{
    CHECK_EQ(status, 0);
    CHECK_EQ(evo_execute(lane, run_no_op, NULL), EVO_EFULL);
}

LOOP_TEST(waiting_for_a_pool_or_another_lane_does_not_bypass_the_limit_of_a_lane)
{
    evo_pool *full_lane = LANE(fixture.pool, .width = 1, .backlog = 1);
    CHECK_EQ(fill_pool(full_lane), 2);
    evo_pool *awaited_pools[] = {fixture.pool, LANE(fixture.pool, .width = 1)};
    for (int i = 0; i < COUNT_OF(awaited_pools); i++)
        CHECK_EQ(evo_when_room(fixture.bridge, awaited_pools[i], submit_to_full_lane, full_lane),
                 0);
    run_loop();
}
