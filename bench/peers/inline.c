/* Runs each job on the loop thread: a server's throughput if offloading had no overhead. */
#include "peers/libevent.h"

static void run_synchronously(job *work_item)
{
    hooks.work(work_item);
    hooks.done(work_item);
}

static void open_pool(const pool_options *requested)
{
    (void)requested;
}

static void *open_loop(bool for_posts)
{
    (void)for_posts;
    return libevent_open(sizeof(libevent_loop));
}

const peer peer_inline = {
    .name = "inline",
    .role = ROLE_INLINE,
    .open_pool = open_pool,
    .open_loop = open_loop,
    .watch = libevent_watch,
    .run_loop = libevent_run,
    .start = {[OP_OFFLOAD] = run_synchronously},
};
