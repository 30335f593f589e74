/* Runs one cell, and checks the guarantees that hold under every condition. */
#include "matrix/cell.h"

#include "support/proc.h"

#include <event2/event.h>
#include <stdio.h>

enum { QUEUE_CAPACITY = 4, WORKER_STACK_SIZE = 256 << 10 };

const struct pool_kind pool_kinds[] = {
    /* File operations are scheduled differently on a pool that has only one thread. */
    {"single", {.core_threads = 1, .max_threads = 1}},
    {"fixed", {.core_threads = 2, .max_threads = 2}},
    /* With a lower `core_threads`, block_workers() would wait 100 ms for the limit to rise. */
    {"adaptive", {.core_threads = 2, .max_threads = 2, .adaptive = true}},
    {0}};

static struct cell *running_cell;

static int get_loop_count(const struct cell *cell)
{
    return cell->condition->uses_several_loops ? MAX_LOOPS : 1;
}

struct call *find_call(int loop_index)
{
    bool exists = loop_index >= 0 && loop_index < get_loop_count(running_cell);
    return exists ? &running_cell->chains[loop_index].call : NULL;
}

bool has_trait(const struct chain *chain, unsigned traits)
{
    return ((chain->cell->row->traits | chain->cell->wrapper->traits) & traits) != 0;
}

evo_pool_stats get_cell_stats(const struct cell *cell)
{
    evo_pool_stats stats;
    REQUIRE(evo_pool_get_stats(cell->pool, &stats) == 0);
    return stats;
}

static evo_pool *get_target_pool(const struct cell *cell)
{
    return cell->lane ? cell->lane : cell->pool;
}

void block_workers(struct cell *cell)
{
    REQUIRE(cell->worker_gate_count < MAX_WORKER_GATES);
    struct gate *gate = &cell->worker_gates[cell->worker_gate_count++];
    int worker_count = cell->pool_kind->config.max_threads;
    for (int i = 0; i < worker_count; i++)
        REQUIRE(evo_execute(i ? cell->pool : get_target_pool(cell), run_gated_task, gate) == 0);
    gate_await_arrivals(gate, worker_count);
}

void release_workers(struct cell *cell)
{
    gate_open(&cell->worker_gates[cell->worker_gate_count - 1]);
}

void fill_pool(struct cell *cell)
{
    block_workers(cell);
    struct gate *gate = &cell->worker_gates[cell->worker_gate_count - 1];
    for (int i = 0; i < QUEUE_CAPACITY; i++)
        REQUIRE(evo_execute(get_target_pool(cell), run_gated_task, gate) == 0);
    REQUIRE(evo_execute(get_target_pool(cell), run_gated_task, gate) == EVO_EFULL);
    cell->own_rejection_count++;
}

/* Returns the chain that the calling worker is running a task for. Returns NULL for a task of
 * block_workers() or fill_pool(), which is identified by `task_arg`. */
static struct chain *find_task_chain(struct cell *cell, const void *task_arg)
{
    for (int i = 0; i < MAX_WORKER_GATES; i++)
        if (task_arg == &cell->worker_gates[i])
            return NULL;
    struct chain *chain = &cell->chains[evo_get_chain_context() == &cell->chains[1]];
    check_context(chain);
    return chain;
}

static void on_task_starting(evo_task *task, void *arg, void *cell)
{
    (void)task;
    struct chain *chain = find_task_chain(cell, arg);
    if (chain)
        chain->task_count++;
}

static void on_task_finished(evo_task *task, int status, void *arg, void *context)
{
    (void)task, (void)status;
    struct cell *cell = context;
    if (find_task_chain(cell, arg) && cell->pauses_tasks)
        gate_pass(&cell->task_gate);
}

/* Also receives unobserved failures, which the pool logs by default. */
static void on_log_line(const char *line, void *context)
{
    (void)context;
    fprintf(stderr, "unexpected log line: %s\n", line);
    EXPECT(!line);
}

static bool is_pool_idle(const struct cell *cell)
{
    evo_pool_stats stats = get_cell_stats(cell);
    return stats.active + stats.queued == 0;
}

void await_idle_pool(const struct cell *cell)
{
    AWAIT(is_pool_idle(cell));
}

static void check_outcome(struct chain *chain)
{
    const struct row *row = chain->cell->row;
    struct call *call = &chain->call;
    struct outcome expected = chain->expected;
    EXPECT_EQ(chain->call_count, 1);
    EXPECT_EQ(chain->completion_count, 1);
    EXPECT_EQ(chain->status, expected.status);
    int effect_count = row->count_effects ? row->count_effects(call) : call->effect_count;
    EXPECT_EQ(effect_count, has_trait(chain, HAS_NO_EFFECT) ? 0 : expected.effect_count);
    /* A pool that runs one task at a time also gets a placeholder task for a blocked call. */
    int max_task_count = chain->cell->predecessor_pool ? 2 : 1;
    if (!has_trait(chain, HAS_SEVERAL_TASKS))
        EXPECT(chain->task_count <= max_task_count);
    if (expected.status != 0 || chain->omits_value_check)
        return;
    EXPECT_EQ(chain->value_count, row->is_expected_value != NULL);
    EXPECT_EQ(chain->progress_count, call->has_reported_progress);
}

static void *run_loop_thread(void *arg)
{
    struct chain *chain = arg;
    struct cell *cell = chain->cell;
    struct call *call = &chain->call;
    chain->loop_thread = pthread_self();
    REQUIRE((call->base = event_base_new()) != NULL);
    REQUIRE((call->bridge = evo_bridge_new(call->base)) != NULL);
    call->must_block_later_steps = cell->condition->blocks_later_steps;
    if (cell->row->prepare)
        cell->row->prepare(call);

    chain->expected = cell->condition->run(chain);
    if (cell->exception)
        chain->expected = cell->exception->expected;

    if (call->stop)
        call->stop(call);
    /* Returns only if the chain has left nothing that keeps the loop alive. */
    EXPECT_EQ(event_base_dispatch(call->base), 1);
    await_idle_pool(cell);
    evo_bridge_free(call->bridge);
    call->bridge = NULL;
    check_outcome(chain);
    if (call->release)
        call->release(call);
    event_base_free(call->base);
    return NULL;
}

/* The library's internal tasks must not appear as failures, and a call is dropped at most once. */
static void check_statistics(const struct cell *cell)
{
    uint64_t injected_failure_count = 0;
    uint64_t max_dropped_count = 0;
    for (int i = 0; i < get_loop_count(cell); i++) {
        injected_failure_count += (uint64_t)cell->chains[i].call.injected_failure_count;
        max_dropped_count += cell->chains[i].expected.status != 0 || cell->exception;
    }
    evo_pool_stats stats = get_cell_stats(cell);
    uint64_t dropped_count = stats.cancelled + stats.discarded + stats.expired + stats.rejected -
                             cell->own_rejection_count;
    EXPECT_EQ(stats.failed, injected_failure_count);
    if (dropped_count > max_dropped_count)
        EXPECT_EQ(dropped_count, max_dropped_count);
    EXPECT_EQ(stats.waiting_tasks + stats.waiting_submitters, 0);
    EXPECT_EQ(stats.submitted,
              stats.succeeded + stats.failed + stats.cancelled + stats.discarded + stats.expired);
}

static void create_pool(struct cell *cell)
{
    evo_pool_config config = cell->pool_kind->config;
    config.queue_capacity = QUEUE_CAPACITY;
    config.stack_size = WORKER_STACK_SIZE;
    config.context = cell;
    config.before_task = on_task_starting;
    config.after_task = on_task_finished;
    REQUIRE((cell->pool = evo_pool_new(&config)) != NULL);
    if (!cell->wrapper->uses_lane)
        return;
    cell->lane =
        evo_lane_new(cell->pool, &(evo_lane_config){.width = 1, .backlog = QUEUE_CAPACITY});
    REQUIRE(cell->lane != NULL);
}

static void init_gates(struct gate *gates, int gate_count)
{
    for (int i = 0; i < gate_count; i++)
        gates[i] = (struct gate)GATE_CLOSED;
}

void run_cell(struct cell *cell)
{
    uint64_t initial_descriptor_mask = proc_get_descriptor_mask();
    running_cell = cell;
    evo_set_log(on_log_line, NULL);
    init_gates(cell->worker_gates, COUNT_OF(cell->worker_gates));
    init_gates(cell->loop_gates, COUNT_OF(cell->loop_gates));
    init_gates(&cell->task_gate, 1);
    init_gates(&cell->predecessor_gate, 1);
    create_pool(cell);

    int loop_count = get_loop_count(cell);
    for (int i = 0; i < loop_count; i++) {
        struct chain *chain = &cell->chains[i];
        chain->cell = cell;
        chain->call.loop_index = i;
        chain->call.pool = get_target_pool(cell);
        chain->call.parent_pool = cell->pool;
        chain->call.fd = -1;
        snprintf(chain->label, sizeof chain->label, "chain of loop %d", i);
    }
    /* A new thread also has a new timing budget, so the pool times every task that the thread
     * submits. The "shed" condition depends on that. */
    pthread_t threads[MAX_LOOPS];
    for (int i = 0; i < loop_count; i++)
        threads[i] = thread_start(run_loop_thread, &cell->chains[i]);
    for (int i = 0; i < loop_count; i++)
        thread_join(threads[i]);

    check_statistics(cell);
    EXPECT_EQ(cell->pending_shutdown_count, 0);
    EXPECT_EQ(evo_pool_free(cell->predecessor_pool), 0);
    EXPECT_EQ(evo_pool_free(cell->lane), 0);
    EXPECT_EQ(evo_pool_free(cell->pool), 0);
    /* Every future has a reference to the context, so this detects a leaked future. */
    for (int i = 0; i < loop_count; i++)
        EXPECT_EQ(cell->chains[i].context_destroy_count, !cell->condition->omits_context);
    AWAIT(proc_get_descriptor_mask() == initial_descriptor_mask);
}
