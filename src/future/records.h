/* The state of each future that other threads may read, for the dump and the metrics.
 *
 * A future is private to its loop, and a dump must work while that loop is blocked. So each future
 * publishes a few values in a record. Records are reused but never freed before their bridge, and
 * their fields are atomic, so the loop takes no lock for a chain that has no context.
 *
 * `bridge->lock` guards `bridge->chains`, `chunks` and `chunk_count` against readers. A reader also
 * holds it while it dereferences a record's `context`. */
#ifndef EVO_FUTURE_RECORDS_H
#define EVO_FUTURE_RECORDS_H

#include "pool/context.h"

#include <evoffload/future.h>
#include <stdatomic.h>

enum { EVO_RECORDS_PER_CHUNK = 64 };

/* What a future waits for. */
struct evo_wait_info {
    /* A string literal, such as "a timer". NULL if the future waits for its children or, if it has
     * none, for its loop. */
    const char *description;
    const evo_pool *pool; /* The pool or lane that `description` refers to, or NULL. */
};

struct evo_future_record {
    /* The future's `sequence_number` plus 1, or 0 while the record is free. The other fields are
     * stored with release order, so a reader detects reuse by loading `id` again. */
    _Atomic uint64_t id;
    _Atomic uint64_t start_ns, pool_id;
    _Atomic(const char *) wait_description;
    _Atomic(struct evo_context *) context;
    _Atomic(struct evo_future_record *) parent;
    size_t index;                        /* Index among the bridge's records. Immutable. */
    struct evo_future_record *next_free; /* Only the loop accesses this field. */
};

struct evo_record_table {
    struct evo_future_record **chunks;
    size_t chunk_count;
    struct evo_future_record *first_free;
};

/* Gives the new `future` a record. Returns false if allocation fails. */
bool evo_record_acquire(evo_future *future);
void evo_record_release(evo_future *future);
/* Publishes `context`, which may be NULL. The previous context may be freed afterwards. */
void evo_record_set_context(const evo_future *future, struct evo_context *context);
/* Publishes what `future` waits for. */
void evo_record_update_wait(const evo_future *future);

/* Publishes that the future of `record` waits for nothing but its loop or its children. */
static inline void evo_record_clear_wait(struct evo_future_record *record)
{
    atomic_store_explicit(&record->wait_description, NULL, memory_order_release);
    atomic_store_explicit(&record->pool_id, 0, memory_order_release);
}

void evo_record_table_free(struct evo_record_table *table);

#endif
