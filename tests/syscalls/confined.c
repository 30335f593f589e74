/* Uses one part of the library under seccomp filters that kill on any call but those listed.
 *
 *     confined PART CALLS                     one filter, from before the library's first call
 *     confined PART LOOP_CALLS WORKER_CALLS   one on each thread, once the workers have started */
#include "os/system.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <evoffload/evoffload.h>
#include <evoffload/http.h>
#include <fcntl.h>
#include <netdb.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { LARGE_SIZE = 1 << 20, TASK_COUNT = 20000, EXIT_SKIPPED = 77 };

#define REQUIRE(condition) require_condition((condition), #condition)

void __sanitizer_print_stack_trace(void) __attribute__((weak));

static struct event_base *base;
static evo_bridge *bridge;
static evo_pool *pool;
static char buffer[LARGE_SIZE];

/* Resources that an application would create before it installs a filter. */
static struct evhttp *http;
static int client_fd, pipe_fds[2], socket_fds[2];
static char port[8];

static void require_condition(bool passed, const char *text)
{
    if (!passed) {
        fprintf(stderr, "failed: %s\n", text);
        _exit(EXIT_FAILURE);
    }
}

static scmp_filter_ctx create_filter(char *calls)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    for (const char *name; (name = strsep(&calls, " "));)
        require_condition(
            seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), 0) == 0,
            name);
    return filter;
}

static int confine_worker(void **state, void *filter)
{
    (void)state;
    return seccomp_load(filter);
}

static int take_value(evo_task *task, void *value)
{
    *(void **)value = evo_task_take_value(task);
    return 0;
}

static void on_success(int status, void *completed)
{
    require_condition(status == 0, evo_strerror(status));
    *(bool *)completed = true;
}

/* Runs the loop until the future has succeeded, and returns its value. */
static void *await_future(evo_future *future)
{
    void *value = NULL;
    bool completed = false;
    REQUIRE(evo_finally(evo_then_loop(future, take_value, &value), on_success, &completed) == 0);
    while (!completed)
        event_base_loop(base, EVLOOP_ONCE);
    return value;
}

static int run_no_op(evo_task *task, void *unused)
{
    (void)task, (void)unused;
    return 0;
}

static int log_and_sleep(evo_task *task, void *unused)
{
    (void)unused;
    evo_log("log line from a worker");
    REQUIRE(evo_task_wait_fd(task, pipe_fds[0], EV_READ, 1) == EVO_ETIMEDOUT);
    return evo_task_sleep(task, 2);
}

static void use_pool(void)
{
    await_future(evo_timeout(
        evo_then_pool(evo_submit(bridge, pool, log_and_sleep, NULL), pool, log_and_sleep, NULL),
        60000));
    for (int i = 0; i < TASK_COUNT; i++)
        if (evo_offload(bridge, pool, run_no_op, NULL, NULL) != 0)
            event_base_loop(base, EVLOOP_ONCE);
    event_base_dispatch(base);
    evo_log("log line from a loop");
}

static int compute_1_ms(evo_task *task, void *unused)
{
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < 1000000);
    return run_no_op(task, unused);
}

static int sleep_5_ms(evo_task *task, void *unused)
{
    (void)unused;
    return evo_task_sleep(task, 5);
}

/* Blocking tasks raise the limit. Computing tasks then lower it, and make the workers yield. */
static void use_adaptive_pool(void)
{
    evo_pool *adaptive_pool = evo_pool_new(&(evo_pool_config){.adaptive = true, .max_threads = 64});
    REQUIRE(adaptive_pool != NULL);
    for (int i = 0; i < 1000; i++)
        REQUIRE(evo_offload(bridge, adaptive_pool, i < 600 ? sleep_5_ms : compute_1_ms, NULL,
                            NULL) == 0);
    event_base_dispatch(base);
    REQUIRE(evo_pool_free(adaptive_pool) == 0);
}

static void use_threads(void)
{
    evo_watchdog *watchdog = evo_watchdog_new(&(evo_watchdog_config){.task_ms = 1});
    evo_schedule *schedule =
        evo_schedule_new(NULL, pool, run_no_op, NULL, &(evo_schedule_config){.period_ms = 1});
    evo_pool *thread_per_task_pool =
        evo_pool_new(&(evo_pool_config){.max_threads = 4, .thread_per_task = true});
    struct evbuffer *text = evbuffer_new();
    REQUIRE(watchdog && schedule && thread_per_task_pool);
    for (int i = 0; i < 8; i++)
        await_future(evo_submit(bridge, i % 2 ? thread_per_task_pool : pool, log_and_sleep, NULL));
    REQUIRE(evo_write_metrics(text) == 0 && evo_write_dump(text) == 0);
    evo_pool_suggest_threads(pool);
    evo_schedule_free(schedule);
    evo_watchdog_free(watchdog);
    REQUIRE(evo_pool_free(thread_per_task_pool) == 0);
}

static void use_pollable_files(const int fds[2])
{
    evo_file *reader = evo_file_adopt(fds[0]), *writer = evo_file_adopt(fds[1]);
    evo_future *read = evo_fs_read(bridge, pool, reader, 1, EVO_FS_POSITION);
    await_future(evo_fs_write(bridge, pool, writer, buffer, 1, EVO_FS_POSITION));
    await_future(read);
    await_future(evo_fs_close(bridge, pool, reader));
    await_future(evo_fs_close(bridge, pool, writer));
}

static void use_open_files(void)
{
    await_future(evo_fs_mkdir(bridge, pool, "directory", 0700));
    evo_file *root =
        await_future(evo_fs_open(bridge, pool, "directory", O_RDONLY | O_DIRECTORY, 0));
    evo_file *file = await_future(evo_fs_openat(bridge, pool, root, "a", O_RDWR | O_CREAT, 0600));
    evo_future *writes[8];
    for (int i = 0; i < 8; i++)
        writes[i] = evo_fs_write(bridge, pool, file, buffer, 8, i < 4 ? EVO_FS_POSITION : 8 * i);
    for (int i = 0; i < 8; i++)
        await_future(writes[i]);
    await_future(evo_fs_ftruncate(bridge, pool, file, LARGE_SIZE));
    await_future(evo_fs_fsync(bridge, pool, file));
    await_future(evo_fs_fdatasync(bridge, pool, file));
    await_future(evo_fs_fstat(bridge, pool, file));
    await_future(evo_fs_fchmod(bridge, pool, file, 0600));
    await_future(evo_fs_futime(bridge, pool, file, (evo_file_time){0}, (evo_file_time){0}));
    await_future(evo_fs_read(bridge, pool, file, 8, 0));
    await_future(evo_fs_read(bridge, pool, file, 8, EVO_FS_POSITION));
    await_future(evo_fs_read(bridge, pool, file, LARGE_SIZE, 0));
    await_future(evo_fs_stream(bridge, pool, file, EVO_FS_POSITION, 100, evbuffer_new(), NULL));
    await_future(evo_fs_close(bridge, pool, file));
    await_future(
        evo_fs_close(bridge, pool, await_future(evo_fs_open_beneath(bridge, pool, root, "a"))));
    await_future(evo_fs_close(bridge, pool, root));
}

static void use_paths(void)
{
    await_future(evo_fs_replace(bridge, pool, "directory/a", buffer, LARGE_SIZE, 0600));
    await_future(evo_fs_truncate(bridge, pool, "directory/a", 1));
    await_future(evo_fs_rename(bridge, pool, "directory/a", "directory/b"));
    /* The second iteration may complete on the loop thread, without a worker. */
    for (int i = 0; i < 2; i++) {
        await_future(evo_fs_read_file(bridge, pool, "directory/b", LARGE_SIZE));
        await_future(evo_fs_stat(bridge, pool, "directory/b"));
        await_future(evo_fs_lstat(bridge, pool, "directory/b"));
    }
    await_future(evo_fs_chmod(bridge, pool, "directory/b", 0600));
    await_future(evo_fs_utime(bridge, pool, "directory/b", (evo_file_time){0}, (evo_file_time){0}));
    await_future(evo_fs_access(bridge, pool, "directory/b", R_OK));
    await_future(evo_fs_statfs(bridge, pool, "directory"));
    await_future(evo_fs_copy(bridge, pool, "directory/b", "copy", 0));
    await_future(evo_fs_link(bridge, pool, "copy", "link"));
    await_future(evo_fs_unlink(bridge, pool, "link"));
    await_future(evo_fs_symlink(bridge, pool, "copy", "link"));
    await_future(evo_fs_readlink(bridge, pool, "link"));
    await_future(evo_fs_unlink(bridge, pool, "link"));
    await_future(evo_fs_mkdtemp(bridge, pool, "XXXXXX"));
    await_future(evo_fs_close(bridge, pool, await_future(evo_fs_mkstemp(bridge, pool, "XXXXXX"))));
    await_future(evo_fs_realpath(bridge, pool, "directory/b"));
    await_future(evo_fs_list(bridge, pool, "directory"));
    await_future(evo_fs_unlink(bridge, pool, "directory/b"));
    await_future(evo_fs_rmdir(bridge, pool, "directory"));
}

static void use_files(void)
{
    use_open_files();
    use_paths();
    use_pollable_files(pipe_fds);
    use_pollable_files(socket_fds);
}

static void use_dns(void)
{
    await_future(evo_dns_getaddrinfo(bridge, pool, "localhost", "80", NULL));
    struct bufferevent *connection = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    await_future(evo_dns_connect(bridge, pool, connection, "127.0.0.1", port, NULL));
    bufferevent_free(connection);
}

static void on_completion(int status, void *completed)
{
    (void)status;
    *(bool *)completed = true;
}

static void use_programs(void)
{
    const evo_process_config config = {.input = "x", .input_length = 1};
    await_future(evo_process_run(bridge, pool, (const char *[]){"true", NULL}, &config));
    bool completed = false;
    evo_future *sleep_future =
        evo_process_run(bridge, pool, (const char *[]){"sleep", "60", NULL}, NULL);
    evo_finally(evo_timeout(sleep_future, 20), on_completion, &completed);
    while (!completed)
        event_base_loop(base, EVLOOP_ONCE);
}

static int write_response(evo_task *task, const evo_http_request *request,
                          evo_http_response *response, void *file)
{
    (void)task, (void)request;
    return evo_http_set_file(response, pool, file, 0, LARGE_SIZE);
}

static void on_request(struct evhttp_request *request, void *file)
{
    static evo_http_config config;
    config.use_sendfile = !config.use_sendfile;
    REQUIRE(evo_http_offload(bridge, pool, request, write_response, file, &config) == 0);
}

static void on_readable(evutil_socket_t fd, short events, void *received_bytes)
{
    (void)events;
    ssize_t byte_count = read(fd, buffer, sizeof buffer);
    *(size_t *)received_bytes += byte_count > 0 ? (size_t)byte_count : 0;
    if (byte_count <= 0)
        event_base_loopbreak(base);
}

static void use_http(void)
{
    evo_file *file = await_future(evo_fs_open(bridge, pool, "page", O_RDWR | O_CREAT, 0600));
    await_future(evo_fs_ftruncate(bridge, pool, file, LARGE_SIZE));
    evhttp_set_gencb(http, on_request, file);
    static const char requests[] = "GET / HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.0\r\n\r\n";
    REQUIRE(write(client_fd, requests, strlen(requests)) > 0);
    size_t received_bytes = 0;
    struct event *reader =
        event_new(base, client_fd, EV_READ | EV_PERSIST, on_readable, &received_bytes);
    event_add(reader, NULL);
    event_base_dispatch(base);
    event_free(reader);
    REQUIRE(received_bytes > (size_t)2 * LARGE_SIZE);
    await_future(evo_fs_close(bridge, pool, file));
}

static void create_resources(bool with_http_server)
{
    base = event_base_new();
    REQUIRE(pipe(pipe_fds) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, socket_fds) == 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *generic_address = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(bind(listener, generic_address, length) == 0 && listen(listener, 2) == 0);
    REQUIRE(getsockname(listener, generic_address, &length) == 0);
    snprintf(port, sizeof port, "%d", ntohs(address.sin_port));
    if (!with_http_server)
        return;
    tzset(); /* Otherwise evhttp reads the time zone file for its first Date header. */
    http = evhttp_new(base);
    client_fd = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(evhttp_accept_socket(http, listener) == 0 &&
            connect(client_fd, generic_address, length) == 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } parts[] = {{"pool", use_pool},   {"threads", use_threads}, {"adaptive", use_adaptive_pool},
                 {"files", use_files}, {"dns", use_dns},         {"programs", use_programs},
                 {"http", use_http}};
    /* A sanitizer makes additional system calls, and the list applies only to a build with Linux
     * extras. */
    if (__sanitizer_print_stack_trace || !EVO_LINUX_EXTRAS)
        return EXIT_SKIPPED;
    REQUIRE(argc == 3 || argc == 4);
    size_t part_index = 0;
    while (strcmp(parts[part_index].name, argv[1]) != 0)
        REQUIRE(++part_index < sizeof parts / sizeof *parts);
    create_resources(parts[part_index].run == use_http);

    bool per_thread_filters = argc == 4;
    scmp_filter_ctx filter = create_filter(argv[2]);
    evo_pool_config single_worker_config = {.core_threads = 1,
                                            .max_threads = 1,
                                            .prestart = true,
                                            .worker_start = confine_worker,
                                            .context =
                                                per_thread_filters ? create_filter(argv[3]) : NULL};
    REQUIRE(per_thread_filters || seccomp_load(filter) == 0);
    bridge = evo_bridge_new(base);
    pool = evo_pool_new(per_thread_filters ? &single_worker_config : NULL);
    REQUIRE(bridge && pool);
    REQUIRE(!per_thread_filters || seccomp_load(filter) == 0);
    parts[part_index].run();
    evo_bridge_free(bridge);
    if (!per_thread_filters)
        REQUIRE(evo_pool_free(pool) == 0);
    return EXIT_SUCCESS;
}
