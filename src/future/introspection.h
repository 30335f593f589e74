/* Inspects the pending futures of a bridge, from any thread, without the help of its loop. The loop
 * keeps running meanwhile, so different futures are sampled at slightly different times. */
#ifndef EVO_FUTURE_INTROSPECTION_H
#define EVO_FUTURE_INTROSPECTION_H

#include <evoffload/bridge.h>

#define EVO_NO_PARENT SIZE_MAX

struct evo_future_sample {
    uint64_t id; /* Increases in order of creation. 0 if the sample is unused. */
    uint64_t start_ns;
    size_t parent_index; /* Index in `samples`, or EVO_NO_PARENT for the root of a chain. */
    /* As in struct evo_wait_info. If `pool_id` is not 0, the name of that pool follows. */
    const char *wait_description;
    uint64_t pool_id;
    char label[EVO_NAME_SIZE];
};

struct evo_future_snapshot {
    struct evo_future_sample *samples; /* The caller frees this array. */
    size_t count;
};

/* Returns 0 or -ENOMEM. If the loop is running, a `parent_index` may refer to an unused sample or
 * be part of a cycle. */
int evo_bridge_sample_futures(evo_bridge *bridge, struct evo_future_snapshot *snapshot);

struct evo_chain_stats {
    uint64_t pending_count;
    uint64_t oldest_age_ns;
};

struct evo_chain_stats evo_bridge_get_chain_stats(evo_bridge *bridge);

#endif
