#include "support/proc.h"

#include "support/await.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/magic.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

enum { STATUS_SIZE = 8192 };

/* Returns false if the thread has exited. */
static bool read_status(const char *path, char status[STATUS_SIZE])
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    size_t length = fread(status, 1, STATUS_SIZE - 1, file);
    fclose(file);
    status[length] = '\0';
    return length > 0;
}

static const char *find_field(const char *status, const char *key)
{
    const char *match = strstr(status, key);
    REQUIRE(match != NULL);
    return match + strlen(key);
}

static int64_t parse_integer_field(const char *status, const char *key)
{
    return strtoll(find_field(status, key), NULL, 10);
}

struct thread_stats {
    int thread_count, awake_count;
    int64_t context_switch_count;
};

static struct thread_stats read_thread_stats(const char *prefix)
{
    struct thread_stats thread_stats = {0};
    glob_t paths;
    REQUIRE(glob("/proc/self/task/*/status", 0, NULL, &paths) == 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char status[STATUS_SIZE];
        if (!read_status(paths.gl_pathv[i], status) ||
            strncmp(find_field(status, "Name:\t"), prefix, strlen(prefix)) != 0)
            continue;
        thread_stats.thread_count++;
        thread_stats.awake_count += strchr("RD", *find_field(status, "\nState:\t")) != NULL;
        thread_stats.context_switch_count +=
            parse_integer_field(status, "\nvoluntary_ctxt_switches:") +
            parse_integer_field(status, "\nnonvoluntary_ctxt_switches:");
    }
    globfree(&paths);
    return thread_stats;
}

int proc_count_threads(const char *prefix)
{
    return read_thread_stats(prefix).thread_count;
}

int64_t proc_count_context_switches(const char *prefix)
{
    return read_thread_stats(prefix).context_switch_count;
}

int64_t proc_get_resident_kib(void)
{
    char status[STATUS_SIZE];
    REQUIRE(read_status("/proc/self/status", status));
    return parse_integer_field(status, "VmRSS:");
}

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

/* Reads the statistics twice, because a thread may wake another that was already counted as asleep,
 * and then sleep itself. */
static bool are_other_threads_asleep(void)
{
    struct thread_stats first = read_thread_stats("");
    struct thread_stats second = read_thread_stats("");
    return first.awake_count == 1 && second.awake_count == 1 &&
           first.context_switch_count == second.context_switch_count;
}

void proc_prepare_to_fork(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        AWAIT(are_other_threads_asleep());
}

int64_t proc_get_memory_kib(void)
{
    if (__sanitizer_get_current_allocated_bytes)
        return (int64_t)(__sanitizer_get_current_allocated_bytes() / 1024);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    return proc_get_resident_kib();
}

int scale_test_size(int full_size)
{
    return __sanitizer_get_current_allocated_bytes ? full_size / 20 : full_size;
}

static bool is_kernel_file_system(const struct statfs *file_system)
{
    unsigned long type = (unsigned long)file_system->f_type;
    return type == PROC_SUPER_MAGIC || type == SYSFS_MAGIC || type == CGROUP_SUPER_MAGIC ||
           type == CGROUP2_SUPER_MAGIC;
}

bool proc_is_descriptor_open(int fd)
{
    struct statfs file_system;
    for (int64_t start_ns = get_time_ns(); fstatfs(fd, &file_system) == 0;) {
        if (!is_kernel_file_system(&file_system))
            return true;
        sleep_or_time_out(start_ns, "a worker closes its file in /proc or /sys", __FILE__,
                          __LINE__);
    }
    return errno != EBADF;
}

uint64_t proc_get_descriptor_mask(void)
{
    uint64_t descriptor_mask = 0;
    for (int fd = 0; fd < 64; fd++)
        if (proc_is_descriptor_open(fd))
            descriptor_mask |= UINT64_C(1) << fd;
    return descriptor_mask;
}
