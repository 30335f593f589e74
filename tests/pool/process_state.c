/* The library's effects on process-wide state: threads, signals, descriptors and fork(). Tests that
 * need a clean process run in their own. */
#include "support/fixture.h"
#include "support/proc.h"

#include <evoffload/future.h>
#include <evoffload/schedule.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ISOLATED_LOOP_TEST(name) TEST_WITH_FIXTURE(ISOLATED_TEST, name, fixture_open_loop)

static int wait_on_descriptor(evo_task *task, void *fd)
{
    CHECK_EQ(evo_task_wait_fd(task, *(int *)fd, POLLIN, 1), EVO_ETIMEDOUT);
    return run_gated_task(task, &fixture.gate);
}

ISOLATED_TEST(no_thread_starts_until_there_is_work)
{
    int thread_count = proc_count_threads("");
    CHECK_EQ(proc_count_threads("evo"), 0);
    fixture_open_loop();
    run_loop();
    CHECK_EQ(proc_count_threads(""), thread_count);
    fixture_close();
}

ISOLATED_TEST(no_signal_handler_is_installed)
{
    struct sigaction original_actions[32];
    for (int signal_number = 1; signal_number < COUNT_OF(original_actions); signal_number++)
        sigaction(signal_number, NULL, &original_actions[signal_number]);
    struct spy spy = {.waits_for_cancel = true};
    fixture_open_loop();
    offload_spy(fixture.pool, &spy);
    AWAIT(spy.run_count == 1);
    fixture_close();
    for (int signal_number = 1; signal_number < COUNT_OF(original_actions); signal_number++) {
        struct sigaction current_action;
        sigaction(signal_number, NULL, &current_action);
        CHECK(current_action.sa_handler == original_actions[signal_number].sa_handler);
    }
}

ISOLATED_TEST(descriptors_are_close_on_exec_and_closed_on_free)
{
    int pipe_fds[2];
    REQUIRE(pipe(pipe_fds) == 0);
    uint64_t original_mask = proc_get_descriptor_mask();
    fixture_open_loop();
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, wait_on_descriptor, NULL, pipe_fds), 0);
    gate_await_arrivals(&fixture.gate, 1);
    uint64_t opened_mask = proc_get_descriptor_mask() & ~original_mask;
    CHECK(opened_mask != 0);
    for (int fd = 0; fd < 64; fd++)
        CHECK(!(opened_mask >> fd & 1) || fcntl(fd, F_GETFD) == FD_CLOEXEC);
    fixture_close();
    CHECK_EQ(proc_get_descriptor_mask(), original_mask);
}

static bool is_idle(const char *prefix)
{
    int64_t switch_count = proc_count_context_switches(prefix);
    int64_t start_cpu_time = clock();
    sleep_ms(60);
    return proc_count_context_switches(prefix) == switch_count &&
           clock() - start_cpu_time < CLOCKS_PER_SEC / 100;
}

ISOLATED_LOOP_TEST(idle_workers_neither_wake_nor_spin)
{
    for (int i = 0; i < 1000; i++)
        CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, NULL, NULL), 0);
    run_loop();
    AWAIT(is_idle("fixture-"));
}

static int sleep_1_ms(evo_task *task, void *unused)
{
    (void)unused;
    return evo_task_sleep(task, 1);
}

static void run_tasks_beyond_the_limit(evo_pool *pool)
{
    for (int i = 0; i < 300; i++)
        CHECK_EQ(evo_execute(pool, sleep_1_ms, NULL), 0);
    await_idle(pool);
}

ISOLATED_LOOP_TEST(idle_adaptive_pool_has_no_timer)
{
    run_tasks_beyond_the_limit(POOL(.name = "adaptive", .adaptive = true));
    AWAIT(is_idle("adaptive-"));
}

static int fork_and_check_signals(evo_task *task, void *unused)
{
    if (harness_fork_child(__FILE__, __LINE__)) {
        sigset_t blocked_signals;
        CHECK_EQ(pthread_sigmask(SIG_SETMASK, NULL, &blocked_signals), 0);
        CHECK(!sigismember(&blocked_signals, SIGTERM) && !sigismember(&blocked_signals, SIGPIPE));
        harness_exit_child(false);
    }
    return run_no_op(task, unused);
}

ISOLATED_LOOP_TEST(a_child_that_a_task_forks_has_no_signal_blocked)
{
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, fork_and_check_signals, NULL, NULL), 0);
    run_loop();
}

ISOLATED_LOOP_TEST(a_default_config_sets_no_affinity_and_no_nice_value)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_sched_setaffinity, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_setpriority, 1, 0), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog filter = {COUNT_OF(rules), rules};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    struct spy spy = {0};
    offload_spy(fixture.pool, &spy);
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
}

static void use_inherited_pool(evo_pool *lane, evo_job *job)
{
    evo_pool_config config = {0};
    evo_pool_stats stats;
    CHECK_LOGGED_ERROR(evo_execute(fixture.pool, run_no_op, NULL), EVO_EFORKED, "fork");
    CHECK_EQ(evo_execute(lane, run_no_op, NULL), EVO_EFORKED);
    CHECK_EQ(evo_pool_get_config(fixture.pool, &config), EVO_EFORKED);
    CHECK_EQ(evo_pool_reconfigure(fixture.pool, &config), EVO_EFORKED);
    CHECK_EQ(evo_pool_get_stats(fixture.pool, &stats), EVO_EFORKED);
    CHECK_EQ(evo_pool_suggest_threads(fixture.pool), EVO_EFORKED);
    CHECK_EQ(evo_pool_running_tasks(fixture.pool, NULL, 0), EVO_EFORKED);
    CHECK_EQ(evo_pool_shutdown(fixture.pool), EVO_EFORKED);
    CHECK_EQ(evo_pool_shutdown_now(fixture.pool), EVO_EFORKED);
    CHECK_EQ(evo_pool_await_termination(fixture.pool, EVO_FOREVER), EVO_EFORKED);
    CHECK_LOGGED_NULL(evo_lane_new(fixture.pool, NULL), EVO_EFORKED, "fork");
    CHECK_EQ(evo_job_get(job), EVO_EFORKED);
    CHECK_EQ(evo_job_try_get(job), EVO_EFORKED);
    CHECK_EQ(evo_job_cancel(job), EVO_EFORKED);
    evo_job_free(job);
}

static void use_inherited_bridge(void)
{
    evo_bridge_stats stats;
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, NULL, NULL), EVO_EFORKED);
    CHECK_EQ(evo_post(fixture.bridge, record_spy_completion, NULL), EVO_EFORKED);
    CHECK_EQ(evo_bridge_check(fixture.bridge), EVO_EFORKED);
    CHECK_EQ(evo_bridge_attach(fixture.bridge), EVO_EFORKED);
    CHECK_EQ(evo_bridge_hold(fixture.bridge), EVO_EFORKED);
    CHECK_EQ(evo_bridge_get_stats(fixture.bridge, &stats), EVO_EFORKED);
}

BACKEND_TEST(inherited_objects_fail_in_a_forked_child_and_still_work_in_the_parent)
{
    struct spy running_task = {.gate = &fixture.gate};
    struct spy posted_callback = {0};
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    offload_spy(lane, &running_task);
    evo_job *job = submit_job(lane, run_no_op, NULL);
    gate_await_arrivals(&fixture.gate, 1);
    run_loop_once();
    CHECK_EQ(evo_post(fixture.bridge, record_spy_completion, &posted_callback), 0);
    if (harness_fork_child(__FILE__, __LINE__)) {
        use_inherited_pool(lane, job);
        use_inherited_bridge();
        free_bridge();
        CHECK_EQ(evo_pool_free(lane), 0);
        CHECK_EQ(evo_pool_free(fixture.pool), 0);
        CHECK_EQ(running_task.completion_count + posted_callback.completion_count, 0);
        harness_exit_child(false);
    }
    open_gate_after_ms(1);
    run_loop();
    CHECK_COMPLETED(running_task, 1, 0);
    CHECK_COMPLETED(posted_callback, 0, 0);
    evo_job_free(job);
}

LOOP_TEST(inherited_chains_and_schedules_fail_in_a_forked_child)
{
    struct spy completion = {0};
    evo_promise *promise;
    evo_scope *scope = evo_scope_new(fixture.bridge);
    evo_future *future = evo_promise_new(fixture.bridge, &promise, NULL, NULL);
    evo_schedule *schedule = evo_schedule_new(fixture.bridge, fixture.pool, run_no_op, NULL,
                                              &(evo_schedule_config){.delay_ms = ONE_HOUR_MS});
    future = evo_timeout(future, ONE_HOUR_MS);
    run_loop_once();
    if (harness_fork_child(__FILE__, __LINE__)) {
        CHECK_EQ(evo_cancel(future), EVO_EFORKED);
        CHECK_EQ(evo_finally(future, record_spy_completion, &completion), EVO_EFORKED);
        CHECK_EQ(evo_scope_close(scope, NULL, NULL), EVO_EFORKED);
        CHECK_EQ(evo_promise_complete(promise, 0, NULL, NULL), EVO_EFORKED);
        CHECK_EQ(evo_schedule_cancel(schedule), EVO_EFORKED);
        evo_schedule_free(schedule);
        free_bridge();
        /* Returns because none of the parent's timers remains to keep the loop alive. */
        run_loop();
        harness_exit_child(false);
    }
    CHECK_EQ(evo_promise_complete(promise, 0, NULL, NULL), 0);
    CHECK_EQ(evo_finally(future, record_spy_completion, &completion), 0);
    evo_schedule_free(schedule);
    run_loop();
    CHECK_COMPLETED(completion, 0, 0);
}

LOOP_TEST(a_forked_child_creates_new_objects_on_an_inherited_loop)
{
    evo_pool *parent_default_pool = evo_default_pool(EVO_DEFAULT_DISK);
    struct spy posted_callback = {0};
    CHECK_EQ(evo_post(fixture.bridge, record_spy_completion, &posted_callback), 0);
    if (harness_fork_child(__FILE__, __LINE__)) {
        struct spy spy = {0};
        CHECK_EQ(event_reinit(fixture.base), 0);
        fixture.bridge = evo_bridge_new(fixture.base);
        offload_spy(evo_default_pool(EVO_DEFAULT_DISK), &spy);
        run_loop();
        CHECK_COMPLETED(spy, 1, 0);
        CHECK_EQ(posted_callback.completion_count, 0);
        harness_exit_child(false);
    }
    run_loop();
    CHECK_COMPLETED(posted_callback, 0, 0);
    CHECK_EQ(evo_pool_free(parent_default_pool), 0);
}

static void fork_and_reinitialize(int status, void *unused)
{
    (void)status, (void)unused;
    if (!harness_fork_child(__FILE__, __LINE__))
        return;
    free_bridge();
    fixture_open_loop();
    atomic_int disposal_count = 0;
    evo_dispose(count_call, &disposal_count);
    AWAIT(read_counter(&disposal_count) == 1);
    harness_exit_child(false);
}

LOOP_TEST(a_child_forked_in_a_callback_can_reinitialize_inside_that_callback)
{
    CHECK_EQ(evo_post(fixture.bridge, fork_and_reinitialize, NULL), 0);
    run_loop();
}

static bool reinit_fails;

int __real_event_reinit(struct event_base *base);

int __wrap_event_reinit(struct event_base *base)
{
    return reinit_fails ? -1 : __real_event_reinit(base);
}

/* The wrapper makes event_reinit() fail, as it does inside a callback in libevent 2.1.11. */
BACKEND_TEST(a_child_does_not_modify_parent_events_even_if_event_reinit_fails)
{
    struct spy spy = {.gate = &fixture.gate};
    offload_spy(fixture.pool, &spy);
    event_base_loop(fixture.base, EVLOOP_NONBLOCK);
    gate_await_arrivals(&fixture.gate, 1);
    if (harness_fork_child(__FILE__, __LINE__)) {
        reinit_fails = true;
        free_bridge();
        CHECK_EQ(spy.completion_count, 0);
        harness_exit_child(false);
    }
    open_gate_after_ms(1);
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
}

static void run_task_after_reinit(evo_pool *lane)
{
    struct spy spy = {.gate = &fixture.gate};
    CHECK_EQ(event_reinit(fixture.base), 0);
    offload_spy(lane, &spy);
    open_gate_after_ms(1);
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
}

/* The parent keeps running, so the child must not consume the parent's wake-ups. */
BACKEND_TEST(an_unused_pool_and_bridge_remain_usable_in_a_forked_child)
{
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    /* Keep the bridge active, so that the loop iteration can end while the bridge is spinning. */
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    event_base_loopexit(fixture.base, NULL);
    CHECK_EQ(event_base_dispatch(fixture.base), 0);
    CHECK_EQ(evo_bridge_release(fixture.bridge), 0);
    if (harness_fork_child(__FILE__, __LINE__)) {
        if (harness_fork_child(__FILE__, __LINE__)) {
            run_task_after_reinit(lane);
            fixture_close();
            harness_exit_child(false);
        }
        fixture_close();
        harness_exit_child(false);
    }
    run_task_after_reinit(lane);
}

static evo_schedule *schedule_spy(struct spy *spy)
{
    return evo_schedule_new(fixture.bridge, fixture.pool, run_spy, spy,
                            &(evo_schedule_config){.delay_ms = 1, .done = record_spy_completion});
}

BACKEND_TEST(a_schedule_created_before_daemonizing_runs_in_the_child)
{
    struct spy spy = {0};
    evo_schedule *schedule = schedule_spy(&spy);
    bool is_child = harness_fork_child(__FILE__, __LINE__);
    if (is_child)
        CHECK_EQ(event_reinit(fixture.base), 0);
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
    CHECK_EQ(evo_schedule_cancel(schedule), EVO_WAS_FINISHED);
    evo_schedule_free(schedule);
    if (is_child) {
        fixture_close();
        harness_exit_child(false);
    }
}

LOOP_TEST(an_inherited_schedule_ends_with_eforked_if_its_pool_has_had_work)
{
    struct spy spy = {0};
    block_workers(fixture.pool, 1);
    evo_schedule *schedule = schedule_spy(&spy);
    if (harness_fork_child(__FILE__, __LINE__)) {
        CHECK_EQ(event_reinit(fixture.base), 0);
        run_loop();
        CHECK_COMPLETED(spy, 0, EVO_EFORKED);
        harness_exit_child(false);
    }
    evo_schedule_free(schedule);
    run_loop();
}

#ifndef __SANITIZE_THREAD__ /* TSan forbids new threads after a multithreaded fork(). */
LOOP_TEST(adaptive_pools_work_in_a_child_forked_while_a_pool_is_at_its_limit)
{
    evo_pool *unused_pool = POOL(.adaptive = true, .core_threads = 1, .prestart = true);
    evo_pool *busy_pool = POOL(.adaptive = true, .max_threads = 4);
    for (int i = 0; i < 8; i++)
        CHECK_EQ(evo_execute(busy_pool, run_gated_task, &fixture.gate), 0);
    gate_await_arrivals(&fixture.gate, 4);
    if (!harness_fork_child(__FILE__, __LINE__))
        return;
    CHECK_EQ(evo_execute(busy_pool, run_no_op, NULL), EVO_EFORKED);
    CHECK_EQ(evo_pool_free(busy_pool), 0);
    run_tasks_beyond_the_limit(unused_pool);
    CHECK_EQ(evo_pool_free(unused_pool), 0);
    harness_exit_child(false);
}

LOOP_TEST(a_prestarted_pool_starts_new_threads_in_a_forked_child)
{
    evo_pool *pool = POOL(.core_threads = 3, .prestart = true);
    if (harness_fork_child(__FILE__, __LINE__)) {
        run_task_after_reinit(pool);
        fixture_close();
        harness_exit_child(false);
    }
}
#endif
