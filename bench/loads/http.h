/* The protocol shared by the benchmark server and its client. */
#ifndef BENCH_HTTP_H
#define BENCH_HTTP_H

#include "harness/meter.h"

#include <netinet/in.h>
#include <string.h>

/* The server answers a request that starts with this prefix on the loop, without a job. */
#define INLINE_REQUEST_PREFIX "GET /inline "
#define REPLY_HEAD "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n"
enum { HEAD_SIZE = sizeof REPLY_HEAD - 1, REPLY_SIZE = HEAD_SIZE + 8 };

/* The body is `run_count` in hexadecimal: the number of jobs run, or inline requests answered, for
 * this connection. */
static inline void format_reply(char reply[REPLY_SIZE], uint32_t run_count)
{
    memcpy(reply, REPLY_HEAD, HEAD_SIZE); /* NOLINT(bugprone-not-null-terminated-result) */
    for (int i = REPLY_SIZE - 1; i >= HEAD_SIZE; i--, run_count /= 16)
        reply[i] = "0123456789abcdef"[run_count % 16];
}

/* Keeps one request in flight on each connection until `job_recorder` is closed. */
void client_run(const struct sockaddr_in *server, int connection_count, recorder *job_recorder);

/* Starts a thread that sends one inline request for each event of the loop probe, and records the
 * event when the reply arrives. The thread runs until the process exits. */
void client_start_probe(const struct sockaddr_in *server);

#endif
