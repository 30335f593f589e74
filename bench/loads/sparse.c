/* A timerfd triggers the jobs for every implementation, because their own timers differ in
 * resolution. */
#include "loads/loads.h"

#include <sys/timerfd.h>
#include <unistd.h>

static struct {
    const trial *trial_config;
    recorder *job_recorder;
    watcher timer;
    job *idle_job; /* NULL while the job is in flight; on_tick() then submits nothing. */
} sparse_load;

static void on_tick(watcher *timer)
{
    uint64_t expiration_count = 0;
    job *work_item = sparse_load.idle_job;
    if (read(timer->fd, &expiration_count, sizeof expiration_count) <= 0 || !work_item ||
        !recorder_is_open(sparse_load.job_recorder))
        return;
    sparse_load.idle_job = NULL;
    work_item->start_time_ns = recorder_start(sparse_load.job_recorder);
    submit_job(sparse_load.trial_config, work_item);
}

static void on_job_done(job *work_item)
{
    job_check(work_item, 1);
    recorder_finish(sparse_load.job_recorder, get_latency_ns(work_item->start_time_ns));
    sparse_load.idle_job = work_item;
}

static void on_loop_start(void *loop, void *unused)
{
    struct itimerspec period = {.it_value = {0, NS_PER_MS}, .it_interval = {0, NS_PER_MS}};
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    require_success(fd >= 0 && timerfd_settime(fd, 0, &period, NULL) == 0, "timerfd");
    sparse_load.idle_job = create_job(sparse_load.trial_config, loop, unused);
    sparse_load.timer = (watcher){.fd = fd, .on_readable = on_tick};
    sparse_load.trial_config->peer->watch(loop, &sparse_load.timer);
}

void run_sparse_load(const trial *trial_config, double metrics[METRIC_COUNT])
{
    hooks = (job_hooks){.work = job_run, .done = on_job_done};
    sparse_load.trial_config = trial_config;
    sparse_load.job_recorder = recorder_new();
    open_trial_pool(trial_config);
    start_loop_thread(trial_config, on_loop_start, NULL);
    meter_measure(trial_config->seconds, metrics);
}
