/* Seeded random choices, and reporting of the test case so that a failure can be reproduced. */
#ifndef STRESS_UTIL_H
#define STRESS_UTIL_H

#include "support/await.h"

#include <stdatomic.h>
#include <stdlib.h>

#define REQUIRE_EQ(actual, expected)                                                               \
    (harness_check_equal((int64_t)(actual), (int64_t)(expected), #actual " == " #expected,         \
                         __FILE__, __LINE__)                                                       \
         ? (void)0                                                                                 \
         : abort())
#define PICK_RANDOM(rng_state, array) ((array)[get_random_below(rng_state, COUNT_OF(array))])

/* The tests' counters use relaxed ordering, so that they add no synchronization that could hide a
 * data race in the library. */
#define ADD_RELAXED(counter, delta)                                                                \
    atomic_fetch_add_explicit(&(counter), delta, memory_order_relaxed)
#define LOAD_RELAXED(counter) atomic_load_explicit(&(counter), memory_order_relaxed)

bool is_one_in(uint64_t *rng_state, int one_in_count);
/* Sleeps, yields or spins for a random time, to vary the interleaving of threads. */
void delay_randomly(uint64_t *rng_state);
/* Polls until `counter` reaches `min_count`. For library threads, which a test cannot join. */
void wait_for_count(atomic_int *counter, int min_count);

/* Returns the positive integer in environment variable `name`, or `default_value` if it is
 * unset. */
int64_t get_env_integer(const char *name, int64_t default_value);
/* Restarts the timeout (EVO_TEST_LIMIT_S), and sets the description printed on a failure or
 * hang. */
void begin_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
