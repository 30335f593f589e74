/* A chain: read a file, compress it on a CPU pool and reply on the loop. The chain is cancelled
 * after a 2 s timeout or when the client disconnects.
 *
 *   chain FILE PORT
 *   gunzip </dev/tcp/127.0.0.1/PORT    (in bash) */
#include "loopback.h"

#include <errno.h>
#include <event2/buffer.h>
#include <evoffload/evoffload.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum { MAX_FILE_SIZE = 64 << 20, CHUNK_SIZE = 1 << 16, GZIP_FORMAT = MAX_WBITS + 16 };

static const char *file_path;
static evo_pool *cpu_pool;

/* Runs on `cpu_pool`. Checks for cancellation after every CHUNK_SIZE bytes. */
static int compress_file(evo_task *task, void *unused)
{
    (void)unused;
    const evo_bytes *input = evo_task_value(task);
    z_stream stream = {.next_in = (Bytef *)input->data};
    if (deflateInit2(&stream, 6, Z_DEFLATED, GZIP_FORMAT, 8, Z_DEFAULT_STRATEGY) != Z_OK)
        return -ENOMEM;
    stream.avail_out = (uInt)deflateBound(&stream, input->length);
    evo_bytes *compressed = malloc(sizeof *compressed + stream.avail_out);
    int result = compressed ? Z_OK : Z_MEM_ERROR;
    if (compressed) {
        evo_task_set_value(task, compressed, free);
        compressed->data = (char *)(compressed + 1);
        stream.next_out = (Bytef *)compressed->data;
    }
    while (result == Z_OK && !evo_task_cancelled(task)) {
        size_t remaining_bytes = input->length - stream.total_in;
        stream.avail_in = remaining_bytes < CHUNK_SIZE ? (uInt)remaining_bytes : CHUNK_SIZE;
        result = deflate(&stream, stream.avail_in == remaining_bytes ? Z_FINISH : Z_NO_FLUSH);
        compressed->length = stream.total_out;
    }
    deflateEnd(&stream);
    if (result == Z_OK)
        return EVO_ECANCELED;
    return result == Z_STREAM_END ? 0 : -ENOMEM;
}

/* send_reply() and send_error() run on the loop, and never after the client's scope has been
 * closed. */
static int send_reply(evo_task *task, void *socket)
{
    const evo_bytes *compressed = evo_task_value(task);
    return bufferevent_write(socket, compressed->data, compressed->length) == 0 ? 0 : -ENOMEM;
}

static int send_error(evo_task *task, void *socket)
{
    const char *cause = evo_strerror(evo_task_error(task));
    return evbuffer_add_printf(bufferevent_get_output(socket), "error: %s\n", cause) > 0 ? 0
                                                                                         : -ENOMEM;
}

static void on_chain_done(int status, void *arg)
{
    struct client *client = arg;
    fprintf(stderr, "%s\n", status == 0 ? "reply sent" : evo_strerror(status));
    if (status < 0 && client->socket)
        close_client(client);
}

static void ignore_input(struct bufferevent *socket, void *client)
{
    (void)client;
    evbuffer_drain(bufferevent_get_input(socket), SIZE_MAX);
}

static void on_sent(struct bufferevent *socket, void *client)
{
    (void)socket;
    close_client(client);
}

static void serve_client(struct client *client)
{
    /* on_client_disconnect() closes the client's scope, which cancels the chain. */
    bufferevent_setcb(client->socket, ignore_input, on_sent, on_client_disconnect, client);

    evo_future *future = evo_fs_read_file(client->bridge, NULL, file_path, MAX_FILE_SIZE);
    future = evo_then_pool(future, cpu_pool, compress_file, NULL);
    future = evo_timeout(future, 2000);
    future = evo_then_loop(future, send_reply, client->socket);
    future = evo_recover_loop(future, send_error, client->socket);
    future = evo_in_scope(future, client->scope);
    int status = evo_finally(future, on_chain_done, client);
    if (status < 0)
        on_chain_done(status, client);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: chain FILE PORT\n");
        return 2;
    }
    file_path = argv[1];
    evo_pool_config config = evo_preset_cpu("gzip");
    cpu_pool = evo_pool_new(&config);
    int status = cpu_pool ? serve_on_loopback(argv[2], serve_client) : EXIT_FAILURE;
    evo_pool_free(cpu_pool);
    return status;
}
