#include "os/files.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#if EVO_LINUX_EXTRAS
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#endif

ssize_t evo_os_read_pipe(int fd, void *buffer, size_t length)
{
#if EVO_LINUX_EXTRAS && defined(RWF_NOWAIT)
    ssize_t byte_count = preadv2(fd, &(struct iovec){buffer, length}, 1, -1, RWF_NOWAIT);
    return byte_count < 0 ? -errno : byte_count;
#else
    (void)fd, (void)buffer, (void)length;
    return -EOPNOTSUPP;
#endif
}

ssize_t evo_os_send_file(int socket_fd, int fd, size_t length, int64_t offset)
{
#if EVO_LINUX_EXTRAS
    ssize_t byte_count = sendfile(socket_fd, fd, &(off_t){offset}, length);
    if (byte_count >= 0)
        return byte_count;
    return errno == EINVAL ? -ENOSYS : -errno;
#else
    (void)socket_fd, (void)fd, (void)length, (void)offset;
    return -ENOSYS;
#endif
}

bool evo_os_is_direct(int flags)
{
#ifdef O_DIRECT
    return (flags & O_DIRECT) != 0;
#else
    (void)flags;
    return false;
#endif
}

int evo_os_open_beneath(int root_fd, const char *path, int flags)
{
#if EVO_LINUX_EXTRAS && defined(SYS_openat2)
    /* The RESOLVE_ constants are in kernel headers, which musl systems often lack. */
    enum { NO_MAGIC_LINKS = 0x02, BENEATH = 0x08 };
    struct {
        uint64_t flags, mode, resolve;
    } open_how = {.flags = (unsigned)flags, .resolve = BENEATH | NO_MAGIC_LINKS};
    long fd = syscall(SYS_openat2, root_fd, path, &open_how, sizeof open_how);
    if (fd >= 0)
        return (int)fd;
    /* EPERM comes from a seccomp filter, and EAGAIN from a ".." that raced with any rename. */
    return errno == EPERM || errno == EAGAIN ? -ENOSYS : -errno;
#else
    (void)root_fd, (void)path, (void)flags;
    return -ENOSYS;
#endif
}

bool evo_os_get_cwd(char *path, size_t size)
{
#if EVO_LINUX_EXTRAS
    /* The system call reads only the kernel's memory. When it fails, glibc's getcwd() falls back to
     * reading each parent directory. */
    return syscall(SYS_getcwd, path, size) > 0;
#else
    (void)path, (void)size;
    return false;
#endif
}

int evo_os_get_search_flag(void)
{
#if defined(O_PATH) && (EVO_LINUX_EXTRAS || !defined(__linux__))
    return O_PATH;
#elif defined(O_SEARCH)
    return O_SEARCH;
#else
    return O_RDONLY;
#endif
}

int evo_os_flush(int fd, bool data_only)
{
#ifdef F_FULLFSYNC
    /* On macOS, fsync() does not flush the drive's cache. Not every file system supports
     * F_FULLFSYNC. */
    (void)data_only;
    if (fcntl(fd, F_FULLFSYNC) == 0)
        return 0;
    if (errno != ENOTSUP && errno != ENOTTY && errno != EINVAL)
        return -errno;
    return fsync(fd) == 0 ? 0 : -errno;
#else
#ifdef __NetBSD__
    /* Only FDISKSYNC flushes the drive's cache. It needs a descriptor that is open for writing. */
    if (fsync_range(fd, (data_only ? FDATASYNC : FFILESYNC) | FDISKSYNC, 0, 0) == 0)
        return 0;
    if (errno != EBADF)
        return -errno;
#endif
    return (data_only ? fdatasync(fd) : fsync(fd)) == 0 ? 0 : -errno;
#endif
}

#if EVO_LINUX_EXTRAS
static bool may_be_group_member(gid_t group)
{
    gid_t groups[256];
    int group_count = getgroups(sizeof groups / sizeof *groups, groups);
    while (group_count > 0 && groups[group_count - 1] != group)
        group_count--;
    return group_count != 0 || group == getegid();
}

static bool may_have_cap_chown(void)
{
    enum { CAPABILITY_VERSION_3 = 0x20080522, CAP_CHOWN_BIT = 1 << 0 };
    uint32_t header[2] = {CAPABILITY_VERSION_3},
             capability_sets[6] = {0}; /* Element 0 is the low word of the effective set. */
    return syscall(SYS_capget, header, capability_sets) != 0 ||
           (capability_sets[0] & CAP_CHOWN_BIT);
}

bool evo_os_is_chown_forbidden(gid_t group)
{
    return prctl(PR_GET_SECCOMP) > 0 && !may_have_cap_chown() && !may_be_group_member(group);
}
#else
bool evo_os_is_chown_forbidden(gid_t group)
{
    (void)group;
    return false;
}
#endif

ssize_t evo_os_write_pipe(int fd, const void *data, size_t length)
{
#ifdef F_SETNOSIGPIPE
    /* macOS and NetBSD send SIGPIPE to the whole process, so a worker cannot just block it. */
    fcntl(fd, F_SETNOSIGPIPE, 1);
#endif
    ssize_t byte_count = write(fd, data, length);
    return byte_count < 0 ? -errno : byte_count;
}

mode_t evo_os_get_entry_type(const struct dirent *entry)
{
#ifdef DTTOIF
    return (mode_t)DTTOIF(entry->d_type);
#else
    (void)entry;
    return 0;
#endif
}
