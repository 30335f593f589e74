/* The log's internal interface for pools. */
#ifndef EVO_UTIL_LOG_H
#define EVO_UTIL_LOG_H

#include <stdbool.h>

/* Sets the predicate that identifies loop threads, which must not wait for stderr. */
void evo_log_set_loop_check(bool (*is_loop_thread)(void));

/* Starts the default log's writer thread, unless a log callback is set, and keeps it running until
 * the matching release. Logging then creates no thread, which a seccomp filter may forbid. */
void evo_log_retain_thread(void);
void evo_log_release_thread(void);

#endif
