/* A round is the lifetime of one event loop: it runs random graphs and schedules, applies random
 * actions to them, tears the loop down in one of several ways, and verifies the results. The
 * records stay allocated until verification, so that a stage that runs too late fails a check.
 *
 * Only the library's ordering guarantees synchronize the non-atomic fields, so ThreadSanitizer
 * checks those guarantees. */
#ifndef STRESS_ROUND_H
#define STRESS_ROUND_H

#include "stress/plan.h"

#include <pthread.h>

enum { MAX_GRAPHS = 10, MAX_SCOPES = 2, MAX_SCHEDULES = 2 };

/* A value that one step passes to the next. */
struct tracked_value {
    struct graph *graph;
    uint64_t digest;
    evo_destroy_fn destroy;
    bool has_no_owner;   /* No chain took ownership, so no chain waits for `destroy`. */
    bool outlived_graph; /* Destroyed after the graph's completion callback. */
    atomic_int create_count, destroy_count;
};

struct step_run {
    const struct step *step;
    struct chain_run *chain;
    int index;
    /* TIMEOUT steps divide a chain into segments. Stages of one segment never run concurrently. */
    int segment;
    int run_count;
    struct tracked_value tracked_value;
};

/* One execution of a plan. A RETRY step creates one per attempt. */
struct chain_run {
    struct chain_run *next;
    struct chain_run *parent;
    struct graph *graph;
    const struct plan *plan;
    int attempt;
    int added_step_count;
    struct step_run steps[MAX_STEPS];
    struct segment {
        int next_index;
        int64_t not_before_ns;
    } segments[MAX_STEPS];
    uint64_t progress_sent, progress_received;
    int started_child_count;
    int release_count;
    evo_promise *promise;
    int cancel_callback_count;
    atomic_int started_producer_count, finished_producer_count;
};

struct scope_run {
    struct round *round;
    evo_scope *scope;
    bool closed;
    int drain_callback_count;
};

struct graph {
    struct round *round;
    struct graph_plan graph_plan;
    struct chain_run *chains;
    struct chain_run *root_chain;
    struct scope_run *scope;
    evo_future *future; /* A counted reference once `sealed` is true. */
    bool sealed;
    bool keeps_bridge_active;
    /* Result of the first cancellation, or 0 until that call returns. */
    atomic_int cancel_result;
    atomic_int running_count;
    /* Copy of `completion_count` for threads that are not synchronized with the loop thread. */
    atomic_int atomic_completion_count;
    int completion_count;
    bool observed;
    struct outcome observed_outcome;
};

/* The expected and observed behaviour of one evo_schedule. */
struct schedule_run {
    struct round *round;
    evo_schedule *schedule;
    evo_schedule_config config;
    enum target target;
    bool on_bridge;
    int64_t not_before_ns;
    int run_count, failure_count, max_run_count;
    int status;
    atomic_int cancel_result, completion_count;
};

enum teardown { EXITS_WHEN_IDLE, EXITS_AFTER_BRIDGE_RELEASE, BREAKS_LOOP, FREES_IN_CALLBACK };

struct round_options {
    bool owns_environment; /* The round may free pools and abandon their tasks. */
    bool injects_faults;   /* Allocations and thread starts fail at random. */
};

struct round_totals {
    int64_t graph_count, stage_count, value_count;
    int64_t predicted_count, exact_prediction_count, cancelled_count, schedule_count;
};

struct round {
    struct environment *environment;
    struct round_options options;
    struct round_totals *round_totals;
    uint64_t rng_state; /* Used only by the loop thread. */
    struct event_base *base;
    evo_bridge *bridge;
    pthread_t loop_thread;
    enum teardown teardown;
    bool freeing;
    int library_call_depth; /* Must be 0 in callbacks: none may run inside a library call. */
    int remaining_post_count;
    int pending_shutdown_count;
    int graph_count, max_graph_count;
    struct graph graphs[MAX_GRAPHS];
    struct scope_run scopes[MAX_SCOPES];
    struct schedule_run schedule_runs[MAX_SCHEDULES];
};

/* round.c */
void round_run(struct environment *environment, uint64_t seed, struct round_options options,
               struct round_totals *round_totals);
void require_loop_callback(const struct round *round);
/* Returns true if fault injection, teardown or rejection can cause `status`, regardless of the
 * plan. */
bool round_allows_error(const struct round *round, int status);

/* random_actions.c */
void run_random_action(struct round *round);

/* graph.c */
void graph_start(struct round *round);
void graph_cancel(struct graph *graph);
void graph_record_cancel(struct graph *graph, int result);
void graph_verify(struct graph *graph);

/* chain.c */
struct chain_run *chain_new(struct graph *graph, struct chain_run *parent, const struct plan *plan);
evo_future *chain_extend(struct chain_run *chain, evo_future *future, int step_count);
evo_future *chain_start_child(struct chain_run *parent, const struct plan *plan, int attempt);
void chain_verify(struct chain_run *chain);

/* stage.c */
int run_stage(evo_task *task, void *step_run);
void stage_record_progress(uint64_t progress, void *chain_run);
void require_graph_active(const struct graph *graph);

/* tracked_value.c */
struct tracked_value *tracked_value_init(struct step_run *run, uint64_t digest);
uint64_t tracked_value_get_digest(const struct tracked_value *tracked_value);
void tracked_value_verify(struct tracked_value *tracked_value);

/* schedule_run.c */
void schedule_run_start(struct schedule_run *schedule_run, struct round *round);
void schedule_run_cancel(struct schedule_run *schedule_run);
void schedule_run_verify(struct schedule_run *schedule_run);

#endif
