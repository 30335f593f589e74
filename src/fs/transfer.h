/* Reads and writes on a worker. They continue after EINTR and short transfers. If a pollable file
 * is not ready, they return EVO_FS_WAIT_TO_READ or EVO_FS_WAIT_TO_WRITE. */
#ifndef EVO_FS_TRANSFER_H
#define EVO_FS_TRANSFER_H

#include "fs/file.h"
#include "fs/request.h"

#include <sys/uio.h>

/* The IOV_MAX of every supported system. */
enum { EVO_MAX_IOVECS = 1024 };

/* Whether a read must not be split: true for a datagram or sequenced-packet socket, and for a
 * descriptor with no file type, such as inotify, eventfd, timerfd and signalfd. */
bool evo_file_has_records(const evo_file *file);

/* Reads up to `limit` bytes of `request->file`; from a pollable file, only the bytes available.
 * `*bytes` starts as NULL or preallocated, and contains the bytes read even after a failure. */
int evo_read_bytes(struct evo_fs_request *request, int64_t offset, size_t limit, evo_bytes **bytes);

/* Reads from the file position to EOF, up to `limit` bytes. A call after EVO_FS_WAIT_TO_READ
 * appends to `*bytes`. */
int evo_read_to_end(struct evo_fs_request *request, size_t limit, evo_bytes **bytes);

/* Returns an iovec for `data`. iov_base is not const, even for writing. */
static inline struct iovec evo_make_iovec(const void *data, size_t length)
{
    struct iovec iovec = {.iov_len = length};
    memcpy(&iovec.iov_base, &data, sizeof data);
    return iovec;
}

/* Makes one write call. Returns the number of bytes written, or a negative status. */
ssize_t evo_write_iovecs(const evo_file *file, const struct iovec *iovecs, int iovec_count,
                         int64_t offset);

/* Writes the request's data, starting at `request->written_bytes`. */
int evo_write_bytes(struct evo_fs_request *request, const evo_file *file, int64_t offset);

#endif
