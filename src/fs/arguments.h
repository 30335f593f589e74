/* Helpers for the file, DNS and process calls: checking and copying arguments, and converting errno
 * to a status. */
#ifndef EVO_FS_ARGUMENTS_H
#define EVO_FS_ARGUMENTS_H

#include "util/misuse.h"

#include <evoffload/future.h>
#include <string.h>

/* Logs an invalid argument of a function that returns a future, and evaluates to NULL. */
#define EVO_INVALID_FUTURE(...) evo_no_future(EVO_INVALID(__VA_ARGS__))

/* Returns the size of `string` including its NUL, or 0 if `string` is NULL. */
static inline size_t evo_get_string_size(const char *string)
{
    return string ? strlen(string) + 1 : 0;
}

/* Copies `source` to `*end` and advances `*end`. Returns the copy, or NULL if `source` is NULL. */
static inline void *evo_append_bytes(char **end, const void *source, size_t size)
{
    if (!source)
        return NULL;
    void *copy = memcpy(*end, source, size);
    *end += size;
    return copy;
}

/* Returns -errno after a failed call, or -EIO if errno is 0. */
static inline int evo_get_errno_status(void)
{
    int status = -errno;
    return status < 0 ? status : -EIO;
}

/* Returns the `result` of a system call, or -errno if `result` is negative. */
static inline int evo_check_syscall(int result)
{
    return result < 0 ? evo_get_errno_status() : result;
}

#endif
