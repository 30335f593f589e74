#include "peers/completion_queue.h"

bool job_list_append(job_list *list, job *work_item)
{
    bool was_empty = !list->head;
    work_item->request[0] = NULL;
    if (was_empty)
        list->head = work_item;
    else
        list->tail->request[0] = work_item;
    list->tail = work_item;
    return was_empty;
}

void completion_queue_init(completion_queue *queue)
{
    *queue = (completion_queue){.lock = PTHREAD_MUTEX_INITIALIZER};
}

bool completion_queue_push(completion_queue *queue, job *work_item)
{
    pthread_mutex_lock(&queue->lock);
    bool was_empty = job_list_append(&queue->jobs, work_item);
    pthread_mutex_unlock(&queue->lock);
    return was_empty;
}

void completion_queue_dispatch(completion_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    job *next = queue->jobs.head;
    queue->jobs.head = NULL;
    pthread_mutex_unlock(&queue->lock);
    while (next) {
        job *work_item = next;
        next = work_item->request[0];
        hooks.done(work_item);
    }
}
