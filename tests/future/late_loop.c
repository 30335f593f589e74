/* Timeouts that expire while the loop is stalled. */
#include "bridge/timer.h"
#include "future/stages.h"

#include <evoffload/coordination.h>
#include <evoffload/dns.h>
#include <evoffload/fs.h>
#include <evoffload/path.h>

enum { TIMEOUT_MS = 1, STALL_MS = 12, CHAIN_COUNT = 200, MAX_NESTING_DEPTH = 8 };

static int sleep_on_loop(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    await_queued_results();
    sleep_ms(STALL_MS);
    return 0;
}

/* Stalls the next dispatch until the pool's results are queued and TIMEOUT_MS has passed, before
 * the loop processes the result of any future that is created after this call. */
static void schedule_stall(void)
{
    CHECK_EQ(evo_finally(evo_then_loop(create_resolved_future(0), sleep_on_loop, NULL), NULL, NULL),
             0);
}

static evo_future *submit_no_op(void)
{
    return evo_submit(fixture.bridge, fixture.pool, run_no_op, NULL);
}

static evo_future *return_future(evo_bridge *bridge, void *future)
{
    (void)bridge;
    return future;
}

static int compose_ready(evo_task *task, void *unused)
{
    (void)unused;
    return evo_compose(task, create_resolved_future(0));
}

static void complete_promise(int status, void *promise)
{
    evo_promise_complete(promise, status, NULL, NULL);
}

static evo_single_flight *flight;

static int load_nothing(evo_task *task, const void *key, size_t key_length, void *unused)
{
    (void)key, (void)key_length;
    return run_no_op(task, unused);
}

/* The work runs on the loop or on fixture.pool, because the stall waits for no other pool. */
static evo_future *start_random_work(uint64_t *rng_state)
{
    evo_promise *promise;
    evo_future *future;
    switch (get_random_below(rng_state, 6)) {
    case 0:
        return evo_fs_stat(fixture.bridge, fixture.pool, ".");
    case 1: /* Without hints, this lookup would run on the default disk pool. */
        return evo_dns_getaddrinfo(fixture.bridge, fixture.pool, "127.0.0.1", NULL,
                                   &(struct addrinfo){.ai_flags = AI_NUMERICHOST});
    case 2:
        future = evo_promise_new(fixture.bridge, &promise, NULL, NULL);
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, complete_promise, promise),
                 0);
        return future;
    case 3:
        return evo_then_loop(submit_no_op(), compose_ready, NULL);
    case 4:
        return evo_load_once(fixture.bridge, fixture.pool, flight, "key", 3);
    default:
        return submit_no_op();
    }
}

static evo_future *wrap_randomly(evo_future *future, uint64_t *rng_state)
{
    switch (get_random_below(rng_state, 6)) {
    case 0:
        return evo_all(fixture.bridge, (evo_future *[]){future, submit_no_op()}, 2);
    case 1:
        return evo_race(fixture.bridge, (evo_future *[]){create_pending(), future}, 2);
    case 2:
        return add_compose_stage(create_resolved_future(0), future);
    case 3:
        return evo_retry(fixture.bridge, return_future, future, &(evo_retry_config){.attempts = 1});
    case 4:
        return evo_timeout(future, ONE_HOUR_MS);
    default:
        return evo_then_loop(evo_then_loop(future, run_no_op, NULL), run_no_op, NULL);
    }
}

LOOP_TEST(finished_work_does_not_time_out_under_any_nesting)
{
    uint64_t rng_state = harness_get_seed();
    atomic_int success_count = 0;
    evo_future *futures[CHAIN_COUNT / 4];
    REQUIRE((flight = evo_single_flight_new(load_nothing, NULL, NULL)) != NULL);
    schedule_stall();
    for (int i = 0; i < COUNT_OF(futures); i++) {
        futures[i] = start_random_work(&rng_state);
        for (int depth = get_random_below(&rng_state, MAX_NESTING_DEPTH); depth > 0; depth--)
            futures[i] = wrap_randomly(futures[i], &rng_state);
        CHECK_EQ(evo_finally(evo_timeout(futures[i], TIMEOUT_MS), count_success, &success_count),
                 0);
    }
    run_loop();
    CHECK_EQ(read_counter(&success_count), COUNT_OF(futures));
    evo_single_flight_free(flight);
}

LOOP_TEST(finished_work_does_not_time_out_under_thousands_of_combinators)
{
    schedule_stall();
    evo_future *future = submit_no_op();
    for (int depth = 0; depth < 5000; depth++)
        future = evo_any(fixture.bridge, &future, 1);
    CHECK_EQ(run_chain(evo_timeout(future, TIMEOUT_MS)), 0);
}

LOOP_TEST(a_partly_finished_combinator_times_out)
{
    schedule_stall();
    evo_future *future =
        evo_all(fixture.bridge, (evo_future *[]){submit_no_op(), create_pending()}, 2);
    CHECK_EQ(run_chain(evo_timeout(future, TIMEOUT_MS)), EVO_ETIMEDOUT);
}

MANUAL_CLOCK_TEST(a_delay_that_expires_after_its_timeout_in_the_same_stall_times_out)
{
    evo_future *future =
        evo_timeout(evo_delay(create_resolved_future(0), STALL_MS / 2), TIMEOUT_MS);
    /* Unlike advance_clock(), this does not run the loop between the two deadlines. */
    evo_timers_set_manual_time(fixture.bridge, evo_bridge_get_deadline(fixture.bridge, STALL_MS));
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    run_loop_once();
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
    CHECK_EQ(run_chain(future), EVO_ETIMEDOUT);
}

static int compose_forever(evo_task *task, void *unused)
{
    return evo_compose(task, evo_then_loop(create_resolved_future(0), compose_forever, unused));
}

LOOP_TEST(chains_that_keep_composing_time_out)
{
    static struct spy completions[CHAIN_COUNT];
    for (int i = 0; i < CHAIN_COUNT; i++)
        seal_with_spy(evo_timeout(evo_then_loop(create_resolved_future(0), compose_forever, NULL),
                                  TIMEOUT_MS),
                      &completions[i]);
    run_loop();
    for (int i = 0; i < CHAIN_COUNT; i++)
        CHECK_COMPLETED(completions[i], 0, EVO_ETIMEDOUT);
}

static int record_sequence(evo_task *task, void *sequence_number)
{
    (void)task;
    *(int *)sequence_number = get_next_sequence_number();
    return 0;
}

LOOP_TEST(postponed_timeouts_and_delays_take_effect_in_creation_order)
{
    uint64_t rng_state = harness_get_seed();
    int sequence_numbers[CHAIN_COUNT] = {0};
    schedule_stall();
    for (int i = 0; i < CHAIN_COUNT; i++) {
        evo_future *future = create_resolved_future(0);
        int stage_count = get_random_below(&rng_state, MAX_NESTING_DEPTH);
        for (int stage_index = 0; stage_index < stage_count; stage_index++)
            future = evo_then_loop(future, run_no_op, NULL);
        future = stage_count
                     ? evo_recover_loop(evo_timeout(evo_delay(future, ONE_HOUR_MS), TIMEOUT_MS),
                                        record_sequence, &sequence_numbers[i])
                     : evo_then_loop(evo_delay(future, TIMEOUT_MS), record_sequence,
                                     &sequence_numbers[i]);
        CHECK_EQ(evo_finally(future, NULL, NULL), 0);
    }
    run_loop();
    for (int i = 1; i < CHAIN_COUNT; i++)
        CHECK(sequence_numbers[i] > sequence_numbers[i - 1]);
}

static int clear_timeout_and_stall(evo_task *task, void *future)
{
    CHECK_EQ(evo_clear_timeout(*(evo_future **)future), 0);
    return sleep_on_loop(task, NULL);
}

LOOP_TEST(a_cleared_timeout_does_not_apply_and_other_timeouts_remain)
{
    evo_future *future = evo_then_loop(create_resolved_future(0), clear_timeout_and_stall, &future);
    future = evo_timeout(evo_delay(future, STALL_MS), TIMEOUT_MS);
    CHECK_EQ(run_chain(future), 0);

    future = evo_timeout(evo_timeout(create_pending(), TIMEOUT_MS), ONE_HOUR_MS);
    CHECK_EQ(evo_clear_timeout(future), 0);
    CHECK_EQ(run_chain(future), EVO_ETIMEDOUT);
    CHECK_LOGGED_ERROR(evo_clear_timeout(NULL), -EINVAL, "future is NULL");
}
