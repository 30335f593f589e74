/* The CPU affinity and nice value of a thread. A new thread inherits both from the thread that
 * calls pthread_create(), which for a shared pool is an arbitrary submitter. */
#ifndef EVO_OS_SCHEDULING_H
#define EVO_OS_SCHEDULING_H

#include "os/system.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    EVO_MAX_CPUS = 1024,
    /* Whether affinity and nice value can be set for a single thread. */
    EVO_HAS_THREAD_SCHEDULING = EVO_LINUX_EXTRAS
};

struct evo_scheduling {
    bool has_cpu_mask, has_nice; /* False if the value could not be read. */
    int nice;
    unsigned char cpu_mask[EVO_MAX_CPUS / CHAR_BIT]; /* The bytes of a cpu_set_t. */
};

/* These return the values of the calling thread and of the main thread. Under a seccomp filter
 * they read nothing, because evo_scheduling_restore() could not use the result. */
struct evo_scheduling evo_scheduling_get_current(void);
struct evo_scheduling evo_scheduling_get_main(void);

/* The remaining functions change the calling thread, and return 0 or a negative errno. */

/* Sets only the values that differ from `target`. Does nothing under a seccomp filter, which may
 * kill the process for sched_setaffinity() or setpriority(). Returns -EACCES if the thread lacks
 * the privilege to lower its nice value; the affinity is restored even then. */
int evo_scheduling_restore(const struct evo_scheduling *target);

int evo_scheduling_set_cpus(const int *cpus, size_t cpu_count);

/* Adds `increment` to the nice value of `base`, or to the current one if `base` has none. */
int evo_scheduling_set_nice(const struct evo_scheduling *base, int increment);

#endif
