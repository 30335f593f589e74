#ifndef FILESERVER_SERVE_H
#define FILESERVER_SERVE_H

#include "root.h"

#include <evoffload/http.h>

/* The state that all loops and workers share. */
struct serve_context {
    struct root *root;
    evo_pool *disk_pool;
    bool serves_dotfiles;
};

/* An evo_http_work_fn that responds to a GET or HEAD. `arg` is the struct serve_context. */
int serve_file(evo_task *task, const evo_http_request *request, evo_http_response *response,
               void *arg);

/* Sets the status `code` of `response`, and a one-line body with `code` and `text`. */
int serve_status_page(evo_http_response *response, int code, const char *text);

#endif
