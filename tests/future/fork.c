/* Behaviour of inherited chains in a forked child. These tests start no threads. */
#include "future/stages.h"

static bool fork_child(void)
{
    return harness_fork_child(__FILE__, __LINE__);
}

LOOP_TEST(a_child_can_use_a_reference_after_it_has_freed_the_bridge)
{
    evo_future *future = evo_future_ref(create_pending());
    if (fork_child()) {
        free_bridge();
        CHECK_EQ(evo_cancel(future), EVO_EFORKED);
        evo_future_unref(future);
        harness_exit_child(false);
    }
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    evo_future_unref(future);
}

struct fork_state {
    bool frees_bridge, is_child;
};

static void fork_and_return(int status, void *arg)
{
    (void)status;
    struct fork_state *fork_state = arg;
    fork_state->is_child = fork_child();
    if (fork_state->is_child && fork_state->frees_bridge)
        free_bridge();
    if (fork_state->is_child)
        event_base_loopbreak(fixture.base);
}

LOOP_TEST(a_child_forked_in_a_callback_runs_no_pending_parent_callbacks)
{
    for (int frees_bridge = 0; frees_bridge < 2; frees_bridge++) {
        struct fork_state fork_state = {.frees_bridge = frees_bridge};
        atomic_int call_count = 0;
        /* Post fast callbacks first, so that the dispatch does not read the clock after the
         * fork. */
        for (int i = 0; i < 4; i++)
            CHECK_EQ(evo_post(fixture.bridge, count_success, &call_count), 0);
        CHECK_EQ(evo_post(fixture.bridge, fork_and_return, &fork_state), 0);
        CHECK_EQ(evo_post(fixture.bridge, count_success, &call_count), 0);
        event_base_dispatch(fixture.base);
        CHECK_EQ(call_count, fork_state.is_child ? 4 : 5);
        if (fork_state.is_child)
            harness_exit_child(false);
    }
}

LOOP_TEST(a_child_forked_during_bridge_free_runs_no_pending_parent_callbacks)
{
    struct fork_state fork_state = {0};
    atomic_int call_count = 0;
    CHECK_EQ(evo_post(fixture.bridge, fork_and_return, &fork_state), 0);
    CHECK_EQ(evo_post(fixture.bridge, count_success, &call_count), 0);
    free_bridge();
    CHECK_EQ(call_count, fork_state.is_child ? 0 : 1);
    CHECK(!evo_on_loop_thread());
    if (fork_state.is_child)
        harness_exit_child(false);
}
