/* libevoffload, through its public API, with default settings except for the thread count. */
#include "harness/fixture.h"
#include "peers/libevent.h"

#include <evoffload/evoffload.h>
#include <fcntl.h>

enum { DEFAULT_QUEUE_CAPACITY = 1024, REQUEST_TIMEOUT_MS = 2000 };

typedef struct bridged_loop {
    libevent_loop libevent;
    evo_bridge *bridge;
} bridged_loop;

static evo_pool *pool; /* NULL for the default pools. */

static void check_status(int status)
{
    if (status < 0)
        exit_with_error("libevoffload: %s", evo_strerror(status));
}

static evo_bridge *get_bridge(const job *work_item)
{
    return ((bridged_loop *)work_item->loop)->bridge;
}

static int run_work(evo_task *task, void *work_item)
{
    (void)task;
    hooks.work(work_item);
    return 0;
}

static void on_work_done(int status, void *work_item)
{
    check_status(status);
    hooks.done(work_item);
}

static void start_offload(job *work_item)
{
    check_status(evo_offload(get_bridge(work_item), pool, run_work, on_work_done, work_item));
}

static void start_execute(job *work_item)
{
    check_status(evo_execute(pool, run_work, work_item));
}

static void post_job(job *work_item)
{
    check_status(evo_post(get_bridge(work_item), on_work_done, work_item));
}

static void start_pipeline(job *work_item)
{
    evo_future *chain = evo_submit(get_bridge(work_item), pool, run_work, work_item);
    for (int stage_index = 1; stage_index < PIPELINE_STAGES; stage_index++)
        chain = evo_then_pool(chain, pool, run_work, work_item);
    check_status(evo_finally(chain, on_work_done, work_item));
}

static int send_reply(evo_task *task, void *work_item)
{
    (void)task;
    hooks.done(work_item);
    return 0;
}

static void on_request_done(int status, void *unused)
{
    (void)unused;
    check_status(status);
}

/* The chain that docs/guide.md recommends. The server has one job per connection, so the job's
 * scope is the connection's scope. */
static void offload_by_chain(job *work_item)
{
    if (!work_item->state) {
        work_item->state = evo_scope_new(get_bridge(work_item));
        require_success(work_item->state, "evo_scope_new");
    }
    evo_future *chain = evo_submit(get_bridge(work_item), pool, run_work, work_item);
    chain = evo_timeout(chain, REQUEST_TIMEOUT_MS);
    chain = evo_then_loop(chain, send_reply, work_item);
    chain = evo_in_scope(chain, work_item->state);
    check_status(evo_finally(chain, on_request_done, NULL));
}

/* A caller needs a stage to read a value, so the cost of each file or DNS operation includes
 * one. */
static void add_result_stages(evo_future *future, evo_work_fn check_value, job *work_item)
{
    check_status(
        evo_finally(evo_then_loop(future, check_value, work_item), on_work_done, work_item));
}

static int check_bytes(evo_task *task, void *work_item)
{
    fixture_check_size(work_item, ((evo_bytes *)evo_task_value(task))->length, fixture_size);
    return 0;
}

static int check_file_info(evo_task *task, void *work_item)
{
    fixture_check_size(work_item, ((evo_file_info *)evo_task_value(task))->size, fixture_size);
    return 0;
}

static int check_addresses(evo_task *task, void *work_item)
{
    fixture_check_addresses(work_item, ((evo_addresses *)evo_task_value(task))->list);
    return 0;
}

static void read_sample(job *work_item)
{
    static evo_file *sample_file;
    if (!sample_file)
        sample_file = evo_file_adopt(fixture_fd);
    add_result_stages(evo_fs_read(get_bridge(work_item), pool, sample_file, fixture_size, 0),
                      check_bytes, work_item);
}

static void stat_sample(job *work_item)
{
    add_result_stages(evo_fs_stat(get_bridge(work_item), pool, fixture_path), check_file_info,
                      work_item);
}

static int close_after_read(evo_task *task, void *arg)
{
    job *work_item = arg;
    check_bytes(task, work_item);
    return evo_compose(task, evo_fs_close(get_bridge(work_item), pool, work_item->state));
}

static int read_after_open(evo_task *task, void *arg)
{
    job *work_item = arg;
    work_item->state = evo_task_take_value(task);
    evo_future *read_future =
        evo_fs_read(get_bridge(work_item), pool, work_item->state, fixture_size, 0);
    return evo_compose(task, evo_then_loop(read_future, close_after_read, work_item));
}

static void open_read_close(job *work_item)
{
    evo_future *open_future = evo_fs_open(get_bridge(work_item), pool, fixture_path, O_RDONLY, 0);
    add_result_stages(open_future, read_after_open, work_item);
}

static void read_file(job *work_item)
{
    evo_future *read_future =
        evo_fs_read_file(get_bridge(work_item), pool, fixture_path, fixture_size);
    add_result_stages(read_future, check_bytes, work_item);
}

static int check_block(evo_task *task, void *work_item)
{
    fixture_check_size(work_item, ((evo_bytes *)evo_task_value(task))->length, SAMPLE_SIZE);
    return 0;
}

static void read_uncached(job *work_item)
{
    static evo_file *direct_file;
    if (!direct_file)
        direct_file = evo_file_adopt(fixture_open_direct());
    add_result_stages(evo_fs_read(get_bridge(work_item), pool, direct_file, SAMPLE_SIZE,
                                  fixture_get_random_offset()),
                      check_block, work_item);
}

static evo_file *get_log_file(void)
{
    static evo_file *log_file;
    if (!log_file)
        log_file = evo_file_adopt(fixture_open_log());
    return log_file;
}

static evo_future *write_record(job *work_item)
{
    return evo_fs_write(get_bridge(work_item), pool, get_log_file(), fixture_record, RECORD_SIZE,
                        EVO_FS_POSITION);
}

static void on_write_done(int status, void *work_item)
{
    ((job *)work_item)->run_count++;
    on_work_done(status, work_item);
}

static void start_append(job *work_item)
{
    check_status(evo_finally(write_record(work_item), on_write_done, work_item));
}

static int flush_log(evo_task *task, void *work_item)
{
    return evo_compose(task, evo_fs_fdatasync(get_bridge(work_item), pool, get_log_file()));
}

static void start_append_sync(job *work_item)
{
    check_status(evo_finally(evo_then_loop(write_record(work_item), flush_log, work_item),
                             on_write_done, work_item));
}

static void start_resolve(job *work_item)
{
    evo_future *lookup = evo_dns_getaddrinfo(get_bridge(work_item), pool, SAMPLE_HOST,
                                             fixture_get_next_port(), &fixture_hints);
    add_result_stages(lookup, check_addresses, work_item);
}

static void open_pool(const pool_options *requested)
{
    evo_pool_config config = {.core_threads = requested->thread_count};
    if (requested->config)
        config = *requested->config;
    else if (requested->thread_count == 0)
        return;
    if (requested->in_flight_count > DEFAULT_QUEUE_CAPACITY)
        config.queue_capacity = requested->in_flight_count;
    pool = evo_pool_new(&config);
    require_success(pool, "evo_pool_new");
}

static void *open_loop(bool for_posts)
{
    bridged_loop *loop = libevent_open(sizeof *loop);
    loop->bridge = evo_bridge_new(loop->libevent.base);
    require_success(loop->bridge, "evo_bridge_new");
    if (for_posts)
        check_status(evo_bridge_hold(loop->bridge));
    return loop;
}

const peer peer_evoffload = {
    .name = "evoffload",
    .role = ROLE_LIBRARY,
    .version = evo_version,
    .open_pool = open_pool,
    .open_loop = open_loop,
    .watch = libevent_watch,
    .run_loop = libevent_run,
    .start = {[OP_OFFLOAD] = start_offload,
              [OP_EXECUTE] = start_execute,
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

const peer peer_chain = {
    .name = "chain",
    .role = ROLE_CHAIN,
    .open_pool = open_pool,
    .open_loop = open_loop,
    .watch = libevent_watch,
    .run_loop = libevent_run,
    .start = {[OP_OFFLOAD] = offload_by_chain},
};
