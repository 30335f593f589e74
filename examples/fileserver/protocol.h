/* The parts of HTTP that a file server needs, as pure functions. Section numbers refer to RFC
 * 9110. */
#ifndef FILESERVER_PROTOCOL_H
#define FILESERVER_PROTOCOL_H

#include <evoffload/fs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PATH_SIZE = 4096, DATE_SIZE = 32, ETAG_SIZE = 24 };

enum path_kind {
    PATH_NAME,      /* "a/b": a file, or a directory without a trailing slash. */
    PATH_DIRECTORY, /* "a/b/", or "" for the root. */
    PATH_OUTSIDE,   /* Not absolute, or ".." leaves the root. */
    PATH_TOO_LONG
};

/* Converts the decoded URL `path` to `relative`, a path under the root with no ".", ".." or
 * empty segment. */
enum path_kind path_normalize(const char *path, char relative[PATH_SIZE]);

/* Returns whether a segment of the normalized path starts with a dot and is not
 * ".well-known". */
bool path_is_hidden(const char *relative);

/* Builds the redirect URL that appends a slash to the raw request `target`. The URL is relative,
 * since a proxy may have stripped a prefix. Returns a string to free(), or NULL. */
char *path_build_directory_url(const char *target);

const char *get_content_type(const char *path);

struct range {
    uint64_t offset;
    uint64_t length;
};

enum range_kind { RANGE_WHOLE, RANGE_PART, RANGE_UNSATISFIABLE };

/* Applies the Range `header` (14.1), which may be NULL, to a file of `size` bytes. Anything but
 * one well-formed byte range selects the whole file. */
enum range_kind range_parse(const char *header, uint64_t size, struct range *range);

/* Dates (5.6.7) are in seconds since 1970. date_parse() accepts all three formats. */
void date_format(int64_t seconds, char text[DATE_SIZE]);
bool date_parse(const char *text, int64_t *seconds);

/* The period during which one directory is the root. `start_time` is in seconds since 1970. */
struct release {
    int64_t start_time;
    bool replaces_previous;
};

/* The validators of a file (8.8). A validator is final once no later version of the file can
 * have the same value. Until then it matches nothing, and `date` must not be sent. */
struct version {
    char etag[ETAG_SIZE]; /* Including the quotes. */
    bool etag_is_final;
    int64_t date;
    bool date_is_final;
};

/* Reads the clock that the kernel uses for file timestamps. */
evo_file_time version_read_clock(void);
/* `now` must come from version_read_clock(), before the file's contents are read. */
struct version version_compute(const evo_file_info *info, struct release release,
                               evo_file_time now);

/* A request's conditional headers, with repeated lines joined. An absent header is NULL. */
struct conditions {
    const char *if_match;
    const char *if_unmodified_since;
    const char *if_none_match;
    const char *if_modified_since;
    const char *if_range;
    const char *range;
};

enum condition_result {
    CONDITION_SEND,
    CONDITION_IGNORE_RANGE,
    CONDITION_NOT_MODIFIED,
    CONDITION_FAILED
};

/* Evaluates the conditions of a GET or HEAD, in the order of 13.2.2. */
enum condition_result conditions_evaluate(const struct conditions *conditions,
                                          const struct version *version);

#endif
