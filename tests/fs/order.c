/* Operations on a file take effect in call order, and accepted operations complete. */
#include "fs/directory.h"

#include <event2/buffer.h>
#include <evoffload/stats.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>

/* Starts a write, and blocks it at the fixture's gate. Later writes are not blocked. */
static void start_blocked_write(struct outcome *outcome, evo_file *file, const char *text)
{
    INJECT_FAULT(.call_mask = CALL_WRITE, .max_injections = 1, .gate = &fixture.gate);
    capture_status(outcome, write_text(file, text, EVO_FS_POSITION));
    gate_await_arrivals(&fixture.gate, 1);
}

static void await_one_worker(void)
{
    AWAIT(get_pool_stats(fixture.pool).active == 1 && get_pool_stats(fixture.pool).queued == 0);
}

FS_TEST(operations_queued_behind_a_write_use_no_worker_and_block_no_other_file)
{
    evo_file *file = create_random_file(0);
    struct outcome first_write, second_write, sync_outcome, read_outcome, stat_outcome,
        truncate_outcome;
    start_blocked_write(&first_write, file, "one");
    capture_outcome(&second_write, write_text(file, "two", EVO_FS_POSITION));
    capture_outcome(&sync_outcome, evo_fs_fsync(fixture.bridge, fixture.pool, file));
    capture_outcome(&read_outcome, read_at(file, 100, 0));
    capture_outcome(&stat_outcome, evo_fs_fstat(fixture.bridge, fixture.pool, file));
    capture_outcome(&truncate_outcome, evo_fs_ftruncate(fixture.bridge, fixture.pool, file, 4));
    await_one_worker();
    CHECK_EQ(await_status(write_text(open_managed_file("other", O_WRONLY | O_CREAT), "x", 0)), 0);
    CHECK(get_call_count(CALL_FSYNC) == 0 && file_has_text("file", ""));
    gate_open(&fixture.gate);
    run_loop();
    CHECK(compare_and_free_bytes(read_outcome.value, "onetwo", 6) && file_has_text("file", "onet"));
    CHECK_EQ(((evo_file_info *)stat_outcome.value)->size, 6);
    free(stat_outcome.value);
}

FS_TEST(reads_at_offsets_run_concurrently_between_writes)
{
    evo_file *file = create_random_file(0);
    struct outcome first_write, reads[3], last_write;
    struct gate read_gate = GATE_CLOSED;
    start_blocked_write(&first_write, file, "old");
    for (int i = 0; i < COUNT_OF(reads); i++)
        capture_outcome(&reads[i], read_at(file, 3, 0));
    capture_outcome(&last_write, write_text(file, "new", 0));
    await_one_worker();
    INJECT_FAULT(.call_mask = CALL_READ, .gate = &read_gate);
    gate_open(&fixture.gate);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&read_gate) == COUNT_OF(reads));
    gate_open(&read_gate);
    run_loop();
    for (int i = 0; i < COUNT_OF(reads); i++)
        CHECK(compare_and_free_bytes(reads[i].value, "old", 3));
    CHECK(file_has_text("file", "new"));
}

FS_TEST(a_read_at_an_offset_does_not_wait_for_a_flush)
{
    evo_file *file = create_random_file(10);
    INJECT_FAULT(.call_mask = CALL_FSYNC, .gate = &fixture.gate);
    struct outcome sync_outcome;
    capture_outcome(&sync_outcome, evo_fs_fsync(fixture.bridge, fixture.pool, file));
    gate_await_arrivals(&fixture.gate, 1);
    CHECK(resolves_to_bytes(read_at(file, 10, 0), random_data, 10));
    gate_open(&fixture.gate);
    CHECK_EQ(await_completion(&sync_outcome), 0);
}

FS_TEST(a_large_append_is_one_system_call)
{
    static const char record[20 << 20];
    evo_file *file = open_managed_file("log", O_WRONLY | O_CREAT | O_APPEND);
    reset_call_counts();
    CHECK_EQ(await_status(evo_fs_write(fixture.bridge, fixture.pool, file, record, sizeof record,
                                       EVO_FS_POSITION)),
             0);
    CHECK_EQ(get_call_count(CALL_WRITE), 1);
}

enum { MAX_LENGTH = 64, OPERATION_COUNT = 300 };

struct model {
    char bytes[MAX_LENGTH * (OPERATION_COUNT + 2)];
    size_t size, position;
};

struct step {
    struct outcome outcome;
    char expected[MAX_LENGTH];
    size_t length;
};

/* Starts a random operation, and applies it to `model` immediately. */
static evo_future *start_random_operation(struct model *model, struct step *step, evo_pool *pool,
                                          evo_file *file, uint64_t *rng_state)
{
    size_t length = 1 + (size_t)get_random_below(rng_state, MAX_LENGTH);
    int64_t offset =
        get_random_below(rng_state, 2) ? EVO_FS_POSITION : get_random_below(rng_state, MAX_LENGTH);
    size_t start_offset = offset == EVO_FS_POSITION ? model->position : (size_t)offset;
    int operation_type = get_random_below(rng_state, 8);
    if (operation_type == 0) {
        memset(model->bytes + length, 0, sizeof model->bytes - length);
        model->size = length;
        return evo_fs_ftruncate(fixture.bridge, pool, file, (int64_t)length);
    }
    if (operation_type < 4) {
        const char *data = random_data + get_random_below(rng_state, 1000);
        memcpy(model->bytes + start_offset, data, length);
        model->size = start_offset + length > model->size ? start_offset + length : model->size;
        model->position += offset == EVO_FS_POSITION ? length : 0;
        return evo_fs_write(fixture.bridge, pool, file, data, length, offset);
    }
    size_t available_bytes = model->size > start_offset ? model->size - start_offset : 0;
    step->length = available_bytes < length ? available_bytes : length;
    memcpy(step->expected, model->bytes + start_offset, step->length);
    model->position += offset == EVO_FS_POSITION ? step->length : 0;
    return evo_fs_read(fixture.bridge, pool, file, length, offset);
}

FS_TEST(random_operations_on_several_pools_match_an_in_memory_model)
{
    static struct model model;
    static struct step steps[OPERATION_COUNT];
    evo_pool *pools[] = {fixture.pool, POOL(.core_threads = 2), LANE(fixture.pool, .width = 1)};
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < 10; round++) {
        evo_file *file = create_random_file(0);
        memset(&model, 0, sizeof model);
        for (int i = 0; i < OPERATION_COUNT; i++) {
            evo_pool *pool = pools[get_random_below(&rng_state, 1 + round % COUNT_OF(pools))];
            capture_outcome(&steps[i].outcome,
                            start_random_operation(&model, &steps[i], pool, file, &rng_state));
            if (get_random_below(&rng_state, 20) == 0)
                run_loop_once();
        }
        run_loop();
        for (struct step *step = steps; step < steps + OPERATION_COUNT; step++)
            CHECK(CHECK_EQ(step->outcome.status, 0) &&
                  (!step->outcome.value ||
                   compare_and_free_bytes(step->outcome.value, step->expected, step->length)));
        CHECK(file_has_bytes("file", model.bytes, model.size));
        close_managed_files();
    }
}

FS_TEST(modifications_of_a_path_run_in_order_and_block_no_other_path)
{
    INJECT_FAULT(.call_mask = CALL_FSYNC, .max_injections = 1, .gate = &fixture.gate);
    struct outcome first_replace, unlink_outcome, second_replace;
    capture_outcome(&first_replace,
                    evo_fs_replace(fixture.bridge, fixture.pool, "state", "older", 5, 0600));
    gate_await_arrivals(&fixture.gate, 1);
    capture_outcome(&unlink_outcome, evo_fs_unlink(fixture.bridge, fixture.pool, "state"));
    capture_outcome(&second_replace,
                    evo_fs_replace(fixture.bridge, fixture.pool, ".//state", "newer", 5, 0600));
    await_one_worker();
    CHECK_EQ(await_status(evo_fs_replace(fixture.bridge, fixture.pool, "other", "", 0, 0600)), 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(first_replace.status == 0 && unlink_outcome.status == 0 && second_replace.status == 0);
    CHECK(file_has_text("state", "newer"));
}

FS_TEST(equivalent_paths_share_one_queue)
{
    char working_directory[PATH_MAX], absolute_path[2 * PATH_MAX], indirect_path[2 * PATH_MAX];
    REQUIRE(getcwd(working_directory, sizeof working_directory) != NULL);
    snprintf(absolute_path, sizeof absolute_path, "%s/sub/state", working_directory);
    snprintf(indirect_path, sizeof indirect_path, "../%s/sub/../sub/state",
             strrchr(working_directory, '/') + 1);
    const char *equivalent_paths[] = {absolute_path, indirect_path, "./sub/state", "sub//state",
                                      "sub/./state"};
    create_directory("sub");
    /* Only on Linux can a loop thread get the working directory, which the first two forms need. */
    for (int i = EVO_LINUX_EXTRAS ? 0 : 2; i < COUNT_OF(equivalent_paths); i++) {
        INJECT_FAULT(.call_mask = CALL_FSYNC, .max_injections = 1, .gate = &fixture.gate);
        struct outcome first_replace, second_replace;
        capture_outcome(&first_replace, evo_fs_replace(fixture.bridge, fixture.pool, "sub/state",
                                                       "older", 5, 0600));
        gate_await_arrivals(&fixture.gate, 1);
        capture_outcome(&second_replace, evo_fs_replace(fixture.bridge, fixture.pool,
                                                        equivalent_paths[i], "newer", 5, 0600));
        await_one_worker();
        gate_open(&fixture.gate);
        run_loop();
        gate_close(&fixture.gate);
        CHECK(first_replace.status == 0 && second_replace.status == 0 &&
              file_has_text("sub/state", "newer"));
    }
}

FS_TEST(serial_lane_waits_for_its_write_queued_behind_another_pool)
{
    evo_file *file = create_random_file(0);
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    struct outcome first_write, second_write, read_outcome;
    start_blocked_write(&first_write, file, "one");
    capture_outcome(&second_write,
                    evo_fs_write(fixture.bridge, lane, file, "two", 3, EVO_FS_POSITION));
    capture_outcome(&read_outcome, evo_fs_read_file(fixture.bridge, lane, "file", 100));
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, ".")), 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(compare_and_free_bytes(read_outcome.value, "onetwo", 6));
}

FS_TEST(queued_operation_can_be_cancelled_or_expire)
{
    evo_file *file = create_random_file(0);
    struct outcome first_write, cancelled_write, last_write;
    start_blocked_write(&first_write, file, "a");
    evo_future *future = capture_outcome(&cancelled_write, write_text(file, "b", EVO_FS_POSITION));
    CHECK_EQ(await_status(evo_queue_deadline(write_text(file, "c", EVO_FS_POSITION), 5)),
             EVO_ETIMEDOUT);
    capture_outcome(&last_write,
                    evo_queue_deadline(write_text(file, "d", EVO_FS_POSITION), 600000));
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(await_completion(&cancelled_write), EVO_ECANCELED);
    gate_open(&fixture.gate);
    CHECK(await_completion(&last_write) == 0 && file_has_text("file", "ad"));
}

FS_TEST(every_operation_accepts_a_queue_deadline)
{
    evo_file *file = create_random_file(10);
    struct evbuffer *output = evbuffer_new();
    evo_future *futures[] = {
        read_at(file, 10, 0),
        read_at(file, 10, EVO_FS_POSITION),
        evo_fs_stream(fixture.bridge, fixture.pool, file, 0, 10, output, NULL),
        evo_fs_close(fixture.bridge, fixture.pool,
                     evo_file_adopt(open("file", O_RDONLY | O_CLOEXEC))),
    };
    for (int i = 0; i < COUNT_OF(futures); i++)
        futures[i] = evo_queue_deadline(futures[i], 600000);
    CHECK_EQ(await_status(evo_all(fixture.bridge, futures, COUNT_OF(futures))), 0);
    CHECK_EQ(log_get_line_count(), 0);
    evbuffer_free(output);
}

FS_TEST(queue_of_a_file_is_bounded)
{
    static struct outcome queued_writes[EVO_FS_QUEUE_LIMIT];
    evo_file *file = create_random_file(0);
    struct outcome first_write;
    start_blocked_write(&first_write, file, "x");
    for (int i = 0; i < EVO_FS_QUEUE_LIMIT; i++) {
        capture_outcome(&queued_writes[i], write_text(file, "x", EVO_FS_POSITION));
        if (i % 512 == 511)
            await_one_worker();
    }
    CHECK_EQ(await_status(evo_queue_deadline(write_text(file, "x", EVO_FS_POSITION), 600000)),
             EVO_EFULL);
    evo_pool *unbounded_pool = POOL(.queue_capacity = EVO_QUEUE_UNBOUNDED);
    struct outcome unbounded_write;
    capture_outcome(&unbounded_write,
                    evo_fs_write(fixture.bridge, unbounded_pool, file, "x", 1, EVO_FS_POSITION));
    gate_open(&fixture.gate);
    run_loop();
    CHECK_EQ(get_lstat("file").st_size, EVO_FS_QUEUE_LIMIT + 2);
}

static void open_gate(void *unused)
{
    (void)unused;
    gate_open(&fixture.gate);
}

FS_TEST(freeing_the_bridge_completes_modifications_and_cancels_other_operations)
{
    evo_file *file = create_random_file(0);
    evo_pool *pool = create_busy_pool(16, EVO_REJECT_ABORT);
    struct outcome write_outcome, truncate_outcome, sync_outcome, replace_outcome, failed_truncate,
        stat_outcome, promise_outcome;
    capture_status(&write_outcome,
                   evo_timeout(evo_fs_write(fixture.bridge, pool, file, "text", 4, 0), 600000));
    capture_status(&truncate_outcome, evo_fs_ftruncate(fixture.bridge, pool, file, 3));
    capture_status(&sync_outcome, evo_fs_fsync(fixture.bridge, pool, file));
    capture_status(&replace_outcome, evo_fs_replace(fixture.bridge, pool, "state", "new", 3, 0600));
    capture_status(&failed_truncate, evo_fs_truncate(fixture.bridge, pool, "none", 0));
    capture_status(&stat_outcome, evo_fs_stat(fixture.bridge, pool, "."));
    /* The gate opens only after evo_bridge_free() has cancelled all the operations above. */
    evo_promise *promise;
    capture_status(&promise_outcome, evo_promise_new(fixture.bridge, &promise, open_gate, NULL));
    free_bridge();
    evo_promise_free(promise);
    CHECK(write_outcome.is_complete && write_outcome.status == 0 && truncate_outcome.status == 0 &&
          replace_outcome.status == 0);
    CHECK(sync_outcome.status == 0 && get_call_count(CALL_FSYNC) == 3);
    CHECK(failed_truncate.status == -ENOENT && stat_outcome.status == EVO_ECANCELED);
    CHECK(file_has_text("file", "tex") && file_has_text("state", "new"));
}

FS_TEST(pool_shutdown_completes_writes_in_the_queue_of_a_file)
{
    evo_file *file = create_random_file(0);
    struct outcome first_write, second_write;
    start_blocked_write(&first_write, file, "one");
    capture_outcome(&second_write, write_text(file, "two", EVO_FS_POSITION));
    await_one_worker();
    evo_pool_shutdown(fixture.pool);
    gate_open(&fixture.gate);
    CHECK(await_completion(&second_write) == 0 && file_has_text("file", "onetwo"));
}

FS_TEST(abandoned_write_blocks_neither_the_loop_nor_queued_operations)
{
    evo_file *file = create_random_file(0);
    struct outcome blocked_write, queued_write;
    start_blocked_write(&blocked_write, file, "one");
    capture_outcome(&queued_write, write_text(file, "two", EVO_FS_POSITION));
    await_one_worker();
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, 0, 0, NULL, NULL), 0);
    run_loop();
    CHECK(!blocked_write.is_complete && queued_write.is_complete &&
          queued_write.status == EVO_ECANCELED);
    gate_open(&fixture.gate);
    evo_bridge_hold(fixture.bridge);
    await_completion(&blocked_write);
    evo_bridge_release(fixture.bridge);
    CHECK(blocked_write.status == 0 && file_has_text("file", "one"));
}

/* The work of `future` must block at the fixture's gate. */
static void check_closed_after_bridge(evo_future *future)
{
    struct outcome outcome;
    capture_outcome(&outcome, future);
    RUN_LOOP_UNTIL(gate_get_arrival_count(&fixture.gate) == 1);
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, fixture.pool, 0, 0, NULL, NULL), 0);
    run_loop();
    free_bridge();
    reset_call_counts();
    gate_open(&fixture.gate);
    AWAIT(get_call_count(CALL_CLOSE) == 1);
    CHECK(!outcome.is_complete);
}

FS_TEST(an_abandoned_open_that_outlives_its_bridge_is_closed)
{
    INJECT_FAULT(.call_mask = CALL_OPEN, .gate = &fixture.gate);
    check_closed_after_bridge(
        evo_fs_open(fixture.bridge, fixture.pool, "file", O_RDWR | O_CREAT, 0600));
}

FS_TEST(file_is_closed_if_the_shared_task_of_a_completed_write_is_abandoned)
{
    evo_file *file = evo_file_adopt(open("file", O_RDWR | O_CREAT, 0600));
    struct gate worker_gate = GATE_CLOSED;
    struct outcome write_outcome;
    fixture.pool = POOL(.core_threads = 1);
    CHECK_EQ(evo_execute(fixture.pool, run_gated_task, &worker_gate), 0);
    INJECT_FAULT(.call_mask = CALL_FSYNC, .gate = &fixture.gate);
    capture_status(&write_outcome, write_text(file, "x", EVO_FS_POSITION));
    evo_future *sync_future = evo_fs_fsync(fixture.bridge, fixture.pool, file);
    evo_file_unref(file);
    gate_open(&worker_gate);
    CHECK_EQ(await_completion(&write_outcome), 0);
    check_closed_after_bridge(sync_future);
}

FS_TEST(abandoned_stream_that_outlives_its_bridge_closes_its_file)
{
    write_file_text("file", "text");
    evo_file *file = evo_file_adopt(open("file", O_RDONLY));
    struct evbuffer *output = evbuffer_new();
    INJECT_FAULT(.call_mask = CALL_READ, .gate = &fixture.gate);
    evo_future *stream = evo_fs_stream(fixture.bridge, fixture.pool, file, EVO_FS_POSITION,
                                       EVO_FS_TO_END, output, NULL);
    evo_file_unref(file);
    check_closed_after_bridge(stream);
    evbuffer_free(output);
}

FS_TEST(writes_from_two_loops_stay_ordered_while_one_loop_is_stopped)
{
    evo_file *file = create_random_file(0);
    struct event_base *base = event_base_new();
    evo_bridge *stopped_bridge = evo_bridge_new(base);
    struct outcome first_write, second_write, third_write;
    start_blocked_write(&first_write, file, "a");
    capture_status(&second_write,
                   evo_fs_write(stopped_bridge, fixture.pool, file, "b", 1, EVO_FS_POSITION));
    capture_outcome(&third_write, write_text(file, "c", EVO_FS_POSITION));
    gate_open(&fixture.gate);
    CHECK(await_completion(&third_write) == 0 && file_has_text("file", "abc"));
    evo_bridge_free(stopped_bridge);
    event_base_free(base);
    CHECK(second_write.is_complete && second_write.status == 0);
    run_loop();
}

enum { LOOP_COUNT = 3, RECORD_COUNT = 400 };

struct appender {
    evo_file *file;
    int loop_index;
    struct outcome outcomes[RECORD_COUNT];
};

/* Appends numbered records, cancels some, and frees its bridge while the others are in flight. */
static void *append_records(void *arg)
{
    struct appender *appender = arg;
    uint64_t rng_state = harness_get_seed() + (uint64_t)appender->loop_index;
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    for (int i = 0; i < RECORD_COUNT; i++) {
        int record[] = {appender->loop_index, i};
        evo_future *future = evo_fs_write(bridge, fixture.pool, appender->file, record,
                                          sizeof record, EVO_FS_POSITION);
        capture_status(&appender->outcomes[i], future);
        if (get_random_below(&rng_state, 4) == 0)
            evo_cancel(future);
        if (get_random_below(&rng_state, 4) == 0)
            evo_finally(evo_fs_read(bridge, fixture.pool, appender->file, 8, 0), NULL, NULL);
        if (get_random_below(&rng_state, 8) == 0)
            event_base_loop(base, EVLOOP_NONBLOCK);
    }
    evo_bridge_free(bridge);
    event_base_free(base);
    return NULL;
}

FS_TEST(file_shared_by_loops_contains_exactly_the_successful_writes_in_order)
{
    static struct appender appenders[LOOP_COUNT];
    pthread_t threads[LOOP_COUNT];
    evo_file *file = create_random_file(0);
    fixture.pool = POOL(.core_threads = 4, .queue_capacity = EVO_QUEUE_UNBOUNDED);
    for (int i = 0; i < LOOP_COUNT; i++) {
        appenders[i] = (struct appender){.file = file, .loop_index = i};
        REQUIRE(pthread_create(&threads[i], NULL, append_records, &appenders[i]) == 0);
    }
    for (int i = 0; i < LOOP_COUNT; i++)
        pthread_join(threads[i], NULL);
    evo_bytes *bytes = await_value(read_at(file, SIZE_MAX, 0));
    for (int loop = 0; loop < LOOP_COUNT; loop++) {
        int last_record_index = -1;
        for (size_t offset = 0; offset < bytes->length; offset += 2 * sizeof(int)) {
            int record[2];
            memcpy(record, bytes->data + offset, sizeof record);
            if (record[0] != loop)
                continue;
            CHECK(record[1] > last_record_index && appenders[loop].outcomes[record[1]].status == 0);
            last_record_index = record[1];
            appenders[loop].outcomes[last_record_index].status = EVO_ECANCELED;
        }
        for (int i = 0; i < RECORD_COUNT; i++)
            CHECK_EQ(appenders[loop].outcomes[i].status, EVO_ECANCELED);
    }
    free(bytes);
}
