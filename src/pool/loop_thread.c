#include "pool/loop_thread.h"

#include "util/log.h"
#include "util/misuse.h"

#include <evoffload/pool.h>

static struct evo_link owner_records = EVO_LIST_INIT(owner_records);
/* Incremented on each change of owner, which invalidates every thread's `loop_thread_cache`. */
static _Atomic uint64_t ownership_version;

static _Thread_local struct {
    uint64_t ownership_version;
    unsigned generation;
    bool owns_bridge, is_marked;
} loop_thread_cache;

void evo_thread_owner_init(struct evo_thread_owner *record)
{
    atomic_init(&record->owner, EVO_NO_THREAD);
    evo_list_init(&record->link);
}

void evo_thread_owner_set(struct evo_thread_owner *record, uint64_t owner)
{
    evo_global_lock(EVO_GLOBAL_OWNERS);
    evo_list_remove(&record->link);
    if (owner != EVO_NO_THREAD)
        evo_list_append(&owner_records, &record->link);
    atomic_store(&record->owner, owner);
    atomic_fetch_add(&ownership_version, 1);
    evo_global_unlock(EVO_GLOBAL_OWNERS);
}

void evo_mark_loop_thread(void)
{
    loop_thread_cache.is_marked = true;
}

static void refresh_ownership_cache(void)
{
    evo_global_lock(EVO_GLOBAL_OWNERS);
    loop_thread_cache.ownership_version = atomic_load(&ownership_version);
    loop_thread_cache.generation = evo_generation;
    loop_thread_cache.owns_bridge = false;
    EVO_LIST_FOR_EACH (link, &owner_records)
        loop_thread_cache.owns_bridge |=
            evo_thread_owner_is_current(EVO_CONTAINER_OF(link, struct evo_thread_owner, link));
    evo_global_unlock(EVO_GLOBAL_OWNERS);
}

bool evo_on_loop_thread(void)
{
    if (loop_thread_cache.ownership_version != atomic_load(&ownership_version) ||
        loop_thread_cache.generation != evo_generation)
        refresh_ownership_cache();
    return loop_thread_cache.is_marked || loop_thread_cache.owns_bridge;
}

__attribute__((constructor)) static void register_loop_check(void)
{
    evo_log_set_loop_check(evo_on_loop_thread);
}

int evo_check_may_block(const char *call, const char *message)
{
    return evo_on_loop_thread() ? evo_log_error_status(EVO_EBLOCKING, call, "%s", message) : 0;
}
