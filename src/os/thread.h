/* Thread creation, names and kernel identifiers. */
#ifndef EVO_OS_THREAD_H
#define EVO_OS_THREAD_H

#include "os/system.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
    EVO_THREAD_NAME_SIZE = 16,
    /* A 32-bit process would exhaust its address space with 8 MiB stacks. */
    EVO_DEFAULT_STACK_SIZE = sizeof(void *) > 4 ? 8 << 20 : 1 << 20
};

/* Starts a joinable thread with asynchronous signals blocked. The size of thread-local storage is
 * added to `stack_size`. Returns a status. */
int evo_thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *arg);

/* Sets the thread's name, and makes the thread safe to exit in a forked child. Every thread that
 * evo_thread_start() creates calls this first. */
void evo_thread_begin(const char *name);

/* A new thread inherits its creator's affinity and nice value, and may lack the privilege to reset
 * them. So a thread calls this before changing its own. Until it calls evo_thread_end(), a spawner
 * thread with default scheduling creates threads on its behalf. Returns a status. */
int evo_thread_begin_custom_scheduling(void);
void evo_thread_end(void);

/* Identifies a thread to the kernel. It is safe to use after the thread has exited. */
struct evo_kernel_thread {
    int tid; /* The Linux thread id, as in /proc; 0 on other systems. */
#ifdef __APPLE__
    unsigned port;
#else
    bool has_cpu_clock;
    clockid_t cpu_clock;
#endif
};

struct evo_kernel_thread evo_thread_get_kernel_id(void);

#endif
