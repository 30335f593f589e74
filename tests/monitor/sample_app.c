/* The program that tools.sh inspects. It creates one pool per NAME, runs a task on each, and
 * writes the metrics or the dump from the last completion callback.
 *
 * Usage: sample_app metrics|dump NAME... */
#include <event2/buffer.h>
#include <event2/event.h>
#include <evoffload/evoffload.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int (*writer)(struct evbuffer *out);
static int pending_count;

static int run_sleeping_task(evo_task *task, void *arg)
{
    (void)arg;
    return evo_task_sleep(task, 20);
}

static void write_if_last(int status, void *out)
{
    if (status != 0 || (--pending_count == 0 && writer(out) != 0))
        abort();
}

int main(int argc, char **argv)
{
    evo_pool *pools[256];
    int pool_count = pending_count = argc - 2;
    if (pool_count < 1 || pool_count > 256)
        return 2;
    writer = strcmp(argv[1], "dump") == 0 ? evo_write_dump : evo_write_metrics;
    struct evbuffer *out = evbuffer_new();
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    for (int i = 0; i < pool_count; i++) {
        pools[i] =
            evo_pool_new(&(evo_pool_config){.name = argv[i + 2], .queue_capacity = -(i % 3)});
        if (evo_offload(bridge, pools[i], run_sleeping_task, write_if_last, out) != 0)
            abort();
    }
    event_base_dispatch(base);
    evo_bridge_free(bridge);
    for (int i = 0; i < pool_count; i++)
        evo_pool_free(pools[i]);
    event_base_free(base);
    fwrite(evbuffer_pullup(out, -1), 1, evbuffer_get_length(out), stdout);
    evbuffer_free(out);
    return 0;
}
