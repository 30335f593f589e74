/* libevent's timer heap reorders equal deadlines, and measures timeouts from the cached time of the
 * loop iteration. So a bridge keeps its timers in its own binary heap, and schedules one libevent
 * timer, `timer_event`, no later than the earliest deadline. Stopping a timer does not reschedule
 * `timer_event`, because most timeouts are stopped before they expire. */
#include "bridge/timer.h"
#include "util/libevent_private.h"

#include <stdlib.h>

/* The children of heap index n are at 2n and 2n + 1. */
enum { ROOT_INDEX = 1, MIN_HEAP_CAPACITY = 16 };

static bool is_earlier(const struct evo_timer *first, const struct evo_timer *second)
{
    return first->deadline_ns != second->deadline_ns
               ? first->deadline_ns < second->deadline_ns
               : first->sequence_number < second->sequence_number;
}

static void set_heap_entry(struct evo_timers *timers, size_t heap_index, struct evo_timer *timer)
{
    timers->heap[heap_index] = timer;
    timer->heap_index = heap_index;
}

/* Moves the empty slot at `hole_index` up or down until `timer` satisfies the heap order there, and
 * stores `timer` in it. */
static void sift_into_heap(struct evo_timers *timers, size_t hole_index, struct evo_timer *timer)
{
    struct evo_timer **heap = timers->heap;
    for (; hole_index > ROOT_INDEX && is_earlier(timer, heap[hole_index / 2]); hole_index /= 2)
        set_heap_entry(timers, hole_index, heap[hole_index / 2]);
    for (size_t child_index; (child_index = 2 * hole_index) <= timers->count;
         hole_index = child_index) {
        child_index +=
            child_index < timers->count && is_earlier(heap[child_index + 1], heap[child_index]);
        if (!is_earlier(heap[child_index], timer))
            break;
        set_heap_entry(timers, hole_index, heap[child_index]);
    }
    set_heap_entry(timers, hole_index, timer);
}

static bool reserve_heap_slot(struct evo_timers *timers)
{
    if (ROOT_INDEX + timers->count < timers->capacity)
        return true;
    size_t capacity = EVO_MAX(2 * timers->capacity, (size_t)MIN_HEAP_CAPACITY);
    struct evo_timer **heap = realloc(timers->heap, capacity * sizeof *heap);
    if (!heap)
        return false;
    timers->heap = heap;
    timers->capacity = capacity;
    return true;
}

static bool schedule_timer_event(struct evo_timers *timers, uint64_t deadline_ns)
{
    if (EVO_UNLIKELY(timers->manual_time_ns)) {
        if (deadline_ns <= timers->manual_time_ns)
            event_active(&timers->timer_event, EV_TIMEOUT, 0);
        return true;
    }
    /* A longer timeout could overflow a 32-bit time_t. on_timer_event() schedules the remainder. */
    const uint64_t max_timeout_ns = EVO_SECOND * 24 * 60 * 60;
    const uint64_t us_per_second = EVO_SECOND / EVO_US;
    uint64_t remaining_ns = evo_get_elapsed_ns(evo_get_time_ns(), deadline_ns);
    uint64_t timeout_us = (EVO_MIN(remaining_ns, max_timeout_ns) + EVO_US - 1) / EVO_US;
    struct timeval timeout = {.tv_sec = (time_t)(timeout_us / us_per_second),
                              .tv_usec = (suseconds_t)(timeout_us % us_per_second)};
    if (event_add(&timers->timer_event, &timeout) != 0)
        return false;
    timers->event_deadline_ns = deadline_ns;
    return true;
}

static void on_timer_event(evutil_socket_t fd, short events, void *bridge_arg)
{
    (void)fd, (void)events;
    evo_bridge *bridge = bridge_arg;
    struct evo_timers *timers = &bridge->timers;
    if (bridge->generation != evo_generation) {
        evo_timers_remove_events(bridge);
        return;
    }
    evo_bridge_bind_to_current_thread(bridge);
    /* Stops evo_timer_start() from scheduling `timer_event` during the loop below. */
    timers->event_deadline_ns = 0;
    bridge->reentrancy_depth++;
    for (uint64_t now_ns = evo_bridge_get_time_ns(bridge);
         timers->count && timers->heap[ROOT_INDEX]->deadline_ns <= now_ns;) {
        struct evo_timer *timer = timers->heap[ROOT_INDEX];
        evo_timer_stop(timer);
        timer->on_expiry(timer);
        /* A hook called fork(), and this is the child process. */
        if (bridge->generation != evo_generation)
            return;
    }
    bridge->reentrancy_depth--;
    timers->event_deadline_ns = EVO_NO_DEADLINE;
    if (timers->count && !schedule_timer_event(timers, timers->heap[ROOT_INDEX]->deadline_ns))
        event_active(&timers->timer_event, EV_TIMEOUT, 0);
}

static void ref_keep_alive(const struct evo_timer *timer)
{
    struct evo_timers *timers = &timer->bridge->timers;
    /* event_add() cannot fail for an event with no descriptor and no timeout. */
    if (timer->keeps_loop_alive && timers->keep_alive_count++ == 0)
        event_add(&timers->keep_alive_event, NULL);
}

static void unref_keep_alive(const struct evo_timer *timer)
{
    struct evo_timers *timers = &timer->bridge->timers;
    if (timer->keeps_loop_alive && --timers->keep_alive_count == 0)
        event_del(&timers->keep_alive_event);
}

void evo_timer_set_keep_alive(struct evo_timer *timer, bool keeps_loop_alive)
{
    if (timer->heap_index)
        unref_keep_alive(timer);
    /* The loop cannot advance a manual clock, so it would wait for such a timer forever. */
    timer->keeps_loop_alive = keeps_loop_alive && !timer->bridge->timers.manual_time_ns;
    if (timer->heap_index)
        ref_keep_alive(timer);
}

void evo_timer_init(struct evo_timer *timer, evo_bridge *bridge,
                    void (*on_expiry)(struct evo_timer *))
{
    *timer = (struct evo_timer){.sequence_number = bridge->timers.next_sequence_number++,
                                .bridge = bridge,
                                .on_expiry = on_expiry};
    evo_timer_set_keep_alive(timer, true);
}

int evo_timer_start(struct evo_timer *timer, uint64_t deadline_ns)
{
    struct evo_timers *timers = &timer->bridge->timers;
    evo_timer_stop(timer);
    timer->deadline_ns = deadline_ns;
    if (deadline_ns == EVO_NO_DEADLINE)
        return 0;
    if (!reserve_heap_slot(timers) ||
        (deadline_ns < timers->event_deadline_ns && !schedule_timer_event(timers, deadline_ns)))
        return -ENOMEM;
    sift_into_heap(timers, ++timers->count, timer);
    ref_keep_alive(timer);
    return 0;
}

void evo_timer_stop(struct evo_timer *timer)
{
    if (!timer->heap_index)
        return;
    struct evo_timers *timers = &timer->bridge->timers;
    struct evo_timer *last_timer = timers->heap[timers->count--];
    if (last_timer != timer)
        sift_into_heap(timers, timer->heap_index, last_timer);
    timer->heap_index = 0;
    unref_keep_alive(timer);
}

uint64_t evo_timers_get_next_deadline(const evo_bridge *bridge)
{
    return bridge->timers.count ? bridge->timers.heap[ROOT_INDEX]->deadline_ns : EVO_NO_DEADLINE;
}

void evo_timers_set_manual_time(evo_bridge *bridge, uint64_t time_ns)
{
    struct evo_timers *timers = &bridge->timers;
    timers->manual_time_ns = EVO_MAX(time_ns, timers->manual_time_ns);
    timers->event_deadline_ns = EVO_NO_DEADLINE;
    schedule_timer_event(timers, evo_timers_get_next_deadline(bridge));
}

void evo_timers_init(evo_bridge *bridge)
{
    struct evo_timers *timers = &bridge->timers;
    timers->event_deadline_ns = EVO_NO_DEADLINE;
    event_assign(&timers->timer_event, bridge->base, -1, 0, on_timer_event, bridge);
    evo_libevent_make_internal(&timers->timer_event);
    event_assign(&timers->keep_alive_event, bridge->base, -1, EV_READ, on_timer_event, bridge);
}

void evo_timers_remove_events(evo_bridge *bridge)
{
    event_del(&bridge->timers.timer_event);
    event_del(&bridge->timers.keep_alive_event);
}

void evo_timers_free(evo_bridge *bridge)
{
    struct evo_timers *timers = &bridge->timers;
    while (timers->count)
        evo_timer_stop(timers->heap[timers->count]);
    free(timers->heap);
}
