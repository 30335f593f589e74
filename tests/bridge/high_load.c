/* Under a high rate of short tasks, the loop defers worker wake-ups and one searching worker takes
 * tasks in place of the sleeping ones. Neither optimization may delay a task when another task or a
 * callback blocks. These tests fail by hanging. */
#include "support/fixture.h"
#include "support/proc.h"

#include <sched.h>

enum { ITERATION_COUNT = 12 };

static struct load {
    uint64_t rng_state;
    evo_pool *pool;
    int thread_count;
    int64_t work_ns;
    int remaining_count, in_flight_count;
    /* Runs in the callback in which `remaining_count` reaches 0. */
    void (*run_at_peak)(void);
} load;

static int run_short_task(evo_task *task, void *unused)
{
    (void)task;
    (void)unused;
    if (load.work_ns)
        for (int64_t start_ns = get_time_ns(); get_time_ns() - start_ns < load.work_ns;)
            continue;
    return 0;
}

static void on_short_task_done(int status, void *unused);

static void offload_short_task(void)
{
    load.in_flight_count++;
    REQUIRE(evo_offload(fixture.bridge, load.pool, run_short_task, on_short_task_done, NULL) == 0);
}

/* The gate releases the blocking tasks only after the callback of every short task has run. */
static void on_short_task_done(int status, void *unused)
{
    (void)unused;
    REQUIRE(status == 0);
    if (--load.remaining_count > 0)
        offload_short_task();
    else if (load.remaining_count == 0)
        load.run_at_peak();
    if (--load.in_flight_count == 0)
        gate_open(&fixture.gate);
}

static void offload_blocking_tasks(int task_count)
{
    for (int i = 0; i < task_count; i++)
        CHECK_EQ(evo_offload(fixture.bridge, load.pool, run_gated_task, NULL, &fixture.gate), 0);
}

static void run_load_iterations(void)
{
    const int concurrency_levels[] = {4, 16, 512};
    fixture_open_loop();
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        load.thread_count = 2 + get_random_below(&load.rng_state, 5);
        load.pool = POOL(.core_threads = load.thread_count, .prestart = true);
        load.work_ns = iteration % 2 ? 1000 : 0;
        load.remaining_count = 500 + get_random_below(&load.rng_state, scale_test_size(6000));
        for (int i = 0; i < concurrency_levels[iteration % COUNT_OF(concurrency_levels)]; i++)
            offload_short_task();
        run_loop();
        CHECK(load.remaining_count <= 0 && load.in_flight_count == 0);
        unblock_and_free_pool(load.pool);
        gate_close(&fixture.gate);
    }
    load.pool = NULL;
    fixture_close();
}

static void *run_on_one_cpu(void *test)
{
    cpu_set_t cpu_set;
    CPU_ZERO(&cpu_set);
    CPU_SET(sched_getcpu(), &cpu_set);
    REQUIRE(sched_setaffinity(0, sizeof cpu_set, &cpu_set) == 0);
    (*(void (**)(void))test)();
    return NULL;
}

static void run_with_all_cpus_and_one_cpu(void (*test)(void))
{
    test();
    run_on_new_thread(run_on_one_cpu, &test);
}

static void run_under_load(void (*run_at_peak)(void))
{
    load = (struct load){.rng_state = harness_get_seed(), .run_at_peak = run_at_peak};
    run_with_all_cpus_and_one_cpu(run_load_iterations);
}

#define HIGH_LOAD_TEST(name) FIXTURE_TEST(run_under_load, name)

HIGH_LOAD_TEST(each_blocking_task_gets_a_thread_after_high_load)
{
    offload_blocking_tasks(load.thread_count);
    gate_await_arrivals(&fixture.gate, load.thread_count);
}

/* The second task is submitted when the queue is empty and the workers are about to sleep. */
HIGH_LOAD_TEST(a_task_starts_though_the_callback_that_submitted_it_blocks)
{
    for (int task_count = 1; task_count <= 2; task_count++) {
        offload_blocking_tasks(1);
        gate_await_arrivals(&fixture.gate, task_count);
    }
}

static void submit_and_block(evutil_socket_t fd, short events, void *unused)
{
    (void)fd, (void)events, (void)unused;
    offload_blocking_tasks(load.thread_count);
    gate_await_arrivals(&fixture.gate, load.thread_count);
    gate_open(&fixture.gate);
}

LOOP_TEST(tasks_start_though_the_socket_callback_that_submitted_them_blocks)
{
    load = (struct load){.pool = fixture.pool, .thread_count = 4};
    for (int iteration = 0; iteration < 100; iteration++) {
        CHECK_EQ(event_base_once(fixture.base, -1, EV_TIMEOUT, submit_and_block, NULL, NULL), 0);
        run_loop();
        gate_close(&fixture.gate);
    }
    load.pool = NULL;
}

static void offload_short_then_blocking_tasks(int blocking_count)
{
    for (int task_count = 1 + get_random_below(&load.rng_state, 100); task_count > 0; task_count--)
        offload_short_task();
    offload_blocking_tasks(blocking_count);
}

HIGH_LOAD_TEST(completions_are_delivered_when_a_later_task_blocks)
{
    offload_short_then_blocking_tasks(1 + get_random_below(&load.rng_state, load.thread_count));
}

HIGH_LOAD_TEST(completions_are_delivered_when_every_thread_blocks_with_tasks_queued)
{
    offload_short_then_blocking_tasks(load.thread_count + 100);
}

HIGH_LOAD_TEST(completions_are_delivered_when_the_pool_shrinks_under_load)
{
    offload_short_then_blocking_tasks(100);
    CHECK_EQ(evo_pool_reconfigure(load.pool, &(evo_pool_config){.core_threads = 1}), 0);
}

HIGH_LOAD_TEST(completions_are_delivered_when_the_pool_shuts_down_under_load)
{
    offload_short_then_blocking_tasks(100);
    CHECK_EQ(evo_pool_shutdown(load.pool), 0);
}

struct serial_state {
    evo_pool *lane;
    int submitted_count, completed_count;
    int sequence_numbers[256];
};

static struct serial_state serial_state;

static void check_completion_order(int status, void *sequence_number);

static void offload_next_in_sequence(void)
{
    int *sequence_number = &serial_state.sequence_numbers[serial_state.submitted_count %
                                                          COUNT_OF(serial_state.sequence_numbers)];
    *sequence_number = serial_state.submitted_count++;
    CHECK_EQ(evo_offload(fixture.bridge, serial_state.lane, run_no_op, check_completion_order,
                         sequence_number),
             0);
    CHECK_EQ(evo_offload(fixture.bridge, fixture.pool, run_no_op, NULL, NULL), 0);
}

static void check_completion_order(int status, void *sequence_number)
{
    CHECK_EQ(status, 0);
    CHECK_EQ(*(int *)sequence_number, serial_state.completed_count++);
    if (serial_state.submitted_count < scale_test_size(100000))
        offload_next_in_sequence();
}

LOOP_TEST(callbacks_of_a_serial_lane_stay_in_order_under_load)
{
    fixture.pool = POOL(.core_threads = 4, .queue_capacity = EVO_QUEUE_UNBOUNDED);
    serial_state = (struct serial_state){.lane = LANE(fixture.pool, .width = 1)};
    for (int i = 0; i < COUNT_OF(serial_state.sequence_numbers); i++)
        offload_next_in_sequence();
    run_loop();
    CHECK_EQ(serial_state.completed_count, scale_test_size(100000));
    serial_state.lane = NULL;
}
