#include "stress/faults.h"

#include "fs/cleanup.h"
#include "support/proc.h"

#include <errno.h>
#include <event2/event.h>
#include <evoffload/pool.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old_memory, size_t size);

enum { MAX_COUNTED_DESCRIPTORS = 128 };

static const struct {
    const char *name;
    int error;
} fault_table[FAULT_KIND_COUNT] = {
    [FAULT_MEMORY] = {"allocation", ENOMEM},
    [FAULT_THREAD] = {"pthread_create", EAGAIN},
    [FAULT_DESCRIPTOR] = {"descriptor", EMFILE},
    [FAULT_WORKER_START] = {"worker start", ENODEV},
};

static atomic_int active_kind = FAULT_KIND_COUNT;
static atomic_int first_failing_call, last_failing_call, call_count, injected_count,
    random_one_in_count;
static _Atomic uint64_t random_state;
static atomic_int live_event_allocation_count;
static atomic_bool libevent_is_exempt;
static _Thread_local int exemption_depth;

void faults_inject_at(enum fault_kind kind, int call_number, bool persistent)
{
    call_count = 0;
    first_failing_call = call_number;
    last_failing_call = persistent ? INT_MAX : call_number;
    active_kind = kind;
}

void faults_inject_randomly(uint64_t seed, int one_in_count)
{
    random_state = seed;
    random_one_in_count = one_in_count;
}

int faults_stop(void)
{
    active_kind = FAULT_KIND_COUNT;
    random_one_in_count = 0;
    return atomic_exchange(&injected_count, 0);
}

static bool is_call_selected(enum fault_kind kind)
{
    int one_in_count = LOAD_RELAXED(random_one_in_count);
    if (one_in_count && (kind == FAULT_MEMORY || kind == FAULT_THREAD)) {
        uint64_t rng_state = ADD_RELAXED(random_state, 1);
        return is_one_in(&rng_state, one_in_count);
    }
    if (LOAD_RELAXED(active_kind) != (int)kind)
        return false;
    int call_number = ADD_RELAXED(call_count, 1) + 1;
    return call_number >= LOAD_RELAXED(first_failing_call) &&
           call_number <= LOAD_RELAXED(last_failing_call);
}

bool should_inject_fault(enum fault_kind kind)
{
    if (exemption_depth || !is_call_selected(kind))
        return false;
    ADD_RELAXED(injected_count, 1);
    errno = fault_table[kind].error;
    return true;
}

int get_fault_errno(enum fault_kind kind)
{
    return fault_table[kind].error;
}

const char *get_fault_name(enum fault_kind kind)
{
    return fault_table[kind].name;
}

static void *reallocate_for_libevent(void *old_memory, size_t size)
{
    bool is_new = !old_memory;
    bool should_fail = !LOAD_RELAXED(libevent_is_exempt) && should_inject_fault(FAULT_MEMORY);
    void *memory = should_fail ? NULL : __real_realloc(old_memory, size);
    ADD_RELAXED(live_event_allocation_count, memory && is_new);
    return memory;
}

static void *allocate_for_libevent(size_t size)
{
    return reallocate_for_libevent(NULL, size);
}

static void free_for_libevent(void *memory)
{
    ADD_RELAXED(live_event_allocation_count, -(memory != NULL));
    free(memory);
}

static void ignore_libevent_warning(int severity, const char *line)
{
    if (severity >= EVENT_LOG_ERR)
        fprintf(stderr, "libevent: %s\n", line);
}

/* libevent calls exit() on some failures. abort() makes the SIGABRT handler print the test case. */
static void abort_for_libevent(int error)
{
    (void)error;
    abort();
}

__attribute__((constructor)) static void install_libevent_hooks(void)
{
    event_set_mem_functions(allocate_for_libevent, reallocate_for_libevent, free_for_libevent);
    event_set_log_callback(ignore_libevent_warning);
    event_set_fatal_callback(abort_for_libevent);
}

struct resource_usage get_resource_usage(void)
{
    struct resource_usage resource_usage = {live_event_allocation_count, 0};
    for (int fd = 0; fd < MAX_COUNTED_DESCRIPTORS; fd++)
        resource_usage.descriptor_count += proc_is_descriptor_open(fd);
    return resource_usage;
}

void wait_for_resource_release(struct resource_usage baseline)
{
    for (int poll_count = 0;; poll_count++) {
        /* A close that failed to get memory or a thread is deferred until the next file
         * operation. */
        evo_fs_run_deferred_cleanups();
        struct resource_usage usage = get_resource_usage();
        if (usage.event_allocation_count <= baseline.event_allocation_count &&
            usage.descriptor_count <= baseline.descriptor_count)
            return;
        if (poll_count == 10000)
            fprintf(stderr, "\nnot released: %d libevent allocations, %d descriptors\n",
                    usage.event_allocation_count - baseline.event_allocation_count,
                    usage.descriptor_count - baseline.descriptor_count);
        usleep(100);
    }
}

void free_default_pools(void)
{
    faults_exempt_thread(true);
    REQUIRE_EQ(evo_pool_free(evo_default_pool(EVO_DEFAULT_DISK)), 0);
    REQUIRE_EQ(evo_pool_free(evo_default_pool(EVO_DEFAULT_DNS)), 0);
    faults_exempt_thread(false);
}

void faults_exempt_thread(bool exempt)
{
    exemption_depth += exempt ? 1 : -1;
}

void faults_exempt_libevent(bool exempt)
{
    libevent_is_exempt = exempt;
}

void *allocate_or_abort(size_t size)
{
    void *memory = __real_calloc(1, size);
    REQUIRE(memory);
    return memory;
}

pthread_t start_thread_or_abort(void *(*thread_function)(void *), void *arg)
{
    pthread_t thread;
    faults_exempt_thread(true);
    REQUIRE_EQ(pthread_create(&thread, NULL, thread_function, arg), 0);
    faults_exempt_thread(false);
    return thread;
}

struct event_base *create_base_or_abort(bool use_precise_timer)
{
    faults_exempt_thread(true);
    struct event_config *config = event_config_new();
    REQUIRE(config);
    if (use_precise_timer)
        event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    faults_exempt_thread(false);
    REQUIRE(base);
    return base;
}

/* With the select backend, event_base_dispatch() itself allocates memory and can fail. */
void dispatch_or_abort(struct event_base *base)
{
    if (event_base_dispatch(base) >= 0)
        return;
    faults_exempt_libevent(true);
    REQUIRE(event_base_dispatch(base) >= 0);
    faults_exempt_libevent(false);
}
