#include "loads/loads.h"

#include <stdlib.h>

typedef struct closed_loop {
    const trial *trial_config;
    void (*on_loop_start)(const trial *trial_config, void *loop);
    recorder *job_recorder;
    int remaining_job_count; /* Jobs remaining in the current group of `sleep_group_size`. */
    int sleeping_job_index;  /* The job of the current group that sleeps. */
    unsigned seed;
} closed_loop;

/* Exactly one job per group sleeps, at a random index, so that no period can correlate with an
 * implementation's batching. */
static bool should_skip_sleep(closed_loop *self, int sleep_group_size)
{
    if (self->remaining_job_count == 0) {
        self->remaining_job_count = sleep_group_size;
        self->sleeping_job_index = rand_r(&self->seed) % sleep_group_size;
    }
    return --self->remaining_job_count != self->sleeping_job_index;
}

static void submit_next_job(closed_loop *self, job *work_item)
{
    if (self->trial_config->row->sleep_group_size)
        work_item->skips_sleep = should_skip_sleep(self, self->trial_config->row->sleep_group_size);
    work_item->start_time_ns = recorder_start(self->job_recorder);
    submit_job(self->trial_config, work_item);
}

static void on_job_done(job *work_item)
{
    closed_loop *self = work_item->owner;
    job_check(work_item, self->trial_config->row->operation == OP_PIPELINE ? PIPELINE_STAGES : 1);
    recorder_finish(self->job_recorder, get_latency_ns(work_item->start_time_ns));
    if (recorder_is_open(self->job_recorder))
        submit_next_job(self, work_item);
}

static void submit_initial_jobs(void *loop, void *owner)
{
    closed_loop *self = owner;
    const row *benchmark = self->trial_config->row;
    for (int i = 0; i < benchmark->in_flight_count / benchmark->submitter_count; i++)
        submit_next_job(self, create_job(self->trial_config, loop, self));
    if (self->on_loop_start)
        self->on_loop_start(self->trial_config, loop);
}

void start_closed_loops(const trial *trial_config, void (*work)(job *),
                        void (*on_loop_start)(const trial *trial_config, void *loop))
{
    hooks = (job_hooks){.work = work, .done = on_job_done};
    for (int i = 0; i < trial_config->row->submitter_count; i++) {
        closed_loop *self = allocate_aligned(sizeof *self);
        *self = (closed_loop){.trial_config = trial_config,
                              .on_loop_start = on_loop_start,
                              .job_recorder = recorder_new()};
        start_loop_thread(trial_config, submit_initial_jobs, self);
    }
}

void run_closed_loop_load(const trial *trial_config, double metrics[METRIC_COUNT])
{
    open_trial_pool(trial_config);
    start_closed_loops(trial_config, job_run, NULL);
    meter_measure(trial_config->seconds, metrics);
}
