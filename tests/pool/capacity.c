/* EVO_ADMIT_OR_WAIT and EVO_ADMIT_ALWAYS with lanes, deadlines and shutdown. admission_model.c
 * covers their order and limits in a pool without lanes. */
#include "pool/pool.h"
#include "support/fixture.h"

struct task_record {
    struct evo_item item;
    atomic_bool is_delivered;
    int run_sequence;                 /* 0 if the task has not run. */
    struct task_record *continuation; /* Submitted from this task's sink, if not NULL. */
};

static int record_run(evo_task *task, void *record)
{
    static atomic_int last_sequence;
    (void)task;
    ((struct task_record *)record)->run_sequence = increment_counter(&last_sequence);
    return 0;
}

static void deliver_record(struct evo_item *item)
{
    struct task_record *record = (struct task_record *)item;
    if (record->continuation)
        CHECK_EQ(evo_admit_from_sink(&record->continuation->item), 0);
    record->is_delivered = true;
}

static struct evo_item *init_record(struct task_record *record, evo_pool *pool,
                                    enum evo_admission admission)
{
    static struct evo_sink sink = {.deliver = deliver_record};
    *record = (struct task_record){0};
    evo_item_init(&record->item, pool, record_run, record, &sink);
    record->item.admission = (uint8_t)admission;
    return &record->item;
}

static void submit_waiter(struct task_record *record, evo_pool *pool)
{
    REQUIRE(evo_admit_item(init_record(record, pool, EVO_ADMIT_OR_WAIT)) == 0);
}

static int await_status(struct task_record *record)
{
    AWAIT(record->is_delivered);
    return record->item.status;
}

POOL_TEST(waiters_of_a_pool_and_its_lanes_run_in_submission_order_during_a_drain)
{
    struct task_record records[12];
    evo_pool *pool = create_full_pool(EVO_REJECT_DISCARD);
    evo_pool *targets[] = {pool, LANE(pool, .width = 0), LANE(pool, .width = 4)};
    for (int i = 0; i < COUNT_OF(records); i++)
        submit_waiter(&records[i], targets[i % COUNT_OF(targets)]);
    evo_lane_stats lane_stats;
    CHECK_EQ(evo_lane_get_stats(targets[2], &lane_stats), 0);
    CHECK(lane_stats.waiting_tasks == 4 && lane_stats.queued == 4);
    evo_pool_drain(pool);
    gate_open(&fixture.gate);
    for (int i = 0; i < COUNT_OF(records); i++) {
        CHECK_EQ(await_status(&records[i]), 0);
        CHECK(i == 0 || records[i - 1].run_sequence < records[i].run_sequence);
    }
}

POOL_TEST(waiters_of_a_full_lane_do_not_delay_its_pool)
{
    struct task_record lane_waiter;
    struct task_record pool_task;
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = EVO_QUEUE_NONE);
    evo_pool *lane = LANE(pool, .width = 1, .backlog = EVO_QUEUE_NONE);
    block_workers(lane, 1);
    submit_waiter(&lane_waiter, lane);
    submit_waiter(&pool_task, pool);
    CHECK_EQ(await_status(&pool_task), 0);
    CHECK_EQ(get_pool_stats(pool).waiting_tasks, 1);
    CHECK_EQ(evo_pool_free(disown_pool(lane)), 0);
    gate_open(&fixture.gate);
    CHECK_EQ(await_status(&lane_waiter), 0);
}

POOL_TEST(a_queue_deadline_and_shutdown_now_complete_waiters_of_a_pool_and_of_a_lane)
{
    struct task_record records[4];
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE);
    evo_pool *lane = LANE(pool, .width = 1, .backlog = EVO_QUEUE_NONE);
    block_workers(lane, 1);
    for (int i = 0; i < COUNT_OF(records); i++)
        submit_waiter(&records[i], i % 2 ? lane : pool);
    evo_item_expire(&records[0].item);
    evo_item_expire(&records[1].item);
    CHECK_EQ(evo_pool_shutdown_now(pool), 0);
    for (int i = 0; i < COUNT_OF(records); i++)
        CHECK_EQ(await_status(&records[i]), i < 2 ? EVO_ETIMEDOUT : EVO_ECANCELED);
    CHECK_EQ(evo_admit_item(init_record(&records[0], pool, EVO_ADMIT_ALWAYS)), EVO_ESHUTDOWN);
}

POOL_TEST(a_continuation_runs_after_a_graceful_shutdown_and_is_not_shed)
{
    struct task_record first_task;
    struct task_record continuation;
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    submit_waiter(&first_task, pool);
    init_record(&continuation, pool, EVO_ADMIT_ALWAYS)->finish_deadline_ns = 1;
    first_task.continuation = &continuation;
    CHECK_EQ(evo_pool_shutdown(pool), 0);
    gate_open(&fixture.gate);
    CHECK_EQ(await_status(&continuation), 0);
    CHECK_EQ(await_status(&first_task), 0);
}

POOL_TEST(random_waiters_all_complete_and_serial_lanes_keep_their_order)
{
    enum { LANE_COUNT = 4, ROUND_COUNT = 10 };
    static struct task_record records[400];
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < ROUND_COUNT; round++) {
        evo_pool *pool =
            POOL(.core_threads = 1 + round % 3, .queue_capacity = round % 2 ? 2 : EVO_QUEUE_NONE);
        evo_pool *targets[LANE_COUNT + 1] = {[LANE_COUNT] = pool};
        for (int i = 0; i < LANE_COUNT; i++)
            targets[i] = LANE(pool, .width = 1, .backlog = i ? i : EVO_QUEUE_NONE);
        int target_indexes[COUNT_OF(records)];
        for (int i = 0; i < COUNT_OF(records); i++) {
            target_indexes[i] = get_random_below(&rng_state, COUNT_OF(targets));
            submit_waiter(&records[i], targets[target_indexes[i]]);
            if (get_random_below(&rng_state, 4) == 0)
                evo_item_cancel(
                    &records[i - get_random_below(&rng_state, EVO_MIN(i + 1, 20))].item);
        }
        int last_sequences[COUNT_OF(targets)] = {0};
        for (int i = 0; i < COUNT_OF(records); i++) {
            int status = await_status(&records[i]);
            CHECK_EQ(status, records[i].run_sequence ? 0 : EVO_ECANCELED);
            if (status || target_indexes[i] == LANE_COUNT)
                continue;
            CHECK(last_sequences[target_indexes[i]] < records[i].run_sequence);
            last_sequences[target_indexes[i]] = records[i].run_sequence;
        }
        CHECK_EQ(get_pool_stats(pool).queued, 0);
        for (int i = 0; i < COUNT_OF(targets); i++)
            unblock_and_free_pool(targets[i]);
    }
}
