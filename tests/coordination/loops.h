/* Additional loops, for tests of objects that several loops share. */
#ifndef TESTS_COORDINATION_LOOPS_H
#define TESTS_COORDINATION_LOOPS_H

#include "future/stages.h"

#include <evoffload/coordination.h>

/* Creates a bridge on a new event_base. The calling thread owns it. */
evo_bridge *create_other_bridge(void);
void run_other_loop(evo_bridge *bridge);
/* Frees `bridge` and its event_base. */
void free_other_bridge(evo_bridge *bridge);

/* Starts a chain with `wait_for_capacity` that composes the future from `start`. */
evo_future *start_with_capacity_wait(evo_start_fn start, void *arg);
/* Returns true if the output of evo_write_dump() contains `text`. */
bool dump_contains(const char *text);
/* Starts a shutdown whose `drain_ms` and `grace_ms` are `timeout_ms`, and records its completion in
 * `spy`. */
void start_shutdown(evo_pool *pool, int64_t timeout_ms, struct spy *spy);
/* Starts a drain of `pool` with no deadline, and records its completion in `spy`. */
void start_drain(evo_pool *pool, struct spy *spy);
/* Shuts `pool` down with no time to finish, which abandons its running tasks, and runs the loop. */
void abandon_pool(evo_pool *pool);

#endif
