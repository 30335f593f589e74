/* The shared loop thread for schedules created with a NULL bridge. It runs while any such
 * schedule exists. */
#ifndef EVO_SCHEDULE_TIMER_THREAD_H
#define EVO_SCHEDULE_TIMER_THREAD_H

#include <evoffload/bridge.h>

/* Adds a reference to the timer thread, starting it if necessary, and returns its bridge; or
 * NULL with errno set. Callable from any thread. */
evo_bridge *evo_timer_thread_acquire(void);

/* Drops a reference; the thread exits after the last one. Call only on the timer thread. */
void evo_timer_thread_release(void);

#endif
