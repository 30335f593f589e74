/* Queued operations when their bridge is freed while another loop is stopped, and across fork(). */
#include "fs/directory.h"
#include "support/proc.h"

#include <event2/buffer.h>
#include <evoffload/stats.h>

/* Not NULL under a sanitizer, which cannot start threads in the child of a multithreaded
 * process. */
extern void __sanitizer_set_death_callback(void (*callback)(void)) __attribute__((weak));

FS_TEST(freeing_a_bridge_does_not_wait_for_the_reads_of_a_loop_that_has_stopped)
{
    evo_file *file = create_random_file(10);
    struct event_base *base = event_base_new();
    evo_bridge *stopped_bridge = evo_bridge_new(base);
    struct outcome reads[2], write_outcome, sync_outcome;
    for (int i = 0; i < COUNT_OF(reads); i++)
        capture_outcome(&reads[i],
                        evo_fs_read(stopped_bridge, fixture.pool, file, 5, EVO_FS_POSITION));
    capture_status(&write_outcome, write_text(file, "end", EVO_FS_POSITION));
    capture_status(&sync_outcome, evo_fs_fsync(fixture.bridge, fixture.pool, file));
    await_idle(fixture.pool);
    free_bridge();
    CHECK(write_outcome.is_complete && write_outcome.status == 0 && sync_outcome.status == 0);
    CHECK_EQ(get_lstat("file").st_size, 13);
    event_base_dispatch(base);
    CHECK(compare_and_free_bytes(reads[0].value, random_data, 5) &&
          compare_and_free_bytes(reads[1].value, random_data + 5, 5));
    evo_bridge_free(stopped_bridge);
    event_base_free(base);
}

static void *open_gate_once_queued(void *unused)
{
    AWAIT(get_pool_stats(fixture.pool).queued == 1);
    gate_open(&fixture.gate);
    return unused;
}

FS_TEST(freeing_a_bridge_completes_a_queued_write_while_its_pool_is_full)
{
    evo_file *file = create_random_file(10);
    fixture.pool = POOL(.core_threads = 1, .queue_capacity = EVO_QUEUE_NONE);
    struct outcome undelivered_read, write_outcome;
    capture_outcome(&undelivered_read, read_at(file, 5, EVO_FS_POSITION));
    await_idle(fixture.pool);
    capture_status(&write_outcome, write_text(file, "end", 10));
    await_idle(fixture.pool);
    block_workers(fixture.pool, 1);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, open_gate_once_queued, NULL) == 0);
    free_bridge();
    pthread_join(thread, NULL);
    CHECK(write_outcome.is_complete && write_outcome.status == 0 &&
          get_lstat("file").st_size == 13);
}

static void use_files_in_child(evo_file *file)
{
    clear_fault();
    CHECK_LOGGED_NULL(write_text(file, "x", EVO_FS_POSITION), EVO_EFORKED, "inherited");
    free_bridge();
    if (!__sanitizer_set_death_callback) {
        fixture.bridge = evo_bridge_new(fixture.base);
        fixture.pool = NULL;
        CHECK_EQ(await_status(write_text(file, "child ", EVO_FS_POSITION)), 0);
        CHECK_EQ(await_status(evo_fs_replace(fixture.bridge, NULL, "state", "child", 5, 0600)), 0);
        CHECK(file_has_text("file", "child ") && file_has_text("state", "child"));
    }
    harness_exit_child(false);
}

FS_TEST(a_forked_child_neither_runs_nor_waits_for_the_calls_that_its_parent_queued)
{
    evo_file *file = create_random_file(0);
    struct outcome outcomes[4];
    INJECT_FAULT(.call_mask = CALL_WRITE, .gate = &fixture.gate);
    capture_outcome(&outcomes[0], write_text(file, "one ", EVO_FS_POSITION));
    capture_outcome(&outcomes[1],
                    evo_fs_replace(fixture.bridge, fixture.pool, "state", "older", 5, 0600));
    gate_await_arrivals(&fixture.gate, 2);
    capture_outcome(&outcomes[2], write_text(file, "two", EVO_FS_POSITION));
    capture_outcome(&outcomes[3],
                    evo_fs_replace(fixture.bridge, fixture.pool, "state", "newer", 5, 0600));
    AWAIT(get_pool_stats(fixture.pool).active == 2 && get_pool_stats(fixture.pool).queued == 0);
    if (harness_fork_child(__FILE__, __LINE__))
        use_files_in_child(file);
    gate_open(&fixture.gate);
    for (int i = 0; i < COUNT_OF(outcomes); i++)
        CHECK_EQ(await_completion(&outcomes[i]), 0);
    CHECK(file_has_text("file", __sanitizer_set_death_callback ? "one two" : "child one two"));
    CHECK(file_has_text("state", "newer"));
}

static void close_in_child(evo_file *file)
{
    int fd = evo_file_fd(file);
    clear_fault();
    free_bridge();
    if (__sanitizer_set_death_callback) {
        evo_file_unref(file);
    } else {
        fixture.bridge = evo_bridge_new(fixture.base);
        CHECK_EQ(await_status(evo_fs_close(fixture.bridge, NULL, file)), 0);
    }
    CHECK(!proc_is_descriptor_open(fd));
    harness_exit_child(false);
}

FS_TEST(forked_child_closes_a_file_with_operations_pending_in_the_parent)
{
    evo_file *file = evo_file_adopt(open("file", O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    struct evbuffer *output = evbuffer_new();
    struct outcome write_outcome, stream_outcome;
    INJECT_FAULT(.call_mask = CALL_WRITE, .gate = &fixture.gate);
    capture_outcome(&write_outcome, write_text(file, "text", 0));
    capture_outcome(&stream_outcome,
                    evo_fs_stream(fixture.bridge, fixture.pool, file, 0, 4, output, NULL));
    gate_await_arrivals(&fixture.gate, 1);
    AWAIT(get_pool_stats(fixture.pool).active == 1 && get_pool_stats(fixture.pool).queued == 0);
    if (harness_fork_child(__FILE__, __LINE__))
        close_in_child(file);
    gate_open(&fixture.gate);
    CHECK_EQ(await_status(evo_fs_close(fixture.bridge, fixture.pool, file)), 0);
    CHECK(await_completion(&write_outcome) == 0 && await_completion(&stream_outcome) == 0);
    CHECK_EQ(evbuffer_get_length(output), 4);
    evbuffer_free(output);
}
