/* libuv's pool accepts work only from a loop. OP_POST uses a uv_async_t and a completion_queue. */
#include "harness/fixture.h"
#include "peers/completion_queue.h"
#include "peers/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

typedef struct libuv_loop {
    uv_loop_t uv;
    uv_async_t wake_handle;
    completion_queue posts;
} libuv_loop;

/* A file or DNS request and its buffer, stored in the job's `state`. */
typedef struct io_request {
    union {
        uv_req_t request;
        uv_fs_t file;
        uv_getaddrinfo_t lookup;
    };
    uv_file fd;
    uv_buf_t buffer;
    job *next_append;
} io_request;

static void check_status(int status)
{
    if (status < 0)
        exit_with_error("libuv: %s", uv_strerror(status));
}

static void run_work(uv_work_t *request)
{
    hooks.work(get_job_from_request(request));
}

static void on_work_done(uv_work_t *request, int status)
{
    check_status(status);
    hooks.done(get_job_from_request(request));
}

static void queue_work(job *work_item, uv_after_work_cb callback)
{
    check_status(
        uv_queue_work(work_item->loop, (uv_work_t *)work_item->request, run_work, callback));
}

static void start_offload(job *work_item)
{
    queue_work(work_item, on_work_done);
}

static void on_stage_done(uv_work_t *request, int status)
{
    check_status(status);
    job *work_item = get_job_from_request(request);
    queue_work(work_item,
               ++work_item->stage_index == PIPELINE_STAGES ? on_work_done : on_stage_done);
}

static void start_pipeline(job *work_item)
{
    work_item->stage_index = 1;
    queue_work(work_item, on_stage_done);
}

static io_request *get_io_request(job *work_item)
{
    if (!work_item->state)
        work_item->state = allocate_aligned(sizeof(io_request));
    io_request *self = work_item->state;
    self->request.data = work_item;
    return self;
}

/* Checks the result of `request`, cleans `request` up and returns its job. */
static job *finish_request(uv_fs_t *request)
{
    check_status((int)request->result);
    if (request->fs_type == UV_FS_READ)
        fixture_check_size(request->data, (uint64_t)request->result,
                           get_io_request(request->data)->buffer.len);
    if (request->fs_type == UV_FS_STAT)
        fixture_check_size(request->data, request->statbuf.st_size, fixture_size);
    if (request->fs_type == UV_FS_WRITE)
        fixture_check_size(request->data, (uint64_t)request->result, RECORD_SIZE);
    uv_fs_req_cleanup(request);
    return request->data;
}

static void on_file_done(uv_fs_t *request)
{
    hooks.done(finish_request(request));
}

static void read_from_fd(job *work_item, uv_file fd, size_t length, int64_t offset,
                         uv_fs_cb callback)
{
    io_request *self = get_io_request(work_item);
    self->fd = fd;
    self->buffer.len = length;
    if (!self->buffer.base)
        require_success(posix_memalign((void **)&self->buffer.base, SAMPLE_SIZE, length) == 0,
                        "memory");
    uv_buf_t buffer = self->buffer;
    check_status(uv_fs_read(work_item->loop, &self->file, fd, &buffer, 1, offset, callback));
}

static void read_sample(job *work_item)
{
    read_from_fd(work_item, fixture_fd, fixture_size, 0, on_file_done);
}

static void stat_sample(job *work_item)
{
    check_status(
        uv_fs_stat(work_item->loop, &get_io_request(work_item)->file, fixture_path, on_file_done));
}

static void close_after_read(uv_fs_t *request)
{
    job *work_item = finish_request(request);
    check_status(
        uv_fs_close(work_item->loop, request, get_io_request(work_item)->fd, on_file_done));
}

static void read_after_open(uv_fs_t *request)
{
    uv_file fd = (uv_file)request->result;
    read_from_fd(finish_request(request), fd, fixture_size, 0, close_after_read);
}

static void open_read_close(job *work_item)
{
    check_status(uv_fs_open(work_item->loop, &get_io_request(work_item)->file, fixture_path,
                            O_RDONLY, 0, read_after_open));
}

static void free_after_close(uv_fs_t *request)
{
    job *work_item = finish_request(request);
    free(get_io_request(work_item)->buffer.base);
    hooks.done(work_item);
}

static void close_after_full_read(uv_fs_t *request)
{
    job *work_item = finish_request(request);
    check_status(
        uv_fs_close(work_item->loop, request, get_io_request(work_item)->fd, free_after_close));
}

static void read_after_fstat(uv_fs_t *request)
{
    size_t size = (size_t)request->statbuf.st_size;
    job *work_item = finish_request(request);
    get_io_request(work_item)->buffer.base = malloc(size);
    read_from_fd(work_item, get_io_request(work_item)->fd, size, 0, close_after_full_read);
}

static void fstat_after_open(uv_fs_t *request)
{
    uv_file fd = get_io_request(request->data)->fd = (uv_file)request->result;
    check_status(uv_fs_fstat(finish_request(request)->loop, request, fd, read_after_fstat));
}

/* libuv has no function that reads a complete file, so this uses open, fstat, read and close. */
static void read_file(job *work_item)
{
    check_status(uv_fs_open(work_item->loop, &get_io_request(work_item)->file, fixture_path,
                            O_RDONLY, 0, fstat_after_open));
}

static void read_uncached(job *work_item)
{
    static uv_file direct_file;
    if (!direct_file)
        direct_file = fixture_open_direct();
    read_from_fd(work_item, direct_file, SAMPLE_SIZE, fixture_get_random_offset(), on_file_done);
}

static uv_file get_log_file(void)
{
    static uv_file log_file;
    if (!log_file)
        log_file = fixture_open_log();
    return log_file;
}

static void write_record(job *work_item, uv_fs_cb callback)
{
    uv_buf_t record = uv_buf_init((char *)fixture_record, RECORD_SIZE);
    check_status(uv_fs_write(work_item->loop, &get_io_request(work_item)->file, get_log_file(),
                             &record, 1, -1, callback));
}

/* libuv does not order requests, so each append starts after the previous one completes. */
static job *last_append;

static void on_append_done(uv_fs_t *request)
{
    job *work_item = finish_request(request);
    job *next_job = get_io_request(work_item)->next_append;
    if (next_job)
        write_record(next_job, on_append_done);
    else
        last_append = NULL;
    hooks.done(work_item);
}

static void start_append(job *work_item)
{
    get_io_request(work_item)->next_append = NULL;
    if (last_append)
        get_io_request(last_append)->next_append = work_item;
    else
        write_record(work_item, on_append_done);
    last_append = work_item;
}

static void flush_log(uv_fs_t *request)
{
    check_status(
        uv_fs_fdatasync(finish_request(request)->loop, request, get_log_file(), on_file_done));
}

static void start_append_sync(job *work_item)
{
    write_record(work_item, flush_log);
}

static void on_resolved(uv_getaddrinfo_t *request, int status, struct addrinfo *addresses)
{
    check_status(status);
    fixture_check_addresses(request->data, addresses);
    uv_freeaddrinfo(addresses);
    hooks.done(request->data);
}

static void start_resolve(job *work_item)
{
    check_status(uv_getaddrinfo(work_item->loop, &get_io_request(work_item)->lookup, on_resolved,
                                SAMPLE_HOST, fixture_get_next_port(), &fixture_hints));
}

static void post_job(job *work_item)
{
    libuv_loop *loop = work_item->loop;
    if (completion_queue_push(&loop->posts, work_item))
        check_status(uv_async_send(&loop->wake_handle));
}

static void on_wake(uv_async_t *wake_handle)
{
    completion_queue_dispatch(wake_handle->data);
}

static void open_pool(const pool_options *requested)
{
    if (requested->thread_count == 0)
        return;
    char text[16];
    snprintf(text, sizeof text, "%d", requested->thread_count);
    require_success(setenv("UV_THREADPOOL_SIZE", text, 1) == 0, "setenv");
}

static void *open_loop(bool for_posts)
{
    libuv_loop *loop = allocate_aligned(sizeof *loop);
    check_status(uv_loop_init(&loop->uv));
    if (for_posts) {
        completion_queue_init(&loop->posts);
        check_status(uv_async_init(&loop->uv, &loop->wake_handle, on_wake));
        loop->wake_handle.data = &loop->posts;
    }
    return loop;
}

static void on_readable(uv_poll_t *handle, int status, int events)
{
    (void)status; /* The next read reports the same error. */
    (void)events;
    watcher *fd_watcher = handle->data;
    fd_watcher->on_readable(fd_watcher);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void stop_watching(watcher *fd_watcher)
{
    uv_close(fd_watcher->handle, free_handle);
}

/* uv_poll_t makes the same system calls as libevent, without the stream layer of uv_tcp_t. */
static void start_watching(void *loop, watcher *fd_watcher)
{
    uv_poll_t *handle = allocate_aligned(sizeof *handle);
    check_status(uv_poll_init(loop, handle, fd_watcher->fd));
    handle->data = fd_watcher;
    fd_watcher->handle = handle;
    fd_watcher->stop_watching = stop_watching;
    check_status(uv_poll_start(handle, UV_READABLE, on_readable));
}

static void run_loop(void *loop)
{
    uv_run(loop, UV_RUN_DEFAULT);
}

const peer peer_libuv = {
    .name = "libuv",
    .version = uv_version_string,
    .request_size = sizeof(uv_work_t),
    .open_pool = open_pool,
    .open_loop = open_loop,
    .watch = start_watching,
    .run_loop = run_loop,
    .start = {[OP_OFFLOAD] = start_offload,
              [OP_POST] = post_job,
              [OP_PIPELINE] = start_pipeline,
              [OP_READ] = read_sample,
              [OP_STAT] = stat_sample,
              [OP_OPEN_READ_CLOSE] = open_read_close,
              [OP_READ_FILE] = read_file,
              [OP_READ_COLD] = read_uncached,
              [OP_APPEND] = start_append,
              [OP_APPEND_SYNC] = start_append_sync,
              [OP_RESOLVE] = start_resolve},
};
