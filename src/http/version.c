#include "http/version.h"

#include "os/clock.h"
#include "os/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

/* File timestamps lag the clock by up to this. */
#define TIMESTAMP_TICK_NS (10 * EVO_MS)
/* How long a write may take between setting the modification time and extending the file. Linux
 * pauses a writer for up to 200 ms when there are too many dirty pages. */
#define APPEND_TIMEOUT_NS (250 * EVO_MS)
#define APPEND_POLL_INTERVAL_NS (200 * EVO_US)

/* Of read buffers, since a file may have been opened with O_DIRECT. */
enum { DIRECT_IO_ALIGNMENT = 4096 };

enum file_change {
    FILE_UNCHANGED,
    FILE_OVERWRITTEN,
    /* The file is longer, or only its ctime differs. An append, a rename or a chmod is harmless,
     * but copying a longer file, or one with the same modification time, over it looks the same. */
    FILE_POSSIBLY_OVERWRITTEN
};

static bool is_same_file_time(evo_file_time a, evo_file_time b)
{
    return a.seconds == b.seconds && a.nanoseconds == b.nanoseconds;
}

static struct evo_http_file_metadata get_opened_metadata(const evo_file *file)
{
    const evo_file_info *info = evo_file_opened_info(file);
    return (struct evo_http_file_metadata){info->size, info->modified, info->changed};
}

static int read_metadata(const evo_file *file, struct evo_http_file_metadata *metadata)
{
    struct stat info = {0};
    int status = fstat(evo_file_fd(file), &info) == 0 ? 0 : -errno;
    *metadata = (struct evo_http_file_metadata){(uint64_t)info.st_size,
                                                {info.st_mtim.tv_sec, info.st_mtim.tv_nsec},
                                                {info.st_ctim.tv_sec, info.st_ctim.tv_nsec}};
    return status;
}

static enum file_change compare_metadata(const struct evo_http_file_metadata *earlier,
                                         const struct evo_http_file_metadata *later)
{
    if (later->size != earlier->size)
        return later->size < earlier->size ? FILE_OVERWRITTEN : FILE_POSSIBLY_OVERWRITTEN;
    if (!is_same_file_time(later->modified, earlier->modified))
        return FILE_OVERWRITTEN;
    return is_same_file_time(later->changed, earlier->changed) ? FILE_UNCHANGED
                                                               : FILE_POSSIBLY_OVERWRITTEN;
}

/* Returns a lower bound of the time since the file's last change. */
static uint64_t get_change_age_ns(const struct evo_http_file_metadata *metadata)
{
    uint64_t changed_ns =
        (uint64_t)metadata->changed.seconds * EVO_SECOND + (uint64_t)metadata->changed.nanoseconds;
    return evo_get_elapsed_ns(changed_ns + TIMESTAMP_TICK_NS, evo_read_clock_ns(CLOCK_REALTIME));
}

/* write() sets the modification time before it extends the file, so an append that is in progress
 * looks like an overwrite. Updates `metadata` until the size changes, a later change shows that the
 * write has ended, or APPEND_TIMEOUT_NS have passed since the write began. */
static int wait_for_append(const evo_file *file, struct evo_http_file_metadata *metadata)
{
    const struct evo_http_file_metadata initial = *metadata;
    uint64_t deadline_ns =
        evo_get_time_ns() + evo_get_elapsed_ns(get_change_age_ns(metadata), APPEND_TIMEOUT_NS);
    for (;;) {
        /* fstat() is not atomic, so only the call after that evidence has the final size. */
        bool has_ended = compare_metadata(&initial, metadata) != FILE_UNCHANGED ||
                         evo_get_time_ns() >= deadline_ns;
        int status = read_metadata(file, metadata);
        if (status || has_ended || metadata->size != initial.size)
            return status;
        struct timespec interval = evo_to_timespec(APPEND_POLL_INTERVAL_NS);
        nanosleep(&interval, NULL);
    }
}

/* Compares `current`, which this may update, with `earlier`. Returns an enum file_change or a
 * negative errno. */
static int detect_change(const evo_file *file, const struct evo_http_file_metadata *earlier,
                         struct evo_http_file_metadata *current)
{
    bool may_be_appending =
        current->size == earlier->size && compare_metadata(earlier, current) == FILE_OVERWRITTEN;
    int status = may_be_appending ? wait_for_append(file, current) : 0;
    return status ? status : (int)compare_metadata(earlier, current);
}

static int read_exactly(evo_file *file, void *buffer, size_t length, int64_t offset)
{
    int64_t byte_count = evo_file_read(file, buffer, length, offset);
    if (byte_count < 0)
        return (int)byte_count;
    return byte_count == (int64_t)length ? 0 : EVO_ESHORT;
}

static int compute_digest(const struct evo_http_version *version, evo_file *file, uint64_t *digest)
{
    enum { SAMPLE_WORD_COUNT = EVO_HTTP_SAMPLE_SIZE / sizeof(uint64_t) };
    _Alignas(DIRECT_IO_ALIGNMENT) uint64_t words[2 * SAMPLE_WORD_COUNT] = {0};
    size_t length =
        version->length < EVO_HTTP_SAMPLE_SIZE ? (size_t)version->length : EVO_HTTP_SAMPLE_SIZE;
    int64_t last_offset = version->offset + (int64_t)(version->length - length);
    int status = read_exactly(file, words, length, version->offset);
    if (!status && last_offset != version->offset)
        status = read_exactly(file, words + SAMPLE_WORD_COUNT, length, last_offset);
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        hash = (hash ^ (hash >> 32) ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
    *digest = hash;
    return status;
}

/* An ETag or a Last-Modified describes the file as it was opened, so returns -ESTALE if the file
 * has been overwritten since. Two cases are not races and return 0: a file that is kept open and
 * changed before the request, and a writable file, which the program itself may have changed. */
static int check_validator(const struct evo_http_version *version, const evo_file *file,
                           struct evo_http_file_metadata *current)
{
    struct evo_http_file_metadata opened = get_opened_metadata(file);
    if (!version->request_start_ns || compare_metadata(&opened, current) != FILE_OVERWRITTEN)
        return 0;
    uint64_t age_ns = get_change_age_ns(current);
    if (age_ns > evo_get_time_ns() - version->request_start_ns ||
        (fcntl(evo_file_fd(file), F_GETFL) & O_ACCMODE) != O_RDONLY)
        return 0;
    int change = detect_change(file, &opened, current);
    if (change < 0)
        return change;
    return change == FILE_OVERWRITTEN ? -ESTALE : 0;
}

static int record_version(struct evo_http_version *version, evo_file *file)
{
    int status = read_metadata(file, &version->metadata);
    if (!status)
        status = check_validator(version, file, &version->metadata);
    if (!status)
        status = compute_digest(version, file, &version->digest);
    version->is_recorded = status == 0;
    return status;
}

int evo_http_check_version(struct evo_http_version *version, evo_file *file)
{
    if (!version->is_recorded)
        return record_version(version, file);
    struct evo_http_file_metadata current;
    int status = read_metadata(file, &current);
    int change = status ? status : detect_change(file, &version->metadata, &current);
    if (change < 0 || change == FILE_UNCHANGED)
        return change;
    if (change == FILE_OVERWRITTEN)
        return -ESTALE;
    uint64_t digest;
    status = compute_digest(version, file, &digest);
    return status || digest == version->digest ? status : -ESTALE;
}

static bool is_unchanged_since_open(const evo_file *file)
{
    struct evo_http_file_metadata opened = get_opened_metadata(file);
    struct evo_http_file_metadata current;
    return read_metadata(file, &current) == 0 &&
           compare_metadata(&opened, &current) == FILE_UNCHANGED;
}

static int read_and_check(struct evo_http_version *version, evo_file *file, int64_t offset,
                          size_t length, char *buffer)
{
    int status = 0;
    if (!version->is_recorded) {
        /* Most files are unchanged since they were opened, which one fstat() after the reads can
         * confirm. A range that takes a single read is then never checked again. */
        bool needs_digest = length < version->length;
        status = read_exactly(file, buffer, length, offset);
        if (!status && needs_digest)
            status = compute_digest(version, file, &version->digest);
        if (status)
            return status;
        if (is_unchanged_since_open(file)) {
            version->metadata = get_opened_metadata(file);
            version->is_recorded = needs_digest;
            return 0;
        }
        status = record_version(version, file);
    }
    if (!status)
        status = read_exactly(file, buffer, length, offset);
    return status ? status : evo_http_check_version(version, file);
}

int evo_http_read_version(struct evo_http_version *version, evo_file *file, int64_t offset,
                          size_t length, char **data)
{
    void *buffer;
    if (posix_memalign(&buffer, DIRECT_IO_ALIGNMENT, length) != 0)
        return -ENOMEM;
    int status = read_and_check(version, file, offset, length, buffer);
    if (status)
        free(buffer);
    else
        *data = buffer;
    return status;
}
