/* A plan describes a graph of futures as plain data. graph.c executes the plan with the library,
 * and predict.c computes its possible outcomes without the library. */
#ifndef STRESS_PLAN_H
#define STRESS_PLAN_H

#include "stress/environment.h"

enum { MAX_STEPS = 8, MAX_CHILDREN = 3, MAX_PLANS = 12, MAX_OUTCOMES = 48 };

enum step_kind {
    /* A chain's first step is one of these, or a STAGE on a pool. */
    READY,
    WAIT_FOR_CAPACITY,
    PROMISE,
    USING,
    RETRY,
    ALL,
    ALL_SETTLED,
    ANY,
    RACE,
    /* Later steps. */
    STAGE,
    COMPOSE,
    FOLD, /* converts an evo_results to a tracked_value */
    DELAY,
    TIMEOUT
};

enum value_action { KEEP, SET, SET_DISPOSED, TAKE, TAKE_AND_RESTORE, SET_SAME, VALUE_ACTION_COUNT };

enum producer {
    COMPLETES_SYNCHRONOUSLY,
    COMPLETES_ON_WORKER,
    DROPS_PROMISE,
    NEVER_COMPLETES,
    PRODUCER_COUNT
};

struct step {
    enum step_kind kind;
    uint64_t id;
    enum target target;
    bool is_recovery;
    int error;
    /* The step returns `error` in this many attempts of the innermost enclosing RETRY. */
    int failing_attempt_count;
    enum value_action value_action;
    enum producer producer;
    bool has_deadline;
    int64_t duration_ms;
    int max_attempts;
    int child_count;
    const struct plan *children[MAX_CHILDREN];
};

struct plan {
    int step_count;
    bool reports_progress;
    struct step steps[MAX_STEPS];
};

/* The chains of one graph. plans[0] is the root chain. */
struct graph_plan {
    int plan_count;
    bool has_unbounded_step;
    struct plan plans[MAX_PLANS];
};

/* Generates a random graph that completes without being cancelled. If `may_reject` is true, the
 * graph completes regardless of which stages are rejected. */
void graph_plan_generate(struct graph_plan *graph_plan, uint64_t *rng_state, bool may_reject);

void plan_print(const struct plan *plan, int indent);

int get_step_status(const struct step *step, int attempt);
/* A value's digest is a hash of the steps that produced the value. Digest 0 means no value. */
uint64_t combine_digest(uint64_t digest, uint64_t operand);
uint64_t compute_step_digest(const struct step *step, uint64_t input, int error);

enum { STATUS_NEVER_COMPLETES = 1 };

struct outcome {
    int status;
    uint64_t digest;
};

/* The set of valid outcomes; races and short deadlines permit more than one. A set that has
 * `overflowed` MAX_OUTCOMES contains every outcome. */
struct outcomes {
    bool overflowed;
    int count;
    struct outcome items[MAX_OUTCOMES];
};

struct outcomes predict_outcomes(const struct plan *plan, int attempt);
bool contains_status(const struct outcomes *outcomes, int status);
bool contains_outcome(const struct outcomes *outcomes, struct outcome outcome);

#endif
