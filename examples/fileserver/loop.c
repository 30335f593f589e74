#include "loop.h"

#include "admission.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <evoffload/monitor.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* evhttp responds to any other method with 501. */
enum {
    KNOWN_METHODS = EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST | EVHTTP_REQ_PUT |
                    EVHTTP_REQ_DELETE | EVHTTP_REQ_OPTIONS | EVHTTP_REQ_TRACE | EVHTTP_REQ_CONNECT |
                    EVHTTP_REQ_PATCH
};

struct loop {
    const struct options *options;
    struct serve_context *serve_context;
    int socket;
    pthread_t thread;
    struct event_base *base;
    evo_bridge *bridge;
    struct admission *admission;
    evo_http_server *server;

    evo_bridge *control_bridge;
    evo_done_fn on_drained;
    void *drained_arg;
};

typedef int (*page_fn)(evo_http_response *response);

static int write_health_page(evo_http_response *response)
{
    evo_http_add_header(response, "Cache-Control", "no-store");
    return evo_http_write(response, "ok\n", 3);
}

static int write_metrics_page(evo_http_response *response)
{
    struct evbuffer *text = evbuffer_new();
    if (!text)
        return -ENOMEM;
    evo_http_add_header(response, "Cache-Control", "no-store");
    evo_http_add_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    int status = evo_write_metrics(text);
    if (!status)
        status = evo_http_write(response, evbuffer_pullup(text, -1), evbuffer_get_length(text));
    evbuffer_free(text);
    return status;
}

static int write_method_error_page(evo_http_response *response)
{
    evo_http_add_header(response, "Allow", "GET, HEAD");
    return serve_status_page(response, 405, "Method Not Allowed");
}

static bool is_request_for(struct evhttp_request *request, const char *path)
{
    const char *target = evhttp_request_get_uri(request);
    if (target[0] != '/')
        target = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    size_t length = strlen(path);
    return target && strncmp(target, path, length) == 0 && strcspn(target, "?") == length;
}

/* Returns NULL if `request` is for a file. */
static page_fn find_page_writer(const struct loop *loop, struct evhttp_request *request)
{
    if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)))
        return write_method_error_page;
    if (is_request_for(request, "/-/health"))
        return write_health_page;
    return loop->options->serves_metrics && is_request_for(request, "/-/metrics")
               ? write_metrics_page
               : NULL;
}

static void on_request(struct evhttp_request *request, void *arg)
{
    struct loop *loop = arg;
    bool may_use_pool = admission_begin_request(loop->admission, request);

    evo_http_config config = {.timeout_ms = loop->options->timeout_ms,
                              .use_sendfile = loop->options->use_sendfile};
    page_fn write_page = find_page_writer(loop, request);
    if (!write_page && may_use_pool) {
        evo_http_offload(loop->bridge, loop->serve_context->disk_pool, request, serve_file,
                         loop->serve_context, &config);
        return;
    }
    evo_http_exchange *exchange = evo_http_begin(loop->bridge, request, &config);
    if (!exchange)
        return;
    int status = write_page ? write_page(evo_http_get_response(exchange)) : EVO_EFULL;
    if (!status)
        status = evo_http_reply(exchange);
    evo_http_finally(exchange, evo_ready(loop->bridge, status, NULL, NULL), NULL);
}

static void *run_loop(void *arg)
{
    struct loop *loop = arg;
    evo_bridge_attach(loop->bridge);
    struct evhttp *http = require_object(evhttp_new(loop->base), "an HTTP server");
    evhttp_set_allowed_methods(http, KNOWN_METHODS);
    evhttp_set_gencb(http, on_request, loop);
    loop->admission = admission_new(loop->base, http, loop->socket, loop->options,
                                    loop->serve_context->disk_pool);
    loop->server = require_object(
        evo_http_server_new(loop->bridge, http, admission_accept, loop->admission), "a server");

    evo_bridge_hold(loop->bridge);
    if (event_base_dispatch(loop->base) < 0)
        exit_with_error(EXIT_FAILURE, "an event loop failed: %s", strerror(errno));
    evo_http_server_free(loop->server);
    admission_free(loop->admission);
    return NULL;
}

static struct event_base *create_event_base(void)
{
    struct event_config *config = require_object(event_config_new(), "an event loop");
    /* evhttp enables and disables reading and writing for each request. The changelist merges
     * the resulting epoll_ctl() calls. */
    event_config_set_flag(config, EVENT_BASE_FLAG_EPOLL_USE_CHANGELIST);
    struct event_base *base = require_object(event_base_new_with_config(config), "an event loop");
    event_config_free(config);
    return base;
}

struct loop *loop_start(const struct options *options, struct serve_context *serve_context,
                        int socket)
{
    struct loop *loop = require_object(malloc(sizeof *loop), "an event loop");
    *loop = (struct loop){.options = options,
                          .serve_context = serve_context,
                          .socket = socket,
                          .base = create_event_base()};
    loop->bridge = require_object(evo_bridge_new(loop->base), "a bridge");
    int error = pthread_create(&loop->thread, NULL, run_loop, loop);
    if (error)
        exit_with_error(EXIT_FAILURE, "cannot start a thread: %s", strerror(error));
    return loop;
}

static void post_or_exit(evo_bridge *bridge, evo_done_fn callback, void *arg)
{
    int status = evo_post(bridge, callback, arg);
    if (status)
        exit_with_error(EXIT_FAILURE, "cannot drain: %s", evo_strerror(status));
}

static void on_connections_drained(int status, void *arg)
{
    struct loop *loop = arg;
    if (status == EVO_ETIMEDOUT)
        evo_log("--drain-timeout has expired: aborting the remaining connections");
    else if (status)
        evo_log("the drain failed: %s", evo_strerror(status));
    evo_bridge_release(loop->bridge);
    post_or_exit(loop->control_bridge, loop->on_drained, loop->drained_arg);
}

static void start_draining(int status, void *arg)
{
    struct loop *loop = arg;
    admission_stop(loop->admission);
    evo_future *drain = evo_http_drain(loop->server, loop->options->drain_timeout_ms);
    status = evo_finally(drain, on_connections_drained, loop);
    if (status)
        exit_with_error(EXIT_FAILURE, "cannot drain: %s", evo_strerror(status));
}

void loop_drain(struct loop *loop, evo_bridge *control_bridge, evo_done_fn on_drained, void *arg)
{
    loop->control_bridge = control_bridge;
    loop->on_drained = on_drained;
    loop->drained_arg = arg;
    post_or_exit(loop->bridge, start_draining, loop);
}

void loop_join(struct loop *loop)
{
    pthread_join(loop->thread, NULL);
    evo_bridge_free(loop->bridge);
    event_base_free(loop->base);
    free(loop);
}

void loop_detach(struct loop *loop)
{
    pthread_detach(loop->thread);
}
