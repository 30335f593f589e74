/* The sequential model: the outcomes that future.h specifies for a plan, without cancellation,
 * rejection or injected faults. */
#include "stress/plan.h"

bool contains_status(const struct outcomes *outcomes, int status)
{
    for (int i = 0; i < outcomes->count; i++)
        if (outcomes->items[i].status == status)
            return true;
    return outcomes->overflowed;
}

bool contains_outcome(const struct outcomes *outcomes, struct outcome outcome)
{
    for (int i = 0; i < outcomes->count; i++)
        if (outcomes->items[i].status == outcome.status &&
            outcomes->items[i].digest == outcome.digest)
            return true;
    return outcomes->overflowed;
}

static void add_outcome(struct outcomes *outcomes, int status, uint64_t digest)
{
    struct outcome outcome = {status, digest};
    if (contains_outcome(outcomes, outcome))
        return;
    if (outcomes->count == MAX_OUTCOMES)
        outcomes->overflowed = true;
    else
        outcomes->items[outcomes->count++] = outcome;
}

static void add_plan_outcomes(struct outcomes *outcomes, const struct plan *plan, int attempt)
{
    struct outcomes plan_outcomes = predict_outcomes(plan, attempt);
    for (int i = 0; i < plan_outcomes.count; i++)
        add_outcome(outcomes, plan_outcomes.items[i].status, plan_outcomes.items[i].digest);
    outcomes->overflowed |= plan_outcomes.overflowed;
}

static void add_retry_outcomes(struct outcomes *outcomes, const struct step *step)
{
    bool can_retry = true;
    for (int attempt = 0; can_retry; attempt++) {
        struct outcomes attempt_outcomes = predict_outcomes(step->children[0], attempt);
        outcomes->overflowed |= attempt_outcomes.overflowed;
        can_retry = false;
        for (int i = 0; i < attempt_outcomes.count; i++) {
            if (attempt_outcomes.items[i].status < 0 && attempt + 1 < step->max_attempts)
                can_retry = true;
            else
                add_outcome(outcomes, attempt_outcomes.items[i].status,
                            attempt_outcomes.items[i].digest);
        }
    }
}

/* Adds the outcomes of combinator `step` for every completion order of `child_outcomes`. */
static void add_combinator_outcomes(struct outcomes *outcomes, const struct step *step,
                                    const struct outcome *child_outcomes)
{
    bool requires_all = step->kind == ALL || step->kind == ALL_SETTLED;
    bool resolves_early = false;
    bool has_unbounded_child = false;
    uint64_t combined_digest = 1;
    for (int i = 0; i < step->child_count; i++) {
        int status = child_outcomes[i].status;
        has_unbounded_child |= status == STATUS_NEVER_COMPLETES;
        combined_digest = combine_digest(combine_digest(combined_digest, (uint64_t)status),
                                         status ? 0 : child_outcomes[i].digest);
        bool resolves_with_value = status == 0 && !requires_all;
        bool resolves_with_error = status < 0 && (step->kind == ALL || step->kind == RACE);
        if (resolves_with_value || (resolves_with_error && step->kind == RACE))
            add_outcome(outcomes, status, child_outcomes[i].digest);
        else if (resolves_with_error)
            add_outcome(outcomes, status, 0);
        resolves_early |= resolves_with_value || resolves_with_error;
    }
    if (resolves_early)
        return;
    if (has_unbounded_child)
        add_outcome(outcomes, STATUS_NEVER_COMPLETES, 0);
    else if (requires_all)
        add_outcome(outcomes, 0, combined_digest);
    else if (step->child_count == 0)
        add_outcome(outcomes, EVO_EEMPTY, 0);
    else
        for (int i = 0; i < step->child_count; i++)
            add_outcome(outcomes, child_outcomes[i].status, 0);
}

static void add_combinations(struct outcomes *outcomes, const struct step *step, int attempt,
                             struct outcome *child_outcomes, int child_index)
{
    if (child_index == step->child_count) {
        add_combinator_outcomes(outcomes, step, child_outcomes);
        return;
    }
    struct outcomes possible_outcomes = predict_outcomes(step->children[child_index], attempt);
    outcomes->overflowed |= possible_outcomes.overflowed;
    for (int i = 0; i < possible_outcomes.count && !outcomes->overflowed; i++) {
        child_outcomes[child_index] = possible_outcomes.items[i];
        add_combinations(outcomes, step, attempt, child_outcomes, child_index + 1);
    }
}

static void add_stage_outcomes(struct outcomes *outcomes, const struct step *step, int attempt,
                               struct outcome previous)
{
    int status = get_step_status(step, attempt);
    if (step->has_deadline && step->duration_ms != ONE_HOUR_MS)
        add_outcome(outcomes, EVO_ETIMEDOUT, previous.digest);
    if (step->target == BLOCKING_POOL)
        add_outcome(outcomes, STATUS_NEVER_COMPLETES, 0);
    else if (step->kind != COMPOSE)
        add_outcome(outcomes, status, compute_step_digest(step, previous.digest, previous.status));
    else if (status)
        add_outcome(outcomes, status, 0);
    else
        add_plan_outcomes(outcomes, step->children[0], attempt);
}

static void add_step_outcomes(struct outcomes *outcomes, const struct step *step, int attempt,
                              struct outcome previous)
{
    struct outcome child_outcomes[MAX_CHILDREN];
    switch (step->kind) {
    case PROMISE:
    case READY:
        if (step->producer == DROPS_PROMISE)
            add_outcome(outcomes, EVO_EDROPPED, 0);
        else if (step->producer == NEVER_COMPLETES)
            add_outcome(outcomes, STATUS_NEVER_COMPLETES, 0);
        else
            add_outcome(outcomes, get_step_status(step, attempt), compute_step_digest(step, 0, 0));
        return;
    case USING:
        add_plan_outcomes(outcomes, step->children[0], attempt);
        return;
    case RETRY:
        add_retry_outcomes(outcomes, step);
        return;
    case ALL:
    case ALL_SETTLED:
    case ANY:
    case RACE:
        add_combinations(outcomes, step, attempt, child_outcomes, 0);
        return;
    case STAGE:
    case COMPOSE:
        if (step->is_recovery ? previous.status >= 0 : previous.status != 0)
            break;
        add_stage_outcomes(outcomes, step, attempt, previous);
        return;
    case DELAY:
        if (previous.status == 0 && step->duration_ms == ONE_HOUR_MS)
            previous = (struct outcome){STATUS_NEVER_COMPLETES, 0};
        break;
    case TIMEOUT:
        if (step->duration_ms == ONE_HOUR_MS)
            break;
        add_outcome(outcomes, EVO_ETIMEDOUT, 0);
        if (previous.status == STATUS_NEVER_COMPLETES)
            return;
        break;
    case WAIT_FOR_CAPACITY:
    case FOLD:
        break;
    }
    add_outcome(outcomes, previous.status, previous.digest);
}

struct outcomes predict_outcomes(const struct plan *plan, int attempt)
{
    struct outcomes previous = {.count = 1};
    for (int i = 0; i < plan->step_count; i++) {
        struct outcomes next = {.overflowed = previous.overflowed};
        for (int j = 0; j < previous.count; j++)
            add_step_outcomes(&next, &plan->steps[i], attempt, previous.items[j]);
        previous = next;
    }
    return previous;
}
