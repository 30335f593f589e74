/* The interface of single-flight groups to the layers above. */
#ifndef EVO_COORDINATION_SINGLE_FLIGHT_H
#define EVO_COORDINATION_SINGLE_FLIGHT_H

#include <evoffload/coordination.h>

/* Like evo_load_once(), but errors and the dump name `function_name`. */
evo_future *evo_single_flight_start(evo_bridge *bridge, evo_pool *pool, evo_single_flight *flight,
                                    const void *key, size_t key_length, const char *function_name);

/* Returns true if `flight` was used before this process was forked, and is therefore unusable. */
bool evo_single_flight_is_inherited(const evo_single_flight *flight);

#endif
