/* Queries and durable updates on a SQLite database in WAL mode. Each worker has a connection for
 * queries, and a mutex serializes the one connection for updates. An update moves an amount between
 * two accounts of a group, so each query can verify its group's total. */
#include "harness/fixture.h"
#include "workloads/workload.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    GROUP_COUNT = 20,
    GROUP_SIZE = 1000,
    INITIAL_BALANCE = 100,
    JOBS_PER_UPDATE = 20,
    BUSY_TIMEOUT_MS = 10000,
    MAX_SQL_SIZE = 512
};

static pthread_key_t query_connection_key;
static pthread_mutex_t update_lock = PTHREAD_MUTEX_INITIALIZER;
static sqlite3 *update_connection; /* Guarded by `update_lock`. */

static void check_status(sqlite3 *connection, int status)
{
    if (status != SQLITE_OK)
        exit_with_error("SQLite: %s: %s", fixture_path, sqlite3_errmsg(connection));
}

static sqlite3 *open_connection(void)
{
    sqlite3 *connection = NULL;
    int status = sqlite3_open_v2(fixture_path, &connection,
                                 SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
    check_status(connection, status);
    check_status(connection, sqlite3_busy_timeout(connection, BUSY_TIMEOUT_MS));
    return connection;
}

static void close_connection(void *connection)
{
    check_status(connection, sqlite3_close(connection));
}

static int store_first_column(void *result, int column_count, char **values, char **names)
{
    (void)column_count;
    (void)names;
    *(long *)result = values[0] ? strtol(values[0], NULL, 10) : 0;
    return 0;
}

/* Returns the first column of the last result row, or 0 if there is no row. */
__attribute__((format(printf, 2, 3))) static long execute_sql(sqlite3 *connection,
                                                              const char *format, ...)
{
    char sql[MAX_SQL_SIZE];
    va_list arguments;
    va_start(arguments, format);
    sqlite3_vsnprintf(sizeof sql, sql, format, arguments);
    va_end(arguments);
    long result = 0;
    check_status(connection, sqlite3_exec(connection, sql, store_first_column, &result, NULL));
    return result;
}

static void create_database(int file_size)
{
    (void)file_size;
    fixture_create_empty();
    sqlite3 *connection = open_connection();
    execute_sql(connection,
                "PRAGMA journal_mode = WAL;"
                "CREATE TABLE accounts(id INTEGER PRIMARY KEY, balance INTEGER);"
                "WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids LIMIT %d)"
                " INSERT INTO accounts SELECT id, %d FROM ids",
                GROUP_COUNT * GROUP_SIZE, INITIAL_BALANCE);
    close_connection(connection);
}

static void remove_auxiliary_file(const char *suffix)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", fixture_path, suffix);
    require_success(unlink(path) == 0 || errno == ENOENT, path);
}

/* A trial never closes its connections, so SQLite does not delete its auxiliary files. */
static void remove_database(void)
{
    remove_auxiliary_file("-wal");
    remove_auxiliary_file("-shm");
    fixture_remove();
}

/* Every trial starts with an empty WAL. */
static void open_database(const trial *trial_config)
{
    (void)trial_config;
    errno = pthread_key_create(&query_connection_key, close_connection);
    require_success(errno == 0, "pthread_key_create");
    update_connection = open_connection();
    execute_sql(update_connection, "PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(TRUNCATE)");
}

static void update_group(int first_id)
{
    int source_id = first_id + (int)(workload_get_random() % (GROUP_SIZE - 1));
    pthread_mutex_lock(&update_lock);
    if (workload_is_running()) {
        execute_sql(
            update_connection,
            "UPDATE accounts SET balance = balance + 2 * (id - %d) - 1 WHERE id IN (%d, %d)",
            source_id, source_id, source_id + 1);
        int changed_count = sqlite3_changes(update_connection);
        if (changed_count != 2)
            exit_with_error("SQLite: an update changed %d rows, expected 2", changed_count);
    }
    pthread_mutex_unlock(&update_lock);
}

static void query_group(int first_id)
{
    sqlite3 *connection = pthread_getspecific(query_connection_key);
    if (!connection) {
        connection = open_connection();
        errno = pthread_setspecific(query_connection_key, connection);
        require_success(errno == 0, "pthread_setspecific");
    }
    long total =
        execute_sql(connection, "SELECT sum(balance) FROM accounts WHERE id BETWEEN %d AND %d",
                    first_id, first_id + GROUP_SIZE - 1);
    if (total != GROUP_SIZE * INITIAL_BALANCE)
        exit_with_error("SQLite: the group at id %d has a total of %ld, expected %d", first_id,
                        total, GROUP_SIZE * INITIAL_BALANCE);
}

static void run_statement(void)
{
    int first_id = (int)(workload_get_random() % GROUP_COUNT) * GROUP_SIZE;
    if (workload_get_random() % JOBS_PER_UPDATE == 0)
        update_group(first_id);
    else
        query_group(first_id);
    workload_add_progress(1);
}

const workload workload_sqlite = {.create_fixture = create_database,
                                  .remove_fixture = remove_database,
                                  .prepare = open_database,
                                  .run_job = run_statement};
