/* A 1 ms timer that measures event loop latency: a socket callback would be delayed as much. */
#ifndef CHECKSUM_HEARTBEAT_H
#define CHECKSUM_HEARTBEAT_H

#include <event2/event.h>
#include <stdbool.h>

struct heartbeat {
    bool (*on_tick)(void *arg); /* Returns false to stop the timer. */
    void *arg;
    double max_lateness_ms;
    double deadline_ms;
    struct event *timer;
};

double get_time_ms(void);

/* Returns false if allocation fails. The timer is freed when `on_tick` returns false. */
bool heartbeat_start(struct heartbeat *heartbeat, struct event_base *base);

#endif
