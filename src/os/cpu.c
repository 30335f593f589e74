#include "os/cpu.h"

#include "os/cgroup.h"
#include "os/compiler.h"
#include "os/kernel_file.h"
#include "os/system.h"

#include <evoffload/os.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int count_online_cpus(void)
{
    long online_count = sysconf(_SC_NPROCESSORS_ONLN);
    return (int)EVO_MAX(online_count, 1);
}

#if EVO_LINUX_EXTRAS

static int count_allowed_cpus(void)
{
    /* The call fails if the mask is smaller than the kernel's, which has up to 8,192 bits. */
    cpu_set_t mask[8192 / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof mask, mask) == 0)
        return CPU_COUNT_S(sizeof mask, mask);
    /* A seccomp filter may deny the call. */
    return count_online_cpus();
}

/* Does not use sysconf(), because musl counts only the CPUs that the calling thread may use. */
bool evo_cpu_exists(int cpu)
{
    if (cpu < 0 || cpu >= CPU_SETSIZE)
        return false;
    char ranges[256]; /* For example "0-3,8-11". */
    if (!evo_kernel_file_read("/sys/devices/system/cpu/possible", ranges, sizeof ranges))
        return true;
    const char *last_number = ranges;
    for (size_t length; last_number[length = strcspn(last_number, ",-")];)
        last_number += length + 1;
    return cpu <= strtol(last_number, NULL, 10);
}

#else

static int count_allowed_cpus(void)
{
    return count_online_cpus();
}

bool evo_cpu_exists(int cpu)
{
    return cpu >= 0 && cpu < sysconf(_SC_NPROCESSORS_CONF);
}

#endif

int evo_cpu_count(void)
{
    int cpu_count = count_allowed_cpus();
    int quota = EVO_LINUX_EXTRAS ? evo_cgroup_get_cpu_limit("") : 0;
    return quota ? EVO_MIN(quota, cpu_count) : cpu_count;
}

bool evo_cpu_can_spin(int cpu_count)
{
    return cpu_count > 1 && cpu_count == count_allowed_cpus();
}
