#include "support/fixture.h"

#include <limits.h>
#include <math.h>
#include <poll.h>
#include <sched.h>

static const int64_t out_of_range_ms[] = {-EVO_MAX_DURATION_MS - 1, INT64_MIN,
                                          EVO_MAX_DURATION_MS + 1, INT64_MAX - 1};

#define CHECK_INVALID_POOL(expected_text, ...)                                                     \
    CHECK_LOGGED_NULL(evo_pool_new(&(evo_pool_config){__VA_ARGS__}), -EINVAL, expected_text)
#define CHECK_INVALID_LANE(pool, expected_text, ...)                                               \
    CHECK_LOGGED_NULL(evo_lane_new(pool, &(evo_lane_config){__VA_ARGS__}), -EINVAL, expected_text)

static const char *get_overlong_name(void)
{
    static char name[EVO_NAME_SIZE + 1];
    return memset(name, 'n', EVO_NAME_SIZE);
}

POOL_TEST(an_invalid_size_in_a_pool_config_is_rejected_with_the_field_name)
{
    CHECK_INVALID_POOL("name", .name = get_overlong_name());
    CHECK_INVALID_POOL("core_threads", .core_threads = -1);
    CHECK_INVALID_POOL("core_threads", .core_threads = INT_MAX);
    CHECK_INVALID_POOL("max_threads", .max_threads = -1);
    CHECK_INVALID_POOL("max_threads", .max_threads = EVO_MAX_THREADS + 1);
    CHECK_INVALID_POOL("max_threads", .core_threads = 3, .max_threads = 2);
    CHECK_INVALID_POOL("queue_capacity", .queue_capacity = -3);
    CHECK_INVALID_POOL("stack_size", .stack_size = (64 << 10) - 1);
    CHECK_INVALID_POOL("stack_size", .stack_size = SIZE_MAX);
    for (int i = 0; i < COUNT_OF(out_of_range_ms); i++)
        CHECK_INVALID_POOL("keepalive_ms", .keepalive_ms = out_of_range_ms[i]);
}

POOL_TEST(an_invalid_option_in_a_pool_config_is_rejected_with_the_field_name)
{
    CHECK_INVALID_POOL("rejection", .rejection = (evo_rejection)5);
    CHECK_INVALID_POOL("rejection", .rejection = (evo_rejection)-1);
    CHECK_INVALID_POOL("nice", .nice = 40);
    CHECK_INVALID_POOL("nice", .nice = -40);
    if (!EVO_LINUX_EXTRAS) {
        CHECK_INVALID_POOL("nice", .nice = 1);
        CHECK_INVALID_POOL("cpus", .cpus = (const int[]){0}, .cpus_length = 1);
    }
    CHECK_INVALID_POOL("cpus", .cpus_length = 1);
    CHECK_INVALID_POOL("cpus", .cpus = (const int[]){-1}, .cpus_length = 1);
    CHECK_INVALID_POOL("cpus", .cpus = (const int[]){0, CPU_SETSIZE}, .cpus_length = 2);
    CHECK_INVALID_POOL("cpus", .cpus = (const int[]){0}, .cpus_length = SIZE_MAX);
    CHECK_INVALID_POOL("reserved_flags[6] is 1", .reserved_flags = {[6] = true});
}

POOL_TEST(argument_errors_print_the_parameter_and_its_value)
{
    evo_pool *pool = POOL(.name = "parent");
    CHECK_INVALID_POOL("core_threads is -7", .core_threads = -7);
    CHECK_INVALID_POOL("max_threads is 2, which is less than core_threads (3)", .core_threads = 3,
                       .max_threads = 2);
    CHECK_INVALID_POOL("stack_size is 100", .stack_size = 100);
    CHECK_INVALID_POOL("reserved[9] is 9", .reserved = {[9] = 9});
    CHECK_INVALID_LANE(pool, "backlog is -3", .backlog = -3);
    CHECK_LOGGED_ERROR(evo_lane_resize(pool, 1, 1), -EINVAL, "lane is the pool \"parent\"");
    CHECK_LOGGED_ERROR(evo_threads_for(-1.5, 2), -EINVAL, "wait is -1.5 and compute is 2");
    CHECK_LOGGED_ERROR(evo_pool_await_termination(pool, INT64_MIN), -EINVAL,
                       "timeout_ms is -9223372036854775808");
}

/* In contrast, Java accepts this configuration and then recurses until the stack overflows. */
POOL_TEST(discard_oldest_without_a_queue_is_rejected)
{
    evo_pool_config config = {.rejection = EVO_REJECT_DISCARD_OLDEST,
                              .queue_capacity = EVO_QUEUE_NONE};
    CHECK_LOGGED_NULL(evo_pool_new(&config), -EINVAL, "DISCARD_OLDEST");
    CHECK_LOGGED_ERROR(evo_pool_reconfigure(POOL(0), &config), -EINVAL, "DISCARD_OLDEST");
}

POOL_TEST(an_invalid_lane_config_is_rejected_with_the_field_name)
{
    evo_pool *pool = POOL(0);
    CHECK_INVALID_LANE(pool, "name", .name = get_overlong_name());
    CHECK_INVALID_LANE(pool, "width", .width = -1);
    CHECK_INVALID_LANE(pool, "backlog", .width = 1, .backlog = -3);
    CHECK_INVALID_LANE(pool, "priority", .priority = (evo_priority)2);
    CHECK_INVALID_LANE(pool, "priority", .priority = (evo_priority)-2);
    CHECK_INVALID_LANE(pool, "reserved", .reserved = {[5] = 1});
    CHECK_INVALID_LANE(LANE(pool, 0), "lane", 0);
    CHECK_INVALID_LANE(NULL, "NULL", 0);
}

POOL_TEST(the_largest_lane_is_accepted)
{
    CHECK_EQ(run_on_pool(LANE(POOL(0), .width = INT_MAX, .backlog = INT_MAX), run_no_op, NULL), 0);
}

POOL_TEST(pool_only_functions_reject_a_lane)
{
    evo_pool *lane = LANE(POOL(0), 0);
    evo_pool_config config = {0};
    CHECK_LOGGED_ERROR(evo_pool_get_config(lane, &config), -EINVAL, "lane");
    CHECK_LOGGED_ERROR(evo_pool_reconfigure(lane, &config), -EINVAL, "lane");
    CHECK_LOGGED_ERROR(evo_pool_shutdown(lane), -EINVAL, "lane");
    CHECK_LOGGED_ERROR(evo_pool_shutdown_now(lane), -EINVAL, "lane");
    CHECK_EQ(run_on_pool(lane, run_no_op, NULL), 0);
}

POOL_TEST(pool_functions_reject_null_and_log_the_function_name)
{
    evo_pool *pool = POOL(0);
    evo_pool_config config = {0};
    evo_pool_stats stats;
    CHECK_LOGGED_ERROR(evo_execute(NULL, run_no_op, NULL), -EINVAL, "evo_execute");
    CHECK_LOGGED_ERROR(evo_execute(pool, NULL, NULL), -EINVAL, "evo_execute");
    CHECK_LOGGED_ERROR(evo_pool_get_config(NULL, &config), -EINVAL, "evo_pool_get_config");
    CHECK_LOGGED_ERROR(evo_pool_get_config(pool, NULL), -EINVAL, "evo_pool_get_config");
    CHECK_LOGGED_ERROR(evo_pool_reconfigure(NULL, &config), -EINVAL, "evo_pool_reconfigure");
    CHECK_LOGGED_ERROR(evo_pool_reconfigure(pool, NULL), -EINVAL, "evo_pool_reconfigure");
    CHECK_LOGGED_ERROR(evo_pool_shutdown(NULL), -EINVAL, "evo_pool_shutdown");
    CHECK_LOGGED_ERROR(evo_pool_shutdown_now(NULL), -EINVAL, "evo_pool_shutdown_now");
    CHECK_LOGGED_ERROR(evo_pool_await_termination(NULL, 0), -EINVAL, "evo_pool_await_termination");
    CHECK_LOGGED_ERROR(evo_pool_get_stats(NULL, &stats), -EINVAL, "evo_pool_get_stats");
    CHECK_LOGGED_ERROR(evo_pool_get_stats(pool, NULL), -EINVAL, "evo_pool_get_stats");
    CHECK_LOGGED_ERROR(evo_pool_suggest_threads(NULL), -EINVAL, "evo_pool_suggest_threads");
    CHECK_LOGGED_ERROR(evo_pool_running_tasks(NULL, NULL, 0), -EINVAL, "evo_pool_running_tasks");
    CHECK_LOGGED_ERROR(evo_pool_running_tasks(pool, NULL, 1), -EINVAL, "evo_pool_running_tasks");
    CHECK_LOGGED_NULL(evo_default_pool((evo_default)2), -EINVAL, "evo_default_pool");
    CHECK_EQ(evo_pool_free(NULL), 0);
    CHECK_EQ(evo_histogram_quantile(NULL, 0.5), 0);
}

POOL_TEST(job_functions_reject_null_and_log_the_function_name)
{
    evo_job *job = evo_job_new(run_no_op, NULL);
    CHECK_LOGGED_NULL(evo_job_new(NULL, NULL), -EINVAL, "evo_job_new");
    CHECK_LOGGED_ERROR(evo_job_submit(NULL, POOL(0)), -EINVAL, "evo_job_submit");
    CHECK_LOGGED_ERROR(evo_job_submit(job, NULL), -EINVAL, "evo_job_submit");
    CHECK_LOGGED_ERROR(evo_job_run(NULL), -EINVAL, "evo_job_run");
    CHECK_LOGGED_ERROR(evo_job_get(NULL), -EINVAL, "evo_job_get");
    CHECK_LOGGED_ERROR(evo_job_get_within(NULL, 0), -EINVAL, "evo_job_get_within");
    CHECK_LOGGED_ERROR(evo_job_try_get(NULL), -EINVAL, "evo_job_try_get");
    CHECK_LOGGED_ERROR(evo_job_cancel(NULL), -EINVAL, "evo_job_cancel");
    CHECK(!evo_job_is_done(NULL));
    evo_job_free(NULL);
    CHECK_EQ(evo_job_run(job), 0);
    evo_job_free(job);
}

POOL_TEST(task_functions_handle_a_null_task)
{
    struct token token = {0};
    CHECK_LOGGED_ERROR(evo_task_sleep(NULL, 0), -EINVAL, "evo_task_sleep");
    CHECK_LOGGED_ERROR(evo_task_wait_fd(NULL, 0, POLLIN, 0), -EINVAL, "evo_task_wait_fd");
    CHECK_LOGGED_ERROR(evo_task_on_cancel(NULL, NULL, NULL), -EINVAL, "evo_task_on_cancel");
    CHECK(!evo_task_cancelled(NULL) && !evo_task_worker_state(NULL));
    CHECK(!evo_task_value(NULL) && !evo_task_take_value(NULL));
    CHECK_EQ(evo_task_error(NULL), -EINVAL);
    evo_task_set_label(NULL, "nobody");
    evo_task_set_value(NULL, &token, token_destroy);
    CHECK_EQ(token.destroy_count, 1);
}

static int wait_with_invalid_arguments(evo_task *task, void *unused)
{
    (void)unused;
    for (int i = 0; i < COUNT_OF(out_of_range_ms); i++) {
        CHECK_LOGGED_ERROR(evo_task_sleep(task, out_of_range_ms[i]), -EINVAL, "duration");
        CHECK_LOGGED_ERROR(evo_task_wait_fd(task, 0, POLLIN, out_of_range_ms[i]), -EINVAL,
                           "duration");
    }
    /* poll() ignores a negative descriptor, so without validation this call would block
     * indefinitely. */
    CHECK(evo_task_wait_fd(task, -1, POLLIN, EVO_FOREVER) < 0);
    evo_task_set_label(task, NULL);
    return 0;
}

POOL_TEST(waits_reject_durations_that_would_overflow)
{
    evo_pool *pool = POOL(0);
    CHECK_EQ(run_on_pool(pool, wait_with_invalid_arguments, NULL), 0);
    evo_job *job = evo_job_new(run_no_op, NULL);
    for (int i = 0; i < COUNT_OF(out_of_range_ms); i++) {
        CHECK_LOGGED_ERROR(evo_job_get_within(job, out_of_range_ms[i]), -EINVAL, "duration");
        CHECK_LOGGED_ERROR(evo_pool_await_termination(pool, out_of_range_ms[i]), -EINVAL,
                           "duration");
    }
    evo_job_free(job);
}

POOL_TEST(evo_threads_for_rejects_invalid_times)
{
    const double invalid_times[][2] = {{-1, 1}, {1, 0}, {1, -1}, {NAN, 1}, {1, NAN}};
    for (int i = 0; i < COUNT_OF(invalid_times); i++)
        CHECK_LOGGED_ERROR(evo_threads_for(invalid_times[i][0], invalid_times[i][1]), -EINVAL,
                           "evo_threads_for");
    CHECK(evo_threads_for(INFINITY, INFINITY) != 0);
}

TEST(a_quantile_out_of_range_stays_within_the_histogram)
{
    const evo_histogram histogram = {.count = 2, .buckets = {[1] = 1, [3] = 1}};
    const double quantiles[] = {-1, 2, 1e300, NAN, INFINITY};
    for (int i = 0; i < COUNT_OF(quantiles); i++)
        CHECK(evo_histogram_quantile(&histogram, quantiles[i]) <= 8000);
}

POOL_TEST(a_null_log_format_is_reported)
{
    void (*unchecked_log)(const char *, ...) = evo_log;
    unchecked_log(NULL);
    CHECK(log_contains_and_clear("evo_log"));
}
