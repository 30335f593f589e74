/* A mutex-protected job list, as applications combine with a wake-up primitive. Jobs are linked
 * through request[0]. */
#ifndef BENCH_COMPLETION_QUEUE_H
#define BENCH_COMPLETION_QUEUE_H

#include "harness/job.h"

#include <pthread.h>

typedef struct job_list {
    job *head;
    job *tail;
} job_list;

/* Returns whether the list was empty. */
bool job_list_append(job_list *list, job *work_item);

typedef struct completion_queue {
    pthread_mutex_t lock;
    job_list jobs;
} completion_queue;

void completion_queue_init(completion_queue *queue);

/* Returns true if `queue` was empty, in which case the caller must wake the loop. */
bool completion_queue_push(completion_queue *queue, job *work_item);

/* Removes all jobs with one lock acquisition, and calls hooks.done on each. */
void completion_queue_dispatch(completion_queue *queue);

#endif
