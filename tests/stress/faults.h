/* Fault injection for calls that acquire resources, through the linker's --wrap option and
 * libevent's allocation hooks. Makefile.inc lists the wrapped functions. */
#ifndef STRESS_FAULTS_H
#define STRESS_FAULTS_H

#include "stress/util.h"

#include <pthread.h>

enum fault_kind {
    FAULT_MEMORY, /* malloc() and related functions, including libevent's allocations */
    FAULT_THREAD,
    FAULT_DESCRIPTOR,
    FAULT_WORKER_START,
    FAULT_KIND_COUNT
};

/* Fails call `call_number` of `kind`, counting from 1, and if `persistent`, every later call. */
void faults_inject_at(enum fault_kind kind, int call_number, bool persistent);
/* Fails allocations and thread creations with probability 1 / `one_in_count`. */
void faults_inject_randomly(uint64_t seed, int one_in_count);
/* Disables injection. Returns the number of faults injected. */
int faults_stop(void);

/* Returns true, and sets errno, if the current call of `kind` must fail. */
bool should_inject_fault(enum fault_kind kind);
int get_fault_errno(enum fault_kind kind);
const char *get_fault_name(enum fault_kind kind);

/* Resources that the process has allocated. LeakSanitizer detects malloc() leaks. */
struct resource_usage {
    int event_allocation_count, descriptor_count;
};
struct resource_usage get_resource_usage(void);
/* Waits until background cleanup reduces usage to `baseline`. A leak makes the test case time
 * out. */
void wait_for_resource_release(struct resource_usage baseline);

/* Frees the default pools, which would otherwise be counted in struct resource_usage. */
void free_default_pools(void);

/* For the tests' own resources, which are exempt from fault injection. */
void faults_exempt_thread(bool exempt);
void faults_exempt_libevent(bool exempt);
void *allocate_or_abort(size_t size);
pthread_t start_thread_or_abort(void *(*thread_function)(void *), void *arg);
struct event_base *create_base_or_abort(bool use_precise_timer);
void dispatch_or_abort(struct event_base *base);

#endif
