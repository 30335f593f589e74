/* A user's server and its client, in the common subset of C and C++. It prints 42. */
#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <evoffload/http.h>

static evo_pool *pool;

static int write_response(evo_task *task, const evo_http_request *request,
                          evo_http_response *response, void *arg)
{
    (void)task;
    (void)arg;
    return evo_http_printf(response, "%s\n", request->path + 1);
}

static void on_request(struct evhttp_request *request, void *bridge)
{
    evo_http_offload((evo_bridge *)bridge, pool, request, write_response, NULL, NULL);
}

static void print_response(struct evhttp_request *reply, void *base)
{
    if (reply)
        evbuffer_write(evhttp_request_get_input_buffer(reply), 1);
    event_base_loopbreak((struct event_base *)base);
}

int main(void)
{
    struct event_base *base = event_base_new();
    evo_bridge *bridge = evo_bridge_new(base);
    pool = evo_pool_new(NULL);
    struct evhttp *server = evhttp_new(base);
    evhttp_set_gencb(server, on_request, bridge);
    struct evhttp_bound_socket *listener = evhttp_bind_socket_with_handle(server, "127.0.0.1", 0);
    struct sockaddr_in address;
    address.sin_port = 0;
    socklen_t length = sizeof address;
    if (!listener ||
        getsockname(evhttp_bound_socket_get_fd(listener), (struct sockaddr *)&address, &length))
        return 1;

    struct evhttp_connection *client =
        evhttp_connection_base_new(base, NULL, "127.0.0.1", ntohs(address.sin_port));
    evhttp_make_request(client, evhttp_request_new(print_response, base), EVHTTP_REQ_GET, "/42");
    event_base_dispatch(base);

    evhttp_connection_free(client);
    evhttp_free(server);
    evo_bridge_free(bridge);
    evo_pool_free(pool);
    event_base_free(base);
    return 0;
}
