/* No submitter starves at a full pool. These tests fail by hanging. */
#include "support/fixture.h"

static struct {
    atomic_bool is_waiter_served;
    evo_pool *target_pool;
} contention;

static void saturate_from_loop(int status, void *pool)
{
    CHECK_EQ(status, 0);
    while (!contention.is_waiter_served &&
           evo_offload(fixture.bridge, pool, run_no_op, saturate_from_loop, pool) == 0)
        continue;
}

static void *saturate_from_thread(void *pool)
{
    while (!contention.is_waiter_served)
        evo_execute(pool, run_no_op, NULL);
    return NULL;
}

static void submit_on_capacity(int status, void *call_count)
{
    CHECK_EQ(status, 0);
    if (evo_offload(fixture.bridge, contention.target_pool, run_no_op, count_success, call_count) ==
        0)
        contention.is_waiter_served = true;
    else
        CHECK_EQ(
            evo_when_room(fixture.bridge, contention.target_pool, submit_on_capacity, call_count),
            0);
}

static void check_waiter_is_served(evo_pool *target_pool)
{
    atomic_int call_count = 0;
    contention.target_pool = target_pool;
    CHECK_EQ(evo_when_room(fixture.bridge, target_pool, submit_on_capacity, &call_count), 0);
    run_loop();
    CHECK_EQ(call_count, 1);
    contention.target_pool = NULL;
}

LOOP_TEST(lanes_with_a_permanent_backlog_do_not_starve_a_new_lane)
{
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = EVO_QUEUE_NONE);
    contention.is_waiter_served = false;
    for (int i = 0; i < 2; i++)
        saturate_from_loop(0, LANE(pool, .width = 1, .backlog = 50));
    check_waiter_is_served(LANE(pool, .width = 1));
}

LOOP_TEST(a_waiter_is_served_by_a_pool_with_no_queue_and_more_busy_lanes_than_threads)
{
    evo_pool *pool = POOL(.core_threads = 4, .queue_capacity = EVO_QUEUE_NONE);
    contention.is_waiter_served = false;
    for (int i = 0; i < 4; i++) {
        evo_pool *lane = LANE(pool, .width = 1, .backlog = 50);
        block_workers(lane, 1);
        saturate_from_loop(0, lane);
    }
    evo_pool_config smaller_config = {.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE};
    CHECK_EQ(evo_pool_reconfigure(pool, &smaller_config), 0);
    gate_open(&fixture.gate);
    check_waiter_is_served(LANE(pool, .width = 1));
}

LOOP_TEST(competing_threads_do_not_starve_a_capacity_waiter)
{
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = 1);
    evo_pool *target_pools[] = {pool, LANE(fixture.pool, .width = 1, .backlog = 1)};
    for (int iteration = 0; iteration < 20; iteration++) {
        contention.is_waiter_served = false;
        pthread_t competing_thread =
            thread_start(saturate_from_thread, target_pools[iteration % 2]);
        check_waiter_is_served(target_pools[iteration % 2]);
        thread_join(competing_thread);
    }
}

static void *submit_and_set_served(void *pool)
{
    CHECK_EQ(evo_execute(pool, run_no_op, NULL), 0);
    contention.is_waiter_served = true;
    return NULL;
}

LOOP_TEST(a_saturating_loop_does_not_starve_a_blocked_submitter)
{
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = 4, .rejection = EVO_REJECT_WAIT);
    contention.is_waiter_served = false;
    saturate_from_loop(0, pool);
    pthread_t submitter_thread = thread_start(submit_and_set_served, pool);
    run_loop();
    thread_join(submitter_thread);
}

struct late_submitter {
    evo_pool *pool;
    int accepted_count;
};

static void fill_on_capacity(int status, void *arg)
{
    struct late_submitter *submitter = arg;
    CHECK_EQ(status, 0);
    submitter->accepted_count = fill_pool(submitter->pool);
    CHECK_EQ(get_pool_stats(submitter->pool).waiting_tasks, 1);
}

LOOP_TEST(a_stopped_loop_occupies_no_slot_and_its_first_task_waits_when_it_resumes)
{
    for (int capacity = 0; capacity <= 3; capacity += 3) {
        evo_pool *pool = create_busy_pool(capacity ? capacity : EVO_QUEUE_NONE, EVO_REJECT_ABORT);
        struct late_submitter submitter = {.pool = pool};
        fill_pool(pool);
        CHECK_EQ(evo_when_room(fixture.bridge, pool, fill_on_capacity, &submitter), 0);
        run_loop_once();
        CHECK_EQ(get_pool_stats(pool).waiting_submitters, 1);
        drain_gate(pool);
        CHECK_EQ(fill_pool(pool), capacity + 1);
        run_loop();
        CHECK_EQ(submitter.accepted_count, 1);
        drain_gate(pool);
        CHECK_EQ(fill_pool(pool), capacity + 1);
        drain_gate(pool);
    }
}
