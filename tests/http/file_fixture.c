#include "http/file_fixture.h"

#include "support/proc.h"

#include <evoffload/stats.h>
#include <stdio.h>
#include <sys/stat.h>

evo_file *file;
struct test_client client;
evo_pool *download_pool;

int send_part_of_file(evo_task *task, const evo_http_request *request, evo_http_response *response,
                      void *arg)
{
    (void)task, (void)arg;
    return evo_http_set_file(response, server.pool, file,
                             strtoll(evo_http_param(request, "offset"), NULL, 10),
                             strtoull(evo_http_param(request, "length"), NULL, 10));
}

void send_part_from_loop(struct evhttp_request *request)
{
    evo_http_exchange *exchange = evo_http_begin(server.bridge, request, &server.config);
    const evo_http_request *head = evo_http_get_head(exchange);
    evo_http_set_file(evo_http_get_response(exchange), download_pool, file,
                      strtoll(evo_http_param(head, "offset"), NULL, 10),
                      strtoull(evo_http_param(head, "length"), NULL, 10));
    evo_http_finally(exchange, evo_ready(server.bridge, 0, NULL, NULL), &server);
}

void request_range(const char *method, uint64_t offset, uint64_t length)
{
    client_send_text(&client, "%s /?offset=%lld&length=%llu HTTP/1.1\r\n\r\n", method,
                     (long long)offset, (unsigned long long)length);
}

void check_part(uint64_t offset, size_t length)
{
    request_range("GET", offset, length);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK(client.body_length == length && is_pattern(client.body, offset, length));
}

void set_old_mtime(int fd)
{
    REQUIRE(futimens(fd, (struct timespec[]){{.tv_sec = 1}, {.tv_sec = 1}}) == 0);
}

enum { MODE_SENDFILE = 1, MODE_SET_ON_LOOP = 2 };

static void run_in_mode(void (*test_function)(void), int mode)
{
    FILE *temp_file = tmpfile();
    REQUIRE(temp_file);
    int fd = dup(fileno(temp_file));
    fclose(temp_file);
    write_pattern(fd, 0, PATTERN_SIZE);
    write_pattern(fd, high_offset, PATTERN_SIZE);
    set_old_mtime(fd);
    file = evo_file_adopt(fd);
    client = start_server(send_part_of_file);
    server.config.use_sendfile = mode & MODE_SENDFILE;
    download_pool = server.pool;
    if (mode & MODE_SET_ON_LOOP)
        server.handler = send_part_from_loop;
    test_function();
    client_close(&client);
    stop_server();
    evo_file_unref(file);
    CHECK(!proc_is_descriptor_open(fd)); /* No reference to `file` has leaked. */
}

void run_on_worker_modes(void (*test_function)(void))
{
    run_in_mode(test_function, 0);
    run_in_mode(test_function, MODE_SENDFILE);
}

void run_all_modes(void (*test_function)(void))
{
    for (int mode = 0; mode <= (MODE_SENDFILE | MODE_SET_ON_LOOP); mode++)
        run_in_mode(test_function, mode);
}

void run_loop_copy_mode(void (*test_function)(void))
{
    run_in_mode(test_function, MODE_SET_ON_LOOP);
}

void run_over_plain_socket(void (*test_function)(void))
{
    struct bufferevent *(*new_socket)(struct event_base *, void *) = server_socket_factory;
    const struct client_tls_layer *layer = client_tls_layer;
    server_socket_factory = NULL;
    client_tls_layer = NULL;
    run_in_mode(test_function, MODE_SENDFILE);
    server_socket_factory = new_socket;
    client_tls_layer = layer;
}

void start_huge_download(void)
{
    request_range("GET", 0, high_offset);
    CHECK_EQ(client_read_head(&client), 200);
}

static bool is_pool_idle(void)
{
    evo_pool_stats stats;
    evo_pool_get_stats(server.pool, &stats);
    return stats.active + stats.queued == 0;
}

/* The socket buffers are smaller than the range, so the server has not read its end yet. */
int pause_download(void)
{
    request_range("GET", high_offset, PATTERN_SIZE);
    CHECK_EQ(client_read_head(&client), 200);
    CHECK(client_read_input(&client));
    AWAIT(is_pool_idle()); /* Only the loop submits the next read. */
    return evo_file_fd(file);
}

void check_download_completes(void)
{
    CHECK(client_read_body(&client) && is_pattern(client.body, high_offset, PATTERN_SIZE));
    CHECK_EQ(wait_for_done_count(1), 0);
}
