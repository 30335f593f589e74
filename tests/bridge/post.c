/* evo_post() from the loop thread and from other threads. */
#include "support/fixture.h"

enum { THREAD_COUNT = 3, POSTS_PER_THREAD = 2000 };

BACKEND_TEST(a_post_from_the_loop_thread_runs_asynchronously)
{
    for (int iteration = 0; iteration < 2; iteration++) {
        struct spy spy = {0};
        CHECK_EQ(evo_post(fixture.bridge, record_spy_completion, &spy), 0);
        CHECK_EQ(spy.completion_count, 0);
        run_loop();
        CHECK_COMPLETED(spy, 0, 0);
    }
}

struct post_record {
    int *next_sequence_number;
    int sequence_number;
};

static void check_order(int status, void *arg)
{
    struct post_record *post_record = arg;
    CHECK_EQ(status, 0);
    CHECK_EQ((*post_record->next_sequence_number)++, post_record->sequence_number);
    if (post_record->sequence_number == POSTS_PER_THREAD - 1)
        CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
}

struct sender {
    int next_sequence_number;
    struct post_record records[POSTS_PER_THREAD];
};

static void *post_in_order(void *arg)
{
    struct sender *sender = arg;
    for (int i = 0; i < POSTS_PER_THREAD; i++) {
        sender->records[i] = (struct post_record){
            .next_sequence_number = &sender->next_sequence_number, .sequence_number = i};
        CHECK_EQ(evo_post(fixture.bridge, check_order, &sender->records[i]), 0);
        /* Sleep periodically, so that the loop also sleeps and has to be woken. */
        if (i % 500 == 0)
            sleep_ms(1);
    }
    return NULL;
}

BACKEND_TEST(posts_from_each_thread_run_in_call_order)
{
    static struct sender senders[THREAD_COUNT + 1];
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i <= THREAD_COUNT; i++) {
        senders[i].next_sequence_number = 0;
        CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    }
    for (int i = 0; i < THREAD_COUNT; i++)
        threads[i] = thread_start(post_in_order, &senders[i]);
    post_in_order(&senders[THREAD_COUNT]);
    run_loop();
    for (int i = 0; i < THREAD_COUNT; i++)
        thread_join(threads[i]);
    for (int i = 0; i <= THREAD_COUNT; i++)
        CHECK_EQ(senders[i].next_sequence_number, POSTS_PER_THREAD);
}

static void *post_spy(void *spy)
{
    CHECK_EQ(evo_post(fixture.bridge, record_spy_completion, spy), 0);
    return NULL;
}

static void post_from_another_thread(evutil_socket_t fd, short events, void *spy)
{
    (void)fd;
    (void)events;
    run_on_new_thread(post_spy, spy);
}

static void break_loop(int status, void *unused)
{
    (void)status;
    (void)unused;
    event_base_loopbreak(fixture.base);
}

static int post_loopbreak_after_delay(evo_task *task, void *unused)
{
    CHECK_EQ(evo_task_sleep(task, 3), 0);
    return evo_post(fixture.bridge, break_loop, unused);
}

BACKEND_TEST(a_post_wakes_a_loop_that_is_waiting_only_for_other_events)
{
    run_loop();
    call_after_ms(ONE_HOUR_MS, post_from_another_thread, NULL);
    CHECK_EQ(evo_execute(fixture.pool, post_loopbreak_after_delay, NULL), 0);
    CHECK_EQ(event_base_dispatch(fixture.base), 0);
    await_idle(fixture.pool);
}

BACKEND_TEST(a_post_to_a_stopped_loop_runs_when_the_loop_resumes)
{
    struct spy spy = {0};
    run_loop();
    run_on_new_thread(post_spy, &spy);
    call_after_ms(1, post_from_another_thread, &(struct spy){0});
    CHECK_EQ(event_base_loop(fixture.base, EVLOOP_ONCE), 0);
    CHECK_COMPLETED(spy, 0, 0);
    free_bridge();
}

LOOP_TEST(an_undelivered_post_runs_when_the_bridge_is_freed)
{
    struct spy spy = {0};
    run_loop();
    run_on_new_thread(post_spy, &spy);
    free_bridge();
    CHECK_COMPLETED(spy, 0, 0);
}

static int post_then_return(evo_task *task, void *spies)
{
    (void)task;
    post_spy((struct spy *)spies + 1);
    return 0;
}

LOOP_TEST(a_post_from_a_task_runs_before_the_completion_callback_of_that_task)
{
    for (int i = 0; i < 200; i++) {
        struct spy spies[2] = {0};
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, post_then_return, record_spy_completion,
                             spies),
                 0);
        run_loop();
        CHECK(spies[1].completion_count == 1 &&
              spies[1].completion_sequence < spies[0].completion_sequence);
    }
}
