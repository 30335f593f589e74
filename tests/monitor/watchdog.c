#include "monitor/support.h"
#include "support/proc.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { LIMIT_MS = 8, LIMIT_NS = LIMIT_MS * 1000000, MAX_REPORTS = 48 };

/* Records stall reports. Each report passes `gate`, so a test can wait for a report count. */
struct stall_recorder {
    struct gate gate;
    evo_watchdog *watchdog;
    int report_count;
    struct {
        evo_stall stall;
        char message[256], label[EVO_NAME_SIZE], pool[EVO_NAME_SIZE];
    } entries[MAX_REPORTS];
};

static void record_stall(const evo_stall *stall, void *context)
{
    struct stall_recorder *recorder = context;
    REQUIRE(recorder->report_count < MAX_REPORTS);
    int i = recorder->report_count++;
    recorder->entries[i].stall = *stall;
    snprintf(recorder->entries[i].message, sizeof recorder->entries[i].message, "%s",
             stall->message);
    if (stall->task) {
        snprintf(recorder->entries[i].label, EVO_NAME_SIZE, "%s", stall->task->label);
        snprintf(recorder->entries[i].pool, EVO_NAME_SIZE, "%s", stall->pool);
    }
    CHECK(stall->running_ns >= LIMIT_NS);
    gate_pass(&recorder->gate);
}

static void start_watchdog(struct stall_recorder *recorder, int64_t task_ms, int64_t callback_ms)
{
    *recorder = (struct stall_recorder){.gate = GATE_CLOSED};
    gate_open(&recorder->gate);
    recorder->watchdog = evo_watchdog_new(&(evo_watchdog_config){.task_ms = task_ms,
                                                                 .callback_ms = callback_ms,
                                                                 .on_stall = record_stall,
                                                                 .context = recorder});
    REQUIRE(recorder->watchdog);
}

TEST(stuck_task_is_reported_once)
{
    struct stall_recorder recorder;
    start_watchdog(&recorder, LIMIT_MS, EVO_FOREVER);
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.name = "disk", .core_threads = 2});
    struct gate gate = GATE_CLOSED;
    /* Detecting the second task takes LIMIT_MS, during which a duplicate report of the first
     * would occur. */
    for (int i = 0; i < 2; i++) {
        REQUIRE(evo_execute(pool, run_gated_task, &gate) == 0);
        gate_await_arrivals(&gate, i + 1);
        gate_await_arrivals(&recorder.gate, i + 1);
    }
    evo_watchdog_free(recorder.watchdog);
    gate_open(&gate);
    evo_pool_free(pool);
    CHECK_EQ(recorder.report_count, 2);
    CHECK(strstr(recorder.entries[0].message, " on \"disk-1\""));
    CHECK(strstr(recorder.entries[1].message, " on \"disk-2\""));
}

TEST(stall_report_contains_the_task_label)
{
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.name = "disk"});
    struct gate gate = GATE_CLOSED;
    struct labelled_task labelled = {"read\033 été", &gate};
    REQUIRE(evo_execute(pool, run_labelled_task, &labelled) == 0);
    gate_await_arrivals(&gate, 1);
    struct stall_recorder recorder;
    start_watchdog(&recorder, LIMIT_MS, LIMIT_MS);
    gate_await_arrivals(&recorder.gate, 1);
    evo_watchdog_free(recorder.watchdog);
    gate_open(&gate);
    evo_pool_free(pool);

    CHECK(strcmp(recorder.entries[0].label, labelled.label) == 0);
    CHECK(strcmp(recorder.entries[0].pool, "disk") == 0);
    CHECK_EQ(recorder.entries[0].stall.function, (uintptr_t)run_labelled_task);
    CHECK_EQ(recorder.entries[0].stall.bridge_id, 0);
    CHECK(has_line(recorder.entries[0].message,
                   "task \"read\\? été\" of pool \"disk\" has run for [0-9.]+ m?s on \"disk-1\", "
                   "in monitor\\+0x[0-9a-f]+"));
}

TEST(consecutive_stuck_tasks_on_every_worker_of_every_pool_are_reported)
{
    enum {
        POOL_COUNT = 2,
        THREADS_PER_POOL = 10,
        TOTAL_THREAD_COUNT = POOL_COUNT * THREADS_PER_POOL
    };
    struct stall_recorder recorder;
    start_watchdog(&recorder, LIMIT_MS, EVO_FOREVER);
    struct gate gates[2] = {GATE_CLOSED, GATE_CLOSED};
    evo_pool *pools[POOL_COUNT];
    for (int i = 0; i < POOL_COUNT; i++) {
        pools[i] = evo_pool_new(&(evo_pool_config){.core_threads = THREADS_PER_POOL});
        for (int task = 0; task < 2 * THREADS_PER_POOL; task++)
            REQUIRE(evo_execute(pools[i], run_gated_task, &gates[task / THREADS_PER_POOL]) == 0);
    }
    gate_await_arrivals(&recorder.gate, TOTAL_THREAD_COUNT);
    gate_open(&gates[0]);
    gate_await_arrivals(&recorder.gate, 2 * TOTAL_THREAD_COUNT);
    evo_watchdog_free(recorder.watchdog);
    gate_open(&gates[1]);
    for (int i = 0; i < POOL_COUNT; i++)
        evo_pool_free(pools[i]);
    CHECK_EQ(recorder.report_count, 2 * TOTAL_THREAD_COUNT);
}

struct slow_call {
    struct stall_recorder *recorder;
    int expected_report_count;
};

static void block_until_reported(int status, void *arg)
{
    CHECK_EQ(status, 0);
    const struct slow_call *call = arg;
    gate_await_arrivals(&call->recorder->gate, call->expected_report_count);
    CHECK(has_line(capture_output(evo_write_dump), "  running callback monitor\\+0x[0-9a-f]+"));
}

static int block_stage_until_reported(evo_task *task, void *arg)
{
    (void)task;
    block_until_reported(0, arg);
    return 0;
}

/* Each callback blocks until it is reported, so the test hangs if the watchdog misses a callback
 * type. */
TEST(slow_callback_is_reported_for_every_callback_type)
{
    enum { CALLBACK_COUNT = 6 };
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    evo_pool *pool = evo_pool_new(NULL);
    struct stall_recorder recorder;
    start_watchdog(&recorder, EVO_FOREVER, LIMIT_MS);
    struct slow_call calls[CALLBACK_COUNT];
    for (int i = 0; i < CALLBACK_COUNT; i++)
        calls[i] = (struct slow_call){&recorder, i + 1};

    CHECK_EQ(evo_post(bridge, block_until_reported, &calls[0]), 0);
    CHECK_EQ(evo_post(bridge, block_until_reported, &calls[1]), 0);
    event_base_dispatch(base);
    CHECK_EQ(evo_when_room(bridge, pool, block_until_reported, &calls[2]), 0);
    event_base_dispatch(base);
    CHECK_EQ(evo_offload(bridge, pool, run_no_op, block_until_reported, &calls[3]), 0);
    event_base_dispatch(base);
    evo_future *chain = evo_submit(bridge, pool, run_no_op, NULL);
    chain = evo_then_loop(chain, block_stage_until_reported, &calls[4]);
    CHECK_EQ(evo_finally(chain, block_until_reported, &calls[5]), 0);
    event_base_dispatch(base);
    evo_watchdog_free(recorder.watchdog);

    evo_bridge_stats stats;
    evo_bridge_get_stats(bridge, &stats);
    CHECK_EQ(recorder.report_count, CALLBACK_COUNT);
    for (int i = 0; i < CALLBACK_COUNT; i++) {
        const evo_stall *stall = &recorder.entries[i].stall;
        CHECK_EQ(stall->function,
                 i == 4 ? (uintptr_t)block_stage_until_reported : (uintptr_t)block_until_reported);
        CHECK_EQ(stall->bridge_id, stats.id);
        CHECK(!stall->task && !stall->pool);
    }
    CHECK(has_line(recorder.entries[0].message,
                   "callback monitor\\+0x[0-9a-f]+ has blocked the loop of "
                   "bridge [0-9]+ for [0-9.]+ m?s"));
    evo_bridge_free(bridge);
    evo_pool_free(pool);
    event_base_free(base);
}

TEST(task_below_the_limit_and_idle_loop_are_not_reported)
{
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    CHECK_EQ(evo_post(bridge, ignore_completion, NULL), 0);
    event_base_dispatch(base);
    evo_pool *pool = evo_pool_new(NULL);
    struct gate gate = GATE_CLOSED;
    REQUIRE(evo_execute(pool, run_gated_task, &gate) == 0);
    gate_await_arrivals(&gate, 1);

    /* The report from `short_limit` shows that 4 * LIMIT_MS has elapsed. */
    struct stall_recorder long_limit;
    struct stall_recorder short_limit;
    start_watchdog(&long_limit, EVO_MAX_DURATION_MS, LIMIT_MS);
    start_watchdog(&short_limit, 4 * LIMIT_MS, EVO_FOREVER);
    gate_await_arrivals(&short_limit.gate, 1);
    evo_watchdog_free(short_limit.watchdog);
    evo_watchdog_free(long_limit.watchdog);
    CHECK_EQ(long_limit.report_count, 0);
    gate_open(&gate);
    evo_bridge_free(bridge);
    evo_pool_free(pool);
    event_base_free(base);
}

static void record_log_line(const char *line, void *recorder)
{
    record_stall(&(evo_stall){.message = line, .running_ns = LIMIT_NS}, recorder);
}

TEST(stall_is_logged_if_on_stall_is_null)
{
    struct stall_recorder recorder = {.gate = GATE_CLOSED};
    gate_open(&recorder.gate);
    evo_set_log(record_log_line, &recorder);
    evo_watchdog *watchdog = evo_watchdog_new(NULL);
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    CHECK_EQ(evo_post(bridge, block_until_reported, &(struct slow_call){&recorder, 1}), 0);
    event_base_dispatch(base);
    evo_watchdog_free(watchdog);
    evo_set_log(NULL, NULL);
    CHECK(has_line(
        recorder.entries[0].message,
        "watchdog: callback .* for ([0-9]{3}\\.. ms|[0-9.]+ s); move blocking work to a pool"));
    evo_bridge_free(bridge);
    event_base_free(base);
}

TEST(forked_child_can_free_the_watchdog_and_its_dump_omits_inherited_pools)
{
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.name = "inherited"});
    struct gate gate = GATE_CLOSED;
    REQUIRE(evo_execute(pool, run_gated_task, &gate) == 0);
    gate_await_arrivals(&gate, 1);
    /* Block the watchdog's thread in `on_stall`, so that a pthread_join() in the child would
     * hang. */
    struct stall_recorder recorder = {.gate = GATE_CLOSED};
    evo_watchdog *watchdog = evo_watchdog_new(&(evo_watchdog_config){
        .task_ms = LIMIT_MS, .on_stall = record_stall, .context = &recorder});
    gate_await_arrivals(&recorder.gate, 1);
    if (harness_fork_child(__FILE__, __LINE__)) {
        evo_watchdog_free(watchdog);
        CHECK(lacks_substring(capture_output(evo_write_dump), "inherited"));
        harness_exit_child(false);
    }
    gate_open(&recorder.gate);
    evo_watchdog_free(watchdog);
    gate_open(&gate);
    evo_pool_free(pool);
}

static void free_own_watchdog(const evo_stall *stall, void *context)
{
    (void)stall;
    struct stall_recorder *recorder = context;
    gate_pass(&recorder->gate);
    evo_watchdog_free(recorder->watchdog);
    recorder->report_count++;
    gate_pass(&recorder->gate);
}

TEST(freeing_the_watchdog_from_on_stall_stops_further_reports)
{
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.core_threads = 2});
    struct gate gate = GATE_CLOSED;
    for (int i = 0; i < 2; i++)
        REQUIRE(evo_execute(pool, run_gated_task, &gate) == 0);
    /* Static, because nothing synchronizes with the exit of the watchdog's detached thread. */
    static struct stall_recorder self_freeing = {.gate = GATE_CLOSED};
    self_freeing.watchdog = evo_watchdog_new(&(evo_watchdog_config){
        .task_ms = LIMIT_MS, .on_stall = free_own_watchdog, .context = &self_freeing});
    gate_open(&self_freeing.gate);
    gate_await_arrivals(&self_freeing.gate, 2);

    struct stall_recorder second_recorder;
    start_watchdog(&second_recorder, 4 * LIMIT_MS, EVO_FOREVER);
    gate_await_arrivals(&second_recorder.gate, 2);
    evo_watchdog_free(second_recorder.watchdog);
    /* The detached thread references `pool` until its scan ends, and later tests list all pools. */
    AWAIT(proc_count_threads("evo-watchdog") == 0);
    CHECK_EQ(self_freeing.report_count, 1);
    gate_open(&gate);
    evo_pool_free(pool);
}

TEST(invalid_watchdog_config_is_rejected_and_the_field_is_logged)
{
    static const struct {
        evo_watchdog_config config;
        const char *line;
    } cases[] = {
        {{.task_ms = -1}, "evo_watchdog_new: task_ms is -1; .*"},
        {{.callback_ms = EVO_MAX_DURATION_MS + 1}, "evo_watchdog_new: callback_ms is [0-9]+; .*"},
        {{.reserved[5] = 1}, "evo_watchdog_new: reserved\\[5] is 1, .*"},
    };
    struct stall_recorder recorder = {.gate = GATE_CLOSED};
    gate_open(&recorder.gate);
    evo_set_log(record_log_line, &recorder);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CHECK(!evo_watchdog_new(&cases[i].config));
        CHECK_EQ(errno, EINVAL);
        CHECK(has_line(recorder.entries[i].message, cases[i].line));
    }
    evo_set_log(NULL, NULL);
    evo_watchdog_free(NULL);
}
