/* evo_cpu_count() when sched_getaffinity() fails. */
#include "os/cgroup.h"
#include "os/compiler.h"
#include "support/harness.h"

#include <errno.h>
#include <evoffload/os.h>
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

enum { LARGE_CPU_COUNT = 4096 };

static enum { REAL_KERNEL, DENYING_KERNEL, LARGE_KERNEL } kernel_mock;

int __real_sched_getaffinity(pid_t pid, size_t size, cpu_set_t *mask);
int __wrap_sched_getaffinity(pid_t pid, size_t size, cpu_set_t *mask);

int __wrap_sched_getaffinity(pid_t pid, size_t size, cpu_set_t *mask)
{
    if (kernel_mock == REAL_KERNEL)
        return __real_sched_getaffinity(pid, size, mask);
    if (kernel_mock == DENYING_KERNEL || size < LARGE_CPU_COUNT / CHAR_BIT) {
        errno = kernel_mock == DENYING_KERNEL ? EPERM : EINVAL;
        return -1;
    }
    memset(mask, 0, size);
    memset(mask, 0xff, LARGE_CPU_COUNT / CHAR_BIT);
    return 0;
}

static long apply_cgroup_quota(long cpu_count)
{
    int quota = evo_cgroup_get_cpu_limit("");
    return quota ? EVO_MIN(quota, cpu_count) : cpu_count;
}

ONLY_IF(EVO_LINUX_EXTRAS, a_denied_affinity_call_gives_the_online_cpu_count)
TEST(a_denied_affinity_call_gives_the_online_cpu_count)
{
    kernel_mock = DENYING_KERNEL;
    CHECK_EQ(evo_cpu_count(), apply_cgroup_quota(sysconf(_SC_NPROCESSORS_ONLN)));
    kernel_mock = REAL_KERNEL;
}

ONLY_IF(EVO_LINUX_EXTRAS, more_cpus_than_cpu_setsize_are_counted)
TEST(more_cpus_than_cpu_setsize_are_counted)
{
    kernel_mock = LARGE_KERNEL;
    CHECK_EQ(evo_cpu_count(), apply_cgroup_quota(LARGE_CPU_COUNT));
    kernel_mock = REAL_KERNEL;
}
