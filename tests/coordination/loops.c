#include "coordination/loops.h"

#include <event2/buffer.h>
#include <evoffload/monitor.h>
#include <stdlib.h>

evo_bridge *create_other_bridge(void)
{
    struct event_base *base = event_base_new();
    REQUIRE(base);
    evo_bridge *bridge = evo_bridge_new(base);
    REQUIRE(bridge);
    return bridge;
}

void run_other_loop(evo_bridge *bridge)
{
    CHECK(event_base_dispatch(evo_bridge_base(bridge)) >= 0);
}

void free_other_bridge(evo_bridge *bridge)
{
    struct event_base *base = evo_bridge_base(bridge);
    evo_bridge_free(bridge);
    event_base_free(base);
}

struct start_call {
    evo_start_fn start;
    void *arg;
};

static int compose_start_call(evo_task *task, void *arg)
{
    struct start_call call = *(struct start_call *)arg;
    free(arg);
    return evo_compose(task, call.start(evo_task_bridge(task), call.arg));
}

evo_future *start_with_capacity_wait(evo_start_fn start, void *arg)
{
    struct start_call *call = malloc(sizeof *call);
    REQUIRE(call);
    *call = (struct start_call){start, arg};
    evo_future *future = evo_begin(fixture.bridge, &(evo_chain_config){.wait_for_capacity = true});
    return evo_then_loop(future, compose_start_call, call);
}

static void record_shutdown(int status, const evo_task_info *stuck_tasks, size_t stuck_count,
                            void *spy)
{
    (void)stuck_tasks, (void)stuck_count;
    record_spy_completion(status, spy);
}

void start_shutdown(evo_pool *pool, int64_t timeout_ms, struct spy *spy)
{
    CHECK_EQ(
        evo_pool_shutdown_async(fixture.bridge, pool, timeout_ms, timeout_ms, record_shutdown, spy),
        0);
}

void start_drain(evo_pool *pool, struct spy *spy)
{
    start_shutdown(pool, EVO_FOREVER, spy);
}

void abandon_pool(evo_pool *pool)
{
    CHECK_EQ(evo_pool_shutdown_async(fixture.bridge, pool, 0, 0, NULL, NULL), 0);
    run_loop();
}

bool dump_contains(const char *text)
{
    struct evbuffer *dump = evbuffer_new();
    REQUIRE(dump && evo_write_dump(dump) == 0);
    bool is_found = evbuffer_search(dump, text, strlen(text), NULL).pos >= 0;
    evbuffer_free(dump);
    return is_found;
}
