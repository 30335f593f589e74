/* Enumerates and inspects the bridges of the process, from any thread. */
#ifndef EVO_BRIDGE_INTROSPECTION_H
#define EVO_BRIDGE_INTROSPECTION_H

#include <evoffload/bridge.h>

void evo_for_each_bridge(void (*visit)(evo_bridge *bridge, void *context), void *context);

/* If two samples have the same `sequence` and the same nonzero `callback`, that callback was
 * running for the whole interval between them. */
struct evo_callback_sample {
    uint64_t sequence;
    uintptr_t callback; /* Address of the running callback, or 0. */
};

struct evo_callback_sample evo_bridge_sample_callback(const evo_bridge *bridge);

#endif
