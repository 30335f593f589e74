/* The pools and lanes that run the random tasks, and the verification of their statistics. */
#ifndef STRESS_ENVIRONMENT_H
#define STRESS_ENVIRONMENT_H

#include "stress/util.h"

#include <evoffload/evoffload.h>

enum target {
    FIRST_POOL,
    SECOND_POOL,
    SERIAL_LANE,
    CONCURRENT_LANE,
    HIGH_PRIORITY_LANE,
    LOW_PRIORITY_LANE,
    TARGET_COUNT,
    BLOCKING_POOL = TARGET_COUNT, /* for tasks that block until they are cancelled */
    PRODUCER_POOL, /* for promise producers; never full, reconfigured or shut down early */
    ON_LOOP
};
enum { POOL_COUNT = SECOND_POOL + 1 };

/* Counts recorded by one pool's hooks and tasks. */
struct pool_counters {
    struct environment *environment;
    atomic_int worker_count;
    atomic_llong started_count, succeeded_count, failed_count, entered_count;
};

struct environment {
    /* Pools have small queues, use every rejection policy, and may be shut down. */
    bool may_reject;
    /* Some tasks, such as file reads, do not call record_task_entry(). */
    bool has_library_tasks;
    void (*on_error)(int status, void *arg);
    evo_pool *targets[ON_LOOP];
    struct pool_counters pool_counters[POOL_COUNT];
    atomic_int running_count[TARGET_COUNT];
    int serial_run_count; /* Not atomic: only SERIAL_LANE synchronizes the writes. */
};

void environment_init(struct environment *environment, uint64_t *rng_state, bool may_reject);
/* Shuts the pools down, compares their statistics with `pool_counters`, and frees them. Adds the
 * statistics to `total` unless it is NULL. */
void environment_destroy(struct environment *environment, evo_pool_stats *total);

/* Randomly reconfigures or inspects `pool`. Thread-safe. */
void reconfigure_or_inspect_pool(struct environment *environment, enum target pool,
                                 uint64_t *rng_state);
void shut_down_pool(struct environment *environment, enum target pool, uint64_t *rng_state);

/* A work function calls these on entry and exit. `may_run_inline` is true only for a task submitted
 * by a thread without an event loop. */
void record_task_entry(struct environment *environment, enum target target, evo_task *task,
                       bool may_run_inline);
void record_task_exit(struct environment *environment, enum target target);

bool is_environment_worker(void);

/* Returns true if a pool can reject or complete a task with `status` without running the task. */
bool is_rejection_status(int status);

#endif
