#include "future/stages.h"

static evo_future *start_ready(evo_bridge *bridge, void *unused)
{
    return evo_ready(bridge, 0, unused, NULL);
}

/* Checks that every future constructor fails with `status` and destroys the value passed to it. */
static void check_constructors_fail(evo_bridge *bridge, int status)
{
    struct token tokens[2] = {0};
    evo_promise *promise = (evo_promise *)tokens;
    CHECK_LOGGED_NULL(evo_submit(bridge, fixture.pool, run_no_op, NULL), status, "evo_submit");
    CHECK_LOGGED_NULL(evo_ready(bridge, 0, &tokens[0], token_destroy), status, "evo_ready");
    CHECK_LOGGED_NULL(evo_room(bridge, fixture.pool), status, "evo_room");
    CHECK_LOGGED_NULL(evo_using(bridge, start_ready, &tokens[1], token_destroy), status,
                      "evo_using");
    CHECK_LOGGED_NULL(evo_retry(bridge, start_ready, NULL, NULL), status, "evo_retry");
    CHECK_LOGGED_NULL(evo_promise_new(bridge, &promise, NULL, NULL), status, "evo_promise_new");
    CHECK_LOGGED_NULL(evo_all(bridge, NULL, 0), status, "evo_all");
    CHECK_LOGGED_NULL(evo_race(bridge, NULL, 0), status, "evo_race");
    CHECK_LOGGED_NULL(evo_scope_new(bridge), status, "evo_scope_new");
    CHECK(!promise && tokens[0].destroy_count + tokens[1].destroy_count == 2);
}

LOOP_TEST(no_chain_starts_without_a_bridge)
{
    check_constructors_fail(NULL, -EINVAL);
}

static void *start_from_wrong_thread(void *unused)
{
    check_constructors_fail(fixture.bridge, EVO_ETHREAD);
    CHECK_LOGGED_NULL(evo_schedule_new(fixture.bridge, fixture.pool, run_no_op, NULL, NULL),
                      EVO_ETHREAD, "evo_schedule_new");
    return unused;
}

LOOP_TEST(no_chain_starts_on_the_wrong_thread)
{
    run_on_new_thread(start_from_wrong_thread, NULL);
}

LOOP_TEST(no_chain_starts_without_its_pool_function_or_array)
{
    CHECK_LOGGED_NULL(evo_submit(fixture.bridge, NULL, run_no_op, NULL), -EINVAL, "evo_submit");
    CHECK_LOGGED_NULL(evo_submit(fixture.bridge, fixture.pool, NULL, NULL), -EINVAL, "evo_submit");
    CHECK_LOGGED_NULL(evo_room(fixture.bridge, NULL), -EINVAL, "evo_room");
    CHECK_LOGGED_NULL(evo_using(fixture.bridge, NULL, NULL, NULL), -EINVAL, "evo_using");
    CHECK_LOGGED_NULL(evo_retry(fixture.bridge, NULL, NULL, NULL), -EINVAL, "evo_retry");
    CHECK_LOGGED_NULL(evo_promise_new(fixture.bridge, NULL, NULL, NULL), -EINVAL,
                      "evo_promise_new");
    CHECK_LOGGED_NULL(evo_any(fixture.bridge, NULL, 1), -EINVAL,
                      "evo_any: futures is NULL, but count is 1");
    run_loop();
}

LOOP_TEST(a_start_error_propagates_through_every_call_to_evo_finally)
{
    struct spy spy = {0};
    evo_future *future = evo_submit(fixture.bridge, NULL, run_spy, &spy);
    errno = ENOENT;
    future = evo_queue_deadline(add_pool_stage(future, &spy), 1);
    future = add_loop_recovery(evo_recover_pool(future, fixture.pool, run_spy, &spy), &spy);
    future = evo_on_progress(evo_delay(add_loop_stage(future, &spy), 1), NULL, NULL);
    future = evo_in_scope(evo_timeout(evo_future_ref(future), 1), evo_scope_new(fixture.bridge));
    CHECK_EQ(evo_finally(future, record_spy_completion, &spy), -EINVAL);
    run_loop();
    CHECK_EQ(spy.run_count + spy.completion_count, 0);
    CHECK_EQ(log_get_line_count(), 1);
}

static evo_future *return_null_future(evo_bridge *bridge, void *unused)
{
    (void)bridge;
    (void)unused;
    errno = ENOSPC;
    return NULL;
}

static void *seal_null_future(void *unused)
{
    CHECK(evo_finally(NULL, NULL, NULL) < 0);
    return unused;
}

LOOP_TEST(a_null_future_from_user_code_is_always_an_error)
{
    run_on_new_thread(seal_null_future, NULL);
    CHECK(evo_finally(evo_using(fixture.bridge, return_null_future, NULL, NULL), NULL, NULL) < 0);
}

LOOP_TEST(user_code_can_report_a_start_error_with_evo_no_future)
{
    CHECK(evo_submit(fixture.bridge, NULL, run_no_op, NULL) == NULL);
    evo_future *future = evo_no_future(-ENOSPC);
    CHECK(future == NULL && errno == ENOSPC);
    CHECK_EQ(evo_finally(evo_delay(future, 1), NULL, NULL), -ENOSPC);
    CHECK(evo_finally(evo_no_future(0), NULL, NULL) < 0);
}

#define CHECK_CHAIN_INVALID(future, text)                                                          \
    (CHECK_EQ(run_chain(future), -EINVAL), CHECK(log_contains_and_clear(text)))

LOOP_TEST(a_bad_argument_to_a_later_call_cancels_the_chain_and_becomes_its_status)
{
    CHECK_CHAIN_INVALID(evo_then_pool(create_pending(), NULL, run_no_op, NULL), "evo_then_pool");
    CHECK_CHAIN_INVALID(evo_then_pool(create_pending(), fixture.pool, NULL, NULL), "evo_then_pool");
    CHECK_CHAIN_INVALID(evo_then_loop(create_pending(), NULL, NULL), "evo_then_loop");
    CHECK_CHAIN_INVALID(evo_recover_pool(create_resolved_future(0), NULL, run_no_op, NULL),
                        "evo_recover_pool");
    CHECK_CHAIN_INVALID(evo_recover_loop(create_resolved_future(0), NULL, NULL),
                        "evo_recover_loop");
    CHECK_CHAIN_INVALID(evo_on_progress(create_pending(), NULL, NULL), "evo_on_progress");
    CHECK_CHAIN_INVALID(evo_in_scope(create_pending(), NULL), "evo_in_scope");
    CHECK_CHAIN_INVALID(evo_queue_deadline(create_pending(), 1), "evo_queue_deadline");
}

LOOP_TEST(an_invalidated_chain_cannot_recover_and_waits_for_its_running_task)
{
    struct spy work = {.waits_for_cancel = true};
    struct spy later_stage = {0};
    seal_with_spy(add_loop_recovery(evo_delay(start_spy(&work), INT64_MIN), &later_stage), &work);
    run_loop();
    CHECK_COMPLETED(work, 1, -EINVAL);
    CHECK_EQ(later_stage.run_count, 0);
}

#define CHECK_BAD_RETRY(text, ...)                                                                 \
    CHECK_LOGGED_NULL(                                                                             \
        evo_retry(fixture.bridge, start_ready, NULL, &(evo_retry_config){__VA_ARGS__}), -EINVAL,   \
        text)
#define CHECK_BAD_SCHEDULE(text, ...)                                                              \
    CHECK_LOGGED_NULL(evo_schedule_new(fixture.bridge, fixture.pool, run_no_op, NULL,              \
                                       &(evo_schedule_config){__VA_ARGS__}),                       \
                      -EINVAL, text)

LOOP_TEST(durations_that_would_overflow_are_rejected)
{
    const int64_t out_of_range_ms[] = {-EVO_MAX_DURATION_MS - 1, INT64_MIN, EVO_MAX_DURATION_MS + 1,
                                       INT64_MAX - 1};
    for (int i = 0; i < COUNT_OF(out_of_range_ms); i++) {
        evo_future *queued_future = evo_then_pool(create_pending(), fixture.pool, run_no_op, NULL);
        CHECK_CHAIN_INVALID(evo_queue_deadline(queued_future, out_of_range_ms[i]), "duration");
        CHECK_CHAIN_INVALID(evo_delay(create_resolved_future(0), out_of_range_ms[i]), "duration");
        CHECK_CHAIN_INVALID(evo_timeout(create_pending(), out_of_range_ms[i]), "duration");
        CHECK_BAD_RETRY("backoff_ms", .backoff_ms = out_of_range_ms[i]);
        CHECK_BAD_RETRY("max_backoff_ms", .max_backoff_ms = out_of_range_ms[i]);
        CHECK_BAD_SCHEDULE("delay_ms", .delay_ms = out_of_range_ms[i]);
        CHECK_BAD_SCHEDULE("period_ms", .period_ms = out_of_range_ms[i]);
    }
}

LOOP_TEST(invalid_retry_and_schedule_configs_are_rejected_with_the_field_name)
{
    CHECK_BAD_RETRY("backoff_ms is -1", .backoff_ms = -1);
    CHECK_BAD_RETRY("max_backoff_ms is -2", .max_backoff_ms = -2);
    CHECK_BAD_SCHEDULE("period_ms is -1", .period_ms = -1);
    CHECK_BAD_RETRY("attempts is -1", .attempts = -1);
    CHECK_BAD_RETRY("reserved", .reserved = {[5] = 1});
    CHECK_BAD_SCHEDULE("reserved", .reserved = {[5] = 1});
    CHECK_LOGGED_NULL(evo_schedule_new(NULL, NULL, run_no_op, NULL, NULL), -EINVAL,
                      "evo_schedule_new");
    CHECK_LOGGED_NULL(evo_schedule_new(NULL, fixture.pool, NULL, NULL, NULL), -EINVAL,
                      "evo_schedule_new");
}

POOL_TEST(calls_on_null_handles_are_rejected_or_ignored)
{
    struct token token = {0};
    evo_schedule_stats stats;
    CHECK_LOGGED_ERROR(evo_cancel(NULL), -EINVAL, "evo_cancel");
    CHECK_LOGGED_ERROR(evo_compose(NULL, NULL), -EINVAL, "evo_compose");
    CHECK_LOGGED_ERROR(evo_task_progress(NULL, 1), -EINVAL, "evo_task_progress");
    CHECK_LOGGED_ERROR(evo_scope_close(NULL, NULL, NULL), -EINVAL, "evo_scope_close");
    CHECK_LOGGED_ERROR(evo_promise_complete(NULL, 0, &token, token_destroy), -EINVAL,
                       "evo_promise_complete");
    CHECK_LOGGED_ERROR(evo_schedule_cancel(NULL), -EINVAL, "evo_schedule_cancel");
    CHECK_LOGGED_ERROR(evo_schedule_get_stats(NULL, &stats), -EINVAL, "evo_schedule_get_stats");
    CHECK_EQ(evo_results_status(NULL, 0), -EINVAL);
    CHECK(!evo_results_count(NULL) && !evo_results_value(NULL, 0) && !evo_results_take(NULL, 0));
    CHECK(!evo_task_bridge(NULL) && token.destroy_count == 1);
    evo_results_free(NULL);
    evo_future_unref(NULL);
    evo_promise_free(NULL);
    evo_schedule_free(NULL);
}

struct handles {
    evo_future *future;
    evo_scope *scope;
};

static void *use_handles_from_wrong_thread(void *arg)
{
    struct handles *handles = arg;
    CHECK_LOGGED_ERROR(evo_cancel(handles->future), EVO_ETHREAD, "evo_cancel");
    CHECK_LOGGED_ERROR(evo_scope_close(handles->scope, NULL, NULL), EVO_ETHREAD, "evo_scope_close");
    CHECK_LOGGED_ERROR(evo_finally(handles->future, NULL, NULL), EVO_ETHREAD, "evo_finally");
    CHECK_LOGGED_ERROR(evo_finally(evo_then_loop(handles->future, run_no_op, NULL), NULL, NULL),
                       EVO_ETHREAD, "evo_then_loop");
    return NULL;
}

LOOP_TEST(another_thread_cannot_use_a_chain_or_a_scope)
{
    struct handles handles = {.scope = evo_scope_new(fixture.bridge)};
    handles.future = evo_in_scope(evo_delay(create_resolved_future(0), 1), handles.scope);
    run_on_new_thread(use_handles_from_wrong_thread, &handles);
    CHECK_EQ(run_chain(handles.future), 0);
}

LOOP_TEST(futures_and_scopes_of_different_bridges_cannot_be_combined)
{
    evo_bridge *other_bridge = evo_bridge_new(fixture.base);
    CHECK_CHAIN_INVALID(evo_in_scope(create_pending(), evo_scope_new(other_bridge)), "bridge");
    CHECK_CHAIN_INVALID(
        add_compose_stage(create_resolved_future(0), start_ready(other_bridge, NULL)), "bridge");
    CHECK_CHAIN_INVALID(evo_all(fixture.bridge,
                                (evo_future *[]){create_pending(), start_ready(other_bridge, NULL)},
                                2),
                        "bridge");
    evo_bridge_free(other_bridge);
}

LOOP_TEST(a_future_that_was_sealed_cannot_be_used_again)
{
    struct spy completion = {0};
    evo_future *future = evo_delay(create_resolved_future(0), 1);
    seal_with_spy(future, &completion);
    CHECK_LOGGED_ERROR(evo_finally(future, record_spy_completion, &completion), -EINVAL,
                       "evo_finally");
    run_loop();
    CHECK_EQ(completion.completion_count, 1);
    future = create_pending();
    CHECK_CHAIN_INVALID(evo_all(fixture.bridge, (evo_future *[]){future, future}, 2), "evo_all");
}

LOOP_TEST(a_chain_that_was_never_sealed_is_cleaned_up_with_its_bridge)
{
    struct token tokens[2] = {0};
    struct spy work = {.output_token = &tokens[0]};
    start_spy(&work);
    evo_delay(create_ready_with(&tokens[1]), ONE_HOUR_MS);
    free_bridge();
    CHECK_EQ(tokens[0].destroy_count + tokens[1].destroy_count, 2);
    CHECK_EQ(log_get_line_count(), 2);
}

LOOP_TEST(the_failure_of_an_unsealed_chain_is_logged)
{
    evo_timeout(create_resolved_future(-ENOSPC), ONE_HOUR_MS);
    run_loop();
    free_bridge();
    CHECK_EQ(log_get_line_count(), 1);
    CHECK(log_contains("evo_finally") && log_contains(strerror(ENOSPC)));
}

LOOP_TEST(closing_a_scope_logs_an_unsealed_chain_that_blocks_the_drain)
{
    struct spy drain_completion = {0};
    evo_scope *scope = evo_scope_new(fixture.bridge);
    evo_future *future = evo_in_scope(create_resolved_future(0), scope);
    CHECK_EQ(evo_scope_close(scope, record_spy_completion, &drain_completion), 0);
    run_loop();
    CHECK_EQ(drain_completion.completion_count, 0);
    CHECK(log_contains_and_clear("no evo_finally()"));
    run_chain(future);
    CHECK_EQ(drain_completion.completion_count, 1);
    free_bridge();
    CHECK_EQ(log_get_line_count(), 0);
}

LOOP_TEST(a_missing_bridge_is_logged_once)
{
    CHECK(evo_submit(NULL, fixture.pool, run_no_op, NULL) == NULL);
    CHECK_EQ(log_get_line_count(), 1);
}
