/* The smallest offload: a blocking call on a worker, and its result on the loop.
 *
 *   offload [PATH]    prints the free space of the file system that holds PATH */
#include <errno.h>
#include <event2/event.h>
#include <evoffload/evoffload.h>
#include <stdio.h>
#include <sys/statvfs.h>

struct query {
    const char *path;
    struct statvfs space;
    int status;
};

/* Runs on a worker, so it may block. */
static int query_free_space(evo_task *task, void *arg)
{
    (void)task;
    struct query *query = arg;
    return statvfs(query->path, &query->space) == 0 ? 0 : -errno;
}

/* Runs on the loop, exactly once. */
static void print_result(int status, void *arg)
{
    struct query *query = arg;
    query->status = status;
    if (status < 0)
        fprintf(stderr, "offload: %s\n", evo_strerror(status));
    else
        printf("%llu bytes free\n",
               (unsigned long long)query->space.f_bavail * query->space.f_frsize);
}

int main(int argc, char **argv)
{
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    evo_pool *pool = evo_pool_new(NULL);

    struct query query = {.path = argc > 1 ? argv[1] : "."};
    int status = evo_offload(bridge, pool, query_free_space, print_result, &query);
    if (status < 0)
        print_result(status, &query);
    else
        event_base_dispatch(base); /* Returns when no task is in flight. */

    evo_bridge_free(bridge);
    evo_pool_free(pool);
    event_base_free(base);
    return query.status < 0;
}
