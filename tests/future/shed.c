/* Load shedding. Each test blocks workers at a gate to produce the queue delay that it needs. */
#include "future/stages.h"
#include "pool/executor.h"
#include "support/tick.h"

static void open_loop_fixture_in_new_tick(void)
{
    fixture_open_loop();
    wait_for_next_clock_tick();
}

static void open_fixture_in_new_tick(void)
{
    fixture_open();
    wait_for_next_clock_tick();
}

/* Shedding uses only the tasks that the pool times, which must include each test's first ones. */
#define TIMED_LOOP_TEST(name) TEST_WITH_FIXTURE(TEST, name, open_loop_fixture_in_new_tick)
#define TIMED_POOL_TEST(name) TEST_WITH_FIXTURE(TEST, name, open_fixture_in_new_tick)

static void submit_with_deadline(evo_pool *pool, struct spy *spy, int64_t duration_ms)
{
    evo_future *future = evo_submit(fixture.bridge, pool, run_spy, spy);
    CHECK_EQ(evo_finally(evo_shed_if_late(future, duration_ms), record_spy_completion, spy), 0);
}

static void sleep_and_open_gate(int64_t duration_ms)
{
    sleep_ms(duration_ms);
    gate_open(&fixture.gate);
}

TIMED_LOOP_TEST(a_task_is_shed_only_if_its_deadline_expired_in_the_queue)
{
    struct spy expired_task = {0};
    struct spy long_deadline_task = {0};
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    submit_with_deadline(pool, &expired_task, 5);
    submit_with_deadline(pool, &long_deadline_task, ONE_HOUR_MS);
    sleep_and_open_gate(10);
    run_loop();
    CHECK_COMPLETED(expired_task, 0, EVO_EFULL);
    CHECK_COMPLETED(long_deadline_task, 1, 0);
    CHECK_EQ(get_pool_stats(pool).expired, 1);
}

TIMED_LOOP_TEST(one_slow_task_does_not_cause_a_later_burst_to_be_shed)
{
    struct spy spies[100] = {0};
    evo_pool *pool = create_busy_pool(COUNT_OF(spies), EVO_REJECT_ABORT);
    sleep_ms(300);
    drain_gate(pool);
    block_workers(pool, 1);
    /* At 300 ms per task, these tasks would take 30 s, which exceeds their 20 s deadline. */
    for (int i = 0; i < COUNT_OF(spies); i++)
        submit_with_deadline(pool, &spies[i], 20000);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(get_pool_stats(pool).succeeded, 2 + COUNT_OF(spies));
}

TIMED_LOOP_TEST(a_predicted_delay_alone_does_not_mark_a_pool_overloaded)
{
    struct spy spies[50] = {0};
    evo_pool *pool = create_busy_pool(COUNT_OF(spies), EVO_REJECT_ABORT);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    sleep_ms(100);
    drain_gate(pool);
    block_workers(pool, 1);
    /* The last task waited for 100 ms. At that rate the predicted delay of these tasks reaches 4
     * s. */
    for (int i = 0; i < COUNT_OF(spies); i++)
        submit_with_deadline(pool, &spies[i], 300);
    CHECK_EQ(get_pool_stats(pool).expired, 0);
    gate_open(&fixture.gate);
    run_loop();
}

TIMED_LOOP_TEST(an_overloaded_pool_rejects_tasks_predicted_to_miss_their_deadline_and_recovers)
{
    struct gate second_gate = GATE_CLOSED;
    struct spy expired_task = {0};
    struct spy rejected_task = {0};
    struct spy accepted_task = {0};
    evo_pool *pool = create_busy_pool(100, EVO_REJECT_ABORT);
    submit_with_deadline(pool, &expired_task, 1);
    for (int i = 0; i < 50; i++)
        CHECK_EQ(evo_execute(pool, run_gated_task, &second_gate), 0);
    sleep_and_open_gate(100);
    gate_await_arrivals(&second_gate, 1);

    /* One queue delay of 5 s is within the 20 s deadline, but the delays of several stages are
     * not. */
    submit_with_deadline(pool, &rejected_task, 20000);
    run_loop();
    CHECK_COMPLETED(rejected_task, 0, EVO_EFULL);
    gate_open(&second_gate);
    await_idle(pool);
    submit_with_deadline(pool, &accepted_task, 3000);
    run_loop();
    CHECK_COMPLETED(accepted_task, 1, 0);
}

TIMED_POOL_TEST(a_pool_with_a_queue_target_accepts_a_burst_but_sheds_a_standing_queue)
{
    struct gate gates[] = {GATE_CLOSED, GATE_CLOSED};
    evo_pool *pool = POOL(.core_threads = 1, .queue_target_ms = 1);
    block_workers(pool, 1);
    CHECK_EQ(evo_execute(pool, run_gated_task, &gates[0]), 0);
    evo_job *expired_job = submit_job(pool, run_no_op, NULL);
    CHECK_EQ(evo_execute(pool, run_gated_task, &gates[1]), 0);
    /* The queue delay exceeds queue_target_ms, but not yet for long enough to count as overload. */
    sleep_and_open_gate(50);
    gate_await_arrivals(&gates[0], 1);
    sleep_ms(100);
    gate_open(&gates[0]);
    CHECK_EQ(finish_job(expired_job), EVO_EFULL);

    gate_await_arrivals(&gates[1], 1);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), EVO_EFULL);
    CHECK_EQ(evo_execute(LANE(pool, .priority = EVO_PRIORITY_HIGH), run_no_op, NULL), 0);
    gate_open(&gates[1]);
    await_idle(pool);
    gate_close(&fixture.gate);
    /* The overload ends when the worker finds the queue empty, which is after it becomes idle. */
    AWAIT(!atomic_load(&pool->executor->overloaded));
    block_workers(pool, 1);
    CHECK_EQ(fill_pool(pool), 1024);
}

TIMED_POOL_TEST(a_queue_target_sheds_the_standing_backlog_of_a_lane_and_no_other_task)
{
    struct gate gates[] = {GATE_CLOSED, GATE_CLOSED};
    evo_pool *pool = POOL(.core_threads = 2, .queue_target_ms = 1);
    evo_pool *lane = LANE(pool, .width = 1);
    block_workers(lane, 1);
    CHECK_EQ(evo_execute(lane, run_gated_task, &gates[0]), 0);
    evo_job *expired_job = submit_job(lane, run_no_op, NULL);
    evo_job *last_job = submit_job(lane, run_gated_task, &gates[1]);
    sleep_and_open_gate(20);
    gate_await_arrivals(&gates[0], 1);
    sleep_ms(100);
    gate_open(&gates[0]);
    CHECK_EQ(finish_job(expired_job), EVO_EFULL);
    gate_await_arrivals(&gates[1], 1);
    CHECK_EQ(finish_job(submit_job(LANE(pool, .width = 1), run_no_op, NULL)), 0);
    gate_open(&gates[1]);
    CHECK_EQ(finish_job(last_job), 0);
    CHECK_EQ(get_pool_stats(pool).expired, 1);
}

TIMED_LOOP_TEST(a_slow_lane_does_not_cause_shedding_in_another_lane)
{
    struct spy spies[100] = {0};
    struct gate slow_lane_gate = GATE_CLOSED;
    evo_pool *slow_lane = LANE(fixture.pool, .width = 1);
    evo_pool *fast_lane = LANE(fixture.pool, .width = 1);
    block_workers(slow_lane, 1);
    /* The first task records a long queue delay, and the second keeps `slow_lane` busy. */
    CHECK_EQ(evo_execute(slow_lane, run_no_op, NULL), 0);
    CHECK_EQ(evo_execute(slow_lane, run_gated_task, &slow_lane_gate), 0);
    sleep_and_open_gate(300);
    gate_await_arrivals(&slow_lane_gate, 1);
    gate_close(&fixture.gate);
    block_workers(fast_lane, 1);
    for (int i = 0; i < COUNT_OF(spies); i++)
        submit_with_deadline(fast_lane, &spies[i], 1100);
    evo_lane_stats stats;
    CHECK_EQ(evo_lane_get_stats(fast_lane, &stats), 0);
    CHECK_EQ(stats.queued, COUNT_OF(spies));
    gate_open(&slow_lane_gate);
    gate_open(&fixture.gate);
    run_loop();
    await_idle(fixture.pool);
}
