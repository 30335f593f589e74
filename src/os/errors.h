/* A thread-safe strerror(). */
#ifndef EVO_OS_ERRORS_H
#define EVO_OS_ERRORS_H

#include <string.h>

/* The returned string remains valid until this thread's next call. */
static inline const char *evo_get_errno_text(int error)
{
#ifdef __linux__
    return strerror(error); /* NOLINT(concurrency-mt-unsafe): constant text in glibc and musl */
#else
    static _Thread_local char text[128];
    return strerror_r(error, text, sizeof text) == 0 ? text : "unknown error";
#endif
}

#endif
