/* Run times are simulated, so that each priority's share does not depend on the machine. */
#include "pool/queue.h"
#include "support/fixture.h"

enum { THREAD_COUNT = 2 };

struct simulation {
    struct evo_queue queue;
    uint64_t cost_ns[EVO_LEVEL_COUNT]; /* 0: no tasks; otherwise an unlimited supply. */
    uint64_t run_time_ns[EVO_LEVEL_COUNT];
    struct {
        uint64_t idle_time_ns, estimate_ns, cost_ns;
        enum evo_level level;
    } threads[THREAD_COUNT];
};

static void run_next_task(struct simulation *simulation)
{
    static struct evo_item dummy_task;
    struct evo_queue *queue = &simulation->queue;
    for (int level = 0; level < EVO_LEVEL_COUNT; level++)
        queue->levels[level].head = simulation->cost_ns[level] ? &dummy_task : NULL;
    queue->count = 1;
    __typeof__(&simulation->threads[0]) thread = &simulation->threads[0];
    if (simulation->threads[1].idle_time_ns < thread->idle_time_ns)
        thread++;
    if (thread->estimate_ns)
        evo_queue_adjust_charge(queue, thread->level, thread->estimate_ns, thread->cost_ns);
    thread->level = evo_queue_choose_level(queue);
    thread->estimate_ns = evo_queue_charge(queue, thread->level);
    thread->cost_ns = simulation->cost_ns[thread->level];
    thread->idle_time_ns += thread->cost_ns;
    simulation->run_time_ns[thread->level] += thread->cost_ns;
}

static void run_simulation(struct simulation *simulation, uint64_t duration_ns)
{
    memset(simulation->run_time_ns, 0, sizeof simulation->run_time_ns);
    for (uint64_t end_ns = simulation->threads[0].idle_time_ns + duration_ns;
         simulation->threads[0].idle_time_ns < end_ns;)
        run_next_task(simulation);
}

static bool is_within_20_percent(uint64_t duration_ns, uint64_t expected_ns)
{
    return duration_ns > expected_ns / 10 * 8 && duration_ns < expected_ns / 10 * 12;
}

TEST(each_priority_gets_four_times_the_run_time_of_the_next_for_any_task_cost)
{
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < 20; iteration++) {
        struct simulation simulation = {0};
        for (int level = 0; level < EVO_LEVEL_COUNT; level++) {
            simulation.cost_ns[level] = 100 * EVO_US << get_random_below(&rng_state, 11);
            /* Start near UINT64_MAX, so that the `charged_ns` counters wrap around. */
            simulation.queue.charged_ns[level] = -EVO_SECOND;
        }
        run_simulation(&simulation, 30 * EVO_SECOND);
        CHECK(is_within_20_percent(simulation.run_time_ns[EVO_LEVEL_HIGH],
                                   4 * simulation.run_time_ns[EVO_LEVEL_NORMAL]));
        CHECK(is_within_20_percent(simulation.run_time_ns[EVO_LEVEL_NORMAL],
                                   4 * simulation.run_time_ns[EVO_LEVEL_LOW]));
    }
}

TEST(time_used_without_contention_does_not_affect_later_shares)
{
    for (int first_level = 0; first_level < EVO_LEVEL_COUNT; first_level += EVO_LEVEL_LOW) {
        struct simulation simulation = {0};
        simulation.cost_ns[first_level] = EVO_MS;
        run_simulation(&simulation, 60 * EVO_SECOND);
        simulation.cost_ns[EVO_LEVEL_LOW - first_level] = EVO_MS;
        run_simulation(&simulation, EVO_SECOND);
        CHECK(is_within_20_percent(simulation.run_time_ns[EVO_LEVEL_HIGH],
                                   16 * simulation.run_time_ns[EVO_LEVEL_LOW]));
    }
}

TEST(slow_low_priority_tasks_never_occupy_all_threads_concurrently)
{
    struct simulation simulation = {.cost_ns = {100 * EVO_US, 0, 100 * EVO_MS}};
    run_simulation(&simulation, EVO_SECOND);
    for (int i = 0; i < 200000; i++) {
        run_next_task(&simulation);
        REQUIRE(simulation.threads[0].level != EVO_LEVEL_LOW ||
                simulation.threads[1].level != EVO_LEVEL_LOW);
    }
    CHECK(simulation.run_time_ns[EVO_LEVEL_LOW] >= EVO_SECOND);
}

TEST(a_slow_high_priority_task_on_an_idle_pool_does_not_delay_the_next)
{
    struct simulation simulation = {.cost_ns = {100 * EVO_US, 100 * EVO_US, 0}};
    struct evo_queue *queue = &simulation.queue;
    evo_queue_adjust_charge(queue, EVO_LEVEL_HIGH, evo_queue_charge(queue, EVO_LEVEL_HIGH),
                            2 * EVO_SECOND);
    run_simulation(&simulation, EVO_MS);
    CHECK_EQ(simulation.run_time_ns[EVO_LEVEL_NORMAL], 0);
}

TEST(a_short_burst_starts_strictly_by_priority)
{
    struct simulation simulation = {.cost_ns = {100 * EVO_US, 100 * EVO_US, 100 * EVO_US}};
    run_simulation(&simulation, 5 * EVO_MS);
    CHECK_EQ(simulation.run_time_ns[EVO_LEVEL_NORMAL] + simulation.run_time_ns[EVO_LEVEL_LOW], 0);
}

POOL_TEST(a_high_priority_task_starts_first_and_equal_priorities_are_fifo)
{
    struct spy spies[12] = {0};
    evo_pool *pool = create_busy_pool(COUNT_OF(spies), EVO_REJECT_ABORT);
    evo_pool *lanes[] = {LANE(pool, .priority = EVO_PRIORITY_LOW), pool,
                         LANE(pool, .priority = EVO_PRIORITY_HIGH)};
    for (int i = 0; i < COUNT_OF(spies); i++)
        CHECK_EQ(evo_execute(lanes[i % 3], run_spy, &spies[i]), 0);
    unblock_and_free_pool(pool);
    CHECK(spies[2].run_sequence < spies[1].run_sequence &&
          spies[2].run_sequence < spies[0].run_sequence);
    for (int i = 3; i < COUNT_OF(spies); i++)
        CHECK(spies[i - 3].run_sequence < spies[i].run_sequence);
}

static struct {
    evo_pool *lane;
    atomic_int background_run_count;
} starvation_state;

static int resubmit_until_background_runs(evo_task *task, void *unused)
{
    (void)task;
    return read_counter(&starvation_state.background_run_count)
               ? 0
               : evo_execute(starvation_state.lane, resubmit_until_background_runs, unused);
}

POOL_TEST(continuous_high_priority_work_does_not_starve_low_priority_work)
{
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    starvation_state.lane = LANE(pool, .priority = EVO_PRIORITY_HIGH);
    CHECK_EQ(evo_execute(starvation_state.lane, resubmit_until_background_runs, NULL), 0);
    CHECK_EQ(evo_execute(LANE(pool, .priority = EVO_PRIORITY_LOW), count_work,
                         &starvation_state.background_run_count),
             0);
    gate_open(&fixture.gate);
    await_idle(pool);
    CHECK_EQ(starvation_state.background_run_count, 1);
    starvation_state.lane = NULL;
}
