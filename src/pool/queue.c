#include "pool/queue.h"

/* The cost of one nanosecond at each level, so that each gets four times the thread time of the
 * level below. */
static const uint64_t cost_factors[EVO_LEVEL_COUNT] = {1, 4, 16};

/* A level has strict priority until its charged time exceeds that of the level below by this
 * margin. */
#define PRIORITY_MARGIN_NS (20 * EVO_MS)
#define INITIAL_ESTIMATE_NS EVO_MS
#define MAX_ESTIMATE_NS (100 * EVO_MS)

static bool is_less_modular(uint64_t charged_ns, uint64_t other_charged_ns)
{
    return (int64_t)(charged_ns - other_charged_ns) < 0;
}

enum evo_level evo_queue_choose_level(struct evo_queue *queue)
{
    uint64_t *charged_ns = queue->charged_ns;
    enum evo_level selected_level = EVO_LEVEL_HIGH;
    while (selected_level < EVO_LEVEL_LOW && !queue->levels[selected_level].head)
        selected_level++;
    for (enum evo_level level = selected_level + 1; level < EVO_LEVEL_COUNT; level++)
        if (queue->levels[level].head &&
            is_less_modular(charged_ns[level] + (level - selected_level) * PRIORITY_MARGIN_NS,
                            charged_ns[selected_level]))
            selected_level = level;
    /* Advance each empty level, so that it accumulates no credit while it is idle. */
    for (enum evo_level level = 0; level < EVO_LEVEL_COUNT; level++)
        if (!queue->levels[level].head &&
            is_less_modular(charged_ns[level], charged_ns[selected_level]))
            charged_ns[level] = charged_ns[selected_level];
    return selected_level;
}

uint64_t evo_queue_charge(struct evo_queue *queue, enum evo_level level)
{
    uint64_t estimate_ns =
        queue->last_run_ns[level] ? queue->last_run_ns[level] : INITIAL_ESTIMATE_NS;
    /* Charge high-priority tasks almost nothing in advance, so that they may take every thread. */
    if (level == EVO_LEVEL_HIGH)
        estimate_ns = 1;
    queue->charged_ns[level] += estimate_ns * cost_factors[level];
    return estimate_ns;
}

void evo_queue_adjust_charge(struct evo_queue *queue, enum evo_level level, uint64_t estimate_ns,
                             uint64_t run_ns)
{
    queue->charged_ns[level] += (run_ns - estimate_ns) * cost_factors[level];
    queue->last_run_ns[level] = EVO_MAX(EVO_MIN(run_ns, MAX_ESTIMATE_NS), 1);
    /* Reset the charges when the queue is empty: time used without contention does not count. */
    if (!queue->count)
        queue->charged_ns[EVO_LEVEL_HIGH] = queue->charged_ns[EVO_LEVEL_NORMAL] =
            queue->charged_ns[EVO_LEVEL_LOW] = 0;
}
