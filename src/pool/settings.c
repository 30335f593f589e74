#include "pool/settings.h"

#include "os/cpu.h"

#include <string.h>

enum {
    DEFAULT_CAPACITY = 1024,
    DEFAULT_KEEPALIVE_MS = 60000,
    MIN_DEFAULT_THREADS = 4,
    MIN_DEFAULT_ADAPTIVE_THREADS = 256,
    MAX_NICE_INCREMENT = 39,
    MIN_STACK_SIZE = 1 << 16,
    MAX_STACK_SIZE = 1 << 30
};

static int validate_mutable_fields(const evo_pool_config *config, const char *call)
{
    if (config->core_threads < 0 || config->core_threads > EVO_MAX_THREADS)
        return evo_log_error_status(-EINVAL, call,
                                    "core_threads is %d, but must be from 0 to EVO_MAX_THREADS",
                                    config->core_threads);
    if (config->max_threads < 0 || config->max_threads > EVO_MAX_THREADS)
        return evo_log_error_status(-EINVAL, call,
                                    "max_threads is %d, but must be from 0 to EVO_MAX_THREADS",
                                    config->max_threads);
    if (config->max_threads && config->max_threads < config->core_threads)
        return evo_log_error_status(-EINVAL, call,
                                    "max_threads is %d, which is less than core_threads (%d)",
                                    config->max_threads, config->core_threads);
    if (config->queue_capacity < EVO_QUEUE_UNBOUNDED)
        return evo_log_error_status(
            -EINVAL, call,
            "queue_capacity is %d, but must be a count, EVO_QUEUE_NONE or EVO_QUEUE_UNBOUNDED",
            config->queue_capacity);
    if ((unsigned)config->rejection > EVO_REJECT_WAIT)
        return evo_log_error_status(-EINVAL, call,
                                    "rejection is %d, but must be an EVO_REJECT_ policy",
                                    (int)config->rejection);
    if (config->rejection == EVO_REJECT_DISCARD_OLDEST && config->queue_capacity == EVO_QUEUE_NONE)
        return evo_log_error_status(-EINVAL, call,
                                    "rejection is EVO_REJECT_DISCARD_OLDEST, but queue_capacity is "
                                    "EVO_QUEUE_NONE, so there is no queued task to discard");
    if (config->keepalive_ms != EVO_FOREVER && !evo_is_duration(config->keepalive_ms))
        return evo_log_error_status(-EINVAL, call,
                                    "keepalive_ms is %" PRId64
                                    ", but must be from 0 to EVO_MAX_DURATION_MS, or EVO_FOREVER",
                                    config->keepalive_ms);
    if (!evo_is_duration(config->queue_target_ms))
        return evo_log_error_status(-EINVAL, call,
                                    "queue_target_ms is %" PRId64
                                    ", but must be from 0 to EVO_MAX_DURATION_MS",
                                    config->queue_target_ms);
    return 0;
}

static int get_default_max_threads(const evo_pool_config *config)
{
    if (config->core_threads && !config->adaptive)
        return config->core_threads;
    int min_count = config->adaptive ? MIN_DEFAULT_ADAPTIVE_THREADS : MIN_DEFAULT_THREADS;
    int thread_count = 2 * evo_cpu_count();
    return EVO_MAX(thread_count, EVO_MAX(min_count, config->core_threads));
}

int evo_settings_resolve_mutable(evo_pool_config *config, const char *call)
{
    int status = validate_mutable_fields(config, call);
    if (status)
        return status;
    if (!config->max_threads)
        config->max_threads = get_default_max_threads(config);
    if (!config->queue_capacity)
        config->queue_capacity = DEFAULT_CAPACITY;
    if (!config->keepalive_ms)
        config->keepalive_ms = DEFAULT_KEEPALIVE_MS;
    return 0;
}

static int validate_immutable_fields(const evo_pool_config *config, const char *call)
{
    if (config->nice < -MAX_NICE_INCREMENT || config->nice > MAX_NICE_INCREMENT)
        return evo_log_error_status(-EINVAL, call, "nice is %d, but must be from -39 to 39",
                                    config->nice);
    if (config->stack_size &&
        (config->stack_size < MIN_STACK_SIZE || config->stack_size > MAX_STACK_SIZE))
        return evo_log_error_status(-EINVAL, call,
                                    "stack_size is %zu, but must be from 64 KiB to 1 GiB",
                                    config->stack_size);
    if (!config->cpus != !config->cpus_length)
        return evo_log_error_status(-EINVAL, call, "cpus is %s, but cpus_length is %zu",
                                    config->cpus ? "not NULL" : "NULL", config->cpus_length);
    if (config->cpus_length > EVO_MAX_CPUS)
        return evo_log_error_status(-EINVAL, call, "cpus_length is %zu, but must be at most %d",
                                    config->cpus_length, EVO_MAX_CPUS);
    if (!EVO_HAS_THREAD_SCHEDULING && config->nice)
        return evo_log_error_status(
            -EINVAL, call, "nice is %d, but must be 0: this platform has no per-thread nice value",
            config->nice);
    if (!EVO_HAS_THREAD_SCHEDULING && config->cpus)
        return evo_log_error_status(
            -EINVAL, call, "cpus is not NULL, but CPU affinity is supported only on Linux");
    for (size_t i = 0; i < config->cpus_length; i++)
        if (!evo_cpu_exists(config->cpus[i]))
            return evo_log_error_status(-EINVAL, call,
                                        "cpus[%zu] is %d, but this machine has no such CPU", i,
                                        config->cpus[i]);
    for (size_t i = 0; i < sizeof config->reserved_flags / sizeof *config->reserved_flags; i++)
        if (config->reserved_flags[i])
            return evo_log_error_status(-EINVAL, call, "reserved_flags[%zu] is 1, but must be 0",
                                        i);
    return EVO_CHECK_RESERVED(config, call);
}

static int check_name(const char *name, const char *call)
{
    if (name && strnlen(name, EVO_NAME_SIZE) == EVO_NAME_SIZE)
        return evo_log_error_status(-EINVAL, call,
                                    "name is \"%.63s...\", but must be at most 63 bytes", name);
    return 0;
}

int evo_settings_resolve_immutable(evo_pool_config *config, const char *call)
{
    int status = validate_immutable_fields(config, call);
    if (status)
        return status;
    if (!config->name || !*config->name)
        config->name = "evo";
    if (!config->stack_size)
        config->stack_size = EVO_DEFAULT_STACK_SIZE;
    return check_name(config->name, call);
}

int evo_settings_check_lane(const evo_lane_config *config, const char *call)
{
    if (config->width < 0)
        return evo_log_error_status(-EINVAL, call, "width is %d, but must not be negative",
                                    config->width);
    if (config->backlog < EVO_QUEUE_UNBOUNDED)
        return evo_log_error_status(
            -EINVAL, call,
            "backlog is %d, but must be a count, EVO_QUEUE_NONE or EVO_QUEUE_UNBOUNDED",
            config->backlog);
    if (config->priority < EVO_PRIORITY_LOW || config->priority > EVO_PRIORITY_HIGH)
        return evo_log_error_status(-EINVAL, call,
                                    "priority is %d, but must be an EVO_PRIORITY_ value",
                                    (int)config->priority);
    int status = EVO_CHECK_RESERVED(config, call);
    return status ? status : check_name(config->name, call);
}

size_t evo_settings_get_capacity(int setting)
{
    switch (setting) {
    case EVO_QUEUE_UNBOUNDED:
        return EVO_NO_LIMIT;
    case EVO_QUEUE_NONE:
        return 0;
    case 0:
        return DEFAULT_CAPACITY;
    default:
        return (size_t)setting;
    }
}

struct evo_limits evo_settings_get_limits(const evo_pool_config *config)
{
    return (struct evo_limits){.core_threads = (size_t)config->core_threads,
                               .max_threads = (size_t)config->max_threads,
                               .queue_capacity = evo_settings_get_capacity(config->queue_capacity),
                               .grow_first =
                                   config->grow_first || !config->core_threads || config->adaptive};
}
