#include "process/child.h"

#include "fs/arguments.h"
#include "os/clock.h"
#include "os/spawn.h"
#include "util/list.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Indexes into `pipes`. Cancellation writes a byte to CANCEL_PIPE to interrupt poll(). */
enum { STDIN_PIPE, STDOUT_PIPE, STDERR_PIPE, CANCEL_PIPE, PIPE_COUNT };
enum { READ_END, WRITE_END };

enum { CHUNK_SIZE = 16384, MAX_POLL_INTERVAL_MS = 64, MAX_PIPE_CAPACITY = 1 << 20 };

/* The bytes read from an output pipe. `buffer` starts with space for an evo_process_result, so that
 * the stdout buffer can become the result. */
struct capture {
    char *buffer;
    size_t length, capacity;
};

struct child {
    const struct evo_command *command;
    struct evo_link link;
    pthread_t thread;
    pid_t pid;
    /* Each is -1 once closed. The parent keeps the read end of STDIN_PIPE open, so that no write
     * can raise SIGPIPE. */
    int pipes[PIPE_COUNT][2];
    size_t input_offset;
    struct capture captures[STDERR_PIPE + 1];
    int poll_interval_ms;
    uint64_t deadline_ns; /* From `timeout_ms`, or EVO_NO_DEADLINE. */
    bool is_reaped;
    int wait_status;
    int wait_error;   /* -ECHILD if other code reaped the program, so `wait_status` is unknown. */
    int error_status; /* The first error, which terminates the program and becomes the status. */
};

/* A pipe does not reach end of file while a forked process has its write end open, so a fork
 * handler closes the pipes of all `children`. `pipes_lock` guards the list, and the opening and
 * closing of every pipe. */
static struct evo_link children = EVO_LIST_INIT(children);
static pthread_mutex_t pipes_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_pipes(void)
{
    pthread_mutex_lock(&pipes_lock);
}

static void unlock_pipes(void)
{
    pthread_mutex_unlock(&pipes_lock);
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void close_pipes_and_unlink(struct child *child)
{
    for (int i = 0; i < PIPE_COUNT; i++) {
        close_if_open(&child->pipes[i][READ_END]);
        close_if_open(&child->pipes[i][WRITE_END]);
    }
    evo_list_remove(&child->link);
}

static void close_inherited_pipes(void)
{
    EVO_LIST_FOR_EACH (link, &children) {
        struct child *child = EVO_CONTAINER_OF(link, struct child, link);
        /* posix_spawn() may also run fork handlers, and the program that this thread is starting
         * needs its pipes. */
        if (!pthread_equal(child->thread, pthread_self()))
            close_pipes_and_unlink(child);
    }
    unlock_pipes();
}

static void register_fork_handlers(void)
{
    pthread_atfork(lock_pipes, unlock_pipes, close_inherited_pipes);
}

static int open_pipes(struct child *child)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);
    int status = 0;
    lock_pipes();
    evo_list_append(&children, &child->link);
    for (int i = 0; status == 0 && i < PIPE_COUNT; i++)
        status = evo_spawn_open_pipe(child->pipes[i]);
    unlock_pipes();
    return status;
}

static void close_pipe_end(struct child *child, int pipe_index, int end_index)
{
    lock_pipes();
    close_if_open(&child->pipes[pipe_index][end_index]);
    unlock_pipes();
}

static void record_error(struct child *child, int status)
{
    if (child->error_status == 0)
        child->error_status = status;
}

static void interrupt_poll(void *arg)
{
    const struct child *child = arg;
    while (write(child->pipes[CANCEL_PIPE][WRITE_END], "", 1) < 0 && errno == EINTR)
        ;
}

static int start_child(evo_task *task, struct child *child)
{
    int status = open_pipes(child);
    if (status == 0)
        status = evo_check_syscall(fcntl(child->pipes[STDIN_PIPE][WRITE_END], F_SETFL, O_NONBLOCK));
    if (status == 0)
        status = evo_task_on_cancel(task, interrupt_poll, child);
    if (status < 0)
        return status;
    const int streams[] = {child->pipes[STDIN_PIPE][READ_END], child->pipes[STDOUT_PIPE][WRITE_END],
                           child->pipes[STDERR_PIPE][WRITE_END]};
    status = evo_spawn(&child->pid, child->command->argv, child->command->environment, streams);
    close_pipe_end(child, STDOUT_PIPE, WRITE_END);
    close_pipe_end(child, STDERR_PIPE, WRITE_END);
    return status;
}

static void write_input(struct child *child)
{
    size_t remaining_length = child->command->input_length - child->input_offset;
    ssize_t byte_count = 0;
    if (remaining_length > 0)
        byte_count =
            write(child->pipes[STDIN_PIPE][WRITE_END], child->command->input + child->input_offset,
                  remaining_length < CHUNK_SIZE ? remaining_length : CHUNK_SIZE);
    if (byte_count < 0 && errno != EAGAIN && errno != EINTR)
        record_error(child, evo_get_errno_status());
    if (byte_count > 0)
        child->input_offset += (size_t)byte_count;
    if (child->input_offset == child->command->input_length)
        close_pipe_end(child, STDIN_PIPE, WRITE_END);
}

static int append_to_capture(struct capture *capture, const char *data, size_t length)
{
    if (length > capture->capacity - capture->length) {
        if (capture->length > SIZE_MAX / 4)
            return -ENOMEM;
        size_t capacity = 2 * capture->length + length;
        char *buffer = realloc(capture->buffer, sizeof(evo_process_result) + capacity);
        if (!buffer)
            return -ENOMEM;
        capture->buffer = buffer;
        capture->capacity = capacity;
    }
    memcpy(capture->buffer + sizeof(evo_process_result) + capture->length, data, length);
    capture->length += length;
    return 0;
}

/* Reading continues past `max_output`, so that a terminating program never blocks on the pipe. */
static void read_output(struct child *child, int pipe_index)
{
    char chunk[CHUNK_SIZE];
    struct capture *capture = &child->captures[pipe_index];
    ssize_t byte_count = read(child->pipes[pipe_index][READ_END], chunk, sizeof chunk);
    if (byte_count < 0 && errno == EINTR)
        return;
    if (byte_count < 0)
        record_error(child, evo_get_errno_status());
    if (byte_count <= 0) {
        close_pipe_end(child, pipe_index, READ_END);
        child->poll_interval_ms = 1;
        return;
    }
    size_t length = EVO_MIN((size_t)byte_count, child->command->max_output - capture->length);
    if (length < (size_t)byte_count)
        record_error(child, -EFBIG);
    if (length > 0)
        record_error(child, append_to_capture(capture, chunk, length));
}

/* Does not reap the program: its zombie keeps `pid` from being reused while the run continues. */
static bool has_exited(const struct child *child)
{
    siginfo_t info = {0};
    return child->is_reaped ||
           waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           info.si_pid != 0;
}

static void reap_child(struct child *child)
{
    while (!child->is_reaped && waitpid(child->pid, &child->wait_status, 0) < 0) {
        if (errno != EINTR) {
            child->wait_error = evo_get_errno_status();
            break;
        }
    }
    child->is_reaped = true;
}

static bool is_output_closed(const struct child *child)
{
    return child->pipes[STDOUT_PIPE][READ_END] < 0 && child->pipes[STDERR_PIPE][READ_END] < 0;
}

/* Waits until a pipe is ready or `deadline_ns` passes, and transfers at most one chunk on each
 * ready pipe. Returns true if an output pipe was ready. */
static bool poll_pipes(struct child *child, uint64_t deadline_ns)
{
    int timeout_ms = evo_get_poll_timeout_ms(deadline_ns);
    /* POSIX has no pollable descriptor for a process exit, so poll with exponential backoff. The
     * exit nearly always coincides with the end of the output. Termination polls while the output
     * is open too, because a process that has left the group may hold the pipes. */
    if ((is_output_closed(child) || child->error_status) && child->poll_interval_ms < timeout_ms) {
        timeout_ms = child->poll_interval_ms;
        if (child->poll_interval_ms < MAX_POLL_INTERVAL_MS)
            child->poll_interval_ms *= 2;
    }
    /* After an error stdin stays open, or the program would treat truncated input as complete. */
    struct pollfd poll_fds[PIPE_COUNT] = {
        [STDIN_PIPE] = {.fd = child->error_status ? -1 : child->pipes[STDIN_PIPE][WRITE_END],
                        .events = POLLOUT},
        [STDOUT_PIPE] = {.fd = child->pipes[STDOUT_PIPE][READ_END], .events = POLLIN},
        [STDERR_PIPE] = {.fd = child->pipes[STDERR_PIPE][READ_END], .events = POLLIN},
        [CANCEL_PIPE] = {.fd = child->error_status ? -1 : child->pipes[CANCEL_PIPE][READ_END],
                         .events = POLLIN}};
    if (poll(poll_fds, PIPE_COUNT, timeout_ms) < 0 && errno != EINTR)
        record_error(child, evo_get_errno_status());
    /* A program that has already exited reports its own result, after its output has been read. */
    bool has_output = poll_fds[STDOUT_PIPE].revents || poll_fds[STDERR_PIPE].revents;
    bool must_stop = poll_fds[CANCEL_PIPE].revents || evo_get_time_ns() >= child->deadline_ns;
    if (must_stop && !((has_output || is_output_closed(child)) && has_exited(child)))
        record_error(child, poll_fds[CANCEL_PIPE].revents ? EVO_ECANCELED : EVO_ETIMEDOUT);
    if (poll_fds[STDIN_PIPE].revents)
        write_input(child);
    for (int pipe_index = STDOUT_PIPE; pipe_index <= STDERR_PIPE; pipe_index++)
        if (poll_fds[pipe_index].revents)
            read_output(child, pipe_index);
    return has_output;
}

/* Reaps the program if it has exited, because its zombie would count as a member of the group.
 * POSIX does not reuse a pid while a process group has that id. So if a process has `pid` after
 * the program was reaped, the group has ended and the id belongs to an unrelated process. */
static bool is_group_running(struct child *child)
{
    if (!has_exited(child))
        return true;
    reap_child(child);
    return getpgid(child->pid) < 0 && errno == ESRCH && evo_is_process_group_running(child->pid);
}

/* Gives every process of the group `grace_ms` between SIGTERM and SIGKILL. */
static void terminate_group(struct child *child)
{
    if (is_group_running(child)) {
        kill(-child->pid, SIGTERM);
        kill(-child->pid, SIGCONT); /* A stopped process cannot run its SIGTERM handler. */
    }
    uint64_t deadline_ns = evo_compute_deadline(child->command->grace_ms);
    child->poll_interval_ms = 1;
    while (evo_get_time_ns() < deadline_ns && is_group_running(child))
        poll_pipes(child, deadline_ns);
    if (is_group_running(child))
        kill(-child->pid, SIGKILL);
    reap_child(child);
    /* Collects buffered output. A process that left the group could write indefinitely. */
    for (int i = 0; i < MAX_PIPE_CAPACITY / CHUNK_SIZE && poll_pipes(child, 0); i++)
        ;
}

/* The stdout buffer becomes the result, which avoids copying it. */
static int set_result(evo_task *task, struct child *child)
{
    struct capture *output = &child->captures[STDOUT_PIPE];
    const struct capture *errors = &child->captures[STDERR_PIPE];
    evo_process_result *result =
        realloc(output->buffer, sizeof *result + output->length + 1 + errors->length + 1);
    if (!result)
        return -ENOMEM;
    output->buffer = NULL;
    char *text = (char *)(result + 1);
    bool has_exit_code = !child->wait_error && WIFEXITED(child->wait_status);
    bool has_signal = !child->wait_error && WIFSIGNALED(child->wait_status);
    *result =
        (evo_process_result){.exit_code = has_exit_code ? WEXITSTATUS(child->wait_status) : -1,
                             .signal = has_signal ? WTERMSIG(child->wait_status) : 0,
                             .output = {text, output->length},
                             .errors = {text + output->length + 1, errors->length}};
    if (errors->buffer)
        memcpy(result->errors.data, errors->buffer + sizeof *result, errors->length);
    result->output.data[output->length] = result->errors.data[errors->length] = '\0';
    record_error(child, child->wait_error);
    record_error(child, result->exit_code == 0 ? 0 : EVO_EPROGRAM);
    evo_task_set_value(task, result, free);
    return child->error_status;
}

static int wait_for_result(evo_task *task, struct child *child)
{
    child->deadline_ns = evo_compute_deadline(child->command->timeout_ms);
    while (!child->error_status && !(is_output_closed(child) && has_exited(child)))
        poll_pipes(child, child->deadline_ns);
    if (child->error_status)
        terminate_group(child);
    reap_child(child);
    return set_result(task, child);
}

int evo_child_run(evo_task *task, void *command)
{
    struct child child = {.command = command, .thread = pthread_self(), .poll_interval_ms = 1};
    for (int i = 0; i < PIPE_COUNT; i++)
        child.pipes[i][READ_END] = child.pipes[i][WRITE_END] = -1;
    evo_task_set_label(task, child.command->argv[0]);
    int status = start_child(task, &child);
    if (status == 0)
        status = wait_for_result(task, &child);
    evo_task_on_cancel(task, NULL, NULL);
    lock_pipes();
    close_pipes_and_unlink(&child);
    unlock_pipes();
    free(child.captures[STDOUT_PIPE].buffer);
    free(child.captures[STDERR_PIPE].buffer);
    return status;
}
