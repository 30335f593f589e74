#include "stress/plan.h"

#include <errno.h>
#include <limits.h>

struct planner {
    struct graph_plan *graph_plan;
    uint64_t *rng_state;
};

static const struct plan *generate_plan(struct planner *planner);

static struct step *add_step(struct planner *planner, struct plan *plan, enum step_kind kind)
{
    static const int errors[] = {-EIO, -ENOENT, -EPIPE};
    static const int failing_attempt_counts[] = {0, 0, 0, 0, 0, 0, 0, 1, 2, INT_MAX};
    /* Each duration is either short enough to race with the task, or too long to elapse in a
     * test. */
    static const int64_t durations_ms[] = {0, 1, 2, ONE_HOUR_MS, ONE_HOUR_MS};
    uint64_t *rng_state = planner->rng_state;
    struct step *step = &plan->steps[plan->step_count++];
    *step = (struct step){.kind = kind, .id = harness_get_random(rng_state), .target = ON_LOOP};
    step->error = PICK_RANDOM(rng_state, errors);
    step->failing_attempt_count = PICK_RANDOM(rng_state, failing_attempt_counts);
    step->value_action = (enum value_action)get_random_below(rng_state, VALUE_ACTION_COUNT);
    step->duration_ms = PICK_RANDOM(rng_state, durations_ms);
    return step;
}

static void add_children(struct planner *planner, struct step *step, int child_count)
{
    while (step->child_count < child_count && planner->graph_plan->plan_count < MAX_PLANS)
        step->children[step->child_count++] = generate_plan(planner);
}

static void assign_pool(struct planner *planner, struct step *step)
{
    bool blocks_until_cancelled = is_one_in(planner->rng_state, 25);
    step->target = blocks_until_cancelled
                       ? BLOCKING_POOL
                       : (enum target)get_random_below(planner->rng_state, TARGET_COUNT);
    step->has_deadline = is_one_in(planner->rng_state, 8);
    planner->graph_plan->has_unbounded_step |= blocks_until_cancelled;
}

static void add_source_step(struct planner *planner, struct plan *plan)
{
    static const enum step_kind leaf_kinds[] = {
        STAGE, STAGE, STAGE, STAGE, READY, PROMISE, WAIT_FOR_CAPACITY};
    static const enum step_kind nested_kinds[] = {USING, RETRY, ALL, ALL_SETTLED, ANY, RACE};
    uint64_t *rng_state = planner->rng_state;
    int plan_count = planner->graph_plan->plan_count;
    bool nested = plan_count < MAX_PLANS && is_one_in(rng_state, 2 + plan_count / 3);
    struct step *step = add_step(planner, plan,
                                 nested ? PICK_RANDOM(rng_state, nested_kinds)
                                        : PICK_RANDOM(rng_state, leaf_kinds));
    switch (step->kind) {
    case STAGE:
        assign_pool(planner, step);
        break;
    case READY:
        break;
    case WAIT_FOR_CAPACITY:
        step->target = (enum target)get_random_below(rng_state, TARGET_COUNT);
        break;
    case PROMISE:
        step->producer = (enum producer)get_random_below(rng_state, PRODUCER_COUNT);
        planner->graph_plan->has_unbounded_step |= step->producer == NEVER_COMPLETES;
        break;
    case USING:
    case RETRY:
        step->max_attempts = 1 + get_random_below(rng_state, 3);
        add_children(planner, step, 1);
        break;
    default:
        add_children(planner, step,
                     is_one_in(rng_state, 12) ? 0 : 1 + get_random_below(rng_state, MAX_CHILDREN));
        if (step->kind == ALL || step->kind == ALL_SETTLED)
            add_step(planner, plan, FOLD);
    }
}

static void add_later_step(struct planner *planner, struct plan *plan)
{
    static const enum step_kind kinds[] = {STAGE, STAGE, STAGE, STAGE,   STAGE,
                                           STAGE, STAGE, DELAY, COMPOSE, TIMEOUT};
    uint64_t *rng_state = planner->rng_state;
    struct step *step = add_step(planner, plan, PICK_RANDOM(rng_state, kinds));
    step->is_recovery = is_one_in(rng_state, 4);
    if (step->kind == COMPOSE && planner->graph_plan->plan_count == MAX_PLANS)
        step->kind = STAGE;
    if (step->kind == COMPOSE)
        add_children(planner, step, 1);
    if (step->kind == STAGE && !is_one_in(rng_state, 3))
        assign_pool(planner, step);
    if (step->kind == DELAY && step->duration_ms == ONE_HOUR_MS && is_one_in(rng_state, 3))
        planner->graph_plan->has_unbounded_step = true;
    else if (step->kind == DELAY)
        step->duration_ms = get_random_below(rng_state, 2);
}

static const struct plan *generate_plan(struct planner *planner)
{
    struct plan *plan = &planner->graph_plan->plans[planner->graph_plan->plan_count++];
    *plan = (struct plan){.reports_progress = is_one_in(planner->rng_state, 4)};
    add_source_step(planner, plan);
    /* evo_using() continues the inner chain, which may already have a progress callback. */
    plan->reports_progress &= plan->steps[0].kind != USING;
    for (int remaining_count = get_random_below(planner->rng_state, MAX_STEPS - 2);
         remaining_count > 0; remaining_count--)
        add_later_step(planner, plan);
    return plan;
}

void graph_plan_generate(struct graph_plan *graph_plan, uint64_t *rng_state, bool may_reject)
{
    struct planner planner = {graph_plan, rng_state};
    graph_plan->plan_count = 0;
    graph_plan->has_unbounded_step = false;
    struct outcomes outcomes = predict_outcomes(generate_plan(&planner), 0);
    if (graph_plan->has_unbounded_step &&
        (may_reject || contains_status(&outcomes, STATUS_NEVER_COMPLETES)))
        add_step(&planner, &graph_plan->plans[0], TIMEOUT)->duration_ms =
            1 + get_random_below(rng_state, 4);
}

int get_step_status(const struct step *step, int attempt)
{
    return attempt < step->failing_attempt_count ? step->error : 0;
}

uint64_t combine_digest(uint64_t digest, uint64_t operand)
{
    uint64_t state = digest * 31 + operand;
    return harness_get_random(&state) | 1;
}

uint64_t compute_step_digest(const struct step *step, uint64_t input, int error)
{
    if (step->value_action == SET || step->value_action == SET_DISPOSED)
        return combine_digest(combine_digest(input, step->id), (uint64_t)error);
    return step->value_action == TAKE ? 0 : input;
}
