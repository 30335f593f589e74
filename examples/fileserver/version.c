/* A file's owner can set its mtime, and reproducible builds give every file the same one. The
 * validators therefore also depend on the ctime, which only the kernel sets. */
#include "protocol.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

/* Linux takes file timestamps from a clock that lags CLOCK_REALTIME by up to one tick. */
#ifdef CLOCK_REALTIME_COARSE
#define FILE_CLOCK CLOCK_REALTIME_COARSE
#else
#define FILE_CLOCK CLOCK_REALTIME
#endif

enum { MAX_TIMESTAMP_STEP_SECONDS = 2 }; /* The resolution of FAT. */

/* Each step is invertible, so changing any one value changes the hash. */
static uint64_t compute_hash(const uint64_t *values, size_t value_count)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < value_count; i++) {
        hash = (hash ^ values[i]) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash;
}

/* Returns whether a write at `now` could still get `timestamp`, as within one clock tick. */
static bool can_timestamp_repeat(evo_file_time timestamp, evo_file_time now)
{
    if (timestamp.seconds > now.seconds + 1)
        return false;
    if (timestamp.nanoseconds == 0)
        return timestamp.seconds > now.seconds - MAX_TIMESTAMP_STEP_SECONDS;
    return timestamp.seconds > now.seconds ||
           (timestamp.seconds == now.seconds && timestamp.nanoseconds >= now.nanoseconds);
}

evo_file_time version_read_clock(void)
{
    struct timespec now;
    clock_gettime(FILE_CLOCK, &now);
    return (evo_file_time){now.tv_sec, now.tv_nsec};
}

struct version version_compute(const evo_file_info *info, struct release release, evo_file_time now)
{
    /* Include the release's start time in two cases: a replaced root can contain files of any
     * age; and a ctime in whole seconds may come from an image, such as squashfs, in which no
     * attribute distinguishes two builds. */
    int64_t start_time =
        release.replaces_previous || info->changed.nanoseconds == 0 ? release.start_time : 0;
    struct version version = {
        .date = info->changed.seconds > start_time ? info->changed.seconds : start_time,
        .etag_is_final = !can_timestamp_repeat(info->changed, now),
    };
    if (info->modified.seconds > version.date && info->modified.seconds <= now.seconds)
        version.date = info->modified.seconds;
    version.date_is_final = version.etag_is_final && version.date < now.seconds;

    const uint64_t hash_inputs[] = {
        info->device,
        info->inode,
        info->size,
        (uint64_t)info->modified.seconds,
        (uint64_t)info->modified.nanoseconds,
        (uint64_t)info->changed.seconds,
        (uint64_t)info->changed.nanoseconds,
        (uint64_t)start_time,
        version.etag_is_final,
    };
    snprintf(version.etag, sizeof version.etag, "%s\"%" PRIx64 "\"",
             version.etag_is_final ? "" : "W/",
             compute_hash(hash_inputs, sizeof hash_inputs / sizeof *hash_inputs));
    return version;
}
