/* The fixture of most core tests: a closed gate, a captured log, pools that record their unobserved
 * failures, and optionally a loop. All are released after the test. */
#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H

#include "support/log_capture.h"
#include "support/spy.h"

#include <errno.h>
#include <event2/event.h>
#include <evoffload/bridge.h>
#include <evoffload/job.h>
#include <string.h>

enum { FIXTURE_MAX_POOLS = 8 };

struct failure {
    int count;
    /* These fields describe the most recent failure. */
    int status;
    void *arg;
    char label[EVO_NAME_SIZE];
};

extern struct fixture {
    struct gate gate;
    evo_pool *pools[FIXTURE_MAX_POOLS];
    /* Set only in a LOOP_TEST. `pool` is named "fixture" and has four threads. */
    struct event_base *base;
    evo_bridge *bridge;
    evo_pool *pool;
} fixture;

void fixture_open(void);
void fixture_open_loop(void);
/* Takes ownership of `base`. */
void fixture_open_with_base(struct event_base *base);
void fixture_close(void);
void fixture_run_on_each_backend(void (*test)(void));

#define TEST_WITH_FIXTURE(test_macro, name, open_fixture)                                          \
    static void name##_body(void);                                                                 \
    test_macro(name)                                                                               \
    {                                                                                              \
        open_fixture();                                                                            \
        name##_body();                                                                             \
        fixture_close();                                                                           \
    }                                                                                              \
    static void name##_body(void)

#define POOL_TEST(name) TEST_WITH_FIXTURE(TEST, name, fixture_open)
#define LOOP_TEST(name) TEST_WITH_FIXTURE(TEST, name, fixture_open_loop)

/* A LOOP_TEST that runs once each on epoll, poll and select. */
#define BACKEND_TEST(name) FIXTURE_TEST(fixture_run_on_each_backend, name)

/* Creates a pool or lane that fixture_close() frees, unless it is passed to unblock_and_free_pool()
 * or disown_pool(). */
evo_pool *fixture_create_pool(evo_pool_config config);
evo_pool *fixture_create_lane(evo_pool *pool, evo_lane_config config);
#define POOL(...) fixture_create_pool((evo_pool_config){__VA_ARGS__})
#define LANE(pool, ...) fixture_create_lane(pool, (evo_lane_config){__VA_ARGS__})
evo_pool *disown_pool(evo_pool *pool);
/* Opens `fixture.gate` and frees `pool`, which waits for its tasks to finish. */
void unblock_and_free_pool(evo_pool *pool);

/* Blocks `worker_count` more workers of `pool` at `fixture.gate`. */
void block_workers(evo_pool *pool, int worker_count);
/* Creates a pool with one worker, blocked at `fixture.gate`, and an empty queue. */
evo_pool *create_busy_pool(int queue_capacity, evo_rejection rejection);
/* Creates a pool with one worker, blocked at `fixture.gate`, and no queue. */
evo_pool *create_full_pool(evo_rejection rejection);
/* Submits tasks that block at `fixture.gate` until `pool` returns EVO_EFULL. Returns the number
 * accepted. */
int fill_pool(evo_pool *pool);
/* Opens `fixture.gate`, waits until `pool` is idle, and closes the gate again. */
void drain_gate(evo_pool *pool);

evo_pool_config get_pool_config(evo_pool *pool);
/* Also checks that `submitted` equals the sum of the per-state counts. */
evo_pool_stats get_pool_stats(evo_pool *pool);
void await_idle(evo_pool *pool);
/* Returns the failures reported to the `on_error` hook of the fixture's pools. */
struct failure get_unobserved_failures(void);

evo_job *submit_job(evo_pool *pool, evo_work_fn work, void *arg);
/* Waits for a job, frees it and returns its status. */
int finish_job(evo_job *job);
int run_on_pool(evo_pool *pool, evo_work_fn work, void *arg);

/* Dispatches the loop until no operation is in flight. */
void run_loop(void);
/* Runs the callbacks that are ready, without blocking. */
void run_loop_once(void);
void free_bridge(void);
void offload_spy(evo_pool *pool, struct spy *spy);
/* Calls `callback` from a libevent timer on `fixture.base`. */
void call_after_ms(int delay_ms, event_callback_fn callback, void *arg);
/* Opens `fixture.gate` from a libevent timer. */
void open_gate_after_ms(int delay_ms);

/* Checks that `call` returns `status` (or NULL with errno set to -`status`), and logs a line that
 * contains `text`. */
#define CHECK_LOGGED_ERROR(call, status, text)                                                     \
    (CHECK_EQ(call, status), CHECK(log_contains_and_clear(text)))
#define CHECK_LOGGED_NULL(call, status, text)                                                      \
    (errno = 0, CHECK((call) == NULL), CHECK_EQ(-errno, status),                                   \
     CHECK(log_contains_and_clear(text)))

#define RUN_LOOP_UNTIL(condition) AWAIT((run_loop_once(), (condition)))

#endif
