/* Runs examples/kvserver as a child process, and talks to it with blocking sockets. */
#ifndef TESTS_KVSERVER_CLIENT_H
#define TESTS_KVSERVER_CLIENT_H

#include "support/await.h"

#include <sqlite3.h>
#include <stdio.h>

/* Connections are assigned to the loops round-robin. */
enum { LOOP_COUNT = 3 };

/* A fixture that starts a server on a new database. Afterwards it stops the server, unless `body`
 * has done so, and checks its exit status. */
void run_with_server(void (*body)(void));
#define SERVER_TEST(name) FIXTURE_TEST(run_with_server, name)

/* Starts a server on the fixture's database. */
void start_server(void);
void signal_server(int signal_number);
void expect_server_output(const char *expected_line);
/* Returns the status from waitpid(). */
int wait_for_server(void);

/* Opens the server's database in the test process. */
sqlite3 *open_server_database(void);
int64_t query_integer(sqlite3 *database, const char *sql);

/* Returns a connection that the server has accepted. Receive with stdio, send with the functions
 * below, and close with fclose(). */
FILE *connect_client(void);
void send_bytes(FILE *client, const void *data, size_t length);
void send_text(FILE *client, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Sends a bulk string of `length` bytes that are all `fill_byte`. */
void send_filled_string(FILE *client, size_t length, char fill_byte);

/* These abort the test if the next bytes from the server differ. */
void expect_bytes(FILE *client, const void *expected, size_t length);
void expect_text(FILE *client, const char *format, ...) __attribute__((format(printf, 2, 3)));
void expect_filled_string(FILE *client, size_t length, char fill_byte);
void expect_end_and_close(FILE *client);

/* Receives a line that starts with `type_byte`, and returns the number that follows. */
long receive_number(FILE *client, char type_byte);

#endif
