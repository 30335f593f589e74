/* How a bridge shares its loop: when event_base_dispatch() returns, and fairness to other
 * events. */
#include "support/fixture.h"
#include "support/tick.h"

#include <time.h>
#include <unistd.h>

BACKEND_TEST(an_idle_bridge_lets_dispatch_return)
{
    CHECK(evo_bridge_base(fixture.bridge) == fixture.base);
    run_loop();
    run_loop();
}

static int sleep_5_ms(evo_task *task, void *unused)
{
    (void)unused;
    return evo_task_sleep(task, 5);
}

/* Regression test for libevent issue 794 and bitcoin issue 14670: the loop exited with replies
 * pending. */
BACKEND_TEST(dispatch_does_not_return_while_a_completion_is_pending)
{
    atomic_int call_count = 0;
    for (int iteration = 1; iteration <= 3; iteration++) {
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, sleep_5_ms, count_success, &call_count),
                 0);
        run_loop();
        CHECK_EQ(call_count, iteration);
    }
}

LOOP_TEST(work_without_a_bridge_does_not_keep_the_loop_running)
{
    block_workers(fixture.pool, 1);
    run_loop();
}

static void offload_from_event(evutil_socket_t fd, short events, void *call_count)
{
    (void)fd;
    (void)events;
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, sleep_5_ms, count_success, call_count), 0);
}

/* event_add() registers nothing for an event that is already active. */
BACKEND_TEST(work_submitted_in_the_first_iteration_or_after_idling_keeps_the_loop_running)
{
    atomic_int call_count = 0;
    call_after_ms(0, offload_from_event, &call_count);
    call_after_ms(15, offload_from_event, &call_count);
    run_loop();
    CHECK_EQ(call_count, 2);
}

static void release_bridge(evutil_socket_t fd, short events, void *call_count)
{
    (void)fd;
    (void)events;
    increment_counter(call_count);
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
}

BACKEND_TEST(each_hold_keeps_the_loop_running_until_its_release)
{
    atomic_int call_count = 0;
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
    run_loop_once();
    CHECK_EQ(event_base_loop(fixture.base, EVLOOP_NONBLOCK), 0);
    call_after_ms(1, release_bridge, &call_count);
    run_loop();
    CHECK_EQ(call_count, 1);
}

LOOP_TEST(an_unmatched_release_does_not_affect_work_in_flight)
{
    atomic_int call_count = 0;
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, sleep_5_ms, count_success, &call_count), 0);
    CHECK_LOGGED_ERROR(evo_bridge_release(fixture.bridge), -EINVAL, "hold count of 0");
    run_loop();
    CHECK_EQ(call_count, 1);
}

static int64_t get_thread_cpu_time_ms(void)
{
    struct timespec cpu_time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu_time);
    return cpu_time.tv_sec * 1000 + cpu_time.tv_nsec / NS_PER_MS;
}

BACKEND_TEST(a_loop_that_waits_for_slow_work_sleeps)
{
    for (int i = 0; i < 100; i++)
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, NULL, NULL), 0);
    run_loop();
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_gated_task, NULL, &fixture.gate), 0);
    open_gate_after_ms(60);
    int64_t start_cpu_ms = get_thread_cpu_time_ms();
    run_loop();
    CHECK(get_thread_cpu_time_ms() - start_cpu_ms < 30);
}

/* A readable descriptor and an expired timer, which compete with the bridge's callbacks. */
struct competing_events {
    int pipe_fds[2];
    atomic_int served_count;
    bool uses_post;
    int callback_count;
    int callback_count_when_served;
};

static void on_competing_event(evutil_socket_t fd, short events, void *arg)
{
    (void)fd;
    (void)events;
    struct competing_events *competing_events = arg;
    increment_counter(&competing_events->served_count);
    competing_events->callback_count_when_served = competing_events->callback_count;
}

static void count_callback_and_add_events(struct competing_events *competing_events)
{
    if (competing_events->callback_count++ > 0)
        return;
    REQUIRE(pipe(competing_events->pipe_fds) == 0 &&
            write(competing_events->pipe_fds[1], "x", 1) == 1);
    CHECK_EQ(event_base_once(fixture.base, competing_events->pipe_fds[0], EV_READ,
                             on_competing_event, competing_events, NULL),
             0);
    call_after_ms(1, on_competing_event, competing_events);
}

static void run_loop_with_competing_events(struct competing_events *competing_events)
{
    run_loop();
    CHECK_EQ(competing_events->served_count, 2);
    close(competing_events->pipe_fds[0]);
    close(competing_events->pipe_fds[1]);
}

static void sleep_until_events_are_served(int status, void *arg)
{
    struct competing_events *competing_events = arg;
    CHECK_EQ(status, 0);
    count_callback_and_add_events(competing_events);
    /* libevent reads the coarse clock, on which the 1 ms timer has expired after two ticks. */
    if (competing_events->callback_count == 1) {
        wait_for_next_clock_tick();
        wait_for_next_clock_tick();
    }
    if (competing_events->served_count < 2)
        sleep_ms(1);
}

BACKEND_TEST(sockets_and_timers_run_during_a_long_backlog_of_completions)
{
    struct competing_events competing_events = {0};
    for (int i = 0; i < 1000; i++)
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, sleep_until_events_are_served,
                             &competing_events),
                 0);
    await_idle(fixture.pool);
    run_loop_with_competing_events(&competing_events);
    CHECK_EQ(competing_events.callback_count, 1000);
    CHECK(competing_events.callback_count_when_served < 100);
}

static void resubmit_until_events_are_served(int status, void *arg)
{
    struct competing_events *competing_events = arg;
    CHECK_EQ(status, 0);
    count_callback_and_add_events(competing_events);
    if (competing_events->served_count == 2)
        return;
    if (competing_events->uses_post)
        CHECK_EQ(evo_post(fixture.bridge, resubmit_until_events_are_served, arg), 0);
    else
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op,
                             resubmit_until_events_are_served, arg),
                 0);
}

static void run_continuous_submissions(void)
{
    for (int uses_post = 0; uses_post < 2; uses_post++) {
        struct competing_events competing_events = {.uses_post = uses_post};
        for (int i = 0; i < 16; i++)
            CHECK_EQ(evo_post(fixture.bridge, resubmit_until_events_are_served, &competing_events),
                     0);
        run_loop_with_competing_events(&competing_events);
    }
}

BACKEND_TEST(continuous_completions_or_posts_do_not_starve_sockets_or_timers)
{
    run_continuous_submissions();
}

TEST(a_bridge_does_not_starve_lower_priority_events)
{
    struct event_base *base = event_base_new();
    CHECK_EQ(event_base_priority_init(base, 3), 0);
    fixture_open_with_base(base);
    run_continuous_submissions();
    fixture_close();
}

BACKEND_TEST(a_loop_that_runs_one_iteration_at_a_time_gets_every_completion)
{
    const int loop_flags[] = {EVLOOP_ONCE, EVLOOP_NONBLOCK};
    for (int flag_index = 0; flag_index < COUNT_OF(loop_flags); flag_index++) {
        atomic_int call_count = 0;
        for (int i = 1; i <= 100; i++) {
            CHECK_EQ(
                evo_offload(fixture.bridge, fixture.pool, run_no_op, count_success, &call_count),
                0);
            AWAIT(event_base_loop(fixture.base, loop_flags[flag_index]) >= 0 && call_count == i);
        }
    }
}

LOOP_TEST(two_bridges_can_share_a_loop)
{
    atomic_int call_count = 0;
    evo_bridge *second_bridge = evo_bridge_new(fixture.base);
    CHECK_EQ(evo_offload(second_bridge, fixture.pool, sleep_5_ms, count_success, &call_count), 0);
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, count_success, &call_count), 0);
    run_loop();
    CHECK_EQ(call_count, 2);
    evo_bridge_free(second_bridge);
    CHECK(evo_on_loop_thread());
}
