/* Caller-owned requests. tests/stress/pool_faults_test.c checks that they do not allocate. */
#include "support/fixture.h"

#include <stdlib.h>

static void submit_spy_request(evo_pool *pool, evo_request *request, struct spy *spy)
{
    CHECK_EQ(evo_request_submit(fixture.bridge, pool, request, run_spy, record_spy_completion, spy),
             0);
}

LOOP_TEST(requests_wait_for_a_full_pool_in_fifo_order_under_every_policy)
{
    const evo_rejection policies[] = {EVO_REJECT_ABORT, EVO_REJECT_DISCARD,
                                      EVO_REJECT_DISCARD_OLDEST, EVO_REJECT_CALLER_RUNS};
    for (int policy_index = 0; policy_index < COUNT_OF(policies); policy_index++) {
        evo_pool *pool = create_busy_pool(1, policies[policy_index]);
        evo_request requests[5] = {0};
        struct spy spies[5] = {0};
        for (int i = 0; i < COUNT_OF(requests); i++)
            submit_spy_request(pool, &requests[i], &spies[i]);
        drain_gate(pool);
        run_loop();
        for (int i = 0; i < COUNT_OF(requests); i++) {
            CHECK_COMPLETED(spies[i], 1, 0);
            CHECK(i == 0 || spies[i - 1].run_sequence < spies[i].run_sequence);
        }
    }
}

LOOP_TEST(cancelling_a_request_reports_its_state_and_completes_it_once)
{
    evo_pool *pool = POOL(.core_threads = 1, .max_threads = 1, .queue_capacity = 1);
    evo_request requests[3] = {0};
    struct spy spies[3] = {{.waits_for_cancel = true, .result = 5}};
    CHECK_EQ(evo_request_cancel(&requests[0]), EVO_WAS_FINISHED);
    for (int i = 0; i < COUNT_OF(requests); i++)
        submit_spy_request(pool, &requests[i], &spies[i]);
    AWAIT(read_counter(&spies[0].run_count) == 1);
    CHECK_EQ(evo_request_cancel(&requests[2]), EVO_WAS_QUEUED);
    CHECK_EQ(evo_request_cancel(&requests[1]), EVO_WAS_QUEUED);
    CHECK_EQ(evo_request_cancel(&requests[0]), EVO_WAS_RUNNING);
    CHECK_EQ(spies[1].completion_count, 0);
    await_idle(pool);
    unblock_and_free_pool(pool);
    CHECK_EQ(evo_request_cancel(&requests[0]), EVO_WAS_FINISHED);
    run_loop();
    CHECK_COMPLETED(spies[0], 1, 5);
    CHECK_COMPLETED(spies[1], 0, EVO_ECANCELED);
    CHECK_COMPLETED(spies[2], 0, EVO_ECANCELED);
    CHECK_EQ(evo_request_cancel(&requests[0]), EVO_WAS_FINISHED);
}

LOOP_TEST(the_errors_of_a_request_arrive_asynchronously_in_its_completion)
{
    evo_request requests[3] = {0};
    struct spy spies[3] = {0};
    submit_spy_request(NULL, &requests[0], &spies[0]);
    CHECK(log_contains_and_clear("pool is NULL"));
    CHECK_LOGGED_ERROR(evo_request_submit(fixture.bridge, fixture.pool, &requests[1], NULL,
                                          record_spy_completion, &spies[1]),
                       0, "work is NULL");
    CHECK_EQ(evo_pool_shutdown(fixture.pool), 0);
    submit_spy_request(fixture.pool, &requests[2], &spies[2]);
    for (int i = 0; i < COUNT_OF(requests); i++)
        CHECK(evo_request_cancel(&requests[i]) == EVO_WAS_FINISHED && !spies[i].completion_count);
    run_loop();
    CHECK_COMPLETED(spies[0], 0, -EINVAL);
    CHECK_COMPLETED(spies[1], 0, -EINVAL);
    CHECK_COMPLETED(spies[2], 0, EVO_ESHUTDOWN);
}

LOOP_TEST(submitting_a_request_that_is_in_use_or_has_no_completion_is_an_error)
{
    evo_request request = {0};
    struct spy spy = {0};
    CHECK_LOGGED_ERROR(
        evo_request_submit(fixture.bridge, fixture.pool, &request, run_spy, NULL, &spy), -EINVAL,
        "done is NULL");
    submit_spy_request(fixture.pool, &request, &spy);
    CHECK_LOGGED_ERROR(evo_request_submit(fixture.bridge, fixture.pool, &request, run_spy,
                                          record_spy_completion, &spy),
                       -EBUSY, "is in use");
    CHECK_LOGGED_ERROR(evo_request_cancel(NULL), -EINVAL, "request is NULL");
    run_loop();
    CHECK_COMPLETED(spy, 1, 0);
}

struct repeating_request {
    evo_request request;
    evo_bridge *bridge;
    evo_pool *pool;
    int remaining_count;
    int *statuses;
};

static void resubmit_or_free(int status, void *arg)
{
    struct repeating_request *owner = arg;
    *owner->statuses++ = status;
    if (--owner->remaining_count == 0)
        free(owner);
    else
        CHECK_EQ(evo_request_submit(owner->bridge, owner->pool, &owner->request, run_no_op,
                                    resubmit_or_free, owner),
                 0);
}

static void start_repeating_request(evo_pool *pool, int statuses[2])
{
    struct repeating_request *owner = malloc(sizeof *owner);
    REQUIRE(owner);
    *owner = (struct repeating_request){
        .bridge = fixture.bridge, .pool = pool, .remaining_count = 2, .statuses = statuses};
    CHECK_EQ(evo_request_submit(fixture.bridge, pool, &owner->request, run_no_op, resubmit_or_free,
                                owner),
             0);
}

LOOP_TEST(a_completion_may_resubmit_or_free_its_request_even_while_the_bridge_is_freed)
{
    int statuses[2] = {1, 1};
    start_repeating_request(fixture.pool, statuses);
    run_loop();
    CHECK(statuses[0] == 0 && statuses[1] == 0);
    start_repeating_request(create_full_pool(EVO_REJECT_ABORT), statuses);
    free_bridge();
    CHECK(statuses[0] == EVO_ECANCELED && statuses[1] == EVO_ESHUTDOWN);
}
