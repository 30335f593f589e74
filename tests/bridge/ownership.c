/* Which thread owns a bridge, and how ownership is transferred. */
#include "support/fixture.h"

static void *check_calls_from_non_owner(void *unused)
{
    struct spy spy = {0};
    CHECK(!evo_on_loop_thread());
    CHECK(evo_bridge_base(fixture.bridge) == fixture.base);
    CHECK_EQ(evo_bridge_check(fixture.bridge), EVO_ETHREAD);
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_spy, record_spy_completion, &spy),
             EVO_ETHREAD);
    CHECK(log_contains("bridge (id "));
    CHECK(log_contains_and_clear("evo_post"));
    CHECK_EQ(evo_bridge_hold(fixture.bridge), EVO_ETHREAD);
    CHECK_EQ(evo_bridge_release(fixture.bridge), EVO_ETHREAD);
    CHECK_EQ(evo_when_room(fixture.bridge, fixture.pool, record_spy_completion, &spy), EVO_ETHREAD);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, 0, 0, NULL, NULL), EVO_ETHREAD);
    CHECK(!get_pool_stats(fixture.pool).shut_down);
    return unused;
}

LOOP_TEST(a_new_bridge_belongs_to_its_creator_and_rejects_calls_from_other_threads)
{
    CHECK(evo_on_loop_thread());
    CHECK_EQ(evo_bridge_check(fixture.bridge), 0);
    run_on_new_thread(check_calls_from_non_owner, NULL);
    run_loop();
}

static void offload_from_event(evutil_socket_t fd, short events, void *spy)
{
    (void)fd;
    (void)events;
    CHECK(evo_on_loop_thread());
    offload_spy(fixture.pool, spy);
}

static void *run_loop_and_check_completion(void *spy)
{
    run_loop();
    CHECK_COMPLETED(*(struct spy *)spy, 1, 0);
    return NULL;
}

BACKEND_TEST(a_bridge_binds_to_the_dispatching_thread_before_the_first_event_runs)
{
    struct spy spy = {0};
    call_after_ms(0, offload_from_event, &spy);
    run_on_new_thread(run_loop_and_check_completion, &spy);
    CHECK(!evo_on_loop_thread());
    CHECK_EQ(evo_bridge_check(fixture.bridge), EVO_ETHREAD);
    CHECK_EQ(run_on_pool(fixture.pool, run_no_op, NULL), 0);
}

TEST(a_bridge_binds_to_the_dispatching_thread_before_a_top_priority_event_runs)
{
    struct spy spy = {0};
    struct event_base *base = event_base_new();
    CHECK_EQ(event_base_priority_init(base, 3), 0);
    fixture_open_with_base(base);
    struct event *priority_event = event_new(base, -1, 0, offload_from_event, &spy);
    CHECK_EQ(event_priority_set(priority_event, 0), 0);
    event_active(priority_event, 0, 0);
    run_on_new_thread(run_loop_and_check_completion, &spy);
    event_free(priority_event);
    fixture_close();
}

BACKEND_TEST(work_offloaded_before_an_ownership_transfer_completes_on_the_new_thread)
{
    for (int has_run_on_this_thread = 0; has_run_on_this_thread < 2; has_run_on_this_thread++) {
        struct spy spy = {.gate = &fixture.gate};
        CHECK_EQ(evo_bridge_attach(fixture.bridge), 0);
        offload_spy(fixture.pool, &spy);
        if (has_run_on_this_thread)
            run_loop_once();
        open_gate_after_ms(1);
        run_on_new_thread(run_loop_and_check_completion, &spy);
        CHECK(!evo_on_loop_thread());
        gate_close(&fixture.gate);
    }
}

static void *attach_and_offload(void *spy)
{
    CHECK_EQ(evo_bridge_attach(fixture.bridge), 0);
    CHECK_EQ(evo_bridge_attach(fixture.bridge), 0);
    CHECK(evo_on_loop_thread());
    offload_spy(fixture.pool, spy);
    return run_loop_and_check_completion(spy);
}

LOOP_TEST(attach_transfers_a_bridge_before_the_next_loop_iteration)
{
    struct spy spies[2] = {0};
    run_loop();
    run_on_new_thread(attach_and_offload, &spies[0]);
    CHECK(!evo_on_loop_thread());
    attach_and_offload(&spies[1]);
}

static void *attach_bridge(void *unused)
{
    CHECK_EQ(evo_bridge_attach(fixture.bridge), 0);
    return unused;
}

/* libc reuses the pthread_t and the thread-local storage of the exited thread for the new
 * thread. */
LOOP_TEST(a_new_thread_does_not_inherit_the_bridge_of_one_that_exited)
{
    run_on_new_thread(attach_bridge, NULL);
    run_on_new_thread(check_calls_from_non_owner, NULL);
}

static void *free_and_check_callback(void *spy)
{
    free_bridge();
    CHECK_COMPLETED(*(struct spy *)spy, 1, 0);
    CHECK(!evo_on_loop_thread());
    return NULL;
}

LOOP_TEST(any_thread_may_free_a_bridge_whose_loop_has_stopped)
{
    struct spy spy = {0};
    offload_spy(fixture.pool, &spy);
    await_idle(fixture.pool);
    run_on_new_thread(free_and_check_callback, &spy);
    CHECK(!evo_on_loop_thread());
}
