/* Preset configs, and the formula for a pool's size. */
#include "util/misuse.h"

#include <evoffload/pool.h>

enum { CACHED_MAX_THREADS = 256 };

evo_pool_config evo_preset_fixed(const char *name, int thread_count)
{
    /* 0 would select the default size, which is not fixed. Use -1, which evo_pool_new() rejects. */
    if (!thread_count)
        thread_count = -1;
    return (evo_pool_config){
        .name = name, .core_threads = thread_count, .max_threads = thread_count};
}

evo_pool_config evo_preset_single(const char *name)
{
    return evo_preset_fixed(name, 1);
}

evo_pool_config evo_preset_cached(const char *name)
{
    return (evo_pool_config){
        .name = name, .max_threads = CACHED_MAX_THREADS, .queue_capacity = EVO_QUEUE_NONE};
}

evo_pool_config evo_preset_thread_per_task(const char *name)
{
    evo_pool_config config = evo_preset_cached(name);
    config.thread_per_task = true;
    return config;
}

evo_pool_config evo_preset_cpu(const char *name)
{
    return evo_preset_fixed(name, evo_cpu_count() + 1);
}

evo_pool_config evo_preset_io(const char *name)
{
    return evo_preset_fixed(name, 2 * evo_cpu_count());
}

int evo_threads_for(double wait, double compute)
{
    if (!(wait >= 0 && compute > 0 && wait / compute >= 0))
        return EVO_INVALID("wait is %g and compute is %g, but wait must be at least 0, compute "
                           "greater than 0 and their ratio a number",
                           wait, compute);
    double thread_count = evo_cpu_count() * (1 + wait / compute) + 0.5;
    return thread_count < EVO_MAX_THREADS ? (int)thread_count : EVO_MAX_THREADS;
}
