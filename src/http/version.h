/* Reads a byte range of a file, and detects that the range has been overwritten between reads.
 * Every function here blocks, so only workers call them. */
#ifndef EVO_HTTP_VERSION_H
#define EVO_HTTP_VERSION_H

#include <evoffload/fs.h>
#include <stdbool.h>

enum { EVO_HTTP_SAMPLE_SIZE = 4096 };

/* The attributes that a write to a file changes. */
struct evo_http_file_metadata {
    uint64_t size;
    evo_file_time modified;
    evo_file_time changed;
};

/* The version of the byte range that a response sends. */
struct evo_http_version {
    int64_t offset;
    uint64_t length;
    /* When the request began, if the response has an ETag or a Last-Modified; otherwise 0. */
    uint64_t request_start_ns;
    bool is_recorded; /* `metadata` and `digest` are valid. */
    struct evo_http_file_metadata metadata;
    uint64_t digest; /* Hash of the first and last EVO_HTTP_SAMPLE_SIZE bytes of the range. */
};

/* The first call records `version`. Returns 0; -ESTALE if the range has been overwritten since
 * then, or since the open that the response's ETag or Last-Modified describes; EVO_ESHORT if the
 * file ends inside the range; or the error of a read. */
int evo_http_check_version(struct evo_http_version *version, evo_file *file);

/* Reads `length` bytes at `offset`, within the range, and then checks `version`. Returns as
 * evo_http_check_version(). On success, sets `*data` to a block that the caller must free(). */
int evo_http_read_version(struct evo_http_version *version, evo_file *file, int64_t offset,
                          size_t length, char **data);

#endif
