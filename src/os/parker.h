/* Blocks one thread until another signals it. A signal sent before the thread parks is stored, so
 * none is lost. evo_parker_park() may also return spuriously. */
#ifndef EVO_OS_PARKER_H
#define EVO_OS_PARKER_H

#include "os/system.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#if EVO_LINUX_EXTRAS
#include <sys/syscall.h>
#endif

/* On x32, SYS_futex takes a different timespec layout, and newer 32-bit architectures do not have
 * the call. */
#if EVO_LINUX_EXTRAS && defined(SYS_futex) && !(defined(__x86_64__) && defined(__ILP32__))
#define EVO_FUTEX
#endif

struct evo_parker {
#ifdef EVO_FUTEX
    atomic_int state;
#else
    pthread_mutex_t lock;
    pthread_cond_t condition;
    bool is_signalled, is_parked;
#endif
};

void evo_parker_init(struct evo_parker *parker);
void evo_parker_destroy(struct evo_parker *parker);
void evo_parker_park(struct evo_parker *parker, uint64_t deadline_ns);
/* Returns true if a thread is inside evo_parker_park() and has not been signalled. */
bool evo_parker_is_parked(struct evo_parker *parker);

/* Waking has two steps, so that the system call can run outside the lock that keeps `parker` valid.
 * If evo_parker_signal() returns true, evo_parker_finish_wake() must follow; `parker` may have been
 * freed by then. evo_parker_finish_wake(NULL) does nothing. */
bool evo_parker_signal(struct evo_parker *parker);
void evo_parker_finish_wake(struct evo_parker *parker);

static inline void evo_parker_wake(struct evo_parker *parker)
{
    if (evo_parker_signal(parker))
        evo_parker_finish_wake(parker);
}

#endif
