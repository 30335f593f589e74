/* Workloads whose jobs compute and sleep for given durations. */
#include "workloads/workload.h"

#include <math.h>
#include <semaphore.h>

enum { PERMIT_COUNT = 8, MAX_SLICE_US = 1000, MAX_PERIOD_SECONDS = 2 };

static struct {
    double compute_us;
    double sleep_us;
    int64_t start_ns;
    int64_t period_ns;
} durations;

static sem_t permits;

/* --job-us sets the longer of the row's two durations, and preserves their ratio. */
static void prepare_durations(const trial *trial_config)
{
    const row *benchmark = trial_config->row;
    double scale = 1;
    if (trial_config->job_us)
        scale = trial_config->job_us / fmax(benchmark->compute_us, benchmark->sleep_us);
    durations.compute_us = benchmark->compute_us * scale;
    durations.sleep_us = benchmark->sleep_us * scale;
}

/* Counts one job, in slices. Many long jobs that share a CPU complete at almost the same time, so a
 * count of whole jobs would depend on when the measurement ends. */
static void compute_in_slices(double duration_us)
{
    int slice_count = (int)ceil(duration_us / MAX_SLICE_US);
    for (int i = 0; i < slice_count && workload_is_running(); i++) {
        job_compute(duration_us / slice_count);
        workload_add_progress(1.0 / slice_count);
    }
}

static void sleep_for_job(void)
{
    if (durations.sleep_us > 0 && workload_is_running())
        sleep_ns((int64_t)(durations.sleep_us * NS_PER_US));
}

static void run_synthetic_job(void)
{
    compute_in_slices(durations.compute_us);
    sleep_for_job();
}

const workload workload_synthetic = {.prepare = prepare_durations, .run_job = run_synthetic_job};

/* The period is shorter if --seconds is below 0.4, so that a smoke test is fast. */
static double get_period_seconds(const trial *trial_config)
{
    return fmin(MAX_PERIOD_SECONDS, 5 * trial_config->seconds);
}

static void prepare_alternation(const trial *trial_config)
{
    prepare_durations(trial_config);
    durations.period_ns = (int64_t)(get_period_seconds(trial_config) * NS_PER_S);
    durations.start_ns = get_time_ns();
}

/* The computing phase is the middle half of each period, so that a measurement of one period
 * includes both transitions and the recovery from each. */
static void run_alternating_job(void)
{
    int64_t quarter_index = (get_time_ns() - durations.start_ns) * 4 / durations.period_ns % 4;
    if (quarter_index == 1 || quarter_index == 2)
        compute_in_slices(durations.sleep_us / 2);
    else
        run_synthetic_job();
}

const workload workload_alternating = {.prepare = prepare_alternation,
                                       .run_job = run_alternating_job,
                                       .get_period_seconds = get_period_seconds};

static void prepare_permits(const trial *trial_config)
{
    prepare_durations(trial_config);
    require_success(sem_init(&permits, 0, PERMIT_COUNT) == 0, "sem_init");
}

/* The job computes and is counted last, so that a thread that only waits adds no throughput. */
static void run_job_with_permit(void)
{
    require_success(sem_wait(&permits) == 0, "sem_wait");
    sleep_for_job();
    require_success(sem_post(&permits) == 0, "sem_post");
    compute_in_slices(durations.compute_us);
}

const workload workload_permits = {.prepare = prepare_permits, .run_job = run_job_with_permit};
