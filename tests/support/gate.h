/* A gate blocks workers at a known point, so that tests need no sleeps. */
#ifndef TESTS_GATE_H
#define TESTS_GATE_H

#include <evoffload/task.h>
#include <pthread.h>

struct gate {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int arrival_count;
    bool open;
};

#define GATE_CLOSED                                                                                \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, false                              \
    }

/* Increments the arrival count, then blocks until `gate` is open. */
void gate_pass(struct gate *gate);
/* A work function that calls gate_pass(), ignores cancellation and returns 0. */
int run_gated_task(evo_task *task, void *gate);
void gate_await_arrivals(struct gate *gate, int arrival_count);
int gate_get_arrival_count(struct gate *gate);
void gate_open(struct gate *gate);
/* Closes `gate` and resets its arrival count. No thread may be waiting at `gate`. */
void gate_close(struct gate *gate);

#endif
