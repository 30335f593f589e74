#include "os/sync.h"

#include "os/clock.h"
#include "os/system.h"

void evo_mutex_init(pthread_mutex_t *mutex)
{
#if (EVO_LINUX_EXTRAS || !defined(__linux__)) && defined(PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP)
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
#else
    pthread_mutex_init(mutex, NULL);
#endif
}

void evo_cond_init(pthread_cond_t *cond)
{
#ifdef __APPLE__
    pthread_cond_init(cond, NULL);
#else
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
#endif
}

bool evo_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
    if (deadline_ns == EVO_NO_DEADLINE)
        return pthread_cond_wait(cond, mutex) == 0;
#ifdef __APPLE__
    /* On macOS an absolute deadline uses the wall clock, which can jump. */
    struct timespec timeout = evo_to_timespec(evo_get_elapsed_ns(evo_get_time_ns(), deadline_ns));
    return pthread_cond_timedwait_relative_np(cond, mutex, &timeout) == 0 ||
           evo_get_time_ns() < deadline_ns;
#else
    struct timespec absolute_deadline = evo_to_timespec(deadline_ns);
    return pthread_cond_timedwait(cond, mutex, &absolute_deadline) == 0;
#endif
}
