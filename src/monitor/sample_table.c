#include "monitor/sample_table.h"

#include "os/clock.h"

#include <stdlib.h>
#include <string.h>

static int compare_keys(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct evo_invocation_key));
}

static struct evo_sample *append_sample(struct evo_sample_table *table,
                                        struct evo_invocation_key key)
{
    if (table->count == table->capacity) {
        size_t capacity = 2 * table->capacity + 8;
        struct evo_sample *samples = realloc(table->samples, capacity * sizeof *samples);
        if (!samples)
            return NULL;
        table->samples = samples;
        table->capacity = capacity;
    }
    table->samples[table->count] =
        (struct evo_sample){.key = key, .first_sample_ns = evo_get_time_ns()};
    return &table->samples[table->count++];
}

struct evo_sample *evo_sample_table_record(struct evo_sample_table *table,
                                           struct evo_invocation_key key)
{
    struct evo_sample *sample = NULL;
    if (table->sorted_count)
        sample = bsearch(&key, table->samples, table->sorted_count, sizeof *sample, compare_keys);
    if (!sample)
        sample = append_sample(table, key);
    if (sample)
        sample->in_current_scan = true;
    return sample;
}

void evo_sample_table_end_scan(struct evo_sample_table *table)
{
    struct evo_sample *samples = table->samples;
    size_t retained_count = 0;
    for (size_t i = 0; i < table->count; i++) {
        if (samples[i].in_current_scan) {
            samples[retained_count] = samples[i];
            samples[retained_count++].in_current_scan = false;
        }
    }
    if (retained_count)
        qsort(samples, retained_count, sizeof *samples, compare_keys);
    table->count = table->sorted_count = retained_count;
}

void evo_sample_table_destroy(struct evo_sample_table *table)
{
    free(table->samples);
}
