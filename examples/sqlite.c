/* A SQLite service. Each worker has its own connection, reads run concurrently, a lane serializes
 * writes, and a client's statement is interrupted when the client disconnects.
 *
 *   sqlite DATABASE PORT
 *
 * A client sends one statement per line. The response has one line per row ("row", then the values
 * as SQL literals), followed by "ok" or "error: CAUSE". Any local user can connect. */
#include "loopback.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <evoffload/evoffload.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINE_SIZE = 64 << 10, MAX_RESPONSE_SIZE = 4 << 20, STATUS_NEEDS_WRITER = -EROFS };

static evo_pool *reader_pool;
static evo_pool *writer_lane;

/* A client's next statement may run on any connection, so deny actions that change the state of a
 * connection. */
static int authorize_action(void *unused, int action, const char *first_detail,
                            const char *second_detail, const char *database, const char *trigger)
{
    (void)unused, (void)first_detail, (void)second_detail, (void)trigger;
    bool changes_connection_state =
        action == SQLITE_TRANSACTION || action == SQLITE_SAVEPOINT || action == SQLITE_ATTACH ||
        action == SQLITE_PRAGMA ||
        (action == SQLITE_INSERT && database && sqlite3_stricmp(database, "temp") == 0);
    return changes_connection_state ? SQLITE_DENY : SQLITE_OK;
}

static int open_connection(void **state, void *path)
{
    sqlite3 *db;
    if (sqlite3_open(path, &db) != SQLITE_OK || sqlite3_busy_timeout(db, 5000) != SQLITE_OK ||
        sqlite3_exec(db, "PRAGMA journal_mode = WAL", NULL, NULL, NULL) != SQLITE_OK) {
        evo_log("%s: %s", (const char *)path, sqlite3_errmsg(db));
        sqlite3_close(db);
        return -EIO;
    }
    sqlite3_limit(db, SQLITE_LIMIT_LENGTH, MAX_RESPONSE_SIZE);
    sqlite3_set_authorizer(db, authorize_action, NULL);
    *state = db;
    return 0;
}

static void close_connection(void *db, void *path)
{
    (void)path;
    sqlite3_close(db);
}

static void add_row(sqlite3_str *response, sqlite3_stmt *statement)
{
    sqlite3_str_appendall(response, "row");
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        int type = sqlite3_column_type(statement, i);
        const unsigned char *text = sqlite3_column_text(statement, i);
        int length = sqlite3_column_bytes(statement, i);
        /* Text that contains a line break is sent in hexadecimal, like a blob. */
        if (type == SQLITE_BLOB || (text && strcspn((const char *)text, "\r\n") < (size_t)length)) {
            sqlite3_str_appendall(response, " x'");
            for (int offset = 0; offset < length; offset++)
                sqlite3_str_appendf(response, "%02x", text[offset]);
            sqlite3_str_appendall(response, "'");
        } else {
            sqlite3_str_appendf(response, type == SQLITE_TEXT || !text ? " %Q" : " %s", text);
        }
    }
    sqlite3_str_appendall(response, "\n");
}

static char *format_error(const char *cause)
{
    return sqlite3_mprintf("error: %.*s\n", (int)strcspn(cause, "\r\n"), cause);
}

static int is_cancelled(void *task)
{
    return evo_task_cancelled(task);
}

/* Cancellation uses the progress handler, because sqlite3_interrupt() from a cancel hook has no
 * effect if it is called just before the first sqlite3_step(). */
static char *run_statement(evo_task *task, sqlite3 *db, sqlite3_stmt *statement)
{
    sqlite3_str *response = sqlite3_str_new(db);
    sqlite3_progress_handler(db, 1000, is_cancelled, task);
    int result;
    while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
        add_row(response, statement);
        if (sqlite3_str_errcode(response) != SQLITE_OK)
            sqlite3_interrupt(db); /* This also rolls a write back. */
    }
    sqlite3_progress_handler(db, 0, NULL, NULL);
    int buffer_error = sqlite3_str_errcode(response);
    char *rows = sqlite3_str_finish(response);
    if (result == SQLITE_DONE)
        return sqlite3_mprintf("%zok\n", rows);
    sqlite3_free(rows);
    return format_error(buffer_error ? sqlite3_errstr(buffer_error) : sqlite3_errmsg(db));
}

/* Runs first on `reader_pool`, where a write returns STATUS_NEEDS_WRITER. The recovery stage then
 * runs this function again on `writer_lane`. */
static int execute_sql(evo_task *task, void *sql)
{
    int error = evo_task_error(task);
    if (error != 0 && error != STATUS_NEEDS_WRITER)
        return error;
    sqlite3 *db = evo_task_worker_state(task);
    sqlite3_stmt *statement;
    const char *sql_tail;
    char *response = NULL;
    int status = 0;
    if (sqlite3_prepare_v2(db, sql, -1, &statement, &sql_tail) != SQLITE_OK)
        response = format_error(sqlite3_errmsg(db));
    else if (!statement || sql_tail[strspn(sql_tail, " \t;")] != '\0')
        response = format_error("send one statement on each line");
    else if (error == 0 && !sqlite3_stmt_readonly(statement))
        status = STATUS_NEEDS_WRITER;
    else
        response = run_statement(task, db, statement);
    sqlite3_finalize(statement);
    evo_task_set_value(task, response, sqlite3_free);
    return status == 0 && !response ? -ENOMEM : status;
}

static int send_response(evo_task *task, void *socket)
{
    const char *response = evo_task_value(task);
    return bufferevent_write(socket, response, strlen(response)) == 0 ? 0 : -ENOMEM;
}

static void process_next_line(struct bufferevent *socket, void *arg);

static void on_chain_done(int status, void *arg)
{
    struct client *client = arg;
    free(client->request);
    client->request = NULL;
    if (!client->socket)
        return;
    struct evbuffer *output = bufferevent_get_output(client->socket);
    if (status == 0)
        process_next_line(client->socket, client);
    else if (evbuffer_add_printf(output, "error: %s\n", evo_strerror(status)) < 0)
        close_client(client);
}

/* Starts the client's next statement, but only after the previous response has been sent. */
static void process_next_line(struct bufferevent *socket, void *arg)
{
    struct client *client = arg;
    struct evbuffer *input = bufferevent_get_input(socket);
    if (client->request || evbuffer_get_length(bufferevent_get_output(socket)) > 0)
        return;
    client->request = evbuffer_readln(input, NULL, EVBUFFER_EOL_CRLF);
    if (client->request) {
        evo_future *future = evo_submit(client->bridge, reader_pool, execute_sql, client->request);
        future = evo_recover_pool(future, writer_lane, execute_sql, client->request);
        future = evo_then_loop(future, send_response, socket);
        int status = evo_finally(evo_in_scope(future, client->scope), on_chain_done, client);
        if (status < 0)
            on_chain_done(status, client);
    } else if (evbuffer_get_length(input) >= MAX_LINE_SIZE) {
        evo_log("closing a connection: line exceeds %d bytes", MAX_LINE_SIZE);
        close_client(client);
    }
}

static void serve_client(struct client *client)
{
    bufferevent_setwatermark(client->socket, EV_READ, 0, MAX_LINE_SIZE);
    bufferevent_setcb(client->socket, process_next_line, process_next_line, on_client_disconnect,
                      client);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: sqlite DATABASE PORT\n");
        return 2;
    }
    /* Opening a connection here reports an invalid path at start-up, and enables WAL mode before
     * workers can race to enable it. */
    void *initial_connection;
    if (open_connection(&initial_connection, argv[1]) < 0)
        return EXIT_FAILURE;
    reader_pool = evo_pool_new(&(evo_pool_config){.name = "sqlite",
                                                  .core_threads = 4,
                                                  .context = argv[1],
                                                  .worker_start = open_connection,
                                                  .worker_exit = close_connection});
    writer_lane = evo_lane_new(reader_pool, &(evo_lane_config){.name = "writer", .width = 1});
    int status = writer_lane ? serve_on_loopback(argv[2], serve_client) : EXIT_FAILURE;
    evo_pool_free(writer_lane);
    evo_pool_free(reader_pool);
    close_connection(initial_connection, argv[1]);
    return status;
}
