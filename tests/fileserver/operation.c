/* The file server with resource limits, a stalled disk, slow readers and signals. */
#include "fileserver/server_process.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { GIB = 1 << 30 };
static const uint64_t huge_file_size = UINT64_C(8) * GIB;

static struct test_client send_on_new_connection(const char *target)
{
    struct test_client client = client_connect(server.port);
    client_send_get(&client, target, "");
    return client;
}

static struct test_client start_download(const char *target)
{
    struct test_client client = send_on_new_connection(target);
    CHECK_EQ(client_read_head(&client), 200);
    return client;
}

static bool is_response_pending(const struct test_client *client)
{
    return poll(&(struct pollfd){.fd = client->fd, .events = POLLIN}, 1, 30) == 0;
}

/* Sends `client_count` requests: one to block each worker, and one to fill the queue. */
static void fill_disk_pool(struct test_client *blocked_clients, int client_count)
{
    for (int i = 0; i < client_count; i++)
        blocked_clients[i] = send_on_new_connection("/stall/a.txt");
    for (int i = 1; i < client_count; i++)
        server_wait_for_stall();
    server_wait_for_tasks("queued", 1);
}

static void finish_stalled_requests(struct test_client *blocked_clients, int client_count)
{
    server_end_stalls();
    for (int i = 0; i < client_count; i++) {
        CHECK_EQ(client_read_reply(&blocked_clients[i]), 200);
        client_close(&blocked_clients[i]);
    }
}

TEST(full_pool_serves_health_and_rejects_files_with_503)
{
    struct test_client client = server_start("--threads 2 --queue 1 --metrics");
    struct test_client blocked_clients[3];
    fill_disk_pool(blocked_clients, COUNT_OF(blocked_clients));

    CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 503);
    CHECK_TEXT(client_get_header(&client, "Retry-After"), "1");
    CHECK_EQ(client_fetch_target(&client, "/-/health", ""), 200);
    CHECK_TEXT(client.body, "ok\n");
    CHECK_EQ(client_fetch_target(&client, "/-/metrics", ""), 200);
    CHECK_TEXT(client_get_header(&client, "Content-Type"),
               "text/plain; version=0.0.4; charset=utf-8");

    finish_stalled_requests(blocked_clients, COUNT_OF(blocked_clients));
    CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 200);
    server_stop(&client);
}

static void check_rejection_of_cached_files(const char *options)
{
    struct test_client client = server_start(options);
    server_write_pattern_file("long", 0, 1 << 20);
    CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 200);
    CHECK_EQ(client_fetch_target(&client, "/long", ""), 200);
    server_wait_for_tasks("active", 0);
    struct test_client blocked_clients[2];
    fill_disk_pool(blocked_clients, COUNT_OF(blocked_clients));

    CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 503);
    CHECK_EQ(client_fetch_target(&client, "/long", ""), 503);
    CHECK_EQ(client_fetch_target(&client, "/long", "Range: bytes=500000-\r\n"), 503);

    finish_stalled_requests(blocked_clients, COUNT_OF(blocked_clients));
    server_stop(&client);
}

TEST(full_pool_rejects_requests_for_cached_files)
{
    check_rejection_of_cached_files("--threads 1 --queue 1 --metrics");
    check_rejection_of_cached_files("--threads 1 --queue 1 --metrics --sendfile");
}

TEST(small_file_uses_one_task)
{
    enum { REQUEST_COUNT = 10 };
    struct test_client client = server_start("--metrics");
    server_write_pattern_file("small", 0, 128 * 1024);
    for (int i = 0; i < REQUEST_COUNT; i++)
        CHECK_EQ(client_fetch_target(&client, i % 2 ? "/a.txt" : "/small", ""), 200);
    CHECK_EQ(server_count_submitted_tasks(&client), REQUEST_COUNT);
    server_stop(&client);
}

TEST(stalled_open_returns_504_and_is_logged)
{
    struct test_client client = server_start("--timeout 0.01");
    CHECK_EQ(client_fetch_target(&client, "/stall/a.txt", ""), 504);
    server_stop(&client);
    CHECK(strstr(server_get_stderr(), "GET /stall/a.txt failed"));
}

TEST(client_disconnect_removes_queued_task)
{
    struct test_client client = server_start("--threads 1 --metrics");
    client_send_get(&client, "/stall/a.txt", "");
    server_wait_for_stall();
    struct test_client disconnecting_client = send_on_new_connection("/a.txt");
    server_wait_for_tasks("queued", 1);
    client_close(&disconnecting_client);
    server_wait_for_tasks("queued", 0);
    server_stop(&client);
}

TEST(loops_share_one_pool)
{
    struct test_client client = server_start("--loops 4 --threads 1 --queue 0");
    client_send_get(&client, "/stall/a.txt", "");
    server_wait_for_stall();
    for (int i = 0; i < 40; i++) {
        struct test_client other_client = send_on_new_connection("/a.txt");
        CHECK_EQ(client_read_reply(&other_client), 503);
        client_close(&other_client);
    }
    server_end_stalls();
    CHECK_EQ(client_read_reply(&client), 200);
    server_stop(&client);
}

TEST(loops_serve_concurrent_downloads)
{
    struct test_client client = server_start("--loops 3 --sendfile");
    server_write_pattern_file("long", 0, 300000);
    struct test_client clients[24];
    for (int i = 0; i < COUNT_OF(clients); i++)
        clients[i] = send_on_new_connection("/long");
    for (int i = 0; i < COUNT_OF(clients); i++) {
        CHECK_EQ(client_read_reply(&clients[i]), 200);
        CHECK(clients[i].body_length == 300000 && is_pattern(clients[i].body, 0, 300000));
        client_close(&clients[i]);
    }
    server_stop(&client);
}

MEMORY_TEST(unterminated_chunk_size_is_not_buffered)
{
    struct test_client client = server_start("--idle-timeout 0.2");
    client_fetch_target(&client, "/-/health",
                        ""); /* Includes the loop's thread in `initial_kib`. */
    static char zeros[64 * 1024];
    memset(zeros, '0', sizeof zeros);
    client_send_text(&client, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    int64_t initial_kib = server_get_resident_kib();
    int64_t peak_kib = initial_kib;
    while (client_write_bytes(&client, zeros, sizeof zeros)) {
        int64_t current_kib = server_get_resident_kib();
        peak_kib = current_kib > peak_kib ? current_kib : peak_kib;
    }
    CHECK(!server.measures_memory || peak_kib - initial_kib < 4096);
    server_stop(&client);
}

TEST(idle_timeout_closes_idle_slow_and_stalled_clients)
{
    struct test_client idle_client = server_start("--idle-timeout 0.1");
    server_write_pattern_file("huge", huge_file_size, 1);
    CHECK(client_is_at_eof(&idle_client));
    int descriptor_count = server_count_descriptors();

    struct test_client slow_sender = client_connect(server.port);
    client_send_text(&slow_sender, "GET /a.txt HTTP/1.1\r\nX: ");
    AWAIT(!client_write_bytes(&slow_sender, "x", 1));
    client_close(&slow_sender);

    struct test_client finished_client = send_on_new_connection("/a.txt");
    struct test_client stalled_reader = send_on_new_connection("/huge");
    client_read_reply(&finished_client);
    CHECK(client_is_at_eof(&finished_client));
    client_read_input(&stalled_reader);
    AWAIT(server_count_descriptors() <= descriptor_count);
    client_close(&finished_client);
    client_close(&stalled_reader);
    server_stop(&idle_client);
}

TEST(client_over_connection_limit_waits_for_pending_response)
{
    struct test_client first_client = server_start("--max-connections 1");
    client_send_get(&first_client, "/stall/a.txt", "");
    server_wait_for_stall();
    struct test_client second_client = send_on_new_connection("/a.txt");
    CHECK(is_response_pending(&second_client));
    server_end_stalls();
    CHECK_EQ(client_read_reply(&first_client), 200);
    client_close(&first_client);
    CHECK_EQ(client_read_reply(&second_client), 200);
    server_stop(&second_client);
    CHECK(strstr(server_get_stderr(), "has reached its 1 connections"));
}

TEST(connection_limit_closes_longest_idle_connection)
{
    struct test_client oldest_client = server_start("--max-connections 3 --idle-timeout 3600");
    CHECK_EQ(client_fetch_target(&oldest_client, "/a.txt", ""), 200);
    struct test_client slow_sender = client_connect(server.port);
    client_send_text(&slow_sender, "GET /a");
    struct test_client recent_client = send_on_new_connection("/a.txt");
    CHECK_EQ(client_read_reply(&recent_client), 200);

    struct test_client new_clients[2];
    for (int i = 0; i < COUNT_OF(new_clients); i++) {
        new_clients[i] = send_on_new_connection("/-/health");
        CHECK_EQ(client_read_reply(&new_clients[i]), 200);
        CHECK(client_is_at_eof(i == 0 ? &oldest_client : &slow_sender));
    }
    CHECK_EQ(client_fetch_target(&recent_client, "/a.txt", ""), 200);
    client_close(&new_clients[0]);
    client_close(&new_clients[1]);
    client_close(&slow_sender);
    client_close(&recent_client);
    server_stop(&oldest_client);
}

TEST(connection_limit_closes_active_client_between_requests)
{
    struct test_client active_client = server_start("--max-connections 1");
    struct test_client new_client = send_on_new_connection("/a.txt");
    AWAIT(!CHECK_EQ(client_fetch_target(&active_client, "/a.txt", ""), 200) ||
          *client_get_header(&active_client, "Connection"));
    CHECK(client_is_at_eof(&active_client));
    client_close(&active_client);
    CHECK_EQ(client_read_reply(&new_client), 200);
    server_stop(&new_client);
}

static void download_with_few_descriptors(const char *options)
{
    enum { LENGTH = 1000000 }; /* Larger than the socket buffers. */
    server_limit_descriptors(128);
    struct test_client client = server_start(options);
    server_write_pattern_file("long", LENGTH - 1, 1);
    client_close(&client);
    struct test_client readers[120];
    for (int i = 0; i < COUNT_OF(readers); i++)
        readers[i] = send_on_new_connection("/long");
    for (int i = 0; i < COUNT_OF(readers); i++) {
        CHECK(CHECK_EQ(client_read_head(&readers[i]), 200) &&
              client_skip_input(&readers[i], LENGTH));
        client_close(&readers[i]);
    }
    client = client_connect(server.port);
    server_stop(&client);
    CHECK(!strstr(server_get_stderr(), "open files"));
    CHECK(!strstr(server_get_stderr(), "files get 503"));
}

TEST(low_descriptor_limit_delays_downloads_without_failures)
{
    download_with_few_descriptors("");
    download_with_few_descriptors("--sendfile");
}

TEST(health_responds_when_stalled_requests_occupy_all_connections)
{
    struct test_client client = server_start("--max-connections 2 --threads 1 --timeout 3600");
    client_send_get(&client, "/stall/a.txt", "");
    server_wait_for_stall();
    struct test_client queued_client = send_on_new_connection("/a.txt");
    struct test_client other_clients[12];
    for (int i = 0; i < COUNT_OF(other_clients); i++)
        other_clients[i] = send_on_new_connection(i % 2 ? "/-/health" : "/a.txt");
    for (int i = 0; i < COUNT_OF(other_clients); i++) {
        CHECK_EQ(client_read_reply(&other_clients[i]), i % 2 ? 200 : 503);
        client_close(&other_clients[i]);
    }
    server_end_stalls();
    CHECK_EQ(client_read_reply(&queued_client), 200);
    client_close(&queued_client);
    queued_client = send_on_new_connection("/a.txt");
    CHECK_EQ(client_read_reply(&queued_client), 200);
    client_close(&queued_client);
    server_stop(&client);
    CHECK(strstr(server_get_stderr(), "files get 503"));
}

TEST(descriptor_exhaustion_returns_503_and_server_recovers)
{
    struct test_client client = server_start("");
    CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 200);
    struct rlimit original_limit;
    REQUIRE(prlimit(server.pid, RLIMIT_NOFILE, NULL, &original_limit) == 0);
    /* poll() fails if it has more entries than the limit, so the limit cannot be 0. */
    REQUIRE(prlimit(server.pid, RLIMIT_NOFILE, &(struct rlimit){4, original_limit.rlim_max},
                    NULL) == 0);
    CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 503);
    struct test_client waiting_client = send_on_new_connection("/-/health");
    CHECK(is_response_pending(&waiting_client));
    REQUIRE(prlimit(server.pid, RLIMIT_NOFILE, &original_limit, NULL) == 0);
    CHECK_EQ(client_read_reply(&waiting_client), 200);
    CHECK_EQ(client_fetch_target(&waiting_client, "/a.txt", ""), 200);
    client_close(&waiting_client);
    server_stop(&client);
}

static void read_slowly(struct test_client *readers, int reader_count, int iteration_count)
{
    for (int iteration = 0; iteration < iteration_count; iteration++) {
        for (int i = 0; i < reader_count; i++)
            CHECK(client_skip_input(&readers[i], 256 * 1024));
        sleep_ms(1);
    }
}

MEMORY_TEST(stalled_reader_uses_bounded_memory)
{
    struct test_client client = server_start("--threads 1");
    server_write_pattern_file("huge", huge_file_size, 1);
    CHECK_EQ(client_fetch_target(&client, "/huge", "Range: bytes=0-999999\r\n"), 206);
    int64_t initial_kib = server_get_resident_kib();
    struct test_client reader = start_download("/huge");
    sleep_ms(100); /* Lets an unbounded read-ahead become measurable. */
    CHECK(!server.measures_memory || server_get_resident_kib() - initial_kib < 16384);
    client_close(&reader);
    server_stop(&client);
}

MEMORY_TEST(slow_sendfile_readers_of_8_gib_file_use_bounded_memory)
{
    struct test_client client = server_start("--threads 1 --metrics --sendfile");
    server_write_pattern_file("huge", huge_file_size, 1);
    CHECK_EQ(client_fetch_target(&client, "/huge", "Range: bytes=0-999999\r\n"), 206);
    server_wait_for_tasks("active", 0);
    int descriptor_count = server_count_descriptors();
    int64_t initial_kib = server_get_resident_kib();

    struct test_client readers[32];
    for (int i = 0; i < COUNT_OF(readers); i++)
        readers[i] = start_download("/huge");
    read_slowly(readers, COUNT_OF(readers), 8); /* 64 MiB in total. */
    CHECK(!server.measures_memory || server_get_resident_kib() - initial_kib < 8192);

    for (int i = 0; i < COUNT_OF(readers); i++)
        client_close(&readers[i]);
    AWAIT(server_count_descriptors() <= descriptor_count);
    server_stop(&client);
    CHECK_TEXT(server_get_stderr(), "");
}

TEST(truncation_aborts_download)
{
    struct test_client client = server_start("");
    server_write_pattern_file("huge", huge_file_size, 1);
    struct test_client reader = start_download("/huge");
    server_write_file("huge", "");
    CHECK(!client_skip_input(&reader, GIB));
    client_close(&reader);
    CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 200);
    server_stop(&client);
    CHECK(strstr(server_get_stderr(), "GET /huge failed"));
}

static bool is_connection_refused(void)
{
    struct test_client connection;
    bool is_accepted = client_try_connect(&connection, server.port);
    if (is_accepted)
        client_close(&connection);
    return !is_accepted;
}

static void begin_drain(int signal_number)
{
    kill(server.pid, signal_number);
    AWAIT(is_connection_refused());
}

TEST(sigterm_finishes_pending_responses_and_closes_idle_connections)
{
    enum { LENGTH = 16 * 1024 * 1024 };
    struct test_client idle_client = server_start("--loops 2");
    CHECK_EQ(client_fetch_target(&idle_client, "/a.txt", ""), 200);
    server_write_pattern_file("long", LENGTH - 1, 1);
    struct test_client reader = start_download("/long");
    struct test_client pending_client = send_on_new_connection("/stall/a.txt");
    server_wait_for_stall();

    begin_drain(SIGTERM);
    CHECK(client_is_at_eof(&idle_client));
    server_end_stalls();
    CHECK_EQ(client_read_reply(&pending_client), 200);
    CHECK(client_skip_input(&reader, LENGTH));
    CHECK(client_is_at_eof(&pending_client) && client_is_at_eof(&reader));
    CHECK_EQ(server_wait_for_exit(), 0);
    CHECK_TEXT(server_get_stderr(), "");
    client_close(&idle_client);
    client_close(&reader);
    client_close(&pending_client);
}

TEST(drain_timeout_aborts_unfinished_download)
{
    struct test_client client = server_start("--drain-timeout 0.01");
    server_write_pattern_file("huge", huge_file_size, 1);
    struct test_client reader = start_download("/huge");
    server_stop(&client);
    CHECK(strstr(server_get_stderr(), "--drain-timeout has expired"));
    CHECK(!client_skip_input(&reader, GIB));
    client_close(&reader);
}

TEST(stuck_worker_is_logged_and_does_not_prevent_exit)
{
    struct test_client client = server_start("--drain-timeout 0.01");
    client_send_get(&client, "/stall/a.txt", "");
    server_wait_for_stall();
    kill(server.pid, SIGTERM);
    int status = server_wait_for_exit();
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 1);
    CHECK(strstr(server_get_stderr(), "stall/a.txt"));
    client_close(&client);
}

TEST(second_signal_terminates_process_during_drain)
{
    struct test_client client = server_start("--drain-timeout 3600");
    client_send_get(&client, "/stall/a.txt", "");
    server_wait_for_stall();
    begin_drain(SIGINT);
    kill(server.pid, SIGTERM);
    int status = server_wait_for_exit();
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    client_close(&client);
}
