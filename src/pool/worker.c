/* The worker lifecycle: start, run tasks, search for more, sleep, exit. */
#include "pool/worker.h"

#include "pool/run.h"
#include "pool/slot.h"
#include "pool/submission_queue.h"
#include "pool/worker_state.h"
#include "util/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SPINS_PER_CLOCK_READ = 8, POLL_INTERVAL_NS = 1000000, MIN_TASKS_PER_POLL = 16 };

/* The worker counts as searching as soon as `work` has returned, because delivery cannot block. */
static void run_and_deliver_item(struct evo_executor *executor, struct evo_worker *worker,
                                 struct evo_item *item)
{
    worker->state = EVO_RUNNING;
    executor->searching_count--;
    if (evo_executor_is_adaptive(executor))
        evo_adaptive_record_start(executor, worker);
    evo_run_item(executor, &worker->task, item);
    worker->state = EVO_SEARCHING;
    executor->searching_count++;

    evo_pool *lane = evo_slot_release(item);
    bool should_yield =
        evo_executor_is_adaptive(executor) && evo_adaptive_should_yield(executor, worker);
    evo_executor_unlock_and_deliver(executor);
    evo_item_deliver(item);
    if (should_yield)
        evo_adaptive_yield(executor, worker);
    evo_executor_lock_keep_submissions_open(executor);
    if (lane) {
        evo_slot_release_lane(lane);
        /* If no thread can be started, this worker runs the lane's next task. */
        evo_workers_grow_for_tasks(executor, executor->in_flight_count);
    }
}

/* Busy-waits up to the spin limit. Returns true if `work_available` was set. */
static bool spin_for_work(struct evo_executor *executor)
{
    uint64_t limit_ns = executor->spin.limit_ns;
    executor->has_spinning_worker = true;
    evo_executor_unlock_and_deliver(executor);

    uint64_t start_ns = evo_get_time_ns();
    uint64_t elapsed_ns = 0;
    bool found_work = false;
    for (unsigned spin_count = 1; !found_work && elapsed_ns < limit_ns; spin_count++) {
        evo_cpu_relax();
        found_work = atomic_load_explicit(&executor->work_available, memory_order_relaxed);
        if (spin_count % SPINS_PER_CLOCK_READ == 0)
            elapsed_ns = evo_get_time_ns() - start_ns;
    }

    evo_executor_lock_keep_submissions_open(executor);
    executor->has_spinning_worker = false;
    evo_spin_record(&executor->spin, elapsed_ns, found_work, 1);
    return found_work;
}

/* Returns true if another thread woke `worker`, false on a timeout. In both cases `worker` is
 * searching afterwards. */
static bool sleep_until(struct evo_executor *executor, struct evo_worker *worker,
                        uint64_t deadline_ns)
{
    worker->state = EVO_SLEEPING;
    executor->searching_count--;
    /* Wake in LIFO order: the most recent worker has the warmest cache, and the others can reach
     * their keepalive timeout. `polling_worker` and the monitor are woken last, because
     * rearming a timer costs as much as a wake-up. */
    struct evo_link *sleeping_workers = &executor->sleeping_workers;
    bool has_timer = executor->polling_worker == worker || executor->adaptive.monitor == worker;
    evo_list_append(has_timer ? sleeping_workers->next : sleeping_workers, &worker->sleeping_link);
    evo_executor_unlock_and_deliver(executor);
    evo_parker_park(&worker->task.parker, deadline_ns);
    evo_executor_lock_keep_submissions_open(executor);
    if (worker->state != EVO_SLEEPING)
        return true;
    evo_executor_mark_searching(executor, worker);
    return false;
}

static uint64_t get_idle_deadline(const struct evo_executor *executor, uint64_t idle_since_ns)
{
    const evo_pool_config *config = &executor->config;
    bool is_core_thread =
        executor->thread_count <= executor->limits.core_threads && !config->core_timeout;
    if (is_core_thread || config->keepalive_ms == EVO_FOREVER)
        return EVO_NO_DEADLINE;
    return idle_since_ns + (uint64_t)config->keepalive_ms * EVO_MS;
}

/* A polling worker sleeps for at most POLL_INTERVAL_NS, which lets loops defer their wake-ups. Its
 * timer costs as much as a wake-up, even if it is cancelled, so poll only while at least
 * MIN_TASKS_PER_POLL tasks succeed per interval. */
static bool should_poll(struct evo_executor *executor, uint64_t now_ns)
{
    uint64_t task_count = executor->succeeded_count - executor->poll_check_succeeded_count;
    if (task_count < MIN_TASKS_PER_POLL)
        return false;
    uint64_t interval_count = (now_ns - executor->poll_check_time_ns) / POLL_INTERVAL_NS;
    executor->poll_check_succeeded_count = executor->succeeded_count;
    executor->poll_check_time_ns = now_ns;
    return task_count >= interval_count * MIN_TASKS_PER_POLL;
}

/* Sleeps once. Returns false, without sleeping, if the keepalive timeout of `worker` has
 * expired. */
static bool wait_for_work(struct evo_executor *executor, struct evo_worker *worker,
                          uint64_t *idle_since_ns)
{
    uint64_t now_ns = evo_get_time_ns();
    if (!*idle_since_ns)
        *idle_since_ns = now_ns;
    uint64_t sample_time_ns = evo_adaptive_assign_monitor(executor, worker, now_ns);
    if (sample_time_ns != EVO_NO_DEADLINE) {
        if (!sleep_until(executor, worker, sample_time_ns))
            evo_adaptive_sample(executor);
        return true;
    }
    uint64_t deadline_ns = get_idle_deadline(executor, *idle_since_ns);
    if (now_ns >= deadline_ns)
        return false;
    if (!executor->polling_worker && should_poll(executor, now_ns)) {
        executor->polling_worker = worker;
        deadline_ns = EVO_MIN(deadline_ns, now_ns + POLL_INTERVAL_NS);
    }
    if (sleep_until(executor, worker, deadline_ns))
        evo_spin_record_sleep(&executor->spin, evo_get_time_ns() - now_ns);
    return true;
}

/* Returns true if `worker` must change its state and continue, false if it must exit. */
static bool run_task_loop(struct evo_executor *executor, struct evo_worker *worker)
{
    uint64_t idle_since_ns = 0;
    bool may_spin = false;
    bool should_continue = true;
    bool has_stale_state = false;
    worker->state = EVO_SEARCHING;
    executor->searching_count++;
    while (should_continue &&
           executor->thread_count - executor->starting_count <= executor->limits.max_threads) {
        if (atomic_load_explicit(&worker->task.state_is_stale, memory_order_relaxed)) {
            has_stale_state = executor->queue.count || !executor->shut_down;
            break;
        }
        if (evo_executor_is_adaptive(executor) && evo_adaptive_measure(executor, worker))
            continue;
        bool is_at_limit = evo_executor_is_at_limit(executor);
        struct evo_item *item = is_at_limit ? NULL : evo_slot_take_next(executor);
        if (item) {
            run_and_deliver_item(executor, worker, item);
            idle_since_ns = 0;
            may_spin = true;
            should_continue = !executor->config.thread_per_task;
        } else if (evo_adaptive_end_measurement(executor, worker)) {
            continue;
        } else if (executor->shut_down && !executor->queue.count &&
                   !evo_executor_has_held_slots(executor)) {
            /* Workers that the limit kept asleep during the shutdown must exit too. */
            evo_executor_wake_all(executor);
            should_continue = false;
        } else if (may_spin && !is_at_limit && executor->spin.limit_ns &&
                   !executor->has_spinning_worker) {
            may_spin = spin_for_work(executor);
        } else {
            should_continue = wait_for_work(executor, worker, &idle_since_ns);
        }
    }
    evo_adaptive_end_measurement(executor, worker);
    executor->searching_count--;
    return has_stale_state;
}

/* Names the thread "pool-number", truncating the pool's name and never the number. */
static void name_worker(struct evo_executor *executor, struct evo_worker *worker)
{
    char suffix[EVO_THREAD_NAME_SIZE];
    worker->sequence_number = ++executor->last_worker_number;
    worker->task.id = evo_task_get_first_id(++executor->last_context_number);
    size_t length =
        (size_t)snprintf(suffix, sizeof suffix, "-%" PRIu32, (uint32_t)worker->sequence_number);
    evo_text_copy(worker->name, sizeof worker->name - length, executor->pool.name);
    memcpy(worker->name + strlen(worker->name), suffix, length + 1);
}

static int apply_scheduling(const struct evo_executor *executor, const char *name)
{
    const evo_pool_config *config = &executor->config;
    int status = evo_scheduling_restore(&executor->scheduling);
    /* If `config->nice` is set, the nice value is overwritten below, so a failure to restore it is
     * harmless. */
    if (status && !config->nice)
        evo_log("thread %s keeps the CPU affinity or nice value of the thread that started it: %s; "
                "set `prestart` to start workers from the pool's creator",
                name, evo_strerror(status));
    if (!config->cpus && !config->nice)
        return 0;
    status = evo_thread_begin_custom_scheduling();
    if (status)
        return status;
    if (config->cpus && (status = evo_scheduling_set_cpus(config->cpus, config->cpus_length)))
        evo_log("thread %s cannot apply the pool's `cpus`: %s", name, evo_strerror(status));
    if (config->nice && (status = evo_scheduling_set_nice(&executor->scheduling, config->nice)))
        evo_log("thread %s cannot apply the pool's `nice`: %s", name, evo_strerror(status));
    return 0;
}

static int register_worker(struct evo_executor *executor, struct evo_worker *worker)
{
    worker->id = evo_thread_get_kernel_id();
    evo_task_open(&worker->task, executor);
    worker->task.worker = worker;
    evo_executor_lock(executor);
    name_worker(executor, worker);
    evo_list_append(&executor->task_contexts, &worker->task.link);
    bool must_count_cpus =
        evo_executor_is_adaptive(executor) && !executor->adaptive.worker_cpu_count;
    evo_executor_unlock_and_deliver(executor);

    evo_thread_begin(worker->name);
    int status = apply_scheduling(executor, worker->name);
    if (!status && must_count_cpus)
        evo_adaptive_count_cpus(executor);
    return status;
}

static void retire_worker(struct evo_executor *executor, struct evo_worker *worker,
                          int start_status)
{
    evo_submission_queue_close(executor);
    worker->state = EVO_EXITING;
    executor->thread_count--;
    executor->pool.stats.thread_failures += start_status != 0;
    int status = start_status ? start_status
                              : evo_workers_grow_for_tasks(executor, executor->in_flight_count);
    if (status)
        evo_slot_drop_excess(executor, status);
    if (!executor->queue.count)
        evo_adaptive_leave_limited_pools(executor);
    evo_executor_update_peaks(executor);
}

static size_t get_target_thread_count(const struct evo_executor *executor, size_t task_count)
{
    const struct evo_limits *limits = &executor->limits;
    size_t overflow_count =
        task_count > limits->queue_capacity ? task_count - limits->queue_capacity : 0;
    size_t target_count = limits->grow_first
                              ? task_count
                              : EVO_MAX(EVO_MIN(task_count, limits->core_threads), overflow_count);
    return EVO_MIN(target_count, evo_workers_get_max_count(executor));
}

/* Called by a thread whose start failed. Starts a replacement, because a task that was entitled to
 * this thread may be queued behind a blocked task. */
static void retry_start_after_backoff(struct evo_executor *executor)
{
    evo_executor_lock(executor);
    if (!executor->start_retry_pending &&
        executor->thread_count < get_target_thread_count(executor, executor->in_flight_count)) {
        executor->start_retry_pending = true;
        uint64_t earliest_ns = evo_get_time_ns() + EVO_MIN_START_BACKOFF_NS;
        while (!executor->shut_down &&
               evo_executor_wait(executor, &executor->state_changed,
                                 EVO_MAX(earliest_ns, executor->next_start_time_ns)))
            ;
        executor->start_retry_pending = false;
        if (!executor->shut_down)
            evo_workers_grow_for_tasks(executor, executor->in_flight_count);
    }
    evo_executor_unlock_and_deliver(executor);
}

/* A thread calls this before it stores itself in `unjoined_thread`. Otherwise each exiting thread
 * would join one that is itself joining, in a chain that can grow faster than it unwinds. */
static void join_exited_threads(struct evo_executor *executor)
{
    while (executor->has_unjoined_thread) {
        pthread_t exited_thread = executor->unjoined_thread;
        executor->has_unjoined_thread = false;
        evo_executor_unlock_and_deliver(executor);
        pthread_join(exited_thread, NULL);
        evo_executor_lock(executor);
    }
}

static void unregister_worker(struct evo_executor *executor, struct evo_worker *worker)
{
    struct evo_thread_times times = {0};
    evo_thread_add_times(worker->id, &times);

    evo_executor_lock(executor);
    join_exited_threads(executor);
    executor->exited_times.computing_ns += times.computing_ns;
    executor->exited_times.runnable_ns += times.runnable_ns;
    evo_executor_skip_changes(executor, &worker->task, 0);
    evo_list_remove(&worker->task.link);
    executor->live_thread_count--;
    executor->has_unjoined_thread = !executor->detached;
    executor->unjoined_thread = pthread_self();
    if (executor->detached)
        pthread_detach(pthread_self());
    evo_executor_unlock_and_deliver(executor);

    evo_task_close(&worker->task);
    evo_thread_end();
    evo_pool_unref(&executor->pool);
}

static void *run_worker(void *executor_pointer)
{
    struct evo_executor *executor = executor_pointer;
    struct evo_worker worker = {.state = EVO_STARTING};
    int status = evo_worker_init_state(executor, &worker, register_worker(executor, &worker));
    while (!status && run_task_loop(executor, &worker))
        status = evo_worker_apply_next_change(executor, &worker);
    retire_worker(executor, &worker, status);
    evo_executor_unlock_and_deliver(executor);
    if (status)
        retry_start_after_backoff(executor);
    else
        evo_run_exit_hook(&worker.task);
    unregister_worker(executor, &worker);
    return NULL;
}

/* While a start is in progress, further starts wait up to EVO_MAX_START_BACKOFF_NS longer, so that
 * threads retry one at a time. */
static bool is_backing_off(const struct evo_executor *executor)
{
    if (!executor->start_backoff_ns)
        return false;
    uint64_t in_progress_timeout_ns = executor->starting_count ? EVO_MAX_START_BACKOFF_NS : 0;
    return evo_get_time_ns() < executor->next_start_time_ns + in_progress_timeout_ns;
}

/* Threads are created under the lock, so that `thread_count` never includes one whose creation may
 * still fail. */
int evo_workers_grow_to(struct evo_executor *executor, size_t thread_count)
{
    while (executor->thread_count < thread_count) {
        if (is_backing_off(executor))
            return executor->start_status;
        pthread_t thread;
        int status = evo_thread_start(&thread, executor->config.stack_size, run_worker, executor);
        if (status) {
            executor->pool.stats.thread_failures++;
            return status;
        }
        evo_pool_ref(&executor->pool);
        executor->live_thread_count++;
        executor->thread_count++;
        executor->starting_count++;
        evo_executor_update_peaks(executor);
        executor->pool.stats.peak_threads =
            EVO_MAX(executor->pool.stats.peak_threads, executor->thread_count);
    }
    return 0;
}

int evo_workers_grow_for_tasks(struct evo_executor *executor, size_t task_count)
{
    return evo_workers_grow_to(executor, get_target_thread_count(executor, task_count));
}
