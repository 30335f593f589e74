/* Operations on a connection's bufferevent, of any type: plain, TLS, or filters over either. */
#ifndef EVO_HTTP_SOCKET_H
#define EVO_HTTP_SOCKET_H

#include <event2/bufferevent.h>
#include <event2/http.h>
#include <stdbool.h>
#include <stdint.h>

/* Applies if the application has set no write timeout. */
enum { EVO_HTTP_DEFAULT_WRITE_TIMEOUT_MS = 60000 };

/* A negative `duration_ms` counts as 0. */
struct timeval evo_http_ms_to_timeval(int64_t duration_ms);

struct bufferevent *evo_http_get_socket(struct evhttp_request *request);
/* Returns the transport: the bufferevent underneath all filters. */
struct bufferevent *evo_http_socket_get_transport(struct bufferevent *socket);
/* Returns true if `socket` has no TLS or filter, so that bytes may be written directly to its
 * descriptor. */
bool evo_http_socket_is_plain(struct bufferevent *socket);
/* Returns true if all output has been written to the kernel. Checks every layer, since a filter's
 * output can be empty while the transport's is not. */
bool evo_http_socket_is_drained(struct bufferevent *socket);
/* Makes `socket` write after the current callback returns, without first polling for
 * writability. */
void evo_http_socket_schedule_write(struct bufferevent *socket);
bool evo_http_socket_was_reset(struct bufferevent *socket);
int evo_http_socket_get_fd(struct bufferevent *socket);
/* Returns the number of sent bytes that the client has not acknowledged, or -1 if unknown. */
int evo_http_socket_get_send_queue_length(struct bufferevent *socket);
/* Returns the write timeout that the application has set on any layer, or 0. */
int64_t evo_http_socket_get_write_timeout_ms(struct bufferevent *socket);
/* With Nagle's algorithm, the last write of a reply waits for the client's delayed ACK. */
void evo_http_socket_disable_nagle(struct bufferevent *socket);

/* A draining server sets this flag, and the reply that closes the connection clears it. Setting
 * returns false if out of memory. Clearing returns whether the flag was set. */
bool evo_http_socket_set_drain_flag(struct bufferevent *socket);
bool evo_http_socket_clear_drain_flag(struct bufferevent *socket);

/* Makes a TCP connection end with RST, even if the process dies. Unless the connection is not TCP,
 * sets `reserved_fd` to a descriptor for one of the next two functions. Returns 0 or a negative
 * errno. */
int evo_http_socket_arm_reset(struct bufferevent *connection, int *reserved_fd);
void evo_http_socket_disarm_reset(struct bufferevent *socket, int reserved_fd);
/* Sends the RST. The connection must be freed next. */
void evo_http_socket_reset(struct bufferevent *socket, int reserved_fd);

#endif
