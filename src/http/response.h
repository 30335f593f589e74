#ifndef EVO_HTTP_RESPONSE_H
#define EVO_HTTP_RESPONSE_H

#include "http/transfer.h"
#include "util/misuse.h"

#include <errno.h>
#include <event2/util.h>
#include <evoffload/http.h>

struct evo_http_bytes {
    char *data;
    size_t length;
    size_t capacity;
};

struct evo_http_response {
    int status; /* The first failure. */
    int code;
    bool is_head_request;
    uint64_t request_start_ns; /* When the exchange was created. */
    bool has_validator;        /* It has an ETag or a Last-Modified. */
    bool has_date;
    bool has_content_type;
    bool has_file;                 /* The body came, or will come, from a file. */
    struct evo_http_bytes headers; /* In wire format, followed by a NUL. */
    /* Connection and Proxy-Connection, which evhttp reads: alternating NUL-terminated names and
     * values. */
    struct evo_http_bytes connection_headers;
    struct evo_http_bytes body;
    /* The part of a file body that follows `body`. */
    struct evo_http_file_part unread;
};

void evo_http_response_clear(evo_http_response *response);

/* Compares `text` case-insensitively with `lowercase`. The first letter is checked inline, since
 * most header names differ there. */
static inline bool evo_http_equals_lowercase(const char *text, const char *lowercase)
{
    return (*text | ('a' - 'A')) == *lowercase && evutil_ascii_strcasecmp(text, lowercase) == 0;
}

/* Logs "function: message", and evaluates to -EINVAL. The message names the parameter and its
 * value. Each use has its own format string, and so its own rate limit. */
#define EVO_HTTP_LOG_INVALID(function, format, ...)                                                \
    (evo_log("%s: " format, (function), __VA_ARGS__), -EINVAL)
#define EVO_HTTP_LOG_NULL(function, parameter)                                                     \
    (evo_log("%s: " #parameter " is NULL", (function)), -EINVAL)

/* Returns 0, or -EINVAL if `response` already has a body. */
int evo_http_check_no_body(const evo_http_response *response, const char *function);

/* Returns 0, or -EINVAL if `timeout_ms` is neither a valid timeout nor EVO_FOREVER. */
static inline int evo_http_check_timeout(int64_t timeout_ms, const char *function)
{
    if (evo_is_timeout(timeout_ms) || timeout_ms == EVO_FOREVER)
        return 0;
    return EVO_HTTP_LOG_INVALID(
        function, "timeout_ms is %" PRId64 ", a duration that exceeds EVO_MAX_DURATION_MS",
        timeout_ms);
}

#endif
