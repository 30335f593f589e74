/* Connected bufferevents of each kind on `fixture.base`, and the test data that they carry. */
#ifndef TESTS_STREAM_CONNECTION_H
#define TESTS_STREAM_CONNECTION_H

#include "future/stages.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <evoffload/stream.h>

/* The stream under test uses `local`. */
struct connection {
    struct bufferevent *local, *peer;
};

/* Creates one end of a connection, which owns `fd`. */
typedef struct bufferevent *(*transport_fn)(int fd, bool is_server);

/* The first three transports do not encrypt. */
extern transport_fn transports[];
extern int transport_count;
void register_transport(transport_fn transport);

struct bufferevent *create_socket_end(int fd, bool is_server);
struct connection open_connection(transport_fn transport);
/* Frees the ends that are not NULL. */
void close_connection(struct connection *connection);

/* Return the sum over `end` and its underlying bufferevents. */
size_t get_buffered_output(struct bufferevent *end);
size_t get_buffered_input(struct bufferevent *end);

/* Appends `length` bytes of the test pattern, starting at `offset` in the pattern. */
void append_pattern(struct evbuffer *buffer, size_t offset, size_t length);
/* Drains `length` bytes, and checks that they are the test pattern at `offset`. */
void drain_pattern(struct evbuffer *buffer, size_t offset, size_t length);

/* Runs the loop until `fixture.pool` has received no task for a number of iterations. */
void run_until_stalled(void);

#endif
