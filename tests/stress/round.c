#include "stress/round.h"
#include "os/thread.h"
#include "stress/faults.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

void require_loop_callback(const struct round *round)
{
    REQUIRE(pthread_equal(pthread_self(), round->loop_thread));
    REQUIRE(evo_on_loop_thread());
    REQUIRE_EQ(round->library_call_depth, 0);
}

bool round_allows_error(const struct round *round, int status)
{
    if (round->options.injects_faults && (status == -ENOMEM || status == -EAGAIN))
        return true;
    if (round->freeing && (status == EVO_ESHUTDOWN || status == EVO_ECANCELED))
        return true;
    if (round->environment->may_reject && is_rejection_status(status))
        return true;
    for (int target = 0; target < TARGET_COUNT; target++)
        if (!round->environment->targets[target] && status == -EINVAL)
            return true;
    return false;
}

static void on_action_post(int status, void *arg)
{
    struct round *round = arg;
    REQUIRE_EQ(status, 0);
    require_loop_callback(round);
    delay_randomly(&round->rng_state);
    run_random_action(round);
    if (round->remaining_post_count-- > 0) {
        status = evo_post(round->bridge, on_action_post, round);
        REQUIRE(status == 0 || round_allows_error(round, status));
    }
}

/* Runs random actions from a libevent callback that does not belong to the bridge. */
static void on_action_timer(evutil_socket_t fd, short events, void *arg)
{
    (void)fd, (void)events;
    struct round *round = arg;
    for (int i = 0; i < 3 && !round->freeing; i++)
        run_random_action(round);
}

static void *dispatch_round_loop(void *arg)
{
    struct round *round = arg;
    if (!pthread_equal(round->loop_thread, pthread_self())) {
        round->loop_thread = pthread_self();
        REQUIRE_EQ(evo_bridge_attach(round->bridge), 0);
    }
    dispatch_or_abort(round->base);
    return NULL;
}

static void *run_loop_thread(void *round)
{
    evo_thread_begin("round-loop"); /* A round may run in a forked child. */
    return dispatch_round_loop(round);
}

static void start_work(struct round *round)
{
    for (int i = 0; i < MAX_SCOPES; i++) {
        round->scopes[i] = (struct scope_run){.round = round};
        round->scopes[i].scope = evo_scope_new(round->bridge);
        REQUIRE(round->scopes[i].scope || round_allows_error(round, -errno));
    }
    round->max_graph_count = 1 + get_random_below(&round->rng_state, MAX_GRAPHS);
    for (int remaining_count = 1 + get_random_below(&round->rng_state, round->max_graph_count);
         remaining_count > 0; remaining_count--)
        graph_start(round);
    round->remaining_post_count = get_random_below(&round->rng_state, 12);
    if (round->remaining_post_count) {
        int status = evo_post(round->bridge, on_action_post, round);
        REQUIRE(status == 0 || round_allows_error(round, status));
    }
}

static void run_loop(struct round *round)
{
    if (is_one_in(&round->rng_state, 8)) {
        pthread_t thread = start_thread_or_abort(run_loop_thread, round);
        pthread_join(thread, NULL);
        round->loop_thread = pthread_self();
    } else if (round->teardown != BREAKS_LOOP || !is_one_in(&round->rng_state, 4)) {
        dispatch_round_loop(round);
    }
    if (round->teardown != BREAKS_LOOP)
        for (int i = 0; i < round->graph_count; i++)
            REQUIRE_EQ(round->graphs[i].completion_count, 1);
    if (!round->freeing) {
        round->freeing = true;
        evo_bridge_free(round->bridge);
    }
    REQUIRE(!evo_on_loop_thread());
}

static void verify_round(struct round *round)
{
    for (int i = 0; i < round->graph_count; i++)
        graph_verify(&round->graphs[i]);
    for (int i = 0; i < MAX_SCHEDULES; i++)
        schedule_run_verify(&round->schedule_runs[i]);
    for (int i = 0; i < MAX_SCOPES; i++)
        REQUIRE_EQ(round->scopes[i].drain_callback_count, round->scopes[i].closed);
    REQUIRE_EQ(round->pending_shutdown_count, 0);
}

void round_run(struct environment *environment, uint64_t seed, struct round_options options,
               struct round_totals *round_totals)
{
    static const enum teardown teardown_modes[] = {EXITS_WHEN_IDLE, EXITS_WHEN_IDLE,
                                                   EXITS_AFTER_BRIDGE_RELEASE, BREAKS_LOOP,
                                                   FREES_IN_CALLBACK};
    struct round *round = allocate_or_abort(sizeof *round);
    round->environment = environment;
    round->options = options;
    round->round_totals = round_totals;
    round->rng_state = seed;
    round->loop_thread = pthread_self();
    round->teardown = PICK_RANDOM(&round->rng_state, teardown_modes);

    faults_exempt_thread(true);
    round->base = create_base_or_abort(is_one_in(&round->rng_state, 2));
    round->bridge = evo_bridge_new(round->base);
    struct event *timer = evtimer_new(round->base, on_action_timer, round);
    REQUIRE(round->bridge && timer);
    if (is_one_in(&round->rng_state, 2))
        REQUIRE_EQ(
            evtimer_add(timer, &((struct timeval){0, get_random_below(&round->rng_state, 2000)})),
            0);
    faults_exempt_thread(false);

    start_work(round);
    run_loop(round);
    event_free(timer);
    event_base_free(round->base);
    verify_round(round);
    free(round);
}
