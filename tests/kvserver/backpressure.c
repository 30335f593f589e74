/* Clients of the example server that do not read their replies. */
#include "kvserver/client.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* The rows total 8 MiB, which is more than the socket buffers of one connection. */
enum { ROW_COUNT = 128, VALUE_LENGTH = 64 * 1024 };

static void insert_rows(FILE *client, int row_count)
{
    for (int i = 0; i < row_count; i++) {
        send_text(client, "*3\r\n$3\r\nSET\r\n$3\r\n%03d\r\n", i);
        send_filled_string(client, VALUE_LENGTH, (char)i);
    }
    for (int i = 0; i < row_count; i++)
        expect_text(client, "+OK\r\n");
}

SERVER_TEST(stalled_stream_readers_hold_no_worker_and_block_no_writer)
{
    enum { READER_COUNT = 20 }; /* The server has at most 16 reader threads. */
    FILE *writer = connect_client();
    insert_rows(writer, ROW_COUNT);
    FILE *readers[READER_COUNT];
    for (int i = 0; i < READER_COUNT; i++) {
        readers[i] = connect_client();
        send_text(readers[i], "GETALL\r\nINCR count\r\n");
        expect_text(readers[i], "*%d\r\n", ROW_COUNT);
    }
    /* `count` does not exist, so no stream has finished. */
    send_text(writer, "GET count\r\nDEL %03d\r\n", ROW_COUNT - 1);
    expect_text(writer, "$-1\r\n:1\r\n");
    /* The result is 1 if a read transaction prevents the checkpoint. */
    sqlite3 *database = open_server_database();
    AWAIT(query_integer(database, "PRAGMA wal_checkpoint(TRUNCATE)") == 0);
    sqlite3_close(database);

    for (int i = 0; i < ROW_COUNT - 1; i++) {
        expect_text(readers[0], "*2\r\n$3\r\n%03d\r\n", i);
        expect_filled_string(readers[0], VALUE_LENGTH, (char)i);
    }
    expect_text(readers[0], "$-1\r\n:1\r\n");
    for (int i = 0; i < READER_COUNT; i++)
        fclose(readers[i]);
    fclose(writer);
}

SERVER_TEST(a_client_that_does_not_read_has_bounded_input_and_output)
{
    /* Without backpressure, the server would buffer 16 MiB of replies and 128 MiB of requests. */
    enum { GET_COUNT = 256, MAX_SENT_LENGTH = 128 * 1024 * 1024, STALL_TIMEOUT_MS = 200 };
    FILE *observer = connect_client();
    insert_rows(observer, 1);
    FILE *client = connect_client();
    for (int i = 0; i < GET_COUNT; i++)
        send_text(client, "GET 000\r\n");
    send_text(client, "SET finished 1\r\n");
    /* These round trips take longer than the pipelined commands would, on a machine of any speed.
     */
    for (int i = 0; i < 2 * GET_COUNT; i++) {
        send_text(observer, "GET finished\r\n");
        expect_text(observer, "$-1\r\n");
    }

    /* The server ignores blank lines, so only backpressure can stop it from reading them. */
    char blank_line[4096];
    memset(blank_line, ' ', sizeof blank_line);
    blank_line[sizeof blank_line - 1] = '\n';
    struct pollfd poll_fd = {.fd = fileno(client), .events = POLLOUT};
    REQUIRE(fcntl(poll_fd.fd, F_SETFL, O_NONBLOCK) == 0);
    size_t sent_length = 0;
    while (sent_length < MAX_SENT_LENGTH && poll(&poll_fd, 1, STALL_TIMEOUT_MS) == 1) {
        size_t offset = sent_length % sizeof blank_line;
        ssize_t length = write(poll_fd.fd, blank_line + offset, sizeof blank_line - offset);
        REQUIRE(length > 0);
        sent_length += (size_t)length;
    }
    CHECK(sent_length < MAX_SENT_LENGTH);

    REQUIRE(fcntl(poll_fd.fd, F_SETFL, 0) == 0);
    for (int i = 0; i < GET_COUNT; i++)
        expect_filled_string(client, VALUE_LENGTH, 0);
    expect_text(client, "+OK\r\n");
    fclose(client);
    fclose(observer);
}
