/* A timerfd generates the loop's own events for every implementation, because their timers differ
 * in resolution. */
#include "harness/loop_probe.h"
#include "workloads/workload.h"

#include <sys/timerfd.h>
#include <unistd.h>

enum { EVENT_COMPUTE_US = 200 };
enum { HARNESS_THREAD_COUNT = 2 }; /* The main thread and the loop. */

static void on_timer(watcher *timer)
{
    uint64_t expiration_count = 0;
    if (read(timer->fd, &expiration_count, sizeof expiration_count) <= 0)
        return;
    for (; expiration_count > 0 && workload_is_running(); expiration_count--) {
        loop_probe_record_event();
        job_compute(EVENT_COMPUTE_US);
    }
}

static void start_timer(const trial *trial_config, void *loop)
{
    static watcher timer = {.on_readable = on_timer};
    timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    require_success(timer.fd >= 0, "timerfd_create");
    trial_config->peer->watch(loop, &timer);
    loop_probe_start();
    int64_t first_event_ns = loop_probe_get_scheduled_ns();
    struct itimerspec schedule = {
        .it_value = {first_event_ns / NS_PER_S, first_event_ns % NS_PER_S},
        .it_interval = {0, PROBE_PERIOD_NS}};
    require_success(timerfd_settime(timer.fd, TFD_TIMER_ABSTIME, &schedule, NULL) == 0,
                    "timerfd_settime");
}

void run_sizing_load(const trial *trial_config, double metrics[METRIC_COUNT])
{
    loop_probe_init();
    open_trial_pool(trial_config);
    workload_prepare(trial_config);
    start_closed_loops(trial_config, workload_run_job, start_timer);
    workload_measure(trial_config, HARNESS_THREAD_COUNT, metrics);
}
