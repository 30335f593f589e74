/* The controller of adaptive pools, on the simulated machine of simulation.h. */
#include "os/compiler.h"
#include "pool/simulation.h"
#include "support/await.h"

#include <stdio.h>

enum { MAX_LIMIT = 4096, MAX_CPU_COUNT = 128, CONVERGENCE_MS = 200, CONVERGENCE_TASK_COUNT = 20 };

static struct simulation simulation;
static double task_ns;

/* Reports the value and the scenario if the check fails. */
#define CHECK_RANGE(value, min, max) check_range(value, min, max, #value, __LINE__)

static void check_range(double value, double min, double max, const char *name, int line)
{
    char text[256];
    (void)snprintf(text, sizeof text, "%s is %g, expected %g to %g (%u CPUs, tasks of %g us)", name,
                   value, min, max, simulation.pools[0].bounds.cpu_count, task_ns / 1000);
    harness_check(value >= min && value <= max, text, __FILE__, line);
}

static void run_scenario(void (*scenario)(unsigned cpu_count), unsigned cpu_count,
                         double duration_ns)
{
    task_ns = duration_ns;
    simulation_init(&simulation, cpu_count);
    scenario(cpu_count);
    simulation_destroy(&simulation);
}

/* Runs `scenario` at the extremes of CPU count and task duration, and at random values between. */
static void run_scenarios(void (*scenario)(unsigned cpu_count))
{
    static const double durations_ns[] = {5e3, 50e3, 700e3, 2e6, 11e6, 50e6};
    uint64_t rng_state = simulation_get_seed();
    for (int i = 0; i < COUNT_OF(durations_ns); i++)
        run_scenario(scenario, 1 + (unsigned)i % 2, durations_ns[i]);
    run_scenario(scenario, 3 + (unsigned)get_random_below(&rng_state, 14),
                 5e3 + get_random_below(&rng_state, 50000000));
    run_scenario(scenario, MAX_CPU_COUNT,
                 durations_ns[get_random_below(&rng_state, COUNT_OF(durations_ns))]);
}

#define SIMULATION_TEST(name)                                                                      \
    static void name##_scenario(unsigned cpu_count);                                               \
    TEST(name)                                                                                     \
    {                                                                                              \
        run_scenarios(name##_scenario);                                                            \
    }                                                                                              \
    static void name##_scenario(unsigned cpu_count)

static struct simulated_load make_load(double compute_fraction)
{
    return (struct simulated_load){.compute_ns = task_ns * compute_fraction,
                                   .wait_ns = task_ns * (1 - compute_fraction)};
}

/* Large machines get less blocking, which bounds the number of workers to simulate. */
static double get_blocking_compute_fraction(unsigned cpu_count)
{
    return cpu_count <= 2 ? 0.01 : cpu_count < MAX_CPU_COUNT ? 0.05 : 0.2;
}

/* Runs for `fixed_ms` plus the duration of `task_count` consecutive tasks. */
static void run_for(uint64_t fixed_ms, unsigned task_count)
{
    simulation_run(&simulation, fixed_ms + (uint64_t)(task_count * task_ns / 1e6));
}

/* Checks the convergence time, the overshoot, and that the limit then stays in a narrow range. */
static void check_convergence(unsigned cpu_count, double compute_fraction, double min_utilization)
{
    struct simulated_pool *pool =
        simulation_add_pool(&simulation, make_load(compute_fraction), MAX_LIMIT);
    double ideal_limit = cpu_count / compute_fraction;
    run_for(CONVERGENCE_MS, CONVERGENCE_TASK_COUNT);
    CHECK_RANGE((double)pool->results.max_limit, 1, 2 * ideal_limit + 4);
    run_for(400, 20);
    CHECK_RANGE(pool->results.cpu_count, min_utilization * cpu_count, 1.2 * cpu_count);
    CHECK_RANGE((double)pool->results.min_limit, 0.7 * ideal_limit - 1, 1.5 * ideal_limit);
    CHECK_RANGE((double)pool->results.max_limit, 1, 1.7 * (double)pool->results.min_limit + 3);
    CHECK_RANGE(evo_estimate_thread_count(&pool->controller.times, cpu_count), 0.5 * ideal_limit,
                2 * ideal_limit);
}

SIMULATION_TEST(computing_tasks_keep_a_limit_of_the_cpu_count)
{
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(1), MAX_LIMIT);
    run_for(500, 20);
    CHECK_EQ(pool->controller.limit, cpu_count);
    CHECK_EQ(pool->results.change_count, 0);
    CHECK(pool->controller.should_yield);
}

SIMULATION_TEST(limit_converges_for_blocking_tasks)
{
    check_convergence(cpu_count, get_blocking_compute_fraction(cpu_count), 0.9);
}

SIMULATION_TEST(limit_converges_for_tasks_that_compute_and_block)
{
    check_convergence(cpu_count, cpu_count < MAX_CPU_COUNT ? 0.1 : 0.5, 0.85);
}

SIMULATION_TEST(limit_converges_without_run_queue_times)
{
    simulation.has_runnable_time = false;
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(0.25), MAX_LIMIT);
    run_for(CONVERGENCE_MS, CONVERGENCE_TASK_COUNT);
    run_for(400, 20);
    CHECK_RANGE(pool->results.cpu_count, 0.75 * cpu_count, 1.2 * cpu_count);
    CHECK_RANGE((double)pool->results.max_limit, 1, 8 * cpu_count + 4);
    pool->load = make_load(1);
    run_for(1000, 100);
    CHECK_RANGE((double)pool->controller.limit, cpu_count, 1.1 * cpu_count + 1);
}

SIMULATION_TEST(limit_follows_alternating_loads)
{
    double compute_fraction = cpu_count <= 2 ? 0.05 : 0.25;
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(1), MAX_LIMIT);
    for (int period = 0; period < 2; period++) {
        pool->load = make_load(compute_fraction);
        run_for(CONVERGENCE_MS, CONVERGENCE_TASK_COUNT);
        CHECK_RANGE((double)pool->controller.limit, 0.7 * cpu_count / compute_fraction,
                    1.6 * cpu_count / compute_fraction + 2);
        /* No overload is reported, so every worker starts a computing task, and those take longer.
         */
        pool->load = make_load(1);
        run_for(CONVERGENCE_MS + 100, (unsigned)(4 / compute_fraction) + CONVERGENCE_TASK_COUNT);
        CHECK_RANGE((double)pool->controller.limit, cpu_count, 1.05 * cpu_count);
    }
}

static struct simulated_load make_load_with_permits(size_t permit_count)
{
    struct simulated_load load = make_load(0.001);
    load.permit_count = permit_count;
    return load;
}

SIMULATION_TEST(limit_stops_rising_behind_8_permits)
{
    struct simulated_pool *pool =
        simulation_add_pool(&simulation, make_load_with_permits(8), MAX_LIMIT);
    run_for(2000, 150);
    CHECK_RANGE((double)pool->results.max_limit, 8, EVO_MAX(48, 8 * cpu_count));
    CHECK_RANGE(pool->results.tasks_per_second * task_ns / 1e9, 0.9 * 8, 1.2 * 8);
}

TEST(trials_behind_permits_become_rare)
{
    task_ns = 2e6;
    simulation_init(&simulation, 2);
    struct simulated_pool *pool =
        simulation_add_pool(&simulation, make_load_with_permits(8), MAX_LIMIT);
    simulation_run(&simulation, 10000);
    simulation_run(&simulation, 20000);
    CHECK_RANGE(pool->results.change_count, 1, 6);
    CHECK_EQ(pool->controller.reason, EVO_LIMIT_NO_GAIN);
    simulation_destroy(&simulation);
}

TEST(limit_follows_the_number_of_permits)
{
    task_ns = 10e6;
    simulation_init(&simulation, 2);
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load_with_permits(0), 256);
    simulation_run(&simulation, 1000);
    CHECK_EQ(pool->controller.limit, 256);
    pool->load.permit_count = 8;
    simulation_run(&simulation, 12000);
    simulation_run(&simulation, 3000);
    CHECK_RANGE((double)pool->results.max_limit, 16, 48);
    pool->load.permit_count = 75;
    simulation_run(&simulation, 4000);
    simulation_run(&simulation, 2000);
    CHECK_RANGE(pool->results.tasks_per_second, 0.88 * 7500, 1.2 * 7500);
    CHECK_RANGE((double)pool->results.min_limit, 32, 150);
    simulation_destroy(&simulation);
}

SIMULATION_TEST(barrier_of_200_tasks_is_reached_within_600_ms)
{
    (void)cpu_count;
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(0.001), 256);
    pool->load.barrier_count = 200;
    simulation_run(&simulation, 600);
    CHECK_EQ(pool->load.barrier_count, 0);
}

SIMULATION_TEST(barrier_after_computing_tasks_is_reached_within_1_s)
{
    (void)cpu_count;
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(1), 256);
    run_for(100, 8);
    pool->load = make_load(0.001);
    pool->load.barrier_count = 200;
    simulation_run(&simulation, 1000);
    CHECK_EQ(pool->load.barrier_count, 0);
}

SIMULATION_TEST(stuck_workers_are_replaced_without_overloading_the_cpus)
{
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(1), MAX_LIMIT);
    run_for(100, 8);
    pool->load.wait_ns = 1;
    pool->load.stuck_count = cpu_count + 3;
    run_for(1000, 40);
    run_for(200, 10);
    CHECK_RANGE(pool->results.cpu_count, 0.95 * cpu_count, 1.2 * cpu_count);
    CHECK_RANGE((double)pool->results.max_limit, 2 * cpu_count + 3, 2.1 * cpu_count + 4);
}

/* With these seeds, the stall raises the ceiling to 17, which is 1 above its minimum. A trial of 16
 * would leave 3 of the 8 CPUs idle for up to 2 s. */
TEST(stuck_workers_are_replaced_if_a_stall_raises_the_ceiling_by_1)
{
    static const struct {
        uint64_t seed;
        double task_ns;
    } cases[] = {{359, 44256400}, {420, 42388500}, {422, 36725700}, {429, 35460000}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        task_ns = cases[i].task_ns;
        simulation_init(&simulation, 8);
        simulation.rng_state = cases[i].seed;
        stuck_workers_are_replaced_without_overloading_the_cpus_scenario(8);
        simulation_destroy(&simulation);
    }
}

TEST(busy_waiting_tasks_raise_the_limit_by_1_each_time_the_stall_doubles)
{
    task_ns = 1e12;
    simulation_init(&simulation, 2);
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(1), MAX_LIMIT);
    simulation_run(&simulation, 900);
    for (size_t limit = 2; limit < 6; limit++) {
        CHECK_EQ(pool->controller.limit, limit);
        simulation_run(&simulation, simulation.time_ms);
    }
    CHECK_EQ(pool->controller.reason, EVO_LIMIT_STALLED);
    simulation_destroy(&simulation);
}

static void check_limit_under_contention(unsigned cpu_count, double compute_fraction)
{
    struct simulated_pool *pool =
        simulation_add_pool(&simulation, make_load(compute_fraction), MAX_LIMIT);
    run_for(500, 40);
    CHECK_RANGE((double)pool->results.max_limit, cpu_count,
                EVO_MAX(2 * cpu_count, 2 * cpu_count / compute_fraction + 4));
    if (compute_fraction < 1)
        return;
    CHECK_EQ(pool->controller.limit, 2 * cpu_count);
    CHECK_EQ(pool->controller.reason, EVO_LIMIT_CPUS_CONTENDED);
    CHECK(!pool->controller.should_yield);
}

SIMULATION_TEST(computing_tasks_beside_busy_processes_get_2_threads_per_cpu_until_those_end)
{
    simulation.busy_thread_count = cpu_count;
    check_limit_under_contention(cpu_count, 1);
    simulation.busy_thread_count = 0;
    run_for(700, 20);
    CHECK_EQ(simulation.pools[0].controller.limit, cpu_count);
}

SIMULATION_TEST(limit_stops_rising_beside_busy_processes)
{
    simulation.busy_thread_count = 2 * cpu_count;
    check_limit_under_contention(cpu_count, 0.25);
}

SIMULATION_TEST(limit_stops_rising_under_a_quota)
{
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(0.25), MAX_LIMIT);
    simulation.cpu_capacity = 0.3 * cpu_count;
    run_for(500, 40);
    CHECK_RANGE((double)pool->results.max_limit, cpu_count, 2.5 * 4 * cpu_count + 4);
}

SIMULATION_TEST(two_computing_pools_share_the_cpus)
{
    struct simulated_pool *first_pool = simulation_add_pool(&simulation, make_load(1), MAX_LIMIT);
    run_for(100, 4);
    struct simulated_pool *second_pool = simulation_add_pool(&simulation, make_load(1), MAX_LIMIT);
    run_for(700, 40);
    CHECK_RANGE((double)first_pool->controller.limit, cpu_count / 2.0, 0.55 * cpu_count + 0.5);
    CHECK_RANGE((double)second_pool->controller.limit, cpu_count / 2.0, 0.55 * cpu_count + 0.5);
    if (cpu_count > 1)
        CHECK_EQ(first_pool->controller.reason, EVO_LIMIT_CPUS_SHARED);
}

SIMULATION_TEST(computing_pool_and_blocking_pool_share_the_cpus)
{
    struct simulated_pool *computing_pool =
        simulation_add_pool(&simulation, make_load(1), MAX_LIMIT);
    struct simulated_pool *blocking_pool =
        simulation_add_pool(&simulation, make_load(0.2), MAX_LIMIT);
    run_for(500, 60);
    run_for(200, 20);
    CHECK_RANGE(computing_pool->results.cpu_count, 0.25 * cpu_count, 0.8 * cpu_count);
    CHECK_RANGE(blocking_pool->results.cpu_count, 0.2 * cpu_count, 0.75 * cpu_count);
}

TEST(transient_overload_lowers_the_limit_only_until_the_next_window)
{
    task_ns = 2e6;
    simulation_init(&simulation, 2);
    struct simulated_pool *pool = simulation_add_pool(&simulation, make_load(0.02), MAX_LIMIT);
    simulation_run(&simulation, 300);
    evo_controller_handle_overload(&pool->controller, &pool->bounds, 0);
    CHECK_EQ(pool->controller.limit, 2);
    CHECK_EQ(pool->controller.reason, EVO_LIMIT_TASKS_COMPUTE);
    simulation_run(&simulation, 30);
    CHECK_RANGE((double)pool->controller.limit, 60, 160);
    simulation_destroy(&simulation);
}

static struct evo_controller_sample make_random_sample(uint64_t *rng_state)
{
    uint64_t values[6];
    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = (uint64_t)get_random_below(rng_state, 1 << get_random_below(rng_state, 31));
    int flags = get_random_below(rng_state, 256);
    size_t running_count = (size_t)get_random_below(rng_state, 300);
    return (struct evo_controller_sample){
        .elapsed_ns = 1 + values[0],
        .process_cpu_ns = values[1],
        .completed_count = flags & 1 ? values[2] : 0,
        .times = {(uint64_t)get_random_below(rng_state, 4), values[3], values[4], values[5]},
        .running_count = running_count,
        .blocked_count = (size_t)get_random_below(rng_state, (int)running_count + 1),
        .limited_pool_count = (unsigned)flags >> 6,
        .is_limited = flags & 14,
        .has_runnable_time = flags & 48};
}

TEST(limit_stays_within_its_bounds_for_arbitrary_samples)
{
    uint64_t rng_state = harness_get_seed();
    struct evo_controller_bounds bounds = {1, 256, 2, 2};
    struct evo_controller controller;
    evo_controller_init(&controller, &bounds);
    for (int i = 1; i <= 50000; i++) {
        struct evo_controller_sample sample = make_random_sample(&rng_state);
        evo_controller_update(&controller, &bounds, &sample);
        if (i % 97 == 0)
            evo_controller_handle_overload(&controller, &bounds, sample.blocked_count);
        if (i % 500 == 0) {
            bounds.min_limit = 1 + (size_t)get_random_below(&rng_state, 20);
            bounds.max_limit = bounds.min_limit + (size_t)get_random_below(&rng_state, 300);
            bounds.cpu_count = 1 + (unsigned)get_random_below(&rng_state, MAX_CPU_COUNT);
            bounds.process_cpu_count = bounds.cpu_count + (unsigned)get_random_below(&rng_state, 3);
            evo_controller_set_bounds(&controller, &bounds);
        }
        REQUIRE(controller.limit >= bounds.min_limit && controller.limit <= bounds.max_limit);
    }
}
