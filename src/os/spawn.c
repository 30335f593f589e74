#include "os/spawn.h"

#include "os/kernel_file.h"
#include "os/pipe.h"
#include "os/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#elif !defined(__linux__)
extern char **environ;
#endif

const char *const *evo_get_environment(void)
{
    return (const char *const *)environ;
}

int evo_spawn_open_pipe(int fds[2])
{
    int original_fds[2];
    fds[0] = fds[1] = -1;
    int status = evo_pipe_open(original_fds, 0);
    if (status < 0)
        return status;
    for (int i = 0; i < 2; i++) {
        fds[i] = fcntl(original_fds[i], F_DUPFD_CLOEXEC, EVO_STANDARD_STREAM_COUNT);
        if (fds[i] < 0)
            status = -errno;
        close(original_fds[i]);
    }
    for (int i = 0; status < 0 && i < 2; i++) {
        if (fds[i] >= 0)
            close(fds[i]);
        fds[i] = -1;
    }
    return status;
}

static int close_if_inherited(posix_spawn_file_actions_t *actions, long fd)
{
    int flags = fd < EVO_STANDARD_STREAM_COUNT ? -1 : fcntl((int)fd, F_GETFD);
    if (flags < 0 || flags & FD_CLOEXEC)
        return 0;
    return posix_spawn_file_actions_addclose(actions, (int)fd);
}

int evo_spawn_close_each(posix_spawn_file_actions_t *actions)
{
    int error = 0;
#if EVO_LINUX_EXTRAS
    /* RLIMIT_NOFILE can be a billion, which is too many descriptors to test one by one. */
    DIR *directory = opendir("/proc/self/fd");
    if (directory) {
        /* NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream */
        for (const struct dirent *entry; !error && (entry = readdir(directory));)
            error = close_if_inherited(actions, strtol(entry->d_name, NULL, 10));
        closedir(directory);
        return error;
    }
#endif
    for (long fd = 0, fd_limit = sysconf(_SC_OPEN_MAX); !error && fd < fd_limit; fd++)
        error = close_if_inherited(actions, fd);
    return error;
}

/* posix_spawn() is used only where it can create a session and reports a failed exec. OpenBSD's
 * does neither: it returns 0, and the child exits with 127. */
#if defined(POSIX_SPAWN_SETSID) && (EVO_LINUX_EXTRAS || defined(__APPLE__))

static int close_other_fds(posix_spawn_file_actions_t *actions, posix_spawnattr_t *attributes)
{
#if defined(POSIX_SPAWN_CLOEXEC_DEFAULT)
    (void)actions;
    short flags;
    int error = posix_spawnattr_getflags(attributes, &flags);
    return error ? error
                 : posix_spawnattr_setflags(attributes, flags | POSIX_SPAWN_CLOEXEC_DEFAULT);
#elif defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 234
    (void)attributes;
    return posix_spawn_file_actions_addclosefrom_np(actions, EVO_STANDARD_STREAM_COUNT);
#else
    (void)attributes;
    return evo_spawn_close_each(actions);
#endif
}

static int set_spawn_attributes(posix_spawnattr_t *attributes)
{
    sigset_t signals;
    sigemptyset(&signals);
    int error = posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    sigdelset(&signals, SIGKILL);
    sigdelset(&signals, SIGSTOP);
    if (!error)
        error = posix_spawnattr_setsigdefault(attributes, &signals);
    short flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID;
    return error ? error : posix_spawnattr_setflags(attributes, flags);
}

int evo_spawn(pid_t *pid, char *const *argv, char *const *environment,
              const int streams[EVO_STANDARD_STREAM_COUNT])
{
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    if (posix_spawnattr_init(&attributes) != 0)
        return -ENOMEM;
    if (posix_spawn_file_actions_init(&actions) != 0) {
        posix_spawnattr_destroy(&attributes);
        return -ENOMEM;
    }
    int error = set_spawn_attributes(&attributes);
    for (int fd = 0; !error && fd < EVO_STANDARD_STREAM_COUNT; fd++)
        error = posix_spawn_file_actions_adddup2(&actions, streams[fd], fd);
    if (!error)
        error = close_other_fds(&actions, &attributes);
    if (!error)
        error = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -error;
}

#else

/* The descriptor on which the child reports the errno of a failed start. */
enum { ERROR_PIPE_FD = EVO_STANDARD_STREAM_COUNT };

/* Prepared by the parent, because a child of vfork() may call only async-signal-safe functions. */
struct exec_request {
    char *const *argv;
    char *const *environment;
    const char *search_path;
    const int *streams;
    int error_fd;
    long fd_limit;
};

/* Like execvpe(), which not every system has. Returns an errno if no exec succeeded. */
static int exec_from_search_path(const struct exec_request *request)
{
    const char *name = request->argv[0];
    if (!name[0] || strchr(name, '/')) {
        execve(name, request->argv, request->environment);
        return errno;
    }
    int error = ENOENT;
    size_t name_size = strlen(name) + 1;
    for (const char *directory = request->search_path;; directory++) {
        char path[PATH_MAX];
        size_t length = strcspn(directory, ":");
        if (length + 1 + name_size <= sizeof path) {
            memcpy(path, directory, length);
            path[length] = '/';
            /* An empty entry of PATH means the working directory. */
            memcpy(path + (length ? length + 1 : 0), name, name_size);
            execve(path, request->argv, request->environment);
            if (errno == EACCES)
                error = EACCES;
            else if (errno != ENOENT && errno != ENOTDIR)
                return errno;
        }
        directory += length;
        if (!*directory)
            return error;
    }
}

static void reset_signals(void)
{
    struct sigaction action = {.sa_handler = SIG_DFL};
    sigemptyset(&action.sa_mask);
    /* NSIG leaves out FreeBSD's real-time signals. An invalid number only fails. */
    for (int signal_number = 1; signal_number <= (int)sizeof(sigset_t) * CHAR_BIT; signal_number++)
        sigaction(signal_number, &action, NULL);
    sigprocmask(SIG_SETMASK, &action.sa_mask, NULL);
}

static _Noreturn void exec_in_child(const struct exec_request *request)
{
    int error_fd = request->error_fd;
    bool is_ready = setsid() >= 0;
    for (int fd = 0; is_ready && fd < EVO_STANDARD_STREAM_COUNT; fd++)
        is_ready = dup2(request->streams[fd], fd) >= 0;
    if (is_ready && dup2(error_fd, ERROR_PIPE_FD) >= 0) {
        error_fd = ERROR_PIPE_FD;
        fcntl(error_fd, F_SETFD, FD_CLOEXEC);
#if defined(__linux__) || defined(__APPLE__)
        for (long fd = ERROR_PIPE_FD + 1; fd < request->fd_limit; fd++)
            close((int)fd);
#else
        closefrom(ERROR_PIPE_FD + 1);
#endif
        reset_signals();
        errno = exec_from_search_path(request);
    }
    int error = errno;
    _exit(write(error_fd, &error, sizeof error) < 0 ? 126 : 127);
}

/* Returns the child's pid or a negative errno, after the child has called exec or exited. fork()
 * would run the atfork handlers, which lock the loops' heaps while the address space is copied. */
static pid_t start_child(const struct exec_request *request)
{
    /* No signal handler may run in the child, which can share this process's memory. */
    sigset_t all_signals;
    sigset_t saved_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &saved_mask);
    pid_t pid = vfork();
    if (pid == 0)
        exec_in_child(request);
    int error = errno;
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
    return pid < 0 ? -error : pid;
}

int evo_spawn(pid_t *pid, char *const *argv, char *const *environment,
              const int streams[EVO_STANDARD_STREAM_COUNT])
{
    int error_pipe[2];
    int status = evo_spawn_open_pipe(error_pipe);
    if (status < 0)
        return status;
    /* The read must not wait for end of file: a concurrent fork() may inherit the write end. */
    fcntl(error_pipe[0], F_SETFL, O_NONBLOCK);
    const char *search_path = getenv("PATH");
    struct exec_request request = {.argv = argv,
                                   .environment = environment,
                                   .search_path = search_path ? search_path : "/usr/bin:/bin",
                                   .streams = streams,
                                   .error_fd = error_pipe[1],
                                   .fd_limit = sysconf(_SC_OPEN_MAX)};
    *pid = start_child(&request);
    int error;
    if (*pid < 0) {
        status = *pid;
    } else if (read(error_pipe[0], &error, sizeof error) == sizeof error) {
        status = -error;
        while (waitpid(*pid, NULL, 0) < 0 && errno == EINTR)
            ;
    }
    close(error_pipe[0]);
    close(error_pipe[1]);
    return status;
}

#endif

#ifdef __linux__

/* A process whose main thread has exited is listed as a zombie while its other threads run. */
static bool is_zombie_process(long pid)
{
    enum { FIELDS_FROM_STATE_TO_THREAD_COUNT = 17 };
    char path[64];
    char text[512];
    (void)snprintf(path, sizeof path, "/proc/%ld/stat", pid);
    /* The state follows the command name, which is in parentheses and may contain any byte. */
    const char *field = evo_kernel_file_read(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!field || strncmp(field, ") Z", 3) != 0)
        return false;
    for (int i = 0; field && i <= FIELDS_FROM_STATE_TO_THREAD_COUNT; i++)
        field = strchr(field + 1, ' ');
    return !field || strtol(field, NULL, 10) <= 1;
}

/* kill() counts zombies, and in a container whose init process reaps no orphans they stay in the
 * group indefinitely. Returns false if /proc does not list the group's members. */
static bool has_only_zombies(pid_t group_id)
{
    DIR *directory = opendir("/proc");
    if (!directory)
        return false;
    bool are_all_zombies = false;
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread uses `directory` */
    for (const struct dirent *entry; (entry = readdir(directory));) {
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid <= 0 || getpgid((pid_t)pid) != group_id)
            continue;
        are_all_zombies = is_zombie_process(pid);
        if (!are_all_zombies)
            break;
    }
    closedir(directory);
    return are_all_zombies;
}

#else

static bool has_only_zombies(pid_t group_id)
{
    (void)group_id;
    return false;
}

#endif

bool evo_is_process_group_running(pid_t group_id)
{
    return kill(-group_id, 0) == 0 && !has_only_zombies(group_id);
}
