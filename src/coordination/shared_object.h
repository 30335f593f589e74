/* The lock, reference count and fork() check of an object that several loops use. It is the first
 * member of an allocation from malloc(). A pool's lock is acquired before `lock`, so a thread that
 * holds `lock` must not call a pool. */
#ifndef EVO_COORDINATION_SHARED_OBJECT_H
#define EVO_COORDINATION_SHARED_OBJECT_H

#include "os/process.h"
#include "os/sync.h"
#include "util/misuse.h"

#include <stdlib.h>

enum { EVO_DEFAULT_MAX_WAITERS = 4096 };

struct evo_shared_object {
    pthread_mutex_t lock;
    size_t ref_count; /* Guarded by `lock`. The user has one reference. */
    /* `evo_generation` + 1 at the first use; 0 before it, so that a forked child may use the
     * object. */
    atomic_uint first_use_generation;
    void (*destroy)(struct evo_shared_object *object); /* Optional. Called before free(). */
};

static inline void evo_shared_object_init(struct evo_shared_object *object,
                                          void (*destroy)(struct evo_shared_object *))
{
    evo_mutex_init(&object->lock);
    object->ref_count = 1;
    atomic_init(&object->first_use_generation, 0);
    object->destroy = destroy;
}

/* Returns true if `object` was used before this process was forked. */
static inline bool evo_shared_object_is_inherited(const struct evo_shared_object *object)
{
    unsigned generation = atomic_load(&object->first_use_generation);
    return generation && generation != evo_generation + 1;
}

/* Records the use of `object`. Returns 0, or logs and returns EVO_EFORKED. */
static inline int evo_shared_object_mark_used(struct evo_shared_object *object,
                                              const char *function_name)
{
    if (!atomic_load(&object->first_use_generation))
        atomic_store(&object->first_use_generation, evo_generation + 1);
    return evo_shared_object_is_inherited(object) ? evo_log_forked_error(function_name) : 0;
}

static inline void evo_shared_object_lock(struct evo_shared_object *object)
{
    pthread_mutex_lock(&object->lock);
}

static inline void evo_shared_object_unlock(struct evo_shared_object *object)
{
    pthread_mutex_unlock(&object->lock);
}

static inline void evo_shared_object_unref_and_unlock(struct evo_shared_object *object)
{
    bool is_last_reference = --object->ref_count == 0;
    evo_shared_object_unlock(object);
    if (!is_last_reference)
        return;
    if (object->destroy)
        object->destroy(object);
    pthread_mutex_destroy(&object->lock);
    free(object);
}

/* Drops a reference. An inherited object is not freed: a thread of the parent may have held `lock`
 * at the fork. */
static inline void evo_shared_object_unref(struct evo_shared_object *object)
{
    if (evo_shared_object_is_inherited(object))
        return;
    evo_shared_object_lock(object);
    evo_shared_object_unref_and_unlock(object);
}

#endif
