#include "stream/step.h"

#include "bridge/bridge.h"
#include "future/dispose.h"
#include "pool/pool.h"

#include <stdlib.h>
#include <string.h>

static int check_step_stream(const struct evo_step_stream *stream, const evo_stream_config *config)
{
    const char *function_name = stream->base.function_name;
    int status = evo_bridge_check_open(stream->base.bridge, function_name);
    if (!status)
        status = evo_pool_check(stream->base.pool, function_name);
    if (!status && !stream->step)
        status = evo_log_error_status(-EINVAL, function_name, "step is NULL");
    return status ? status : evo_stream_check_config(config, function_name);
}

evo_future *evo_step_stream_start(const struct evo_step_stream *parameters, size_t size,
                                  const evo_stream_config *config, int status)
{
    if (!status)
        status = check_step_stream(parameters, config);
    struct evo_stream *stream = status ? NULL : malloc(size);
    if (stream)
        return evo_stream_start(memcpy(stream, parameters, size), config);
    if (parameters->release)
        evo_dispose(parameters->release, parameters->state);
    return evo_no_future(status ? status : -ENOMEM);
}

int evo_step_stream_run(evo_task *task, void *arg)
{
    struct evo_step_stream *stream = arg;
    stream->step_status = stream->step(task, stream->base.chunk, stream->state);
    /* Releasing here saves a task, and lets later stages rely on the release. */
    if (stream->step_status <= 0 && stream->release) {
        evo_task_on_cancel(task, NULL, NULL); /* The step's interrupt callback may use `state`. */
        stream->release(stream->state);
        stream->release = NULL;
    }
    return stream->step_status;
}

void evo_step_stream_destroy(struct evo_stream *stream)
{
    const struct evo_step_stream *step_stream = (struct evo_step_stream *)stream;
    if (step_stream->release)
        evo_dispose_on_pool(stream->pool, step_stream->release, step_stream->state);
}
