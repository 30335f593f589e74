/* Registers tests with CUnit. Linking harness.c gives a program its main(), which runs every
 * test, or those whose names contain its first argument, each under a time limit. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include "os/system.h"

#include <stdbool.h>
#include <stdint.h>

void harness_register(const char *file, const char *name, void (*test)(void));
void harness_skip(const char *name);
bool harness_check(bool passed, const char *text, const char *file, int line);
bool harness_check_equal(int64_t actual, int64_t expected, const char *text, const char *file,
                         int line);
_Noreturn void harness_abort(const char *text, const char *file, int line);

/* Forks. Returns true in the child, which must call harness_exit_child(). In the parent, waits for
 * the child, checks that its exit status is 0, and returns false. */
bool harness_fork_child(const char *file, int line);
/* Only the child of a single-threaded parent can run exit handlers, such as the leak check. */
_Noreturn void harness_exit_child(bool run_exit_handlers);

/* The seed for random tests: EVO_TEST_SEED, or a fixed one. */
uint64_t harness_get_seed(void);
uint64_t harness_get_random(uint64_t *state);

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        harness_register(__FILE__, #name, name);                                                   \
    }                                                                                              \
    static void name(void)

/* Skips test `name` unless `condition` is true. For features that some builds lack. */
#define ONLY_IF(condition, name)                                                                   \
    __attribute__((constructor)) static void skip_##name(void)                                     \
    {                                                                                              \
        if (!(condition))                                                                          \
            harness_skip(#name);                                                                   \
    }

/* A test whose body is passed to the function `fixture`, which performs set-up and teardown. */
#define FIXTURE_TEST(fixture, name)                                                                \
    static void name##_body(void);                                                                 \
    TEST(name)                                                                                     \
    {                                                                                              \
        fixture(name##_body);                                                                      \
    }                                                                                              \
    static void name##_body(void)

/* A test that runs in a child process. The test program must create threads only in such tests. */
#define ISOLATED_TEST(name)                                                                        \
    static void name##_in_child(void);                                                             \
    TEST(name)                                                                                     \
    {                                                                                              \
        if (!harness_fork_child(__FILE__, __LINE__))                                               \
            return;                                                                                \
        name##_in_child();                                                                         \
        harness_exit_child(true);                                                                  \
    }                                                                                              \
    static void name##_in_child(void)

/* These macros are thread-safe. A failed REQUIRE aborts the program, because other threads may
 * still be running. */
#define CHECK(condition) harness_check((condition), #condition, __FILE__, __LINE__)
#define CHECK_EQ(actual, expected)                                                                 \
    harness_check_equal((int64_t)(actual), (int64_t)(expected), #actual " == " #expected,          \
                        __FILE__, __LINE__)
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)CHECK(true) : harness_abort(#condition, __FILE__, __LINE__))

#endif
