#include "bridge/drain.h"

#include "bridge/introspection.h"
#include "pool/introspection.h"

#include <stdlib.h>

/* A draining pool that waits for the loops. Owns a reference from evo_pool_drain_ref(). */
struct evo_pending_drain {
    struct evo_link link;
    evo_pool *pool;
    unsigned closed_epoch;             /* The first drain epoch that does not delay this drain. */
    struct evo_pending_drain **handle; /* Cleared when the drain is released; or NULL. */
};

static atomic_uint drain_epoch = 1; /* Always odd, so never 0. */

/* EVO_GLOBAL_SHARED guards both, and every handle; `newest_closed_epoch` may be read without it. */
static struct evo_link pending_drains = EVO_LIST_INIT(pending_drains); /* Oldest first. */
static atomic_uint newest_closed_epoch; /* Among `pending_drains`; 0 if there are none. */

unsigned evo_get_drain_epoch(void)
{
    return atomic_load_explicit(&drain_epoch, memory_order_relaxed);
}

unsigned evo_advance_drain_epoch(void)
{
    return atomic_fetch_add(&drain_epoch, 2) + 2;
}

static struct evo_pending_drain *get_drain(struct evo_link *link)
{
    return EVO_CONTAINER_OF(link, struct evo_pending_drain, link);
}

static void find_oldest_epoch(evo_bridge *bridge, void *arg)
{
    unsigned *oldest_epoch = arg;
    unsigned epoch = atomic_load(&bridge->oldest_epoch);
    if (epoch && evo_epoch_precedes(epoch, *oldest_epoch))
        *oldest_epoch = epoch;
}

/* Moves `drain` from `pending_drains` to `finished_drains`. Requires EVO_GLOBAL_SHARED. */
static void finish_drain(struct evo_pending_drain *drain, struct evo_link *finished_drains)
{
    if (drain->handle)
        *drain->handle = NULL;
    evo_list_remove(&drain->link);
    evo_list_append(finished_drains, &drain->link);
    atomic_store(&newest_closed_epoch, evo_list_is_empty(&pending_drains)
                                           ? 0
                                           : get_drain(pending_drains.prev)->closed_epoch);
}

static void free_drains(struct evo_link *finished_drains)
{
    EVO_LIST_FOR_EACH (link, finished_drains) {
        evo_pool_drain_unref(get_drain(link)->pool);
        free(get_drain(link));
    }
}

/* Releases the drains that no loop delays. */
static void release_finished_drains(void)
{
    struct evo_link finished_drains = EVO_LIST_INIT(finished_drains);
    evo_global_lock(EVO_GLOBAL_SHARED);
    unsigned oldest_epoch = evo_get_drain_epoch();
    evo_for_each_bridge(find_oldest_epoch, &oldest_epoch);
    EVO_LIST_FOR_EACH (link, &pending_drains) {
        if (evo_epoch_precedes(oldest_epoch, get_drain(link)->closed_epoch))
            break;
        finish_drain(get_drain(link), &finished_drains);
    }
    evo_global_unlock(EVO_GLOBAL_SHARED);
    free_drains(&finished_drains);
}

void evo_detach_drain(struct evo_pending_drain **handle, bool has_pool_stopped)
{
    struct evo_link finished_drains = EVO_LIST_INIT(finished_drains);
    evo_global_lock(EVO_GLOBAL_SHARED);
    if (*handle && has_pool_stopped)
        finish_drain(*handle, &finished_drains);
    else if (*handle)
        (*handle)->handle = NULL;
    evo_global_unlock(EVO_GLOBAL_SHARED);
    free_drains(&finished_drains);
}

int evo_pool_drain_after_loops(evo_pool *pool, struct evo_pending_drain **handle)
{
    /* The chains that began since an earlier drain are rejected, so they must not delay `pool`. */
    if (evo_pool_has_begun_shutdown(pool))
        return 0;
    struct evo_pending_drain *drain = malloc(sizeof *drain);
    if (!drain)
        return -ENOMEM;
    evo_pool_drain_ref(pool);
    evo_pool_drain(pool);
    evo_global_lock(EVO_GLOBAL_SHARED);
    *drain = (struct evo_pending_drain){
        .pool = pool, .closed_epoch = evo_advance_drain_epoch(), .handle = handle};
    *handle = drain;
    evo_list_append(&pending_drains, &drain->link);
    atomic_store(&newest_closed_epoch, drain->closed_epoch);
    evo_global_unlock(EVO_GLOBAL_SHARED);
    release_finished_drains();
    return 0;
}

void evo_bridge_raise_oldest_epoch(evo_bridge *bridge, unsigned epoch)
{
    /* Sequentially consistent: either this thread reads the new `newest_closed_epoch`, or
     * evo_pool_drain_after_loops() reads the new `oldest_epoch`. */
    unsigned previous_epoch = atomic_exchange(&bridge->oldest_epoch, epoch);
    unsigned closed_epoch = atomic_load(&newest_closed_epoch);
    if (EVO_UNLIKELY(closed_epoch) && evo_epoch_precedes(previous_epoch, closed_epoch))
        release_finished_drains();
}
