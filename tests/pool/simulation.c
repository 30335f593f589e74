#include "pool/simulation.h"

#include "os/compiler.h"
#include "support/harness.h"

#include <stdlib.h>

enum { STEP_NS = 1000000, MEASUREMENT_NS = 2000000, MONITOR_INTERVAL_NS = 5000000 };

struct simulated_worker {
    double compute_ns, wait_ns; /* The remaining times of the current batch. */
    unsigned batch_size;
    uint64_t start_ms;
    bool is_stuck, is_measuring;
    double wall_ns, cpu_ns, runnable_ns; /* Of the measurement. */
};

/* The time that the tasks of one pool spent in each state during a step. */
struct step_totals {
    double cpu_ns, cpu_demand_ns;
};

uint64_t simulation_get_seed(void)
{
    return harness_get_seed() % 256;
}

void simulation_init(struct simulation *simulation, unsigned cpu_count)
{
    *simulation = (struct simulation){.cpu_capacity = cpu_count,
                                      .has_runnable_time = true,
                                      .rng_state = simulation_get_seed(),
                                      .cpu_speed = 1};
}

struct simulated_pool *simulation_add_pool(struct simulation *simulation,
                                           struct simulated_load load, size_t max_limit)
{
    unsigned cpu_count = (unsigned)simulation->cpu_capacity;
    struct simulated_pool *pool = &simulation->pools[simulation->pool_count++];
    *pool = (struct simulated_pool){.load = load,
                                    .bounds = {1, max_limit, cpu_count, cpu_count},
                                    .workers = calloc(max_limit, sizeof *pool->workers)};
    if (!pool->workers)
        abort();
    evo_controller_init(&pool->controller, &pool->bounds);
    return pool;
}

void simulation_destroy(struct simulation *simulation)
{
    for (unsigned i = 0; i < simulation->pool_count; i++)
        free(simulation->pools[i].workers);
}

/* Returns a random number from -0.5 to 0.5, from the low 10 bits of `random_bits`. */
static double get_deviation(uint64_t random_bits)
{
    return (double)(random_bits & 1023) / 1023 - 0.5;
}

/* Returns the random total duration of `task_count` tasks. Their deviations are independent, so
 * that of the total grows only with the square root of `task_count`. */
static double get_batch_ns(double mean_ns, unsigned task_count, uint64_t random_bits)
{
    unsigned square_root = 1;
    while ((square_root + 1) * (square_root + 1) <= task_count)
        square_root++;
    return mean_ns * (task_count + square_root * get_deviation(random_bits));
}

/* Reserves the permit that is free first for `duration_ns`. Returns the time until it is free. */
static double reserve_permit(struct simulated_pool *pool, double now_ns, double duration_ns)
{
    double *release_time_ns = pool->permit_release_times_ns;
    for (size_t i = 1; i < pool->load.permit_count; i++)
        if (pool->permit_release_times_ns[i] < *release_time_ns)
            release_time_ns = &pool->permit_release_times_ns[i];
    double start_ns = EVO_MAX(*release_time_ns, now_ns);
    *release_time_ns = start_ns + duration_ns;
    return start_ns - now_ns;
}

/* Tasks that are shorter than a measurement run as one batch, which bounds the cost of a step. Its
 * size is random, so that workers do not run in lockstep. */
static void start_batch(struct simulation *simulation, struct simulated_pool *pool,
                        struct simulated_worker *worker, double step_offset_ns)
{
    struct simulated_load *load = &pool->load;
    double now_ns = (double)simulation->time_ms * STEP_NS + step_offset_ns;
    uint64_t random_bits = harness_get_random(&simulation->rng_state) >> 16;
    double batch_ns = MEASUREMENT_NS * (1 + get_deviation(random_bits >> 20));
    worker->batch_size = 1 + (unsigned)(batch_ns / (load->compute_ns + load->wait_ns));
    worker->compute_ns = get_batch_ns(load->compute_ns, worker->batch_size, random_bits);
    worker->wait_ns = get_batch_ns(load->wait_ns, worker->batch_size, random_bits >> 10);
    worker->start_ms = simulation->time_ms;
    if (load->permit_count)
        worker->wait_ns += reserve_permit(pool, now_ns, worker->wait_ns);
    worker->is_stuck = load->stuck_count != 0;
    load->stuck_count -= worker->is_stuck;
    if (!worker->is_measuring && simulation->time_ms >= pool->next_measurement_ms) {
        pool->next_measurement_ms = simulation->time_ms + 2;
        worker->is_measuring = true;
        worker->wall_ns = worker->cpu_ns = worker->runnable_ns = 0;
    }
}

static void complete_batch(const struct simulation *simulation, struct simulated_pool *pool,
                           struct simulated_worker *worker)
{
    pool->sample.completed_count += worker->batch_size;
    pool->results.tasks_per_second += worker->batch_size;
    if (worker->is_measuring)
        evo_task_times_add(&pool->sample.times,
                           &(struct evo_task_times){
                               1, (uint64_t)worker->wall_ns, (uint64_t)worker->cpu_ns,
                               simulation->has_runnable_time ? (uint64_t)worker->runnable_ns : 0});
    worker->is_measuring = false;
}

/* Reduces `*remaining_ns` at `speed` for up to `available_ns`. Returns the time that passed. */
static double advance_phase(double *remaining_ns, double speed, double available_ns)
{
    if (*remaining_ns > speed * available_ns) {
        *remaining_ns -= speed * available_ns;
        return available_ns;
    }
    double elapsed_ns = *remaining_ns > 0 ? *remaining_ns / speed : 0;
    *remaining_ns = 0;
    return elapsed_ns;
}

/* Returns false if the limit kept `worker` from taking another task. */
static bool advance_worker(struct simulation *simulation, struct simulated_pool *pool,
                           struct simulated_worker *worker, struct step_totals *totals)
{
    for (double available_ns = STEP_NS;;) {
        double demand_ns = advance_phase(&worker->compute_ns, simulation->cpu_speed, available_ns);
        double wait_speed = worker->is_stuck || pool->load.barrier_count ? 0 : 1;
        double waited_ns = advance_phase(&worker->wait_ns, wait_speed, available_ns - demand_ns);
        available_ns -= demand_ns + waited_ns;
        totals->cpu_demand_ns += demand_ns;
        worker->wall_ns += demand_ns + waited_ns;
        worker->cpu_ns += demand_ns * simulation->cpu_speed;
        worker->runnable_ns += demand_ns * (1 - simulation->cpu_speed);
        if (worker->compute_ns > 0 || worker->wait_ns > 0)
            return true;
        complete_batch(simulation, pool, worker);
        if (pool->running_count > pool->controller.limit)
            return false;
        start_batch(simulation, pool, worker, STEP_NS - available_ns);
    }
}

static struct step_totals advance_pool(struct simulation *simulation, struct simulated_pool *pool)
{
    struct step_totals totals = {0};
    while (pool->running_count < pool->controller.limit) {
        struct simulated_worker *worker = &pool->workers[pool->running_count++];
        worker->is_measuring = false;
        start_batch(simulation, pool, worker, 0);
    }
    if (pool->running_count >= pool->load.barrier_count)
        pool->load.barrier_count = 0;
    for (size_t i = pool->running_count; i-- > 0;)
        if (!advance_worker(simulation, pool, &pool->workers[i], &totals))
            pool->workers[i] = pool->workers[--pool->running_count];
    totals.cpu_ns = totals.cpu_demand_ns * simulation->cpu_speed;
    return totals;
}

static size_t count_blocked_tasks(const struct simulation *simulation,
                                  const struct simulated_pool *pool)
{
    uint64_t long_task_ms = evo_controller_get_long_task_ns(&pool->controller) / STEP_NS;
    size_t blocked_count = 0;
    for (size_t i = 0; i < pool->running_count; i++)
        blocked_count += pool->workers[i].compute_ns <= 0 &&
                         pool->workers[i].start_ms + long_task_ms < simulation->time_ms;
    return blocked_count;
}

static void sample_pool(const struct simulation *simulation, struct simulated_pool *pool,
                        double process_cpu_ns)
{
    struct evo_controller_sample *sample = &pool->sample;
    sample->elapsed_ns += STEP_NS;
    sample->process_cpu_ns += (uint64_t)process_cpu_ns;
    if (!sample->times.measurement_count && sample->elapsed_ns < MONITOR_INTERVAL_NS)
        return;
    sample->running_count = pool->running_count;
    sample->blocked_count = count_blocked_tasks(simulation, pool);
    sample->limited_pool_count = simulation->pool_count - 1;
    sample->is_limited = true;
    sample->has_runnable_time = simulation->has_runnable_time;
    size_t previous_limit = pool->controller.limit;
    evo_controller_update(&pool->controller, &pool->bounds, sample);
    *sample = (struct evo_controller_sample){0};

    struct simulated_results *results = &pool->results;
    results->change_count += pool->controller.limit != previous_limit;
    results->min_limit = EVO_MIN(results->min_limit, pool->controller.limit);
    results->max_limit = EVO_MAX(results->max_limit, pool->controller.limit);
}

static void run_step(struct simulation *simulation)
{
    double process_cpu_ns = 0;
    double demand_ns = (double)simulation->busy_thread_count * STEP_NS;
    double capacity_ns = simulation->cpu_capacity * STEP_NS;
    for (unsigned i = 0; i < simulation->pool_count; i++) {
        struct step_totals totals = advance_pool(simulation, &simulation->pools[i]);
        simulation->pools[i].results.cpu_count += totals.cpu_ns;
        process_cpu_ns += totals.cpu_ns;
        demand_ns += totals.cpu_demand_ns;
    }
    simulation->cpu_speed = demand_ns > capacity_ns ? capacity_ns / demand_ns : 1;
    simulation->time_ms++;
    for (unsigned i = 0; i < simulation->pool_count; i++)
        sample_pool(simulation, &simulation->pools[i], process_cpu_ns);
}

void simulation_run(struct simulation *simulation, uint64_t duration_ms)
{
    for (unsigned i = 0; i < simulation->pool_count; i++) {
        size_t limit = simulation->pools[i].controller.limit;
        simulation->pools[i].results =
            (struct simulated_results){.min_limit = limit, .max_limit = limit};
    }
    for (uint64_t step = 0; step < duration_ms; step++)
        run_step(simulation);
    for (unsigned i = 0; i < simulation->pool_count; i++) {
        simulation->pools[i].results.tasks_per_second *= 1000 / (double)duration_ms;
        simulation->pools[i].results.cpu_count /= (double)duration_ms * STEP_NS;
    }
}
