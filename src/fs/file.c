/* The lifecycle of an evo_file: creation, reference counting and closing. */
#include "fs/file.h"

#include "fs/request.h"
#include "future/operation.h"
#include "os/file_info.h"
#include "os/files.h"
#include "os/process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define OPERATION_REF_UNIT (UINT64_C(1) << 32)

struct evo_close_waiter {
    evo_promise *promise;
    struct evo_close_waiter *next;
};

static void init_process_state(evo_file *file)
{
    pthread_mutex_init(&file->queue_lock, NULL);
    evo_fs_queue_init(&file->queue);
    evo_fs_queue_init(&file->pollable_read_queue);
    evo_position_init(&file->position);
    evo_durability_init(&file->durability);
    file->generation = evo_generation;
}

void evo_file_reset_after_fork(evo_file *file)
{
    if (file->generation == evo_generation)
        return;
    evo_global_lock(EVO_GLOBAL_SHARED);
    if (file->generation != evo_generation) {
        /* The parent's operations still point to `file` and are never freed in the child, so a weak
         * reference keeps its memory valid. */
        if (atomic_fetch_and(&file->ref_counts, OPERATION_REF_UNIT - 1) >= OPERATION_REF_UNIT)
            evo_file_weak_ref(file);
        file->close_waiters = NULL;
        init_process_state(file);
    }
    evo_global_unlock(EVO_GLOBAL_SHARED);
}

static evo_file *create_file_handle(int fd, int flags, int stat_flags)
{
    evo_file_info info;
    int status;
    while ((status = evo_os_stat(fd, NULL, stat_flags, &info)) == -EINTR)
        continue;
    if (status < 0)
        return evo_fail_with_errno(status);
    evo_file *file = malloc(sizeof *file);
    if (!file)
        return NULL;
    *file = (evo_file){.fd = fd,
                       .flags = flags,
                       /* On a pipe, O_DIRECT selects packet mode and needs no alignment. */
                       .is_direct = evo_os_is_direct(flags) && !S_ISFIFO(info.mode),
                       .info = info,
                       .ref_counts = 1,
                       .weak_count = 1};
    init_process_state(file);
    return file;
}

int evo_file_wrap(int fd, int flags, evo_file **file)
{
    *file = fd < 0 ? NULL : create_file_handle(fd, flags, 0);
    if (*file)
        return 0;
    if (fd < 0)
        return fd;
    int status = evo_get_errno_status();
    close(fd);
    return status;
}

/* With O_NONBLOCK, opening a file that another process has leased fails with EWOULDBLOCK. The
 * second open() waits for the lease to be released. */
int evo_file_open_sync(const char *path, int flags, unsigned mode, evo_file **file)
{
    flags |= O_CLOEXEC | O_NOCTTY;
    int fd = evo_check_syscall(open(path, flags | O_NONBLOCK, mode));
    if (fd == -EWOULDBLOCK)
        fd = evo_check_syscall(open(path, flags, mode));
    return evo_file_wrap(fd, flags, file);
}

evo_file *evo_file_adopt(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? NULL
                     : create_file_handle(fd, flags, evo_on_loop_thread() ? EVO_STAT_NO_SYNC : 0);
}

int evo_file_fd(const evo_file *file)
{
    return file ? file->fd : EVO_INVALID("file is NULL");
}

const evo_file_info *evo_file_opened_info(const evo_file *file)
{
    return file ? &file->info : evo_fail_with_errno(EVO_INVALID("file is NULL"));
}

const char *evo_file_temporary_path(const evo_file *file)
{
    return file ? file->temporary_path : evo_fail_with_errno(EVO_INVALID("file is NULL"));
}

void evo_file_weak_ref(evo_file *file)
{
    atomic_fetch_add_explicit(&file->weak_count, 1, memory_order_relaxed);
}

void evo_file_weak_unref(evo_file *file)
{
    if (atomic_fetch_sub(&file->weak_count, 1) > 1)
        return;
    pthread_mutex_destroy(&file->queue_lock);
    evo_position_destroy(&file->position);
    evo_durability_destroy(&file->durability);
    free(file->temporary_path);
    free(file);
}

/* Frees the list. Returns true if at least one waiter received `status`. */
static bool notify_close_waiters(struct evo_close_waiter *waiter, int status)
{
    bool is_observed = false;
    while (waiter) {
        struct evo_close_waiter *next = waiter->next;
        is_observed |= evo_promise_complete(waiter->promise, status, NULL, NULL) == 0;
        free(waiter);
        waiter = next;
    }
    return is_observed;
}

static int close_and_notify(evo_file *file, bool *is_observed)
{
    evo_file_reset_after_fork(file);
    /* The position is never released, so bytes that are restored later cause no lseek() on the
     * closed descriptor. */
    evo_position_acquire(file);
    /* The descriptor is closed even after EINTR. A retry could close a reused descriptor number. */
    int status = close(file->fd) == 0 || errno == EINTR ? 0 : -errno;
    struct evo_close_waiter *waiters = atomic_load(&file->close_waiters);
    evo_file_weak_unref(file);
    *is_observed = notify_close_waiters(waiters, status);
    return status;
}

int evo_file_close(evo_file *file)
{
    return close_and_notify(file, &(bool){false});
}

static void close_and_log_error(struct evo_fs_cleanup *cleanup)
{
    bool is_observed;
    int status = close_and_notify(EVO_CONTAINER_OF(cleanup, evo_file, cleanup), &is_observed);
    if (status < 0 && !is_observed)
        evo_log("closing a file failed: %s", evo_strerror(status));
}

/* evo_dispose() runs this on a loop thread only if it has no memory or thread. A pipe or socket is
 * then closed synchronously, because that needs no disk I/O and its peer is waiting for EOF. */
static void close_or_defer(void *arg)
{
    evo_file *file = arg;
    if (!evo_on_loop_thread() || evo_file_is_pollable(file)) {
        close_and_log_error(&file->cleanup);
        return;
    }
    notify_close_waiters(atomic_exchange(&file->close_waiters, NULL), -ENOMEM);
    evo_fs_defer_cleanup(&file->cleanup, close_and_log_error);
}

evo_file *evo_file_ref(evo_file *file)
{
    if (file)
        atomic_fetch_add_explicit(&file->ref_counts, 1, memory_order_relaxed);
    return file;
}

static void drop_references(evo_file *file, uint64_t ref_count)
{
    if (atomic_fetch_sub_explicit(&file->ref_counts, ref_count, memory_order_acq_rel) != ref_count)
        return;
    /* A call that fails drops its reference after it has set errno. */
    int saved_errno = errno;
    evo_dispose(close_or_defer, file);
    errno = saved_errno;
}

void evo_file_unref(evo_file *file)
{
    if (!file)
        return;
    evo_file_reset_after_fork(file);
    drop_references(file, 1);
}

unsigned evo_file_hold(evo_file *file)
{
    if (file) {
        evo_file_reset_after_fork(file);
        atomic_fetch_add_explicit(&file->ref_counts, OPERATION_REF_UNIT, memory_order_relaxed);
    }
    return evo_generation;
}

void evo_file_let_go(evo_file *file, unsigned token)
{
    if (file && token == evo_generation)
        drop_references(file, OPERATION_REF_UNIT);
}

void evo_file_destroy(void *file)
{
    evo_file_unref(file);
}

/* Drops a reference to `file`. The returned future resolves when the last reference has been
 * dropped and the descriptor closed. Needs no pool. */
static evo_future *await_close(evo_bridge *bridge, evo_file *file)
{
    struct evo_close_waiter *waiter = malloc(sizeof *waiter);
    evo_future *future =
        waiter ? evo_promise_new(bridge, &waiter->promise, NULL, NULL) : evo_no_future(-ENOMEM);
    if (waiter && future) {
        struct evo_close_waiter **next = &waiter->next;
        *next = atomic_load(&file->close_waiters);
        while (!atomic_compare_exchange_weak(&file->close_waiters, next, waiter))
            continue;
    } else {
        free(waiter);
    }
    evo_file_unref(file);
    return future;
}

static int close_on_pool(evo_task *task, void *unused)
{
    (void)unused;
    return evo_file_close(evo_task_take_value(task));
}

static int close_if_rejected(evo_task *task, void *unused)
{
    (void)unused;
    evo_file *file = evo_task_take_value(task);
    if (!file)
        return evo_task_error(task);
    return evo_compose(task, await_close(evo_task_bridge(task), file));
}

evo_future *evo_fs_close(evo_bridge *bridge, evo_pool *pool, evo_file *file)
{
    if (!file)
        return EVO_INVALID_FUTURE("file is NULL");
    evo_file_reset_after_fork(file);
    bool is_shared = atomic_load(&file->ref_counts) > 1;
    pool = evo_get_disk_pool(pool);
    if (is_shared || !pool)
        return evo_future_mark_started(await_close(bridge, file));
    evo_future *future = evo_ready(bridge, 0, file, evo_file_destroy);
    future = evo_then_pool(future, pool, close_on_pool, NULL);
    return evo_future_mark_started(evo_recover_loop(future, close_if_rejected, NULL));
}
