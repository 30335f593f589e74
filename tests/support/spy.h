/* Work functions, callbacks and values that record their calls. The counters are relaxed, so they
 * add no ordering that could hide a race in the library from ThreadSanitizer. */
#ifndef TESTS_SPY_H
#define TESTS_SPY_H

#include "support/await.h"
#include "support/gate.h"

#include <stdatomic.h>

/* Increments `counter` and returns its new value. */
int increment_counter(atomic_int *counter);
int read_counter(const atomic_int *counter);
/* Returns a strictly increasing number, to compare the order of events. */
int get_next_sequence_number(void);

/* A value with a destructor. */
struct token {
    atomic_int destroy_count;
    int destroy_sequence;
    pthread_t destroy_thread;
};

void token_destroy(void *token);

struct spy {
    /* Inputs: the actions of run_spy(), in order. */
    struct token *output_token; /* Set as the task's value, unless NULL. */
    bool waits_for_cancel;      /* Sleep until the task is cancelled. */
    struct gate *gate;          /* Block at this gate, ignoring cancellation. */
    int result;

    /* Recorded by run_spy(). */
    atomic_int run_count;
    atomic_int return_count;
    int run_sequence;
    int64_t run_time_ns;
    pthread_t run_thread;
    void *value;
    int error;
    bool cancelled;

    /* Recorded by record_spy_completion(). */
    atomic_int completion_count;
    int completion_sequence;
    pthread_t completion_thread;
    int status;
};

int run_spy(evo_task *task, void *spy);
/* Also checks that run_spy() is not running for `spy`. */
void record_spy_completion(int status, void *spy);

/* Checks that `spy` ran `expected_run_count` times, and completed once, on this thread, with
 * `final_status`. */
#define CHECK_COMPLETED(spy, expected_run_count, final_status)                                     \
    (CHECK_EQ(read_counter(&(spy).run_count), expected_run_count),                                 \
     CHECK_EQ(read_counter(&(spy).completion_count), 1),                                           \
     CHECK(is_current_thread((spy).completion_thread)), CHECK_EQ((spy).status, final_status))

int run_no_op(evo_task *task, void *unused);
/* Each increments the atomic_int that `counter` points to. */
int count_work(evo_task *task, void *counter);
void count_success(int status, void *counter);
void count_call(void *counter);

#endif
