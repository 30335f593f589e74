#include "pool/timing.h"

#include "os/process.h"
#include "util/misuse.h"

enum { MAX_TIMED_PER_TICK = 128, SAMPLE_WEIGHT = 64 };

static _Thread_local struct sampler {
    uint64_t tick_ns;
    unsigned skip_count; /* Submissions to skip before the next timed one. */
    unsigned timed_count;
} sampler;

void evo_item_set_timestamp(struct evo_item *item)
{
    uint64_t tick_ns = evo_get_coarse_time_ns();
    if (tick_ns != sampler.tick_ns)
        sampler = (struct sampler){.tick_ns = tick_ns};
    if (sampler.skip_count) {
        sampler.skip_count--;
        item->timestamp = tick_ns;
        item->weight = 0;
        return;
    }
    item->timestamp = evo_get_time_ns();
    item->weight = sampler.timed_count < MAX_TIMED_PER_TICK ? 1 : SAMPLE_WEIGHT;
    /* Skip a random number of tasks, so that sampling does not correlate with a periodic
     * workload. */
    if (++sampler.timed_count >= MAX_TIMED_PER_TICK)
        sampler.skip_count = (unsigned)(evo_get_random() % (2 * SAMPLE_WEIGHT - 1));
}

void evo_histogram_add(evo_histogram *histogram, uint64_t duration_ns, unsigned weight)
{
    int bucket = duration_ns <= EVO_US ? 0 : 64 - __builtin_clzll((duration_ns - 1) / EVO_US);
    histogram->buckets[EVO_MIN(bucket, EVO_HISTOGRAM_BUCKETS - 1)] += weight;
    histogram->count += weight;
    histogram->sum_ns += duration_ns * weight;
}

uint64_t evo_histogram_quantile(const evo_histogram *histogram, double quantile)
{
    if (!histogram) {
        EVO_INVALID("histogram is NULL");
        return 0;
    }
    if (!(quantile >= 0 && quantile <= 1)) {
        EVO_INVALID("quantile is %g, but must be from 0 to 1", quantile);
        return 0;
    }
    uint64_t cumulative_count = 0;
    for (int bucket = 0; bucket < EVO_HISTOGRAM_BUCKETS; bucket++) {
        cumulative_count += histogram->buckets[bucket];
        if (cumulative_count && (double)cumulative_count >= quantile * (double)histogram->count)
            return EVO_US << bucket;
    }
    return 0;
}
