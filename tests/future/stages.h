/* Helpers that build chains of spy stages on fixture.bridge. */
#ifndef TESTS_FUTURE_STAGES_H
#define TESTS_FUTURE_STAGES_H

#include "support/fixture.h"

#include <evoffload/future.h>
#include <evoffload/schedule.h>
#include <evoffload/testing.h>

/* A LOOP_TEST whose bridge has a manual clock. */
#define MANUAL_CLOCK_TEST(name) TEST_WITH_FIXTURE(TEST, name, open_loop_with_manual_clock)
void open_loop_with_manual_clock(void);
/* Both advance the manual clock. The second is for tests that keep a task blocked. */
void advance_clock(int64_t duration_ms);
void advance_clock_without_waiting(int64_t duration_ms);

/* Waits until the tasks of fixture.pool have sent their results to the loop. await_idle() returns
 * before that. Uses fixture.gate, which must be closed. */
void await_queued_results(void);

evo_future *submit_spy(evo_pool *pool, struct spy *spy);
/* Submits `spy` to fixture.pool and waits until it has started. */
evo_future *start_spy(struct spy *spy);
evo_future *create_resolved_future(int status);
evo_future *create_ready_with(struct token *token);
/* Returns a future that stays pending for one hour, which is longer than any test. */
evo_future *create_pending(void);

evo_future *add_pool_stage(evo_future *future, struct spy *spy);
evo_future *add_loop_stage(evo_future *future, struct spy *spy);
evo_future *add_loop_recovery(evo_future *future, struct spy *spy);
/* Adds a recovery stage on the loop that opens fixture.gate and propagates the error. */
evo_future *open_gate_on_error(evo_future *future, struct spy *spy);
/* Adds a loop stage that calls evo_compose() with `next`. */
evo_future *add_compose_stage(evo_future *future, evo_future *next);

/* Seals `future` with record_spy_completion() as the final callback. */
void seal_with_spy(evo_future *future, struct spy *spy);
/* Seals `future`, runs the loop, checks that the final callback ran once and returns its status. */
int run_chain(evo_future *future);

#endif
