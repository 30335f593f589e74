#ifndef EXAMPLES_SERVICE_H
#define EXAMPLES_SERVICE_H

#include <evoffload/evoffload.h>
#include <evoffload/http.h>

struct tenant {
    const char *name;
    evo_bridge *bridge;
    evo_pool *database_pool, *process_pool;
    evo_pool *hash_pool; /* A lane for this tenant only. */
};

/* The worker_start and worker_exit hooks of `database_pool`. */
int open_database(void **state, void *path);
void close_database(void *db, void *path);

/* Creates the tenant's directory and registers its URL paths with `http`. Returns 0 or a negative
 * errno. */
int register_tenant(struct evhttp *http, struct tenant *tenant);

#endif
