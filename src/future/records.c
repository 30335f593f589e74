/* The loop's side of the records; see records.h. introspection.c reads them. */
#include "future/future.h"
#include "pool/executor.h"

static bool add_record_chunk(struct evo_chains *chains)
{
    struct evo_record_table *table = &chains->records;
    size_t chunk_count = table->chunk_count;
    struct evo_future_record *chunk = calloc(EVO_RECORDS_PER_CHUNK, sizeof *chunk);
    if (!chunk)
        return false;
    for (size_t i = 0; i < EVO_RECORDS_PER_CHUNK; i++) {
        chunk[i].index = chunk_count * EVO_RECORDS_PER_CHUNK + i;
        chunk[i].next_free = i + 1 < EVO_RECORDS_PER_CHUNK ? &chunk[i + 1] : NULL;
    }
    pthread_mutex_lock(&chains->bridge->lock);
    /* `chunks` is full whenever `chunk_count` is 0 or a power of two. */
    bool is_full = !(chunk_count & (chunk_count - 1));
    struct evo_future_record **chunks =
        is_full ? realloc(table->chunks, EVO_MAX(2 * chunk_count, 1) * sizeof(void *))
                : table->chunks;
    if (chunks) {
        table->chunks = chunks;
        table->first_free = chunks[table->chunk_count++] = chunk;
    }
    pthread_mutex_unlock(&chains->bridge->lock);
    if (!chunks)
        free(chunk);
    return chunks != NULL;
}

bool evo_record_acquire(evo_future *future)
{
    struct evo_record_table *table = &future->chains->records;
    if (EVO_UNLIKELY(!table->first_free) && !add_record_chunk(future->chains))
        return false;
    struct evo_future_record *record = future->record = table->first_free;
    table->first_free = record->next_free;
    atomic_store_explicit(&record->start_ns, evo_get_coarse_time_ns(), memory_order_release);
    atomic_store_explicit(&record->wait_description, "a call to evo_finally()",
                          memory_order_release);
    atomic_store_explicit(&record->pool_id, 0, memory_order_release);
    atomic_store_explicit(&record->parent, NULL, memory_order_release);
    atomic_store_explicit(&record->context, future->context, memory_order_release);
    atomic_store_explicit(&record->id, future->sequence_number + 1, memory_order_release);
    return true;
}

void evo_record_set_context(const evo_future *future, struct evo_context *context)
{
    evo_bridge *bridge = evo_future_get_bridge(future);
    /* After a callback has called fork(), the child has no readers, and `lock` may be held by a
     * thread of the parent. */
    if (bridge->generation != evo_generation)
        return;
    pthread_mutex_lock(&bridge->lock);
    atomic_store_explicit(&future->record->context, context, memory_order_release);
    pthread_mutex_unlock(&bridge->lock);
}

void evo_record_release(evo_future *future)
{
    struct evo_record_table *table = &future->chains->records;
    struct evo_future_record *record = future->record;
    atomic_store_explicit(&record->id, 0, memory_order_release);
    if (future->context)
        evo_record_set_context(future, NULL);
    record->next_free = table->first_free;
    table->first_free = record;
}

void evo_record_update_wait(const evo_future *future)
{
    struct evo_future_record *record = future->record;
    struct evo_wait_info wait = {0};
    if (future->wait && !future->posted)
        wait = future->wait->describe ? future->wait->describe(future)
                                      : (struct evo_wait_info){future->wait->description, NULL};
    else if (!future->sealed && !future->posted)
        wait.description = "a call to evo_finally()";
    atomic_store_explicit(&record->wait_description, wait.description, memory_order_release);
    atomic_store_explicit(&record->pool_id, wait.pool ? wait.pool->executor->pool.id : 0,
                          memory_order_release);
}

void evo_record_table_free(struct evo_record_table *table)
{
    for (size_t i = 0; i < table->chunk_count; i++)
        free(table->chunks[i]);
    free(table->chunks);
}
