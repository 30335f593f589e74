/* Limits how often the workers of an adaptive pool yield. A yield costs a context switch. Many
 * workers whose tasks mostly block would otherwise spend about a tenth of the CPU time on yields.
 *
 * The pool-wide limit is a token bucket. Its burst lets every worker yield while there is at most
 * one for each CPU. The functions need no lock, and read no clock. */
#ifndef EVO_POOL_YIELD_LIMITER_H
#define EVO_POOL_YIELD_LIMITER_H

#include "os/compiler.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The least time between the yields of a worker, and the least mean time for each CPU. */
enum { EVO_WORKER_YIELD_INTERVAL_NS = 400000, EVO_CPU_YIELD_INTERVAL_NS = 100000 };

struct evo_yield_limiter {
    _Atomic uint64_t next_yield_ns; /* The earliest time of the next yield. */
    atomic_uint interval_ns;
};

static inline void evo_yield_limiter_set_cpu_count(struct evo_yield_limiter *limiter,
                                                   unsigned cpu_count)
{
    atomic_store_explicit(&limiter->interval_ns, EVO_CPU_YIELD_INTERVAL_NS / cpu_count,
                          memory_order_relaxed);
}

/* Returns true, and counts a yield, if a worker that last yielded at `last_yield_ns` may yield. */
static inline bool evo_yield_limiter_try_acquire(struct evo_yield_limiter *limiter,
                                                 uint64_t last_yield_ns, uint64_t now_ns)
{
    if (now_ns < last_yield_ns + EVO_WORKER_YIELD_INTERVAL_NS)
        return false;
    uint64_t burst_start_ns = now_ns - EVO_WORKER_YIELD_INTERVAL_NS;
    unsigned interval_ns = atomic_load_explicit(&limiter->interval_ns, memory_order_relaxed);
    uint64_t next_ns = atomic_load_explicit(&limiter->next_yield_ns, memory_order_relaxed);
    while (next_ns <= now_ns)
        if (atomic_compare_exchange_weak_explicit(&limiter->next_yield_ns, &next_ns,
                                                  EVO_MAX(next_ns, burst_start_ns) + interval_ns,
                                                  memory_order_relaxed, memory_order_relaxed))
            return true;
    return false;
}

#endif
