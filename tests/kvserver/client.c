#include "kvserver/client.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

static char database_path[512];
static pid_t server_pid;
static FILE *server_stdout;
static int server_port;

void start_server(void)
{
    int pipe_fds[2];
    REQUIRE(pipe(pipe_fds) == 0);
    char loop_count[8];
    snprintf(loop_count, sizeof loop_count, "%d", LOOP_COUNT);
    server_pid = fork();
    REQUIRE(server_pid >= 0);
    if (server_pid == 0) {
#ifdef __linux__
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* An aborted test must not leave a server running. */
#endif
        signal(SIGPIPE, SIG_DFL);
        dup2(pipe_fds[1], STDOUT_FILENO);
        execl("examples/kvserver/kvserver", "kvserver", "--port", "0", "--database", database_path,
              "--loops", loop_count, (char *)NULL);
        _exit(127);
    }
    close(pipe_fds[1]);
    server_stdout = fdopen(pipe_fds[0], "r");
    expect_text(server_stdout, "listening on 127.0.0.1");
    server_port = (int)receive_number(server_stdout, ':');
}

void signal_server(int signal_number)
{
    REQUIRE(server_pid > 0 && kill(server_pid, signal_number) == 0);
}

void expect_server_output(const char *expected_line)
{
    expect_text(server_stdout, "%s\n", expected_line);
}

int wait_for_server(void)
{
    int status = 0;
    REQUIRE(waitpid(server_pid, &status, 0) == server_pid);
    server_pid = 0;
    fclose(server_stdout);
    return status;
}

void run_with_server(void (*body)(void))
{
    signal(SIGPIPE, SIG_IGN);
    const char *parent = getenv("TMPDIR");
    char directory[256];
    snprintf(directory, sizeof directory, "%s/evo-kvserver-XXXXXX", parent ? parent : "/tmp");
    REQUIRE(mkdtemp(directory));
    snprintf(database_path, sizeof database_path, "%s/database", directory);
    start_server();
    body();
    if (server_pid) {
        signal_server(SIGTERM);
        CHECK_EQ(wait_for_server(), 0);
    }
    const char *suffixes[] = {"", "-wal", "-shm"};
    for (int i = 0; i < COUNT_OF(suffixes); i++) {
        snprintf(database_path, sizeof database_path, "%s/database%s", directory, suffixes[i]);
        unlink(database_path);
    }
    CHECK_EQ(rmdir(directory), 0);
}

sqlite3 *open_server_database(void)
{
    sqlite3 *database = NULL;
    REQUIRE(sqlite3_open(database_path, &database) == SQLITE_OK);
    sqlite3_busy_timeout(database, 30000);
    return database;
}

int64_t query_integer(sqlite3 *database, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    REQUIRE(sqlite3_prepare_v2(database, sql, -1, &statement, NULL) == SQLITE_OK);
    REQUIRE(sqlite3_step(statement) == SQLITE_ROW);
    int64_t result = sqlite3_column_int64(statement, 0);
    sqlite3_finalize(statement);
    return result;
}

FILE *connect_client(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)server_port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(fd >= 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* A fixed size disables autotuning, so a client that does not read stalls the server early. */
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){128 * 1024}, sizeof(int));
    REQUIRE(connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    FILE *client = fdopen(fd, "r");
    REQUIRE(client);
    send_text(client, "PING\r\n");
    expect_text(client, "+PONG\r\n");
    return client;
}

void send_bytes(FILE *client, const void *data, size_t length)
{
    REQUIRE(write(fileno(client), data, length) == (ssize_t)length);
}

void send_text(FILE *client, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    send_bytes(client, text, strlen(text));
}

static char *create_filled_buffer(size_t length, char fill_byte)
{
    char *buffer = malloc(length + 1);
    REQUIRE(buffer);
    return memset(buffer, fill_byte, length + 1);
}

void send_filled_string(FILE *client, size_t length, char fill_byte)
{
    char *data = create_filled_buffer(length, fill_byte);
    send_text(client, "$%zu\r\n", length);
    send_bytes(client, data, length);
    send_text(client, "\r\n");
    free(data);
}

void expect_bytes(FILE *client, const void *expected, size_t length)
{
    char *actual = create_filled_buffer(length, 0);
    bool is_equal =
        fread(actual, 1, length, client) == length && memcmp(actual, expected, length) == 0;
    if (!is_equal)
        fprintf(stderr, "expected \"%.200s\", received \"%.200s\"\n", (const char *)expected,
                actual);
    free(actual);
    REQUIRE(is_equal);
}

void expect_text(FILE *client, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    expect_bytes(client, text, strlen(text));
}

void expect_filled_string(FILE *client, size_t length, char fill_byte)
{
    char *expected = create_filled_buffer(length, fill_byte);
    expected[length] = '\0';
    expect_text(client, "$%zu\r\n", length);
    expect_bytes(client, expected, length);
    expect_text(client, "\r\n");
    free(expected);
}

void expect_end_and_close(FILE *client)
{
    CHECK(fgetc(client) == EOF && !ferror(client));
    fclose(client);
}

long receive_number(FILE *client, char type_byte)
{
    char line[128];
    REQUIRE(fgets(line, sizeof line, client) && line[0] == type_byte);
    return strtol(line + 1, NULL, 10);
}
