#ifndef EVO_FUTURE_PROMISE_H
#define EVO_FUTURE_PROMISE_H

#include <evoffload/future.h>

/* Names the wait for `promise` in the dump. `description` is a string literal. Call it on the loop,
 * directly after evo_promise_new(). */
void evo_promise_set_description(evo_promise *promise, const char *description);

#endif
