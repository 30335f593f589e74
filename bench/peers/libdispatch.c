/* libdispatch's default global queue, which selects its own thread count, with a libevent loop. */
#include "peers/eventfd_loop.h"

/* libdispatch's headers use these two operators of Clang, which GCC 12 lacks. */
#ifndef __has_feature
#define __has_feature(name) 0
#endif
#ifndef __has_extension
#define __has_extension(name) 0
#endif

#include <dispatch/dispatch.h>

static dispatch_queue_t global_queue;

static void run_work(void *work_item)
{
    hooks.work(work_item);
    eventfd_loop_post(work_item);
}

static void start_offload(job *work_item)
{
    dispatch_async_f(global_queue, work_item, run_work);
}

static void open_pool(const pool_options *requested)
{
    (void)requested;
    global_queue = dispatch_get_global_queue(DISPATCH_QUEUE_PRIORITY_DEFAULT, 0);
}

const peer peer_libdispatch = {
    .name = "libdispatch",
    .request_size = sizeof(job *),
    .open_pool = open_pool,
    .open_loop = eventfd_loop_open,
    .watch = libevent_watch,
    .run_loop = libevent_run,
    .start = {[OP_OFFLOAD] = start_offload},
};
