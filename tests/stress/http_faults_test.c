/* Fault injection for HTTP responses. evhttp does not handle failures of its own allocations, so
 * libevent is exempt here and only this library's allocations fail. */
#include "stress/fault_run.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <evoffload/http.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Too large for a worker to read in one operation. */
enum { BODY_SIZE = 3 * EVO_FS_CACHED_LIMIT };

static evo_http_config config = {.done = record_completion};
static char body[BODY_SIZE + 1];
static evo_file *body_file;

__attribute__((constructor)) static void fill_body(void)
{
    for (int i = 0; i < BODY_SIZE; i++)
        body[i] = (char)('a' + i % 23);
}

static int write_body(evo_task *task, const evo_http_request *request, evo_http_response *response,
                      void *arg)
{
    (void)task, (void)arg;
    REQUIRE(strcmp(evo_http_param(request, "b"), "c") == 0 && strcmp(request->body, "d") == 0);
    evo_http_add_header(response, "X-Host", evo_http_header(request, "host"));
    evo_http_write(response, body, 10);
    return evo_http_printf(response, "%s", body + 10);
}

static int attach_file(evo_task *task, const evo_http_request *request, evo_http_response *response,
                       void *arg)
{
    (void)task, (void)request;
    struct fault_run *fault_run = arg;
    return evo_http_set_file(response, fault_run->pool, body_file, 0, BODY_SIZE);
}

static void respond_from_memory(struct evhttp_request *request, void *arg)
{
    struct fault_run *fault_run = arg;
    check_submitted(fault_run, evo_http_offload(fault_run->bridge, fault_run->pool, request,
                                                write_body, fault_run, &config));
}

static void respond_from_file(struct evhttp_request *request, void *arg)
{
    struct fault_run *fault_run = arg;
    check_submitted(fault_run, evo_http_offload(fault_run->bridge, fault_run->pool, request,
                                                attach_file, fault_run, &config));
}

static int stream_body(evo_task *task, void *exchange)
{
    struct evbuffer *data = evbuffer_new();
    evbuffer_add(data, body, BODY_SIZE);
    int status = evo_http_start(exchange, BODY_SIZE);
    if (status == 0)
        status = evo_http_send(exchange, data);
    evbuffer_free(data);
    return status ? status : evo_compose(task, evo_http_drained(exchange));
}

static void respond_with_chain(struct evhttp_request *request, void *arg)
{
    struct fault_run *fault_run = arg;
    evo_http_exchange *exchange = evo_http_begin(fault_run->bridge, request, &config);
    if (!check_created(fault_run, exchange))
        return;
    evo_future *future = evo_submit(fault_run->bridge, fault_run->pool, do_nothing, NULL);
    check_submitted(fault_run,
                    evo_http_finally(exchange, evo_then_loop(future, stream_body, exchange), arg));
}

struct client {
    struct event_base *base;
    struct evbuffer *reply;
};

static void read_reply(evutil_socket_t fd, short events, void *arg)
{
    (void)events;
    struct client *client = arg;
    if (evbuffer_read(client->reply, fd, -1) <= 0)
        event_base_loopbreak(client->base);
}

static int send_request(struct evhttp *server)
{
    static const char request[] =
        "PUT /a?b=c HTTP/1.1\r\nHost: h\r\nConnection: close\r\nContent-Length: 1\r\n\r\nd";
    struct sockaddr_in address;
    socklen_t length = sizeof address;
    faults_exempt_thread(true);
    struct evhttp_bound_socket *bound_socket =
        evhttp_bind_socket_with_handle(server, "127.0.0.1", 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    faults_exempt_thread(false);
    REQUIRE(bound_socket &&
            !getsockname(evhttp_bound_socket_get_fd(bound_socket), (void *)&address, &length));
    REQUIRE_EQ(connect(fd, (void *)&address, length), 0);
    REQUIRE_EQ(write(fd, request, strlen(request)), strlen(request));
    return fd;
}

/* A failure must appear as a 5xx status, or as a body shorter than its Content-Length. */
static void require_valid_reply(struct evbuffer *reply, bool failed)
{
    evbuffer_add(reply, "", 1);
    const char *text = (const char *)evbuffer_pullup(reply, -1);
    const char *headers_end = strstr(text, "\r\n\r\n");
    bool is_complete =
        headers_end && strncmp(text, "HTTP/1.1 200", 12) == 0 && strcmp(headers_end + 4, body) == 0;
    REQUIRE(is_complete || failed);
    if (!is_complete && headers_end && strncmp(text, "HTTP/1.1 50", 11) != 0)
        REQUIRE(strstr(text, "Content-Length: ") &&
                strncmp(headers_end + 4, body, strlen(headers_end + 4)) == 0);
}

static void run_request(struct fault_run *fault_run,
                        void (*handler)(struct evhttp_request *, void *))
{
    faults_exempt_libevent(true);
    struct evhttp *server = evhttp_new(fault_run->base);
    evhttp_set_gencb(server, handler, fault_run);
    evo_http_server *offload_server = evo_http_server_new(fault_run->bridge, server, NULL, NULL);
    int fd = send_request(server);
    check_created(fault_run, offload_server);
    struct client client = {fault_run->base, evbuffer_new()};
    struct event *read_event =
        event_new(fault_run->base, fd, EV_READ | EV_PERSIST, read_reply, &client);
    REQUIRE_EQ(event_add(read_event, NULL), 0);
    dispatch_loop(fault_run);
    event_free(read_event);
    close(fd);
    if (!offload_server)
        evhttp_free(server);
    else if (check_submitted(fault_run, evo_finally(evo_http_drain(offload_server, ONE_HOUR_MS),
                                                    record_completion, fault_run)))
        dispatch_loop(fault_run);
    evo_http_server_free(offload_server);
    dispatch_loop(fault_run);
    require_valid_reply(client.reply, fault_run->failure_count > 0);
    evbuffer_free(client.reply);
    faults_exempt_libevent(false);
}

SCENARIO(an_offloaded_request_gets_a_response)
{
    run_request(fault_run, respond_from_memory);
}

static void run_file_request(struct fault_run *fault_run, bool use_sendfile)
{
    config.use_sendfile = use_sendfile;
    int fd = memfd_create("body", 0);
    REQUIRE_EQ(write(fd, body, BODY_SIZE), BODY_SIZE);
    faults_exempt_thread(true);
    body_file = evo_file_adopt(fd);
    faults_exempt_thread(false);
    run_request(fault_run, respond_from_file);
    evo_file_unref(body_file);
}

SCENARIO(a_file_response_is_complete_or_detectably_truncated)
{
    run_file_request(fault_run, false);
}

SCENARIO(a_sendfile_response_is_complete_or_detectably_truncated)
{
    run_file_request(fault_run, true);
}

SCENARIO(a_streamed_response_is_complete_or_detectably_truncated)
{
    run_request(fault_run, respond_with_chain);
}
