/* An HTTP client that calls send() and recv() once per request. */
#include "harness/loop_probe.h"
#include "loads/http.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define REQUEST_SUFFIX "HTTP/1.1\r\nHost: localhost\r\n\r\n"
enum { MAX_EVENTS = 256 };

typedef struct connection {
    int fd;
    uint32_t request_count;
    int64_t start_time_ns;
    size_t length;
    char reply[REPLY_SIZE + 1]; /* The extra byte detects a reply that is too long. */
} connection;

static void send_request(connection *self, const char *request)
{
    self->request_count++;
    self->length = 0;
    size_t length = strlen(request);
    require_success(send(self->fd, request, length, MSG_NOSIGNAL) == (ssize_t)length,
                    "client send");
}

static void send_job_request(connection *self, recorder *job_recorder)
{
    self->start_time_ns = recorder_start(job_recorder);
    send_request(self, "GET / " REQUEST_SUFFIX);
}

/* Returns true if the reply is complete. */
static bool read_reply(connection *self)
{
    ssize_t received_bytes =
        recv(self->fd, self->reply + self->length, sizeof self->reply - self->length, 0);
    require_success(received_bytes >= 0, "client recv");
    if (received_bytes == 0)
        exit_with_error("the server closed a connection");
    self->length += (size_t)received_bytes;
    if (self->length < REPLY_SIZE)
        return false;
    char expected[REPLY_SIZE];
    format_reply(expected, self->request_count);
    if (self->length > REPLY_SIZE || memcmp(self->reply, expected, REPLY_SIZE) != 0)
        exit_with_error("request %u of a connection received an unexpected reply",
                        self->request_count);
    return true;
}

static connection *open_connection(const struct sockaddr_in *server)
{
    connection *self = allocate_aligned(sizeof *self);
    self->fd = socket(AF_INET, SOCK_STREAM, 0);
    require_success(self->fd >= 0 &&
                        setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ==
                            0 &&
                        connect(self->fd, (const struct sockaddr *)server, sizeof *server) == 0,
                    "client connect");
    return self;
}

/* A slow reply delays the next requests, whose latency includes that delay. */
static void *run_probe(void *arg)
{
    connection *self = arg;
    /* The default timer slack would add 50 us to every latency. */
    require_success(prctl(PR_SET_TIMERSLACK, 1UL) == 0, "PR_SET_TIMERSLACK");
    loop_probe_start();
    for (;;) {
        int64_t delay_ns = loop_probe_get_scheduled_ns() - get_time_ns();
        if (delay_ns > 0)
            sleep_ns(delay_ns);
        send_request(self, INLINE_REQUEST_PREFIX REQUEST_SUFFIX);
        while (!read_reply(self))
            continue;
        loop_probe_record_event();
    }
    return NULL;
}

void client_start_probe(const struct sockaddr_in *server)
{
    start_thread(run_probe, open_connection(server));
}

void client_run(const struct sockaddr_in *server, int connection_count, recorder *job_recorder)
{
    int epoll_fd = epoll_create1(0);
    require_success(epoll_fd >= 0, "epoll_create1");
    for (int i = 0; i < connection_count; i++) {
        connection *self = open_connection(server);
        struct epoll_event epoll_event = {.events = EPOLLIN, .data.ptr = self};
        require_success(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, self->fd, &epoll_event) == 0,
                        "epoll_ctl");
        send_job_request(self, job_recorder);
    }

    for (int active_count = connection_count; active_count > 0;) {
        struct epoll_event events[MAX_EVENTS];
        int ready_count = epoll_wait(epoll_fd, events, MAX_EVENTS, -1);
        for (int i = 0; i < ready_count; i++) {
            connection *self = events[i].data.ptr;
            if (!read_reply(self))
                continue;
            recorder_finish(job_recorder, get_latency_ns(self->start_time_ns));
            if (recorder_is_open(job_recorder))
                send_job_request(self, job_recorder);
            else
                active_count--;
        }
    }
}
