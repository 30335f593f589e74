#include "future/stages.h"
#include "support/proc.h"

#include <evoffload/fs.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_ITEMS = 500, FILE_COUNT = 3000, MAX_OPEN_FILES = 16 };

struct iteration_state {
    evo_pool *first_pool, *second_pool;
    evo_work_fn work;
    size_t failing_item_number; /* 1-based number of the item that fails; 0 for none. */
    int started_count, in_flight_count, max_in_flight_count;
    int finish_counts[MAX_ITEMS];
};

static int return_success(evo_task *task, void *arg)
{
    (void)task, (void)arg;
    return 0;
}

static int sleep_until_cancelled(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_sleep(task, EVO_FOREVER);
}

static int count_finish(evo_task *task, void *finish_count)
{
    (void)task;
    ++*(int *)finish_count;
    return 0;
}

static evo_future *start_two_pool_stages(evo_bridge *bridge, void *arg)
{
    struct iteration_state *iteration_state = arg;
    evo_future *future =
        evo_submit(bridge, iteration_state->first_pool, iteration_state->work, &fixture.gate);
    return evo_then_pool(evo_then_loop(future, return_success, NULL), iteration_state->second_pool,
                         return_success, NULL);
}

static void decrement_in_flight(void *arg)
{
    ((struct iteration_state *)arg)->in_flight_count--;
}

static evo_future *start_item(evo_bridge *bridge, size_t index, void *arg)
{
    struct iteration_state *iteration_state = arg;
    if (index + 1 == iteration_state->failing_item_number)
        return evo_no_future(-EIO);
    iteration_state->started_count++;
    if (++iteration_state->in_flight_count > iteration_state->max_in_flight_count)
        iteration_state->max_in_flight_count = iteration_state->in_flight_count;
    return evo_then_loop(
        evo_using(bridge, start_two_pool_stages, iteration_state, decrement_in_flight),
        count_finish, &iteration_state->finish_counts[index]);
}

static void check_each_finished_once(const struct iteration_state *iteration_state,
                                     size_t item_count)
{
    for (size_t i = 0; i < MAX_ITEMS; i++)
        CHECK_EQ(iteration_state->finish_counts[i], i < item_count);
}

LOOP_TEST(for_each_finishes_every_item_once_through_pools_of_any_size)
{
    uint64_t rng_state = harness_get_seed();
    evo_pool *pools[] = {fixture.pool, POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE),
                         POOL(.core_threads = 2, .queue_capacity = 1)};
    for (size_t iteration = 0; iteration < 40; iteration++) {
        size_t item_count = iteration < 2 ? iteration : harness_get_random(&rng_state) % MAX_ITEMS;
        size_t max_concurrency = 1 + harness_get_random(&rng_state) % 64;
        struct iteration_state iteration_state = {
            .first_pool = pools[harness_get_random(&rng_state) % 3],
            .second_pool = pools[harness_get_random(&rng_state) % 3],
            .work = return_success};
        evo_future *future =
            evo_for_each(fixture.bridge, item_count, max_concurrency, start_item, &iteration_state);
        CHECK_EQ(iteration_state.started_count, 0);
        CHECK_EQ(run_chain(future), 0);
        check_each_finished_once(&iteration_state, item_count);
        CHECK(iteration_state.max_in_flight_count <= (int)max_concurrency);
        CHECK_EQ(iteration_state.started_count, item_count);
    }
}

LOOP_TEST(for_each_waits_for_capacity_in_a_pool_filled_by_other_tasks)
{
    evo_pool *full_pool = create_full_pool(EVO_REJECT_ABORT);
    struct iteration_state iteration_state = {
        .first_pool = full_pool, .second_pool = fixture.pool, .work = return_success};
    struct spy completion = {0};
    evo_finally(evo_for_each(fixture.bridge, 20, 4, start_item, &iteration_state),
                record_spy_completion, &completion);
    RUN_LOOP_UNTIL(iteration_state.started_count == 4);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(completion.status, 0);
    check_each_finished_once(&iteration_state, 20);
}

LOOP_TEST(for_each_waits_for_capacity_in_a_draining_pool)
{
    evo_pool *full_pool = create_full_pool(EVO_REJECT_ABORT);
    struct iteration_state iteration_state = {
        .first_pool = full_pool, .second_pool = full_pool, .work = return_success};
    struct spy completion = {0};
    evo_future *future = evo_for_each(fixture.bridge, 20, 1, start_item, &iteration_state);
    evo_finally(evo_then_pool(future, full_pool, return_success, NULL), record_spy_completion,
                &completion);
    CHECK_EQ(
        evo_pool_shutdown_async(fixture.bridge, full_pool, EVO_FOREVER, EVO_FOREVER, NULL, NULL),
        0);
    RUN_LOOP_UNTIL(iteration_state.started_count == 1);
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(completion.status, 0);
    check_each_finished_once(&iteration_state, 20);
}

LOOP_TEST(for_each_stops_on_failure_timeout_or_scope_close)
{
    struct iteration_state iteration_state = {.first_pool = fixture.pool,
                                              .second_pool = fixture.pool,
                                              .work = sleep_until_cancelled,
                                              .failing_item_number = 3};
    CHECK_EQ(run_chain(evo_for_each(fixture.bridge, MAX_ITEMS, 3, start_item, &iteration_state)),
             -EIO);
    CHECK(iteration_state.started_count == 2 && iteration_state.in_flight_count == 0);

    iteration_state.failing_item_number = 0;
    iteration_state.first_pool = POOL(.core_threads = 1, .queue_capacity = 1);
    evo_future *future = evo_for_each(fixture.bridge, MAX_ITEMS, 8, start_item, &iteration_state);
    CHECK_EQ(run_chain(evo_timeout(future, 5)), EVO_ETIMEDOUT);

    iteration_state.started_count = 0;
    evo_scope *scope = evo_scope_new(fixture.bridge);
    future = evo_in_scope(evo_for_each(fixture.bridge, MAX_ITEMS, 8, start_item, &iteration_state),
                          scope);
    RUN_LOOP_UNTIL(iteration_state.started_count == 8);
    evo_scope_close(scope, NULL, NULL);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK(iteration_state.started_count == 8 && iteration_state.in_flight_count == 0);
    check_each_finished_once(&iteration_state, 0);

    CHECK_LOGGED_NULL(evo_for_each(fixture.bridge, 1, 0, start_item, &iteration_state), -EINVAL,
                      "max_concurrency is 0");
}

LOOP_TEST(for_each_is_cancelled_when_its_bridge_is_freed)
{
    struct iteration_state iteration_state = {.first_pool =
                                                  POOL(.core_threads = 1, .queue_capacity = 1),
                                              .second_pool = fixture.pool,
                                              .work = sleep_until_cancelled};
    struct spy completion = {0};
    evo_finally(evo_for_each(fixture.bridge, MAX_ITEMS, 8, start_item, &iteration_state),
                record_spy_completion, &completion);
    RUN_LOOP_UNTIL(iteration_state.started_count == 8);
    free_bridge();
    CHECK(completion.status == EVO_ECANCELED && iteration_state.in_flight_count == 0);
}

static evo_future *sample_memory_and_submit(evo_bridge *bridge, size_t index, void *arg)
{
    int64_t *memory_kib = arg;
    if (index == 1000 || index + 1 == (size_t)scale_test_size(1000000))
        memory_kib[index != 1000] = proc_get_memory_kib();
    return evo_submit(bridge, fixture.pool, return_success, NULL);
}

LOOP_TEST(for_each_uses_constant_memory_for_a_million_items)
{
    int64_t memory_kib[2] = {0};
    CHECK_EQ(run_chain(evo_for_each(fixture.bridge, (size_t)scale_test_size(1000000), 64,
                                    sample_memory_and_submit, memory_kib)),
             0);
    CHECK(memory_kib[1] > 0 && memory_kib[1] - memory_kib[0] < 512);
}

struct file_writer {
    char directory[32];
    int max_fd; /* The highest descriptor that a file of `directory` has had. */
    int max_open_count;
};

/* Counts only the files of `writer`, because any worker may briefly open a file in /proc. */
static int count_open_files(const struct file_writer *writer)
{
    int open_count = 0;
    for (int fd = 0; fd <= writer->max_fd; fd++) {
        char link_path[32];
        char target[256] = "";
        (void)snprintf(link_path, sizeof link_path, "/proc/self/fd/%d", fd);
        open_count +=
            readlink(link_path, target, sizeof target - 1) > 0 && strstr(target, writer->directory);
    }
    return open_count;
}

static int write_one_byte(evo_task *task, void *arg)
{
    struct file_writer *writer = arg;
    evo_file *file = evo_task_value(task);
    if (evo_file_fd(file) > writer->max_fd)
        writer->max_fd = evo_file_fd(file);
    int open_count = count_open_files(writer);
    if (open_count > writer->max_open_count)
        writer->max_open_count = open_count;
    return evo_compose(task, evo_fs_write(evo_task_bridge(task), NULL, file, "x", 1, 0));
}

static const char *format_path(const char *directory, size_t index)
{
    static char path[64];
    (void)snprintf(path, sizeof path, "%s/%zu", directory, index);
    return path;
}

static evo_future *create_file(evo_bridge *bridge, size_t index, void *arg)
{
    struct file_writer *writer = arg;
    evo_future *future =
        evo_fs_open(bridge, NULL, format_path(writer->directory, index), O_WRONLY | O_CREAT, 0600);
    return evo_then_loop(future, write_one_byte, writer);
}

LOOP_TEST(for_each_writes_3000_files_with_open_descriptors_bounded_by_max_concurrency)
{
    struct file_writer writer = {.directory = "/tmp/evo-each-XXXXXX"};
    const char *directory = mkdtemp(writer.directory);
    REQUIRE(directory);
    CHECK_EQ(
        run_chain(evo_for_each(fixture.bridge, FILE_COUNT, MAX_OPEN_FILES, create_file, &writer)),
        0);
    CHECK(writer.max_open_count > 0 && writer.max_open_count <= MAX_OPEN_FILES);

    for (size_t i = 0; i < FILE_COUNT; i++) {
        struct stat file_info;
        CHECK(stat(format_path(directory, i), &file_info) == 0 && file_info.st_size == 1);
        unlink(format_path(directory, i));
    }
    CHECK_EQ(rmdir(directory), 0);
}
