#include "os/cpu_usage.h"

#include "os/clock.h"
#include "os/kernel_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __APPLE__

#include <mach/mach.h>

uint64_t evo_thread_get_cpu_ns(struct evo_kernel_thread id)
{
    thread_extended_info_data_t info;
    mach_msg_type_number_t count = THREAD_EXTENDED_INFO_COUNT;
    return thread_info(id.port, THREAD_EXTENDED_INFO, (thread_info_t)&info, &count) == KERN_SUCCESS
               ? info.pth_user_time + info.pth_system_time
               : 0;
}

#else

uint64_t evo_thread_get_cpu_ns(struct evo_kernel_thread id)
{
    return id.has_cpu_clock ? evo_read_clock_ns(id.cpu_clock) : 0;
}

#endif

static bool read_thread_file(struct evo_kernel_thread id, const char *name, char *text, size_t size)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/task/%d/%s", id.tid, name);
    return EVO_LINUX_EXTRAS && evo_kernel_file_read(path, text, size);
}

bool evo_thread_read_runnable_ns(struct evo_kernel_thread id, uint64_t *runnable_ns)
{
    /* The fields are the CPU time, the run-queue time and the number of time slices. A kernel that
     * does not collect them prints three zeros. */
    char text[96];
    if (!read_thread_file(id, "schedstat", text, sizeof text) || strcmp(text, "0 0 0\n") == 0)
        return false;
    const char *second_field = strchr(text, ' ');
    if (second_field)
        *runnable_ns = strtoull(second_field, NULL, 10);
    return second_field != NULL;
}

void evo_thread_add_times(struct evo_kernel_thread id, struct evo_thread_times *times)
{
    uint64_t runnable_ns = 0;
    evo_thread_read_runnable_ns(id, &runnable_ns);
    times->computing_ns += evo_thread_get_cpu_ns(id);
    times->runnable_ns += runnable_ns;
}

enum evo_run_state evo_thread_get_run_state(struct evo_kernel_thread id)
{
    /* The file starts with "TID (NAME) STATE", and only NAME can contain a parenthesis. */
    char text[64];
    const char *name_end = read_thread_file(id, "stat", text, sizeof text) ? strrchr(text, ')') : 0;
    if (!name_end || name_end[1] != ' ')
        return EVO_RUN_STATE_UNKNOWN;
    return name_end[2] == 'R' ? EVO_RUN_STATE_RUNNABLE : EVO_RUN_STATE_BLOCKED;
}

uint64_t evo_get_process_cpu_ns(void)
{
    return evo_read_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}
