#include "fileserver/server_process.h"

#include <dirent.h>
#include <ftw.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

struct server_process server;

static char temp_directory[256];
static char stderr_text[8192];
static int stall_pipe_fd = -1;
static FILE *server_stdout;
static rlim_t descriptor_limit;

static _Noreturn void run_server(const char *options, int stdin_fd, int stdout_fd)
{
    static const char program[] = "tests/fileserver/stalling-fileserver";
    static const char disable_quarantine[] =
        "export "
        "ASAN_OPTIONS=\"$ASAN_OPTIONS:quarantine_size_mb=0:detect_stack_use_after_return=0\";";
    char command[1024];
    snprintf(command, sizeof command, "%s exec %s --root '%s/root' --port 0 %s 2>'%s/errors'",
             server.measures_memory ? disable_quarantine : "", program, temp_directory, options,
             temp_directory);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_DFL);
    dup2(stdin_fd, STDIN_FILENO);
    dup2(stdout_fd, STDOUT_FILENO);
    if (descriptor_limit)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptor_limit / 2, descriptor_limit});
    execl("/bin/sh", "sh", "-c", command, (char *)NULL);
    _exit(127);
}

static void create_root(void)
{
    const char *temp_parent = getenv("TMPDIR");
    snprintf(temp_directory, sizeof temp_directory, "%s/evo-site-XXXXXX",
             temp_parent ? temp_parent : "/tmp");
    REQUIRE(mkdtemp(temp_directory));
    char root_path[sizeof temp_directory + 8];
    snprintf(root_path, sizeof root_path, "%s/root", temp_directory);
    REQUIRE(mkdir(root_path, 0755) == 0);
    server.root_fd = open(root_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    server_write_file("../secret", "secret");
    server_write_file("a.txt", "0123456789");
}

struct test_client server_start(const char *options)
{
    create_root();
    int to_server[2];
    int from_server[2];
    REQUIRE(pipe2(to_server, O_CLOEXEC) == 0 && pipe2(from_server, O_CLOEXEC) == 0);
    server.pid = fork();
    REQUIRE(server.pid >= 0);
    if (server.pid == 0)
        run_server(options, to_server[0], from_server[1]);
    descriptor_limit = 0;
    close(to_server[0]);
    close(from_server[1]);
    stall_pipe_fd = to_server[1];
    server_stdout = fdopen(from_server[0], "r");

    static const char banner_prefix[] = "listening on http://127.0.0.1:";
    char line[128];
    REQUIRE(fgets(line, sizeof line, server_stdout) &&
            strncmp(line, banner_prefix, strlen(banner_prefix)) == 0);
    server.port = (int)strtol(line + strlen(banner_prefix), NULL, 10);
    return client_connect(server.port);
}

void server_limit_descriptors(int limit)
{
    descriptor_limit = (rlim_t)limit;
}

static int create_file(const char *name)
{
    int fd = openat(server.root_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    REQUIRE(fd >= 0);
    return fd;
}

void server_write_file(const char *name, const char *text)
{
    int fd = create_file(name);
    REQUIRE(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
    close(fd);
}

void server_write_pattern_file(const char *name, uint64_t offset, size_t length)
{
    int fd = create_file(name);
    write_pattern(fd, offset, length);
    close(fd);
}

char *server_wait_for_etag(struct test_client *client, const char *target)
{
    AWAIT(client_fetch_target(client, target, "") == 200 &&
          *client_get_header(client, "ETag") == '"');
    char *etag = strdup(client_get_header(client, "ETag"));
    REQUIRE(etag);
    return etag;
}

void server_wait_for_stall(void)
{
    char line[16];
    CHECK_TEXT(fgets(line, sizeof line, server_stdout), "stalled\n");
}

void server_end_stalls(void)
{
    if (stall_pipe_fd >= 0)
        close(stall_pipe_fd);
    stall_pipe_fd = -1;
}

static long read_gauge(struct test_client *client, const char *name)
{
    REQUIRE(client_fetch_target(client, "/-/metrics", "") == 200);
    const char *line = strstr(client->body, name);
    REQUIRE(line);
    return strtol(line + strcspn(line, " "), NULL, 10);
}

void server_wait_for_tasks(const char *state, int task_count)
{
    char name[64];
    snprintf(name, sizeof name, "pool_%s_tasks{pool=\"disk\"", state);
    struct test_client client = client_connect(server.port);
    AWAIT(read_gauge(&client, name) == task_count);
    client_close(&client);
}

long server_count_submitted_tasks(struct test_client *client)
{
    static const char name[] = "_submitted_total{pool=";
    REQUIRE(client_fetch_target(client, "/-/metrics", "") == 200);
    long task_count = 0;
    for (const char *line = client->body; (line = strstr(line + 1, name));)
        task_count += strtol(line + strcspn(line, " "), NULL, 10);
    return task_count;
}

int server_count_descriptors(void)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", server.pid);
    DIR *directory = opendir(path);
    REQUIRE(directory);
    int descriptor_count = 0;
    for (struct dirent *entry; (entry = readdir(directory));)
        descriptor_count += entry->d_name[0] != '.';
    closedir(directory);
    return descriptor_count;
}

static void read_text(int directory, const char *path, char *text, size_t size)
{
    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    ssize_t length = read(fd, text, size - 1);
    REQUIRE(length >= 0);
    text[length] = '\0';
    close(fd);
}

int64_t server_get_resident_kib(void)
{
    char path[64];
    char status[4096];
    snprintf(path, sizeof path, "/proc/%d/status", server.pid);
    read_text(AT_FDCWD, path, status, sizeof status);
    const char *line = strstr(status, "VmRSS:");
    REQUIRE(line);
    return strtoll(line + strlen("VmRSS:"), NULL, 10);
}

void run_memory_test(void (*test_function)(void))
{
    test_function();
    server.measures_memory = true;
    test_function();
    server.measures_memory = false;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk_state)
{
    (void)info, (void)type, (void)walk_state;
    return remove(path);
}

int server_wait_for_exit(void)
{
    int status;
    REQUIRE(waitpid(server.pid, &status, 0) == server.pid);
    read_text(server.root_fd, "../errors", stderr_text, sizeof stderr_text);
    if (strstr(stderr_text, "Sanitizer") || strstr(stderr_text, "call on a loop thread"))
        CHECK_TEXT(stderr_text, "no sanitizer or loop I/O report");
    server_end_stalls();
    fclose(server_stdout);
    close(server.root_fd);
    CHECK_EQ(nftw(temp_directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    return status;
}

const char *server_get_stderr(void)
{
    return stderr_text;
}

void server_stop(struct test_client *client)
{
    client_close(client);
    server_end_stalls();
    kill(server.pid, SIGTERM);
    if (!CHECK_EQ(server_wait_for_exit(), 0))
        fputs(stderr_text, stderr);
}
