/* The blocking half of the server: functions that run on workers and use SQLite. Each worker has
 * its own database connection. A SQLite error is logged, and becomes the status -EIO. */
#ifndef KVSERVER_STORAGE_H
#define KVSERVER_STORAGE_H

#include "resp.h"

#include <evoffload/evoffload.h>

struct row {
    struct bytes key;   /* Borrowed from the request. */
    struct bytes value; /* Owned by the row. */
    bool was_changed;   /* Set by write_rows(). */
};

/* The position of a GETALL stream. Zero-initialize it. */
struct cursor {
    bool has_started;
    int64_t last_rowid;
    int64_t remaining_count;
};

/* The `worker_start` and `worker_exit` hooks. open_database() creates the file if necessary. */
int open_database(void **state, void *path);
void close_database(void *state, void *path);

/* An evo_work_fn that sets the `value` of a struct row, unless its key does not exist. */
int read_row(evo_task *task, void *arg);

/* An evo_batch_fn that writes each struct row in one durable transaction. A row that has no value
 * is deleted. */
int write_rows(evo_task *task, void *const *rows, int *statuses, size_t row_count, void *unused);

/* An evo_step_fn for a struct cursor. It produces a RESP array of [key, value] pairs. */
int read_next_rows(evo_task *task, struct evbuffer *chunk, void *state);

#endif
