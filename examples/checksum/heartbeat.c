#include "heartbeat.h"

#include <time.h>

double get_time_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static bool arm_timer(struct heartbeat *heartbeat)
{
    heartbeat->deadline_ms = get_time_ms() + 1;
    if (evtimer_add(heartbeat->timer, &((struct timeval){.tv_usec = 1000})) == 0)
        return true;
    event_free(heartbeat->timer);
    return false;
}

static void on_timer(evutil_socket_t fd, short events, void *arg)
{
    (void)fd;
    (void)events;
    struct heartbeat *heartbeat = arg;
    double lateness_ms = get_time_ms() - heartbeat->deadline_ms;
    if (lateness_ms > heartbeat->max_lateness_ms)
        heartbeat->max_lateness_ms = lateness_ms;
    if (heartbeat->on_tick(heartbeat->arg))
        arm_timer(heartbeat);
    else
        event_free(heartbeat->timer);
}

bool heartbeat_start(struct heartbeat *heartbeat, struct event_base *base)
{
    heartbeat->timer = evtimer_new(base, on_timer, heartbeat);
    return heartbeat->timer && arm_timer(heartbeat);
}
