/* The file and the host name that the file and DNS rows use. */
#ifndef BENCH_FIXTURE_H
#define BENCH_FIXTURE_H

#include "harness/job.h"

#include <netdb.h>

#define SAMPLE_HOST "localhost"
enum { SAMPLE_SIZE = 4096, RECORD_SIZE = 100 };

extern char fixture_path[];
extern int fixture_fd;
extern size_t fixture_size;
extern const char fixture_record[RECORD_SIZE];
extern const struct addrinfo fixture_hints;

/* Each changes the working directory to $TMPDIR and creates the file there. */
void fixture_create_empty(void);
void fixture_create(int size);
void fixture_remove(void);

/* Each opens a new descriptor that is never closed: with O_DIRECT, or with O_TRUNC | O_APPEND. */
int fixture_open_direct(void);
int fixture_open_log(void);
int64_t fixture_get_random_offset(void);

/* Each exits on a wrong result, and otherwise increments `work_item->run_count`. */
void fixture_check_size(job *work_item, uint64_t size, uint64_t expected);
void fixture_check_addresses(job *work_item, const struct addrinfo *first_address);

/* Exits unless the `size` bytes of `block` are the SAMPLE_SIZE block at `offset`. */
void fixture_check_block(const char *block, size_t size, int64_t offset);

/* Returns a port number as a string that is valid until the next call. */
const char *fixture_get_next_port(void);

#endif
