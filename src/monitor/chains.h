/* The part of the dump that lists a bridge's pending chains. */
#ifndef EVO_MONITOR_CHAINS_H
#define EVO_MONITOR_CHAINS_H

#include "monitor/output_buffer.h"

#include <evoffload/bridge.h>

void evo_write_pending_chains(struct evo_output_buffer *output, evo_bridge *bridge);

#endif
