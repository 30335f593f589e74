/* The ways in which one chain can wait for another, for tests that must hold for each of them. */
#ifndef TESTS_FUTURE_NESTING_H
#define TESTS_FUTURE_NESTING_H

#include "future/stages.h"

enum nesting {
    NESTING_COMPOSE,
    NESTING_RETRY,
    NESTING_USING,
    NESTING_FOR_EACH,
    NESTING_ALL,
    NESTING_RACE,
    NESTING_TIMEOUT,
    NESTING_COUNT
};

/* One pool stage that runs `work` with `arg`, nested in the way that `nesting` names. */
struct nested_task {
    enum nesting nesting;
    evo_pool *pool;
    evo_work_fn work;
    void *arg;
    bool was_submitted;
};

/* Adds a loop stage to `future` that composes `nested_task`. */
evo_future *add_nested_task(evo_future *future, struct nested_task *nested_task);

#endif
