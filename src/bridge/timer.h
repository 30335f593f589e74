/* Timers that never fire early, whichever clock the event_base uses. They fire in order of
 * deadline, and then in order of creation. By default, a started timer keeps the loop running. */
#ifndef EVO_BRIDGE_TIMER_H
#define EVO_BRIDGE_TIMER_H

#include "bridge/bridge.h"

struct evo_timer {
    uint64_t deadline_ns, sequence_number;
    size_t heap_index; /* Index in the bridge's heap, or 0 while stopped. */
    bool keeps_loop_alive;
    evo_bridge *bridge;
    /* Called outside a dispatch, so it must use evo_bridge_defer() to run a user callback. */
    void (*on_expiry)(struct evo_timer *timer);
};

/* Returns the time of the clock that the timers of `bridge` use. Every timer's deadline must be
 * derived from this clock, because a manual clock is unrelated to evo_get_time_ns(). */
static inline uint64_t evo_bridge_get_time_ns(const evo_bridge *bridge)
{
    uint64_t manual_time_ns = bridge->timers.manual_time_ns;
    return EVO_UNLIKELY(manual_time_ns) ? manual_time_ns : evo_get_time_ns();
}

/* Like evo_compute_deadline(), on the clock of `bridge`. */
static inline uint64_t evo_bridge_get_deadline(const evo_bridge *bridge, int64_t timeout_ms)
{
    return evo_add_timeout(evo_bridge_get_time_ns(bridge), timeout_ms);
}

void evo_timer_init(struct evo_timer *timer, evo_bridge *bridge,
                    void (*on_expiry)(struct evo_timer *));

/* Sets whether the loop keeps running while `timer` is started. It may be started already. */
void evo_timer_set_keep_alive(struct evo_timer *timer, bool keeps_loop_alive);

/* Returns 0 or -ENOMEM. It cannot fail if it is the first action of the timer's own `on_expiry`.
 * With EVO_NO_DEADLINE, the timer stays stopped. */
int evo_timer_start(struct evo_timer *timer, uint64_t deadline_ns);

/* Like evo_timer_start(), with a deadline `timeout_ms` from now. */
static inline int evo_timer_start_after(struct evo_timer *timer, int64_t timeout_ms)
{
    return evo_timer_start(timer, evo_bridge_get_deadline(timer->bridge, timeout_ms));
}

/* Like evo_timer_start(), for a `deadline_ns` in real time, which several bridges may share. */
static inline int evo_timer_start_at_real_time(struct evo_timer *timer, uint64_t deadline_ns)
{
    uint64_t manual_time_ns = timer->bridge->timers.manual_time_ns;
    if (manual_time_ns && deadline_ns != EVO_NO_DEADLINE)
        deadline_ns = manual_time_ns + evo_get_elapsed_ns(evo_get_time_ns(), deadline_ns);
    return evo_timer_start(timer, deadline_ns);
}

/* If `timer` is already stopped, this is safe even after its bridge was freed. */
void evo_timer_stop(struct evo_timer *timer);

/* Sets the manual clock. The timers that have then expired fire in the next loop iteration. */
void evo_timers_set_manual_time(evo_bridge *bridge, uint64_t time_ns);
/* Returns the earliest deadline of a started timer, or EVO_NO_DEADLINE. */
uint64_t evo_timers_get_next_deadline(const evo_bridge *bridge);

void evo_timers_init(evo_bridge *bridge);
void evo_timers_remove_events(evo_bridge *bridge);
/* Stops the remaining timers and frees the heap. */
void evo_timers_free(evo_bridge *bridge);

#endif
