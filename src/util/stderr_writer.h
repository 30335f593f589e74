/* The default log destination: a bounded queue of lines for stderr.
 *
 * A write to a pipe, socket, terminal or file can block, and O_NONBLOCK is shared with other
 * processes and ignored for files. So a loop only queues a line, and a writer thread, which exists
 * only while it is needed, writes it.
 *
 * Every call requires EVO_GLOBAL_LOG. Those that write or start the thread release it meanwhile. */
#ifndef EVO_UTIL_STDERR_WRITER_H
#define EVO_UTIL_STDERR_WRITER_H

#include <stdbool.h>
#include <stdint.h>

/* Includes the terminator. */
enum { EVO_MAX_LOG_LINE_SIZE = 576 };

/* Queues `line`. If it is dropped, `line_count` is added to the count of dropped lines; that is
 * more than 1 for a line that reports suppressed lines. */
void evo_stderr_queue_line(const char *line, uint64_t line_count);

/* Has the writer thread call `callback` at `deadline_ns` or earlier, and at exit with `now_ns`
 * equal to EVO_NO_DEADLINE. The callback holds EVO_GLOBAL_LOG and returns its next deadline. */
void evo_stderr_set_timer(uint64_t deadline_ns, uint64_t (*callback)(uint64_t now_ns));

/* Starts the writer thread if it is needed. If `may_block`, first writes the queued lines or waits
 * until they are written, unless stderr is stalled. */
void evo_stderr_process_queue(bool may_block);

/* While the sum of all `delta` values is positive, an idle writer thread does not exit. */
void evo_stderr_add_thread_refs(int delta);

#endif
