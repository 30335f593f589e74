#include "coordination/loops.h"

#include <stdio.h>

enum { MAX_BATCH_COUNT = 8 };

static evo_batcher *batcher;
static evo_pool *batch_pool;
static struct batch_log {
    int batch_count;
    size_t sizes[MAX_BATCH_COUNT];
    int result; /* The return value of each batch. */
    char label[EVO_NAME_SIZE];
} batch_log;

/* Each item is a struct spy. */
static int run_spy_batch(evo_task *task, void *const *items, int *statuses, size_t count, void *arg)
{
    REQUIRE(arg == &batch_log && batch_log.batch_count < MAX_BATCH_COUNT);
    batch_log.sizes[batch_log.batch_count++] = count;
    snprintf(batch_log.label, sizeof batch_log.label, "%s",
             evo_get_chain_label() ? evo_get_chain_label() : "");
    for (size_t i = 0; i < count; i++) {
        CHECK_EQ(statuses[i], 0);
        statuses[i] = run_spy(task, items[i]);
    }
    return batch_log.result;
}

static void run_with_batcher(void (*test)(void))
{
    fixture_open_loop();
    batch_log = (struct batch_log){0};
    batch_pool = POOL(.core_threads = 1, .max_threads = 1, .queue_capacity = 1);
    batcher = evo_batcher_new(batch_pool, run_spy_batch, &batch_log,
                              &(evo_batcher_config){.max_batch_size = 3, .queue_capacity = 5});
    REQUIRE(batcher);
    test();
    fixture_close();
    evo_batcher_free(batcher);
}

#define BATCHER_TEST(name) FIXTURE_TEST(run_with_batcher, name)

static evo_future *start_batched_spy(evo_bridge *bridge, void *spy)
{
    return evo_batch(bridge, batcher, spy);
}

static evo_future *seal_batched_spy(struct spy *spy)
{
    evo_future *future = start_batched_spy(fixture.bridge, spy);
    seal_with_spy(future, spy);
    return future;
}

/* Returns once a batch that consists of `spy` is blocked at fixture.gate. */
static evo_future *block_batcher(struct spy *spy)
{
    spy->gate = &fixture.gate;
    evo_future *future = seal_batched_spy(spy);
    gate_await_arrivals(&fixture.gate, 1);
    return future;
}

static void finish_batches(void)
{
    gate_open(&fixture.gate);
    run_loop();
}

BATCHER_TEST(items_that_arrive_during_a_batch_form_the_next_batches_in_call_order)
{
    struct spy spies[6] = {0};
    block_batcher(&spies[0]);
    for (int i = 1; i < 6; i++) {
        spies[i].result = i % 2 ? i : -i;
        seal_batched_spy(&spies[i]);
    }
    CHECK(dump_contains("evo_batch"));
    finish_batches();
    for (int i = 1; i < 6; i++) {
        CHECK_COMPLETED(spies[i], 1, spies[i].result);
        CHECK(spies[i - 1].run_sequence < spies[i].run_sequence);
    }
    CHECK(batch_log.sizes[0] == 1 && batch_log.sizes[1] == 3 && batch_log.sizes[2] == 2);
    CHECK_EQ(get_pool_stats(batch_pool).submitted, 3);
}

BATCHER_TEST(a_failed_batch_fails_each_of_its_items_and_the_batcher_continues)
{
    struct spy spies[3] = {{0}, {.result = 1}, {.result = -EEXIST}};
    batch_log.result = -EIO;
    block_batcher(&spies[0]);
    seal_batched_spy(&spies[1]);
    seal_batched_spy(&spies[2]);
    finish_batches();
    for (int i = 0; i < 3; i++)
        CHECK_COMPLETED(spies[i], 1, -EIO);
}

BATCHER_TEST(cancellation_removes_a_queued_item_but_not_a_running_item)
{
    struct spy running = {.result = 9}, queued = {0};
    evo_future *running_future = block_batcher(&running);
    CHECK_EQ(evo_cancel(seal_batched_spy(&queued)), EVO_WAS_QUEUED);
    CHECK_EQ(evo_cancel(running_future), EVO_WAS_RUNNING);
    RUN_LOOP_UNTIL(queued.completion_count == 1);
    CHECK_EQ(running.completion_count, 0);
    finish_batches();
    CHECK_COMPLETED(queued, 0, EVO_ECANCELED);
    CHECK_COMPLETED(running, 1, 9);
    CHECK(!running.cancelled && batch_log.batch_count == 1);
}

BATCHER_TEST(cancelling_the_only_item_frees_the_slot_of_its_task)
{
    struct spy cancelled = {0}, later = {0};
    block_workers(batch_pool, 1);
    evo_cancel(seal_batched_spy(&cancelled));
    CHECK_EQ(get_pool_stats(batch_pool).queued, 0);
    seal_batched_spy(&later);
    finish_batches();
    CHECK_COMPLETED(cancelled, 0, EVO_ECANCELED);
    CHECK_COMPLETED(later, 1, 0);
}

BATCHER_TEST(deadlines_remove_queued_items)
{
    struct spy running = {0}, expired = {0}, shed = {0}, within_deadline = {0};
    block_batcher(&running);
    seal_with_spy(evo_queue_deadline(start_batched_spy(fixture.bridge, &expired), 0), &expired);
    seal_with_spy(evo_shed_if_late(start_batched_spy(fixture.bridge, &shed), 0), &shed);
    seal_with_spy(
        evo_shed_if_late(start_batched_spy(fixture.bridge, &within_deadline), ONE_HOUR_MS),
        &within_deadline);
    RUN_LOOP_UNTIL(expired.completion_count == 1);
    finish_batches();
    CHECK_COMPLETED(expired, 0, EVO_ETIMEDOUT);
    CHECK_COMPLETED(shed, 0, EVO_EFULL);
    CHECK_COMPLETED(within_deadline, 1, 0);
}

BATCHER_TEST(a_full_batcher_rejects_only_chains_that_do_not_wait_for_capacity)
{
    struct spy spies[6] = {0}, rejected = {0}, exempt = {0};
    block_batcher(&spies[0]);
    for (int i = 1; i < 6; i++)
        seal_batched_spy(&spies[i]);
    seal_with_spy(start_with_capacity_wait(start_batched_spy, &exempt), &exempt);
    seal_batched_spy(&rejected);
    RUN_LOOP_UNTIL(rejected.completion_count == 1);
    finish_batches();
    CHECK_COMPLETED(rejected, 0, EVO_EFULL);
    CHECK_COMPLETED(exempt, 1, 0);
}

BATCHER_TEST(a_full_pool_delays_a_batch_and_does_not_reject_it)
{
    struct spy spies[2] = {0};
    fill_pool(batch_pool);
    seal_batched_spy(&spies[0]);
    seal_batched_spy(&spies[1]);
    finish_batches();
    CHECK_COMPLETED(spies[0], 1, 0);
    CHECK_EQ(batch_log.sizes[0], 2);
}

BATCHER_TEST(a_stopped_loop_does_not_delay_the_items_of_another_loop)
{
    struct spy stopped = {.gate = &fixture.gate}, later = {0};
    evo_bridge *other_bridge = create_other_bridge();
    seal_with_spy(start_batched_spy(other_bridge, &stopped), &stopped);
    gate_await_arrivals(&fixture.gate, 1);
    seal_batched_spy(&later);
    finish_batches();
    CHECK_COMPLETED(later, 1, 0);
    free_other_bridge(other_bridge);
    CHECK_COMPLETED(stopped, 1, 0);
}

BATCHER_TEST(accepted_items_are_processed_after_a_shutdown_and_after_the_batcher_is_freed)
{
    struct spy spies[6] = {0}, rejected = {0};
    block_batcher(&spies[0]);
    for (int i = 1; i < 5; i++)
        seal_batched_spy(&spies[i]);
    evo_pool_shutdown(batch_pool);
    seal_batched_spy(&rejected);
    evo_batcher_free(batcher);
    batcher = NULL;
    finish_batches();
    for (int i = 0; i < 5; i++)
        CHECK_COMPLETED(spies[i], 1, 0);
    CHECK_COMPLETED(rejected, 0, EVO_ESHUTDOWN);
}

static int compose_batched_spy(evo_task *task, void *spy)
{
    return evo_compose(task, start_batched_spy(fixture.bridge, spy));
}

BATCHER_TEST(a_drain_accepts_the_items_of_earlier_chains_only)
{
    struct spy earlier = {0}, later = {0}, shutdown = {0};
    evo_future *future = evo_begin(fixture.bridge, &(evo_chain_config){.label = "write"});
    seal_with_spy(evo_then_loop(future, compose_batched_spy, &earlier), &earlier);
    start_drain(batch_pool, &shutdown);
    seal_batched_spy(&later);
    run_loop();
    CHECK_COMPLETED(earlier, 1, 0);
    CHECK_COMPLETED(later, 0, EVO_ESHUTDOWN);
    CHECK_COMPLETED(shutdown, 0, 0);
    CHECK(strcmp(batch_log.label, "write") == 0);
}

BATCHER_TEST(an_immediate_shutdown_cancels_queued_items)
{
    struct spy running = {0}, queued = {0};
    block_batcher(&running);
    seal_batched_spy(&queued);
    evo_pool_shutdown_now(batch_pool);
    RUN_LOOP_UNTIL(queued.completion_count == 1);
    finish_batches();
    CHECK_COMPLETED(queued, 0, EVO_ECANCELED);
    CHECK_COMPLETED(running, 1, 0);
}

BATCHER_TEST(an_abandoned_batch_blocks_no_loop_and_may_outlive_the_bridge)
{
    static struct spy running;
    struct spy queued = {0};
    running = (struct spy){0};
    block_batcher(&running);
    seal_batched_spy(&queued);
    abandon_pool(batch_pool);
    CHECK_COMPLETED(queued, 0, EVO_ECANCELED);
    free_bridge();
    gate_open(&fixture.gate);
    AWAIT(get_pool_stats(batch_pool).threads == 0);
    CHECK(read_counter(&running.return_count) == 1 && running.completion_count == 0);
}

BATCHER_TEST(invalid_arguments_of_a_batcher_are_named)
{
    CHECK_LOGGED_NULL(evo_batch(fixture.bridge, NULL, NULL), -EINVAL, "batcher is NULL");
    CHECK_LOGGED_NULL(evo_batcher_new(NULL, run_spy_batch, NULL, NULL), -EINVAL, "pool is NULL");
    CHECK_LOGGED_NULL(evo_batcher_new(batch_pool, NULL, NULL, NULL), -EINVAL, "process is NULL");
    CHECK_LOGGED_NULL(evo_batcher_new(batch_pool, run_spy_batch, NULL,
                                      &(evo_batcher_config){.max_batch_size = SIZE_MAX}),
                      -EINVAL, "max_batch_size is");
    CHECK_LOGGED_NULL(
        evo_batcher_new(batch_pool, run_spy_batch, NULL, &(evo_batcher_config){.reserved[1] = 1}),
        -EINVAL, "reserved[1]");
}
