/* Operations whose pool is shutting down, and files that several pools or loops share. */
#include "fs/directory.h"

#include <event2/buffer.h>
#include <evoffload/stats.h>

static void drain_pool(evo_pool *pool)
{
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, pool, ONE_HOUR_MS, ONE_HOUR_MS, NULL, NULL),
             0);
}

static void free_lane(evo_pool *lane)
{
    CHECK_EQ(evo_pool_free(disown_pool(lane)), 0);
}

/* Each operation is accepted before `close_pool` runs, and needs a worker again afterwards. */
static void check_operations_complete_after_close(void (*close_pool)(evo_pool *), evo_pool *pool)
{
    int fds[2];
    open_pipe_or_sockets(fds, false);
    evo_file *reader = adopt_managed_file(fds[0]);
    evo_file *file = create_random_file(10);
    struct evbuffer *output = evbuffer_new();
    struct outcome pipe_read, file_read, write_outcome, stream_outcome;
    evbuffer_add(output, random_data, RANDOM_DATA_SIZE);
    capture_outcome(&stream_outcome, evo_fs_stream(fixture.bridge, pool, file, 0, 5, output, NULL));
    capture_outcome(&pipe_read, evo_fs_read(fixture.bridge, pool, reader, 1, EVO_FS_POSITION));
    capture_outcome(&file_read, evo_fs_read(fixture.bridge, pool, file, 5, EVO_FS_POSITION));
    capture_outcome(&write_outcome, evo_fs_write(fixture.bridge, pool, file, "end", 3, 10));
    await_idle(fixture.pool);
    close_pool(pool);
    CHECK_EQ(write(evo_file_fd(adopt_managed_file(fds[1])), "x", 1), 1);
    CHECK(await_completion(&pipe_read) == 0 && compare_and_free_bytes(pipe_read.value, "x", 1));
    CHECK(await_completion(&file_read) == 0 &&
          compare_and_free_bytes(file_read.value, random_data, 5));
    CHECK(await_completion(&write_outcome) == 0 && get_lstat("file").st_size == 13);
    evbuffer_drain(output, RANDOM_DATA_SIZE);
    CHECK(await_completion(&stream_outcome) == 0 && evbuffer_get_length(output) == 5);
    run_loop();
    evbuffer_free(output);
}

FS_TEST(a_draining_pool_finishes_the_calls_and_streams_that_it_accepted)
{
    check_operations_complete_after_close(drain_pool, fixture.pool);
}

FS_TEST(a_freed_lane_finishes_the_calls_and_streams_that_it_accepted)
{
    check_operations_complete_after_close(free_lane, LANE(fixture.pool, .width = 4));
}

FS_TEST(stream_completes_on_a_full_draining_pool)
{
    evo_file *file = create_random_file(10);
    evo_pool *pool = create_full_pool(EVO_REJECT_ABORT);
    struct evbuffer *output = evbuffer_new();
    struct outcome stream_outcome;
    capture_outcome(&stream_outcome,
                    evo_fs_stream(fixture.bridge, pool, file, 0, 10, output, NULL));
    drain_pool(pool);
    RUN_LOOP_UNTIL(stream_outcome.is_complete || get_pool_stats(pool).waiting_tasks > 0);
    gate_open(&fixture.gate);
    CHECK(await_completion(&stream_outcome) == 0 && evbuffer_get_length(output) == 10);
    run_loop();
    evbuffer_free(output);
}

/* Starts a write of "a", and blocks it at the fixture's gate. Later writes are not blocked. */
static void start_blocked_write(struct outcome *outcome, evo_pool *pool, evo_file *file)
{
    INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .gate = &fixture.gate);
    capture_status(outcome, evo_fs_write(fixture.bridge, pool, file, "a", 1, EVO_FS_POSITION));
    gate_await_arrivals(&fixture.gate, 1);
}

static void await_workers(evo_pool *pool, size_t active_count)
{
    AWAIT(get_pool_stats(pool).active == active_count && get_pool_stats(pool).queued == 0);
}

static void free_loop(evo_bridge *bridge)
{
    struct event_base *base = evo_bridge_base(bridge);
    evo_bridge_free(bridge);
    event_base_free(base);
}

FS_TEST(a_bridge_does_not_wait_for_the_later_calls_of_another_loop)
{
    evo_file *file = create_random_file(0);
    evo_bridge *other_bridge = evo_bridge_new(event_base_new());
    struct gate flush_gate = GATE_CLOSED;
    struct outcome write_outcome, sync_outcome;
    start_blocked_write(&write_outcome, fixture.pool, file);
    capture_status(&sync_outcome, evo_fs_fsync(other_bridge, fixture.pool, file));
    await_workers(fixture.pool, 1);
    INJECT_FAULT(.call_mask = CALL_FSYNC, .gate = &flush_gate);
    gate_open(&fixture.gate);
    free_bridge();
    CHECK(write_outcome.is_complete && write_outcome.status == 0);
    gate_open(&flush_gate);
    event_base_dispatch(evo_bridge_base(other_bridge));
    CHECK(sync_outcome.is_complete && sync_outcome.status == 0);
    free_loop(other_bridge);
}

FS_TEST(queue_progresses_if_its_first_operation_belongs_to_a_stopped_loop)
{
    evo_file *file = create_random_file(0);
    evo_bridge *stopped_bridge = evo_bridge_new(event_base_new());
    evo_pool *other_pool = POOL(.name = "other");
    struct outcome first_outcome, second_outcome, third_outcome;
    start_blocked_write(&first_outcome, other_pool, file);
    capture_status(&second_outcome,
                   evo_fs_write(stopped_bridge, fixture.pool, file, "b", 1, EVO_FS_POSITION));
    capture_outcome(&third_outcome, write_text(file, "c", EVO_FS_POSITION));
    await_idle(fixture.pool);
    gate_open(&fixture.gate);
    CHECK(await_completion(&third_outcome) == 0 && file_has_text("file", "abc"));
    run_loop();
    free_loop(stopped_bridge);
}

FS_TEST(pool_shutdown_loses_no_write_queued_behind_another_pool)
{
    evo_file *file = create_random_file(0);
    struct outcome first_outcome, second_outcome;
    start_blocked_write(&first_outcome, POOL(.name = "other"), file);
    capture_outcome(&second_outcome, write_text(file, "b", EVO_FS_POSITION));
    await_idle(fixture.pool);
    evo_pool_shutdown(fixture.pool);
    gate_open(&fixture.gate);
    CHECK(await_completion(&second_outcome) == 0 && file_has_text("file", "ab"));
    run_loop();
}

FS_TEST(stopping_a_pool_cancels_only_its_own_operations)
{
    evo_file *file = create_random_file(0);
    evo_pool *stopping_pool = POOL(.core_threads = 2);
    struct outcome first_outcome, other_pool_outcome, cancelled_outcome;
    start_blocked_write(&first_outcome, stopping_pool, file);
    capture_outcome(&other_pool_outcome, write_text(file, "b", EVO_FS_POSITION));
    capture_outcome(&cancelled_outcome,
                    evo_fs_write(fixture.bridge, stopping_pool, file, "c", 1, EVO_FS_POSITION));
    await_idle(fixture.pool);
    await_workers(stopping_pool, 1);
    evo_pool_shutdown_now(stopping_pool);
    CHECK_EQ(await_completion(&cancelled_outcome), EVO_ECANCELED);
    gate_open(&fixture.gate);
    CHECK(await_completion(&other_pool_outcome) == 0 && file_has_text("file", "ab"));
    run_loop();
}

FS_TEST(stopping_a_pool_does_not_cancel_an_operation_run_for_another_pool)
{
    evo_pool *stopping_pool = POOL(.core_threads = 2);
    struct gate flush_gate = GATE_CLOSED;
    struct outcome first_outcome, other_pool_outcome, cancelled_outcome;
    INJECT_FAULT(.call_mask = CALL_OTHER, .max_injections = 1, .gate = &fixture.gate);
    capture_outcome(&first_outcome, evo_fs_unlink(fixture.bridge, stopping_pool, "state"));
    gate_await_arrivals(&fixture.gate, 1);
    capture_outcome(&other_pool_outcome,
                    evo_fs_replace(fixture.bridge, fixture.pool, "state", "new", 3, 0600));
    capture_outcome(&cancelled_outcome, evo_fs_unlink(fixture.bridge, stopping_pool, "state"));
    await_idle(fixture.pool);
    await_workers(stopping_pool, 1);
    INJECT_FAULT(.call_mask = CALL_FSYNC, .max_injections = 1, .gate = &flush_gate);
    gate_open(&fixture.gate);
    gate_await_arrivals(&flush_gate, 1);
    evo_pool_shutdown_now(stopping_pool);
    CHECK_EQ(await_completion(&cancelled_outcome), EVO_ECANCELED);
    gate_open(&flush_gate);
    CHECK(await_completion(&other_pool_outcome) == 0 && file_has_text("state", "new"));
    run_loop();
}

/* An abandoned call does not keep the loop running, so this holds the bridge. */
static void resume_abandoned_call(struct outcome *outcome)
{
    CHECK_EQ(evo_bridge_hold(fixture.bridge), 0);
    gate_open(&fixture.gate);
    await_completion(outcome);
    evo_bridge_release(fixture.bridge);
}

FS_TEST(calls_fail_instead_of_waiting_for_an_abandoned_write_of_another_pool)
{
    evo_file *file = create_random_file(0);
    evo_pool *stuck_pool = POOL(.name = "stuck");
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    struct outcome stuck_write, blocked_write, lane_sync;
    start_blocked_write(&stuck_write, stuck_pool, file);
    capture_status(&blocked_write, write_text(file, "b", EVO_FS_POSITION));
    capture_status(&lane_sync, evo_fs_fsync(fixture.bridge, lane, file));
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, stuck_pool, 0, 0, NULL, NULL), 0);
    run_loop();
    CHECK(blocked_write.status == -EBUSY && lane_sync.status == -EBUSY && !stuck_write.is_complete);
    CHECK_EQ(await_status(write_text(file, "c", EVO_FS_POSITION)), -EBUSY);
    resume_abandoned_call(&stuck_write);
    CHECK(await_status(write_text(file, "d", EVO_FS_POSITION)) == 0 && file_has_text("file", "ad"));
}

FS_TEST(an_abandoned_read_of_a_path_fails_only_the_calls_that_must_follow_it)
{
    evo_pool *stuck_pool = POOL(.name = "stuck");
    struct outcome stuck_read;
    write_file_text("state", "old");
    INJECT_FAULT(.call_mask = CALL_OPEN, .max_injections = 1, .gate = &fixture.gate);
    capture_status(&stuck_read, evo_fs_read_file(fixture.bridge, stuck_pool, "state", 100));
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, stuck_pool, 0, 0, NULL, NULL), 0);
    run_loop();
    CHECK_EQ(await_status(evo_fs_rename(fixture.bridge, fixture.pool, "other", "state")), -EBUSY);
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, "state")), 0);
    CHECK_EQ(await_status(evo_fs_mkdir(fixture.bridge, fixture.pool, "other", 0700)), 0);
    resume_abandoned_call(&stuck_read);
    CHECK_EQ(await_status(evo_fs_unlink(fixture.bridge, fixture.pool, "state")), 0);
}
