#include "util/stderr_writer.h"

#include "os/clock.h"
#include "os/process.h"
#include "os/scheduling.h"
#include "os/sync.h"
#include "os/thread.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LOG_LINE_PREFIX "evoffload: "

enum {
    LOG_QUEUE_SIZE = 65536,
    MAX_RECORD_LENGTH = sizeof LOG_LINE_PREFIX + EVO_MAX_LOG_LINE_SIZE,
    WRITER_STACK_SIZE = 262144,
    /* stderr counts as stalled once a write has been pending for this long. */
    STALL_TIMEOUT_MS = 100,
    /* exit() abandons the queue once stderr has accepted no line for this long. */
    EXIT_TIMEOUT_MS = 1000
};

/* In `log_queue`, each header is followed by `length` bytes of text. */
struct record_header {
    uint64_t line_count;
    size_t length;
};

/* EVO_GLOBAL_LOG guards all of these. */
static char log_queue[LOG_QUEUE_SIZE];
static int thread_ref_count;
static struct writer_state {
    bool is_initialized;
    unsigned generation;
    pthread_cond_t changed;
    size_t queue_length;
    uint64_t queued_record_count, removed_record_count;
    uint64_t dropped_line_count; /* Not yet reported. */
    uint64_t failed_line_count;  /* Lost to write errors since the last successful write. */
    uint64_t write_start_ns;     /* When the first record became the first. */
    uint64_t timer_deadline_ns;
    uint64_t (*timer_callback)(uint64_t now_ns);
    bool has_consumer; /* The writer thread, or a caller of flush_queue(), removes records. */
    bool is_exiting;
} writer;

/* A forked child has no writer thread, and the inherited lines are the parent's to write. */
static void init_writer_if_needed(void)
{
    if (writer.is_initialized && writer.generation == evo_generation)
        return;
    writer = (struct writer_state){
        .is_initialized = true, .generation = evo_generation, .timer_deadline_ns = EVO_NO_DEADLINE};
    evo_cond_init(&writer.changed);
}

static void append_record(const char *line, uint64_t line_count)
{
    if (writer.queue_length == 0)
        writer.write_start_ns = evo_get_time_ns();
    char *record = log_queue + writer.queue_length;
    struct record_header header = {.line_count = line_count};
    header.length = (size_t)snprintf(record + sizeof header, MAX_RECORD_LENGTH + 1,
                                     LOG_LINE_PREFIX "%s\n", line);
    memcpy(record, &header, sizeof header);
    writer.queue_length += sizeof header + header.length;
    writer.queued_record_count++;
    pthread_cond_broadcast(&writer.changed);
}

void evo_stderr_queue_line(const char *line, uint64_t line_count)
{
    init_writer_if_needed();
    size_t free_size = LOG_QUEUE_SIZE - writer.queue_length;
    /* Dropping continues until it is reported, so that the report marks the position of the gap. */
    if (writer.dropped_line_count || free_size <= sizeof(struct record_header) + MAX_RECORD_LENGTH)
        writer.dropped_line_count += line_count;
    else
        append_record(line, line_count);
}

/* Returns false if `deadline_ns` passes first. */
static bool wait_until_writable(uint64_t deadline_ns)
{
    struct pollfd request = {.fd = STDERR_FILENO, .events = POLLOUT};
    int ready_count;
    do {
        uint64_t remaining_ms = evo_get_elapsed_ns(evo_get_time_ns(), deadline_ns) / EVO_MS;
        ready_count = poll(&request, 1, deadline_ns == EVO_NO_DEADLINE ? -1 : (int)remaining_ms);
    } while (ready_count < 0 && errno == EINTR);
    return ready_count != 0;
}

/* Bypasses stdio, because a blocked fwrite() would hold the lock of `stderr` against the loops. */
static bool write_to_stderr(const char *text, size_t length)
{
    while (length > 0) {
        ssize_t written_length = write(STDERR_FILENO, text, length);
        if (written_length > 0) {
            text += written_length;
            length -= (size_t)written_length;
        } else if (written_length < 0 && (errno == EAGAIN || errno == EINTR)) {
            wait_until_writable(EVO_NO_DEADLINE);
        } else {
            return false;
        }
    }
    return true;
}

static void report_dropped_lines(void)
{
    if (!writer.dropped_line_count || writer.queue_length > LOG_QUEUE_SIZE / 2)
        return;
    char line[EVO_MAX_LOG_LINE_SIZE];
    (void)snprintf(line, sizeof line, "%" PRIu64 " lines dropped because stderr was not writable",
                   writer.dropped_line_count);
    append_record(line, writer.dropped_line_count);
    writer.dropped_line_count = 0;
}

/* Writes one line in one call, so that a pipe does not interleave it with other output. The record
 * is stable while unlocked, because other threads only append. Returns false on timeout. */
static bool write_first_record(uint64_t deadline_ns)
{
    struct record_header header;
    memcpy(&header, log_queue, sizeof header);
    evo_global_unlock(EVO_GLOBAL_LOG);
    bool is_writable = wait_until_writable(deadline_ns);
    bool is_written = is_writable && write_to_stderr(log_queue + sizeof header, header.length);
    evo_global_lock(EVO_GLOBAL_LOG);
    if (!is_writable)
        return false;
    writer.queue_length -= sizeof header + header.length;
    memmove(log_queue, log_queue + sizeof header + header.length, writer.queue_length);
    writer.removed_record_count++;
    writer.write_start_ns = evo_get_time_ns();
    /* Reporting a failure at once would fail again, indefinitely. */
    writer.dropped_line_count += is_written ? writer.failed_line_count : 0;
    writer.failed_line_count = is_written ? 0 : writer.failed_line_count + header.line_count;
    report_dropped_lines();
    pthread_cond_broadcast(&writer.changed);
    return true;
}

static bool is_thread_needed(void)
{
    return writer.queue_length || writer.timer_deadline_ns != EVO_NO_DEADLINE || thread_ref_count;
}

static void *run_writer_thread(void *unused)
{
    evo_thread_begin("evo-log");
    /* This thread serves the whole process, so it uses the main thread's scheduling attributes. */
    struct evo_scheduling main_scheduling = evo_scheduling_get_main();
    evo_scheduling_restore(&main_scheduling);
    evo_global_lock(EVO_GLOBAL_LOG);
    while (is_thread_needed()) {
        uint64_t now_ns = evo_get_time_ns();
        if (now_ns >= writer.timer_deadline_ns)
            writer.timer_deadline_ns = writer.timer_callback(now_ns);
        else if (writer.queue_length)
            write_first_record(EVO_NO_DEADLINE);
        else
            evo_global_wait(EVO_GLOBAL_LOG, &writer.changed, writer.timer_deadline_ns);
    }
    writer.has_consumer = false;
    evo_global_unlock(EVO_GLOBAL_LOG);
    return unused;
}

/* After a failure the lines stay queued for the next call, or for exit(). */
static void start_writer_thread(void)
{
    writer.has_consumer = true;
    evo_global_unlock(EVO_GLOBAL_LOG);
    pthread_t thread;
    int status = evo_thread_start(&thread, WRITER_STACK_SIZE, run_writer_thread, NULL);
    if (status == 0)
        pthread_detach(thread);
    evo_global_lock(EVO_GLOBAL_LOG);
    if (status < 0) {
        writer.has_consumer = false;
        pthread_cond_broadcast(&writer.changed);
    }
}

/* Returns once the records queued so far are written, or at `deadline_ns`. */
static void flush_queue(uint64_t deadline_ns)
{
    uint64_t record_count = writer.queued_record_count;
    bool is_timed_out = false;
    while (!is_timed_out && writer.removed_record_count < record_count) {
        if (writer.has_consumer) {
            is_timed_out = !evo_global_wait(EVO_GLOBAL_LOG, &writer.changed, deadline_ns);
        } else {
            writer.has_consumer = true;
            is_timed_out = !write_first_record(deadline_ns);
            writer.has_consumer = false;
        }
    }
}

void evo_stderr_process_queue(bool may_block)
{
    init_writer_if_needed();
    if (may_block || writer.is_exiting)
        flush_queue(writer.write_start_ns + STALL_TIMEOUT_MS * EVO_MS);
    if (!writer.has_consumer && !writer.is_exiting && is_thread_needed())
        start_writer_thread();
}

void evo_stderr_set_timer(uint64_t deadline_ns, uint64_t (*callback)(uint64_t now_ns))
{
    init_writer_if_needed();
    writer.timer_callback = callback;
    writer.timer_deadline_ns = EVO_MIN(writer.timer_deadline_ns, deadline_ns);
    pthread_cond_broadcast(&writer.changed);
}

void evo_stderr_add_thread_refs(int delta)
{
    init_writer_if_needed();
    thread_ref_count += delta;
    pthread_cond_broadcast(&writer.changed);
}

__attribute__((destructor)) static void flush_queue_at_exit(void)
{
    evo_global_lock(EVO_GLOBAL_LOG);
    init_writer_if_needed();
    writer.is_exiting = true;
    if (writer.timer_callback)
        writer.timer_deadline_ns = writer.timer_callback(EVO_NO_DEADLINE);
    while (writer.queue_length) {
        uint64_t previous_count = writer.removed_record_count;
        flush_queue(evo_compute_deadline(EXIT_TIMEOUT_MS));
        if (writer.removed_record_count == previous_count)
            break;
    }
    evo_global_unlock(EVO_GLOBAL_LOG);
}
