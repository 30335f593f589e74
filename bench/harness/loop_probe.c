#include "harness/loop_probe.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Enough for a trial of the maximum --seconds. Unused pages are never allocated. */
enum { MAX_EVENTS = 1 << 21 };

static struct probe_state {
    _Atomic int64_t first_event_ns; /* 0 before loop_probe_start(). */
    atomic_long event_count;
    float latencies_ms[MAX_EVENTS];
} * probe;

static int64_t get_scheduled_ns(int64_t event_index)
{
    return atomic_load(&probe->first_event_ns) + event_index * PROBE_PERIOD_NS;
}

static double get_age_ms(int64_t event_index)
{
    return (double)(get_time_ns() - get_scheduled_ns(event_index)) / NS_PER_MS;
}

/* Returns the number of events scheduled before `time_ns`. */
static int64_t count_events_before(int64_t time_ns)
{
    return (time_ns - get_scheduled_ns(0) + PROBE_PERIOD_NS - 1) / PROBE_PERIOD_NS;
}

void loop_probe_init(void)
{
    probe = allocate_shared(sizeof *probe);
}

void loop_probe_start(void)
{
    atomic_store(&probe->first_event_ns, get_time_ns());
}

int64_t loop_probe_get_scheduled_ns(void)
{
    return get_scheduled_ns(atomic_load(&probe->event_count));
}

void loop_probe_record_event(void)
{
    long event_index = atomic_load(&probe->event_count);
    if (event_index == MAX_EVENTS)
        exit_with_error("the loop probe exceeded %d events", MAX_EVENTS);
    probe->latencies_ms[event_index] = (float)get_age_ms(event_index);
    atomic_store(&probe->event_count, event_index + 1);
}

void loop_probe_wait_for_start(void)
{
    while (atomic_load(&probe->first_event_ns) == 0)
        sleep_ns(PROBE_PERIOD_NS);
}

bool loop_probe_has_reached(int64_t end_ns)
{
    return loop_probe_get_scheduled_ns() >= end_ns;
}

double loop_probe_compute_p99_ms(int64_t start_ns, int64_t end_ns)
{
    int64_t first_index = count_events_before(start_ns);
    size_t sample_count = (size_t)(count_events_before(end_ns) - first_index);
    long recorded_count = atomic_load(&probe->event_count);
    double *samples_ms = allocate_aligned(sample_count * sizeof *samples_ms);
    for (size_t i = 0; i < sample_count; i++) {
        int64_t event_index = first_index + (int64_t)i;
        samples_ms[i] = event_index < recorded_count ? probe->latencies_ms[event_index]
                                                     : get_age_ms(event_index);
    }
    double p99_ms = compute_quantile(samples_ms, sample_count, 0.99);
    free(samples_ms);
    return p99_ms;
}
