#include "fs/transfer.h"

#include "fs/arguments.h"
#include "os/files.h"
#include "os/readiness.h"
#include "os/sockets.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_READ_SIZE =
        8 << 20, /* The limit of one read(), so that cancellation is detected promptly. */
    MAX_WRITE_SIZE = 1 << 30, /* Some systems reject a length that exceeds INT_MAX. */
    DEFAULT_CAPACITY = 65536  /* The initial capacity for a file whose stat size is 0. */
};

static size_t clamp_size(size_t a, uint64_t b)
{
    return b < a ? (size_t)b : a;
}

static int64_t advance_offset(int64_t offset, size_t byte_count)
{
    return offset == EVO_FS_POSITION ? offset : offset + (int64_t)byte_count;
}

static bool is_pollable_io(const evo_file *file, int64_t offset)
{
    return offset == EVO_FS_POSITION && evo_file_is_pollable(file);
}

/* Polls before I/O, because the descriptor may be blocking, with flags that other processes share.
 * If the access mode forbids the I/O, returns true so that the system call reports the error. */
static bool poll_file(const evo_file *file, short events, int timeout_ms)
{
    int opposite_access_mode = events == POLLIN ? O_WRONLY : O_RDONLY;
    int ready_count = (file->flags & O_ACCMODE) == opposite_access_mode ? 1 : -EINTR;
    while (ready_count == -EINTR)
        ready_count = evo_os_poll_descriptor(file->fd, events, timeout_ms);
    return ready_count > 0;
}

static ssize_t get_count_or_status(ssize_t byte_count)
{
    return byte_count < 0 ? evo_get_errno_status() : byte_count;
}

bool evo_file_has_records(const evo_file *file)
{
    if (S_ISSOCK(file->info.mode))
        return evo_socket_has_records(file->fd);
    return (file->info.mode & S_IFMT) == 0;
}

/* recv() discards the part of a record that exceeds `length`, so such a record is left queued. */
static ssize_t read_socket(const evo_file *file, char *buffer, size_t length)
{
    if (evo_file_has_records(file)) {
        struct iovec iovec = evo_make_iovec(buffer, length);
        struct msghdr message = {.msg_iov = &iovec, .msg_iovlen = 1};
        if (recvmsg(file->fd, &message, MSG_DONTWAIT | MSG_PEEK) < 0)
            return evo_get_errno_status();
        if (message.msg_flags & MSG_TRUNC)
            return -EMSGSIZE;
    }
    return get_count_or_status(recv(file->fd, buffer, length, MSG_DONTWAIT));
}

/* Another reader may have consumed the bytes since the poll, so this avoids a blocking read() where
 * possible. */
static ssize_t read_pollable(const evo_file *file, char *buffer, size_t length)
{
    if (!poll_file(file, POLLIN, 0))
        return -EAGAIN;
    if (S_ISSOCK(file->info.mode))
        return read_socket(file, buffer, length);
    ssize_t byte_count =
        S_ISFIFO(file->info.mode) ? evo_os_read_pipe(file->fd, buffer, length) : -EOPNOTSUPP;
    return byte_count >= 0 || byte_count == -EAGAIN
               ? byte_count
               : get_count_or_status(read(file->fd, buffer, length));
}

static ssize_t read_once(const evo_file *file, int64_t offset, char *buffer, size_t length)
{
    if (is_pollable_io(file, offset))
        return read_pollable(file, buffer, length);
    return get_count_or_status(offset == EVO_FS_POSITION ? read(file->fd, buffer, length)
                                                         : pread(file->fd, buffer, length, offset));
}

/* A file that polls as writable may have space for only part of the data. Returns the largest
 * length that cannot block. */
static size_t get_pollable_write_limit(const evo_file *file)
{
    if (S_ISFIFO(file->info.mode) || (S_ISCHR(file->info.mode) && isatty(file->fd)))
        return PIPE_BUF;
    bool is_stream_socket = S_ISSOCK(file->info.mode) && !evo_file_has_records(file);
    return is_stream_socket ? clamp_size(MAX_WRITE_SIZE, evo_socket_get_send_limit(file->fd))
                            : MAX_WRITE_SIZE;
}

static ssize_t write_pollable(const evo_file *file, const char *data, size_t length)
{
    if (S_ISSOCK(file->info.mode))
        return get_count_or_status(send(file->fd, data, length, MSG_DONTWAIT | MSG_NOSIGNAL));
    if (S_ISFIFO(file->info.mode))
        return evo_os_write_pipe(file->fd, data, length);
    return get_count_or_status(write(file->fd, data, length));
}

/* Reads until `*total_bytes` reaches `length`. Stops early at EOF, or after the first read of a
 * pollable file. `request` may be NULL. */
static int fill_buffer(const struct evo_fs_request *request, const evo_file *file, int64_t offset,
                       char *buffer, size_t length, size_t *total_bytes)
{
    while (*total_bytes < length) {
        if (request && evo_fs_is_cancelled(request))
            return EVO_ECANCELED;
        size_t requested_bytes = clamp_size(length - *total_bytes, MAX_READ_SIZE);
        ssize_t byte_count = read_once(file, advance_offset(offset, *total_bytes),
                                       buffer + *total_bytes, requested_bytes);
        if (byte_count == -EINTR)
            continue;
        /* A non-blocking regular file of events, such as /proc/kmsg, has no more data yet. */
        if (byte_count == -EAGAIN && *total_bytes > 0 && !is_pollable_io(file, offset))
            break;
        if (byte_count < 0)
            return byte_count == -EAGAIN && is_pollable_io(file, offset) ? EVO_FS_WAIT_TO_READ
                                                                         : (int)byte_count;
        *total_bytes += (size_t)byte_count;
        /* An O_DIRECT read is short only at EOF, and cannot continue from an unaligned offset. */
        bool is_direct_eof = file->is_direct && (size_t)byte_count < requested_bytes;
        if (byte_count == 0 || is_direct_eof || is_pollable_io(file, offset))
            break;
    }
    return 0;
}

/* Limits `length` so that `offset + length` does not exceed INT64_MAX, which the kernel rejects. */
static size_t clamp_read_length(int64_t offset, size_t length)
{
    return clamp_size(clamp_size(length, PTRDIFF_MAX),
                      (uint64_t)(INT64_MAX - (offset > 0 ? offset : 0)));
}

int64_t evo_file_read(evo_file *file, void *buffer, size_t length, int64_t offset)
{
    if (!file)
        return EVO_INVALID("file is NULL");
    if (!buffer)
        return EVO_INVALID("buffer is NULL");
    if (offset < 0)
        return EVO_INVALID("offset is %" PRId64 ", but must not be negative", offset);
    if (evo_on_loop_thread())
        return EVO_EBLOCKING;
    size_t total_bytes = 0;
    int status =
        fill_buffer(NULL, file, offset, buffer, clamp_read_length(offset, length), &total_bytes);
    return status < 0 ? status : (int64_t)total_bytes;
}

static ssize_t send_copy(const evo_file *file, int socket, size_t length, int64_t offset)
{
    _Alignas(EVO_DIRECT_ALIGNMENT) char buffer[4 * EVO_DIRECT_ALIGNMENT];
    ssize_t byte_count = read_once(file, offset, buffer, clamp_size(length, sizeof buffer));
    if (byte_count <= 0)
        return byte_count;
    byte_count = send(socket, buffer, (size_t)byte_count, MSG_NOSIGNAL);
    return byte_count < 0 ? evo_get_errno_status() : byte_count;
}

int64_t evo_file_send(evo_file *file, int socket, size_t length, int64_t offset)
{
    if (!file)
        return EVO_INVALID("file is NULL");
    if (offset < 0)
        return EVO_INVALID("offset is %" PRId64 ", but must not be negative", offset);
    length = clamp_read_length(offset, length);
    ssize_t byte_count = evo_on_loop_thread() ? EVO_EBLOCKING : -EINTR;
    while (byte_count == -EINTR) {
        byte_count = evo_os_send_file(socket, file->fd, length, offset);
        if (byte_count == -ENOSYS)
            byte_count = send_copy(file, socket, length, offset);
    }
    return byte_count;
}

/* The stat size is only a hint. One extra byte lets the read detect EOF without reallocating. */
static size_t get_initial_capacity(const evo_file *file, int64_t offset, size_t limit,
                                   bool is_single_read)
{
    if (file->is_direct) /* realloc() would lose the alignment. */
        return limit;
    if (is_single_read)
        return clamp_size(limit, MAX_READ_SIZE);
    uint64_t start = offset == EVO_FS_POSITION ? 0 : (uint64_t)offset;
    return clamp_size(limit,
                      file->info.size > start ? file->info.size - start + 1 : DEFAULT_CAPACITY);
}

static int read_into_growing_buffer(struct evo_fs_request *request, int64_t offset, size_t limit,
                                    bool is_single_read, evo_bytes **bytes)
{
    const evo_file *file = request->file;
    limit = clamp_read_length(offset, limit);
    if (!*bytes) {
        request->capacity = get_initial_capacity(file, offset, limit, is_single_read);
        *bytes = evo_bytes_new(request->capacity, file->is_direct);
    }
    if (!*bytes)
        return -ENOMEM;
    size_t total_bytes = (*bytes)->length;
    int status = 0;
    while (status == 0 && total_bytes < limit) {
        if (total_bytes == request->capacity) {
            size_t new_capacity = clamp_size(limit, (uint64_t)total_bytes * 2 + DEFAULT_CAPACITY);
            if ((status = evo_bytes_resize(bytes, new_capacity)) < 0)
                break;
            request->capacity = new_capacity;
        }
        size_t previous_total_bytes = total_bytes;
        status =
            fill_buffer(request, file, offset, (*bytes)->data, request->capacity, &total_bytes);
        if (is_single_read || (is_pollable_io(file, offset) ? total_bytes == previous_total_bytes
                                                            : total_bytes < request->capacity))
            break;
    }
    (*bytes)->length = total_bytes;
    if (status <= 0)
        *bytes = evo_bytes_trim(*bytes, total_bytes);
    return status;
}

int evo_read_bytes(struct evo_fs_request *request, int64_t offset, size_t limit, evo_bytes **bytes)
{
    return read_into_growing_buffer(request, offset, limit, is_pollable_io(request->file, offset),
                                    bytes);
}

int evo_read_to_end(struct evo_fs_request *request, size_t limit, evo_bytes **bytes)
{
    return read_into_growing_buffer(request, EVO_FS_POSITION, limit, false, bytes);
}

ssize_t evo_write_iovecs(const evo_file *file, const struct iovec *iovecs, int iovec_count,
                         int64_t offset)
{
    if (iovec_count > 1)
        return get_count_or_status(offset == EVO_FS_POSITION
                                       ? writev(file->fd, iovecs, iovec_count)
                                       : pwritev(file->fd, iovecs, iovec_count, offset));
    return get_count_or_status(offset == EVO_FS_POSITION
                                   ? write(file->fd, iovecs->iov_base, iovecs->iov_len)
                                   : pwrite(file->fd, iovecs->iov_base, iovecs->iov_len, offset));
}

/* Fills at most `max_count` iovecs with the next bytes to write. Returns the number filled. */
static int get_next_iovecs(struct evo_fs_request *request, struct iovec *iovecs, int max_count)
{
    size_t remaining_bytes = clamp_size(request->length - request->written_bytes, MAX_WRITE_SIZE);
    if (!request->buffer) {
        *iovecs =
            evo_make_iovec((const char *)request->data + request->written_bytes, remaining_bytes);
        return 1;
    }
    if (request->written_bytes == 0)
        evbuffer_ptr_set(request->buffer, &request->cursor, 0, EVBUFFER_PTR_SET);
    int available_count = evbuffer_peek(request->buffer, -1, &request->cursor, iovecs, max_count);
    int iovec_count = 0;
    for (; iovec_count < available_count && remaining_bytes > 0;
         remaining_bytes -= iovecs[iovec_count++].iov_len)
        iovecs[iovec_count].iov_len = clamp_size(iovecs[iovec_count].iov_len, remaining_bytes);
    return iovec_count;
}

/* Makes one write call. The chains of an evbuffer are first copied into one block, except for a
 * stream socket: the peer may treat each write as a record, and a pipe makes only a single write
 * atomic. */
static ssize_t write_next_to_pollable(struct evo_fs_request *request, const evo_file *file)
{
    if (!poll_file(file, POLLOUT, request->poll_timeout_ms))
        return -EAGAIN;
    size_t length =
        clamp_size(request->length - request->written_bytes, get_pollable_write_limit(file));
    struct iovec iovec = evo_make_iovec("", 0);
    if (length > 0)
        get_next_iovecs(request, &iovec, 1);
    if (iovec.iov_len >= length || (S_ISSOCK(file->info.mode) && !evo_file_has_records(file)))
        return write_pollable(file, iovec.iov_base, clamp_size(iovec.iov_len, length));
    length = clamp_size(length, MAX_READ_SIZE);
    char *record = malloc(length);
    if (!record)
        return -ENOMEM;
    evbuffer_copyout_from(request->buffer, &request->cursor, record, length);
    ssize_t byte_count = write_pollable(file, record, length);
    free(record);
    return byte_count;
}

static ssize_t write_next_to_file(struct evo_fs_request *request, const evo_file *file,
                                  int64_t offset)
{
    struct iovec iovecs[EVO_MAX_IOVECS];
    int iovec_count = get_next_iovecs(request, iovecs, EVO_MAX_IOVECS);
    return evo_write_iovecs(file, iovecs, iovec_count,
                            advance_offset(offset, request->written_bytes));
}

/* A regular file is written with one system call where possible, which keeps an append contiguous.
 * Cancellation does not interrupt a write that has started. */
int evo_write_bytes(struct evo_fs_request *request, const evo_file *file, int64_t offset)
{
    bool is_pollable = is_pollable_io(file, offset);
    bool is_empty_record = request->length == 0 && is_pollable && S_ISSOCK(file->info.mode) &&
                           evo_file_has_records(file);
    while (request->written_bytes < request->length || is_empty_record) {
        ssize_t byte_count = is_pollable ? write_next_to_pollable(request, file)
                                         : write_next_to_file(request, file, offset);
        if (byte_count == 0 && is_empty_record)
            break;
        if (byte_count > 0 && request->buffer)
            evbuffer_ptr_set(request->buffer, &request->cursor, (size_t)byte_count,
                             EVBUFFER_PTR_ADD);
        if (byte_count > 0)
            request->written_bytes += (size_t)byte_count;
        else if (byte_count == -EAGAIN && is_pollable)
            return EVO_FS_WAIT_TO_WRITE;
        else if (byte_count != -EINTR || request->written_bytes == 0)
            return byte_count < 0 ? (int)byte_count : -EIO;
    }
    return 0;
}
