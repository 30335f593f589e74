/**
 * @file job.h
 * Tasks whose result a non-loop thread can wait for, like Java's Future and
 * FutureTask.
 *
 * Loops use evo_future instead.
 */
#ifndef EVOFFLOAD_JOB_H
#define EVOFFLOAD_JOB_H

#include <evoffload/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A task that runs at most once, and its status. */
typedef struct evo_job evo_job;

/**
 * Create a job, to submit or run later.
 *
 * Threads: any.
 *
 * Returns: a job to free with evo_job_free(), or NULL with errno EINVAL or ENOMEM.
 */
EVO_API evo_job *evo_job_new(evo_work_fn work, void *arg);

/**
 * Submit `job` to `pool`. A rejected job can be submitted again.
 *
 * Threads: any.
 *
 * Returns: as evo_execute(), or -EALREADY if `job` was already submitted, run or
 * cancelled.
 */
EVO_API int evo_job_submit(evo_job *job, evo_pool *pool);

/**
 * Run `job` synchronously on the calling thread.
 *
 * Threads: any but a loop thread.
 *
 * Returns: 0 once `job` has run, regardless of its status; EVO_EBLOCKING; or
 * -EALREADY if `job` was already submitted, run or cancelled.
 */
EVO_API int evo_job_run(evo_job *job);

/**
 * Wait for `job` to complete, and get its status.
 *
 * Threads: any but a loop thread, a worker of the job's pool, or the job's own
 * work function. Those get EVO_EBLOCKING, even after `job` has completed.
 *
 * Returns: the job's status, or EVO_EBLOCKING.
 */
EVO_API int evo_job_get(evo_job *job);

/**
 * Wait up to `timeout_ms` for `job` to complete.
 *
 * Threads: as evo_job_get().
 *
 * Returns: the job's status, EVO_EPENDING on a timeout, or EVO_EBLOCKING.
 */
EVO_API int evo_job_get_within(evo_job *job, int64_t timeout_ms);

/**
 * Get a job's status without waiting.
 *
 * Threads: any.
 *
 * Returns: the job's status, or EVO_EPENDING.
 */
EVO_API int evo_job_try_get(evo_job *job);

/**
 * Check whether `job` has completed.
 *
 * Threads: any.
 */
EVO_API bool evo_job_is_done(const evo_job *job);

/**
 * Cancel `job` without waiting. A job that has not started frees its queue slot
 * and completes with EVO_ECANCELED.
 *
 * Threads: any.
 *
 * Returns: EVO_WAS_QUEUED, EVO_WAS_RUNNING or EVO_WAS_FINISHED.
 */
EVO_API int evo_job_cancel(evo_job *job);

/**
 * Release `job`. NULL is ignored. A queued or running job continues, and still
 * uses its `arg`. A failure that no get call returned is reported to the pool's
 * `on_error`, unless `job` was cancelled.
 *
 * Threads: any.
 */
EVO_API void evo_job_free(evo_job *job);

#ifdef __cplusplus
}
#endif
#endif
