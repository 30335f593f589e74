/* Random actions that a round applies to its own graphs, schedules and pools, from any loop
 * callback. */
#include "stress/round.h"

#include <errno.h>
#include <event2/event.h>

static void on_scope_drained(int status, void *arg)
{
    struct scope_run *scope = arg;
    struct round *round = scope->round;
    require_loop_callback(round);
    REQUIRE_EQ(status, 0);
    REQUIRE_EQ(scope->drain_callback_count++, 0);
    for (int i = 0; i < round->graph_count; i++)
        if (round->graphs[i].scope == scope)
            REQUIRE_EQ(round->graphs[i].completion_count, 1);
}

static void close_scope(struct round *round)
{
    struct scope_run *scope = &round->scopes[get_random_below(&round->rng_state, MAX_SCOPES)];
    if (!scope->scope || scope->drain_callback_count)
        return;
    round->library_call_depth++;
    REQUIRE_EQ(evo_scope_close(scope->scope, on_scope_drained, scope),
               scope->closed ? -EALREADY : 0);
    round->library_call_depth--;
    scope->closed = true;
    for (int i = 0; i < round->graph_count; i++)
        if (round->graphs[i].scope == scope)
            graph_record_cancel(&round->graphs[i], EVO_WAS_RUNNING);
}

static void cancel_graph(struct round *round)
{
    if (round->graph_count)
        graph_cancel(&round->graphs[get_random_below(&round->rng_state, round->graph_count)]);
}

static void start_or_cancel_schedule(struct round *round)
{
    struct schedule_run *schedule_run =
        &round->schedule_runs[get_random_below(&round->rng_state, MAX_SCHEDULES)];
    schedule_run_cancel(schedule_run);
    schedule_run_start(schedule_run, round);
}

static void reconfigure_random_pool(struct round *round)
{
    enum target pool = (enum target)get_random_below(&round->rng_state, POOL_COUNT);
    if (round->environment->targets[pool])
        reconfigure_or_inspect_pool(round->environment, pool, &round->rng_state);
}

static void on_shutdown_done(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                             void *arg)
{
    struct round *round = arg;
    require_loop_callback(round);
    if (status == EVO_ETIMEDOUT)
        REQUIRE(round->teardown == EXITS_AFTER_BRIDGE_RELEASE && (stuck_count == 0 || stuck_tasks));
    else
        REQUIRE(stuck_count == 0 && (status == 0 || (status == EVO_ECANCELED && round->freeing)));
    REQUIRE(round->pending_shutdown_count-- > 0);
}

static void shut_down_random_pool(struct round *round)
{
    uint64_t *rng_state = &round->rng_state;
    enum target pool = (enum target)get_random_below(rng_state, POOL_COUNT);
    if (!round->environment->may_reject || !round->options.owns_environment ||
        !round->environment->targets[pool])
        return;
    if (is_one_in(rng_state, 2)) {
        shut_down_pool(round->environment, pool, rng_state);
        return;
    }
    /* An abandoned task's completion callback runs only while the bridge exists. */
    bool abandons_tasks = round->teardown == EXITS_AFTER_BRIDGE_RELEASE;
    int status = evo_pool_shutdown_async(round->bridge, round->environment->targets[pool],
                                         get_random_below(rng_state, 2),
                                         abandons_tasks ? 0 : EVO_FOREVER, on_shutdown_done, round);
    REQUIRE(status == 0 || round_allows_error(round, status));
    round->pending_shutdown_count += status == 0;
}

/* Stages added later for the freed target get a NULL pool. FIRST_POOL is never freed, because
 * another thread uses it. */
static void free_pool_or_lane(struct round *round)
{
    if (!round->environment->may_reject || !round->options.owns_environment ||
        round->teardown == EXITS_AFTER_BRIDGE_RELEASE)
        return;
    int target = SECOND_POOL + get_random_below(&round->rng_state, TARGET_COUNT - SECOND_POOL);
    int status = evo_pool_free(round->environment->targets[target]);
    REQUIRE(status == 0 || (status == EVO_EBLOCKING && target == SECOND_POOL));
    if (status == 0)
        round->environment->targets[target] = NULL;
}

static void tear_down_loop(struct round *round)
{
    if (round->teardown == BREAKS_LOOP) {
        event_base_loopbreak(round->base);
    } else if (round->teardown == FREES_IN_CALLBACK && !round->freeing) {
        round->freeing = true;
        evo_bridge_free(round->bridge);
    }
}

void run_random_action(struct round *round)
{
    static const struct {
        int weight;
        void (*run)(struct round *round);
    } actions[] = {
        {12, graph_start},
        {5, cancel_graph},
        {2, close_scope},
        {5, reconfigure_random_pool},
        {3, start_or_cancel_schedule},
        {1, shut_down_random_pool},
        {1, free_pool_or_lane},
        {3, tear_down_loop},
    };
    int total_weight = 0;
    for (int i = 0; i < COUNT_OF(actions); i++)
        total_weight += actions[i].weight;
    int action_index = 0;
    for (int remaining_weight = get_random_below(&round->rng_state, total_weight);
         remaining_weight >= actions[action_index].weight; action_index++)
        remaining_weight -= actions[action_index].weight;
    actions[action_index].run(round);
}
