#include "pool/shared.h"

#include "pool/executor.h"

enum {
    DISPOSAL_POOL = EVO_DEFAULT_DNS + 1,
    SHARED_POOL_COUNT,
    /* The disposal pool's size, and the lowest limit of the adaptive ones: a few slow operations
     * must not delay the others until the next sample. */
    SHARED_THREAD_COUNT = 16,
    SHARED_QUEUE_CAPACITY = 4096,
    KEEPALIVE_MS = 10000
};

/* Written under EVO_GLOBAL_SHARED. */
static _Atomic(evo_pool *) shared_pools[SHARED_POOL_COUNT];

static evo_pool *find_shared_pool(int kind)
{
    evo_pool *pool = atomic_load(&shared_pools[kind]);
    return pool && pool->generation == evo_generation ? pool : NULL;
}

static evo_pool *get_or_create_shared_pool(int kind)
{
    static const char *const names[SHARED_POOL_COUNT] = {"evo-disk", "evo-dns", "evo-dispose"};
    evo_pool *pool = find_shared_pool(kind);
    if (pool)
        return pool;
    evo_global_lock(EVO_GLOBAL_SHARED);
    pool = find_shared_pool(kind);
    if (!pool) {
        pool = evo_pool_new(&(evo_pool_config){
            .name = names[kind],
            .adaptive = kind != DISPOSAL_POOL,
            .max_threads = kind == DISPOSAL_POOL ? SHARED_THREAD_COUNT : 0,
            .queue_capacity = kind == DISPOSAL_POOL ? EVO_QUEUE_UNBOUNDED : SHARED_QUEUE_CAPACITY,
            .keepalive_ms = KEEPALIVE_MS});
        if (pool) {
            /* A program need not free this pool, so its threads must not need joining. */
            pool->executor->detached = true;
            pool->executor->scheduling = evo_scheduling_get_main();
            pool->executor->default_pool_slot = &shared_pools[kind];
            evo_executor_lock(pool->executor);
            pool->executor->adaptive.min_limit = SHARED_THREAD_COUNT;
            evo_adaptive_configure(pool->executor);
            evo_executor_unlock_and_deliver(pool->executor);
        }
        atomic_store(&shared_pools[kind], pool);
    }
    evo_global_unlock(EVO_GLOBAL_SHARED);
    return pool;
}

evo_pool *evo_default_pool(evo_default kind)
{
    if ((unsigned)kind > EVO_DEFAULT_DNS)
        return evo_fail_with_errno(
            EVO_INVALID("kind is %d, but must be EVO_DEFAULT_DISK or EVO_DEFAULT_DNS", (int)kind));
    return get_or_create_shared_pool((int)kind);
}

evo_pool *evo_get_disposal_pool(void)
{
    return get_or_create_shared_pool(DISPOSAL_POOL);
}

bool evo_is_disposal_pool(const evo_pool *pool)
{
    evo_global_lock(EVO_GLOBAL_SHARED);
    bool is_disposal_pool = pool->executor->default_pool_slot == &shared_pools[DISPOSAL_POOL];
    evo_global_unlock(EVO_GLOBAL_SHARED);
    return is_disposal_pool;
}

evo_pool *evo_retire_disposal_pool(void)
{
    evo_global_lock(EVO_GLOBAL_SHARED);
    evo_pool *pool = find_shared_pool(DISPOSAL_POOL);
    atomic_store(&shared_pools[DISPOSAL_POOL], NULL);
    evo_global_unlock(EVO_GLOBAL_SHARED);
    return pool;
}
