/* Process-wide state that remains consistent across fork(). */
#ifndef EVO_OS_PROCESS_H
#define EVO_OS_PROCESS_H

#include "os/compiler.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Incremented in each forked child, so that an object can detect that it was inherited. */
extern atomic_uint evo_generation;

/* 0 until evo_get_thread_id() is called, and again in a forked child. */
extern _Thread_local uint64_t evo_cached_thread_id;

/* In a forked child, the `evo_cached_thread_id` that the forking thread had in the parent. */
extern uint64_t evo_forking_thread_id;

/* Returns an id for the calling thread that, unlike a pthread_t, is never reused. */
uint64_t evo_get_thread_id(void);

/* Returns a pseudorandom number that is not cryptographically secure. */
uint64_t evo_get_random(void);

/* The global locks, in lock order. A pool's lock is acquired after EVO_GLOBAL_SHARED and before the
 * others. */
enum evo_global {
    EVO_GLOBAL_SHARED,
    EVO_GLOBAL_REGISTRIES,
    EVO_GLOBAL_OWNERS,
    EVO_GLOBAL_SPAWNER,
    EVO_GLOBAL_LOG,
    EVO_GLOBAL_COUNT
};

void evo_global_lock(enum evo_global lock_id);
void evo_global_unlock(enum evo_global lock_id);
/* Like evo_cond_wait(), with a global lock that the caller holds. */
bool evo_global_wait(enum evo_global lock_id, pthread_cond_t *condition, uint64_t deadline_ns);

#endif
