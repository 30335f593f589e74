/* The request handlers of the service. */
#include "service.h"

#include <errno.h>
#include <event2/http.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { NAME_SIZE = 256, MAX_PASSWORD_LENGTH = 1024, HASH_ROUNDS = 100000 };

struct secret {
    unsigned char salt[16], hash[32];
};

struct request_state {
    const struct tenant *tenant;
    evo_http_exchange *exchange;
    char name[NAME_SIZE];
    struct secret secret;
};

int open_database(void **state, void *path)
{
    static const char schema[] = "CREATE TABLE IF NOT EXISTS users (name PRIMARY KEY, secret)";
    sqlite3 *db;
    if (sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK ||
        sqlite3_busy_timeout(db, 5000) != SQLITE_OK ||
        sqlite3_exec(db, schema, NULL, NULL, NULL) != SQLITE_OK) {
        evo_log("%s: %s", (const char *)path, sqlite3_errmsg(db));
        sqlite3_close(db);
        return -EIO;
    }
    *state = db;
    return 0;
}

void close_database(void *db, void *path)
{
    (void)path;
    sqlite3_close(db);
}

/* Runs `sql` with the name and secret of `request_state` as parameters, and stores a selected
 * secret in `request_state`. Returns the row count (0 or 1) or a negative status. */
static int run_query(evo_task *task, struct request_state *request_state, const char *sql)
{
    sqlite3 *db = evo_task_worker_state(task);
    sqlite3_stmt *statement;
    int result = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
    if (result == SQLITE_OK) {
        sqlite3_bind_text(statement, 1, request_state->name, -1, SQLITE_STATIC);
        if (sqlite3_bind_parameter_count(statement) > 1)
            sqlite3_bind_blob(statement, 2, &request_state->secret, sizeof request_state->secret,
                              SQLITE_STATIC);
        result = sqlite3_step(statement);
    }
    if (result == SQLITE_ROW && sqlite3_column_bytes(statement, 0) == sizeof request_state->secret)
        memcpy(&request_state->secret, sqlite3_column_blob(statement, 0),
               sizeof request_state->secret);
    sqlite3_finalize(statement);
    if (result == SQLITE_ROW || result == SQLITE_DONE)
        return result == SQLITE_ROW;
    if (result == SQLITE_CONSTRAINT)
        return EVO_HTTP_ERROR(409);
    evo_log("database: %s", sqlite3_errstr(result));
    evo_task_renew_state(task); /* The connection may be broken. */
    return -EIO;
}

static int add_user(evo_task *task, void *request_state)
{
    return run_query(task, request_state, "INSERT INTO users VALUES (?, ?)");
}

static int find_user(evo_task *task, void *request_state)
{
    int row_count = run_query(task, request_state, "SELECT secret FROM users WHERE name = ?");
    return row_count == 0 ? EVO_HTTP_ERROR(404) : row_count;
}

static int hash_password(const struct request_state *request_state, struct secret *secret)
{
    const evo_http_request *request = evo_http_get_request(request_state->exchange);
    if (request->body_length > MAX_PASSWORD_LENGTH)
        return EVO_HTTP_ERROR(413);
    int succeeded = PKCS5_PBKDF2_HMAC(request->body, (int)request->body_length, secret->salt,
                                      sizeof secret->salt, HASH_ROUNDS, EVP_sha256(),
                                      sizeof secret->hash, secret->hash);
    return succeeded ? 0 : -EIO;
}

static int create_secret(evo_task *task, void *arg)
{
    (void)task;
    struct request_state *request_state = arg;
    if (RAND_bytes(request_state->secret.salt, sizeof request_state->secret.salt) != 1)
        return -EIO;
    return hash_password(request_state, &request_state->secret);
}

static int check_password(evo_task *task, void *arg)
{
    (void)task;
    const struct request_state *request_state = arg;
    struct secret candidate = request_state->secret;
    int status = hash_password(request_state, &candidate);
    if (status == 0 && CRYPTO_memcmp(&candidate, &request_state->secret, sizeof candidate) != 0)
        return EVO_HTTP_ERROR(403);
    return status;
}

/* Writes "TENANT/NAME", a user's key or a file's path, to `qualified`. Returns false if `name` is
 * invalid or too long. */
static bool qualify_name(const struct tenant *tenant, const char *name, char qualified[NAME_SIZE])
{
    return name && name[0] && name[0] != '.' && !strchr(name, '/') &&
           snprintf(qualified, NAME_SIZE, "%s/%s", tenant->name, name) < NAME_SIZE;
}

static int add_output(evo_task *task, void *response)
{
    const evo_process_result *result = evo_task_value(task);
    return evo_http_write(response, result->output.data, result->output.length);
}

static int map_exit_status_to_404(evo_task *task, void *unused)
{
    (void)unused;
    return evo_task_error(task) == EVO_EPROGRAM ? EVO_HTTP_ERROR(404) : evo_task_error(task);
}

static evo_future *start_checksum(evo_bridge *bridge, size_t index, void *arg)
{
    const struct request_state *request_state = arg;
    char path[NAME_SIZE];
    if (!qualify_name(request_state->tenant,
                      evo_http_get_head(request_state->exchange)->params[index].value, path))
        return evo_no_future(EVO_HTTP_ERROR(400));
    const char *argv[] = {"cksum", "--", path, NULL};
    evo_future *future = evo_process_run(bridge, request_state->tenant->process_pool, argv, NULL);
    future = evo_then_loop(future, add_output, evo_http_get_response(request_state->exchange));
    return evo_recover_loop(future, map_exit_status_to_404, NULL);
}

static evo_future *start_request(evo_bridge *bridge, void *arg)
{
    struct request_state *request_state = arg;
    const struct tenant *tenant = request_state->tenant;
    const evo_http_request *head = evo_http_get_head(request_state->exchange);
    const char *action = strrchr(head->path, '/') + 1;
    if (!qualify_name(tenant, evo_http_param(head, "name"), request_state->name))
        return evo_no_future(EVO_HTTP_ERROR(400));
    if (strcmp(action, "register") == 0) {
        evo_future *future = evo_submit(bridge, tenant->hash_pool, create_secret, request_state);
        return evo_then_pool(future, tenant->database_pool, add_user, request_state);
    }
    if (strcmp(action, "login") == 0) {
        evo_future *future = evo_submit(bridge, tenant->database_pool, find_user, request_state);
        return evo_then_pool(future, tenant->hash_pool, check_password, request_state);
    }
    if (strcmp(action, "upload") == 0)
        return evo_fs_replace_buffer(bridge, NULL, request_state->name,
                                     evo_http_take_body(request_state->exchange), 0600);
    return evo_for_each(bridge, head->param_count, 2, start_checksum, request_state);
}

static void on_request(struct evhttp_request *request, void *arg)
{
    const struct tenant *tenant = arg;
    evo_http_exchange *exchange = evo_http_begin(tenant->bridge, request, NULL);
    if (!exchange)
        return;
    struct request_state *request_state = malloc(sizeof *request_state);
    if (!request_state) {
        evo_http_finally(exchange, evo_no_future(-ENOMEM), NULL);
        return;
    }
    *request_state = (struct request_state){.tenant = tenant, .exchange = exchange};
    evo_http_finally(exchange, evo_using(tenant->bridge, start_request, request_state, free), NULL);
}

int register_tenant(struct evhttp *http, struct tenant *tenant)
{
    static const char *const actions[] = {"register", "login", "upload", "checksums"};
    for (size_t i = 0; i < sizeof actions / sizeof *actions; i++) {
        char path[NAME_SIZE];
        if (snprintf(path, sizeof path, "/%s/%s", tenant->name, actions[i]) >= NAME_SIZE)
            return -ENAMETOOLONG;
        if (evhttp_set_cb(http, path, on_request, tenant) != 0)
            return -EEXIST;
    }
    return mkdir(tenant->name, 0700) == 0 || errno == EEXIST ? 0 : -errno;
}
