/* Invalid arguments to the functions of bridge.h. */
#include "support/fixture.h"

LOOP_TEST(bridge_calls_reject_null_and_log_the_function_name)
{
    evo_bridge *bridge = fixture.bridge;
    evo_bridge_stats stats;
    CHECK_LOGGED_NULL(evo_bridge_new(NULL), -EINVAL, "evo_bridge_new");
    CHECK_LOGGED_ERROR(evo_bridge_attach(NULL), -EINVAL, "evo_bridge_attach");
    CHECK_LOGGED_ERROR(evo_bridge_check(NULL), -EINVAL, "evo_bridge_check");
    CHECK_LOGGED_ERROR(evo_bridge_hold(NULL), -EINVAL, "evo_bridge_hold");
    CHECK_LOGGED_ERROR(evo_bridge_release(NULL), -EINVAL, "evo_bridge_release");
    CHECK_LOGGED_ERROR(evo_bridge_get_stats(NULL, &stats), -EINVAL, "evo_bridge_get_stats");
    CHECK_LOGGED_ERROR(evo_bridge_get_stats(bridge, NULL), -EINVAL, "evo_bridge_get_stats");
    CHECK(evo_bridge_base(NULL) == NULL);
    evo_bridge_free(NULL);
}

LOOP_TEST(submission_calls_reject_null_and_leave_nothing_in_flight)
{
    evo_bridge *bridge = fixture.bridge;
    CHECK_LOGGED_ERROR(evo_offload(NULL, fixture.pool, run_no_op, NULL, NULL), -EINVAL,
                       "evo_offload");
    CHECK_LOGGED_ERROR(evo_offload(bridge, NULL, run_no_op, NULL, NULL), -EINVAL, "evo_offload");
    CHECK_LOGGED_ERROR(evo_offload(bridge, fixture.pool, NULL, NULL, NULL), -EINVAL, "evo_offload");
    CHECK_LOGGED_ERROR(evo_post(NULL, record_spy_completion, NULL), -EINVAL, "evo_post");
    CHECK_LOGGED_ERROR(evo_post(bridge, NULL, NULL), -EINVAL, "evo_post");
    CHECK_LOGGED_ERROR(evo_when_room(NULL, fixture.pool, record_spy_completion, NULL), -EINVAL,
                       "evo_when_room");
    CHECK_LOGGED_ERROR(evo_when_room(bridge, NULL, record_spy_completion, NULL), -EINVAL,
                       "evo_when_room");
    CHECK_LOGGED_ERROR(evo_when_room(bridge, fixture.pool, NULL, NULL), -EINVAL, "evo_when_room");
    run_loop();
}

static int start_shutdown(evo_bridge *bridge, evo_pool *pool, int64_t drain_ms, int64_t grace_ms)
{
    return evo_pool_shutdown_async(bridge, pool, drain_ms, grace_ms, NULL, NULL);
}

LOOP_TEST(an_async_shutdown_with_invalid_arguments_leaves_the_pool_running)
{
    CHECK_LOGGED_ERROR(start_shutdown(NULL, fixture.pool, 0, 0), -EINVAL,
                       "evo_pool_shutdown_async");
    CHECK_LOGGED_ERROR(start_shutdown(fixture.bridge, NULL, 0, 0), -EINVAL,
                       "evo_pool_shutdown_async");
    CHECK_LOGGED_ERROR(start_shutdown(fixture.bridge, LANE(fixture.pool, 0), 0, 0), -EINVAL,
                       "lane");
    CHECK_LOGGED_ERROR(start_shutdown(fixture.bridge, fixture.pool, INT64_MIN, 0), -EINVAL,
                       "drain_ms is -9223372036854775808");
    CHECK_LOGGED_ERROR(start_shutdown(fixture.bridge, fixture.pool, 0, INT64_MAX - 1), -EINVAL,
                       "grace_ms is 9223372036854775806");
    run_loop();
    CHECK(!get_pool_stats(fixture.pool).shut_down);
}
