/* A cell of the composition matrix: one row, under one wrapper and one condition, on one kind of
 * pool. Each cell has its own pool, and its own thread and bridge for each loop. */
#ifndef TESTS_MATRIX_CELL_H
#define TESTS_MATRIX_CELL_H

#include "matrix/row.h"
#include "support/gate.h"

enum { MAX_WORKER_GATES = 8, CELL_NAME_SIZE = 128 };

/* One loop's chain: the row's call inside the cell's wrapper. */
struct chain {
    struct call call; /* Must be first: the chain's context pointer is used as both types. */
    struct cell *cell;
    pthread_t loop_thread;
    char label[EVO_NAME_SIZE];
    evo_future *future; /* The wrapper's future, until its final callback. */

    /* The condition sets these before start_chain(). */
    bool waits_for_capacity;
    bool is_shed;              /* The chain gets a finish deadline that has already passed. */
    bool has_queue_deadline;   /* The call gets a queue deadline that has already passed. */
    bool is_cancelled_at_call; /* start_call() cancels the chain before it returns. */
    bool stays_unsealed;       /* The condition calls seal_chain(). */
    bool omits_value_check;    /* No stage is added after the call. */

    bool is_in_library_call; /* No final callback may run while this is true. */
    int call_count, attempt_count, value_count, progress_count, completion_count;
    int status;
    atomic_int task_count, context_destroy_count;
    struct outcome expected;
};

struct wrapper {
    const char *name;
    /* `arg` is the struct chain. Calls start_call() once, immediately or later. */
    evo_start_fn start;
    bool uses_lane;
    unsigned traits; /* The row traits that the wrapper adds. */
};

struct condition {
    const char *name;
    /* Runs on each loop's thread, and returns the expected outcome. */
    struct outcome (*run)(struct chain *chain);
    /* The condition applies to the rows that have all `required_traits` and no `excluded_traits`.
     */
    unsigned required_traits, excluded_traits;
    bool blocks_later_steps; /* See `must_block_later_steps`. */
    bool uses_several_loops;
    bool omits_context; /* The wrapper is called directly, outside any evo_begin() chain. */
};

struct pool_kind {
    const char *name;
    evo_pool_config config; /* Must set `max_threads`. */
};

struct cell {
    const struct row *row;
    const struct wrapper *wrapper;
    const struct condition *condition;
    const struct pool_kind *pool_kind;
    const struct row_exception *exception; /* The one that matches this cell, or NULL. */

    evo_pool *pool, *lane;
    struct chain chains[MAX_LOOPS];
    /* Each block_workers() uses the next gate. */
    struct gate worker_gates[MAX_WORKER_GATES];
    int worker_gate_count;
    /* If `pauses_tasks` is set, each task of a chain waits at `task_gate` after its work. */
    struct gate task_gate;
    atomic_bool pauses_tasks;
    /* The pool of an ordered call's predecessors, whose worker waits at `predecessor_gate`. */
    evo_pool *predecessor_pool;
    struct gate predecessor_gate;
    struct gate loop_gates[2];    /* For conditions that synchronize several loops. */
    uint64_t own_rejection_count; /* Rejections that fill_pool() caused. */
    int pending_shutdown_count;
};

/* Each array ends with an element whose `name` is NULL. */
extern const struct wrapper wrappers[];
extern const struct condition conditions[];
extern const struct pool_kind pool_kinds[];

/* table.c */
extern const struct row *rows[];
extern int row_count;

/* cell.c */
void run_cell(struct cell *cell);
/* Returns true if the cell's row or wrapper has any of `traits`. */
bool has_trait(const struct chain *chain, unsigned traits);
evo_pool_stats get_cell_stats(const struct cell *cell);
/* Blocks every worker, and the lane if there is one, until release_workers(). */
void block_workers(struct cell *cell);
void release_workers(struct cell *cell);
void await_idle_pool(const struct cell *cell);
/* Blocks the workers, and fills the queue of the pool or the backlog of the lane. */
void fill_pool(struct cell *cell);

/* chain.c */
/* Begins the chain. Unless the condition omits the context, the wrapper starts in a loop stage. */
void start_chain(struct chain *chain);
void seal_chain(struct chain *chain);
/* Calls the row's function. `arg` is the struct chain. */
evo_future *start_call(evo_bridge *bridge, void *arg);
/* Checks that the calling thread is working for `chain`. */
void check_context(const struct chain *chain);
/* Runs the loop until it has no completions to deliver. */
void deliver_completions(struct chain *chain);
void await_final_callback(struct chain *chain);

#endif
