#ifndef FILESERVER_LISTEN_H
#define FILESERVER_LISTEN_H

#include "options.h"

enum { URL_SIZE = 128 };

/* Opens a listening socket for each loop, all on one port, and writes the server's URL to `url`.
 * Exits on failure. */
void open_listeners(const struct options *options, int sockets[], char url[URL_SIZE]);

#endif
