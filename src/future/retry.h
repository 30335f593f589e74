/* Protects evo_retry() from calls that consume their input, such as the contents of an evbuffer. A
 * later attempt that passes the same input would succeed without its data.
 *
 * Both functions apply to every evo_retry() that encloses the chain whose callback is running on
 * `bridge`. Call them on the loop thread. */
#ifndef EVO_FUTURE_RETRY_H
#define EVO_FUTURE_RETRY_H

#include <evoffload/future.h>

void evo_retry_record_consumed_input(evo_bridge *bridge);

/* Returns the status of an earlier attempt that consumed an input, or 0 if there is none. A call
 * whose input is empty must fail with that status. */
int evo_retry_get_consumed_input_error(evo_bridge *bridge);

#endif
