#include "workloads/workload.h"

#include "harness/loop_probe.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { PROGRESS_PER_JOB = 1 << 20, THREAD_SAMPLE_PERIOD_NS = 20 * NS_PER_MS };

static const workload *current_workload;
static atomic_bool is_stopped;
static int peak_thread_count;

/* Every worker writes `total`, so it has its own cache line. */
static struct {
    __attribute__((aligned(CACHE_LINE))) _Atomic int64_t total;
} progress;

/* The processes are killed when the trial's process exits. */
static void start_busy_processes(void)
{
    for (int remaining_count = get_cpu_count(); remaining_count > 0; remaining_count--)
        if (start_process() == 0)
            for (;;)
                job_compute(1000);
}

void workload_prepare(const trial *trial_config)
{
    current_workload = trial_config->row->workload;
    if (trial_config->row->has_busy_processes)
        start_busy_processes();
    if (current_workload->prepare)
        current_workload->prepare(trial_config);
}

bool workload_is_running(void)
{
    return !atomic_load_explicit(&is_stopped, memory_order_relaxed);
}

void workload_run_job(job *work_item)
{
    if (workload_is_running())
        current_workload->run_job();
    work_item->run_count++;
}

void workload_add_progress(double job_fraction)
{
    atomic_fetch_add_explicit(&progress.total, (int64_t)(job_fraction * PROGRESS_PER_JOB),
                              memory_order_relaxed);
}

unsigned workload_get_random(void)
{
    static atomic_uint seeded_thread_count;
    static _Thread_local unsigned seed;
    if (seed == 0)
        seed = atomic_fetch_add(&seeded_thread_count, 1) + 1;
    return (unsigned)rand_r(&seed);
}

/* The link count of /proc/self/task is 2 plus the number of threads. */
static void sample_thread_count(void)
{
    struct stat directory_info;
    require_success(stat("/proc/self/task", &directory_info) == 0, "/proc/self/task");
    int thread_count = (int)directory_info.st_nlink - 2;
    if (thread_count > peak_thread_count)
        peak_thread_count = thread_count;
}

static void sleep_and_sample_threads(double seconds)
{
    int64_t end_ns = get_time_ns() + (int64_t)(seconds * NS_PER_S);
    for (int64_t remaining_ns; (remaining_ns = end_ns - get_time_ns()) > 0;) {
        sleep_ns(remaining_ns < THREAD_SAMPLE_PERIOD_NS ? remaining_ns : THREAD_SAMPLE_PERIOD_NS);
        sample_thread_count();
    }
}

static double get_measured_seconds(const trial *trial_config)
{
    if (!current_workload->get_period_seconds)
        return trial_config->seconds;
    double period_seconds = current_workload->get_period_seconds(trial_config);
    return ceil(trial_config->seconds / period_seconds) * period_seconds;
}

void workload_measure(const trial *trial_config, int harness_thread_count,
                      double metrics[METRIC_COUNT])
{
    loop_probe_wait_for_start();
    sleep_and_sample_threads(trial_config->seconds / 4);

    int64_t start_ns = get_time_ns();
    int64_t start_progress = atomic_load(&progress.total);
    /* The measurement is extended until a job has made progress. */
    do
        sleep_and_sample_threads(get_measured_seconds(trial_config));
    while (atomic_load(&progress.total) == start_progress);
    double job_count = (double)(atomic_load(&progress.total) - start_progress) / PROGRESS_PER_JOB;
    int64_t end_ns = get_time_ns();

    /* The load continues while the loop handles the overdue events; otherwise their latency would
     * be too low. The timeout is for a loop whose backlog keeps growing. */
    int64_t deadline_ns = end_ns + (int64_t)(trial_config->seconds * NS_PER_S);
    while (!loop_probe_has_reached(end_ns) && get_time_ns() < deadline_ns)
        sleep_ns(PROBE_PERIOD_NS);
    metrics[METRIC_RATE] = job_count / (double)(end_ns - start_ns) * NS_PER_S;
    metrics[METRIC_LOOP_P99] = loop_probe_compute_p99_ms(start_ns, end_ns);
    metrics[METRIC_PEAK_THREADS] = peak_thread_count - harness_thread_count;

    atomic_store(&is_stopped, true);
    meter_drain_jobs();
}
