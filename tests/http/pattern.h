/* Test data in which a lost, duplicated or reordered byte is detectable. */
#ifndef TESTS_HTTP_PATTERN_H
#define TESTS_HTTP_PATTERN_H

#include "support/harness.h"

#include <stdlib.h>
#include <unistd.h>

static inline char get_pattern_byte(uint64_t offset)
{
    return (char)(offset * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

static inline bool is_pattern(const char *data, uint64_t offset, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (data[i] != get_pattern_byte(offset + i))
            return false;
    }
    return true;
}

static inline void write_pattern(int fd, uint64_t offset, size_t length)
{
    char *data = malloc(length + 1);
    REQUIRE(data);
    for (size_t i = 0; i < length; i++)
        data[i] = get_pattern_byte(offset + i);
    REQUIRE(pwrite(fd, data, length, (off_t)offset) == (ssize_t)length);
    free(data);
}

#endif
