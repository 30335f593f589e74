/* The jobs of the sizing rows, and the measurement of a sizing trial. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "loads/loads.h"

/* Only `run_job` is required. */
struct workload {
    /* Called in the parent process, before and after all trials of a row. */
    void (*create_fixture)(int file_size);
    void (*remove_fixture)(void);
    /* Called in the trial's process, before the first job. */
    void (*prepare)(const trial *trial_config);
    /* Runs one job on a worker, and exits on a wrong result. The job must pass a total of 1 to
     * workload_add_progress(). */
    void (*run_job)(void);
    /* For a periodic workload, returns the period. The measurement covers whole periods. */
    double (*get_period_seconds)(const trial *trial_config);
};

/* Computes for the row's `compute_us`, and then sleeps for its `sleep_us`. */
extern const workload workload_synthetic;
/* Alternates between workload_synthetic and jobs that only compute, for half of `sleep_us`. */
extern const workload workload_alternating;
/* Sleeps while it holds one of 8 semaphore permits, and then computes. */
extern const workload workload_permits;

/* Each is described in its source file. All but the first depend on an optional library. */
extern const workload workload_uncached;
extern const workload workload_zlib;
extern const workload workload_pbkdf2;
extern const workload workload_sqlite;

/* Prepares the row's workload and starts its busy processes. Call it before any thread starts. */
void workload_prepare(const trial *trial_config);

/* The work function of a sizing row. */
void workload_run_job(job *work_item);

/* Returns false after the measurement. The remaining jobs then skip their work. */
bool workload_is_running(void);

/* Counts `job_fraction` of a job. Workers count the jobs, because a starved loop receives
 * completions in batches that are too large for a short measurement. */
void workload_add_progress(double job_fraction);

/* Returns a pseudorandom number. Each thread has its own sequence. */
unsigned workload_get_random(void);

/* Like meter_measure(), but stores METRIC_RATE, METRIC_LOOP_P99 (in milliseconds) and
 * METRIC_PEAK_THREADS, which excludes the benchmark's own `harness_thread_count` threads. */
void workload_measure(const trial *trial_config, int harness_thread_count,
                      double metrics[METRIC_COUNT]);

#endif
