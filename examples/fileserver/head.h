/* Validates a request's head against RFC 9112, incrementally. evhttp's parser is not sufficient:
 * it stores any number of headers, treats a line that starts with NUL as the end of the head, and
 * reads only the first of a repeated header. A reverse proxy may interpret such a request
 * differently. */
#ifndef FILESERVER_HEAD_H
#define FILESERVER_HEAD_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_HEADER_COUNT = 100 };

/* The parser's state. Initialize it to zero. */
struct head {
    size_t size;
    int header_count;
    bool is_complete;
    const char *error_text; /* Such as "400 Bad Request: Host is missing", or NULL. */

    bool is_head_method;
    bool is_http_1_0;
    bool has_host;
    bool has_framing; /* Content-Length or Transfer-Encoding. */
    bool has_body;
    bool is_chunked;
    bool has_close_option;
    bool has_keep_alive_option;
};

/* Returns the length of the empty lines at the start of `text`, which a server skips (2.2). */
size_t head_skip_empty_lines(const char *text, size_t length);

/* Parses complete lines until the head is complete or rejected, and returns the number of bytes
 * consumed. Pass the remaining bytes again with the next input. After a chunked head it continues,
 * to count trailers as headers. */
size_t head_parse(struct head *head, const char *text, size_t length, size_t max_size);

/* Returns whether the client requests a persistent connection (9.3). */
bool head_is_persistent(const struct head *head);

#endif
