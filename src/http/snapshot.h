#ifndef EVO_HTTP_SNAPSHOT_H
#define EVO_HTTP_SNAPSHOT_H

#include <evoffload/http.h>

/* Sets `*copy` to a copy of `source` with an empty body, in one block that the caller must
 * free(). Returns 0, -ENOMEM, or -EILSEQ if the target contains "%00". */
int evo_http_copy_request(struct evhttp_request *source, evo_http_request **copy);

#endif
