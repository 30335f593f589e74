#include "support/fixture.h"

#include <poll.h>
#include <unistd.h>

/* Submits `work`, which passes fixture.gate just before it waits, then cancels the job and returns
 * its status. */
static int cancel_waiting_task(evo_work_fn work, void *arg)
{
    gate_open(&fixture.gate);
    evo_job *job = submit_job(POOL(0), work, arg);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_job_get_within(job, 5), EVO_EPENDING);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
    return finish_job(job);
}

static int check_sleep_duration(evo_task *task, void *unused)
{
    (void)unused;
    int64_t start_ns = get_time_ns();
    CHECK_EQ(evo_task_sleep(task, 0), 0);
    CHECK_EQ(evo_task_sleep(task, 15), 0);
    CHECK(get_elapsed_ms(start_ns) >= 15);
    return 0;
}

POOL_TEST(a_sleep_lasts_at_least_its_duration)
{
    CHECK_EQ(run_on_pool(POOL(0), check_sleep_duration, NULL), 0);
}

static int sleep_for_max_duration(evo_task *task, void *unused)
{
    (void)unused;
    CHECK(!evo_task_cancelled(task));
    gate_pass(&fixture.gate);
    CHECK_EQ(evo_task_sleep(task, EVO_MAX_DURATION_MS), EVO_ECANCELED);
    CHECK(evo_task_cancelled(task));
    CHECK_EQ(evo_task_wait_fd(task, STDERR_FILENO, POLLPRI, EVO_FOREVER), EVO_ECANCELED);
    return evo_task_sleep(task, EVO_FOREVER);
}

POOL_TEST(cancel_interrupts_a_sleep_and_every_later_wait)
{
    CHECK_EQ(cancel_waiting_task(sleep_for_max_duration, NULL), EVO_ECANCELED);
}

static int wait_on_pipe(evo_task *task, void *unused)
{
    (void)unused;
    int pipe_fds[2];
    REQUIRE(pipe(pipe_fds) == 0);
    int64_t start_ns = get_time_ns();
    CHECK_EQ(evo_task_wait_fd(task, pipe_fds[0], POLLIN, 0), EVO_ETIMEDOUT);
    CHECK_EQ(evo_task_wait_fd(task, pipe_fds[0], POLLIN, 15), EVO_ETIMEDOUT);
    CHECK(get_elapsed_ms(start_ns) >= 15);
    CHECK_EQ(evo_task_wait_fd(task, pipe_fds[1], POLLOUT, 0), 0);
    close(pipe_fds[1]);
    CHECK_EQ(evo_task_wait_fd(task, pipe_fds[0], POLLIN, EVO_FOREVER), 0);
    close(pipe_fds[0]);
    CHECK_EQ(evo_task_wait_fd(task, 1000, POLLIN, EVO_FOREVER), -EBADF);
    return 0;
}

POOL_TEST(a_descriptor_wait_reports_timeout_readiness_hang_up_and_a_bad_descriptor)
{
    CHECK_EQ(run_on_pool(POOL(0), wait_on_pipe, NULL), 0);
}

static int wait_until_readable(evo_task *task, void *fd)
{
    gate_pass(&fixture.gate);
    return evo_task_wait_fd(task, *(int *)fd, POLLIN, EVO_MAX_DURATION_MS);
}

POOL_TEST(cancel_interrupts_a_descriptor_wait_without_affecting_the_next_task)
{
    int pipe_fds[2];
    REQUIRE(pipe(pipe_fds) == 0);
    CHECK_EQ(cancel_waiting_task(wait_until_readable, pipe_fds), EVO_ECANCELED);

    evo_job *next_job = submit_job(fixture.pools[0], wait_until_readable, pipe_fds);
    CHECK_EQ(evo_job_get_within(next_job, 5), EVO_EPENDING);
    CHECK_EQ(write(pipe_fds[1], "x", 1), 1);
    CHECK_EQ(finish_job(next_job), 0);
    close(pipe_fds[0]);
    close(pipe_fds[1]);
}

POOL_TEST(a_cancel_that_races_the_start_of_a_wait_is_never_lost)
{
    int pipe_fds[2];
    REQUIRE(pipe(pipe_fds) == 0);
    evo_pool *pool = POOL(.core_threads = 1);
    gate_open(&fixture.gate);
    for (int i = 0; i < 1000; i++) {
        evo_job *job =
            submit_job(pool, i % 2 ? wait_until_readable : sleep_for_max_duration, pipe_fds);
        gate_await_arrivals(&fixture.gate, i + 1);
        CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
        CHECK_EQ(finish_job(job), EVO_ECANCELED);
    }
    close(pipe_fds[0]);
    close(pipe_fds[1]);
}

struct interrupt_hooks {
    struct token replaced;
    struct token current;
    struct token added_after_cancel;
};

static int replace_hook(evo_task *task, void *arg)
{
    struct interrupt_hooks *hooks = arg;
    CHECK_EQ(evo_task_on_cancel(task, token_destroy, &hooks->replaced), 0);
    CHECK_EQ(evo_task_on_cancel(task, token_destroy, &hooks->current), 0);
    gate_pass(&fixture.gate);
    return evo_task_on_cancel(task, token_destroy, &hooks->added_after_cancel);
}

POOL_TEST(the_current_interrupt_hook_runs_once_on_the_cancelling_thread)
{
    struct interrupt_hooks hooks = {0};
    evo_pool *pool = POOL(0);
    evo_job *job = submit_job(pool, replace_hook, &hooks);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
    CHECK(hooks.current.destroy_count == 1 && is_current_thread(hooks.current.destroy_thread));
    CHECK_EQ(evo_job_cancel(job), EVO_WAS_RUNNING);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(job), EVO_ECANCELED);
    CHECK_EQ(hooks.replaced.destroy_count + hooks.added_after_cancel.destroy_count, 0);
}

static int register_hook(evo_task *task, void *call_count)
{
    return evo_task_on_cancel(task, count_call, call_count);
}

static int register_and_remove_hook(evo_task *task, void *call_count)
{
    CHECK_EQ(register_hook(task, call_count), 0);
    CHECK_EQ(evo_task_on_cancel(task, NULL, NULL), 0);
    return run_gated_task(task, &fixture.gate);
}

POOL_TEST(a_hook_that_was_removed_or_whose_task_ended_never_runs)
{
    atomic_int call_count = 0;
    evo_pool *pool = POOL(.core_threads = 2);
    CHECK_EQ(run_on_pool(pool, register_hook, &call_count), 0);
    block_workers(pool, 1);
    CHECK_EQ(evo_execute(pool, register_and_remove_hook, &call_count), 0);
    gate_await_arrivals(&fixture.gate, 2);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    unblock_and_free_pool(pool);
    CHECK_EQ(call_count, 0);
}

struct slow_hook {
    bool removes_hook;
    evo_pool *pool;
    evo_job *job;
    atomic_int finish_count;
};

static void interrupt_slowly(void *arg)
{
    struct slow_hook *hook = arg;
    gate_open(&fixture.gate);
    sleep_ms(10);
    CHECK(!evo_job_is_done(hook->job));
    CHECK_EQ(get_pool_stats(hook->pool).succeeded, 0);
    increment_counter(&hook->finish_count);
}

static int race_with_hook(evo_task *task, void *arg)
{
    struct slow_hook *hook = arg;
    CHECK_EQ(evo_task_on_cancel(task, interrupt_slowly, hook), 0);
    gate_pass(&fixture.gate);
    if (hook->removes_hook) {
        evo_task_on_cancel(task, NULL, NULL);
        CHECK_EQ(hook->finish_count, 1);
    }
    return 0;
}

POOL_TEST(removing_a_hook_or_ending_the_task_waits_for_a_call_in_progress)
{
    for (int variant = 0; variant < 4; variant++) {
        struct slow_hook hook = {.removes_hook = variant % 2, .pool = POOL(0)};
        hook.job = submit_job(hook.pool, race_with_hook, &hook);
        gate_await_arrivals(&fixture.gate, 1);
        CHECK((variant < 2 ? evo_job_cancel(hook.job) : evo_pool_shutdown_now(hook.pool)) >= 0);
        CHECK_EQ(finish_job(hook.job), 0);
        gate_close(&fixture.gate);
    }
}

static int fail_with_label(evo_task *task, void *label)
{
    evo_task_set_label(task, label);
    *(char *)label = '!';
    return -EIO;
}

POOL_TEST(a_label_is_copied_truncated_to_63_bytes_and_reset_for_the_next_task)
{
    char label[100] = {0};
    memset(label, 'x', sizeof label - 1);
    struct spy unlabelled_task = {.result = -EIO};
    evo_pool *pool = POOL(.name = "disk", .core_threads = 1);
    CHECK_EQ(evo_execute(pool, fail_with_label, label), 0);
    AWAIT(get_unobserved_failures().count == 1);
    CHECK_EQ(strspn(get_unobserved_failures().label, "x"), 63);
    CHECK_EQ(evo_execute(pool, run_spy, &unlabelled_task), 0);
    unblock_and_free_pool(pool);
    CHECK(strcmp(get_unobserved_failures().label, "disk") == 0);
}

static int check_task_without_chain(evo_task *task, void *token)
{
    CHECK(evo_task_worker_state(task) == NULL);
    CHECK(evo_task_value(task) == NULL && evo_task_take_value(task) == NULL);
    CHECK_EQ(evo_task_error(task), 0);
    evo_task_set_value(task, token, token_destroy);
    CHECK_EQ(((struct token *)token)->destroy_count, 0);
    return 0;
}

POOL_TEST(outside_a_chain_a_task_gets_no_value_and_its_own_is_destroyed)
{
    struct token token = {0};
    CHECK_EQ(run_on_pool(POOL(0), check_task_without_chain, &token), 0);
    CHECK_EQ(token.destroy_count, 1);
}
