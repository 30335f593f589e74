/* A request's body. A large body stays in evhttp's buffer segments until a caller needs it as one
 * contiguous block. */
#ifndef EVO_HTTP_BODY_H
#define EVO_HTTP_BODY_H

#include <evoffload/http.h>

struct evo_http_body;

/* Moves the contents of `source` into a new body for the request `head`. Returns NULL if out of
 * memory. */
struct evo_http_body *evo_http_body_new(const evo_http_request *head, struct evbuffer *source);

/* Returns the request with a contiguous body, or NULL after evo_http_body_take(). Any thread may
 * call it. */
const evo_http_request *evo_http_body_join(struct evo_http_body *body);

/* Implements evo_http_take_body(). */
struct evbuffer *evo_http_body_take(struct evo_http_body *body);

void evo_http_body_free(struct evo_http_body *body);

#endif
