/* Process information from the kernel. */
#ifndef TESTS_PROC_H
#define TESTS_PROC_H

#include <stdbool.h>
#include <stdint.h>

/* Counts the threads whose names start with `prefix`. */
int proc_count_threads(const char *prefix);
/* Counts the context switches of the threads whose names start with `prefix`. */
int64_t proc_count_context_switches(const char *prefix);
int64_t proc_get_resident_kib(void);
/* Returns resident memory after malloc_trim(), or under a sanitizer, the allocated memory. */
int64_t proc_get_memory_kib(void);
/* Under a sanitizer, waits until all other threads sleep: the sanitizer's internal locks would
 * otherwise remain locked in the child. */
void proc_prepare_to_fork(void);
/* Returns `full_size`, or `full_size` / 20 under a sanitizer. */
int scale_test_size(int full_size);
/* The workers of an adaptive pool briefly open files in /proc and /sys, which can reuse the number
 * of a descriptor that a test has just closed. This waits until such a file is closed again. */
bool proc_is_descriptor_open(int fd);
/* Returns a mask with one bit set for each open descriptor below 64. */
uint64_t proc_get_descriptor_mask(void);

#endif
