/* A workload is a set of client threads, some with an event loop and some without ("plain"), that
 * use one environment concurrently until `stopping` is set. */
#ifndef STRESS_WORKLOAD_H
#define STRESS_WORKLOAD_H

#include "stress/round.h"

enum {
    LOOP_CLIENT_COUNT = 3,
    PLAIN_CLIENT_COUNT = 2,
    CLIENT_COUNT = LOOP_CLIENT_COUNT + PLAIN_CLIENT_COUNT,
    MAX_BATCH_SIZE = 4096
};

/* The expected and observed behaviour of one task. */
struct task_record {
    struct client *client;
    uint64_t rng_state;
    enum target target;
    int result; /* The return value of run_recorded_task(). */
    bool accepted;
    /* Submitted by evo_execute(), so there is no completion callback: the work function records
     * success, and the pool's on_error hook records failure. */
    bool is_fire_and_forget;
    int run_count, completion_count;
};

struct client {
    struct workload *workload;
    pthread_t thread;
    uint64_t rng_state;
    struct round_totals round_totals;
    int64_t verified_task_count, io_operation_count;
    struct task_record task_records[MAX_BATCH_SIZE];
    atomic_int fire_and_forget_done_count;
    struct client *post_slots[61];
    int sent_post_count, received_post_count;
};

struct workload {
    struct environment environment;
    uint64_t rng_state;
    /* The loop of the thread in workload_run(). It receives the clients' evo_post() calls. */
    struct event_base *base;
    evo_bridge *bridge;
    /* Most tasks go to FIRST_POOL, and the pools are rarely reconfigured. */
    bool concentrates_load;
    atomic_bool has_accepted_task; /* Set once a pool has accepted a task_record. */
    atomic_bool stopping;
    atomic_int active_client_count;
    struct client clients[CLIENT_COUNT];
};

struct workload_totals {
    evo_pool_stats pools;
    int64_t task_count, graph_count, schedule_count, post_count, io_operation_count;
};

/* workload.c. Runs for at least `tick_count` milliseconds after the first task is accepted, calling
 * `on_tick` (may be NULL) on this thread's loop. Then verifies all records and adds the counts to
 * `totals`. */
void workload_run(uint64_t seed, int tick_count, void (*on_tick)(struct workload *workload),
                  struct workload_totals *totals);

/* task_record.c */
struct task_record *task_record_new(struct client *client, int index);
int run_recorded_task(evo_task *task, void *arg);
void record_task_completion(int status, void *arg);
void record_submit_status(struct task_record *task_record, int status);
void verify_task_records(struct client *client, int record_count);

/* client_*.c. Each function runs one batch of operations and verifies the results. */
void run_stream_batch(struct client *client);
void run_io_batch(struct client *client);
void run_plain_batch(struct client *client);

#endif
