/* Helpers that capture and match the output of the metrics and dump writers. */
#ifndef TESTS_MONITOR_SUPPORT_H
#define TESTS_MONITOR_SUPPORT_H

#include "support/spy.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <evoffload/evoffload.h>

typedef int (*writer_fn)(struct evbuffer *out);

/* Calls `writer` and returns its output, which is valid until the next call. */
const char *capture_output(writer_fn writer);

/* Both print `text` when they return false. `pattern` is an extended regular expression. */
bool has_line(const char *text, const char *pattern);
bool lacks_substring(const char *text, const char *substring);

/* The argument of run_labelled_task(), which sets `label` and then blocks on `gate`. */
struct labelled_task {
    const char *label;
    struct gate *gate;
};

int run_labelled_task(evo_task *task, void *arg);

void ignore_completion(int status, void *arg);

#endif
