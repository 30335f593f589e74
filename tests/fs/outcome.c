#include "fs/outcome.h"

#include "support/proc.h"

_Thread_local bool is_adding_capture_stage;

static int take_value(evo_task *task, void *arg)
{
    struct outcome *outcome = arg;
    outcome->value = evo_task_take_value(task);
    return 0;
}

static void record_completion(int status, void *arg)
{
    struct outcome *outcome = arg;
    CHECK(!outcome->is_complete);
    outcome->is_complete = true;
    outcome->status = status;
}

evo_future *capture_status(struct outcome *outcome, evo_future *future)
{
    *outcome = (struct outcome){0};
    int status = evo_finally(future, record_completion, outcome);
    CHECK(!outcome->is_complete && !outcome->value);
    if (status < 0)
        record_completion(status, outcome);
    return future;
}

evo_future *capture_outcome(struct outcome *outcome, evo_future *future)
{
    is_adding_capture_stage = true;
    future = evo_then_loop(future, take_value, outcome);
    is_adding_capture_stage = false;
    return capture_status(outcome, future);
}

int await_completion(struct outcome *outcome)
{
    while (!outcome->is_complete) {
        bool loop_has_work = event_base_loop(fixture.base, EVLOOP_ONCE) == 0;
        REQUIRE(loop_has_work || outcome->is_complete);
    }
    return outcome->status;
}

struct outcome await_outcome(evo_future *future)
{
    struct outcome outcome;
    capture_outcome(&outcome, future);
    await_completion(&outcome);
    return outcome;
}

int await_status(evo_future *future)
{
    struct outcome outcome;
    capture_status(&outcome, future);
    return await_completion(&outcome);
}

void *await_value(evo_future *future)
{
    struct outcome outcome = await_outcome(future);
    REQUIRE(CHECK_EQ(outcome.status, 0) && outcome.value);
    return outcome.value;
}

int cancel_at_gate(evo_future *future)
{
    struct outcome outcome;
    capture_status(&outcome, future);
    gate_await_arrivals(&fixture.gate, 1);
    CHECK_EQ(evo_cancel(future), EVO_WAS_RUNNING);
    gate_open(&fixture.gate);
    await_completion(&outcome);
    gate_close(&fixture.gate);
    return outcome.status;
}

bool is_invalid_argument(const void *result, const char *expected_message)
{
    bool is_rejected = !result && errno == EINVAL && log_contains(expected_message);
    log_capture_start();
    return is_rejected;
}

static uint64_t initial_descriptor_mask;

void open_leak_checked_fixture(void)
{
    initial_descriptor_mask = proc_get_descriptor_mask();
    fixture_open_loop();
}

void close_leak_checked_fixture(void)
{
    fixture_close();
    AWAIT(proc_get_descriptor_mask() == initial_descriptor_mask);
}
