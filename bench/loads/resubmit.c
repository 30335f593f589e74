/* Every worker both submits and dequeues, so with empty jobs the pool's queue and its lock limit
 * the rate. Each job has its own recorder, so the benchmark adds no shared counter. */
#include "loads/loads.h"

static const trial *current_trial;

static void submit_recorded_job(job *work_item)
{
    work_item->start_time_ns = recorder_start(work_item->owner);
    submit_job(current_trial, work_item);
}

static void run_and_resubmit(job *work_item)
{
    job_run(work_item);
    job_check(work_item, 1);
    recorder_finish(work_item->owner, get_latency_ns(work_item->start_time_ns));
    if (recorder_is_open(work_item->owner))
        submit_recorded_job(work_item);
}

void run_resubmit_load(const trial *trial_config, double metrics[METRIC_COUNT])
{
    hooks = (job_hooks){.work = run_and_resubmit};
    current_trial = trial_config;
    open_trial_pool(trial_config);
    for (int i = 0; i < trial_config->row->in_flight_count; i++)
        submit_recorded_job(create_job(trial_config, NULL, recorder_new()));
    meter_measure(trial_config->seconds, metrics);
}
