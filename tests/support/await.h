/* Clocks, threads, and polling for conditions that a gate cannot signal. */
#ifndef TESTS_AWAIT_H
#define TESTS_AWAIT_H

#include "support/harness.h"

#include <pthread.h>
#include <stddef.h>

#define NS_PER_MS INT64_C(1000000)
/* A duration that never elapses in a test. */
#define ONE_HOUR_MS INT64_C(3600000)
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

int64_t get_time_ns(void);
int64_t get_elapsed_ms(int64_t start_ns);
/* Use only to let time pass, or to give incorrect behaviour time to occur. Never use for
 * synchronization. */
void sleep_ms(int64_t duration_ms);
/* Sleeps for one poll interval. Aborts if 60 s have elapsed since `start_ns`. */
void sleep_or_time_out(int64_t start_ns, const char *condition_text, const char *file, int line);

#define AWAIT(condition)                                                                           \
    for (int64_t await_start = get_time_ns(); !(condition) || !CHECK(true);)                       \
    sleep_or_time_out(await_start, #condition, __FILE__, __LINE__)

pthread_t thread_start(void *(*thread_function)(void *), void *arg);
void thread_join(pthread_t thread);
void run_on_new_thread(void *(*thread_function)(void *), void *arg);
bool is_current_thread(pthread_t thread);

/* Returns a random integer from 0 to `bound` - 1. */
int get_random_below(uint64_t *state, int bound);

#endif
