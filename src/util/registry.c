#include "util/registry.h"

#include "os/process.h"

void evo_registry_entry_init(struct evo_registry_entry *entry,
                             void (*destroy)(struct evo_registry_entry *))
{
    atomic_init(&entry->ref_count, 1);
    evo_list_init(&entry->link);
    entry->generation = evo_generation;
    entry->destroy = destroy;
}

void evo_registry_entry_destroy(struct evo_registry_entry *entry)
{
    evo_global_lock(EVO_GLOBAL_REGISTRIES);
    evo_list_remove(&entry->link);
    evo_global_unlock(EVO_GLOBAL_REGISTRIES);
    entry->destroy(entry);
}

void evo_registry_add(struct evo_link *registry, struct evo_registry_entry *entry)
{
    evo_global_lock(EVO_GLOBAL_REGISTRIES);
    evo_list_append(registry, &entry->link);
    evo_global_unlock(EVO_GLOBAL_REGISTRIES);
}

void evo_registry_adopt(struct evo_link *registry, bool (*adopt)(struct evo_registry_entry *entry))
{
    EVO_LIST_FOR_EACH (link, registry) {
        struct evo_registry_entry *entry = EVO_CONTAINER_OF(link, struct evo_registry_entry, link);
        if (entry->generation + 1 == evo_generation && entry->ref_count && adopt(entry))
            entry->generation = evo_generation;
    }
}

static bool try_ref_entry(struct evo_registry_entry *entry)
{
    size_t ref_count = atomic_load(&entry->ref_count);
    while (ref_count && !atomic_compare_exchange_weak(&entry->ref_count, &ref_count, ref_count + 1))
        ;
    return ref_count != 0;
}

struct evo_registry_entry *evo_registry_get_next(struct evo_link *registry,
                                                 struct evo_registry_entry *entry)
{
    struct evo_registry_entry *next_entry = NULL;
    evo_global_lock(EVO_GLOBAL_REGISTRIES);
    struct evo_link *link = entry ? entry->link.next : registry->next;
    for (; !next_entry && link != registry; link = link->next) {
        struct evo_registry_entry *candidate =
            EVO_CONTAINER_OF(link, struct evo_registry_entry, link);
        if (candidate->generation == evo_generation && try_ref_entry(candidate))
            next_entry = candidate;
    }
    evo_global_unlock(EVO_GLOBAL_REGISTRIES);
    if (entry)
        evo_registry_entry_unref(entry);
    return next_entry;
}
