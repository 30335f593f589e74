/* A loop's open connections. Adds what evhttp lacks: limits on input, a deadline for a complete
 * request (evhttp's timeout restarts at every byte), and a lingering close. */
#ifndef FILESERVER_CLIENTS_H
#define FILESERVER_CLIENTS_H

#include "options.h"

#include <event2/http.h>

struct clients;

/* Calls `on_closed(arg)` after each connection's descriptor has been closed. */
struct clients *clients_new(struct evhttp *http, const struct options *options,
                            void (*on_closed)(void *), void *arg);

/* Creates the bufferevent for a connection that evhttp is accepting. */
struct bufferevent *clients_add(struct clients *clients, struct event_base *base);

/* Call this for each request, before responding. If `is_last`, the connection closes after the
 * response. */
void clients_begin_request(struct clients *clients, struct evhttp_request *request, bool is_last);

/* Closes the connection that has waited longest for a request, if it has waited at least
 * `min_idle_ms`. Returns whether it closed one. */
bool clients_close_longest_idle(struct clients *clients, int min_idle_ms);

/* Call this after every connection has closed. */
void clients_free(struct clients *clients);

#endif
