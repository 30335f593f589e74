/* Runs workloads until the pools have accepted EVO_TEST_TASKS tasks:
 *
 *     EVO_TEST_SEED=7 EVO_TEST_TASKS=100000000 tests/stress/test_stress every_task */
#include "stress/workload.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>

enum { DEFAULT_TASK_COUNT = 100000, MIN_WORKLOAD_COUNT = 8 };

TEST(every_task_of_a_mixed_load_completes_exactly_once)
{
    uint64_t min_task_count = (uint64_t)get_env_integer("EVO_TEST_TASKS", DEFAULT_TASK_COUNT);
    struct workload_totals totals = {0};
    const evo_pool_stats *pool_stats = &totals.pools;
    int64_t start_ns = get_time_ns();
    int workload_count = 0;
    for (; pool_stats->submitted < min_task_count || workload_count < MIN_WORKLOAD_COUNT;
         workload_count++) {
        uint64_t seed = harness_get_seed() + (uint64_t)workload_count;
        begin_case("EVO_TEST_SEED=%" PRIu64 " tests/stress/test_stress %s", seed, __func__);
        workload_run(seed, 10 + (int)(seed % 64), NULL, &totals);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("\n    %d workloads in %.1f s, peak memory %ld KiB\n", workload_count,
           (double)(get_time_ns() - start_ns) / 1e9, usage.ru_maxrss);
    printf("    %" PRIu64 " tasks = %" PRIu64 " succeeded + %" PRIu64 " failed + %" PRIu64
           " cancelled + %" PRIu64 " discarded + %" PRIu64 " expired\n",
           pool_stats->submitted, pool_stats->succeeded, pool_stats->failed, pool_stats->cancelled,
           pool_stats->discarded, pool_stats->expired);
    printf("    %" PRIu64 " rejected, %" PRIu64 " run by their caller\n", pool_stats->rejected,
           pool_stats->caller_ran);
    printf("    verified: %" PRId64 " single tasks, %" PRId64 " graphs, %" PRId64
           " schedules, %" PRId64 " posts, %" PRId64 " file and DNS operations ... ",
           totals.task_count, totals.graph_count, totals.schedule_count, totals.post_count,
           totals.io_operation_count);
    CHECK(totals.task_count > 0);
}
