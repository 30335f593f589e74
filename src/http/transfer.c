/* Sends a file at the rate at which the client reads it. The loop waits until the socket is
 * writable, and then one task reads a chunk or calls sendfile(), so a slow disk never blocks the
 * loop and a slow client never blocks a worker.
 *
 * The last bytes are always copied, and sent only after the file's version has been checked. A
 * download therefore fails, rather than completes, if that check detects an overwrite. */
#include "http/transfer.h"

#include "http/exchange.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* The longest read. It bounds the memory that one slow client occupies. */
    FILE_CHUNK_SIZE = 128 * 1024,
    /* The longest sendfile(). It bounds the time for which one fast client occupies a worker. */
    MAX_SENDFILE_SIZE = 2 * 1024 * 1024,
    /* With sendfile(), this many bytes at the end of the body are copied. */
    COPIED_TAIL_SIZE = EVO_HTTP_SAMPLE_SIZE
};

struct transfer {
    evo_http_exchange *exchange;
    struct evo_http_file_part unread;
    struct evo_http_bytes chunk; /* Read, and not yet passed to the client. */
    /* For sendfile(), or -1. A duplicate, since evhttp_free() may close the original while a worker
     * is sending. */
    int socket_fd;
};

static void advance_part(struct evo_http_file_part *part, size_t byte_count)
{
    part->offset += (int64_t)byte_count;
    part->length -= byte_count;
}

/* `chunk` must be empty. */
static int read_chunk(struct evo_http_file_part *part, evo_file *file, struct evo_http_bytes *chunk)
{
    size_t length = part->length < FILE_CHUNK_SIZE ? (size_t)part->length : FILE_CHUNK_SIZE;
    char *data;
    int status = evo_http_read_version(&part->version, file, part->offset, length, &data);
    if (status)
        return status;
    free(chunk->data);
    *chunk = (struct evo_http_bytes){.data = data, .length = length, .capacity = length};
    advance_part(part, length);
    return 0;
}

int evo_http_attach_file(evo_http_response *response, evo_pool *pool, evo_file *file,
                         int64_t offset, uint64_t length)
{
    struct evo_http_file_part *part = &response->unread;
    *part = (struct evo_http_file_part){
        .pool = pool,
        .offset = offset,
        .length = length,
        .version = {.offset = offset,
                    .length = length,
                    .request_start_ns = response->has_validator ? response->request_start_ns : 0}};
    if (length == 0 || response->is_head_request)
        return 0;
    int status = evo_on_loop_thread() ? 0 : read_chunk(part, file, &response->body);
    if (!status && part->length > 0) {
        part->file = file;
        part->operation_token = evo_file_hold(file);
    }
    return status;
}

void evo_http_release_file(struct evo_http_file_part *part)
{
    evo_file_let_go(part->file, part->operation_token);
    part->file = NULL;
}

/* Sends as much as the socket accepts, except for the last COPIED_TAIL_SIZE bytes. */
static int send_to_socket(struct evo_http_file_part *part, int socket_fd)
{
    int status = evo_http_check_version(&part->version, part->file);
    if (status)
        return status;
    uint64_t length = part->length - COPIED_TAIL_SIZE;
    int64_t sent_count = evo_file_send(
        part->file, socket_fd, length < MAX_SENDFILE_SIZE ? (size_t)length : MAX_SENDFILE_SIZE,
        part->offset);
    if (sent_count == -EAGAIN)
        return 0;
    if (sent_count == -EPIPE || sent_count == -ECONNRESET)
        return EVO_ECANCELED;
    if (sent_count <= 0)
        return sent_count < 0 ? (int)sent_count : EVO_ESHORT;
    advance_part(part, (size_t)sent_count);
    return 0;
}

static int run_transfer_step(evo_task *task, void *arg)
{
    (void)task;
    struct transfer *transfer = arg;
    struct evo_http_file_part *unread = &transfer->unread;
    bool uses_sendfile = transfer->socket_fd >= 0;
    int status = 0;
    if (uses_sendfile && unread->length > COPIED_TAIL_SIZE)
        status = send_to_socket(unread, transfer->socket_fd);
    if (!status && (!uses_sendfile || unread->length <= COPIED_TAIL_SIZE))
        status = read_chunk(unread, unread->file, &transfer->chunk);
    /* Closing the file on this worker saves a task. */
    if (unread->length == 0)
        evo_http_release_file(unread);
    return status;
}

/* Passes `chunk`, which may be empty, and its memory to the client. */
static int send_chunk(struct transfer *transfer, struct evo_http_bytes *chunk)
{
    transfer->exchange->unsent_length = transfer->unread.length;
    if (chunk->length == 0)
        return 0;
    struct evo_http_bytes block = *chunk;
    *chunk = (struct evo_http_bytes){0};
    return evo_http_client_send_block(transfer->exchange->client, block.data, block.length,
                                      block.data);
}

static evo_future *await_socket(const struct transfer *transfer)
{
    evo_http_exchange *exchange = transfer->exchange;
    if (transfer->socket_fd >= 0 && !evo_http_client_await_writable(exchange->client))
        return evo_ready(exchange->bridge, -ENOMEM, NULL, NULL);
    return evo_http_await_output_drained(exchange);
}

static evo_future *add_transfer_step(evo_future *future, struct transfer *transfer);

static int finish_transfer_step(evo_task *task, void *arg)
{
    struct transfer *transfer = arg;
    int status = send_chunk(transfer, &transfer->chunk);
    if (status || transfer->unread.length == 0)
        return status;
    return evo_compose(task, add_transfer_step(await_socket(transfer), transfer));
}

static evo_future *add_transfer_step(evo_future *future, struct transfer *transfer)
{
    future = evo_then_pool(future, transfer->unread.pool, run_transfer_step, transfer);
    return evo_then_loop(future, finish_transfer_step, transfer);
}

static int compose_socket_wait(evo_task *task, void *transfer)
{
    return evo_compose(task, await_socket(transfer));
}

/* A reply that has begun cannot become a 503, so a full pool delays the transfer. For the same
 * reason, the transfer is not a child of the serving chain, whose load shedding it would inherit.
 */
evo_future *evo_http_begin_transfer(const evo_http_exchange *exchange)
{
    return evo_http_begin_chain(exchange, (evo_chain_config){.wait_for_capacity = true});
}

static evo_future *start_transfer(evo_bridge *bridge, void *arg)
{
    struct transfer *transfer = arg;
    evo_http_exchange *exchange = transfer->exchange;
    int status = send_chunk(transfer, &exchange->response.body);
    if (status)
        return evo_ready(bridge, status, NULL, NULL);
    evo_future *future =
        exchange->empty_transfer ? exchange->empty_transfer : evo_http_begin_transfer(exchange);
    exchange->empty_transfer = NULL;
    return add_transfer_step(evo_then_loop(future, compose_socket_wait, transfer), transfer);
}

static void free_transfer(void *arg)
{
    struct transfer *transfer = arg;
    if (transfer->socket_fd >= 0)
        close(transfer->socket_fd);
    evo_http_release_file(&transfer->unread);
    free(transfer->chunk.data);
    free(transfer);
}

evo_future *evo_http_start_transfer(evo_http_exchange *exchange)
{
    struct evo_http_file_part *part = &exchange->response.unread;
    if (!part->pool)
        part->pool = evo_default_pool(EVO_DEFAULT_DISK);
    struct transfer *transfer = part->pool ? malloc(sizeof *transfer) : NULL;
    if (!transfer)
        return evo_no_future(-errno);
    *transfer = (struct transfer){.exchange = exchange, .unread = *part, .socket_fd = -1};
    part->file = NULL;
    /* If the process is out of descriptors, `socket_fd` stays -1 and the file is copied. */
    struct bufferevent *socket = exchange->client->socket;
    if (exchange->use_sendfile && evo_http_socket_is_plain(socket))
        transfer->socket_fd = fcntl(bufferevent_getfd(socket), F_DUPFD_CLOEXEC, 0);
    return evo_using(exchange->bridge, start_transfer, transfer, free_transfer);
}
