/* Builds a response in plain memory, so that workers never call libevent. */
#include "http/response.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INITIAL_CAPACITY = 256 };

static int get_response_status(const evo_http_response *response, const char *function)
{
    return response ? response->status : EVO_HTTP_LOG_NULL(function, response);
}

static int record_status(evo_http_response *response, int status)
{
    response->status = status;
    return status;
}

/* Grows `bytes` to fit `extra_length` more bytes. Returns a pointer to the free space, or NULL. */
static char *reserve_bytes(struct evo_http_bytes *bytes, size_t extra_length)
{
    if (extra_length > SIZE_MAX / 2 - bytes->length)
        return NULL;
    size_t required_capacity = bytes->length + extra_length;
    if (!bytes->data || required_capacity > bytes->capacity) {
        size_t doubled_capacity = bytes->data ? 2 * bytes->capacity : INITIAL_CAPACITY;
        size_t capacity =
            required_capacity > doubled_capacity ? required_capacity : doubled_capacity;
        char *data = realloc(bytes->data, capacity);
        if (!data)
            return NULL;
        bytes->data = data;
        bytes->capacity = capacity;
    }
    return bytes->data + bytes->length;
}

static int append_data(struct evo_http_bytes *bytes, const void *data, size_t length)
{
    char *destination = reserve_bytes(bytes, length);
    if (!destination)
        return -ENOMEM;
    memcpy(destination, data, length);
    bytes->length += length;
    return 0;
}

static int append_header_line(struct evo_http_bytes *bytes, const char *name, const char *value)
{
    char *destination = reserve_bytes(bytes, strlen(name) + strlen(value) + sizeof ": \r\n");
    if (!destination)
        return -ENOMEM;
    char *end = stpcpy(stpcpy(stpcpy(stpcpy(destination, name), ": "), value), "\r\n");
    bytes->length += (size_t)(end - destination);
    return 0;
}

static bool is_token(const char *name)
{
    for (const char *cursor = name; *cursor; cursor++) {
        bool is_letter = (*cursor >= 'a' && *cursor <= 'z') || (*cursor >= 'A' && *cursor <= 'Z');
        if (!is_letter && *cursor != '-' && !strchr("0123456789!#$%&'*+.^_`|~", *cursor))
            return false;
    }
    return *name != '\0';
}

static int check_header(const char *name, const char *value, const char *function)
{
    if (!name)
        return EVO_HTTP_LOG_NULL(function, name);
    if (!value)
        return EVO_HTTP_LOG_INVALID(function, "value is NULL for name \"%.100s\"", name);
    if (!is_token(name))
        return EVO_HTTP_LOG_INVALID(function, "name is \"%.100s\", which is not an HTTP token",
                                    name);
    if (evo_http_equals_lowercase(name, "content-length") ||
        evo_http_equals_lowercase(name, "transfer-encoding"))
        return EVO_HTTP_LOG_INVALID(
            function, "name is \"%s\", a header that only the library may write", name);
    /* The message omits the rest of `value`, which may be a secret such as a cookie. */
    for (size_t index = 0; value[index]; index++) {
        unsigned char byte = (unsigned char)value[index];
        if ((byte < ' ' && byte != '\t') || byte == 0x7f)
            return EVO_HTTP_LOG_INVALID(
                function, "value[%zu] is the control character 0x%02x, for name \"%.100s\"", index,
                byte, name);
    }
    return 0;
}

int evo_http_set_code(evo_http_response *response, int code)
{
    int status = get_response_status(response, __func__);
    if (status)
        return status;
    if (code < 200 || code > 599)
        return record_status(
            response,
            EVO_HTTP_LOG_INVALID(__func__, "code is %d, but must be from 200 to 599", code));
    response->code = code;
    return 0;
}

int evo_http_add_header(evo_http_response *response, const char *name, const char *value)
{
    int status = get_response_status(response, __func__);
    if (status)
        return status;
    status = check_header(name, value, __func__);
    if (status)
        return record_status(response, status);
    response->has_validator |=
        evo_http_equals_lowercase(name, "etag") || evo_http_equals_lowercase(name, "last-modified");
    response->has_date |= evo_http_equals_lowercase(name, "date");
    response->has_content_type |= evo_http_equals_lowercase(name, "content-type");
    if (!evo_http_equals_lowercase(name, "connection") &&
        !evo_http_equals_lowercase(name, "proxy-connection"))
        return record_status(response, append_header_line(&response->headers, name, value));
    struct evo_http_bytes *pairs = &response->connection_headers;
    status = append_data(pairs, name, strlen(name) + 1);
    return record_status(response, status ? status : append_data(pairs, value, strlen(value) + 1));
}

static int check_append(evo_http_response *response, const char *function)
{
    int status = get_response_status(response, function);
    if (status || !response->has_file)
        return status;
    return record_status(
        response, EVO_HTTP_LOG_INVALID(function, "response %p already has a file as its body",
                                       (void *)response));
}

int evo_http_check_no_body(const evo_http_response *response, const char *function)
{
    if (!response->has_file && !response->body.length)
        return 0;
    return EVO_HTTP_LOG_INVALID(function, "response %p already has a body of %" PRIu64 " bytes",
                                (const void *)response,
                                response->body.length + response->unread.length);
}

int evo_http_write(evo_http_response *response, const void *data, size_t length)
{
    int status = check_append(response, __func__);
    if (status || !length)
        return status;
    if (!data)
        return record_status(
            response, EVO_HTTP_LOG_INVALID(__func__, "data is NULL, but length is %zu", length));
    return record_status(response, append_data(&response->body, data, length));
}

int evo_http_printf(evo_http_response *response, const char *format, ...)
{
    int status = check_append(response, __func__);
    if (status)
        return status;
    if (!format)
        return record_status(response, EVO_HTTP_LOG_NULL(__func__, format));
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        return record_status(response, -errno);
    status = append_data(&response->body, text, (size_t)length);
    free(text);
    return record_status(response, status);
}

int evo_http_set_file(evo_http_response *response, evo_pool *pool, evo_file *file, int64_t offset,
                      uint64_t length)
{
    int status = get_response_status(response, __func__);
    if (status)
        return status;
    if (!file)
        status = EVO_HTTP_LOG_NULL(__func__, file);
    else if (offset < 0 || length > (uint64_t)(INT64_MAX - offset))
        status = EVO_HTTP_LOG_INVALID(__func__,
                                      "offset is %" PRId64 " and length is %" PRIu64
                                      ", but the range must be within 0 to INT64_MAX",
                                      offset, length);
    else
        status = evo_http_check_no_body(response, __func__);
    if (status)
        return record_status(response, status);

    response->has_file = true;
    return record_status(response, evo_http_attach_file(response, pool, file, offset, length));
}

void evo_http_response_clear(evo_http_response *response)
{
    free(response->headers.data);
    free(response->connection_headers.data);
    free(response->body.data);
    evo_http_release_file(&response->unread);
}
