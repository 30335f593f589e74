/* Sampled timing of tasks; the comment on evo_histogram describes the method. */
#ifndef EVO_POOL_TIMING_H
#define EVO_POOL_TIMING_H

#include "pool/item.h"

#include <evoffload/stats.h>

/* Sets the `timestamp` and `weight` of an item that is being submitted. */
void evo_item_set_timestamp(struct evo_item *item);

void evo_histogram_add(evo_histogram *histogram, uint64_t duration_ns, unsigned weight);

#endif
