#include "fs/cleanup.h"

#include <evoffload/future.h>
#include <stdatomic.h>
#include <stddef.h>

/* A lock-free stack. It is only ever emptied by one exchange, so it has no ABA problem. */
static _Atomic(struct evo_fs_cleanup *) deferred_cleanups;

void evo_fs_defer_cleanup(struct evo_fs_cleanup *cleanup, evo_fs_cleanup_fn *destroy)
{
    cleanup->destroy = destroy;
    cleanup->next = atomic_load(&deferred_cleanups);
    while (!atomic_compare_exchange_weak(&deferred_cleanups, &cleanup->next, cleanup))
        continue;
}

static void destroy_or_defer(void *arg)
{
    struct evo_fs_cleanup *cleanup = arg;
    if (evo_on_loop_thread())
        evo_fs_defer_cleanup(cleanup, cleanup->destroy);
    else
        cleanup->destroy(cleanup);
}

void evo_fs_dispose(struct evo_fs_cleanup *cleanup, evo_fs_cleanup_fn *destroy)
{
    cleanup->destroy = destroy;
    evo_dispose(destroy_or_defer, cleanup);
}

void evo_fs_run_deferred_cleanups(void)
{
    if (!atomic_load_explicit(&deferred_cleanups, memory_order_relaxed))
        return;
    struct evo_fs_cleanup *cleanup = atomic_exchange(&deferred_cleanups, NULL);
    while (cleanup) {
        struct evo_fs_cleanup *next = cleanup->next;
        cleanup->destroy(cleanup);
        cleanup = next;
    }
}
