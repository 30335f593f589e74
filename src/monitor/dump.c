/* evo_write_dump(): a human-readable report of every pool and bridge. */
#include "bridge/introspection.h"
#include "monitor/chains.h"
#include "monitor/format.h"
#include "monitor/output_buffer.h"
#include "monitor/tasks.h"
#include "pool/introspection.h"
#include "util/misuse.h"

#include <evoffload/monitor.h>
#include <inttypes.h>

static void write_histogram(struct evo_output_buffer *output, const char *title,
                            const evo_histogram *histogram)
{
    if (!histogram->count)
        return;
    evo_output_printf(output, "  %s: mean %s, p50 up to %s, p99 up to %s\n", title,
                      evo_format_duration(histogram->sum_ns / histogram->count).text,
                      evo_format_duration(evo_histogram_quantile(histogram, 0.5)).text,
                      evo_format_duration(evo_histogram_quantile(histogram, 0.99)).text);
}

static void write_thread_stats(struct evo_output_buffer *output, const evo_pool_config *config,
                               const evo_pool_stats *stats, int suggested_thread_count)
{
    evo_output_printf(
        output, "  threads: %" PRIu64 " (core %d, max %d, peak %" PRIu64 "), %" PRIu64 " active",
        stats->threads, config->core_threads, config->max_threads, stats->peak_threads,
        stats->active);
    if (suggested_thread_count > 0)
        evo_output_printf(output, ", %d suggested", suggested_thread_count);
    if (stats->thread_failures)
        evo_output_printf(output, ", %" PRIu64 " failed to start", stats->thread_failures);
    evo_output_printf(output, "\n");
    if (config->adaptive)
        evo_output_printf(output, "  adaptive limit: %" PRIu64 " (%s)\n", stats->concurrency_limit,
                          evo_get_limit_reason_name(stats->limit_reason));
}

static void write_queue_stats(struct evo_output_buffer *output, const evo_pool_config *config,
                              const evo_pool_stats *stats)
{
    static const char *const policy_names[] = {[EVO_REJECT_ABORT] = "abort",
                                               [EVO_REJECT_CALLER_RUNS] = "caller runs",
                                               [EVO_REJECT_DISCARD] = "discard",
                                               [EVO_REJECT_DISCARD_OLDEST] = "discard oldest",
                                               [EVO_REJECT_WAIT] = "wait"};
    evo_output_printf(output, "  queue: %" PRIu64, stats->queued);
    if (config->queue_capacity == EVO_QUEUE_UNBOUNDED)
        evo_output_printf(output, " (unbounded");
    else
        evo_output_printf(output, " (capacity %d", EVO_MAX(config->queue_capacity, 0));
    evo_output_printf(output, ", peak %" PRIu64 "), when full: %s", stats->peak_queued,
                      config->on_full ? "custom" : policy_names[config->rejection]);
    if (stats->queued)
        evo_output_printf(output, ", oldest %s", evo_format_duration(stats->oldest_queued_ns).text);
    if (stats->waiting_tasks || stats->waiting_submitters)
        evo_output_printf(output, "; waiting for capacity: tasks %" PRIu64 ", submitters %" PRIu64,
                          stats->waiting_tasks, stats->waiting_submitters);
    evo_output_printf(output, "\n");
}

static void write_task_counts(struct evo_output_buffer *output, const evo_pool_stats *stats)
{
    evo_output_printf(output,
                      "  submitted: %" PRIu64 " (%" PRIu64 " run by the caller), rejected: %" PRIu64
                      " (%" PRIu64 " to avoid blocking)\n",
                      stats->submitted, stats->caller_ran, stats->rejected, stats->guarded);
    evo_output_printf(output,
                      "  ended: %" PRIu64 " succeeded, %" PRIu64 " failed, %" PRIu64
                      " cancelled, %" PRIu64 " discarded, %" PRIu64 " expired\n",
                      stats->succeeded, stats->failed, stats->cancelled, stats->discarded,
                      stats->expired);
}

static void write_worker(const struct evo_worker_info *worker, void *output)
{
    evo_output_printf(output, "  worker \"%s\"", evo_format_name(worker->name).text);
    if (worker->id.tid)
        evo_output_printf(output, " (tid %d)", worker->id.tid);
    evo_output_printf(output, ": %s\n", worker->state);
}

static void write_task(const evo_task_info *task, void *output)
{
    evo_output_printf(
        output, "  task \"%s\" on \"%s\": in %s for %s%s\n", evo_format_name(task->label).text,
        evo_format_name(task->thread).text, evo_format_function((uintptr_t)task->work).text,
        evo_format_duration(task->running_ns).text, task->cancelled ? ", cancel requested" : "");
}

static const char *get_pool_state_name(const evo_pool_stats *stats)
{
    if (stats->terminated)
        return "terminated";
    return stats->shut_down ? "shutting down" : "open";
}

static void write_pool(evo_pool *pool, void *context)
{
    struct evo_output_buffer *output = context;
    evo_pool_config config;
    evo_pool_stats stats;
    evo_pool_get_config(pool, &config);
    evo_pool_get_stats(pool, &stats);
    evo_output_printf(output, "\npool %" PRIu64 " \"%s\": %s\n", evo_pool_get_id(pool),
                      evo_format_name(config.name).text, get_pool_state_name(&stats));
    write_thread_stats(output, &config, &stats, evo_pool_suggest_threads(pool));
    write_queue_stats(output, &config, &stats);
    write_task_counts(output, &stats);
    write_histogram(output, "queue wait", &stats.queue_wait);
    write_histogram(output, "run time", &stats.run_time);
    evo_pool_for_each_worker(pool, write_worker, output);
    if (evo_pool_for_each_task(pool, write_task, output) != 0)
        output->status = -ENOMEM;
}

static void write_bridge(evo_bridge *bridge, void *output)
{
    evo_bridge_stats stats;
    evo_bridge_get_stats(bridge, &stats);
    evo_output_printf(output,
                      "\nbridge %" PRIu64 ": %" PRIu64 " callbacks in %" PRIu64 " turns, %" PRIu64
                      " undelivered\n",
                      stats.id, stats.callbacks, stats.turns, stats.undelivered);
    write_histogram(output, "completion delay", &stats.completion_delay);
    uintptr_t callback = evo_bridge_sample_callback(bridge).callback;
    if (callback)
        evo_output_printf(output, "  running callback %s\n", evo_format_function(callback).text);
    evo_write_pending_chains(output, bridge);
}

int evo_write_dump(struct evbuffer *out)
{
    if (!out)
        return EVO_INVALID("out is NULL");
    struct evo_output_buffer output = {0};
    evo_output_printf(&output, "libevoffload %s\n", evo_version());
    evo_for_each_pool(write_pool, &output);
    evo_for_each_bridge(write_bridge, &output);
    return evo_output_commit(&output, out);
}
