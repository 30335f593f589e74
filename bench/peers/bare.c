/* Blocking system calls, executed sequentially on one thread. */
#include "harness/fixture.h"
#include "peers/peer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* FIFO queue of submitted jobs, linked through `state`. */
static job *queue_head, *queue_tail;
static void (*run_operation)(job *);

static void read_from_fd(job *work_item, int fd)
{
    static char *buffer;
    if (!buffer)
        buffer = allocate_aligned(fixture_size);
    fixture_check_size(work_item, (uint64_t)pread(fd, buffer, fixture_size, 0), fixture_size);
}

static void read_sample(job *work_item)
{
    read_from_fd(work_item, fixture_fd);
}

static void stat_sample(job *work_item)
{
    struct stat info;
    require_success(stat(fixture_path, &info) == 0, "stat");
    fixture_check_size(work_item, (uint64_t)info.st_size, fixture_size);
}

static void open_read_close(job *work_item)
{
    int fd = open(fixture_path, O_RDONLY | O_CLOEXEC);
    read_from_fd(work_item, fd);
    require_success(close(fd) == 0, "close");
}

static void read_file(job *work_item)
{
    struct stat info;
    int fd = open(fixture_path, O_RDONLY | O_CLOEXEC);
    require_success(fstat(fd, &info) == 0, "fstat");
    char *contents = malloc((size_t)info.st_size);
    fixture_check_size(work_item, (uint64_t)read(fd, contents, (size_t)info.st_size), fixture_size);
    require_success(close(fd) == 0, "close");
    free(contents);
}

static void enqueue_job(job *work_item, void (*operation_function)(job *))
{
    run_operation = operation_function;
    work_item->state = NULL;
    if (queue_head)
        queue_tail->state = work_item;
    else
        queue_head = work_item;
    queue_tail = work_item;
}

static void start_read(job *work_item)
{
    enqueue_job(work_item, read_sample);
}

static void start_stat(job *work_item)
{
    enqueue_job(work_item, stat_sample);
}

static void start_open_read_close(job *work_item)
{
    enqueue_job(work_item, open_read_close);
}

static void start_read_file(job *work_item)
{
    enqueue_job(work_item, read_file);
}

static void open_pool(const pool_options *requested)
{
    (void)requested;
}

static void *open_loop(bool for_posts)
{
    (void)for_posts;
    return NULL;
}

static void run_loop(void *loop)
{
    (void)loop;
    while (queue_head) {
        job *work_item = queue_head;
        queue_head = work_item->state;
        run_operation(work_item);
        hooks.done(work_item);
    }
}

const peer peer_bare = {
    .name = "bare",
    .role = ROLE_BARE,
    .open_pool = open_pool,
    .open_loop = open_loop,
    .run_loop = run_loop,
    .start = {[OP_READ] = start_read,
              [OP_STAT] = start_stat,
              [OP_OPEN_READ_CLOSE] = start_open_read_close,
              [OP_READ_FILE] = start_read_file},
};
