/* A stream whose steps call a function of the user, with a state that must be released. */
#ifndef EVO_STREAM_STEP_H
#define EVO_STREAM_STEP_H

#include "stream/stream.h"

struct evo_step_stream {
    struct evo_stream base;
    evo_step_fn step;
    void *state;
    evo_destroy_fn release; /* NULL once `state` has been released. */
    int step_status;        /* The result of the most recent step. */
};

/* Validates `parameters` and `config`, and starts a stream of `size` bytes, copied from the struct
 * that begins with `parameters`. If `status` is an error, the call fails with it. A failure
 * releases `state`. */
evo_future *evo_step_stream_start(const struct evo_step_stream *parameters, size_t size,
                                  const evo_stream_config *config, int status);

/* The work function that calls `step`. `arg` is the stream. */
int evo_step_stream_run(evo_task *task, void *arg);

/* The `destroy` member of struct evo_stream_ops. */
void evo_step_stream_destroy(struct evo_stream *stream);

#endif
