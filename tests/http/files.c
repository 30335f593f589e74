/* A file as the response body, sent by copying or with sendfile(). */
#include "http/file_fixture.h"
#include "support/proc.h"

enum { CHUNK_SIZE = 128 * 1024, MAX_BUFFERED_SIZE = CHUNK_SIZE + 1024 };

static bool is_using_sendfile(void)
{
    return server.config.use_sendfile && !server_socket_factory;
}

TEST_ALL_MODES(file_ranges_are_sent_intact)
{
    check_part(0, 0);
    check_part(1, 1);
    check_part(3, CHUNK_SIZE);
    check_part(5, CHUNK_SIZE + 1);
    check_part(high_offset, PATTERN_SIZE);
    CHECK_EQ(wait_for_done_count(5), 0);
}

static int set_file_and_wait(evo_task *task, const evo_http_request *request,
                             evo_http_response *response, void *arg)
{
    int status = send_part_of_file(task, request, response, arg);
    gate_pass(&server.gate);
    return status;
}

static void check_child_closes_file(void)
{
    int fd = evo_file_fd(file);
    if (!harness_fork_child(__FILE__, __LINE__))
        return;
    evo_bridge_free(server.bridge);
    evo_file_unref(file);
    CHECK(!proc_is_descriptor_open(fd));
    harness_exit_child(false);
}

TEST_WORKER_MODES(forked_child_closes_file_that_parent_is_sending)
{
    server.work = set_file_and_wait;
    request_range("GET", 0, PATTERN_SIZE);
    RUN_LOOP_UNTIL(server.request_count == 1);
    gate_await_arrivals(&server.gate, 1);
    check_child_closes_file();
    gate_open(&server.gate);
    CHECK_EQ(client_read_head(&client), 200);
    check_child_closes_file();
    CHECK(client_read_body(&client) && is_pattern(client.body, 0, PATTERN_SIZE));
    CHECK_EQ(wait_for_done_count(1), 0);
}

TEST_WORKER_MODES(head_returns_length_without_reading_file)
{
    request_range("HEAD", 0, high_offset * 2);
    CHECK_EQ(client_read_head(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Content-Length"), "10737418240");
    check_part(0, 10);
}

TEST_WORKER_MODES(invalid_range_returns_500)
{
    request_range("GET", high_offset + PATTERN_SIZE - 1, 2);
    CHECK_EQ(client_read_reply(&client), 500);
    CHECK_EQ(wait_for_done_count(1), -ENODATA);
    request_range("GET", (uint64_t)-1, 2);
    CHECK_EQ(client_read_reply(&client), 500);
    CHECK_EQ(wait_for_done_count(2), -EINVAL);
    request_range("GET", high_offset, PATTERN_SIZE + 1);
    CHECK_EQ(client_read_reply(&client), 500);
    CHECK_EQ(wait_for_done_count(3), -ENODATA);
}

static int mix_bodies(evo_task *task, const evo_http_request *request, evo_http_response *response,
                      void *arg)
{
    (void)task, (void)arg;
    for (const char *step = request->path + 1; *step; step++) {
        if (*step == 'f')
            evo_http_set_file(response, NULL, file, 0, PATTERN_SIZE);
        else
            evo_http_printf(response, "text");
    }
    return 0;
}

TEST_WORKER_MODES(file_must_be_whole_body_and_pool_is_optional)
{
    server.work = mix_bodies;
    CHECK_EQ(client_fetch_target(&client, "/ft", ""), 500);
    CHECK_EQ(client_fetch_target(&client, "/tf", ""), 500);
    CHECK_EQ(client_fetch_target(&client, "/ff", ""), 500);
    CHECK_EQ(client_fetch_target(&client, "/f", ""), 200);
    CHECK(client.body_length == PATTERN_SIZE && is_pattern(client.body, 0, PATTERN_SIZE));
    CHECK_EQ(wait_for_done_count(4), 0);
    CHECK_EQ(evo_pool_free(evo_default_pool(EVO_DEFAULT_DISK)), 0);
}

TEST_ALL_MODES(slow_reader_buffers_at_most_one_chunk)
{
    start_huge_download();
    for (int read_index = 0; read_index < 20; read_index++) {
        CHECK(client_skip_input(&client, 200000));
        run_loop_for_ms(1);
        CHECK(get_unsent_length() <= (is_using_sendfile() ? 0 : MAX_BUFFERED_SIZE));
    }
}

TEST_WORKER_MODES(stalled_reader_does_not_block_worker)
{
    start_huge_download();
    struct test_client stalled_client = client;
    client = client_connect(server.port);
    check_part(0, PATTERN_SIZE);
    /* The client can receive the last byte before `done` runs. */
    CHECK_EQ(wait_for_done_count(1), 0);
    client_close(&stalled_client);
    CHECK_EQ(wait_for_done_count(2), EVO_ECANCELED);
}

TEST_WORKER_MODES(write_timeout_aborts_stalled_reader)
{
    start_huge_download();
    shorten_write_timeout();
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
    CHECK_EQ(server.close_count, 1);
}

TEST_ALL_MODES(evhttp_free_ends_a_download)
{
    start_huge_download();
    CHECK(client_skip_input(&client, 300000));
    free_http_server();
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
    CHECK(!client_skip_input(&client, SIZE_MAX));
}

TEST_ALL_MODES(a_half_closed_client_gets_whole_files)
{
    request_range("GET", 0, PATTERN_SIZE);
    request_range("GET", high_offset, PATTERN_SIZE);
    /* Through a TLS filter, evhttp drops a request that arrives together with the half-close. */
    if (client_tls_layer)
        RUN_LOOP_UNTIL(server.request_count == 1);
    client_half_close(&client);
    for (uint64_t offset = 0; offset <= high_offset; offset += high_offset) {
        CHECK_EQ(client_read_reply(&client), 200);
        CHECK(client.body_length == PATTERN_SIZE && is_pattern(client.body, offset, PATTERN_SIZE));
    }
    CHECK(client_is_at_eof(&client));
}

TEST_ALL_MODES(boundary_and_random_lengths_are_sent_intact)
{
    static const size_t boundary_lengths[] = {
        1, 4096, 4097, CHUNK_SIZE, CHUNK_SIZE + 1, CHUNK_SIZE + 4096, CHUNK_SIZE + 4097};
    unsigned seed = 1;
    for (int i = 0; i < 20; i++) {
        size_t length = i < COUNT_OF(boundary_lengths)
                            ? boundary_lengths[i]
                            : 1 + (size_t)rand_r(&seed) % (PATTERN_SIZE / 2);
        check_part((uint64_t)rand_r(&seed) % (PATTERN_SIZE / 2), length);
    }
}

TEST_LOOP_COPY_MODE(range_past_end_of_file_aborts_download)
{
    request_range("GET", high_offset + PATTERN_SIZE - 10, 11);
    CHECK(client_read_head(&client) != 200 || !client_read_body(&client));
    CHECK_EQ(wait_for_done_count(1), EVO_ESHORT);
}

TEST_WORKER_MODES(chain_continues_after_early_file_reply_and_disconnect)
{
    server.handler = NULL;
    request_range("GET", 0, 0);
    RUN_LOOP_UNTIL(server.request_count == 1);
    evo_http_exchange *exchange = evo_http_begin(server.bridge, server.request, &server.config);
    evo_http_set_file(evo_http_get_response(exchange), server.pool, file, 0, high_offset);
    evo_promise *later_work;
    evo_http_finally(exchange, evo_promise_new(server.bridge, &later_work, NULL, NULL), &server);
    CHECK_EQ(evo_http_reply(exchange), 0);
    client_reset(&client);
    client = client_connect(server.port);
    RUN_LOOP_UNTIL(server.close_count == 1);
    CHECK_EQ(evo_promise_complete(later_work, 0, NULL, NULL), 0);
    CHECK_EQ(wait_for_done_count(1), EVO_ECANCELED);
}
