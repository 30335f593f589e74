/* Compares evo_produce() and evo_consume() with a blocking loop on one thread. Each run has its own
 * process, so that its peak memory can be measured, and another process as its loopback peer. */
#include "harness/base.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <evoffload/evoffload.h>
#include <getopt.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

enum { MAX_CHUNK_KIB = 1024, TEXT_SIZE = 1 << 20, MAX_RUNS = 99 };

/* In shared memory. Both implementations of a row must give the same `digest`. */
struct result {
    int64_t start_ns, end_ns;
    unsigned char digest[EVP_MAX_MD_SIZE];
};

struct row {
    const char *name;
    void (*run_peer)(int fd);
    void (*run_blocking)(int fd);
    evo_future *(*start_stream)(evo_bridge *bridge, evo_pool *pool, struct bufferevent *connection);
};

static unsigned char text[TEXT_SIZE], io_buffer[MAX_CHUNK_KIB << 10];
static size_t chunk_size = 64 << 10;
static long size_mib = 1024;
static struct result *result;

static void generate_log_text(void)
{
    uint32_t rng_state = 1;
    for (size_t offset = 0; offset < TEXT_SIZE - 1;) {
        rng_state = rng_state * 1664525 + 1013904223;
        offset += (size_t)snprintf((char *)text + offset, TEXT_SIZE - offset,
                                   "level=info method=GET path=/items/%u status=200 bytes=%u\n",
                                   rng_state >> 16, rng_state >> 4 & 4095);
    }
}

static void write_all(int fd, const unsigned char *data, size_t length)
{
    while (length > 0) {
        ssize_t byte_count = write(fd, data, length);
        require_success(byte_count > 0, "write");
        data += byte_count;
        length -= (size_t)byte_count;
    }
}

static size_t read_chunk(int fd)
{
    ssize_t byte_count = read(fd, io_buffer, chunk_size);
    require_success(byte_count >= 0, "read");
    return (size_t)byte_count;
}

static z_stream compressor;

static void start_compressor(void)
{
    require_success(deflateInit(&compressor, Z_BEST_SPEED) == Z_OK, "deflateInit");
}

/* Compresses `text` repeatedly into `output`, and returns the length, which is `chunk_size` except
 * for the last chunk. */
static size_t compress_chunk(unsigned char *output)
{
    static long input_mib;
    compressor.next_out = output;
    compressor.avail_out = (uInt)chunk_size;
    for (int status = Z_OK; status != Z_STREAM_END && compressor.avail_out > 0;) {
        if (compressor.avail_in == 0 && input_mib < size_mib) {
            compressor.next_in = text;
            compressor.avail_in = TEXT_SIZE;
            input_mib++;
        }
        status = deflate(&compressor, input_mib == size_mib ? Z_FINISH : Z_NO_FLUSH);
        require_success(status >= 0, "deflate");
    }
    return chunk_size - compressor.avail_out;
}

static void receive_and_checksum(int fd)
{
    uLong checksum = adler32(0, NULL, 0);
    for (size_t length; (length = read_chunk(fd)) > 0;)
        checksum = adler32(checksum, io_buffer, (uInt)length);
    memcpy(result->digest, &checksum, sizeof checksum);
    result->end_ns = get_time_ns();
}

static void compress_blocking(int fd)
{
    start_compressor();
    for (size_t length = chunk_size; length == chunk_size;) {
        length = compress_chunk(io_buffer);
        write_all(fd, io_buffer, length);
    }
}

static int compress_step(evo_task *task, struct evbuffer *chunk, void *state)
{
    struct evbuffer_iovec extent;
    (void)task, (void)state;
    if (evbuffer_reserve_space(chunk, (ev_ssize_t)chunk_size, &extent, 1) != 1)
        return -ENOMEM;
    extent.iov_len = compress_chunk(extent.iov_base);
    evbuffer_commit_space(chunk, &extent, 1);
    return extent.iov_len == chunk_size ? EVO_STREAM_MORE : 0;
}

static evo_future *start_compression(evo_bridge *bridge, evo_pool *pool, struct bufferevent *output)
{
    start_compressor();
    return evo_produce(bridge, pool, output, compress_step, NULL, NULL,
                       &(evo_stream_config){.chunk_size = chunk_size});
}

static void send_text(int fd)
{
    for (long i = 0; i < size_mib; i++)
        write_all(fd, text, TEXT_SIZE);
}

static EVP_MD_CTX *create_hash(void)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    require_success(hash && EVP_DigestInit_ex(hash, EVP_sha256(), NULL), "EVP_DigestInit_ex");
    return hash;
}

static void finish_hash(EVP_MD_CTX *hash)
{
    require_success(EVP_DigestFinal_ex(hash, result->digest, NULL), "EVP_DigestFinal_ex");
    EVP_MD_CTX_free(hash);
    result->end_ns = get_time_ns();
}

static void hash_blocking(int fd)
{
    EVP_MD_CTX *hash = create_hash();
    for (size_t length; (length = read_chunk(fd)) > 0;)
        EVP_DigestUpdate(hash, io_buffer, length);
    finish_hash(hash);
}

static int hash_step(evo_task *task, struct evbuffer *chunk, void *hash)
{
    size_t length = evbuffer_get_length(chunk);
    (void)task;
    if (length == 0) {
        finish_hash(hash);
        return 0;
    }
    EVP_DigestUpdate(hash, evbuffer_pullup(chunk, -1), length);
    evbuffer_drain(chunk, length);
    return EVO_STREAM_MORE;
}

static evo_future *start_hashing(evo_bridge *bridge, evo_pool *pool, struct bufferevent *input)
{
    return evo_consume(bridge, pool, input, EVO_STREAM_TO_END, hash_step, create_hash(), NULL,
                       &(evo_stream_config){.chunk_size = chunk_size});
}

static void check_stream_status(int status, void *connection)
{
    if (status < 0)
        exit_with_error("the stream failed: %s", evo_strerror(status));
    bufferevent_disable(connection, EV_READ);
}

static void run_stream(const struct row *row, int fd)
{
    struct event_base *base = event_base_new();
    evo_bridge *bridge = base ? evo_bridge_new(base) : NULL;
    evo_pool *pool = evo_pool_new(&(evo_pool_config){.core_threads = 1});
    require_success(bridge && pool && evutil_make_socket_nonblocking(fd) == 0, "setup");
    struct bufferevent *connection = bufferevent_socket_new(base, fd, 0);
    require_success(connection != NULL, "bufferevent_socket_new");
    int status =
        evo_finally(row->start_stream(bridge, pool, connection), check_stream_status, connection);
    require_success(status == 0 && event_base_dispatch(base) >= 0, row->name);
}

static void connect_loopback_pair(int fds[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    fds[0] = socket(AF_INET, SOCK_STREAM, 0);
    require_success(listener >= 0 && fds[0] >= 0 &&
                        bind(listener, (struct sockaddr *)&address, length) == 0 &&
                        listen(listener, 1) == 0 &&
                        getsockname(listener, (struct sockaddr *)&address, &length) == 0 &&
                        connect(fds[0], (struct sockaddr *)&address, length) == 0,
                    "connect");
    fds[1] = accept(listener, NULL, NULL);
    require_success(fds[1] >= 0 && close(listener) == 0, "accept");
}

/* Returns the peak resident memory of the process, in MiB. */
static double wait_for_process(pid_t pid)
{
    int status;
    struct rusage usage;
    require_success(wait4(pid, &status, 0, &usage) == pid && status == 0, "a child process");
    return (double)usage.ru_maxrss / 1024;
}

/* Returns the throughput in MiB/s, and raises `*peak_mib`. */
static double measure_run(const struct row *row, bool uses_stream, double *peak_mib)
{
    int fds[2];
    pid_t pids[2];
    connect_loopback_pair(fds);
    *result = (struct result){.start_ns = get_time_ns()};
    for (int i = 0; i < 2; i++) {
        if ((pids[i] = start_process()) != 0)
            continue;
        close(fds[1 - i]);
        if (i == 1)
            row->run_peer(fds[i]);
        else if (uses_stream)
            run_stream(row, fds[i]);
        else
            row->run_blocking(fds[i]);
        _exit(0);
    }
    close(fds[0]);
    close(fds[1]);
    *peak_mib = fmax(*peak_mib, wait_for_process(pids[0]));
    wait_for_process(pids[1]);
    return (double)size_mib * NS_PER_S / (double)(result->end_ns - result->start_ns);
}

static void measure_row(const struct row *row, size_t run_count)
{
    double rates[2][MAX_RUNS];
    double peak_mib[2] = {0};
    for (size_t i = 0; i < run_count; i++) {
        rates[0][i] = measure_run(row, false, &peak_mib[0]);
        struct result expected = *result;
        rates[1][i] = measure_run(row, true, &peak_mib[1]);
        if (memcmp(result->digest, expected.digest, sizeof expected.digest) != 0)
            exit_with_error("%s: the stream's digest differs from the blocking loop's", row->name);
    }
    double blocking_rate = compute_quantile(rates[0], run_count, 0.5);
    double stream_rate = compute_quantile(rates[1], run_count, 0.5);
    printf("| %s | %.0f | %.0f | %.2fx | %.1f | %.1f |\n", row->name, blocking_rate, stream_rate,
           stream_rate / blocking_rate, peak_mib[0], peak_mib[1]);
    fflush(stdout);
}

static long parse_count(const char *option, const char *argument, long maximum)
{
    char *end;
    long count = strtol(argument, &end, 10);
    if (*end || count < 1 || count > maximum)
        exit_with_error("%s is \"%s\"; it must be from 1 to %ld", option, argument, maximum);
    return count;
}

int main(int argc, char **argv)
{
    static const struct row rows[] = {
        {"zlib", receive_and_checksum, compress_blocking, start_compression},
        {"sha256", send_text, hash_blocking, start_hashing}};
    static const struct option options[] = {{"mib", required_argument, NULL, 'm'},
                                            {"chunk-kib", required_argument, NULL, 'c'},
                                            {"runs", required_argument, NULL, 'r'},
                                            {0}};
    const char *usage =
        "usage: stream-bench [--mib SIZE] [--chunk-kib SIZE] [--runs COUNT] [zlib|sha256]";
    long run_count = 3;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'm')
            size_mib = parse_count("--mib", optarg, 1 << 20);
        else if (option == 'c')
            chunk_size = (size_t)parse_count("--chunk-kib", optarg, MAX_CHUNK_KIB) << 10;
        else if (option == 'r')
            run_count = parse_count("--runs", optarg, MAX_RUNS);
        else
            exit_with_error("%s", usage);
    }
    const char *row_name = argv[optind];
    if (row_name && (argv[optind + 1] ||
                     (strcmp(row_name, rows[0].name) != 0 && strcmp(row_name, rows[1].name) != 0)))
        exit_with_error("%s", usage);
    generate_log_text();
    result = allocate_shared(sizeof *result);
    printf(
        "| Row | Blocking, MiB/s | Stream, MiB/s | Ratio | Blocking, peak MiB | Stream, peak MiB "
        "|\n|---|--:|--:|--:|--:|--:|\n");
    fflush(stdout);
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++)
        if (!row_name || strcmp(row_name, rows[i].name) == 0)
            measure_row(&rows[i], (size_t)run_count);
    return 0;
}
