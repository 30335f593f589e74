/* Admission control for one loop. It accepts up to its share of --max-connections, then only as
 * connections close, and nothing during a drain. */
#ifndef FILESERVER_ADMISSION_H
#define FILESERVER_ADMISSION_H

#include "options.h"

#include <event2/http.h>
#include <evoffload/pool.h>

struct admission;

/* Makes `http` accept from `socket`, and passes ownership of `socket` to it. Call this on the
 * loop's thread. */
struct admission *admission_new(struct event_base *base, struct evhttp *http, int socket,
                                const struct options *options, evo_pool *disk_pool);

/* Creates the bufferevent for a new connection. `arg` is the struct admission. */
struct bufferevent *admission_accept(struct event_base *base, void *arg);

/* Call this for each request, before responding. Returns false if `request` must not wait for
 * the disk pool, because the pool is stalled and its requests occupy all connections. */
bool admission_begin_request(struct admission *admission, struct evhttp_request *request);

/* Stops accepting. evo_http_drain() then closes the listener. */
void admission_stop(struct admission *admission);

/* Call this after the drain has finished. */
void admission_free(struct admission *admission);

#endif
