/* An operation on two paths is ordered with the modifications of both. */
#include "fs/directory.h"

#include <evoffload/stats.h>
#include <stdio.h>

static evo_future *start_file_write(evo_bridge *bridge, evo_pool *pool, const char *path,
                                    const char *text)
{
    return evo_fs_write_file(bridge, pool, path, text, strlen(text), 0600);
}

static void start_blocked_file_write(struct outcome *outcome, const char *path, const char *text)
{
    INJECT_FAULT(.call_mask = CALL_OPEN, .max_injections = 1, .gate = &fixture.gate);
    capture_status(outcome, start_file_write(fixture.bridge, fixture.pool, path, text));
    gate_await_arrivals(&fixture.gate, 1);
}

static void await_one_worker(void)
{
    AWAIT(get_pool_stats(fixture.pool).active == 1 && get_pool_stats(fixture.pool).queued == 0);
}

FS_TEST(modification_of_the_source_waits_for_a_rename)
{
    struct outcome rename_outcome, write_outcome;
    write_file_text("log", "old");
    INJECT_FAULT(.call_mask = CALL_RENAME, .gate = &fixture.gate);
    capture_outcome(&rename_outcome, evo_fs_rename(fixture.bridge, fixture.pool, "log", "log.1"));
    gate_await_arrivals(&fixture.gate, 1);
    capture_outcome(&write_outcome, start_file_write(fixture.bridge, fixture.pool, "log", "new"));
    await_one_worker();
    gate_open(&fixture.gate);
    run_loop();
    CHECK(file_has_text("log.1", "old") && file_has_text("log", "new"));
}

FS_TEST(two_path_calls_wait_for_their_source_but_a_symbolic_link_does_not)
{
    struct outcome write_outcome, copy_outcome, link_outcome, rename_outcome;
    start_blocked_file_write(&write_outcome, "new", "text");
    capture_outcome(&copy_outcome, evo_fs_copy(fixture.bridge, fixture.pool, "new", "copy", 0));
    capture_outcome(&link_outcome, evo_fs_link(fixture.bridge, fixture.pool, "new", "link"));
    capture_outcome(&rename_outcome, evo_fs_rename(fixture.bridge, fixture.pool, "new", "final"));
    CHECK_EQ(await_status(evo_fs_symlink(fixture.bridge, fixture.pool, "new", "symlink")), 0);
    await_one_worker();
    gate_open(&fixture.gate);
    run_loop();
    CHECK(file_has_text("copy", "text") && file_has_text("link", "text") &&
          file_has_text("final", "text"));
}

FS_TEST(cancelled_rename_unblocks_both_paths)
{
    struct outcome blocked_write, rename_outcome, queued_write;
    start_blocked_file_write(&blocked_write, "to", "first");
    evo_future *future =
        capture_outcome(&rename_outcome, evo_fs_rename(fixture.bridge, fixture.pool, "from", "to"));
    capture_outcome(&queued_write,
                    start_file_write(fixture.bridge, fixture.pool, "from", "queued"));
    await_one_worker();
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK(await_completion(&queued_write) == 0 && file_has_text("from", "queued"));
    gate_open(&fixture.gate);
    run_loop();
}

FS_TEST(serial_lane_waits_for_an_operation_blocked_by_another_path)
{
    evo_pool *lane = LANE(fixture.pool, .width = 1);
    struct outcome blocked_write, rename_outcome, copy_outcome, read_outcome;
    start_blocked_file_write(&blocked_write, "a", "text");
    capture_outcome(&rename_outcome, evo_fs_rename(fixture.bridge, fixture.pool, "a", "b"));
    capture_outcome(&copy_outcome, evo_fs_copy(fixture.bridge, lane, "b", "c", 0));
    capture_outcome(&read_outcome, evo_fs_read_file(fixture.bridge, lane, "c", 100));
    CHECK_EQ(await_status(evo_fs_stat(fixture.bridge, fixture.pool, ".")), 0);
    gate_open(&fixture.gate);
    run_loop();
    CHECK(compare_and_free_bytes(read_outcome.value, "text", 4));
}

FS_TEST(freeing_a_bridge_completes_a_copy_queued_behind_renames_of_a_stopped_loop)
{
    struct event_base *base = event_base_new();
    evo_bridge *stopped_bridge = evo_bridge_new(base);
    struct outcome blocked_write, renames[2], copy_outcome;
    start_blocked_file_write(&blocked_write, "a", "text");
    capture_status(&renames[0], evo_fs_rename(stopped_bridge, fixture.pool, "a", "b"));
    capture_status(&renames[1], evo_fs_rename(stopped_bridge, fixture.pool, "b", "c"));
    capture_status(&copy_outcome, evo_fs_copy(fixture.bridge, fixture.pool, "c", "d", 0));
    await_one_worker();
    gate_open(&fixture.gate);
    free_bridge();
    CHECK(copy_outcome.is_complete && copy_outcome.status == 0 && file_has_text("d", "text"));
    evo_bridge_free(stopped_bridge);
    event_base_free(base);
}

enum { PATH_COUNT = 5, OPERATION_COUNT = 200 };

static const char *const paths[PATH_COUNT] = {"a", "b", "c", "d", "e"};

/* Starts a random modification, and applies it immediately to `texts`, where "" means that the file
 * does not exist. */
static evo_future *start_random_modification(char texts[PATH_COUNT][8], int *status, evo_pool *pool,
                                             uint64_t *rng_state)
{
    int source_index = get_random_below(rng_state, PATH_COUNT);
    int destination_index = get_random_below(rng_state, PATH_COUNT);
    int operation_type = get_random_below(rng_state, 3);
    if (operation_type == 0) {
        *status = 0;
        snprintf(texts[destination_index], sizeof texts[destination_index], "%d",
                 get_random_below(rng_state, 1000000));
        return start_file_write(fixture.bridge, pool, paths[destination_index],
                                texts[destination_index]);
    }
    *status = texts[source_index][0] ? 0 : -ENOENT;
    if (*status == 0)
        memmove(texts[destination_index], texts[source_index], sizeof texts[destination_index]);
    if (operation_type == 1)
        return evo_fs_copy(fixture.bridge, pool, paths[source_index], paths[destination_index], 0);
    if (source_index != destination_index)
        texts[source_index][0] = '\0';
    return evo_fs_rename(fixture.bridge, pool, paths[source_index], paths[destination_index]);
}

FS_TEST(random_renames_and_copies_match_an_in_memory_model)
{
    static struct outcome outcomes[OPERATION_COUNT];
    evo_pool *pools[] = {fixture.pool, POOL(.core_threads = 2), LANE(fixture.pool, .width = 1)};
    char texts[PATH_COUNT][8] = {""};
    int expected_statuses[OPERATION_COUNT];
    uint64_t rng_state = harness_get_seed();
    for (int round = 0; round < 9; round++) {
        for (int i = 0; i < OPERATION_COUNT; i++) {
            evo_pool *pool = pools[get_random_below(&rng_state, 1 + round % COUNT_OF(pools))];
            capture_status(&outcomes[i], start_random_modification(texts, &expected_statuses[i],
                                                                   pool, &rng_state));
            if (get_random_below(&rng_state, 20) == 0)
                run_loop_once();
        }
        if (round < 8)
            run_loop();
        else
            free_bridge();
        for (int i = 0; i < OPERATION_COUNT; i++)
            CHECK_EQ(outcomes[i].status, expected_statuses[i]);
        for (int i = 0; i < PATH_COUNT; i++)
            CHECK(texts[i][0] ? file_has_text(paths[i], texts[i])
                              : get_lstat(paths[i]).st_mode == 0);
    }
}
