/* The default log, with stderr redirected to a pipe or a socket. Each test has its own process. */
#include "support/await.h"
#include "support/proc.h"

#include <errno.h>
#include <evoffload/pool.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int log_fds[2];
static FILE *log_reader;
static int saved_stderr;
static _Thread_local int write_count;
static atomic_int thread_start_count;
static atomic_bool should_fail_thread_start;

ssize_t __real_write(int fd, const void *data, size_t length);
ssize_t __wrap_write(int fd, const void *data, size_t length);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

ssize_t __wrap_write(int fd, const void *data, size_t length)
{
    write_count++;
    return __real_write(fd, data, length);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *arg)
{
    thread_start_count++;
    return should_fail_thread_start ? EAGAIN : __real_pthread_create(thread, attributes, run, arg);
}

/* Failed checks use the `stderr` stream, so they are visible only after restore_stderr(). */
static void redirect_stderr(bool use_socket)
{
    REQUIRE((use_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, log_fds) : pipe(log_fds)) == 0);
    log_reader = fdopen(log_fds[0], "r");
    saved_stderr = dup(STDERR_FILENO);
    REQUIRE(log_reader && dup2(log_fds[1], STDERR_FILENO) == STDERR_FILENO);
    close(log_fds[1]);
}

static void restore_stderr(void)
{
    dup2(saved_stderr, STDERR_FILENO);
}

/* Writes empty lines until a write would block, and then sets the status flags to `flags`. */
static void fill_stderr(int flags)
{
    char newlines[512];
    memset(newlines, '\n', sizeof newlines);
    fcntl(STDERR_FILENO, F_SETFL, O_NONBLOCK);
    while (__real_write(STDERR_FILENO, newlines, sizeof newlines) > 0)
        ;
    fcntl(STDERR_FILENO, F_SETFL, flags);
}

/* Returns the next nonempty line without its prefix, or "" at end of file. */
static const char *read_log_line(void)
{
    static const char prefix[] = "evoffload: ";
    static char line[1024];
    while (fgets(line, sizeof line, log_reader))
        if (line[0] != '\n')
            return strncmp(line, prefix, strlen(prefix)) == 0 ? line + strlen(prefix) : "?";
    return "";
}

/* Returns the number of logged lines that `line` accounts for. */
static long get_line_count(const char *line)
{
    if (strstr(line, " lines dropped") || strstr(line, " lines suppressed, "))
        return strtol(line, NULL, 10);
    const char *suffix = strchr(line, '(');
    return 1 + (suffix ? strtol(suffix + 1, NULL, 10) : 0);
}

static void check_overflow_is_reported(bool use_socket, int flags)
{
    /* Each line has its own format string, so the rate limit suppresses none. */
    static char formats[1000][sizeof "%200d"];
    redirect_stderr(use_socket);
    fill_stderr(flags);
    for (int i = 0; i < COUNT_OF(formats); i++)
        evo_log(memcpy(formats[i], "%200d", sizeof formats[i]), i);
    int actual_flags = fcntl(STDERR_FILENO, F_GETFL) & O_NONBLOCK;
    long delivered_count = 0;
    const char *line;
    while ((line = read_log_line())[0] == ' ' && strtol(line, NULL, 10) == delivered_count)
        delivered_count++;
    restore_stderr();
    CHECK_EQ(actual_flags, flags);
    CHECK(delivered_count > 100 && strstr(line, " lines dropped"));
    CHECK_EQ(delivered_count + get_line_count(line), COUNT_OF(formats));
}

ISOLATED_TEST(a_loop_does_not_write_to_a_full_pipe_and_dropped_lines_are_counted)
{
    evo_mark_loop_thread();
    check_overflow_is_reported(false, 0);
    CHECK_EQ(write_count, 0);
}

ISOLATED_TEST(a_full_nonblocking_socket_loses_no_queued_line)
{
    evo_mark_loop_thread();
    check_overflow_is_reported(true, O_NONBLOCK);
}

ISOLATED_TEST(a_full_pipe_does_not_block_other_threads_indefinitely)
{
    check_overflow_is_reported(false, 0);
}

ISOLATED_TEST(a_thread_with_no_loop_writes_synchronously)
{
    redirect_stderr(false);
    evo_log("first");
    restore_stderr();
    CHECK(strcmp(read_log_line(), "first\n") == 0);
    CHECK_EQ(thread_start_count, 0);
}

ISOLATED_TEST(lines_lost_to_write_errors_are_counted)
{
    saved_stderr = dup(STDERR_FILENO);
    dup2(open("/dev/full", O_WRONLY), STDERR_FILENO);
    evo_log("first");
    evo_log("second");
    restore_stderr();
    redirect_stderr(false);
    evo_log("third");
    read_log_line();
    const char *report = read_log_line();
    restore_stderr();
    CHECK(strstr(report, "2 lines dropped") == report);
}

static void log_repeated_lines(void)
{
    evo_mark_loop_thread();
    for (int i = 0; i < 100; i++)
        evo_log("line %d", i);
}

ISOLATED_TEST(suppressed_lines_are_reported_with_no_later_line_and_the_thread_exits)
{
    redirect_stderr(false);
    log_repeated_lines();
    const char *line = "";
    long line_count = 0;
    while (line_count < 100)
        line_count += get_line_count(line = read_log_line());
    restore_stderr();
    CHECK_EQ(line_count, 100);
    CHECK(strstr(line, "line 99") != NULL);
    AWAIT(proc_count_threads("evo-log") == 0);
}

/* Runs `run_child` in a child process, which then calls exit(). */
static long count_lines_of_child(void (*run_child)(void))
{
    redirect_stderr(false);
    pid_t pid = fork();
    if (pid == 0) {
        run_child();
        exit(0);
    }
    restore_stderr();
    long line_count = 0;
    for (const char *line; (line = read_log_line())[0];)
        line_count += get_line_count(line);
    int wait_status;
    CHECK(waitpid(pid, &wait_status, 0) == pid && wait_status == 0);
    return line_count;
}

ISOLATED_TEST(exit_writes_queued_lines_and_suppressed_counts)
{
    CHECK_EQ(count_lines_of_child(log_repeated_lines), 100);
}

static void log_and_fork_with_no_thread(void)
{
    should_fail_thread_start = true;
    log_repeated_lines();
    pid_t pid = fork();
    if (pid == 0)
        evo_log("child");
    else
        waitpid(pid, NULL, 0);
}

/* The failing thread start keeps the parent's lines queued across the fork. */
ISOLATED_TEST(a_forked_child_writes_only_its_own_lines_even_if_no_thread_can_start)
{
    CHECK_EQ(count_lines_of_child(log_and_fork_with_no_thread), 101);
}

ISOLATED_TEST(exit_does_not_wait_indefinitely_for_a_full_pipe)
{
    redirect_stderr(false);
    fill_stderr(0);
    pid_t pid = fork();
    if (pid == 0) {
        log_repeated_lines();
        exit(0);
    }
    restore_stderr();
    int wait_status;
    CHECK(waitpid(pid, &wait_status, 0) == pid && wait_status == 0);
}

static void *free_pool(void *pool)
{
    CHECK_EQ(evo_pool_free(pool), 0);
    return NULL;
}

ISOLATED_TEST(logging_creates_no_thread_while_a_prestarted_pool_exists)
{
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.core_threads = 1, .prestart = true});
    int expected_count = thread_start_count;
    redirect_stderr(false);
    evo_mark_loop_thread();
    evo_log("first");
    const char *line = read_log_line();
    restore_stderr();
    CHECK(strcmp(line, "first\n") == 0);
    CHECK_EQ(thread_start_count, expected_count);
    run_on_new_thread(free_pool, pool);
    AWAIT(proc_count_threads("evo-log") == 0);
}
