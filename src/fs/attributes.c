/* Changing the mode, owner and times of a path, of a symbolic link or of an open file. */
#include "fs/file.h"
#include "fs/request.h"

#include <fcntl.h>
#include <unistd.h>

struct attribute_change {
    enum { CHANGE_MODE, CHANGE_OWNER, CHANGE_TIMES } kind;
    const char *call; /* The function name, for log messages. */
    unsigned mode;
    uint32_t uid, gid;
    evo_file_time access_time, modification_time;
};

/* Returns 0, or logs `time` under the name `parameter` and returns -EINVAL. */
static int convert_time(evo_file_time time, struct timespec *converted, const char *parameter,
                        const char *call)
{
    bool is_now = time.nanoseconds == EVO_FS_TIME_NOW;
    if (is_now || time.nanoseconds == EVO_FS_TIME_KEEP) {
        *converted = (struct timespec){.tv_nsec = is_now ? UTIME_NOW : UTIME_OMIT};
        return 0;
    }
    *converted =
        (struct timespec){.tv_sec = (time_t)time.seconds, .tv_nsec = (long)time.nanoseconds};
    if (converted->tv_sec != time.seconds)
        return evo_log_error_status(-EINVAL, call,
                                    "%s.seconds is %" PRId64 ", which does not fit in time_t",
                                    parameter, time.seconds);
    if (time.nanoseconds < 0 || time.nanoseconds >= 1000000000)
        return evo_log_error_status(
            -EINVAL, call, "%s.nanoseconds is %" PRId64 ", but must be from 0 to 999999999",
            parameter, time.nanoseconds);
    return 0;
}

static int run_attribute_change(struct evo_fs_request *request)
{
    const char *path = request->path;
    int fd = path ? AT_FDCWD : request->file->fd;
    struct attribute_change change;
    memcpy(&change, request->data, sizeof change);
    if (change.kind == CHANGE_MODE)
        return evo_check_syscall(path ? chmod(path, (mode_t)change.mode)
                                      : fchmod(fd, (mode_t)change.mode));
    if (change.kind == CHANGE_OWNER)
        return evo_check_syscall(path ? fchownat(fd, path, change.uid, change.gid, request->flags)
                                      : fchown(fd, change.uid, change.gid));
    struct timespec times[2];
    if (convert_time(change.access_time, &times[0], "access_time", change.call) ||
        convert_time(change.modification_time, &times[1], "modification_time", change.call))
        return -EINVAL;
    return evo_check_syscall(path ? utimensat(fd, path, times, request->flags)
                                  : futimens(fd, times));
}

static struct evo_fs_request make_change_request(evo_pool *pool,
                                                 const struct attribute_change *change)
{
    return (struct evo_fs_request){.work = run_attribute_change,
                                   .order = EVO_FS_ORDER_MODIFY,
                                   .pool = pool,
                                   .data = change,
                                   .length = sizeof *change};
}

static evo_future *start_path_change(const char *call, evo_bridge *bridge, evo_pool *pool,
                                     const char *path, int flags, struct attribute_change change)
{
    change.call = call;
    struct evo_fs_request request = make_change_request(pool, &change);
    request.path = path;
    request.flags = flags;
    return evo_fs_start_on_path(call, bridge, &request);
}

static evo_future *start_file_change(const char *call, evo_bridge *bridge, evo_pool *pool,
                                     evo_file *file, struct attribute_change change)
{
    change.call = call;
    struct evo_fs_request request = make_change_request(pool, &change);
    request.file = file;
    return evo_fs_start_on_file(call, bridge, &request);
}

evo_future *evo_fs_chmod(evo_bridge *bridge, evo_pool *pool, const char *path, unsigned mode)
{
    struct attribute_change change = {.kind = CHANGE_MODE, .mode = mode};
    return start_path_change(__func__, bridge, pool, path, 0, change);
}

evo_future *evo_fs_fchmod(evo_bridge *bridge, evo_pool *pool, evo_file *file, unsigned mode)
{
    struct attribute_change change = {.kind = CHANGE_MODE, .mode = mode};
    return start_file_change(__func__, bridge, pool, file, change);
}

evo_future *evo_fs_chown(evo_bridge *bridge, evo_pool *pool, const char *path, uint32_t uid,
                         uint32_t gid)
{
    struct attribute_change change = {.kind = CHANGE_OWNER, .uid = uid, .gid = gid};
    return start_path_change(__func__, bridge, pool, path, 0, change);
}

evo_future *evo_fs_fchown(evo_bridge *bridge, evo_pool *pool, evo_file *file, uint32_t uid,
                          uint32_t gid)
{
    struct attribute_change change = {.kind = CHANGE_OWNER, .uid = uid, .gid = gid};
    return start_file_change(__func__, bridge, pool, file, change);
}

evo_future *evo_fs_lchown(evo_bridge *bridge, evo_pool *pool, const char *path, uint32_t uid,
                          uint32_t gid)
{
    struct attribute_change change = {.kind = CHANGE_OWNER, .uid = uid, .gid = gid};
    return start_path_change(__func__, bridge, pool, path, AT_SYMLINK_NOFOLLOW, change);
}

evo_future *evo_fs_utime(evo_bridge *bridge, evo_pool *pool, const char *path,
                         evo_file_time access_time, evo_file_time modification_time)
{
    struct attribute_change change = {
        .kind = CHANGE_TIMES, .access_time = access_time, .modification_time = modification_time};
    return start_path_change(__func__, bridge, pool, path, 0, change);
}

evo_future *evo_fs_futime(evo_bridge *bridge, evo_pool *pool, evo_file *file,
                          evo_file_time access_time, evo_file_time modification_time)
{
    struct attribute_change change = {
        .kind = CHANGE_TIMES, .access_time = access_time, .modification_time = modification_time};
    return start_file_change(__func__, bridge, pool, file, change);
}

evo_future *evo_fs_lutime(evo_bridge *bridge, evo_pool *pool, const char *path,
                          evo_file_time access_time, evo_file_time modification_time)
{
    struct attribute_change change = {
        .kind = CHANGE_TIMES, .access_time = access_time, .modification_time = modification_time};
    return start_path_change(__func__, bridge, pool, path, AT_SYMLINK_NOFOLLOW, change);
}
