/* Completions that are queued for the loop: their count, their bound, and loopbreak. */
#include "support/fixture.h"

#include <evoffload/future.h>
#include <unistd.h>

static uint64_t get_undelivered_count(void)
{
    evo_bridge_stats stats;
    CHECK_EQ(evo_bridge_get_stats(fixture.bridge, &stats), 0);
    return stats.undelivered;
}

LOOP_TEST(completions_and_posts_are_counted_until_they_are_delivered)
{
    atomic_int call_count = 0;
    for (int i = 0; i < 5; i++)
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, count_success, &call_count),
                 0);
    CHECK_EQ(evo_post(fixture.bridge, count_success, &call_count), 0);
    AWAIT(get_undelivered_count() == 6);
    run_loop();
    CHECK_EQ(get_undelivered_count(), 0);
}

enum { REQUESTS_PER_ITERATION = 500, ITERATION_COUNT = 30, BACKLOG_THRESHOLD = 1024 };

static struct {
    void (*start_request)(void);
    int pipe_fds[2];
    struct event *read_event;
    int iteration_count, in_flight_count, max_in_flight_count;
} server;

static void reply_after_busy_wait(int status, void *unused)
{
    (void)unused;
    CHECK_EQ(status, 0);
    for (int64_t start_ns = get_time_ns(); get_time_ns() - start_ns < 5000;)
        continue;
    server.in_flight_count--;
}

static void start_offload(void)
{
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, reply_after_busy_wait, NULL), 0);
}

static void start_post(void)
{
    CHECK_EQ(evo_post(fixture.bridge, reply_after_busy_wait, NULL), 0);
}

static void start_chain_without_work(void)
{
    CHECK_EQ(evo_finally(evo_ready(fixture.bridge, 0, NULL, NULL), reply_after_busy_wait, NULL), 0);
}

static void accept_requests(evutil_socket_t fd, short events, void *unused)
{
    (void)fd, (void)events, (void)unused;
    for (int i = 0; i < REQUESTS_PER_ITERATION; i++)
        server.start_request();
    server.in_flight_count += REQUESTS_PER_ITERATION;
    if (server.in_flight_count > server.max_in_flight_count)
        server.max_in_flight_count = server.in_flight_count;
    /* Wait until every task has left the pool, whose own capacity would add to the bound. */
    while (get_undelivered_count() < (uint64_t)server.in_flight_count)
        continue;
    if (++server.iteration_count == ITERATION_COUNT)
        event_del(server.read_event);
}

static void check_backlog_is_bounded(void (*start_request)(void))
{
    memset(&server, 0, sizeof server);
    server.start_request = start_request;
    REQUIRE(pipe(server.pipe_fds) == 0 && write(server.pipe_fds[1], "x", 1) == 1);
    server.read_event =
        event_new(fixture.base, server.pipe_fds[0], EV_READ | EV_PERSIST, accept_requests, NULL);
    CHECK_EQ(event_add(server.read_event, NULL), 0);
    run_loop();
    CHECK_EQ(server.in_flight_count, 0);
    CHECK(server.max_in_flight_count <= BACKLOG_THRESHOLD + 3 * REQUESTS_PER_ITERATION);
    event_free(server.read_event);
    close(server.pipe_fds[0]);
    close(server.pipe_fds[1]);
}

BACKEND_TEST(work_in_flight_stays_bounded_when_requests_are_cheaper_than_replies)
{
    check_backlog_is_bounded(start_offload);
    check_backlog_is_bounded(start_post);
    check_backlog_is_bounded(start_chain_without_work);
}

static void break_loop(int status, void *call_count)
{
    count_success(status, call_count);
    event_base_loopbreak(fixture.base);
}

BACKEND_TEST(loopbreak_defers_the_remaining_completions_until_the_loop_resumes)
{
    atomic_int call_count = 0;
    for (int i = 0; i < 10; i++)
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, break_loop, &call_count), 0);
    AWAIT(get_undelivered_count() == 10);
    for (int i = 1; i <= 10; i++) {
        CHECK_EQ(event_base_dispatch(fixture.base), 0);
        CHECK_EQ(call_count, i);
    }
    run_loop();
}

static int break_loop_in_stage(evo_task *task, void *call_count)
{
    (void)task;
    break_loop(0, call_count);
    return 0;
}

LOOP_TEST(loopbreak_in_a_stage_defers_the_final_callback)
{
    atomic_int call_count = 0;
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, run_no_op, NULL);
    evo_finally(evo_then_loop(future, break_loop_in_stage, &call_count), count_success,
                &call_count);
    CHECK_EQ(event_base_dispatch(fixture.base), 0);
    CHECK_EQ(call_count, 1);
    run_loop();
    CHECK_EQ(call_count, 2);
}
