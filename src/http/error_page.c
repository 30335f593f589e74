/* Error pages. */
#include "http/exchange.h"

#include <event2/buffer.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HTTP_RANGE_NOT_SATISFIABLE = 416, HTTP_GATEWAY_TIMEOUT = 504 };

int evo_http_get_explicit_code(int status)
{
    bool is_http_error = status <= EVO_HTTP_ERROR(400) && status >= EVO_HTTP_ERROR(599);
    return is_http_error ? EVO_HTTP_ERROR(0) - status : 0;
}

int evo_http_get_error_code(int status)
{
    if (evo_http_get_explicit_code(status))
        return evo_http_get_explicit_code(status);
    switch (status) {
    case EVO_EFULL:
    case EVO_EDISCARDED:
    case EVO_ESHUTDOWN:
    case EVO_ECANCELED:
        return HTTP_SERVUNAVAIL;
    case EVO_ETIMEDOUT:
        return HTTP_GATEWAY_TIMEOUT;
    default:
        return HTTP_INTERNAL;
    }
}

static const char *get_reason_phrase(int code)
{
    switch (code) {
    case HTTP_SERVUNAVAIL:
        return "Service Unavailable";
    case HTTP_GATEWAY_TIMEOUT:
        return "Gateway Timeout";
    case HTTP_INTERNAL:
        return "Internal Server Error";
    default:
        return code < HTTP_INTERNAL ? "Client Error" : "Server Error";
    }
}

/* Removes the headers that describe the body that an error page with `code` replaces, or that
 * would let a cache store the page in place of that body. */
static void remove_representation_headers(struct evkeyvalq *headers, int code)
{
    static const char *const names[] = {"Cache-Control",
                                        "CDN-Cache-Control",
                                        "Content-Digest",
                                        "Content-Disposition",
                                        "Content-Encoding",
                                        "Content-Language",
                                        "Content-Location",
                                        "Content-MD5",
                                        "Content-Type",
                                        "Digest",
                                        "ETag",
                                        "Expires",
                                        "Last-Modified",
                                        "Repr-Digest",
                                        "Surrogate-Control",
                                        "Trailer"};
    bool had_cache_control = evhttp_find_header(headers, "Cache-Control") != NULL;
    for (size_t index = 0; index < sizeof names / sizeof *names; index++)
        evo_http_remove_headers(headers, names[index]);
    if (code != HTTP_RANGE_NOT_SATISFIABLE)
        evo_http_remove_headers(headers, "Content-Range");
    /* The removed value may have forbidden caching, and a 404 is cacheable by default. */
    if (had_cache_control)
        evhttp_add_header(headers, "Cache-Control", "no-store");
}

/* Falls back to evhttp_send_error() only if out of memory, because that drops every header and
 * closes the connection. */
void evo_http_send_error(struct evhttp_request *request, struct evo_http_client *client, int status,
                         int retry_after_seconds)
{
    bool is_bad_target = status == EVO_HTTP_BAD_TARGET;
    int code = is_bad_target ? HTTP_BADREQUEST : evo_http_get_error_code(status);
    if (!client)
        client = evo_http_client_new(request, NULL);
    if (!client) {
        evhttp_send_error(request, code, NULL);
        return;
    }
    char page[64];
    size_t length = (size_t)snprintf(page, sizeof page, "%d %s\n", code,
                                     is_bad_target ? "Bad Request: the target contains %00"
                                                   : get_reason_phrase(code));
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    remove_representation_headers(headers, code);
    if (code == HTTP_SERVUNAVAIL && !evhttp_find_header(headers, "Retry-After"))
        evo_http_add_number(headers, "Retry-After", (uint64_t)retry_after_seconds);
    evo_http_response response = {
        .code = code, .is_head_request = evhttp_request_get_command(request) == EVHTTP_REQ_HEAD};
    status = evo_http_client_start_reply(client, &response, length);
    if (!status && !response.is_head_request)
        status = evbuffer_add(bufferevent_get_output(client->socket), page, length);
    if (status)
        evo_http_client_abort(client);
    else
        evo_http_client_end_reply(client);
}

/* An error response that has been posted to the loop. The request's output buffer has a zero-length
 * reference to it, so that on_request_freed() runs if evhttp frees the request first. */
struct posted_error {
    struct evhttp_request *request;
    atomic_int reference_count;
};

static void unref_posted_error(struct posted_error *posted_error)
{
    if (atomic_fetch_sub(&posted_error->reference_count, 1) == 1)
        free(posted_error);
}

static void on_request_freed(const void *data, size_t length, void *arg)
{
    struct posted_error *posted_error = arg;
    (void)data;
    (void)length;
    posted_error->request = NULL;
    unref_posted_error(posted_error);
}

static void on_error_posted(int status, void *arg)
{
    struct posted_error *posted_error = arg;
    (void)status;
    if (posted_error->request && !evo_http_is_request_taken(posted_error->request))
        evo_http_send_error(posted_error->request, NULL, EVO_ETHREAD, 0);
    unref_posted_error(posted_error);
}

/* Accessing `request` off its loop is safe here: evhttp does not access a request that is waiting
 * for its reply. */
void evo_http_post_error(evo_bridge *bridge, struct evhttp_request *request)
{
    struct posted_error *posted_error = malloc(sizeof *posted_error);
    if (!posted_error)
        return;
    posted_error->request = request;
    atomic_init(&posted_error->reference_count, 2);
    if (evbuffer_add_reference(evhttp_request_get_output_buffer(request), "", 0, on_request_freed,
                               posted_error) != 0)
        free(posted_error);
    else if (evo_post(bridge, on_error_posted, posted_error) != 0)
        unref_posted_error(posted_error);
}
