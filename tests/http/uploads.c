#include "http/pattern.h"
#include "http/test_server.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const size_t body_lengths[] = {0, 1, 65536, 65537, 4 << 20, (4 << 20) + 1};
static size_t body_length;

static int upload_pattern(struct test_client *client)
{
    char *body = malloc(body_length + 1);
    REQUIRE(body);
    for (size_t i = 0; i < body_length; i++)
        body[i] = get_pattern_byte(i);
    client_send_text(client, "PUT /up HTTP/1.1\r\nHost: x\r\nContent-Length: %zu\r\n\r\n",
                     body_length);
    CHECK(client_write_bytes(client, body, body_length));
    free(body);
    return client_read_reply(client);
}

static void upload_each_length(struct test_client client, int code)
{
    for (size_t i = 0; i < sizeof body_lengths / sizeof *body_lengths; i++) {
        body_length = body_lengths[i];
        CHECK_EQ(upload_pattern(&client), code);
    }
    client_close(&client);
    stop_server();
}

static bool has_complete_body(const evo_http_request *request)
{
    return request->body_length == body_length && is_pattern(request->body, 0, body_length) &&
           request->body[body_length] == '\0';
}

static int check_body(evo_task *task, const evo_http_request *request, evo_http_response *response,
                      void *arg)
{
    (void)task, (void)response, (void)arg;
    return has_complete_body(request) ? 0 : -EIO;
}

TEST(worker_gets_contiguous_body_of_any_length)
{
    upload_each_length(start_server(check_body), 200);
}

static atomic_int trim_count;

/* Overrides glibc's function, which locks each heap of the process while it scans that heap. */
int malloc_trim(size_t padding);
int malloc_trim(size_t padding)
{
    (void)padding;
    trim_count++;
    return 0;
}

TEST(joining_a_large_body_does_not_trim_the_heap)
{
    struct test_client client = start_server(check_body);
    body_length = 9 << 20;
    CHECK_EQ(upload_pattern(&client), 200);
    CHECK_EQ(trim_count, 0);
    client_close(&client);
    stop_server();
}

TEST(unread_body_is_freed)
{
    struct test_client client = start_server(check_body);
    evo_pool_shutdown(server.pool);
    upload_each_length(client, 503);
}

static int check_exchange(evo_task *task, void *exchange)
{
    (void)task;
    return has_complete_body(evo_http_get_request(exchange)) ? 0 : -EIO;
}

static void read_on_two_workers(struct evhttp_request *request)
{
    evo_http_exchange *exchange = evo_http_begin(server.bridge, request, NULL);
    CHECK_TEXT(evo_http_get_head(exchange)->path, "/up");
    CHECK_EQ(evo_http_get_head(exchange)->body_length, 0);
    evo_future *futures[] = {
        evo_submit(server.bridge, server.pool, check_exchange, exchange),
        evo_submit(server.bridge, evo_default_pool(EVO_DEFAULT_DISK), check_exchange, exchange)};
    evo_http_finally(exchange, evo_all(server.bridge, futures, 2), NULL);
}

TEST(two_stages_may_get_body_concurrently)
{
    struct test_client client = start_server(NULL);
    server.handler = read_on_two_workers;
    upload_each_length(client, 200);
}

static struct evbuffer *retained_buffer;

static void take_body_without_copy(struct evhttp_request *request)
{
    struct evbuffer_iovec original_segment = {0};
    struct evbuffer_iovec taken_segment = {0};
    evbuffer_peek(evhttp_request_get_input_buffer(request), 1, NULL, &original_segment, 1);
    evo_http_exchange *exchange = evo_http_begin(server.bridge, request, NULL);
    struct evbuffer *body = evo_http_take_body(exchange);
    REQUIRE(body && body == evo_http_take_body(exchange));
    evbuffer_peek(body, 1, NULL, &taken_segment, 1);
    CHECK(body_length <= 65536 || taken_segment.iov_base == original_segment.iov_base);
    CHECK_EQ(evo_http_get_request(exchange)->body_length, 0);
    CHECK_EQ(evbuffer_get_length(body), body_length);
    CHECK(is_pattern((const char *)evbuffer_pullup(body, -1), 0, body_length));
    evo_http_finally(exchange, evo_ready(server.bridge, 0, NULL, NULL), NULL);
}

TEST(a_body_that_is_taken_is_not_copied)
{
    struct test_client client = start_server(NULL);
    server.handler = take_body_without_copy;
    upload_each_length(client, 200);
}

static void take_body_after_join(struct evhttp_request *request)
{
    evo_http_exchange *exchange = evo_http_begin(server.bridge, request, &server.config);
    const evo_http_request *joined_request = evo_http_get_request(exchange);
    evbuffer_add_buffer(retained_buffer, evo_http_take_body(exchange));
    CHECK(has_complete_body(joined_request));
    evo_http_finally(exchange, evo_ready(server.bridge, 0, NULL, NULL), &server);
}

TEST(body_moved_to_another_buffer_outlives_exchange)
{
    struct test_client client = start_server(NULL);
    server.handler = take_body_after_join;
    retained_buffer = evbuffer_new();
    for (int i = 0; i < (int)(sizeof body_lengths / sizeof *body_lengths); i++) {
        body_length = body_lengths[i];
        CHECK_EQ(upload_pattern(&client), 200);
        CHECK_EQ(wait_for_done_count(i + 1), 0);
        CHECK_EQ(evbuffer_get_length(retained_buffer), body_length);
        CHECK(is_pattern((const char *)evbuffer_pullup(retained_buffer, -1), 0, body_length));
        evbuffer_drain(retained_buffer, body_length);
    }
    evbuffer_free(retained_buffer);
    client_close(&client);
    stop_server();
}

static char path[] = "/tmp/evo-upload-XXXXXX";

static void store_body(struct evhttp_request *request)
{
    evo_http_exchange *exchange = evo_http_begin(server.bridge, request, NULL);
    struct evbuffer *body = evo_http_take_body(exchange);
    evo_http_finally(exchange, evo_fs_replace_buffer(server.bridge, NULL, path, body, 0600), NULL);
}

TEST(body_can_be_written_directly_to_file)
{
    struct test_client client = start_server(NULL);
    server.handler = store_body;
    REQUIRE(close(mkstemp(path)) == 0);
    for (size_t i = 0; i < sizeof body_lengths / sizeof *body_lengths; i++) {
        body_length = body_lengths[i];
        CHECK_EQ(upload_pattern(&client), 200);
        char *file_contents = malloc(body_length + 1);
        FILE *file = fopen(path, "rb");
        REQUIRE(file_contents && file);
        CHECK(fread(file_contents, 1, body_length + 1, file) == body_length &&
              is_pattern(file_contents, 0, body_length));
        (void)fclose(file);
        free(file_contents);
    }
    unlink(path);
    client_close(&client);
    stop_server();
}
