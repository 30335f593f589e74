/* Writes and replacements that take an evbuffer. */
#include "fs/directory.h"

#include <event2/buffer.h>
#include <evoffload/stats.h>

static int outstanding_reference_count;

static void release_reference(const void *data, size_t length, void *unused)
{
    (void)data, (void)length, (void)unused;
    CHECK(evo_on_loop_thread());
    outstanding_reference_count--;
}

/* Returns the first `length` bytes of `random_data`, in thousands of evbuffer chains of every
 * type. */
static struct evbuffer *create_mixed_buffer(size_t length)
{
    struct evbuffer *buffer = evbuffer_new();
    uint64_t rng_state = harness_get_seed();
    write_file_bytes("source", random_data, 5000);
    REQUIRE(evbuffer_add_file(buffer, open("source", O_RDONLY | O_CLOEXEC), 0, 5000) == 0);
    for (size_t offset = 5000, chain_length; offset < length; offset += chain_length) {
        chain_length = (size_t)get_random_below(&rng_state, 400);
        chain_length = chain_length < length - offset ? chain_length : length - offset;
        struct evbuffer *shared_buffer = evbuffer_new();
        int chain_type = get_random_below(&rng_state, 3);
        outstanding_reference_count += chain_type == 0 && chain_length > 0;
        if (chain_type == 0 && chain_length > 0)
            evbuffer_add_reference(buffer, random_data + offset, chain_length, release_reference,
                                   NULL);
        else
            evbuffer_add(chain_type == 1 ? shared_buffer : buffer, random_data + offset,
                         chain_length);
        REQUIRE(evbuffer_add_buffer_reference(buffer, shared_buffer) == 0);
        evbuffer_free(shared_buffer);
    }
    return buffer;
}

static evo_future *write_mixed_buffer(evo_pool *pool, evo_file *file, size_t length, int64_t offset)
{
    struct evbuffer *buffer = create_mixed_buffer(length);
    int initial_reference_count = outstanding_reference_count;
    evo_future *future = evo_fs_write_buffer(fixture.bridge, pool, file, buffer, offset);
    CHECK(evbuffer_get_length(buffer) == 0 &&
          outstanding_reference_count == initial_reference_count);
    evbuffer_free(buffer);
    return future;
}

FS_TEST(buffer_with_mixed_chains_is_written_completely_and_freed_on_the_loop)
{
    static const size_t max_lengths[] = {0, 777, 100000};
    for (int i = 0; i < 2 * COUNT_OF(max_lengths); i++) {
        evo_file *file = create_random_file(0);
        evo_future *future =
            write_mixed_buffer(fixture.pool, file, RANDOM_DATA_SIZE, i % 2 ? 0 : EVO_FS_POSITION);
        INJECT_FAULT(.call_mask = CALL_WRITE, .max_length = max_lengths[i / 2]);
        CHECK(await_status(future) == 0 && outstanding_reference_count == 0 &&
              file_has_bytes("file", random_data, RANDOM_DATA_SIZE));
    }
}

FS_TEST(a_buffer_is_moved_and_not_copied)
{
    char text[] = "old";
    struct evbuffer *buffer = evbuffer_new();
    evbuffer_add_reference(buffer, text, 3, NULL, NULL);
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    evo_future *future = evo_fs_replace_buffer(fixture.bridge, pool, "file", buffer, 0600);
    memcpy(text, "new", sizeof text);
    gate_open(&fixture.gate);
    CHECK(await_status(future) == 0 && file_has_text("file", "new"));
    CHECK_EQ(
        await_status(evo_fs_replace_buffer(fixture.bridge, fixture.pool, "file", buffer, 0600)), 0);
    CHECK(file_has_text("file", ""));
    evbuffer_free(buffer);
}

FS_TEST(buffer_is_written_to_a_pipe)
{
    REQUIRE(mkfifo("fifo", 0600) == 0);
    evo_file *writer = evo_file_adopt(open("fifo", O_RDWR | O_CLOEXEC));
    struct outcome write_outcome;
    capture_outcome(&write_outcome,
                    write_mixed_buffer(fixture.pool, writer, RANDOM_DATA_SIZE, EVO_FS_POSITION));
    evo_file_unref(writer);
    CHECK(resolves_to_bytes(evo_fs_read_file(fixture.bridge, fixture.pool, "fifo", SIZE_MAX),
                            random_data, RANDOM_DATA_SIZE));
    CHECK(await_completion(&write_outcome) == 0 && outstanding_reference_count == 0);
}

FS_TEST(buffer_is_freed_after_cancellation_failure_or_bridge_teardown)
{
    evo_file *file = create_random_file(0);
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct outcome cancelled_write, completed_write;
    evo_future *future = capture_outcome(&cancelled_write,
                                         write_mixed_buffer(pool, create_random_file(0), 50000, 0));
    evo_cancel(future);
    CHECK(await_completion(&cancelled_write) == EVO_ECANCELED && outstanding_reference_count == 0);
    CHECK_EQ(await_status(
                 write_mixed_buffer(fixture.pool, open_managed_file("file", O_RDONLY), 50000, 0)),
             -EBADF);
    capture_status(&completed_write, write_mixed_buffer(fixture.pool, file, RANDOM_DATA_SIZE, 0));
    free_bridge();
    CHECK(completed_write.status == 0 && outstanding_reference_count == 0 &&
          file_has_bytes("file", random_data, RANDOM_DATA_SIZE));
}

FS_TEST(invalid_call_leaves_the_contents_in_the_buffer)
{
    evo_file *file = create_random_file(0);
    struct evbuffer *buffer = evbuffer_new();
    evbuffer_add(buffer, "kept", 4);
    CHECK(is_invalid_argument(evo_fs_write_buffer(fixture.bridge, fixture.pool, file, NULL, 0),
                              "buffer is NULL"));
    CHECK(is_invalid_argument(evo_fs_write_buffer(fixture.bridge, fixture.pool, file, buffer, -2),
                              "offset"));
    CHECK(is_invalid_argument(evo_fs_replace_buffer(fixture.bridge, fixture.pool, NULL, buffer, 0),
                              "path is NULL"));
    evbuffer_freeze(buffer, 1);
    CHECK_LOGGED_ERROR(
        await_status(evo_fs_write_buffer(fixture.bridge, fixture.pool, file, buffer, 0)), -EINVAL,
        "frozen");
    CHECK_EQ(evbuffer_get_length(buffer), 4);
    evbuffer_free(buffer);
}

FS_TEST(rejected_call_leaves_the_contents_in_the_buffer)
{
    evo_file *file = create_random_file(0);
    evo_pool *stopped_pool = POOL(.core_threads = 1);
    evo_pool_shutdown(stopped_pool);
    evo_pool *pools[] = {create_full_pool(EVO_REJECT_ABORT), stopped_pool};
    struct evbuffer *buffer = evbuffer_new();
    evbuffer_add(buffer, "kept", 4);
    for (int i = 0; i < 2 * COUNT_OF(pools); i++) {
        evo_pool *pool = pools[i / 2];
        evo_future *future =
            i % 2 ? evo_fs_write_buffer(fixture.bridge, pool, file, buffer, 0)
                  : evo_fs_replace_buffer(fixture.bridge, pool, "file", buffer, 0600);
        CHECK_EQ(evbuffer_get_length(buffer), 4);
        CHECK_EQ(await_status(future), pool == stopped_pool ? EVO_ESHUTDOWN : EVO_EFULL);
    }
    CHECK_EQ(
        await_status(evo_fs_replace_buffer(fixture.bridge, fixture.pool, "file", buffer, 0600)), 0);
    CHECK(file_has_text("file", "kept") && evbuffer_get_length(buffer) == 0);
    evbuffer_free(buffer);
}

FS_TEST(buffer_is_either_written_or_kept_when_the_queue_of_a_file_overflows)
{
    evo_file *file = create_random_file(0);
    evo_pool *pool = create_busy_pool(1, EVO_REJECT_ABORT);
    struct evbuffer *buffer = evbuffer_new();
    size_t accepted_count = 0;
    for (; accepted_count < 2 * EVO_FS_QUEUE_LIMIT; accepted_count++) {
        evbuffer_add(buffer, random_data + accepted_count, 1);
        evo_finally(evo_fs_write_buffer(fixture.bridge, pool, file, buffer, EVO_FS_POSITION), NULL,
                    NULL);
        if (evbuffer_get_length(buffer) > 0)
            break;
    }
    CHECK_EQ(evbuffer_get_length(buffer), 1);
    evbuffer_free(buffer);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(file_has_bytes("file", random_data, accepted_count));
}

static evo_future *replace_with_buffer(evo_bridge *bridge, size_t index, void *buffer)
{
    (void)index;
    return evo_fs_replace_buffer(bridge, fixture.pool, "file", buffer, 0600);
}

FS_TEST(a_replace_in_for_each_takes_its_buffer_and_waits_for_a_full_pool)
{
    struct evbuffer *buffer = evbuffer_new();
    evbuffer_add(buffer, "contents", 8);
    fixture.pool = create_full_pool(EVO_REJECT_ABORT);
    struct outcome outcome;
    capture_outcome(&outcome, evo_for_each(fixture.bridge, 1, 1, replace_with_buffer, buffer));
    RUN_LOOP_UNTIL(evbuffer_get_length(buffer) == 0);
    gate_open(&fixture.gate);
    CHECK(await_completion(&outcome) == 0 && file_has_text("file", "contents"));
    evbuffer_free(buffer);
}

struct upload {
    struct evbuffer *buffer;
    evo_file *file; /* If NULL, each attempt replaces "file". */
    bool refills_buffer;
};

static int save_upload(evo_task *task, void *arg)
{
    struct upload *upload = arg;
    evo_bridge *bridge = evo_task_bridge(task);
    if (upload->refills_buffer && evbuffer_get_length(upload->buffer) == 0)
        evbuffer_add(upload->buffer, "new", 3);
    return evo_compose(
        task, upload->file
                  ? evo_fs_write_buffer(bridge, fixture.pool, upload->file, upload->buffer, 0)
                  : evo_fs_replace_buffer(bridge, fixture.pool, "file", upload->buffer, 0600));
}

static evo_future *start_upload(evo_bridge *bridge, void *upload)
{
    return evo_then_loop(evo_ready(bridge, 0, NULL, NULL), save_upload, upload);
}

static evo_future *start_single_attempt(evo_bridge *bridge, void *upload)
{
    return evo_retry(bridge, start_upload, upload, &(evo_retry_config){.attempts = 1});
}

FS_TEST(a_retry_fails_instead_of_writing_a_buffer_that_an_earlier_attempt_emptied)
{
    evo_file *file = open_managed_file("handle", O_WRONLY | O_CREAT);
    for (int variant = 0; variant < 8; variant++) {
        struct upload upload = {evbuffer_new(), variant & 1 ? file : NULL, variant & 2};
        evo_start_fn attempt = variant & 4 ? start_single_attempt : start_upload;
        const char *path = upload.file ? "handle" : "file";
        write_file_text(path, "old");
        evbuffer_add(upload.buffer, "new", 3);
        INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .error = ENOSPC);
        evo_retry_config config = {.backoff_ms = 1};
        CHECK_EQ(await_status(evo_retry(fixture.bridge, attempt, &upload, &config)),
                 upload.refills_buffer ? 0 : -ENOSPC);
        CHECK(file_has_text(path, upload.refills_buffer ? "new" : "old"));
        evbuffer_free(upload.buffer);
    }
    CHECK(log_contains_and_clear("buffer is empty"));
}
