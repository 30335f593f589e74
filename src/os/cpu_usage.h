/* How the threads of this process use the CPUs. Some functions read /proc, so an adaptive pool
 * calls them only on workers. */
#ifndef EVO_OS_CPU_USAGE_H
#define EVO_OS_CPU_USAGE_H

#include "os/thread.h"

/* A thread's cumulative CPU and run-queue times. */
struct evo_thread_times {
    uint64_t computing_ns;
    /* Time spent waiting for a CPU. It excludes a wait that has not ended, so it is exact only for
     * the calling thread. */
    uint64_t runnable_ns;
};

/* Returns 0 if the thread has exited, or the system has no clock for it. Reads no file. */
uint64_t evo_thread_get_cpu_ns(struct evo_kernel_thread id);

/* Stores the thread's `runnable_ns`. Returns false if the system does not report it. */
bool evo_thread_read_runnable_ns(struct evo_kernel_thread id, uint64_t *runnable_ns);

void evo_thread_add_times(struct evo_kernel_thread id, struct evo_thread_times *times);

enum evo_run_state {
    EVO_RUN_STATE_UNKNOWN,
    EVO_RUN_STATE_RUNNABLE, /* On a CPU, or waiting for one. */
    EVO_RUN_STATE_BLOCKED
};

enum evo_run_state evo_thread_get_run_state(struct evo_kernel_thread id);

/* Returns the CPU time of all threads. It may lag by a clock tick for each running thread. */
uint64_t evo_get_process_cpu_ns(void);

#endif
