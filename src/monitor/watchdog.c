/* The watchdog: a thread that samples what workers and loops are running, and so adds no cost to
 * them. */
#include "bridge/introspection.h"
#include "monitor/format.h"
#include "monitor/sample_table.h"
#include "monitor/tasks.h"
#include "os/clock.h"
#include "os/process.h"
#include "os/sync.h"
#include "os/thread.h"
#include "pool/introspection.h"
#include "util/misuse.h"

#include <evoffload/monitor.h>
#include <inttypes.h>
#include <stdio.h>

enum { DEFAULT_TASK_MS = 10000, DEFAULT_CALLBACK_MS = 100 };
/* Scans per `limit_ns`. A task records its start time, but a callback is timed from the first
 * scan that samples it. */
enum { MAX_TASK_SCANS_PER_LIMIT = 32, CALLBACK_SCANS_PER_LIMIT = 4 };
enum { MESSAGE_SIZE = 6 * sizeof(struct evo_short_text) };

/* Tasks and callbacks have separate checks, because their limits differ by orders of magnitude. */
struct periodic_check {
    uint64_t limit_ns, next_scan_ns;
    struct evo_sample_table table;
};

struct evo_watchdog {
    evo_watchdog_config config;
    unsigned generation;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t stop_signal;
    bool stopping; /* Guarded by `lock`. */

    /* Only the watchdog's thread accesses the remaining fields. */
    struct periodic_check task_check, callback_check;
    evo_pool *pool;                /* The pool being scanned. */
    uint64_t max_unstalled_age_ns; /* The longest run time in this scan that is below `limit_ns`. */
    bool freed_by_callback;
};

static _Thread_local evo_watchdog *current_watchdog;

/* The log rate-limits by format, so separate formats keep task and callback reports from
 * suppressing each other. */
static void report_stall(evo_watchdog *watchdog, const evo_stall *stall)
{
    if (watchdog->freed_by_callback)
        return;
    if (watchdog->config.on_stall)
        watchdog->config.on_stall(stall, watchdog->config.context);
    else if (stall->task)
        evo_log("watchdog: %s", stall->message);
    else
        evo_log("watchdog: %s; move blocking work to a pool", stall->message);
}

static void check_task(const evo_task_info *task, void *context)
{
    evo_watchdog *watchdog = context;
    if (task->running_ns < watchdog->task_check.limit_ns) {
        watchdog->max_unstalled_age_ns = EVO_MAX(watchdog->max_unstalled_age_ns, task->running_ns);
        return;
    }
    struct evo_invocation_key key = {evo_pool_get_id(watchdog->pool), task->id,
                                     (uintptr_t)task->work};
    struct evo_sample *sample = evo_sample_table_record(&watchdog->task_check.table, key);
    if (!sample || sample->reported)
        return;
    sample->reported = true;

    evo_pool_config config;
    evo_pool_get_config(watchdog->pool, &config);
    char message[MESSAGE_SIZE];
    (void)snprintf(message, sizeof message,
                   "task \"%s\" of pool \"%s\" has run for %s on \"%s\", in %s",
                   evo_format_name(task->label).text, evo_format_name(config.name).text,
                   evo_format_duration(task->running_ns).text, evo_format_name(task->thread).text,
                   evo_format_function((uintptr_t)task->work).text);
    report_stall(watchdog, &(evo_stall){.message = message,
                                        .running_ns = task->running_ns,
                                        .pool = config.name,
                                        .task = task,
                                        .function = (uintptr_t)task->work});
}

static void check_pool(evo_pool *pool, void *context)
{
    evo_watchdog *watchdog = context;
    watchdog->pool = pool;
    if (evo_pool_for_each_task(pool, check_task, watchdog) != 0)
        evo_log("watchdog: out of memory while listing the running tasks");
}

static void check_bridge(evo_bridge *bridge, void *context)
{
    evo_watchdog *watchdog = context;
    /* `first_sample_ns` is read after a snapshot and `now_ns` before one, so the callback was
     * running for the whole interval between them. */
    uint64_t now_ns = evo_get_time_ns();
    struct evo_callback_sample snapshot = evo_bridge_sample_callback(bridge);
    if (!snapshot.callback)
        return;
    evo_bridge_stats stats;
    evo_bridge_get_stats(bridge, &stats);
    struct evo_invocation_key key = {stats.id, snapshot.sequence, snapshot.callback};
    struct evo_sample *sample = evo_sample_table_record(&watchdog->callback_check.table, key);
    if (!sample || sample->reported)
        return;
    uint64_t running_ns = evo_get_elapsed_ns(sample->first_sample_ns, now_ns);
    if (running_ns < watchdog->callback_check.limit_ns)
        return;
    sample->reported = true;

    char message[MESSAGE_SIZE];
    (void)snprintf(message, sizeof message,
                   "callback %s has blocked the loop of bridge %" PRIu64 " for %s",
                   evo_format_function(snapshot.callback).text, stats.id,
                   evo_format_duration(running_ns).text);
    report_stall(watchdog, &(evo_stall){.message = message,
                                        .running_ns = running_ns,
                                        .bridge_id = stats.id,
                                        .function = snapshot.callback});
}

static struct periodic_check create_periodic_check(int64_t limit_ms, int64_t default_ms)
{
    if (limit_ms == EVO_FOREVER)
        return (struct periodic_check){.next_scan_ns = EVO_NO_DEADLINE};
    return (struct periodic_check){.limit_ns =
                                       (uint64_t)(limit_ms ? limit_ms : default_ms) * EVO_MS};
}

static void check_tasks(evo_watchdog *watchdog, uint64_t now_ns)
{
    struct periodic_check *check = &watchdog->task_check;
    watchdog->max_unstalled_age_ns = 0;
    evo_for_each_pool(check_pool, watchdog);
    evo_sample_table_end_scan(&check->table);
    check->next_scan_ns = EVO_MAX(now_ns + check->limit_ns - watchdog->max_unstalled_age_ns,
                                  evo_get_time_ns() + check->limit_ns / MAX_TASK_SCANS_PER_LIMIT);
}

static void check_callbacks(evo_watchdog *watchdog)
{
    struct periodic_check *check = &watchdog->callback_check;
    evo_for_each_bridge(check_bridge, watchdog);
    evo_sample_table_end_scan(&check->table);
    check->next_scan_ns = evo_get_time_ns() + check->limit_ns / CALLBACK_SCANS_PER_LIMIT;
}

static bool wait_for_next_scan(evo_watchdog *watchdog)
{
    uint64_t deadline_ns =
        EVO_MIN(watchdog->task_check.next_scan_ns, watchdog->callback_check.next_scan_ns);
    pthread_mutex_lock(&watchdog->lock);
    while (!watchdog->stopping &&
           evo_cond_wait(&watchdog->stop_signal, &watchdog->lock, deadline_ns))
        ;
    bool stopping = watchdog->stopping;
    pthread_mutex_unlock(&watchdog->lock);
    return !stopping;
}

static void destroy_watchdog(evo_watchdog *watchdog)
{
    evo_sample_table_destroy(&watchdog->task_check.table);
    evo_sample_table_destroy(&watchdog->callback_check.table);
    pthread_cond_destroy(&watchdog->stop_signal);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog);
}

static void *run_watchdog(void *arg)
{
    evo_watchdog *watchdog = current_watchdog = arg;
    evo_thread_begin("evo-watchdog");
    while (!watchdog->freed_by_callback && wait_for_next_scan(watchdog)) {
        uint64_t now_ns = evo_get_time_ns();
        if (now_ns >= watchdog->task_check.next_scan_ns)
            check_tasks(watchdog, now_ns);
        if (now_ns >= watchdog->callback_check.next_scan_ns)
            check_callbacks(watchdog);
    }
    if (watchdog->freed_by_callback) {
        pthread_detach(pthread_self());
        destroy_watchdog(watchdog);
    }
    return NULL;
}

static bool is_valid_limit(int64_t limit_ms)
{
    return limit_ms == EVO_FOREVER || evo_is_duration(limit_ms);
}

static int check_config(const evo_watchdog_config *config, const char *function_name)
{
    if (!is_valid_limit(config->task_ms))
        return evo_log_error_status(-EINVAL, function_name,
                                    "task_ms is %" PRId64
                                    "; it must be from 0 to EVO_MAX_DURATION_MS, or EVO_FOREVER",
                                    config->task_ms);
    if (!is_valid_limit(config->callback_ms))
        return evo_log_error_status(-EINVAL, function_name,
                                    "callback_ms is %" PRId64
                                    "; it must be from 0 to EVO_MAX_DURATION_MS, or EVO_FOREVER",
                                    config->callback_ms);
    return EVO_CHECK_RESERVED(config, function_name);
}

evo_watchdog *evo_watchdog_new(const evo_watchdog_config *config)
{
    const evo_watchdog_config settings = config ? *config : (evo_watchdog_config){0};
    int status = check_config(&settings, __func__);
    if (status)
        return evo_fail_with_errno(status);
    evo_watchdog *watchdog = malloc(sizeof *watchdog);
    if (!watchdog)
        return evo_fail_with_errno(-ENOMEM);
    *watchdog = (evo_watchdog){
        .config = settings,
        .generation = evo_generation,
        .task_check = create_periodic_check(settings.task_ms, DEFAULT_TASK_MS),
        .callback_check = create_periodic_check(settings.callback_ms, DEFAULT_CALLBACK_MS)};
    evo_mutex_init(&watchdog->lock);
    evo_cond_init(&watchdog->stop_signal);
    status = evo_thread_start(&watchdog->thread, EVO_DEFAULT_STACK_SIZE, run_watchdog, watchdog);
    if (status == 0)
        return watchdog;
    destroy_watchdog(watchdog);
    return evo_fail_with_errno(status);
}

void evo_watchdog_free(evo_watchdog *watchdog)
{
    if (!watchdog)
        return;
    if (watchdog == current_watchdog) {
        watchdog->freed_by_callback = true;
        return;
    }
    if (watchdog->generation != evo_generation) {
        /* At the fork, the watchdog's thread may have held `lock` or been reallocating a sample
         * table, so free only the struct. */
        free(watchdog);
        return;
    }
    pthread_mutex_lock(&watchdog->lock);
    watchdog->stopping = true;
    pthread_cond_signal(&watchdog->stop_signal);
    pthread_mutex_unlock(&watchdog->lock);
    pthread_join(watchdog->thread, NULL);
    destroy_watchdog(watchdog);
}
