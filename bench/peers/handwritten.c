/* A typical optimized hand-written pool for libevent: intrusive queues, pthread_cond_signal() only
 * if a worker is idle, system calls outside the locks, and one eventfd write per batch of
 * completions. It has no queue limit, cancellation or statistics. */
#include "peers/completion_queue.h"
#include "peers/eventfd_loop.h"

static struct {
    __attribute__((aligned(CACHE_LINE))) pthread_mutex_t lock;
    job_list queue;
    int idle_worker_count;
    pthread_cond_t work_available;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .work_available = PTHREAD_COND_INITIALIZER};

static job *dequeue_job(void)
{
    pthread_mutex_lock(&pool.lock);
    while (!pool.queue.head) {
        pool.idle_worker_count++;
        pthread_cond_wait(&pool.work_available, &pool.lock);
        pool.idle_worker_count--;
    }
    job *work_item = pool.queue.head;
    pool.queue.head = work_item->request[0];
    pthread_mutex_unlock(&pool.lock);
    return work_item;
}

static void *run_worker(void *unused)
{
    for (;;) {
        job *work_item = dequeue_job();
        bool has_callback = work_item->loop;
        hooks.work(work_item);
        if (has_callback)
            eventfd_loop_post(work_item);
    }
    return unused;
}

static void enqueue_job(job *work_item)
{
    pthread_mutex_lock(&pool.lock);
    job_list_append(&pool.queue, work_item);
    bool should_signal = pool.idle_worker_count > 0;
    pthread_mutex_unlock(&pool.lock);
    if (should_signal)
        pthread_cond_signal(&pool.work_available);
}

static void open_pool(const pool_options *requested)
{
    for (int i = 0; i < requested->thread_count; i++)
        start_thread(run_worker, NULL);
}

const peer peer_handwritten = {
    .name = "handwritten",
    .request_size = sizeof(job *),
    .open_pool = open_pool,
    .open_loop = eventfd_loop_open,
    .watch = libevent_watch,
    .run_loop = libevent_run,
    .start =
        {[OP_OFFLOAD] = enqueue_job, [OP_EXECUTE] = enqueue_job, [OP_POST] = eventfd_loop_post},
};
