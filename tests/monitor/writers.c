/* Tests of evo_write_metrics() and evo_write_dump(). tools.sh checks their output with promtool
 * and addr2line. */
#include "monitor/support.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const writer_fn writers[] = {evo_write_metrics, evo_write_dump};

/* A pool with a distinct count for each outcome, so that swapping two statistics fails a test: 5
 * succeeded, 4 failed, 6 cancelled, 7 rejected, 2 running and 3 queued. */
struct writer_fixture {
    struct event_base *base;
    evo_bridge *bridge;
    evo_pool *pool;
    struct gate gate;
    struct labelled_task labelled;
};

static int run_failing_task(evo_task *task, void *arg)
{
    (void)task;
    (void)arg;
    return -EIO;
}

static void set_up_fixture(struct writer_fixture *state)
{
    *state = (struct writer_fixture){.base = event_base_new(), .gate = GATE_CLOSED};
    state->labelled = (struct labelled_task){"read \"a\"\n", &state->gate};
    state->bridge = evo_bridge_new(state->base);
    state->pool = evo_pool_new(&(evo_pool_config){.name = "disk",
                                                  .core_threads = 1,
                                                  .max_threads = 2,
                                                  .grow_first = true,
                                                  .queue_capacity = 3});
    for (int i = 0; i < 9; i++) {
        evo_work_fn work = i < 5 ? run_no_op : run_failing_task;
        REQUIRE(evo_offload(state->bridge, state->pool, work, ignore_completion, NULL) == 0);
        event_base_dispatch(state->base);
    }
    for (int i = 0; i < 2; i++)
        REQUIRE(evo_execute(state->pool, run_labelled_task, &state->labelled) == 0);
    gate_await_arrivals(&state->gate, 2);
    for (int i = 0; i < 6; i++) {
        evo_job *job = evo_job_new(run_labelled_task, &state->labelled);
        REQUIRE(evo_job_submit(job, state->pool) == 0);
        REQUIRE(evo_job_cancel(job) == EVO_WAS_QUEUED);
        evo_job_free(job);
    }
    for (int i = 0; i < 10; i++)
        REQUIRE(evo_execute(state->pool, run_labelled_task, &state->labelled) ==
                (i < 3 ? 0 : EVO_EFULL));
}

static void tear_down_fixture(struct writer_fixture *state)
{
    gate_open(&state->gate);
    evo_bridge_free(state->bridge);
    CHECK_EQ(evo_pool_free(state->pool), 0);
    event_base_free(state->base);
}

#define DISK_POOL_PATTERN(metric, extra_labels)                                                    \
    "evoffload_pool_" metric "\\{pool=\"disk\",id=\"[0-9]+\"" extra_labels "\\} "
#define BRIDGE_PATTERN(metric) "evoffload_bridge_" metric "\\{bridge=\"[0-9]+\"\\} "

TEST(metrics_report_each_statistic_under_the_correct_name)
{
    static const char *const expected[] = {
        DISK_POOL_PATTERN("threads", "") "2",
        DISK_POOL_PATTERN("core_threads", "") "1",
        DISK_POOL_PATTERN("max_threads", "") "2",
        DISK_POOL_PATTERN("concurrency_limit", "") "2",
        DISK_POOL_PATTERN("queue_capacity", "") "3",
        DISK_POOL_PATTERN("active_tasks", "") "2",
        DISK_POOL_PATTERN("queued_tasks", "") "3",
        DISK_POOL_PATTERN("peak_queued_tasks", "") "3",
        DISK_POOL_PATTERN("shut_down", "") "0",
        DISK_POOL_PATTERN("submitted_total", "") "20",
        DISK_POOL_PATTERN("ended_total", ",outcome=\"succeeded\"") "5",
        DISK_POOL_PATTERN("ended_total", ",outcome=\"failed\"") "4",
        DISK_POOL_PATTERN("ended_total", ",outcome=\"cancelled\"") "6",
        DISK_POOL_PATTERN("ended_total", ",outcome=\"discarded\"") "0",
        DISK_POOL_PATTERN("rejected_total", "") "7",
        DISK_POOL_PATTERN("run_seconds_count", "") "9",
        DISK_POOL_PATTERN("run_seconds_bucket", ",le=\"\\+Inf\"") "9",
        DISK_POOL_PATTERN("run_seconds_bucket", ",le=\"67.108864\"") "9",
        DISK_POOL_PATTERN("run_seconds_bucket", ",le=\"0.000001\"") "[0-9]",
        BRIDGE_PATTERN("callbacks_total") "9",
        BRIDGE_PATTERN("completion_delay_seconds_count") "9",
    };
    struct writer_fixture state;
    set_up_fixture(&state);
    const char *text = capture_output(evo_write_metrics);
    for (int i = 0; i < COUNT_OF(expected); i++)
        CHECK(has_line(text, expected[i]));
    evo_pool_shutdown(state.pool);
    CHECK(has_line(capture_output(evo_write_metrics), DISK_POOL_PATTERN("shut_down", "") "1"));
    tear_down_fixture(&state);
    CHECK(lacks_substring(capture_output(evo_write_metrics), "{"));
}

TEST(metrics_and_dump_report_an_adaptive_limit_and_its_reason)
{
    evo_pool *pool = evo_pool_new(
        &(evo_pool_config){.name = "disk", .adaptive = true, .core_threads = 3, .max_threads = 3});
    const char *text = capture_output(evo_write_metrics);
    CHECK(has_line(text, DISK_POOL_PATTERN("concurrency_limit", "") "3"));
    CHECK(has_line(text, DISK_POOL_PATTERN("limit_reason", ",reason=\"configured\"") "1"));
    CHECK(has_line(text, DISK_POOL_PATTERN("limit_reason", ",reason=\"cpus_contended\"") "0"));
    CHECK(has_line(capture_output(evo_write_dump), "  adaptive limit: 3 \\(configured\\)"));
    CHECK_EQ(evo_pool_free(pool), 0);
}

#if EVO_LINUX_EXTRAS
#define TID_PATTERN " \\(tid [1-9][0-9]*\\)"
#else
#define TID_PATTERN ""
#endif

TEST(dump_lists_pools_workers_tasks_and_bridges)
{
    static const char *const expected[] = {
        "pool [0-9]+ \"disk\": open",
        "  threads: 2 \\(core 1, max 2, peak 2\\), 2 active.*",
        "  queue: 3 \\(capacity 3, peak 3\\), when full: abort, oldest [0-9.]+ [um]?s",
        "  submitted: 20 \\(0 run by the caller\\), rejected: 7 \\(0 to avoid blocking\\)",
        "  ended: 5 succeeded, 4 failed, 6 cancelled, 0 discarded, 0 expired",
        "  run time: mean .*, p50 up to .*, p99 up to .*",
        ("  worker \"disk-1\"" TID_PATTERN ": .+"),
        ("  worker \"disk-2\"" TID_PATTERN ": .+"),
        "  task \"read \\\\\"a\\\\\"\\\\n\" on \"disk-2\": in monitor\\+0x[0-9a-f]+ for .*s",
        "bridge [0-9]+: 9 callbacks in [1-9][0-9]* turns, 0 undelivered",
    };
    struct writer_fixture state;
    set_up_fixture(&state);
    const char *text = capture_output(evo_write_dump);
    for (int i = 0; i < COUNT_OF(expected); i++)
        CHECK(has_line(text, expected[i]));
    CHECK(lacks_substring(text, "running callback"));
    evo_pool_shutdown_now(state.pool);
    text = capture_output(evo_write_dump);
    CHECK(has_line(text, "pool [0-9]+ \"disk\": shutting down"));
    CHECK(has_line(text, "  task .*, cancel requested"));
    tear_down_fixture(&state);
    CHECK(lacks_substring(capture_output(evo_write_dump), "disk"));
}

TEST(writers_report_zero_and_unbounded_queue_capacity)
{
    evo_pool *no_queue = evo_pool_new(&(evo_pool_config){"disk", .queue_capacity = EVO_QUEUE_NONE});
    evo_pool *unbounded =
        evo_pool_new(&(evo_pool_config){"disk", .queue_capacity = EVO_QUEUE_UNBOUNDED});
    CHECK(has_line(capture_output(evo_write_metrics), DISK_POOL_PATTERN("queue_capacity", "") "0"));
    CHECK(has_line(capture_output(evo_write_metrics),
                   DISK_POOL_PATTERN("queue_capacity", "") "\\+Inf"));
    CHECK(has_line(capture_output(evo_write_dump), "  queue: 0 \\(capacity 0, .*"));
    CHECK(has_line(capture_output(evo_write_dump), "  queue: 0 \\(unbounded, .*"));
    evo_pool_free(no_queue);
    evo_pool_free(unbounded);
}

TEST(writers_reject_a_null_or_frozen_buffer)
{
    struct evbuffer *frozen_buffer = evbuffer_new();
    evbuffer_freeze(frozen_buffer, 0);
    for (int i = 0; i < COUNT_OF(writers); i++) {
        CHECK_EQ(writers[i](NULL), -EINVAL);
        CHECK_EQ(writers[i](frozen_buffer), -EINVAL);
    }
    evbuffer_free(frozen_buffer);
}

static _Thread_local int mallocs_until_failure;

void *__real_malloc(size_t size);

void *__wrap_malloc(size_t size)
{
    return mallocs_until_failure && --mallocs_until_failure == 0 ? NULL : __real_malloc(size);
}

TEST(allocation_failure_leaves_the_output_buffer_unchanged)
{
    event_set_mem_functions(__wrap_malloc, realloc, free);
    struct writer_fixture state;
    set_up_fixture(&state);
    for (int i = 0; i < COUNT_OF(writers); i++) {
        struct evbuffer *out = evbuffer_new();
        evbuffer_add(out, "kept", 4);
        int failure_count = 0;
        for (;; failure_count++) {
            mallocs_until_failure = failure_count + 1;
            int status = writers[i](out);
            if (mallocs_until_failure)
                break;
            CHECK_EQ(status, -ENOMEM);
            CHECK_EQ(evbuffer_get_length(out), 4);
        }
        mallocs_until_failure = 0;
        CHECK(failure_count >= 3);
        CHECK(evbuffer_get_length(out) > 100);
        CHECK(memcmp(evbuffer_pullup(out, 4), "kept", 4) == 0);
        evbuffer_free(out);
    }
    tear_down_fixture(&state);
    event_set_mem_functions(NULL, NULL, NULL);
}

static void *create_and_free_pools(void *running_count)
{
    struct event_base *base = event_base_new();
    for (int iteration = 0; iteration < 100; iteration++) {
        evo_bridge *bridge = evo_bridge_new(base);
        evo_pool *pool = evo_pool_new(&(evo_pool_config){.name = "transient", .max_threads = 2});
        for (int i = 0; i < 20; i++)
            CHECK_EQ(evo_offload(bridge, pool, run_no_op, ignore_completion, NULL), 0);
        event_base_dispatch(base);
        evo_bridge_free(bridge);
        evo_pool_free(pool);
    }
    event_base_free(base);
    atomic_fetch_sub((atomic_int *)running_count, 1);
    return NULL;
}

static uint64_t sum_samples(const char *text, const char *line_prefix)
{
    uint64_t sum = 0;
    while ((text = strstr(text, line_prefix))) {
        text = strstr(text, "} ") + 2;
        sum += strtoull(text, NULL, 10);
    }
    return sum;
}

static void ignore_stall(const evo_stall *stall, void *context)
{
    (void)stall;
    (void)context;
}

TEST(metrics_are_consistent_while_pools_and_bridges_are_created_and_freed)
{
    evo_watchdog *watchdog = evo_watchdog_new(
        &(evo_watchdog_config){.task_ms = 1, .callback_ms = 1, .on_stall = ignore_stall});
    atomic_int running_count = 2;
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        REQUIRE(pthread_create(&threads[i], NULL, create_and_free_pools, &running_count) == 0);
    do {
        const char *text = capture_output(evo_write_metrics);
        CHECK_EQ(sum_samples(text, "\nevoffload_pool_submitted_total{"),
                 sum_samples(text, "\nevoffload_pool_ended_total{") +
                     sum_samples(text, "\nevoffload_pool_active_tasks{") +
                     sum_samples(text, "\nevoffload_pool_queued_tasks{"));
        capture_output(evo_write_dump);
    } while (atomic_load(&running_count));
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    evo_watchdog_free(watchdog);
}
