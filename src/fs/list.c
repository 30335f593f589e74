/* Listing a directory, whole or in batches. */
#include "fs/cleanup.h"
#include "fs/request.h"
#include "future/operation.h"
#include "os/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { TYPE_SHIFT = 12 }; /* Shifts the S_IFMT bits into one byte. */

/* The entries read so far, each serialized as a type byte and a NUL-terminated name. */
struct entry_records {
    char *bytes;
    size_t length;
    size_t capacity;
    size_t count;
};

static int add_record(struct entry_records *records, mode_t mode, const char *name)
{
    size_t name_size = strlen(name) + 1;
    size_t length = records->length + 1 + name_size;
    if (!records->bytes || length > records->capacity) {
        char *bytes = realloc(records->bytes, 2 * length);
        if (!bytes)
            return -ENOMEM;
        records->bytes = bytes;
        records->capacity = 2 * length;
    }
    records->bytes[records->length] = (char)((mode & S_IFMT) >> TYPE_SHIFT);
    memcpy(records->bytes + records->length + 1, name, name_size);
    records->length = length;
    records->count++;
    return 0;
}

static int add_entry(struct entry_records *records, DIR *directory, const struct dirent *entry)
{
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
        return 0;
    mode_t type = evo_os_get_entry_type(entry);
    if (type)
        return add_record(records, type, entry->d_name);
    /* Some file systems do not store d_type. */
    struct stat stat;
    while (fstatat(dirfd(directory), entry->d_name, &stat, AT_SYMLINK_NOFOLLOW) != 0)
        if (errno != EINTR)
            return errno == ENOENT ? 0 : evo_get_errno_status();
    return add_record(records, stat.st_mode, entry->d_name);
}

static int read_entries(const struct evo_fs_request *request, DIR *directory, size_t max_count,
                        struct entry_records *records)
{
    int status = 0;
    while (status == 0 && records->count < max_count) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return -errno;
        status =
            evo_fs_is_cancelled(request) ? EVO_ECANCELED : add_entry(records, directory, entry);
    }
    return status;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const evo_dir_entry *)a)->name, ((const evo_dir_entry *)b)->name);
}

static evo_listing *build_listing(const struct entry_records *records)
{
    evo_listing *listing =
        malloc(sizeof *listing + records->count * sizeof(evo_dir_entry) + records->length);
    if (!listing)
        return NULL;
    *listing = (evo_listing){.entries = (evo_dir_entry *)(listing + 1), .count = records->count};
    if (records->count == 0)
        return listing;
    const char *record = memcpy(listing->entries + records->count, records->bytes, records->length);
    for (size_t i = 0; i < records->count; i++) {
        const char *name = record + 1;
        listing->entries[i] = (evo_dir_entry){name, (uint32_t)*record << TYPE_SHIFT};
        record = name + strlen(name) + 1;
    }
    qsort(listing->entries, listing->count, sizeof(evo_dir_entry), compare_entries);
    return listing;
}

static int run_list(struct evo_fs_request *request)
{
    DIR *directory = opendir(request->path);
    if (!directory)
        return evo_get_errno_status();
    struct entry_records records = {0};
    int status = read_entries(request, directory, SIZE_MAX, &records);
    closedir(directory);
    if (status == 0)
        status = evo_fs_set_allocated_value(request, build_listing(&records));
    free(records.bytes);
    return status;
}

evo_future *evo_fs_list(evo_bridge *bridge, evo_pool *pool, const char *path)
{
    struct evo_fs_request request = {
        .work = run_list, .order = EVO_FS_ORDER_SHARED, .pool = pool, .path = path};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

enum { SCAN_BATCH_SIZE = 1024 };

/* Owned by the loop thread, except while a worker reads a batch. */
struct scan {
    struct evo_fs_cleanup cleanup;
    evo_pool *pool;
    evo_work_fn visit;
    void *arg;
    DIR *directory;
    struct entry_records records; /* Preserved when a read is retried after EINTR. */
    bool has_started, is_at_end;
    char path[];
};

static int run_batch_read(struct evo_fs_request *request)
{
    struct scan *scan = request->state;
    if (!scan->directory && !(scan->directory = opendir(scan->path)))
        return evo_get_errno_status();
    int status = read_entries(request, scan->directory, SCAN_BATCH_SIZE, &scan->records);
    if (status < 0)
        return status;
    scan->is_at_end = scan->records.count < SCAN_BATCH_SIZE;
    status = scan->records.count > 0
                 ? evo_fs_set_allocated_value(request, build_listing(&scan->records))
                 : 0;
    scan->records.count = scan->records.length = 0;
    return status;
}

static int visit_batch(evo_task *task, void *arg)
{
    struct scan *scan = arg;
    scan->has_started = true;
    return evo_task_value(task) ? scan->visit(task, scan->arg) : 0;
}

static evo_future *read_batch(evo_bridge *bridge, void *arg)
{
    struct scan *scan = arg;
    struct evo_fs_request request = {.work = run_batch_read, .state = scan};
    return evo_fs_start_unordered("evo_fs_scan", bridge, scan->pool, &request);
}

static evo_future *start_next_batch(evo_bridge *bridge, void *arg);

static int continue_scan(evo_task *task, void *arg)
{
    struct scan *scan = arg;
    evo_task_set_value(task, NULL, NULL);
    return scan->is_at_end ? 0 : evo_compose(task, start_next_batch(evo_task_bridge(task), scan));
}

/* Once a scan has begun, its reads wait for capacity and are not shed, like those of a stream. */
static evo_future *start_next_batch(evo_bridge *bridge, void *arg)
{
    struct scan *scan = arg;
    evo_future *future =
        scan->has_started
            ? evo_shed_if_late(evo_start_with_capacity_wait(bridge, read_batch, scan), EVO_FOREVER)
            : read_batch(bridge, scan);
    return evo_then_loop(evo_then_loop(future, visit_batch, scan), continue_scan, scan);
}

static void destroy_scan(struct evo_fs_cleanup *cleanup)
{
    struct scan *scan = EVO_CONTAINER_OF(cleanup, struct scan, cleanup);
    if (scan->directory)
        closedir(scan->directory);
    free(scan->records.bytes);
    free(scan);
}

static void free_scan(void *arg)
{
    struct scan *scan = arg;
    if (scan->directory)
        evo_fs_dispose(&scan->cleanup, destroy_scan);
    else
        destroy_scan(&scan->cleanup);
}

evo_future *evo_fs_scan(evo_bridge *bridge, evo_pool *pool, const char *path, evo_work_fn visit,
                        void *arg)
{
    if (!path)
        return EVO_INVALID_FUTURE("path is NULL");
    if (!visit)
        return EVO_INVALID_FUTURE("visit is NULL");
    pool = evo_get_disk_pool(pool);
    struct scan *scan = pool ? malloc(sizeof *scan + evo_get_string_size(path)) : NULL;
    if (!scan)
        return evo_no_future(evo_get_errno_status());
    *scan = (struct scan){.pool = pool, .visit = visit, .arg = arg};
    memcpy(scan->path, path, evo_get_string_size(path));
    return evo_future_mark_started(
        evo_using_with_thread_safe_release(bridge, start_next_batch, scan, free_scan));
}
