/* One event loop, with its own thread, evhttp and listening socket. */
#ifndef FILESERVER_LOOP_H
#define FILESERVER_LOOP_H

#include "options.h"
#include "serve.h"

struct loop;

/* Starts a thread that serves connections from `socket`. Exits on failure. */
struct loop *loop_start(const struct options *options, struct serve_context *serve_context,
                        int socket);

/* Starts draining `loop`. After its last connection has closed, the loop posts `on_drained` to
 * `control_bridge`. */
void loop_drain(struct loop *loop, evo_bridge *control_bridge, evo_done_fn on_drained, void *arg);

/* Joins the thread of a drained `loop`, and frees `loop`. */
void loop_join(struct loop *loop);

/* Detaches the thread of `loop`, so that the process can exit without joining it. */
void loop_detach(struct loop *loop);

#endif
