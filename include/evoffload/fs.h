/**
 * @file fs.h
 * File operations that never block the loop.
 *
 * Each evo_fs_ function starts a chain, as evo_submit() does, and returns its future or
 * NULL. A NULL `pool` means evo_default_pool(EVO_DEFAULT_DISK). The status is 0, the
 * negative errno of the system call, or a library status such as EVO_EFULL. System
 * calls are retried after EINTR, and short reads and writes are continued.
 *
 * Paths and data are copied before the function returns, and an operation has its own
 * reference to `file`, so they need not outlive the call. Release a value from
 * evo_task_take_value() with free(), or with evo_file_unref() if it is an evo_file. A
 * failed operation has no value, except for a partial write.
 *
 * Operations on one evo_file, or on one path, take effect in call order, from any loop.
 * Reads at offsets and reads of a path run concurrently, as do operations on different
 * files. evo_fs_openat(), evo_fs_open_beneath() and evo_fs_scan() are not ordered.
 * At most EVO_FS_QUEUE_LIMIT operations wait for one file or path, or the pool's
 * `queue_capacity` if that is larger. A further call fails with EVO_EFULL, unless its
 * chain has `wait_for_capacity`.
 *
 * Every open, stat, read and close runs on a worker, even if the kernel has cached
 * the file, because each of them can wait for the disk.
 *
 * evo_bridge_free() completes the operations that modify or sync a file, and cancels
 * the others. evo_queue_deadline() may follow any call, and covers the time in the
 * file's queue as well as in the pool's.
 */
#ifndef EVOFFLOAD_FS_H
#define EVOFFLOAD_FS_H

#include <errno.h>
#include <evoffload/path.h>
#include <evoffload/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

struct bufferevent;
struct evbuffer;

/** Special offsets, and limits. */
enum {
    EVO_FS_POSITION = -1,        /**< As an offset: use and advance the file's position. */
    EVO_FS_CACHED_LIMIT = 65536, /**< The default `chunk_size` of a stream. */
    EVO_FS_QUEUE_LIMIT = 4096    /**< The operations that may wait for one file or path. */
};

/** As the `length` of a stream: read to the end of the file. */
#define EVO_FS_TO_END UINT64_MAX

/**
 * Open a file as open() does, adding O_CLOEXEC and O_NOCTTY. The value is an evo_file.
 * If no stage takes the value, for example after a cancellation or timeout, the file is
 * closed.
 *
 * Opening a FIFO for reading does not wait; the first read waits for a writer. Opening
 * one for writing waits for a reader, without occupying a worker, and can be cancelled.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_open(evo_bridge *bridge, evo_pool *pool, const char *path,
                                             int flags, unsigned mode);

/**
 * Open a file as evo_fs_open() does, resolving a relative `path` from `directory`.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_openat(evo_bridge *bridge, evo_pool *pool,
                                               evo_file *directory, const char *path, int flags,
                                               unsigned mode);

/**
 * Open a regular file or a directory for reading, by an untrusted `path` that
 * must stay inside `root`. The value is an evo_file.
 *
 * An absolute path, an absolute symbolic link, and a ".." or link that leads outside
 * `root` fail with -EXDEV. Other links are followed. A FIFO, socket or device fails
 * with -ENXIO without blocking a worker. Pass "." to open `root` itself. If another
 * process has a lease on the file, the operation waits up to 60 s for the lease to be
 * broken.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_open_beneath(evo_bridge *bridge, evo_pool *pool,
                                                     evo_file *root, const char *path);

/**
 * Drop a reference to `file`, and get the status of close(). The future resolves after
 * all operations on `file` have completed and all other references have been dropped.
 * The file is closed even if the pool is full, the chain is cancelled or this call
 * returns NULL. Use evo_file_unref() if you do not need the status.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_close(evo_bridge *bridge, evo_pool *pool, evo_file *file);

/**
 * Read `length` bytes at `offset`, or at EVO_FS_POSITION. The value is an evo_bytes,
 * which is shorter than `length` only at the end of the file.
 *
 * For a pipe, socket, character device or event descriptor (inotify, eventfd, timerfd,
 * signalfd), the value is the result of one read(), and waiting for data occupies no
 * worker. A datagram longer than `length` fails the read with -EMSGSIZE, and stays
 * queued.
 *
 * If a read at EVO_FS_POSITION fails, times out or is cancelled before the next stage
 * receives its value, the next read of `file` returns the bytes that it consumed.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_read(evo_bridge *bridge, evo_pool *pool, evo_file *file,
                                             size_t length, int64_t offset);

/**
 * Write all of `data` at `offset`, or at EVO_FS_POSITION. After an error such as
 * -ENOSPC, part of `data` may have been written. A recovery stage then receives the
 * number of bytes written, a size_t, as its value.
 *
 * An append is a write to a file at EVO_FS_POSITION, or with O_APPEND. If an append
 * starts and then fails, the appends and syncs of `file` that were called after it, and
 * before its chain received the error, fail with the same status. Those appends write
 * nothing.
 *
 * Once a write to a file has started, it runs to completion. Cancellation therefore
 * never leaves a partial write, and a write may take effect after evo_timeout() has
 * expired. A write to a pipe, socket or terminal waits for the reader without occupying
 * a worker, and cancellation ends that wait even after a partial write.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_write(evo_bridge *bridge, evo_pool *pool, evo_file *file,
                                              const void *data, size_t length, int64_t offset);

/**
 * Write the contents of an evbuffer as evo_fs_write() does, moving them instead of
 * copying them.
 *
 * If the call is accepted, `buffer` is empty on return. If the call is rejected, for
 * example with EVO_EFULL or EVO_ESHUTDOWN, or returns NULL, `buffer` keeps its contents
 * for a retry. In both cases you may free `buffer` immediately.
 *
 * An accepted operation frees the contents even if it fails, so it cannot be retried
 * with `buffer`. The contents are freed incrementally on the loop thread, where their
 * cleanup callbacks run before the next stage. Memory added by reference must not
 * change until then.
 *
 * If `file` was opened with O_DIRECT, or the start of `buffer` is frozen, the call
 * fails with -EINVAL and `buffer` keeps its contents. As with evbuffer_peek(), `buffer`
 * must not contain a file that was added under EVBUFFER_FLAG_DRAINS_TO_FD.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_write_buffer(evo_bridge *bridge, evo_pool *pool,
                                                     evo_file *file, struct evbuffer *buffer,
                                                     int64_t offset);

/**
 * Get the current attributes of `file`, as fstat() does. The value is an evo_file_info.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_fstat(evo_bridge *bridge, evo_pool *pool, evo_file *file);

/**
 * Flush a file's contents and attributes to its device.
 *
 * Success means that every earlier successful write to `file` is durable. After a
 * flush has failed, the kernel may have dropped the data, so every concurrent and
 * later sync of `file` fails with the same status. To recover, open the file again
 * and rewrite everything since the last successful sync.
 *
 * A later write from the same callback waits for the sync. One from another callback
 * may run during the flush, so that concurrent writers can share the next flush.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_fsync(evo_bridge *bridge, evo_pool *pool, evo_file *file);

/**
 * Flush a file's contents, and the attributes needed to read them, to its device.
 * Errors are as for evo_fs_fsync().
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_fdatasync(evo_bridge *bridge, evo_pool *pool,
                                                  evo_file *file);

/**
 * Truncate or extend `file` to `length` bytes.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_ftruncate(evo_bridge *bridge, evo_pool *pool,
                                                  evo_file *file, int64_t length);

/**
 * Overwrite the file at `path` with `data`, or create it with `mode` masked by the
 * umask.
 *
 * Unlike evo_fs_replace(), this does not sync the file, and readers may observe partial
 * contents. A FIFO fails with -ENXIO.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_write_file(evo_bridge *bridge, evo_pool *pool,
                                                   const char *path, const void *data,
                                                   size_t length, unsigned mode);

/**
 * Read a whole file, even one whose stat size is inaccurate, as in /proc. The value is
 * an evo_bytes. A file larger than `limit` bytes fails with -EFBIG. Waiting for a
 * FIFO's writer occupies no worker, and can be cancelled.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_read_file(evo_bridge *bridge, evo_pool *pool,
                                                  const char *path, size_t limit);

/**
 * Replace a file's contents atomically and durably. At any time, and after a crash, the
 * file has either the complete old contents or the complete new contents.
 *
 * The file keeps its mode and, where the process may set them, its owner, group, access
 * control list (ACL) and user extended attributes. A new file gets `mode` masked by the
 * umask. If `path` is a symbolic link, its target is replaced. A FIFO, socket or device
 * fails with -ENXIO.
 *
 * No user gains access: if the group or the ACL cannot be preserved, the mode is
 * restricted. Another user's file or link in a sticky directory that others can write
 * to, such as /tmp, fails with -EACCES.
 *
 * After a failure or cancellation, the old file is unchanged and no temporary file
 * remains. The exception is a failure of the last step, syncing the directory: the file
 * then has the new contents, but they may not survive a crash.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_replace(evo_bridge *bridge, evo_pool *pool,
                                                const char *path, const void *data, size_t length,
                                                unsigned mode);

/**
 * Replace a file's contents with those of `buffer`, as evo_fs_replace() does. The
 * contents are moved, as in evo_fs_write_buffer().
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_replace_buffer(evo_bridge *bridge, evo_pool *pool,
                                                       const char *path, struct evbuffer *buffer,
                                                       unsigned mode);

/**
 * Append `length` bytes of `file`, starting at `offset`, to `output` as fast as
 * `output` is drained. `length` may be EVO_FS_TO_END, and `config` may be NULL. For a
 * bufferevent, use evo_fs_stream_to().
 *
 * A chunk is read only while `output` contains at most `chunk_size` bytes, so it never
 * contains more than two chunks. If a callback moves chunks out of `output` as they are
 * added, the stream also pauses while more than 4 MiB of them have not been freed. The
 * output buffer of a filter, such as TLS, is bounded as in evo_fs_stream_to().
 *
 * If the pool is full, the stream waits for capacity. It succeeds once the last byte is
 * in `output`, and fails with EVO_ESHORT if the file ends before `length` bytes. If a
 * stream at EVO_FS_POSITION is cancelled, the next read starts after the last byte
 * delivered.
 *
 * `output` is accessed only on the loop thread, and must stay valid until the stream
 * has completed or been cancelled. The wait for `output` to drain has no timeout, so
 * cancel the stream when the connection fails.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_stream(evo_bridge *bridge, evo_pool *pool, evo_file *file,
                                               int64_t offset, uint64_t length,
                                               struct evbuffer *output,
                                               const evo_stream_config *config);

/**
 * Stream a file to a bufferevent, as evo_fs_stream() does to an evbuffer. If `output`
 * is a filter, such as TLS, a chunk is read only while the output buffer of every
 * underlying bufferevent also contains at most `chunk_size` bytes. No watermark is
 * needed.
 *
 * Threads: the bridge's.
 */
EVO_API EVO_MUST_USE evo_future *evo_fs_stream_to(evo_bridge *bridge, evo_pool *pool,
                                                  evo_file *file, int64_t offset, uint64_t length,
                                                  struct bufferevent *output,
                                                  const evo_stream_config *config);

#ifdef __cplusplus
}
#endif
#endif
