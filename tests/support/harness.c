#include "support/harness.h"

#include "support/proc.h"

#include <CUnit/Basic.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TESTS = 512, TEST_TIMEOUT_S = 120 };

static struct {
    const char *file;
    const char *name;
    void (*run)(void);
} tests[MAX_TESTS];
static size_t test_count;
static const char *skipped_names[MAX_TESTS];
static size_t skipped_count;

/* CUnit is not thread-safe, and a lock around it would hide races from ThreadSanitizer. Checks
 * therefore only increment these counters, which the main thread reports to CUnit after each
 * test. */
static atomic_uint passed_check_count;
static atomic_uint failed_check_count;

void harness_register(const char *file, const char *name, void (*test)(void))
{
    if (test_count == MAX_TESTS)
        harness_abort("test_count < MAX_TESTS", __FILE__, __LINE__);
    tests[test_count].file = file;
    tests[test_count].name = name;
    tests[test_count++].run = test;
}

void harness_skip(const char *name)
{
    if (name && skipped_count < MAX_TESTS)
        skipped_names[skipped_count++] = name;
}

static bool is_skipped(const char *name)
{
    for (size_t i = 0; i < skipped_count; i++)
        if (strcmp(skipped_names[i], name) == 0)
            return true;
    return false;
}

bool harness_check(bool passed, const char *text, const char *file, int line)
{
    if (!passed)
        fprintf(stderr, "\n%s:%d: failed: %s\n", file, line, text);
    atomic_fetch_add_explicit(passed ? &passed_check_count : &failed_check_count, 1,
                              memory_order_relaxed);
    return passed;
}

bool harness_check_equal(int64_t actual, int64_t expected, const char *text, const char *file,
                         int line)
{
    if (!harness_check(actual == expected, text, file, line))
        fprintf(stderr, "    actual %" PRId64 ", expected %" PRId64 "\n", actual, expected);
    return actual == expected;
}

void harness_abort(const char *text, const char *file, int line)
{
    harness_check(false, text, file, line);
    abort();
}

bool harness_fork_child(const char *file, int line)
{
    proc_prepare_to_fork();
    pid_t child_pid = fork();
    if (child_pid == 0) {
        atomic_store(&passed_check_count, 0);
        atomic_store(&failed_check_count, 0);
        alarm(TEST_TIMEOUT_S);
        return true;
    }
    int status = -1;
    if (child_pid < 0 || waitpid(child_pid, &status, 0) != child_pid)
        harness_abort("fork and wait", file, line);
    harness_check_equal(status, 0, "the child's wait status == 0", file, line);
    return false;
}

void __gcov_dump(void) __attribute__((weak));

void harness_exit_child(bool run_exit_handlers)
{
    bool passed = atomic_load(&passed_check_count) > 0 && atomic_load(&failed_check_count) == 0;
    int exit_status = passed ? EXIT_SUCCESS : EXIT_FAILURE;
    if (run_exit_handlers)
        exit(exit_status);
    if (__gcov_dump)
        __gcov_dump();
    _exit(exit_status);
}

uint64_t harness_get_seed(void)
{
    const char *text = getenv("EVO_TEST_SEED");
    return text ? strtoull(text, NULL, 0) : 1;
}

uint64_t harness_get_random(uint64_t *state)
{
    uint64_t mixed = *state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ (mixed >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ (mixed >> 27)) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ (mixed >> 31);
}

static void run_current_test(void)
{
    const char *name = CU_get_current_test()->pName;
    for (size_t i = 0; i < test_count; i++) {
        if (strcmp(tests[i].name, name) != 0)
            continue;
        alarm(TEST_TIMEOUT_S);
        tests[i].run();
        alarm(0);
    }
    unsigned passed_count = atomic_exchange(&passed_check_count, 0);
    unsigned failed_count = atomic_exchange(&failed_check_count, 0);
    CU_ASSERT(passed_count + failed_count > 0);
    CU_ASSERT_EQUAL(failed_count, 0);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    signal(SIGPIPE, SIG_IGN);
    harness_skip(getenv("EVO_TEST_SKIP")); /* The name of one test. */
    if (CU_initialize_registry() != CUE_SUCCESS)
        return EXIT_FAILURE;
    for (size_t i = 0; i < test_count; i++) {
        if (argc > 1 && !strstr(tests[i].name, argv[1]))
            continue;
        CU_pSuite suite = CU_get_suite(tests[i].file);
        if (!suite)
            suite = CU_add_suite(tests[i].file, NULL, NULL);
        CU_pTest test = CU_add_test(suite, tests[i].name, run_current_test);
        if (!test)
            return EXIT_FAILURE;
        CU_set_test_active(test, !is_skipped(tests[i].name));
    }
    CU_set_fail_on_inactive(CU_FALSE);
    CU_basic_set_mode(CU_BRM_VERBOSE);
    CU_basic_run_tests();
    bool passed = CU_get_number_of_tests_run() > 0 && CU_get_number_of_failures() == 0;
    CU_cleanup_registry();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
