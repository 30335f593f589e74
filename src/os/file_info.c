#include "os/file_info.h"

#include "os/files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#if EVO_LINUX_EXTRAS
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#endif

static evo_file_time convert_timespec(struct timespec time)
{
    return (evo_file_time){time.tv_sec, time.tv_nsec};
}

static evo_file_time get_birth_time(const struct stat *stat)
{
#if defined(__APPLE__) || defined(__NetBSD__)
    return convert_timespec(stat->st_birthtimespec);
#elif defined(__FreeBSD__)
    return stat->st_birthtim.tv_sec == -1 ? (evo_file_time){0}
                                          : convert_timespec(stat->st_birthtim);
#else
    (void)stat;
    return (evo_file_time){0};
#endif
}

static int get_info_with_stat(int fd, const char *path, int flags, evo_file_info *info)
{
    struct stat stat;
    if ((path ? fstatat(fd, path, &stat, flags) : fstat(fd, &stat)) != 0)
        return -errno;
    *info = (evo_file_info){.size = (uint64_t)stat.st_size,
                            .blocks = (uint64_t)stat.st_blocks,
                            .device = (uint64_t)stat.st_dev,
                            .inode = stat.st_ino,
                            .links = stat.st_nlink,
                            .mode = stat.st_mode,
                            .uid = stat.st_uid,
                            .gid = stat.st_gid,
                            .accessed = convert_timespec(stat.st_atim),
                            .modified = convert_timespec(stat.st_mtim),
                            .changed = convert_timespec(stat.st_ctim),
                            .created = get_birth_time(&stat),
                            .rdev = (uint64_t)stat.st_rdev,
                            .block_size = (uint64_t)stat.st_blksize};
    return 0;
}

int evo_os_stat_volume(const char *path, evo_volume_info *info)
{
#if EVO_LINUX_EXTRAS
    struct statfs volume;
    if (statfs(path, &volume) != 0)
        return -errno;
    uint32_t type = (uint32_t)volume.f_type;
#else
    struct statvfs volume;
    if (statvfs(path, &volume) != 0)
        return -errno;
    uint32_t type = 0;
#endif
    *info = (evo_volume_info){.type = type,
                              .block_size = (uint64_t)volume.f_frsize,
                              .blocks = volume.f_blocks,
                              .free_blocks = volume.f_bfree,
                              .available_blocks = volume.f_bavail,
                              .files = volume.f_files,
                              .free_files = volume.f_ffree};
    return 0;
}

#if EVO_FULL_STAT
static evo_file_time convert_statx_timestamp(struct statx_timestamp time)
{
    return (evo_file_time){time.tv_sec, time.tv_nsec};
}

static int get_info_with_statx(int fd, const char *path, int flags, evo_file_info *info)
{
    struct statx stat;
    flags |= AT_NO_AUTOMOUNT | (path ? 0 : AT_EMPTY_PATH);
    if (statx(fd, path ? path : "", flags, STATX_BASIC_STATS | STATX_BTIME, &stat) != 0)
        return -errno;
    *info = (evo_file_info){.size = stat.stx_size,
                            .blocks = stat.stx_blocks,
                            .device = makedev(stat.stx_dev_major, stat.stx_dev_minor),
                            .inode = stat.stx_ino,
                            .links = stat.stx_nlink,
                            .mode = stat.stx_mode,
                            .uid = stat.stx_uid,
                            .gid = stat.stx_gid,
                            .accessed = convert_statx_timestamp(stat.stx_atime),
                            .modified = convert_statx_timestamp(stat.stx_mtime),
                            .changed = convert_statx_timestamp(stat.stx_ctime),
                            .rdev = makedev(stat.stx_rdev_major, stat.stx_rdev_minor),
                            .block_size = stat.stx_blksize};
    if (stat.stx_mask & STATX_BTIME)
        info->created = convert_statx_timestamp(stat.stx_btime);
    return 0;
}

int evo_os_stat(int fd, const char *path, int flags, evo_file_info *info)
{
    int status = get_info_with_statx(fd, path, flags, info);
    /* A seccomp filter may reject statx() with EPERM. */
    return status == -ENOSYS || status == -EPERM ? get_info_with_stat(fd, path, flags, info)
                                                 : status;
}
#else
int evo_os_stat(int fd, const char *path, int flags, evo_file_info *info)
{
    return get_info_with_stat(fd, path, flags, info);
}
#endif
