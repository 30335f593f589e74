#include "peers/libevent.h"

void *libevent_open(size_t size)
{
    libevent_loop *loop = allocate_aligned(size);
    loop->base = event_base_new();
    require_success(loop->base, "event_base_new");
    return loop;
}

struct event *libevent_listen(void *loop, int fd, short flags, event_callback_fn callback,
                              void *arg)
{
    struct event_base *base = ((libevent_loop *)loop)->base;
    struct event *event = event_new(base, fd, (short)(EV_READ | EV_PERSIST | flags), callback, arg);
    require_success(event && event_add(event, NULL) == 0, "event_add");
    return event;
}

static void on_readable(evutil_socket_t fd, short events, void *arg)
{
    (void)fd;
    (void)events;
    watcher *fd_watcher = arg;
    fd_watcher->on_readable(fd_watcher);
}

static void stop_watching(watcher *fd_watcher)
{
    event_free(fd_watcher->handle);
}

void libevent_watch(void *loop, watcher *fd_watcher)
{
    fd_watcher->handle = libevent_listen(loop, fd_watcher->fd, 0, on_readable, fd_watcher);
    fd_watcher->stop_watching = stop_watching;
}

void libevent_run(void *loop)
{
    require_success(event_base_dispatch(((libevent_loop *)loop)->base) >= 0, "event_base_dispatch");
}
