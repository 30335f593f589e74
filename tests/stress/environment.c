#include "stress/environment.h"

#include <string.h>

enum { MAX_THREAD_COUNT = 6, LARGE_CAPACITY = 100000 };

static const struct {
    enum target pool;
    int max_concurrency;
    evo_priority priority;
} target_specs[TARGET_COUNT] = {
    [FIRST_POOL] = {FIRST_POOL, 0, EVO_PRIORITY_NORMAL},
    [SECOND_POOL] = {SECOND_POOL, 0, EVO_PRIORITY_NORMAL},
    [SERIAL_LANE] = {FIRST_POOL, 1, EVO_PRIORITY_NORMAL},
    [CONCURRENT_LANE] = {SECOND_POOL, 2, EVO_PRIORITY_HIGH},
    [HIGH_PRIORITY_LANE] = {FIRST_POOL, 0, EVO_PRIORITY_HIGH},
    [LOW_PRIORITY_LANE] = {SECOND_POOL, 0, EVO_PRIORITY_LOW},
};

static _Thread_local bool is_worker;

bool is_environment_worker(void)
{
    return is_worker;
}

static int on_worker_start(void **state, void *context)
{
    struct pool_counters *pool_counters = context;
    ADD_RELAXED(pool_counters->worker_count, 1);
    *state = pool_counters;
    /* This hook also runs on a submitting thread under EVO_REJECT_CALLER_RUNS, so check the thread
     * name. */
    char name[16];
    REQUIRE_EQ(pthread_getname_np(pthread_self(), name, sizeof name), 0);
    is_worker = strncmp(name, "stress-", strlen("stress-")) == 0;
    return 0;
}

static void on_worker_exit(void *state, void *context)
{
    struct pool_counters *pool_counters = context;
    REQUIRE(state == pool_counters);
    ADD_RELAXED(pool_counters->worker_count, -1);
}

static void on_before_task(evo_task *task, void *arg, void *context)
{
    (void)task, (void)arg;
    struct pool_counters *pool_counters = context;
    ADD_RELAXED(pool_counters->started_count, 1);
}

static void on_after_task(evo_task *task, int status, void *arg, void *context)
{
    (void)task, (void)arg;
    struct pool_counters *pool_counters = context;
    ADD_RELAXED(*(status < 0 ? &pool_counters->failed_count : &pool_counters->succeeded_count), 1);
}

static void on_task_error(int status, const char *label, void *arg, void *context)
{
    struct pool_counters *pool_counters = context;
    REQUIRE(status < 0 && label[0]);
    if (pool_counters->environment->on_error)
        pool_counters->environment->on_error(status, arg);
}

static evo_rejection alternate_policies(evo_pool *pool, void *arg, void *context)
{
    (void)pool, (void)arg;
    struct pool_counters *pool_counters = context;
    return (evo_rejection)(LOAD_RELAXED(pool_counters->started_count) % (EVO_REJECT_WAIT + 1));
}

static void choose_limits(evo_pool_config *config, uint64_t *rng_state, bool may_reject)
{
    static const int small_capacities[] = {EVO_QUEUE_NONE, 1, 2, 5, 64};
    static const int large_capacities[] = {EVO_QUEUE_UNBOUNDED, LARGE_CAPACITY};
    static const int64_t keepalives_ms[] = {1, 1, 0, EVO_FOREVER};
    config->max_threads = 1 + get_random_below(rng_state, MAX_THREAD_COUNT);
    config->core_threads = get_random_below(rng_state, config->max_threads + 1);
    config->queue_capacity = may_reject ? PICK_RANDOM(rng_state, small_capacities)
                                        : PICK_RANDOM(rng_state, large_capacities);
    /* Without grow_first, threads above core_threads start only when the queue is full, and an
     * unbounded queue never is. */
    config->grow_first = config->queue_capacity == EVO_QUEUE_UNBOUNDED || is_one_in(rng_state, 2);
    config->adaptive = is_one_in(rng_state, 2);
    config->keepalive_ms = PICK_RANDOM(rng_state, keepalives_ms);
    config->core_timeout = is_one_in(rng_state, 3);
    config->prestart = is_one_in(rng_state, 4);
    config->on_full = is_one_in(rng_state, 6) ? alternate_policies : NULL;
    config->rejection = (evo_rejection)get_random_below(rng_state, EVO_REJECT_WAIT + 1);
    if (config->queue_capacity < 0 && config->rejection == EVO_REJECT_DISCARD_OLDEST)
        config->rejection = EVO_REJECT_DISCARD;
}

void environment_init(struct environment *environment, uint64_t *rng_state, bool may_reject)
{
    *environment = (struct environment){.may_reject = may_reject};
    for (int pool = 0; pool < POOL_COUNT; pool++) {
        evo_pool_config config = {.name = "stress",
                                  .thread_per_task = is_one_in(rng_state, 16),
                                  .context = &environment->pool_counters[pool],
                                  .worker_start = on_worker_start,
                                  .worker_exit = on_worker_exit,
                                  .before_task = on_before_task,
                                  .after_task = on_after_task,
                                  .on_error = on_task_error};
        environment->pool_counters[pool].environment = environment;
        choose_limits(&config, rng_state, may_reject);
        environment->targets[pool] = evo_pool_new(&config);
    }
    for (int lane = POOL_COUNT; lane < TARGET_COUNT; lane++) {
        evo_lane_config config = {.width = target_specs[lane].max_concurrency,
                                  .priority = target_specs[lane].priority};
        if (config.width)
            config.backlog = may_reject ? 1 + get_random_below(rng_state, 4) : LARGE_CAPACITY;
        environment->targets[lane] =
            evo_lane_new(environment->targets[target_specs[lane].pool], &config);
    }
    evo_pool_config auxiliary_config = {
        .name = "auxiliary", .max_threads = 3, .queue_capacity = LARGE_CAPACITY};
    environment->targets[BLOCKING_POOL] = evo_pool_new(&auxiliary_config);
    environment->targets[PRODUCER_POOL] = evo_pool_new(&auxiliary_config);
    for (int target = 0; target < ON_LOOP; target++)
        REQUIRE(environment->targets[target]);
}

static evo_pool_stats get_verified_stats(evo_pool *pool)
{
    evo_pool_stats stats;
    REQUIRE_EQ(evo_pool_get_stats(pool, &stats), 0);
    REQUIRE_EQ(stats.submitted, stats.active + stats.queued + stats.succeeded + stats.failed +
                                    stats.cancelled + stats.discarded + stats.expired);
    /* An unsigned count that underflowed would still satisfy the sum above. */
    REQUIRE(stats.active <= stats.submitted && stats.queued <= stats.submitted);
    REQUIRE(stats.threads <= stats.peak_threads);
    REQUIRE(stats.active <= stats.peak_active);
    REQUIRE(stats.queued <= stats.peak_queued);
    REQUIRE(stats.peak_threads <= MAX_THREAD_COUNT);
    REQUIRE(stats.guarded <= stats.rejected && stats.caller_ran <= stats.submitted);
    return stats;
}

static void shut_down_and_verify_pool(evo_pool *pool, struct pool_counters *pool_counters,
                                      evo_pool_stats *total)
{
    REQUIRE_EQ(evo_pool_shutdown(pool), 0);
    REQUIRE_EQ(evo_pool_await_termination(pool, EVO_FOREVER), 0);
    evo_pool_stats stats = get_verified_stats(pool);
    REQUIRE(stats.shut_down && stats.terminated);
    REQUIRE_EQ(stats.threads + stats.active + stats.queued, 0);
    REQUIRE_EQ(LOAD_RELAXED(pool_counters->worker_count), 0);
    if (!pool_counters->environment->has_library_tasks)
        REQUIRE_EQ(LOAD_RELAXED(pool_counters->started_count),
                   LOAD_RELAXED(pool_counters->entered_count));
    REQUIRE_EQ(LOAD_RELAXED(pool_counters->started_count),
               LOAD_RELAXED(pool_counters->succeeded_count) +
                   LOAD_RELAXED(pool_counters->failed_count));
    REQUIRE_EQ(stats.succeeded, LOAD_RELAXED(pool_counters->succeeded_count));
    if (!stats.thread_failures)
        REQUIRE_EQ(stats.failed, LOAD_RELAXED(pool_counters->failed_count));
    if (!total)
        return;
    total->submitted += stats.submitted;
    total->succeeded += stats.succeeded;
    total->failed += stats.failed;
    total->cancelled += stats.cancelled;
    total->discarded += stats.discarded;
    total->expired += stats.expired;
    total->rejected += stats.rejected;
    total->caller_ran += stats.caller_ran;
}

void environment_destroy(struct environment *environment, evo_pool_stats *total)
{
    for (int pool = 0; pool < POOL_COUNT; pool++)
        if (environment->targets[pool])
            shut_down_and_verify_pool(environment->targets[pool], &environment->pool_counters[pool],
                                      total);
    for (int target = 0; target < ON_LOOP; target++)
        REQUIRE_EQ(evo_pool_free(environment->targets[target]), 0);
}

void reconfigure_or_inspect_pool(struct environment *environment, enum target pool,
                                 uint64_t *rng_state)
{
    evo_pool *target_pool = environment->targets[pool];
    if (is_one_in(rng_state, 2)) {
        evo_task_info tasks[4];
        int running_count = evo_pool_running_tasks(target_pool, tasks, COUNT_OF(tasks));
        REQUIRE(running_count >= 0);
        for (int i = 0; i < running_count && i < COUNT_OF(tasks); i++)
            REQUIRE(tasks[i].work && tasks[i].label[0] && strlen(tasks[i].label) < EVO_NAME_SIZE);
        get_verified_stats(target_pool);
        return;
    }
    evo_pool_config config;
    REQUIRE_EQ(evo_pool_get_config(target_pool, &config), 0);
    choose_limits(&config, rng_state, environment->may_reject);
    int status = evo_pool_reconfigure(target_pool, &config);
    if (!environment->may_reject || status != EVO_ESHUTDOWN)
        REQUIRE_EQ(status, 0);
}

void shut_down_pool(struct environment *environment, enum target pool, uint64_t *rng_state)
{
    evo_pool *target_pool = environment->targets[pool];
    REQUIRE_EQ(is_one_in(rng_state, 2) ? evo_pool_shutdown(target_pool)
                                       : evo_pool_shutdown_now(target_pool),
               0);
}

void record_task_entry(struct environment *environment, enum target target, evo_task *task,
                       bool may_run_inline)
{
    REQUIRE(!evo_on_loop_thread());
    if (target >= TARGET_COUNT)
        return;
    struct pool_counters *pool_counters = &environment->pool_counters[target_specs[target].pool];
    ADD_RELAXED(pool_counters->entered_count, 1);
    REQUIRE(may_run_inline || evo_task_worker_state(task) == pool_counters);
    if (target_specs[target].max_concurrency)
        REQUIRE(ADD_RELAXED(environment->running_count[target], 1) <
                target_specs[target].max_concurrency);
    if (target == SERIAL_LANE)
        environment->serial_run_count++;
}

void record_task_exit(struct environment *environment, enum target target)
{
    if (target < TARGET_COUNT && target_specs[target].max_concurrency)
        ADD_RELAXED(environment->running_count[target], -1);
}

bool is_rejection_status(int status)
{
    return status == EVO_EFULL || status == EVO_ESHUTDOWN || status == EVO_ECANCELED ||
           status == EVO_EDISCARDED;
}
