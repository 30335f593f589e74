#include "os/scheduling.h"

#include <errno.h>

#if EVO_LINUX_EXTRAS

#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

_Static_assert(sizeof(cpu_set_t) == EVO_MAX_CPUS / CHAR_BIT, "cpu_mask must fit a cpu_set_t");

/* On Linux the nice value belongs to a thread, although POSIX assigns it to the process. A
 * `thread_id` of 0 selects the calling thread. */
static struct evo_scheduling read_scheduling(pid_t thread_id)
{
    struct evo_scheduling scheduling = {0};
    cpu_set_t cpus;
    scheduling.has_cpu_mask = sched_getaffinity(thread_id, sizeof cpus, &cpus) == 0;
    if (scheduling.has_cpu_mask)
        memcpy(scheduling.cpu_mask, &cpus, sizeof cpus);
    errno = 0; /* -1 is a valid nice value. */
    scheduling.nice = getpriority(PRIO_PROCESS, (id_t)thread_id);
    scheduling.has_nice = scheduling.nice != -1 || errno == 0;
    return scheduling;
}

static bool has_seccomp_filter(void)
{
    return prctl(PR_GET_SECCOMP) > 0;
}

struct evo_scheduling evo_scheduling_get_current(void)
{
    return has_seccomp_filter() ? (struct evo_scheduling){0} : read_scheduling(0);
}

struct evo_scheduling evo_scheduling_get_main(void)
{
    /* The thread ID of the main thread equals the process ID. */
    return has_seccomp_filter() ? (struct evo_scheduling){0} : read_scheduling(getpid());
}

int evo_scheduling_restore(const struct evo_scheduling *target)
{
    struct evo_scheduling current = evo_scheduling_get_current();
    int status = 0;
    if (current.has_cpu_mask && target->has_cpu_mask &&
        memcmp(current.cpu_mask, target->cpu_mask, sizeof current.cpu_mask) != 0) {
        cpu_set_t cpus;
        memcpy(&cpus, target->cpu_mask, sizeof cpus);
        if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
            status = -errno;
    }
    if (current.has_nice && target->has_nice && current.nice != target->nice &&
        setpriority(PRIO_PROCESS, 0, target->nice) != 0)
        status = -errno;
    return status;
}

int evo_scheduling_set_cpus(const int *cpus, size_t cpu_count)
{
    cpu_set_t cpu_set;
    CPU_ZERO(&cpu_set);
    for (size_t i = 0; i < cpu_count; i++)
        CPU_SET((size_t)cpus[i], &cpu_set);
    return sched_setaffinity(0, sizeof cpu_set, &cpu_set) == 0 ? 0 : -errno;
}

int evo_scheduling_set_nice(const struct evo_scheduling *base, int increment)
{
    int base_nice = base->has_nice ? base->nice : getpriority(PRIO_PROCESS, 0);
    return setpriority(PRIO_PROCESS, 0, base_nice + increment) == 0 ? 0 : -errno;
}

#else

struct evo_scheduling evo_scheduling_get_current(void)
{
    return (struct evo_scheduling){0};
}

struct evo_scheduling evo_scheduling_get_main(void)
{
    return (struct evo_scheduling){0};
}

int evo_scheduling_restore(const struct evo_scheduling *target)
{
    (void)target;
    return 0;
}

int evo_scheduling_set_cpus(const int *cpus, size_t cpu_count)
{
    (void)cpus, (void)cpu_count;
    return -ENOTSUP;
}

int evo_scheduling_set_nice(const struct evo_scheduling *base, int increment)
{
    (void)base, (void)increment;
    return -ENOTSUP;
}

#endif
