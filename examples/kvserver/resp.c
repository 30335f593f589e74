#include "resp.h"

#include <stdlib.h>
#include <string.h>

struct bytes copy_bytes(const void *data, size_t length)
{
    struct bytes copy = {calloc(1, length + 1), length};
    if (copy.data && length > 0)
        memcpy(copy.data, data, length);
    return copy;
}

void free_request(struct request *request)
{
    for (size_t i = 0; i < request->argument_count; i++)
        free(request->arguments[i].data);
    free(request->arguments);
    *request = (struct request){0};
}

/* The static functions below return true if parsing can continue. They return false if `input` is
 * incomplete, or after setting `parser->error`. */
static bool set_error(struct parser *parser, const char *message)
{
    parser->error = message;
    return false;
}

static bool add_argument(struct parser *parser, const char *data, size_t length)
{
    struct request *request = &parser->request;
    if (request->argument_count == MAX_ARGUMENT_COUNT)
        return set_error(parser, "Protocol error: the request has more than 1024 arguments");
    struct bytes *arguments =
        realloc(request->arguments, (request->argument_count + 1) * sizeof *arguments);
    if (!arguments)
        return set_error(parser, "out of memory");
    request->arguments = arguments;
    arguments[request->argument_count] = copy_bytes(data, length);
    return arguments[request->argument_count++].data || set_error(parser, "out of memory");
}

/* Returns the decimal number after the type byte of `line`, or -1 if it is not from 0 to `max`. */
static long parse_length(const char *line, size_t line_length, long max)
{
    long length = 0;
    for (size_t i = 1; i < line_length; i++) {
        if (line[i] < '0' || line[i] > '9' || (length = length * 10 + (line[i] - '0')) > max)
            return -1;
    }
    return line_length > 1 ? length : -1;
}

static bool parse_array_header(struct parser *parser, const char *line, size_t line_length)
{
    long count = parse_length(line, line_length, MAX_ARGUMENT_COUNT);
    if (count < 0)
        return set_error(parser, "Protocol error: the array length must be from 0 to 1024");
    parser->remaining_count = (size_t)count;
    return true;
}

static bool parse_bulk_header(struct parser *parser, const char *line, size_t line_length)
{
    if (line[0] != '$')
        return set_error(parser, "Protocol error: an array element must start with '$'");
    long length = parse_length(line, line_length, MAX_REQUEST_SIZE - (long)parser->request_size);
    if (length < 0)
        return set_error(parser, "Protocol error: bulk lengths must total from 0 to 1048576");
    parser->bulk_length = (size_t)length;
    parser->request_size += (size_t)length;
    parser->has_bulk_length = true;
    return true;
}

static bool parse_inline_command(struct parser *parser, const char *line, size_t line_length)
{
    if (memchr(line, '"', line_length) || memchr(line, '\'', line_length))
        return set_error(parser, "Protocol error: inline commands do not support quotes");
    for (size_t start = 0, end = 0; end <= line_length; end++) {
        if (end < line_length && line[end] != ' ' && line[end] != '\t')
            continue;
        if (end > start && !add_argument(parser, line + start, end - start))
            return false;
        start = end + 1;
    }
    return true;
}

static bool parse_line(struct parser *parser, struct evbuffer *input)
{
    size_t length;
    char *line = evbuffer_readln(input, &length, EVBUFFER_EOL_CRLF);
    bool can_continue;
    /* An incomplete line may end with the CR of its terminator. */
    if (line ? length > MAX_LINE_LENGTH : evbuffer_get_length(input) > MAX_LINE_LENGTH + 1)
        can_continue = set_error(parser, "Protocol error: the line is longer than 4096 bytes");
    else if (!line)
        can_continue = false;
    else if (parser->remaining_count > 0)
        can_continue = parse_bulk_header(parser, line, length);
    else if (line[0] == '*')
        can_continue = parse_array_header(parser, line, length);
    else
        can_continue = parse_inline_command(parser, line, length);
    free(line);
    return can_continue;
}

static bool parse_bulk_string(struct parser *parser, struct evbuffer *input)
{
    size_t length = parser->bulk_length;
    if (evbuffer_get_length(input) < length + 2)
        return false;
    const char *data = (const char *)evbuffer_pullup(input, (ev_ssize_t)length + 2);
    if (!data)
        return set_error(parser, "out of memory");
    if (memcmp(data + length, "\r\n", 2) != 0)
        return set_error(parser, "Protocol error: a bulk string must end with CRLF");
    parser->has_bulk_length = false;
    parser->remaining_count--;
    return add_argument(parser, data, length) && evbuffer_drain(input, length + 2) == 0;
}

enum parse_result parse_request(struct parser *parser, struct evbuffer *input,
                                struct request *request)
{
    while (parser->remaining_count > 0 || parser->request.argument_count == 0) {
        if (!(parser->has_bulk_length ? parse_bulk_string : parse_line)(parser, input))
            return parser->error ? PARSE_ERROR : PARSE_INCOMPLETE;
    }
    *request = parser->request;
    *parser = (struct parser){0};
    return PARSE_COMPLETE;
}

bool add_bulk_string(struct evbuffer *output, const void *data, size_t length)
{
    if (!data)
        return evbuffer_add(output, "$-1\r\n", 5) == 0;
    return evbuffer_add_printf(output, "$%zu\r\n", length) > 0 &&
           evbuffer_add(output, data, length) == 0 && evbuffer_add(output, "\r\n", 2) == 0;
}
