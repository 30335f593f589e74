#include "harness/job.h"

enum { CALIBRATION_ROUNDS = 101, CALIBRATION_STEPS = 100000 };

job_hooks hooks;

static struct {
    __attribute__((aligned(CACHE_LINE))) double steps_per_us;
    int64_t step_count;
    int64_t sleep_ns;
} job_duration;

static __attribute__((noinline)) void run_compute_steps(int64_t step_count)
{
    uint64_t state = 1;
    for (int64_t i = 0; i < step_count; i++) {
        state = state * 6364136223846793005U + 1;
        __asm__ volatile("" : "+r"(state));
    }
}

void job_calibrate(void)
{
    double steps_per_us_samples[CALIBRATION_ROUNDS];
    for (int i = 0; i < CALIBRATION_ROUNDS; i++) {
        int64_t start_ns = get_time_ns();
        run_compute_steps(CALIBRATION_STEPS);
        steps_per_us_samples[i] =
            (double)CALIBRATION_STEPS * NS_PER_US / (double)(get_time_ns() - start_ns);
    }
    job_duration.steps_per_us = compute_quantile(steps_per_us_samples, CALIBRATION_ROUNDS, 0.5);
}

void job_set_duration(int compute_us, int sleep_us)
{
    job_duration.step_count = (int64_t)(compute_us * job_duration.steps_per_us);
    job_duration.sleep_ns = (int64_t)sleep_us * NS_PER_US;
}

void job_compute(double duration_us)
{
    run_compute_steps((int64_t)(duration_us * job_duration.steps_per_us));
}

void job_run(job *work_item)
{
    if (job_duration.step_count > 0)
        run_compute_steps(job_duration.step_count);
    if (job_duration.sleep_ns > 0 && !work_item->skips_sleep)
        sleep_ns(job_duration.sleep_ns);
    work_item->run_count++;
}

void job_check(const job *work_item, uint32_t stage_count)
{
    if (work_item->run_count != work_item->submit_count * stage_count)
        exit_with_error("a job's run_count is %u, expected %u", work_item->run_count,
                        work_item->submit_count * stage_count);
}
