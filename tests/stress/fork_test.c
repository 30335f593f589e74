/* Forks while other threads are inside the library, holding its locks. */
#include "stress/workload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* A sanitizer's internal locks can remain locked in the child, so a sanitized child must not
 * allocate or create threads. This weak symbol is non-NULL in sanitized builds. */
extern void __sanitizer_set_death_callback(void (*callback)(void)) __attribute__((weak));

enum { CHILD_TIMEOUT_S = 50, TICK_COUNT = 10 };

static int passed_child_count;

static void abort_if_called(int status, void *arg)
{
    (void)status, (void)arg;
    abort();
}

static void require_inherited_objects_fail(struct workload *workload, unsigned used_target_mask)
{
    evo_pool_stats stats;
    for (int target = 0; target < ON_LOOP; target++) {
        if (!(used_target_mask >> target & 1))
            continue;
        evo_pool *pool = workload->environment.targets[target];
        REQUIRE_EQ(evo_execute(pool, run_recorded_task, NULL), EVO_EFORKED);
        REQUIRE_EQ(evo_offload(workload->bridge, pool, run_recorded_task, abort_if_called, NULL),
                   EVO_EFORKED);
        REQUIRE_EQ(evo_pool_get_stats(pool, &stats), EVO_EFORKED);
    }
    REQUIRE_EQ(evo_post(workload->bridge, abort_if_called, NULL), EVO_EFORKED);
}

static void replace_inherited_objects(struct workload *workload)
{
    evo_bridge_free(workload->bridge);
    for (int target = 0; target < ON_LOOP; target++)
        REQUIRE_EQ(evo_pool_free(workload->environment.targets[target]), 0);
    struct environment environment;
    struct round_totals round_totals = {0};
    environment_init(&environment, &workload->rng_state, false);
    round_run(&environment, workload->rng_state, (struct round_options){.owns_environment = true},
              &round_totals);
    environment_destroy(&environment, NULL);
}

static void ignore_post(int status, void *unused)
{
    (void)status, (void)unused;
}

/* An object that was unused before fork() remains usable in the child. Uses the bridge, waits until
 * at least one target has received a task, and returns a bit mask of the targets that have. */
static unsigned wait_for_used_targets(struct workload *workload)
{
    REQUIRE_EQ(evo_post(workload->bridge, ignore_post, NULL), 0);
    unsigned used_target_mask = 0;
    for (int target = 0; target < ON_LOOP || !used_target_mask; target++) {
        evo_pool_stats stats;
        REQUIRE_EQ(evo_pool_get_stats(workload->environment.targets[target % ON_LOOP], &stats), 0);
        used_target_mask |= (unsigned)(stats.submitted > 0) << target % ON_LOOP;
    }
    return used_target_mask;
}

static void fork_and_wait(struct workload *workload)
{
    unsigned used_target_mask = wait_for_used_targets(workload);
    pid_t child_pid = fork();
    REQUIRE(child_pid >= 0);
    if (child_pid == 0) {
        alarm(CHILD_TIMEOUT_S);
        require_inherited_objects_fail(workload, used_target_mask);
        if (!__sanitizer_set_death_callback)
            replace_inherited_objects(workload);
        _exit(EXIT_SUCCESS);
    }
    int status;
    REQUIRE_EQ(waitpid(child_pid, &status, 0), child_pid);
    REQUIRE_EQ(status, 0);
    passed_child_count++;
}

TEST(fork_under_load_lets_the_child_create_new_pools_and_loses_no_parent_task)
{
    struct workload_totals totals = {0};
    int64_t workload_count = get_env_integer("EVO_TEST_ROUNDS", 2);
    for (int64_t i = 0; i < workload_count; i++) {
        uint64_t seed = harness_get_seed() + (uint64_t)i;
        begin_case("EVO_TEST_SEED=%" PRIu64 " tests/stress/test_stress %s", seed, __func__);
        workload_run(seed, TICK_COUNT, fork_and_wait, &totals);
    }
    CHECK_EQ(passed_child_count, workload_count * TICK_COUNT);
    CHECK(totals.task_count > 0);
}
