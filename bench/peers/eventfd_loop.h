/* A libevent loop that receives completed jobs through a completion_queue and an eventfd, for pools
 * that have no libevent integration. A job's `request` must have space for one pointer. */
#ifndef BENCH_EVENTFD_LOOP_H
#define BENCH_EVENTFD_LOOP_H

#include "peers/libevent.h"

void *eventfd_loop_open(bool for_posts);

/* Schedules hooks.done on `work_item->loop`. Any thread may call this. */
void eventfd_loop_post(job *work_item);

#endif
