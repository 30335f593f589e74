/* evo_job: a task whose result a non-loop thread can wait for. */
#include "os/sync.h"
#include "pool/loop_thread.h"
#include "pool/pool.h"
#include "pool/task.h"

#include <evoffload/job.h>
#include <stdlib.h>
#include <string.h>

enum job_state { JOB_NEW, JOB_SUBMITTED, JOB_RUNNING_ON_CALLER, JOB_COMPLETED };

struct evo_job {
    struct evo_item item;
    unsigned generation;
    /* `lock` guards the fields below and `item.pool`, which is a counted reference. */
    pthread_mutex_t lock;
    pthread_cond_t state_changed;
    enum job_state state;
    int status;
    /* One for the handle, one for the run, and one for each call that has temporarily released
     * `lock`. */
    unsigned reference_count;
    bool has_failed, is_freed;
    bool result_observed; /* `status` has been passed to a caller or to `on_error`. */
    char *failure_label;
    evo_task *caller_task;
};

static void destroy_job(evo_job *job)
{
    if (job->item.pool)
        evo_pool_unref(job->item.pool);
    free(job->failure_label);
    pthread_cond_destroy(&job->state_changed);
    pthread_mutex_destroy(&job->lock);
    free(job);
}

static void unlock_and_unref(evo_job *job)
{
    bool is_last_reference = --job->reference_count == 0;
    pthread_mutex_unlock(&job->lock);
    if (is_last_reference)
        destroy_job(job);
}

static void complete_job(evo_job *job, int status)
{
    job->state = JOB_COMPLETED;
    job->status = status;
    pthread_cond_broadcast(&job->state_changed);
}

/* Reports an unobserved failure once the job has both failed and been freed, in either order.
 * Releases `job->lock` during the report. */
static void report_job_failure(evo_job *job)
{
    if (!job->has_failed || !job->is_freed || job->result_observed ||
        atomic_load(&job->item.cancel_requested))
        return;
    job->result_observed = true;
    pthread_mutex_unlock(&job->lock);
    evo_report_failure(job->item.pool, job->item.status, job->failure_label, job->item.arg);
    pthread_mutex_lock(&job->lock);
}

static void record_job_failure(struct evo_item *item, const char *label)
{
    evo_job *job = (evo_job *)item;
    pthread_mutex_lock(&job->lock);
    /* If strdup() fails, the report uses the pool's name. */
    job->failure_label = label ? strdup(label) : NULL;
    job->has_failed = true;
    report_job_failure(job);
    pthread_mutex_unlock(&job->lock);
}

static void deliver_job_result(struct evo_item *item)
{
    evo_job *job = (evo_job *)item;
    pthread_mutex_lock(&job->lock);
    complete_job(job, item->status);
    unlock_and_unref(job);
}

evo_job *evo_job_new(evo_work_fn work, void *arg)
{
    static struct evo_sink sink = {.deliver = deliver_job_result, .on_failure = record_job_failure};
    if (!work)
        return evo_fail_with_errno(EVO_INVALID("work is NULL"));
    evo_job *job = malloc(sizeof *job);
    if (!job)
        return evo_fail_with_errno(-ENOMEM);
    *job = (evo_job){.item = {.work = work, .arg = arg, .sink = &sink},
                     .generation = evo_generation,
                     .reference_count = 1};
    evo_mutex_init(&job->lock);
    evo_cond_init(&job->state_changed);
    return job;
}

/* Returns 0 with `job->lock` held, or an error without it. */
static int check_and_lock_job(evo_job *job, const char *call)
{
    if (!job)
        return evo_log_error_status(-EINVAL, call, "job is NULL");
    if (job->generation != evo_generation)
        return evo_log_forked_error(call);
    pthread_mutex_lock(&job->lock);
    return 0;
}

/* Returns 0 with `job->lock` held and a reference added for the run, or an error with neither. */
static int start_job(evo_job *job, enum job_state state, const char *call)
{
    int status = check_and_lock_job(job, call);
    if (status)
        return status;
    if (job->state != JOB_NEW) {
        pthread_mutex_unlock(&job->lock);
        return -EALREADY;
    }
    job->state = state;
    job->reference_count++;
    return 0;
}

int evo_job_submit(evo_job *job, evo_pool *pool)
{
    int status = evo_pool_check(pool, __func__);
    if (status || (status = start_job(job, JOB_SUBMITTED, __func__)))
        return status;
    evo_pool_ref(pool);
    job->item.pool = pool;
    /* Wake the waiters: one may be a worker of `pool`, which must return EVO_EBLOCKING. */
    pthread_cond_broadcast(&job->state_changed);
    pthread_mutex_unlock(&job->lock);

    status = evo_admit_item(&job->item);
    if (!status)
        return 0;
    pthread_mutex_lock(&job->lock);
    if (atomic_load(&job->item.cancel_requested)) {
        complete_job(job, EVO_ECANCELED);
    } else {
        job->state = JOB_NEW;
        job->item.pool = NULL;
        evo_pool_unref(pool);
    }
    unlock_and_unref(job);
    return status;
}

int evo_job_run(evo_job *job)
{
    int status = evo_check_may_block(
        __func__, "running the job would block a loop thread; use evo_job_submit()");
    if (status || (status = start_job(job, JOB_RUNNING_ON_CALLER, __func__)))
        return status;
    struct evo_item *item = &job->item;
    evo_task task;
    evo_task_open(&task, NULL);
    evo_task_begin(&task, item);
    job->caller_task = &task;
    pthread_mutex_unlock(&job->lock);

    status = item->work(&task, item->arg);
    evo_task_finish(&task);
    item->status = status;
    if (status < 0)
        record_job_failure(item, task.label[0] ? task.label : NULL);

    pthread_mutex_lock(&job->lock);
    job->caller_task = NULL;
    evo_task_close(&task);
    complete_job(job, status);
    unlock_and_unref(job);
    return 0;
}

static bool would_deadlock(const evo_job *job)
{
    for (const evo_task *task = evo_current_task; task; task = task->outer)
        if (task == job->caller_task)
            return true;
    return job->item.pool && evo_pool_may_wait_for_caller(job->item.pool);
}

static int observe_status(evo_job *job)
{
    job->result_observed |= job->state == JOB_COMPLETED;
    return job->state == JOB_COMPLETED ? job->status : EVO_EPENDING;
}

static int wait_for_status(evo_job *job, int64_t timeout_ms, const char *call)
{
    int status = evo_check_timeout(timeout_ms, call);
    if (!status && job)
        status = evo_check_may_block(
            call, "waiting would block a loop thread; use evo_submit() and a chain");
    if (status || (status = check_and_lock_job(job, call)))
        return status;
    uint64_t deadline_ns = evo_compute_deadline(timeout_ms);
    job->reference_count++;
    bool is_deadlock;
    while (!(is_deadlock = would_deadlock(job)) && job->state != JOB_COMPLETED &&
           evo_cond_wait(&job->state_changed, &job->lock, deadline_ns))
        ;
    status = is_deadlock ? EVO_EBLOCKING : observe_status(job);
    unlock_and_unref(job);
    return is_deadlock ? evo_log_error_status(status, call,
                                              "a task cannot wait for its own pool or for itself")
                       : status;
}

int evo_job_get(evo_job *job)
{
    return wait_for_status(job, EVO_FOREVER, __func__);
}

int evo_job_get_within(evo_job *job, int64_t timeout_ms)
{
    return wait_for_status(job, timeout_ms, __func__);
}

int evo_job_try_get(evo_job *job)
{
    int status = check_and_lock_job(job, __func__);
    if (status)
        return status;
    status = observe_status(job);
    pthread_mutex_unlock(&job->lock);
    return status;
}

bool evo_job_is_done(const evo_job *job)
{
    evo_job *mutable_job = (evo_job *)(uintptr_t)job;
    if (check_and_lock_job(mutable_job, __func__))
        return false;
    bool is_done = job->state == JOB_COMPLETED;
    pthread_mutex_unlock(&mutable_job->lock);
    return is_done;
}

int evo_job_cancel(evo_job *job)
{
    int outcome = check_and_lock_job(job, __func__);
    if (outcome)
        return outcome;
    enum job_state state = job->state;
    evo_task *task = job->caller_task;
    if (state != JOB_COMPLETED)
        atomic_store(&job->item.cancel_requested, true);
    if (state == JOB_NEW)
        complete_job(job, EVO_ECANCELED);
    bool must_interrupt = task && evo_task_signal(task);
    job->reference_count++;
    pthread_mutex_unlock(&job->lock);

    if (must_interrupt)
        evo_task_interrupt(task);
    if (state == JOB_SUBMITTED)
        outcome = evo_item_cancel(&job->item);
    else if (state != JOB_NEW)
        outcome = task ? EVO_WAS_RUNNING : EVO_WAS_FINISHED;
    pthread_mutex_lock(&job->lock);
    /* The thread that completed the item may not have delivered it yet. */
    if (state == JOB_SUBMITTED && outcome == EVO_WAS_FINISHED)
        complete_job(job, job->item.status);
    unlock_and_unref(job);
    return outcome == EVO_WAS_NOT_ADMITTED ? EVO_WAS_QUEUED : outcome;
}

void evo_job_free(evo_job *job)
{
    if (job && job->generation != evo_generation) {
        free(job);
    } else if (job) {
        pthread_mutex_lock(&job->lock);
        job->is_freed = true;
        report_job_failure(job);
        unlock_and_unref(job);
    }
}
