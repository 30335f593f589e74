/* Compares random graphs of futures with a sequential model. Each round has its own seed:
 *
 *     EVO_TEST_SEED=1000 EVO_TEST_ROUNDS=100000 tests/stress/test_stress graphs
 *
 * The seed determines the initial graphs and the pools. Later choices also depend on thread
 * timing. */
#include "stress/faults.h"
#include "stress/round.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { DEFAULT_ROUND_COUNT = 150 };

struct reconfigurer {
    struct environment *environment;
    uint64_t rng_state;
};

static void *run_reconfigurer(void *arg)
{
    struct reconfigurer *reconfigurer = arg;
    for (int remaining_count = get_random_below(&reconfigurer->rng_state, 8); remaining_count > 0;
         remaining_count--) {
        usleep((useconds_t)get_random_below(&reconfigurer->rng_state, 300));
        if (reconfigurer->environment->may_reject && is_one_in(&reconfigurer->rng_state, 12))
            shut_down_pool(reconfigurer->environment, FIRST_POOL, &reconfigurer->rng_state);
        else
            reconfigure_or_inspect_pool(reconfigurer->environment, FIRST_POOL,
                                        &reconfigurer->rng_state);
    }
    return NULL;
}

static int run_round(uint64_t seed, bool may_reject, bool injects_faults,
                     struct round_totals *round_totals)
{
    struct resource_usage baseline = get_resource_usage();
    uint64_t rng_state = seed;
    struct environment environment;
    environment_init(&environment, &rng_state, may_reject);
    if (injects_faults)
        faults_inject_randomly(harness_get_random(&rng_state),
                               4 << get_random_below(&rng_state, 6));
    struct reconfigurer reconfigurer = {.environment = &environment,
                                        .rng_state = harness_get_random(&rng_state)};
    pthread_t thread = start_thread_or_abort(run_reconfigurer, &reconfigurer);
    round_run(&environment, harness_get_random(&rng_state),
              (struct round_options){.owns_environment = true, .injects_faults = injects_faults},
              round_totals);
    pthread_join(thread, NULL);
    environment_destroy(&environment, NULL);
    int fault_count = faults_stop();
    wait_for_resource_release(baseline);
    return fault_count;
}

static struct round_totals run_rounds(const char *test_name, bool may_reject, bool injects_faults)
{
    struct round_totals round_totals = {0};
    int64_t fault_count = 0;
    int64_t round_count = get_env_integer("EVO_TEST_ROUNDS", DEFAULT_ROUND_COUNT);
    for (uint64_t seed = harness_get_seed(); round_count > 0; seed++, round_count--) {
        begin_case("EVO_TEST_SEED=%" PRIu64 " EVO_TEST_ROUNDS=1 tests/stress/test_stress %s", seed,
                   test_name);
        fault_count += run_round(seed, may_reject, injects_faults, &round_totals);
    }
    printf("\n    %" PRId64 " graphs (%" PRId64 " predicted, %" PRId64 " exactly; %" PRId64
           " cancelled), %" PRId64 " stages, %" PRId64 " values, %" PRId64 " schedules, %" PRId64
           " faults ... ",
           round_totals.graph_count, round_totals.predicted_count,
           round_totals.exact_prediction_count, round_totals.cancelled_count,
           round_totals.stage_count, round_totals.value_count, round_totals.schedule_count,
           fault_count);
    CHECK(!injects_faults || round_totals.graph_count < DEFAULT_ROUND_COUNT || fault_count > 0);
    return round_totals;
}

TEST(graphs_on_pools_with_large_queues_complete_as_the_model_predicts)
{
    struct round_totals round_totals = run_rounds(__func__, false, false);
    CHECK(round_totals.graph_count < DEFAULT_ROUND_COUNT ||
          round_totals.exact_prediction_count > 0);
}

TEST(graphs_complete_once_despite_rejection_and_shutdown)
{
    run_rounds(__func__, true, false);
}

TEST(graphs_complete_once_despite_allocation_and_thread_failures)
{
    run_rounds(__func__, true, true);
}
