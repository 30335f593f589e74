#include "os/parker.h"

#include "os/clock.h"
#include "os/sync.h"

#ifdef EVO_FUTEX

#include <unistd.h>

/* The FUTEX_ constants are in kernel headers, which musl systems often lack. */
enum { PRIVATE_WAKE = 128 | 1, PRIVATE_WAIT_BITSET = 128 | 9, BITSET_MATCH_ANY = -1 };
enum { PARKED = -1, EMPTY, SIGNALLED };

void evo_parker_init(struct evo_parker *parker)
{
    atomic_init(&parker->state, EMPTY);
}

void evo_parker_destroy(struct evo_parker *parker)
{
    (void)parker;
}

void evo_parker_park(struct evo_parker *parker, uint64_t deadline_ns)
{
    /* SIGNALLED becomes EMPTY, and EMPTY becomes PARKED. */
    if (atomic_fetch_sub(&parker->state, 1) == SIGNALLED)
        return;
    /* The layout that SYS_futex expects: on a 32-bit system, struct timespec may have a 64-bit
     * tv_sec. */
    struct timespec time = evo_to_timespec(deadline_ns);
    struct {
        long seconds, nanoseconds;
    } kernel_deadline = {(long)time.tv_sec, time.tv_nsec};
    syscall(SYS_futex, &parker->state, PRIVATE_WAIT_BITSET, PARKED,
            deadline_ns == EVO_NO_DEADLINE ? NULL : &kernel_deadline, NULL, BITSET_MATCH_ANY);
    /* An exchange, not a store, so that this thread acquires the writes that preceded a signal that
     * it consumes. */
    (void)atomic_exchange(&parker->state, EMPTY);
}

bool evo_parker_is_parked(struct evo_parker *parker)
{
    return atomic_load(&parker->state) == PARKED;
}

bool evo_parker_signal(struct evo_parker *parker)
{
    return atomic_exchange(&parker->state, SIGNALLED) == PARKED;
}

void evo_parker_finish_wake(struct evo_parker *parker)
{
    if (parker)
        syscall(SYS_futex, &parker->state, PRIVATE_WAKE, 1, NULL, NULL, 0);
}

#else

void evo_parker_init(struct evo_parker *parker)
{
    pthread_mutex_init(&parker->lock, NULL);
    evo_cond_init(&parker->condition);
    parker->is_signalled = parker->is_parked = false;
}

void evo_parker_destroy(struct evo_parker *parker)
{
    pthread_cond_destroy(&parker->condition);
    pthread_mutex_destroy(&parker->lock);
}

void evo_parker_park(struct evo_parker *parker, uint64_t deadline_ns)
{
    pthread_mutex_lock(&parker->lock);
    parker->is_parked = true;
    if (!parker->is_signalled)
        evo_cond_wait(&parker->condition, &parker->lock, deadline_ns);
    parker->is_signalled = parker->is_parked = false;
    pthread_mutex_unlock(&parker->lock);
}

bool evo_parker_is_parked(struct evo_parker *parker)
{
    pthread_mutex_lock(&parker->lock);
    bool is_parked = parker->is_parked && !parker->is_signalled;
    pthread_mutex_unlock(&parker->lock);
    return is_parked;
}

bool evo_parker_signal(struct evo_parker *parker)
{
    pthread_mutex_lock(&parker->lock);
    parker->is_signalled = true;
    pthread_cond_signal(&parker->condition);
    pthread_mutex_unlock(&parker->lock);
    return false;
}

void evo_parker_finish_wake(struct evo_parker *parker)
{
    (void)parker;
}

#endif
