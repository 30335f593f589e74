/* Runs a scenario repeatedly, failing a different resource acquisition in each run. */
#ifndef STRESS_FAULT_RUN_H
#define STRESS_FAULT_RUN_H

#include "stress/faults.h"

#include <evoffload/evoffload.h>

/* `base`, `bridge` and `pool` are created before fault injection starts. `pool` has no threads
 * yet. */
struct fault_run {
    struct event_base *base;
    evo_bridge *bridge;
    evo_pool *pool;
    int expected_error;       /* The status that the injected fault must cause. */
    int alternative_error;    /* A second valid status, which a scenario may set. */
    atomic_int failure_count; /* Number of nonzero statuses. */
    atomic_int pending_count; /* Callbacks and destructors not yet called. */
};

/* After each run of `scenario`, dispatches the loop until no events remain. Then requires that
 * `pending_count` is 0, that `scenario` succeeds on the same objects without faults, and that no
 * resource has leaked. */
void run_with_each_fault(const char *name, void (*scenario)(struct fault_run *fault_run));

#define SCENARIO(name)                                                                             \
    static void name##_scenario(struct fault_run *fault_run);                                      \
    TEST(name)                                                                                     \
    {                                                                                              \
        run_with_each_fault(#name, name##_scenario);                                               \
    }                                                                                              \
    static void name##_scenario(struct fault_run *fault_run)

/* Both return true on success, and require that a failure has the injected fault's error code. */
bool check_status(struct fault_run *fault_run, int status);
bool check_created(struct fault_run *fault_run, const void *object);
/* Like check_status(), for a call that leads to one record_completion() if it succeeds. */
bool check_submitted(struct fault_run *fault_run, int status);

void record_completion(int status, void *fault_run);
/* Like record_completion(), but EVO_ECANCELED counts as success. */
void record_cancellation(int status, void *fault_run);
void track_future(struct fault_run *fault_run, evo_future *future);
void dispatch_loop(struct fault_run *fault_run);
evo_pool_config get_pool_config(struct fault_run *fault_run);
int do_nothing(evo_task *task, void *arg);

#endif
