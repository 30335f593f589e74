/* The loop-thread check. A bridge can move to another thread without its previous owner's
 * cooperation, so ownership is stored in a global list of records, not in thread-local
 * variables. */
#ifndef EVO_POOL_LOOP_THREAD_H
#define EVO_POOL_LOOP_THREAD_H

#include "os/process.h"
#include "util/list.h"

#include <stdatomic.h>

#define EVO_NO_THREAD UINT64_MAX

struct evo_thread_owner {
    _Atomic uint64_t owner; /* An evo_get_thread_id(), or EVO_NO_THREAD. */
    struct evo_link link;   /* Guarded by EVO_GLOBAL_OWNERS. */
};

void evo_thread_owner_init(struct evo_thread_owner *record);
void evo_thread_owner_set(struct evo_thread_owner *record, uint64_t owner);

static inline bool evo_thread_owner_is_current(const struct evo_thread_owner *record)
{
    return atomic_load_explicit(&record->owner, memory_order_relaxed) == evo_cached_thread_id;
}

/* On a loop thread, logs `message` and returns EVO_EBLOCKING. Otherwise returns 0. */
int evo_check_may_block(const char *call, const char *message);

#endif
