#include "os/process.h"

#include "os/clock.h"
#include "os/sync.h"

#include <pthread.h>
#include <stdatomic.h>

atomic_uint evo_generation;
uint64_t evo_forking_thread_id;
_Thread_local uint64_t evo_cached_thread_id;

static _Thread_local uint64_t random_state;
static pthread_mutex_t locks[EVO_GLOBAL_COUNT] = {
    PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
    PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

uint64_t evo_get_thread_id(void)
{
    static _Atomic uint64_t last_id;
    if (!evo_cached_thread_id)
        evo_cached_thread_id = atomic_fetch_add_explicit(&last_id, 1, memory_order_relaxed) + 1;
    return evo_cached_thread_id;
}

uint64_t evo_get_random(void)
{
    if (!random_state)
        random_state = evo_get_time_ns() ^ (evo_get_thread_id() << 40);
    /* A Weyl sequence through a multiplicative mixer. */
    uint64_t mixed = random_state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ (mixed >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    return mixed ^ (mixed >> 32);
}

void evo_global_lock(enum evo_global lock_id)
{
    pthread_mutex_lock(&locks[lock_id]);
}

void evo_global_unlock(enum evo_global lock_id)
{
    pthread_mutex_unlock(&locks[lock_id]);
}

bool evo_global_wait(enum evo_global lock_id, pthread_cond_t *condition, uint64_t deadline_ns)
{
    return evo_cond_wait(condition, &locks[lock_id], deadline_ns);
}

static void acquire_all_locks(void)
{
    for (int i = 0; i < EVO_GLOBAL_COUNT; i++)
        pthread_mutex_lock(&locks[i]);
}

static void release_all_locks(void)
{
    for (int i = 0; i < EVO_GLOBAL_COUNT; i++)
        pthread_mutex_unlock(&locks[i]);
}

static void reset_in_child(void)
{
    evo_generation++;
    evo_forking_thread_id = evo_cached_thread_id;
    evo_cached_thread_id = 0;
    random_state = 0;
    release_all_locks();
}

__attribute__((constructor)) static void register_fork_handlers(void)
{
    pthread_atfork(acquire_all_locks, release_all_locks, reset_in_child);
}
