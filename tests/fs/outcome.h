/* Running a future on the fixture's loop, and recording its status and value. */
#ifndef TESTS_FS_OUTCOME_H
#define TESTS_FS_OUTCOME_H

#include "support/fixture.h"

#include <evoffload/future.h>
#include <stdlib.h>

struct outcome {
    bool is_complete;
    int status;
    void *value; /* The test must free it. */
};

/* Records the status of `future` in `outcome`, and takes its value. Returns `future`, for
 * evo_cancel(). */
evo_future *capture_outcome(struct outcome *outcome, evo_future *future);
/* Like capture_outcome(), but the chain keeps and frees the value. */
evo_future *capture_status(struct outcome *outcome, evo_future *future);
/* Runs the loop until `outcome` is complete, and returns its status. */
int await_completion(struct outcome *outcome);

/* These run the loop until `future` completes. */
struct outcome await_outcome(evo_future *future);
int await_status(evo_future *future);
/* `future` must succeed and have a value. */
void *await_value(evo_future *future);

/* Cancels `future` once its work reaches the fixture's gate, opens the gate, and returns the final
 * status. The gate is then closed again. */
int cancel_at_gate(evo_future *future);

/* Returns true if `result` is NULL, errno is EINVAL and the log contains `expected_message`. Clears
 * the log. */
bool is_invalid_argument(const void *result, const char *expected_message);

/* Open and close the fixture with a loop. Closing checks that no descriptor has leaked. */
void open_leak_checked_fixture(void);
void close_leak_checked_fixture(void);

/* Set while capture_outcome() allocates, so that fault injection skips that allocation. */
extern _Thread_local bool is_adding_capture_stage;

#endif
