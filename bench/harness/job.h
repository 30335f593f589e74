/* The unit of work that every implementation schedules, and its work function. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include "harness/base.h"

#include <stdatomic.h>

typedef struct job {
    void *loop;               /* The implementation's event loop. */
    void *state;              /* Private to the implementation; preserved between submissions. */
    void *owner;              /* The load's state. */
    int64_t start_time_ns;    /* Submission time, or 0 if this job's latency is not sampled. */
    uint32_t submit_count;    /* Incremented by the load on each submission. */
    uint32_t run_count;       /* Incremented by the work function; used to verify the result. */
    int stage_index;          /* Pipeline position, for an implementation without chains. */
    bool skips_sleep;         /* job_run() does not sleep for this job. */
    atomic_bool is_in_flight; /* Used only by loads that have no completion callback. */
    void *request[];          /* The implementation's preallocated request structure. */
} job;

/* Set once by the load. */
typedef struct job_hooks {
    __attribute__((aligned(CACHE_LINE))) void (*work)(job *);
    void (*done)(job *);
} job_hooks;

extern job_hooks hooks;

/* Measures the speed of the compute loop once, so that every trial runs the same number of
 * steps. */
void job_calibrate(void);

/* Runs the number of steps that takes `duration_us` of CPU time. */
void job_compute(double duration_us);

void job_set_duration(int compute_us, int sleep_us);

/* Computes a fixed number of steps, so that time spent preempted does not count as work, and then
 * sleeps. */
void job_run(job *work_item);

/* Exits unless the work function ran exactly `stage_count` times per submission. */
void job_check(const job *work_item, uint32_t stage_count);

static inline job *get_job_from_request(void *request)
{
    return (job *)((char *)request - offsetof(job, request));
}

#endif
