#include "peers/eventfd_loop.h"

#include "peers/completion_queue.h"

#include <sys/eventfd.h>

typedef struct eventfd_loop {
    libevent_loop libevent;
    int wake_fd;
    completion_queue completions;
} eventfd_loop;

void eventfd_loop_post(job *work_item)
{
    eventfd_loop *loop = work_item->loop;
    if (completion_queue_push(&loop->completions, work_item))
        eventfd_write(loop->wake_fd, 1);
}

static void on_wake(evutil_socket_t fd, short events, void *completions)
{
    (void)fd;
    (void)events;
    completion_queue_dispatch(completions);
}

void *eventfd_loop_open(bool for_posts)
{
    (void)for_posts;
    eventfd_loop *loop = libevent_open(sizeof *loop);
    completion_queue_init(&loop->completions);
    loop->wake_fd = eventfd(0, EFD_NONBLOCK);
    require_success(loop->wake_fd >= 0, "eventfd");
    /* Edge-triggered, so that `wake_fd` never has to be read. */
    libevent_listen(loop, loop->wake_fd, EV_ET, on_wake, &loop->completions);
    return loop;
}
