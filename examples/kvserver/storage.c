#include "storage.h"

#include <errno.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdlib.h>

enum { BUSY_TIMEOUT_MS = 5000, CHUNK_SIZE = 64 * 1024 };
enum { SELECT_VALUE, SELECT_COUNT, SELECT_NEXT_ROWS, UPSERT_ROW, DELETE_ROW, STATEMENT_COUNT };

/* In WAL mode, readers and the writer do not block each other. `synchronous = FULL` flushes each
 * commit, and `fullfsync` includes the drive's cache on macOS. A checkpoint stalls every write, and
 * copies each modified page once, so it runs after 10,000 pages (40 MiB) instead of 1,000. */
static const char setup_sql[] =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
    "PRAGMA wal_autocheckpoint = 10000;"
    "CREATE TABLE IF NOT EXISTS entries (key BLOB NOT NULL UNIQUE, value BLOB NOT NULL)";

static const char *const statement_sql[STATEMENT_COUNT] = {
    [SELECT_VALUE] = "SELECT value FROM entries WHERE key = ?1",
    [SELECT_COUNT] = "SELECT count(*) FROM entries",
    [SELECT_NEXT_ROWS] = "SELECT rowid, key, value FROM entries WHERE rowid > ?1 ORDER BY rowid",
    [UPSERT_ROW] = "INSERT INTO entries VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
    [DELETE_ROW] = "DELETE FROM entries WHERE key = ?1"};

struct database {
    sqlite3 *handle;
    sqlite3_stmt *statements[STATEMENT_COUNT];
};

static int check_result(struct database *database, int result)
{
    if (result == SQLITE_OK)
        return 0;
    evo_log("SQLite: %s", sqlite3_errmsg(database->handle));
    return -EIO;
}

static int execute_sql(struct database *database, const char *sql)
{
    return check_result(database, sqlite3_exec(database->handle, sql, NULL, NULL, NULL));
}

/* Ends the read transaction of `statement`, and returns the status of its last step. */
static int reset_statement(struct database *database, sqlite3_stmt *statement)
{
    return check_result(database, sqlite3_reset(statement));
}

static void bind_bytes(sqlite3_stmt *statement, int index, struct bytes bytes)
{
    sqlite3_bind_blob(statement, index, bytes.data, (int)bytes.length, SQLITE_STATIC);
}

/* Returns NULL only if allocation fails. sqlite3_column_blob() also does for an empty value. */
static const void *get_column(sqlite3_stmt *statement, int index, size_t *length)
{
    *length = (size_t)sqlite3_column_bytes(statement, index);
    return *length > 0 ? sqlite3_column_blob(statement, index) : "";
}

/* SQLite gives each connection a separate, temporary database for "" and ":memory:". */
static int check_is_file(struct database *database, const char *path)
{
    const char *filename = sqlite3_db_filename(database->handle, "main");
    if (filename && *filename)
        return 0;
    evo_log("the database must be a file, not '%s'", path);
    return -EINVAL;
}

int open_database(void **state, void *path)
{
    struct database *database = calloc(1, sizeof *database);
    if (!database)
        return -ENOMEM;
    int status = check_result(database, sqlite3_open(path, &database->handle));
    if (status == 0)
        status = check_is_file(database, path);
    if (status == 0) {
        sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
        status = execute_sql(database, setup_sql);
    }
    for (int i = 0; i < STATEMENT_COUNT && status == 0; i++)
        status = check_result(database, sqlite3_prepare_v2(database->handle, statement_sql[i], -1,
                                                           &database->statements[i], NULL));
    if (status < 0)
        close_database(database, path);
    else
        *state = database;
    return status;
}

void close_database(void *state, void *path)
{
    (void)path;
    struct database *database = state;
    for (int i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(database->statements[i]);
    sqlite3_close(database->handle);
    free(database);
}

int read_row(evo_task *task, void *arg)
{
    struct database *database = evo_task_worker_state(task);
    struct row *row = arg;
    sqlite3_stmt *statement = database->statements[SELECT_VALUE];
    bind_bytes(statement, 1, row->key);
    bool exists = sqlite3_step(statement) == SQLITE_ROW;
    size_t length;
    const void *value = exists ? get_column(statement, 0, &length) : NULL;
    if (value)
        row->value = copy_bytes(value, length);
    int status = reset_statement(database, statement);
    return exists && !row->value.data ? -ENOMEM : status;
}

static int write_row(struct database *database, struct row *row)
{
    sqlite3_stmt *statement = database->statements[row->value.data ? UPSERT_ROW : DELETE_ROW];
    bind_bytes(statement, 1, row->key);
    if (row->value.data)
        bind_bytes(statement, 2, row->value);
    sqlite3_step(statement);
    row->was_changed = sqlite3_changes(database->handle) > 0;
    return reset_statement(database, statement);
}

int write_rows(evo_task *task, void *const *rows, int *statuses, size_t row_count, void *unused)
{
    /* An error such as a full disk can roll back the transaction, so it fails every row. */
    (void)statuses, (void)unused;
    struct database *database = evo_task_worker_state(task);
    int status = execute_sql(database, "BEGIN IMMEDIATE");
    for (size_t i = 0; i < row_count && status == 0; i++)
        status = write_row(database, rows[i]);
    if (status == 0)
        status = execute_sql(database, "COMMIT");
    if (!sqlite3_get_autocommit(database->handle))
        execute_sql(database, "ROLLBACK");
    return status;
}

static int add_array_header(struct database *database, struct cursor *cursor,
                            struct evbuffer *chunk)
{
    sqlite3_stmt *statement = database->statements[SELECT_COUNT];
    sqlite3_step(statement);
    *cursor = (struct cursor){true, 0, sqlite3_column_int64(statement, 0)};
    if (reset_statement(database, statement) < 0)
        return -EIO;
    bool succeeded = evbuffer_add_printf(chunk, "*%" PRId64 "\r\n", cursor->remaining_count) > 0;
    return succeeded ? EVO_STREAM_MORE : -ENOMEM;
}

static bool add_column(struct evbuffer *chunk, sqlite3_stmt *statement, int index)
{
    size_t length;
    const void *data = get_column(statement, index, &length);
    return data && add_bulk_string(chunk, data, length);
}

/* Each step is a separate read transaction, so that it can run on any worker, and a stalled client
 * cannot prevent WAL checkpoints. A new row gets a greater rowid than every existing row, so it
 * never displaces one from the array. If rows are deleted meanwhile, nils complete the array. */
int read_next_rows(evo_task *task, struct evbuffer *chunk, void *state)
{
    struct database *database = evo_task_worker_state(task);
    struct cursor *cursor = state;
    if (!cursor->has_started)
        return add_array_header(database, cursor, chunk);
    sqlite3_stmt *statement = database->statements[SELECT_NEXT_ROWS];
    sqlite3_bind_int64(statement, 1, cursor->last_rowid);
    bool succeeded = true;
    bool has_row = true;
    while (succeeded && cursor->remaining_count > 0 && evbuffer_get_length(chunk) < CHUNK_SIZE) {
        cursor->remaining_count--;
        has_row = has_row && sqlite3_step(statement) == SQLITE_ROW;
        if (has_row) {
            cursor->last_rowid = sqlite3_column_int64(statement, 0);
            succeeded = evbuffer_add(chunk, "*2\r\n", 4) == 0 && add_column(chunk, statement, 1) &&
                        add_column(chunk, statement, 2);
        } else {
            succeeded = add_bulk_string(chunk, NULL, 0);
        }
    }
    if (reset_statement(database, statement) < 0)
        return -EIO;
    if (!succeeded)
        return -ENOMEM;
    return cursor->remaining_count > 0 ? EVO_STREAM_MORE : 0;
}
