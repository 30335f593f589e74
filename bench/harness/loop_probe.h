/* Measures the latency of the loop's own events. Events are scheduled at a fixed period, none is
 * skipped, and each latency starts at the scheduled time. A stall therefore adds one sample for
 * each event that it delays, which avoids coordinated omission. */
#ifndef BENCH_LOOP_PROBE_H
#define BENCH_LOOP_PROBE_H

#include "harness/base.h"

enum { PROBE_PERIOD_NS = NS_PER_MS };

/* Allocates the samples, in memory that is shared with processes forked later. */
void loop_probe_init(void);

/* One thread calls these three. loop_probe_start() schedules the first event. */
void loop_probe_start(void);
/* Returns the scheduled time of the first event that has not been recorded. */
int64_t loop_probe_get_scheduled_ns(void);
void loop_probe_record_event(void);

/* Waits until loop_probe_start() has been called. */
void loop_probe_wait_for_start(void);

/* Returns true if every event scheduled before `end_ns` has been recorded. */
bool loop_probe_has_reached(int64_t end_ns);

/* Returns the p99 latency of the events scheduled from `start_ns` to `end_ns`. An event that has
 * not been recorded counts with its current age, which is a lower bound. */
double loop_probe_compute_p99_ms(int64_t start_ns, int64_t end_ns);

#endif
