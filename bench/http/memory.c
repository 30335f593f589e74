/* An upper bound for the file server: evhttp sends the same response from memory, with no pool
 * and no file. "/N" returns N bytes. The settings are the file server's, except for
 * TCP_NOTSENT_LOWAT, which would slow this server down. */
#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char body[1024 * 1024];

static void on_request(struct evhttp_request *request, void *arg)
{
    (void)arg;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "ETag", "\"6b000000.1dcd6500-1000\"");
    evhttp_add_header(headers, "Last-Modified", "Sun, 09 Sep 2001 01:46:40 GMT");
    evhttp_add_header(headers, "Accept-Ranges", "bytes");
    evhttp_add_header(headers, "Content-Type", "application/octet-stream");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    size_t length = strtoul(evhttp_request_get_uri(request) + 1, NULL, 10);
    evbuffer_add_reference(evhttp_request_get_output_buffer(request), body,
                           length < sizeof body ? length : sizeof body, NULL, NULL);
    evhttp_send_reply(request, HTTP_OK, NULL, NULL);
}

static struct bufferevent *on_accepted(struct event_base *base, void *arg)
{
    (void)arg;
    struct bufferevent *socket = bufferevent_socket_new(base, -1, 0);
    bufferevent_set_max_single_write(socket, sizeof body);
    return socket;
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    memset(body, 'x', sizeof body);
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_EPOLL_USE_CHANGELIST);
    struct event_base *base = event_base_new_with_config(config);
    struct evhttp *http = evhttp_new(base);
    evhttp_set_gencb(http, on_request, NULL);
    evhttp_set_bevcb(http, on_accepted, NULL);
    struct evhttp_bound_socket *bound_socket = evhttp_bind_socket_with_handle(http, "127.0.0.1", 0);
    if (!bound_socket)
        return EXIT_FAILURE;
    int listener = evhttp_bound_socket_get_fd(bound_socket);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct sockaddr_in address = {0};
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    printf("listening on http://127.0.0.1:%d/\n", ntohs(address.sin_port));
    fflush(stdout);
    return event_base_dispatch(base);
}
