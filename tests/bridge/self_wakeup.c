/* A loop thread never wakes itself with write(), which a seccomp filter may forbid. */
#include "support/fixture.h"

#include <evoffload/future.h>
#include <unistd.h>

/* The sum of these callback durations exceeds the 200 us time budget of one dispatch. */
enum { SLOW_CALLBACK_COUNT = 20, SLOW_CALLBACK_NS = 100000 };
/* More than the bridge's limit on consecutive dispatches without an I/O poll. */
enum { CYCLE_ITERATION_COUNT = 100 };

static _Thread_local int write_count;

ssize_t __real_write(int fd, const void *data, size_t size);
ssize_t __wrap_write(int fd, const void *data, size_t size);

ssize_t __wrap_write(int fd, const void *data, size_t size)
{
    write_count++;
    return __real_write(fd, data, size);
}

static void (*test_body)(void);

static void run_and_count_writes(void)
{
    /* After this dispatch, a message from any other thread would signal the wake descriptor. */
    run_loop();
    write_count = 0;
    test_body();
    free_bridge();
    CHECK_EQ(write_count, 0);
}

static void run_on_each_backend(void (*body)(void))
{
    test_body = body;
    fixture_run_on_each_backend(run_and_count_writes);
}

#define NO_WRITE_TEST(name) FIXTURE_TEST(run_on_each_backend, name)

NO_WRITE_TEST(a_post_from_the_loop_thread_does_not_write)
{
    atomic_int call_count = 0;
    CHECK_EQ(evo_post(fixture.bridge, count_success, &call_count), 0);
    run_loop();
    CHECK_EQ(call_count, 1);
}

NO_WRITE_TEST(completing_a_promise_on_the_loop_thread_does_not_write)
{
    atomic_int call_count = 0;
    evo_promise *promise;
    evo_future *future = evo_promise_new(fixture.bridge, &promise, NULL, NULL);
    CHECK_EQ(evo_finally(future, count_success, &call_count), 0);
    run_loop_once();
    CHECK_EQ(evo_promise_complete(promise, 0, NULL, NULL), 0);
    run_loop();
    CHECK_EQ(call_count, 1);
}

NO_WRITE_TEST(cancelling_queued_tasks_on_the_loop_thread_does_not_write)
{
    struct spy stage = {0}, offload = {0};
    evo_pool *pool = create_busy_pool(2, EVO_REJECT_ABORT);
    evo_future *future = evo_future_ref(evo_submit(fixture.bridge, pool, run_spy, &stage));
    CHECK_EQ(evo_finally(future, record_spy_completion, &stage), 0);
    offload_spy(pool, &offload);
    run_loop_once();
    CHECK(evo_cancel(future) >= 0);
    evo_future_unref(future);
    run_loop_once();
    CHECK_COMPLETED(stage, 0, EVO_ECANCELED);
    CHECK(evo_pool_shutdown_now(pool) >= 0);
    run_loop();
    CHECK_COMPLETED(offload, 0, EVO_ECANCELED);
}

static void count_after_busy_wait(int status, void *call_count)
{
    for (int64_t start_ns = get_time_ns(); get_time_ns() - start_ns < SLOW_CALLBACK_NS;)
        continue;
    count_success(status, call_count);
}

NO_WRITE_TEST(resuming_after_the_time_budget_does_not_write)
{
    atomic_int call_count = 0;
    for (int i = 0; i < SLOW_CALLBACK_COUNT; i++)
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, count_after_busy_wait,
                             &call_count),
                 0);
    await_idle(fixture.pool);
    run_loop();
    CHECK_EQ(call_count, SLOW_CALLBACK_COUNT);
}

static uint64_t get_undelivered_count(void)
{
    evo_bridge_stats stats;
    CHECK_EQ(evo_bridge_get_stats(fixture.bridge, &stats), 0);
    return stats.undelivered;
}

NO_WRITE_TEST(submitting_with_undelivered_completions_does_not_write)
{
    atomic_int call_count = 0;
    for (uint64_t submitted_count = 1; submitted_count <= 3; submitted_count++) {
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, count_success, &call_count),
                 0);
        AWAIT(get_undelivered_count() == submitted_count);
    }
    run_loop();
    CHECK_EQ(call_count, 3);
}

/* A cycle in which an event posts a callback that activates the event. */
struct event_cycle {
    struct event *event;
    int iteration_count;
    bool is_descriptor_served;
};

static void activate_cycle_event(int status, void *arg)
{
    struct event_cycle *cycle = arg;
    CHECK_EQ(status, 0);
    if (++cycle->iteration_count < CYCLE_ITERATION_COUNT)
        event_active(cycle->event, EV_TIMEOUT, 0);
}

static void on_writable(evutil_socket_t fd, short events, void *arg)
{
    (void)fd, (void)events;
    struct event_cycle *cycle = arg;
    cycle->is_descriptor_served = cycle->iteration_count < CYCLE_ITERATION_COUNT;
}

static void post_from_cycle_event(evutil_socket_t fd, short events, void *arg)
{
    (void)events;
    struct event_cycle *cycle = arg;
    if (cycle->iteration_count == 0)
        CHECK_EQ(event_base_once(fixture.base, fd, EV_WRITE, on_writable, cycle, NULL), 0);
    CHECK_EQ(evo_post(fixture.bridge, activate_cycle_event, cycle), 0);
}

NO_WRITE_TEST(a_cycle_of_posts_and_activated_events_polls_for_io_and_does_not_write)
{
    int pipe_fds[2];
    REQUIRE(pipe(pipe_fds) == 0);
    struct event_cycle cycle = {0};
    cycle.event = event_new(fixture.base, pipe_fds[1], 0, post_from_cycle_event, &cycle);
    event_active(cycle.event, EV_TIMEOUT, 0);
    run_loop();
    CHECK_EQ(cycle.iteration_count, CYCLE_ITERATION_COUNT);
    CHECK(cycle.is_descriptor_served);
    event_free(cycle.event);
    close(pipe_fds[0]);
    close(pipe_fds[1]);
}
