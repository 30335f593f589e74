/* The number of usable CPUs. */
#ifndef EVO_OS_CPU_H
#define EVO_OS_CPU_H

#include <stdbool.h>

/* Returns false with one CPU, where a spinning thread delays the thread that it waits for, and
 * under a cgroup quota, where spinning consumes CPU time that tasks need. */
bool evo_cpu_can_spin(int cpu_count);

/* Returns true if this machine has a CPU with the number `cpu`. */
bool evo_cpu_exists(int cpu);

#endif
