/* Parses requests and formats replies in RESP 2, the Redis protocol. */
#ifndef KVSERVER_RESP_H
#define KVSERVER_RESP_H

#include <event2/buffer.h>
#include <stdbool.h>

enum {
    MAX_REQUEST_SIZE = 1024 * 1024, /* The total length of a request's arguments. */
    MAX_ARGUMENT_COUNT = 1024,      /* Includes the command name. */
    MAX_LINE_LENGTH = 4096          /* Of an inline command or a header, without its CRLF. */
};

/* A heap-allocated binary string. A NUL follows its `length` bytes. NULL `data` means no value. */
struct bytes {
    char *data;
    size_t length;
};

struct request {
    struct bytes *arguments;
    size_t argument_count;
};

/* Zero-initialize a parser, and call free_request() on its `request` when you discard it. */
struct parser {
    struct request request; /* The arguments that have been parsed so far. */
    size_t request_size;    /* The total of the argument lengths declared so far. */
    size_t remaining_count; /* The number of array elements that have not been parsed. */
    size_t bulk_length;     /* The length of the next element, if `has_bulk_length`. */
    bool has_bulk_length;
    const char *error; /* Set with PARSE_ERROR. The parser cannot be used afterwards. */
};

enum parse_result { PARSE_INCOMPLETE, PARSE_COMPLETE, PARSE_ERROR };

/* Consumes `input` up to the end of one request, which is an array of bulk strings or an inline
 * command. On PARSE_COMPLETE the caller owns `*request`, which has at least one argument. */
enum parse_result parse_request(struct parser *parser, struct evbuffer *input,
                                struct request *request);
void free_request(struct request *request);

/* The result's `data` is NULL if allocation fails. */
struct bytes copy_bytes(const void *data, size_t length);

/* Appends a bulk string, or nil if `data` is NULL. Returns false if allocation fails. */
bool add_bulk_string(struct evbuffer *output, const void *data, size_t length);

#endif
