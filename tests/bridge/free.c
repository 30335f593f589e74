/* evo_bridge_free() with work in flight. */
#include "support/fixture.h"

BACKEND_TEST(freeing_a_bridge_cancels_queued_work_waits_for_running_work_and_runs_callbacks)
{
    evo_pool *pool = POOL(.core_threads = 1);
    evo_pool *lane = LANE(pool, .width = 1);
    struct spy finished_task = {.result = -EIO};
    struct spy running_task = {.waits_for_cancel = true};
    struct spy queued_task[3] = {0};
    offload_spy(pool, &finished_task);
    offload_spy(pool, &running_task);
    offload_spy(pool, &queued_task[0]);
    offload_spy(lane, &queued_task[1]);
    offload_spy(lane, &queued_task[2]);
    AWAIT(running_task.run_count == 1);
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    free_bridge();
    CHECK_COMPLETED(finished_task, 1, -EIO);
    CHECK_COMPLETED(running_task, 1, 0);
    for (int i = 0; i < COUNT_OF(queued_task); i++)
        CHECK_COMPLETED(queued_task[i], 0, EVO_ECANCELED);
    run_loop();
}

static int open_gate_after_delay(evo_task *task, void *gate)
{
    CHECK_EQ(evo_task_sleep(task, 10), 0);
    gate_open(gate);
    return 0;
}

LOOP_TEST(freeing_a_bridge_waits_for_work_that_ignores_cancellation)
{
    struct spy gated_task = {.gate = &fixture.gate};
    offload_spy(fixture.pool, &gated_task);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_execute(fixture.pool, open_gate_after_delay, &fixture.gate), 0);
    free_bridge();
    CHECK_COMPLETED(gated_task, 1, 0);
}

LOOP_TEST(freeing_a_bridge_does_not_cancel_tasks_of_other_submitters)
{
    evo_bridge *other_bridge = evo_bridge_new(fixture.base);
    evo_pool *pool = POOL(.core_threads = 1);
    struct spy running_task = {.gate = &fixture.gate};
    struct spy queued_task = {0};
    struct spy own_task = {0};
    CHECK_EQ(evo_offload(other_bridge, pool, run_spy, record_spy_completion, &running_task), 0);
    gate_await_arrivals(&fixture.gate, 1);
    offload_spy(pool, &own_task);
    CHECK_EQ(evo_execute(pool, run_spy, &queued_task), 0);
    free_bridge();
    CHECK_COMPLETED(own_task, 0, EVO_ECANCELED);
    fixture.bridge = other_bridge;
    drain_gate(pool);
    run_loop();
    CHECK(running_task.completion_count == 1 && !running_task.cancelled &&
          queued_task.run_count == 1);
}

static void check_new_work_is_rejected(int status, void *call_count)
{
    (void)status;
    CHECK_EQ(evo_bridge_check(fixture.bridge), EVO_ESHUTDOWN);
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, NULL, NULL), EVO_ESHUTDOWN);
    CHECK_EQ(evo_post(fixture.bridge, check_new_work_is_rejected, call_count), EVO_ESHUTDOWN);
    CHECK_EQ(evo_when_room(fixture.bridge, fixture.pool, check_new_work_is_rejected, call_count),
             EVO_ESHUTDOWN);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, 0, 0, NULL, NULL),
             EVO_ESHUTDOWN);
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
    evo_bridge_free(fixture.bridge);
    increment_counter(call_count);
}

LOOP_TEST(a_bridge_that_is_being_freed_rejects_new_work_and_ignores_a_second_free)
{
    atomic_int call_count = 0;
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    CHECK_EQ(evo_post(fixture.bridge, check_new_work_is_rejected, &call_count), 0);
    free_bridge();
    CHECK_EQ(call_count, 1);
}

static void free_bridge_in_callback(int status, void *spies)
{
    (void)status;
    evo_bridge_free(fixture.bridge);
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, NULL, NULL), EVO_ESHUTDOWN);
    for (int i = 0; i < 2; i++)
        CHECK_EQ(((struct spy *)spies)[i].completion_count, 0);
    fixture.bridge = NULL;
}

BACKEND_TEST(a_free_from_inside_a_callback_takes_effect_when_it_returns)
{
    struct spy spies[2] = {{.waits_for_cancel = true}};
    offload_spy(fixture.pool, &spies[0]);
    AWAIT(spies[0].run_count == 1);
    CHECK_EQ(evo_post(fixture.bridge, free_bridge_in_callback, spies), 0);
    CHECK_EQ(evo_post(fixture.bridge, record_spy_completion, &spies[1]), 0);
    run_loop();
    CHECK_COMPLETED(spies[0], 1, 0);
    CHECK_COMPLETED(spies[1], 0, 0);
    CHECK(!evo_on_loop_thread());
}

static void free_bridge_in_event(evutil_socket_t fd, short events, void *unused)
{
    (void)fd;
    (void)events;
    (void)unused;
    free_bridge();
}

BACKEND_TEST(a_bridge_may_be_freed_from_a_libevent_callback)
{
    struct spy spy = {.waits_for_cancel = true};
    offload_spy(fixture.pool, &spy);
    AWAIT(spy.run_count == 1);
    call_after_ms(0, free_bridge_in_event, NULL);
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
}

LOOP_TEST(a_free_that_races_with_the_workers_completes_each_task_once)
{
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < 300; iteration++) {
        struct spy spies[20] = {0};
        int task_count = 1 + get_random_below(&rng_state, COUNT_OF(spies));
        for (int i = 0; i < task_count; i++)
            offload_spy(fixture.pool, &spies[i]);
        if (iteration % 2)
            run_loop_once();
        free_bridge();
        for (int i = 0; i < task_count; i++)
            CHECK_COMPLETED(spies[i], spies[i].status == 0, spies[i].run_count ? 0 : EVO_ECANCELED);
        fixture.bridge = evo_bridge_new(fixture.base);
    }
}
