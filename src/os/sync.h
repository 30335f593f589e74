/* Adaptive mutexes, and condition variables that use the monotonic clock. */
#ifndef EVO_OS_SYNC_H
#define EVO_OS_SYNC_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* For short critical sections: where libc supports it, the mutex spins briefly before it blocks. */
void evo_mutex_init(pthread_mutex_t *mutex);
void evo_cond_init(pthread_cond_t *cond);
/* Returns false once `deadline_ns` has passed on the monotonic clock. Accepts EVO_NO_DEADLINE. */
bool evo_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns);

#endif
