/* Wrappers that inject faults into libc calls. */
#include "stress/faults.h"
#include "support/wrapping.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>

#define WRAP(kind, type, failure_value, name, parameters, arguments)                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return should_inject_fault(kind) ? (failure_value) : __real_##name arguments;              \
    }

WRAP(FAULT_MEMORY, void *, NULL, malloc, (size_t size), (size))
WRAP(FAULT_MEMORY, void *, NULL, calloc, (size_t count, size_t size), (count, size))
WRAP(FAULT_MEMORY, void *, NULL, realloc, (void *old_memory, size_t size), (old_memory, size))
WRAP(FAULT_MEMORY, void *, NULL, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(FAULT_MEMORY, char *, NULL, strdup, (const char *text), (text))
WRAP(FAULT_MEMORY, char *, NULL, strndup, (const char *text, size_t length), (text, length))
WRAP(FAULT_MEMORY, char *, NULL, realpath, (const char *path, char *result), (path, result))
WRAP(FAULT_MEMORY, int, -1, vasprintf, (char **text, const char *format, va_list arguments),
     (text, format, arguments))
WRAP(FAULT_MEMORY, void *, NULL, tsearch,
     (const void *key, void **root_fd, int (*compare)(const void *, const void *)),
     (key, root_fd, compare))
WRAP(FAULT_THREAD, int, EAGAIN, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*thread_function)(void *),
      void *arg),
     (thread, attributes, thread_function, arg))
WRAP(FAULT_DESCRIPTOR, int, -1, eventfd, (unsigned count, int flags), (count, flags))
WRAP(FAULT_DESCRIPTOR, int, -1, timerfd_create, (int clock, int flags), (clock, flags))
WRAP(FAULT_DESCRIPTOR, int, -1, pipe2, (int *pipe_fds, int flags), (pipe_fds, flags))
WRAP(FAULT_DESCRIPTOR, int, -1, socket, (int family, int type, int protocol),
     (family, type, protocol))
WRAP(FAULT_DESCRIPTOR, DIR *, NULL, opendir, (const char *path), (path))
/* Wrapped in place of openat2(), for which libc has no function. */
WRAP(FAULT_DESCRIPTOR, int, -EMFILE, evo_os_open_beneath,
     (int root_fd, const char *path, int flags), (root_fd, path, flags))

static mode_t get_mode_argument(int flags, va_list arguments)
{
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

int __real_openat64(int directory_fd, const char *path, int flags, ...);

static int open_or_fail(int directory_fd, const char *path, int flags, va_list arguments)
{
    if (should_inject_fault(FAULT_DESCRIPTOR))
        return -1;
    return __real_openat64(directory_fd, path, flags, get_mode_argument(flags, arguments));
}

int __wrap_openat64(int directory_fd, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int fd = open_or_fail(directory_fd, path, flags, arguments);
    va_end(arguments);
    return fd;
}

int __wrap_open64(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int fd = open_or_fail(AT_FDCWD, path, flags, arguments);
    va_end(arguments);
    return fd;
}

int __real_fcntl64(int fd, int command, ...);
int __wrap_fcntl64(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    bool has_argument = command != F_GETFD && command != F_GETFL;
    int argument = has_argument ? va_arg(arguments, int) : 0;
    va_end(arguments);
    if (command == F_DUPFD_CLOEXEC && should_inject_fault(FAULT_DESCRIPTOR))
        return -1;
    return __real_fcntl64(fd, command, argument);
}
