/* Where the kernel cannot confine a path to a directory, the path is resolved one component at a
 * time. Each openat() uses O_NOFOLLOW, and each ".." must resolve to the directory recorded in
 * `ancestors`, so a concurrent rename or a new symbolic link cannot lead outside `root`. */
#include "fs/beneath.h"

#include "fs/arguments.h"
#include "os/clock.h"
#include "os/files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_DEPTH = PATH_MAX / 2 };

/* Linux revokes a lease 45 s after it notifies the holder, unless lease-break-time is changed. */
enum { LEASE_TIMEOUT_MS = 60000, MAX_LEASE_BACKOFF_MS = 64 };

struct path_walk {
    int root;
    int directory; /* Owned by this struct, unless it equals `root`. */
    size_t depth;
    int link_count;
    char *remaining_path; /* The unresolved suffix of `path`. */
    struct {
        dev_t device;
        ino_t inode;
    } ancestors[MAX_DEPTH];
    /* The target of each symbolic link is prepended to `remaining_path`. */
    char path[(EVO_MAX_LINKS + 1) * PATH_MAX];
    char name[PATH_MAX];
};

static void set_directory(struct path_walk *walk, int directory)
{
    if (walk->directory != walk->root)
        close(walk->directory);
    walk->directory = directory;
}

static int open_directory(const struct path_walk *walk, const char *name)
{
    int flags = evo_os_get_search_flag() | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    return evo_check_syscall(openat(walk->directory, name, flags));
}

static int enter_child_directory(struct path_walk *walk)
{
    struct stat directory_stat;
    if (walk->depth == MAX_DEPTH)
        return -ENAMETOOLONG;
    if (fstat(walk->directory, &directory_stat) != 0)
        return evo_get_errno_status();
    int child = open_directory(walk, walk->name);
    if (child < 0)
        return child;
    walk->ancestors[walk->depth].device = directory_stat.st_dev;
    walk->ancestors[walk->depth++].inode = directory_stat.st_ino;
    set_directory(walk, child);
    return 0;
}

static int enter_parent_directory(struct path_walk *walk)
{
    if (walk->depth == 0)
        return -EXDEV;
    int parent = open_directory(walk, "..");
    if (parent < 0)
        return parent;
    set_directory(walk, parent);
    struct stat directory_stat;
    if (fstat(parent, &directory_stat) != 0)
        return evo_get_errno_status();
    walk->depth--;
    bool is_expected_parent = directory_stat.st_dev == walk->ancestors[walk->depth].device &&
                              directory_stat.st_ino == walk->ancestors[walk->depth].inode;
    return is_expected_parent ? 0 : -EXDEV;
}

static int prepend_path(struct path_walk *walk, const char *path, size_t length)
{
    if (length == 0)
        return -ENOENT;
    if (length >= PATH_MAX)
        return -ENAMETOOLONG;
    if (path[0] == '/')
        return -EXDEV;
    walk->remaining_path -= length;
    memcpy(walk->remaining_path, path, length);
    return 0;
}

/* Called when opening `walk->name` failed with `status`. Returns `status` unless that name is a
 * symbolic link. */
static int follow_link(struct path_walk *walk, int status)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(walk->directory, walk->name, target, sizeof target);
    if (length < 0)
        return errno == EINVAL ? status : evo_get_errno_status();
    return ++walk->link_count > EVO_MAX_LINKS ? -ELOOP : prepend_path(walk, target, (size_t)length);
}

/* Moves the next component of `remaining_path` to `name`. If the path ends in a slash or in "..",
 * the last component is ".". */
static void parse_next_component(struct path_walk *walk)
{
    walk->remaining_path += strspn(walk->remaining_path, "/");
    size_t length = strcspn(walk->remaining_path, "/");
    memcpy(walk->name, walk->remaining_path, length);
    walk->remaining_path += length;
    if (length == 0)
        walk->name[length++] = '.';
    walk->name[length] = '\0';
}

static int resolve_path(struct path_walk *walk, const char *path, int flags)
{
    int status = prepend_path(walk, path, strlen(path));
    while (status == 0) {
        parse_next_component(walk);
        if (strcmp(walk->name, "..") == 0) {
            status = enter_parent_directory(walk);
        } else if (*walk->remaining_path == '\0') {
            int fd = evo_check_syscall(openat(walk->directory, walk->name, flags | O_NOFOLLOW));
            if (fd >= 0)
                return fd;
            status = follow_link(walk, fd);
        } else if (strcmp(walk->name, ".") != 0) {
            status = enter_child_directory(walk);
            if (status < 0)
                status = follow_link(walk, status);
        }
    }
    return status;
}

static int try_open_beneath(int root, const char *path, int flags)
{
    int fd = evo_os_open_beneath(root, path, flags);
    if (fd != -ENOSYS)
        return fd;
    struct path_walk *walk = malloc(sizeof *walk);
    if (!walk)
        return -ENOMEM;
    walk->root = walk->directory = root;
    walk->depth = 0;
    walk->link_count = 0;
    walk->remaining_path = walk->path + sizeof walk->path - 1;
    *walk->remaining_path = '\0';
    fd = resolve_path(walk, path, flags);
    set_directory(walk, root);
    free(walk);
    return fd;
}

/* An open with O_NONBLOCK starts to break a lease, and fails until the lease is released. A retry
 * without that flag could block indefinitely, if `path` had been replaced by a FIFO in between. */
int evo_open_beneath(int root, const char *path, int flags)
{
    int fd = try_open_beneath(root, path, flags);
    int backoff_ms = 1;
    for (int elapsed_ms = 0; fd == -EWOULDBLOCK && elapsed_ms < LEASE_TIMEOUT_MS;) {
        struct timespec backoff = evo_to_timespec((uint64_t)backoff_ms * EVO_MS);
        nanosleep(&backoff, NULL);
        elapsed_ms += backoff_ms;
        if (backoff_ms < MAX_LEASE_BACKOFF_MS)
            backoff_ms *= 2;
        fd = try_open_beneath(root, path, flags);
    }
    return fd;
}
