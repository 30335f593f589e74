/* The status codes, headers and bodies of the file server's responses. */
#include "fileserver/server_process.h"

#include <sys/socket.h>

static struct test_client client;

static void check_body(const char *target, const char *body)
{
    CHECK_EQ(client_fetch_target(&client, target, ""), 200);
    CHECK_TEXT(client.body, body);
}

static void check_code(const char *target, const char *headers, int code)
{
    if (!CHECK_EQ(client_fetch_target(&client, target, headers), code))
        fprintf(stderr, "    for %.100s %s\n", target, headers);
}

TEST(get_and_head_return_same_headers)
{
    client = server_start("");
    server_write_file("empty", "");
    check_body("/empty", "");
    check_body("/a.txt?ignored=1", "0123456789");
    char *etag = server_wait_for_etag(&client, "/a.txt");
    client_send_text(&client, "HEAD /a.txt HTTP/1.1\r\nHost: a\r\nRange: bytes=0-0\r\n\r\n");
    CHECK_EQ(client_read_head(&client), 200);
    CHECK_TEXT(client_get_header(&client, "Content-Length"), "10");
    CHECK_TEXT(client_get_header(&client, "Accept-Ranges"), "bytes");
    CHECK_TEXT(client_get_header(&client, "ETag"), etag);
    free(etag);
    client_send_text(&client, "HEAD /missing HTTP/1.1\r\nHost: a\r\n\r\n");
    CHECK_EQ(client_read_head(&client), 404);
    client_send_text(&client, "GET /a.txt HTTP/1.0\r\n\r\n");
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK(client_is_at_eof(&client));
    server_stop(&client);
    CHECK_TEXT(server_get_stderr(), "");
}

TEST(other_methods_get_405)
{
    client = server_start("");
    client_send_text(&client, "DELETE /a.txt HTTP/1.1\r\nHost: a\r\n\r\n");
    CHECK_EQ(client_read_reply(&client), 405);
    CHECK_TEXT(client_get_header(&client, "Allow"), "GET, HEAD");
    client_send_text(&client, "POST /-/health HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx");
    CHECK_EQ(client_read_reply(&client), 405);
    server_stop(&client);
}

TEST(content_type_follows_extension_case_insensitively)
{
    static const char *const cases[][2] = {
        {"/x.HTML", "text/html; charset=utf-8"},
        {"/x.min.js", "text/javascript; charset=utf-8"},
        {"/x.Png", "image/png"},
        {"/x.unknown", "application/octet-stream"},
        {"/d.html/html", "application/octet-stream"},
    };
    client = server_start("");
    mkdirat(server.root_fd, "d.html", 0755);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        server_write_file(cases[i][0] + 1, "x");
        check_body(cases[i][0], "x");
        CHECK_TEXT(client_get_header(&client, "Content-Type"), cases[i][1]);
        CHECK_TEXT(client_get_header(&client, "X-Content-Type-Options"), "nosniff");
    }
    server_stop(&client);
}

TEST(directory_serves_index_and_is_never_listed)
{
    client = server_start("");
    check_code("/", "", 404);
    server_write_file("index.html", "home");
    mkdirat(server.root_fd, "é b", 0755);
    server_write_file("é b/index.html", "inner");
    check_body("/", "home");
    CHECK_TEXT(client_get_header(&client, "Content-Type"), "text/html; charset=utf-8");
    check_body("/%C3%A9%20b/", "inner");
    check_code("///%C3%A9%20b?q=1", "", 301);
    CHECK_TEXT(client_get_header(&client, "Location"), "./%C3%A9%20b/?q=1");
    mkdirat(server.root_fd, "odd", 0755);
    mkdirat(server.root_fd, "odd/index.html", 0755);
    check_code("/odd/", "", 404);
    check_code("/a.txt/", "", 404);
    server_stop(&client);
}

TEST(names_may_have_spaces_accents_and_punctuation)
{
    client = server_start("");
    server_write_file("crème brûlée.txt", "sweet");
    server_write_file("a+b 100%?#.txt", "odd");
    server_write_file("a..", "dots");
    check_body("/cr%C3%A8me%20br%c3%bbl%c3%a9e.txt", "sweet");
    check_body("/crème%20brûlée.txt", "sweet");
    check_body("/a+b%20100%25%3F%23.txt", "odd");
    check_body("/a..", "dots");
    server_stop(&client);
}

TEST(dotfiles_except_well_known_require_option)
{
    static const char *const hidden_targets[] = {
        "/.env",        "/%2eenv",           "/d/../.env",    "/d/.env",
        "/.git/config", "/.well-known/.env", "/.well-known2", "/..a"};
    static const char *const directories[] = {"d", ".git", ".well-known"};
    static const char *const files[] = {
        ".env",         "d/.env", ".git/config",      ".well-known/.env",
        ".well-known2", "..a",    ".well-known/token"};
    for (int serves_dotfiles = 0; serves_dotfiles < 2; serves_dotfiles++) {
        client = server_start(serves_dotfiles ? "--dotfiles" : "");
        for (int i = 0; i < COUNT_OF(directories); i++)
            CHECK_EQ(mkdirat(server.root_fd, directories[i], 0755), 0);
        for (int i = 0; i < COUNT_OF(files); i++)
            server_write_file(files[i], "x");
        for (int i = 0; i < COUNT_OF(hidden_targets); i++)
            check_code(hidden_targets[i], "", serves_dotfiles ? 200 : 404);
        check_code("/.git", "", serves_dotfiles ? 301 : 404);
        check_body("/.well-known/token", "x");
        server_stop(&client);
    }
}

TEST(metrics_endpoint_requires_option)
{
    client = server_start("");
    check_code("/-/metrics", "", 404);
    server_stop(&client);
    client = server_start("--metrics");
    check_code("/-/metrics", "", 200);
    check_code("http://test/-/metrics?x", "", 200);
    check_code("/-/metrics/", "", 404);
    server_stop(&client);
}

TEST(path_traversal_is_rejected_in_any_encoding)
{
    client = server_start("");
    static const char *const rejected_targets[] = {
        "/../secret",   "/%2e%2e/secret",    "/%2E%2E%2Fsecret", "/.%2e/secret", "/x/../../secret",
        "/./../secret", "/a.txt%00/../../x", "../secret",        "/..",
    };
    for (int i = 0; i < COUNT_OF(rejected_targets); i++)
        check_code(rejected_targets[i], "", 400);
    check_code("/%252e%252e/secret", "", 404);
    check_code("/..%5csecret", "", 404);
    check_code("/%c0%ae%c0%ae/secret", "", 404);
    check_body("/x/../a.txt", "0123456789");
    check_code("http://test/../secret", "", 400);
    server_stop(&client);
}

TEST(links_are_followed_only_inside_the_root)
{
    client = server_start("");
    char path[64];
    char absolute[512] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d/../secret", server.root_fd);
    char *secret = realpath(path, NULL);
    REQUIRE(secret);
    snprintf(absolute, sizeof absolute, "/%s", secret);
    const char *const links[][2] = {
        {"a.txt", "inside"}, {"../secret", "relative"}, {secret, "absolute"},
        {"..", "parent"},    {"relative", "indirect"},  {"loop", "loop"},
    };
    for (int i = 0; i < COUNT_OF(links); i++)
        CHECK_EQ(symlinkat(links[i][0], server.root_fd, links[i][1]), 0);
    free(secret);
    check_body("/inside", "0123456789");
    const char *const escaping_targets[] = {"/relative", "/absolute", "/parent/secret", "/parent",
                                            "/indirect", "/loop",     absolute};
    for (int i = 0; i < COUNT_OF(escaping_targets); i++)
        check_code(escaping_targets[i], "", 404);
    server_stop(&client);
}

TEST(fifo_does_not_block_worker)
{
    client = server_start("--threads 1");
    CHECK_EQ(mkfifoat(server.root_fd, "fifo", 0644), 0);
    CHECK_EQ(mkfifoat(server.root_fd, "index.html", 0644), 0);
    check_code("/fifo", "", 404);
    check_code("/", "", 404);
    check_body("/a.txt", "0123456789");
    server_stop(&client);
}

TEST(unreadable_file_returns_403)
{
    client = server_start("");
    CHECK_EQ(fchmodat(server.root_fd, "a.txt", 0, 0), 0);
    check_code("/a.txt", "", faccessat(server.root_fd, "a.txt", R_OK, 0) == 0 ? 200 : 403);
    server_stop(&client);
}

TEST(overlong_path_returns_404_or_414)
{
    client = server_start("");
    char target[6000];
    snprintf(target, sizeof target, "/%0300d", 0);
    check_code(target, "", 404);
    snprintf(target, sizeof target, "/%05000d", 0);
    check_code(target, "", 414);
    server_stop(&client);
}

TEST(single_range_is_served_and_other_ranges_are_ignored)
{
    static const struct {
        const char *header;
        int code;
        const char *range;
        const char *body;
    } cases[] = {
        {"Range: bytes=2-4\r\n", 206, "bytes 2-4/10", "234"},
        {"range: BYTES=7-\r\n", 206, "bytes 7-9/10", "789"},
        {"Range: bytes=-2\r\n", 206, "bytes 8-9/10", "89"},
        {"Range: bytes=9-99999999999999999999999\r\n", 206, "bytes 9-9/10", "9"},
        {"Range: bytes=10-\r\n", 416, "bytes */10", "416 Range Not Satisfiable\n"},
        {"Range: bytes=0-1,3-4\r\n", 200, "", "0123456789"},
        {"Range: bytes=4-2\r\n", 200, "", "0123456789"},
        {"Range: bytes=0-1\r\nRange: bytes=3-4\r\n", 200, "", "0123456789"},
        {"Range:\tbytes=1-1\r\n", 206, "bytes 1-1/10", "1"},
        {"Range: lines=1-2\r\n", 200, "", "0123456789"},
    };
    client = server_start("");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_code("/a.txt", cases[i].header, cases[i].code);
        CHECK_TEXT(client_get_header(&client, "Content-Range"), cases[i].range);
        CHECK_TEXT(client.body, cases[i].body);
    }
    server_stop(&client);
}

TEST(a_range_past_4_gib_is_served)
{
    client = server_start("");
    server_write_pattern_file("huge", UINT64_C(5) << 30, 300000);
    check_code("/huge", "Range: bytes=5368709121-\r\n", 206);
    CHECK_TEXT(client_get_header(&client, "Content-Range"),
               "bytes 5368709121-5369009119/5369009120");
    CHECK(client.body_length == 299999 && is_pattern(client.body, 5368709121, client.body_length));
    server_stop(&client);
}

TEST(pipelined_responses_keep_order_after_half_close)
{
    client = server_start("");
    server_write_pattern_file("long", 0, 1000000);
    static const char *const targets[] = {"/long", "/-/health", "/missing", "/a.txt"};
    for (int i = 0; i < COUNT_OF(targets); i++)
        client_send_get(&client, targets[i], "");
    client_half_close(&client);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK(client.body_length == 1000000 && is_pattern(client.body, 0, client.body_length));
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK_TEXT(client.body, "ok\n");
    CHECK_EQ(client_read_reply(&client), 404);
    CHECK_EQ(client_read_reply(&client), 200);
    CHECK(client_is_at_eof(&client));
    server_stop(&client);
}

static void mutate_text(char *text, size_t length, uint64_t *seed)
{
    static const char mutation_bytes[] = "%./-,= \t\r\n\"0123456789:?\xff";
    for (int mutation_count = 1 + get_random_below(seed, 4); mutation_count > 0; mutation_count--)
        text[get_random_below(seed, (int)length)] =
            mutation_bytes[get_random_below(seed, sizeof mutation_bytes)];
}

TEST(mutated_requests_cause_no_500_and_no_access_outside_root)
{
    static const char *const requests[][2] = {
        {"/x/%2e./a.txt?q=%41", "Range: bytes=2-40\r\nIf-Range: \"1.2-a\""},
        {"/x/.x/../secret", "If-None-Match: W/\"1\", \"2\""},
        {"/a.txt", "If-Modified-Since: Sun, 09 Sep 2001 01:46:40 GMT"},
    };
    client = server_start("");
    uint64_t seed = harness_get_seed();
    for (int iteration = 0; iteration < 300; iteration++) {
        char text[128];
        size_t length =
            (size_t)snprintf(text, sizeof text, "GET %s HTTP/1.1\r\nHost: a\r\n%s\r\n\r\n",
                             requests[iteration % 3][0], requests[iteration % 3][1]);
        mutate_text(text, length, &seed);
        struct test_client other_client = client_connect(server.port);
        client_write_bytes(&other_client, text, length);
        shutdown(other_client.fd, SHUT_WR);
        while (client_read_input(&other_client))
            continue;
        CHECK(!strstr(other_client.input, " 500 ") && !strstr(other_client.input, "secret"));
        client_close(&other_client);
    }
    check_body("/a.txt", "0123456789");
    server_stop(&client);
}
