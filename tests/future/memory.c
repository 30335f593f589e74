/* A long-running chain frees its completed stages. */
#include "future/stages.h"
#include "support/proc.h"

#include <semaphore.h>

enum { WARM_UP_STEPS = 500, MAX_GROWTH_KIB = 128 };

struct loop_state {
    int step_count, max_steps;
    int64_t baseline_kib;
    evo_future *future_refs[2];
    atomic_int release_count;
};

/* Counts a step. After `max_steps` steps, checks memory use against `baseline_kib` and returns
 * false. */
static bool advance_step(struct loop_state *loop_state)
{
    if (loop_state->step_count == WARM_UP_STEPS)
        loop_state->baseline_kib = proc_get_memory_kib();
    if (loop_state->step_count++ < loop_state->max_steps)
        return true;
    CHECK(proc_get_memory_kib() - loop_state->baseline_kib < MAX_GROWTH_KIB);
    return false;
}

/* The timeout resolves the future while cancellation of the nested futures is still in progress. */
static evo_future *start_with_zero_timeout(evo_bridge *bridge, void *unused)
{
    (void)unused;
    evo_future *pending = create_pending();
    for (int i = 0; i < 3; i++)
        pending = evo_all(bridge, &pending, 1);
    return evo_timeout(pending, 0);
}

static int run_timeout_step(evo_task *task, void *arg)
{
    struct loop_state *loop_state = arg;
    if (!advance_step(loop_state))
        return 0;
    evo_future *step =
        evo_using(fixture.bridge, start_with_zero_timeout, &loop_state->release_count, count_call);
    return evo_compose(task, evo_recover_loop(step, run_timeout_step, loop_state));
}

LOOP_TEST(a_compose_loop_of_timed_out_steps_with_state_uses_constant_memory)
{
    struct loop_state loop_state = {.max_steps = 3000};
    CHECK_EQ(run_chain(evo_then_loop(create_resolved_future(0), run_timeout_step, &loop_state)), 0);
    CHECK_EQ(loop_state.release_count, loop_state.max_steps);
}

/* The reference to each step is released only after that step has called evo_compose(). */
static int run_referenced_step(evo_task *task, void *arg)
{
    struct loop_state *loop_state = arg;
    if (!advance_step(loop_state))
        return 0;
    evo_future *step = evo_then_loop(create_resolved_future(0), run_referenced_step, loop_state);
    evo_future **slot = &loop_state->future_refs[loop_state->step_count % 2];
    evo_future_unref(*slot);
    *slot = evo_future_ref(step);
    return evo_compose(task, step);
}

LOOP_TEST(a_compose_loop_frees_each_step_when_its_reference_is_released)
{
    struct loop_state loop_state = {.max_steps = 20000};
    CHECK_EQ(run_chain(evo_then_loop(create_resolved_future(0), run_referenced_step, &loop_state)),
             0);
    evo_future_unref(loop_state.future_refs[0]);
    evo_future_unref(loop_state.future_refs[1]);
}

static evo_scope *connection_scope, *request_scope;

static int compose_request(evo_task *task, void *unused)
{
    return evo_compose(
        task, evo_in_scope(start_with_zero_timeout(fixture.bridge, unused), request_scope));
}

static int run_request_step(evo_task *task, void *loop_state)
{
    if (!advance_step(loop_state))
        return 0;
    evo_future *step = evo_then_loop(create_resolved_future(0), compose_request, NULL);
    step = evo_recover_loop(step, run_request_step, loop_state);
    return evo_compose(task, evo_in_scope(step, connection_scope));
}

LOOP_TEST(a_compose_loop_frees_steps_that_have_a_pending_child_in_another_scope)
{
    struct loop_state loop_state = {.max_steps = 3000};
    connection_scope = evo_scope_new(fixture.bridge);
    request_scope = evo_scope_new(fixture.bridge);
    CHECK_EQ(run_chain(evo_then_loop(create_resolved_future(0), run_request_step, &loop_state)), 0);
    connection_scope = request_scope = NULL;
}

static int wait_for_next_stage(evo_task *task, void *semaphore)
{
    (void)task;
    return sem_wait(semaphore) ? -errno : 0;
}

LOOP_TEST(a_continuously_extended_chain_frees_its_completed_pool_stages)
{
    struct loop_state loop_state = {.max_steps = 4000};
    sem_t semaphore;
    REQUIRE(sem_init(&semaphore, 0, 0) == 0);
    evo_future *chain = evo_submit(fixture.bridge, fixture.pool, wait_for_next_stage, &semaphore);
    while (advance_step(&loop_state)) {
        chain = evo_then_pool(chain, fixture.pool, wait_for_next_stage, &semaphore);
        sem_post(&semaphore);
        if (loop_state.step_count % 100 == 0)
            AWAIT(get_pool_stats(fixture.pool).succeeded == (uint64_t)loop_state.step_count);
    }
    sem_post(&semaphore);
    CHECK_EQ(run_chain(chain), 0);
    sem_destroy(&semaphore);
}

static int replace_value(evo_task *task, void *arg)
{
    /* Element 0 counts created values, and element 1 counts released values. */
    atomic_int *value_counts = arg;
    increment_counter(&value_counts[0]);
    if (evo_task_take_value(task))
        increment_counter(&value_counts[1]);
    evo_task_set_value(task, &value_counts[1], count_call);
    return evo_task_progress(task, 1);
}

LOOP_TEST(freeing_completed_stages_is_safe_for_values_and_concurrent_cancellation)
{
    uint64_t rng_state = harness_get_seed();
    evo_pool *pools[] = {fixture.pool, POOL(.core_threads = 1)};
    for (int iteration = 0; iteration < 200; iteration++) {
        atomic_int value_counts[2] = {0};
        int stage_count = 1 + get_random_below(&rng_state, 200);
        evo_future *chain = create_resolved_future(0);
        for (int i = 0; i < stage_count; i++) {
            chain = evo_then_pool(chain, pools[get_random_below(&rng_state, 2)], replace_value,
                                  value_counts);
            chain = evo_queue_deadline(chain, i % 4 ? EVO_FOREVER : ONE_HOUR_MS);
        }
        if (iteration % 2)
            CHECK(evo_cancel(chain) > 0);
        int status = run_chain(chain);
        CHECK_EQ(status, value_counts[0] == stage_count ? 0 : EVO_ECANCELED);
        CHECK_EQ(value_counts[0], value_counts[1]);
    }
}
