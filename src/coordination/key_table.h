/* An intrusive hash table of byte strings. Insertion cannot fail, the bucket array shrinks with the
 * number of entries, and each table has a secret seed. The caller provides the locking. */
#ifndef EVO_COORDINATION_KEY_TABLE_H
#define EVO_COORDINATION_KEY_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { EVO_MIN_BUCKET_COUNT = 64 };

struct evo_key_entry {
    struct evo_key_entry *next; /* The next entry of the bucket. */
    size_t hash;
    uintptr_t tag; /* Part of the key: entries with different tags are unequal. */
    const void *key;
    size_t key_length;
};

struct evo_key_table {
    uint64_t seed[2]; /* Immutable. */
    size_t entry_count;
    size_t bucket_count; /* A power of two. */
    struct evo_key_entry **buckets;
    struct evo_key_entry *inline_buckets[EVO_MIN_BUCKET_COUNT];
};

/* Returns 0, or a negative errno if no seed is available. An empty table needs no destructor. */
int evo_key_table_init(struct evo_key_table *table);

/* Returns 0, or logs and returns -EINVAL if `key` and `key_length` are not a valid byte string. */
int evo_check_key(const void *key, size_t key_length, const char *function_name);
/* Copies `key` to `storage`, and initializes `entry` with that copy. Requires no lock. */
void evo_key_entry_init(struct evo_key_entry *entry, const struct evo_key_table *table,
                        uintptr_t tag, const void *key, size_t key_length, void *storage);
bool evo_key_entries_are_equal(const struct evo_key_entry *left, const struct evo_key_entry *right);

/* Returns the entry of `table` that equals `entry`, or NULL. */
struct evo_key_entry *evo_key_table_find(const struct evo_key_table *table,
                                         const struct evo_key_entry *entry);
/* `table` must have no entry that equals `entry`. */
void evo_key_table_insert(struct evo_key_table *table, struct evo_key_entry *entry);
/* Replaces `entry` with `replacement`, which must equal it. */
void evo_key_table_replace(struct evo_key_table *table, struct evo_key_entry *entry,
                           struct evo_key_entry *replacement);
void evo_key_table_remove(struct evo_key_table *table, struct evo_key_entry *entry);

#endif
