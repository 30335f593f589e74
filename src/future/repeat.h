/* The loop behind evo_repeat_until(), for layers that build on it. */
#ifndef EVO_FUTURE_REPEAT_H
#define EVO_FUTURE_REPEAT_H

#include <evoffload/control_flow.h>

struct evo_repeat_config {
    evo_start_fn start;
    evo_until_fn is_done;
    /* Optional. Called once on the loop thread, when the loop finishes, fails to start or is
     * cancelled. A cancelled iteration may still be running. */
    evo_interrupt_fn on_stop;
    void *arg;
    /* The first call of `start`, which must not run user code, is made by evo_repeat_start(). If it
     * returns NULL, so does evo_repeat_start(). */
    bool starts_synchronously;
};

evo_future *evo_repeat_start(evo_bridge *bridge, const struct evo_repeat_config *config,
                             const char *function_name);

#endif
