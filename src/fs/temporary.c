/* Creating temporary files and directories. If the result reaches no stage, the caller cannot know
 * the generated name, so the library removes the entry. */
#include "fs/cleanup.h"
#include "fs/file.h"
#include "fs/request.h"
#include "future/operation.h"
#include "os/process.h"
#include "pool/pool.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct temporary_entry {
    struct evo_fs_cleanup cleanup;
    evo_pool *pool;      /* Referenced: its workers have the credentials that created the entry. */
    unsigned generation; /* A forked child must not remove its parent's entry. */
    int unlink_flags;
    char path[];
};

static void free_entry(struct temporary_entry *entry)
{
    evo_pool_unref(entry->pool);
    free(entry);
}

static void unlink_entry(const struct temporary_entry *entry)
{
    int status;
    while ((status = evo_check_syscall(unlinkat(AT_FDCWD, entry->path, entry->unlink_flags))) ==
           -EINTR)
        continue;
    if (status < 0 && status != -ENOENT)
        evo_log("removing an undelivered temporary file or directory failed: %s",
                evo_strerror(status));
}

static void unlink_and_free_entry(struct evo_fs_cleanup *cleanup)
{
    struct temporary_entry *entry = EVO_CONTAINER_OF(cleanup, struct temporary_entry, cleanup);
    if (entry->generation != evo_generation) {
        free(entry);
        return;
    }
    unlink_entry(entry);
    free_entry(entry);
}

static int run_unlink_task(evo_task *task, void *unused)
{
    (void)unused;
    struct temporary_entry *entry = evo_task_take_value(task);
    unlink_and_free_entry(&entry->cleanup);
    return 0;
}

/* The fallback for an entry whose pool does not run the removal. */
static void dispose_entry(void *arg)
{
    struct temporary_entry *entry = arg;
    evo_fs_dispose(&entry->cleanup, unlink_and_free_entry);
}

static void on_entry_delivery_ack(struct evo_fs_request *request, evo_bridge *bridge,
                                  bool delivered)
{
    struct temporary_entry *entry = request->state;
    if (entry->generation != evo_generation)
        free(entry);
    else if (delivered)
        free_entry(entry);
    else if (bridge)
        evo_submit_cleanup(bridge, entry->pool, run_unlink_task, entry, dispose_entry);
    else
        dispose_entry(entry);
}

/* Creates the entry from the pattern in `entry->path`, and sets the request's value. `path_copy`
 * has the size of the pattern, and belongs to that value on success. */
typedef int create_entry_fn(struct evo_fs_request *request, struct temporary_entry *entry,
                            char *path_copy);

static int create_file(struct evo_fs_request *request, struct temporary_entry *entry,
                       char *path_copy)
{
    int fd = evo_check_syscall(mkostemp(entry->path, O_CLOEXEC));
    evo_file *file;
    int status = evo_file_wrap(fd, O_RDWR, &file);
    if (status == 0) {
        file->temporary_path = path_copy;
        evo_fs_set_value(request, file, evo_file_destroy);
    } else if (fd >= 0) {
        unlink_entry(entry);
    }
    return status;
}

static int create_directory(struct evo_fs_request *request, struct temporary_entry *entry,
                            char *path_copy)
{
    entry->unlink_flags = AT_REMOVEDIR;
    return mkdtemp(entry->path) ? evo_fs_set_allocated_value(request, path_copy)
                                : evo_get_errno_status();
}

static int create_temporary(struct evo_fs_request *request, create_entry_fn *create_entry)
{
    size_t path_size = strlen(request->path) + 1;
    char *path_copy = malloc(path_size);
    struct temporary_entry *entry = path_copy ? malloc(sizeof *entry + path_size) : NULL;
    int status = -ENOMEM;
    if (entry) {
        *entry = (struct temporary_entry){.pool = request->pool, .generation = evo_generation};
        memcpy(entry->path, request->path, path_size);
        status = create_entry(request, entry, path_copy);
    }
    if (status != 0) {
        free(path_copy);
        free(entry);
        return status;
    }
    memcpy(path_copy, entry->path, path_size);
    evo_pool_ref(entry->pool);
    request->state = entry;
    request->on_delivery_ack = on_entry_delivery_ack;
    return 0;
}

static int run_mkstemp(struct evo_fs_request *request)
{
    return create_temporary(request, create_file);
}

static int run_mkdtemp(struct evo_fs_request *request)
{
    return create_temporary(request, create_directory);
}

/* Only an ordered request gets `on_delivery_ack`. With EVO_FS_ORDER_SHARED, requests that have the
 * same pattern still run concurrently, and evo_bridge_free() cancels them. */
evo_future *evo_fs_mkstemp(evo_bridge *bridge, evo_pool *pool, const char *pattern)
{
    if (!pattern)
        return EVO_INVALID_FUTURE("pattern is NULL");
    struct evo_fs_request request = {
        .work = run_mkstemp, .order = EVO_FS_ORDER_SHARED, .pool = pool, .path = pattern};
    return evo_fs_start_on_path(__func__, bridge, &request);
}

evo_future *evo_fs_mkdtemp(evo_bridge *bridge, evo_pool *pool, const char *pattern)
{
    if (!pattern)
        return EVO_INVALID_FUTURE("pattern is NULL");
    struct evo_fs_request request = {
        .work = run_mkdtemp, .order = EVO_FS_ORDER_SHARED, .pool = pool, .path = pattern};
    return evo_fs_start_on_path(__func__, bridge, &request);
}
