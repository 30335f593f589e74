/* Large reads from a socket bufferevent. libevent 2.1 reads at most 4 KiB in each loop iteration,
 * at a cost of three system calls, and has no setting that raises that limit. */
#ifndef EVO_STREAM_READ_AHEAD_H
#define EVO_STREAM_READ_AHEAD_H

#include <event2/bufferevent.h>

/* Appends to the input of `connection` up to `max_length` bytes that its descriptor has already
 * received, with one read. Does nothing if `connection` has TLS, a filter or a limit on its reads.
 *
 * Call this from the read callback, while no high watermark is set. libevent's own read has then
 * restarted the read timeout, and a later one detects the end of file. This call runs the callbacks
 * of the input buffer, so user code may have run when it returns. */
void evo_stream_read_ahead(struct bufferevent *connection, size_t max_length);

#endif
