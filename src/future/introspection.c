#include "future/introspection.h"

#include "future/stage.h"
#include "pool/executor.h"
#include "pool/introspection.h"
#include "util/text.h"

/* Calls `visit` with `bridge->lock` held, for each record that is in use. Releases the lock after
 * each chunk, so that the loop never waits for the whole scan. */
static void for_each_record(evo_bridge *bridge,
                            void (*visit)(const struct evo_future_record *, uint64_t id, void *),
                            void *context)
{
    bool has_chunk = true;
    for (size_t chunk_index = 0; has_chunk; chunk_index++) {
        pthread_mutex_lock(&bridge->lock);
        has_chunk = bridge->chains && chunk_index < bridge->chains->records.chunk_count;
        for (size_t i = 0; has_chunk && i < EVO_RECORDS_PER_CHUNK; i++) {
            const struct evo_future_record *record =
                &bridge->chains->records.chunks[chunk_index][i];
            uint64_t id = atomic_load(&record->id);
            if (id)
                visit(record, id, context);
        }
        pthread_mutex_unlock(&bridge->lock);
    }
}

static void sample_record(const struct evo_future_record *record, uint64_t id, void *context)
{
    const struct evo_future_snapshot *snapshot = context;
    if (record->index >= snapshot->count)
        return;
    struct evo_future_sample *sample = &snapshot->samples[record->index];
    const struct evo_future_record *parent = atomic_load(&record->parent);
    sample->parent_index =
        parent && parent->index < snapshot->count ? parent->index : EVO_NO_PARENT;
    sample->start_ns = atomic_load(&record->start_ns);
    sample->wait_description = atomic_load(&record->wait_description);
    sample->pool_id = atomic_load(&record->pool_id);
    evo_text_copy(sample->label, sizeof sample->label,
                  evo_context_get_label(atomic_load(&record->context), ""));
    sample->id = atomic_load(&record->id) == id ? id : 0;
}

static const char *describe_item_state(const struct evo_item *item)
{
    switch (item->state) {
    case EVO_ITEM_AWAITING_POOL:
        return "capacity";
    case EVO_ITEM_AWAITING_LANE:
        return "the capacity of a lane";
    case EVO_ITEM_IN_BACKLOG:
        return "a lane";
    case EVO_ITEM_QUEUED:
        return "a thread";
    default:
        return "a running task";
    }
}

struct stage_search {
    evo_bridge *bridge;
    const struct evo_future_snapshot *snapshot;
};

/* Stages pass from pool to pool without the loop, so the pools supply their state. A future
 * outlives its pending stage, and the fields read here are immutable. */
static void sample_stage(const struct evo_item *item, void *context)
{
    const struct stage_search *search = context;
    if (item->sink->deliver != evo_segment_continue ||
        ((const struct evo_chains *)item->sink)->bridge != search->bridge)
        return;
    const evo_future *future = ((const struct evo_stage *)item)->future;
    if (future->record->index >= search->snapshot->count)
        return;
    struct evo_future_sample *sample = &search->snapshot->samples[future->record->index];
    if (sample->id != future->sequence_number + 1)
        return;
    sample->wait_description = describe_item_state(item);
    sample->pool_id = item->pool->executor->pool.id;
}

static void sample_pool_stages(evo_pool *pool, void *search)
{
    evo_pool_for_each_item(pool, sample_stage, search);
}

static void raise_record_count(const struct evo_future_record *record, uint64_t id, void *count)
{
    (void)id;
    *(size_t *)count = record->index + 1;
}

int evo_bridge_sample_futures(evo_bridge *bridge, struct evo_future_snapshot *snapshot)
{
    *snapshot = (struct evo_future_snapshot){0};
    for_each_record(bridge, raise_record_count, &snapshot->count);
    if (!snapshot->count)
        return 0;
    snapshot->samples = calloc(snapshot->count, sizeof *snapshot->samples);
    if (!snapshot->samples)
        return -ENOMEM;
    for_each_record(bridge, sample_record, snapshot);
    evo_for_each_pool(sample_pool_stages, &(struct stage_search){bridge, snapshot});
    return 0;
}

struct chain_totals {
    uint64_t root_count, oldest_start_ns;
};

static void count_record(const struct evo_future_record *record, uint64_t id, void *context)
{
    struct chain_totals *totals = context;
    uint64_t start_ns = atomic_load(&record->start_ns);
    (void)id;
    totals->root_count += !atomic_load(&record->parent);
    totals->oldest_start_ns = EVO_MIN(totals->oldest_start_ns, start_ns);
}

struct evo_chain_stats evo_bridge_get_chain_stats(evo_bridge *bridge)
{
    struct chain_totals totals = {.oldest_start_ns = UINT64_MAX};
    for_each_record(bridge, count_record, &totals);
    return (struct evo_chain_stats){
        totals.root_count, evo_get_elapsed_ns(totals.oldest_start_ns, evo_get_coarse_time_ns())};
}
