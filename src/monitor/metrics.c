/* evo_write_metrics(): the Prometheus text format. The format requires the samples of a metric
 * family to be contiguous, and each pool's statistics are read only once, so each family is
 * written to its own buffer and the buffers are concatenated at the end. */
#include "bridge/introspection.h"
#include "future/introspection.h"
#include "monitor/format.h"
#include "monitor/output_buffer.h"
#include "os/clock.h"
#include "pool/introspection.h"
#include "pool/pool.h"
#include "util/misuse.h"

#include <evoffload/monitor.h>
#include <inttypes.h>
#include <stdio.h>

/* FAMILY(name, type, help) */
#define FAMILIES(FAMILY)                                                                           \
    FAMILY(pool_threads, gauge, "Current number of worker threads.")                               \
    FAMILY(pool_core_threads, gauge, "Worker threads retained when idle.")                         \
    FAMILY(pool_max_threads, gauge, "Maximum number of worker threads.")                           \
    FAMILY(pool_concurrency_limit, gauge, "Maximum number of concurrent tasks at present.")        \
    FAMILY(pool_limit_reason, gauge, "1 for the reason that an adaptive limit last changed.")      \
    FAMILY(pool_queue_capacity, gauge, "Maximum number of queued tasks.")                          \
    FAMILY(pool_active_tasks, gauge, "Tasks running or assigned to a thread.")                     \
    FAMILY(pool_queued_tasks, gauge, "Tasks waiting for a thread, a lane or capacity.")            \
    FAMILY(pool_waiting_tasks, gauge, "Queued tasks that wait for capacity.")                      \
    FAMILY(pool_waiting_submitters, gauge, "Threads and loops that wait for capacity.")            \
    FAMILY(pool_peak_threads, gauge, "Peak number of worker threads.")                             \
    FAMILY(pool_peak_active_tasks, gauge, "Peak number of active tasks.")                          \
    FAMILY(pool_peak_queued_tasks, gauge, "Peak number of queued tasks.")                          \
    FAMILY(pool_oldest_queued_seconds, gauge, "Age of the oldest queued task.")                    \
    FAMILY(pool_oldest_running_seconds, gauge, "Run time of the oldest running task.")             \
    FAMILY(pool_shut_down, gauge, "1 if the pool rejects new tasks.")                              \
    FAMILY(pool_submitted_total, counter, "Tasks accepted.")                                       \
    FAMILY(pool_ended_total, counter, "Accepted tasks that have ended, by outcome.")               \
    FAMILY(pool_rejected_total, counter, "Tasks rejected with an error.")                          \
    FAMILY(pool_guarded_total, counter, "Tasks rejected to avoid blocking a loop or worker.")      \
    FAMILY(pool_caller_ran_total, counter, "Tasks that the submitting thread ran.")                \
    FAMILY(pool_thread_failures_total, counter, "Threads that could not be created or started.")   \
    FAMILY(pool_queue_wait_seconds, histogram, "Time from submission to start.")                   \
    FAMILY(pool_run_seconds, histogram, "Task run time.")                                          \
    FAMILY(lane_width, gauge, "Maximum number of concurrent tasks.")                               \
    FAMILY(lane_active_tasks, gauge, "Tasks running.")                                             \
    FAMILY(lane_queued_tasks, gauge, "Tasks waiting for the lane, a thread or capacity.")          \
    FAMILY(lane_waiting_tasks, gauge, "Queued tasks that wait for capacity.")                      \
    FAMILY(lane_ended_total, counter, "Accepted tasks that have ended, by outcome.")               \
    FAMILY(lane_rejected_total, counter, "Tasks rejected with an error.")                          \
    FAMILY(lane_queue_wait_seconds, histogram, "Time from submission to start.")                   \
    FAMILY(lane_run_seconds, histogram, "Task run time.")                                          \
    FAMILY(bridge_callbacks_total, counter, "Completions and posts delivered.")                    \
    FAMILY(bridge_undelivered, gauge, "Completions and posts waiting for the loop.")               \
    FAMILY(bridge_pending_chains, gauge, "Chains that have started and not ended.")                \
    FAMILY(bridge_oldest_chain_seconds, gauge, "Age of the oldest pending chain.")                 \
    FAMILY(bridge_turns_total, counter, "Dispatches of the completion queue.")                     \
    FAMILY(bridge_completion_delay_seconds, histogram, "Time from task end to callback.")

#define AS_INDEX(name, type, help) name,
#define AS_ENTRY(name, type, help) {"evoffload_" #name, #type, help},

enum family { FAMILIES(AS_INDEX) FAMILY_COUNT };

static const struct {
    const char *name, *type, *help;
} families[] = {FAMILIES(AS_ENTRY)};

struct scrape {
    struct evo_output_buffer outputs[FAMILY_COUNT];
    /* The labels of the pool, lane or bridge being written. */
    char labels[2 * sizeof(struct evo_short_text) + 64];
};

static void write_text_sample(struct scrape *scrape, enum family family, const char *suffix,
                              const char *value)
{
    evo_output_printf(&scrape->outputs[family], "%s%s{%s} %s\n", families[family].name, suffix,
                      scrape->labels, value);
}

static void write_integer_sample(struct scrape *scrape, enum family family, const char *suffix,
                                 uint64_t value)
{
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, value);
    write_text_sample(scrape, family, suffix, text);
}

static void write_sample(struct scrape *scrape, enum family family, uint64_t value)
{
    write_integer_sample(scrape, family, "", value);
}

/* `counts` is in the order of `outcomes`. */
static void write_outcome_counts(struct scrape *scrape, enum family family,
                                 const uint64_t counts[5])
{
    static const char *const outcomes[] = {"succeeded", "failed", "cancelled", "discarded",
                                           "expired"};
    for (size_t i = 0; i < sizeof outcomes / sizeof *outcomes; i++)
        evo_output_printf(&scrape->outputs[family], "%s{%s,outcome=\"%s\"} %" PRIu64 "\n",
                          families[family].name, scrape->labels, outcomes[i], counts[i]);
}

static void write_histogram(struct scrape *scrape, enum family family,
                            const evo_histogram *histogram)
{
    uint64_t cumulative_count = 0;
    for (int i = 0; i < EVO_HISTOGRAM_BUCKETS; i++) {
        cumulative_count += histogram->buckets[i];
        struct evo_short_text upper_bound = evo_format_seconds(EVO_US << i);
        evo_output_printf(&scrape->outputs[family], "%s_bucket{%s,le=\"%s\"} %" PRIu64 "\n",
                          families[family].name, scrape->labels,
                          i < EVO_HISTOGRAM_BUCKETS - 1 ? upper_bound.text : "+Inf",
                          cumulative_count);
    }
    write_text_sample(scrape, family, "_sum", evo_format_seconds(histogram->sum_ns).text);
    write_integer_sample(scrape, family, "_count", cumulative_count);
}

static void write_pool_limits(struct scrape *scrape, const evo_pool_config *config)
{
    write_sample(scrape, pool_core_threads, (uint64_t)config->core_threads);
    write_sample(scrape, pool_max_threads, (uint64_t)config->max_threads);
    if (config->queue_capacity == EVO_QUEUE_UNBOUNDED)
        write_text_sample(scrape, pool_queue_capacity, "", "+Inf");
    else
        write_sample(scrape, pool_queue_capacity, (uint64_t)EVO_MAX(config->queue_capacity, 0));
}

static void write_pool_stats(struct scrape *scrape, const evo_pool_stats *stats)
{
    write_sample(scrape, pool_threads, stats->threads);
    write_sample(scrape, pool_concurrency_limit, stats->concurrency_limit);
    write_sample(scrape, pool_active_tasks, stats->active);
    write_sample(scrape, pool_queued_tasks, stats->queued);
    write_sample(scrape, pool_waiting_tasks, stats->waiting_tasks);
    write_sample(scrape, pool_waiting_submitters, stats->waiting_submitters);
    write_sample(scrape, pool_peak_threads, stats->peak_threads);
    write_sample(scrape, pool_peak_active_tasks, stats->peak_active);
    write_sample(scrape, pool_peak_queued_tasks, stats->peak_queued);
    write_text_sample(scrape, pool_oldest_queued_seconds, "",
                      evo_format_seconds(stats->oldest_queued_ns).text);
    write_text_sample(scrape, pool_oldest_running_seconds, "",
                      evo_format_seconds(stats->oldest_running_ns).text);
    write_sample(scrape, pool_shut_down, stats->shut_down);
    write_sample(scrape, pool_submitted_total, stats->submitted);
    write_outcome_counts(scrape, pool_ended_total,
                         (uint64_t[]){stats->succeeded, stats->failed, stats->cancelled,
                                      stats->discarded, stats->expired});
    write_sample(scrape, pool_rejected_total, stats->rejected);
    write_sample(scrape, pool_guarded_total, stats->guarded);
    write_sample(scrape, pool_caller_ran_total, stats->caller_ran);
    write_sample(scrape, pool_thread_failures_total, stats->thread_failures);
    write_histogram(scrape, pool_queue_wait_seconds, &stats->queue_wait);
    write_histogram(scrape, pool_run_seconds, &stats->run_time);
}

static void write_limit_reason(struct scrape *scrape, uint64_t current_reason)
{
    for (uint64_t reason = 0; reason < EVO_LIMIT_REASON_COUNT; reason++)
        evo_output_printf(&scrape->outputs[pool_limit_reason], "%s{%s,reason=\"%s\"} %d\n",
                          families[pool_limit_reason].name, scrape->labels,
                          evo_get_limit_reason_name(reason), reason == current_reason);
}

static void write_pool_metrics(evo_pool *pool, void *context)
{
    struct scrape *scrape = context;
    evo_pool_config config;
    evo_pool_stats stats;
    evo_pool_get_config(pool, &config);
    evo_pool_get_stats(pool, &stats);
    /* Pool names may repeat, so the `id` label makes each series unique. */
    (void)snprintf(scrape->labels, sizeof scrape->labels, "pool=\"%s\",id=\"%" PRIu64 "\"",
                   evo_format_name(config.name).text, evo_pool_get_id(pool));
    write_pool_limits(scrape, &config);
    write_pool_stats(scrape, &stats);
    if (config.adaptive)
        write_limit_reason(scrape, stats.limit_reason);
}

static void write_lane_metrics(evo_pool *lane, void *context)
{
    struct scrape *scrape = context;
    evo_lane_stats stats;
    evo_lane_get_stats(lane, &stats);
    (void)snprintf(scrape->labels, sizeof scrape->labels,
                   "pool=\"%s\",lane=\"%s\",id=\"%" PRIu64 "\"",
                   evo_format_name(evo_lane_get_pool(lane)->name).text,
                   evo_format_name(lane->name).text, evo_pool_get_id(lane));
    int max_concurrency = evo_lane_width(lane);
    if (max_concurrency)
        write_sample(scrape, lane_width, (uint64_t)max_concurrency);
    else
        write_text_sample(scrape, lane_width, "", "+Inf");
    write_sample(scrape, lane_active_tasks, stats.active);
    write_sample(scrape, lane_queued_tasks, stats.queued);
    write_sample(scrape, lane_waiting_tasks, stats.waiting_tasks);
    write_outcome_counts(scrape, lane_ended_total,
                         (uint64_t[]){stats.succeeded, stats.failed, stats.cancelled,
                                      stats.discarded, stats.expired});
    write_sample(scrape, lane_rejected_total, stats.rejected);
    write_histogram(scrape, lane_queue_wait_seconds, &stats.queue_wait);
    write_histogram(scrape, lane_run_seconds, &stats.run_time);
}

static void write_bridge_metrics(evo_bridge *bridge, void *context)
{
    struct scrape *scrape = context;
    evo_bridge_stats stats;
    evo_bridge_get_stats(bridge, &stats);
    (void)snprintf(scrape->labels, sizeof scrape->labels, "bridge=\"%" PRIu64 "\"", stats.id);
    write_sample(scrape, bridge_callbacks_total, stats.callbacks);
    write_sample(scrape, bridge_undelivered, stats.undelivered);
    struct evo_chain_stats chain_stats = evo_bridge_get_chain_stats(bridge);
    write_sample(scrape, bridge_pending_chains, chain_stats.pending_count);
    write_text_sample(scrape, bridge_oldest_chain_seconds, "",
                      evo_format_seconds(chain_stats.oldest_age_ns).text);
    write_sample(scrape, bridge_turns_total, stats.turns);
    write_histogram(scrape, bridge_completion_delay_seconds, &stats.completion_delay);
}

int evo_write_metrics(struct evbuffer *out)
{
    if (!out)
        return EVO_INVALID("out is NULL");
    struct scrape scrape = {0};
    for (int i = 0; i < FAMILY_COUNT; i++)
        evo_output_printf(&scrape.outputs[i], "# HELP %s %s\n# TYPE %s %s\n", families[i].name,
                          families[i].help, families[i].name, families[i].type);
    evo_for_each_pool(write_pool_metrics, &scrape);
    evo_for_each_lane(write_lane_metrics, &scrape);
    evo_for_each_bridge(write_bridge_metrics, &scrape);
    for (int i = 1; i < FAMILY_COUNT; i++)
        evo_output_append(&scrape.outputs[0], &scrape.outputs[i]);
    return evo_output_commit(&scrape.outputs[0], out);
}
