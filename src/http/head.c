/* Writes the head without evhttp, which would use three allocations and a printf() for each header,
 * and replace the connection's callbacks. Only the headers that evhttp reads after the reply, and
 * Content-Length for an access log, are added to the request's output headers. */
#include "http/head.h"

#include "http/socket.h"
#include "util/libevent_private.h"

#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>
#include <string.h>
#include <time.h>

enum { DECIMAL_BUFFER_SIZE = sizeof "18446744073709551615" };

/* Buffers text, because each addition to `output` runs that evbuffer's callbacks. */
struct head_writer {
    struct evbuffer *output;
    bool has_failed;
    size_t length;
    char text[1024];
};

static void flush_writer(struct head_writer *writer)
{
    writer->has_failed =
        writer->has_failed || evbuffer_add(writer->output, writer->text, writer->length);
    writer->length = 0;
}

static inline void write_bytes(struct head_writer *writer, const char *text, size_t length)
{
    if (length > sizeof writer->text - writer->length) {
        flush_writer(writer);
        writer->has_failed = writer->has_failed || evbuffer_add(writer->output, text, length);
        return;
    }
    memcpy(writer->text + writer->length, text, length);
    writer->length += length;
}

static inline void write_string(struct head_writer *writer, const char *text)
{
    write_bytes(writer, text, strlen(text));
}

static void write_header(struct head_writer *writer, const char *name, const char *value)
{
    write_string(writer, name);
    write_string(writer, ": ");
    write_string(writer, value);
    write_string(writer, "\r\n");
}

static const char *format_decimal(uint64_t number, char text[DECIMAL_BUFFER_SIZE])
{
    char *start = text + DECIMAL_BUFFER_SIZE - 1;
    *start = '\0';
    do
        *--start = (char)('0' + number % 10);
    while (number /= 10);
    return start;
}

static const char *get_current_date(void)
{
    static _Thread_local time_t formatted_time;
    static _Thread_local char text[sizeof "Sun, 06 Nov 1994 08:49:37 GMT"];
    time_t now = time(NULL);
    if (now != formatted_time || !*text)
        evutil_date_rfc1123(text, sizeof text, NULL);
    formatted_time = now;
    return text;
}

int evo_http_add_number(struct evkeyvalq *headers, const char *name, uint64_t number)
{
    char text[DECIMAL_BUFFER_SIZE];
    return evhttp_add_header(headers, name, format_decimal(number, text));
}

void evo_http_remove_headers(struct evkeyvalq *headers, const char *name)
{
    while (evhttp_remove_header(headers, name) == 0)
        continue;
}

static bool code_allows_body(int code)
{
    return code != HTTP_NOCONTENT && code != HTTP_NOTMODIFIED;
}

bool evo_http_sends_body(const evo_http_response *response)
{
    return !response->is_head_request && code_allows_body(response->code);
}

bool evo_http_is_chunked(struct evhttp_request *request, const evo_http_response *response,
                         uint64_t length)
{
    return length == EVO_HTTP_UNKNOWN_LENGTH && evo_http_sends_body(response) &&
           !evo_libevent_is_http_1_0(request) &&
           evhttp_request_get_command(request) != EVHTTP_REQ_CONNECT;
}

static void write_status_line(struct head_writer *writer, struct evhttp_request *request, int code,
                              size_t sent_prefix_length)
{
    char number[DECIMAL_BUFFER_SIZE];
    evo_libevent_set_reply_code(request, code);
    const char *reason_phrase = evhttp_request_get_response_code_line(request);
    write_string(writer, &"HTTP/"[sent_prefix_length]);
    write_string(writer, evo_libevent_is_http_1_0(request) ? "1.0 " : "1.1 ");
    write_string(writer, format_decimal((uint64_t)code, number));
    write_string(writer, " ");
    write_string(writer, reason_phrase ? reason_phrase : "");
    write_string(writer, "\r\n");
}

/* Returns the string after `text` in evo_http_response.connection_headers. */
static const char *skip_string(const char *text)
{
    return text + strlen(text) + 1;
}

static bool add_header_pairs(struct evkeyvalq *headers, const struct evo_http_bytes *pairs)
{
    for (size_t offset = 0; offset < pairs->length;) {
        const char *name = pairs->data + offset;
        if (evhttp_add_header(headers, name, skip_string(name)) != 0)
            return false;
        offset = (size_t)(skip_string(skip_string(name)) - pairs->data);
    }
    return true;
}

/* Returns true if the header is Connection, with "close" among its comma-separated options. */
static bool is_close_header(const char *name, const char *value)
{
    if (!evo_http_equals_lowercase(name, "connection"))
        return false;
    for (size_t length; *value; value += length) {
        value += strspn(value, ", \t");
        length = strcspn(value, ", \t");
        if (length == strlen("close") && evutil_ascii_strncasecmp(value, "close", length) == 0)
            return true;
    }
    return false;
}

static bool has_close_header(const struct evkeyvalq *headers)
{
    for (const struct evkeyval *header = headers->tqh_first; header;
         header = header->next.tqe_next) {
        if (is_close_header(header->key, header->value))
            return true;
    }
    return false;
}

static bool is_keep_alive(const char *value)
{
    return value && evo_http_equals_lowercase(value, "keep-alive");
}

/* Returns true wherever evhttp itself would close, so that the reply always announces the close. */
bool evo_http_requires_close(struct evhttp_request *request, const evo_http_response *response)
{
    const struct evkeyvalq *input = evhttp_request_get_input_headers(request);
    const struct evkeyvalq *output = evhttp_request_get_output_headers(request);
    if (has_close_header(input) || has_close_header(output))
        return true;
    const char *proxy_option = evhttp_find_header(output, "Proxy-Connection");
    const struct evo_http_bytes *pairs = &response->connection_headers;
    for (size_t offset = 0; offset < pairs->length;) {
        const char *name = pairs->data + offset;
        const char *value = skip_string(name);
        if (is_close_header(name, value))
            return true;
        if (!proxy_option && evo_http_equals_lowercase(name, "proxy-connection"))
            proxy_option = value;
        offset = (size_t)(skip_string(value) - pairs->data);
    }
    if (evo_libevent_is_for_proxy(request) &&
        !(is_keep_alive(proxy_option) &&
          is_keep_alive(evhttp_find_header(input, "Proxy-Connection"))))
        return true;
    if (!evo_libevent_is_http_1_0(request))
        return false;
    const char *option = evhttp_find_header(input, "Connection");
    return !option || evutil_ascii_strncasecmp(option, "keep-alive", strlen("keep-alive")) != 0;
}

static bool add_connection_header(struct evhttp_request *request, const evo_http_response *response,
                                  bool closes_connection)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    if (closes_connection) {
        evo_http_remove_headers(headers, "Connection");
        evo_http_remove_headers(headers, "Proxy-Connection");
        return evhttp_add_header(headers, "Connection", "close") == 0;
    }
    return add_header_pairs(headers, &response->connection_headers) &&
           (!evo_libevent_is_http_1_0(request) || evhttp_find_header(headers, "Connection") ||
            evhttp_add_header(headers, "Connection", "keep-alive") == 0);
}

static bool add_framing_headers(struct evhttp_request *request, const evo_http_response *response,
                                uint64_t length)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evo_http_remove_headers(headers, "Transfer-Encoding");
    /* A 304 may state the length of the cached body (RFC 9110, 8.6). */
    if (response->code != HTTP_NOTMODIFIED)
        evo_http_remove_headers(headers, "Content-Length");
    if (!code_allows_body(response->code))
        return true;
    if (length != EVO_HTTP_UNKNOWN_LENGTH)
        return evo_http_add_number(headers, "Content-Length", length) == 0;
    return !evo_http_is_chunked(request, response, length) ||
           evhttp_add_header(headers, "Transfer-Encoding", "chunked") == 0;
}

#define WITH_LENGTH(literal) (literal), sizeof(literal) - 1

/* Response headers whose value is not a list, so that a reply may have only one of each (RFC 9110,
 * 5.3). In lower case. */
static const struct {
    const char *text;
    size_t length;
} singleton_names[] = {
    {WITH_LENGTH("access-control-allow-credentials")},
    {WITH_LENGTH("access-control-allow-origin")},
    {WITH_LENGTH("access-control-max-age")},
    {WITH_LENGTH("age")},
    {WITH_LENGTH("content-disposition")},
    {WITH_LENGTH("content-location")},
    {WITH_LENGTH("content-range")},
    {WITH_LENGTH("content-type")},
    {WITH_LENGTH("date")},
    {WITH_LENGTH("etag")},
    {WITH_LENGTH("expires")},
    {WITH_LENGTH("last-modified")},
    {WITH_LENGTH("location")},
    {WITH_LENGTH("retry-after")},
    {WITH_LENGTH("server")},
    {WITH_LENGTH("strict-transport-security")},
    {WITH_LENGTH("x-frame-options")},
};

enum { SINGLETON_COUNT = sizeof singleton_names / sizeof *singleton_names };

/* Returns the index in `singleton_names` of the header name at `name`, which ends at ':' or NUL;
 * or SINGLETON_COUNT. */
static size_t find_singleton(const char *name)
{
    size_t length = strcspn(name, ":");
    for (size_t index = 0; index < SINGLETON_COUNT; index++) {
        const char *candidate = singleton_names[index].text;
        if (singleton_names[index].length == length && (*name | ('a' - 'A')) == *candidate &&
            evutil_ascii_strncasecmp(name, candidate, length) == 0)
            return index;
    }
    return SINGLETON_COUNT;
}

/* Returns true if `name` is a singleton header that has occurred before. */
static bool record_occurrence(const char *name, const char *last_occurrences[])
{
    size_t index = find_singleton(name);
    if (index == SINGLETON_COUNT)
        return false;
    bool is_repeated = last_occurrences[index] != NULL;
    last_occurrences[index] = name;
    return is_repeated;
}

static bool is_overridden(const char *name, const char *const last_occurrences[])
{
    size_t index = find_singleton(name);
    return index < SINGLETON_COUNT && last_occurrences[index] != name;
}

static const char *skip_line(const char *line)
{
    return strchr(line, '\n') + 1;
}

/* Writes `headers` and then the lines in `lines`, with only the last of each singleton header. */
static void write_headers(struct head_writer *writer, const struct evkeyvalq *headers,
                          const char *lines)
{
    const char *last_occurrences[SINGLETON_COUNT] = {0};
    bool has_repeat = false;
    for (const struct evkeyval *header = headers->tqh_first; header; header = header->next.tqe_next)
        has_repeat |= record_occurrence(header->key, last_occurrences);
    for (const char *line = lines; *line; line = skip_line(line))
        has_repeat |= record_occurrence(line, last_occurrences);

    for (const struct evkeyval *header = headers->tqh_first; header;
         header = header->next.tqe_next) {
        if (!has_repeat || !is_overridden(header->key, last_occurrences))
            write_header(writer, header->key, header->value);
    }
    for (const char *line = lines; *line; line = skip_line(line)) {
        if (!has_repeat || !is_overridden(line, last_occurrences))
            write_bytes(writer, line, (size_t)(skip_line(line) - line));
    }
}

int evo_http_write_head(struct evhttp_request *request, const evo_http_response *response,
                        uint64_t length, size_t sent_prefix_length, bool closes_connection)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    bool needs_date = !response->has_date && !evhttp_find_header(headers, "Date");
    bool needs_content_type = !response->has_content_type && code_allows_body(response->code) &&
                              !evhttp_find_header(headers, "Content-Type");
    if (!add_connection_header(request, response, closes_connection) ||
        !add_framing_headers(request, response, length))
        return -ENOMEM;

    struct head_writer writer = {.output = bufferevent_get_output(evo_http_get_socket(request))};
    write_status_line(&writer, request, response->code, sent_prefix_length);
    if (needs_date)
        write_header(&writer, "Date", get_current_date());
    /* evhttp's default is text/html, in which text from the client could be interpreted as
     * markup. */
    if (needs_content_type)
        write_header(&writer, "Content-Type", "text/plain; charset=utf-8");
    write_headers(&writer, headers, response->headers.length ? response->headers.data : "");
    write_string(&writer, "\r\n");
    flush_writer(&writer);
    return writer.has_failed ? -ENOMEM : 0;
}
