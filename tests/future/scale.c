/* Stack depth (see Guava issue 2254) and memory use stay bounded with a million stages or
 * futures. */
#include "future/stages.h"
#include "support/proc.h"

#include <stdlib.h>

enum { MILLION = 1000000, SMALL_STACK_BYTES = 256 << 10, MAX_GROWTH_KIB = 1024 };

static void *run_with_fixture(void *test)
{
    fixture_open_loop();
    fixture.pool = POOL(.core_threads = 1, .stack_size = SMALL_STACK_BYTES);
    (*(void (**)(void))test)();
    fixture_close();
    return NULL;
}

static void run_on_small_stacks(void (*test)(void))
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK_BYTES);
    REQUIRE(pthread_create(&thread, &attributes, run_with_fixture, &test) == 0);
    pthread_attr_destroy(&attributes);
    thread_join(thread);
}

#define SCALE_TEST(name) FIXTURE_TEST(run_on_small_stacks, name)

static evo_future *add_loop_stages(evo_future *future, atomic_int *run_count)
{
    for (int i = 0; i < scale_test_size(MILLION); i++)
        future = evo_then_loop(future, count_work, run_count);
    return future;
}

static evo_future *add_pool_stages(evo_future *future, evo_pool *pool, atomic_int *run_count)
{
    for (int i = 0; i < scale_test_size(MILLION); i++)
        future = evo_then_pool(future, pool, count_work, run_count);
    return future;
}

SCALE_TEST(a_million_loop_stages_run)
{
    atomic_int run_count = 0;
    CHECK_EQ(run_chain(add_loop_stages(create_resolved_future(0), &run_count)), 0);
    CHECK_EQ(run_count, scale_test_size(MILLION));
}

SCALE_TEST(a_million_pool_stages_run)
{
    atomic_int run_count = 0;
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, run_gated_task, &fixture.gate);
    future = add_pool_stages(future, fixture.pool, &run_count);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), 0);
    CHECK_EQ(run_count, scale_test_size(MILLION));
}

SCALE_TEST(an_error_or_a_cancel_skips_a_million_stages)
{
    atomic_int run_count = 0;
    struct spy failing_stage = {.gate = &fixture.gate, .result = -EIO};
    evo_future *future = add_pool_stages(start_spy(&failing_stage), fixture.pool, &run_count);
    gate_open(&fixture.gate);
    CHECK_EQ(run_chain(future), -EIO);
    future = add_loop_stages(create_pending(), &run_count);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(run_count, 0);
}

SCALE_TEST(a_million_consecutive_rejections_do_not_overflow_the_stack)
{
    evo_pool *full_pool = create_full_pool(EVO_REJECT_DISCARD);
    evo_future *future = evo_delay(create_resolved_future(0), 0);
    future = evo_then_pool(future, full_pool, run_no_op, NULL);
    for (int i = 0; i < scale_test_size(MILLION); i++)
        future = evo_recover_pool(future, full_pool, run_no_op, NULL);
    CHECK_EQ(run_chain(future), EVO_EDISCARDED);
    CHECK_EQ(get_pool_stats(full_pool).discarded, scale_test_size(MILLION) + 1);
}

/* Iteration counter. `baseline_kib` is sampled after 1000 iterations and compared with the memory
 * use after the last iteration. */
struct countdown {
    int remaining_count;
    int total_count;
    int64_t baseline_kib;
};

static struct countdown create_countdown(int unscaled_count)
{
    return (struct countdown){.remaining_count = scale_test_size(unscaled_count),
                              .total_count = scale_test_size(unscaled_count)};
}

static bool decrement_and_check_memory(struct countdown *countdown)
{
    if (countdown->remaining_count == countdown->total_count - 1000)
        countdown->baseline_kib = proc_get_memory_kib();
    if (countdown->remaining_count-- > 0)
        return true;
    CHECK(proc_get_memory_kib() - countdown->baseline_kib < MAX_GROWTH_KIB);
    return false;
}

static int compose_in_last_stage(evo_task *task, void *countdown)
{
    if (!decrement_and_check_memory(countdown))
        return -EIO;
    return evo_compose(task,
                       evo_then_loop(create_resolved_future(0), compose_in_last_stage, countdown));
}

SCALE_TEST(an_unbounded_compose_loop_uses_constant_memory)
{
    struct countdown countdown = create_countdown(MILLION);
    struct spy next_stage = {0};
    evo_future *future =
        evo_then_loop(create_resolved_future(0), compose_in_last_stage, &countdown);
    future = evo_timeout(evo_in_scope(future, evo_scope_new(fixture.bridge)), ONE_HOUR_MS);
    CHECK_EQ(run_chain(add_loop_recovery(future, &next_stage)), 0);
    CHECK_EQ(next_stage.error, -EIO);
}

static evo_scope *request_scope;

/* Models a server loop: each request has its own timeout and is added to `request_scope`. */
static int run_request_step(evo_task *task, void *countdown)
{
    if (!decrement_and_check_memory(countdown))
        return 0;
    evo_future *request = evo_submit(evo_task_bridge(task), fixture.pool, run_no_op, NULL);
    request = evo_timeout(evo_in_scope(request, request_scope), ONE_HOUR_MS);
    return evo_compose(task, evo_then_loop(request, run_request_step, countdown));
}

SCALE_TEST(a_compose_loop_with_pool_work_timeouts_and_a_scope_runs_in_constant_memory)
{
    struct countdown countdown = create_countdown(30000);
    request_scope = evo_scope_new(fixture.bridge);
    CHECK_EQ(
        run_chain(evo_in_scope(
            evo_then_loop(create_resolved_future(0), run_request_step, &countdown), request_scope)),
        0);
    request_scope = NULL;
}

struct recursion {
    int remaining_count;
    bool completes_at_max_depth;
    atomic_int unwound_count;
};

static int compose_before_another_stage(evo_task *task, void *arg)
{
    struct recursion *recursion = arg;
    if (recursion->remaining_count-- == 0)
        return recursion->completes_at_max_depth ? 0 : evo_compose(task, create_pending());
    evo_future *nested =
        recursion->remaining_count % 8
            ? create_resolved_future(0)
            : evo_all(fixture.bridge, &(evo_future *){create_resolved_future(0)}, 1);
    nested = evo_then_loop(nested, compose_before_another_stage, recursion);
    return evo_compose(task, evo_then_loop(nested, count_work, &recursion->unwound_count));
}

SCALE_TEST(a_million_nested_composes_unwind)
{
    struct recursion recursion = {.remaining_count = scale_test_size(MILLION),
                                  .completes_at_max_depth = true};
    CHECK_EQ(run_chain(evo_then_loop(create_resolved_future(0), compose_before_another_stage,
                                     &recursion)),
             0);
    CHECK_EQ(recursion.unwound_count, scale_test_size(MILLION));
}

SCALE_TEST(cancel_propagates_to_the_innermost_of_deeply_nested_composes)
{
    struct recursion recursion = {.remaining_count = scale_test_size(MILLION / 5)};
    evo_future *future =
        evo_then_loop(create_resolved_future(0), compose_before_another_stage, &recursion);
    while (recursion.remaining_count >= 0)
        run_loop_once();
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(recursion.unwound_count, 0);
}

static evo_future *wrap_deeply(evo_future *future)
{
    for (int i = 0; i < scale_test_size(MILLION / 5); i++) {
        if (i % 2)
            future = evo_timeout(future, ONE_HOUR_MS);
        else
            future = evo_all(fixture.bridge, &future, 1);
    }
    return future;
}

SCALE_TEST(deeply_nested_combinators_and_timeouts_succeed_and_are_cancelled)
{
    struct token token = {0};
    CHECK_EQ(run_chain(wrap_deeply(create_ready_with(&token))), 0);
    CHECK_EQ(token.destroy_count, 1);
    evo_future *future = wrap_deeply(create_pending());
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
}

SCALE_TEST(all_accepts_a_million_futures)
{
    static evo_future *futures[MILLION];
    atomic_int destroy_count = 0;
    for (int i = 0; i < scale_test_size(MILLION); i++)
        futures[i] = evo_ready(fixture.bridge, 0, &destroy_count, count_call);
    CHECK_EQ(run_chain(evo_all(fixture.bridge, futures, (size_t)scale_test_size(MILLION))), 0);
    CHECK_EQ(destroy_count, scale_test_size(MILLION));
}

static evo_pool *blocked_pool;

static void submit_and_cancel(int status, void *countdown)
{
    CHECK_EQ(status, EVO_ECANCELED);
    if (!decrement_and_check_memory(countdown))
        return;
    evo_future *future = evo_submit(fixture.bridge, blocked_pool, run_no_op, NULL);
    future = evo_timeout(evo_queue_deadline(future, ONE_HOUR_MS), ONE_HOUR_MS);
    CHECK_EQ(evo_finally(future, submit_and_cancel, countdown), 0);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
}

SCALE_TEST(repeated_submit_and_cancel_uses_constant_memory)
{
    struct countdown countdown = create_countdown(MILLION / 5);
    blocked_pool = create_busy_pool(1, EVO_REJECT_ABORT);
    submit_and_cancel(EVO_ECANCELED, &countdown);
    run_loop();
    CHECK_EQ(countdown.remaining_count, -1);
    blocked_pool = NULL;
}

static void cancel_on_timer(evutil_socket_t fd, short events, void *future)
{
    (void)fd;
    (void)events;
    evo_cancel(future);
}

static int compose_indefinitely(evo_task *task, void *unused)
{
    return evo_compose(task,
                       evo_then_loop(create_resolved_future(0), compose_indefinitely, unused));
}

LOOP_TEST(an_unbounded_chain_of_loop_stages_does_not_starve_timers)
{
    evo_future *future = evo_then_loop(create_resolved_future(0), compose_indefinitely, NULL);
    call_after_ms(2, cancel_on_timer, future);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
}

static evo_future *start_ready_chain(evo_bridge *bridge, void *unused)
{
    (void)unused;
    return evo_ready(bridge, 0, NULL, NULL);
}

static void start_counted_chain(void *completion_count)
{
    evo_finally(create_resolved_future(0), count_success, completion_count);
}

/* Each release function starts a chain that is older than every unsealed one. A search for its
 * position among them would take 4e10 steps in all, which exceeds the test's timeout. */
SCALE_TEST(a_freed_lane_does_not_slow_down_chains_that_release_functions_start)
{
    int chain_count = scale_test_size(MILLION / 5);
    atomic_int completion_count = 0;
    evo_future **unsealed = calloc((size_t)chain_count, sizeof(evo_future *));
    REQUIRE(unsealed);
    for (int i = 0; i < chain_count; i++)
        evo_finally(
            evo_using(fixture.bridge, start_ready_chain, &completion_count, start_counted_chain),
            NULL, NULL);
    CHECK_EQ(evo_pool_free(evo_lane_new(fixture.pool, NULL)), 0);
    for (int i = 0; i < chain_count; i++)
        unsealed[i] = create_resolved_future(0);
    run_loop();
    CHECK_EQ(completion_count, chain_count);
    CHECK_EQ(run_chain(evo_all(fixture.bridge, unsealed, (size_t)chain_count)), 0);
    free(unsealed);
}

/* Closing every lane again for each chain would take 1e10 steps, which exceeds the test's timeout.
 */
SCALE_TEST(a_drained_pool_rejects_a_chain_without_visiting_its_lanes)
{
    int lane_count = scale_test_size(MILLION / 10);
    evo_pool **lanes = calloc((size_t)lane_count, sizeof(evo_pool *));
    REQUIRE(lanes);
    for (int i = 0; i < lane_count; i++)
        lanes[i] = evo_lane_new(fixture.pool, NULL);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, EVO_FOREVER, 0, NULL, NULL), 0);
    int rejected_count = 0;
    for (int i = 0; i < lane_count; i++)
        rejected_count +=
            run_chain(evo_submit(fixture.bridge, lanes[i], run_no_op, NULL)) == EVO_ESHUTDOWN;
    CHECK_EQ(rejected_count, lane_count);
    for (int i = 0; i < lane_count; i++)
        evo_pool_release(lanes[i]);
    free(lanes);
}
