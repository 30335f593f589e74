#include "fs/fault_injection.h"

#include "fs/outcome.h"
#include "os/file_info.h"
#include "support/harness.h"
#include "support/wrapping.h"

#include <dirent.h>
#include <errno.h>
#include <evoffload/pool.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Counters are relaxed, so that they hide no race from ThreadSanitizer. */
#define INCREMENT(counter) atomic_fetch_add_explicit(&(counter), 1, memory_order_relaxed)

static struct {
    atomic_int call_mask, skip_count, max_injections, error, match_count, injection_count;
    _Atomic(struct gate *) gate;
    atomic_size_t max_length;
} active_fault;

static atomic_int call_counts[CALL_TYPE_COUNT], loop_call_counts[CALL_TYPE_COUNT];
static atomic_long file_system_type;
static atomic_bool is_openat2_missing, is_d_type_missing;
static _Atomic(enum poll_timeout_mode) poll_timeout_mode;

void set_fault(struct fault fault)
{
    active_fault.call_mask = 0;
    active_fault.match_count = active_fault.injection_count = 0;
    active_fault.skip_count = fault.skip_count;
    active_fault.max_injections = fault.max_injections;
    active_fault.error = fault.error;
    active_fault.gate = fault.gate;
    active_fault.max_length = fault.max_length;
    active_fault.call_mask = fault.call_mask;
}

int clear_fault(void)
{
    active_fault.call_mask = 0;
    return active_fault.injection_count;
}

static int sum_call_counts(const atomic_int *counts, int call_mask)
{
    int sum = 0;
    for (int type_index = 0; type_index < CALL_TYPE_COUNT; type_index++)
        sum += call_mask & (1 << type_index) ? counts[type_index] : 0;
    return sum;
}

int get_call_count(int call_mask)
{
    return sum_call_counts(call_counts, call_mask);
}

int get_loop_call_count(int call_mask)
{
    return sum_call_counts(loop_call_counts, call_mask);
}

void reset_call_counts(void)
{
    for (int type_index = 0; type_index < CALL_TYPE_COUNT; type_index++)
        call_counts[type_index] = loop_call_counts[type_index] = 0;
}

void simulate_missing_openat2(bool is_enabled)
{
    is_openat2_missing = is_enabled;
}

void simulate_missing_d_type(void)
{
    is_d_type_missing = true;
}

void set_poll_timeout_mode(enum poll_timeout_mode mode)
{
    poll_timeout_mode = mode;
}

void reset_fault_injection(void)
{
    struct statfs file_system_info;
    REQUIRE(statfs(".", &file_system_info) == 0);
    file_system_type = file_system_info.f_type;
    clear_fault();
    reset_call_counts();
    is_openat2_missing = is_d_type_missing = false;
    poll_timeout_mode = POLL_TIMEOUT_REAL;
}

/* Counts `call`, applies the active fault, and returns true, with errno set, if the call must fail.
 * `length` points to the length of a read or write, or is NULL. */
static bool should_fail(int call, size_t *length)
{
    INCREMENT(call_counts[__builtin_ctz(call)]);
    if (evo_on_loop_thread())
        INCREMENT(loop_call_counts[__builtin_ctz(call)]);
    if (!(active_fault.call_mask & call) || is_adding_capture_stage)
        return false;
    int injection_index = INCREMENT(active_fault.match_count) - active_fault.skip_count;
    if (injection_index < 0 ||
        (active_fault.max_injections > 0 && injection_index >= active_fault.max_injections))
        return false;
    INCREMENT(active_fault.injection_count);
    /* The test may replace `active_fault` while this call waits at the gate. */
    struct fault fault = {.gate = active_fault.gate,
                          .max_length = active_fault.max_length,
                          .error = active_fault.error};
    if (fault.gate)
        gate_pass(fault.gate);
    if (length && fault.max_length > 0 && *length > fault.max_length)
        *length = fault.max_length;
    if (fault.error != 0)
        errno = fault.error;
    return fault.error != 0;
}

static bool should_fail_on_fd(int call, int fd, size_t *length)
{
    struct statfs file_system_info;
    return fstatfs(fd, &file_system_info) == 0 &&
           (long)file_system_info.f_type == file_system_type && should_fail(call, length);
}

#define FAILS_ON_FD(call) should_fail_on_fd(call, fd, NULL)
#define FAILS_ON_TRANSFER(call) should_fail_on_fd(call, fd, &length)
#define FAILS_ON_PATH(call) (path[0] != '/' && should_fail(call, NULL))

#define WRAP(is_failing, type, failure, name, parameters, arguments)                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return (is_failing) ? (failure) : __real_##name arguments;                                 \
    }

WRAP(should_fail(CALL_ALLOCATE, NULL), void *, NULL, malloc, (size_t size), (size))
WRAP(should_fail(CALL_ALLOCATE, NULL), void *, NULL, realloc, (void *block, size_t size),
     (block, size))
WRAP(FAILS_ON_TRANSFER(CALL_READ), ssize_t, -1, read, (int fd, void *buffer, size_t length),
     (fd, buffer, length))
WRAP(FAILS_ON_TRANSFER(CALL_READ), ssize_t, -1, pread64,
     (int fd, void *buffer, size_t length, off_t offset), (fd, buffer, length, offset))
WRAP(FAILS_ON_TRANSFER(CALL_WRITE), ssize_t, -1, write, (int fd, const void *data, size_t length),
     (fd, data, length))
WRAP(FAILS_ON_TRANSFER(CALL_WRITE), ssize_t, -1, pwrite64,
     (int fd, const void *data, size_t length, off_t offset), (fd, data, length, offset))
WRAP(FAILS_ON_TRANSFER(CALL_SEND_FILE), ssize_t, -1, sendfile64,
     (int socket, int fd, off_t *offset, size_t length), (socket, fd, offset, length))
WRAP(FAILS_ON_FD(CALL_FSYNC), int, -1, fsync, (int fd), (fd))
WRAP(FAILS_ON_FD(CALL_FDATASYNC), int, -1, fdatasync, (int fd), (fd))
WRAP(FAILS_ON_FD(CALL_CHOWN), int, -1, fchown, (int fd, uid_t uid, gid_t gid), (fd, uid, gid))
WRAP(FAILS_ON_FD(CALL_CHMOD), int, -1, fchmod, (int fd, mode_t mode), (fd, mode))
WRAP(FAILS_ON_FD(CALL_OTHER), int, -1, ftruncate64, (int fd, off_t size), (fd, size))
WRAP(FAILS_ON_FD(CALL_OTHER), int, -1, fstat64, (int fd, struct stat *info), (fd, info))
WRAP(FAILS_ON_FD(CALL_OTHER), ssize_t, -1, flistxattr, (int fd, char *names, size_t size),
     (fd, names, size))
WRAP(FAILS_ON_PATH(CALL_RENAME), int, -1, rename, (const char *path, const char *new_path),
     (path, new_path))
WRAP(FAILS_ON_PATH(CALL_RENAME), int, -1, renameat,
     (int directory_fd, const char *path, int new_directory_fd, const char *new_path),
     (directory_fd, path, new_directory_fd, new_path))
WRAP(FAILS_ON_PATH(CALL_OTHER), int, -1, fstatat64,
     (int directory_fd, const char *path, struct stat *info, int flags),
     (directory_fd, path, info, flags))
WRAP(FAILS_ON_PATH(CALL_OTHER), int, -1, truncate64, (const char *path, off_t size), (path, size))
WRAP(FAILS_ON_PATH(CALL_OTHER), int, -1, unlinkat, (int directory_fd, const char *path, int flags),
     (directory_fd, path, flags))
WRAP(FAILS_ON_PATH(CALL_OTHER), int, -1, mkdir, (const char *path, mode_t mode), (path, mode))
WRAP(FAILS_ON_PATH(CALL_OTHER), ssize_t, -1, readlink,
     (const char *path, char *target, size_t size), (path, target, size))
WRAP(FAILS_ON_PATH(CALL_OTHER), ssize_t, -1, readlinkat,
     (int directory_fd, const char *path, char *target, size_t size),
     (directory_fd, path, target, size))
WRAP(FAILS_ON_PATH(CALL_OTHER), char *, NULL, realpath, (const char *path, char *result),
     (path, result))
WRAP(FAILS_ON_PATH(CALL_OPEN), DIR *, NULL, opendir, (const char *path), (path))

ssize_t __real_writev(int fd, const struct iovec *iovecs, int iovec_count);
ssize_t __real_pwritev64(int fd, const struct iovec *iovecs, int iovec_count, off_t offset);

static ssize_t write_iovecs(int fd, const struct iovec *iovecs, int iovec_count, off_t offset)
{
    struct iovec limited_iovecs[IOV_MAX];
    size_t length = SIZE_MAX;
    REQUIRE(iovec_count <= IOV_MAX);
    if (FAILS_ON_TRANSFER(CALL_WRITE))
        return -1;
    for (int i = 0; i < iovec_count; length -= limited_iovecs[i++].iov_len)
        limited_iovecs[i] = (struct iovec){iovecs[i].iov_base, MIN(iovecs[i].iov_len, length)};
    return offset < 0 ? __real_writev(fd, limited_iovecs, iovec_count)
                      : __real_pwritev64(fd, limited_iovecs, iovec_count, offset);
}

ssize_t __wrap_writev(int fd, const struct iovec *iovecs, int iovec_count)
{
    return write_iovecs(fd, iovecs, iovec_count, -1);
}

ssize_t __wrap_pwritev64(int fd, const struct iovec *iovecs, int iovec_count, off_t offset)
{
    return write_iovecs(fd, iovecs, iovec_count, offset);
}

int __real_openat64(int directory_fd, const char *path, int flags, ...);

static int open_with_arguments(int directory_fd, const char *path, int flags, va_list arguments)
{
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    return FAILS_ON_PATH(CALL_OPEN) ? -1 : __real_openat64(directory_fd, path, flags, mode);
}

int __wrap_open64(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int fd = open_with_arguments(AT_FDCWD, path, flags, arguments);
    va_end(arguments);
    return fd;
}

int __wrap_openat64(int directory_fd, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int fd = open_with_arguments(directory_fd, path, flags, arguments);
    va_end(arguments);
    return fd;
}

/* As on Linux, the descriptor is closed even if close() reports an error. */
int __real_close(int fd);
int __wrap_close(int fd)
{
    int error = FAILS_ON_FD(CALL_CLOSE) ? errno : 0;
    int result = __real_close(fd);
    CHECK(result == 0 || errno != EBADF);
    if (error != 0)
        errno = error;
    return error != 0 ? -1 : result;
}

struct dirent *__real_readdir64(DIR *directory);
struct dirent *__wrap_readdir64(DIR *directory)
{
    int saved_errno = errno;
    if (should_fail_on_fd(CALL_READ, dirfd(directory), NULL))
        return NULL;
    errno = saved_errno;
    struct dirent *entry = __real_readdir64(directory);
    if (entry && is_d_type_missing)
        entry->d_type = DT_UNKNOWN;
    return entry;
}

int __real_poll(struct pollfd *fds, nfds_t fd_count, int timeout_ms);
int __wrap_poll(struct pollfd *fds, nfds_t fd_count, int timeout_ms)
{
    if (timeout_ms > 0 && poll_timeout_mode != POLL_TIMEOUT_REAL)
        timeout_ms = poll_timeout_mode == POLL_TIMEOUT_IMMEDIATE ? 0 : -1;
    return __real_poll(fds, fd_count, timeout_ms);
}

int __real_evo_os_open_beneath(int root, const char *path, int flags);
int __wrap_evo_os_open_beneath(int root, const char *path, int flags)
{
    if (is_openat2_missing)
        return -ENOSYS;
    return FAILS_ON_PATH(CALL_OPEN) ? -errno : __real_evo_os_open_beneath(root, path, flags);
}

int __real_evo_os_stat(int fd, const char *path, int flags, evo_file_info *info);
int __wrap_evo_os_stat(int fd, const char *path, int flags, evo_file_info *info)
{
    bool is_failing = path ? FAILS_ON_PATH(CALL_OTHER) : FAILS_ON_FD(CALL_OTHER);
    return is_failing ? -errno : __real_evo_os_stat(fd, path, flags, info);
}
