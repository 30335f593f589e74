/**
 * @file file.h
 * Open files, and synchronous operations on them. fs.h includes this header.
 */
#ifndef EVOFFLOAD_FILE_H
#define EVOFFLOAD_FILE_H

#include <evoffload/future.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A reference-counted open file or directory. Its descriptor is closed, without
 * blocking the loop, after the last reference is dropped, so a pending read or write
 * never uses a reused descriptor number. Any number of loops and threads may share it.
 */
typedef struct evo_file evo_file;

/** A time since the epoch. */
typedef struct evo_file_time {
    int64_t seconds;     /**< Negative before 1970. */
    int64_t nanoseconds; /**< From 0 to 999999999. */
} evo_file_time;

/** The result of stat(), in a layout that does not depend on compiler flags. */
typedef struct evo_file_info {
    uint64_t size;          /**< In bytes. */
    uint64_t blocks;        /**< Allocated space, in units of 512 bytes. */
    uint64_t device;        /**< The ID of the device that contains the file. */
    uint64_t inode;         /**< The inode number. */
    uint64_t links;         /**< The number of hard links. */
    uint32_t mode;          /**< Type and permissions, as in st_mode; see S_ISREG(). */
    uint32_t uid;           /**< The owner's user ID. */
    uint32_t gid;           /**< The group ID. */
    evo_file_time accessed; /**< The last access (atime). */
    evo_file_time modified; /**< The last change of contents (mtime). */
    evo_file_time changed;  /**< The last change of contents or attributes (ctime). */
    evo_file_time created;  /**< The creation time, or zero if unavailable. */
    uint64_t rdev;          /**< The device ID, for a device file. */
    uint64_t block_size;    /**< The preferred I/O size, in bytes. */
} evo_file_info;

/** The result of a read. */
typedef struct evo_bytes {
    char *data;    /**< NUL-terminated, and in the same allocation as this struct. */
    size_t length; /**< In bytes, excluding the NUL. */
} evo_bytes;

/**
 * Create an evo_file from an open descriptor, and take ownership of `fd`.
 *
 * This calls fstat() synchronously. On a loop thread on Linux, it uses the attributes
 * that the kernel has cached, and contacts no file server. On other systems, call it
 * where you call open(): at start-up or on a worker.
 *
 * Threads: any.
 *
 * Returns: a file to release with evo_file_unref(); or NULL with errno set, in which
 * case the caller still owns `fd`.
 */
EVO_API evo_file *evo_file_adopt(int fd);

/**
 * Open `path` inside `root` synchronously, with the rules of evo_fs_open_beneath(). Use
 * it in your own work functions.
 *
 * Threads: any but a loop thread.
 *
 * Returns: a file to release with evo_file_unref(), or NULL with errno set.
 */
EVO_API evo_file *evo_file_open_beneath(evo_file *root, const char *path);

/**
 * Read `length` bytes at `offset` into `buffer` synchronously. Use it in your own work
 * functions.
 *
 * Threads: any but a loop thread.
 *
 * Returns: the number of bytes read, which is less than `length` only at the end of the
 * file; a negative errno; or EVO_EBLOCKING.
 */
EVO_API int64_t evo_file_read(evo_file *file, void *buffer, size_t length, int64_t offset);

/**
 * Send up to `length` bytes at `offset` to the non-blocking `socket` synchronously. Use
 * it in your own work functions. The transfer is zero-copy where the system supports
 * that.
 *
 * Threads: any but a loop thread. On Linux, sending to a closed connection raises
 * SIGPIPE, which workers block.
 *
 * Returns: the number of bytes sent, which may be less than `length`; 0 at the end of
 * the file; -EAGAIN if the socket's send buffer is full; another negative errno; or
 * EVO_EBLOCKING.
 */
EVO_API int64_t evo_file_send(evo_file *file, int socket, size_t length, int64_t offset);

/**
 * Get the descriptor of `file`, for your own system calls on a worker. Do not close the
 * descriptor or set O_DIRECT on it.
 *
 * Threads: any.
 *
 * Returns: the descriptor, or -EINVAL if `file` is NULL.
 */
EVO_API int evo_file_fd(const evo_file *file);

/**
 * Get the attributes that `file` had when it was opened, without a system call.
 *
 * Threads: any.
 *
 * Returns: a pointer that is valid for the lifetime of `file`.
 */
EVO_API const evo_file_info *evo_file_opened_info(const evo_file *file);

/**
 * Get the path of a file that evo_fs_mkstemp() created.
 *
 * Threads: any.
 *
 * Returns: a string that is valid for the lifetime of `file`, or NULL if
 * evo_fs_mkstemp() did not create `file`.
 */
EVO_API const char *evo_file_temporary_path(const evo_file *file);

/**
 * Add a reference to `file`.
 *
 * Threads: any.
 *
 * Returns: `file`, to release with evo_file_unref() or evo_fs_close().
 */
EVO_API evo_file *evo_file_ref(evo_file *file);

/**
 * Drop a reference to `file`. Dropping the last one closes the file; on a loop thread
 * the close is asynchronous, through evo_dispose(). Does nothing if `file` is NULL.
 *
 * Threads: any.
 */
EVO_API void evo_file_unref(evo_file *file);

/**
 * Add a reference to `file` for an operation in flight. A forked child discards such
 * references, because the operation never completes in the child. Does nothing if
 * `file` is NULL.
 *
 * Threads: any.
 *
 * Returns: a token for evo_file_let_go().
 */
EVO_API unsigned evo_file_hold(evo_file *file);

/**
 * Drop a reference from evo_file_hold(), as evo_file_unref() would. Does nothing if
 * `file` is NULL.
 *
 * Threads: any.
 */
EVO_API void evo_file_let_go(evo_file *file, unsigned token);

#ifdef __cplusplus
}
#endif
#endif
