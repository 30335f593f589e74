/* Runs the file server as a child process, on a temporary root that the test populates. The
 * working directory must be the build directory. */
#ifndef TESTS_FILESERVER_SERVER_PROCESS_H
#define TESTS_FILESERVER_SERVER_PROCESS_H

#include "http/pattern.h"
#include "http/test_client.h"
#include "support/await.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

extern struct server_process {
    pid_t pid;
    int port;
    int root_fd; /* For openat() and similar calls. "../secret" is a file outside the root. */
    bool measures_memory;
} server;

/* Starts a server with additional `options`, and returns a client. The root contains "a.txt", with
 * the text "0123456789". A worker that opens "/stall/NAME" blocks: see stall.c. The server aborts
 * on a file-system call from a loop thread: see support/loop_io_guard.h. */
struct test_client server_start(const char *options);

/* Sets the hard RLIMIT_NOFILE of the next server only. */
void server_limit_descriptors(int limit);

void server_write_file(const char *name, const char *text);
/* Writes `length` bytes of the test pattern at `offset`, after a hole. */
void server_write_pattern_file(const char *name, uint64_t offset, size_t length);

/* Waits until `target` is old enough for a strong ETag, and returns the ETag for free(). */
char *server_wait_for_etag(struct test_client *client, const char *target);

/* Waits until one more worker is blocked in a "/stall/" path. */
void server_wait_for_stall(void);
void server_end_stalls(void);
/* Waits until the disk pool has `task_count` tasks in `state`, which is "queued" or "active".
 * Requires --metrics. */
void server_wait_for_tasks(const char *state, int task_count);
/* Returns the number of tasks that all pools have accepted. Requires --metrics. */
long server_count_submitted_tasks(struct test_client *client);
int server_count_descriptors(void);
int64_t server_get_resident_kib(void);

/* ASan quarantines freed blocks and stack frames, so resident memory grows with the number of
 * calls. A memory test therefore runs twice: normally, and then with `measures_memory` set and the
 * quarantine disabled. */
void run_memory_test(void (*test_function)(void));
#define MEMORY_TEST(name) FIXTURE_TEST(run_memory_test, name)

/* Waits for the server to exit, removes its root, and returns its wait status. */
int server_wait_for_exit(void);
/* Returns the standard error output of the server that exited last. */
const char *server_get_stderr(void);
/* Closes the client, sends SIGTERM, and checks that the server exits with 0. */
void server_stop(struct test_client *client);

#endif
