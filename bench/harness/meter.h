/* Counts jobs, samples their latency, and computes the metrics of one trial. */
#ifndef BENCH_METER_H
#define BENCH_METER_H

#include "harness/base.h"

typedef enum metric {
    METRIC_RATE,
    METRIC_CPU,
    METRIC_P50,
    METRIC_P99,
    /* Only workload_measure() stores these two. */
    METRIC_LOOP_P99,
    METRIC_PEAK_THREADS,
    METRIC_COUNT
} metric;

/* Written by one thread, which may be in a process forked after recorder_new(). */
typedef struct recorder recorder;

recorder *recorder_new(void);

/* Returns true while the load should continue to submit jobs. */
bool recorder_is_open(const recorder *self);

/* Counts a submission. Returns the current time if this job's latency is sampled, and otherwise
 * 0. */
int64_t recorder_start(recorder *self);

/* Counts a completion. `latency_ns` is 0 if the job was not sampled. */
void recorder_finish(recorder *self, int64_t latency_ns);

static inline int64_t get_latency_ns(int64_t start_time_ns)
{
    return start_time_ns ? get_time_ns() - start_time_ns : 0;
}

/* Closes every recorder, and waits until every submitted job has completed. */
void meter_drain_jobs(void);

/* Waits for the load to warm up, measures it for `seconds`, closes the recorders and waits for
 * every submitted job, so a lost job makes the trial time out. CPU time is that of the calling
 * process. Times in `metrics` are in microseconds. */
void meter_measure(double seconds, double metrics[METRIC_COUNT]);

#endif
