/* Reads a client's commands, applies backpressure, and closes the connection without losing a
 * reply. */
#ifndef KVSERVER_CONNECTION_H
#define KVSERVER_CONNECTION_H

#include "command.h"

enum { STOP_TIMEOUT_MS = 30000 };

/* Serves the non-blocking socket `fd`, and takes ownership of it. Call this on the loop of
 * `bridge`. When `connections` is closed, the connection answers the commands that it has received,
 * and then closes; after STOP_TIMEOUT_MS it closes unconditionally. */
void serve_connection(struct store *store, evo_bridge *bridge, evo_scope *connections, int fd);

#endif
