/* Creating and reconfiguring a pool. */
#include "os/sync.h"
#include "pool/introspection.h"
#include "pool/settings.h"
#include "pool/slot.h"
#include "pool/waiters.h"
#include "pool/worker.h"
#include "util/log.h"
#include "util/text.h"

#include <stdalign.h>
#include <stdlib.h>

static struct evo_link pool_registry = EVO_LIST_INIT(pool_registry);

void evo_pool_init(evo_pool *pool, struct evo_executor *executor, const char *name,
                   void (*destroy)(struct evo_registry_entry *))
{
    static _Atomic uint64_t last_id;
    *pool = (evo_pool){.executor = executor,
                       .id = atomic_fetch_add(&last_id, 1) + 1,
                       .generation = evo_generation,
                       .level = EVO_LEVEL_NORMAL,
                       .is_lane = pool != &executor->pool};
    evo_text_copy(pool->name, sizeof pool->name, name);
    evo_registry_entry_init(&pool->registry_entry, destroy);
    evo_list_init(&pool->close_waiters);
}

static void destroy_executor(struct evo_registry_entry *registry_entry)
{
    struct evo_executor *executor =
        EVO_CONTAINER_OF(registry_entry, evo_pool, registry_entry)->executor;
    /* In a forked child, these objects may appear to be in use by threads of the parent. */
    if (executor->pool.generation == evo_generation) {
        pthread_cond_destroy(&executor->state_changed);
        pthread_mutex_destroy(&executor->lock);
        pthread_mutex_destroy(&executor->submissions.lock);
    }
    if (executor->retains_log_thread)
        evo_log_release_thread();
    free(executor);
}

static void init_synchronization(struct evo_executor *executor)
{
    evo_mutex_init(&executor->lock);
    evo_mutex_init(&executor->submissions.lock);
    evo_cond_init(&executor->state_changed);
    evo_list_init(&executor->sleeping_workers);
    evo_list_init(&executor->task_contexts);
}

static bool has_waiters(const evo_pool *pool)
{
    return !evo_list_is_empty(&pool->close_waiters);
}

static bool has_been_used(const struct evo_executor *executor)
{
    const evo_pool_stats *stats = &executor->pool.stats;
    bool is_used = executor->in_flight_count || executor->submissions.count ||
                   executor->inline_run_count || executor->succeeded_count || stats->failed ||
                   stats->cancelled || stats->discarded || stats->expired ||
                   executor->drain_ref_count || executor->running_hook_count ||
                   executor->outdated_context_count || executor->grant_count ||
                   executor->pool.closed_epoch || has_waiters(&executor->pool);
    EVO_LIST_FOR_EACH (link, &executor->lanes)
        is_used |= has_waiters(EVO_CONTAINER_OF(link, evo_pool, link));
    return is_used;
}

/* Resets an unused pool in a forked child. Prestarted workers exist only in the parent, and one may
 * have held the lock; the child starts new workers on demand. */
static bool adopt_if_unused(struct evo_registry_entry *registry_entry)
{
    struct evo_executor *executor =
        EVO_CONTAINER_OF(registry_entry, evo_pool, registry_entry)->executor;
    if (has_been_used(executor))
        return false;
    registry_entry->ref_count -= executor->live_thread_count;
    executor->live_thread_count = executor->thread_count = executor->starting_count =
        executor->searching_count = 0;
    executor->submission_state = executor->submissions.state = EVO_SUBMISSIONS_CLOSED;
    executor->submissions.capacity = 0;
    executor->polling_worker = NULL;
    executor->has_spinning_worker = executor->has_unjoined_thread = false;
    init_synchronization(executor);
    executor->pool.generation = evo_generation;
    EVO_LIST_FOR_EACH (link, &executor->lanes) {
        evo_pool *lane = EVO_CONTAINER_OF(link, evo_pool, link);
        lane->generation = lane->registry_entry.generation = evo_generation;
    }
    return true;
}

static void adopt_pools_after_fork(void)
{
    evo_adaptive_reset_after_fork();
    evo_registry_adopt(&pool_registry, adopt_if_unused);
}

static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, adopt_pools_after_fork);
}

static struct evo_executor *create_executor(const evo_pool_config *config)
{
    const size_t alignment = alignof(struct evo_executor);
    size_t cpus_size = (config->cpus_length * sizeof(int) + alignment - 1) / alignment * alignment;
    struct evo_executor *executor = aligned_alloc(alignment, sizeof *executor + cpus_size);
    if (!executor)
        return NULL;
    *executor = (struct evo_executor){.config = *config,
                                      .limits = evo_settings_get_limits(config),
                                      .concurrency_limit = EVO_NO_LIMIT};
    evo_pool_init(&executor->pool, executor, config->name, destroy_executor);
    executor->config.name = executor->pool.name;
    if (config->cpus)
        executor->config.cpus =
            memcpy(executor + 1, config->cpus, config->cpus_length * sizeof(int));
    init_synchronization(executor);
    evo_list_init(&executor->lanes);
    evo_list_init(&executor->blocked_tasks);
    evo_list_init(&executor->termination_waiters);
    evo_list_init(&executor->state_changes);
    int cpu_count = evo_cpu_count();
    evo_spin_init(&executor->spin, cpu_count);
    executor->cpu_count = (unsigned)cpu_count;
    evo_adaptive_configure(executor);
    return executor;
}

/* A worker's own values include the `cpus` and `nice` of its pool, which must not reach a pool
 * that one of its tasks creates. */
static struct evo_scheduling get_creator_scheduling(void)
{
    for (const evo_task *task = evo_current_task; task; task = task->outer)
        if (task->worker && (task->executor->config.cpus || task->executor->config.nice))
            return task->executor->scheduling;
    return evo_scheduling_get_current();
}

static int prestart_workers(struct evo_executor *executor)
{
    return executor->config.prestart ? evo_workers_grow_to(executor, executor->limits.core_threads)
                                     : 0;
}

evo_pool *evo_pool_new(const evo_pool_config *config)
{
    evo_pool_config resolved = config ? *config : (evo_pool_config){0};
    if (evo_settings_resolve_mutable(&resolved, __func__) ||
        evo_settings_resolve_immutable(&resolved, __func__))
        return evo_fail_with_errno(-EINVAL);
    struct evo_executor *executor = create_executor(&resolved);
    if (!executor)
        return evo_fail_with_errno(-ENOMEM);
    executor->scheduling = get_creator_scheduling();
    evo_executor_lock(executor);
    int status = prestart_workers(executor);
    while (!status && resolved.worker_start && executor->starting_count)
        evo_executor_wait(executor, &executor->state_changed, EVO_NO_DEADLINE);
    status = status ? status : executor->first_start_error;
    evo_executor_unlock_and_deliver(executor);
    if (status) {
        evo_pool_free(&executor->pool);
        return evo_fail_with_errno(status);
    }
    /* A program that prestarts its workers may install a seccomp filter that forbids clone(). */
    executor->retains_log_thread = resolved.prestart;
    if (resolved.prestart)
        evo_log_retain_thread();
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);
    evo_registry_add(&pool_registry, &executor->pool.registry_entry);
    return &executor->pool;
}

int evo_pool_get_config(evo_pool *pool, evo_pool_config *config)
{
    int status = evo_pool_check_not_lane(pool, __func__);
    if (status || !config)
        return status ? status : EVO_INVALID("config is NULL");
    evo_executor_lock(pool->executor);
    *config = pool->executor->config;
    evo_executor_unlock_and_deliver(pool->executor);
    return 0;
}

static void apply_config(struct evo_executor *executor, const evo_pool_config *new_config)
{
    evo_pool_config *config = &executor->config;
    config->core_threads = new_config->core_threads;
    config->max_threads = new_config->max_threads;
    config->queue_capacity = new_config->queue_capacity;
    config->keepalive_ms = new_config->keepalive_ms;
    config->core_timeout = new_config->core_timeout;
    config->grow_first = new_config->grow_first;
    config->prestart = new_config->prestart;
    config->rejection = new_config->rejection;
    config->on_full = new_config->on_full;
    config->queue_target_ms = new_config->queue_target_ms;
    config->adaptive = new_config->adaptive;
    executor->limits = evo_settings_get_limits(config);
    evo_adaptive_configure(executor);

    /* A failure to start a thread is counted in `thread_failures`, and the next submission
     * retries. */
    if (!evo_workers_grow_for_tasks(executor, executor->in_flight_count))
        prestart_workers(executor);
    evo_executor_update_peaks(executor);
    evo_executor_wake_all(executor);
    evo_capacity_serve_waiters(&executor->pool);
}

int evo_pool_reconfigure(evo_pool *pool, const evo_pool_config *config)
{
    int status = evo_pool_check_not_lane(pool, __func__);
    if (status || !config)
        return status ? status : EVO_INVALID("config is NULL");
    evo_pool_config new_config = *config;
    if (evo_settings_resolve_mutable(&new_config, __func__))
        return -EINVAL;
    evo_executor_lock(pool->executor);
    status = evo_pool_is_closed_locked(pool) ? EVO_ESHUTDOWN : 0;
    if (!status)
        apply_config(pool->executor, &new_config);
    evo_executor_unlock_and_deliver(pool->executor);
    return status;
}

void evo_for_each_pool(void (*visit)(evo_pool *pool, void *context), void *context)
{
    for (struct evo_registry_entry *registry_entry = NULL;
         (registry_entry = evo_registry_get_next(&pool_registry, registry_entry));)
        visit(EVO_CONTAINER_OF(registry_entry, evo_pool, registry_entry), context);
}

uint64_t evo_pool_get_id(const evo_pool *pool)
{
    return pool->id;
}
