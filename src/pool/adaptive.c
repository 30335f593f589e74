#include "pool/adaptive.h"

#include "pool/submission_queue.h"
#include "pool/worker.h"

#include <sched.h>

enum {
    /* A measurement lasts at least this long, unless its worker runs out of tasks. */
    MEASUREMENT_NS = 2000000,
    /* The time between the starts of measurements: while the limit is changing, while it is not,
     * and while every task has a CPU. */
    FAST_MEASUREMENT_INTERVAL_NS = 1000000,
    MEASUREMENT_INTERVAL_NS = 2500000,
    LOW_LOAD_MEASUREMENT_INTERVAL_NS = 50000000,
    /* The limit counts as changing for this long after it has changed by half. */
    LIMIT_CHANGE_NS = 50000000,

    MIN_SAMPLE_INTERVAL_NS = 1000000,
    /* The cost of a sample is proportional to the number of threads. */
    SAMPLE_INTERVAL_PER_THREAD_NS = 10000,
    FAST_MONITOR_INTERVAL_NS = 2000000,
    MONITOR_INTERVAL_NS = 10000000,

    MIN_CLOCK_READ_INTERVAL_NS = 20000,
    MAX_SKIPPED_CLOCK_READS = 31,
    MAX_CHECKED_WORKERS = 8,
    OVERLOAD_CHECK_INTERVAL_NS = 500000
};

/* The adaptive pools in the process whose last sample found a task queued because of the limit. */
static atomic_uint limited_pool_count;

unsigned evo_adaptive_get_cpu_count(const struct evo_executor *executor)
{
    unsigned worker_cpu_count = executor->adaptive.worker_cpu_count;
    return worker_cpu_count ? worker_cpu_count : executor->cpu_count;
}

static struct evo_controller_bounds get_bounds(const struct evo_executor *executor)
{
    unsigned cpu_count = evo_adaptive_get_cpu_count(executor);
    return (struct evo_controller_bounds){
        .min_limit =
            EVO_MAX(EVO_MAX(executor->limits.core_threads, executor->adaptive.min_limit), 1),
        .max_limit = executor->limits.max_threads,
        .cpu_count = cpu_count,
        .process_cpu_count = EVO_MAX(cpu_count, executor->cpu_count)};
}

static void set_counted_as_limited(struct evo_adaptive *adaptive, bool is_limited)
{
    if (is_limited && !adaptive->is_counted_as_limited)
        atomic_fetch_add(&limited_pool_count, 1);
    else if (!is_limited && adaptive->is_counted_as_limited)
        atomic_fetch_sub(&limited_pool_count, 1);
    adaptive->is_counted_as_limited = is_limited;
}

void evo_adaptive_leave_limited_pools(struct evo_executor *executor)
{
    set_counted_as_limited(&executor->adaptive, false);
}

void evo_adaptive_reset_after_fork(void)
{
    atomic_store(&limited_pool_count, 0);
}

void evo_adaptive_configure(struct evo_executor *executor)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    struct evo_controller_bounds bounds = get_bounds(executor);
    evo_yield_limiter_set_cpu_count(&adaptive->yield_limiter, bounds.cpu_count);
    if (!executor->config.adaptive) {
        evo_adaptive_leave_limited_pools(executor);
        adaptive->controller = (struct evo_controller){.limit = EVO_NO_LIMIT};
    } else if (evo_executor_is_adaptive(executor)) {
        evo_controller_set_bounds(&adaptive->controller, &bounds);
    } else {
        adaptive->sample_time_ns = 0;
        evo_controller_init(&adaptive->controller, &bounds);
    }
    executor->concurrency_limit = adaptive->controller.limit;
}

void evo_adaptive_count_cpus(struct evo_executor *executor)
{
    unsigned cpu_count = (unsigned)evo_cpu_count();
    evo_executor_lock(executor);
    executor->adaptive.worker_cpu_count = cpu_count;
    evo_adaptive_configure(executor);
    evo_workers_grow_for_tasks(executor, executor->in_flight_count);
    evo_executor_unlock_and_deliver(executor);
}

static bool is_limit_changing(const struct evo_adaptive *adaptive, uint64_t now_ns)
{
    return now_ns < adaptive->limit_change_time_ns + LIMIT_CHANGE_NS;
}

/* The tasks that have run for longer than the measured times explain. */
struct long_tasks {
    size_t count, checked_count;
    struct checked_worker {
        struct evo_kernel_thread id;
        bool used_cpu; /* Since the previous check; true if there was none during this task. */
    } checked_workers[MAX_CHECKED_WORKERS];
};

static bool is_running_long_task(const evo_task *task, uint64_t max_start_time_ns)
{
    return task->worker && task->item && task->start_time_ns <= max_start_time_ns;
}

static size_t count_long_tasks(const struct evo_executor *executor, uint64_t max_start_time_ns)
{
    size_t count = 0;
    EVO_LIST_FOR_EACH (link, &executor->task_contexts)
        count += is_running_long_task(EVO_CONTAINER_OF(link, evo_task, link), max_start_time_ns);
    return count;
}

static struct checked_worker check_cpu_time(struct evo_worker *worker, uint64_t now_ns)
{
    enum { MIN_CPU_TIME_DIVISOR = 16 };
    struct evo_adaptive_worker *state = &worker->adaptive;
    uint64_t cpu_ns = evo_thread_get_cpu_ns(worker->id);
    bool used_cpu = state->check_time_ns < worker->task.start_time_ns ||
                    evo_get_elapsed_ns(state->checked_cpu_ns, cpu_ns) >
                        (now_ns - state->check_time_ns) / MIN_CPU_TIME_DIVISOR;
    state->checked_cpu_ns = cpu_ns;
    state->check_time_ns = now_ns;
    return (struct checked_worker){worker->id, used_cpu};
}

/* Selects evenly spaced workers. They stay the same while no task starts or completes. */
static void select_checked_workers(struct evo_executor *executor, struct long_tasks *tasks,
                                   uint64_t max_start_time_ns, uint64_t now_ns)
{
    size_t stride = (tasks->count + MAX_CHECKED_WORKERS - 1) / MAX_CHECKED_WORKERS;
    size_t index = 0;
    EVO_LIST_FOR_EACH (link, &executor->task_contexts) {
        evo_task *task = EVO_CONTAINER_OF(link, evo_task, link);
        if (is_running_long_task(task, max_start_time_ns) && index++ % stride == 0)
            tasks->checked_workers[tasks->checked_count++] = check_cpu_time(task->worker, now_ns);
    }
}

/* Reads /proc, so call it without the lock. */
static size_t estimate_blocked_count(const struct long_tasks *tasks)
{
    size_t blocked_count = 0;
    for (size_t i = 0; i < tasks->checked_count; i++) {
        enum evo_run_state state = evo_thread_get_run_state(tasks->checked_workers[i].id);
        blocked_count += state == EVO_RUN_STATE_UNKNOWN ? !tasks->checked_workers[i].used_cpu
                                                        : state == EVO_RUN_STATE_BLOCKED;
    }
    return tasks->checked_count ? tasks->count * blocked_count / tasks->checked_count : 0;
}

static uint64_t get_completed_count(const struct evo_executor *executor)
{
    const evo_pool_stats *stats = &executor->pool.stats;
    /* A task that its submitter runs is no evidence that the workers make progress. */
    return executor->succeeded_count + stats->failed + executor->inline_run_count -
           stats->caller_ran;
}

/* Releases the lock to make the system calls. Returns the process's CPU time. */
static uint64_t read_cpu_usage(struct evo_executor *executor, uint64_t now_ns)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    uint64_t max_start_time_ns = evo_get_elapsed_ns(
        evo_controller_get_long_task_ns(&adaptive->controller), evo_get_coarse_time_ns());
    struct long_tasks tasks = {.count = count_long_tasks(executor, max_start_time_ns)};
    size_t blocked_count = EVO_MIN(adaptive->blocked_count, tasks.count);
    if (tasks.count && (get_completed_count(executor) == adaptive->completed_count ||
                        now_ns >= adaptive->blocked_check_time_ns + MONITOR_INTERVAL_NS)) {
        adaptive->blocked_check_time_ns = now_ns;
        select_checked_workers(executor, &tasks, max_start_time_ns, now_ns);
    }
    adaptive->is_sampling = true;
    evo_executor_unlock_and_deliver(executor);
    if (tasks.checked_count)
        blocked_count = estimate_blocked_count(&tasks);
    uint64_t process_cpu_ns = evo_get_process_cpu_ns();
    evo_executor_lock(executor);
    adaptive->is_sampling = false;
    adaptive->blocked_count = EVO_MIN(blocked_count, evo_executor_get_running_count(executor));
    return process_cpu_ns;
}

static void apply_controller_limit(struct evo_executor *executor, uint64_t now_ns)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    size_t old_limit = executor->concurrency_limit;
    size_t limit = executor->concurrency_limit = adaptive->controller.limit;
    if (2 * EVO_MAX(limit, old_limit) >= 3 * EVO_MIN(limit, old_limit))
        adaptive->limit_change_time_ns = now_ns;
    /* The measurements so far mostly cover the load that has just ended. */
    if (3 * limit <= old_limit) {
        adaptive->epoch++;
        adaptive->times = (struct evo_task_times){0};
    }
    evo_workers_grow_for_tasks(executor, executor->in_flight_count);
    evo_executor_update_peaks(executor);
}

static void update_limit(struct evo_executor *executor, const struct evo_controller_sample *sample,
                         uint64_t now_ns)
{
    struct evo_controller_bounds bounds = get_bounds(executor);
    evo_controller_update(&executor->adaptive.controller, &bounds, sample);
    apply_controller_limit(executor, now_ns);
}

static void take_sample(struct evo_executor *executor, uint64_t now_ns)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    uint64_t process_cpu_ns = read_cpu_usage(executor, now_ns);
    if (!executor->config.adaptive)
        return;
    now_ns = evo_get_time_ns();
    uint64_t completed_count = get_completed_count(executor);
    bool is_limited = evo_executor_is_limited(executor);
    set_counted_as_limited(adaptive, is_limited);
    struct evo_controller_sample sample = {
        .elapsed_ns = now_ns - adaptive->sample_time_ns,
        .process_cpu_ns = evo_get_elapsed_ns(adaptive->process_cpu_ns, process_cpu_ns),
        .completed_count = completed_count - adaptive->completed_count,
        .times = adaptive->times,
        .running_count = evo_executor_get_running_count(executor),
        .blocked_count = adaptive->blocked_count,
        .limited_pool_count = atomic_load(&limited_pool_count) - is_limited,
        .is_limited = is_limited,
        .has_runnable_time = adaptive->has_runnable_time};
    /* The sampling worker is between tasks, and is about to take one if the limit allows. */
    sample.running_count =
        EVO_MAX(sample.running_count,
                EVO_MIN(evo_executor_get_active_count(executor), sample.running_count + 1));
    if (adaptive->sample_time_ns)
        update_limit(executor, &sample, now_ns);
    else
        adaptive->limit_change_time_ns = now_ns;
    adaptive->times = (struct evo_task_times){0};
    adaptive->sample_time_ns = now_ns;
    adaptive->process_cpu_ns = process_cpu_ns;
    adaptive->completed_count = completed_count;
}

static uint64_t get_min_sample_interval_ns(const struct evo_executor *executor)
{
    return MIN_SAMPLE_INTERVAL_NS +
           (uint64_t)executor->thread_count * SAMPLE_INTERVAL_PER_THREAD_NS;
}

void evo_adaptive_sample(struct evo_executor *executor)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    uint64_t now_ns = evo_get_time_ns();
    if (executor->config.adaptive && !adaptive->is_sampling &&
        now_ns >= adaptive->sample_time_ns + get_min_sample_interval_ns(executor))
        take_sample(executor, now_ns);
}

uint64_t evo_adaptive_assign_monitor(struct evo_executor *executor, struct evo_worker *worker,
                                     uint64_t now_ns)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    /* After the queue has emptied, one more sample removes the pool from `limited_pool_count`. */
    if (!evo_executor_is_adaptive(executor) || adaptive->monitor ||
        !(executor->queue.count || adaptive->is_counted_as_limited))
        return EVO_NO_DEADLINE;
    adaptive->monitor = worker;
    uint64_t interval_ns =
        is_limit_changing(adaptive, now_ns) ? FAST_MONITOR_INTERVAL_NS : MONITOR_INTERVAL_NS;
    interval_ns = EVO_MAX(interval_ns, get_min_sample_interval_ns(executor));
    /* The deadline depends on the last sample, so that wake-ups of the monitor cannot postpone it.
     */
    return EVO_MAX(adaptive->sample_time_ns + interval_ns, now_ns + MIN_SAMPLE_INTERVAL_NS);
}

static void begin_measurement(struct evo_executor *executor, struct evo_worker *worker)
{
    struct evo_adaptive_worker *state = &worker->adaptive;
    state->epoch = executor->adaptive.epoch;
    evo_executor_unlock_and_deliver(executor);
    /* Reading /proc can cost as much as a task, so it is outside the measured period. */
    state->has_runnable_time =
        evo_thread_read_runnable_ns(worker->id, &state->start_times.runnable_ns);
    state->start_ns = evo_get_time_ns();
    state->start_times.computing_ns = evo_thread_get_cpu_ns(worker->id);
    evo_executor_lock_keep_submissions_open(executor);
}

bool evo_adaptive_end_measurement(struct evo_executor *executor, struct evo_worker *worker)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    struct evo_adaptive_worker *state = &worker->adaptive;
    if (!state->start_ns)
        return false;
    evo_executor_unlock_and_deliver(executor);
    struct evo_task_times times = {.measurement_count = 1};
    times.cpu_ns =
        evo_get_elapsed_ns(state->start_times.computing_ns, evo_thread_get_cpu_ns(worker->id));
    times.wall_ns = evo_get_time_ns() - state->start_ns;
    uint64_t runnable_ns;
    bool has_runnable_time =
        state->has_runnable_time && evo_thread_read_runnable_ns(worker->id, &runnable_ns);
    if (has_runnable_time)
        times.runnable_ns = evo_get_elapsed_ns(state->start_times.runnable_ns, runnable_ns);
    state->start_ns = 0;
    evo_executor_lock_keep_submissions_open(executor);
    if (state->epoch == adaptive->epoch) {
        adaptive->has_runnable_time = has_runnable_time;
        evo_task_times_add(&adaptive->times, &times);
    }
    evo_adaptive_sample(executor);
    return true;
}

void evo_adaptive_record_start(struct evo_executor *executor, const struct evo_worker *worker)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    unsigned cpu_count = evo_adaptive_get_cpu_count(executor);
    if (evo_executor_get_running_count(executor) > cpu_count)
        adaptive->recent_workers[adaptive->start_count++ / cpu_count % EVO_RECENT_WORKER_COUNT] =
            worker->id;
    if (executor->thread_count < evo_workers_get_max_count(executor)) {
        evo_submission_queue_close(executor);
        evo_workers_grow_for_tasks(executor, executor->in_flight_count);
    }
}

/* Returns true if `workers` has few duplicates, and the first several are runnable. Reads /proc,
 * but usually only once. */
static bool are_workers_runnable(const struct evo_kernel_thread *workers)
{
    enum { MIN_RUNNABLE_COUNT = 6 };
    size_t runnable_count = 0;
    for (size_t i = 0; i < EVO_RECENT_WORKER_COUNT && runnable_count < MIN_RUNNABLE_COUNT; i++) {
        bool is_duplicate = false;
        for (size_t j = 0; j < i; j++)
            is_duplicate |= workers[j].tid == workers[i].tid;
        if (is_duplicate)
            continue;
        if (evo_thread_get_run_state(workers[i]) != EVO_RUN_STATE_RUNNABLE)
            return false;
        runnable_count++;
    }
    return runnable_count == MIN_RUNNABLE_COUNT;
}

/* If tasks stop blocking under a high limit, every worker starts a computing task before the first
 * measurement ends, and the loop waits for them all. So workers check that the tasks that started
 * just before have blocked. Returns true if it released the lock. */
static bool check_for_overload(struct evo_executor *executor, uint64_t now_ns)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    /* The worker of a shorter task is often runnable because it has already blocked and woken. */
    if (executor->pool.mean_run_ns < OVERLOAD_CHECK_INTERVAL_NS)
        return false;
    unsigned cpu_count = evo_adaptive_get_cpu_count(executor);
    size_t ring_start_count = (size_t)EVO_RECENT_WORKER_COUNT * cpu_count;
    uint64_t start_count = adaptive->start_count - adaptive->overload_check_start_count;
    if (evo_executor_get_running_count(executor) < ring_start_count || !start_count ||
        evo_executor_is_at_limit(executor) || !adaptive->has_runnable_time ||
        adaptive->controller.is_contended ||
        (start_count < 2 * ring_start_count &&
         now_ns < adaptive->overload_check_time_ns + OVERLOAD_CHECK_INTERVAL_NS))
        return false;
    adaptive->overload_check_start_count = adaptive->start_count;
    adaptive->overload_check_time_ns = now_ns;
    struct evo_kernel_thread workers[EVO_RECENT_WORKER_COUNT];
    uint64_t oldest_index = adaptive->start_count / cpu_count + 1;
    for (size_t i = 0; i < EVO_RECENT_WORKER_COUNT; i++)
        workers[i] = adaptive->recent_workers[(oldest_index + i) % EVO_RECENT_WORKER_COUNT];
    evo_executor_unlock_and_deliver(executor);
    bool is_overloaded = are_workers_runnable(workers);
    evo_executor_lock_keep_submissions_open(executor);
    if (is_overloaded && evo_executor_is_adaptive(executor)) {
        evo_submission_queue_close(executor);
        struct evo_controller_bounds bounds = get_bounds(executor);
        evo_controller_handle_overload(&adaptive->controller, &bounds, adaptive->blocked_count);
        apply_controller_limit(executor, now_ns);
    }
    return true;
}

static uint64_t get_measurement_interval_ns(const struct evo_executor *executor, uint64_t now_ns)
{
    if (executor->in_flight_count <= EVO_MIN(executor->cpu_count, executor->concurrency_limit))
        return LOW_LOAD_MEASUREMENT_INTERVAL_NS;
    return is_limit_changing(&executor->adaptive, now_ns) ? FAST_MEASUREMENT_INTERVAL_NS
                                                          : MEASUREMENT_INTERVAL_NS;
}

/* Reading the clock under the lock would slow very short tasks, so `worker` skips more reads the
 * closer together they are. It skips none after a tick of the coarse clock. */
static bool should_read_clock(struct evo_worker *worker)
{
    struct evo_adaptive_worker *state = &worker->adaptive;
    if (!state->remaining_skip_count || state->task_start_time_ns != worker->task.start_time_ns)
        return true;
    state->remaining_skip_count--;
    return false;
}

static uint64_t read_clock(struct evo_worker *worker)
{
    struct evo_adaptive_worker *state = &worker->adaptive;
    uint64_t now_ns = evo_get_time_ns();
    bool is_recent = now_ns - state->clock_read_ns < MIN_CLOCK_READ_INTERVAL_NS;
    state->skip_count = is_recent ? EVO_MIN(2 * state->skip_count + 1, MAX_SKIPPED_CLOCK_READS)
                                  : state->skip_count / 4;
    state->remaining_skip_count = state->skip_count;
    state->task_start_time_ns = worker->task.start_time_ns;
    return state->clock_read_ns = now_ns;
}

bool evo_adaptive_measure(struct evo_executor *executor, struct evo_worker *worker)
{
    struct evo_adaptive *adaptive = &executor->adaptive;
    if (!should_read_clock(worker))
        return false;
    uint64_t now_ns = read_clock(worker);
    if (check_for_overload(executor, now_ns))
        return true;
    if (worker->adaptive.start_ns)
        return now_ns >= worker->adaptive.start_ns + MEASUREMENT_NS &&
               evo_adaptive_end_measurement(executor, worker);
    if (now_ns < adaptive->last_measurement_ns + FAST_MEASUREMENT_INTERVAL_NS)
        return false;
    evo_submission_queue_collect(executor);
    if (!evo_executor_get_startable_count(executor) ||
        now_ns < adaptive->last_measurement_ns + get_measurement_interval_ns(executor, now_ns))
        return false;
    adaptive->last_measurement_ns = now_ns;
    begin_measurement(executor, worker);
    return true;
}

bool evo_adaptive_should_yield(const struct evo_executor *executor, const struct evo_worker *worker)
{
    return !worker->adaptive.remaining_skip_count && executor->queue.count &&
           executor->adaptive.controller.should_yield;
}

void evo_adaptive_yield(struct evo_executor *executor, struct evo_worker *worker)
{
    if (!evo_yield_limiter_try_acquire(&executor->adaptive.yield_limiter,
                                       worker->adaptive.last_yield_ns, evo_get_time_ns()))
        return;
    sched_yield();
    worker->adaptive.last_yield_ns = evo_get_time_ns();
}
