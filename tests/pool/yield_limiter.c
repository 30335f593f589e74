/* The yields of an adaptive pool's workers, in simulated time. */
#include "pool/yield_limiter.h"
#include "support/await.h"

enum { MAX_CPU_COUNT = 128, DURATION_NS = 20000000 };

struct yield_results {
    uint64_t task_count, yield_count;
    uint64_t max_gap_ns; /* The longest time between two yields in the pool. */
};

/* The workers complete tasks of `task_ns` in rotation, spread evenly over `spread_ns`. */
static struct yield_results simulate_yields(unsigned cpu_count, unsigned workers_per_cpu,
                                            uint64_t task_ns, uint64_t spread_ns)
{
    enum { MAX_WORKERS_PER_CPU = 64, START_NS = 1000000000 };
    uint64_t last_yield_ns[MAX_CPU_COUNT * MAX_WORKERS_PER_CPU] = {0};
    unsigned worker_count = cpu_count * workers_per_cpu;
    REQUIRE(worker_count <= COUNT_OF(last_yield_ns));
    struct evo_yield_limiter limiter = {0};
    evo_yield_limiter_set_cpu_count(&limiter, cpu_count);
    struct yield_results results = {0};
    uint64_t previous_yield_ns = START_NS;
    for (uint64_t round_ns = START_NS; round_ns < START_NS + DURATION_NS; round_ns += task_ns) {
        for (unsigned i = 0; i < worker_count; i++) {
            uint64_t now_ns = round_ns + spread_ns * i / worker_count;
            results.task_count++;
            if (!evo_yield_limiter_try_acquire(&limiter, last_yield_ns[i], now_ns))
                continue;
            results.yield_count++;
            results.max_gap_ns = EVO_MAX(results.max_gap_ns, now_ns - previous_yield_ns);
            previous_yield_ns = last_yield_ns[i] = now_ns;
        }
    }
    return results;
}

TEST(many_blocking_workers_yield_evenly_and_once_per_100_us_for_each_cpu)
{
    for (unsigned cpu_count = 1; cpu_count <= MAX_CPU_COUNT; cpu_count *= 2) {
        struct yield_results results = simulate_yields(cpu_count, 50, 2000000, 2000000);
        /* The initial burst adds the yields of 400 us. */
        CHECK(results.yield_count >= 200 * (uint64_t)cpu_count);
        CHECK(results.yield_count <= 205 * (uint64_t)cpu_count);
        /* On each CPU, a task completes every 40 us. */
        CHECK(results.max_gap_ns <= (100000 + 40000) / cpu_count);
    }
}

TEST(computing_workers_yield_after_every_task_even_if_they_finish_simultaneously)
{
    for (unsigned cpu_count = 1; cpu_count <= MAX_CPU_COUNT; cpu_count *= 2) {
        struct yield_results results = simulate_yields(cpu_count, 1, 400000, 0);
        CHECK_EQ(results.yield_count, results.task_count);
    }
}

TEST(a_worker_with_short_tasks_yields_once_per_400_us)
{
    CHECK_EQ(simulate_yields(1, 1, 10000, 0).yield_count, 50);
}
