/**
 * @file path.h
 * Operations on paths, attributes and directories. fs.h includes this header, and
 * documents the behaviour common to all evo_fs_ functions.
 */
#ifndef EVOFFLOAD_PATH_H
#define EVOFFLOAD_PATH_H

#include <evoffload/file.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Flags for evo_fs_copy(). */
enum {
    EVO_FS_COPY_EXCLUSIVE = 1 /**< Fail with -EEXIST if `destination` exists. */
};

/** As the `nanoseconds` of a time for evo_fs_utime(). */
enum {
    EVO_FS_TIME_NOW = -1, /**< Use the current time. */
    EVO_FS_TIME_KEEP = -2 /**< Leave the timestamp unchanged. */
};

/** File system statistics, from evo_fs_statfs(). */
typedef struct evo_volume_info {
    uint64_t type;             /**< The file system's magic number on Linux; elsewhere 0. */
    uint64_t block_size;       /**< The unit of the three block counts, in bytes. */
    uint64_t blocks;           /**< Total blocks. */
    uint64_t free_blocks;      /**< Free blocks. */
    uint64_t available_blocks; /**< Free blocks that are not reserved for root. */
    uint64_t files;            /**< Total inodes. */
    uint64_t free_files;       /**< Free inodes. */
} evo_volume_info;

/** A directory entry. */
typedef struct evo_dir_entry {
    const char *name; /**< Without the directory's path. */
    uint32_t type;    /**< The S_IFMT bits of the mode; see S_ISDIR(). */
} evo_dir_entry;

/** The contents of a directory. */
typedef struct evo_listing {
    evo_dir_entry *entries; /**< In strcmp() order, in the same allocation as this struct. */
    size_t count;           /**< The length of `entries`. */
} evo_listing;

/**
 * Truncate or extend the file at `path` to `length` bytes.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_truncate(evo_bridge *bridge, evo_pool *pool,
                                                 const char *path, int64_t length);

/**
 * Get the attributes of `path` as stat() does, following symbolic links. The value is
 * an evo_file_info.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_stat(evo_bridge *bridge, evo_pool *pool, const char *path);

/**
 * Get the attributes of `path` as lstat() does, without following a final symbolic
 * link. The value is an evo_file_info.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_lstat(evo_bridge *bridge, evo_pool *pool, const char *path);

/**
 * Rename `old_path` to `new_path`, replacing an existing `new_path` as rename() does.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_rename(evo_bridge *bridge, evo_pool *pool,
                                               const char *old_path, const char *new_path);

/**
 * Remove the directory entry `path`, which must not be a directory.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_unlink(evo_bridge *bridge, evo_pool *pool,
                                               const char *path);

/**
 * Create one directory, with `mode` masked by the umask.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_mkdir(evo_bridge *bridge, evo_pool *pool, const char *path,
                                              unsigned mode);

/**
 * Remove an empty directory.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_rmdir(evo_bridge *bridge, evo_pool *pool, const char *path);

/**
 * Read the target of a symbolic link. The value is a string.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_readlink(evo_bridge *bridge, evo_pool *pool,
                                                 const char *path);

/**
 * Resolve `path` to an absolute path with no symbolic links, "." or "..". The value is
 * a string.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_realpath(evo_bridge *bridge, evo_pool *pool,
                                                 const char *path);

/**
 * Set the permissions of the file at `path`.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_chmod(evo_bridge *bridge, evo_pool *pool, const char *path,
                                              unsigned mode);

/**
 * Set the permissions of an open file.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_fchmod(evo_bridge *bridge, evo_pool *pool, evo_file *file,
                                               unsigned mode);

/**
 * Set the owner and group of the file at `path`. A `uid` or `gid` of UINT32_MAX leaves
 * that ID unchanged.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_chown(evo_bridge *bridge, evo_pool *pool, const char *path,
                                              uint32_t uid, uint32_t gid);

/**
 * Set the owner and group of an open file, as evo_fs_chown() does.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_fchown(evo_bridge *bridge, evo_pool *pool, evo_file *file,
                                               uint32_t uid, uint32_t gid);

/**
 * Set the owner and group of `path`, without following a final symbolic link.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_lchown(evo_bridge *bridge, evo_pool *pool, const char *path,
                                               uint32_t uid, uint32_t gid);

/**
 * Set the access and modification times of the file at `path`. The `nanoseconds` of
 * either may be EVO_FS_TIME_NOW or EVO_FS_TIME_KEEP.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_utime(evo_bridge *bridge, evo_pool *pool, const char *path,
                                              evo_file_time access_time,
                                              evo_file_time modification_time);

/**
 * Set the access and modification times of an open file, as evo_fs_utime() does.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_futime(evo_bridge *bridge, evo_pool *pool, evo_file *file,
                                               evo_file_time access_time,
                                               evo_file_time modification_time);

/**
 * Set the access and modification times of `path`, without following a final symbolic
 * link.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_lutime(evo_bridge *bridge, evo_pool *pool, const char *path,
                                               evo_file_time access_time,
                                               evo_file_time modification_time);

/**
 * Check the real user's permissions for `path`, as access() does. `mode` is F_OK, or a
 * bitwise OR of R_OK, W_OK and X_OK.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_access(evo_bridge *bridge, evo_pool *pool, const char *path,
                                               int mode);

/**
 * Create the hard link `new_path` to `old_path`. If `old_path` is a symbolic link, it
 * is not followed.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_link(evo_bridge *bridge, evo_pool *pool,
                                             const char *old_path, const char *new_path);

/**
 * Create a symbolic link at `path` that points to `target`.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_symlink(evo_bridge *bridge, evo_pool *pool,
                                                const char *target, const char *path);

/**
 * Create a temporary directory with mode 0700 and a unique name. `pattern` is its path,
 * and ends in "XXXXXX". The value is the generated path, a string.
 *
 * Once a stage has received the value, you must remove the directory. If the chain is
 * cancelled or times out before that, the library removes the directory.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_mkdtemp(evo_bridge *bridge, evo_pool *pool,
                                                const char *pattern);

/**
 * Create and open a temporary file with mode 0600 and a unique name. `pattern` is its
 * path, and ends in "XXXXXX". The value is an evo_file; see evo_file_temporary_path().
 *
 * Once a stage has received the value, you must remove the file. If the chain is
 * cancelled or times out before that, the library removes the file.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_mkstemp(evo_bridge *bridge, evo_pool *pool,
                                                const char *pattern);

/**
 * Get the statistics of the file system that contains `path`. The value is an
 * evo_volume_info.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_statfs(evo_bridge *bridge, evo_pool *pool,
                                               const char *path);

/**
 * Copy the contents and permissions of the regular file `source` to `destination`. If
 * `destination` exists, it is overwritten if `flags` is 0, and the copy fails with
 * -EEXIST if `flags` is EVO_FS_COPY_EXCLUSIVE.
 *
 * If the process may not change the mode of an existing `destination`, that mode is
 * kept. If it has a group or other read bit that `source` lacks, the copy fails with
 * -EPERM.
 *
 * Set-ID bits are not copied. Copying a file onto itself does nothing. A FIFO, socket
 * or device fails with -ENXIO.
 *
 * If the operation created `destination`, a failure or cancellation removes it. If
 * `destination` already existed, a failure may leave it with partial contents, but a
 * cancellation does not.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_copy(evo_bridge *bridge, evo_pool *pool, const char *source,
                                             const char *destination, int flags);

/**
 * List a directory, without "." and "..". The value is an evo_listing. An entry that is
 * a symbolic link is not followed.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_list(evo_bridge *bridge, evo_pool *pool, const char *path);

/**
 * Iterate over a directory of any size in bounded memory.
 *
 * `visit` runs as a loop stage for each batch of up to 1024 entries, in unspecified
 * order. The task's value is the batch, an evo_listing. If `visit` composes a future,
 * the next batch is read after that future succeeds. An error stops the scan.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_scan(evo_bridge *bridge, evo_pool *pool, const char *path,
                                             evo_work_fn visit, void *arg);

#ifdef __cplusplus
}
#endif
#endif
