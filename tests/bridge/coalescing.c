/* Completions from a pool with a long queue may share one wake-up of the loop. If that wake-up is
 * lost, these tests hang. */
#include "bridge/completion_queue.h"
#include "os/system.h"
#include "pool/executor.h"
#include "support/fixture.h"
#include "support/tick.h"

#include <poll.h>

/* SHORT_TASK_COUNT is large enough that the gated task no longer affects the pool's moving
 * average. */
enum { SHORT_TASK_COUNT = 100, BLOCKING_TASK_COUNT = 4, QUEUE_WAIT_MS = 9 };

/* Creates a pool whose only worker is blocked at the gate. The pool assumes one CPU, so that it
 * counts as using every CPU. */
static evo_pool *create_blocked_pool(void)
{
    wait_for_next_clock_tick();
    evo_pool *pool = POOL(.core_threads = 1, .queue_capacity = 1000);
    pool->executor->cpu_count = 1;
    block_workers(pool, 1);
    return pool;
}

static void enqueue_tasks(evo_pool *pool, int item_count, evo_work_fn work, void *arg)
{
    for (int i = 0; i < item_count; i++)
        CHECK_EQ(evo_execute(pool, work, arg), 0);
}

static void open_gate_after_queue_wait(void)
{
    sleep_ms(QUEUE_WAIT_MS);
    gate_open(&fixture.gate);
}

static void open_gate(int status, void *gate)
{
    CHECK_EQ(status, 0);
    gate_open(gate);
}

BACKEND_TEST(a_completion_is_delivered_although_every_later_task_blocks)
{
    struct gate later_task_gate = GATE_CLOSED;
    evo_pool *pool = create_blocked_pool();
    enqueue_tasks(pool, SHORT_TASK_COUNT, run_no_op, NULL);
    CHECK_EQ(evo_offload(fixture.bridge, pool, run_no_op, open_gate, &later_task_gate), 0);
    enqueue_tasks(pool, BLOCKING_TASK_COUNT, run_gated_task, &later_task_gate);
    open_gate_after_ms(QUEUE_WAIT_MS);
    run_loop();
    await_idle(pool);
    CHECK_EQ(gate_get_arrival_count(&later_task_gate), BLOCKING_TASK_COUNT);
}

static int return_after_cancel(evo_task *task, void *start_count)
{
    increment_counter(start_count);
    CHECK_EQ(evo_task_sleep(task, ONE_HOUR_MS), EVO_ECANCELED);
    sleep_ms(QUEUE_WAIT_MS);
    return 0;
}

LOOP_TEST(freeing_a_bridge_delivers_a_completion_although_every_later_task_blocks)
{
    struct gate later_task_gate = GATE_CLOSED;
    atomic_int call_count = 0;
    evo_pool *pool = create_blocked_pool();
    enqueue_tasks(pool, SHORT_TASK_COUNT, run_no_op, NULL);
    CHECK_EQ(evo_offload(fixture.bridge, pool, return_after_cancel, count_success, &call_count), 0);
    enqueue_tasks(pool, BLOCKING_TASK_COUNT, run_gated_task, &later_task_gate);
    open_gate_after_queue_wait();
    AWAIT(read_counter(&call_count) == 1);
    free_bridge();
    CHECK_EQ(call_count, 2);
    gate_open(&later_task_gate);
    await_idle(pool);
}

static void ignore_completion(struct evo_item *item)
{
    (void)item;
}

static void admit_no_op(struct evo_item *item, evo_pool *pool)
{
    static struct evo_sink sink = {.deliver = ignore_completion};
    evo_item_init(item, pool, run_no_op, NULL, &sink);
    CHECK_EQ(evo_admit_item(item), 0);
}

POOL_TEST(only_tasks_outside_a_lane_with_later_tasks_queued_get_a_coalescing_delay)
{
    static struct evo_item queued_items[2 * SHORT_TASK_COUNT];
    struct evo_item lane_item;
    struct evo_item last_item;
    evo_pool *pool = create_blocked_pool();
    evo_pool *lane = LANE(pool, .width = 1);
    for (int i = 0; i < COUNT_OF(queued_items); i++) {
        admit_no_op(&queued_items[i], pool);
        if (i == SHORT_TASK_COUNT)
            admit_no_op(&lane_item, lane);
    }
    admit_no_op(&last_item, pool);
    open_gate_after_queue_wait();
    unblock_and_free_pool(pool);

    int max_delay_us = 0;
    for (int i = 0; i < COUNT_OF(queued_items); i++)
        max_delay_us = EVO_MAX(max_delay_us, queued_items[i].coalescing_delay_us);
    CHECK_EQ(max_delay_us, 1000);
    CHECK_EQ(lane_item.coalescing_delay_us, 0);
    CHECK_EQ(last_item.coalescing_delay_us, 0);
}

static bool wait_until_readable(const struct evo_wakefd *wake, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = wake->read_end, .events = POLLIN}, 1, timeout_ms) == 1;
}

static struct evo_completion_queue completion_queue;

static void check_signals(bool has_timerfd)
{
    uint64_t rng_state = harness_get_seed();
    for (int iteration = 0; iteration < 100; iteration++) {
        struct evo_message messages[4];
        int item_count = 1 + get_random_below(&rng_state, COUNT_OF(messages));
        bool expects_immediate_signal = !has_timerfd;
        CHECK(evo_completion_queue_arm(&completion_queue));
        for (int i = 0; i < item_count; i++) {
            unsigned delay_us = get_random_below(&rng_state, 3) ? 20 : 0;
            evo_completion_queue_send(&completion_queue, &messages[i], delay_us);
            expects_immediate_signal |= !delay_us;
            CHECK_EQ(wait_until_readable(&completion_queue.wake, 0), expects_immediate_signal);
        }
        CHECK(expects_immediate_signal || wait_until_readable(&completion_queue.delayed_wake, -1));
        CHECK_EQ(evo_completion_queue_collect(&completion_queue), item_count);
        for (int i = 0; i < item_count; i++)
            CHECK(evo_completion_queue_pop(&completion_queue) == &messages[i]);
        CHECK_EQ(completion_queue.sent_signal_count, completion_queue.expected_signal_count);
        evo_wakefd_clear(&completion_queue.wake);
    }
    evo_completion_queue_close(&completion_queue);
}

TEST(an_armed_queue_signals_immediately_only_for_a_message_without_a_delay)
{
    REQUIRE(evo_completion_queue_open(&completion_queue) == 0);
    check_signals(EVO_LINUX_EXTRAS);
}

TEST(a_queue_whose_timerfd_cannot_be_set_signals_immediately)
{
    REQUIRE(evo_completion_queue_open(&completion_queue) == 0);
    evo_wakefd_close(&completion_queue.delayed_wake);
    REQUIRE(evo_wakefd_open(&completion_queue.delayed_wake) == 0);
    check_signals(false);
}
