/* The batcher. Each item is an operation in `queue`. The batcher's one pool task moves items to
 * `batch` when it starts, and its worker submits the next task, so no loop can delay the items of
 * another. The pool accepts each item as a blocked task, and the batch as their continuation. */
#include "coordination/shared_object.h"
#include "future/operation.h"
#include "pool/blocked.h"
#include "pool/task.h"

#include <evoffload/coordination.h>

enum { DEFAULT_MAX_BATCH_SIZE = 1024 };

struct evo_batcher {
    struct evo_shared_object shared; /* Each request has a reference, and so has the task. */
    evo_pool *pool;                  /* A counted reference. */
    evo_batch_fn process;
    void *arg;
    evo_batcher_config config;

    /* The task owns these fields. `pool_item` has a reference to its context. */
    struct evo_item pool_item;
    void **items;
    int *statuses;
    /* The run time of the previous batch, or 0 if the batcher has been idle since. */
    uint64_t predicted_run_ns;

    /* The lock guards these fields. The task may read `batch` without it. */
    struct evo_link queue, batch;
    size_t queued_count;
    /* One until `pool_item` is delivered, and one while a loop cancels it. At 0 it may be reused.
     */
    unsigned task_ref_count;
    /* TASK_CANCELLED: the queue became empty first, so the task takes no items even if it runs. */
    enum { TASK_QUEUED, TASK_STARTED, TASK_CANCELLED } task_state;
    bool is_abandoned;
};

struct batch_request {
    struct evo_operation operation;
    struct evo_blocked_task blocked_task;
    evo_batcher *batcher;
    void *item;
    struct evo_context *context;         /* Borrowed from the future. */
    _Atomic uint64_t finish_deadline_ns; /* 0 if there is none. */
    /* The batcher's lock guards these fields. */
    struct evo_link link;
    enum { REQUEST_NEW, REQUEST_QUEUED, REQUEST_RUNNING, REQUEST_COMPLETED } state;
    int status;
};

static struct batch_request *get_batch_request(struct evo_link *link)
{
    return EVO_CONTAINER_OF(link, struct batch_request, link);
}

/* Completes `request` with `status`, and returns true, unless its batch has started. Requires the
 * batcher's lock. */
static bool reject_batch_request(struct batch_request *request, int status)
{
    if (request->state > REQUEST_QUEUED)
        return false;
    if (request->state == REQUEST_QUEUED) {
        evo_list_remove(&request->link);
        request->batcher->queued_count--;
    }
    request->state = REQUEST_COMPLETED;
    request->status = status;
    evo_operation_notify(&request->operation);
    return true;
}

/* Requires the batcher's lock. */
static void reject_queued_requests(evo_batcher *batcher, int status)
{
    EVO_LIST_FOR_EACH (link, &batcher->queue)
        reject_batch_request(get_batch_request(link), status);
}

/* Returns 0 if `request` may be part of a batch that is predicted to end at `end_ns`. */
static int get_batch_start_error(struct batch_request *request, uint64_t end_ns)
{
    if (atomic_load(&request->operation.cancel_requested))
        return EVO_ECANCELED;
    if (evo_operation_is_overdue(&request->operation))
        return EVO_ETIMEDOUT;
    uint64_t finish_deadline_ns = atomic_load(&request->finish_deadline_ns);
    return finish_deadline_ns && finish_deadline_ns < end_ns ? EVO_EFULL : 0;
}

/* Moves requests from `queue` to `batch`, and returns the number of items to process. Sets
 * `*context` to that of the first item. */
static size_t collect_batch(evo_batcher *batcher, uint64_t start_ns, struct evo_context **context)
{
    size_t count = 0;
    evo_shared_object_lock(&batcher->shared);
    if (batcher->task_state == TASK_QUEUED)
        batcher->task_state = TASK_STARTED;
    while (batcher->task_state == TASK_STARTED && batcher->queued_count &&
           count < batcher->config.max_batch_size) {
        struct batch_request *request = get_batch_request(batcher->queue.next);
        int status = get_batch_start_error(request, start_ns + batcher->predicted_run_ns);
        /* A rejected first request waits in `batch`, so that its chain outlives the task's
         * reference to their context, and the loop destroys that context. */
        if (status && !evo_list_is_empty(&batcher->batch)) {
            reject_batch_request(request, status);
            continue;
        }
        evo_list_remove(&request->link);
        evo_list_append(&batcher->batch, &request->link);
        batcher->queued_count--;
        request->state = REQUEST_RUNNING;
        request->status = status;
        if (status)
            continue;
        if (count == 0)
            *context = request->context;
        batcher->items[count] = request->item;
        batcher->statuses[count++] = 0;
    }
    evo_shared_object_unlock(&batcher->shared);
    return count;
}

static int run_batch(evo_task *task, void *arg)
{
    evo_batcher *batcher = arg;
    uint64_t start_ns = evo_get_time_ns();
    struct evo_context *context = NULL;
    size_t count = collect_batch(batcher, start_ns, &context);
    if (count == 0)
        return 0;
    /* The contexts differ if the request that was first at submission has left the queue. */
    if (context != batcher->pool_item.context)
        evo_task_set_label(task, evo_context_get_label(context, batcher->pool->name));
    struct evo_context *outer_context = evo_context_swap(context);
    int status = batcher->process(task, batcher->items, batcher->statuses, count, batcher->arg);
    evo_context_swap(outer_context);
    batcher->predicted_run_ns = evo_get_time_ns() - start_ns;
    return status;
}

static void deliver_batch(struct evo_item *pool_item);
static void abandon_batch(struct evo_item *pool_item);

/* Prepares `pool_item` for the requests in `queue`. Requires the batcher's lock. */
static void init_batcher_task(evo_batcher *batcher)
{
    static struct evo_sink batch_sink = {.deliver = deliver_batch, .abandon = abandon_batch};
    struct evo_item *pool_item = &batcher->pool_item;
    evo_item_init(pool_item, batcher->pool, run_batch, batcher, &batch_sink);
    pool_item->admission = EVO_ADMIT_ALWAYS;
    pool_item->context = get_batch_request(batcher->queue.next)->context;
    if (pool_item->context)
        evo_context_ref(pool_item->context);
    batcher->task_state = TASK_QUEUED;
    batcher->task_ref_count = 1;
    batcher->shared.ref_count++;
}

static void release_task_context(const struct evo_item *pool_item)
{
    if (pool_item->context)
        evo_context_unref(pool_item->context);
}

/* Submits a task if requests are queued and there is none, and then drops a reference to `batcher`.
 * Requires the batcher's lock, and releases it. */
static void continue_batcher_and_unref(evo_batcher *batcher, int (*admit)(struct evo_item *item))
{
    if (!batcher->task_ref_count && batcher->queued_count) {
        init_batcher_task(batcher);
        evo_shared_object_unlock(&batcher->shared);
        int status = admit(&batcher->pool_item);
        if (status)
            release_task_context(&batcher->pool_item);
        evo_shared_object_lock(&batcher->shared);
        if (status) {
            reject_queued_requests(batcher, status);
            batcher->task_ref_count--;
            batcher->shared.ref_count--;
        }
    }
    if (!batcher->task_ref_count)
        batcher->predicted_run_ns = 0;
    evo_shared_object_unref_and_unlock(&batcher->shared);
}

static void deliver_batch(struct evo_item *pool_item)
{
    evo_batcher *batcher = pool_item->arg;
    struct evo_link completed_requests = EVO_LIST_INIT(completed_requests);
    size_t index = 0;
    /* Release the context first, so that a chain that is still waiting drops the last reference on
     * its loop. */
    release_task_context(pool_item);
    evo_shared_object_lock(&batcher->shared);
    evo_list_move_all(&completed_requests, &batcher->batch);
    EVO_LIST_FOR_EACH (link, &completed_requests) {
        struct batch_request *request = get_batch_request(link);
        request->state = REQUEST_COMPLETED;
        if (!request->status)
            request->status =
                pool_item->status < 0 ? pool_item->status : batcher->statuses[index++];
    }
    evo_shared_object_unlock(&batcher->shared);
    /* The completion of an abandoned task may release its request synchronously, which locks. */
    EVO_LIST_FOR_EACH (link, &completed_requests) {
        struct evo_operation *operation = &get_batch_request(link)->operation;
        evo_bridge_send_completion(operation->bridge, pool_item, &operation->message);
    }
    evo_shared_object_lock(&batcher->shared);
    /* The pool has dropped the task, and would drop its successor too. */
    if (batcher->task_state == TASK_QUEUED)
        reject_queued_requests(batcher, pool_item->status);
    batcher->task_ref_count--;
    continue_batcher_and_unref(batcher, evo_admit_from_sink);
}

static void abandon_batch(struct evo_item *pool_item)
{
    evo_batcher *batcher = pool_item->arg;
    evo_shared_object_lock(&batcher->shared);
    batcher->is_abandoned = true;
    reject_queued_requests(batcher, EVO_ECANCELED);
    EVO_LIST_FOR_EACH (link, &batcher->batch)
        evo_bridge_abandon(get_batch_request(link)->operation.bridge);
    evo_shared_object_unlock(&batcher->shared);
}

/* Frees the pool slot of a queued task that has no requests left. */
static void cancel_unneeded_task(evo_batcher *batcher)
{
    evo_shared_object_lock(&batcher->shared);
    if (batcher->queued_count || !batcher->task_ref_count || batcher->task_state != TASK_QUEUED) {
        evo_shared_object_unlock(&batcher->shared);
        return;
    }
    batcher->task_state = TASK_CANCELLED;
    batcher->task_ref_count++;
    batcher->shared.ref_count++;
    evo_shared_object_unlock(&batcher->shared);
    evo_item_cancel(&batcher->pool_item);
    evo_shared_object_lock(&batcher->shared);
    batcher->task_ref_count--;
    continue_batcher_and_unref(batcher, evo_admit_item);
}

/* Returns the EVO_WAS_* state in which it found `request`. */
static int withdraw_batch_request(struct batch_request *request, int status)
{
    evo_batcher *batcher = request->batcher;
    evo_shared_object_lock(&batcher->shared);
    bool is_running = request->state == REQUEST_RUNNING && !request->status;
    int outcome = is_running ? EVO_WAS_RUNNING : EVO_WAS_FINISHED;
    /* collect_batch() may have read `cancel_requested` and rejected `request` first. */
    if (reject_batch_request(request, status) || request->status == EVO_ECANCELED)
        outcome = EVO_WAS_QUEUED;
    evo_shared_object_unlock(&batcher->shared);
    return outcome;
}

static int cancel_batch_request(struct evo_operation *operation, bool closing)
{
    (void)closing;
    struct batch_request *request = (struct batch_request *)operation;
    int outcome = withdraw_batch_request(request, EVO_ECANCELED);
    cancel_unneeded_task(request->batcher);
    return outcome;
}

static void expire_batch_request(struct evo_operation *operation)
{
    struct batch_request *request = (struct batch_request *)operation;
    withdraw_batch_request(request, EVO_ETIMEDOUT);
    cancel_unneeded_task(request->batcher);
}

static void on_batch_pool_stopped(struct evo_blocked_task *blocked_task)
{
    withdraw_batch_request(EVO_CONTAINER_OF(blocked_task, struct batch_request, blocked_task),
                           EVO_ECANCELED);
}

static void set_batch_request_deadline(struct evo_operation *operation, uint64_t deadline_ns)
{
    atomic_store(&((struct batch_request *)operation)->finish_deadline_ns, deadline_ns);
}

static void complete_batch_request(struct evo_operation *operation)
{
    evo_operation_end_and_resume(operation, ((struct batch_request *)operation)->status,
                                 (struct evo_value){0});
}

static void free_batch_request(struct evo_operation *operation)
{
    struct batch_request *request = (struct batch_request *)operation;
    evo_pool_remove_blocked_task(request->batcher->pool, &request->blocked_task);
    evo_shared_object_unref(&request->batcher->shared);
    free(request);
}

static void enqueue_batch_request(struct batch_request *request, const evo_future *future)
{
    evo_batcher *batcher = request->batcher;
    bool is_serial;
    int status =
        evo_pool_add_blocked_task(batcher->pool, &request->blocked_task, future->epoch, &is_serial);
    evo_shared_object_lock(&batcher->shared);
    batcher->shared.ref_count += 2; /* For `request`, and for continue_batcher_and_unref(). */
    if (status || batcher->is_abandoned) {
        reject_batch_request(request, EVO_ESHUTDOWN);
    } else if (batcher->queued_count >= batcher->config.queue_capacity &&
               !future->waits_for_capacity) {
        reject_batch_request(request, EVO_EFULL);
    } else if (request->state == REQUEST_NEW) { /* Otherwise on_batch_pool_stopped() has run. */
        request->state = REQUEST_QUEUED;
        evo_list_append(&batcher->queue, &request->link);
        batcher->queued_count++;
    }
    continue_batcher_and_unref(batcher, evo_admit_item);
}

evo_future *evo_batch(evo_bridge *bridge, evo_batcher *batcher, void *item)
{
    static const struct evo_operation_hooks hooks = {.on_notification = complete_batch_request,
                                                     .cancel = cancel_batch_request,
                                                     .expire = expire_batch_request,
                                                     .release = free_batch_request,
                                                     .discard = free_batch_request,
                                                     .set_finish_deadline =
                                                         set_batch_request_deadline};
    int status = batcher ? evo_shared_object_mark_used(&batcher->shared, __func__)
                         : EVO_INVALID("batcher is NULL");
    struct batch_request *request = status ? NULL : malloc(sizeof *request);
    if (!request)
        return evo_no_future(status ? status : -ENOMEM);
    *request = (struct batch_request){
        .blocked_task.cancel = on_batch_pool_stopped, .batcher = batcher, .item = item};
    evo_list_init(&request->blocked_task.link);
    evo_future *future =
        evo_operation_start(&request->operation, bridge, batcher->pool, &hooks, __func__);
    if (!future) {
        free(request);
        return NULL;
    }
    request->context = future->context;
    enqueue_batch_request(request, future);
    return future;
}

static void destroy_batcher(struct evo_shared_object *shared)
{
    evo_batcher *batcher = (evo_batcher *)shared;
    evo_pool_unref(batcher->pool);
    free(batcher->items);
    free(batcher->statuses);
}

evo_batcher *evo_batcher_new(evo_pool *pool, evo_batch_fn process, void *arg,
                             const evo_batcher_config *config)
{
    evo_batcher_config limits = config ? *config : (evo_batcher_config){0};
    int status = process ? evo_pool_check(pool, __func__) : EVO_INVALID("process is NULL");
    if (!status && limits.max_batch_size > SIZE_MAX / 2 / sizeof(void *))
        status = EVO_INVALID("max_batch_size is %zu, but an array of that many items must fit in "
                             "memory",
                             limits.max_batch_size);
    if (!status)
        status = EVO_CHECK_RESERVED(&limits, __func__);
    evo_batcher *batcher = status ? NULL : malloc(sizeof *batcher);
    if (!batcher)
        return evo_fail_with_errno(status ? status : -ENOMEM);
    if (!limits.max_batch_size)
        limits.max_batch_size = DEFAULT_MAX_BATCH_SIZE;
    if (!limits.queue_capacity)
        limits.queue_capacity = EVO_DEFAULT_MAX_WAITERS;
    *batcher = (evo_batcher){.pool = pool,
                             .process = process,
                             .arg = arg,
                             .config = limits,
                             .items = calloc(limits.max_batch_size, sizeof(void *)),
                             .statuses = calloc(limits.max_batch_size, sizeof(int))};
    evo_shared_object_init(&batcher->shared, destroy_batcher);
    evo_list_init(&batcher->queue);
    evo_list_init(&batcher->batch);
    evo_pool_ref(pool);
    if (batcher->items && batcher->statuses)
        return batcher;
    evo_batcher_free(batcher);
    return evo_fail_with_errno(-ENOMEM);
}

void evo_batcher_free(evo_batcher *batcher)
{
    if (batcher)
        evo_shared_object_unref(&batcher->shared);
}
