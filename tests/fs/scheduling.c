/* Ordered calls combined with serial pools, cancellation, shutdown and the chain context. */
#include "fs/directory.h"

#include <evoffload/stats.h>

/* Starts a write of "a" on `pool`, and blocks it at the fixture's gate. */
static void start_blocked_write(struct outcome *outcome, evo_pool *pool, evo_file *file)
{
    INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .gate = &fixture.gate);
    capture_status(outcome, evo_fs_write(fixture.bridge, pool, file, "a", 1, EVO_FS_POSITION));
    gate_await_arrivals(&fixture.gate, 1);
}

static evo_future *append_text(evo_bridge *bridge, evo_pool *pool, evo_file *file, const char *text)
{
    return evo_fs_write(bridge, pool, file, text, strlen(text), EVO_FS_POSITION);
}

static void free_loop(evo_bridge *bridge)
{
    struct event_base *base = evo_bridge_base(bridge);
    evo_bridge_free(bridge);
    event_base_free(base);
}

static int get_file_size(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    return (int)get_lstat("file").st_size;
}

FS_TEST(a_one_thread_pool_does_not_merge_writes_across_another_task)
{
    evo_file *file = create_random_file(0);
    evo_pool *pool = create_busy_pool(8, EVO_REJECT_ABORT);
    struct outcome writes[4], size;
    reset_call_counts();
    for (int i = 0; i < COUNT_OF(writes); i++) {
        if (i == 2)
            capture_status(&size, evo_submit(fixture.bridge, pool, get_file_size, NULL));
        capture_status(&writes[i], append_text(fixture.bridge, pool, file, "x"));
    }
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(size.status, 2);
    CHECK(get_call_count(CALL_WRITE) == 2 && file_has_text("file", "xxxx"));
}

FS_TEST(a_blocked_call_holds_its_serial_lane_without_a_thread_even_after_a_shutdown)
{
    evo_file *file = create_random_file(0);
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    struct outcome first_write, second_write, size;
    start_blocked_write(&first_write, POOL(.name = "other"), file);
    capture_status(&second_write, append_text(fixture.bridge, lane, file, "b"));
    capture_status(&size, evo_submit(fixture.bridge, lane, get_file_size, NULL));
    AWAIT(get_pool_stats(fixture.pool).succeeded == 1);
    evo_pool_shutdown(fixture.pool);
    CHECK(get_pool_stats(fixture.pool).active == 0 && get_pool_stats(fixture.pool).queued == 1);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(second_write.status == 0 && size.status == 2);
}

FS_TEST(a_cancelled_read_in_a_serial_lane_passes_its_bytes_to_the_next_read)
{
    int fds[2];
    open_pipe_or_sockets(fds, false);
    REQUIRE(write(fds[1], random_data, 4) == 4 && close(fds[1]) == 0);
    evo_file *files[] = {adopt_managed_file(fds[0]), create_random_file(4)};
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    for (int i = 0; i < COUNT_OF(files); i++) {
        struct outcome cancelled_read, next_read;
        evo_future *future = capture_outcome(
            &cancelled_read, evo_fs_read(fixture.bridge, lane, files[i], 2, EVO_FS_POSITION));
        capture_outcome(&next_read,
                        evo_fs_read(fixture.bridge, lane, files[i], 2, EVO_FS_POSITION));
        await_idle(fixture.pool);
        evo_cancel(future);
        run_loop();
        CHECK_EQ(cancelled_read.status, EVO_ECANCELED);
        CHECK(compare_and_free_bytes(next_read.value, random_data, 2));
    }
}

FS_TEST(freeing_a_bridge_does_not_wait_for_a_lane_that_a_stopped_loop_holds)
{
    evo_file *file = create_random_file(4);
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    evo_bridge *stopped_bridge = evo_bridge_new(event_base_new());
    struct outcome reads[2], write_outcome;
    for (int i = 0; i < COUNT_OF(reads); i++)
        capture_status(&reads[i], evo_fs_read(stopped_bridge, lane, file, 2, EVO_FS_POSITION));
    capture_status(&write_outcome, evo_fs_write_file(fixture.bridge, lane, "other", "x", 1, 0600));
    AWAIT(get_pool_stats(fixture.pool).succeeded == 2);
    free_bridge();
    CHECK(write_outcome.is_complete && file_has_text("other", "x"));
    free_loop(stopped_bridge);
}

static void open_gate_and_await_idle(void *unused)
{
    (void)unused;
    gate_open(&fixture.gate);
    await_idle(fixture.pool);
}

/* The promise's cancellation callback lets the worker run between the cancellations of the second
 * and the third write. */
FS_TEST(closing_a_scope_leaves_a_prefix_of_its_appends)
{
    evo_file *file = create_random_file(0);
    evo_scope *scope = evo_scope_new(fixture.bridge);
    struct outcome writes[3], promise_outcome;
    evo_promise *promise;
    start_blocked_write(&writes[0], fixture.pool, file);
    capture_status(&writes[1], evo_in_scope(write_text(file, "b", EVO_FS_POSITION), scope));
    capture_status(&promise_outcome, evo_in_scope(evo_promise_new(fixture.bridge, &promise,
                                                                  open_gate_and_await_idle, NULL),
                                                  scope));
    capture_status(&writes[2], evo_in_scope(write_text(file, "c", EVO_FS_POSITION), scope));
    evo_scope_close(scope, NULL, NULL);
    evo_promise_free(promise);
    run_loop();
    CHECK(writes[1].status == EVO_ECANCELED && writes[2].status == EVO_ECANCELED);
    CHECK(file_has_text("file", "a"));
}

FS_TEST(an_abandoned_flush_releases_every_loop_that_shares_it)
{
    evo_file *file = create_random_file(0);
    evo_bridge *bridges[3];
    struct outcome write_outcome, syncs[COUNT_OF(bridges)];
    static struct gate flush_gate = GATE_CLOSED;
    start_blocked_write(&write_outcome, fixture.pool, file);
    for (int i = 0; i < COUNT_OF(bridges); i++) {
        bridges[i] = evo_bridge_new(event_base_new());
        capture_status(&syncs[i], evo_fs_fsync(bridges[i], fixture.pool, file));
    }
    INJECT_FAULT(.call_mask = CALL_FSYNC, .gate = &flush_gate);
    gate_open(&fixture.gate);
    gate_await_arrivals(&flush_gate, 1);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, 0, 0, NULL, NULL), 0);
    run_loop();
    for (int i = 0; i < COUNT_OF(bridges); i++) {
        event_base_dispatch(evo_bridge_base(bridges[i]));
        CHECK(!syncs[i].is_complete);
        free_loop(bridges[i]);
    }
    gate_open(&flush_gate);
    AWAIT(get_pool_stats(fixture.pool).terminated);
}

FS_TEST(stopping_a_pool_cancels_its_calls_that_wait_for_another_pool_or_a_peer)
{
    int fds[2];
    open_pipe_or_sockets(fds, false);
    adopt_managed_file(fds[1]);
    evo_file *file = create_random_file(0);
    struct outcome first_write, blocked_write, pipe_read;
    capture_status(&pipe_read, read_at(adopt_managed_file(fds[0]), 1, EVO_FS_POSITION));
    await_idle(fixture.pool);
    run_loop_once();
    start_blocked_write(&first_write, POOL(.name = "other"), file);
    capture_status(&blocked_write, write_text(file, "b", EVO_FS_POSITION));
    evo_pool_shutdown_now(fixture.pool);
    CHECK_EQ(await_completion(&blocked_write), EVO_ECANCELED);
    CHECK_EQ(await_completion(&pipe_read), EVO_ECANCELED);
    gate_open(&fixture.gate);
    run_loop();
}

/* The loop registers a suspended call with its pool, so here the pool stops before it knows of the
 * call. */
FS_TEST(stopping_a_pool_cancels_a_call_whose_suspension_has_not_reached_the_loop)
{
    int fds[2];
    open_pipe_or_sockets(fds, false);
    adopt_managed_file(fds[1]);
    evo_pool *pool = POOL(.name = "stopping");
    struct outcome pipe_read;
    capture_status(&pipe_read, evo_fs_read(fixture.bridge, pool, adopt_managed_file(fds[0]), 1,
                                           EVO_FS_POSITION));
    await_idle(pool);
    evo_pool_shutdown_now(pool);
    CHECK_EQ(await_completion(&pipe_read), EVO_ECANCELED);
    CHECK_EQ(get_pool_stats(pool).rejected, 0);
}

static int append_in_stage(evo_task *task, void *file)
{
    return evo_compose(task, write_text(file, "b", EVO_FS_POSITION));
}

FS_TEST(loops_share_a_flush_while_later_writes_proceed_and_no_task_fails)
{
    evo_file *file = create_random_file(0);
    evo_bridge *bridges[4];
    struct outcome first_sync, writes[COUNT_OF(bridges)], syncs[COUNT_OF(bridges)];
    reset_call_counts();
    INJECT_FAULT(.call_mask = CALL_FSYNC, .max_injections = 1, .gate = &fixture.gate);
    capture_status(&first_sync, evo_fs_fsync(fixture.bridge, fixture.pool, file));
    gate_await_arrivals(&fixture.gate, 1);
    for (int i = 0; i < COUNT_OF(bridges); i++) {
        bridges[i] = evo_bridge_new(event_base_new());
        capture_status(&writes[i], append_text(bridges[i], fixture.pool, file, "a"));
        event_base_dispatch(evo_bridge_base(bridges[i]));
        capture_status(&syncs[i], evo_fs_fsync(bridges[i], fixture.pool, file));
    }
    CHECK(file_has_text("file", "aaaa"));
    gate_open(&fixture.gate);
    run_loop();
    for (int i = 0; i < COUNT_OF(bridges); i++) {
        free_loop(bridges[i]);
        CHECK(syncs[i].is_complete && syncs[i].status == 0);
    }
    CHECK_EQ(get_call_count(CALL_FSYNC), 2);
    evo_pool_stats stats = get_pool_stats(fixture.pool);
    CHECK(stats.failed == 0 && stats.cancelled == 0 && stats.succeeded == 2 + COUNT_OF(bridges));
}

FS_TEST(a_sync_does_not_get_the_error_of_a_later_append)
{
    evo_file *file = create_random_file(0);
    struct outcome syncs[2];
    INJECT_FAULT(.call_mask = CALL_FSYNC, .max_injections = 1, .gate = &fixture.gate);
    for (int i = 0; i < COUNT_OF(syncs); i++) {
        capture_status(&syncs[i], evo_fs_fsync(fixture.bridge, fixture.pool, file));
        gate_await_arrivals(&fixture.gate, 1);
    }
    INJECT_FAULT(.call_mask = CALL_WRITE, .error = ENOSPC);
    evo_future *future = evo_ready(fixture.bridge, 0, NULL, NULL);
    CHECK_EQ(await_status(evo_then_loop(future, append_in_stage, file)), -ENOSPC);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(syncs[0].status == 0 && syncs[1].status == 0);
}

FS_TEST(open_stat_and_read_file_follow_a_rename_of_their_path)
{
    struct outcome rename_outcome, old_stat, new_contents, open_outcome;
    write_file_text("log", "records");
    INJECT_FAULT(.call_mask = CALL_RENAME, .gate = &fixture.gate);
    capture_status(&rename_outcome, evo_fs_rename(fixture.bridge, fixture.pool, "log", "log.1"));
    capture_status(&old_stat, evo_fs_stat(fixture.bridge, fixture.pool, "log"));
    capture_outcome(&new_contents, evo_fs_read_file(fixture.bridge, fixture.pool, "log.1", 100));
    capture_status(&open_outcome, evo_fs_open(fixture.bridge, fixture.pool, "log",
                                              O_WRONLY | O_CREAT | O_TRUNC, 0600));
    AWAIT(get_pool_stats(fixture.pool).active == 1 && get_pool_stats(fixture.pool).queued == 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(old_stat.status == -ENOENT && compare_and_free_bytes(new_contents.value, "records", 7));
    CHECK(file_has_text("log.1", "records") && file_has_text("log", ""));
}

FS_TEST(a_change_waits_only_for_earlier_reads_of_its_own_path)
{
    struct outcome contents, unlink_outcome;
    write_file_text("state", "old");
    INJECT_FAULT(.call_mask = CALL_OPEN, .max_injections = 1, .gate = &fixture.gate);
    capture_outcome(&contents, evo_fs_read_file(fixture.bridge, fixture.pool, "state", 100));
    gate_await_arrivals(&fixture.gate, 1);
    capture_status(&unlink_outcome, evo_fs_unlink(fixture.bridge, fixture.pool, "./state"));
    CHECK_EQ(await_status(evo_fs_mkdir(fixture.bridge, fixture.pool, "other", 0700)), 0);
    AWAIT(get_pool_stats(fixture.pool).active == 1 && get_pool_stats(fixture.pool).queued == 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(compare_and_free_bytes(contents.value, "old", 3) && unlink_outcome.status == 0);
}

FS_TEST(a_blocked_call_is_shed_at_its_deadline_and_a_draining_pool_rejects_a_new_one)
{
    evo_file *file = create_random_file(0);
    struct outcome first_write, late_write, last_write;
    start_blocked_write(&first_write, fixture.pool, file);
    capture_status(&late_write, evo_shed_if_late(write_text(file, "b", EVO_FS_POSITION), 0));
    capture_status(&last_write, write_text(file, "c", EVO_FS_POSITION));
    evo_pool_shutdown_async(fixture.bridge, fixture.pool, ONE_HOUR_MS, ONE_HOUR_MS, NULL, NULL);
    CHECK_EQ(await_status(write_text(file, "d", EVO_FS_POSITION)), EVO_ESHUTDOWN);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(late_write.status == EVO_EFULL && file_has_text("file", "ac"));
}

static void count_tasks_in_context(evo_task *task, void *arg, void *unused)
{
    (void)task, (void)arg, (void)unused;
    int *task_count = evo_get_chain_context();
    if (task_count && CHECK(strcmp(evo_get_chain_label(), "upload") == 0))
        ++*task_count;
}

FS_TEST(a_call_inherits_its_chains_context_and_waits_for_capacity)
{
    evo_file *file = create_random_file(0);
    fixture.pool = POOL(.core_threads = 2, .queue_capacity = EVO_QUEUE_NONE,
                        .before_task = count_tasks_in_context);
    block_workers(fixture.pool, 2);
    int task_count = 0;
    evo_chain_config config = {
        .label = "upload", .context = &task_count, .wait_for_capacity = true};
    struct outcome outcome;
    capture_status(&outcome,
                   evo_then_loop(evo_begin(fixture.bridge, &config), append_in_stage, file));
    RUN_LOOP_UNTIL(get_pool_stats(fixture.pool).waiting_tasks == 1);
    gate_open(&fixture.gate);
    CHECK(await_completion(&outcome) == 0 && task_count == 1 && file_has_text("file", "b"));
}
