/* The firing order of timers, and timeouts that are zero or negative. */
#include "bridge/timer.h"
#include "future/stages.h"

#include <poll.h>
#include <unistd.h>

enum { TIMER_COUNT = 400, SHORT_DELAY_MS = 5 };

static int record_sequence(evo_task *task, void *sequence_number)
{
    (void)task;
    *(int *)sequence_number = get_next_sequence_number();
    return 0;
}

static void check_increasing(const int *sequence_numbers, int count)
{
    int out_of_order_count = 0;
    for (int i = 1; i < count; i++)
        out_of_order_count += sequence_numbers[i] <= sequence_numbers[i - 1];
    CHECK_EQ(out_of_order_count, 0);
}

static void start_delays_and_timeouts(evutil_socket_t fd, short events, void *sequence_numbers)
{
    (void)fd, (void)events;
    uint64_t rng_state = harness_get_seed();
    for (int *sequence_number = sequence_numbers;
         sequence_number < (int *)sequence_numbers + TIMER_COUNT; sequence_number++) {
        evo_future *future =
            harness_get_random(&rng_state) % 2
                ? evo_then_loop(evo_delay(create_resolved_future(0), SHORT_DELAY_MS),
                                record_sequence, sequence_number)
                : evo_recover_loop(evo_timeout(create_pending(), SHORT_DELAY_MS), record_sequence,
                                   sequence_number);
        CHECK_EQ(evo_finally(future, NULL, NULL), 0);
    }
}

LOOP_TEST(equal_delays_and_timeouts_fire_in_creation_order)
{
    int sequence_numbers[TIMER_COUNT] = {0};
    /* libevent caches the time during a callback, so these timers get equal deadlines. */
    call_after_ms(0, start_delays_and_timeouts, sequence_numbers);
    run_loop();
    check_increasing(sequence_numbers, TIMER_COUNT);
}

static evo_future *record_sequence_and_fail(evo_bridge *bridge, void *sequence_number)
{
    record_sequence(NULL, sequence_number);
    return evo_ready(bridge, -EIO, NULL, NULL);
}

LOOP_TEST(equal_retry_backoffs_expire_in_order)
{
    int sequence_numbers[TIMER_COUNT] = {0};
    struct spy completion = {0};
    evo_retry_config config = {.attempts = 2, .backoff_ms = SHORT_DELAY_MS, .no_jitter = true};
    for (int i = 0; i < TIMER_COUNT; i++)
        seal_with_spy(
            evo_retry(fixture.bridge, record_sequence_and_fail, &sequence_numbers[i], &config),
            &completion);
    run_loop();
    check_increasing(sequence_numbers, TIMER_COUNT);
}

LOOP_TEST(schedules_with_equal_delays_run_in_order)
{
    int sequence_numbers[TIMER_COUNT] = {0};
    evo_schedule *schedules[TIMER_COUNT];
    evo_pool *pool = POOL(.core_threads = 1, .max_threads = 1);
    for (int i = 0; i < TIMER_COUNT; i++)
        schedules[i] = evo_schedule_new(fixture.bridge, pool, record_sequence, &sequence_numbers[i],
                                        &(evo_schedule_config){.delay_ms = SHORT_DELAY_MS});
    run_loop();
    check_increasing(sequence_numbers, TIMER_COUNT);
    for (int i = 0; i < TIMER_COUNT; i++)
        evo_schedule_free(schedules[i]);
}

struct recording_timer {
    struct evo_timer timer;
    bool started;
    int fire_sequence;
};

static void record_firing(struct evo_timer *timer)
{
    CHECK(((struct recording_timer *)timer)->started);
    ((struct recording_timer *)timer)->fire_sequence = get_next_sequence_number();
}

LOOP_TEST(randomly_started_and_stopped_timers_fire_by_deadline_then_creation_order)
{
    enum { DEADLINE_COUNT = 8 };
    struct recording_timer timers[TIMER_COUNT] = {0};
    uint64_t rng_state = harness_get_seed();
    for (int i = 0; i < TIMER_COUNT; i++)
        evo_timer_init(&timers[i].timer, fixture.bridge, record_firing);
    for (int step = 0; step < 20 * TIMER_COUNT; step++) {
        struct recording_timer *selected = &timers[harness_get_random(&rng_state) % TIMER_COUNT];
        selected->started = harness_get_random(&rng_state) % 3;
        if (selected->started)
            CHECK_EQ(
                evo_timer_start(&selected->timer, harness_get_random(&rng_state) % DEADLINE_COUNT),
                0);
        else
            evo_timer_stop(&selected->timer);
    }
    run_loop();
    int sequence_numbers[TIMER_COUNT + 1] = {0};
    int count = 1;
    for (uint64_t deadline_ns = 0; deadline_ns < DEADLINE_COUNT; deadline_ns++)
        for (int i = 0; i < TIMER_COUNT; i++)
            if (timers[i].started && timers[i].timer.deadline_ns == deadline_ns)
                sequence_numbers[count++] = timers[i].fire_sequence;
    check_increasing(sequence_numbers, count);
}

static const int64_t expired_timeouts_ms[] = {0, -1, -ONE_HOUR_MS, -EVO_MAX_DURATION_MS};

LOOP_TEST(a_deadline_in_the_past_expires_immediately)
{
    evo_pool *busy_pool = create_busy_pool(1, EVO_REJECT_ABORT);
    for (int i = 0; i < COUNT_OF(expired_timeouts_ms); i++) {
        struct spy queued_task = {0};
        struct spy scheduled_task = {0};
        CHECK_EQ(run_chain(evo_timeout(create_pending(), expired_timeouts_ms[i])), EVO_ETIMEDOUT);
        CHECK_EQ(run_chain(evo_delay(evo_delay(create_resolved_future(3), expired_timeouts_ms[i]),
                                     expired_timeouts_ms[i])),
                 3);
        CHECK_EQ(run_chain(evo_queue_deadline(submit_spy(busy_pool, &queued_task),
                                              expired_timeouts_ms[i])),
                 EVO_ETIMEDOUT);
        evo_schedule *schedule =
            evo_schedule_new(fixture.bridge, fixture.pool, run_spy, &scheduled_task,
                             &(evo_schedule_config){.delay_ms = expired_timeouts_ms[i],
                                                    .done = record_spy_completion});
        run_loop();
        CHECK_COMPLETED(scheduled_task, 1, 0);
        evo_schedule_free(schedule);
    }
    CHECK_EQ(log_get_line_count(), 0);
}

static int wait_with_expired_timeout(evo_task *task, void *timeout_pointer)
{
    int64_t timeout_ms = *(int64_t *)timeout_pointer;
    CHECK_EQ(evo_task_sleep(task, timeout_ms), 0);
    int pipe_fds[2];
    REQUIRE(pipe(pipe_fds) == 0);
    int status = evo_task_wait_fd(task, pipe_fds[0], POLLIN, timeout_ms);
    close(pipe_fds[0]);
    close(pipe_fds[1]);
    return status;
}

POOL_TEST(a_blocking_wait_whose_deadline_has_passed_times_out)
{
    evo_pool *busy_pool = create_busy_pool(1, EVO_REJECT_ABORT);
    evo_pool *idle_pool = POOL(.core_threads = 1);
    evo_job *job = submit_job(busy_pool, run_no_op, NULL);
    for (int i = 0; i < COUNT_OF(expired_timeouts_ms); i++) {
        int64_t timeout_ms = expired_timeouts_ms[i];
        CHECK_EQ(evo_job_get_within(job, timeout_ms), EVO_EPENDING);
        CHECK_EQ(evo_pool_await_termination(busy_pool, timeout_ms), EVO_ETIMEDOUT);
        CHECK_EQ(run_on_pool(idle_pool, wait_with_expired_timeout, &timeout_ms), EVO_ETIMEDOUT);
    }
    evo_job_free(job);
}

LOOP_TEST(a_shutdown_with_a_negative_drain_timeout_cancels_immediately)
{
    struct spy work = {.waits_for_cancel = true};
    seal_with_spy(start_spy(&work), &work);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, -1, EVO_FOREVER, NULL, NULL), 0);
    run_loop();
    CHECK(work.cancelled);
}
