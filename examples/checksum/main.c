/* Checksums a directory tree from a libevent loop, through a bounded pool with backpressure.
 *
 *     checksum [--inline] DIR
 *
 * The sums go to stdout as cksum prints them, and the timings to stderr. With --inline the loop
 * does the work itself. */
#include "heartbeat.h"
#include "tree.h"

#include <ctype.h>
#include <errno.h>
#include <evoffload/evoffload.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { QUEUE_CAPACITY = 64, PROGRESS_PERIOD_MS = 100 };

/* Accessed only by the loop thread, so no lock is needed. */
struct scan {
    evo_bridge *bridge;
    evo_pool *pool;                /* NULL with --inline. */
    struct entry *pending_entries; /* Not yet submitted to the pool. */
    struct entry *completed_entries;
    size_t unfinished_count; /* Entries that are pending or in the pool. */
    bool paused;             /* Waiting for queue capacity. */
    uint64_t pause_count, file_count, byte_count, error_count;
    bool stderr_is_terminal;
    double next_progress_ms;
};

static void report_error(const char *path, int status)
{
    fputs(isatty(STDERR_FILENO) ? "\r\033[Kchecksum: " : "checksum: ", stderr);
    for (; *path; path++)
        fputc(iscntrl((unsigned char)*path) ? '?' : *path, stderr);
    fprintf(stderr, ": %s\n", evo_strerror(status));
}

static void add_pending_entries(struct scan *scan, struct entry *list)
{
    while (list) {
        struct entry *entry = list;
        list = entry->next;
        entry->owner = scan;
        entry->next = scan->pending_entries;
        scan->pending_entries = entry;
        scan->unfinished_count++;
    }
}

static void record_result(struct scan *scan, struct entry *entry, int status)
{
    scan->unfinished_count--;
    add_pending_entries(scan, entry->children);
    if (status != 0) {
        report_error(entry->path, status);
        scan->error_count++;
    }
    if (status != 0 || entry->is_directory) {
        free(entry);
        return;
    }
    scan->file_count++;
    scan->byte_count += entry->size;
    entry->next = scan->completed_entries;
    scan->completed_entries = entry;
}

static void submit_pending_entries(struct scan *scan);

/* Runs on a worker. */
static int process_entry(evo_task *task, void *entry)
{
    (void)task;
    return tree_process_entry(entry);
}

/* Runs on the loop. */
static void on_entry_done(int status, void *arg)
{
    struct entry *entry = arg;
    struct scan *scan = entry->owner;
    record_result(scan, entry, status);
    submit_pending_entries(scan);
}

static void on_capacity_available(int status, void *arg)
{
    (void)status; /* If the pool has shut down, the next evo_offload() reports it. */
    struct scan *scan = arg;
    scan->paused = false;
    submit_pending_entries(scan);
}

/* Submits entries until the pool returns EVO_EFULL, then pauses until its queue has capacity. */
static void submit_pending_entries(struct scan *scan)
{
    while (scan->pending_entries && !scan->paused) {
        struct entry *entry = scan->pending_entries;
        int status = evo_offload(scan->bridge, scan->pool, process_entry, on_entry_done, entry);
        if (status == EVO_EFULL &&
            evo_when_room(scan->bridge, scan->pool, on_capacity_available, scan) == 0) {
            scan->paused = true;
            scan->pause_count++;
            return;
        }
        scan->pending_entries = entry->next;
        if (status != 0)
            record_result(scan, entry, status);
    }
}

static void process_inline(struct scan *scan)
{
    while (scan->pending_entries) {
        struct entry *entry = scan->pending_entries;
        scan->pending_entries = entry->next;
        record_result(scan, entry, tree_process_entry(entry));
    }
}

static void start_scan(int status, void *arg)
{
    (void)status;
    struct scan *scan = arg;
    if (scan->pool)
        submit_pending_entries(scan);
    else
        process_inline(scan);
}

static bool show_progress(void *arg)
{
    struct scan *scan = arg;
    if (scan->stderr_is_terminal && get_time_ms() >= scan->next_progress_ms) {
        scan->next_progress_ms = get_time_ms() + PROGRESS_PERIOD_MS;
        fprintf(stderr, "\r%" PRIu64 " files, %.1f MB, %zu remaining\033[K", scan->file_count,
                (double)scan->byte_count / 1e6, scan->unfinished_count);
    }
    return scan->unfinished_count > 0;
}

static struct event_base *create_precise_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static bool run_loop(struct scan *scan)
{
    struct event_base *base = create_precise_base();
    if (!base)
        return false;
    struct heartbeat heartbeat = {.on_tick = show_progress, .arg = scan};
    double started_ms = get_time_ms();
    scan->bridge = evo_bridge_new(base);
    bool succeeded = scan->bridge && evo_post(scan->bridge, start_scan, scan) == 0 &&
                     heartbeat_start(&heartbeat, base) && event_base_dispatch(base) >= 0;
    evo_bridge_free(scan->bridge);
    event_base_free(base);
    if (!succeeded)
        return false;

    fprintf(stderr, "%s%-9s  worst timer lateness %8.2f ms   %" PRIu64 " files, %.1f MB in %.2f s",
            scan->stderr_is_terminal ? "\r\033[K" : "", scan->pool ? "offloaded" : "inline",
            heartbeat.max_lateness_ms, scan->file_count, (double)scan->byte_count / 1e6,
            (get_time_ms() - started_ms) / 1e3);
    if (scan->pool)
        fprintf(stderr, ", %" PRIu64 " pauses", scan->pause_count);
    fputc('\n', stderr);
    return true;
}

/* Writing to stdout can block, so this runs after the loop has exited. */
static bool print_sums(struct entry *list)
{
    while (list) {
        struct entry *entry = list;
        list = entry->next;
        printf("%" PRIu32 " %" PRIu64 " %s\n", entry->crc, entry->size, entry->path);
        free(entry);
    }
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    report_error("standard output", -errno);
    return false;
}

int main(int argc, char **argv)
{
    bool is_inline = argc > 1 && strcmp(argv[1], "--inline") == 0;
    if (argc != 2 + is_inline) {
        fputs("usage: checksum [--inline] DIR\n", stderr);
        return 2;
    }
    tree_init();
    struct scan scan = {.stderr_is_terminal = isatty(STDERR_FILENO)};
    add_pending_entries(&scan, tree_create_root(argv[argc - 1]));
    if (!scan.pending_entries) {
        report_error(argv[argc - 1], -errno);
        return EXIT_FAILURE;
    }

    evo_pool_config config = evo_preset_io("checksum");
    config.queue_capacity = QUEUE_CAPACITY;
#if defined(__linux__) && !defined(EVO_NO_LINUX_EXTRAS)
    /* When every CPU is busy, the loop thread has priority over the workers. */
    config.nice = 10;
#endif
    scan.pool = is_inline ? NULL : evo_pool_new(&config);
    bool succeeded = (is_inline || scan.pool) && run_loop(&scan);
    if (!succeeded)
        report_error("cannot start", -errno);
    evo_pool_free(scan.pool);
    return print_sums(scan.completed_entries) && succeeded && scan.error_count == 0 ? EXIT_SUCCESS
                                                                                    : EXIT_FAILURE;
}
