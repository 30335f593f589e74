/* Atomic replacement of a file: write a temporary file in the same directory, fsync it, rename it
 * over the target and fsync the directory. */
#include "fs/beneath.h"
#include "fs/request.h"
#include "fs/transfer.h"
#include "os/attributes.h"
#include "os/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The directory entry to replace. */
struct target {
    int directory; /* AT_FDCWD until a directory has been opened. */
    const char *name;
    bool exists;
    struct stat stat;
    char path[PATH_MAX];
};

static void close_target_directory(struct target *target)
{
    if (target->directory != AT_FDCWD)
        close(target->directory);
}

/* Points `target` at `path`. A relative `path` is resolved from `target->directory`. */
static int set_target_path(struct target *target, const char *path, size_t length)
{
    if (length >= sizeof target->path)
        return -ENAMETOOLONG;
    memcpy(target->path, path, length);
    target->path[length] = '\0';
    char *slash = strrchr(target->path, '/');
    const char *parent = ".";
    target->name = target->path;
    if (slash) {
        *slash = '\0';
        parent = slash == target->path ? "/" : target->path;
        target->name = slash + 1;
    }
    if (*target->name == '\0')
        return slash ? -EISDIR : -ENOENT;
    int directory = openat(target->directory, parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return evo_get_errno_status();
    close_target_directory(target);
    target->directory = directory;
    target->exists = fstatat(directory, target->name, &target->stat, AT_SYMLINK_NOFOLLOW) == 0;
    return target->exists || errno == ENOENT ? 0 : evo_get_errno_status();
}

/* In a sticky, shared directory such as /tmp, any user can create the entry first, to redirect the
 * new contents or to become their owner. This rejects another user's entry, as Linux's
 * protected_symlinks and protected_regular do. */
static int check_owner(const struct target *target)
{
    struct stat parent;
    if (fstat(target->directory, &parent) != 0)
        return evo_get_errno_status();
    bool is_shared_directory = (parent.st_mode & S_ISVTX) && (parent.st_mode & (S_IWGRP | S_IWOTH));
    bool has_foreign_owner =
        target->stat.st_uid != geteuid() && target->stat.st_uid != parent.st_uid;
    return is_shared_directory && has_foreign_owner ? -EACCES : 0;
}

static int follow_link(struct target *target)
{
    int status = check_owner(target);
    if (status < 0)
        return status;
    char path[PATH_MAX];
    ssize_t length = readlinkat(target->directory, target->name, path, sizeof path);
    return length < 0 ? evo_get_errno_status() : set_target_path(target, path, (size_t)length);
}

static int find_target(struct target *target, const char *path)
{
    int status = set_target_path(target, path, strlen(path));
    for (int link_count = 0; status == 0 && target->exists && S_ISLNK(target->stat.st_mode);
         link_count++)
        status = link_count == EVO_MAX_LINKS ? -ELOOP : follow_link(target);
    if (status < 0 || !target->exists)
        return status;
    if (S_ISREG(target->stat.st_mode))
        return check_owner(target);
    return S_ISDIR(target->stat.st_mode) ? -EISDIR : -ENXIO;
}

/* Copies extended attributes to `fd`. Returns 1 if the old file has, or may have, an ACL that was
 * not copied. */
static int copy_attributes(const struct target *target, int fd, bool should_copy_acl)
{
    int flags = O_RDONLY | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC;
    int old_fd = evo_check_syscall(openat(target->directory, target->name, flags | O_NONBLOCK));
    if (old_fd == -EWOULDBLOCK) /* Another process holds a lease on the file. */
        old_fd = evo_check_syscall(openat(target->directory, target->name, flags));
    if (old_fd < 0)
        return old_fd == -EACCES || old_fd == -ENOENT ? 1 : old_fd;
    int status = evo_os_copy_attributes(old_fd, fd, should_copy_acl);
    close(old_fd);
    return status;
}

/* Returns 1 if the process is not permitted to set `uid` and `gid`. */
static int try_chown(int fd, uid_t uid, gid_t gid)
{
    int status = evo_os_is_chown_forbidden(gid) ? -EPERM : evo_check_syscall(fchown(fd, uid, gid));
    return status == -EPERM || status == -EINVAL ? 1 : status;
}

/* If the group changed, users move between the group and other classes, so both classes get the
 * intersection of their permissions. A lost ACL may have denied access to any user, so in that case
 * only the owner keeps access. */
static mode_t restrict_mode(mode_t mode, bool lost_group, bool lost_acl)
{
    if (!lost_group && !lost_acl)
        return mode;
    mode_t common_bits = lost_acl ? 0 : mode & (mode >> 3) & S_IRWXO;
    return (mode & ~(mode_t)(S_IRWXG | S_IRWXO)) | common_bits << 3 | common_bits;
}

/* Sets the group first, so that the ACL never grants access to the wrong group. Sets the mode last,
 * because write() and chown() clear the set-ID bits. Those bits are dropped if the owner or group
 * could not be preserved. */
static int copy_metadata(const struct target *target, const evo_file *file)
{
    const struct stat *old_stat = &target->stat;
    int group_status =
        old_stat->st_gid == file->info.gid ? 0 : try_chown(file->fd, (uid_t)-1, old_stat->st_gid);
    int acl_status =
        group_status < 0 ? group_status : copy_attributes(target, file->fd, group_status == 0);
    if (acl_status < 0)
        return acl_status;
    int owner_status =
        old_stat->st_uid == file->info.uid ? 0 : try_chown(file->fd, old_stat->st_uid, (gid_t)-1);
    if (owner_status < 0)
        return owner_status;
    mode_t dropped_bits = S_IFMT | (owner_status ? S_ISUID : 0) | (group_status ? S_ISGID : 0);
    return evo_check_syscall(fchmod(
        file->fd, restrict_mode(old_stat->st_mode & ~dropped_bits, group_status, acl_status)));
}

static int flush_descriptor(int fd)
{
    int status;
    while ((status = evo_os_flush(fd, false)) == -EINTR)
        ;
    return status;
}

/* Writes the request's data to `fd`, copies the metadata of `target`, then flushes and closes
 * `fd`. */
static int write_replacement(struct evo_fs_request *request, const struct target *target, int fd)
{
    evo_file *file;
    int status = evo_file_wrap(fd, O_WRONLY, &file);
    if (status < 0)
        return status;
    status = evo_write_bytes(request, file, 0);
    if (status == 0 && target->exists)
        status = copy_metadata(target, file);
    if (status == 0)
        status = flush_descriptor(fd);
    int close_status = evo_file_close(file);
    return status < 0 ? status : close_status;
}

static int write_and_rename(struct evo_fs_request *request, const struct target *target)
{
    uint64_t random_suffix;
    if (getentropy(&random_suffix, sizeof random_suffix) != 0)
        return evo_get_errno_status();
    char name[32];
    snprintf(name, sizeof name, ".evo-%016" PRIx64, random_suffix);
    /* The file is private to its owner until it has the old file's permissions. */
    int fd = openat(target->directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                    target->exists ? S_IRUSR | S_IWUSR : request->mode);
    if (fd < 0)
        return evo_get_errno_status();
    int status = write_replacement(request, target, fd);
    if (status == 0 && evo_fs_is_cancelled(request))
        status = EVO_ECANCELED;
    if (status == 0)
        status =
            evo_check_syscall(renameat(target->directory, name, target->directory, target->name));
    while (status < 0 && unlinkat(target->directory, name, 0) != 0 && errno == EINTR)
        continue;
    return status;
}

static int run_replace(struct evo_fs_request *request)
{
    struct target target = {.directory = AT_FDCWD};
    request->written_bytes = 0;
    int status = find_target(&target, request->path);
    if (status == 0)
        status = write_and_rename(request, &target);
    if (status == 0) {
        status = flush_descriptor(target.directory);
        if (status == -EINVAL) /* The file system does not support fsync() on a directory. */
            status = 0;
    }
    close_target_directory(&target);
    return status;
}

evo_future *evo_fs_replace(evo_bridge *bridge, evo_pool *pool, const char *path, const void *data,
                           size_t length, unsigned mode)
{
    return evo_fs_start_file_write(__func__, run_replace, bridge, pool, path, data, length, mode);
}

evo_future *evo_fs_replace_buffer(evo_bridge *bridge, evo_pool *pool, const char *path,
                                  struct evbuffer *buffer, unsigned mode)
{
    if (!buffer)
        return EVO_INVALID_FUTURE("buffer is NULL");
    struct evo_fs_request request = {.work = run_replace,
                                     .order = EVO_FS_ORDER_MODIFY,
                                     .pool = pool,
                                     .path = path,
                                     .buffer = buffer,
                                     .mode = mode};
    return evo_fs_start_on_path(__func__, bridge, &request);
}
