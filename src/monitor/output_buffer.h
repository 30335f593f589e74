/* An output buffer with a sticky error status. Callers need not check each write, and the
 * destination receives either all of the text or none. */
#ifndef EVO_MONITOR_OUTPUT_BUFFER_H
#define EVO_MONITOR_OUTPUT_BUFFER_H

struct evbuffer;

/* Zero-initialize before use. */
struct evo_output_buffer {
    struct evbuffer *buffer;
    int status; /* The first error, or 0. */
};

void evo_output_printf(struct evo_output_buffer *output, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Moves the text or the error of `source` to the end of `output`, and frees the buffer of
 * `source`. */
void evo_output_append(struct evo_output_buffer *output, struct evo_output_buffer *source);

/* Moves the text to `out` if `status` is 0. Frees `buffer` and returns `status`. */
int evo_output_commit(struct evo_output_buffer *output, struct evbuffer *out);

#endif
