/* Captures the library's log lines instead of writing them to stderr. */
#ifndef TESTS_LOG_CAPTURE_H
#define TESTS_LOG_CAPTURE_H

#include <stdbool.h>

/* Starts capturing, and discards any lines captured earlier. */
void log_capture_start(void);
int log_get_line_count(void);
bool log_contains(const char *text);
/* Like log_contains(), but then clears the log. No other thread may log concurrently. */
bool log_contains_and_clear(const char *text);
/* Returns the newline-terminated lines. No other thread may log concurrently. */
const char *log_get_text(void);

#endif
