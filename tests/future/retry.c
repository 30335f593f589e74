#include "future/stages.h"

enum { MAX_ATTEMPTS = 80 };

struct attempts {
    int failure_count; /* Attempts that fail before the first success. */
    int error;
    int count;
    int64_t started_ns[MAX_ATTEMPTS];
    struct token tokens[MAX_ATTEMPTS];
};

static evo_future *start_attempt(evo_bridge *bridge, void *arg)
{
    struct attempts *attempts = arg;
    int index = attempts->count++;
    REQUIRE(index < MAX_ATTEMPTS && evo_on_loop_thread());
    attempts->started_ns[index] = get_time_ns();
    return evo_ready(bridge, index < attempts->failure_count ? attempts->error : 0,
                     &attempts->tokens[index], token_destroy);
}

#define RETRY(attempts, ...)                                                                       \
    evo_retry(fixture.bridge, start_attempt, attempts, &(evo_retry_config){__VA_ARGS__})

static int64_t get_backoff_ms(const struct attempts *attempts, int index)
{
    return (attempts->started_ns[index] - attempts->started_ns[index - 1]) / NS_PER_MS;
}

LOOP_TEST(a_retry_stops_at_the_first_success_and_returns_its_value)
{
    struct attempts attempts = {.failure_count = 2, .error = -EIO};
    struct spy next_stage = {0};
    evo_future *future = RETRY(&attempts, .attempts = 9, .backoff_ms = 1);
    CHECK_EQ(attempts.count, 0);
    CHECK_EQ(run_chain(add_loop_stage(future, &next_stage)), 0);
    CHECK(attempts.count == 3 && next_stage.value == &attempts.tokens[2]);
    for (int i = 0; i < 3; i++)
        CHECK_EQ(attempts.tokens[i].destroy_count, 1);
}

LOOP_TEST(by_default_a_retry_makes_three_attempts_and_returns_the_last_error)
{
    struct attempts attempts = {.failure_count = 9, .error = -EIO};
    struct spy recovery = {0};
    CHECK_EQ(run_chain(add_loop_recovery(evo_retry(fixture.bridge, start_attempt, &attempts, NULL),
                                         &recovery)),
             0);
    CHECK(attempts.count == 3 && recovery.error == -EIO && recovery.value == &attempts.tokens[2]);
    CHECK(get_backoff_ms(&attempts, 1) >= 50 && get_backoff_ms(&attempts, 2) >= 100);
}

LOOP_TEST(the_backoff_doubles_and_is_skipped_after_the_last_attempt)
{
    struct attempts attempts = {.failure_count = 9, .error = -EIO};
    CHECK_EQ(run_chain(RETRY(&attempts, .attempts = 5, .backoff_ms = 2, .no_jitter = true)), -EIO);
    for (int i = 1; i < 5; i++)
        CHECK(get_backoff_ms(&attempts, i) >= 1 << i);
    CHECK_EQ(run_chain(RETRY(&attempts, .attempts = 1, .backoff_ms = ONE_HOUR_MS)), -EIO);
}

/* Without max_backoff_ms, 69 doublings would exceed the test timeout or overflow. */
LOOP_TEST(the_backoff_stops_growing_at_its_maximum)
{
    struct attempts attempts = {.failure_count = 69, .error = -EIO};
    CHECK_EQ(run_chain(RETRY(&attempts, .attempts = 70, .backoff_ms = 1, .max_backoff_ms = 1)), 0);
}

static bool is_cancellation(int status, void *attempts)
{
    CHECK(((struct attempts *)attempts)->count > 0);
    return status == EVO_ECANCELED;
}

static int count_attempts(int error, bool (*should_retry)(int, void *))
{
    struct attempts attempts = {.failure_count = 9, .error = error};
    CHECK_EQ(run_chain(RETRY(&attempts, .backoff_ms = 1, .should_retry = should_retry)), error);
    return attempts.count;
}

LOOP_TEST(cancellation_and_shutdown_are_retried_only_if_the_predicate_returns_true)
{
    CHECK_EQ(count_attempts(EVO_EFULL, NULL), 3);
    CHECK_EQ(count_attempts(EVO_ECANCELED, NULL), 1);
    CHECK_EQ(count_attempts(EVO_ESHUTDOWN, NULL), 1);
    CHECK_EQ(count_attempts(EVO_EFULL, is_cancellation), 1);
    CHECK_EQ(count_attempts(EVO_ECANCELED, is_cancellation), 3);
}

LOOP_TEST(cancel_stops_a_retry_before_its_first_attempt_or_during_backoff)
{
    for (int expected_attempt_count = 0; expected_attempt_count < 2; expected_attempt_count++) {
        struct attempts attempts = {.failure_count = 9, .error = -EIO};
        evo_future *future =
            RETRY(&attempts, .backoff_ms = EVO_MAX_DURATION_MS, .should_retry = NULL);
        for (int iteration = 0; iteration < 4 * expected_attempt_count; iteration++)
            run_loop_once();
        CHECK(evo_cancel(future) > 0);
        CHECK_EQ(run_chain(future), EVO_ECANCELED);
        CHECK(attempts.count == expected_attempt_count &&
              attempts.tokens[0].destroy_count == expected_attempt_count);
    }
}

static evo_future *time_out_first_attempt(evo_bridge *bridge, void *blocked_task)
{
    if (read_counter(&((struct spy *)blocked_task)->run_count) == 0)
        return evo_timeout(start_spy(blocked_task), 1);
    CHECK_EQ(read_counter(&((struct spy *)blocked_task)->return_count), 0);
    open_gate_after_ms(5);
    return evo_ready(bridge, 0, NULL, NULL);
}

LOOP_TEST(a_retry_continues_during_a_timed_out_attempt_and_completes_after_it)
{
    struct spy blocked_task = {.gate = &fixture.gate};
    seal_with_spy(evo_retry(fixture.bridge, time_out_first_attempt, &blocked_task,
                            &(evo_retry_config){.backoff_ms = 1}),
                  &blocked_task);
    run_loop();
    CHECK_COMPLETED(blocked_task, 1, 0);
}

static evo_future *submit_to_null_pool(evo_bridge *bridge, void *call_count)
{
    increment_counter(call_count);
    return evo_submit(bridge, NULL, run_no_op, NULL);
}

LOOP_TEST(an_attempt_that_cannot_start_is_a_failed_attempt)
{
    atomic_int call_count = 0;
    evo_retry_config config = {.backoff_ms = 1};
    CHECK_EQ(run_chain(evo_retry(fixture.bridge, submit_to_null_pool, &call_count, &config)),
             -EINVAL);
    CHECK_EQ(call_count, 3);
}

static evo_future *return_own_retry(evo_bridge *bridge, void *retry)
{
    (void)bridge;
    return *(evo_future **)retry;
}

LOOP_TEST(an_attempt_that_returns_its_own_retry_is_rejected)
{
    evo_future *retry = NULL;
    retry = evo_retry(fixture.bridge, return_own_retry, &retry, &(evo_retry_config){.attempts = 1});
    run_loop_once();
    CHECK(log_contains_and_clear("cannot continue with itself"));
    CHECK_EQ(run_chain(retry), -EINVAL);
}
