/* evo_repeat_until(), evo_always_loop(), evo_shield() and evo_scope_join(). */
#include "future/stages.h"
#include "support/proc.h"

#include <evoffload/control_flow.h>

enum { MAX_ITERATIONS = 16, WARM_UP_ITERATIONS = 500, MAX_GROWTH_KIB = 128 };

struct script {
    int statuses[MAX_ITERATIONS];
    struct token tokens[MAX_ITERATIONS];
    int iteration_count, last_index;
};

static evo_future *start_scripted_iteration(evo_bridge *bridge, void *arg)
{
    struct script *script = arg;
    int index = script->iteration_count++;
    REQUIRE(index < MAX_ITERATIONS);
    CHECK(index == 0 || script->tokens[index - 1].destroy_count == 1);
    return evo_ready(bridge, script->statuses[index], &script->tokens[index], token_destroy);
}

static bool is_last_scripted_iteration(int status, void *value, void *arg)
{
    struct script *script = arg;
    int index = script->iteration_count - 1;
    CHECK(status == script->statuses[index] && value == &script->tokens[index]);
    return index == script->last_index;
}

static int record_and_keep_error(evo_task *task, void *spy)
{
    run_spy(task, spy);
    return evo_task_error(task);
}

LOOP_TEST(a_loop_returns_the_result_of_its_last_iteration_to_a_stage_for_both_outcomes)
{
    uint64_t rng_state = harness_get_seed();
    for (int trial = 0; trial < 100; trial++) {
        bool has_predicate = trial % 2;
        struct script script = {.last_index = get_random_below(&rng_state, MAX_ITERATIONS)};
        for (int i = 0; has_predicate && i < script.last_index; i++)
            script.statuses[i] = get_random_below(&rng_state, 5) - 2;
        int last_status = get_random_below(&rng_state, 2) ? 7 : -EIO;
        script.statuses[script.last_index] = last_status;
        evo_future *future =
            evo_repeat_until(fixture.bridge, start_scripted_iteration,
                             has_predicate ? is_last_scripted_iteration : NULL, &script);
        CHECK_EQ(script.iteration_count, 0);
        struct spy stage = {0};
        int expected_error = last_status < 0 ? last_status : 0;
        CHECK_EQ(run_chain(evo_always_loop(future, record_and_keep_error, &stage)), expected_error);
        CHECK_EQ(script.iteration_count, script.last_index + 1);
        CHECK(stage.run_count == 1 && stage.value == &script.tokens[script.last_index]);
        CHECK_EQ(script.tokens[script.last_index].destroy_count, 1);
    }
}

struct long_loop {
    int iteration_count, max_iteration_count;
    int64_t baseline_kib;
    evo_scope *scope;
};

static evo_future *start_wrapped_iteration(evo_bridge *bridge, void *arg)
{
    struct long_loop *loop = arg;
    CHECK(evo_get_chain_context() == loop);
    evo_future *future = evo_begin(bridge, &(evo_chain_config){.label = "iteration"});
    future = add_compose_stage(future, evo_shield(create_resolved_future(-EAGAIN)));
    return evo_in_scope(evo_timeout(future, ONE_HOUR_MS), loop->scope);
}

static bool has_reached_iteration_count(int status, void *value, void *arg)
{
    struct long_loop *loop = arg;
    CHECK(status == -EAGAIN && !value && strcmp(evo_get_chain_label(), "loop") == 0);
    if (++loop->iteration_count == WARM_UP_ITERATIONS)
        loop->baseline_kib = proc_get_memory_kib();
    if (loop->iteration_count < loop->max_iteration_count)
        return false;
    CHECK(proc_get_memory_kib() - loop->baseline_kib < MAX_GROWTH_KIB);
    return true;
}

static int compose_long_loop(evo_task *task, void *loop)
{
    return evo_compose(task, evo_repeat_until(fixture.bridge, start_wrapped_iteration,
                                              has_reached_iteration_count, loop));
}

LOOP_TEST(a_loop_uses_constant_memory_under_a_timeout_in_a_scope_and_with_a_context)
{
    struct long_loop loop = {.max_iteration_count = 10000, .scope = evo_scope_new(fixture.bridge)};
    evo_future *future =
        evo_begin(fixture.bridge, &(evo_chain_config){.label = "loop", .context = &loop});
    future = evo_timeout(evo_then_loop(future, compose_long_loop, &loop), ONE_HOUR_MS);
    CHECK_EQ(run_chain(evo_in_scope(future, loop.scope)), -EAGAIN);
    CHECK_EQ(loop.iteration_count, loop.max_iteration_count);
}

static evo_future *start_ready_iteration(evo_bridge *bridge, void *unused)
{
    (void)unused;
    return evo_ready(bridge, 0, NULL, NULL);
}

static evo_future *start_pending_iteration(evo_bridge *bridge, void *unused)
{
    (void)bridge, (void)unused;
    return create_pending();
}

static evo_future *fail_to_start(evo_bridge *bridge, void *unused)
{
    (void)bridge, (void)unused;
    return evo_no_future(-EBADF);
}

static bool is_never_done(int status, void *value, void *unused)
{
    (void)status, (void)value, (void)unused;
    return false;
}

static bool cancel_and_continue(int status, void *value, void *future)
{
    (void)status, (void)value;
    evo_cancel(*(evo_future **)future);
    return false;
}

LOOP_TEST(an_infinite_loop_ends_on_timeout_cancellation_or_a_failure_to_start)
{
    evo_future *future = evo_repeat_until(fixture.bridge, start_ready_iteration, NULL, NULL);
    CHECK_EQ(run_chain(evo_timeout(future, 2)), EVO_ETIMEDOUT);

    for (int has_started = 0; has_started < 2; has_started++) {
        future = evo_repeat_until(fixture.bridge, start_pending_iteration, is_never_done, NULL);
        if (has_started)
            run_loop_once();
        CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
        CHECK_EQ(run_chain(future), EVO_ECANCELED);
    }
    future = evo_repeat_until(fixture.bridge, start_ready_iteration, cancel_and_continue, &future);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(run_chain(evo_repeat_until(fixture.bridge, fail_to_start, is_never_done, NULL)),
             -EBADF);
}

LOOP_TEST(a_stage_for_both_outcomes_replaces_the_status_and_needs_a_shield_after_cancellation)
{
    struct spy stage = {0};
    CHECK_EQ(run_chain(evo_always_loop(create_resolved_future(-EIO), run_spy, &stage)), 0);
    for (int is_shielded = 0; is_shielded < 2; is_shielded++) {
        stage = (struct spy){0};
        evo_future *future = evo_always_loop(create_resolved_future(-EIO), run_spy, &stage);
        evo_cancel(is_shielded ? evo_shield(future) : future);
        CHECK_EQ(run_chain(future), is_shielded ? 0 : EVO_ECANCELED);
        CHECK_EQ(stage.run_count, is_shielded);
    }
}

static int wait_for_counter(evo_task *task, void *counter)
{
    (void)task;
    AWAIT(read_counter(counter) > 0);
    return -EIO;
}

/* The relaxed counter does not order the worker after the call, so ThreadSanitizer reports any
 * write to the stage that follows its publication. */
LOOP_TEST(a_stage_for_both_outcomes_can_be_added_to_a_running_pool_stage)
{
    atomic_int counter = 0;
    struct spy stage = {0};
    evo_future *future = evo_submit(fixture.bridge, fixture.pool, wait_for_counter, &counter);
    future = evo_always_loop(future, run_spy, &stage);
    increment_counter(&counter);
    CHECK(run_chain(future) == 0 && stage.error == -EIO);
}

enum interruption { CANCEL, CLOSE_SCOPE, TIMEOUT, LOSE_RACE, SHED, INTERRUPTION_COUNT };

/* Randomly nests `future` in a way that does not change its result. */
static evo_future *add_random_wrapper(evo_future *future, uint64_t *rng_state)
{
    switch (get_random_below(rng_state, 4)) {
    case 0:
        return evo_timeout(future, ONE_HOUR_MS);
    case 1:
        return evo_any(fixture.bridge, &future, 1);
    case 2:
        return evo_shield(future);
    default:
        return future;
    }
}

LOOP_TEST(a_shielded_section_runs_to_its_end_under_every_interruption_and_nesting)
{
    static const int expected_statuses[] = {EVO_ECANCELED, EVO_ECANCELED, EVO_ETIMEDOUT, 0, 0};
    uint64_t rng_state = harness_get_seed();
    for (int trial = 0; trial < 20 * INTERRUPTION_COUNT; trial++) {
        int interruption = trial % INTERRUPTION_COUNT;
        struct spy first = {.gate = &fixture.gate}, second = {0}, later = {0}, completion = {0};
        evo_scope *scope = evo_scope_new(fixture.bridge);
        evo_future *future = evo_in_scope(start_spy(&first), scope);
        for (int i = 0; i < 2; i++)
            future = add_random_wrapper(future, &rng_state);
        future = evo_shield(add_pool_stage(future, &second));
        future = add_loop_stage(add_random_wrapper(future, &rng_state), &later);
        if (interruption == CANCEL)
            CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
        else if (interruption == TIMEOUT)
            future = evo_timeout(future, 0);
        else if (interruption == LOSE_RACE)
            future =
                evo_race(fixture.bridge, (evo_future *[]){future, create_resolved_future(0)}, 2);
        else if (interruption == SHED)
            future = evo_shed_if_late(future, -1);
        struct spy resolution = {0};
        seal_with_spy(evo_always_loop(future, record_and_keep_error, &resolution), &completion);
        if (interruption == CLOSE_SCOPE)
            evo_scope_close(scope, NULL, NULL);
        else if (interruption == TIMEOUT || interruption == LOSE_RACE)
            RUN_LOOP_UNTIL(resolution.run_count == 1);
        run_loop_once();
        CHECK_EQ(completion.completion_count, 0);
        gate_open(&fixture.gate);
        run_loop();
        CHECK_COMPLETED(completion, 0, expected_statuses[interruption]);
        CHECK(!first.cancelled && second.run_count == 1 && !second.cancelled);
        CHECK_EQ(later.run_count, interruption == SHED);
        gate_close(&fixture.gate);
    }
    CHECK_EQ(get_unobserved_failures().count, 0);
}

LOOP_TEST(an_inner_timeout_and_freeing_the_bridge_end_a_shielded_section)
{
    CHECK_EQ(run_chain(evo_shield(evo_timeout(create_pending(), 0))), EVO_ETIMEDOUT);
    struct spy completion = {0};
    evo_future *future = evo_shield(evo_shield(create_pending()));
    seal_with_spy(future, &completion);
    evo_cancel(future);
    free_bridge();
    CHECK_COMPLETED(completion, 0, EVO_ECANCELED);
}

LOOP_TEST(a_shielded_failure_is_reported_only_if_no_callback_receives_it)
{
    struct spy work = {.result = -EIO}, recovery = {0};
    evo_future *future = evo_shield(submit_spy(fixture.pool, &work));
    evo_cancel(future);
    CHECK(run_chain(future) == -EIO && get_unobserved_failures().count == 0);

    work = (struct spy){.gate = &fixture.gate, .result = -EIO};
    future = evo_timeout(evo_shield(start_spy(&work)), 0);
    CHECK_EQ(run_chain(open_gate_on_error(future, &recovery)), EVO_ETIMEDOUT);
    CHECK(get_unobserved_failures().count == 1 && get_unobserved_failures().status == -EIO);
}

static struct spy late_member;

static void add_late_member(int status, void *scope)
{
    CHECK_EQ(status, -EIO);
    seal_with_spy(evo_in_scope(submit_spy(fixture.pool, &late_member), scope), &late_member);
}

LOOP_TEST(a_join_waits_for_every_final_callback_and_leaves_the_scope_open)
{
    evo_scope *scope = evo_scope_new(fixture.bridge);
    CHECK_EQ(run_chain(evo_scope_join(scope)), 0);
    struct spy member = {.gate = &fixture.gate, .result = -EIO}, joins[2] = {0};
    late_member = (struct spy){0};
    REQUIRE(evo_finally(evo_in_scope(start_spy(&member), scope), add_late_member, scope) == 0);
    struct spy recovery = {0};
    for (int i = 0; i < 2; i++)
        seal_with_spy(evo_scope_join(scope), &joins[i]);
    CHECK_EQ(run_chain(open_gate_on_error(evo_timeout(evo_scope_join(scope), 0), &recovery)),
             EVO_ETIMEDOUT);
    CHECK(!member.cancelled && late_member.status == 0);
    for (int i = 0; i < 2; i++) {
        CHECK_COMPLETED(joins[i], 0, 0);
        CHECK(joins[i].completion_sequence > late_member.completion_sequence);
    }

    seal_with_spy(evo_in_scope(create_pending(), scope), &member);
    evo_future *join = evo_scope_join(scope);
    evo_scope_close(scope, NULL, NULL);
    CHECK_EQ(run_chain(join), 0);
}

static int compose_join(evo_task *task, void *scope)
{
    return evo_compose(task, evo_scope_join(scope));
}

LOOP_TEST(a_chain_that_joins_its_own_scope_fails_with_edeadlk)
{
    evo_scope *scope = evo_scope_new(fixture.bridge);
    evo_future *future =
        evo_in_scope(evo_then_loop(create_resolved_future(0), compose_join, scope), scope);
    CHECK_LOGGED_ERROR(run_chain(future), -EDEADLK, "contains the chain that waits");

    /* The member composes a join that has been pending for some time. */
    future = evo_in_scope(create_resolved_future(0), scope);
    evo_future *join = evo_timeout(evo_scope_join(scope), ONE_HOUR_MS);
    run_loop_once();
    CHECK_EQ(run_chain(add_compose_stage(future, join)), -EDEADLK);
}

LOOP_TEST(invalid_control_flow_arguments_are_logged)
{
    CHECK_LOGGED_NULL(evo_repeat_until(fixture.bridge, NULL, NULL, NULL), -EINVAL, "start is NULL");
    CHECK_LOGGED_NULL(evo_scope_join(NULL), -EINVAL, "scope is NULL");
    CHECK_LOGGED_ERROR(run_chain(evo_always_loop(create_resolved_future(0), NULL, NULL)), -EINVAL,
                       "evo_always_loop: work is NULL");
    CHECK_EQ(evo_finally(evo_shield(evo_no_future(-EBADF)), NULL, NULL), -EBADF);
}
