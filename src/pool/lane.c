/* Creating and resizing a lane. slot.c enforces its concurrency limit. */
#include "pool/introspection.h"
#include "pool/settings.h"
#include "pool/slot.h"
#include "pool/worker.h"

#include <stdlib.h>

/* The lanes whose config has a `name`. */
static struct evo_link named_lanes = EVO_LIST_INIT(named_lanes);

/* fork() acquires the global lock, so a child never inherits a partly updated `lanes` list. */
static void set_lane_registered(evo_pool *lane, bool registered)
{
    struct evo_executor *executor = lane->executor;
    evo_executor_lock(executor);
    evo_global_lock(EVO_GLOBAL_REGISTRIES);
    if (registered)
        evo_list_append(&executor->lanes, &lane->link);
    else
        evo_list_remove(&lane->link);
    executor->queue.has_priorities |= lane->level != EVO_LEVEL_NORMAL;
    evo_global_unlock(EVO_GLOBAL_REGISTRIES);
    evo_executor_unlock_and_deliver(executor);
}

static void destroy_lane(struct evo_registry_entry *registry_entry)
{
    evo_pool *lane = EVO_CONTAINER_OF(registry_entry, evo_pool, registry_entry);
    if (lane->generation == evo_generation)
        set_lane_registered(lane, false);
    evo_pool_unref(&lane->executor->pool);
    free(lane);
}

evo_pool *evo_lane_new(evo_pool *pool, const evo_lane_config *config)
{
    static const evo_lane_config defaults;
    if (!config)
        config = &defaults;
    int status = evo_pool_check_not_lane(pool, __func__);
    if (status || (status = evo_settings_check_lane(config, __func__)))
        return evo_fail_with_errno(status);
    evo_pool *lane = malloc(sizeof *lane);
    if (!lane)
        return evo_fail_with_errno(-ENOMEM);

    bool has_name = config->name && *config->name;
    evo_pool_init(lane, pool->executor, has_name ? config->name : pool->name, destroy_lane);
    lane->level = (enum evo_level)(EVO_LEVEL_NORMAL - config->priority);
    lane->max_concurrency = (size_t)config->width;
    lane->backlog_capacity = evo_settings_get_capacity(config->backlog);
    evo_pool_ref(pool);
    set_lane_registered(lane, true);
    if (has_name)
        evo_registry_add(&named_lanes, &lane->registry_entry);
    return lane;
}

int evo_lane_resize(evo_pool *lane, int width, int backlog)
{
    int status = evo_pool_check_lane(lane, __func__);
    if (status || (status = evo_settings_check_lane(
                       &(evo_lane_config){.width = width, .backlog = backlog}, __func__)))
        return status;
    struct evo_executor *executor = lane->executor;
    evo_executor_lock(executor);
    lane->max_concurrency = (size_t)width;
    lane->backlog_capacity = evo_settings_get_capacity(backlog);
    evo_slot_promote_backlog(lane);
    evo_workers_grow_for_tasks(executor, executor->in_flight_count);
    evo_executor_unlock_and_deliver(executor);
    return 0;
}

int evo_lane_width(const evo_pool *pool)
{
    return pool ? (int)pool->max_concurrency : 0;
}

void evo_for_each_lane(void (*visit)(evo_pool *lane, void *context), void *context)
{
    for (struct evo_registry_entry *registry_entry = NULL;
         (registry_entry = evo_registry_get_next(&named_lanes, registry_entry));)
        visit(EVO_CONTAINER_OF(registry_entry, evo_pool, registry_entry), context);
}

evo_pool *evo_lane_get_pool(const evo_pool *lane)
{
    return &lane->executor->pool;
}
