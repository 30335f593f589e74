/* A keep-alive HTTP server that performs one recv(), one job and one send() per request. It
 * supports neither request bodies nor pipelining. It never frees a connection, because the
 * connection's job may outlive its socket. */
#include "harness/loop_probe.h"
#include "loads/http.h"
#include "workloads/workload.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define END_OF_REQUEST "\r\n\r\n"
enum { END_SIZE = sizeof END_OF_REQUEST - 1, MAX_REQUEST_SIZE = 1024 };
enum { HARNESS_THREAD_COUNT = 3 }; /* The main thread, the loop and wait_for_client(). */

typedef struct connection {
    watcher socket; /* Must be the first member. `socket.fd` is -1 after close_connection(). */
    job *work_item;
    bool has_pending_request;
    size_t length;
    char request[MAX_REQUEST_SIZE];
} connection;

static struct {
    const trial *trial_config;
    void *loop;
    watcher listener;
} server;

static void close_connection(connection *self)
{
    self->socket.stop_watching(&self->socket);
    close(self->socket.fd);
    self->socket.fd = -1;
}

static void send_reply(job *work_item)
{
    connection *self = work_item->owner;
    char reply[REPLY_SIZE];
    format_reply(reply, work_item->run_count);
    self->has_pending_request = false;
    if (self->socket.fd >= 0 &&
        send(self->socket.fd, reply, sizeof reply, MSG_NOSIGNAL) != sizeof reply)
        close_connection(self);
}

static void on_request(watcher *socket)
{
    connection *self = (connection *)socket;
    ssize_t received_bytes =
        recv(socket->fd, self->request + self->length, MAX_REQUEST_SIZE - self->length, 0);
    if (received_bytes < 0 && errno == EAGAIN)
        return;
    if (received_bytes <= 0 || self->has_pending_request) {
        close_connection(self);
        return;
    }
    self->length += (size_t)received_bytes;
    if (!memmem(self->request, self->length, END_OF_REQUEST, END_SIZE))
        return;
    self->length = 0;
    self->has_pending_request = true;
    if (memcmp(self->request, INLINE_REQUEST_PREFIX, sizeof INLINE_REQUEST_PREFIX - 1) == 0) {
        self->work_item->run_count++;
        send_reply(self->work_item);
    } else {
        submit_job(server.trial_config, self->work_item);
    }
}

static void on_connection(watcher *listener)
{
    int fd;
    while ((fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
        connection *self = allocate_aligned(sizeof *self);
        self->socket = (watcher){.fd = fd, .on_readable = on_request};
        self->work_item = create_job(server.trial_config, server.loop, self);
        server.trial_config->peer->watch(server.loop, &self->socket);
    }
    require_success(errno == EAGAIN || errno == ECONNABORTED, "accept");
}

/* If `port` is 0, the kernel selects a free port. Accepted sockets inherit TCP_NODELAY. */
static struct sockaddr_in listen_on_loopback(int port)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    require_success(
        fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
            bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
            getsockname(fd, (struct sockaddr *)&address, &size) == 0,
        "listen");
    server.listener = (watcher){.fd = fd, .on_readable = on_connection};
    return address;
}

static void on_loop_start(void *loop, void *listener)
{
    server.loop = loop;
    server.trial_config->peer->watch(loop, listener);
}

static void start_server(const trial *trial_config)
{
    server.trial_config = trial_config;
    open_trial_pool(trial_config);
    hooks = (job_hooks){.work = job_run, .done = send_reply};
    if (trial_config->row->workload) {
        workload_prepare(trial_config);
        hooks.work = workload_run_job;
    }
    start_loop_thread(trial_config, on_loop_start, &server.listener);
}

/* Exits if the client fails; otherwise meter_measure() would wait indefinitely for its requests. */
static void *wait_for_client(void *client_pid)
{
    int status = 0;
    if (waitpid(*(pid_t *)client_pid, &status, 0) < 0 || status != 0)
        exit_with_error("the client process failed");
    return NULL;
}

void run_server_load(const trial *trial_config, double metrics[METRIC_COUNT])
{
    struct sockaddr_in address = listen_on_loopback(0);
    recorder *job_recorder = recorder_new();
    bool is_sizing_row = trial_config->row->workload;
    if (is_sizing_row)
        loop_probe_init();
    pid_t client_pid = start_process();
    if (client_pid == 0) {
        if (is_sizing_row)
            client_start_probe(&address);
        client_run(&address, trial_config->row->in_flight_count, job_recorder);
        _exit(EXIT_SUCCESS);
    }
    start_server(trial_config);
    pthread_t waiter_thread;
    errno = pthread_create(&waiter_thread, NULL, wait_for_client, &client_pid);
    require_success(errno == 0, "pthread_create");
    if (is_sizing_row)
        workload_measure(trial_config, HARNESS_THREAD_COUNT, metrics);
    else
        meter_measure(trial_config->seconds, metrics);
    pthread_join(waiter_thread, NULL);
}

void run_standalone_server(const trial *trial_config, int port)
{
    listen_on_loopback(port);
    start_server(trial_config);
    sleep_ns((int64_t)(trial_config->seconds * NS_PER_S));
}
