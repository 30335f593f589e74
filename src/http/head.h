/* The status line and headers of a reply. */
#ifndef EVO_HTTP_HEAD_H
#define EVO_HTTP_HEAD_H

#include "http/response.h"

struct evkeyvalq;

bool evo_http_sends_body(const evo_http_response *response);
/* Returns true if a body of `length` bytes is sent with chunked encoding. */
bool evo_http_is_chunked(struct evhttp_request *request, const evo_http_response *response,
                         uint64_t length);

/* Returns true if the HTTP version or a header of `request` or `response` requires the connection
 * to close after the reply. */
bool evo_http_requires_close(struct evhttp_request *request, const evo_http_response *response);

/* Adds the head to the connection's output, without the first `sent_prefix_length` bytes of
 * "HTTP/". The request's output headers precede the response's. For a single-value header, only the
 * last value is sent. Returns 0, or -ENOMEM. */
int evo_http_write_head(struct evhttp_request *request, const evo_http_response *response,
                        uint64_t length, size_t sent_prefix_length, bool closes_connection);

int evo_http_add_number(struct evkeyvalq *headers, const char *name, uint64_t number);
void evo_http_remove_headers(struct evkeyvalq *headers, const char *name);

#endif
