/* Validates commands, runs each one as a chain, and formats its reply. */
#ifndef KVSERVER_COMMAND_H
#define KVSERVER_COMMAND_H

#include "storage.h"

/* The objects that all loops share. */
struct store {
    evo_pool *readers;
    evo_batcher *writer;
    evo_keyed_mutex *keys;
};

/* What the commands of one connection share. */
struct session {
    struct store *store;
    evo_bridge *bridge;
    struct bufferevent *socket; /* NULL once the connection is closed. */
    evo_sequence *replies;
};

struct command {
    struct session *session;
    const struct command_type *type; /* NULL if the request is invalid. */
    struct request request;
    char error[96]; /* The reply to an invalid request. */
    bool is_stream; /* The command writes its reply while it runs. */
    struct cursor cursor;
    size_t row_count;
    struct row rows[]; /* One for each key in `request`. */
};

/* Takes ownership of `request`, even if it returns NULL. If `parse_error` is not NULL, `request`
 * is empty and the command only replies with `parse_error`. */
struct command *command_new(struct session *session, struct request request,
                            const char *parse_error);
void command_free(struct command *command);

/* Starts the command's chain. The chains of one session end in the order of these calls. */
evo_future *start_command(struct command *command);

/* Writes the reply for the chain's final `status`. Returns false if the output is no longer valid
 * RESP, in which case the caller must close the connection. */
bool write_reply(const struct command *command, int status);

#endif
