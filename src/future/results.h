/* The value of evo_all() and evo_all_settled(). */
#ifndef EVO_FUTURE_RESULTS_H
#define EVO_FUTURE_RESULTS_H

#include "pool/item.h"

#include <evoffload/future.h>

struct evo_result {
    int status;
    struct evo_value value;
};

struct evo_results {
    size_t count;
    evo_results *next_to_free;
    struct evo_result entries[];
};

#define EVO_MAX_RESULTS (SIZE_MAX / 2 / sizeof(struct evo_result))

evo_results *evo_results_new(size_t count);
/* Returns a value that owns `results`, and takes over the observers of its entries. */
struct evo_value evo_results_to_value(evo_results *results);

#endif
