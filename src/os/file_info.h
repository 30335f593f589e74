/* Portable stat() and statfs(). Each function returns 0 or a negative errno. */
#ifndef EVO_OS_FILE_INFO_H
#define EVO_OS_FILE_INFO_H

#include "os/system.h"

#include <evoffload/fs.h>
#include <fcntl.h>
#include <sys/stat.h>

#if EVO_LINUX_EXTRAS && defined(STATX_BTIME)
#define EVO_FULL_STAT 1
#define EVO_STAT_NO_SYNC AT_STATX_DONT_SYNC
#else
#define EVO_FULL_STAT 0
#define EVO_STAT_NO_SYNC 0
#endif

/* As fstatat() or, if `path` is NULL, fstat(). For the latter, `flags` may be EVO_STAT_NO_SYNC: a
 * network or FUSE file system then returns its cached attributes, where the system supports that.
 */
int evo_os_stat(int fd, const char *path, int flags, evo_file_info *info);

int evo_os_stat_volume(const char *path, evo_volume_info *info);

#endif
