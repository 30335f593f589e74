/* A sync succeeds only if the writes before it are durable, and a failed append leaves no gap. */
#include "fs/directory.h"

#include <event2/buffer.h>

static evo_future *start_sync(evo_file *file)
{
    return evo_fs_fdatasync(fixture.bridge, fixture.pool, file);
}

static evo_future *append_text(evo_file *file, const char *text)
{
    return write_text(file, text, EVO_FS_POSITION);
}

FS_TEST(flush_error_fails_every_later_sync_until_the_file_is_reopened)
{
    evo_file *file = create_random_file(0);
    CHECK_EQ(await_status(append_text(file, "a")), 0);
    INJECT_FAULT(.call_mask = CALL_FDATASYNC, .max_injections = 1, .error = EIO);
    CHECK_EQ(await_status(start_sync(file)), -EIO);
    CHECK_EQ(await_status(start_sync(file)), -EIO);
    CHECK_EQ(await_status(append_text(file, "b")), 0);
    CHECK_EQ(await_status(evo_fs_fsync(fixture.bridge, fixture.pool, file)), -EIO);
    CHECK_EQ(await_status(start_sync(open_managed_file("file", O_RDWR))), 0);
}

FS_TEST(flush_error_fails_the_syncs_that_overlap_it)
{
    evo_file *file = create_random_file(0);
    struct outcome first_outcome, second_outcome;
    INJECT_FAULT(.call_mask = CALL_FDATASYNC, .max_injections = 1, .gate = &fixture.gate,
                 .error = EIO);
    capture_outcome(&first_outcome, start_sync(file));
    gate_await_arrivals(&fixture.gate, 1);
    evo_pool *other_pool = POOL(.core_threads = 1);
    capture_outcome(&second_outcome, evo_fs_fdatasync(fixture.bridge, other_pool, file));
    /* The delay would let the second sync complete first, if it did not wait for the first. */
    CHECK_EQ(await_status(evo_delay(evo_ready(fixture.bridge, 0, NULL, NULL), 20)), 0);
    CHECK(!second_outcome.is_complete);
    gate_open(&fixture.gate);
    CHECK_EQ(await_completion(&first_outcome), -EIO);
    CHECK_EQ(await_completion(&second_outcome), -EIO);
}

FS_TEST(interrupted_flush_is_retried_and_fails_no_sync)
{
    evo_file *file = create_random_file(0);
    INJECT_FAULT(.call_mask = CALL_FDATASYNC, .max_injections = 1, .error = EINTR);
    CHECK(await_status(start_sync(file)) == 0 && await_status(start_sync(file)) == 0);
    CHECK_EQ(get_call_count(CALL_FDATASYNC), 3);
}

FS_TEST(failed_append_fails_the_appends_and_syncs_queued_behind_it)
{
    for (int uses_append_flag = 0; uses_append_flag < 2; uses_append_flag++) {
        write_file_text("file", "");
        evo_file *file = open_managed_file("file", O_WRONLY | (uses_append_flag ? O_APPEND : 0));
        int64_t offset = uses_append_flag ? 0 : EVO_FS_POSITION;
        CHECK_EQ(await_status(write_text(file, "a", offset)), 0);
        struct outcome outcomes[5];
        struct evbuffer *buffer = evbuffer_new();
        evbuffer_add(buffer, "d", 1);
        INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .gate = &fixture.gate,
                     .error = ENOSPC);
        capture_outcome(&outcomes[0], write_text(file, "b", offset));
        gate_await_arrivals(&fixture.gate, 1);
        capture_outcome(&outcomes[1], write_text(file, "c", offset));
        capture_outcome(&outcomes[2], start_sync(file));
        capture_outcome(&outcomes[3],
                        evo_fs_write_buffer(fixture.bridge, fixture.pool, file, buffer, offset));
        capture_outcome(&outcomes[4], evo_fs_fsync(fixture.bridge, fixture.pool, file));
        evbuffer_free(buffer);
        gate_open(&fixture.gate);
        for (int i = 0; i < COUNT_OF(outcomes); i++)
            CHECK_EQ(await_completion(&outcomes[i]), -ENOSPC);
        gate_close(&fixture.gate);
        CHECK(file_has_text("file", "a"));
        CHECK(await_status(write_text(file, "b", offset)) == 0 &&
              await_status(start_sync(file)) == 0);
        CHECK(file_has_text("file", "ab"));
    }
}

FS_TEST(append_fails_if_it_is_called_before_an_earlier_failure_is_reported)
{
    evo_file *file = create_random_file(0);
    struct outcome first_outcome, second_outcome;
    INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .error = ENOSPC);
    capture_outcome(&first_outcome, append_text(file, "a"));
    await_idle(fixture.pool);
    capture_outcome(&second_outcome, append_text(file, "b"));
    CHECK(await_completion(&first_outcome) == -ENOSPC &&
          await_completion(&second_outcome) == -ENOSPC);
    CHECK(file_has_text("file", ""));
}

static int retry_append(evo_task *task, void *file)
{
    return evo_compose(task, append_text(file, "retried"));
}

FS_TEST(recovery_stage_of_a_failed_append_can_append)
{
    evo_file *file = create_random_file(0);
    INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .error = ENOSPC);
    CHECK_EQ(await_status(evo_recover_loop(append_text(file, "a"), retry_append, file)), 0);
    CHECK(file_has_text("file", "retried"));
}

FS_TEST(failed_write_at_an_offset_fails_no_other_call_even_when_merged)
{
    evo_file *file = create_random_file(0);
    write_file_text("file", "---");
    struct outcome failed_write, merged_write, last_write, sync_outcome;
    fixture.pool = create_busy_pool(8, EVO_REJECT_ABORT);
    capture_outcome(&failed_write, write_text(file, "a", 0));
    capture_outcome(&merged_write, write_text(file, "b", 1));
    capture_outcome(&last_write, write_text(file, "c", 2));
    capture_outcome(&sync_outcome, start_sync(file));
    INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .error = ENOSPC);
    gate_open(&fixture.gate);
    CHECK_EQ(await_completion(&failed_write), -ENOSPC);
    CHECK(await_completion(&merged_write) == 0 && await_completion(&last_write) == 0 &&
          await_completion(&sync_outcome) == 0);
    CHECK(file_has_text("file", "-bc"));
}

FS_TEST(log_is_a_prefix_of_its_records_after_a_random_write_error)
{
    enum { ROUND_COUNT = 30, CALL_COUNT = 40, RECORD_SIZE = 16 };
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < ROUND_COUNT; round++) {
        evo_file *file = create_random_file(0);
        struct outcome outcomes[CALL_COUNT];
        bool is_sync[CALL_COUNT];
        size_t offset = 0;
        INJECT_FAULT(.call_mask = CALL_WRITE, .skip_count = get_random_below(&rng_state, 4),
                     .max_injections = 1, .error = ENOSPC);
        for (int i = 0; i < CALL_COUNT; i++) {
            is_sync[i] = i % 8 == 7 || get_random_below(&rng_state, 8) == 0;
            capture_outcome(&outcomes[i], is_sync[i] ? start_sync(file)
                                                     : evo_fs_write(fixture.bridge, fixture.pool,
                                                                    file, random_data + offset,
                                                                    RECORD_SIZE, EVO_FS_POSITION));
            offset += is_sync[i] ? 0 : RECORD_SIZE;
        }
        size_t expected_length = 0;
        bool has_failed = false;
        for (int i = 0; i < CALL_COUNT; i++) {
            has_failed |= await_completion(&outcomes[i]) < 0;
            CHECK_EQ(outcomes[i].status, has_failed ? -ENOSPC : 0);
            expected_length += has_failed || is_sync[i] ? 0 : RECORD_SIZE;
        }
        clear_fault();
        CHECK(file_has_bytes("file", random_data, expected_length));
        close_managed_files();
    }
}
