#include "future/stages.h"

void await_queued_results(void)
{
    /* A worker sends the result of a task before it starts its next task. */
    for (bool has_queued_tasks = true; has_queued_tasks; drain_gate(fixture.pool)) {
        block_workers(fixture.pool, get_pool_config(fixture.pool).core_threads);
        has_queued_tasks = get_pool_stats(fixture.pool).queued > 0;
    }
}

evo_future *submit_spy(evo_pool *pool, struct spy *spy)
{
    return evo_submit(fixture.bridge, pool, run_spy, spy);
}

evo_future *start_spy(struct spy *spy)
{
    evo_future *future = submit_spy(fixture.pool, spy);
    AWAIT(read_counter(&spy->run_count) == 1);
    return future;
}

evo_future *create_resolved_future(int status)
{
    return evo_ready(fixture.bridge, status, NULL, NULL);
}

evo_future *create_ready_with(struct token *token)
{
    return evo_ready(fixture.bridge, 0, token, token_destroy);
}

evo_future *create_pending(void)
{
    return evo_delay(create_resolved_future(0), ONE_HOUR_MS);
}

evo_future *add_pool_stage(evo_future *future, struct spy *spy)
{
    return evo_then_pool(future, fixture.pool, run_spy, spy);
}

evo_future *add_loop_stage(evo_future *future, struct spy *spy)
{
    return evo_then_loop(future, run_spy, spy);
}

evo_future *add_loop_recovery(evo_future *future, struct spy *spy)
{
    return evo_recover_loop(future, run_spy, spy);
}

static int open_gate_and_propagate_error(evo_task *task, void *spy)
{
    run_spy(task, spy);
    gate_open(&fixture.gate);
    return evo_task_error(task);
}

evo_future *open_gate_on_error(evo_future *future, struct spy *spy)
{
    return evo_recover_loop(future, open_gate_and_propagate_error, spy);
}

static int compose_future(evo_task *task, void *next)
{
    return evo_compose(task, next);
}

evo_future *add_compose_stage(evo_future *future, evo_future *next)
{
    return evo_then_loop(future, compose_future, next);
}

void seal_with_spy(evo_future *future, struct spy *spy)
{
    REQUIRE(evo_finally(future, record_spy_completion, spy) == 0);
    CHECK_EQ(read_counter(&spy->completion_count), 0);
}

int run_chain(evo_future *future)
{
    struct spy completion = {0};
    seal_with_spy(future, &completion);
    run_loop();
    REQUIRE(completion.completion_count == 1);
    CHECK(is_current_thread(completion.completion_thread));
    return completion.status;
}

void open_loop_with_manual_clock(void)
{
    fixture_open_loop();
    REQUIRE(evo_bridge_use_manual_clock(fixture.bridge) == 0);
}

void advance_clock(int64_t duration_ms)
{
    CHECK_EQ(evo_bridge_advance_clock(fixture.bridge, duration_ms, EVO_FOREVER), 0);
}

void advance_clock_without_waiting(int64_t duration_ms)
{
    int status = evo_bridge_advance_clock(fixture.bridge, duration_ms, 0);
    CHECK(status == 0 || status == EVO_ETIMEDOUT);
}
