#include "support/await.h"

#include <errno.h>
#include <time.h>

enum { AWAIT_TIMEOUT_MS = 60000, POLL_INTERVAL_NS = 50000, NS_PER_S = 1000000000 };

int64_t get_time_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t get_elapsed_ms(int64_t start_ns)
{
    return (get_time_ns() - start_ns) / NS_PER_MS;
}

static void sleep_ns(int64_t duration_ns)
{
    struct timespec remaining = {.tv_sec = duration_ns / NS_PER_S,
                                 .tv_nsec = duration_ns % NS_PER_S};
    while (nanosleep(&remaining, &remaining) != 0 && errno == EINTR)
        continue;
}

void sleep_ms(int64_t duration_ms)
{
    sleep_ns(duration_ms * NS_PER_MS);
}

void sleep_or_time_out(int64_t start_ns, const char *condition_text, const char *file, int line)
{
    if (get_elapsed_ms(start_ns) > AWAIT_TIMEOUT_MS)
        harness_abort(condition_text, file, line);
    sleep_ns(POLL_INTERVAL_NS);
}

pthread_t thread_start(void *(*thread_function)(void *), void *arg)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, thread_function, arg) == 0);
    return thread;
}

void thread_join(pthread_t thread)
{
    REQUIRE(pthread_join(thread, NULL) == 0);
}

void run_on_new_thread(void *(*thread_function)(void *), void *arg)
{
    thread_join(thread_start(thread_function, arg));
}

bool is_current_thread(pthread_t thread)
{
    return pthread_equal(thread, pthread_self()) != 0;
}

int get_random_below(uint64_t *state, int bound)
{
    return (int)(harness_get_random(state) % (uint64_t)bound);
}
