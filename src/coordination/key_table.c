#include "coordination/key_table.h"

#include "coordination/siphash.h"
#include "os/entropy.h"
#include "util/misuse.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A table grows by RESIZE_FACTOR at one entry per bucket, and shrinks by it at one entry per
 * MAX_BUCKETS_PER_ENTRY buckets. The gap keeps the amortized cost of resizing constant. */
enum { RESIZE_FACTOR = 4, MAX_BUCKETS_PER_ENTRY = 16 };

int evo_key_table_init(struct evo_key_table *table)
{
    static atomic_uint seed_word_count;
    uint64_t secret[2];
    int status = evo_get_process_secret(secret);
    if (status)
        return status;
    *table = (struct evo_key_table){.bucket_count = EVO_MIN_BUCKET_COUNT,
                                    .buckets = table->inline_buckets};
    for (size_t i = 0; i < 2; i++) {
        unsigned nonce = atomic_fetch_add(&seed_word_count, 1);
        table->seed[i] = evo_compute_siphash(secret, &nonce, sizeof nonce);
    }
    return 0;
}

int evo_check_key(const void *key, size_t key_length, const char *function_name)
{
    if (!key && key_length)
        return evo_log_error_status(-EINVAL, function_name, "key is NULL, but key_length is %zu",
                                    key_length);
    if (key_length > SIZE_MAX / 2)
        return evo_log_error_status(-EINVAL, function_name,
                                    "key_length is %zu, which exceeds the size of any object",
                                    key_length);
    return 0;
}

void evo_key_entry_init(struct evo_key_entry *entry, const struct evo_key_table *table,
                        uintptr_t tag, const void *key, size_t key_length, void *storage)
{
    if (key_length)
        memcpy(storage, key, key_length);
    const uint64_t seed[2] = {table->seed[0] ^ tag, table->seed[1]};
    *entry = (struct evo_key_entry){.hash = (size_t)evo_compute_siphash(seed, key, key_length),
                                    .tag = tag,
                                    .key = storage,
                                    .key_length = key_length};
}

bool evo_key_entries_are_equal(const struct evo_key_entry *left, const struct evo_key_entry *right)
{
    return left->hash == right->hash && left->tag == right->tag &&
           left->key_length == right->key_length &&
           memcmp(left->key, right->key, left->key_length) == 0;
}

static struct evo_key_entry **get_bucket(const struct evo_key_table *table, size_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void link_key_entry(struct evo_key_table *table, struct evo_key_entry *entry)
{
    struct evo_key_entry **bucket = get_bucket(table, entry->hash);
    entry->next = *bucket;
    *bucket = entry;
}

static void unlink_key_entry(struct evo_key_table *table, const struct evo_key_entry *entry)
{
    struct evo_key_entry **pointer = get_bucket(table, entry->hash);
    while (*pointer != entry)
        pointer = &(*pointer)->next;
    *pointer = entry->next;
}

/* If allocation fails, `table` keeps its buckets. */
static void resize_key_table(struct evo_key_table *table, size_t bucket_count)
{
    struct evo_key_entry **old_buckets = table->buckets;
    size_t old_bucket_count = table->bucket_count;
    struct evo_key_entry **buckets = bucket_count == EVO_MIN_BUCKET_COUNT
                                         ? table->inline_buckets
                                         : calloc(bucket_count, sizeof(struct evo_key_entry *));
    if (!buckets)
        return;
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    /* This loop also leaves `inline_buckets` empty for their next use. */
    for (size_t i = 0; i < old_bucket_count; i++) {
        while (old_buckets[i]) {
            struct evo_key_entry *entry = old_buckets[i];
            old_buckets[i] = entry->next;
            link_key_entry(table, entry);
        }
    }
    if (old_buckets != table->inline_buckets)
        free(old_buckets);
}

struct evo_key_entry *evo_key_table_find(const struct evo_key_table *table,
                                         const struct evo_key_entry *entry)
{
    struct evo_key_entry *candidate = *get_bucket(table, entry->hash);
    while (candidate && !evo_key_entries_are_equal(candidate, entry))
        candidate = candidate->next;
    return candidate;
}

void evo_key_table_insert(struct evo_key_table *table, struct evo_key_entry *entry)
{
    link_key_entry(table, entry);
    if (++table->entry_count > table->bucket_count)
        resize_key_table(table, table->bucket_count * RESIZE_FACTOR);
}

void evo_key_table_replace(struct evo_key_table *table, struct evo_key_entry *entry,
                           struct evo_key_entry *replacement)
{
    unlink_key_entry(table, entry);
    link_key_entry(table, replacement);
}

void evo_key_table_remove(struct evo_key_table *table, struct evo_key_entry *entry)
{
    unlink_key_entry(table, entry);
    table->entry_count--;
    if (table->bucket_count == EVO_MIN_BUCKET_COUNT ||
        table->entry_count > table->bucket_count / MAX_BUCKETS_PER_ENTRY)
        return;
    /* An empty table returns to `inline_buckets`, even if earlier allocations failed. */
    resize_key_table(table, table->entry_count ? table->bucket_count / RESIZE_FACTOR
                                               : EVO_MIN_BUCKET_COUNT);
}
