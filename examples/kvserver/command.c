#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <event2/bufferevent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum command_id { PING, GET, SET, INCR, DEL, GETALL, COMMAND_COUNT };

struct command_type {
    enum command_id id;
    const char *name;
    size_t min_argument_count, max_argument_count; /* Both exclude the command name. */
    evo_start_fn start_row; /* Called for each struct row, with its key locked. */
};

/* The chain context of a command, which nested chains inherit, is its struct store. */
static evo_future *start_read(evo_bridge *bridge, void *row)
{
    const struct store *store = evo_get_chain_context();
    return evo_submit(bridge, store->readers, read_row, row);
}

static evo_future *start_write(evo_bridge *bridge, void *row)
{
    const struct store *store = evo_get_chain_context();
    return evo_batch(bridge, store->writer, row);
}

static int increment_and_write(evo_task *task, void *arg)
{
    struct row *row = arg;
    long long number = row->value.data ? strtoll(row->value.data, NULL, 10) : 0;
    char text[24];
    /* Only a canonical decimal integer that is in range survives the round trip. */
    size_t length = (size_t)snprintf(text, sizeof text, "%lld", number);
    if (row->value.data && (length != row->value.length || strcmp(text, row->value.data) != 0))
        return -EDOM;
    if (number == INT64_MAX)
        return -EDOM;
    free(row->value.data);
    row->value = copy_bytes(text, (size_t)snprintf(text, sizeof text, "%lld", number + 1));
    return row->value.data ? evo_compose(task, start_write(evo_task_bridge(task), row)) : -ENOMEM;
}

static evo_future *start_increment(evo_bridge *bridge, void *row)
{
    return evo_then_loop(start_read(bridge, row), increment_and_write, row);
}

static const struct command_type command_types[COMMAND_COUNT] = {
    {PING, "PING", 0, 1, NULL},
    {GET, "GET", 1, 1, start_read},
    {SET, "SET", 2, 2, start_write},
    {INCR, "INCR", 1, 1, start_increment},
    {DEL, "DEL", 1, MAX_ARGUMENT_COUNT, start_write},
    {GETALL, "GETALL", 0, 0, NULL}};

/* The lock makes INCR atomic on all loops. Because it is FIFO, the pipelined commands of one key
 * also take effect in order. */
static int lock_and_run_rows(evo_task *task, void *arg)
{
    struct command *command = arg;
    const struct session *session = command->session;
    evo_future *futures[MAX_ARGUMENT_COUNT];
    for (size_t i = 0; i < command->row_count; i++) {
        struct row *row = &command->rows[i];
        futures[i] = evo_with_key(session->bridge, session->store->keys, row->key.data,
                                  row->key.length, command->type->start_row, row);
    }
    return evo_compose(task, evo_all(session->bridge, futures, command->row_count));
}

static int stream_rows(evo_task *task, void *arg)
{
    struct command *command = arg;
    const struct session *session = command->session;
    return evo_compose(task, evo_produce(session->bridge, session->store->readers, session->socket,
                                         read_next_rows, &command->cursor, NULL, NULL));
}

evo_future *start_command(struct command *command)
{
    const struct session *session = command->session;
    /* Each connection limits its pending commands, so they can wait instead of being rejected. */
    evo_chain_config config = {.label = command->type ? command->type->name : "invalid",
                               .context = session->store,
                               .wait_for_capacity = true};
    evo_future *future = evo_begin(session->bridge, &config);
    if (command->row_count > 0)
        future = evo_then_loop(future, lock_and_run_rows, command);
    future = evo_in_sequence(future, session->replies);
    return command->is_stream ? evo_then_loop(future, stream_rows, command) : future;
}

bool write_reply(const struct command *command, int status)
{
    struct evbuffer *output = bufferevent_get_output(command->session->socket);
    /* A stream may have written part of its reply, and -ENOMEM may arrive out of order. */
    if (command->is_stream || status == -ENOMEM)
        return status >= 0;
    if (status < 0 || !command->type) {
        const char *message = status == -EDOM ? "value is not an integer or out of range"
                              : status < 0    ? evo_strerror(status)
                                              : command->error;
        return evbuffer_add_printf(output, "-ERR %s\r\n", message) > 0;
    }
    const struct bytes *arguments = command->request.arguments;
    size_t deleted_count = 0;
    switch (command->type->id) {
    case PING:
        if (command->request.argument_count == 2)
            return add_bulk_string(output, arguments[1].data, arguments[1].length);
        return evbuffer_add(output, "+PONG\r\n", 7) == 0;
    case GET:
        return add_bulk_string(output, command->rows[0].value.data, command->rows[0].value.length);
    case INCR:
        return evbuffer_add_printf(output, ":%s\r\n", command->rows[0].value.data) > 0;
    case DEL:
        for (size_t i = 0; i < command->row_count; i++)
            deleted_count += command->rows[i].was_changed;
        return evbuffer_add_printf(output, ":%zu\r\n", deleted_count) > 0;
    default:
        return evbuffer_add(output, "+OK\r\n", 5) == 0;
    }
}

/* Returns the type of `command->request`, or sets `command->error` and returns NULL. */
static const struct command_type *validate_request(struct command *command)
{
    struct bytes name = command->request.arguments[0];
    size_t count = command->request.argument_count - 1;
    /* An error reply is one line of text, so `name` must not add control characters to it. */
    for (size_t i = 0; i < name.length; i++)
        name.data[i] = isprint((unsigned char)name.data[i]) ? name.data[i] : '?';
    const struct command_type *type = command_types;
    while (type < command_types + COMMAND_COUNT && evutil_ascii_strcasecmp(name.data, type->name))
        type++;
    bool is_known = type < command_types + COMMAND_COUNT;
    if (is_known && count >= type->min_argument_count && count <= type->max_argument_count)
        return type;
    snprintf(command->error, sizeof command->error, "%s '%.32s'",
             is_known ? "wrong number of arguments for" : "unknown command", name.data);
    return NULL;
}

struct command *command_new(struct session *session, struct request request,
                            const char *parse_error)
{
    struct command *command =
        calloc(1, sizeof *command + request.argument_count * sizeof(struct row));
    if (!command) {
        free_request(&request);
        return NULL;
    }
    command->session = session;
    command->request = request;
    if (parse_error)
        snprintf(command->error, sizeof command->error, "%s", parse_error);
    else
        command->type = validate_request(command);
    if (!command->type)
        return command;
    command->is_stream = command->type->id == GETALL;
    if (command->type->start_row)
        command->row_count = command->type->id == DEL ? request.argument_count - 1 : 1;
    for (size_t i = 0; i < command->row_count; i++)
        command->rows[i].key = request.arguments[i + 1];
    if (command->type->id == SET) {
        command->rows[0].value = request.arguments[2];
        request.arguments[2].data = NULL;
    }
    return command;
}

void command_free(struct command *command)
{
    for (size_t i = 0; i < command->row_count; i++)
        free(command->rows[i].value.data);
    free_request(&command->request);
    free(command);
}
