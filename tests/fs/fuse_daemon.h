/* A FUSE file system with one file, "file", and all kernel caching enabled. */
#ifndef TESTS_FS_FUSE_DAEMON_H
#define TESTS_FS_FUSE_DAEMON_H

#include <sys/types.h>

#define FUSE_TEXT "fuse txt"

/* Mounts the file system at `path`. Returns the daemon's process ID, or -1 if mounting fails. The
 * kernel caches attributes for `attribute_timeout_seconds`. */
pid_t fuse_start(const char *path, unsigned attribute_timeout_seconds);

#endif
