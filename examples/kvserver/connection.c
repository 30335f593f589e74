#include "connection.h"

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

enum {
    MAX_PENDING_COMMANDS = 32,
    MAX_OUTPUT_SIZE = 256 * 1024, /* No command starts while more output is buffered. */
    MAX_INPUT_SIZE_AT_STOP = 8 * 1024 * 1024
};
static const struct timeval write_timeout = {.tv_sec = 60}, linger_timeout = {.tv_sec = 1};

struct connection {
    struct session session; /* Must be first: on_command_done() casts a pointer to it. */
    evo_scope *scope;       /* Contains every chain that uses this connection. */
    evo_promise *lifetime;  /* Pending while the connection is open. */
    struct evbuffer *input;
    struct parser parser;
    int pending_count;
    bool is_streaming;
    bool is_input_closed; /* Nothing more is added to `input`. */
    bool is_output_closed;
};

static void process_input(struct connection *connection);

static void free_connection(int status, void *arg)
{
    (void)status;
    struct connection *connection = arg;
    evo_sequence_free(connection->session.replies);
    free_request(&connection->parser.request);
    if (connection->input)
        evbuffer_free(connection->input);
    free(connection);
}

/* Cancels the pending commands. `connection` is freed after their final callbacks. */
static void close_connection(struct connection *connection)
{
    if (!connection->session.socket)
        return;
    bufferevent_free(connection->session.socket);
    connection->session.socket = NULL;
    if (connection->lifetime)
        evo_promise_complete(connection->lifetime, 0, NULL, NULL);
    evo_scope_close(connection->scope, free_connection, connection);
}

static void on_command_done(int status, void *arg)
{
    struct command *command = arg;
    struct connection *connection = (struct connection *)command->session;
    if (connection->session.socket && !write_reply(command, status))
        close_connection(connection);
    connection->pending_count--;
    if (command->is_stream)
        connection->is_streaming = false;
    command_free(command);
    process_input(connection);
}

/* Returns false if `connection->input` contains no complete request. */
static bool start_next_command(struct connection *connection)
{
    struct request request = {0};
    if (connection->parser.error ||
        parse_request(&connection->parser, connection->input, &request) == PARSE_INCOMPLETE)
        return false;
    /* After a syntax error, the start of the next request is unknown. */
    if (connection->parser.error)
        connection->is_input_closed = true;
    struct command *command = command_new(&connection->session, request, connection->parser.error);
    if (command && evo_finally(evo_in_scope(start_command(command), connection->scope),
                               on_command_done, command) == 0) {
        connection->pending_count++;
        connection->is_streaming = command->is_stream;
        return true;
    }
    if (command)
        command_free(command);
    close_connection(connection);
    return false;
}

/* Commands wait for an earlier stream, so that the stream does not contain their writes. */
static bool can_start_command(const struct connection *connection)
{
    return connection->pending_count < MAX_PENDING_COMMANDS && !connection->is_streaming &&
           evbuffer_get_length(bufferevent_get_output(connection->session.socket)) <=
               MAX_OUTPUT_SIZE;
}

/* Called whenever input arrives, a command ends, or the output buffer becomes empty. */
static void process_input(struct connection *connection)
{
    bool needs_input = false;
    while (connection->session.socket && !needs_input && can_start_command(connection))
        needs_input = !start_next_command(connection);
    struct bufferevent *socket = connection->session.socket;
    if (!socket || connection->is_output_closed)
        return;
    if (needs_input && connection->is_input_closed && connection->pending_count == 0 &&
        evbuffer_get_length(bufferevent_get_output(socket)) == 0) {
        /* close() with unread input would reset the connection, and the client could lose replies.
         * So send the end of file, and discard input until the client closes too. */
        connection->is_output_closed = true;
        shutdown(bufferevent_getfd(socket), SHUT_WR);
        bufferevent_set_timeouts(socket, &linger_timeout, NULL);
        bufferevent_enable(socket, EV_READ);
    } else if (!connection->is_input_closed) {
        (needs_input ? bufferevent_enable : bufferevent_disable)(socket, EV_READ);
    }
}

static void on_read(struct bufferevent *socket, void *arg)
{
    struct connection *connection = arg;
    struct evbuffer *received = bufferevent_get_input(socket);
    if (connection->is_input_closed)
        evbuffer_drain(received, evbuffer_get_length(received));
    else
        evbuffer_add_buffer(connection->input, received);
    process_input(connection);
}

static void on_write(struct bufferevent *socket, void *connection)
{
    (void)socket;
    process_input(connection);
}

static void on_socket_event(struct bufferevent *socket, short events, void *arg)
{
    (void)socket;
    struct connection *connection = arg;
    /* A client that has only shut down its sending side still gets its replies. */
    connection->is_input_closed = true;
    if (events != (BEV_EVENT_READING | BEV_EVENT_EOF) || connection->is_output_closed)
        close_connection(connection);
    process_input(connection);
}

static void on_stop_timeout(int status, void *connection)
{
    (void)status;
    close_connection(connection);
}

/* The cancellation callback of `connection->lifetime`. */
static void on_stop(void *arg)
{
    struct connection *connection = arg;
    struct bufferevent *socket = connection->session.socket;
    /* Include the commands that backpressure has left in the kernel's receive buffer. */
    while (!connection->is_input_closed)
        connection->is_input_closed =
            evbuffer_get_length(connection->input) >= MAX_INPUT_SIZE_AT_STOP ||
            evbuffer_read(connection->input, bufferevent_getfd(socket), -1) <= 0;
    bufferevent_enable(socket, EV_READ);
    evo_future *timer = evo_delay(evo_begin(connection->session.bridge, NULL), STOP_TIMEOUT_MS);
    if (evo_finally(evo_in_scope(timer, connection->scope), on_stop_timeout, connection) < 0)
        close_connection(connection);
    process_input(connection);
}

static void ignore_status(int status, void *unused)
{
    (void)status, (void)unused;
}

void serve_connection(struct store *store, evo_bridge *bridge, evo_scope *connections, int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct bufferevent *socket =
        bufferevent_socket_new(evo_bridge_base(bridge), fd, BEV_OPT_CLOSE_ON_FREE);
    struct connection *connection = socket ? malloc(sizeof *connection) : NULL;
    evo_scope *scope = connection ? evo_scope_new(bridge) : NULL;
    if (!scope) {
        free(connection);
        if (socket)
            bufferevent_free(socket);
        else
            evutil_closesocket(fd);
        return;
    }
    *connection = (struct connection){.session = {store, bridge, socket, evo_sequence_new(bridge)},
                                      .scope = scope,
                                      .input = evbuffer_new()};
    bufferevent_setcb(socket, on_read, on_write, on_socket_event, connection);
    bufferevent_set_timeouts(socket, NULL, &write_timeout);
    evo_future *lifetime = evo_promise_new(bridge, &connection->lifetime, on_stop, connection);
    if (evo_finally(evo_in_scope(lifetime, connections), ignore_status, NULL) < 0 ||
        !connection->session.replies || !connection->input)
        close_connection(connection);
    process_input(connection);
}
