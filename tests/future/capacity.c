/* Chains that wait for capacity. */
#include "future/nesting.h"

#include <event2/buffer.h>
#include <evoffload/dns.h>
#include <evoffload/fs.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static evo_future *begin_waiting(void)
{
    return evo_begin(fixture.bridge, &(evo_chain_config){.wait_for_capacity = true});
}

LOOP_TEST(every_nested_stage_of_a_waiting_chain_waits_for_a_full_pool)
{
    struct spy spies[NESTING_COUNT] = {0};
    struct nested_task nested_tasks[NESTING_COUNT];
    evo_pool *pool = create_full_pool(EVO_REJECT_DISCARD);
    for (enum nesting nesting = 0; nesting < NESTING_COUNT; nesting++) {
        nested_tasks[nesting] =
            (struct nested_task){nesting, pool, run_spy, &spies[nesting], false};
        seal_with_spy(add_nested_task(begin_waiting(), &nested_tasks[nesting]), &spies[nesting]);
        RUN_LOOP_UNTIL(nested_tasks[nesting].was_submitted);
    }
    gate_open(&fixture.gate);
    run_loop();
    for (int i = 0; i < NESTING_COUNT; i++) {
        CHECK_COMPLETED(spies[i], 1, 0);
        CHECK(i == 0 || spies[i - 1].run_sequence < spies[i].run_sequence);
    }
}

LOOP_TEST(pipelined_waiting_chains_are_not_rejected_at_a_later_stage)
{
    enum { CHAIN_COUNT = 500 };
    atomic_int success_count = 0;
    evo_pool *small_pool = POOL(.core_threads = 1, .queue_capacity = 1);
    evo_pool *lane = LANE(fixture.pool, .width = 1, .backlog = 1);
    for (int i = 0; i < CHAIN_COUNT; i++) {
        evo_future *future =
            evo_then_pool(begin_waiting(), fixture.pool, run_gated_task, &fixture.gate);
        future = evo_then_pool(evo_timeout(future, ONE_HOUR_MS), lane, run_no_op, NULL);
        evo_finally(evo_then_pool(future, small_pool, run_no_op, NULL), count_success,
                    &success_count);
    }
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(success_count, CHAIN_COUNT);
}

LOOP_TEST(cancellation_a_timeout_and_a_queue_deadline_end_the_wait)
{
    struct spy spy = {0};
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    evo_future *future = evo_then_pool(begin_waiting(), pool, run_spy, &spy);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    future = evo_then_pool(begin_waiting(), pool, run_spy, &spy);
    CHECK_EQ(run_chain(evo_timeout(future, 1)), EVO_ETIMEDOUT);
    future = evo_then_pool(begin_waiting(), pool, run_spy, &spy);
    CHECK_EQ(run_chain(evo_queue_deadline(future, 1)), EVO_ETIMEDOUT);
    drain_gate(pool);
    CHECK_EQ(spy.run_count, 0);
}

static evo_future *submit_no_op_item(evo_bridge *bridge, size_t index, void *pool)
{
    (void)index;
    return evo_submit(bridge, pool, run_no_op, NULL);
}

LOOP_TEST(a_stage_after_for_each_does_not_wait_for_capacity)
{
    evo_future *future = evo_for_each(fixture.bridge, 2, 1, submit_no_op_item, fixture.pool);
    future = evo_then_pool(future, create_full_pool(EVO_REJECT_ABORT), run_no_op, NULL);
    CHECK_EQ(run_chain(future), EVO_EFULL);
}

static evo_future *start_rejected_item(evo_bridge *bridge, size_t index, void *start_count)
{
    (void)index;
    increment_counter(start_count);
    return evo_ready(bridge, EVO_EFULL, NULL, NULL);
}

LOOP_TEST(for_each_fails_with_an_item_that_reports_a_full_pool)
{
    atomic_int start_count = 0;
    CHECK_EQ(run_chain(evo_for_each(fixture.bridge, 3, 1, start_rejected_item, &start_count)),
             EVO_EFULL);
    CHECK_EQ(start_count, 1);
}

static evo_future *append_one_byte(evo_bridge *bridge, size_t index, void *file)
{
    (void)index;
    return evo_fs_write(bridge, fixture.pool, file, "x", 1, EVO_FS_POSITION);
}

static evo_file *create_temporary_file(void)
{
    char path[] = "/tmp/evo-capacity-XXXXXX";
    int fd = mkstemp(path);
    REQUIRE(fd >= 0 && unlink(path) == 0);
    return evo_file_adopt(fd);
}

LOOP_TEST(for_each_appends_once_per_item_beyond_the_limit_of_the_file_queue)
{
    enum { ITEM_COUNT = EVO_FS_QUEUE_LIMIT + 100 };
    struct spy completion = {0};
    evo_file *file = create_temporary_file();
    fixture.pool = create_full_pool(EVO_REJECT_ABORT);
    seal_with_spy(evo_for_each(fixture.bridge, ITEM_COUNT, ITEM_COUNT, append_one_byte, file),
                  &completion);
    /* The loop delivers messages in order, so every item has started when this chain ends. */
    struct spy barrier = {0};
    seal_with_spy(create_resolved_future(0), &barrier);
    RUN_LOOP_UNTIL(barrier.completion_count == 1);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_COMPLETED(completion, 0, 0);
    CHECK_EQ(lseek(evo_file_fd(file), 0, SEEK_END), ITEM_COUNT);
    evo_file_unref(file);
}

static int compose_lookup(evo_task *task, void *pool)
{
    evo_future *lookup = evo_dns_getaddrinfo(fixture.bridge, pool, "localhost", NULL, NULL);
    gate_open(&fixture.gate);
    return evo_compose(task, lookup);
}

LOOP_TEST(a_lookup_waits_for_capacity_only_if_its_chain_does)
{
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    CHECK_EQ(run_chain(evo_dns_getaddrinfo(fixture.bridge, pool, "localhost", NULL, NULL)),
             EVO_EFULL);
    run_chain(evo_then_loop(begin_waiting(), compose_lookup, pool));
    CHECK_EQ(get_pool_stats(pool).rejected, 1);
}

LOOP_TEST(a_stream_waits_for_capacity_but_a_later_stage_does_not)
{
    struct spy completion = {0};
    struct gate second_gate = GATE_CLOSED;
    struct evbuffer *output = evbuffer_new();
    evo_file *file = create_temporary_file();
    REQUIRE(pwrite(evo_file_fd(file), "abc", 3, 0) == 3);
    evo_pool *later_pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE);
    CHECK_EQ(evo_execute(later_pool, run_gated_task, &second_gate), 0);
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    evo_future *future = evo_fs_stream(fixture.bridge, pool, file, 0, 3, output, NULL);
    seal_with_spy(evo_then_pool(future, later_pool, run_spy, &completion), &completion);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(evbuffer_get_length(output), 3);
    CHECK_EQ(get_pool_stats(pool).rejected, 0);
    CHECK_COMPLETED(completion, 0, EVO_EFULL);
    gate_open(&second_gate);
    await_idle(later_pool);
    evo_file_unref(file);
    evbuffer_free(output);
}

static int fill_and_drain_pool(evo_task *task, void *arg)
{
    size_t *entry_count = arg;
    if (*entry_count == 0) {
        await_idle(fixture.pool);
        fill_pool(fixture.pool);
        CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, EVO_FOREVER, EVO_FOREVER,
                                         NULL, NULL),
                 0);
        open_gate_after_ms(5);
    }
    *entry_count += ((const evo_listing *)evo_task_value(task))->count;
    return 0;
}

LOOP_TEST(a_scan_that_has_begun_finishes_in_a_full_draining_pool)
{
    enum { ENTRY_COUNT = 1100 }; /* More than one batch. */
    char directory[] = "/tmp/evo-capacity-XXXXXX";
    char path[64];
    REQUIRE(mkdtemp(directory));
    for (int i = 0; i < ENTRY_COUNT; i++) {
        (void)snprintf(path, sizeof path, "%s/%d", directory, i);
        REQUIRE(symlink("target", path) == 0);
    }
    size_t entry_count = 0;
    fixture.pool = POOL(.core_threads = 1, .queue_capacity = 1);
    CHECK_EQ(run_chain(evo_fs_scan(fixture.bridge, fixture.pool, directory, fill_and_drain_pool,
                                   &entry_count)),
             0);
    CHECK_EQ(entry_count, ENTRY_COUNT);
    for (int i = 0; i < ENTRY_COUNT; i++) {
        (void)snprintf(path, sizeof path, "%s/%d", directory, i);
        unlink(path);
    }
    CHECK_EQ(rmdir(directory), 0);
}
