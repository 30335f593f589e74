/* Backpressure and delivery, for a stream whose `buffer` is an output. */
#ifndef EVO_STREAM_OUTPUT_H
#define EVO_STREAM_OUTPUT_H

#include "stream/stream.h"

/* Returns the next iteration: a wait if an output buffer contains more than `chunk_size` bytes,
 * otherwise evo_stream_run_step(). */
evo_future *evo_stream_run_step_when_writable(struct evo_stream *stream, evo_start_fn start,
                                              evo_work_fn finish);

/* Empties `chunk` into `buffer` or `config.deliver`, and returns 0 or an error. It runs user code,
 * which may cancel the loop stage `task` and free `buffer`. */
int evo_stream_deliver_chunk(evo_task *task, struct evo_stream *stream);

/* Returns the status for an evbuffer call that failed. Set errno to 0 before that call. */
int evo_get_evbuffer_error(void);

#endif
