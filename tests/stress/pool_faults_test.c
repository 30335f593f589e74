/* Fault injection for pools, jobs, bridges and schedules. */
#include "stress/fault_run.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

static int complete_task(evo_task *task, void *fault_run)
{
    (void)task;
    record_completion(0, fault_run);
    return 0;
}

static void on_task_error(int status, const char *label, void *arg, void *fault_run)
{
    REQUIRE(label[0] && arg == fault_run && status < 0);
    record_completion(status, fault_run);
}

static void execute_on_own_pool(struct fault_run *fault_run, evo_pool_config config, bool use_lane)
{
    config.on_error = on_task_error;
    evo_pool *pool = evo_pool_new(&config);
    if (!check_created(fault_run, pool))
        return;
    evo_pool *lane = use_lane ? evo_lane_new(pool, &(evo_lane_config){.width = 1}) : NULL;
    if (!use_lane || check_created(fault_run, lane))
        for (int i = 0; i < 4; i++)
            check_submitted(fault_run,
                            evo_execute(use_lane ? lane : pool, complete_task, fault_run));
    REQUIRE_EQ(evo_pool_free(lane), 0);
    REQUIRE_EQ(evo_pool_free(pool), 0);
}

/* The main thread owns `fault_run->bridge` and must not block, so blocking calls run on another
 * thread. */
struct plain_scenario {
    struct fault_run *fault_run;
    void (*run)(struct fault_run *fault_run);
};

static void *run_plain_scenario(void *arg)
{
    struct plain_scenario *scenario = arg;
    scenario->run(scenario->fault_run);
    return NULL;
}

static void run_on_plain_thread(struct fault_run *fault_run,
                                void (*run)(struct fault_run *fault_run))
{
    struct plain_scenario scenario = {fault_run, run};
    pthread_join(start_thread_or_abort(run_plain_scenario, &scenario), NULL);
}

static void execute_in_each_mode(struct fault_run *fault_run)
{
    evo_pool_config config = get_pool_config(fault_run);
    execute_on_own_pool(fault_run, config, false);
    execute_on_own_pool(fault_run, config, true);
    config.thread_per_task = true;
    execute_on_own_pool(fault_run, config, false);
}

SCENARIO(executed_tasks_run_or_reach_the_error_hook)
{
    run_on_plain_thread(fault_run, execute_in_each_mode);
}

static void execute_on_full_pools(struct fault_run *fault_run)
{
    evo_pool_config config = get_pool_config(fault_run);
    config.core_threads = 1;
    config.queue_capacity = 1;
    config.rejection = EVO_REJECT_WAIT;
    execute_on_own_pool(fault_run, config, false);
    config.rejection = EVO_REJECT_CALLER_RUNS;
    execute_on_own_pool(fault_run, config, false);
}

SCENARIO(wait_and_caller_runs_policies_do_not_hang)
{
    run_on_plain_thread(fault_run, execute_on_full_pools);
}

static void execute_on_prestarted_pool(struct fault_run *fault_run)
{
    int cpu = sched_getcpu();
    evo_pool_config config = get_pool_config(fault_run);
    config.prestart = true;
    if (EVO_LINUX_EXTRAS) {
        config.cpus = &cpu;
        config.cpus_length = 1;
    }
    execute_on_own_pool(fault_run, config, false);
}

SCENARIO(prestarted_pool_creation_succeeds_or_leaks_nothing)
{
    run_on_plain_thread(fault_run, execute_on_prestarted_pool);
}

static int wait_for_pipe(evo_task *task, void *fd)
{
    int status = evo_task_wait_fd(task, *(int *)fd, POLLIN, 1);
    return status == EVO_ETIMEDOUT ? evo_task_sleep(task, 0) : status;
}

static void run_jobs(struct fault_run *fault_run)
{
    int pipe_fds[2];
    REQUIRE_EQ(pipe(pipe_fds), 0);
    for (int use_pool = 0; use_pool < 2; use_pool++) {
        evo_job *job = evo_job_new(wait_for_pipe, &pipe_fds[0]);
        if (check_created(fault_run, job) &&
            check_status(fault_run,
                         use_pool ? evo_job_submit(job, fault_run->pool) : evo_job_run(job)))
            check_status(fault_run, evo_job_get(job));
        evo_job_free(job);
    }
    close(pipe_fds[0]);
    close(pipe_fds[1]);
}

SCENARIO(jobs_that_wait_on_descriptors_complete)
{
    run_on_plain_thread(fault_run, run_jobs);
}

SCENARIO(bridge_creation_succeeds_or_leaks_nothing)
{
    evo_bridge *bridge = evo_bridge_new(fault_run->base);
    if (!check_created(fault_run, bridge))
        return;
    check_submitted(fault_run,
                    evo_offload(bridge, fault_run->pool, do_nothing, record_completion, fault_run));
    dispatch_loop(fault_run);
    evo_bridge_free(bridge);
}

SCENARIO(offload_post_and_capacity_callbacks_are_called)
{
    for (int i = 0; i < 3; i++)
        check_submitted(fault_run, evo_offload(fault_run->bridge, fault_run->pool, do_nothing,
                                               record_completion, fault_run));
    check_submitted(fault_run, evo_post(fault_run->bridge, record_completion, fault_run));
    check_submitted(
        fault_run, evo_when_room(fault_run->bridge, fault_run->pool, record_completion, fault_run));
}

SCENARIO(growing_a_pool_loses_no_queued_task)
{
    evo_pool_config config = get_pool_config(fault_run);
    for (int thread_count = 1; thread_count <= 3; thread_count += 2) {
        config.core_threads = thread_count;
        config.prestart = thread_count > 1;
        REQUIRE_EQ(evo_pool_reconfigure(fault_run->pool, &config), 0);
        for (int i = 0; i < 2; i++)
            check_submitted(fault_run, evo_offload(fault_run->bridge, fault_run->pool, do_nothing,
                                                   record_completion, fault_run));
    }
}

static int sleep_until_cancelled(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_sleep(task, EVO_FOREVER);
}

static void on_shutdown_done(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                             void *fault_run)
{
    (void)stuck_tasks;
    REQUIRE_EQ(stuck_count, 0);
    record_completion(status, fault_run);
}

static void *free_pool(void *pool)
{
    REQUIRE_EQ(evo_pool_free(pool), 0);
    return NULL;
}

SCENARIO(an_accepted_shutdown_escalates_and_reports)
{
    evo_pool_config config = get_pool_config(fault_run);
    evo_pool *pool = evo_pool_new(&config);
    if (!check_created(fault_run, pool))
        return;
    check_submitted(fault_run, evo_offload(fault_run->bridge, pool, sleep_until_cancelled,
                                           record_cancellation, fault_run));
    if (!check_submitted(fault_run, evo_pool_shutdown_async(fault_run->bridge, pool, 1, EVO_FOREVER,
                                                            on_shutdown_done, fault_run)))
        REQUIRE_EQ(evo_pool_shutdown_now(pool), 0);
    dispatch_loop(fault_run);
    pthread_join(start_thread_or_abort(free_pool, pool), NULL);
}

static int stop_on_second_run(evo_task *task, void *fault_run)
{
    (void)task, (void)fault_run;
    static atomic_int run_count;
    return ++run_count % 2 ? 0 : EVO_SCHEDULE_STOP;
}

SCENARIO(a_one_shot_schedule_on_a_bridge_runs_or_reports_an_error)
{
    evo_schedule_config config = {.delay_ms = 1, .done = record_completion};
    evo_schedule *schedule =
        evo_schedule_new(fault_run->bridge, fault_run->pool, do_nothing, fault_run, &config);
    fault_run->pending_count += check_created(fault_run, schedule);
    dispatch_loop(fault_run);
    evo_schedule_free(schedule);
}

static void run_schedule_without_bridge(struct fault_run *fault_run)
{
    evo_schedule_config config = {.done = record_completion};
    evo_schedule *schedule =
        evo_schedule_new(NULL, fault_run->pool, do_nothing, fault_run, &config);
    fault_run->pending_count += check_created(fault_run, schedule);
    /* The timer thread's loop may need memory for each iteration, so exempt libevent after 50
     * polls. */
    for (int poll_count = 0; fault_run->pending_count; poll_count++) {
        faults_exempt_libevent(poll_count > 50);
        usleep(50);
    }
    faults_exempt_libevent(false);
    evo_schedule_free(schedule);
}

SCENARIO(a_one_shot_schedule_without_a_bridge_runs_or_reports_an_error)
{
    run_schedule_without_bridge(fault_run);
}

/* libevent falls back to select, whose dispatch can fail, when allocation fails for the other
 * backends. */
TEST(the_timer_thread_continues_after_a_failed_dispatch)
{
    static const char *const variable_names[] = {"EVENT_NOEPOLL", "EVENT_NOPOLL"};
    bool was_set[COUNT_OF(variable_names)];
    for (int i = 0; i < COUNT_OF(variable_names); i++) {
        was_set[i] = getenv(variable_names[i]);
        setenv(variable_names[i], "1", 0);
    }
    run_with_each_fault(__func__, run_schedule_without_bridge);
    for (int i = 0; i < COUNT_OF(variable_names); i++)
        if (!was_set[i])
            unsetenv(variable_names[i]);
}

/* The schedule cannot run while faults persist, so a timer frees it. */
static void free_schedule(int status, void *schedule)
{
    (void)status;
    evo_schedule_free(schedule);
}

SCENARIO(a_periodic_schedule_completes_once)
{
    evo_schedule_config config = {.period_ms = 1, .done = record_cancellation};
    evo_schedule *schedule = evo_schedule_new(fault_run->bridge, fault_run->pool,
                                              stop_on_second_run, fault_run, &config);
    fault_run->pending_count += check_created(fault_run, schedule);
    faults_exempt_thread(true);
    evo_future *delay_future = evo_delay(evo_ready(fault_run->bridge, 0, NULL, NULL), 3);
    REQUIRE_EQ(evo_finally(delay_future, free_schedule, schedule), 0);
    faults_exempt_thread(false);
}

SCENARIO(metrics_and_dumps_write_output_only_on_success)
{
    int (*const writers[])(struct evbuffer * output) = {evo_write_metrics, evo_write_dump};
    for (int i = 0; i < COUNT_OF(writers); i++) {
        struct evbuffer *output = evbuffer_new();
        if (!check_created(fault_run, output))
            continue;
        bool written = check_status(fault_run, writers[i](output));
        REQUIRE_EQ(evbuffer_get_length(output) > 0, written);
        evbuffer_free(output);
    }
}

static int preserve_state(void *state, void *arg)
{
    (void)state, (void)arg;
    return 0;
}

SCENARIO(a_state_update_completes_or_is_rejected)
{
    track_future(fault_run, evo_submit(fault_run->bridge, fault_run->pool, do_nothing, NULL));
    check_submitted(fault_run, evo_pool_update_state(fault_run->bridge, fault_run->pool,
                                                     preserve_state, record_completion, fault_run));
}

static void count_successful_request(int status, void *success_count)
{
    *(int *)success_count += status == 0;
}

TEST(requests_succeed_while_every_allocation_fails)
{
    enum { REQUEST_COUNT = 100 };
    static evo_request requests[REQUEST_COUNT];
    struct event_base *base = create_base_or_abort(false);
    evo_bridge *bridge = evo_bridge_new(base);
    evo_pool *pool = evo_pool_new(&(evo_pool_config){
        .core_threads = 2, .max_threads = 2, .queue_capacity = 1, .prestart = true});
    int success_count = 0;
    faults_inject_at(FAULT_MEMORY, 1, true);
    for (int i = 0; i < REQUEST_COUNT; i++)
        REQUIRE_EQ(evo_request_submit(bridge, pool, &requests[i], do_nothing,
                                      count_successful_request, &success_count),
                   0);
    dispatch_or_abort(base);
    faults_stop();
    REQUIRE_EQ(success_count, REQUEST_COUNT);
    evo_bridge_free(bridge);
    REQUIRE_EQ(evo_pool_free(pool), 0);
    event_base_free(base);
}
