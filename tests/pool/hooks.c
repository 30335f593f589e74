#include "support/fixture.h"
#include "support/proc.h"

#include <stdlib.h>

struct hook_counters {
    /* The number of further worker_start calls that succeed. */
    atomic_int allowed_start_count;
    atomic_int start_count;
    atomic_int exit_count;
    atomic_int before_task_count;
    atomic_int after_task_count;
};

static int on_worker_start(void **state, void *context)
{
    struct hook_counters *hook_counters = context;
    if (atomic_fetch_sub(&hook_counters->allowed_start_count, 1) <= 0)
        return -ECONNREFUSED;
    pthread_t *owner_thread = malloc(sizeof *owner_thread);
    REQUIRE(owner_thread != NULL);
    *owner_thread = pthread_self();
    *state = owner_thread;
    increment_counter(&hook_counters->start_count);
    return 0;
}

static void on_worker_exit(void *state, void *context)
{
    CHECK(is_current_thread(*(pthread_t *)state));
    free(state);
    /* If evo_pool_free() did not wait for this hook, it would return during this sleep. */
    sleep_ms(2);
    increment_counter(&((struct hook_counters *)context)->exit_count);
}

static int check_worker_state(evo_task *task, void *gate)
{
    const pthread_t *owner_thread = evo_task_worker_state(task);
    CHECK(owner_thread && is_current_thread(*owner_thread));
    if (gate)
        gate_pass(gate);
    return 0;
}

#define HOOKED_POOL(hook_counters, ...)                                                            \
    POOL(.worker_start = on_worker_start, .worker_exit = on_worker_exit,                           \
         .context = (hook_counters), __VA_ARGS__)

/* Regression case from another library: libuv issue 247. */
POOL_TEST(each_worker_has_its_own_state_from_start_hook_to_exit_hook)
{
    struct hook_counters hook_counters = {.allowed_start_count = 3};
    evo_pool *pool = HOOKED_POOL(&hook_counters, .core_threads = 3);
    for (int i = 0; i < 30; i++)
        CHECK_EQ(evo_execute(pool, check_worker_state, &fixture.gate), 0);
    gate_await_arrivals(&fixture.gate, 3);
    unblock_and_free_pool(pool);
    CHECK_EQ(hook_counters.start_count, 3);
    CHECK_EQ(hook_counters.exit_count, 3);
}

static void sleep_in_destructor(void *counter)
{
    sleep_ms(10);
    increment_counter(counter);
}

static pthread_key_t destructor_key;

static int set_thread_specific_value(evo_task *task, void *counter)
{
    (void)task;
    return -pthread_setspecific(destructor_key, counter);
}

/* Regression case from another project: coturn issue 1991. */
POOL_TEST(freeing_a_pool_joins_its_threads_including_those_that_already_exited)
{
    REQUIRE(pthread_key_create(&destructor_key, sleep_in_destructor) == 0);
    for (int is_thread_per_task = 0; is_thread_per_task < 2; is_thread_per_task++) {
        atomic_int destructor_count = 0;
        evo_pool *pool = POOL(.thread_per_task = is_thread_per_task);
        CHECK_EQ(run_on_pool(pool, set_thread_specific_value, &destructor_count), 0);
        AWAIT(get_pool_stats(pool).threads == (is_thread_per_task ? 0 : 1));
        unblock_and_free_pool(pool);
        CHECK_EQ(destructor_count, 1);
    }
    pthread_key_delete(destructor_key);
}

static void block_in_destructor(void *gate)
{
    gate_pass(gate);
}

POOL_TEST(exiting_threads_do_not_accumulate_behind_a_blocked_thread)
{
    REQUIRE(pthread_key_create(&destructor_key, block_in_destructor) == 0);
    evo_pool *pool = POOL(.name = "line", .thread_per_task = true);
    CHECK_EQ(run_on_pool(pool, set_thread_specific_value, &fixture.gate), 0);
    gate_await_arrivals(&fixture.gate, 1);
    for (int i = 0; i < 20; i++)
        CHECK_EQ(run_on_pool(pool, run_no_op, NULL), 0);
    /* Two threads remain: the one blocked in its destructor, and the one that joins it. */
    AWAIT(proc_count_threads("line") == 2);
    unblock_and_free_pool(pool);
    pthread_key_delete(destructor_key);
}

POOL_TEST(termination_is_reported_after_the_exit_hooks)
{
    struct hook_counters hook_counters = {.allowed_start_count = 2};
    evo_pool *pool = HOOKED_POOL(&hook_counters, .core_threads = 2);
    block_workers(pool, 2);
    gate_open(&fixture.gate);
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    CHECK_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
    CHECK_EQ(hook_counters.exit_count, 2);
}

POOL_TEST(a_thread_that_times_out_runs_its_exit_hook)
{
    struct hook_counters hook_counters = {.allowed_start_count = 1};
    evo_pool *pool = HOOKED_POOL(&hook_counters, .keepalive_ms = 1);
    CHECK_EQ(run_on_pool(pool, check_worker_state, NULL), 0);
    AWAIT(hook_counters.exit_count == 1);
    unblock_and_free_pool(pool);
}

/* Regression case from another library: Tokio issue 2309. */
POOL_TEST(a_task_fails_with_the_start_error_of_its_only_thread)
{
    struct hook_counters hook_counters = {0};
    struct spy spy = {0};
    evo_pool *pool = HOOKED_POOL(&hook_counters, .core_threads = 2);
    CHECK_EQ(run_on_pool(pool, run_spy, &spy), -ECONNREFUSED);
    CHECK_EQ(spy.run_count, 0);
    CHECK_EQ(get_pool_stats(pool).failed, 1);
    CHECK_EQ(get_pool_stats(pool).thread_failures, 1);

    hook_counters.allowed_start_count = 1;
    CHECK_EQ(run_on_pool(pool, check_worker_state, NULL), 0);
    unblock_and_free_pool(pool);
    CHECK_EQ(hook_counters.exit_count, 1);
}

POOL_TEST(a_task_whose_thread_fails_to_start_waits_for_a_live_one)
{
    struct hook_counters hook_counters = {.allowed_start_count = 1};
    evo_pool *pool = HOOKED_POOL(&hook_counters, .core_threads = 2);
    block_workers(pool, 1);
    evo_job *job = submit_job(pool, check_worker_state, NULL);
    AWAIT(get_pool_stats(pool).thread_failures > 0);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(job), 0);
    unblock_and_free_pool(pool);
}

POOL_TEST(a_hand_off_whose_thread_fails_to_start_is_not_left_in_a_queue)
{
    struct hook_counters hook_counters = {.allowed_start_count = 1};
    evo_pool *pool =
        HOOKED_POOL(&hook_counters, .core_threads = 2, .queue_capacity = EVO_QUEUE_NONE);
    block_workers(pool, 1);
    CHECK_EQ(run_on_pool(pool, run_no_op, NULL), -ECONNREFUSED);
    unblock_and_free_pool(pool);
}

static int block_and_fail(void **state, void *context)
{
    (void)state, (void)context;
    gate_pass(&fixture.gate);
    return -ECONNREFUSED;
}

POOL_TEST(every_queued_task_fails_when_no_thread_can_start)
{
    evo_pool *pool = POOL(.core_threads = 2, .worker_start = block_and_fail);
    evo_pool *lane = LANE(pool, .width = 1);
    for (int i = 0; i < 100; i++)
        CHECK_EQ(evo_execute(i % 2 ? pool : lane, run_no_op, NULL), 0);
    unblock_and_free_pool(pool);
    CHECK_EQ(get_unobserved_failures().count, 100);
    CHECK_EQ(get_unobserved_failures().status, -ECONNREFUSED);
}

static void on_before_task(evo_task *task, void *arg, void *context)
{
    struct spy *spy = arg;
    CHECK_EQ(spy->run_count, 0);
    evo_task_set_label(task, "from the hook");
    increment_counter(&((struct hook_counters *)context)->before_task_count);
}

static void on_after_task(evo_task *task, int status, void *arg, void *context)
{
    struct spy *spy = arg;
    CHECK(task && spy->return_count == 1 && is_current_thread(spy->run_thread));
    CHECK_EQ(status, spy->result);
    increment_counter(&((struct hook_counters *)context)->after_task_count);
}

POOL_TEST(task_hooks_run_before_and_after_each_task_on_a_worker_or_caller)
{
    struct hook_counters hook_counters = {0};
    struct spy worker_task = {.gate = &fixture.gate};
    struct spy cancelled_task = {0};
    struct spy caller_task = {.result = -EIO};
    evo_pool *pool =
        POOL(.core_threads = 1, .queue_capacity = 1, .rejection = EVO_REJECT_CALLER_RUNS,
             .before_task = on_before_task, .after_task = on_after_task, .context = &hook_counters);
    evo_job *running_job = submit_job(pool, run_spy, &worker_task);
    evo_job *queued_job = submit_job(pool, run_spy, &cancelled_task);
    CHECK_EQ(evo_execute(pool, run_spy, &caller_task), 0);
    CHECK_EQ(hook_counters.after_task_count, 1);
    CHECK(strcmp(get_unobserved_failures().label, "from the hook") == 0);

    CHECK_EQ(evo_job_cancel(queued_job), EVO_WAS_QUEUED);
    evo_job_free(queued_job);
    gate_open(&fixture.gate);
    CHECK_EQ(finish_job(running_job), 0);
    CHECK_EQ(hook_counters.before_task_count, 2);
    CHECK_EQ(hook_counters.after_task_count, 2);
}

POOL_TEST(a_task_run_by_its_caller_has_worker_state)
{
    struct hook_counters hook_counters = {.allowed_start_count = 100};
    evo_pool *pool =
        HOOKED_POOL(&hook_counters, .core_threads = 1, .queue_capacity = EVO_QUEUE_NONE,
                    .rejection = EVO_REJECT_CALLER_RUNS);
    block_workers(pool, 1);
    CHECK_EQ(run_on_pool(pool, check_worker_state, NULL), 0);
    hook_counters.allowed_start_count = 0;
    struct spy spy = {0};
    CHECK_EQ(run_on_pool(pool, run_spy, &spy), -ECONNREFUSED);
    CHECK_EQ(spy.run_count, 0);
    unblock_and_free_pool(pool);
    CHECK_EQ(hook_counters.exit_count, hook_counters.start_count);
}

/* The hooks below would deadlock if the pool called them with its lock held. */
struct reentry {
    evo_pool *pool;
    atomic_int call_count;
};

static void reenter_pool(void *context)
{
    struct reentry *reentry = context;
    get_pool_stats(reentry->pool);
    CHECK(evo_pool_running_tasks(reentry->pool, NULL, 0) >= 0);
    increment_counter(&reentry->call_count);
}

static int reenter_at_start(void **state, void *context)
{
    (void)state;
    reenter_pool(context);
    return 0;
}

static void reenter_at_exit(void *state, void *context)
{
    (void)state;
    reenter_pool(context);
}

static void reenter_before_task(evo_task *task, void *arg, void *context)
{
    (void)task;
    reenter_at_exit(arg, context);
}

static void reenter_after_task(evo_task *task, int status, void *arg, void *context)
{
    (void)status;
    reenter_before_task(task, arg, context);
}

static void reenter_on_error(int status, const char *label, void *arg, void *context)
{
    (void)label;
    reenter_after_task(NULL, status, arg, context);
}

POOL_TEST(hooks_may_call_into_their_pool)
{
    struct reentry reentry = {0};
    reentry.pool = POOL(.core_threads = 1, .queue_capacity = 1, .context = &reentry,
                        .rejection = EVO_REJECT_DISCARD_OLDEST, .worker_start = reenter_at_start,
                        .worker_exit = reenter_at_exit, .before_task = reenter_before_task,
                        .after_task = reenter_after_task, .on_error = reenter_on_error);
    struct spy failing_task = {.gate = &fixture.gate, .result = -EIO};
    CHECK_EQ(evo_execute(reentry.pool, run_spy, &failing_task), 0);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_execute(reentry.pool, run_no_op, NULL), 0);
    CHECK_EQ(evo_execute(reentry.pool, run_no_op, NULL), 0);
    CHECK_EQ(evo_pool_shutdown_now(reentry.pool), 0);
    unblock_and_free_pool(reentry.pool);
    /* One call each of worker_start, before_task, after_task and worker_exit, and three of
     * on_error: a discard, a cancellation and a failure. */
    CHECK_EQ(reentry.call_count, 7);
}

POOL_TEST(a_failure_with_no_callback_reaches_the_error_hook_with_its_label_and_argument)
{
    evo_pool *pool = POOL(.name = "disk");
    struct spy succeeding_task = {0};
    struct spy failing_task = {.result = -ENOSPC};
    CHECK_EQ(evo_execute(pool, run_spy, &succeeding_task), 0);
    CHECK_EQ(evo_execute(pool, run_spy, &failing_task), 0);
    unblock_and_free_pool(pool);
    struct failure failure = get_unobserved_failures();
    CHECK_EQ(failure.count, 1);
    CHECK_EQ(failure.status, -ENOSPC);
    CHECK(failure.arg == &failing_task && strcmp(failure.label, "disk") == 0);
    CHECK_EQ(log_get_line_count(), 0);
}
