/* Goodput under overload: overload [SECONDS [SEED]]. See README.md. */
#include "harness/base.h"

#include <event2/event.h>
#include <evoffload/evoffload.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREAD_COUNT = 4, MEAN_MS = 10, TIMEOUT_MS = 300, TARGET_MS = 50, WARM_UP_MS = 1000 };
enum load_type { ONE_STAGE, TWO_STAGES, FOUR_STAGES, LANE, TWO_POOLS, EXPONENTIAL, BIMODAL };
enum policy { BOUNDED, SHED_IF_LATE, QUEUE_TARGET };
static const char *const load_type_names[] = {"one stage", "two stages",  "four stages", "lane",
                                              "two pools", "exponential", "few slow"};
static const char *const policy_names[] = {"bounded queue", "evo_shed_if_late", "queue_target_ms"};
static const double load_factors[] = {0.8, 2, 10};

struct result {
    double goodput, p50_ms, p99_ms;
    size_t offered_count, shed_count, timed_out_count;
};

struct request {
    int64_t arrival_time_ns, stage_ns, worked_ns;
};

/* Global state; each trial runs in a separate process. */
static struct {
    enum load_type load_type;
    enum policy policy;
    double mean_interarrival_ns;
    int64_t next_arrival_ns, measure_start_ns, measure_end_ns;
    evo_bridge *bridge;
    evo_pool *first_stage_pool, *pool;
    struct result *result;
    double *latencies_ms;
    size_t succeeded_count;
} trial;

static double sample_exponential(double mean)
{
    return -mean * log(1 - drand48());
}

static int get_stage_count(void)
{
    if (trial.load_type == FOUR_STAGES)
        return 4;
    return trial.load_type == TWO_STAGES || trial.load_type == LANE ? 2 : 1;
}

static double sample_stage_duration_ms(void)
{
    if (trial.load_type == BIMODAL)
        return drand48() < 0.05 ? 10.5 * MEAN_MS : 0.5 * MEAN_MS;
    if (trial.load_type == EXPONENTIAL)
        return sample_exponential(MEAN_MS);
    return (double)MEAN_MS / get_stage_count();
}

static int run_stage(evo_task *task, void *arg)
{
    (void)task;
    struct request *request = arg;
    sleep_ns(request->stage_ns);
    request->worked_ns += request->stage_ns;
    return 0;
}

/* This stage is half as long, so `first_stage_pool` has twice the throughput and the second stage
 * is the bottleneck. */
static int run_first_stage(evo_task *task, void *request)
{
    (void)task;
    sleep_ns(((struct request *)request)->stage_ns / 2);
    return 0;
}

static void on_request_done(int status, void *arg)
{
    struct request *request = arg;
    struct result *result = trial.result;
    int64_t current_time_ns = get_time_ns();
    if (status && status != EVO_EFULL && status != EVO_ETIMEDOUT)
        exit_with_error("a request failed: %s", evo_strerror(status));
    if (current_time_ns >= trial.measure_start_ns && current_time_ns < trial.measure_end_ns) {
        result->offered_count++;
        result->shed_count += status == EVO_EFULL;
        result->timed_out_count += status == EVO_ETIMEDOUT;
        if (!status) {
            result->goodput += 100.0 * (double)request->worked_ns / THREAD_COUNT /
                               (double)(trial.measure_end_ns - trial.measure_start_ns);
            trial.latencies_ms[trial.succeeded_count++] =
                (double)(current_time_ns - request->arrival_time_ns) / NS_PER_MS;
        }
    }
    free(request);
}

static void submit_request(int64_t arrival_time_ns)
{
    struct request *request = malloc(sizeof *request);
    require_success(request, "malloc");
    *request = (struct request){.arrival_time_ns = arrival_time_ns,
                                .stage_ns = (int64_t)(sample_stage_duration_ms() * NS_PER_MS)};
    evo_future *future =
        trial.load_type == TWO_POOLS
            ? evo_submit(trial.bridge, trial.first_stage_pool, run_first_stage, request)
            : evo_submit(trial.bridge, trial.pool, run_stage, request);
    for (int i = trial.load_type != TWO_POOLS; i < get_stage_count(); i++)
        future = evo_then_pool(future, trial.pool, run_stage, request);
    if (trial.policy == SHED_IF_LATE)
        future = evo_shed_if_late(future, TIMEOUT_MS);
    require_success(evo_finally(evo_timeout(future, TIMEOUT_MS), on_request_done, request) == 0,
                    "evo_finally");
}

static void on_arrival_timer(evutil_socket_t fd, short events, void *event)
{
    (void)fd, (void)events;
    for (int64_t current_time_ns = get_time_ns(); trial.next_arrival_ns <= current_time_ns;
         trial.next_arrival_ns += (int64_t)sample_exponential(trial.mean_interarrival_ns))
        submit_request(trial.next_arrival_ns);
    if (trial.next_arrival_ns >= trial.measure_end_ns)
        event_del(event);
}

static void run_trial(double load_factor, double seconds)
{
    struct event_config *event_config = event_config_new();
    event_config_set_flag(event_config, EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *base = event_base_new_with_config(event_config);
    evo_pool_config config = {.core_threads = THREAD_COUNT,
                              .queue_target_ms = trial.policy == QUEUE_TARGET ? TARGET_MS : 0};
    trial.bridge = evo_bridge_new(base);
    trial.first_stage_pool = evo_pool_new(&config);
    trial.pool = evo_pool_new(&config);
    if (trial.load_type == LANE) {
        config.core_threads *= 2;
        trial.pool = evo_lane_new(evo_pool_new(&config), &(evo_lane_config){.width = THREAD_COUNT});
    }
    trial.mean_interarrival_ns = (double)MEAN_MS * NS_PER_MS / THREAD_COUNT / load_factor;
    trial.latencies_ms = allocate_aligned(
        (size_t)((seconds + 2) * 2e9 / trial.mean_interarrival_ns) * sizeof(double));
    trial.next_arrival_ns = get_time_ns();
    trial.measure_start_ns = trial.next_arrival_ns + (int64_t)WARM_UP_MS * NS_PER_MS;
    trial.measure_end_ns = trial.measure_start_ns + (int64_t)(seconds * NS_PER_S);
    struct event *timer = event_new(base, -1, EV_PERSIST, on_arrival_timer, event_self_cbarg());
    require_success(timer && event_add(timer, &(struct timeval){.tv_usec = 1000}) == 0,
                    "event_add");
    event_base_dispatch(base);
    trial.result->p50_ms = compute_quantile(trial.latencies_ms, trial.succeeded_count, 0.5);
    trial.result->p99_ms = compute_quantile(trial.latencies_ms, trial.succeeded_count, 0.99);
}

int main(int argc, char **argv)
{
    enum { TRIAL_COUNT = ARRAY_LENGTH(load_factors) * ARRAY_LENGTH(policy_names) };
    double seconds = argc > 1 ? strtod(argv[1], NULL) : 4;
    if (!(seconds > 0 && seconds <= 600))
        exit_with_error("usage: overload [SECONDS [SEED]], with up to 600 seconds");
    srand48(argc > 2 ? strtol(argv[2], NULL, 10) : 1);
    struct result *results =
        allocate_shared(ARRAY_LENGTH(load_type_names) * TRIAL_COUNT * sizeof *results);
    puts("| Work | Load | Policy | Goodput | Requests | Shed | Timed out | p50 ms | p99 ms |\n"
         "|---|--:|---|--:|--:|--:|--:|--:|--:|");
    for (trial.load_type = 0; trial.load_type < ARRAY_LENGTH(load_type_names);
         trial.load_type++, results += TRIAL_COUNT) {
        /* The stages only sleep, so these trials can run concurrently. */
        for (size_t i = 0; i < TRIAL_COUNT; i++) {
            trial.policy = i % ARRAY_LENGTH(policy_names);
            trial.result = &results[i];
            if (start_process() == 0) {
                run_trial(load_factors[i / ARRAY_LENGTH(policy_names)], seconds);
                _exit(EXIT_SUCCESS);
            }
        }
        for (int status; wait(&status) > 0;)
            if (status)
                exit_with_error("a trial failed");
        for (size_t i = 0; i < TRIAL_COUNT; i++)
            printf("| %s | %gx | %s | %.0f%% | %zu | %zu | %zu | %.0f | %.0f |\n",
                   load_type_names[trial.load_type], load_factors[i / ARRAY_LENGTH(policy_names)],
                   policy_names[i % ARRAY_LENGTH(policy_names)], results[i].goodput,
                   results[i].offered_count, results[i].shed_count, results[i].timed_out_count,
                   results[i].p50_ms, results[i].p99_ms);
    }
    return EXIT_SUCCESS;
}
