/* Load generators. A load runs once per process, and does not join its threads. */
#ifndef BENCH_LOADS_H
#define BENCH_LOADS_H

#include "harness/meter.h"
#include "peers/peer.h"

typedef struct trial trial;
typedef void load_fn(const trial *trial_config, double metrics[METRIC_COUNT]);

typedef struct workload workload;

typedef struct row {
    const char *name;
    load_fn *run_load;
    operation operation;
    int thread_count; /* 0 for each library's default pools, and in sizing rows. */
    /* Total over all submitters; for a server, the number of connections. */
    int in_flight_count;
    int submitter_count; /* Number of loops, or threads without a loop, that submit jobs. */
    int compute_us;
    int sleep_us;
    /* One job in each group of this size sleeps. If 0, every job sleeps. */
    int sleep_group_size;
    int file_size; /* Size of the fixture file in bytes. 0 selects SAMPLE_SIZE. */
    /* The remaining fields are for sizing rows, in which the contestant determines the pool size.
     */
    const workload *workload; /* NULL in all other rows. */
    bool has_busy_processes;  /* Run one CPU-bound process for each CPU during the trial. */
    const char *plot_title;   /* NULL if the plot has no panel for this row. */
} row;

struct trial {
    const row *row;
    const peer *peer;
    pool_options pool;
    double seconds;
    int job_us; /* The value of --job-us, or 0. */
    bool one_cpu;
};

/* Each completion callback submits the next job. */
load_fn run_closed_loop_load;
/* Threads without a loop submit jobs, with no completion callback. */
load_fn run_producer_load;
/* Each job submits its successor from the worker, so no loop or producer limits the rate. */
load_fn run_resubmit_load;
/* Submits one job per millisecond. */
load_fn run_sparse_load;
/* An HTTP server, and a client in another process. In a sizing row, the loop also answers periodic
 * requests that need no job. */
load_fn run_server_load;

/* Like run_closed_loop_load(), with the row's workload. The loop also serves a periodic timer. */
load_fn run_sizing_load;

/* Runs the HTTP server on loopback `port`, for an external client such as wrk. */
void run_standalone_server(const trial *trial_config, int port);

/* Set-up functions shared by the loads. */
void open_trial_pool(const trial *trial_config);

/* Starts a thread with an event loop. Returns the loop after `on_loop_start` (may be NULL) has run
 * on that thread. */
void *start_loop_thread(const trial *trial_config, void (*on_loop_start)(void *loop, void *owner),
                        void *owner);

/* Starts the threads of run_closed_loop_load(), with `work` as the work function. Each loop calls
 * `on_loop_start` (may be NULL) after it has submitted its initial jobs. */
void start_closed_loops(const trial *trial_config, void (*work)(job *),
                        void (*on_loop_start)(const trial *trial_config, void *loop));

job *create_job(const trial *trial_config, void *loop, void *owner);

static inline void submit_job(const trial *trial_config, job *work_item)
{
    work_item->submit_count++;
    trial_config->peer->start[trial_config->row->operation](work_item);
}

#endif
