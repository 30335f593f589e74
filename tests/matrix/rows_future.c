/* The rows of future.h. A function that has no pool work of its own is combined with run_work(). */
#include "matrix/row.h"

#include <stdlib.h>

static evo_future *start_work(evo_bridge *bridge, void *call)
{
    (void)bridge;
    return submit_work(call);
}

static evo_future *start_failed(evo_bridge *bridge)
{
    return evo_ready(bridge, -EIO, NULL, NULL);
}

static evo_future *start_long_delay(evo_bridge *bridge)
{
    return evo_delay(evo_ready(bridge, 0, NULL, NULL), ONE_HOUR_MS);
}

static bool is_call(const void *value, struct call *call)
{
    return value == call;
}

static int set_call_as_value(evo_task *task, void *call)
{
    evo_task_set_value(task, call, NULL);
    return 0;
}

ROW(evo_submit, (bridge, pool, run_work, call), .traits = 0);
ROW(evo_begin, (bridge, NULL), .extend = append_work);
ROW(evo_ready, (bridge, 0, call, NULL), .extend = append_work, .is_expected_value = is_call);
ROW(evo_room, (bridge, pool), .extend = append_work, .traits = WAITS_FOR_CAPACITY);

static evo_future *fall_back_to_work(evo_future *future, struct call *call)
{
    return evo_any(call->bridge, (evo_future *[]){future, submit_work(call)}, 2);
}

ROW(evo_no_future, (-EIO), .extend = fall_back_to_work, .traits = NO_QUEUE_DEADLINE);

ROW(evo_then_pool, (evo_submit(bridge, pool, set_call_as_value, call), pool, run_work, call),
    .is_expected_value = is_call, .traits = HAS_SEVERAL_TASKS | HAS_LATER_STAGE | HAS_LATE_EFFECT,
    .exceptions = {
        EXPECT_IN("*/queue_deadline", EVO_ETIMEDOUT, 0,
                  "the deadline applies to the second stage, and the first needs a worker")});
ROW(evo_then_loop, (submit_work(call), set_call_as_value, call), .is_expected_value = is_call,
    .traits = HAS_LATER_STAGE | NO_QUEUE_DEADLINE);
ROW(evo_recover_pool, (start_failed(bridge), pool, run_work, call), .traits = 0);

static int run_failing_work(evo_task *task, void *arg)
{
    struct call *call = arg;
    call->injected_failure_count++;
    EXPECT_EQ(run_work(task, call), 0);
    return -EIO;
}

static int recover_from_io_error(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_error(task) == -EIO ? 0 : evo_task_error(task);
}

ROW(evo_recover_loop,
    (evo_submit(bridge, pool, run_failing_work, call), recover_from_io_error, NULL),
    .traits = HAS_LATER_STAGE | NO_QUEUE_DEADLINE);

ROW(evo_delay, (submit_work(call), 0), .traits = WAITS_AGAIN | NO_QUEUE_DEADLINE);
ROW(evo_timeout, (submit_work(call), ONE_HOUR_MS), .traits = NO_QUEUE_DEADLINE);
ROW(evo_queue_deadline, (submit_work(call), ONE_HOUR_MS), .traits = NO_QUEUE_DEADLINE);
ROW(evo_shed_if_late, (submit_work(call), ONE_HOUR_MS), .traits = 0);
ROW(evo_retry, (bridge, start_work, call, &(evo_retry_config){.attempts = 1}),
    .traits = NO_QUEUE_DEADLINE);

static void ignore_progress(uint64_t progress, void *arg)
{
    (void)progress, (void)arg;
}

static evo_future *add_sibling_work(evo_future *future, struct call *call)
{
    return evo_all(call->bridge, (evo_future *[]){future, submit_work(call)}, 2);
}

/* The receiver must not take the reports of a sibling. */
ROW(evo_on_progress, (evo_ready(bridge, 0, NULL, NULL), ignore_progress, NULL),
    .extend = add_sibling_work, .traits = NO_QUEUE_DEADLINE);

static evo_future *start_work_with_state(evo_bridge *bridge, void *state)
{
    return start_work(bridge, *(struct call **)state);
}

static void *allocate_state(struct call *call)
{
    struct call **state = malloc(sizeof(struct call *));
    REQUIRE(state != NULL);
    *state = call;
    return call->state = state;
}

static void release_state(void *state)
{
    struct call *call = *(struct call **)state;
    EXPECT(evo_on_loop_thread());
    call->state = NULL;
    free(state);
}

static void check_state_released(struct call *call)
{
    EXPECT(call->state == NULL);
}

static void expect_state_release(struct call *call)
{
    call->stop = check_state_released;
}

ROW(evo_using, (bridge, start_work_with_state, allocate_state(call), release_state),
    .prepare = expect_state_release);

static evo_future *start_only_item(evo_bridge *bridge, size_t index, void *call)
{
    EXPECT_EQ(index, 0);
    return start_work(bridge, call);
}

ROW(evo_for_each, (bridge, 1, 4, start_only_item, call),
    .traits = WAITS_FOR_CAPACITY | HAS_LATER_STAGE | NO_QUEUE_DEADLINE);

static bool has_two_results(const void *results, struct call *call)
{
    return evo_results_count(results) == 2 && evo_results_value(results, 0) == call;
}

static int get_second_status(evo_task *task, void *arg)
{
    (void)arg;
    EXPECT_EQ(evo_results_status(evo_task_value(task), 0), -EIO);
    return evo_results_status(evo_task_value(task), 1);
}

static evo_future *use_second_status(evo_future *future, struct call *call)
{
    return evo_then_loop(future, get_second_status, call);
}

ROW(evo_all, (bridge, (evo_future *[]){evo_ready(bridge, 0, call, NULL), submit_work(call)}, 2),
    .is_expected_value = has_two_results, .traits = NO_QUEUE_DEADLINE);
ROW(evo_all_settled, (bridge, (evo_future *[]){start_failed(bridge), submit_work(call)}, 2),
    .extend = use_second_status, .traits = HAS_LATER_STAGE | NO_QUEUE_DEADLINE);
ROW(evo_any, (bridge, (evo_future *[]){start_failed(bridge), submit_work(call)}, 2),
    .traits = NO_QUEUE_DEADLINE);
ROW(evo_race, (bridge, (evo_future *[]){start_long_delay(bridge), submit_work(call)}, 2),
    .traits = NO_QUEUE_DEADLINE,
    .exceptions = {
        EXPECT_IN("*/cancel_running", EVO_ECANCELED, 1, "the cancelled delay resolves first")});

static void release_reference(struct call *call)
{
    EXPECT_EQ(evo_cancel(call->state), EVO_WAS_FINISHED);
    evo_future_unref(call->state);
}

static evo_future *store_reference(evo_future *future, struct call *call)
{
    call->state = future;
    call->release = release_reference;
    return future;
}

ROW(evo_future_ref, (submit_work(call)), .extend = store_reference);

/* evo_bridge_free() frees the scope. */
static void create_scope(struct call *call)
{
    REQUIRE((call->state = evo_scope_new(call->bridge)) != NULL);
}

ROW(evo_in_scope, (submit_work(call), call->state), .prepare = create_scope);

static evo_future *complete_promise(evo_future *future, struct call *call)
{
    EXPECT_EQ(evo_promise_complete(call->state, 0, call, NULL), 0);
    return append_work(future, call);
}

ROW(evo_promise_new, (bridge, (evo_promise **)&call->state, NULL, NULL), .extend = complete_promise,
    .is_expected_value = is_call);

#define STOPPING_POOL_REASON "a pool that is stopping does not reinitialize its workers"

ROW(evo_pool_renew_state, (bridge, call->parent_pool),
    .traits = HAS_NO_TASK | HAS_NO_EFFECT | WAITS_FOR_CAPACITY | NO_QUEUE_DEADLINE,
    .exceptions = {INAPPLICABLE_IN("*/*_running", "there is no task to pause"),
                   EXPECT_IN("*/shed", 0, 1, "there is no task to shed"),
                   EXPECT_IN("*/*drain*", EVO_ESHUTDOWN, 0, STOPPING_POOL_REASON),
                   EXPECT_IN("*/shutdown_now", EVO_ESHUTDOWN, 0, STOPPING_POOL_REASON)});
