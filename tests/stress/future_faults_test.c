/* Fault injection for chains of futures. model_test.c injects faults into random graphs. */
#include "stress/fault_run.h"

#include <errno.h>

static void destroy_value(void *fault_run)
{
    record_completion(0, fault_run);
}

static void dispose_of_value(void *fault_run)
{
    evo_dispose(destroy_value, fault_run);
}

static int set_value(evo_task *task, void *arg)
{
    struct fault_run *fault_run = arg;
    fault_run->pending_count++;
    evo_task_set_value(task, fault_run, destroy_value);
    return 0;
}

static int require_value(evo_task *task, void *fault_run)
{
    REQUIRE(evo_task_value(task) == fault_run);
    return 0;
}

static evo_future *submit_value_task(evo_bridge *bridge, void *arg)
{
    struct fault_run *fault_run = arg;
    return evo_submit(bridge, fault_run->pool, set_value, fault_run);
}

static evo_future *create_ready_future(struct fault_run *fault_run)
{
    fault_run->pending_count++;
    return evo_ready(fault_run->bridge, 0, fault_run, destroy_value);
}

static int return_eio(evo_task *task, void *arg)
{
    (void)task, (void)arg;
    return -EIO;
}

static int recover_from_eio(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_error(task) == -EIO ? 0 : evo_task_error(task);
}

SCENARIO(a_chain_succeeds_or_returns_the_injected_error)
{
    evo_future *future = submit_value_task(fault_run->bridge, fault_run);
    future = evo_then_loop(future, require_value, fault_run);
    future = evo_then_pool(future, fault_run->pool, return_eio, fault_run);
    future = evo_recover_pool(future, fault_run->pool, recover_from_eio, fault_run);
    future = evo_then_loop(future, return_eio, fault_run);
    future = evo_recover_loop(future, recover_from_eio, fault_run);
    track_future(fault_run, evo_then_pool(future, fault_run->pool, require_value, fault_run));
}

SCENARIO(delays_and_deadlines_leak_no_timer)
{
    evo_future *future =
        evo_queue_deadline(submit_value_task(fault_run->bridge, fault_run), ONE_HOUR_MS);
    future = evo_timeout(evo_delay(future, 1), ONE_HOUR_MS);
    future = evo_queue_deadline(evo_then_pool(future, fault_run->pool, require_value, fault_run),
                                ONE_HOUR_MS);
    track_future(fault_run, future);
}

static int recover_from_timeout(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_error(task) == EVO_ETIMEDOUT ? 0 : evo_task_error(task);
}

SCENARIO(a_timeout_that_was_accepted_fires)
{
    evo_future *future = evo_timeout(evo_delay(create_ready_future(fault_run), ONE_HOUR_MS), 1);
    track_future(fault_run, evo_recover_loop(future, recover_from_timeout, fault_run));
}

static int compose_value_task(evo_task *task, void *fault_run)
{
    return evo_compose(task, submit_value_task(evo_task_bridge(task), fault_run));
}

SCENARIO(compose_and_using_release_all_resources)
{
    fault_run->pending_count++;
    evo_future *future = evo_using(fault_run->bridge, submit_value_task, fault_run, destroy_value);
    future = evo_then_loop(future, compose_value_task, fault_run);
    track_future(fault_run, evo_then_loop(future, require_value, fault_run));
}

static evo_future *start_failing_chain(evo_bridge *bridge, void *fault_run)
{
    return evo_then_loop(submit_value_task(bridge, fault_run), return_eio, fault_run);
}

SCENARIO(a_retry_completes)
{
    evo_retry_config config = {.attempts = 2, .backoff_ms = 1};
    evo_future *future = evo_retry(fault_run->bridge, start_failing_chain, fault_run, &config);
    track_future(fault_run, evo_recover_loop(future, recover_from_eio, fault_run));
}

SCENARIO(combinators_consume_their_futures)
{
    evo_future *(*const combinators[])(evo_bridge *, evo_future *const *,
                                       size_t) = {evo_all, evo_all_settled, evo_any, evo_race};
    for (int i = 0; i < COUNT_OF(combinators); i++) {
        evo_future *futures[2];
        futures[0] = submit_value_task(fault_run->bridge, fault_run);
        futures[1] = create_ready_future(fault_run);
        track_future(fault_run, combinators[i](fault_run->bridge, futures, 2));
    }
}

SCENARIO(promises_and_capacity_futures_complete)
{
    evo_promise *promise;
    evo_future *future = evo_promise_new(fault_run->bridge, &promise, NULL, NULL);
    track_future(fault_run, evo_then_loop(future, require_value, fault_run));
    if (promise) {
        fault_run->pending_count++;
        int status = evo_promise_complete(promise, 0, fault_run, destroy_value);
        REQUIRE(status == 0 || (status == EVO_ECANCELED && fault_run->expected_error));
    }
    track_future(fault_run, evo_room(fault_run->bridge, fault_run->pool));
}

static int report_progress(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_progress(task, 7);
}

static void require_progress(uint64_t progress, void *arg)
{
    (void)arg;
    REQUIRE_EQ(progress, 7);
}

SCENARIO(progress_is_reported_or_returns_an_error)
{
    evo_future *future = evo_submit(fault_run->bridge, fault_run->pool, report_progress, fault_run);
    track_future(fault_run, evo_on_progress(future, require_progress, fault_run));
}

static int consume_awaited_value(evo_task *task, int status, void *value, evo_destroy_fn destroy,
                                 void *arg)
{
    (void)arg;
    evo_task_set_value(task, value, destroy);
    return status;
}

static int await_value_task(evo_task *task, void *fault_run)
{
    return evo_await(task, submit_value_task(evo_task_bridge(task), fault_run),
                     consume_awaited_value, NULL);
}

SCENARIO(await_resumes_or_fails_the_chain)
{
    track_future(fault_run,
                 evo_then_loop(evo_begin(fault_run->bridge, NULL), await_value_task, fault_run));
}

SCENARIO(a_closed_scope_drains)
{
    evo_scope *scope = evo_scope_new(fault_run->bridge);
    if (!check_created(fault_run, scope))
        return;
    evo_future *future = evo_in_scope(
        evo_delay(submit_value_task(fault_run->bridge, fault_run), ONE_HOUR_MS), scope);
    check_submitted(fault_run, evo_finally(future, record_cancellation, fault_run));
    REQUIRE(check_submitted(fault_run, evo_scope_close(scope, record_completion, fault_run)));
}

static int set_disposed_value(evo_task *task, void *arg)
{
    struct fault_run *fault_run = arg;
    fault_run->pending_count++;
    evo_task_set_value(task, fault_run, dispose_of_value);
    return 0;
}

SCENARIO(dispose_always_calls_the_destructor)
{
    evo_future *future = evo_ready(fault_run->bridge, 0, NULL, NULL);
    track_future(fault_run, evo_then_loop(future, set_disposed_value, fault_run));
}
