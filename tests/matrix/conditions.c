/* The conditions. Each function brings the chain to a known state with gates, applies the
 * condition, waits for the final callback, and returns the expected outcome. */
#include "matrix/cell.h"

#include <event2/event.h>

static const struct outcome success = {.status = 0, .effect_count = 1};

static uint64_t count_submissions(const struct cell *cell)
{
    evo_pool_stats stats = get_cell_stats(cell);
    return stats.submitted + stats.waiting_submitters;
}

static void await_call(struct chain *chain)
{
    while (chain->call_count == 0)
        run_loop_iteration(&chain->call);
    deliver_completions(chain);
}

/* Starts the chain, and runs the loop until the call waits for the blocked pool. */
static void start_until_pending(struct chain *chain)
{
    uint64_t initial_count = count_submissions(chain->cell);
    start_chain(chain);
    await_call(chain);
    while (!has_trait(chain, HAS_NO_TASK) && count_submissions(chain->cell) == initial_count &&
           chain->completion_count == 0)
        run_loop_iteration(&chain->call);
    deliver_completions(chain);
    REQUIRE(EXPECT_EQ(chain->status, 0) && chain->completion_count == 0);
}

static void start_until_queued(struct chain *chain)
{
    block_workers(chain->cell);
    start_until_pending(chain);
}

static void start_until_awaiting_capacity(struct chain *chain)
{
    chain->waits_for_capacity = true;
    fill_pool(chain->cell);
    start_until_pending(chain);
}

/* Returns when the call's first task has done its work, but has not completed. */
static void start_until_running(struct chain *chain)
{
    chain->omits_value_check = true;
    chain->cell->pauses_tasks = true;
    start_until_queued(chain);
    release_workers(chain->cell);
    gate_await_arrivals(&chain->cell->task_gate, 1);
}

static struct outcome expect_success(struct chain *chain)
{
    await_final_callback(chain);
    if (!has_trait(chain, HAS_NO_TASK))
        EXPECT(chain->task_count > 0);
    return success;
}

static struct outcome expect_success_after_release(struct chain *chain)
{
    release_workers(chain->cell);
    return expect_success(chain);
}

/* The chain must end with `status` while the workers are still blocked, unless the row has an
 * exception for this cell. */
static struct outcome expect_failure_without_worker(struct chain *chain, int status)
{
    if (!chain->cell->exception)
        await_final_callback(chain);
    else
        await_call(chain);
    release_workers(chain->cell);
    await_final_callback(chain);
    return (struct outcome){.status = status};
}

/* The final callback must wait for the running task. */
static void finish_running_task(struct chain *chain)
{
    deliver_completions(chain);
    EXPECT_EQ(chain->completion_count, has_trait(chain, DETACHES_TASK));
    gate_open(&chain->cell->task_gate);
    await_final_callback(chain);
}

/* Returns the outcome of a chain that failed with `status` after its first task. */
static struct outcome get_interrupted_outcome(const struct chain *chain, int status)
{
    return (struct outcome){.status = status, .effect_count = !has_trait(chain, HAS_LATE_EFFECT)};
}

static struct outcome run_idle(struct chain *chain)
{
    start_chain(chain);
    return expect_success(chain);
}

static struct outcome run_full(struct chain *chain)
{
    fill_pool(chain->cell);
    if (has_trait(chain, WAITS_FOR_CAPACITY)) {
        start_until_pending(chain);
        return expect_success_after_release(chain);
    }
    start_chain(chain);
    return expect_failure_without_worker(chain, EVO_EFULL);
}

static struct outcome run_full_wait(struct chain *chain)
{
    start_until_awaiting_capacity(chain);
    return expect_success_after_release(chain);
}

static struct outcome run_shed(struct chain *chain)
{
    chain->is_shed = true;
    block_workers(chain->cell);
    start_until_pending(chain);
    release_workers(chain->cell);
    await_final_callback(chain);
    return (struct outcome){.status = EVO_EFULL};
}

static void on_pool_terminated(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                               void *arg)
{
    (void)stuck_tasks;
    struct cell *cell = arg;
    EXPECT_EQ(status, 0);
    EXPECT_EQ(stuck_count, 0);
    cell->pending_shutdown_count--;
}

static void start_drain(struct chain *chain)
{
    struct cell *cell = chain->cell;
    cell->pending_shutdown_count++;
    REQUIRE(evo_pool_shutdown_async(chain->call.bridge, cell->pool, EVO_FOREVER, EVO_FOREVER,
                                    on_pool_terminated, cell) == 0);
}

/* The pool is idle, and the chain has not used it yet. */
static struct outcome run_drain(struct chain *chain)
{
    start_chain(chain);
    start_drain(chain);
    return expect_success(chain);
}

static struct outcome run_drain_waiting(struct chain *chain)
{
    start_until_awaiting_capacity(chain);
    start_drain(chain);
    deliver_completions(chain);
    return expect_success_after_release(chain);
}

static struct outcome run_after_drain(struct chain *chain)
{
    block_workers(chain->cell);
    start_drain(chain);
    start_chain(chain);
    return expect_failure_without_worker(chain, EVO_ESHUTDOWN);
}

static void cancel_chain(struct chain *chain, int expected_state)
{
    chain->is_in_library_call = true;
    EXPECT_EQ(evo_cancel(chain->future), expected_state);
    chain->is_in_library_call = false;
}

/* Also reaches the waits that precede a row's pool work, such as a promise or an HTTP drain. */
static struct outcome run_cancel_at_call(struct chain *chain)
{
    chain->is_cancelled_at_call = true;
    block_workers(chain->cell);
    start_chain(chain);
    return expect_failure_without_worker(chain, EVO_ECANCELED);
}

static struct outcome run_cancel_queued(struct chain *chain)
{
    start_until_queued(chain);
    cancel_chain(chain, EVO_WAS_QUEUED);
    return expect_failure_without_worker(chain, EVO_ECANCELED);
}

static struct outcome run_cancel_waiting(struct chain *chain)
{
    start_until_awaiting_capacity(chain);
    cancel_chain(chain, EVO_WAS_QUEUED);
    return expect_failure_without_worker(chain, EVO_ECANCELED);
}

static struct outcome run_cancel_running(struct chain *chain)
{
    start_until_running(chain);
    cancel_chain(chain, has_trait(chain, DETACHES_TASK) ? EVO_WAS_QUEUED : EVO_WAS_RUNNING);
    finish_running_task(chain);
    return has_trait(chain, HAS_LATER_STAGE | WAITS_AGAIN | DETACHES_TASK)
               ? get_interrupted_outcome(chain, EVO_ECANCELED)
               : success;
}

static int record_resolution(evo_task *task, void *is_resolved)
{
    *(bool *)is_resolved = true;
    return evo_task_error(task);
}

/* Adds a timeout whose deadline has passed, and runs the loop until the chain has resolved. */
static void expire_timeout(struct chain *chain)
{
    bool is_resolved = false;
    chain->future = evo_timeout(chain->future, 0);
    chain->future = evo_recover_loop(chain->future, record_resolution, &is_resolved);
    seal_chain(chain);
    while (!is_resolved && chain->completion_count == 0)
        run_loop_iteration(&chain->call);
}

static struct outcome run_timeout_queued(struct chain *chain)
{
    chain->stays_unsealed = true;
    start_until_queued(chain);
    expire_timeout(chain);
    return expect_failure_without_worker(chain, EVO_ETIMEDOUT);
}

static struct outcome run_timeout_running(struct chain *chain)
{
    chain->stays_unsealed = true;
    start_until_running(chain);
    expire_timeout(chain);
    finish_running_task(chain);
    return get_interrupted_outcome(chain, EVO_ETIMEDOUT);
}

static struct outcome run_queue_deadline(struct chain *chain)
{
    chain->has_queue_deadline = true;
    block_workers(chain->cell);
    start_chain(chain);
    return expect_failure_without_worker(chain, EVO_ETIMEDOUT);
}

/* Runs the queued tasks without running the loop, and blocks the workers again. */
static void finish_queued_tasks(struct cell *cell)
{
    /* With every worker blocked and nothing queued, each result has been sent to the loop. */
    do {
        release_workers(cell);
        block_workers(cell);
    } while (get_cell_stats(cell).queued > 0);
}

static struct outcome expect_results_before_timeout(struct chain *chain)
{
    expire_timeout(chain);
    release_workers(chain->cell);
    await_final_callback(chain);
    return has_trait(chain, WAITS_AGAIN) ? get_interrupted_outcome(chain, EVO_ETIMEDOUT) : success;
}

/* The work finishes, and then the deadline passes, while the loop is not running. */
static struct outcome run_stalled_loop(struct chain *chain)
{
    chain->stays_unsealed = true;
    start_until_queued(chain);
    finish_queued_tasks(chain->cell);
    return expect_results_before_timeout(chain);
}

static void stall_in_callback(evutil_socket_t fd, short events, void *cell)
{
    (void)fd, (void)events;
    finish_queued_tasks(cell);
}

/* The work finishes after the loop has polled, so the timer's event runs before the bridge's. */
static struct outcome run_stalled_callback(struct chain *chain)
{
    chain->stays_unsealed = true;
    start_until_queued(chain);
    /* With no timeout, this callback runs first in the next iteration. */
    REQUIRE(event_base_once(chain->call.base, -1, EV_TIMEOUT, stall_in_callback, chain->cell,
                            NULL) == 0);
    return expect_results_before_timeout(chain);
}

static struct outcome run_shutdown_now(struct chain *chain)
{
    start_until_queued(chain);
    REQUIRE(evo_pool_shutdown_now(chain->cell->pool) == 0);
    return expect_failure_without_worker(chain, EVO_ECANCELED);
}

static void release_workers_in_callback(int status, void *cell)
{
    EXPECT_EQ(status, EVO_ECANCELED);
    release_workers(cell);
}

static struct outcome run_bridge_free(struct chain *chain)
{
    struct call *call = &chain->call;
    chain->omits_value_check = true;
    start_until_queued(chain);
    /* This chain's callback runs after evo_bridge_free() has cancelled every chain. */
    evo_future *delay = evo_delay(evo_ready(call->bridge, 0, NULL, NULL), ONE_HOUR_MS);
    REQUIRE(evo_finally(delay, release_workers_in_callback, chain->cell) == 0);
    evo_bridge_free(call->bridge);
    call->bridge = NULL;
    EXPECT_EQ(chain->completion_count, 1);
    if (!has_trait(chain, SURVIVES_BRIDGE_FREE))
        return (struct outcome){.status = EVO_ECANCELED};
    return has_trait(chain, HAS_LATER_STAGE) ? get_interrupted_outcome(chain, EVO_ECANCELED)
                                             : success;
}

/* Returns when the call waits in a file's queue, behind calls on another, blocked pool. */
static void start_until_blocked(struct chain *chain)
{
    struct cell *cell = chain->cell;
    REQUIRE((cell->predecessor_pool = evo_pool_new(&(evo_pool_config){.core_threads = 1})) != NULL);
    REQUIRE(evo_execute(cell->predecessor_pool, run_gated_task, &cell->predecessor_gate) == 0);
    chain->call.start_predecessors(&chain->call, cell->predecessor_pool);
    start_chain(chain);
    await_call(chain);
    /* If the call overtook its predecessors, it has completed after these two steps. */
    await_idle_pool(cell);
    deliver_completions(chain);
    REQUIRE(EXPECT_EQ(chain->completion_count, 0));
}

static struct outcome run_blocked_drain(struct chain *chain)
{
    start_until_blocked(chain);
    start_drain(chain);
    deliver_completions(chain);
    gate_open(&chain->cell->predecessor_gate);
    return expect_success(chain);
}

static struct outcome expect_failure_while_blocked(struct chain *chain, int status)
{
    await_final_callback(chain);
    gate_open(&chain->cell->predecessor_gate);
    return (struct outcome){.status = status};
}

static struct outcome run_blocked_cancel(struct chain *chain)
{
    start_until_blocked(chain);
    cancel_chain(chain, EVO_WAS_QUEUED);
    return expect_failure_while_blocked(chain, EVO_ECANCELED);
}

static struct outcome run_blocked_timeout(struct chain *chain)
{
    chain->stays_unsealed = true;
    start_until_blocked(chain);
    expire_timeout(chain);
    return expect_failure_while_blocked(chain, EVO_ETIMEDOUT);
}

/* Returns on loop 0 once the other loops have called it; they wait for resume_loops(). */
static void pause_other_loops(struct chain *chain, int gate_index)
{
    struct gate *gate = &chain->cell->loop_gates[gate_index];
    if (chain->call.loop_index == 0)
        gate_await_arrivals(gate, MAX_LOOPS - 1);
    else
        gate_pass(gate);
}

static void resume_loops(struct chain *chain, int gate_index)
{
    gate_open(&chain->cell->loop_gates[gate_index]);
}

/* The calls of all loops are pending at the same time. */
static struct outcome run_several_loops(struct chain *chain)
{
    bool is_first_loop = chain->call.loop_index == 0;
    pause_other_loops(chain, 0);
    if (is_first_loop) {
        block_workers(chain->cell);
        resume_loops(chain, 0);
    }
    start_chain(chain);
    await_call(chain);
    pause_other_loops(chain, 1);
    if (is_first_loop) {
        release_workers(chain->cell);
        resume_loops(chain, 1);
    }
    return expect_success(chain);
}

/* Loop 0 drains the pool and finishes its chain while the other loops have not made their calls. */
static struct outcome run_several_loops_drain(struct chain *chain)
{
    start_chain(chain);
    pause_other_loops(chain, 0);
    if (chain->call.loop_index == 0) {
        start_drain(chain);
        await_final_callback(chain);
        deliver_completions(chain);
        resume_loops(chain, 0);
    }
    return expect_success(chain);
}

const struct condition conditions[] = {
    {.name = "idle", .run = run_idle, .omits_context = true},
    {.name = "full", .run = run_full},
    {.name = "full_wait", .run = run_full_wait},
    {.name = "shed", .run = run_shed},
    {.name = "drain", .run = run_drain},
    {.name = "drain_waiting", .run = run_drain_waiting},
    {.name = "after_drain", .run = run_after_drain},
    {.name = "cancel_at_call", .run = run_cancel_at_call},
    {.name = "cancel_queued", .run = run_cancel_queued},
    {.name = "cancel_waiting", .run = run_cancel_waiting},
    {.name = "cancel_running", .run = run_cancel_running},
    {.name = "timeout_queued", .run = run_timeout_queued},
    {.name = "timeout_running", .run = run_timeout_running},
    {.name = "queue_deadline", .run = run_queue_deadline, .excluded_traits = NO_QUEUE_DEADLINE},
    {.name = "stalled_loop", .run = run_stalled_loop, .blocks_later_steps = true},
    {.name = "stalled_callback", .run = run_stalled_callback, .blocks_later_steps = true},
    {.name = "shutdown_now", .run = run_shutdown_now},
    {.name = "bridge_free", .run = run_bridge_free},
    {.name = "blocked_drain", .run = run_blocked_drain, .required_traits = IS_ORDERED},
    {.name = "blocked_cancel", .run = run_blocked_cancel, .required_traits = IS_ORDERED},
    {.name = "blocked_timeout", .run = run_blocked_timeout, .required_traits = IS_ORDERED},
    {.name = "several_loops", .run = run_several_loops, .uses_several_loops = true},
    {.name = "several_loops_drain", .run = run_several_loops_drain, .uses_several_loops = true},
    {0}};
