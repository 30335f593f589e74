/* The CPU quota of this process's control group. */
#ifndef EVO_OS_CGROUP_H
#define EVO_OS_CGROUP_H

/* Returns the lowest quota of the cgroup and its ancestors, in CPUs rounded up, or 0 for none.
 * `root` is a path prefix for /proc and /sys, and is "" outside tests. */
int evo_cgroup_get_cpu_limit(const char *root);

#endif
