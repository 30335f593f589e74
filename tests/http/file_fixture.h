/* A server that sends ranges of one file, and a client. Each test runs once for each mode: with or
 * without sendfile(), and with evo_http_set_file() called on a worker or on the loop. */
#ifndef TESTS_HTTP_FILE_FIXTURE_H
#define TESTS_HTTP_FILE_FIXTURE_H

#include "http/pattern.h"
#include "http/test_server.h"

enum { PATTERN_SIZE = 1024 * 1024 };
static const uint64_t high_offset = UINT64_C(5) << 30;

extern evo_file *file; /* The test pattern at 0 and at `high_offset`, with a hole between. */
extern struct test_client client;
extern evo_pool *download_pool; /* For send_part_from_loop(). Initially `server.pool`. */

void run_on_worker_modes(void (*test_function)(void));
void run_all_modes(void (*test_function)(void));
void run_loop_copy_mode(void (*test_function)(void));
/* Runs `test_function` on a plain socket even in the filter and TLS variants. */
void run_over_plain_socket(void (*test_function)(void));

#define TEST_WORKER_MODES(name) FIXTURE_TEST(run_on_worker_modes, name)
#define TEST_ALL_MODES(name) FIXTURE_TEST(run_all_modes, name)
#define TEST_LOOP_COPY_MODE(name) FIXTURE_TEST(run_loop_copy_mode, name)
#define SENDFILE_TEST(name) FIXTURE_TEST(run_over_plain_socket, name)

/* Both respond with the range that request_range() asks for. */
int send_part_of_file(evo_task *task, const evo_http_request *request, evo_http_response *response,
                      void *arg);
void send_part_from_loop(struct evhttp_request *request);

void request_range(const char *method, uint64_t offset, uint64_t length);
/* Downloads a range of the test pattern, and checks the body. */
void check_part(uint64_t offset, size_t length);
/* Requests `high_offset` bytes, and reads only the head. */
void start_huge_download(void);
/* Starts to download the pattern at `high_offset`. Returns the descriptor of `file` once the server
 * has read the start of that range but not its end, and no worker is accessing `file`. */
int pause_download(void);
/* Reads and checks the remainder of the body after pause_download(). */
void check_download_completes(void);
/* Makes a later write change the mtime, regardless of the timestamp resolution. */
void set_old_mtime(int fd);

#endif
