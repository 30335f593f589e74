#include "support/fixture.h"

#include <stdio.h>

struct fixture fixture;

static pthread_mutex_t failure_lock = PTHREAD_MUTEX_INITIALIZER;
static struct failure failure;

void fixture_open(void)
{
    fixture = (struct fixture){.gate = GATE_CLOSED};
    failure = (struct failure){0};
    log_capture_start();
}

void fixture_open_with_base(struct event_base *base)
{
    REQUIRE(base != NULL);
    fixture_open();
    fixture.base = base;
    fixture.bridge = evo_bridge_new(base);
    REQUIRE(fixture.bridge != NULL);
    fixture.pool = POOL(.name = "fixture", .core_threads = 4);
}

void fixture_open_loop(void)
{
    fixture_open_with_base(event_base_new());
}

void fixture_run_on_each_backend(void (*test)(void))
{
    const char *const backends[] = {"epoll", "poll", "select"};
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
    for (int i = 0; i < COUNT_OF(backends); i++) {
        fixture_open_with_base(event_base_new_with_config(config));
        CHECK(strcmp(event_base_get_method(fixture.base), backends[i]) == 0);
        test();
        fixture_close();
        event_config_avoid_method(config, backends[i]);
    }
    event_config_free(config);
}

void fixture_close(void)
{
    gate_open(&fixture.gate);
    free_bridge();
    for (int i = 0; i < FIXTURE_MAX_POOLS; i++)
        CHECK_EQ(evo_pool_free(fixture.pools[i]), 0);
    if (fixture.base)
        event_base_free(fixture.base);
    /* Clear the pointers, which would otherwise hide a leak from LeakSanitizer. */
    fixture = (struct fixture){0};
    evo_set_log(NULL, NULL);
}

static void record_failure(int status, const char *label, void *arg, void *context)
{
    (void)context;
    pthread_mutex_lock(&failure_lock);
    failure.count++;
    failure.status = status;
    failure.arg = arg;
    snprintf(failure.label, sizeof failure.label, "%s", label);
    pthread_mutex_unlock(&failure_lock);
}

struct failure get_unobserved_failures(void)
{
    pthread_mutex_lock(&failure_lock);
    struct failure copy = failure;
    pthread_mutex_unlock(&failure_lock);
    return copy;
}

static evo_pool **find_pool_slot(const evo_pool *pool)
{
    for (int i = 0; i < FIXTURE_MAX_POOLS; i++)
        if (fixture.pools[i] == pool)
            return &fixture.pools[i];
    harness_abort("fixture.pools contains the pool, or a free slot", __FILE__, __LINE__);
}

static evo_pool *register_pool(evo_pool *pool)
{
    if (!pool)
        harness_abort(log_get_text(), __FILE__, __LINE__);
    *find_pool_slot(NULL) = pool;
    return pool;
}

evo_pool *fixture_create_pool(evo_pool_config config)
{
    if (!config.on_error)
        config.on_error = record_failure;
    return register_pool(evo_pool_new(&config));
}

evo_pool *fixture_create_lane(evo_pool *pool, evo_lane_config config)
{
    return register_pool(evo_lane_new(pool, &config));
}

evo_pool *disown_pool(evo_pool *pool)
{
    *find_pool_slot(pool) = NULL;
    return pool;
}

void unblock_and_free_pool(evo_pool *pool)
{
    gate_open(&fixture.gate);
    REQUIRE(evo_pool_free(disown_pool(pool)) == 0);
}

void block_workers(evo_pool *pool, int worker_count)
{
    int initial_arrival_count = gate_get_arrival_count(&fixture.gate);
    for (int i = 0; i < worker_count; i++)
        REQUIRE(evo_execute(pool, run_gated_task, &fixture.gate) == 0);
    gate_await_arrivals(&fixture.gate, initial_arrival_count + worker_count);
}

evo_pool *create_busy_pool(int queue_capacity, evo_rejection rejection)
{
    evo_pool *pool = POOL(.name = "busy", .core_threads = 1, .queue_capacity = queue_capacity,
                          .rejection = rejection);
    block_workers(pool, 1);
    return pool;
}

evo_pool *create_full_pool(evo_rejection rejection)
{
    return create_busy_pool(EVO_QUEUE_NONE, rejection);
}

int fill_pool(evo_pool *pool)
{
    for (int accepted_count = 0;; accepted_count++) {
        int status = evo_execute(pool, run_gated_task, &fixture.gate);
        if (status != 0) {
            CHECK_EQ(status, EVO_EFULL);
            return accepted_count;
        }
    }
}

void drain_gate(evo_pool *pool)
{
    gate_open(&fixture.gate);
    await_idle(pool);
    gate_close(&fixture.gate);
}

evo_pool_config get_pool_config(evo_pool *pool)
{
    evo_pool_config config;
    REQUIRE(evo_pool_get_config(pool, &config) == 0);
    return config;
}

evo_pool_stats get_pool_stats(evo_pool *pool)
{
    evo_pool_stats stats;
    REQUIRE(evo_pool_get_stats(pool, &stats) == 0);
    CHECK_EQ(stats.submitted, stats.active + stats.queued + stats.succeeded + stats.failed +
                                  stats.cancelled + stats.discarded + stats.expired);
    return stats;
}

static bool is_idle(evo_pool *pool)
{
    evo_pool_stats stats = get_pool_stats(pool);
    return stats.active + stats.queued == 0;
}

void await_idle(evo_pool *pool)
{
    AWAIT(is_idle(pool));
}

evo_job *submit_job(evo_pool *pool, evo_work_fn work, void *arg)
{
    evo_job *job = evo_job_new(work, arg);
    REQUIRE(job != NULL);
    REQUIRE(evo_job_submit(job, pool) == 0);
    return job;
}

int finish_job(evo_job *job)
{
    int status = evo_job_get(job);
    evo_job_free(job);
    return status;
}

int run_on_pool(evo_pool *pool, evo_work_fn work, void *arg)
{
    return finish_job(submit_job(pool, work, arg));
}

void run_loop(void)
{
    CHECK_EQ(event_base_dispatch(fixture.base), 1);
}

void run_loop_once(void)
{
    CHECK(event_base_loop(fixture.base, EVLOOP_NONBLOCK) >= 0);
}

void free_bridge(void)
{
    evo_bridge_free(fixture.bridge);
    fixture.bridge = NULL;
}

void offload_spy(evo_pool *pool, struct spy *spy)
{
    REQUIRE(evo_offload(fixture.bridge, pool, run_spy, record_spy_completion, spy) == 0);
}

void call_after_ms(int delay_ms, event_callback_fn callback, void *arg)
{
    struct timeval delay = {.tv_sec = delay_ms / 1000, .tv_usec = delay_ms % 1000 * 1000L};
    REQUIRE(event_base_once(fixture.base, -1, EV_TIMEOUT, callback, arg, &delay) == 0);
}

static void open_gate(evutil_socket_t fd, short events, void *gate)
{
    (void)fd;
    (void)events;
    gate_open(gate);
}

void open_gate_after_ms(int delay_ms)
{
    call_after_ms(delay_ms, open_gate, &fixture.gate);
}
