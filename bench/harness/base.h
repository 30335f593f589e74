/* Clocks, threads, allocation and error handling. On any error, a benchmark prints the cause and
 * exits. */
#ifndef BENCH_BASE_H
#define BENCH_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum { CACHE_LINE = 64, NS_PER_US = 1000, NS_PER_MS = 1000000, NS_PER_S = 1000000000 };

__attribute__((noreturn, format(printf, 1, 2))) void exit_with_error(const char *format, ...);

/* Unless `succeeded`, prints `description` and strerror(errno), and exits. */
void require_success(bool succeeded, const char *description);

/* Returns zeroed, resident memory that shares no cache line with other allocations. */
void *allocate_aligned(size_t size);

/* Returns zeroed memory that is shared with child processes forked later. */
void *allocate_shared(size_t size);

/* Like fork(), but the child is killed when the calling thread exits. */
pid_t start_process(void);

/* Returns the number of CPUs in the calling thread's affinity mask. */
int get_cpu_count(void);

void start_thread(void *(*thread_function)(void *), void *arg);

int64_t get_time_ns(void);
void sleep_ns(int64_t duration_ns);

/* Sorts `values` and returns the quantile at `fraction` (0.5 is the median), or NAN if `count` is
 * 0. */
double compute_quantile(double *values, size_t count, double fraction);

#endif
