/* Files and roots that change while the server runs, and their effect on ETag and
 * Last-Modified. */
#include "fileserver/protocol.h"
#include "fileserver/server_process.h"

#include <sys/ioctl.h>
#include <time.h>

static struct test_client client;

static int send_conditional_request(const char *name, const char *value)
{
    char headers[256];
    snprintf(headers, sizeof headers, "%s: %s\r\nRange: bytes=0-0\r\n", name, value);
    return client_fetch_target(&client, "/a.txt", headers);
}

/* Sets a constant mtime, as a reproducible build does. */
static void write_with_fixed_mtime(const char *name, const char *text)
{
    server_write_file(name, text);
    CHECK_EQ(utimensat(server.root_fd, name, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
}

static void switch_root(const char *release)
{
    CHECK_EQ(symlinkat(release, server.root_fd, "../next"), 0);
    CHECK_EQ(renameat(server.root_fd, "../next", server.root_fd, "../root"), 0);
}

/* Renames the root to "one", and creates "two" with a different a.txt of the same size and
 * mtime. */
static void create_releases(void)
{
    CHECK_EQ(mkdirat(server.root_fd, "../two", 0755), 0);
    write_with_fixed_mtime("a.txt", "one");
    write_with_fixed_mtime("../two/a.txt", "two");
    CHECK_EQ(renameat(server.root_fd, "../root", server.root_fd, "../one"), 0);
}

TEST(request_after_root_switch_uses_new_root)
{
    client = server_start("");
    create_releases();
    CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 503);
    int descriptor_count = server_count_descriptors();
    for (int i = 0; i < 50; i++) {
        const char *release = i % 2 ? "one" : "two";
        switch_root(release);
        CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 200);
        CHECK_TEXT(client.body, release);
    }
    AWAIT(server_count_descriptors() <= descriptor_count);
    server_stop(&client);
    CHECK(strstr(server_get_stderr(), "/root': No such file"));
}

TEST(open_is_retried_if_root_is_replaced_during_request)
{
    client = server_start("");
    client_send_get(&client, "/stall/a.txt", "");
    server_wait_for_stall();
    create_releases();
    switch_root("two");
    CHECK_EQ(unlinkat(server.root_fd, "a.txt", 0), 0);
    server_end_stalls();
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "two");
    server_stop(&client);
}

TEST(root_switch_changes_validators_despite_equal_mtime)
{
    static const char earlier_date[] = "Sun, 09 Sep 2001 01:46:39 GMT";
    client = server_start("");
    create_releases();
    switch_root("one");
    AWAIT(client_fetch_target(&client, "/a.txt", "") == 200 &&
          *client_get_header(&client, "Last-Modified"));
    char date[DATE_SIZE];
    snprintf(date, sizeof date, "%s", client_get_header(&client, "Last-Modified"));
    int64_t modified;
    int64_t response_date;
    CHECK(date_parse(date, &modified) &&
          date_parse(client_get_header(&client, "Date"), &response_date) &&
          modified < response_date && response_date <= time(NULL));
    char *etag = server_wait_for_etag(&client, "/a.txt");
    CHECK_EQ(send_conditional_request("If-None-Match", etag), 304);
    CHECK_TEXT(client_get_header(&client, "ETag"), etag);
    CHECK_EQ(send_conditional_request("If-Modified-Since", date), 304);
    CHECK_EQ(send_conditional_request("If-Modified-Since", earlier_date), 206);
    CHECK_EQ(send_conditional_request("If-Match", etag), 206);
    CHECK_EQ(send_conditional_request("If-Unmodified-Since", date), 206);
    CHECK_EQ(send_conditional_request("If-Unmodified-Since", earlier_date), 412);
    CHECK_EQ(send_conditional_request("If-Range", etag), 206);
    CHECK_EQ(send_conditional_request("If-Range", date), 200);

    switch_root("two");
    CHECK_EQ(send_conditional_request("If-None-Match", etag), 206);
    CHECK_EQ(send_conditional_request("If-Modified-Since", date), 206);
    CHECK_EQ(send_conditional_request("If-Match", etag), 412);
    CHECK_EQ(send_conditional_request("If-Unmodified-Since", date), 412);
    CHECK_EQ(send_conditional_request("If-Range", etag), 200);
    free(etag);
    server_stop(&client);
}

TEST(repeated_conditional_headers_are_joined)
{
    client = server_start("");
    char *etag = server_wait_for_etag(&client, "/a.txt");
    CHECK_EQ(send_conditional_request("If-None-Match: \"a\"\r\nX: y\r\nif-none-match", etag), 304);
    CHECK_EQ(send_conditional_request("If-Match: \"a\"\r\nIf-Match", etag), 206);
    CHECK_EQ(send_conditional_request("If-Range: \"a\"\r\nIf-Range", etag), 200);
    /* A list of dates is invalid, so the header is ignored. */
    CHECK_EQ(send_conditional_request(
                 "If-Unmodified-Since: Sun, 09 Sep 2001 01:46:39 GMT\r\nIf-Unmodified-Since",
                 "Sun, 09 Sep 2001 01:46:39 GMT"),
             206);
    free(etag);
    server_stop(&client);
}

TEST(immediate_rewrite_with_same_size_and_mtime_changes_validators)
{
    client = server_start("");
    for (int i = 0; i < 200; i++) {
        CHECK_EQ(client_fetch_target(&client, "/a.txt", ""), 200);
        char etag[ETAG_SIZE];
        char date[DATE_SIZE];
        snprintf(etag, sizeof etag, "%s", client_get_header(&client, "ETag"));
        snprintf(date, sizeof date, "%s", client_get_header(&client, "Last-Modified"));
        write_with_fixed_mtime("a.txt", i % 2 ? "one" : "two");
        CHECK_EQ(send_conditional_request("If-None-Match", etag), 206);
        CHECK_EQ(send_conditional_request("If-Modified-Since", date), 206);
    }
    server_stop(&client);
}

/* Larger than the socket buffers. */
enum { LARGE_FILE_SIZE = 16 * 1024 * 1024 };

static void start_download(const char *options, size_t length)
{
    client = server_start(options);
    server_write_pattern_file("long", 0, length);
    free(server_wait_for_etag(&client, "/long"));
    client_send_get(&client, "/long", "");
    CHECK_EQ(client_read_head(&client), 200);
}

static void overwrite_file(off_t offset)
{
    int fd = openat(server.root_fd, "long", O_WRONLY | O_CLOEXEC);
    CHECK_EQ(pwrite(fd, "new", 3, offset), 3);
    close(fd);
}

TEST(overwrite_aborts_download)
{
    for (int uses_sendfile = 0; uses_sendfile < 2; uses_sendfile++) {
        start_download(uses_sendfile ? "--sendfile" : "", LARGE_FILE_SIZE);
        overwrite_file(LARGE_FILE_SIZE / 2);
        CHECK(!client_read_body(&client));
        server_stop(&client);
        CHECK(strstr(server_get_stderr(), "GET /long failed"));
    }
}

static size_t count_received_bytes(void)
{
    int unread_count = 0;
    CHECK_EQ(ioctl(client.fd, FIONREAD, &unread_count), 0);
    return client.input_length + (size_t)unread_count;
}

TEST(write_does_not_change_bytes_in_socket_buffer)
{
    enum { LENGTH = 90000 };
    start_download("", LENGTH);
    AWAIT(count_received_bytes() == LENGTH);
    overwrite_file(80000);
    CHECK(client_read_body(&client) && is_pattern(client.body, 0, LENGTH));
    server_stop(&client);
}

TEST(rename_over_file_does_not_affect_download)
{
    start_download("", LARGE_FILE_SIZE);
    CHECK_EQ(renameat(server.root_fd, "a.txt", server.root_fd, "long"), 0);
    CHECK(client_read_body(&client) && is_pattern(client.body, 0, LARGE_FILE_SIZE));
    server_stop(&client);
}

static evo_file_time convert_ms_to_file_time(int64_t time_ms)
{
    return (evo_file_time){time_ms / 1000, time_ms % 1000 * NS_PER_MS};
}

static bool is_not_modified(struct conditions conditions, const struct version *version)
{
    return conditions_evaluate(&conditions, version) == CONDITION_NOT_MODIFIED;
}

/* The simulated clock covers timestamp resolutions that the test's file system does not have. */
TEST(write_invalidates_validators_and_new_ones_become_final)
{
    static const int64_t resolutions_ms[] = {1, 1000, 2000};
    uint64_t seed = harness_get_seed();
    for (int iteration = 0; iteration < 10000; iteration++) {
        int64_t resolution_ms = resolutions_ms[iteration % COUNT_OF(resolutions_ms)];
        int max_gap_ms = iteration % 2 ? 3 : 3000;
        int64_t now_ms = INT64_C(1000000000000) + get_random_below(&seed, 2000);
        struct release release = {.start_time = 1};
        evo_file_info info = {.modified = {get_random_below(&seed, 2) ? 1 : INT32_MAX, 0},
                              .changed = convert_ms_to_file_time(now_ms - now_ms % resolution_ms)};
        now_ms += get_random_below(&seed, max_gap_ms);
        struct version sent_version =
            version_compute(&info, release, convert_ms_to_file_time(now_ms));
        char date[DATE_SIZE] = "";
        if (sent_version.date_is_final)
            date_format(sent_version.date, date);
        struct conditions etag_condition = {.if_none_match = sent_version.etag};
        struct conditions date_condition = {.if_modified_since = date};

        struct version unchanged =
            version_compute(&info, release, convert_ms_to_file_time(now_ms + 2000));
        CHECK(unchanged.date_is_final && unchanged.etag[0] == '"');
        CHECK_EQ(is_not_modified(etag_condition, &unchanged), sent_version.etag[0] == '"');
        CHECK_EQ(is_not_modified(date_condition, &unchanged), sent_version.date_is_final);

        now_ms += get_random_below(&seed, max_gap_ms);
        info.changed = convert_ms_to_file_time(now_ms - now_ms % resolution_ms);
        struct version changed = version_compute(
            &info, release, convert_ms_to_file_time(now_ms + get_random_below(&seed, max_gap_ms)));
        CHECK(!is_not_modified(etag_condition, &changed) &&
              !is_not_modified(date_condition, &changed));
    }
}

TEST(restart_changes_validators_only_for_whole_second_ctime)
{
    const evo_file_time now = {3000, 1};
    for (int has_fraction = 0; has_fraction < 2; has_fraction++) {
        evo_file_info info = {.changed = {1, has_fraction}};
        struct version before = version_compute(&info, (struct release){.start_time = 1000}, now);
        struct version after = version_compute(&info, (struct release){.start_time = 2000}, now);
        CHECK_EQ(strcmp(before.etag, after.etag) == 0, has_fraction);
        CHECK_EQ(before.date == after.date, has_fraction);
    }
}
