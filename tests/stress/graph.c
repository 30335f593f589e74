/* The root chain of a graph: its scope, its cancellation, and comparison of its outcome with the
 * model. */
#include "stress/round.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static int record_outcome(evo_task *task, void *arg)
{
    struct graph *graph = arg;
    require_loop_callback(graph->round);
    require_graph_active(graph);
    graph->observed = true;
    graph->observed_outcome =
        (struct outcome){evo_task_error(task), tracked_value_get_digest(evo_task_value(task))};
    return graph->observed_outcome.status;
}

static bool is_planned_error(int status)
{
    return status == -EIO || status == -ENOENT || status == -EPIPE || status == EVO_ETIMEDOUT ||
           status == EVO_EDROPPED || status == EVO_EEMPTY;
}

static void compare_with_model(struct graph *graph, int status)
{
    struct round *round = graph->round;
    /* A cancelled RETRY or ANY step keeps an error from which it would otherwise have recovered. */
    if (LOAD_RELAXED(graph->cancel_result) &&
        (status == EVO_ECANCELED || is_planned_error(status))) {
        round->round_totals->cancelled_count++;
        return;
    }
    if (round->environment->may_reject || round->options.injects_faults || round->freeing) {
        REQUIRE(status == 0 || is_planned_error(status) || round_allows_error(round, status));
        return;
    }
    struct outcomes expected = predict_outcomes(graph->root_chain->plan, 0);
    struct outcome actual = {status, graph->observed_outcome.digest};
    if (!CHECK(graph->observed ? contains_outcome(&expected, actual)
                               : contains_status(&expected, status))) {
        fprintf(stderr, "    graph %td completed with status %d, digest %" PRIx64 "\n",
                graph - round->graphs, status, actual.digest);
        for (int i = 0; i < expected.count; i++)
            fprintf(stderr, "    the model allows status %d, digest %" PRIx64 "\n",
                    expected.items[i].status, expected.items[i].digest);
        plan_print(graph->root_chain->plan, 4);
        abort();
    }
    round->round_totals->predicted_count += !expected.overflowed;
    round->round_totals->exact_prediction_count += !expected.overflowed && expected.count == 1;
}

static void record_graph_completion(struct graph *graph, int status)
{
    REQUIRE_EQ(graph->completion_count++, 0);
    ADD_RELAXED(graph->atomic_completion_count, 1);
    REQUIRE_EQ(LOAD_RELAXED(graph->running_count), 0);
    REQUIRE(!graph->scope || !graph->scope->drain_callback_count);
    compare_with_model(graph, status);
    if (graph->keeps_bridge_active)
        REQUIRE_EQ(evo_bridge_release(graph->round->bridge), 0);
}

static void on_graph_done(int status, void *arg)
{
    struct graph *graph = arg;
    require_loop_callback(graph->round);
    record_graph_completion(graph, status);
    if (is_one_in(&graph->round->rng_state, 2))
        run_random_action(graph->round);
}

static void join_scope(struct graph *graph)
{
    struct round *round = graph->round;
    struct scope_run *scope = &round->scopes[get_random_below(&round->rng_state, MAX_SCOPES)];
    if (graph->scope || !graph->future || !scope->scope || scope->drain_callback_count)
        return;
    graph->future = evo_in_scope(graph->future, scope->scope);
    graph->scope = scope;
    if (scope->closed)
        graph_record_cancel(graph, EVO_WAS_RUNNING);
}

static void seal_graph(struct graph *graph)
{
    struct round *round = graph->round;
    struct chain_run *chain = graph->root_chain;
    graph->future = chain_extend(chain, graph->future, chain->plan->step_count);
    round->library_call_depth++;
    /* The record_outcome() stages are sometimes omitted, so that a pool stage or a COMPOSE step can
     * be last. */
    if (!is_one_in(&round->rng_state, 3)) {
        graph->future = evo_recover_loop(graph->future, record_outcome, graph);
        graph->future = evo_then_loop(graph->future, record_outcome, graph);
    }
    if (is_one_in(&round->rng_state, 4))
        join_scope(graph);
    graph->sealed = true;
    int status = evo_finally(evo_future_ref(graph->future), on_graph_done, graph);
    round->library_call_depth--;
    REQUIRE_EQ(status == 0, graph->future != NULL);
    if (status) {
        REQUIRE(round_allows_error(round, status));
        record_graph_completion(graph, status);
    }
}

static void seal_graph_from_post(int status, void *arg)
{
    struct graph *graph = arg;
    REQUIRE_EQ(status, 0);
    require_loop_callback(graph->round);
    seal_graph(graph);
}

void graph_start(struct round *round)
{
    if (round->graph_count == round->max_graph_count)
        return;
    struct graph *graph = &round->graphs[round->graph_count++];
    graph->round = round;
    graph_plan_generate(&graph->graph_plan, &round->rng_state,
                        round->environment->may_reject || round->options.injects_faults);
    graph->root_chain = chain_new(graph, NULL, &graph->graph_plan.plans[0]);
    if (round->teardown == EXITS_AFTER_BRIDGE_RELEASE)
        graph->keeps_bridge_active = CHECK_EQ(evo_bridge_hold(round->bridge), 0);
    int initial_step_count =
        1 + get_random_below(&round->rng_state, graph->root_chain->plan->step_count);
    graph->future = chain_extend(graph->root_chain, NULL, initial_step_count);
    if (is_one_in(&round->rng_state, 4))
        join_scope(graph);
    if (!graph->future || !is_one_in(&round->rng_state, 4) ||
        evo_post(round->bridge, seal_graph_from_post, graph) != 0)
        seal_graph(graph);
}

void graph_record_cancel(struct graph *graph, int result)
{
    if (!LOAD_RELAXED(graph->cancel_result))
        atomic_store_explicit(&graph->cancel_result, result, memory_order_release);
}

void graph_cancel(struct graph *graph)
{
    if (!graph->future)
        return;
    graph->round->library_call_depth++;
    int result = evo_cancel(graph->future);
    graph->round->library_call_depth--;
    REQUIRE(result >= EVO_WAS_QUEUED && result <= EVO_WAS_FINISHED);
    if (graph->completion_count)
        REQUIRE_EQ(result, EVO_WAS_FINISHED);
    if (result != EVO_WAS_RUNNING)
        REQUIRE_EQ(LOAD_RELAXED(graph->running_count), 0);
    graph_record_cancel(graph, result);
}

void graph_verify(struct graph *graph)
{
    REQUIRE_EQ(graph->completion_count, 1);
    graph_cancel(graph);
    evo_future_unref(graph->future);
    for (struct chain_run *chain = graph->chains; chain; chain = chain->next)
        chain_verify(chain);
    while (graph->chains) {
        struct chain_run *chain = graph->chains;
        graph->chains = chain->next;
        free(chain);
    }
    graph->round->round_totals->graph_count++;
}
