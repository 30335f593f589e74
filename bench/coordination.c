/* Compares a chain that uses a keyed mutex, a sequence or a single-flight group with a plain chain.
 * Each chain is one pool task and a final callback, and has a key of its own.
 *
 * usage: bench/coordination [RUN_COUNT] */
#include "harness/base.h"

#include <event2/event.h>
#include <evoffload/evoffload.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREAD_COUNT = 4, MAX_RUN_COUNT = 99, MAX_IN_FLIGHT = 100000, KEY_SIZE = 16 };

struct load {
    int compute_us;
    long in_flight_count, chain_count;
};

struct trial {
    struct load load;
    evo_future *(*start_chain)(struct trial *trial, const uint64_t *key);
    evo_bridge *bridge;
    evo_pool *pool;
    evo_keyed_mutex *mutex;
    evo_sequence *sequence;
    evo_single_flight *flight;
    long started_count, completed_count;
};

/* `arg` is the struct load. */
static int run_job(evo_task *task, void *arg)
{
    (void)task;
    const struct load *load = arg;
    if (load->compute_us) {
        int64_t end_ns = get_time_ns() + (int64_t)load->compute_us * NS_PER_US;
        while (get_time_ns() < end_ns)
            continue;
    }
    return 0;
}

/* Workers read this copy, which shares no cache line with the loop's counters. */
static struct load *worker_load;

static int load_key(evo_task *task, const void *key, size_t key_length, void *load)
{
    (void)key, (void)key_length;
    return run_job(task, load);
}

static evo_future *submit_job(evo_bridge *bridge, void *pool)
{
    return evo_submit(bridge, pool, run_job, worker_load);
}

static evo_future *start_plain_chain(struct trial *trial, const uint64_t *key)
{
    (void)key;
    return submit_job(trial->bridge, trial->pool);
}

static evo_future *start_locked_chain(struct trial *trial, const uint64_t *key)
{
    return evo_with_key(trial->bridge, trial->mutex, key, KEY_SIZE, submit_job, trial->pool);
}

static evo_future *start_sequenced_chain(struct trial *trial, const uint64_t *key)
{
    return evo_in_sequence(start_plain_chain(trial, key), trial->sequence);
}

static evo_future *start_shared_load(struct trial *trial, const uint64_t *key)
{
    return evo_load_once(trial->bridge, trial->pool, trial->flight, key, KEY_SIZE);
}

static evo_future *(*const start_functions[])(struct trial *, const uint64_t *) = {
    start_plain_chain, start_locked_chain, start_sequenced_chain, start_shared_load};

static void on_chain_done(int status, void *arg);

static void start_next_chain(struct trial *trial)
{
    const uint64_t key[KEY_SIZE / sizeof(uint64_t)] = {(uint64_t)trial->started_count++};
    int status = evo_finally(trial->start_chain(trial, key), on_chain_done, trial);
    if (status)
        exit_with_error("a chain did not start: %s", evo_strerror(status));
}

static void on_chain_done(int status, void *arg)
{
    struct trial *trial = arg;
    if (status)
        exit_with_error("a chain failed: %s", evo_strerror(status));
    trial->completed_count++;
    if (trial->started_count < trial->load.chain_count)
        start_next_chain(trial);
}

/* Returns the elapsed time per chain, in nanoseconds. */
static double run_trial(struct trial trial)
{
    *worker_load = trial.load;
    int64_t start_ns = get_time_ns();
    while (trial.started_count < trial.load.in_flight_count)
        start_next_chain(&trial);
    event_base_dispatch(evo_bridge_base(trial.bridge));
    if (trial.completed_count != trial.load.chain_count)
        exit_with_error("%ld of %ld chains ended", trial.completed_count, trial.load.chain_count);
    return (double)(get_time_ns() - start_ns) / (double)trial.completed_count;
}

static void print_row(struct trial trial, size_t run_count)
{
    enum { COLUMN_COUNT = ARRAY_LENGTH(start_functions) };
    double durations_ns[COLUMN_COUNT][MAX_RUN_COUNT];
    for (size_t run = 0; run < run_count; run++) {
        for (size_t i = 0; i < COLUMN_COUNT; i++) {
            size_t column = (run + i) % COLUMN_COUNT;
            trial.start_chain = start_functions[column];
            durations_ns[column][run] = run_trial(trial);
        }
    }
    double plain_ns = compute_quantile(durations_ns[0], run_count, 0.5);
    printf("| %d us | %ld | %.0f ns |", trial.load.compute_us, trial.load.in_flight_count,
           plain_ns);
    for (size_t column = 1; column < COLUMN_COUNT; column++) {
        double median_ns = compute_quantile(durations_ns[column], run_count, 0.5);
        printf(" %.0f ns, %.2fx |", median_ns, plain_ns / median_ns);
    }
    printf("\n");
}

int main(int argc, char **argv)
{
    static const struct load loads[] = {{0, 1, 20000},  {0, 64, 200000},    {2, 64, 40000},
                                        {20, 64, 5000}, {0, 10000, 200000}, {0, 100000, 300000}};
    char *suffix = NULL;
    long run_count = argc > 1 ? strtol(argv[1], &suffix, 10) : 5;
    if (argc > 2 || (suffix && *suffix) || run_count < 1 || run_count > MAX_RUN_COUNT)
        exit_with_error("usage: %s [RUN_COUNT], with RUN_COUNT from 1 to %d", argv[0],
                        MAX_RUN_COUNT);
    worker_load = allocate_aligned(sizeof *worker_load);
    struct event_base *base = event_base_new();
    require_success(base != NULL, "event_base_new");
    struct trial trial = {.bridge = evo_bridge_new(base),
                          .pool = evo_pool_new(&(evo_pool_config){.core_threads = THREAD_COUNT,
                                                                  .max_threads = THREAD_COUNT,
                                                                  .queue_capacity = MAX_IN_FLIGHT}),
                          .mutex = evo_keyed_mutex_new(0),
                          .flight = evo_single_flight_new(load_key, worker_load, NULL)};
    trial.sequence = evo_sequence_new(trial.bridge);
    require_success(trial.pool && trial.mutex && trial.flight && trial.sequence, "set-up");
    printf("Time per chain, and throughput relative to the plain chain.\n\n"
           "| Job | In flight | Plain | Keyed mutex | Sequence | Single-flight |\n"
           "|--:|--:|--:|--:|--:|--:|\n");
    for (size_t i = 0; i < ARRAY_LENGTH(loads); i++) {
        trial.load = loads[i];
        print_row(trial, (size_t)run_count);
    }
    evo_sequence_free(trial.sequence);
    evo_single_flight_free(trial.flight);
    evo_keyed_mutex_free(trial.mutex);
    evo_bridge_free(trial.bridge);
    evo_pool_free(trial.pool);
    event_base_free(base);
    return EXIT_SUCCESS;
}
