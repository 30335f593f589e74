#include "support/loop_io_guard.h"

#include <dirent.h>
#include <errno.h>
#include <evoffload/file.h>
#include <evoffload/pool.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

static _Atomic(void (*)(const char *)) violation_handler;
static _Thread_local bool is_in_adopt;

void set_loop_io_handler(void (*handler)(const char *function_name))
{
    violation_handler = handler;
}

static void check_thread(const char *function_name)
{
    if (!evo_on_loop_thread())
        return;
    void (*handler)(const char *) = violation_handler;
    if (!handler) {
        fprintf(stderr, "\nfile-system call on a loop thread: %s()\n", function_name);
        abort();
    }
    handler(function_name);
}

/* This uses the raw system call because test programs wrap fstat() to count and fail calls. */
static mode_t get_file_type(int fd)
{
    enum { DONT_SYNC = 0x4000, TYPE_MASK = 0x1, MODE_INDEX = 14 };
    _Alignas(uint64_t) uint16_t fields[128] = {0}; /* A struct statx, which musl may not declare. */
    long result = syscall(SYS_statx, fd, "", AT_EMPTY_PATH | DONT_SYNC, TYPE_MASK, fields);
    return result == 0 ? fields[MODE_INDEX] & S_IFMT : 0;
}

static bool is_on_pseudo_file_system(int fd)
{
    /* procfs, sysfs, cgroup, cgroup2, anonymous inodes and pidfs. */
    static const uint32_t types[] = {0x9fa0,     0x62656572, 0x27e0eb,
                                     0x63677270, 0x09041934, 0x50494446};
    struct statfs volume;
    if (fstatfs(fd, &volume) != 0)
        return false;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if ((uint32_t)volume.f_type == types[i])
            return true;
    return false;
}

static void check_fd(const char *function_name, int fd)
{
    int saved_errno = errno;
    mode_t type = is_in_adopt ? 0 : get_file_type(fd);
    if ((S_ISREG(type) || S_ISDIR(type) || S_ISBLK(type)) && !is_on_pseudo_file_system(fd))
        check_thread(function_name);
    errno = saved_errno;
}

static void check_path(const char *function_name, const char *path)
{
    if (strncmp(path, "/proc/", strlen("/proc/")) != 0 &&
        strncmp(path, "/sys/", strlen("/sys/")) != 0)
        check_thread(function_name);
}

#define CHECK_FD check_fd(function_name, fd)
#define CHECK_PATH check_path(function_name, path)
#define CHECK_DIRECTORY check_fd(function_name, dirfd(directory))

/* guard-loop-io.sh reads `name` from each line that starts with GUARD. */
#define GUARD(name, check, type, parameters, arguments)                                            \
    type guarded_##name parameters                                                                 \
    {                                                                                              \
        const char *function_name = #name;                                                         \
        check;                                                                                     \
        return name arguments;                                                                     \
    }

GUARD(close, CHECK_FD, int, (int fd), (fd))
GUARD(read, CHECK_FD, ssize_t, (int fd, void *data, size_t size), (fd, data, size))
GUARD(pread, CHECK_FD, ssize_t, (int fd, void *data, size_t size, off_t offset),
      (fd, data, size, offset))
GUARD(write, CHECK_FD, ssize_t, (int fd, const void *data, size_t size), (fd, data, size))
GUARD(pwrite, CHECK_FD, ssize_t, (int fd, const void *data, size_t size, off_t offset),
      (fd, data, size, offset))
GUARD(writev, CHECK_FD, ssize_t, (int fd, const struct iovec *parts, int count), (fd, parts, count))
GUARD(pwritev, CHECK_FD, ssize_t, (int fd, const struct iovec *parts, int count, off_t offset),
      (fd, parts, count, offset))
GUARD(sendfile, CHECK_FD, ssize_t, (int socket, int fd, off_t *offset, size_t size),
      (socket, fd, offset, size))
GUARD(lseek, CHECK_FD, off_t, (int fd, off_t offset, int whence), (fd, offset, whence))
GUARD(fsync, CHECK_FD, int, (int fd), (fd))
GUARD(fdatasync, CHECK_FD, int, (int fd), (fd))
GUARD(ftruncate, CHECK_FD, int, (int fd, off_t size), (fd, size))
GUARD(fstat, CHECK_FD, int, (int fd, struct stat *info), (fd, info))
GUARD(fstatfs, CHECK_FD, int, (int fd, struct statfs *info), (fd, info))
GUARD(fstatvfs, CHECK_FD, int, (int fd, struct statvfs *info), (fd, info))
GUARD(stat, CHECK_PATH, int, (const char *path, struct stat *info), (path, info))
GUARD(lstat, CHECK_PATH, int, (const char *path, struct stat *info), (path, info))
GUARD(fstatat, CHECK_PATH, int, (int fd, const char *path, struct stat *info, int flags),
      (fd, path, info, flags))
GUARD(statfs, CHECK_PATH, int, (const char *path, struct statfs *info), (path, info))
GUARD(statvfs, CHECK_PATH, int, (const char *path, struct statvfs *info), (path, info))
GUARD(access, CHECK_PATH, int, (const char *path, int mode), (path, mode))
GUARD(realpath, CHECK_PATH, char *, (const char *path, char *result), (path, result))
GUARD(readlink, CHECK_PATH, ssize_t, (const char *path, char *target, size_t size),
      (path, target, size))
GUARD(unlink, CHECK_PATH, int, (const char *path), (path))
GUARD(unlinkat, CHECK_PATH, int, (int fd, const char *path, int flags), (fd, path, flags))
GUARD(rmdir, CHECK_PATH, int, (const char *path), (path))
GUARD(rename, CHECK_PATH, int, (const char *path, const char *new_path), (path, new_path))
GUARD(fopen, CHECK_PATH, FILE *, (const char *path, const char *mode), (path, mode))
GUARD(opendir, CHECK_PATH, DIR *, (const char *path), (path))
GUARD(readdir, CHECK_DIRECTORY, struct dirent *, (DIR * directory), (directory))
GUARD(closedir, CHECK_DIRECTORY, int, (DIR * directory), (directory))
GUARD(getcwd, check_thread(function_name), char *, (char *path, size_t size), (path, size))
#ifdef RWF_NOWAIT
GUARD(preadv2, CHECK_FD, ssize_t,
      (int fd, const struct iovec *parts, int count, off_t offset, int flags),
      (fd, parts, count, offset, flags))
#endif
#ifdef STATX_BTIME
GUARD(statx, *path ? CHECK_PATH : CHECK_FD, int,
      (int fd, const char *path, int flags, unsigned mask, struct statx *info),
      (fd, path, flags, mask, info))
#endif

static mode_t get_mode_argument(int flags, va_list arguments)
{
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

int guarded_open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = get_mode_argument(flags, arguments);
    va_end(arguments);
    check_path("open", path);
    return open(path, flags, mode);
}

int guarded_openat(int fd, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = get_mode_argument(flags, arguments);
    va_end(arguments);
    check_path("openat", path);
    return openat(fd, path, flags, mode);
}

/* Like libc's syscall(), this reads six arguments however many the caller passed, which ASan would
 * report where they are on the stack. */
__attribute__((no_sanitize_address)) long guarded_syscall(long number, ...)
{
    va_list arguments;
    va_start(arguments, number);
    long values[6];
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        values[i] = va_arg(arguments, long);
    va_end(arguments);
#ifdef SYS_openat2
    if (number == SYS_openat2)
        check_thread("openat2");
#endif
    return syscall(number, values[0], values[1], values[2], values[3], values[4], values[5]);
}

evo_file *__real_evo_file_adopt(int fd);
evo_file *__wrap_evo_file_adopt(int fd)
{
    is_in_adopt = true;
    evo_file *file = __real_evo_file_adopt(fd);
    is_in_adopt = false;
    return file;
}
