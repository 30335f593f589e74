#include "harness/meter.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

/* Reading the clock costs as much as an empty job, so latency is sampled. */
enum { TARGET_SAMPLE_COUNT = 10000, MAX_SAMPLES = 8 * TARGET_SAMPLE_COUNT, MAX_RECORDERS = 64 };

struct recorder {
    atomic_bool closed;
    /* Mean number of jobs between samples. 0 disables sampling. */
    atomic_long mean_sample_interval;
    atomic_long started_count;
    atomic_long finished_count;
    long jobs_until_sample;
    unsigned seed;
    atomic_long sample_count;
    float samples_us[MAX_SAMPLES];
};

static recorder *recorders[MAX_RECORDERS];
static int recorder_count;

recorder *recorder_new(void)
{
    if (recorder_count == MAX_RECORDERS)
        exit_with_error("a row may have at most %d submitters", MAX_RECORDERS);
    return recorders[recorder_count++] = allocate_shared(sizeof(recorder));
}

bool recorder_is_open(const recorder *self)
{
    return !atomic_load_explicit(&self->closed, memory_order_relaxed);
}

/* `counter` has a single writer, so no atomic read-modify-write is needed. */
static void increment_counter(atomic_long *counter)
{
    long value = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, value + 1, memory_order_release);
}

int64_t recorder_start(recorder *self)
{
    increment_counter(&self->started_count);
    long mean_sample_interval =
        atomic_load_explicit(&self->mean_sample_interval, memory_order_relaxed);
    if (mean_sample_interval == 0 || --self->jobs_until_sample > 0)
        return 0;
    /* The interval is random, because a fixed one could correlate with an implementation's batch
     * size. */
    self->jobs_until_sample = 1 + rand_r(&self->seed) % (2 * mean_sample_interval - 1);
    return get_time_ns();
}

void recorder_finish(recorder *self, int64_t latency_ns)
{
    long sample_count = atomic_load_explicit(&self->sample_count, memory_order_relaxed);
    if (latency_ns > 0 && sample_count < MAX_SAMPLES) {
        self->samples_us[sample_count] = (float)latency_ns / NS_PER_US;
        increment_counter(&self->sample_count);
    }
    increment_counter(&self->finished_count);
}

typedef struct counter_snapshot {
    double job_count;
    double wall_ns;
    double cpu_ns;
} counter_snapshot;

static counter_snapshot read_totals(void)
{
    struct timespec cpu_time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu_time);
    counter_snapshot snapshot = {0, (double)get_time_ns(),
                                 (double)cpu_time.tv_sec * NS_PER_S + (double)cpu_time.tv_nsec};
    for (int i = 0; i < recorder_count; i++)
        snapshot.job_count += (double)atomic_load(&recorders[i]->finished_count);
    return snapshot;
}

/* Measures the load for `seconds`, extended in multiples of `seconds` until at least one job
 * completes. */
static counter_snapshot measure_interval(double seconds)
{
    counter_snapshot before = read_totals();
    counter_snapshot after;
    do {
        sleep_ns((int64_t)(seconds * NS_PER_S));
        after = read_totals();
    } while (after.job_count == before.job_count);
    return (counter_snapshot){after.job_count - before.job_count, after.wall_ns - before.wall_ns,
                              after.cpu_ns - before.cpu_ns};
}

void meter_drain_jobs(void)
{
    for (int i = 0; i < recorder_count; i++) {
        atomic_store(&recorders[i]->mean_sample_interval, 0);
        atomic_store(&recorders[i]->closed, true);
    }
    for (int i = 0; i < recorder_count; i++)
        while (atomic_load(&recorders[i]->finished_count) !=
               atomic_load(&recorders[i]->started_count))
            sleep_ns(NS_PER_MS);
}

static void compute_latency_metrics(double metrics[METRIC_COUNT])
{
    double *samples = allocate_aligned((size_t)recorder_count * MAX_SAMPLES * sizeof *samples);
    size_t sample_count = 0;
    for (int i = 0; i < recorder_count; i++)
        for (long remaining_count = atomic_load(&recorders[i]->sample_count); remaining_count > 0;
             remaining_count--)
            samples[sample_count++] = recorders[i]->samples_us[remaining_count - 1];
    metrics[METRIC_P50] = compute_quantile(samples, sample_count, 0.5);
    metrics[METRIC_P99] = compute_quantile(samples, sample_count, 0.99);
    free(samples);
}

void meter_measure(double seconds, double metrics[METRIC_COUNT])
{
    measure_interval(seconds / 8); /* Discarded: thread start-up distorts the rate. */
    counter_snapshot warmup = measure_interval(seconds / 8);
    double expected_job_count = warmup.job_count / warmup.wall_ns * seconds * NS_PER_S;
    for (int i = 0; i < recorder_count; i++)
        atomic_store(&recorders[i]->mean_sample_interval,
                     1 + (long)(expected_job_count / TARGET_SAMPLE_COUNT));

    counter_snapshot measured = measure_interval(seconds);
    meter_drain_jobs();
    metrics[METRIC_RATE] = measured.job_count / measured.wall_ns * NS_PER_S;
    metrics[METRIC_CPU] = measured.cpu_ns / measured.job_count / NS_PER_US;
    compute_latency_metrics(metrics);
}
