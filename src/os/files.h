/* File calls that differ between systems. Each returns a negative errno on failure. */
#ifndef EVO_OS_FILES_H
#define EVO_OS_FILES_H

#include "os/system.h"

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __APPLE__
#include <sys/random.h> /* For getentropy(). */
#define st_atim st_atimespec
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

/* Reads from a pipe without blocking, even if `fd` lacks O_NONBLOCK. -EAGAIN means that the pipe is
 * empty; other errors may mean that the kernel or a sandbox does not support this. */
ssize_t evo_os_read_pipe(int fd, void *buffer, size_t length);

/* Like sendfile(). -ENOSYS means that it is unsupported for `fd` and `socket_fd`. */
ssize_t evo_os_send_file(int socket_fd, int fd, size_t length, int64_t offset);

/* Returns true if the open() `flags` bypass the page cache. */
bool evo_os_is_direct(int flags);

/* Opens `path` with openat2(), which confines resolution to the directory `root_fd`. -ENOSYS means
 * that the kernel could not decide, and the caller must resolve `path` itself. */
int evo_os_open_beneath(int root_fd, const char *path, int flags);

/* Copies the working directory's path to `path` without any disk access, so a loop may call it.
 * Returns false if that is impossible: only Linux can, and only up to PATH_MAX bytes. */
bool evo_os_get_cwd(char *path, size_t size);

/* Returns the open() flag for a directory that is only traversed, which needs no read permission.
 */
int evo_os_get_search_flag(void);

/* Flushes `fd` to stable storage: like fdatasync() if `data_only`, and otherwise like fsync(). */
int evo_os_flush(int fd, bool data_only);

/* Returns true if a chown() of this process's own file to `group`, or to another owner if `group`
 * is -1, is certain to fail and a seccomp filter might kill the thread for trying. */
bool evo_os_is_chown_forbidden(gid_t group);

/* Like write(), for a worker: a closed read end gives -EPIPE, and no thread receives SIGPIPE. */
ssize_t evo_os_write_pipe(int fd, const void *data, size_t length);

/* Returns the S_IFMT bits of `entry`, or 0 if only stat() can provide them. */
mode_t evo_os_get_entry_type(const struct dirent *entry);

#endif
