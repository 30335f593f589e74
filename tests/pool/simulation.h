/* A simulated machine that runs adaptive pools with queues that never empty, in steps of 1 ms.
 *
 * A task computes and then waits. The runnable threads share the CPUs equally. If waits need a
 * permit, tasks get one in the order in which they started. Workers are measured and sampled as in
 * adaptive.c. */
#ifndef TESTS_POOL_SIMULATION_H
#define TESTS_POOL_SIMULATION_H

#include "pool/controller.h"

enum { SIMULATION_MAX_POOLS = 2, SIMULATION_MAX_PERMITS = 128 };

struct simulated_load {
    double compute_ns, wait_ns; /* Means. Each task's times vary at random by up to half. */
    size_t permit_count;        /* The waits that can progress at once, or 0 for no limit. */
    size_t barrier_count;       /* If not 0, no wait progresses until this many tasks run. */
    size_t stuck_count;         /* This many of the next tasks wait for ever. */
};

/* The results of one call of simulation_run(). */
struct simulated_results {
    double tasks_per_second;
    double cpu_count; /* The mean number of CPUs that the pool used. */
    size_t min_limit, max_limit;
    unsigned change_count;
};

struct simulated_worker;

struct simulated_pool {
    struct simulated_load load;
    struct evo_controller_bounds bounds;
    struct evo_controller controller;
    struct simulated_results results;

    struct simulated_worker *workers; /* The first `running_count` have a task. */
    size_t running_count;
    double permit_release_times_ns[SIMULATION_MAX_PERMITS];
    uint64_t next_measurement_ms;
    struct evo_controller_sample sample;
};

struct simulation {
    /* The CPU time that the machine supplies; below the pools' `cpu_count` under a quota. */
    double cpu_capacity;
    unsigned busy_thread_count; /* Threads of other processes that never block. */
    bool has_runnable_time;
    struct simulated_pool pools[SIMULATION_MAX_POOLS];
    unsigned pool_count;

    uint64_t time_ms, rng_state;
    double cpu_speed;
};

/* Returns one of 256 seeds. The controller is statistical, so a bound that is tight enough to be
 * useful cannot hold for every random sequence. After any change to the controller or the
 * simulation, run the tests with each EVO_TEST_SEED from 0 to 255. */
uint64_t simulation_get_seed(void);

void simulation_init(struct simulation *simulation, unsigned cpu_count);
struct simulated_pool *simulation_add_pool(struct simulation *simulation,
                                           struct simulated_load load, size_t max_limit);
void simulation_run(struct simulation *simulation, uint64_t duration_ms);
void simulation_destroy(struct simulation *simulation);

#endif
