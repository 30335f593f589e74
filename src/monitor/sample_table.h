/* The invocations that were running during the watchdog's previous scan. The watchdog uses this
 * table to time each invocation and to report it only once. */
#ifndef EVO_MONITOR_SAMPLE_TABLE_H
#define EVO_MONITOR_SAMPLE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Identifies one invocation of `function`. `owner_id` is the ID of the pool or bridge, which
 * assigns `sequence_number`. */
struct evo_invocation_key {
    uint64_t owner_id, sequence_number, function;
};

struct evo_sample {
    struct evo_invocation_key key;
    uint64_t first_sample_ns;
    bool reported;
    bool in_current_scan;
};

/* Zero-initialize before use. */
struct evo_sample_table {
    /* The first `sorted_count` are from the previous scan, sorted by key; new samples follow. */
    struct evo_sample *samples;
    size_t sorted_count, count, capacity;
};

/* Records that `key` is running in the current scan. Returns its existing or new sample, which
 * is valid until the next call, or NULL if allocation fails. */
struct evo_sample *evo_sample_table_record(struct evo_sample_table *table,
                                           struct evo_invocation_key key);

/* Removes the samples that the current scan did not record, and sorts the rest. */
void evo_sample_table_end_scan(struct evo_sample_table *table);

void evo_sample_table_destroy(struct evo_sample_table *table);

#endif
