#include "future/stages.h"

struct producer {
    evo_promise *promise;
    int status;
    struct token value;
    atomic_int cancel_count;
    int result;
};

static void record_cancel(void *producer)
{
    CHECK(evo_on_loop_thread());
    increment_counter(&((struct producer *)producer)->cancel_count);
}

static evo_future *create_promise(struct producer *producer)
{
    return evo_promise_new(fixture.bridge, &producer->promise, record_cancel, producer);
}

static void *complete_promise(void *arg)
{
    struct producer *producer = arg;
    producer->result =
        evo_promise_complete(producer->promise, producer->status, &producer->value, token_destroy);
    return NULL;
}

static void *complete_after_delay(void *producer)
{
    sleep_ms(3);
    return complete_promise(producer);
}

BACKEND_TEST(a_promise_keeps_the_loop_alive_until_another_thread_completes_it)
{
    struct producer producer = {0};
    struct spy next_stage = {0};
    evo_future *future = add_pool_stage(create_promise(&producer), &next_stage);
    pthread_t thread = thread_start(complete_after_delay, &producer);
    CHECK_EQ(run_chain(future), 0);
    thread_join(thread);
    CHECK(producer.result == 0 && producer.cancel_count == 0);
    CHECK(next_stage.value == &producer.value && producer.value.destroy_count == 1);
}

LOOP_TEST(a_promise_completed_on_the_loop_continues_its_chain_later)
{
    struct producer producer = {.status = -EIO};
    struct spy recovery = {0};
    seal_with_spy(add_loop_recovery(create_promise(&producer), &recovery), &recovery);
    complete_promise(&producer);
    CHECK_EQ(recovery.run_count, 0);
    run_loop();
    CHECK(recovery.error == -EIO && recovery.value == &producer.value);
}

LOOP_TEST(a_dropped_promise_fails_its_chain)
{
    struct producer producer = {0};
    evo_future *future = create_promise(&producer);
    evo_promise_free(producer.promise);
    CHECK_EQ(run_chain(future), EVO_EDROPPED);
    CHECK_EQ(producer.cancel_count, 0);
}

LOOP_TEST(a_cancelled_chain_notifies_the_producer_without_waiting_for_it)
{
    struct producer producer = {0};
    evo_future *future = create_promise(&producer);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(producer.cancel_count, 1);
    run_on_new_thread(complete_promise, &producer);
    CHECK(producer.result == EVO_ECANCELED && producer.value.destroy_count == 1);
}

LOOP_TEST(a_promise_needs_no_cancel_hook_and_can_be_dropped_after_a_timeout)
{
    evo_promise *promise;
    evo_future *future = evo_promise_new(fixture.bridge, &promise, NULL, NULL);
    CHECK_EQ(run_chain(evo_timeout(future, 1)), EVO_ETIMEDOUT);
    evo_promise_free(promise);
}

LOOP_TEST(cancel_does_not_call_the_hook_of_a_completed_promise)
{
    struct producer producer = {0};
    evo_future *future = create_promise(&producer);
    complete_promise(&producer);
    CHECK_EQ(evo_cancel(future), EVO_WAS_FINISHED);
    CHECK_EQ(run_chain(future), 0);
    CHECK(producer.cancel_count == 0 && producer.value.destroy_count == 1);
}

/* A producer may free its state on completion, so a later hook call would be a use after free. */
LOOP_TEST(the_cancel_hook_never_runs_after_the_producer_has_completed)
{
    struct producer producer = {0};
    evo_future *future = create_promise(&producer);
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    complete_promise(&producer);
    int cancel_count = producer.cancel_count;
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK(producer.cancel_count == cancel_count && producer.value.destroy_count == 1);
}

static void complete_in_cancel_hook(void *producer)
{
    complete_promise(producer);
}

LOOP_TEST(the_cancel_hook_may_complete_the_promise)
{
    struct producer producer = {0};
    evo_future *future =
        evo_promise_new(fixture.bridge, &producer.promise, complete_in_cancel_hook, &producer);
    CHECK_EQ(run_chain(evo_timeout(future, 0)), EVO_ETIMEDOUT);
    CHECK(producer.result == EVO_ECANCELED && producer.value.destroy_count == 1);
}

LOOP_TEST(a_promise_outlives_its_bridge)
{
    struct producer producer = {0};
    struct spy completion = {0};
    seal_with_spy(create_promise(&producer), &completion);
    free_bridge();
    CHECK_COMPLETED(completion, 0, EVO_ECANCELED);
    CHECK_EQ(producer.cancel_count, 1);
    complete_promise(&producer);
    CHECK(producer.result == EVO_ECANCELED && producer.value.destroy_count == 1);
}

static int complete_on_worker(evo_task *task, void *producer)
{
    (void)task;
    gate_pass(&fixture.gate);
    complete_promise(producer);
    return 0;
}

LOOP_TEST(a_completion_that_races_with_cancel_or_bridge_free_has_one_consistent_result)
{
    gate_open(&fixture.gate);
    for (int iteration = 0; iteration < 600; iteration++) {
        struct producer producer = {0};
        struct spy completion = {0};
        evo_future *future = create_promise(&producer);
        seal_with_spy(future, &completion);
        CHECK_EQ(evo_execute(fixture.pool, complete_on_worker, &producer), 0);
        gate_await_arrivals(&fixture.gate, iteration + iteration % 3 / 2);
        if (iteration % 2)
            CHECK(evo_cancel(future) > 0);
        free_bridge();
        await_idle(fixture.pool);
        CHECK_COMPLETED(completion, 0, producer.result);
        CHECK(producer.value.destroy_count == 1 && producer.cancel_count <= (producer.result != 0));
        fixture.bridge = evo_bridge_new(fixture.base);
    }
}
