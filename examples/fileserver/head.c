#include "head.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define BAD_REQUEST(cause) "400 Bad Request: " cause

struct span {
    const char *start;
    const char *end;
};

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static struct span trim_blanks(const char *start, const char *end)
{
    while (start < end && is_blank(*start))
        start++;
    while (start < end && is_blank(end[-1]))
        end--;
    return (struct span){start, end};
}

static bool is_equal_ignoring_case(struct span text, const char *word)
{
    size_t length = strlen(word);
    return (size_t)(text.end - text.start) == length && strncasecmp(text.start, word, length) == 0;
}

/* Each skip_ function returns a pointer to the first byte that does not match. */
static const char *skip_name(const char *cursor, const char *end, const char *punctuation)
{
    while (cursor < end && (isalnum((unsigned char)*cursor) || strchr(punctuation, *cursor)))
        cursor++;
    return cursor;
}

static const char *skip_byte_range(const char *cursor, const char *end, char min_byte,
                                   char max_byte)
{
    while (cursor < end && *cursor >= min_byte && *cursor <= max_byte)
        cursor++;
    return cursor;
}

static const char *skip_token(struct span line)
{
    return skip_name(line.start, line.end, "-!#$%&'*+.^_`|~");
}

/* Removes and returns the first element of the comma-separated `list`. */
static struct span pop_list_element(struct span *list)
{
    const char *comma = memchr(list->start, ',', (size_t)(list->end - list->start));
    struct span element = trim_blanks(list->start, comma ? comma : list->end);
    list->start = comma ? comma + 1 : list->end;
    return element;
}

/* Each parse_ function returns the text of an error response, or NULL on success. */
static const char *parse_request_line(struct head *head, struct span line)
{
    static const char protocol[] = " HTTP/";
    const size_t version_length = sizeof " HTTP/1.1" - 1;
    const char *space = skip_token(line);
    if (space == line.start || (size_t)(line.end - space) < version_length + 2 || *space != ' ')
        return BAD_REQUEST("the request line is malformed");
    head->is_head_method = strncmp(line.start, "HEAD ", strlen("HEAD ")) == 0;
    const char *version = line.end - strlen("1.1");
    if (memcmp(line.end - version_length, protocol, strlen(protocol)) != 0 ||
        !isdigit((unsigned char)version[0]) || version[1] != '.' ||
        !isdigit((unsigned char)version[2]))
        return BAD_REQUEST("the request line does not end in a version of HTTP");
    head->is_http_1_0 = version[2] == '0';
    return version[0] == '1' ? NULL : "505 HTTP Version Not Supported: use HTTP/1.1";
}

static const char *parse_host(struct head *head, struct span value)
{
    if (head->has_host)
        return BAD_REQUEST("Host is repeated");
    head->has_host = true;
    const char *cursor = skip_name(value.start, value.end, ".-_~%!$&'()*+,;=");
    if (cursor == value.start && cursor < value.end && *cursor == '[') {
        const char *address_end = skip_name(cursor + 1, value.end, ":.-_~%");
        cursor = address_end < value.end && *address_end == ']' ? address_end + 1 : cursor;
    }
    if (cursor < value.end && *cursor == ':')
        cursor = skip_byte_range(cursor + 1, value.end, '0', '9');
    return cursor == value.end ? NULL : BAD_REQUEST("Host is not a host and a port");
}

static const char *parse_content_length(struct head *head, struct span value)
{
    if (value.start == value.end || skip_byte_range(value.start, value.end, '0', '9') != value.end)
        return BAD_REQUEST("Content-Length is not a number");
    head->has_body = skip_byte_range(value.start, value.end, '0', '0') != value.end;
    return NULL;
}

static const char *parse_transfer_encoding(struct head *head, struct span value)
{
    if (head->is_http_1_0)
        return BAD_REQUEST("HTTP/1.0 has no Transfer-Encoding");
    head->has_body = head->is_chunked = is_equal_ignoring_case(value, "chunked");
    struct span last_coding = pop_list_element(&value);
    while (value.start < value.end)
        last_coding = pop_list_element(&value);
    if (!is_equal_ignoring_case(last_coding, "chunked"))
        return BAD_REQUEST("Transfer-Encoding does not end in chunked");
    return head->is_chunked ? NULL : "501 Not Implemented: the only Transfer-Encoding is chunked";
}

static void parse_connection_options(struct head *head, struct span value)
{
    while (value.start < value.end) {
        struct span option = pop_list_element(&value);
        head->has_close_option |= is_equal_ignoring_case(option, "close");
        head->has_keep_alive_option |= is_equal_ignoring_case(option, "keep-alive");
    }
}

static const char *parse_header(struct head *head, struct span line)
{
    struct span name = {line.start, skip_token(line)};
    if (name.end == line.start || name.end == line.end || *name.end != ':')
        return BAD_REQUEST("a header does not start with a name and a colon");
    struct span value = trim_blanks(name.end + 1, line.end);
    if (is_equal_ignoring_case(name, "Host"))
        return parse_host(head, value);
    if (is_equal_ignoring_case(name, "Connection"))
        parse_connection_options(head, value);
    bool is_length = is_equal_ignoring_case(name, "Content-Length");
    if (!is_length && !is_equal_ignoring_case(name, "Transfer-Encoding"))
        return NULL;
    if (head->has_framing)
        return BAD_REQUEST("more than one Content-Length or Transfer-Encoding");
    head->has_framing = true;
    return is_length ? parse_content_length(head, value) : parse_transfer_encoding(head, value);
}

static const char *parse_line(struct head *head, struct span line)
{
    if (head->is_complete)
        return ++head->header_count > MAX_HEADER_COUNT
                   ? "413 Content Too Large: the chunked body has too many lines"
                   : NULL;
    if (line.start < line.end && line.end[-1] == '\r')
        line.end--;
    for (const char *cursor = line.start; cursor < line.end; cursor++) {
        if (iscntrl((unsigned char)*cursor) && *cursor != '\t')
            return BAD_REQUEST("a line contains a control character");
    }
    if (head->size == 0)
        return parse_request_line(head, line);
    if (line.start == line.end) {
        head->is_complete = true;
        return head->has_host || head->is_http_1_0 ? NULL : BAD_REQUEST("Host is missing");
    }
    if (++head->header_count > MAX_HEADER_COUNT)
        return "431 Request Header Fields Too Large: too many header fields";
    return parse_header(head, line);
}

size_t head_skip_empty_lines(const char *text, size_t length)
{
    size_t skipped_length = 0;
    for (;;) {
        size_t newline = skipped_length + (skipped_length < length && text[skipped_length] == '\r');
        if (newline == length || text[newline] != '\n')
            return skipped_length;
        skipped_length = newline + 1;
    }
}

size_t head_parse(struct head *head, const char *text, size_t length, size_t max_size)
{
    size_t consumed_length = 0;
    while (!head->error_text && (!head->is_complete || head->is_chunked)) {
        const char *newline = memchr(text + consumed_length, '\n', length - consumed_length);
        size_t line_size = (newline ? (size_t)(newline - text) + 1 : length) - consumed_length;
        if (!head->is_complete && head->size + line_size > max_size) {
            head->error_text =
                head->size ? "431 Request Header Fields Too Large: the head exceeds the size limit"
                           : "414 URI Too Long: the request line exceeds the size limit";
        } else if (newline) {
            head->error_text = parse_line(head, (struct span){text + consumed_length, newline});
            head->size += line_size;
            consumed_length += line_size;
        } else {
            break;
        }
    }
    return consumed_length;
}

bool head_is_persistent(const struct head *head)
{
    return !head->has_close_option && (!head->is_http_1_0 || head->has_keep_alive_option);
}
