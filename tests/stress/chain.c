/* Builds the chain of futures that a plan describes. */
#include "stress/faults.h"
#include "stress/round.h"

struct chain_run *chain_new(struct graph *graph, struct chain_run *parent, const struct plan *plan)
{
    struct chain_run *chain = allocate_or_abort(sizeof *chain);
    chain->next = graph->chains;
    chain->parent = parent;
    chain->graph = graph;
    chain->plan = plan;
    graph->chains = chain;
    for (int i = 0, segment = 0; i < plan->step_count; i++) {
        segment += plan->steps[i].kind == TIMEOUT;
        chain->steps[i].step = &plan->steps[i];
        chain->steps[i].chain = chain;
        chain->steps[i].index = i;
        chain->steps[i].segment = segment;
    }
    return chain;
}

evo_future *chain_start_child(struct chain_run *parent, const struct plan *plan, int attempt)
{
    struct chain_run *child = chain_new(parent->graph, parent, plan);
    child->attempt = attempt;
    return chain_extend(child, NULL, plan->step_count);
}

static evo_future *start_inner_chain(evo_bridge *bridge, void *arg)
{
    struct chain_run *chain = arg;
    const struct step *step = &chain->plan->steps[0];
    struct round *round = chain->graph->round;
    REQUIRE(bridge == round->bridge && pthread_equal(pthread_self(), round->loop_thread));
    int attempt_index = chain->started_child_count++;
    REQUIRE(attempt_index < (step->kind == RETRY ? step->max_attempts : 1));
    if (!round->library_call_depth)
        require_graph_active(chain->graph);
    return chain_start_child(chain, step->children[0],
                             step->kind == RETRY ? attempt_index : chain->attempt);
}

static void release_state(void *arg)
{
    struct chain_run *chain = arg;
    REQUIRE(pthread_equal(pthread_self(), chain->graph->round->loop_thread));
    REQUIRE_EQ(chain->graph->completion_count, 0);
    REQUIRE_EQ(chain->release_count++, 0);
}

static struct tracked_value *create_source_value(struct chain_run *chain)
{
    return tracked_value_init(&chain->steps[0], compute_step_digest(&chain->plan->steps[0], 0, 0));
}

static evo_future *start_ready(struct chain_run *chain, evo_bridge *bridge)
{
    struct tracked_value *tracked_value = create_source_value(chain);
    int status = get_step_status(&chain->plan->steps[0], chain->attempt);
    evo_future *future =
        evo_ready(bridge, status, tracked_value, tracked_value ? tracked_value->destroy : NULL);
    if (tracked_value)
        tracked_value->has_no_owner = !future;
    return future;
}

static int complete_promise(struct chain_run *chain)
{
    struct tracked_value *tracked_value = create_source_value(chain);
    int status = get_step_status(&chain->plan->steps[0], chain->attempt);
    int result = evo_promise_complete(chain->promise, status, tracked_value,
                                      tracked_value ? tracked_value->destroy : NULL);
    REQUIRE(result == 0 || result == EVO_ECANCELED);
    if (tracked_value)
        tracked_value->has_no_owner = result != 0;
    return result;
}

static int run_producer(evo_task *task, void *arg)
{
    struct chain_run *chain = arg;
    uint64_t rng_state = chain->plan->steps[0].id;
    if (task)
        delay_randomly(&rng_state);
    if (chain->plan->steps[0].producer == DROPS_PROMISE)
        evo_promise_free(chain->promise);
    else
        complete_promise(chain);
    atomic_store(&chain->finished_producer_count, 1);
    return 0;
}

static void on_promise_cancel(void *arg)
{
    struct chain_run *chain = arg;
    const struct step *step = &chain->plan->steps[0];
    REQUIRE(pthread_equal(pthread_self(), chain->graph->round->loop_thread));
    REQUIRE_EQ(chain->graph->completion_count, 0);
    REQUIRE_EQ(chain->cancel_callback_count++, 0);
    REQUIRE(step->producer != COMPLETES_SYNCHRONOUSLY);
    if (step->producer == NEVER_COMPLETES && step->id % 2) {
        evo_promise_free(chain->promise);
        chain->promise = NULL;
    }
}

static evo_future *start_promise(struct chain_run *chain, evo_bridge *bridge)
{
    enum producer producer = chain->plan->steps[0].producer;
    evo_future *future = evo_promise_new(bridge, &chain->promise, on_promise_cancel, chain);
    REQUIRE_EQ(!future, !chain->promise);
    if (!future || producer == NEVER_COMPLETES)
        return future;
    ADD_RELAXED(chain->started_producer_count, 1);
    evo_pool *producer_pool = chain->graph->round->environment->targets[PRODUCER_POOL];
    if (producer == COMPLETES_SYNCHRONOUSLY || evo_execute(producer_pool, run_producer, chain) != 0)
        run_producer(NULL, chain);
    return future;
}

static evo_future *start_combinator(struct chain_run *chain, evo_bridge *bridge)
{
    const struct step *step = &chain->plan->steps[0];
    evo_future *children[MAX_CHILDREN] = {0};
    size_t child_count = (size_t)step->child_count;
    for (size_t i = 0; i < child_count; i++)
        children[i] = chain_start_child(chain, step->children[i], chain->attempt);
    if (step->kind == ALL)
        return evo_all(bridge, children, child_count);
    if (step->kind == ALL_SETTLED)
        return evo_all_settled(bridge, children, child_count);
    return step->kind == ANY ? evo_any(bridge, children, child_count)
                             : evo_race(bridge, children, child_count);
}

static evo_future *add_stage(struct step_run *step_run, evo_future *future)
{
    const struct step *step = step_run->step;
    struct round *round = step_run->chain->graph->round;
    if (step->target == ON_LOOP)
        return (step->is_recovery ? evo_recover_loop : evo_then_loop)(future, run_stage, step_run);
    evo_pool *pool = round->environment->targets[step->target];
    if (step_run->index == 0)
        future = evo_submit(round->bridge, pool, run_stage, step_run);
    else
        future = (step->is_recovery ? evo_recover_pool : evo_then_pool)(future, pool, run_stage,
                                                                        step_run);
    return step->has_deadline ? evo_queue_deadline(future, step->duration_ms) : future;
}

static evo_future *add_step(struct step_run *step_run, evo_future *future)
{
    const struct step *step = step_run->step;
    struct chain_run *chain = step_run->chain;
    struct round *round = chain->graph->round;
    evo_retry_config retry_config = {.attempts = step->max_attempts, .backoff_ms = 1};
    switch (step->kind) {
    case READY:
        return start_ready(chain, round->bridge);
    case WAIT_FOR_CAPACITY:
        return evo_room(round->bridge, round->environment->targets[step->target]);
    case PROMISE:
        return start_promise(chain, round->bridge);
    case USING:
        return evo_using(round->bridge, start_inner_chain, chain, release_state);
    case RETRY:
        return evo_retry(round->bridge, start_inner_chain, chain, &retry_config);
    case DELAY:
        return evo_delay(future, step->duration_ms);
    case TIMEOUT:
        return evo_timeout(future, step->duration_ms);
    case STAGE:
    case COMPOSE:
    case FOLD:
        return add_stage(step_run, future);
    default:
        return start_combinator(chain, round->bridge);
    }
}

/* Adds steps to `future` until `chain` has `step_count` steps. */
evo_future *chain_extend(struct chain_run *chain, evo_future *future, int step_count)
{
    struct round *round = chain->graph->round;
    round->library_call_depth++;
    while (chain->added_step_count < step_count) {
        int index = chain->added_step_count++;
        bool had_future = future;
        future = add_step(&chain->steps[index], future);
        REQUIRE(index == 0 || had_future == (future != NULL));
        if (index == 0 && chain->plan->reports_progress)
            future = evo_on_progress(future, stage_record_progress, chain);
        /* The delay lets the running stage finish before, during or after the next add_step(). */
        if (future && is_one_in(&round->rng_state, 4))
            delay_randomly(&round->rng_state);
    }
    round->library_call_depth--;
    return future;
}

/* Called after the bridge has been freed. */
void chain_verify(struct chain_run *chain)
{
    const struct step *source = &chain->plan->steps[0];
    wait_for_count(&chain->finished_producer_count, LOAD_RELAXED(chain->started_producer_count));
    if (source->producer == NEVER_COMPLETES && chain->promise) {
        REQUIRE_EQ(chain->cancel_callback_count, 1);
        REQUIRE_EQ(complete_promise(chain), EVO_ECANCELED);
    }
    REQUIRE_EQ(chain->release_count, source->kind == USING);
    for (int i = 0; i < chain->plan->step_count; i++) {
        tracked_value_verify(&chain->steps[i].tracked_value);
        chain->graph->round->round_totals->stage_count += chain->steps[i].run_count;
    }
}
