/* The monotonic clock, in nanoseconds. */
#ifndef EVO_OS_CLOCK_H
#define EVO_OS_CLOCK_H

#include <evoffload/os.h>
#include <limits.h>
#include <sys/time.h>
#include <time.h>

#define EVO_US UINT64_C(1000)
#define EVO_MS UINT64_C(1000000)
#define EVO_SECOND UINT64_C(1000000000)
#define EVO_NO_DEADLINE UINT64_MAX

static inline uint64_t evo_read_clock_ns(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * EVO_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t evo_get_time_ns(void)
{
    return evo_read_clock_ns(CLOCK_MONOTONIC);
}

/* Several times cheaper than evo_get_time_ns(), and up to one kernel tick behind it. */
static inline uint64_t evo_get_coarse_time_ns(void)
{
#ifdef CLOCK_MONOTONIC_COARSE
    return evo_read_clock_ns(CLOCK_MONOTONIC_COARSE);
#else
    return evo_get_time_ns() / EVO_MS * EVO_MS;
#endif
}

/* Returns 0 if `end_ns` is earlier, which happens if only `start_ns` is from the precise clock. */
static inline uint64_t evo_get_elapsed_ns(uint64_t start_ns, uint64_t end_ns)
{
    return end_ns > start_ns ? end_ns - start_ns : 0;
}

/* Returns the deadline that is `timeout_ms` after `start_ns`. A negative timeout counts as 0. */
static inline uint64_t evo_add_timeout(uint64_t start_ns, int64_t timeout_ms)
{
    return timeout_ms == EVO_FOREVER
               ? EVO_NO_DEADLINE
               : start_ns + (timeout_ms > 0 ? (uint64_t)timeout_ms * EVO_MS : 0);
}

/* Converts `timeout_ms` to an absolute deadline. */
static inline uint64_t evo_compute_deadline(int64_t timeout_ms)
{
    return timeout_ms == EVO_FOREVER ? EVO_NO_DEADLINE
                                     : evo_add_timeout(evo_get_time_ns(), timeout_ms);
}

/* Returns the timeout for a poll() that ends at `deadline_ns`, rounded up. */
static inline int evo_get_poll_timeout_ms(uint64_t deadline_ns)
{
    uint64_t remaining_ns = evo_get_elapsed_ns(evo_get_time_ns(), deadline_ns);
    uint64_t timeout_ms = remaining_ns / EVO_MS + (remaining_ns % EVO_MS != 0);
    return timeout_ms < INT_MAX ? (int)timeout_ms : INT_MAX;
}

/* Saturates at 34 years, so that adding the time since boot cannot overflow a 32-bit time_t. */
static inline struct timespec evo_to_timespec(uint64_t time_ns)
{
    uint64_t seconds = time_ns / EVO_SECOND;
    return (struct timespec){.tv_sec = (time_t)(seconds < INT32_MAX / 2 ? seconds : INT32_MAX / 2),
                             .tv_nsec = (long)(time_ns % EVO_SECOND)};
}

static inline struct timeval evo_to_timeval(uint64_t time_ns)
{
    struct timespec time = evo_to_timespec(time_ns);
    return (struct timeval){.tv_sec = time.tv_sec, .tv_usec = (suseconds_t)(time.tv_nsec / 1000)};
}

#endif
