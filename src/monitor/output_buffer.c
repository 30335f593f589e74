#include "monitor/output_buffer.h"

#include "util/misuse.h"

#include <event2/buffer.h>

void evo_output_printf(struct evo_output_buffer *output, const char *format, ...)
{
    if (output->status)
        return;
    if (!output->buffer)
        output->buffer = evbuffer_new();
    va_list arguments;
    va_start(arguments, format);
    if (!output->buffer || evbuffer_add_vprintf(output->buffer, format, arguments) < 0)
        output->status = -ENOMEM;
    va_end(arguments);
}

void evo_output_append(struct evo_output_buffer *output, struct evo_output_buffer *source)
{
    if (output->status)
        source->status = output->status;
    if (output->buffer)
        output->status = evo_output_commit(source, output->buffer);
    else
        *output = *source;
}

int evo_output_commit(struct evo_output_buffer *output, struct evbuffer *out)
{
    if (!output->buffer)
        return output->status;
    if (!output->status && evbuffer_add_buffer(out, output->buffer) != 0)
        output->status = evo_log_error_status(-EINVAL, "evbuffer_add_buffer", "out is frozen");
    evbuffer_free(output->buffer);
    return output->status;
}
