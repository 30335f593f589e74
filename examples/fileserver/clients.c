/* With EVENT_BASE_FLAG_EPOLL_USE_CHANGELIST, libevent applies changes to the epoll set only
 * before its next wait. Each socket is therefore closed one loop iteration after it was disabled;
 * otherwise the change could refer to a descriptor number that a worker has reused. */
#include "clients.h"

#include "head.h"
#include "protocol.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http_struct.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

enum {
    LINGER_MS = 2000,
    MAX_BODY_SIZE = 16384, /* No body is used, but a small POST should get 405, not 413. */
    MAX_SINGLE_WRITE = 1024 * 1024
};

/* In chronological order. From ENDING on, input is discarded. */
enum state {
    ACCEPTED,   /* evhttp is initializing the connection. */
    IDLE,       /* Waiting for a complete request. */
    RESPONDING, /* Returns to IDLE afterwards, unless `is_last_request`. */
    ENDING,     /* Accepts no more requests, and may have an error response to send. */
    RELEASED,   /* evhttp is freeing the connection; the client may still be sending. */
    LINGERING,  /* Draining input: closing with unread input sends RST, which can discard the reply.
                 */
    CLOSING
};

struct client {
    struct clients *clients;
    enum state state;
    struct bufferevent *socket;
    struct evhttp_connection *http; /* Valid from IDLE to ENDING. */
    struct event *timer;            /* Ends every state except RESPONDING. */

    struct head head;
    size_t checked_length; /* Input bytes that head_parse() has consumed and evhttp has not. */
    bool is_last_request;
    bool may_send_more;

    /* While IDLE, the client is in `clients->idle_list`, which is ordered by `idle_since_ms`. */
    struct client *previous;
    struct client *next;
    int64_t idle_since_ms;
};

struct clients {
    struct timeval idle_timeout;
    size_t max_head_size;
    struct client idle_list; /* The sentinel of a circular list. */
    struct client **clients_by_fd;
    size_t slot_count;
    void (*on_closed)(void *);
    void *arg;
};

static const struct timeval zero_timeout;

static int64_t get_time_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void set_state(struct client *client, enum state state)
{
    if (client->state == IDLE) {
        client->previous->next = client->next;
        client->next->previous = client->previous;
    }
    client->state = state;
    if (state == IDLE) {
        client->next = &client->clients->idle_list;
        client->previous = client->next->previous;
        client->previous->next = client->next->previous = client;
        client->idle_since_ms = get_time_ms();
        evtimer_add(client->timer, &client->clients->idle_timeout);
    } else if (state == RESPONDING) {
        evtimer_del(client->timer);
    } else if (state == ENDING) {
        /* Run in this loop iteration, before evhttp can read a FIN and close the connection with
         * the error response unsent. */
        evtimer_del(client->timer);
        event_active(client->timer, EV_TIMEOUT, 0);
    } else {
        struct timeval linger_timeout = convert_ms_to_timeval(LINGER_MS);
        evtimer_add(client->timer, state == LINGERING ? &linger_timeout : &zero_timeout);
    }
}

static struct client **get_client_slot(struct clients *clients, struct evhttp_connection *http)
{
    size_t fd = (size_t)bufferevent_getfd(evhttp_connection_get_bufferevent(http));
    size_t old_length = clients->slot_count;
    if (fd >= old_length) {
        size_t length = 2 * fd + 1;
        struct client **clients_by_fd =
            realloc(clients->clients_by_fd, length * sizeof *clients_by_fd);
        if (!clients_by_fd)
            return NULL;
        memset(clients_by_fd + old_length, 0, (length - old_length) * sizeof *clients_by_fd);
        clients->clients_by_fd = clients_by_fd;
        clients->slot_count = length;
    }
    return &clients->clients_by_fd[fd];
}

static void stop_io(struct client *client, enum state state)
{
    bufferevent_disable(client->socket, EV_READ | EV_WRITE);
    set_state(client, state);
}

static void on_released(struct evhttp_connection *http, void *arg)
{
    struct client *client = arg;
    *get_client_slot(client->clients, http) = NULL;
    client->http = NULL;
    stop_io(client, client->may_send_more ? RELEASED : CLOSING);
}

static void abort_connection(struct client *client)
{
    client->may_send_more = false;
    if (client->http)
        evhttp_connection_free(client->http);
    else
        stop_io(client, CLOSING);
}

static void on_socket_closed(struct bufferevent *socket, short events, void *client)
{
    (void)socket;
    (void)events;
    abort_connection(client);
}

static void discard_input(struct client *client)
{
    evbuffer_drain(bufferevent_get_input(client->socket), SIZE_MAX);
}

static void start_lingering(struct client *client)
{
    set_state(client, LINGERING);
    discard_input(client);
    shutdown(bufferevent_getfd(client->socket), SHUT_WR);
    bufferevent_setcb(client->socket, NULL, NULL, on_socket_closed, client);
    bufferevent_enable(client->socket, EV_READ);
}

static void on_error_sent(struct bufferevent *socket, void *arg)
{
    struct client *client = arg;
    (void)socket;
    evhttp_connection_free(client->http);
}

/* Writes the response to the socket directly, because evhttp has no request object for a
 * rejected head. */
static void send_error(struct client *client)
{
    const char *page = client->head.error_text;
    struct evbuffer *output = bufferevent_get_output(client->socket);
    char date[DATE_SIZE];
    date_format(time(NULL), date);
    bufferevent_setcb(client->socket, NULL, on_error_sent, on_socket_closed, client);
    bufferevent_disable(client->socket, EV_READ);
    if (evbuffer_add_printf(output,
                            "HTTP/1.1 %.*s\r\nDate: %s\r\nConnection: close\r\n"
                            "Content-Type: text/plain; charset=utf-8\r\n"
                            "Content-Length: %zu\r\n\r\n",
                            (int)strcspn(page, ":"), page, date, strlen(page) + 1) < 0 ||
        (!client->head.is_head_method && evbuffer_add_printf(output, "%s\n", page) < 0) ||
        bufferevent_enable(client->socket, EV_WRITE) != 0)
        abort_connection(client);
}

static void stop_reading_requests(struct client *client)
{
    set_state(client, ENDING);
    discard_input(client);
}

/* Validates new input before evhttp parses the same bytes. */
static void check_input(struct client *client)
{
    struct evbuffer *input = bufferevent_get_input(client->socket);
    size_t length = evbuffer_get_length(input);
    if (length == 0)
        return;
    client->may_send_more = true;
    const char *text = (const char *)evbuffer_pullup(input, -1);
    if (!text) {
        stop_reading_requests(client);
        return;
    }
    size_t empty_line_length = client->head.size ? 0 : head_skip_empty_lines(text, length);
    size_t start = client->checked_length + empty_line_length;
    client->checked_length = start + head_parse(&client->head, text + start, length - start,
                                                client->clients->max_head_size);
    if (client->head.error_text)
        stop_reading_requests(client);
    else if (empty_line_length)
        evbuffer_drain(input, empty_line_length);
}

static void on_input_changed(struct evbuffer *input, const struct evbuffer_cb_info *change,
                             void *arg)
{
    struct client *client = arg;
    client->checked_length -=
        change->n_deleted < client->checked_length ? change->n_deleted : client->checked_length;
    if (!change->n_added)
        return;
    if (client->state == IDLE)
        check_input(client);
    else if (client->state >= ENDING)
        discard_input(client);
    /* At its high watermark, a bufferevent with reading enabled invokes its callback
     * indefinitely. */
    if (evbuffer_get_length(input) >= client->clients->max_head_size + MAX_BODY_SIZE)
        bufferevent_disable(client->socket, EV_READ);
}

static void wait_for_request(struct client *client)
{
    client->head = (struct head){0};
    client->checked_length = 0;
    set_state(client, IDLE);
    check_input(client);
}

/* Before the first request, evhttp exposes a connection only as the argument of its
 * bufferevent's callbacks. That argument is NULL if evhttp has already freed the connection. */
static void attach_connection(struct client *client)
{
    void *http = NULL;
    bufferevent_getcb(client->socket, NULL, NULL, NULL, &http);
    struct client **slot = http ? get_client_slot(client->clients, http) : NULL;
    if (!slot) {
        if (http)
            evhttp_connection_free(http);
        abort_connection(client);
        return;
    }
    *slot = client;
    client->http = http;
    evhttp_connection_set_closecb(http, on_released, client);
    wait_for_request(client);
}

static void free_client(struct client *client)
{
    struct clients *clients = client->clients;
    evbuffer_remove_cb(bufferevent_get_input(client->socket), on_input_changed, client);
    bufferevent_free(client->socket);
    event_free(client->timer);
    free(client);
    clients->on_closed(clients->arg);
}

static void on_timer(evutil_socket_t fd, short events, void *arg)
{
    struct client *client = arg;
    (void)fd;
    (void)events;
    switch (client->state) {
    case ACCEPTED:
        attach_connection(client);
        break;
    case ENDING:
        if (client->head.error_text)
            send_error(client);
        else
            evhttp_connection_free(client->http);
        break;
    case RELEASED:
        start_lingering(client);
        break;
    case CLOSING:
        free_client(client);
        break;
    default:
        abort_connection(client);
    }
}

struct bufferevent *clients_add(struct clients *clients, struct event_base *base)
{
    struct client *client = malloc(sizeof *client);
    struct bufferevent *socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    struct event *timer = evtimer_new(base, on_timer, client);
    /* evhttp cannot reject a connection here: given NULL, it would serve it without limits. */
    if (!client || !socket || !timer)
        exit_with_error(EXIT_FAILURE, "cannot accept a connection: out of memory");
    *client = (struct client){.clients = clients, .socket = socket, .timer = timer};
    require_object(evbuffer_add_cb(bufferevent_get_input(socket), on_input_changed, client),
                   "a buffer");

    bufferevent_set_timeouts(socket, NULL, &clients->idle_timeout);
    /* Without a watermark, evhttp buffers unlimited input while it parses a chunk size or writes
     * an error page. */
    bufferevent_setwatermark(socket, EV_READ, 0, clients->max_head_size + MAX_BODY_SIZE);
    bufferevent_set_max_single_write(socket, MAX_SINGLE_WRITE);
    bufferevent_incref(socket);
    /* Run attach_connection() after evhttp has initialized the connection, and before its first
     * read. */
    event_active(timer, EV_TIMEOUT, 0);
    return socket;
}

static void on_reply_sent(struct evhttp_request *request, void *arg)
{
    struct client *client = arg;
    (void)request;
    if (!client->is_last_request) {
        wait_for_request(client);
        return;
    }
    client->may_send_more = head_is_persistent(&client->head) || client->head.has_body ||
                            evbuffer_get_length(bufferevent_get_input(client->socket)) > 0;
    /* After CONNECT, evhttp keeps the connection open regardless of the headers. */
    stop_reading_requests(client);
}

/* evhttp omits Date for HTTP/1.0, echoes any other version, follows Proxy-Connection if the
 * target is an absolute URL, and recognizes "close" only as the sole Connection option. Rewrites
 * `request` as plain HTTP/1.1, which evhttp handles correctly. */
static void normalize_to_http_1_1(const struct client *client, struct evhttp_request *request)
{
    request->minor = 1;
#ifdef EVHTTP_PROXY_REQUEST /* Later versions of libevent do not have this flag. */
    request->flags &= ~EVHTTP_PROXY_REQUEST;
#endif
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    if (client->is_last_request)
        evhttp_add_header(headers, "Connection", "close");
    else if (client->head.is_http_1_0)
        evhttp_add_header(headers, "Connection", "keep-alive");
}

void clients_begin_request(struct clients *clients, struct evhttp_request *request, bool is_last)
{
    struct client *client = *get_client_slot(clients, evhttp_request_get_connection(request));
    set_state(client, RESPONDING);
    client->may_send_more = false;
    /* evhttp reads no body for HEAD or TRACE, and would parse one as the next request. The same
     * applies to tunnel data, which a client may send directly after CONNECT. */
    client->is_last_request = is_last || client->head.has_body ||
                              !head_is_persistent(&client->head) ||
                              evhttp_request_get_command(request) == EVHTTP_REQ_CONNECT;
    normalize_to_http_1_1(client, request);
    evhttp_request_set_on_complete_cb(request, on_reply_sent, client);
}

bool clients_close_longest_idle(struct clients *clients, int min_idle_ms)
{
    struct client *longest_idle = clients->idle_list.next;
    if (longest_idle == &clients->idle_list ||
        get_time_ms() - longest_idle->idle_since_ms < min_idle_ms)
        return false;
    abort_connection(longest_idle);
    return true;
}

struct clients *clients_new(struct evhttp *http, const struct options *options,
                            void (*on_closed)(void *), void *arg)
{
    struct clients *clients = require_object(malloc(sizeof *clients), "a set of connections");
    *clients = (struct clients){
        .idle_timeout = convert_ms_to_timeval(options->idle_timeout_ms),
        .max_head_size = (size_t)options->max_header_size,
        .idle_list = {.previous = &clients->idle_list, .next = &clients->idle_list},
        .on_closed = on_closed,
        .arg = arg,
    };
    evhttp_set_max_headers_size(http, options->max_header_size); /* Limits trailers. */
    evhttp_set_max_body_size(http, MAX_BODY_SIZE);
    return clients;
}

void clients_free(struct clients *clients)
{
    free(clients->clients_by_fd);
    free(clients);
}
