/* Reference-counted objects in a process-wide list that any thread can iterate over. */
#ifndef EVO_UTIL_REGISTRY_H
#define EVO_UTIL_REGISTRY_H

#include "util/list.h"

#include <stdatomic.h>
#include <stddef.h>

struct evo_registry_entry {
    atomic_size_t ref_count;
    struct evo_link link; /* Guarded by EVO_GLOBAL_REGISTRIES. */
    unsigned generation;
    void (*destroy)(struct evo_registry_entry *entry);
};

/* Initializes `entry` with one reference. It is in no registry yet. */
void evo_registry_entry_init(struct evo_registry_entry *entry,
                             void (*destroy)(struct evo_registry_entry *));
void evo_registry_entry_destroy(struct evo_registry_entry *entry);

static inline void evo_registry_entry_ref(struct evo_registry_entry *entry)
{
    atomic_fetch_add_explicit(&entry->ref_count, 1, memory_order_relaxed);
}

static inline void evo_registry_entry_unref(struct evo_registry_entry *entry)
{
    /* Each decrement's release pairs with the acquire of the final decrement. */
    if (atomic_fetch_sub_explicit(&entry->ref_count, 1, memory_order_acq_rel) == 1)
        evo_registry_entry_destroy(entry);
}

void evo_registry_add(struct evo_link *registry, struct evo_registry_entry *entry);

/* Call in a forked child that is still single-threaded. Moves each inherited entry for which
 * `adopt` returns true to the current generation. */
void evo_registry_adopt(struct evo_link *registry, bool (*adopt)(struct evo_registry_entry *entry));

/* Releases `entry` (NULL to start iterating), and returns a reference to the next entry of the
 * current generation, or NULL. */
struct evo_registry_entry *evo_registry_get_next(struct evo_link *registry,
                                                 struct evo_registry_entry *entry);

#endif
