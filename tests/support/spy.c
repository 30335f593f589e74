#include "support/spy.h"

int increment_counter(atomic_int *counter)
{
    return atomic_fetch_add_explicit(counter, 1, memory_order_relaxed) + 1;
}

int read_counter(const atomic_int *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

int get_next_sequence_number(void)
{
    static atomic_int last_sequence_number;
    return increment_counter(&last_sequence_number);
}

void token_destroy(void *token)
{
    struct token *self = token;
    self->destroy_sequence = get_next_sequence_number();
    self->destroy_thread = pthread_self();
    CHECK_EQ(increment_counter(&self->destroy_count), 1);
}

int run_spy(evo_task *task, void *spy)
{
    struct spy *self = spy;
    self->run_sequence = get_next_sequence_number();
    self->run_time_ns = get_time_ns();
    self->run_thread = pthread_self();
    self->value = evo_task_value(task);
    self->error = evo_task_error(task);
    increment_counter(&self->run_count);
    if (self->output_token)
        evo_task_set_value(task, self->output_token, token_destroy);
    if (self->waits_for_cancel)
        CHECK_EQ(evo_task_sleep(task, EVO_FOREVER), EVO_ECANCELED);
    if (self->gate)
        gate_pass(self->gate);
    self->cancelled = evo_task_cancelled(task);
    increment_counter(&self->return_count);
    return self->result;
}

void record_spy_completion(int status, void *spy)
{
    struct spy *self = spy;
    CHECK_EQ(read_counter(&self->return_count), read_counter(&self->run_count));
    self->completion_sequence = get_next_sequence_number();
    self->completion_thread = pthread_self();
    self->status = status;
    increment_counter(&self->completion_count);
}

int run_no_op(evo_task *task, void *unused)
{
    (void)task;
    (void)unused;
    return 0;
}

int count_work(evo_task *task, void *counter)
{
    (void)task;
    increment_counter(counter);
    return 0;
}

void count_success(int status, void *counter)
{
    CHECK_EQ(status, 0);
    increment_counter(counter);
}

void count_call(void *counter)
{
    increment_counter(counter);
}
