/* What the example server guarantees when a write fails or the process is stopped. */
#include "kvserver/client.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

/* The requests of one client exceed one 4096-byte read, so some wait in the kernel's buffer. */
enum { WRITE_COUNT = 400 };

static void execute_sql(sqlite3 *database, const char *sql)
{
    REQUIRE(sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK);
}

static void connect_and_send_writes(FILE **clients)
{
    for (int i = 0; i < LOOP_COUNT; i++)
        clients[i] = connect_client();
    for (int i = 0; i < LOOP_COUNT; i++) {
        char requests[WRITE_COUNT * 32];
        size_t length = 0;
        for (int j = 0; j < WRITE_COUNT; j++)
            length += (size_t)snprintf(requests + length, sizeof requests - length,
                                       "SET %d:%d %03d\r\n", i, j, j);
        send_bytes(clients[i], requests, length);
    }
}

static void restart_and_check_writes(const int *acknowledged_counts)
{
    start_server();
    FILE *client = connect_client();
    for (int i = 0; i < LOOP_COUNT; i++) {
        for (int j = 0; j < acknowledged_counts[i]; j++)
            send_text(client, "GET %d:%d\r\n", i, j);
        for (int j = 0; j < acknowledged_counts[i]; j++)
            expect_text(client, "$3\r\n%03d\r\n", j);
    }
    fclose(client);
}

SERVER_TEST(sigkill_loses_no_acknowledged_write)
{
    FILE *clients[LOOP_COUNT];
    connect_and_send_writes(clients);
    uint64_t rng_state = harness_get_seed();
    int acknowledged_counts[LOOP_COUNT] = {1 + get_random_below(&rng_state, WRITE_COUNT / 2)};
    for (int i = 0; i < acknowledged_counts[0]; i++)
        expect_text(clients[0], "+OK\r\n");
    signal_server(SIGKILL);
    int status = wait_for_server();
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    for (int i = 0; i < LOOP_COUNT; i++) {
        for (char line[64]; fgets(line, sizeof line, clients[i]); acknowledged_counts[i]++)
            CHECK_EQ(line[0], '+');
        fclose(clients[i]);
    }
    restart_and_check_writes(acknowledged_counts);
}

SERVER_TEST(sigterm_sends_every_reply_and_none_before_its_commit)
{
    /* The write lock is the gate that keeps the commands pending. */
    sqlite3 *database = open_server_database();
    execute_sql(database, "BEGIN IMMEDIATE");
    FILE *idle_client = connect_client();
    FILE *clients[LOOP_COUNT];
    connect_and_send_writes(clients);
    signal_server(SIGTERM);
    expect_server_output("stopping");
    expect_end_and_close(idle_client);
    CHECK_EQ(poll(&(struct pollfd){.fd = fileno(clients[0]), .events = POLLIN}, 1, 50), 0);
    execute_sql(database, "ROLLBACK");
    sqlite3_close(database);
    int acknowledged_counts[LOOP_COUNT] = {0};
    for (int i = 0; i < LOOP_COUNT; i++) {
        for (; acknowledged_counts[i] < WRITE_COUNT; acknowledged_counts[i]++)
            expect_text(clients[i], "+OK\r\n");
        expect_end_and_close(clients[i]);
    }
    CHECK_EQ(wait_for_server(), 0);
    restart_and_check_writes(acknowledged_counts);
}

SERVER_TEST(a_failed_transaction_gets_an_error_and_later_writes_succeed)
{
    sqlite3 *database = open_server_database();
    execute_sql(database, "CREATE TRIGGER reject_write BEFORE INSERT ON entries "
                          "WHEN NEW.key = CAST('rejected' AS BLOB) "
                          "BEGIN SELECT RAISE(ABORT, 'injected error'); END");
    sqlite3_close(database);
    FILE *client = connect_client();
    send_text(client, "SET rejected 1\r\n");
    receive_number(client, '-');
    send_text(client, "GET rejected\r\nINCR accepted\r\n");
    expect_text(client, "$-1\r\n:1\r\n");
    fclose(client);
}
