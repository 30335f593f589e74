/* Copies a request, so that workers can read it without calling libevent. */
#include "http/snapshot.h"

#include "util/libevent_private.h"

#include <ctype.h>
#include <errno.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <stdlib.h>
#include <string.h>

struct snapshot {
    evo_http_request request;
    evo_http_field fields[]; /* Headers, then query parameters. Their strings follow this array. */
};

/* Appends strings to a snapshot that was allocated with enough space for all of them. */
struct string_writer {
    char *next;
    int status;
};

static const char *get_method_name(enum evhttp_cmd_type method)
{
    static const char *const names[] = {EVO_LIBEVENT_METHODS};
    for (size_t bit = 0; bit < sizeof names / sizeof *names; bit++) {
        if ((unsigned)method == 1U << bit)
            return names[bit];
    }
    return "";
}

/* For a Unix socket, libevent 2.1 returns "localhost" and 2.2 returns NULL. */
static const char *get_peer_address(struct evhttp_request *request)
{
    const char *address = NULL;
    /* The cast is for libevent 2.1, which takes a char **. */
    evhttp_connection_get_peer(evhttp_request_get_connection(request), (void *)&address,
                               &(ev_uint16_t){0});
    return address ? address : "localhost";
}

/* libevent parses "//a/b" as the host "a" and the path "/b", so `uri` is used only for an
 * absolute URI. */
static const char *find_path(const char *target, const struct evhttp_uri *uri)
{
    if (target[0] == '/')
        return target;
    const char *path = evhttp_uri_get_path(uri);
    return path && *path ? path : "/";
}

static char *append_bytes(struct string_writer *writer, const char *text, size_t length)
{
    char *copy = memcpy(writer->next, text, length);
    copy[length] = '\0';
    writer->next += length + 1;
    return copy;
}

static const char *append_string(struct string_writer *writer, const char *text)
{
    return append_bytes(writer, text, strlen(text));
}

/* Percent-decodes `text`. evhttp_uridecode() is unsuitable because it returns memory from
 * libevent's allocator, which no public function frees. */
static const char *append_decoded(struct string_writer *writer, const char *text, size_t length,
                                  bool plus_is_space)
{
    char *copy = append_bytes(writer, text, length);
    char *output = copy;
    for (const char *input = copy; *input; input++, output++) {
        *output = *input;
        if (*input == '+' && plus_is_space) {
            *output = ' ';
        } else if (*input == '%' && isxdigit((unsigned char)input[1]) &&
                   isxdigit((unsigned char)input[2])) {
            *output = (char)strtol((char[]){input[1], input[2], '\0'}, NULL, 16);
            input += 2;
        }
        if (*output == '\0')
            writer->status = -EILSEQ;
    }
    *output = '\0';
    return copy;
}

/* Returns the number of `params`. evhttp_parse_query_str() is unsuitable because it rejects the
 * whole query if one name has no value. */
static size_t parse_query_params(struct string_writer *writer, const char *query,
                                 evo_http_field *params)
{
    size_t count = 0;
    while (*(query += strspn(query, "&"))) {
        const char *end = query + strcspn(query, "&");
        size_t name_length = strcspn(query, "&=");
        const char *value = query + name_length + (query[name_length] == '=');
        params[count].name = append_decoded(writer, query, name_length, true);
        params[count++].value = append_decoded(writer, value, (size_t)(end - value), true);
        query = end;
    }
    return count;
}

static size_t count_max_params(const char *query)
{
    size_t count = *query != '\0';
    for (; *query; query++)
        count += *query == '&';
    return count;
}

int evo_http_copy_request(struct evhttp_request *source, evo_http_request **copy)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(source);
    const struct evkeyval *first_header = evhttp_request_get_input_headers(source)->tqh_first;
    evo_http_request request = {
        .method = get_method_name(evhttp_request_get_command(source)),
        .target = evhttp_request_get_uri(source),
        .query = evhttp_uri_get_query(uri) ? evhttp_uri_get_query(uri) : "",
        .peer = get_peer_address(source),
        .body = "",
    };
    const char *path = find_path(request.target, uri);
    size_t path_length = strcspn(path, "?#");
    size_t max_param_count = count_max_params(request.query);

    size_t text_size = (strlen(request.target) + 1) + (path_length + 1) +
                       (strlen(request.query) + 1) + (strlen(request.query) + 2 * max_param_count) +
                       (strlen(request.peer) + 1);
    for (const struct evkeyval *header = first_header; header; header = header->next.tqe_next) {
        text_size += strlen(header->key) + strlen(header->value) + 2;
        request.header_count++;
    }
    size_t field_count = request.header_count + max_param_count;
    struct snapshot *snapshot =
        malloc(sizeof *snapshot + field_count * sizeof *snapshot->fields + text_size);
    if (!snapshot)
        return -ENOMEM;

    struct string_writer writer = {.next = (char *)(snapshot->fields + field_count)};
    evo_http_field *field = snapshot->fields;
    request.headers = field;
    for (const struct evkeyval *header = first_header; header;
         header = header->next.tqe_next, field++) {
        field->name = append_string(&writer, header->key);
        field->value = append_string(&writer, header->value);
    }
    request.params = field;
    request.param_count = parse_query_params(&writer, request.query, field);
    request.path = append_decoded(&writer, path, path_length, false);
    request.target = append_string(&writer, request.target);
    request.query = append_string(&writer, request.query);
    request.peer = append_string(&writer, request.peer);

    if (writer.status) {
        free(snapshot);
        return writer.status;
    }
    snapshot->request = request;
    *copy = &snapshot->request;
    return 0;
}

static const char *find_field(const evo_http_field *fields, size_t count, const char *name,
                              int (*compare)(const char *, const char *))
{
    for (size_t i = 0; name && i < count; i++) {
        if (compare(fields[i].name, name) == 0)
            return fields[i].value;
    }
    return NULL;
}

const char *evo_http_header(const evo_http_request *request, const char *name)
{
    if (!request)
        return NULL;
    return find_field(request->headers, request->header_count, name, evutil_ascii_strcasecmp);
}

const char *evo_http_param(const evo_http_request *request, const char *name)
{
    return request ? find_field(request->params, request->param_count, name, strcmp) : NULL;
}
