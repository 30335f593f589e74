/* The library measures ages with the coarse clock, and times only a thread's first 128 submissions
 * in each tick of that clock. */
#ifndef TESTS_TICK_H
#define TESTS_TICK_H

#include "os/clock.h"
#include "support/await.h"

/* Ensures that the calling thread's next 128 submissions are timed. A sleep cannot: the coarse
 * clock stops while the virtual CPU that updates it is descheduled. */
static inline void wait_for_next_clock_tick(void)
{
    uint64_t tick_ns = evo_get_coarse_time_ns();
    AWAIT(evo_get_coarse_time_ns() != tick_ns);
}

#endif
