/* The event loop of the libevent-based implementations. The first member of each one's loop struct
 * is a libevent_loop. */
#ifndef BENCH_LIBEVENT_H
#define BENCH_LIBEVENT_H

#include "peers/peer.h"

#include <event2/event.h>

typedef struct libevent_loop {
    struct event_base *base;
} libevent_loop;

/* Allocates a loop struct of `size` bytes and creates its event_base. */
void *libevent_open(size_t size);

struct event *libevent_listen(void *loop, int fd, short flags, event_callback_fn callback,
                              void *arg);
void libevent_watch(void *loop, watcher *fd_watcher);
void libevent_run(void *loop);

#endif
