/* Abandonment is transitive: a chain that waits indirectly for an abandoned task blocks no loop. */
#include "coordination/loops.h"

#include <evoffload/control_flow.h>

enum { MAX_LINK_COUNT = 6, PIPELINE_DEPTH = 2000 };

/* The ways in which a chain can wait for another. */
enum link_kind {
    LINK_COMPOSE,
    LINK_COMBINATOR,
    LINK_EXPIRED_TIMEOUT,
    LINK_SEQUENCE,
    LINK_SEQUENCE_WITH_WRAPPER,
    LINK_SCOPE_JOIN,
    LINK_KIND_COUNT
};

static evo_keyed_mutex *mutex;
static evo_pool *stuck_pool;
static atomic_int pending_count; /* The chains of seal_counted() that have not ended. */

static void run_with_stuck_pool(void (*test)(void))
{
    fixture_open_loop();
    REQUIRE((mutex = evo_keyed_mutex_new(0)) != NULL);
    stuck_pool = POOL(.max_threads = 1);
    test();
    evo_keyed_mutex_free(mutex);
    fixture_close();
}

#define ABANDONMENT_TEST(name) FIXTURE_TEST(run_with_stuck_pool, name)

static evo_future *start_stuck_chain(void)
{
    evo_future *future = evo_submit(fixture.bridge, stuck_pool, run_gated_task, &fixture.gate);
    gate_await_arrivals(&fixture.gate, 1);
    return future;
}

static void count_chain_end(int status, void *unused)
{
    (void)status, (void)unused;
    pending_count--;
}

static void seal_counted(evo_future *future)
{
    pending_count++;
    REQUIRE(evo_finally(future, count_chain_end, NULL) == 0);
}

/* An abandoned task does not keep the loop running, so its completion needs a hold. */
static void finish_counted_chains(void)
{
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(pending_count == 0);
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
}

static evo_future *return_future(evo_bridge *bridge, void *future)
{
    (void)bridge;
    return future;
}

static evo_future *start_empty_chain(evo_bridge *bridge, void *unused)
{
    (void)unused;
    return evo_begin(bridge, NULL);
}

static evo_future *lock_key(evo_start_fn start, void *arg)
{
    return evo_with_key(fixture.bridge, mutex, "key", 3, start, arg);
}

/* Returns a future that follows `future`, and one finished chain, in a new sequence. */
static evo_future *follow_in_sequence(evo_future *future, bool adds_wrapper)
{
    evo_sequence *sequence = evo_sequence_new(fixture.bridge);
    if (adds_wrapper) {
        evo_future *head = evo_shield(evo_in_sequence(create_resolved_future(0), sequence));
        seal_counted(add_compose_stage(head, future));
    } else {
        seal_counted(evo_in_sequence(future, sequence));
    }
    seal_counted(evo_in_sequence(create_resolved_future(0), sequence));
    future = evo_in_sequence(create_resolved_future(0), sequence);
    evo_sequence_free(sequence);
    return future;
}

/* Returns a future that cannot end before `future` has ended, even if it is cancelled. */
static evo_future *add_link(evo_future *future, enum link_kind kind)
{
    evo_scope *scope;
    switch (kind) {
    case LINK_COMPOSE:
        return add_compose_stage(create_resolved_future(0), future);
    case LINK_COMBINATOR:
        return evo_all(fixture.bridge, (evo_future *[]){create_resolved_future(0), future}, 2);
    case LINK_EXPIRED_TIMEOUT:
        return evo_timeout(evo_shield(future), 0);
    case LINK_SCOPE_JOIN:
        scope = evo_scope_new(fixture.bridge);
        seal_counted(evo_in_scope(evo_begin(fixture.bridge, NULL), scope));
        seal_counted(evo_in_scope(evo_all(fixture.bridge, &future, 1), scope));
        return evo_scope_join(scope);
    default:
        return follow_in_sequence(future, kind == LINK_SEQUENCE_WITH_WRAPPER);
    }
}

/* Abandons the stuck task once `abandon_index` steps are done. Each of `kinds` is a step, and the
 * last step locks the key. */
static void check_links(const enum link_kind *kinds, int link_count, int abandon_index)
{
    struct spy waiter = {0}, successor = {0};
    evo_future *future = start_stuck_chain();
    for (int i = 0; i <= link_count; i++) {
        if (i == abandon_index)
            abandon_pool(stuck_pool);
        if (i < link_count)
            future = add_link(future, kinds[i]);
    }
    seal_counted(lock_key(return_future, future));
    seal_with_spy(lock_key(start_empty_chain, NULL), &waiter);
    if (abandon_index > link_count) {
        run_loop_once();
        CHECK_EQ(waiter.completion_count, 0);
        abandon_pool(stuck_pool);
    }
    run_loop();
    CHECK_COMPLETED(waiter, 0, EVO_ECANCELED);

    finish_counted_chains();
    seal_with_spy(lock_key(start_empty_chain, NULL), &successor);
    run_loop();
    CHECK_COMPLETED(successor, 0, 0);
    CHECK_EQ(evo_pool_free(disown_pool(stuck_pool)), 0);
    gate_close(&fixture.gate);
    stuck_pool = POOL(.max_threads = 1);
}

ABANDONMENT_TEST(a_key_whose_holder_waits_for_an_abandoned_chain_blocks_no_loop)
{
    for (enum link_kind kind = 0; kind < LINK_KIND_COUNT; kind++)
        for (int abandon_index = 2; abandon_index >= 0; abandon_index--)
            check_links(&kind, 1, abandon_index);
}

ABANDONMENT_TEST(abandonment_passes_through_any_series_of_waits)
{
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < 60; round++) {
        enum link_kind kinds[MAX_LINK_COUNT];
        int link_count = 1 + get_random_below(&rng_state, MAX_LINK_COUNT);
        for (int i = 0; i < link_count; i++)
            kinds[i] = (enum link_kind)get_random_below(&rng_state, LINK_KIND_COUNT);
        check_links(kinds, link_count, get_random_below(&rng_state, link_count + 2));
    }
}

ABANDONMENT_TEST(chains_behind_an_abandoned_chain_delay_no_drain_and_keep_their_order)
{
    static struct spy replies[PIPELINE_DEPTH];
    struct spy shutdown = {0};
    evo_sequence *sequence = evo_sequence_new(fixture.bridge);
    seal_counted(evo_in_sequence(start_stuck_chain(), sequence));
    for (int i = 0; i < PIPELINE_DEPTH; i++)
        seal_counted(
            add_loop_stage(evo_in_sequence(create_resolved_future(0), sequence), &replies[i]));
    evo_sequence_free(sequence);
    abandon_pool(stuck_pool);
    start_drain(fixture.pool, &shutdown);
    run_loop();
    CHECK_COMPLETED(shutdown, 0, 0);
    CHECK_EQ(replies[0].run_count, 0);
    finish_counted_chains();
    for (int i = 1; i < PIPELINE_DEPTH; i++)
        CHECK(replies[i - 1].run_sequence < replies[i].run_sequence);
}

/* Checks that a key whose holder waits for `future` passes to its waiter after `promise`. */
static void check_key_stays_usable(evo_future *future, evo_promise *promise)
{
    struct spy waiter = {0};
    seal_counted(lock_key(return_future, future));
    seal_with_spy(lock_key(start_empty_chain, NULL), &waiter);
    run_loop_once();
    CHECK_EQ(evo_promise_complete(promise, 0, NULL, NULL), 0);
    run_loop();
    CHECK_COMPLETED(waiter, 0, 0);
}

ABANDONMENT_TEST(a_chain_is_not_abandoned_after_its_task_has_returned)
{
    struct spy later_stage = {0};
    evo_promise *promise;
    evo_future *future =
        add_loop_stage(follow_in_sequence(start_stuck_chain(), false), &later_stage);
    abandon_pool(stuck_pool);
    future = add_compose_stage(future, evo_promise_new(fixture.bridge, &promise, NULL, NULL));
    finish_counted_chains();
    CHECK_EQ(later_stage.run_count, 1);
    check_key_stays_usable(follow_in_sequence(future, false), promise);
}

ABANDONMENT_TEST(a_chain_that_precedes_an_abandoned_chain_is_not_abandoned)
{
    struct spy shutdown = {0};
    evo_promise *promise;
    evo_sequence *sequence = evo_sequence_new(fixture.bridge);
    evo_future *future =
        evo_in_sequence(evo_promise_new(fixture.bridge, &promise, NULL, NULL), sequence);
    seal_counted(evo_in_sequence(start_stuck_chain(), sequence));
    evo_sequence_free(sequence);
    start_shutdown(stuck_pool, 0, &shutdown);
    RUN_LOOP_UNTIL(shutdown.completion_count == 1);
    CHECK_EQ(shutdown.status, EVO_ETIMEDOUT);
    check_key_stays_usable(future, promise);
    finish_counted_chains();
}

/* Runs the loop until it would block. Returns true if nothing keeps it running. */
static bool has_loop_exited(void)
{
    return event_base_loop(fixture.base, EVLOOP_NONBLOCK) == 1;
}

static void abandon_stuck_task(void)
{
    struct spy shutdown = {0};
    start_shutdown(stuck_pool, 0, &shutdown);
    RUN_LOOP_UNTIL(shutdown.completion_count == 1);
}

ABANDONMENT_TEST(an_unexpired_timeout_on_an_abandoned_chain_blocks_no_loop)
{
    evo_future *future = evo_timeout(start_stuck_chain(), ONE_HOUR_MS);
    for (enum link_kind kind = 0; kind < LINK_KIND_COUNT; kind++)
        if (kind != LINK_EXPIRED_TIMEOUT)
            future = evo_timeout(add_link(future, kind), ONE_HOUR_MS);
    abandon_stuck_task();
    AWAIT(has_loop_exited());
    seal_counted(evo_timeout(future, ONE_HOUR_MS));
    AWAIT(has_loop_exited());
    finish_counted_chains();
}

ABANDONMENT_TEST(a_timeout_keeps_the_loop_running_after_its_abandoned_task_has_returned)
{
    struct spy later_stage = {0};
    /* Neither an unsealed chain nor a join of its scope keeps the loop running. */
    evo_scope *scope = evo_scope_new(fixture.bridge);
    evo_future *unsealed = evo_in_scope(evo_begin(fixture.bridge, NULL), scope);
    evo_future *future =
        add_loop_stage(follow_in_sequence(start_stuck_chain(), false), &later_stage);
    future = evo_timeout(add_compose_stage(future, evo_scope_join(scope)), ONE_HOUR_MS);
    abandon_stuck_task();
    AWAIT(has_loop_exited());
    finish_counted_chains();
    CHECK_EQ(later_stage.run_count, 1);
    CHECK(!has_loop_exited());
    seal_counted(unsealed);
    seal_counted(future);
    finish_counted_chains();
}

static evo_future *start_timed_out_item(evo_bridge *bridge, size_t index, void *recovery)
{
    (void)bridge;
    CHECK_EQ(index, 0);
    return add_loop_recovery(evo_timeout(start_stuck_chain(), 0), recovery);
}

ABANDONMENT_TEST(for_each_fails_if_its_next_item_waits_for_an_abandoned_task)
{
    struct spy item_recovery = {0}, recovery = {0};
    evo_future *future = evo_for_each(fixture.bridge, 2, 1, start_timed_out_item, &item_recovery);
    seal_counted(add_loop_recovery(future, &recovery));
    RUN_LOOP_UNTIL(item_recovery.run_count == 1);
    abandon_pool(stuck_pool);
    CHECK_EQ(recovery.error, EVO_ECANCELED);
    finish_counted_chains();
}

static evo_future *return_item_future(evo_bridge *bridge, size_t index, void *future)
{
    CHECK_EQ(index, 0);
    return return_future(bridge, future);
}

ABANDONMENT_TEST(for_each_fails_if_an_item_times_out_after_its_task_was_abandoned)
{
    struct spy item_recovery = {0}, recovery = {0};
    REQUIRE(evo_bridge_use_manual_clock(fixture.bridge) == 0);
    evo_future *item = add_loop_recovery(evo_timeout(start_stuck_chain(), 1000), &item_recovery);
    seal_counted(
        add_loop_recovery(evo_for_each(fixture.bridge, 2, 1, return_item_future, item), &recovery));
    abandon_pool(stuck_pool);
    CHECK_EQ(item_recovery.run_count, 0);
    advance_clock_without_waiting(1000);
    run_loop();
    CHECK_EQ(recovery.error, EVO_ECANCELED);
    finish_counted_chains();
}
