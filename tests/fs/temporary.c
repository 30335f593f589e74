/* A temporary file or directory is kept if a stage receives its name, and is removed otherwise. */
#include "fs/directory.h"

static evo_future *create_temporary(bool is_directory)
{
    return (is_directory ? evo_fs_mkdtemp : evo_fs_mkstemp)(fixture.bridge, fixture.pool, "XXXXXX");
}

static int fail_without_taking_value(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    return -EPROTO;
}

FS_TEST(temporary_entry_is_removed_if_its_chain_is_cancelled_before_delivery)
{
    for (int is_directory = 0; is_directory < 2; is_directory++) {
        struct outcome outcome;
        evo_future *future =
            capture_outcome(&outcome, evo_timeout(create_temporary(is_directory), 600000));
        await_idle(fixture.pool);
        CHECK_EQ(count_entries("."), 1);
        evo_cancel(future);
        run_loop();
        CHECK(outcome.status == EVO_ECANCELED && count_entries(".") == 0);
    }
}

FS_TEST(temporary_entry_is_removed_if_a_combinator_drops_it_and_the_pool_is_full)
{
    fixture.pool = POOL(.core_threads = 2, .queue_capacity = EVO_QUEUE_NONE);
    evo_promise *promise;
    evo_future *futures[] = {create_temporary(false), create_temporary(true),
                             evo_promise_new(fixture.bridge, &promise, NULL, NULL)};
    struct outcome outcome;
    capture_outcome(&outcome, evo_all(fixture.bridge, futures, COUNT_OF(futures)));
    await_idle(fixture.pool);
    CHECK_EQ(count_entries("."), 2);
    block_workers(fixture.pool, 2);
    evo_promise_complete(promise, -EIO, NULL, NULL);
    CHECK_EQ(await_completion(&outcome), -EIO);
    AWAIT(count_entries(".") == 0);
    gate_open(&fixture.gate);
}

FS_TEST(temporary_entry_is_removed_if_the_bridge_is_freed_before_delivery)
{
    struct outcome outcomes[2];
    for (int is_directory = 0; is_directory < 2; is_directory++)
        capture_outcome(&outcomes[is_directory], create_temporary(is_directory));
    await_idle(fixture.pool);
    CHECK_EQ(count_entries("."), 2);
    free_bridge();
    AWAIT(count_entries(".") == 0);
}

FS_TEST(temporary_entry_is_kept_once_a_stage_has_received_its_name)
{
    for (int is_directory = 0; is_directory < 2; is_directory++) {
        evo_future *loop_chain =
            evo_then_loop(create_temporary(is_directory), fail_without_taking_value, NULL);
        CHECK_EQ(await_status(loop_chain), -EPROTO);
        evo_future *pool_chain = evo_then_pool(create_temporary(is_directory), fixture.pool,
                                               fail_without_taking_value, NULL);
        CHECK_EQ(await_status(pool_chain), -EPROTO);
    }
    run_loop();
    CHECK_EQ(count_entries("."), 4);
}
