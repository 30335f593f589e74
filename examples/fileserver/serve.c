/* Responds to a request for a file. One task opens the file and reads its first chunk. */
#include "serve.h"

#include "protocol.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static const char index_name[] = "index.html";

enum { FILE_PATH_SIZE = PATH_SIZE + sizeof index_name };

struct resource {
    const char *path;
    uint64_t size;
    struct version version;
    evo_file *file;
    evo_pool *pool;
};

int serve_status_page(evo_http_response *response, int code, const char *text)
{
    evo_http_set_code(response, code);
    return evo_http_printf(response, "%d %s\n", code, text);
}

static int serve_open_error(evo_http_response *response, int error)
{
    switch (error) {
    case ENOENT:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
    case EXDEV: /* A symbolic link that leaves the root. */
    case ENXIO: /* A FIFO, socket or device. */
        return serve_status_page(response, 404, "Not Found");
    case EACCES:
    case EPERM:
        return serve_status_page(response, 403, "Forbidden");
    case EMFILE:
    case ENFILE:
        evo_log("cannot open a file, responding with 503: %s", evo_strerror(-error));
        return EVO_EFULL;
    case EAGAIN:
        return EVO_EFULL;
    default:
        return -error;
    }
}

static int redirect_to_directory(const evo_http_request *request, evo_http_response *response)
{
    char *url = path_build_directory_url(request->target);
    if (!url)
        return -ENOMEM;
    evo_http_add_header(response, "Location", url);
    free(url);
    return serve_status_page(response, 301, "Moved Permanently");
}

/* Caches the last result per thread, because date_format() takes a lock in libc. */
static const char *get_date_text(int64_t seconds)
{
    static _Thread_local int64_t cached_seconds;
    static _Thread_local char text[DATE_SIZE];
    if (seconds != cached_seconds || !text[0])
        date_format(seconds, text);
    cached_seconds = seconds;
    return text;
}

/* Joins the values of all headers called `name` with commas (RFC 9110, 5.3). Writes the result
 * at `*cursor`, advances `*cursor`, and returns the result, or NULL if there is no such header. */
static const char *join_header_values(const evo_http_request *request, const char *name,
                                      char **cursor)
{
    char *joined = NULL;
    for (size_t i = 0; i < request->header_count; i++) {
        const evo_http_field *header = &request->headers[i];
        if (strcasecmp(header->name, name) != 0)
            continue;
        if (joined)
            (*cursor)[-1] = ',';
        else
            joined = *cursor;
        *cursor = stpcpy(*cursor, header->value + strspn(header->value, " \t")) + 1;
    }
    return joined;
}

/* Fills `conditions` from the headers of `request`. Returns the block that contains the strings,
 * which the caller must free(), or NULL if there is no memory. */
static char *read_conditions(const evo_http_request *request, struct conditions *conditions)
{
    size_t size = 1;
    for (size_t i = 0; i < request->header_count; i++)
        size += strlen(request->headers[i].value) + 1;
    char *block = malloc(size);
    char *cursor = block;
    if (block) {
        conditions->if_match = join_header_values(request, "If-Match", &cursor);
        conditions->if_unmodified_since =
            join_header_values(request, "If-Unmodified-Since", &cursor);
        conditions->if_none_match = join_header_values(request, "If-None-Match", &cursor);
        conditions->if_modified_since = join_header_values(request, "If-Modified-Since", &cursor);
        conditions->if_range = join_header_values(request, "If-Range", &cursor);
        conditions->range = strcmp(request->method, "GET") == 0
                                ? join_header_values(request, "Range", &cursor)
                                : NULL;
    }
    return block;
}

static int serve_contents(const evo_http_request *request, evo_http_response *response,
                          const struct resource *resource)
{
    evo_http_add_header(response, "ETag", resource->version.etag);
    if (resource->version.date_is_final)
        evo_http_add_header(response, "Last-Modified", get_date_text(resource->version.date));
    struct conditions conditions;
    char *block = read_conditions(request, &conditions);
    if (!block)
        return -ENOMEM;
    enum condition_result result = conditions_evaluate(&conditions, &resource->version);
    struct range range;
    enum range_kind kind =
        range_parse(result == CONDITION_SEND ? conditions.range : NULL, resource->size, &range);
    free(block);
    if (result == CONDITION_NOT_MODIFIED)
        return evo_http_set_code(response, 304);
    if (result == CONDITION_FAILED)
        return serve_status_page(response, 412, "Precondition Failed");

    char text[80];
    switch (kind) {
    case RANGE_UNSATISFIABLE:
        snprintf(text, sizeof text, "bytes */%" PRIu64, resource->size);
        evo_http_add_header(response, "Content-Range", text);
        return serve_status_page(response, 416, "Range Not Satisfiable");
    case RANGE_PART:
        snprintf(text, sizeof text, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, range.offset,
                 range.offset + range.length - 1, resource->size);
        evo_http_add_header(response, "Content-Range", text);
        evo_http_set_code(response, 206);
        break;
    case RANGE_WHOLE:
        break;
    }
    evo_http_add_header(response, "Accept-Ranges", "bytes");
    evo_http_add_header(response, "Content-Type", get_content_type(resource->path));
    evo_http_add_header(response, "X-Content-Type-Options", "nosniff");
    return evo_http_set_file(response, resource->pool, resource->file, (int64_t)range.offset,
                             range.length);
}

int serve_file(evo_task *task, const evo_http_request *request, evo_http_response *response,
               void *arg)
{
    const struct serve_context *serve_context = arg;
    char path[FILE_PATH_SIZE];
    enum path_kind kind = path_normalize(request->path, path);
    if (kind == PATH_OUTSIDE)
        return serve_status_page(response, 400, "Bad Request: the path leaves the root");
    if (kind == PATH_TOO_LONG)
        return serve_status_page(response, 414, "URI Too Long");
    if (!serve_context->serves_dotfiles && path_is_hidden(path))
        return serve_open_error(response, ENOENT);
    if (kind == PATH_DIRECTORY)
        memcpy(path + strlen(path), index_name, sizeof index_name);
    evo_task_set_label(task, path);
    struct release release;
    evo_file *file = root_open(serve_context->root, path, &release);
    if (!file)
        return serve_open_error(response, errno);
    const evo_file_info *info = evo_file_opened_info(file);
    struct resource resource = {.path = path,
                                .size = info->size,
                                .version = version_compute(info, release, version_read_clock()),
                                .file = file,
                                .pool = serve_context->disk_pool};
    int status;
    if (S_ISREG(info->mode))
        status = serve_contents(request, response, &resource);
    else if (kind == PATH_NAME)
        status = redirect_to_directory(request, response);
    else
        status = serve_open_error(response, ENOENT);
    evo_file_unref(file);
    return status;
}
