/* The queues of the paths that have calls in flight, for the whole process.
 *
 * Finding a path's queue costs an allocation and, for a relative path, a system call. While no
 * entry of any path is exclusive, every entry is granted, so shared entries go to `unindexed_queue`
 * instead. The next exclusive entry first moves each of them to the queue of its path. */
#include "fs/call.h"
#include "os/files.h"

#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct path_queue {
    struct evo_fs_queue queue;
    char path[];
};

/* One lock guards all paths, because a call may be in two queues. */
static pthread_mutex_t paths_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint paths_generation = UINT_MAX;
static void *path_tree; /* A tsearch() tree of `struct path_queue`. */
static struct evo_fs_queue unindexed_queue;
static size_t exclusive_entry_count;

pthread_mutex_t *evo_fs_get_path_lock(void)
{
    if (paths_generation == evo_generation)
        return &paths_lock;
    evo_global_lock(EVO_GLOBAL_SHARED);
    /* A forked child discards the queues, because its parent's calls never complete in it. */
    if (paths_generation != evo_generation) {
        pthread_mutex_init(&paths_lock, NULL);
        path_tree = NULL;
        evo_fs_queue_init(&unindexed_queue);
        exclusive_entry_count = 0;
        paths_generation = evo_generation;
    }
    evo_global_unlock(EVO_GLOBAL_SHARED);
    return &paths_lock;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(((const struct path_queue *)left)->path,
                  ((const struct path_queue *)right)->path);
}

/* Appends the components of `path`, each followed by a slash, to the string from `start` to `end`.
 * Returns the new end. Symbolic links are not resolved, because that could block the loop. */
static char *append_components(const char *start, char *end, const char *path)
{
    while (*path) {
        size_t length = strcspn(path, "/");
        if (length == 2 && strncmp(path, "..", length) == 0) {
            end -= end > start;
            while (end > start && end[-1] != '/')
                end--;
        } else if (length > 1 || (length == 1 && *path != '.')) {
            memcpy(end, path, length);
            end += length;
            *end++ = '/';
        }
        path += length + strspn(path + length, "/");
    }
    *end = '\0';
    return end;
}

/* Returns NULL if out of memory. */
static struct evo_fs_queue *get_or_create_queue(const char *path)
{
    char directory[PATH_MAX];
    if (*path == '/' || !evo_os_get_cwd(directory, sizeof directory))
        *directory = '\0';
    struct path_queue *candidate =
        malloc(sizeof *candidate + strlen(directory) + strlen(path) + sizeof "//");
    if (!candidate)
        return NULL;
    evo_fs_queue_init(&candidate->queue);
    char *key = candidate->path;
    append_components(key, append_components(key, key, directory), path);
    struct path_queue **node = tsearch(candidate, &path_tree, compare_paths);
    if (!node || *node != candidate)
        free(candidate);
    return node ? &(*node)->queue : NULL;
}

static int index_shared_entries(void)
{
    EVO_LIST_FOR_EACH (link, &unindexed_queue.entries[EVO_FS_ENTRY_GRANTED]) {
        struct evo_fs_entry *entry = evo_fs_get_entry(link);
        struct evo_fs_queue *queue = get_or_create_queue(entry->call->request.path);
        if (!queue)
            return -ENOMEM;
        evo_fs_queue_remove(entry);
        evo_fs_queue_append(queue, entry);
        evo_fs_queue_grant(entry);
    }
    return 0;
}

int evo_fs_append_path_entry(struct evo_fs_entry *entry, const char *path)
{
    bool is_exclusive = entry->mode != EVO_FS_SHARED;
    if (is_exclusive && index_shared_entries() < 0)
        return -ENOMEM;
    struct evo_fs_queue *queue =
        is_exclusive || exclusive_entry_count ? get_or_create_queue(path) : &unindexed_queue;
    if (!queue)
        return -ENOMEM;
    if (queue != entry->call->entries[0].queue) {
        evo_fs_queue_append(queue, entry);
        exclusive_entry_count += is_exclusive;
    }
    return 0;
}

void evo_fs_release_path_queue(struct evo_fs_queue *queue, enum evo_fs_mode mode)
{
    exclusive_entry_count -= mode != EVO_FS_SHARED;
    /* The queue has advanced, so it is empty if no entry is granted. */
    if (queue != &unindexed_queue && evo_list_is_empty(&queue->entries[EVO_FS_ENTRY_GRANTED])) {
        tdelete(queue, &path_tree, compare_paths);
        free(queue);
    }
}
