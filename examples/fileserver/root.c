#include "root.h"

#include "options.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct root {
    const char *path;
    pthread_mutex_t lock; /* Guards `directory` and `release`. Never held during file I/O. */
    evo_file *directory;
    struct release release;
};

static evo_file *open_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    evo_file *directory = fd < 0 ? NULL : evo_file_adopt(fd);
    if (fd >= 0 && !directory)
        close(fd);
    return directory;
}

static bool is_same_file(const evo_file *a, const evo_file *b)
{
    return evo_file_opened_info(a)->device == evo_file_opened_info(b)->device &&
           evo_file_opened_info(a)->inode == evo_file_opened_info(b)->inode;
}

static bool is_directory_at(const evo_file *directory, const char *path)
{
    const evo_file_info *opened = evo_file_opened_info(directory);
    struct stat info;
    return stat(path, &info) == 0 && info.st_ino == opened->inode &&
           (uint64_t)info.st_dev == opened->device;
}

/* Opens `root->path` again, and returns a reference to it, or NULL with errno set.
 * `root->release` is unchanged if another worker has already opened the same directory. */
static evo_file *reopen_root(struct root *root, struct release *release)
{
    evo_file *directory = open_directory(root->path);
    if (!directory)
        return NULL;
    pthread_mutex_lock(&root->lock);
    evo_file *previous_directory = root->directory;
    if (!is_same_file(previous_directory, directory))
        root->release = (struct release){.start_time = time(NULL), .replaces_previous = true};
    root->directory = evo_file_ref(directory);
    *release = root->release;
    pthread_mutex_unlock(&root->lock);
    evo_file_unref(previous_directory);
    return directory;
}

/* Returns a reference to the directory that `root->path` names, or NULL with errno set. */
static evo_file *get_current_directory(struct root *root, struct release *release)
{
    pthread_mutex_lock(&root->lock);
    evo_file *directory = evo_file_ref(root->directory);
    *release = root->release;
    pthread_mutex_unlock(&root->lock);
    if (is_directory_at(directory, root->path))
        return directory;
    evo_file_unref(directory);
    return reopen_root(root, release);
}

evo_file *root_open(struct root *root, const char *path, struct release *release)
{
    for (bool is_first_attempt = true;; is_first_attempt = false) {
        evo_file *directory = get_current_directory(root, release);
        if (!directory) {
            evo_log("cannot serve '%s': %s", root->path, evo_strerror(-errno));
            errno = EAGAIN;
            return NULL;
        }
        evo_file *file = evo_file_open_beneath(directory, path);
        int saved_errno = errno;
        /* A deployment may have replaced and removed `directory` since
         * get_current_directory(). */
        bool should_retry = !file && is_first_attempt && !is_directory_at(directory, root->path);
        evo_file_unref(directory);
        errno = saved_errno;
        if (!should_retry)
            return file;
    }
}

struct root *root_new(const char *path)
{
    evo_file *directory = open_directory(path);
    /* Fail at startup, not at the first request, if files cannot be opened beneath
     * `directory`. */
    evo_file *test_file = directory ? evo_file_open_beneath(directory, ".") : NULL;
    if (!test_file)
        exit_with_error(EXIT_FAILURE, "cannot serve '%s': %s", path, evo_strerror(-errno));
    evo_file_unref(test_file);
    struct root *root = require_object(malloc(sizeof *root), "the root");
    *root = (struct root){.path = path, .directory = directory, .release.start_time = time(NULL)};
    pthread_mutex_init(&root->lock, NULL);
    return root;
}

void root_free(struct root *root)
{
    evo_file_unref(root->directory);
    pthread_mutex_destroy(&root->lock);
    free(root);
}
