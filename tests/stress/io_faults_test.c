/* Fault injection for file and DNS operations. */
#include "stress/fault_run.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <evoffload/dns.h>
#include <evoffload/fs.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char old_text[] = "old text", new_text[] = "the new text";

/* A temporary directory with "file", which contains `old_text`, and "link", a symbolic link to
 * "file". */
static struct {
    char path[32], file_path[48], link_path[48], other_path[48];
} directory;

static void create_directory(void)
{
    strcpy(directory.path, "/tmp/evo-faults-XXXXXX");
    REQUIRE(mkdtemp(directory.path));
    snprintf(directory.file_path, sizeof directory.file_path, "%s/file", directory.path);
    snprintf(directory.link_path, sizeof directory.link_path, "%s/link", directory.path);
    snprintf(directory.other_path, sizeof directory.other_path, "%s/other", directory.path);
    FILE *file = fopen(directory.file_path, "w");
    REQUIRE(file && fputs(old_text, file) >= 0 && fclose(file) == 0);
    REQUIRE_EQ(symlink("file", directory.link_path), 0);
}

/* Fails if an operation leaked another file in the directory. */
static void remove_directory(void)
{
    REQUIRE(unlink(directory.file_path) == 0 && unlink(directory.link_path) == 0 &&
            rmdir(directory.path) == 0);
}

static void require_file_contents(const char *expected)
{
    char actual[32] = "";
    FILE *file = fopen(directory.file_path, "r");
    REQUIRE(file && fgets(actual, sizeof actual, file) && fclose(file) == 0);
    REQUIRE(strcmp(actual, expected) == 0);
}

static evo_file *open_and_adopt_file(struct fault_run *fault_run, const char *path, int flags)
{
    faults_exempt_thread(true);
    int fd = open(path, flags);
    faults_exempt_thread(false);
    REQUIRE(fd >= 0);
    evo_file *file = evo_file_adopt(fd);
    if (!check_created(fault_run, file))
        REQUIRE_EQ(close(fd), 0);
    return file;
}

/* Dispatches the loop until `future` completes. Returns true on success. */
static bool run_chain(struct fault_run *fault_run, evo_future *future)
{
    int initial_failure_count = fault_run->failure_count;
    track_future(fault_run, future);
    dispatch_loop(fault_run);
    return fault_run->failure_count == initial_failure_count;
}

static int require_old_bytes(evo_task *task, void *arg)
{
    (void)arg;
    const evo_bytes *bytes = evo_task_value(task);
    REQUIRE(bytes->length == strlen(old_text) && strcmp(bytes->data, old_text) == 0);
    return 0;
}

static int require_old_size(evo_task *task, void *arg)
{
    (void)arg;
    REQUIRE_EQ(((const evo_file_info *)evo_task_value(task))->size, strlen(old_text));
    return 0;
}

static int require_file_name(evo_task *task, void *arg)
{
    (void)arg;
    REQUIRE(strcmp(basename(evo_task_value(task)), "file") == 0);
    return 0;
}

static int require_both_entries(evo_task *task, void *arg)
{
    (void)arg;
    const evo_listing *listing = evo_task_value(task);
    REQUIRE(listing->count == 2 && strcmp(listing->entries[1].name, "link") == 0);
    return 0;
}

static void run_and_check_chain(struct fault_run *fault_run, evo_future *future, evo_work_fn check)
{
    run_chain(fault_run, evo_then_loop(future, check, fault_run));
}

SCENARIO(reads_by_path_return_correct_data_or_the_injected_error)
{
    evo_bridge *bridge = fault_run->bridge;
    create_directory();
    run_and_check_chain(fault_run,
                        evo_fs_read_file(bridge, fault_run->pool, directory.link_path, 99),
                        require_old_bytes);
    run_and_check_chain(fault_run, evo_fs_stat(bridge, fault_run->pool, directory.link_path),
                        require_old_size);
    run_and_check_chain(fault_run, evo_fs_lstat(bridge, fault_run->pool, directory.file_path),
                        require_old_size);
    run_and_check_chain(fault_run, evo_fs_readlink(bridge, fault_run->pool, directory.link_path),
                        require_file_name);
    run_and_check_chain(fault_run, evo_fs_realpath(bridge, fault_run->pool, directory.link_path),
                        require_file_name);
    run_and_check_chain(fault_run, evo_fs_list(bridge, fault_run->pool, directory.path),
                        require_both_entries);
    remove_directory();
}

SCENARIO(changes_by_path_take_effect_if_and_only_if_they_succeed)
{
    evo_bridge *bridge = fault_run->bridge;
    create_directory();
    if (run_chain(fault_run, evo_fs_mkdir(bridge, fault_run->pool, directory.other_path, 0700)) &&
        !run_chain(fault_run, evo_fs_rmdir(bridge, fault_run->pool, directory.other_path)))
        REQUIRE_EQ(rmdir(directory.other_path), 0);
    if (run_chain(fault_run, evo_fs_rename(bridge, fault_run->pool, directory.link_path,
                                           directory.other_path))) {
        if (!run_chain(fault_run, evo_fs_unlink(bridge, fault_run->pool, directory.other_path)))
            REQUIRE_EQ(unlink(directory.other_path), 0);
        REQUIRE_EQ(symlink("file", directory.link_path), 0);
    }
    bool truncated =
        run_chain(fault_run, evo_fs_truncate(bridge, fault_run->pool, directory.file_path, 3));
    require_file_contents(truncated ? "old" : old_text);
    remove_directory();
}

SCENARIO(a_failed_replace_preserves_the_old_file)
{
    create_directory();
    bool replaced =
        run_chain(fault_run, evo_fs_replace(fault_run->bridge, fault_run->pool, directory.link_path,
                                            new_text, strlen(new_text), 0600));
    require_file_contents(replaced ? new_text : old_text);
    remove_directory();
}

static int read_and_close(evo_task *task, void *arg)
{
    struct fault_run *fault_run = arg;
    evo_file *file = evo_task_take_value(task);
    evo_future *read_future = evo_fs_read(fault_run->bridge, fault_run->pool, file, 99, 0);
    track_future(fault_run, evo_then_loop(read_future, require_old_bytes, fault_run));
    return evo_compose(task, evo_fs_close(fault_run->bridge, fault_run->pool, file));
}

static int read_on_worker(evo_task *task, void *root)
{
    (void)task;
    evo_file *file = evo_file_open_beneath(root, "link");
    if (!file)
        return -errno;
    char text[32];
    REQUIRE_EQ(evo_file_read(file, text, sizeof text, 0), strlen(old_text));
    evo_file_unref(file);
    return 0;
}

SCENARIO(open_functions_leak_no_descriptor)
{
    evo_bridge *bridge = fault_run->bridge;
    create_directory();
    run_and_check_chain(fault_run,
                        evo_fs_open(bridge, fault_run->pool, directory.file_path, O_RDONLY, 0),
                        read_and_close);
    evo_file *root = open_and_adopt_file(fault_run, directory.path, O_RDONLY);
    if (root) {
        run_chain(fault_run, evo_fs_openat(bridge, fault_run->pool, root, "file", O_RDONLY, 0));
        run_chain(fault_run, evo_fs_open_beneath(bridge, fault_run->pool, root, "link"));
        run_chain(fault_run, evo_submit(bridge, fault_run->pool, read_on_worker, root));
    }
    evo_file_unref(root);
    remove_directory();
}

SCENARIO(operations_on_an_open_file_release_their_references)
{
    evo_bridge *bridge = fault_run->bridge;
    create_directory();
    evo_file *file = open_and_adopt_file(fault_run, directory.file_path, O_RDWR);
    if (file) {
        run_and_check_chain(fault_run, evo_fs_fstat(bridge, fault_run->pool, file),
                            require_old_size);
        run_and_check_chain(fault_run,
                            evo_fs_read(bridge, fault_run->pool, file, 99, EVO_FS_POSITION),
                            require_old_bytes);
        run_chain(fault_run, evo_fs_ftruncate(bridge, fault_run->pool, file, sizeof old_text - 1));
        bool written = run_chain(
            fault_run, evo_fs_write(bridge, fault_run->pool, file, new_text, strlen(new_text), 0));
        require_file_contents(written ? new_text : old_text);
        track_future(fault_run, evo_fs_fsync(bridge, fault_run->pool, file));
        track_future(fault_run, evo_fs_fdatasync(bridge, fault_run->pool, file));
        run_chain(fault_run, evo_fs_close(bridge, fault_run->pool, file));
    }
    remove_directory();
}

static int append_chunk(struct evbuffer *chunk, void *text)
{
    REQUIRE(evbuffer_remove(chunk, (char *)text + strlen(text), 4) > 0);
    return 0;
}

SCENARIO(a_stream_delivers_a_prefix_or_the_complete_file)
{
    create_directory();
    evo_file *file = open_and_adopt_file(fault_run, directory.file_path, O_RDONLY);
    struct evbuffer *output = evbuffer_new();
    if (check_created(fault_run, output) && file) {
        char text[32] = "";
        evo_stream_config config = {.chunk_size = 4, .deliver = append_chunk, .arg = text};
        bool is_complete =
            run_chain(fault_run, evo_fs_stream(fault_run->bridge, fault_run->pool, file, 0,
                                               EVO_FS_TO_END, output, &config));
        REQUIRE(strncmp(text, old_text, is_complete ? sizeof text : strlen(text)) == 0);
        if (run_chain(fault_run,
                      evo_fs_stream(fault_run->bridge, fault_run->pool, file, 1, 5, output, NULL)))
            REQUIRE_EQ(evbuffer_get_length(output), 5);
    }
    if (output)
        evbuffer_free(output);
    evo_file_unref(file);
    remove_directory();
}

static int require_one_address(evo_task *task, void *arg)
{
    (void)arg;
    REQUIRE_EQ(((const evo_addresses *)evo_task_value(task))->count, 1);
    return 0;
}

static int require_loopback_name(evo_task *task, void *arg)
{
    (void)arg;
    REQUIRE(strcmp(((const evo_names *)evo_task_value(task))->host, "127.0.0.1") == 0);
    return 0;
}

static struct sockaddr_in get_loopback_address(void)
{
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void resolve_twice(struct fault_run *fault_run, evo_pool *pool)
{
    struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    for (int i = 0; i < 2; i++) {
        evo_future *lookup_future =
            evo_dns_getaddrinfo(fault_run->bridge, pool, "127.0.0.1", "80", &hints);
        track_future(fault_run, evo_then_loop(lookup_future, require_one_address, fault_run));
    }
}

SCENARIO(coalesced_lookups_each_complete)
{
    resolve_twice(fault_run, fault_run->pool);
    struct sockaddr_in address = get_loopback_address();
    run_and_check_chain(fault_run,
                        evo_dns_getnameinfo(fault_run->bridge, fault_run->pool,
                                            (struct sockaddr *)&address, sizeof address,
                                            NI_NUMERICHOST | NI_NUMERICSERV),
                        require_loopback_name);
}

SCENARIO(default_pool_creation_succeeds_or_leaks_nothing)
{
    resolve_twice(fault_run, NULL);
    run_chain(fault_run, evo_fs_stat(fault_run->bridge, NULL, "/"));
    free_default_pools();
}

SCENARIO(connect_sets_a_socket_only_on_success)
{
    struct sockaddr_in address = get_loopback_address();
    socklen_t length = sizeof address;
    faults_exempt_thread(true);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    struct bufferevent *connection =
        bufferevent_socket_new(fault_run->base, -1, BEV_OPT_CLOSE_ON_FREE);
    faults_exempt_thread(false);
    REQUIRE(connection && bind(listener, (struct sockaddr *)&address, length) == 0);
    REQUIRE(!listen(listener, 1) && !getsockname(listener, (struct sockaddr *)&address, &length));
    char port[8];
    snprintf(port, sizeof port, "%d", ntohs(address.sin_port));
    bufferevent_disable(connection, EV_WRITE);
    bool connected = run_chain(fault_run, evo_dns_connect(fault_run->bridge, fault_run->pool,
                                                          connection, "127.0.0.1", port, NULL));
    REQUIRE_EQ(bufferevent_getfd(connection) >= 0, connected);
    bufferevent_free(connection);
    close(listener);
}
