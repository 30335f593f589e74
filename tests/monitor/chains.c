/* Pending chains in the dump and the metrics. */
#include "monitor/support.h"
#include "support/fixture.h"
#include "support/tick.h"

#include <stdio.h>

#define AGE_PATTERN "pending for [0-9.]+ (us|ms|s)"

static evo_future *begin_labelled(const char *label)
{
    return evo_begin(fixture.bridge,
                     &(evo_chain_config){.label = label, .wait_for_capacity = true});
}

static void seal_chain(evo_future *future)
{
    CHECK_EQ(evo_finally(future, ignore_completion, NULL), 0);
}

static evo_future *submit_labelled(const char *label, evo_pool *pool)
{
    return evo_then_pool(begin_labelled(label), pool, run_gated_task, &fixture.gate);
}

static evo_future *start_long_delay(const char *label)
{
    return evo_delay(begin_labelled(label), ONE_HOUR_MS);
}

static evo_future *fail_attempt(evo_bridge *bridge, void *unused)
{
    (void)unused;
    return evo_ready(bridge, -EIO, NULL, NULL);
}

LOOP_TEST(the_dump_names_the_pool_and_state_of_each_stage)
{
    evo_pool *pool = POOL(.name = "slow", .core_threads = 1, .max_threads = 1, .queue_capacity = 1);
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    /* The second stage is submitted by a worker, so the loop never learns its pool. */
    seal_chain(evo_then_pool(evo_then_pool(begin_labelled("a"), fixture.pool, run_no_op, NULL),
                             pool, run_gated_task, &fixture.gate));
    gate_await_arrivals(&fixture.gate, 1);
    seal_chain(submit_labelled("b", pool));
    seal_chain(submit_labelled("c", pool));
    seal_chain(submit_labelled("d", lane));
    seal_chain(submit_labelled("e", lane));
    seal_chain(evo_room(fixture.bridge, pool));
    seal_chain(evo_fs_unlink(fixture.bridge, lane, "no-such-directory/file"));
    const char *dump = capture_output(evo_write_dump);
    CHECK(has_line(dump,
                   "  chain \"a\": " AGE_PATTERN ", waits for a running task in pool \"slow\""));
    CHECK(has_line(dump, "  chain \"b\": .* waits for a thread in pool \"slow\""));
    CHECK(has_line(dump, "  chain \"c\": .* waits for capacity in pool \"slow\""));
    CHECK(has_line(dump, "  chain \"e\": .* waits for a lane in pool .*"));
    CHECK(has_line(dump, "  chain \"\": .* waits for capacity in pool \"slow\""));
    CHECK(has_line(dump, "  chain \"\": .* waits for evo_fs_unlink in pool .*"));
    gate_open(&fixture.gate);
    run_loop();
    CHECK(lacks_substring(capture_output(evo_write_dump), "  chain "));
}

LOOP_TEST(the_dump_names_waits_that_involve_no_pool)
{
    evo_promise *promise;
    seal_chain(evo_promise_new(fixture.bridge, &promise, NULL, NULL));
    seal_chain(start_long_delay("delayed"));
    seal_chain(evo_retry(fixture.bridge, fail_attempt, NULL,
                         &(evo_retry_config){.backoff_ms = ONE_HOUR_MS}));
    evo_future *unsealed = begin_labelled("unsealed");
    RUN_LOOP_UNTIL(strstr(capture_output(evo_write_dump), "waits for a retry's backoff\n") != NULL);
    seal_chain(begin_labelled("ready"));
    const char *dump = capture_output(evo_write_dump);
    CHECK(has_line(dump, "  pending chains: 5"));
    CHECK(has_line(dump, "  chain \"\": .* waits for a promise"));
    CHECK(has_line(dump, "  chain \"delayed\": .* waits for a timer"));
    CHECK(has_line(dump, "  chain \"unsealed\": .* waits for a call to evo_finally.*"));
    CHECK(has_line(dump, "  chain \"ready\": .* waits for the loop"));
    seal_chain(unsealed);
    evo_promise_free(promise);
    free_bridge();
}

LOOP_TEST(a_tree_counts_as_one_chain_and_lists_the_waits_of_its_leaves)
{
    evo_future *inputs[] = {start_long_delay("input"), start_long_delay("input"),
                            submit_labelled("task", fixture.pool)};
    seal_chain(evo_timeout(evo_all(fixture.bridge, inputs, 3), ONE_HOUR_MS));
    gate_await_arrivals(&fixture.gate, 1);
    /* One tick can be slightly shorter than 1 ms. */
    wait_for_next_clock_tick();
    wait_for_next_clock_tick();
    const char *dump = capture_output(evo_write_dump);
    CHECK(has_line(dump, "  pending chains: 1"));
    CHECK(has_line(dump, "  chain \"\": pending for [0-9.]+ m?s, waits for its children"));
    CHECK(has_line(dump, "    2 x \"input\": a timer"));
    CHECK(has_line(dump, "    1 x \"task\": a running task in pool .*"));
    const char *metrics = capture_output(evo_write_metrics);
    CHECK(has_line(metrics, "evoffload_bridge_pending_chains.* 1"));
    CHECK(has_line(metrics, "evoffload_bridge_oldest_chain_seconds.* [0.]*[1-9][0-9.]*"));
    gate_open(&fixture.gate);
    free_bridge();
}

LOOP_TEST(a_chain_label_cannot_add_a_line_to_the_dump)
{
    evo_future *input = start_long_delay("a\"\npool 9\033");
    seal_chain(evo_timeout(input, ONE_HOUR_MS));
    const char *dump = capture_output(evo_write_dump);
    CHECK(strstr(dump, "  chain \"a\\\"\\npool 9?\": ") != NULL);
    CHECK(lacks_substring(dump, "\npool 9"));
    free_bridge();
}

LOOP_TEST(the_dump_of_100000_chains_is_short_and_starts_with_the_oldest)
{
    for (int i = 0; i < 100000; i++) {
        char label[16];
        (void)snprintf(label, sizeof label, "request %d", i < 50000 ? i / 25000 : i);
        seal_chain(start_long_delay(i ? label : "oldest"));
    }
    const char *dump = capture_output(evo_write_dump);
    CHECK(strlen(dump) < 8192);
    CHECK(strstr(dump, "  pending chains: 100000\n  chain \"oldest\"") != NULL);
    CHECK(has_line(dump, "  99980 newer chains wait for"));
    CHECK(has_line(dump, "    25000 x \"request 1\": a timer"));
    CHECK(has_line(dump, "    49986 x other labels or waits"));
    CHECK(has_line(capture_output(evo_write_metrics), "evoffload_bridge_pending_chains.* 100000"));
    free_bridge();
}

static void *check_dump_of_blocked_loop(void *unused)
{
    gate_await_arrivals(&fixture.gate, 1);
    const char *dump = capture_output(evo_write_dump);
    CHECK(has_line(dump, "  chain \"blocker\": .* waits for the loop"));
    gate_open(&fixture.gate);
    return unused;
}

LOOP_TEST(another_thread_can_dump_the_chains_of_a_blocked_loop)
{
    seal_chain(evo_then_loop(begin_labelled("blocker"), run_gated_task, &fixture.gate));
    pthread_t thread = thread_start(check_dump_of_blocked_loop, NULL);
    run_loop();
    thread_join(thread);
}

enum { CONCURRENT_DUMP_COUNT = 50 };

static void *write_dumps(void *dump_count)
{
    while (increment_counter(dump_count) < CONCURRENT_DUMP_COUNT) {
        capture_output(evo_write_dump);
        capture_output(evo_write_metrics);
    }
    return NULL;
}

static int compose_two_tasks(evo_task *task, void *unused)
{
    evo_future *inputs[] = {evo_submit(fixture.bridge, fixture.pool, run_no_op, unused),
                            evo_then_pool(begin_labelled("child"), fixture.pool, run_no_op, NULL)};
    return evo_compose(task, evo_timeout(evo_all(fixture.bridge, inputs, 2), ONE_HOUR_MS));
}

LOOP_TEST(dumps_may_run_while_chains_start_and_end_and_bridges_are_freed)
{
    atomic_int dump_count = 0, success_count = 0;
    int chain_count = 0;
    pthread_t thread = thread_start(write_dumps, &dump_count);
    do {
        for (int i = 0; i < 100; i++, chain_count++)
            CHECK_EQ(evo_finally(evo_then_loop(begin_labelled("parent"), compose_two_tasks, NULL),
                                 count_success, &success_count),
                     0);
        run_loop();
        free_bridge();
        REQUIRE((fixture.bridge = evo_bridge_new(fixture.base)) != NULL);
    } while (read_counter(&dump_count) < CONCURRENT_DUMP_COUNT);
    thread_join(thread);
    CHECK_EQ(read_counter(&success_count), chain_count);
}
