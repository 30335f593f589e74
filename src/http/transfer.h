/* A file as the body of a response. */
#ifndef EVO_HTTP_TRANSFER_H
#define EVO_HTTP_TRANSFER_H

#include "http/version.h"

#include <evoffload/http.h>

/* The bytes of a file body that have not been read yet. */
struct evo_http_file_part {
    evo_file *file; /* NULL if there is nothing to read; for HEAD, `length` is still set. */
    unsigned operation_token;
    evo_pool *pool;
    int64_t offset;
    uint64_t length;
    struct evo_http_version version;
};

/* Implements evo_http_set_file() for valid arguments and an empty body. Off the loop, reads the
 * first chunk into `response->body`. Describes the remainder in `response->unread`. */
int evo_http_attach_file(evo_http_response *response, evo_pool *pool, evo_file *file,
                         int64_t offset, uint64_t length);

/* Releases `part->file`, if any. Any thread may call it. */
void evo_http_release_file(struct evo_http_file_part *part);

#endif
