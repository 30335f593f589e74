/* Prints a plan, to diagnose a failure. */
#include "stress/plan.h"

#include <inttypes.h>
#include <stdio.h>

void plan_print(const struct plan *plan, int indent)
{
    static const char *const kind_names[] = {"ready",   "capacity",    "promise", "using",  "retry",
                                             "all",     "all_settled", "any",     "race",   "stage",
                                             "compose", "fold",        "delay",   "timeout"};
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        fprintf(stderr, "%*s%s %s%s%s: target %d, value_action %d, producer %d, %" PRId64 " ms, ",
                indent, "", step == plan->steps ? "-" : " ", kind_names[step->kind],
                step->is_recovery ? " (recovery)" : "", step->has_deadline ? " (deadline)" : "",
                step->target, step->value_action, step->producer, step->duration_ms);
        fprintf(stderr, "%d attempts, error %d in the first %d\n", step->max_attempts, step->error,
                step->failing_attempt_count);
        for (int i = 0; i < step->child_count; i++)
            plan_print(step->children[i], indent + 4);
    }
}
