#ifndef FILESERVER_DESCRIPTORS_H
#define FILESERVER_DESCRIPTORS_H

#include "options.h"

/* Raises the descriptor limit to what `options` require. If the hard limit is too low, lowers
 * `options->max_connections`, so that every accepted client can be served. */
void descriptors_reserve(struct options *options);

#endif
