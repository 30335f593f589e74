#include "harness/fixture.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TEMPLATE "evo-bench-XXXXXX"

char fixture_path[] = TEMPLATE;
int fixture_fd;
size_t fixture_size;
const char fixture_record[RECORD_SIZE] = "a line of a log";
const struct addrinfo fixture_hints = {.ai_socktype = SOCK_STREAM};

void fixture_create_empty(void)
{
    static bool changed_directory;
    const char *directory = getenv("TMPDIR");
    /* /tmp is often a tmpfs, on which cached reads use a different code path. */
    if (!directory || !*directory)
        directory = "/var/tmp";
    require_success(changed_directory || chdir(directory) == 0, directory);
    changed_directory = true;
    fixture_fd = mkstemp(memcpy(fixture_path, TEMPLATE, sizeof TEMPLATE));
    require_success(fixture_fd >= 0, directory);
}

/* Each complete block starts with its offset, for fixture_check_block(). */
void fixture_create(int size)
{
    fixture_create_empty();
    fixture_size = size ? (size_t)size : SAMPLE_SIZE;
    char *contents = memset(allocate_aligned(fixture_size), 'x', fixture_size);
    for (int64_t offset = 0; (size_t)offset + SAMPLE_SIZE <= fixture_size; offset += SAMPLE_SIZE)
        memcpy(contents + offset, &offset, sizeof offset);
    require_success(write(fixture_fd, contents, fixture_size) == (ssize_t)fixture_size &&
                        fsync(fixture_fd) == 0,
                    fixture_path);
    free(contents);
}

static int reopen_file(int flags)
{
    int fd = open(fixture_path, flags | O_CLOEXEC);
    require_success(fd >= 0, fixture_path);
    return fd;
}

int fixture_open_direct(void)
{
    return reopen_file(O_RDONLY | O_DIRECT);
}

int fixture_open_log(void)
{
    return reopen_file(O_WRONLY | O_APPEND | O_TRUNC);
}

int64_t fixture_get_random_offset(void)
{
    static unsigned seed;
    return (int64_t)((size_t)rand_r(&seed) % (fixture_size / SAMPLE_SIZE)) * SAMPLE_SIZE;
}

void fixture_remove(void)
{
    require_success(close(fixture_fd) == 0 && unlink(fixture_path) == 0, fixture_path);
}

void fixture_check_size(job *work_item, uint64_t size, uint64_t expected)
{
    if (size != expected)
        exit_with_error("a file operation returned %" PRIu64 " bytes, expected %" PRIu64, size,
                        expected);
    work_item->run_count++;
}

void fixture_check_block(const char *block, size_t size, int64_t offset)
{
    if (size != SAMPLE_SIZE)
        exit_with_error("a read at offset %" PRId64 " returned %zu bytes, expected %d", offset,
                        size, SAMPLE_SIZE);
    int64_t stored_offset = 0;
    memcpy(&stored_offset, block, sizeof stored_offset);
    if (stored_offset != offset)
        exit_with_error("a read at offset %" PRId64 " returned the block of offset %" PRId64,
                        offset, stored_offset);
}

void fixture_check_addresses(job *work_item, const struct addrinfo *first_address)
{
    if (!first_address || first_address->ai_socktype != fixture_hints.ai_socktype)
        exit_with_error("a lookup of " SAMPLE_HOST " returned no SOCK_STREAM address");
    work_item->run_count++;
}

const char *fixture_get_next_port(void)
{
    static char text[8];
    static uint16_t port;
    snprintf(text, sizeof text, "%d", port++);
    return text;
}
