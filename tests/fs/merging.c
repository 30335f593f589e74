/* Queued writes share one system call, and queued syncs share one flush. */
#include "fs/directory.h"

#include <evoffload/stats.h>
#include <sys/resource.h>

enum { OPERATION_COUNT = 20, WRITE_SIZE = 10 };

static struct outcome outcomes[OPERATION_COUNT];
static evo_future *futures[OPERATION_COUNT];

static int take_written_byte_count(evo_task *task, void *outcome)
{
    ((struct outcome *)outcome)->value = evo_task_take_value(task);
    return evo_task_error(task);
}

/* A pool with one thread would give each call a task of its own. */
static evo_pool *create_blocked_pool(void)
{
    evo_pool *pool = POOL(.core_threads = 2, .queue_capacity = OPERATION_COUNT);
    block_workers(pool, 2);
    return pool;
}

/* Queues OPERATION_COUNT writes of `random_data` while every worker is blocked at the gate. */
static void queue_writes(evo_file *file, bool uses_offsets)
{
    fixture.pool = create_blocked_pool();
    reset_call_counts();
    for (int i = 0; i < OPERATION_COUNT; i++) {
        int offset = i * WRITE_SIZE;
        evo_future *future = evo_fs_write(fixture.bridge, fixture.pool, file, random_data + offset,
                                          WRITE_SIZE, uses_offsets ? offset : EVO_FS_POSITION);
        futures[i] = capture_status(
            &outcomes[i], evo_recover_loop(future, take_written_byte_count, &outcomes[i]));
    }
}

static void run_queued_operations(void)
{
    gate_open(&fixture.gate);
    run_loop();
    await_idle(fixture.pool);
    gate_close(&fixture.gate);
}

FS_TEST(contiguous_writes_use_one_task_and_one_system_call)
{
    for (int uses_offsets = 0; uses_offsets < 2; uses_offsets++) {
        queue_writes(create_random_file(0), uses_offsets);
        CHECK_EQ(get_pool_stats(fixture.pool).queued, 1);
        run_queued_operations();
        CHECK(get_call_count(CALL_WRITE) == 1 &&
              file_has_bytes("file", random_data, OPERATION_COUNT * WRITE_SIZE));
        for (int i = 0; i < OPERATION_COUNT; i++)
            CHECK(outcomes[i].is_complete && outcomes[i].status == 0);
    }
}

FS_TEST(each_merged_write_reports_its_own_status_and_byte_count)
{
    enum { COMPLETE_WRITE_COUNT = 7, PARTIAL_BYTES = 3 };
    struct rlimit original_limit;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &original_limit) == 0);
    for (int uses_offsets = 0; uses_offsets < 2; uses_offsets++) {
        queue_writes(create_random_file(0), uses_offsets);
        REQUIRE(setrlimit(RLIMIT_FSIZE,
                          &(struct rlimit){COMPLETE_WRITE_COUNT * WRITE_SIZE + PARTIAL_BYTES,
                                           original_limit.rlim_max}) == 0);
        run_queued_operations();
        REQUIRE(setrlimit(RLIMIT_FSIZE, &original_limit) == 0);
        CHECK(
            file_has_bytes("file", random_data, COMPLETE_WRITE_COUNT * WRITE_SIZE + PARTIAL_BYTES));
        for (int i = 0; i < OPERATION_COUNT; i++) {
            CHECK_EQ(outcomes[i].status, i < COMPLETE_WRITE_COUNT ? 0 : -EFBIG);
            CHECK_EQ(outcomes[i].value ? *(size_t *)outcomes[i].value : 0,
                     i == COMPLETE_WRITE_COUNT ? PARTIAL_BYTES : 0);
            free(outcomes[i].value);
        }
    }
}

FS_TEST(merged_writes_resume_after_an_interruption_and_share_an_error)
{
    static const struct fault faults[] = {{.error = EINTR}, {.max_length = 25}, {.error = EIO}};
    for (int i = 0; i < COUNT_OF(faults); i++) {
        queue_writes(create_random_file(0), false);
        INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .error = faults[i].error,
                     .max_length = faults[i].max_length);
        run_queued_operations();
        bool should_fail = faults[i].error == EIO;
        CHECK(file_has_bytes("file", random_data, should_fail ? 0 : OPERATION_COUNT * WRITE_SIZE));
        for (int j = 0; j < OPERATION_COUNT; j++)
            CHECK_EQ(outcomes[j].status, should_fail ? -EIO : 0);
    }
}

FS_TEST(writes_to_a_proc_file_are_not_merged)
{
    evo_file *file = open_managed_file("/proc/self/oom_score_adj", O_RDWR);
    evo_bytes *setting = await_value(read_at(file, 100, 0));
    REQUIRE(setting != NULL);
    evo_pool *pool = create_blocked_pool();
    capture_outcome(&outcomes[0], evo_fs_write(fixture.bridge, pool, file, setting->data,
                                               setting->length, EVO_FS_POSITION));
    capture_outcome(&outcomes[1],
                    evo_fs_write(fixture.bridge, pool, file, "nonsense", 8, EVO_FS_POSITION));
    gate_open(&fixture.gate);
    CHECK(await_completion(&outcomes[0]) == 0 && await_completion(&outcomes[1]) == -EINVAL);
    free(setting);
}

FS_TEST(merged_writes_complete_if_the_write_that_owns_their_task_is_cancelled)
{
    queue_writes(create_random_file(0), false);
    evo_cancel(futures[OPERATION_COUNT - 1]);
    evo_cancel(futures[0]);
    run_queued_operations();
    CHECK(file_has_bytes("file", random_data + WRITE_SIZE, (OPERATION_COUNT - 2) * WRITE_SIZE));
    for (int i = 0; i < OPERATION_COUNT; i++)
        CHECK_EQ(outcomes[i].status, i == 0 || i == OPERATION_COUNT - 1 ? EVO_ECANCELED : 0);
}

FS_TEST(write_does_not_share_a_rejected_task_or_that_of_a_shut_down_pool)
{
    evo_file *file = create_random_file(0);
    queue_writes(file, false);
    evo_pool_shutdown(fixture.pool);
    CHECK_EQ(await_status(write_text(file, "late", EVO_FS_POSITION)), EVO_ESHUTDOWN);
    run_queued_operations();
    CHECK(file_has_bytes("file", random_data, OPERATION_COUNT * WRITE_SIZE));

    fixture.pool = create_full_pool(EVO_REJECT_ABORT);
    capture_outcome(&outcomes[0], write_text(file, "first", EVO_FS_POSITION));
    CHECK_EQ(await_status(write_text(file, "second", EVO_FS_POSITION)), EVO_EFULL);
    CHECK_EQ(await_completion(&outcomes[0]), EVO_EFULL);
}

FS_TEST(queued_syncs_share_one_fsync_and_are_a_barrier_for_writes_of_the_same_callback)
{
    evo_file *file = create_random_file(0);
    fixture.pool = create_blocked_pool();
    struct outcome first_write, second_write, last_sync;
    struct gate flush_gate = GATE_CLOSED;
    capture_outcome(&first_write, write_text(file, "a", EVO_FS_POSITION));
    for (int i = 0; i < OPERATION_COUNT; i++)
        capture_outcome(&outcomes[i], (i == 5 ? evo_fs_fsync : evo_fs_fdatasync)(
                                          fixture.bridge, fixture.pool, file));
    capture_outcome(&second_write, write_text(file, "b", EVO_FS_POSITION));
    capture_outcome(&last_sync, evo_fs_fdatasync(fixture.bridge, fixture.pool, file));
    INJECT_FAULT(.call_mask = CALL_FSYNC, .gate = &flush_gate, .error = EIO);
    gate_open(&fixture.gate);
    gate_await_arrivals(&flush_gate, 1);
    CHECK(file_has_text("file", "a"));
    gate_open(&flush_gate);
    run_loop();
    for (int i = 0; i < OPERATION_COUNT; i++)
        CHECK_EQ(outcomes[i].status, -EIO);
    CHECK(second_write.status == 0 && last_sync.status == -EIO && get_call_count(CALL_FSYNC) == 1);
}

FS_TEST(close_completes_in_a_combinator_with_a_merged_flush)
{
    evo_file *file = evo_file_adopt(dup(evo_file_fd(create_random_file(0))));
    fixture.pool = create_blocked_pool();
    evo_future *futures[3];
    futures[0] = evo_fs_fsync(fixture.bridge, fixture.pool, file);
    futures[1] = evo_fs_fsync(fixture.bridge, fixture.pool, file);
    futures[2] = evo_fs_close(fixture.bridge, fixture.pool, file);
    gate_open(&fixture.gate);
    CHECK_EQ(await_status(evo_all(fixture.bridge, futures, COUNT_OF(futures))), 0);
}
