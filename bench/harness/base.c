#include "harness/base.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

void exit_with_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("evo-bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

void require_success(bool succeeded, const char *description)
{
    if (!succeeded)
        exit_with_error("%s: %s", description, strerror(errno));
}

void *allocate_aligned(size_t size)
{
    size_t padded_size = (size / CACHE_LINE + 1) * CACHE_LINE;
    void *memory = aligned_alloc(CACHE_LINE, padded_size);
    if (!memory)
        exit_with_error("cannot allocate %zu bytes", size);
    return memset(memory, 0, padded_size);
}

void *allocate_shared(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require_success(memory != MAP_FAILED, "mmap");
    return memory;
}

pid_t start_process(void)
{
    pid_t parent_pid = getpid();
    fflush(stdout);
    pid_t child_pid = fork();
    require_success(child_pid >= 0, "fork");
    if (child_pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent_pid))
        _exit(EXIT_FAILURE);
    return child_pid;
}

int get_cpu_count(void)
{
    cpu_set_t cpus;
    require_success(sched_getaffinity(0, sizeof cpus, &cpus) == 0, "sched_getaffinity");
    return CPU_COUNT(&cpus);
}

void start_thread(void *(*thread_function)(void *), void *arg)
{
    pthread_t thread;
    errno = pthread_create(&thread, NULL, thread_function, arg);
    require_success(errno == 0, "pthread_create");
    pthread_detach(thread);
}

int64_t get_time_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

void sleep_ns(int64_t duration_ns)
{
    struct timespec remaining = {.tv_sec = duration_ns / NS_PER_S,
                                 .tv_nsec = duration_ns % NS_PER_S};
    while (nanosleep(&remaining, &remaining) != 0 && errno == EINTR)
        continue;
}

static int compare_doubles(const void *left, const void *right)
{
    double left_value = *(const double *)left;
    double right_value = *(const double *)right;
    return (left_value > right_value) - (left_value < right_value);
}

double compute_quantile(double *values, size_t count, double fraction)
{
    if (count == 0)
        return NAN;
    qsort(values, count, sizeof *values, compare_doubles);
    double rank = fraction * (double)(count - 1);
    double lower_value = values[(size_t)floor(rank)];
    return lower_value + (values[(size_t)ceil(rank)] - lower_value) * (rank - floor(rank));
}
