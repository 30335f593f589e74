/* A file that changes between its open and evo_http_set_file(). */
#include "http/pattern.h"
#include "http/test_server.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { SMALL_FILE_SIZE = 100, LARGE_FILE_SIZE = 200000 };

static struct {
    evo_file *file;
    int writer_fd;
    size_t length;
    off_t write_offset; /* Of the write during the request, or -1 for none. */
    const char *header;
    atomic_int status; /* From evo_http_set_file(), in send_during_append(). */
} scenario;

static void write_test_bytes(off_t offset)
{
    REQUIRE(pwrite(scenario.writer_fd, "new", 3, offset) == 3);
}

static int write_and_send(evo_task *task, const evo_http_request *request,
                          evo_http_response *response, void *arg)
{
    (void)task, (void)request, (void)arg;
    evo_http_add_header(response, scenario.header, "\"old\"");
    if (scenario.write_offset >= 0)
        write_test_bytes(scenario.write_offset);
    return evo_http_set_file(response, server.pool, scenario.file, 0, scenario.length);
}

static void open_file(size_t length, int flags)
{
    char path[] = "version-XXXXXX";
    scenario.length = length;
    scenario.writer_fd = mkstemp(path);
    REQUIRE(scenario.writer_fd >= 0);
    write_pattern(scenario.writer_fd, 0, length);
    REQUIRE(futimens(scenario.writer_fd, (struct timespec[]){{.tv_sec = 1}, {.tv_sec = 1}}) == 0);
    scenario.file = evo_file_adopt(open(path, flags));
    unlink(path);
}

static void check_reply(struct test_client *client, int code)
{
    int done_count = server.done_count;
    CHECK_EQ(client_fetch_target(client, "/", ""), code);
    CHECK_EQ(wait_for_done_count(done_count + 1), code == 200 ? 0 : -ESTALE);
    if (code == 200)
        CHECK_EQ(client->body_length, scenario.length);
    evo_file_unref(scenario.file);
    close(scenario.writer_fd);
}

static void check_write(int flags, const char *header, bool appends, int code)
{
    struct test_client client = start_server(write_and_send);
    scenario.header = header;
    for (size_t length = SMALL_FILE_SIZE; length <= LARGE_FILE_SIZE;
         length += LARGE_FILE_SIZE - SMALL_FILE_SIZE) {
        open_file(length, flags);
        scenario.write_offset = appends ? (off_t)length : 0;
        check_reply(&client, code);
    }
    client_close(&client);
    stop_server();
}

TEST(overwrite_after_open_fails_response_with_validator)
{
    check_write(O_RDONLY, "ETag", false, 500);
    check_write(O_RDONLY, "last-modified", false, 500);
}

TEST(write_after_open_is_allowed_for_append_writable_file_or_no_validator)
{
    check_write(O_RDONLY, "ETag", true, 200);
    check_write(O_RDWR, "ETag", false, 200);
    check_write(O_RDONLY, "X-Other", false, 200);
}

/* Set on the worker that serves a file whose append has begun and not yet extended the file. */
static _Thread_local bool is_append_in_progress;

int __real_nanosleep(const struct timespec *duration, struct timespec *remaining);

/* Completes the append when the library waits for it. */
int __wrap_nanosleep(const struct timespec *duration, struct timespec *remaining)
{
    if (is_append_in_progress)
        write_test_bytes((off_t)scenario.length);
    is_append_in_progress = false;
    return __real_nanosleep(duration, remaining);
}

static int send_during_append(evo_task *task, const evo_http_request *request,
                              evo_http_response *response, void *arg)
{
    enum { APPEND_TIMEOUT_MS = 250 };
    int64_t start_ns = get_time_ns();
    /* The first step of write(): a new modification time, with the size unchanged. */
    REQUIRE(futimens(scenario.writer_fd, NULL) == 0);
    is_append_in_progress = true;
    int status = write_and_send(task, request, response, arg);
    /* If this thread was descheduled for the whole timeout, the library correctly does not wait. */
    bool has_timed_out = is_append_in_progress && get_elapsed_ms(start_ns) >= APPEND_TIMEOUT_MS;
    is_append_in_progress = false;
    CHECK_EQ(status, has_timed_out ? -ESTALE : 0);
    scenario.status = status;
    return status;
}

TEST(append_in_progress_is_not_reported_as_overwrite)
{
    struct test_client client = start_server(send_during_append);
    scenario.header = "ETag";
    scenario.write_offset = -1;
    for (size_t length = SMALL_FILE_SIZE; length <= LARGE_FILE_SIZE;
         length += LARGE_FILE_SIZE - SMALL_FILE_SIZE) {
        open_file(length, O_RDONLY);
        int code = client_fetch_target(&client, "/", "");
        CHECK_EQ(code, scenario.status ? 500 : 200);
        CHECK(scenario.status ||
              (client.body_length == length && is_pattern(client.body, 0, length)));
        evo_file_unref(scenario.file);
        close(scenario.writer_fd);
    }
    client_close(&client);
    stop_server();
}

TEST(open_file_changed_before_request_is_served_with_new_contents)
{
    struct test_client client = start_server(write_and_send);
    scenario.header = "ETag";
    scenario.write_offset = -1;
    open_file(SMALL_FILE_SIZE, O_RDONLY);
    write_test_bytes(0);
    run_loop_for_ms(50); /* File timestamps have the resolution of a kernel tick. */
    check_reply(&client, 200);
    CHECK(memcmp(client.body, "new", 3) == 0);
    client_close(&client);
    stop_server();
}
