#include "stress/util.h"

#include <evoffload/os.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CASE_TIMEOUT_S = 60 };

static char current_case[200];

bool is_one_in(uint64_t *rng_state, int one_in_count)
{
    return get_random_below(rng_state, one_in_count) == 0;
}

void delay_randomly(uint64_t *rng_state)
{
    int choice = get_random_below(rng_state, 32);
    if (choice == 0) {
        usleep((useconds_t)get_random_below(rng_state, 200));
    } else if (choice == 1) {
        sched_yield();
    } else if (choice < 12) {
        int64_t deadline_ns = get_time_ns() + get_random_below(rng_state, 64 << choice) / 4;
        while (get_time_ns() < deadline_ns)
            continue;
    }
}

void wait_for_count(atomic_int *counter, int min_count)
{
    while (atomic_load(counter) < min_count)
        usleep(100);
}

int64_t get_env_integer(const char *name, int64_t default_value)
{
    const char *text = getenv(name);
    if (!text)
        return default_value;
    char *end;
    int64_t number = strtoll(text, &end, 10);
    if (*end || number < 1) {
        fprintf(stderr, "%s must be a positive integer, not \"%s\"\n", name, text);
        _exit(EXIT_FAILURE);
    }
    return number;
}

static void print_case_and_reraise(int signal_number)
{
    if (write(STDERR_FILENO, current_case, strlen(current_case)) < 0)
        _exit(EXIT_FAILURE);
    raise(signal_number);
}

/* These tests cause thousands of failures, so log lines are validated instead of printed. */
static void check_log_line(const char *line, void *context)
{
    (void)context;
    REQUIRE(line[0] && !strchr(line, '\n'));
}

__attribute__((constructor)) static void install_handlers(void)
{
    struct sigaction action = {.sa_handler = print_case_and_reraise, .sa_flags = SA_RESETHAND};
    sigaction(SIGABRT, &action, NULL);
    sigaction(SIGALRM, &action, NULL);
    if (!getenv("EVO_TEST_LOG"))
        evo_set_log(check_log_line, NULL);
}

void begin_case(const char *format, ...)
{
    char text[sizeof current_case - 16];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(current_case, sizeof current_case, "\nfailed in: %s\n", text);
    alarm((unsigned)get_env_integer("EVO_TEST_LIMIT_S", CASE_TIMEOUT_S));
}
