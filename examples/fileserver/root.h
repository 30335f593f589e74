/* The document root: the directory that --root names at the time of each request, so that a
 * deployment can replace it. */
#ifndef FILESERVER_ROOT_H
#define FILESERVER_ROOT_H

#include "protocol.h"

#include <evoffload/fs.h>

struct root;

/* Exits if `path` cannot be served. */
struct root *root_new(const char *path);

/* Opens `path` beneath the root and sets `release`. Blocks, so call it on a worker. Returns a
 * file for evo_file_unref(), or NULL with errno set. If the root itself cannot be opened, logs that
 * and sets EAGAIN. */
evo_file *root_open(struct root *root, const char *path, struct release *release);

void root_free(struct root *root);

#endif
