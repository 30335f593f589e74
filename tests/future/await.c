/* evo_await(). tests/cxx/coroutines.cpp covers its use by coroutines. */
#include "future/stages.h"

struct awaiter {
    evo_future *next;
    evo_resume_fn resume;
    int stage_result; /* Returned by the awaiting stage if it is nonzero. */
    int resume_count, status;
    void *value;
};

static int record_result(evo_task *task, int status, void *value, evo_destroy_fn destroy, void *arg)
{
    struct awaiter *awaiter = arg;
    CHECK(evo_task_value(task) == NULL);
    awaiter->resume_count++;
    awaiter->status = status;
    awaiter->value = value;
    evo_task_set_value(task, value, destroy);
    return 0;
}

static int await_next(evo_task *task, void *arg)
{
    struct awaiter *awaiter = arg;
    int status = evo_await(task, awaiter->next, awaiter->resume, awaiter);
    return awaiter->stage_result ? awaiter->stage_result : status;
}

static evo_future *start_awaiter(struct awaiter *awaiter)
{
    return evo_then_loop(create_resolved_future(0), await_next, awaiter);
}

LOOP_TEST(resume_receives_any_status_and_the_value_before_the_later_stages)
{
    const int statuses[] = {0, 7, -EIO, EVO_ECANCELED};
    for (int i = 0; i < COUNT_OF(statuses); i++) {
        struct token token = {0};
        struct spy later_stage = {0};
        struct awaiter awaiter = {.next =
                                      evo_ready(fixture.bridge, statuses[i], &token, token_destroy),
                                  .resume = record_result};
        CHECK_EQ(run_chain(add_pool_stage(start_awaiter(&awaiter), &later_stage)), 0);
        CHECK(awaiter.resume_count == 1 && awaiter.status == statuses[i]);
        CHECK(awaiter.value == &token && later_stage.value == &token && token.destroy_count == 1);
    }
}

LOOP_TEST(resume_does_not_run_after_an_error_in_the_awaiting_stage)
{
    struct awaiter awaiter = {
        .next = create_pending(), .resume = record_result, .stage_result = -EIO};
    CHECK_EQ(run_chain(start_awaiter(&awaiter)), -EIO);
    awaiter.next = create_pending();
    awaiter.stage_result = 0;
    evo_future *future = start_awaiter(&awaiter);
    run_loop_once();
    CHECK_EQ(evo_cancel(future), EVO_WAS_QUEUED);
    CHECK_EQ(run_chain(future), EVO_ECANCELED);
    CHECK_EQ(awaiter.resume_count, 0);
}

static int await_again_and_fail(evo_task *task, int status, void *value, evo_destroy_fn destroy,
                                void *arg)
{
    (void)value, (void)destroy;
    CHECK_EQ(status, -EPIPE);
    CHECK_EQ(evo_await(task, create_pending(), record_result, arg), 0);
    return -EIO;
}

LOOP_TEST(resume_does_not_run_after_an_error_in_a_resume_stage_that_received_an_error)
{
    struct awaiter awaiter = {.next = create_resolved_future(-EPIPE),
                              .resume = await_again_and_fail};
    CHECK_EQ(run_chain(start_awaiter(&awaiter)), -EIO);
    CHECK_EQ(awaiter.resume_count, 0);
}

LOOP_TEST(await_with_no_resume_function_fails_the_chain)
{
    struct awaiter awaiter = {.next = create_pending()};
    CHECK_LOGGED_ERROR(run_chain(start_awaiter(&awaiter)), -EINVAL, "resume is NULL");
}
