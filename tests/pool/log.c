/* Each test runs in its own process, because the log's rate-limit state is process-wide. */
#include "support/fixture.h"

#include <stdlib.h>
#include <unistd.h>

#define LOG_TEST(name) TEST_WITH_FIXTURE(ISOLATED_TEST, name, fixture_open)

static void log_and_overwrite_errno(const char *line, void *call_count)
{
    CHECK(strcmp(line, "7 of nine") == 0);
    increment_counter(call_count);
    errno = EIO;
}

LOG_TEST(a_line_is_passed_to_the_callback_and_errno_is_preserved)
{
    atomic_int call_count = 0;
    evo_set_log(log_and_overwrite_errno, &call_count);
    errno = EXDEV;
    evo_log("%d of %s", 7, "nine");
    CHECK_EQ(errno, EXDEV);
    CHECK_EQ(call_count, 1);
}

LOG_TEST(control_characters_are_replaced_and_utf8_is_preserved)
{
    evo_log("%s", "a\nb\r\033[2J\177 é");
    CHECK(strcmp(log_get_text(), "a?b??[2J? é\n") == 0);
}

LOG_TEST(a_long_line_is_truncated_to_511_bytes)
{
    evo_log("%2000d", 1);
    CHECK_EQ(strlen(log_get_text()), 511 + 1);
}

static void log_repeated_line(void)
{
    evo_log("flood");
}

static long sum_suppressed_counts(const char *text)
{
    long total_count = 0;
    while ((text = strstr(text, "flood ("))) {
        char *end;
        total_count += strtol(text + strlen("flood ("), &end, 10);
        CHECK(strstr(end, " similar lines suppressed)\n") == end);
        text = end;
    }
    return total_count;
}

LOG_TEST(a_repeated_line_is_rate_limited_and_counted_without_suppressing_other_lines)
{
    int64_t start_ns = get_time_ns();
    int attempt_count = 0;
    for (; attempt_count < 1000; attempt_count++)
        log_repeated_line();
    CHECK(log_get_line_count() >= 10 &&
          log_get_line_count() <= 10 * (2 + get_elapsed_ms(start_ns) / 1000));
    evo_log("another kind");
    CHECK(log_contains("another kind"));

    /* Repeat the line until the rate limit passes it. It then reports every suppressed line. */
    int line_count = log_get_line_count();
    for (; log_get_line_count() == line_count; attempt_count++) {
        sleep_ms(20);
        log_repeated_line();
    }
    CHECK_EQ(line_count + sum_suppressed_counts(log_get_text()), attempt_count);
}

LOG_TEST(distinct_format_strings_are_not_rate_limited_together)
{
    static char formats[1000][3];
    for (int i = 0; i < COUNT_OF(formats); i++) {
        memcpy(formats[i], "%d", 3);
        evo_log(formats[i], i);
    }
    CHECK_EQ(log_get_line_count(), COUNT_OF(formats));
}

static void log_recursively(const char *line, void *call_count)
{
    if (increment_counter(call_count) == 1)
        evo_log("about: %s", line);
}

LOG_TEST(the_log_callback_may_log)
{
    atomic_int call_count = 0;
    evo_set_log(log_recursively, &call_count);
    evo_log("first");
    CHECK_EQ(call_count, 2);
}

static void run_failing_tasks(int task_count)
{
    struct spy spy = {.result = -ENOSPC};
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.name = "spool", .core_threads = 1});
    for (int i = 0; i < task_count; i++)
        CHECK_EQ(evo_execute(pool, run_spy, &spy), 0);
    CHECK_EQ(evo_pool_free(pool), 0);
}

LOG_TEST(by_default_an_unobserved_failure_is_one_line_on_stderr)
{
    int pipe_fds[2];
    int saved_stderr_fd = dup(STDERR_FILENO);
    REQUIRE(pipe(pipe_fds) == 0);
    evo_set_log(NULL, NULL);
    dup2(pipe_fds[1], STDERR_FILENO);
    run_failing_tasks(1);
    dup2(saved_stderr_fd, STDERR_FILENO);
    close(pipe_fds[1]);

    char text[1024] = {0};
    ssize_t length = read(pipe_fds[0], text, sizeof text - 1);
    CHECK(strstr(text, "spool") && strstr(text, strerror(ENOSPC)));
    CHECK(strchr(text, '\n') == text + length - 1);
}

LOG_TEST(repeated_unobserved_failures_are_rate_limited)
{
    int64_t start_ns = get_time_ns();
    run_failing_tasks(1000);
    CHECK(log_get_line_count() >= 10 &&
          log_get_line_count() <= 10 * (2 + get_elapsed_ms(start_ns) / 1000));
}
