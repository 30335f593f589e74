/* Formats log lines, rate-limits them by format string, and passes them to the destination. */
#include "util/log.h"

#include "os/clock.h"
#include "os/process.h"
#include "util/misuse.h"
#include "util/stderr_writer.h"
#include "util/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { MESSAGE_SIZE = 512, EXCERPT_SIZE = 128, LINES_PER_SECOND = 10, RATE_LIMIT_COUNT = 256 };

struct rate_limit {
    /* The key. Only the addresses are used, because the strings may have been freed. */
    const char *format, *call;
    uint64_t window_start_ns;
    unsigned allowed_count;    /* In the current window. */
    uint64_t suppressed_count; /* Not yet reported. */
    unsigned generation;
    char excerpt[EXCERPT_SIZE]; /* The start of the last suppressed message. */
};

/* EVO_GLOBAL_LOG guards these three. */
static struct rate_limit rate_limits[RATE_LIMIT_COUNT];
static evo_log_fn log_callback;
static void *log_context;

static bool (*_Atomic loop_check)(void);

void evo_set_log(evo_log_fn callback, void *context)
{
    evo_global_lock(EVO_GLOBAL_LOG);
    log_callback = callback;
    log_context = context;
    evo_global_unlock(EVO_GLOBAL_LOG);
}

void evo_log_set_loop_check(bool (*is_loop_thread)(void))
{
    loop_check = is_loop_thread;
}

void evo_log_retain_thread(void)
{
    evo_global_lock(EVO_GLOBAL_LOG);
    evo_stderr_add_thread_refs(1);
    if (!log_callback)
        evo_stderr_process_queue(false);
    evo_global_unlock(EVO_GLOBAL_LOG);
}

void evo_log_release_thread(void)
{
    evo_global_lock(EVO_GLOBAL_LOG);
    evo_stderr_add_thread_refs(-1);
    evo_global_unlock(EVO_GLOBAL_LOG);
}

/* Returns and resets `suppressed_count`. A count inherited across fork() is the parent's. */
static uint64_t take_suppressed_count(struct rate_limit *limit)
{
    uint64_t suppressed_count = limit->generation == evo_generation ? limit->suppressed_count : 0;
    limit->generation = evo_generation;
    limit->suppressed_count = 0;
    return suppressed_count;
}

/* Writes a summary of the unreported suppressed lines to `line`, and returns their count. */
static uint64_t format_summary(struct rate_limit *limit, char line[EVO_MAX_LOG_LINE_SIZE])
{
    uint64_t suppressed_count = take_suppressed_count(limit);
    if (suppressed_count)
        (void)snprintf(line, EVO_MAX_LOG_LINE_SIZE, "%" PRIu64 " lines suppressed, the last: %s",
                       suppressed_count, limit->excerpt);
    return suppressed_count;
}

/* Reports the suppressed lines of each window that has ended. Returns the next window's end. */
static uint64_t queue_summaries(uint64_t now_ns)
{
    uint64_t next_deadline_ns = EVO_NO_DEADLINE;
    for (size_t i = 0; !log_callback && i < RATE_LIMIT_COUNT; i++) {
        struct rate_limit *limit = &rate_limits[i];
        uint64_t window_end_ns = limit->window_start_ns + EVO_SECOND;
        if (!limit->suppressed_count)
            continue;
        if (now_ns < window_end_ns) {
            next_deadline_ns = EVO_MIN(next_deadline_ns, window_end_ns);
            continue;
        }
        char line[EVO_MAX_LOG_LINE_SIZE];
        uint64_t suppressed_count = format_summary(limit, line);
        if (suppressed_count)
            evo_stderr_queue_line(line, suppressed_count);
    }
    return next_deadline_ns;
}

/* Returns the entry with this key, or else the one to evict: unused, or with the oldest window. */
static struct rate_limit *find_rate_limit(const char *format, const char *call)
{
    struct rate_limit *oldest = rate_limits;
    for (size_t i = 0; i < RATE_LIMIT_COUNT && oldest->format; i++) {
        struct rate_limit *limit = &rate_limits[i];
        if (limit->format == format && limit->call == call)
            return limit;
        if (limit->window_start_ns < oldest->window_start_ns)
            oldest = limit;
    }
    return oldest;
}

/* Returns the number of lines that `line` represents: 0 if it is suppressed, and otherwise 1 plus
 * the count of earlier suppressed lines, which is appended to `line`. */
static uint64_t apply_rate_limit(struct rate_limit *limit, char line[EVO_MAX_LOG_LINE_SIZE])
{
    uint64_t now_ns = evo_get_time_ns();
    if (!limit->allowed_count || now_ns - limit->window_start_ns >= EVO_SECOND) {
        limit->window_start_ns = now_ns;
        limit->allowed_count = 0;
    }
    uint64_t suppressed_count = take_suppressed_count(limit);
    if (limit->allowed_count == LINES_PER_SECOND) {
        limit->suppressed_count = suppressed_count + 1;
        evo_text_copy(limit->excerpt, sizeof limit->excerpt, line);
        if (!suppressed_count && !log_callback)
            evo_stderr_set_timer(limit->window_start_ns + EVO_SECOND, queue_summaries);
        return 0;
    }
    limit->allowed_count++;
    size_t length = strlen(line);
    if (suppressed_count)
        (void)snprintf(line + length, EVO_MAX_LOG_LINE_SIZE - length,
                       " (%" PRIu64 " similar lines suppressed)", suppressed_count);
    return suppressed_count + 1;
}

static void emit_line(const char *format, const char *call, char line[EVO_MAX_LOG_LINE_SIZE])
{
    bool (*is_loop_thread)(void) = loop_check;
    bool may_block = !is_loop_thread || !is_loop_thread();
    char summary[EVO_MAX_LOG_LINE_SIZE];
    uint64_t evicted_count = 0;
    evo_global_lock(EVO_GLOBAL_LOG);
    struct rate_limit *limit = find_rate_limit(format, call);
    if (limit->format != format || limit->call != call) {
        evicted_count = format_summary(limit, summary);
        *limit = (struct rate_limit){.format = format, .call = call};
    }
    uint64_t line_count = apply_rate_limit(limit, line);
    evo_log_fn callback = log_callback;
    void *context = log_context;
    if (!callback && evicted_count)
        evo_stderr_queue_line(summary, evicted_count);
    if (!callback && line_count)
        evo_stderr_queue_line(line, line_count);
    /* The first suppressed line needs the writer thread too, for its timer. */
    if (!callback && (line_count || limit->suppressed_count == 1))
        evo_stderr_process_queue(may_block);
    evo_global_unlock(EVO_GLOBAL_LOG);
    if (callback && evicted_count)
        callback(summary, context);
    if (callback && line_count)
        callback(line, context);
}

/* Prefixes the message with `call` unless that is NULL. */
__attribute__((format(printf, 2, 0))) static void log_message(const char *call, const char *format,
                                                              va_list arguments)
{
    int saved_errno = errno;
    char line[EVO_MAX_LOG_LINE_SIZE] = "";
    size_t prefix_length = call ? (size_t)snprintf(line, MESSAGE_SIZE, "%s: ", call) : 0;
    (void)vsnprintf(line + prefix_length, MESSAGE_SIZE - prefix_length, format, arguments);
    for (char *cursor = line; *cursor; cursor++)
        if ((unsigned char)*cursor < ' ' || *cursor == '\x7f')
            *cursor = '?';
    emit_line(format, call, line);
    errno = saved_errno;
}

void evo_log(const char *format, ...)
{
    if (!format) {
        evo_log_misuse(__func__, "format is NULL");
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    log_message(NULL, format, arguments);
    va_end(arguments);
}

void evo_log_misuse(const char *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_message(call, format, arguments);
    va_end(arguments);
}
