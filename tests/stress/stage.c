/* The stage function of the random graphs, with checks of each stage's order and thread. */
#include "stress/round.h"

#include <errno.h>

enum { MAX_REPORTS_PER_STAGE = 3 };

void require_graph_active(const struct graph *graph)
{
    REQUIRE_EQ(graph->completion_count, 0);
    REQUIRE_EQ(LOAD_RELAXED(graph->cancel_result), 0);
}

static void require_state_not_released(const struct chain_run *chain)
{
    REQUIRE_EQ(chain->graph->completion_count, 0);
    for (const struct chain_run *descendant = chain; descendant->parent;
         descendant = descendant->parent)
        if (descendant->plan == descendant->parent->plan->steps[0].children[0])
            REQUIRE_EQ(descendant->parent->release_count, 0);
}

static void enter_pool_stage(struct step_run *run, evo_task *task)
{
    struct graph *graph = run->chain->graph;
    ADD_RELAXED(graph->running_count, 1);
    record_task_entry(graph->round->environment, run->step->target, task, false);
    /* Cancellation can occur after a worker dequeues the stage and before this function runs. */
    int cancel_result = atomic_load_explicit(&graph->cancel_result, memory_order_acquire);
    if (cancel_result) {
        REQUIRE_EQ(cancel_result, EVO_WAS_RUNNING);
        REQUIRE(evo_task_cancelled(task));
    }
}

static void enter_loop_stage(struct step_run *run)
{
    struct chain_run *chain = run->chain;
    require_loop_callback(chain->graph->round);
    require_graph_active(chain->graph);
    if (run->segment == 0)
        REQUIRE_EQ(chain->progress_received, chain->progress_sent);
}

static void require_stage_order(struct step_run *run, evo_task *task)
{
    struct segment *segment = &run->chain->segments[run->segment];
    REQUIRE_EQ(run->run_count++, 0);
    REQUIRE(run->index >= segment->next_index);
    REQUIRE_EQ(evo_task_error(task) < 0, run->step->is_recovery);
    REQUIRE(evo_task_bridge(task) == run->chain->graph->round->bridge);
    if (run->index == segment->next_index + 1 && !run->step->is_recovery)
        REQUIRE(get_time_ns() >= segment->not_before_ns);
}

static void record_stage_end(struct step_run *run)
{
    struct segment *segment = &run->chain->segments[run->segment];
    const struct plan *plan = run->chain->plan;
    segment->next_index = run->index + 1;
    segment->not_before_ns = 0;
    if (segment->next_index < plan->step_count && run->step[1].kind == DELAY)
        segment->not_before_ns = get_time_ns() + run->step[1].duration_ms * NS_PER_MS;
}

void stage_record_progress(uint64_t progress, void *chain_run)
{
    struct chain_run *chain = chain_run;
    require_loop_callback(chain->graph->round);
    require_graph_active(chain->graph);
    REQUIRE(progress >= chain->progress_received);
    chain->progress_received = progress;
}

static void report_progress(struct step_run *run, evo_task *task, uint64_t *rng_state)
{
    struct chain_run *chain = run->chain;
    for (int remaining_count = get_random_below(rng_state, MAX_REPORTS_PER_STAGE + 1);
         remaining_count > 0; remaining_count--) {
        int status = evo_task_progress(task, chain->progress_sent + 1);
        if (status == 0)
            chain->progress_sent++;
        else
            REQUIRE(status == -ENOMEM && chain->graph->round->options.injects_faults);
        delay_randomly(rng_state);
    }
}

static void take_and_destroy_value(evo_task *task)
{
    struct tracked_value *tracked_value = evo_task_take_value(task);
    REQUIRE(!evo_task_value(task));
    if (tracked_value)
        tracked_value->destroy(tracked_value);
}

static void apply_value_action(struct step_run *run, evo_task *task)
{
    struct tracked_value *input = evo_task_value(task);
    uint64_t input_digest = tracked_value_get_digest(input);
    enum value_action action = run->step->value_action;
    if (action == TAKE) {
        take_and_destroy_value(task);
    } else if (action == SET || action == SET_DISPOSED) {
        uint64_t digest = compute_step_digest(run->step, input_digest, evo_task_error(task));
        struct tracked_value *tracked_value = tracked_value_init(run, digest);
        evo_task_set_value(task, tracked_value, tracked_value->destroy);
        REQUIRE_EQ(tracked_value_get_digest(input), input_digest);
    } else if (action != KEEP && input) {
        if (action == TAKE_AND_RESTORE)
            REQUIRE(evo_task_take_value(task) == input);
        evo_task_set_value(task, input, input->destroy);
    }
}

static int fold_results(struct step_run *run, evo_task *task)
{
    bool takes_ownership = run->step->value_action == TAKE;
    evo_results *results = takes_ownership ? evo_task_take_value(task) : evo_task_value(task);
    REQUIRE(results);
    REQUIRE_EQ(evo_results_count(results), run->step[-1].child_count);
    uint64_t combined_digest = 1;
    for (size_t i = 0; i < evo_results_count(results); i++) {
        struct tracked_value *tracked_value = evo_results_value(results, i);
        combined_digest = combine_digest(combined_digest, (uint64_t)evo_results_status(results, i));
        combined_digest = combine_digest(combined_digest, tracked_value_get_digest(tracked_value));
        if (tracked_value && run->step->value_action == TAKE_AND_RESTORE)
            tracked_value->destroy(evo_results_take(results, i));
    }
    if (takes_ownership)
        evo_results_free(results);
    struct tracked_value *tracked_value = tracked_value_init(run, combined_digest);
    evo_task_set_value(task, tracked_value, tracked_value->destroy);
    return 0;
}

static int compose_child_chain(struct step_run *run, evo_task *task, int status)
{
    struct chain_run *chain = run->chain;
    if (status || run->step->value_action == TAKE)
        take_and_destroy_value(task);
    evo_future *next = chain_start_child(chain, run->step->children[0], chain->attempt);
    int compose_status = evo_compose(task, next);
    REQUIRE(compose_status == 0 || round_allows_error(chain->graph->round, compose_status));
    return status ? status : compose_status;
}

static int run_on_loop(struct step_run *run, evo_task *task, int status)
{
    struct round *round = run->chain->graph->round;
    if (run->step->kind == FOLD)
        status = fold_results(run, task);
    else if (run->step->kind == COMPOSE)
        status = compose_child_chain(run, task, status);
    else
        apply_value_action(run, task);
    if (is_one_in(&round->rng_state, 8))
        run_random_action(round);
    return status;
}

static int run_on_pool(struct step_run *run, evo_task *task, int status)
{
    uint64_t rng_state = run->step->id;
    if (is_one_in(&rng_state, 4))
        evo_task_set_label(task, "stage");
    delay_randomly(&rng_state);
    apply_value_action(run, task);
    if (run->chain->plan->reports_progress && run->segment == 0)
        report_progress(run, task, &rng_state);
    if (run->step->target == BLOCKING_POOL) {
        status = evo_task_sleep(task, EVO_FOREVER);
        REQUIRE_EQ(status, EVO_ECANCELED);
    } else if (is_one_in(&rng_state, 24)) {
        evo_task_sleep(task, 1 + get_random_below(&rng_state, 2));
    }
    delay_randomly(&rng_state);
    return status;
}

int run_stage(evo_task *task, void *step_run)
{
    struct step_run *run = step_run;
    struct graph *graph = run->chain->graph;
    bool on_loop = run->step->target == ON_LOOP;
    if (on_loop)
        enter_loop_stage(run);
    else
        enter_pool_stage(run, task);
    require_state_not_released(run->chain);
    require_stage_order(run, task);
    int status = get_step_status(run->step, run->chain->attempt);
    status = on_loop ? run_on_loop(run, task, status) : run_on_pool(run, task, status);
    record_stage_end(run);
    require_state_not_released(run->chain);
    if (!on_loop) {
        record_task_exit(graph->round->environment, run->step->target);
        ADD_RELAXED(graph->running_count, -1);
    }
    return status;
}
